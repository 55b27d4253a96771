/* A custom op means what its own code computes. */
#include "ir/custom.h"
#include "ir/evaluate/primitives.h"
#include "ir/infer.h"

void fw_evaluate_custom(fw_evaluation *evaluation) {
    const fw_graph *graph = evaluation->graph;
    const size_t width = evaluation->operand_count;
    fw_array *y = fw_result(evaluation, 0);
    y->type = fw_compute_type(graph, evaluation->node);
    fw_scalar *rows = FW_NEW(evaluation->scratch, fw_scalar, (size_t)y->count * width);
    for (size_t i = 0; i < width; i++) {
        const fw_array operand = fw_array_as(evaluation->scratch, fw_operand(evaluation, i), y->type);
        FW_EACH_INDEX (at, y)
            rows[(size_t)at.offset * width + i] = operand.values[fw_offset_at(&operand, at.index, y->rank)];
    }
    fw_status status = fw_call_custom_function(evaluation->scratch, graph, evaluation->node, rows, y->count, y->values);
    if (status) fw_unwind(status);
}

void fw_link_custom(fw_evaluation *evaluation) { fw_link_pointwise(evaluation); }
