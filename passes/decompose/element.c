/* take and clamp. */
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

void fw_decompose_clamp(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_dtype type = fw_compute_type(graph, work->node);
    fw_tensor y = fw_converted(graph, operand(work, "x"), type);
    if (operand(work, "min").id) y = fw_as(graph, fw_max(graph, y, operand(work, "min")), type);
    if (operand(work, "max").id) y = fw_as(graph, fw_min(graph, y, operand(work, "max")), type);
    fw_give(work, "y", y);
}
