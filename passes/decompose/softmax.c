#include "passes/decompose/decomposition.h"

static fw_tensor reduce_row(fw_decomposition *work, fw_op op, fw_tensor x) {
    return working(work, fw_reduced(work->graph, op, x, 1U << int_attr(work, "axis"), true));
}

static fw_tensor below_row_maximum(fw_decomposition *work) {
    fw_tensor x = operand(work, "x");
    return minus(work, x, reduce_row(work, FW_OP_REDUCE_MAX, x));
}

void fw_decompose_softmax(fw_decomposition *work) {
    fw_tensor weights = fw_exp(work->graph, below_row_maximum(work));
    fw_tensor total = reduce_row(work, FW_OP_REDUCE_SUM, weights);
    fw_give(work, "y", times(work, weights, fw_reciprocal(work->graph, total)));
}

void fw_decompose_log_softmax(fw_decomposition *work) {
    fw_tensor shifted = below_row_maximum(work);
    fw_tensor total = reduce_row(work, FW_OP_REDUCE_SUM, fw_exp(work->graph, shifted));
    fw_give(work, "y", minus(work, shifted, fw_log(work->graph, total)));
}

void fw_decompose_softmax_backward(fw_decomposition *work) {
    fw_tensor dy = operand(work, "dy");
    fw_tensor y = operand(work, "y");
    fw_tensor expected = reduce_row(work, FW_OP_REDUCE_SUM, times(work, dy, y));
    fw_give(work, "dx", times(work, minus(work, dy, expected), y));
}

void fw_decompose_log_softmax_backward(fw_decomposition *work) {
    fw_tensor dy = operand(work, "dy");
    fw_tensor total = reduce_row(work, FW_OP_REDUCE_SUM, dy);
    fw_tensor probabilities = working(work, fw_exp(work->graph, operand(work, "y")));
    fw_give(work, "dx", minus(work, dy, times(work, probabilities, total)));
}
