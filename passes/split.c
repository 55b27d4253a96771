/* Splits the nodes that no single kernel can take as they are. Values and rounding points stay the same. */
#include "ir/infer.h"
#include "passes/runner.h"

/* Each operand takes one of a kernel's parameters. */
enum { MOST_OPERANDS = 32 };

/* Inputs that differ only in their buffers are indexed rather than chosen among, so a kernel may take many. */
static bool is_taken_as_list(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_tensors inputs = fw_node_inputs(graph, node);
    if (!context->estimate || !fw_are_alike_inputs(graph, inputs)) return false;
    fw_status status =
        fw_estimate_fusion(context, graph, (fw_nodes){&node, 1}, fw_node_results(graph, node), &(double){0});
    bool is_taken = !status;
    fw_status_free(status);
    return is_taken;
}

static bool split_concat(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_tensors inputs = fw_node_inputs(graph, node);
    if (inputs.count <= MOST_OPERANDS || is_taken_as_list(context, graph, node)) return false;
    fw_tensor result = fw_node_result(graph, node, 0);
    FW_VEC(fw_tensor) runs = {0};
    for (size_t first = 0; first < inputs.count; first += MOST_OPERANDS) {
        fw_tensors run = {inputs.items + first,
                          inputs.count - first < MOST_OPERANDS ? inputs.count - first : MOST_OPERANDS};
        FW_PUSH(context->scratch, runs,
                fw_as(graph, fw_apply(graph, FW_OP_CONCAT, run, fw_node_attrs(graph, node)),
                      fw_tensor_type(graph, result)));
    }
    fw_replace(graph, result,
               fw_apply(graph, FW_OP_CONCAT, (fw_tensors){runs.items, runs.count}, fw_node_attrs(graph, node)));
    return true;
}

/* Only a map kernel is sure to hold both halves of a byte in one thread. */
static bool widen_nibbles(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_op op = fw_node_op(graph, node);
    bool is_mapped = fw_op_has(op, FW_POINTWISE | FW_VIEW | FW_COMPOSITE) || op == FW_OP_GATHER ||
                     op == FW_OP_RANDOM_BITS || op == FW_OP_FUSION || op == FW_OP_CALL ||
                     !fw_node_inputs(graph, node).count;
    fw_tensors results = fw_node_results(graph, node);
    bool has_nibbles = false;
    FW_EACH (result, results) has_nibbles |= fw_dtype_bits(fw_tensor_type(graph, *result)) < 8;
    if (is_mapped || !has_nibbles) return false;

    fw_tensors copies = fw_copy_node(graph, graph, node, fw_node_inputs(graph, node));
    for (size_t i = 0; i < results.count; i++) {
        fw_dtype type = fw_tensor_type(graph, results.items[i]);
        bool is_position = i > 0 || op == FW_OP_ARGMAX || op == FW_OP_ARGMIN;
        fw_tensor value = copies.items[i];
        if (fw_dtype_bits(type) < 8)
            value = fw_as(
                graph, fw_cast(graph, fw_as(graph, value, is_position ? FW_I64 : fw_compute_type(graph, node))), type);
        fw_replace(graph, results.items[i], value);
    }
    return true;
}

fw_status fw_pass_split(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rules[] = {{"split-concat", FW_OP_CONCAT, split_concat},
                                    {"widen-nibbles", FW_NO_OP, widen_nibbles}};
    FW_TRY(fw_check_written_fusions(context, graph));
    return fw_rewrite(context, graph, rules, FW_COUNT(rules));
}
