/* Index arithmetic that stays short. At a point each coordinate becomes a sum of its own, and the result must still fit
 * a size expression. So the parts that would grow too long are computed apart, and take part as variables. */
#include "base/integer.h"
#include "lower/ptx/expression/expression.h"

#include <assert.h>

enum { MOST_NESTED_COORDINATES = 12, MOST_OFFSET_TERMS = 12 };

/* Keeps the value, the bounds and the divisor. An index with no lower bound stays as it is. */
static fw_dim computed_apart(fw_expressions *set, fw_dim index) {
    fw_sizes *sizes = set->sizes;
    if (!fw_dim_is_number(fw_size_least(sizes, index))) return index;
    int64_t divisor = fw_size_divisor(sizes, index);
    fw_dim quotient = fw_size_div(sizes, index, divisor);
    int64_t least = fw_lesser(fw_size_least(sizes, quotient), 0);
    fw_dim raised = fw_size_sub(sizes, quotient, least);
    fw_dim variable = fw_expr_as_index(set, fw_integer_expr(set, raised), fw_size_most(sizes, raised));
    return fw_size_mul(sizes, fw_size_add(sizes, variable, least), divisor);
}

/* How often coordinates occur within divisions and the like, where each reshape may double their number. */
static int count_nested(const fw_expressions *set, fw_dim index, bool is_nested) {
    if (fw_dim_is_number(index) || index == FW_NO_SIZE) return 0;
    fw_size_node node = fw_size_inspect(set->sizes, index);
    if (node.op == FW_SIZE_VARIABLE) return is_nested && fw_axes_in(set, index);
    is_nested |= node.op != FW_SIZE_ADD && node.op != FW_SIZE_MUL;
    return count_nested(set, node.a, is_nested) + count_nested(set, node.b, is_nested);
}

fw_dim fw_shorten_index(fw_expressions *set, fw_dim index) {
    return count_nested(set, index, false) > MOST_NESTED_COORDINATES ? computed_apart(set, index) : index;
}

static int count_terms(const fw_sizes *sizes, fw_dim sum) {
    if (fw_dim_is_number(sum) || sum == FW_NO_SIZE) return 1;
    fw_size_node node = fw_size_inspect(sizes, sum);
    return node.op == FW_SIZE_ADD ? 1 + count_terms(sizes, node.b) : 1;
}

fw_dim fw_whole_offset_of(fw_sizes *sizes, const fw_dim *strides, const fw_subscript *index, int rank) {
    fw_dim offset = 0;
    for (int axis = rank - 1; axis >= 0; axis--)
        offset = fw_size_mul_add(sizes, strides[axis], index->at[axis], offset);
    return offset;
}

/* A stride such as (H + 2) * (W + 2) is held multiplied out, so it multiplies the terms of its index. */
fw_dim fw_offset_of(fw_expressions *set, const fw_dim *strides, const fw_subscript *index, int rank) {
    assert(rank >= 0 && rank <= FW_MAX_RANK);
    fw_sizes *sizes = set->sizes;
    int terms = 0;
    for (int axis = 0; axis < rank; axis++)
        if (index->at[axis]) terms += count_terms(sizes, strides[axis]) * count_terms(sizes, index->at[axis]);
    fw_dim short_strides[FW_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        bool is_long = terms > MOST_OFFSET_TERMS && count_terms(sizes, strides[axis]) > 1;
        short_strides[axis] = is_long ? computed_apart(set, strides[axis]) : strides[axis];
    }
    return fw_whole_offset_of(sizes, short_strides, index, rank);
}
