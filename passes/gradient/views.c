/* The views. Their gradients are views too, or sums where an element is repeated. */
#include "passes/gradient/rule.h"

fw_tensor fw_partial_reshape(fw_decomposition *work, fw_partial_query at) {
    return fw_reshaped(work->graph, at.dy, type_of(work, at.x));
}

fw_tensor fw_partial_transpose(fw_decomposition *work, fw_partial_query at) {
    fw_dims order = fw_node_ints(work->graph, work->node, "order");
    fw_dim inverse[FW_MAX_RANK];
    for (size_t i = 0; i < order.count; i++) inverse[order.items[i]] = (fw_dim)i;
    return fw_apply(work->graph, FW_OP_TRANSPOSE, FW_TENSORS(at.dy),
                    FW_ATTRS(fw_ints_attr("order", (fw_dims){inverse, order.count})));
}

fw_tensor fw_partial_reverse(fw_decomposition *work, fw_partial_query at) {
    return fw_apply(work->graph, FW_OP_REVERSE, FW_TENSORS(at.dy), fw_node_attrs(work->graph, work->node));
}

static fw_tensor padded(fw_decomposition *work, fw_tensor x, int axis, fw_dim before, fw_dim after) {
    if (!x.id || (before == 0 && after == 0)) return x;
    const fw_dim befores[FW_MAX_RANK] = {before};
    const fw_dim afters[FW_MAX_RANK] = {after};
    size_t count = (size_t)(type_of(work, x).rank - axis);
    return fw_apply(
        work->graph, FW_OP_PAD, FW_TENSORS(x),
        FW_ATTRS(fw_ints_attr("before", (fw_dims){befores, count}), fw_ints_attr("after", (fw_dims){afters, count})));
}

fw_tensor fw_partial_slice(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    const fw_type x = type_of(work, at.x);
    int axis = (int)int_attr(work, "axis");
    fw_dim start = int_attr(work, "start");
    if (int_attr(work, "step") == 1)
        return padded(work, at.dy, axis, start, fw_dim_sub(graph, x.dims[axis], int_attr(work, "stop")));
    /* An element that the slice skips looks up an index out of range, and so gets zero. */
    fw_tensor step = fw_integer(graph, int_attr(work, "step"));
    fw_tensor distance = fw_positions_along(graph, x.rank, axis, x.dims[axis]);
    if (start != 0) distance = fw_sub(graph, distance, fw_size_tensor(graph, start));
    fw_tensor is_skipped = fw_mod(graph, distance, step);
    fw_tensor indices = fw_select(graph, is_skipped, fw_integer(graph, -1), fw_trunc_div(graph, distance, step));
    return fw_gathered(graph, at.dy, indices, axis);
}

static fw_tensor sum_of_slice(fw_decomposition *work, fw_tensor x, int axis, fw_dim from, fw_dim to) {
    if (from == to) return FW_NO_TENSOR;
    x = fw_sliced(work->graph, x, axis, from, to);
    return working(work, fw_reduced(work->graph, FW_OP_REDUCE_SUM, x, 1U << axis, true));
}

/* The gradient where the padding is, and zeros inside. */
static fw_tensor in_padding(fw_decomposition *work, fw_tensor dy) {
    fw_graph *graph = work->graph;
    fw_tensor inside = fw_filled(graph, FW_BOOL, type_of(work, operand(work, "x")), 1);
    return zero_where(work, fw_apply(graph, FW_OP_PAD, FW_TENSORS(inside), fw_node_attrs(graph, work->node)), dy);
}

fw_tensor fw_partial_pad(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    bool repeats_edge = chose(work, "mode", "edge");
    if (at.position) return repeats_edge ? FW_NO_TENSOR : in_padding(work, at.dy);
    const fw_type x = type_of(work, at.x);
    fw_tensor dx = at.dy;
    for (int axis = 0; axis < x.rank; axis++) {
        const fw_tensor whole = dx;
        fw_dim start = fw_node_ints(graph, work->node, "before").items[axis];
        fw_dim stop = fw_dim_add(graph, start, x.dims[axis]);
        dx = fw_sliced(graph, whole, axis, start, stop);
        if (!repeats_edge) continue;
        fw_dim end = result_type(work, 0).dims[axis];
        fw_dim rest = fw_dim_sub(graph, x.dims[axis], 1);
        dx = plus(work, dx, padded(work, sum_of_slice(work, whole, axis, 0, start), axis, 0, rest));
        dx = plus(work, dx, padded(work, sum_of_slice(work, whole, axis, stop, end), axis, rest, 0));
    }
    return dx;
}

void fw_joint_concat(fw_decomposition *work, fw_joint_query step) {
    fw_graph *graph = work->graph;
    int axis = (int)int_attr(work, "axis");
    fw_dim start = 0;
    FW_EACH (part, fw_node_at(graph, work->node)->inputs) {
        fw_dim stop = fw_dim_add(graph, start, type_of(work, *part).dims[axis]);
        if (fw_varies(step.tape, *part))
            fw_add_term_to(step.tape, *part, fw_sliced(graph, step.gradients[0], axis, start, stop));
        start = stop;
    }
}
