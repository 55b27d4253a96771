/* The types that ops give and compute in, as docs/numerics.md states them. */
#include "ir/infer.h"
#include "ir/product.h"

#include <math.h>

static int category(fw_dtype type) { return fw_is_float(type) ? 3 : fw_is_integer(type) ? 2 : type == FW_BOOL; }

static fw_dtype wider(fw_dtype a, fw_dtype b) {
    if (category(a) != category(b)) return category(a) > category(b) ? a : b;
    if (fw_dtype_bits(a) != fw_dtype_bits(b) || a == b) return fw_dtype_bits(a) > fw_dtype_bits(b) ? a : b;
    return fw_is_float(a) ? FW_F32 : FW_I16;
}

fw_dtype fw_own_type(const fw_graph *graph, fw_tensor tensor) {
    const fw_tensor_data *data = fw_tensor_at(graph, tensor);
    return data->kind == FW_TENSOR_LITERAL && data->type.dtype == FW_F64 ? FW_F32 : data->type.dtype;
}

fw_dtype fw_promote(const fw_graph *graph, fw_tensors tensors) {
    enum { RANKED, SCALAR, LITERAL, TIERS };
    fw_dtype tiers[TIERS] = {0};
    FW_EACH (tensor, tensors) {
        if (!tensor->id) continue;
        const fw_tensor_data *data = fw_tensor_at(graph, *tensor);
        int tier = data->kind == FW_TENSOR_LITERAL ? LITERAL : data->type.rank ? RANKED : SCALAR;
        tiers[tier] = wider(tiers[tier], fw_is_storage_type(data->type.dtype) ? FW_F32 : fw_own_type(graph, *tensor));
    }
    fw_dtype type = tiers[RANKED];
    for (int tier = SCALAR; tier < TIERS; tier++)
        if (category(tiers[tier]) > category(type)) type = tiers[tier];
    return type;
}

fw_dtype fw_real_type(fw_dtype type) { return fw_is_float(type) && !fw_is_storage_type(type) ? type : FW_F32; }

fw_dtype fw_sum_type(fw_dtype type) {
    if (fw_is_storage_type(type)) return FW_F32;
    if (type == FW_BOOL) return FW_I64;
    return fw_is_integer(type) && type != FW_I64 ? FW_I32 : type;
}

/* Narrow weights take the type of the float operand beside them. */
fw_dtype fw_product_type(const fw_graph *graph, fw_node product) {
    fw_dtype a = fw_tensor_type(graph, fw_node_input(graph, product, 0));
    fw_dtype b = fw_tensor_type(graph, fw_node_input(graph, product, 1));
    if (fw_is_storage_type(a) && fw_is_float(b)) return fw_sum_type(b);
    if (fw_is_storage_type(b) && fw_is_float(a)) return fw_sum_type(a);
    fw_dtype sum = fw_sum_type(fw_promote_values(graph, product));
    return fw_needs_reals(graph, product) ? fw_real_type(sum) : sum;
}

static bool is_whole(double value) { return isinf(value) || (value == trunc(value) && fabs(value) < 0x1p31); }

bool fw_needs_reals(const fw_graph *graph, fw_node node) {
    const fw_op_info *info = fw_op_info_of(fw_node_op(graph, node));
    if (info->infer == fw_infer_relu) {
        double lower = fw_node_attr(graph, node, "lower").as.real;
        double upper = fw_node_attr(graph, node, "upper").as.real;
        return fw_node_attr(graph, node, "slope").as.real != 0 || !is_whole(lower) || !is_whole(upper);
    }
    return info->infer == fw_infer_real || info->infer == fw_infer_reduce_real ||
           fw_node_chose(graph, node, "mode", "mean") || (info->traits & FW_PRODUCT && fw_has_scales(graph, node));
}

fw_dtype fw_promote_values(const fw_graph *graph, fw_node node) {
    fw_tensors inputs = fw_node_inputs(graph, node);
    if (fw_op_has(fw_node_op(graph, node), FW_PRODUCT)) inputs.count = 2;
    switch (fw_node_op(graph, node)) {
    case FW_OP_SELECT: return fw_promote(graph, (fw_tensors){inputs.items + 1, 2});
    case FW_OP_SCATTER: return fw_promote(graph, FW_TENSORS(inputs.items[0], inputs.items[2]));
    case FW_OP_SEGMENT_REDUCE: return fw_promote(graph, (fw_tensors){inputs.items, 1});
    default: return fw_promote(graph, inputs);
    }
}

fw_dtype fw_compute_type(const fw_graph *graph, fw_node node) {
    if (!fw_node_op(graph, node)) return FW_NO_TYPE;
    fw_dtype promoted = fw_promote_values(graph, node);
    if (!fw_is_float(promoted) && !fw_needs_reals(graph, node)) return FW_I64;
    return promoted == FW_F64 || fw_tensor_type(graph, fw_node_result(graph, node, 0)) == FW_F64 ? FW_F64 : FW_F32;
}

fw_scalar fw_literal_operand(const fw_graph *graph, fw_node node, size_t position) {
    const fw_tensor_data *literal = fw_tensor_at(graph, fw_node_input(graph, node, position));
    fw_dtype promoted = fw_promote_values(graph, node);
    bool rounds_first = fw_op_has(fw_node_op(graph, node), FW_COMPARES) && fw_is_float(promoted);
    fw_dtype through = rounds_first ? promoted : literal->type.dtype;
    return fw_convert(fw_convert(literal->literal, literal->type.dtype, through), through,
                      fw_compute_type(graph, node));
}

bool fw_node_literal(const fw_graph *graph, fw_node node, size_t position, double *real, int64_t *integer) {
    if (!fw_tensor_is_literal(graph, fw_node_input(graph, node, position), NULL)) return false;
    const fw_scalar value = fw_literal_operand(graph, node, position);
    if (real) *real = fw_convert(value, fw_compute_type(graph, node), FW_F64).real;
    if (integer) *integer = fw_convert(value, fw_compute_type(graph, node), FW_I64).integer;
    return true;
}
