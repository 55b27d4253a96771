/* Small questions about tensors and nodes, which the parts of the recogniser share. */
#include "passes/attention/written.h"

#include <math.h>

enum { DEEPEST_CONSTANT = 8, MOST_OPERANDS = 3 };

bool fw_is_aligned_view(const fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_RESHAPE) return op == FW_OP_BROADCAST;
    const fw_type *from = fw_type_of(graph, fw_first_input(graph, node));
    const fw_type *to = fw_type_of(graph, fw_only_result(graph, node));
    for (int place = 1; place <= FW_MAX_RANK; place++)
        if (fw_dim_from_end(from, place) != fw_dim_from_end(to, place)) return false;
    return true;
}

bool fw_keeps_rows(fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_RESHAPE && op != FW_OP_BROADCAST) return op == FW_OP_CAST;
    fw_tensor from = fw_first_input(graph, node);
    fw_tensor to = fw_only_result(graph, node);
    return fw_element_count(graph, from) == fw_element_count(graph, to) &&
           fw_dim_from_end(fw_type_of(graph, from), 1) == fw_dim_from_end(fw_type_of(graph, to), 1);
}

/* The one tensor of truth values that an evaluation may meet, and what to take it for. */
typedef struct {
    fw_tensor condition;
    bool holds;
} assumption;

static bool compute(fw_op op, const double *x, double *y) {
    switch (op) {
    case FW_OP_CAST:
    case FW_OP_RESHAPE:
    case FW_OP_BROADCAST: *y = x[0]; return true;
    case FW_OP_NEG: *y = -x[0]; return true;
    case FW_OP_SQRT: *y = sqrt(x[0]); return true;
    case FW_OP_RSQRT: *y = 1 / sqrt(x[0]); return true;
    case FW_OP_RECIPROCAL: *y = 1 / x[0]; return true;
    case FW_OP_ADD: *y = x[0] + x[1]; return true;
    case FW_OP_SUB: *y = x[0] - x[1]; return true;
    case FW_OP_MUL: *y = x[0] * x[1]; return true;
    case FW_OP_DIV: *y = x[0] / x[1]; return true;
    case FW_OP_POW: *y = pow(x[0], x[1]); return fabs(x[1]) == 0.5;
    case FW_OP_SELECT: *y = x[0] != 0 ? x[1] : x[2]; return true;
    case FW_OP_LOGICAL_NOT: *y = x[0] == 0; return true;
    /* Any other literal would be rounded first. */
    case FW_OP_EQ: *y = x[0] == x[1]; return x[1] == 0;
    case FW_OP_NE: *y = x[0] != x[1]; return x[1] == 0;
    default: return false;
    }
}

static bool evaluate(const fw_graph *graph, fw_tensor tensor, assumption *given, int depth, double *value) {
    fw_dtype type = fw_tensor_type(graph, tensor);
    if (fw_is_uniform(graph, tensor, value)) return true;
    if (given && depth && type == FW_BOOL) {
        if (!given->condition.id) given->condition = tensor;
        *value = given->holds;
        return given->condition.id == tensor.id;
    }
    fw_node node = fw_tensor_producer(graph, tensor);
    fw_op op = fw_node_op(graph, node);
    fw_tensors inputs = fw_node_inputs(graph, node);
    double operands[MOST_OPERANDS] = {0};
    if (depth == DEEPEST_CONSTANT || inputs.count > MOST_OPERANDS) return false;
    if (op == FW_OP_RESHAPE && !fw_is_aligned_view(graph, node)) given = NULL;
    for (size_t i = 0; i < inputs.count; i++)
        if (!inputs.items[i].id || !evaluate(graph, inputs.items[i], given, depth + 1, &operands[i])) return false;
    if (op == FW_OP_SIZE_VALUE) {
        fw_dim size = fw_node_attr(graph, node, "size").as.integer;
        if (!fw_dim_is_number(size)) return false;
        *value = (double)size;
    } else if (!compute(op, operands, value)) {
        return false;
    }
    double exact = *value;
    *value = fw_convert(fw_convert((fw_scalar){.real = exact}, FW_F64, type), type, FW_F64).real;
    return fw_is_float(type) || *value == exact;
}

bool fw_is_constant(const fw_graph *graph, fw_tensor tensor, double *value) {
    return evaluate(graph, tensor, NULL, 0, value);
}

bool fw_is_choice(const fw_graph *graph, fw_tensor tensor, fw_choice *choice) {
    assumption given = {.holds = true};
    if (!evaluate(graph, tensor, &given, 0, &choice->if_true) || !given.condition.id) return false;
    given.holds = false;
    choice->condition = given.condition;
    return evaluate(graph, tensor, &given, 0, &choice->if_false);
}

bool fw_scales_operand(fw_graph *graph, fw_node node, size_t position, double *factor) {
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_MUL && (op != FW_OP_DIV || position)) return false;
    if (!fw_is_constant(graph, fw_node_input(graph, node, 1 - position), factor)) return false;
    if (op == FW_OP_DIV) *factor = 1 / *factor;
    return *factor > 0 && isnormal((float)*factor);
}

bool fw_dim_divides(fw_graph *graph, fw_dim part, fw_dim whole) {
    if (fw_size_least(graph->sizes, part) < 1) return false;
    return part == whole || fw_size_mul(graph->sizes, fw_size_div(graph->sizes, whole, part), part) == whole;
}
