/* Attention's scores and weights as tensors. */
#include "frontend/cudnn_json/sdpa.h"

#include <math.h>

static fw_type scores_shape(const fw_sdpa *self) {
    fw_type shape = fw_type_in(self->node, self->q);
    shape.dims[FW_KEY_AXIS] = fw_type_in(self->node, self->k).dims[FW_ROW_AXIS];
    return shape;
}

/* [B] as [B,1,1,1] */
static fw_tensor by_sequence(const fw_sdpa *self, fw_tensor lengths) {
    return fw_reshaped(self->graph, lengths, FW_SHAPE(fw_type_in(self->node, lengths).dims[0], 1, 1, 1));
}

fw_tensor fw_sdpa_factor(const fw_sdpa *self, fw_tensor x, fw_tensor is_live) {
    fw_graph *graph = self->graph;
    fw_type shape = fw_type_in(self->node, x);
    fw_dim heads = scores_shape(self).dims[FW_HEAD_AXIS];
    fw_dim own_heads = shape.dims[FW_HEAD_AXIS];
    if (!own_heads || heads % own_heads) {
        fw_complain(&self->node->keys, NULL, "the heads of a tensor of %s do not divide those of Q",
                    fw_shape_text(self->node, shape));
        return FW_NO_TENSOR;
    }
    x = fw_kept_where(graph, is_live, x, 0);
    if (heads == own_heads) return x;
    x = fw_reshaped(graph, x, fw_with_split_axis(shape, FW_HEAD_AXIS, own_heads, 1));
    x = fw_broadcasted(graph, x, fw_with_split_axis(shape, FW_HEAD_AXIS, own_heads, heads / own_heads));
    shape.dims[FW_HEAD_AXIS] = heads;
    return fw_reshaped(graph, x, shape);
}

/* Lengths as the attention op reads them. */
static fw_tensor clamped(fw_graph *graph, fw_tensor lengths, fw_dim room) {
    fw_tensor none = fw_integer(graph, 0);
    return fw_apply(graph, FW_OP_CLAMP, FW_TENSORS(lengths, none, fw_integer(graph, room)), FW_NO_ATTRS);
}

/* How many more keys than rows each sequence has. */
static fw_tensor surplus_keys(const fw_sdpa *self) {
    fw_graph *graph = self->graph;
    fw_type shape = scores_shape(self);
    if (!self->q_lengths.id) return fw_integer(graph, shape.dims[FW_KEY_AXIS] - shape.dims[FW_ROW_AXIS]);
    fw_tensor keys = clamped(graph, self->kv_lengths, shape.dims[FW_KEY_AXIS]);
    return by_sequence(self, fw_sub(graph, keys, clamped(graph, self->q_lengths, shape.dims[FW_ROW_AXIS])));
}

static fw_tensor is_in_band(const fw_sdpa *self, fw_tensor row, fw_tensor col) {
    fw_graph *graph = self->graph;
    if (self->keys_before == FW_UNBOUNDED && self->keys_after == FW_UNBOUNDED) return FW_NO_TENSOR;
    fw_tensor ahead = fw_sub(graph, col, row);
    if (self->is_bottom_right) ahead = fw_sub(graph, ahead, surplus_keys(self));
    fw_tensor is_inside = {0};
    if (self->keys_before != FW_UNBOUNDED) is_inside = fw_ge(graph, ahead, fw_integer(graph, -self->keys_before));
    if (self->keys_after == FW_UNBOUNDED) return is_inside;
    return fw_both(graph, is_inside, fw_le(graph, ahead, fw_integer(graph, self->keys_after)));
}

fw_sdpa_scores fw_score_keys(const fw_sdpa *self) {
    fw_graph *graph = self->graph;
    fw_type shape = scores_shape(self);
    fw_tensor k = fw_permuted(graph, fw_sdpa_factor(self, self->k, FW_NO_TENSOR), fw_column_major_order(shape.rank));
    fw_tensor scores = fw_scaled(graph, fw_as(graph, fw_matmul(graph, self->q, k), FW_F32), self->scale);
    if (self->bias.id) scores = fw_add(graph, scores, self->bias);
    fw_tensor row = fw_positions_along(graph, FW_ATTENTION_RANK, FW_ROW_AXIS, shape.dims[FW_ROW_AXIS]);
    fw_tensor col = fw_positions_along(graph, FW_ATTENTION_RANK, FW_KEY_AXIS, shape.dims[FW_KEY_AXIS]);
    if (self->slopes.id) scores = fw_with_alibi(graph, scores, self->slopes, row, col);
    fw_tensor is_seen = is_in_band(self, row, col);
    fw_sdpa_scores result = {0};
    if (self->q_lengths.id) {
        is_seen = fw_both(graph, is_seen, fw_lt(graph, row, by_sequence(self, self->q_lengths)));
        is_seen = fw_both(graph, is_seen, fw_lt(graph, col, by_sequence(self, self->kv_lengths)));
        result.live_rows = fw_reduced(graph, FW_OP_REDUCE_MAX, is_seen, 1U << FW_KEY_AXIS, true);
        result.live_keys = fw_permuted(graph, fw_reduced(graph, FW_OP_REDUCE_MAX, is_seen, 1U << FW_ROW_AXIS, true),
                                       fw_column_major_order(shape.rank));
    }
    result.values = fw_kept_where(graph, is_seen, scores, -INFINITY);
    return result;
}

fw_tensor fw_shifted_exp(fw_graph *graph, fw_tensor x, fw_tensor shift) {
    fw_tensor counts = fw_ne(graph, x, fw_real(graph, -INFINITY));
    return fw_kept_where(graph, counts, fw_exp(graph, fw_sub(graph, x, shift)), 0);
}

/* docs/attention.md gives the place of each key's 16 bits in the stream. */
fw_tensor fw_sdpa_kept(const fw_sdpa *self) {
    fw_graph *graph = self->graph;
    if (!self->seed.id) return self->dropout_mask;
    fw_type shape = scores_shape(self);
    fw_dim keys = shape.dims[FW_KEY_AXIS];
    fw_dim runs = fw_dim_ceil_div(graph, keys, FW_DROPOUT_RUN);
    fw_type words = FW_SHAPE(shape.dims[0], shape.dims[1], shape.dims[2], runs, 4, 4, 1);
    fw_tensor bits =
        fw_apply(graph, FW_OP_RANDOM_BITS, FW_TENSORS(self->seed, self->offset), FW_ATTRS(shape_attr(&words)));
    fw_tensor halves = fw_positions_along(graph, 1, 0, 2);
    bits = fw_shift_right(graph, bits, fw_mul(graph, halves, fw_integer(graph, FW_DROPOUT_BITS)));
    bits = fw_bitwise_and(graph, bits, fw_integer(graph, (1 << FW_DROPOUT_BITS) - 1));
    shape.dims[FW_KEY_AXIS] = fw_dim_mul(graph, runs, FW_DROPOUT_RUN);
    bits = fw_reshaped(graph, fw_permuted(graph, bits, FW_ORDER(0, 1, 2, 3, 5, 4, 6)), shape);
    bits = fw_sliced(graph, bits, FW_KEY_AXIS, 0, keys);
    return fw_ge(graph, bits, fw_integer(graph, (int64_t)ceil(ldexp((float)self->dropout, FW_DROPOUT_BITS))));
}

fw_tensor fw_sdpa_dropped(const fw_sdpa *self, fw_tensor x, fw_tensor kept) {
    fw_graph *graph = self->graph;
    x = fw_scaled(graph, x, kept);
    return fw_scaled(graph, x, self->seed.id ? fw_real(graph, 1 / (1 - self->dropout)) : self->dropout_scale);
}

void fw_write_rng_dump(const fw_sdpa *self) {
    if (!fw_wants_port(self->node, "RNG_DUMP")) return;
    if (!self->seed.id) fw_complain(&self->node->outputs, "RNG_DUMP", "RNG_DUMP needs a dropout_probability above 0");
    fw_write_port(self->node, "RNG_DUMP", fw_sdpa_kept(self));
}
