#include "lower/cudnn/product.h"

#include "ir/product.h"

/* Two operands of f32, of one 16-bit type, of FP8 or of i8. */
static fw_dtype common_type(const fw_dtype stored[2], const fw_dtype own[2]) {
    const fw_dtype candidates[] = {stored[0], stored[1], own[0], own[1]};
    for (size_t i = 0; i < FW_COUNT(candidates); i++) {
        bool holds_both = fw_cudnn_is_half(candidates[i]);
        for (size_t side = 0; side < 2; side++)
            holds_both &= stored[side] == candidates[i] || fw_cudnn_is_fp8(stored[side]) || stored[side] == FW_I8 ||
                          stored[side] == FW_U8;
        if (holds_both) return candidates[i];
    }
    if (fw_cudnn_is_fp8(own[0]) && fw_cudnn_is_fp8(own[1])) return own[0];
    if (stored[0] == FW_F32 && stored[1] == FW_F32) return FW_F32;
    return own[0] == FW_I8 && own[1] == FW_I8 ? FW_I8 : FW_NO_TYPE;
}

fw_status fw_cudnn_type_product(const fw_cudnn_fusion *fusion, fw_node product, fw_cudnn_product_types *out) {
    const double largest_i8_product = 128 * 128;
    const fw_graph *body = fusion->body;
    const fw_target *target = fusion->lowering->job->target;
    fw_dtype stored[2], own[2];
    for (size_t side = 0; side < 2; side++) {
        stored[side] = fw_cudnn_stored_type(fusion, fw_node_input(body, product, side));
        own[side] = fw_tensor_type(body, fw_node_input(body, product, side));
        if (fw_cudnn_is_fp8(stored[side]) && !target->has_fp8)
            return fw_cudnn_refuse(fusion, product, "an operand is %s, which cuDNN does not take on %s",
                                   fw_dtype_name(stored[side]), target->name);
    }
    fw_dtype common = common_type(stored, own);
    *out = (fw_cudnn_product_types){common, common == FW_I8 ? FW_I32 : FW_F32};
    if (fw_has_scales(body, product))
        return fw_cudnn_refuse(fusion, product, "cuDNN has no scales for blocks of a sum");
    if (!common)
        return fw_cudnn_refuse(fusion, product, "cuDNN does not multiply %s by %s", fw_dtype_name(stored[0]),
                               fw_dtype_name(stored[1]));
    fw_cudnn_tensor *result = fw_cudnn_traced(fusion, fw_node_result(body, product, 0));
    fw_dtype given = result->type.dtype;
    if (given == FW_F64 || (!fw_is_float(given) && given != out->compute))
        return fw_cudnn_refuse(fusion, product, "cuDNN does not give this product as %s", fw_dtype_name(given));
    result->number = (double)fw_dim_most(body, fw_product_depth(body->sizes, body, product)) * largest_i8_product;
    if (common == FW_I8 && given != FW_I32 && result->number > INT32_MAX)
        return fw_cudnn_refuse(fusion, product, "the sum could overflow cuDNN's 32-bit accumulator");
    if (common == FW_F32) {
        fw_cudnn_needs *needs = &fusion->lowering->needs;
        needs->avoids_tensor_cores |= !fw_allows_tf32(body, product);
        needs->allows_tf32 = !needs->avoids_tensor_cores;
    }
    return FW_OK;
}
