/* Constant folding. The evaluator computes one node at a time, so every rounding point is kept. */
#include "ir/evaluate/evaluate.h"
#include "passes/match.h"
#include "passes/runner.h"

enum {
    SMALL_TABLE = 256,       /* elements: a table this small is worth having whatever it replaces */
    MOST_ELEMENTS = 1 << 22, /* that one node may read and write; the evaluator takes 8 bytes for each */
    MOST_STEPS = 1 << 26,
};

static void replace_by_constant(fw_graph *graph, fw_tensor tensor, const void *elements, int64_t count) {
    fw_dtype type = fw_tensor_type(graph, tensor);
    fw_attrs attrs = FW_ATTRS(fw_ints_attr("shape", fw_tensor_dims(graph, tensor)),
                              fw_data_attr("values", type, elements, (size_t)count));
    fw_replace(graph, tensor, fw_as(graph, fw_apply(graph, FW_OP_CONSTANT, FW_NO_TENSORS, attrs), type));
}

static void replace_by_splat(fw_graph *graph, fw_tensor tensor, fw_scalar value) {
    uint64_t element = 0;
    fw_store_element(fw_tensor_type(graph, tensor), &element, 0, value);
    replace_by_constant(graph, tensor, &element, 1);
}

/* One value stands for all, so the dims do not matter, and may be named. */
static bool fold_splats(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    fw_tensor result = fw_node_result(graph, node, 0);
    fw_tensors inputs = fw_node_inputs(graph, node);
    if (fw_op_has(op, FW_VIEW) && inputs.count == 1) {
        fw_scalar value;
        if (!fw_is_splat(graph, inputs.items[0], &value)) return false;
        fw_dtype from = fw_tensor_type(graph, inputs.items[0]);
        replace_by_splat(graph, result, fw_moved_value(value, from, fw_tensor_type(graph, result)));
        return true;
    }
    if (!fw_op_has(op, FW_POINTWISE) || op == FW_OP_CUSTOM) return false;
    fw_scalar *values = FW_NEW(context->scratch, fw_scalar, inputs.count);
    for (size_t i = 0; i < inputs.count; i++)
        if (!fw_tensor_is_literal(graph, inputs.items[i], NULL) && !fw_is_splat(graph, inputs.items[i], &values[i]))
            return false;
    replace_by_splat(graph, result, fw_evaluate_element(graph, node, values));
    return true;
}

static bool are_numbers(fw_dims dims) {
    FW_EACH (dim, dims)
        if (!fw_dim_is_number(*dim)) return false;
    return true;
}

/* Whether a tensor's values are known now. */
static bool is_known(const fw_graph *graph, fw_tensor tensor) {
    if (!tensor.id || fw_tensor_is_literal(graph, tensor, NULL)) return true;
    fw_op source = fw_node_op(graph, fw_tensor_producer(graph, tensor));
    return (source == FW_OP_CONSTANT || source == FW_OP_IOTA) && are_numbers(fw_tensor_dims(graph, tensor));
}

static bool can_evaluate(const fw_graph *graph, fw_node node) {
    fw_tensors inputs = fw_node_inputs(graph, node);
    FW_EACH (input, inputs)
        if (!is_known(graph, *input)) return false;
    fw_attrs attrs = fw_node_attrs(graph, node);
    FW_EACH (attr, attrs) {
        if (attr->kind == FW_ATTR_REGION) return false;
        if (attr->kind == FW_ATTR_INT && !fw_dim_is_number(attr->as.integer)) return false;
        if (attr->kind == FW_ATTR_INTS && !are_numbers((fw_dims){attr->as.integers, attr->count})) return false;
    }
    return true;
}

/* In reals, which cannot overflow. */
typedef struct {
    double elements_read, elements_written, bytes_written;
    double bytes_freed; /* of the tables that nothing else reads */
    bool reads_table;
} balance;

static bool is_read_only_by(const fw_graph *graph, fw_tensor tensor, fw_node node) {
    fw_nodes users = fw_tensor_users(graph, tensor);
    FW_EACH (user, users)
        if (user->id != node.id) return false;
    return !fw_tensor_is_output(graph, tensor);
}

static double bytes_of(fw_graph *graph, fw_tensor tensor) {
    return (double)fw_packed_bytes(fw_tensor_type(graph, tensor), fw_element_count(graph, tensor));
}

static balance weigh(fw_graph *graph, fw_node node) {
    balance sum = {0};
    fw_tensors inputs = fw_node_inputs(graph, node);
    FW_EACH (input, inputs) {
        if (!fw_tensor_producer(graph, *input).id) continue;
        sum.elements_read += (double)fw_element_count(graph, *input);
        if (fw_node_attr(graph, fw_produced_by(graph, *input, FW_OP_CONSTANT), "values").count <= 1) continue;
        sum.reads_table = true;
        if (is_read_only_by(graph, *input, node)) /* each use frees its share */
            sum.bytes_freed += bytes_of(graph, *input) / (double)fw_tensor_users(graph, *input).count;
    }
    fw_tensors results = fw_node_results(graph, node);
    FW_EACH (result, results) {
        sum.elements_written += (double)fw_element_count(graph, *result);
        sum.bytes_written += bytes_of(graph, *result);
    }
    return sum;
}

/* NULL if folding pays. */
static const char *reason_to_keep(fw_op op, balance sum) {
    if (sum.elements_written > SMALL_TABLE && sum.bytes_written > sum.bytes_freed)
        return "its result would take more memory than the constants that it frees";
    bool is_linear = fw_op_has(op, FW_POINTWISE) || fw_op_has(op, FW_VIEW) || fw_op_has(op, FW_REDUCTION);
    if (sum.elements_read + sum.elements_written > MOST_ELEMENTS ||
        (!is_linear && sum.elements_read * sum.elements_written > MOST_STEPS))
        return "it is too much work to do while compiling";
    return NULL;
}

static void replace_by_array(fw_arena *arena, fw_graph *graph, fw_tensor tensor, const fw_array *array) {
    bool is_splat = array->count > 0;
    for (int64_t i = 1; i < array->count && is_splat; i++)
        is_splat = array->values[i].integer == array->values[0].integer;
    replace_by_constant(graph, tensor, fw_pack_array(arena, array), is_splat ? 1 : array->count);
}

static bool fold_tables(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    if (op == FW_OP_CONSTANT || op == FW_OP_IOTA || op == FW_OP_CUSTOM || !can_evaluate(graph, node)) return false;
    balance sum = weigh(graph, node);
    const char *reason = reason_to_keep(op, sum);
    if (reason && sum.reads_table) fw_remark(context, graph, node, "not folded: %s", reason);
    if (reason) return false;

    fw_arena *arena = fw_arena_new(context->scratch);
    size_t input_count = fw_node_inputs(graph, node).count;
    fw_array *operands = FW_NEW(arena, fw_array, input_count);
    for (size_t i = 0; i < input_count; i++) {
        fw_node source = fw_tensor_producer(graph, fw_node_input(graph, node, i));
        if (source.id) operands[i] = *fw_evaluate_node(arena, graph, source, NULL);
    }
    const fw_array *results = fw_evaluate_node(arena, graph, node, operands);
    for (size_t i = 0; i < fw_node_results(graph, node).count; i++)
        replace_by_array(arena, graph, fw_node_result(graph, node, i), &results[i]);
    fw_arena_free(arena);
    return true;
}

fw_status fw_pass_fold(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rules[] = {{"fold-splats", FW_NO_OP, fold_splats}, {"fold-tables", FW_NO_OP, fold_tables}};
    return fw_rewrite(context, graph, rules, FW_COUNT(rules));
}
