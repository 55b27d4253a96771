/* Type rules of the ops whose indices are data. */
#include "ir/infer.h"

static fw_status check_indices(fw_inference *inference, int *axis) {
    int rank = fw_operand_type(inference, 0)->rank;
    FW_TRY(fw_infer_axis(inference, "axis", rank, axis));
    FW_TRY(fw_expect_integer(inference, 1));
    return fw_expect_rank(inference, 1, rank, rank);
}

fw_status fw_infer_gather(fw_inference *inference) {
    int axis = 0;
    FW_TRY(check_indices(inference, &axis));
    fw_type type = *fw_operand_type(inference, 0);
    type.dims[axis] = fw_operand_type(inference, 1)->dims[axis];
    FW_TRY(fw_broadcast_dims(inference, &type, fw_operand_type(inference, 1)));
    return fw_infer_result(inference, type);
}

fw_status fw_infer_scatter(fw_inference *inference) {
    int axis = 0;
    FW_TRY(check_indices(inference, &axis));
    const fw_type *x = fw_operand_type(inference, 0);
    const fw_type *updates = fw_operand_type(inference, 2);
    fw_type expected = *x;
    expected.dims[axis] = updates->dims[axis];
    if (!fw_dims_equal(&expected, updates))
        return FW_REJECT("x is %s and updates is %s, which differ in more than axis %d", fw_dims_text(inference, x),
                         fw_dims_text(inference, updates), axis);
    FW_TRY(fw_expect_broadcasts_to(inference, 1, updates));
    return fw_infer_result(inference, *x);
}
