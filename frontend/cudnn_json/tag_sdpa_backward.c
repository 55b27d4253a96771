/* SDPA_BWD, SDPA_FP8_BWD and SDPA_MXFP8_BWD. The op attention_backward takes neither FP8 nor a dropout mask, so with
 * those the gradients are written out as five products. */
#include "frontend/cudnn_json/sdpa.h"

static void import_whole(const fw_sdpa *self) {
    fw_dumped_node *node = self->node;
    fw_tensor d_o = fw_beside(node, "dO", fw_read_sequences(node, "dO", self->queries), self->q);
    fw_tensor o = fw_read_sequences(node, "O", self->queries);
    fw_tensor lse = fw_read_sequences(node, "Stats", self->queries);
    bool wants_dbias = self->bias.id && fw_wants_port(node, "dBias");
    bool wants_dsink = self->sink.id && fw_wants_port(node, "DSINK_TOKEN");
    size_t count = 3 + (size_t)(wants_dbias || (wants_dsink && self->bias.id)) + wants_dsink;
    const fw_tensor *results =
        fw_attend(self, FW_OP_ATTENTION_BACKWARD, FW_TENSORS(self->q, self->k, self->v, d_o, o, lse), count).items;
    fw_write_sequences(node, "dQ", self->queries, results[0]);
    fw_write_sequences(node, "dK", self->keys, results[1]);
    fw_write_sequences(node, "dV", self->keys, results[2]);
    if (wants_dbias) fw_write_port(node, "dBias", results[3]);
    if (wants_dsink) fw_write_port(node, "DSINK_TOKEN", results[count - 1]);
}

static fw_tensor transposed(fw_graph *graph, fw_tensor x) {
    return fw_permuted(graph, x, fw_column_major_order(FW_ATTENTION_RANK));
}

static fw_tensor times_factor(const fw_sdpa *self, fw_tensor x, const char *prefix, const char *port) {
    return fw_scaled(self->graph, x,
                     fw_read_fp8_factor(self, fw_format(self->node->dump->reading.arena, "%s_%s", prefix, port)));
}

/* The product of two operands in f32, with the descales that the ports have in FP8. */
static fw_tensor product(const fw_sdpa *self, fw_tensor a, const char *a_port, fw_tensor b, const char *b_port) {
    fw_tensor y = fw_as(self->graph, fw_matmul(self->graph, a, b), FW_F32);
    return times_factor(self, times_factor(self, y, "Descale", a_port), "Descale", b_port);
}

/* An operand for a product along its rows. MXFP8 has a second copy for that, with its blocks along them. */
static fw_tensor along_rows(const fw_sdpa *self, const char *port, fw_tensor x, fw_tensor is_live) {
    if (self->scaling == FW_BLOCK_SCALED)
        x = fw_read_sdpa_operand(self, fw_format(self->node->dump->reading.arena, "%s_T", port), self->queries,
                                 FW_ROW_AXIS);
    return fw_sdpa_factor(self, x, is_live);
}

/* Sums over the query heads that share each of the operand's. */
static void write_gradient(const fw_sdpa *self, const char *port, fw_tensor gradient, fw_tensor operand) {
    fw_graph *graph = self->graph;
    fw_dumped_node *node = self->node;
    if (fw_has_failed(&node->keys)) return;
    fw_type shape = fw_type_in(node, gradient);
    fw_dim heads = fw_type_in(node, operand).dims[FW_HEAD_AXIS];
    if (heads != shape.dims[FW_HEAD_AXIS]) {
        fw_type groups = fw_with_split_axis(shape, FW_HEAD_AXIS, heads, shape.dims[FW_HEAD_AXIS] / heads);
        gradient = fw_reduced(graph, FW_OP_REDUCE_SUM, fw_reshaped(graph, gradient, groups), 2U << FW_HEAD_AXIS, false);
    }
    if (self->scaling != FW_UNSCALED)
        fw_write_amax(node, fw_format(node->dump->reading.arena, "Amax_%s", port), gradient);
    fw_write_sequences(node, port, self->queries, times_factor(self, gradient, "Scale", port));
}

/* Sums along the axes that the operand broadcasts on. */
static void write_broadcast_gradient(const fw_sdpa *self, const char *port, fw_tensor gradient, fw_tensor operand) {
    fw_type shape = fw_type_in(self->node, operand);
    unsigned axes = 0;
    for (int axis = 0; axis < shape.rank; axis++) axes |= (unsigned)(shape.dims[axis] == 1) << axis;
    fw_write_port(self->node, port, fw_reduced(self->graph, FW_OP_REDUCE_SUM, gradient, axes, true));
}

/* sum(dO * O) along the features; 0 for padding. */
static fw_tensor row_deltas(const fw_sdpa *self, fw_tensor d_o, fw_tensor live_rows) {
    fw_graph *graph = self->graph;
    if (self->scaling == FW_BLOCK_SCALED) d_o = fw_read_sequences(self->node, "dO_f16", self->queries);
    fw_tensor terms = fw_scaled(graph, d_o, fw_read_sequences(self->node, "O", self->queries));
    terms = fw_sdpa_factor(self, terms, live_rows);
    fw_tensor delta = fw_reduced(graph, FW_OP_REDUCE_SUM, terms, 1U << FW_FEATURE_AXIS, true);
    return times_factor(self, times_factor(self, delta, "Descale", "dO"), "Descale", "O");
}

static void import_written_out(const fw_sdpa *self) {
    fw_graph *graph = self->graph;
    fw_dumped_node *node = self->node;
    fw_tensor d_o = fw_beside(node, "dO", fw_read_sdpa_operand(self, "dO", self->queries, FW_FEATURE_AXIS), self->q);
    fw_tensor lse = fw_read_sequences(node, "Stats", self->queries);
    fw_sdpa_scores scores = fw_score_keys(self);
    fw_tensor weights = fw_shifted_exp(graph, scores.values, lse);
    fw_tensor kept = fw_sdpa_kept(self);
    fw_tensor dropped = times_factor(self, fw_sdpa_dropped(self, weights, kept), "Scale", "S");
    dropped = transposed(graph, fw_converted(graph, dropped, fw_tensor_type(graph, self->q)));
    fw_tensor rows = along_rows(self, "dO", d_o, scores.live_rows);
    write_gradient(self, "dV", product(self, dropped, "S", rows, "dO"), self->v);

    fw_tensor delta = row_deltas(self, d_o, scores.live_rows);
    if (self->sink.id && fw_wants_port(node, "DSINK_TOKEN")) {
        fw_tensor shares = fw_sdpa_factor(self, fw_exp(graph, fw_sub(graph, self->sink, lse)), scores.live_rows);
        write_broadcast_gradient(self, "DSINK_TOKEN", fw_neg(graph, fw_mul(graph, shares, delta)), self->sink);
    }
    if (self->dropout_mask.id) {
        delta = fw_scaled(graph, delta, fw_read_port(node, "Dropout_scale_inv"));
        delta = fw_scaled(graph, delta, self->dropout_scale);
    }
    fw_tensor columns = transposed(graph, fw_sdpa_factor(self, self->v, scores.live_keys));
    fw_tensor ds = product(self, fw_sdpa_factor(self, d_o, scores.live_rows), "dO", columns, "V");
    ds = fw_mul(graph, weights, fw_sub(graph, fw_sdpa_dropped(self, ds, kept), delta));
    if (self->bias.id && fw_wants_port(node, "dBias")) write_broadcast_gradient(self, "dBias", ds, self->bias);
    ds = fw_scaled(graph, ds, self->attn_scale);
    /* The frontend misspells Amax_dP. */
    if (self->scaling == FW_TENSOR_SCALED)
        fw_write_amax(node, fw_output_on(node, "Amax_dP") ? "Amax_dP" : "Amax_d", ds);
    ds = fw_converted(graph, times_factor(self, ds, "Scale", "dP"), fw_tensor_type(graph, d_o));

    rows = along_rows(self, "K", self->k, scores.live_keys);
    write_gradient(self, "dQ", product(self, ds, "dP", rows, "K"), self->q);
    rows = along_rows(self, "Q", self->q, scores.live_rows);
    write_gradient(self, "dK", product(self, transposed(graph, ds), "dP", rows, "Q"), self->k);
}

static void import_backward(fw_dumped_node *node, fw_sdpa_scaling scaling) {
    /* These size cuDNN's workspace and choose among its kernels. */
    FW_IGNORE(&node->keys, "max_total_seq_len_q", "max_total_seq_len_kv", "is_deterministic_algorithm", "is_mxfp8",
              "rescale_threshold");
    fw_required(&node->inputs, "dO");
    bool is_written_out = scaling != FW_UNSCALED || fw_input_on(node, "Dropout_mask");
    fw_sdpa self;
    if (!fw_read_sdpa(node, scaling, is_written_out || fw_wants_port(node, "RNG_DUMP"), &self)) return;
    (is_written_out ? import_written_out : import_whole)(&self);
    fw_write_rng_dump(&self);
}

void fw_import_sdpa_backward(fw_dumped_node *node) { import_backward(node, FW_UNSCALED); }
void fw_import_fp8_sdpa_backward(fw_dumped_node *node) { import_backward(node, FW_TENSOR_SCALED); }
void fw_import_mxfp8_sdpa_backward(fw_dumped_node *node) { import_backward(node, FW_BLOCK_SCALED); }
