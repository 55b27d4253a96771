#include "ir/rules/composite.h"

#include <inttypes.h>

static int operand_position(const fw_inference *inference, const char *operand) {
    return fw_find_port(fw_op_info_of(inference->node->op)->operands, operand);
}

const fw_type *fw_named_type(const fw_inference *inference, const char *operand) {
    int position = operand_position(inference, operand);
    return position < 0 ? NULL : fw_operand_type(inference, (size_t)position);
}

bool fw_wants_result(const fw_inference *inference, const char *result) {
    int position = fw_find_port(fw_op_info_of(inference->node->op)->results, result);
    return position >= 0 && (size_t)position < inference->result_count;
}

fw_status fw_expect_floats(const fw_inference *inference, const char *operand, int least_rank, int most_rank) {
    const fw_type *type = fw_named_type(inference, operand);
    if (!type) return FW_OK;
    if (!fw_is_float(type->dtype))
        return FW_REJECT("%s must have a float type, not %s", operand, fw_dtype_name(type->dtype));
    return fw_expect_rank(inference, (size_t)operand_position(inference, operand), least_rank, most_rank);
}

fw_status fw_expect_one_element(const fw_inference *inference, const char *operand) {
    const fw_type *type = fw_named_type(inference, operand);
    if (!type || fw_size_product(inference->sizes, type->dims, (size_t)type->rank) == 1) return FW_OK;
    return FW_REJECT("%s must be a single value, not %s", operand, fw_dims_text(inference, type));
}

fw_status fw_expect_dims(const fw_inference *inference, const char *operand, const fw_type *expected) {
    const fw_type *type = fw_named_type(inference, operand);
    if (!type || fw_dims_equal(type, expected)) return FW_OK;
    return FW_REJECT("%s must be %s, not %s", operand, fw_dims_text(inference, expected),
                     fw_dims_text(inference, type));
}

fw_status fw_expect_fits(const fw_inference *inference, const char *operand, const fw_type *whole) {
    int position = operand_position(inference, operand);
    return position < 0 ? FW_OK : fw_expect_broadcasts_to(inference, (size_t)position, whole);
}

fw_status fw_expect_numbers(const fw_inference *inference, const char *attribute, int64_t least) {
    const fw_attr *list = fw_inferred_attr(inference, attribute);
    for (size_t i = 0; i < list->count; i++) {
        fw_dim entry = list->as.integers[i];
        if (!fw_dim_is_number(entry) || entry < least || entry > INT32_MAX)
            return FW_REJECT("%s must hold numbers from %" PRId64 " to %d, not %s", attribute, least, INT32_MAX,
                             fw_dim_text(inference, entry));
    }
    return FW_OK;
}
