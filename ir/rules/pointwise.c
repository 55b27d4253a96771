/* Type rules of the pointwise ops. */
#include "ir/infer.h"

static fw_dtype promoted(const fw_inference *inference) {
    return fw_promote_values(inference->graph, inference->node->self);
}

static fw_status infer_broadcast(fw_inference *inference, fw_dtype dtype) {
    fw_type type = {dtype};
    for (size_t i = 0; i < inference->node->operand_count; i++)
        FW_TRY(fw_broadcast_dims(inference, &type, fw_operand_type(inference, i)));
    return fw_infer_result(inference, type);
}

fw_status fw_infer_same(fw_inference *inference) {
    return infer_broadcast(inference, fw_own_type(inference->graph, inference->node->inputs.items[0]));
}

fw_status fw_infer_arithmetic(fw_inference *inference) { return infer_broadcast(inference, promoted(inference)); }
fw_status fw_infer_select(fw_inference *inference) { return infer_broadcast(inference, promoted(inference)); }
fw_status fw_infer_real(fw_inference *inference) {
    return infer_broadcast(inference, fw_real_type(promoted(inference)));
}
fw_status fw_infer_boolean(fw_inference *inference) { return infer_broadcast(inference, FW_BOOL); }

fw_status fw_infer_bitwise(fw_inference *inference) {
    if (fw_is_float(promoted(inference))) return FW_REJECT("it takes bools, or integers of 8 bits or more");
    if (inference->node->op == FW_OP_BITWISE_NOT && promoted(inference) == FW_BOOL)
        return FW_REJECT("x is bool; logical_not inverts those");
    return fw_infer_arithmetic(inference);
}

fw_status fw_infer_relu(fw_inference *inference) {
    double lower = fw_inferred_attr(inference, "lower")->as.real;
    double upper = fw_inferred_attr(inference, "upper")->as.real;
    if (!(lower <= upper)) return FW_REJECT("lower must not be above upper, and neither may be NaN");
    return fw_needs_reals(inference->graph, inference->node->self) ? fw_infer_real(inference)
                                                                   : fw_infer_arithmetic(inference);
}
