/* Views that do nothing, and pairs of one kind that can be one. */
#include "base/vec.h"
#include "passes/simplify/rules.h"

#include <math.h>
#include <string.h>

/* Whether every axis that the node moves or reverses has at most one element. */
static bool keeps_order(const fw_graph *graph, fw_node node) {
    fw_dims dims = fw_result_dims(graph, node);
    fw_dims reversed = fw_node_ints(graph, node, "axes");
    FW_EACH (axis, reversed)
        if (fw_dim_most(graph, dims.items[*axis]) > 1) return false;
    fw_dims order = fw_node_ints(graph, node, "order");
    for (size_t axis = 0; axis < order.count; axis++)
        if (order.items[axis] != (fw_dim)axis && dims.items[axis] != 1) return false;
    return true;
}

bool fw_drop_idle_view(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_op op = fw_node_op(graph, node);
    if (!fw_op_has(op, FW_VIEW) || (op == FW_OP_CONCAT && fw_node_inputs(graph, node).count > 1)) return false;
    fw_tensor x = fw_node_input(graph, node, 0);
    return fw_same_dims(fw_tensor_dims(graph, x), fw_result_dims(graph, node)) && keeps_order(graph, node) &&
           fw_replace_by_value(graph, node, x);
}

/* Replaces `node` by the same op with other attributes, on the operand of `inner`. */
static bool merge(fw_graph *graph, fw_node node, fw_node inner, fw_attrs attrs) {
    fw_tensor merged = fw_apply(graph, fw_node_op(graph, node), fw_node_inputs(graph, inner), attrs);
    return fw_replace_by_fresh(graph, node, merged);
}

bool fw_merge_reshapings(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_node inner = fw_exact_predecessor(context, graph, node);
    return inner.id && merge(graph, node, inner, fw_node_attrs(graph, node));
}

bool fw_merge_transposes(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_node inner = fw_exact_predecessor(context, graph, node);
    if (!inner.id) return false;
    fw_dims first = fw_node_ints(graph, inner, "order");
    fw_dims second = fw_node_ints(graph, node, "order");
    fw_dim order[FW_MAX_RANK];
    for (size_t axis = 0; axis < second.count; axis++) order[axis] = first.items[second.items[axis]];
    return merge(graph, node, inner, FW_ATTRS(fw_ints_attr("order", (fw_dims){order, second.count})));
}

bool fw_merge_reversals(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_node inner = fw_exact_predecessor(context, graph, node);
    if (!inner.id) return false;
    unsigned mask = fw_axes_mask(graph, inner) ^ fw_axes_mask(graph, node);
    fw_dim axes[FW_MAX_RANK];
    size_t count = 0;
    for (int axis = 0; axis < FW_MAX_RANK; axis++)
        if (mask >> axis & 1) axes[count++] = axis;
    if (!count) return fw_replace_by_value(graph, node, fw_node_input(graph, inner, 0));
    return merge(graph, node, inner, FW_ATTRS(fw_ints_attr("axes", (fw_dims){axes, count})));
}

fw_slice fw_slice_of(const fw_graph *graph, fw_node node) {
    return (fw_slice){fw_node_attr(graph, node, "axis").as.integer, fw_node_attr(graph, node, "start").as.integer,
                      fw_node_attr(graph, node, "stop").as.integer, fw_node_attr(graph, node, "step").as.integer};
}

bool fw_replace_by_slice(fw_graph *graph, fw_node node, fw_tensor x, fw_slice slice) {
    if (!fw_always_at_least(graph, slice.start, 0) || !fw_always_at_least(graph, slice.stop, slice.start) ||
        !fw_always_at_least(graph, fw_tensor_dims(graph, x).items[slice.axis], slice.stop))
        return false;
    fw_dim length = fw_dim_ceil_div(graph, fw_dim_sub(graph, slice.stop, slice.start), slice.step);
    if (length != fw_result_dims(graph, node).items[slice.axis]) return false;
    fw_attrs attrs = FW_ATTRS(fw_int_attr("axis", slice.axis), fw_int_attr("start", slice.start),
                              fw_int_attr("stop", slice.stop), fw_int_attr("step", slice.step));
    return fw_replace_by_fresh(graph, node, fw_apply(graph, FW_OP_SLICE, FW_TENSORS(x), attrs));
}

bool fw_merge_slices(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_node inner = fw_produced_by(graph, fw_node_input(graph, node, 0), FW_OP_SLICE);
    if (!inner.id) return false;
    fw_slice first = fw_slice_of(graph, inner);
    fw_slice second = fw_slice_of(graph, node);
    bool could_overflow = first.step > INT32_MAX || second.step > INT32_MAX;
    if (first.axis != second.axis || could_overflow || !fw_exact_predecessor(context, graph, node).id) return false;
    fw_dim start = fw_dim_add(graph, first.start, fw_dim_mul(graph, second.start, first.step));
    fw_dim last = fw_dim_add(graph, first.start, fw_dim_mul(graph, fw_dim_sub(graph, second.stop, 1), first.step));
    fw_slice merged = {first.axis, start, fw_dim_add(graph, last, 1), first.step * second.step};
    return fw_replace_by_slice(graph, node, fw_node_input(graph, inner, 0), merged);
}

static bool pad_alike(const fw_graph *graph, fw_node a, fw_node b) {
    if (strcmp(fw_node_attr(graph, a, "mode").as.text, fw_node_attr(graph, b, "mode").as.text) != 0) return false;
    fw_tensor fills[] = {fw_node_input(graph, a, 1), fw_node_input(graph, b, 1)};
    if (fills[0].id == fills[1].id) return true;
    double values[] = {0, 0};
    for (int i = 0; i < 2; i++)
        if (fills[i].id && !fw_tensor_is_literal(graph, fills[i], &values[i])) return false;
    /* Integers and reals convert differently, and two large integers may be one real. */
    bool convert_alike = fw_tensor_type(graph, fills[0]) == fw_tensor_type(graph, fills[1]) &&
                         (fw_tensor_type(graph, fills[0]) == FW_F64 || fabs(values[0]) < 0x1p53);
    return values[0] == values[1] && (values[0] == 0 || convert_alike);
}

static fw_attr summed_amounts(fw_graph *graph, fw_node a, fw_node b, const char *side, fw_dim *sums) {
    size_t rank = fw_node_ints(graph, a, side).count;
    for (size_t axis = 0; axis < rank; axis++)
        sums[axis] =
            fw_dim_add(graph, fw_node_ints(graph, a, side).items[axis], fw_node_ints(graph, b, side).items[axis]);
    return fw_ints_attr(side, (fw_dims){sums, rank});
}

bool fw_merge_pads(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_node inner = fw_exact_predecessor(context, graph, node);
    if (!inner.id || fw_result_type(graph, inner) != fw_result_type(graph, node) || !pad_alike(graph, inner, node))
        return false;
    fw_dim before[FW_MAX_RANK];
    fw_dim after[FW_MAX_RANK];
    fw_attr attrs[] = {fw_node_attr(graph, node, "mode"), {0}, {0}};
    attrs[1] = summed_amounts(graph, inner, node, "before", before);
    attrs[2] = summed_amounts(graph, inner, node, "after", after);
    return merge(graph, node, inner, (fw_attrs){attrs, FW_COUNT(attrs)});
}
