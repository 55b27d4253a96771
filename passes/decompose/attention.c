/* Attention as two products around a softmax, on sequences that are first padded to one length. The softmax is written
 * out, because its weights are rounded before they are normalized, and a row with no weight gives zeros. */
#include "passes/decompose/attention_sequences.h"

#include <math.h>

typedef struct {
    fw_decomposition *work;
    fw_score_space space;
    fw_sequences queries, keys;
    /* Which keys each row sees, at the scores' rank; empty if it sees them all. */
    fw_tensor visible;
    bool may_leave_keys_unseen; /* by any row, besides those that are padding */
} attention;

/* Products */

static fw_tensor transposed(fw_graph *graph, fw_tensor x) {
    return fw_apply(graph, FW_OP_TRANSPOSE, FW_TENSORS(x), FW_NO_ATTRS);
}

/* Splits the heads into as many runs as `memory`, "k" or "v", has heads, so that each of those broadcasts over a run of
 * query heads. A tensor with a single head broadcasts over them all. Without grouping, nothing is split. */
static fw_tensor in_groups(fw_decomposition *work, fw_tensor x, const char *memory) {
    fw_dim groups = type_of(work, operand(work, memory)).dims[FW_HEAD_AXIS];
    fw_dim query_heads = type_of(work, operand(work, "q")).dims[FW_HEAD_AXIS];
    if (groups == query_heads || groups == 1) return x;
    fw_type type = type_of(work, x);
    fw_dim heads = type.dims[FW_HEAD_AXIS];
    fw_dim run = heads == query_heads ? fw_dim_div(work->graph, heads, groups) : 1;
    return fw_reshaped(work->graph, x, fw_with_split_axis(type, FW_HEAD_AXIS, heads == 1 ? 1 : groups, run));
}

static fw_tensor scores_of(const attention *self) {
    fw_decomposition *work = self->work;
    fw_graph *graph = work->graph;
    fw_tensor queries = in_groups(work, fw_unpacked(&self->space, self->queries, "q"), "k");
    fw_tensor keys = transposed(graph, in_groups(work, fw_unpacked(&self->space, self->keys, "k"), "k"));
    fw_tensor products = fw_reshaped(graph, working(work, fw_matmul(graph, queries, keys)), self->space.type);
    fw_tensor biased = fw_biased_scores(&self->space, products);
    return fw_broadcasted(graph, fw_modified_scores(&self->space, biased), self->space.type);
}

/* v, with zeros for the keys that no row of a head sees: a weight of zero would not hide a NaN in them. */
static fw_tensor live_values(const attention *self) {
    fw_graph *graph = self->work->graph;
    fw_tensor v = in_groups(self->work, fw_unpacked(&self->space, self->keys, "v"), "v");
    if (!self->may_leave_keys_unseen) return v;
    fw_tensor is_seen = transposed(graph, fw_reduced(graph, FW_OP_REDUCE_MAX, self->visible, 1U << FW_ROW_AXIS, true));
    return fw_select(graph, in_groups(self->work, is_seen, "v"), v, fw_real(graph, 0));
}

/* The sum of the rows of v under those of the weights that dropout keeps. */
static fw_tensor weighed_values(const attention *self, fw_tensor weights) {
    fw_decomposition *work = self->work;
    fw_graph *graph = work->graph;
    fw_weight_format format = fw_weight_format_of(graph, work->node);
    fw_tensor kept = fw_kept_weights(&self->space);
    if (kept.id) weights = fw_select(graph, kept, weights, fw_real(graph, 0));
    if (format.scale != 1) weights = times(work, weights, fw_real(graph, format.scale));
    weights = in_groups(work, fw_converted(graph, weights, format.type), "v");
    fw_type shape = self->space.type;
    shape.dims[FW_FEATURE_AXIS] = result_type(work, 0).dims[FW_FEATURE_AXIS];
    fw_tensor sums = fw_reshaped(graph, working(work, fw_matmul(graph, weights, live_values(self))), shape);
    if (format.scale != 1) sums = times(work, sums, fw_real(graph, 1 / format.scale));
    return times(work, sums, fw_dropout_factor(&self->space));
}

/* What a row sees */

static void see_only(attention *self, fw_tensor keys) {
    self->visible = self->visible.id ? fw_logical_and(self->work->graph, self->visible, keys) : keys;
}

static fw_tensor length_along(const attention *self, int axis) {
    fw_tensor lengths = (axis == FW_ROW_AXIS ? self->queries : self->keys).lengths;
    return lengths.id ? lengths : fw_size_tensor(self->work->graph, self->space.type.dims[axis]);
}

static fw_tensor diagonal_of(const attention *self, fw_band band) {
    fw_graph *graph = self->work->graph;
    fw_tensor row = self->space.coordinates[FW_ROW_AXIS];
    if (!band.ends_together) return row;
    fw_tensor from_end = fw_sub(graph, row, length_along(self, FW_ROW_AXIS));
    return fw_add(graph, from_end, length_along(self, FW_KEY_AXIS));
}

static void see_only_the_band(attention *self) {
    fw_graph *graph = self->work->graph;
    fw_band band = fw_band_of(graph, self->work->node);
    if (!band.limits_before && !band.limits_after) return;
    fw_tensor distance = fw_sub(graph, self->space.coordinates[FW_KEY_AXIS], diagonal_of(self, band));
    if (band.limits_before) see_only(self, fw_ge(graph, distance, fw_integer(graph, -band.before)));
    if (band.limits_after) see_only(self, fw_le(graph, distance, fw_integer(graph, band.after)));
    const fw_dim *dims = self->space.type.dims;
    bool reaches_last_key = band.ends_together || (!self->queries.lengths.id && dims[FW_ROW_AXIS] == dims[FW_KEY_AXIS]);
    self->may_leave_keys_unseen |= band.limits_before || !reaches_last_key;
}

static void find_visible_keys(attention *self) {
    fw_graph *graph = self->work->graph;
    const fw_tensor *at = self->space.coordinates;
    self->visible = fw_unmasked_keys(&self->space);
    self->may_leave_keys_unseen = self->visible.id;
    see_only_the_band(self);
    if (self->queries.lengths.id) see_only(self, fw_lt(graph, at[FW_ROW_AXIS], self->queries.lengths));
    if (self->keys.lengths.id) see_only(self, fw_lt(graph, at[FW_KEY_AXIS], self->keys.lengths));
}

static fw_tensor hidden_as(const attention *self, fw_tensor scores, double value) {
    fw_graph *graph = self->work->graph;
    return self->visible.id ? fw_select(graph, self->visible, scores, fw_real(graph, value)) : scores;
}

/* Results */

static void give(const attention *self, const char *result, fw_tensor value, double in_padding) {
    fw_give(self->work, result, fw_placed_as_queries(&self->space, self->queries, value, in_padding));
}

static fw_tensor reduce_keys(fw_graph *graph, fw_op op, fw_tensor x) {
    return fw_reduced(graph, op, x, 1U << FW_KEY_AXIS, true);
}

static void attend_through_softmax(const attention *self, fw_tensor scores) {
    fw_decomposition *work = self->work;
    fw_graph *graph = work->graph;
    /* A finite shift leaves a row of -inf with weights of zero rather than NaN. */
    fw_tensor shift = reduce_keys(graph, FW_OP_REDUCE_MAX, scores);
    shift = fw_max(graph, shift, fw_real(graph, -fw_float_format_of(work->working).largest));
    fw_tensor weights = fw_exp(graph, minus(work, scores, shift));
    fw_tensor total = reduce_keys(graph, FW_OP_REDUCE_SUM, weights);
    fw_tensor sums = weighed_values(self, weights);

    fw_tensor sink = fw_converted(graph, operand(work, "sink"), work->working);
    if (sink.id) {
        /* The weights are rounded without regard to the sink, which may be far above every score. */
        fw_tensor peak = fw_max(graph, shift, sink);
        fw_tensor share = fw_exp(graph, minus(work, shift, peak));
        sums = times(work, sums, share);
        total = times(work, total, share);
        total = plus(work, total, fw_exp(graph, minus(work, sink, peak)));
        shift = peak;
    }
    give(self, "lse", plus(work, fw_log(graph, total), shift), -INFINITY);
    fw_tensor means = times(work, sums, fw_reciprocal(graph, total));
    give(self, "o", fw_select(graph, total, means, fw_real(graph, 0)), 0);
}

void fw_decompose_attention(fw_decomposition *work) {
    attention self = {work, fw_score_space_of(work)};
    self.queries = fw_query_sequences(&self.space);
    self.keys = fw_key_sequences(&self.space);
    fw_tensor scores = scores_of(&self);
    find_visible_keys(&self);
    if (flag_attr(work, "softmax"))
        attend_through_softmax(&self, hidden_as(&self, scores, -INFINITY));
    else
        give(&self, "o", weighed_values(&self, hidden_as(&self, scores, 0)), 0);
}
