/* The ops that choose elements by indices. */
#include "passes/gradient/rule.h"

/* The axes along which x is broadcast join the indexed one, so that no copy of x's gradient is made for each. */
fw_tensor fw_partial_gather(fw_decomposition *work, fw_partial_query at) {
    const fw_type x = type_of(work, at.x);
    int axis = (int)int_attr(work, "axis");
    unsigned repeated = fw_repeated_axes(x, result_type(work, 0)) & ~(1U << axis);
    fw_tensor indices = fw_folded(work, operand(work, "indices"), repeated, axis, x.rank);
    return fw_added_at(work, x, indices, fw_folded(work, at.dy, repeated, axis, x.rank), axis);
}

static fw_tensor set_at(fw_decomposition *work, fw_tensor x, fw_tensor indices, fw_tensor updates) {
    return fw_apply(work->graph, FW_OP_SCATTER, FW_TENSORS(x, indices, updates),
                    FW_ATTRS(fw_int_attr("axis", int_attr(work, "axis"))));
}

/* Whether each update is the one that stays in its place, which scattering the updates' positions shows. */
static fw_tensor is_last_update(fw_decomposition *work, int axis) {
    fw_graph *graph = work->graph;
    fw_type shape = type_of(work, operand(work, "indices"));
    shape.dims[axis] = type_of(work, operand(work, "updates")).dims[axis];
    fw_tensor positions = fw_broadcasted(graph, fw_positions_along(graph, shape.rank, axis, shape.dims[axis]), shape);
    shape.dims[axis] = result_type(work, 0).dims[axis];
    fw_tensor writers = fw_filled(graph, fw_tensor_type(graph, positions), shape, 0);
    writers = set_at(work, writers, operand(work, "indices"), positions);
    return fw_eq(graph, fw_gathered(graph, writers, operand(work, "indices"), axis), positions);
}

fw_tensor fw_partial_scatter(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    fw_tensor indices = operand(work, "indices");
    int axis = (int)int_attr(work, "axis");
    bool adds = chose(work, "mode", "add");
    if (at.position) {
        fw_tensor term = fw_gathered(graph, at.dy, indices, axis);
        return adds ? term : only_where(work, is_last_update(work, axis), term);
    }
    if (adds) return at.dy;
    const fw_type updates = type_of(work, operand(work, "updates"));
    return set_at(work, at.dy, indices, fw_filled(graph, fw_tensor_type(graph, at.dy), updates, 0));
}

/* No index repeats, so this needs no atomic additions. */
fw_tensor fw_partial_top_k(fw_decomposition *work, fw_partial_query at) {
    fw_tensor indices = fw_saved_result(work, "indices");
    fw_tensor zeros = fw_filled(work->graph, fw_tensor_type(work->graph, at.dy), type_of(work, at.x), 0);
    return set_at(work, zeros, indices, at.dy);
}

fw_tensor fw_partial_max_pool(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    const fw_type x = type_of(work, at.x);
    int count = (int)fw_node_ints(graph, work->node, "window").count;
    int first = x.rank - count;
    const fw_type windows = fw_with_merged_axes(graph, result_type(work, 0), first, count);
    fw_tensor indices = fw_reshaped(graph, fw_saved_result(work, "indices"), windows);
    fw_tensor dy = fw_reshaped(graph, at.dy, windows);
    return fw_reshaped(graph, fw_added_at(work, fw_with_merged_axes(graph, x, first, count), indices, dy, first), x);
}
