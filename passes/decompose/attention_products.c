#include "passes/decompose/attention_products.h"

/* What a row sees */

static void see_only(fw_written_scores *self, fw_tensor keys) {
    self->visible = self->visible.id ? fw_logical_and(self->space.work->graph, self->visible, keys) : keys;
}

static fw_tensor length_along(const fw_written_scores *self, int axis) {
    fw_tensor lengths = (axis == FW_ROW_AXIS ? self->queries : self->keys).lengths;
    return lengths.id ? lengths : fw_size_tensor(self->space.work->graph, self->space.type.dims[axis]);
}

static fw_tensor diagonal_of(const fw_written_scores *self, fw_band band) {
    fw_graph *graph = self->space.work->graph;
    fw_tensor row = self->space.coordinates[FW_ROW_AXIS];
    if (!band.ends_together) return row;
    fw_tensor from_end = fw_sub(graph, row, length_along(self, FW_ROW_AXIS));
    return fw_add(graph, from_end, length_along(self, FW_KEY_AXIS));
}

static bool is_at_least(const fw_graph *graph, fw_dim a, fw_dim b) {
    return a == b || fw_size_least(graph->sizes, a) >= fw_size_most(graph->sizes, b);
}

static void see_only_the_band(fw_written_scores *self) {
    fw_graph *graph = self->space.work->graph;
    fw_band band = fw_band_of(graph, self->space.work->node);
    if (!band.limits_before && !band.limits_after) return;
    fw_tensor distance = fw_sub(graph, self->space.coordinates[FW_KEY_AXIS], diagonal_of(self, band));
    if (band.limits_before) see_only(self, fw_ge(graph, distance, fw_integer(graph, -band.before)));
    if (band.limits_after) see_only(self, fw_le(graph, distance, fw_integer(graph, band.after)));
    fw_dim rows = self->space.type.dims[FW_ROW_AXIS];
    fw_dim keys = self->space.type.dims[FW_KEY_AXIS];
    bool has_rows_enough = !self->queries.lengths.id && is_at_least(graph, rows, keys);
    self->may_leave_keys_unseen |= band.limits_before || (!band.ends_together && !has_rows_enough);
    self->may_leave_rows_blind |= (band.limits_before || band.ends_together) && !is_at_least(graph, keys, rows);
}

static void find_visible_keys(fw_written_scores *self) {
    fw_graph *graph = self->space.work->graph;
    const fw_tensor *at = self->space.coordinates;
    self->visible = fw_unmasked_keys(&self->space);
    self->may_leave_keys_unseen = self->visible.id;
    self->may_leave_rows_blind = self->visible.id || self->keys.lengths.id;
    see_only_the_band(self);
    if (self->queries.lengths.id) see_only(self, fw_lt(graph, at[FW_ROW_AXIS], self->queries.lengths));
    if (self->keys.lengths.id) see_only(self, fw_lt(graph, at[FW_KEY_AXIS], self->keys.lengths));
}

fw_tensor fw_hidden_as(const fw_written_scores *self, fw_tensor scores, double value) {
    fw_graph *graph = self->space.work->graph;
    return self->visible.id ? fw_select(graph, self->visible, scores, fw_real(graph, value)) : scores;
}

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

static fw_tensor unpacked_memory(const fw_written_scores *self, const char *memory) {
    fw_tensor joined = fw_joined_pages(&self->space, memory);
    return in_groups(self->space.work, fw_unpacked(&self->space, self->keys, joined), memory);
}

fw_tensor fw_sum_over_features(const fw_written_scores *self, const char *rows, const char *memory) {
    fw_decomposition *work = self->space.work;
    fw_graph *graph = work->graph;
    fw_tensor queries = in_groups(work, fw_unpacked(&self->space, self->queries, operand(work, rows)), memory);
    fw_tensor keys = transposed(graph, unpacked_memory(self, memory));
    return fw_reshaped(graph, working(work, fw_matmul(graph, queries, keys)), self->space.type);
}

/* Whether anything is seen along an axis of the scores. */
static fw_tensor any_along(const fw_written_scores *self, int axis) {
    return fw_reduced(self->space.work->graph, FW_OP_REDUCE_MAX, self->visible, 1U << axis, true);
}

fw_tensor fw_sum_over_keys(const fw_written_scores *self, fw_tensor weights, const char *memory) {
    fw_decomposition *work = self->space.work;
    fw_graph *graph = work->graph;
    fw_tensor terms = unpacked_memory(self, memory);
    if (self->may_leave_keys_unseen) {
        fw_tensor is_seen = in_groups(work, transposed(graph, any_along(self, FW_ROW_AXIS)), memory);
        terms = fw_select(graph, is_seen, terms, fw_real(graph, 0));
    }
    fw_type shape = self->space.type;
    shape.dims[FW_FEATURE_AXIS] = type_of(work, operand(work, memory)).dims[FW_FEATURE_AXIS];
    return fw_reshaped(graph, working(work, fw_matmul(graph, in_groups(work, weights, memory), terms)), shape);
}

/* The rows of the heads that share a head of `memory`, end to end. */
static fw_tensor stacked_by_groups(fw_decomposition *work, fw_tensor x, const char *memory) {
    fw_type type = type_of(work, x);
    fw_dim groups = type_of(work, operand(work, memory)).dims[FW_HEAD_AXIS];
    if (groups == type.dims[FW_HEAD_AXIS]) return x;
    fw_dim run = fw_dim_div(work->graph, type.dims[FW_HEAD_AXIS], groups);
    type.dims[FW_ROW_AXIS] = fw_dim_mul(work->graph, run, type.dims[FW_ROW_AXIS]);
    type.dims[FW_HEAD_AXIS] = groups;
    return fw_reshaped(work->graph, x, type);
}

fw_tensor fw_sum_over_rows(const fw_written_scores *self, fw_tensor weights, const char *rows, const char *memory) {
    fw_decomposition *work = self->space.work;
    fw_graph *graph = work->graph;
    fw_tensor terms = fw_unpacked(&self->space, self->queries, operand(work, rows));
    if (self->may_leave_rows_blind) terms = fw_select(graph, any_along(self, FW_KEY_AXIS), terms, fw_real(graph, 0));
    weights = transposed(graph, stacked_by_groups(work, weights, memory));
    return working(work, fw_matmul(graph, weights, stacked_by_groups(work, terms, memory)));
}

fw_written_scores fw_write_scores(fw_decomposition *work) {
    fw_written_scores self = {fw_score_space_of(work)};
    self.queries = fw_query_sequences(&self.space);
    self.keys = fw_key_sequences(&self.space);
    self.biased = fw_biased_scores(&self.space, fw_sum_over_features(&self, "q", "k"));
    find_visible_keys(&self);
    return self;
}
