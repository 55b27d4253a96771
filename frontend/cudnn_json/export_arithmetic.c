/* Pointwise ops and reductions, which state the type that they compute in. */
#include "frontend/cudnn_json/export_ops.h"
#include "frontend/cudnn_json/spelling.h"
#include "ir/composite.h"
#include "ir/infer.h"
#include "passes/match.h"

#include <assert.h>

static bool is_logical(fw_op op) {
    return op == FW_OP_LOGICAL_NOT || op == FW_OP_LOGICAL_AND || op == FW_OP_LOGICAL_OR;
}
static bool gives_truth(fw_op op) { return is_logical(op) || fw_op_has(op, FW_COMPARES); }

/* Whether an integer result is always one of the operands' values. */
static bool only_chooses(fw_op op) {
    return op == FW_OP_MIN || op == FW_OP_MAX || op == FW_OP_SELECT || op == FW_OP_CEIL || op == FW_OP_FLOOR ||
           op == FW_OP_REDUCE_MIN || op == FW_OP_REDUCE_MAX;
}

static size_t first_value_operand(fw_op op) { return op == FW_OP_SELECT; }

/* For a node that computes in integers. */
static bool operands_fit(const fw_exporter *self, fw_node node, fw_dtype type) {
    fw_tensors inputs = fw_node_inputs(self->graph, node);
    for (size_t i = first_value_operand(fw_node_op(self->graph, node)); i < inputs.count; i++) {
        fw_exported value = fw_exported_value(self, inputs.items[i]);
        bool fits = value.tensor ? fw_holds_exactly(type, value.held.dtype)
                                 : fw_convert(value.constant, FW_I64, type).integer == value.constant.integer;
        if (!fits) return false;
    }
    return true;
}

/* The graph's integers have 64 bits and wrap. 32 do as well where the result keeps no more. */
static fw_dtype compute_type(const fw_exporter *self, fw_node node) {
    fw_dtype type = fw_compute_type(self->graph, node);
    fw_op op = fw_node_op(self->graph, node);
    bool keeps_low_bits = fw_tensor_type(self->graph, fw_node_result(self->graph, node, 0)) == FW_I32;
    bool stays_small = gives_truth(op) || only_chooses(op) || keeps_low_bits;
    return type == FW_I64 && stays_small && operands_fit(self, node, FW_I32) ? FW_I32 : type;
}

static const char *result_obstacle(const fw_exporter *self, fw_node node, fw_dtype compute) {
    fw_op op = fw_node_op(self->graph, node);
    fw_dtype type = fw_tensor_type(self->graph, fw_node_result(self->graph, node, 0));
    if (!fw_is_float(compute) && fw_is_integer(type) && only_chooses(op) && operands_fit(self, node, type)) return NULL;
    return fw_conversion_obstacle(self, gives_truth(op) ? FW_BOOL : compute, type);
}

/* Only a comparison makes a truth value of a number, so a bool result of any other op takes one more node. */
static fw_dtype node_result_type(const fw_exporter *self, fw_node node, fw_dtype compute) {
    if (gives_truth(fw_node_op(self->graph, node))) return FW_BOOL;
    fw_dtype type = fw_tensor_type(self->graph, fw_node_result(self->graph, node, 0));
    return type == FW_BOOL ? compute : type;
}

/* Pointwise */

static bool is_parameter_of(const fw_pointwise_parameter *parameter, fw_op op) {
    return op == parameter->forward || op == parameter->backward;
}

static const char *parameter_obstacle(const fw_exporter *self, fw_node node, fw_dtype compute) {
    for (const fw_pointwise_parameter *parameter = fw_pointwise_parameters; parameter->key; parameter++) {
        if (!is_parameter_of(parameter, fw_node_op(self->graph, node))) continue;
        double value = fw_node_attr(self->graph, node, parameter->attribute).as.real;
        if (compute != FW_F32 && (float)value != value)
            return fw_format(self->draft->arena, "the format holds `%s` as f32, which would round it",
                             parameter->attribute);
    }
    return NULL;
}

static void put_parameters(const fw_exporter *self, fw_node node, json_t *keys) {
    fw_op op = fw_node_op(self->graph, node);
    const fw_op_info *info = fw_op_info_of(op);
    for (const fw_pointwise_parameter *parameter = fw_pointwise_parameters; parameter->key; parameter++) {
        if (!is_parameter_of(parameter, op)) continue;
        double value = fw_node_attr(self->graph, node, parameter->attribute).as.real;
        if (value != info->attrs[fw_find_attr(info, parameter->attribute)].initial.as.real)
            fw_json_put_text(keys, parameter->key, fw_spell_float(self->draft->arena, (float)value));
    }
}

static fw_draft_tensor *value_operand(fw_exporter *self, fw_node node, size_t position, fw_dtype compute, int rank) {
    fw_tensor operand = fw_node_input(self->graph, node, position);
    if (fw_tensor_is_literal(self->graph, operand, NULL))
        return fw_draft_literal(self->draft, compute, fw_literal_operand(self->graph, node, position), rank);
    /* An f64 of rank 0 does not widen the others, but it is about to gain axes. */
    fw_exported value = fw_exported_value(self, operand);
    bool is_converted = !value.tensor || value.held.dtype == FW_F64;
    return fw_export_compact(self, operand, rank, is_converted ? compute : FW_NO_TYPE);
}

static fw_draft_operands operands_of(fw_exporter *self, fw_node node, fw_dtype compute, int rank) {
    fw_op op = fw_node_op(self->graph, node);
    fw_tensors inputs = fw_node_inputs(self->graph, node);
    fw_draft_operands operands = {0};
    for (size_t first = first_value_operand(op), i = first; i < inputs.count; i++) {
        fw_draft_tensor *operand = value_operand(self, node, i, compute, rank);
        operands.items[i - first] = is_logical(op) ? fw_draft_converted(self->draft, operand, FW_BOOL) : operand;
    }
    if (op == FW_OP_SELECT) operands.items[2] = fw_export_compact(self, inputs.items[0], rank, FW_BOOL);
    return operands;
}

const char *fw_export_pointwise(fw_exporter *self, fw_node node) {
    fw_op op = fw_node_op(self->graph, node);
    assert(op != FW_OP_CAST);
    fw_dtype compute = compute_type(self, node);
    if (!fw_spell(fw_pointwise_spellings, op)) return "the format has no such pointwise mode";
    if (!fw_is_float(compute) && (op == FW_OP_MOD || op == FW_OP_POW)) return "cuDNN does not define it for integers";
    const char *obstacle = result_obstacle(self, node, compute);
    if (!obstacle) obstacle = parameter_obstacle(self, node, compute);
    if (obstacle) return obstacle;

    fw_draft_operands operands = operands_of(self, node, compute, fw_export_rank(self, node));
    fw_draft_tensor *y = fw_draft_pointwise(self->draft, op, is_logical(op) ? FW_BOOL : compute,
                                            node_result_type(self, node, compute), operands);
    put_parameters(self, node, y->producer->keys);

    fw_tensor result = fw_node_result(self->graph, node, 0);
    fw_type held = *fw_type_of(self->graph, result);
    for (int axis = 0; axis < held.rank; axis++) held.dims[axis] = y->type.dims[y->type.rank - held.rank + axis];
    fw_export_set(self, result, (fw_exported){fw_draft_converted(self->draft, y, held.dtype), held});
    return NULL;
}

/* Reductions */

const char *fw_export_reduction(fw_exporter *self, fw_node node) {
    const fw_graph *graph = self->graph;
    fw_op op = fw_node_op(graph, node);
    if (!fw_spell(fw_reduction_spellings, op)) return "the format has no such reduction mode";
    fw_dtype compute = compute_type(self, node);
    const char *obstacle = result_obstacle(self, node, compute);
    if (obstacle) return obstacle;

    fw_tensor operand = fw_node_input(graph, node, 0);
    int rank = fw_export_rank(self, node);
    bool is_literal = fw_tensor_is_literal(graph, operand, NULL);
    fw_draft_tensor *x = fw_export_at_rank(self, operand, rank, is_literal ? compute : FW_NO_TYPE);
    fw_type type = fw_with_dtype(x->type, node_result_type(self, node, compute));
    type = fw_with_unit_axes(type, fw_axes_mask(graph, node) << (rank - fw_type_of(graph, operand)->rank));
    fw_export_give(self, fw_node_result(graph, node, 0), fw_draft_reduce(self->draft, op, compute, x, type));
    return NULL;
}
