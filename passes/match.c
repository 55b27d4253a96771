#include "passes/match.h"

fw_node fw_produced_by(const fw_graph *graph, fw_tensor tensor, fw_op op) {
    fw_node producer = fw_tensor_producer(graph, tensor);
    return fw_node_op(graph, producer) == op ? producer : (fw_node){0};
}

bool fw_is_used_once(const fw_graph *graph, fw_tensor tensor) {
    return fw_tensor_users(graph, tensor).count == 1 && !fw_tensor_is_output(graph, tensor);
}

bool fw_same_dims(fw_dims a, fw_dims b) {
    if (a.count != b.count) return false;
    for (size_t i = 0; i < a.count; i++)
        if (a.items[i] != b.items[i]) return false;
    return true;
}

bool fw_always_at_least(fw_graph *graph, fw_dim a, fw_dim b) {
    if (fw_dim_is_number(a) && fw_dim_is_number(b)) return a >= b;
    return fw_dim_least(graph, fw_dim_sub(graph, a, b)) >= 0;
}

bool fw_holds_exactly(fw_dtype wide, fw_dtype narrow) {
    if (wide == narrow) return true;
    if (fw_is_storage_type(wide)) return false;
    if (!fw_is_float(wide))
        return !fw_is_float(narrow) && fw_lowest(wide).integer <= fw_lowest(narrow).integer &&
               fw_highest(wide).integer >= fw_highest(narrow).integer;
    fw_float_format format = fw_float_format_of(wide);
    if (!fw_is_float(narrow)) return fw_dtype_bits(narrow) <= format.mantissa_bits + 1;
    return format.exponent_bits >= fw_float_format_of(narrow).exponent_bits &&
           format.mantissa_bits >= fw_float_format_of(narrow).mantissa_bits;
}

bool fw_is_splat(const fw_graph *graph, fw_tensor tensor, fw_scalar *value) {
    fw_attr values = fw_node_attr(graph, fw_produced_by(graph, tensor, FW_OP_CONSTANT), "values");
    if (values.count != 1) return false;
    fw_scalar stored = fw_load_element(values.data_type, values.as.data, 0);
    *value = fw_moved_value(stored, values.data_type, fw_tensor_type(graph, tensor));
    return true;
}

bool fw_is_uniform(const fw_graph *graph, fw_tensor tensor, double *value) {
    fw_scalar splat;
    if (!fw_is_splat(graph, tensor, &splat)) return fw_tensor_is_literal(graph, tensor, value);
    if (value) *value = fw_convert(splat, fw_tensor_type(graph, tensor), FW_F64).real;
    return true;
}
