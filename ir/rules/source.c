/* Type rules of the ops that read no tensor's elements, and of those that own a body. */
#include "ir/infer.h"

fw_status fw_infer_body(fw_inference *inference) {
    FW_EACH (input, inference->node->inputs)
        if (fw_tensor_is_literal(inference->graph, *input, NULL))
            return FW_REJECT("a literal belongs inside the body, not among its operands");
    const fw_graph *body = fw_inferred_attr(inference, "body")->as.region;
    FW_EACH (output, body->outputs) FW_TRY(fw_infer_result(inference, *fw_type_of(body, *output)));
    return FW_OK;
}

fw_status fw_infer_constant(fw_inference *inference) {
    const fw_attr *values = fw_inferred_attr(inference, "values");
    bool is_from_file = fw_inferred_attr(inference, "file")->kind;
    fw_type type = {values->data_type == FW_F64 && !is_from_file ? FW_F32 : values->data_type};
    FW_TRY(fw_infer_shape(inference, "shape", &type));
    if (values->count != 1 && (fw_dim)values->count != fw_size_product(inference->sizes, type.dims, (size_t)type.rank))
        return FW_REJECT("%zu values do not fill the shape %s", values->count, fw_dims_text(inference, &type));
    return fw_infer_result(inference, type);
}

fw_status fw_infer_iota(fw_inference *inference) {
    fw_type type = {0};
    int axis = 0;
    FW_TRY(fw_infer_shape(inference, "shape", &type));
    FW_TRY(fw_infer_axis(inference, "axis", type.rank, &axis));
    type.dtype = fw_size_most(inference->sizes, type.dims[axis]) - 1 > INT32_MAX ? FW_I64 : FW_I32;
    return fw_infer_result(inference, type);
}

fw_status fw_infer_size_value(fw_inference *inference) { return fw_infer_result(inference, (fw_type){FW_I64}); }

fw_status fw_infer_random_bits(fw_inference *inference) {
    for (size_t i = 0; i < 2; i++) {
        const fw_type *operand = fw_operand_type(inference, i);
        FW_TRY(fw_expect_integer(inference, i));
        if (fw_size_product(inference->sizes, operand->dims, (size_t)operand->rank) != 1)
            return FW_REJECT("%s is %s, but must be one number", i ? "offset" : "seed",
                             fw_dims_text(inference, operand));
    }
    fw_type type = {FW_I32};
    FW_TRY(fw_infer_shape(inference, "shape", &type));
    return fw_infer_result(inference, type);
}
