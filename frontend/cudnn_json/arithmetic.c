#include "frontend/cudnn_json/arithmetic.h"

#include "frontend/cudnn_json/ports.h"

fw_tensor fw_saturated(fw_graph *graph, fw_tensor result, fw_dtype type) {
    fw_dtype own = fw_tensor_type(graph, result);
    if (!fw_is_integer(type) || own == type || own == FW_BOOL) return result;
    if (fw_is_float(own)) result = fw_round(graph, fw_as(graph, result, fw_statistic_type(own)));
    if (fw_dtype_bits(type) >= fw_dtype_bits(FW_I32)) return result;
    fw_tensor least = fw_integer(graph, fw_lowest(type).integer);
    fw_tensor most = fw_integer(graph, fw_highest(type).integer);
    return fw_apply(graph, FW_OP_CLAMP, FW_TENSORS(result, least, most), FW_NO_ATTRS);
}

fw_tensor fw_entering_compute_type(const fw_dumped_node *node, fw_tensor x) {
    fw_graph *graph = node->graph;
    fw_dtype own = fw_tensor_type(graph, x);
    fw_dtype compute = node->compute;
    if (fw_is_integer(compute) && fw_is_float(own))
        return fw_as(graph, fw_saturated(graph, fw_cast(graph, x), compute), compute);
    bool converts = compute == FW_F64 || (fw_is_half_type(compute) && fw_dtype_bits(own) >= fw_dtype_bits(compute)) ||
                    (compute == FW_F32 && own == FW_F64 && !fw_tensor_is_literal(graph, x, NULL));
    return converts ? fw_converted(graph, x, compute) : x;
}

fw_tensor fw_leaving_compute_type(fw_dumped_node *node, fw_tensor result, const char *port) {
    fw_graph *graph = node->graph;
    fw_dtype declared = fw_declared_type(node, port).dtype;
    bool rounds_twice = fw_is_half_type(node->compute) || (node->compute == FW_F32 && declared == FW_F64);
    if (!rounds_twice || declared == node->compute || !fw_is_float(fw_tensor_type(graph, result))) return result;
    return fw_cast(graph, fw_as(graph, result, node->compute));
}

fw_tensor fw_beside(fw_dumped_node *node, const char *port, fw_tensor x, fw_tensor other) {
    const fw_dumped_tensor *tensor = fw_input_on(node, port);
    fw_dtype narrow = fw_tensor_type(node->graph, other);
    bool rounds = tensor && tensor->is_virtual && fw_tensor_type(node->graph, x) == FW_F32 && fw_is_half_type(narrow);
    return rounds ? fw_converted(node->graph, x, narrow) : x;
}

void fw_match_factors(fw_dumped_node *node, const char *a_port, fw_tensor *a, const char *b_port, fw_tensor *b) {
    *a = fw_entering_compute_type(node, fw_beside(node, a_port, *a, *b));
    *b = fw_entering_compute_type(node, fw_beside(node, b_port, *b, *a));
}

fw_tensor fw_scaled(fw_graph *graph, fw_tensor x, fw_tensor factor) {
    if (!x.id || !factor.id) return x.id ? x : factor;
    return fw_as(graph, fw_mul(graph, x, factor), FW_F32);
}

fw_tensor fw_kept_where(fw_graph *graph, fw_tensor is_kept, fw_tensor x, double filler) {
    if (!is_kept.id || !x.id) return x;
    fw_dtype type = fw_tensor_type(graph, x);
    fw_tensor other = fw_is_float(type) || filler != 0 ? fw_real(graph, filler) : fw_integer(graph, 0);
    return fw_as(graph, fw_select(graph, is_kept, x, other), type);
}

fw_tensor fw_both(fw_graph *graph, fw_tensor a, fw_tensor b) {
    if (!a.id || !b.id) return a.id ? a : b;
    return fw_logical_and(graph, a, b);
}

fw_tensor fw_zeros(fw_graph *graph, fw_type type) {
    fw_attrs attrs = FW_ATTRS(shape_attr(&type), fw_data_attr("values", FW_I64, &(int64_t){0}, 1));
    return fw_as(graph, fw_apply(graph, FW_OP_CONSTANT, FW_NO_TENSORS, attrs), type.dtype);
}

void fw_write_amax(fw_dumped_node *node, const char *port, fw_tensor x) {
    if (fw_wants_port(node, port))
        fw_write_port(node, port, fw_apply(node->graph, FW_OP_REDUCE_AMAX, FW_TENSORS(x), FW_NO_ATTRS));
}
