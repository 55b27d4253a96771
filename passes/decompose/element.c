/* take, segment_broadcast and clamp. */
#include "ir/infer.h"
#include "passes/decompose/decomposition.h"

/* Unit axes bring x and the indices to the result's rank, and gather broadcasts them against each other. */
void fw_decompose_take(fw_decomposition *work) {
    int axis = (int)int_attr(work, "axis");
    fw_type table = type_of(work, operand(work, "x"));
    fw_type given = type_of(work, operand(work, "indices"));
    for (int i = 1; i < given.rank; i++) table = fw_with_split_axis(table, axis, table.dims[axis], 1);
    fw_type lookup = fw_with_unit_axes(table, ~0U);
    for (int i = 0; i < given.rank; i++) lookup.dims[axis + i] = given.dims[i];
    fw_tensor x = fw_reshaped(work->graph, operand(work, "x"), table);
    fw_give(work, "y", fw_gathered(work->graph, x, fw_reshaped(work->graph, operand(work, "indices"), lookup), axis));
}

/* A row lies in the segment before the first boundary above it. With none above, or none below, that is segment -1,
 * which gathers zero. */
void fw_decompose_segment_broadcast(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_type y = result_type(work, 0);
    fw_tensor is_above = fw_gt(graph, operand(work, "offsets"), fw_positions_along(graph, 2, 0, y.dims[0]));
    fw_tensor boundary = fw_as(graph, fw_reduced(graph, FW_OP_ARGMAX, is_above, 1U << 1, false), FW_I32);
    fw_tensor segments = fw_reshaped(graph, fw_sub(graph, boundary, fw_integer(graph, 1)), fw_with_unit_axes(y, ~1U));
    fw_give(work, "y", fw_gathered(graph, operand(work, "x"), segments, 0));
}

void fw_decompose_clamp(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_dtype type = fw_compute_type(graph, work->node);
    fw_tensor y = fw_converted(graph, operand(work, "x"), type);
    if (operand(work, "min").id) y = fw_as(graph, fw_max(graph, y, operand(work, "min")), type);
    if (operand(work, "max").id) y = fw_as(graph, fw_min(graph, y, operand(work, "max")), type);
    fw_give(work, "y", y);
}
