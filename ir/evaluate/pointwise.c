/* Pointwise ops: the operands are converted to the compute type, and the function's value is rounded once. */
#include "ir/evaluate/evaluate.h"
#include "ir/evaluate/primitives.h"
#include "ir/infer.h"

enum { MAX_OPERANDS = 3 };

typedef struct {
    fw_pointwise_op op;
    size_t operand_count;
    bool is_literal[MAX_OPERANDS];
    fw_scalar literals[MAX_OPERANDS]; /* in `read_as` */
    fw_dtype read_as[MAX_OPERANDS];
} pointwise_node;

static double parameter(const fw_graph *graph, fw_node node, const char *name, fw_dtype compute) {
    double value = fw_node_attr(graph, node, name).as.real;
    return compute == FW_F32 ? (float)value : value;
}

static pointwise_node prepare(const fw_graph *graph, fw_node node) {
    fw_tensors inputs = fw_node_inputs(graph, node);
    fw_op op = fw_node_op(graph, node);
    fw_dtype compute = op == FW_OP_CAST ? fw_tensor_type(graph, inputs.items[0]) : fw_compute_type(graph, node);
    pointwise_node prepared = {
        .op = {op, compute, parameter(graph, node, "lower", compute), parameter(graph, node, "upper", compute),
               parameter(graph, node, "slope", compute), parameter(graph, node, "alpha", compute),
               parameter(graph, node, "beta", compute)},
        .operand_count = inputs.count,
    };
    for (size_t i = 0; i < inputs.count; i++) {
        const fw_tensor_data *input = fw_tensor_at(graph, inputs.items[i]);
        bool is_condition = op == FW_OP_SELECT && i == 0;
        prepared.read_as[i] = is_condition ? FW_BOOL : compute;
        prepared.is_literal[i] = input->kind == FW_TENSOR_LITERAL && !is_condition && op != FW_OP_CAST;
        if (prepared.is_literal[i]) prepared.literals[i] = fw_literal_operand(graph, node, i);
    }
    return prepared;
}

/* The operands and the value are in the compute type. */
static fw_scalar apply(const fw_pointwise_op *op, const fw_scalar *x, fw_variation *variation) {
    if (op->op == FW_OP_CAST) return x[0];
    if (op->op == FW_OP_SELECT) return x[0].integer ? x[1] : x[2];
    if (op->compute == FW_I64) return (fw_scalar){.integer = fw_pointwise_integer(op, x[0].integer, x[1].integer)};
    double y = fw_pointwise_real(op, x[0].real, x[1].real);
    if (variation) y = fw_vary_pointwise(variation, op, x[0].real, x[1].real, y);
    return (fw_scalar){.real = op->compute == FW_F32 ? (float)y : y};
}

void fw_evaluate_pointwise(fw_evaluation *evaluation) {
    pointwise_node node = prepare(evaluation->graph, evaluation->node);
    fw_array operands[MAX_OPERANDS] = {0};
    for (size_t i = 0; i < node.operand_count; i++) {
        operands[i] = fw_array_as(evaluation->scratch, fw_operand(evaluation, i), node.read_as[i]);
        if (node.is_literal[i]) operands[i].values = &node.literals[i];
    }
    fw_array *y = fw_result(evaluation, 0);
    y->type = node.op.compute;
    FW_EACH_INDEX (at, y) {
        fw_scalar x[MAX_OPERANDS] = {0};
        for (size_t i = 0; i < node.operand_count; i++) {
            const fw_array *operand = &operands[i];
            x[i] = operand->values[operand->count == y->count ? at.offset : fw_offset_at(operand, at.index, y->rank)];
        }
        y->values[at.offset] = apply(&node.op, x, evaluation->variation);
    }
}

void fw_link_pointwise(fw_evaluation *evaluation) { fw_link_aligned(evaluation, fw_result(evaluation, 0), ~0U); }

fw_scalar fw_evaluate_element(const fw_graph *graph, fw_node node, const fw_scalar *operands) {
    pointwise_node prepared = prepare(graph, node);
    fw_scalar x[MAX_OPERANDS] = {0};
    for (size_t i = 0; i < prepared.operand_count; i++) {
        const fw_tensor_data *input = fw_tensor_at(graph, fw_node_input(graph, node, i));
        x[i] = input->kind == FW_TENSOR_LITERAL ? input->literal : operands[i];
        if (input->type.dtype != prepared.read_as[i]) x[i] = fw_convert(x[i], input->type.dtype, prepared.read_as[i]);
        if (prepared.is_literal[i]) x[i] = prepared.literals[i];
    }
    fw_scalar y = apply(&prepared.op, x, NULL);
    fw_dtype type = fw_tensor_type(graph, fw_node_result(graph, node, 0));
    return type == prepared.op.compute ? y : fw_convert(y, prepared.op.compute, type);
}
