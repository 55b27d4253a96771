/* Casts go only where that removes no rounding. */
#include "passes/simplify/rules.h"

fw_node fw_exact_predecessor(fw_pass_context *context, const fw_graph *graph, fw_node node) {
    const fw_node none = {0};
    fw_op op = fw_node_op(graph, node);
    fw_node inner = fw_produced_by(graph, fw_node_input(graph, node, 0), op);
    if (!inner.id) return none;
    fw_dtype source = fw_input_type(graph, inner, 0);
    fw_dtype between = fw_result_type(graph, inner);
    if (between == source) return inner;
    if (fw_holds_exactly(between, source))
        return fw_saturates_unlike_cast(source, fw_result_type(graph, node)) ? none : inner;
    fw_remark(context, graph, node, "not merged with the %s before it, which rounds %s to %s", fw_op_name(op),
              fw_dtype_name(source), fw_dtype_name(between));
    return none;
}

bool fw_drop_copy(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_tensor x = fw_node_input(graph, node, 0);
    if (fw_tensor_type(graph, x) != fw_result_type(graph, node) || fw_tensor_is_literal(graph, x, NULL)) return false;
    bool has_own_buffer = !fw_tensor_producer(graph, x).id || fw_tensor_is_output(graph, x);
    if (has_own_buffer && fw_tensor_is_output(graph, fw_result_of(graph, node))) return false;
    return fw_replace_by_value(graph, node, x);
}

bool fw_merge_casts(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_node inner = fw_exact_predecessor(context, graph, node);
    return inner.id && fw_replace_by_fresh(graph, node, fw_cast(graph, fw_node_input(graph, inner, 0)));
}

/* Floats narrower than f32 are reached through f32 anyway, so an f32 result on the way to one adds no rounding. */
bool fw_merge_cast_into_producer(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_tensor x = fw_node_input(graph, node, 0);
    fw_dtype type = fw_result_type(graph, node);
    if (fw_tensor_type(graph, x) != FW_F32 || !fw_is_float(type) || fw_dtype_bits(type) >= 32) return false;
    fw_node producer = fw_tensor_producer(graph, x);
    fw_op op = fw_node_op(graph, producer);
    bool computes = fw_op_has(op, FW_POINTWISE | FW_REDUCTION | FW_PRODUCT);
    if (!computes || !fw_is_used_once(graph, x) || fw_saturates_unlike_cast(fw_input_type(graph, producer, 0), type))
        return false;
    fw_insert_before(graph, producer);
    fw_tensor merged = fw_copy_node(graph, graph, producer, fw_node_inputs(graph, producer)).items[0];
    fw_set_name(graph, merged, NULL); /* so that it takes the cast's */
    return fw_replace_by_fresh(graph, node, merged);
}
