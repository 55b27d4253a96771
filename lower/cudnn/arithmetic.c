#include "lower/cudnn/arithmetic.h"

#include <string.h>

typedef fw_cudnn_value value;

fw_cudnn_operation fw_cudnn_copy(value source) {
    return (fw_cudnn_operation){FW_CUDNN(POINTWISE, IDENTITY), {source}, .gives_truth = source.is_truth};
}

static value copy_to(fw_cudnn_graph *graph, value source, const fw_dim *dims) {
    return fw_cudnn_pointwise(graph, fw_cudnn_copy(source), FW_F32, fw_cudnn_virtual(graph, FW_F32, dims));
}

value fw_cudnn_spread(fw_cudnn_graph *graph, value source) {
    return fw_cudnn_same_dims(graph, source.dims, graph->dims) ? source : copy_to(graph, source, graph->dims);
}

/* Adding (anchor < anchor), which is 0 even for NaN, makes a value follow from the anchor. */
static value tie_to_anchor(fw_cudnn_graph *graph, value source) {
    value zero = fw_cudnn_compute(graph, FW_CUDNN_OPERATION(CMP_LT, graph->anchor, graph->anchor));
    value tied = fw_cudnn_compute(graph, FW_CUDNN_OPERATION(ADD, zero, source));
    tied.is_truth = source.is_truth;
    return tied;
}

/* This engine broadcasts only against what follows from the product, and finds that by first and second operands alone.
 */
static void prepare_after_product(fw_cudnn_graph *graph, value operands[3], fw_dim *dims) {
    memcpy(dims, fw_cudnn_single(graph).dims, sizeof graph->dims);
    for (size_t i = 0; i < 3 && operands[i].id; i++)
        for (int axis = 0; axis < graph->rank; axis++)
            if (operands[i].dims[axis] != 1) dims[axis] = operands[i].dims[axis];
    bool is_covered =
        fw_cudnn_same_dims(graph, operands[0].dims, dims) || fw_cudnn_same_dims(graph, operands[1].dims, dims);
    bool is_reached = !operands[2].follows_anchor || operands[0].follows_anchor || operands[1].follows_anchor;
    if (is_covered && is_reached) return;
    operands[0] = tie_to_anchor(graph, operands[0]);
    memcpy(dims, graph->dims, sizeof graph->dims);
}

/* This engine reliably broadcasts only a second operand, or that of a copy. */
static void prepare_alone(fw_cudnn_graph *graph, fw_cudnn_operation *operation) {
    value *operands = operation->operands;
    if (operation->mode.value != CUDNN_POINTWISE_IDENTITY) operands[0] = fw_cudnn_spread(graph, operands[0]);
    if (operands[2].id) operands[2] = fw_cudnn_spread(graph, operands[2]);
}

/* This engine reads from memory, or by value, only the operands after the first. */
static void prepare_on_scores(fw_cudnn_graph *graph, fw_cudnn_operation *operation) {
    for (int i = 0; i <= operation->is_gradient; i++)
        if (!operation->operands[i].follows_anchor)
            operation->operands[i] = tie_to_anchor(graph, operation->operands[i]);
}

void fw_cudnn_prepare(fw_cudnn_graph *graph, fw_cudnn_operation *operation, fw_dim dims[FW_CUDNN_MAX_RANK]) {
    value *operands = operation->operands;
    memcpy(dims, graph->dims, sizeof graph->dims);
    if (graph->engine == FW_CUDNN_ATTENTION_ENGINE) {
        prepare_on_scores(graph, operation);
        return;
    }
    /* cuDNN sees a column with gaps as another layout than a packed one. */
    for (size_t i = 0; i < FW_COUNT(operation->operands) && operands[1].id; i++)
        if (operands[i].has_gapped_column) operands[i] = copy_to(graph, operands[i], operands[i].dims);
    if (graph->engine == FW_CUDNN_PRODUCT_ENGINE)
        prepare_after_product(graph, operands, dims);
    else
        prepare_alone(graph, operation);
}

value fw_cudnn_compute(fw_cudnn_graph *graph, fw_cudnn_operation operation) {
    fw_dim dims[FW_CUDNN_MAX_RANK];
    fw_cudnn_prepare(graph, &operation, dims);
    return fw_cudnn_pointwise(graph, operation, FW_F32, fw_cudnn_virtual(graph, FW_F32, dims));
}

value fw_cudnn_count_along(fw_cudnn_graph *graph, int axis) {
    value shape = graph->anchor.id ? graph->anchor : fw_cudnn_spread(graph, fw_cudnn_literal(graph, 0));
    return fw_cudnn_pointwise(graph, fw_cudnn_index(shape, axis), FW_F32, fw_cudnn_virtual(graph, FW_I32, graph->dims));
}

value fw_cudnn_clamp(fw_cudnn_graph *graph, value number, fw_dim limit) {
    value raised = fw_cudnn_compute(graph, FW_CUDNN_OPERATION(MAX, number, fw_cudnn_literal(graph, 0)));
    return fw_cudnn_compute(graph, FW_CUDNN_OPERATION(MIN, raised, fw_cudnn_size(graph, FW_F32, limit)));
}
