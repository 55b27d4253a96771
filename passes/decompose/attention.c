/* Attention as two products around a softmax. The softmax is written out, because its weights are rounded before they
 * are normalized, and a row with no weight gives zeros. */
#include "passes/attention/scores.h"

#include <math.h>

typedef struct {
    fw_type scores;
    fw_tensor coordinates[FW_ATTENTION_RANK];
} score_space;

static bool has_region(const fw_decomposition *work, const char *name) {
    return fw_node_attr(work->graph, work->node, name).kind == FW_ATTR_REGION;
}

static fw_tensor inline_region(fw_decomposition *work, const char *name, fw_tensors parameters) {
    fw_tensors yielded = fw_inline_region(work->graph, work->node, name, parameters);
    return yielded.count ? yielded.items[0] : FW_NO_TENSOR;
}

static fw_tensor transposed(fw_graph *graph, fw_tensor x) {
    return fw_apply(graph, FW_OP_TRANSPOSE, FW_TENSORS(x), FW_NO_ATTRS);
}

/* Splits the heads into `groups` runs, so that one head of k or v broadcasts over a run of query heads. A tensor with a
 * single head broadcasts over them all. Without grouping, nothing is split. */
static fw_tensor in_groups(fw_decomposition *work, fw_tensor x, fw_dim groups) {
    fw_dim query_heads = type_of(work, operand(work, "q")).dims[FW_HEAD_AXIS];
    if (groups == query_heads || groups == 1) return x;
    fw_type type = type_of(work, x);
    fw_dim heads = type.dims[FW_HEAD_AXIS];
    fw_dim run = heads == query_heads ? fw_dim_div(work->graph, heads, groups) : 1;
    return fw_reshaped(work->graph, x, fw_with_split_axis(type, FW_HEAD_AXIS, heads == 1 ? 1 : groups, run));
}

static fw_tensor scores_of(fw_decomposition *work, const score_space *space) {
    fw_graph *graph = work->graph;
    fw_type k = type_of(work, operand(work, "k"));
    fw_tensor queries = in_groups(work, operand(work, "q"), k.dims[FW_HEAD_AXIS]);
    fw_tensor keys = transposed(graph, in_groups(work, operand(work, "k"), k.dims[FW_HEAD_AXIS]));
    fw_tensor products = fw_reshaped(graph, working(work, fw_matmul(graph, queries, keys)), space->scores);
    fw_tensor scale = operand(work, "scale").id
                          ? fw_scalar_operand(work, "scale", 1)
                          : working(work, fw_rsqrt(graph, fw_size_tensor(graph, k.dims[FW_FEATURE_AXIS])));
    fw_tensor scores = times(work, products, scale);
    if (!has_region(work, "score")) return scores;
    const fw_tensor *at = space->coordinates;
    scores = fw_converted(graph, scores, fw_statistic_type(k.dtype));
    scores = inline_region(work, "score", FW_TENSORS(scores, at[0], at[1], at[2], at[3]));
    return fw_broadcasted(graph, fw_converted(graph, scores, work->working), space->scores);
}

/* Which keys each row sees, at the scores' rank; empty if it sees them all. */
static fw_tensor visibility(fw_decomposition *work, const score_space *space) {
    fw_graph *graph = work->graph;
    fw_tensor visible = FW_NO_TENSOR;
    if (!chose(work, "causal", "none")) {
        fw_tensor last = space->coordinates[FW_ROW_AXIS];
        fw_dim lead = fw_dim_sub(graph, space->scores.dims[FW_FEATURE_AXIS], space->scores.dims[FW_ROW_AXIS]);
        if (lead != 0 && chose(work, "causal", "bottom_right")) last = fw_add(graph, last, fw_size_tensor(graph, lead));
        visible = fw_le(graph, space->coordinates[FW_FEATURE_AXIS], last);
    }
    if (!has_region(work, "mask")) return visible;
    fw_tensor mask = inline_region(work, "mask", (fw_tensors){space->coordinates, FW_ATTENTION_RANK});
    if (visible.id) return fw_logical_and(graph, visible, mask);
    fw_type given = type_of(work, mask);
    fw_type shape = fw_with_unit_axes(space->scores, ~0U);
    for (int axis = 0; axis < given.rank; axis++) shape.dims[shape.rank - given.rank + axis] = given.dims[axis];
    return fw_reshaped(graph, mask, shape);
}

/* v, with zeros for the keys that no row of a head sees: a weight of zero would not hide a NaN in them. */
static fw_tensor live_values(fw_decomposition *work, const score_space *space, fw_tensor visible, fw_dim groups) {
    fw_graph *graph = work->graph;
    fw_tensor v = in_groups(work, operand(work, "v"), groups);
    bool is_square = space->scores.dims[FW_ROW_AXIS] == space->scores.dims[FW_FEATURE_AXIS];
    if (!has_region(work, "mask") && (is_square || !chose(work, "causal", "top_left"))) return v;
    fw_tensor is_seen = transposed(graph, fw_reduced(graph, FW_OP_REDUCE_MAX, visible, 1U << FW_ROW_AXIS, true));
    is_seen = in_groups(work, is_seen, groups);
    return fw_select(graph, is_seen, v, fw_real(graph, 0));
}

static fw_tensor reduce_keys(fw_decomposition *work, fw_op op, fw_tensor x) {
    return fw_reduced(work->graph, op, x, 1U << FW_FEATURE_AXIS, true);
}

void fw_decompose_attention(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_type v = type_of(work, operand(work, "v"));
    score_space space = {.scores = type_of(work, operand(work, "q"))};
    space.scores.dims[FW_FEATURE_AXIS] = v.dims[FW_ROW_AXIS];
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        space.coordinates[axis] = fw_positions_along(graph, FW_ATTENTION_RANK, axis, space.scores.dims[axis]);

    fw_tensor scores = scores_of(work, &space);
    fw_tensor visible = visibility(work, &space);
    if (visible.id) scores = fw_select(graph, visible, scores, fw_real(graph, -INFINITY));
    /* A finite shift leaves a row of -inf with weights of zero rather than NaN. */
    fw_tensor shift = reduce_keys(work, FW_OP_REDUCE_MAX, scores);
    shift = fw_max(graph, shift, fw_real(graph, -fw_float_format_of(work->working).largest));
    fw_tensor weights = fw_exp(graph, minus(work, scores, shift));
    fw_tensor total = reduce_keys(work, FW_OP_REDUCE_SUM, weights);
    fw_give(work, "lse", plus(work, fw_log(graph, total), shift));

    fw_tensor rounded = in_groups(work, fw_converted(graph, weights, v.dtype), v.dims[FW_HEAD_AXIS]);
    fw_tensor values = live_values(work, &space, visible, v.dims[FW_HEAD_AXIS]);
    fw_tensor sums = fw_reshaped(graph, working(work, fw_matmul(graph, rounded, values)), result_type(work, 0));
    fw_tensor means = times(work, sums, fw_reciprocal(graph, total));
    fw_give(work, "o", fw_select(graph, total, means, fw_real(graph, 0)));
}
