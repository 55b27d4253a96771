/* Checks that the composites' type rules share. They name operands, and pass if the operand is absent or the op has
 * none of that name, so that one rule can serve a family of ops. */
#ifndef FW_IR_RULES_COMPOSITE_H
#define FW_IR_RULES_COMPOSITE_H

#include "ir/composite.h"
#include "ir/infer.h"

/* NULL if it is absent. */
const fw_type *fw_named_type(const fw_inference *inference, const char *operand);
/* Whether the node asks for the result. */
bool fw_wants_result(const fw_inference *inference, const char *result);

static inline fw_type fw_retyped(fw_type type, fw_dtype dtype) {
    type.dtype = dtype;
    return type;
}

/* A float tensor of a rank within these bounds. */
FW_MUST_USE fw_status fw_expect_floats(const fw_inference *inference, const char *operand, int least_rank,
                                       int most_rank);
/* One element, at any rank. */
FW_MUST_USE fw_status fw_expect_one_element(const fw_inference *inference, const char *operand);
FW_MUST_USE fw_status fw_expect_dims(const fw_inference *inference, const char *operand, const fw_type *expected);
FW_MUST_USE fw_status fw_expect_fits(const fw_inference *inference, const char *operand, const fw_type *whole);
/* Checks that every entry of a list attribute is a plain number, from `least` to the largest i32. */
FW_MUST_USE fw_status fw_expect_numbers(const fw_inference *inference, const char *attribute, int64_t least);
/* Checks that each list that describes windows has `count` valid entries. `counted` ends the phrase "but .. 2". */
FW_MUST_USE fw_status fw_expect_window_lists(const fw_inference *inference, size_t count, const char *counted);
/* Turns the length of an axis into the number of windows along it. */
FW_MUST_USE fw_status fw_count_windows(const fw_inference *inference, int axis, fw_window window, fw_dim *dim);

#endif
