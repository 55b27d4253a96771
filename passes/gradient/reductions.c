/* Reductions over axes, running along an axis, and over segments. */
#include "passes/gradient/rule.h"

#include <math.h>

/* Over axes */

static unsigned axes_of(const fw_decomposition *work) { return fw_axes_mask(work->graph, work->node); }

/* A tensor of the result's dims, made to broadcast against x. */
static fw_tensor lined_up(fw_decomposition *work, fw_tensor y) {
    return fw_reshaped(work->graph, y, fw_with_unit_axes(type_of(work, operand(work, "x")), axes_of(work)));
}

static fw_tensor reduced(fw_decomposition *work, fw_op op, fw_tensor x) {
    return working(work, fw_reduced(work->graph, op, x, axes_of(work), true));
}

static fw_tensor one_where(const fw_decomposition *work, fw_tensor condition, fw_tensor x) {
    return fw_select(work->graph, condition, number(work, 1), x);
}

fw_tensor fw_partial_reduce_sum(fw_decomposition *work, fw_partial_query at) { return lined_up(work, at.dy); }

fw_tensor fw_partial_reduce_mean(fw_decomposition *work, fw_partial_query at) {
    fw_tensor count = fw_size_tensor(work->graph, fw_count_along(work->graph, type_of(work, at.x), axes_of(work)));
    return over(work, lined_up(work, at.dy), count);
}

fw_tensor fw_partial_reduce_variance(fw_decomposition *work, fw_partial_query at) {
    fw_tensor share = scaled(work, fw_partial_reduce_mean(work, at), 2);
    return times(work, minus(work, at.x, reduced(work, FW_OP_REDUCE_MEAN, at.x)), share);
}

fw_tensor fw_partial_reduce_norm1(fw_decomposition *work, fw_partial_query at) {
    fw_tensor dy = lined_up(work, at.dy);
    return times(work, applied(work, FW_OP_SIGN, at.x), dy);
}

fw_tensor fw_partial_reduce_norm2(fw_decomposition *work, fw_partial_query at) {
    fw_tensor dy = lined_up(work, at.dy);
    fw_tensor norm = lined_up(work, fw_saved_result(work, "y"));
    return times(work, over(work, at.x, one_where(work, is_zero(work, norm), norm)), dy);
}

/* dy times the product of the other elements that are not zero. */
static fw_tensor times_the_others(fw_decomposition *work, fw_partial_query at, fw_tensor zeros) {
    fw_tensor product = reduced(work, FW_OP_REDUCE_PROD_NONZERO, at.x);
    fw_tensor others = over(work, product, one_where(work, zeros, at.x));
    return times(work, others, lined_up(work, at.dy));
}

fw_tensor fw_partial_reduce_prod_nonzero(fw_decomposition *work, fw_partial_query at) {
    fw_tensor zeros = is_zero(work, at.x);
    return zero_where(work, zeros, times_the_others(work, at, zeros));
}

fw_tensor fw_partial_reduce_prod(fw_decomposition *work, fw_partial_query at) {
    fw_tensor zeros = is_zero(work, at.x);
    fw_tensor has_other_zeros = fw_gt(work->graph, reduced(work, FW_OP_REDUCE_SUM, zeros), zeros);
    return zero_where(work, has_other_zeros, times_the_others(work, at, zeros));
}

/* Ties share the gradient evenly. */
fw_tensor fw_partial_reduce_extreme(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    bool takes_magnitude = is_op(work, FW_OP_REDUCE_AMAX);
    fw_tensor x = takes_magnitude ? applied(work, FW_OP_ABS, at.x) : at.x;
    fw_tensor is_extreme = fw_eq(graph, x, lined_up(work, fw_saved_result(work, "y")));
    fw_tensor weights = fw_converted(graph, is_extreme, work->working);
    fw_tensor count = reduced(work, FW_OP_REDUCE_SUM, weights);
    if (takes_magnitude) weights = times(work, weights, applied(work, FW_OP_SIGN, at.x));
    return times(work, weights, over(work, lined_up(work, at.dy), count));
}

/* Scans */

static fw_tensor scanned(fw_decomposition *work, fw_tensor x, const char *mode, bool is_exclusive, bool is_reversed) {
    return fw_apply(work->graph, FW_OP_SCAN, FW_TENSORS(x),
                    FW_ATTRS(fw_int_attr("axis", int_attr(work, "axis")), fw_text_attr("mode", mode),
                             fw_flag_attr("exclusive", is_exclusive), fw_flag_attr("reverse", is_reversed)));
}

/* For each element, the sum of `terms` over the results that it reaches. */
static fw_tensor summed_back(fw_decomposition *work, fw_tensor terms) {
    return working(work, scanned(work, terms, "sum", flag_attr(work, "exclusive"), !flag_attr(work, "reverse")));
}

/* Dividing the products by an element leaves the others, but for the first zero, which needs products of its own. */
static fw_tensor running_product_gradient(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    fw_tensor zeros = is_zero(work, at.x);
    fw_tensor earlier = scanned(work, zeros, "sum", true, flag_attr(work, "reverse"));
    fw_tensor is_first = fw_logical_and(graph, zeros, is_zero(work, earlier));
    fw_tensor without_first = applied_alike(work, FW_OP_SCAN, FW_TENSORS(one_where(work, is_first, at.x)));
    fw_tensor at_first = summed_back(work, times(work, at.dy, without_first));
    fw_tensor elsewhere = summed_back(work, times(work, at.dy, fw_saved_result(work, "y")));
    return fw_select(graph, is_first, at_first, over(work, elsewhere, one_where(work, zeros, at.x)));
}

/* Each result comes from the latest element that equalled the extreme so far. */
static fw_tensor running_extreme_gradient(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    const fw_type x = type_of(work, at.x);
    int axis = (int)int_attr(work, "axis");
    bool is_reversed = flag_attr(work, "reverse");
    fw_tensor extremes = scanned(work, at.x, chose(work, "mode", "max") ? "max" : "min", false, is_reversed);
    fw_tensor leads = fw_eq(graph, at.x, extremes);
    leads = fw_logical_or(graph, leads, fw_ne(graph, at.x, at.x));
    fw_tensor nowhere = fw_size_tensor(graph, is_reversed ? x.dims[axis] : -1);
    fw_tensor leaders = fw_select(graph, leads, fw_positions_along(graph, x.rank, axis, x.dims[axis]), nowhere);
    leaders = scanned(work, leaders, is_reversed ? "min" : "max", flag_attr(work, "exclusive"), is_reversed);
    return fw_added_at(work, x, leaders, at.dy, axis);
}

fw_tensor fw_partial_scan(fw_decomposition *work, fw_partial_query at) {
    if (chose(work, "mode", "sum")) return summed_back(work, at.dy);
    return chose(work, "mode", "prod") ? running_product_gradient(work, at) : running_extreme_gradient(work, at);
}

/* Segments */

static fw_tensor raised(fw_graph *graph, fw_tensor offsets) {
    return fw_apply(graph, FW_OP_SCAN, FW_TENSORS(offsets), FW_ATTRS(fw_text_attr("mode", "max")));
}

static fw_tensor segment_sums(fw_decomposition *work, fw_tensor x, fw_tensor offsets) {
    return working(work, fw_apply(work->graph, FW_OP_SEGMENT_REDUCE, FW_TENSORS(x, offsets), FW_NO_ATTRS));
}

fw_tensor fw_partial_segment_broadcast(fw_decomposition *work, fw_partial_query at) {
    return segment_sums(work, at.dy, raised(work->graph, operand(work, "offsets")));
}

static fw_tensor spread_over_rows(fw_decomposition *work, fw_tensor y) {
    return fw_apply(work->graph, FW_OP_SEGMENT_BROADCAST, FW_TENSORS(y, operand(work, "offsets")),
                    FW_ATTRS(fw_int_attr("rows", type_of(work, operand(work, "x")).dims[0])));
}

static fw_tensor shared_among(fw_decomposition *work, fw_tensor dy, fw_tensor counts) {
    return spread_over_rows(work, over(work, dy, fw_max(work->graph, counts, fw_integer(work->graph, 1))));
}

static fw_tensor disjoint_segments_gradient(fw_decomposition *work, fw_partial_query at, fw_tensor lengths) {
    fw_graph *graph = work->graph;
    if (chose(work, "mode", "sum")) return spread_over_rows(work, at.dy);
    if (chose(work, "mode", "mean"))
        return shared_among(work, at.dy, fw_reshaped(graph, lengths, fw_with_unit_axes(result_type(work, 0), ~1U)));
    fw_tensor is_extreme = fw_eq(graph, at.x, spread_over_rows(work, fw_saved_result(work, "y")));
    is_extreme = fw_logical_or(graph, is_extreme, fw_ne(graph, at.x, at.x));
    fw_tensor counts = segment_sums(work, is_extreme, operand(work, "offsets"));
    return only_where(work, is_extreme, shared_among(work, at.dy, counts));
}

/* segment_broadcast gives a row one segment. So where a segment holds rows but starts before an earlier offset, the
 * gradient is NaN rather than quietly wrong. */
fw_tensor fw_partial_segment_reduce(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    fw_dim count = result_type(work, 0).dims[0];
    fw_tensor offsets = fw_max(graph, fw_converted(graph, operand(work, "offsets"), FW_I64), fw_integer(graph, 0));
    offsets = fw_min(graph, offsets, fw_size_tensor(graph, type_of(work, at.x).dims[0]));
    fw_tensor starts = fw_sliced(graph, offsets, 0, 0, count);
    fw_tensor lengths = fw_sub(graph, fw_sliced(graph, offsets, 0, 1, fw_dim_add(graph, count, 1)), starts);
    fw_tensor goes_back = fw_lt(graph, starts, raised(graph, starts));
    goes_back = fw_logical_and(graph, goes_back, fw_gt(graph, lengths, fw_integer(graph, 0)));
    goes_back = fw_reduced(graph, FW_OP_REDUCE_MAX, goes_back, 1, false);
    return fw_select(graph, goes_back, number(work, NAN), disjoint_segments_gradient(work, at, lengths));
}
