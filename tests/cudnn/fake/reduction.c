/* A reduction over the axes on which the result is smaller. Like the pointwise modes, MIN, MAX and AMAX drop a NaN. */
#include "tests/cudnn/fake/operation.h"

#include <math.h>

enum { HEAD_AXIS = 1 };

static double identity_of(int64_t mode) {
    return mode == CUDNN_REDUCE_TENSOR_MIN ? INFINITY : mode == CUDNN_REDUCE_TENSOR_MAX ? -INFINITY : 0;
}

static double combine(int64_t mode, double total, double x) {
    switch (mode) {
    case CUDNN_REDUCE_TENSOR_ADD: return total + x;
    case CUDNN_REDUCE_TENSOR_MIN: return fmin(total, x);
    case CUDNN_REDUCE_TENSOR_MAX: return fmax(total, x);
    case CUDNN_REDUCE_TENSOR_AMAX: return fmax(total, fabs(x));
    default: REFUSE("no engine takes reduction operator %d", (int)mode);
    }
}

static void check_dims(const operation *op, const tensor *x, const tensor *y) {
    shape grouped = x->shape;
    if (op->is_in_attention && grouped.dims[HEAD_AXIS] % y->shape.dims[HEAD_AXIS] == 0)
        grouped.dims[HEAD_AXIS] = y->shape.dims[HEAD_AXIS];
    REQUIRE(broadcasts_to(&y->shape, &grouped), "tensor %lld does not reduce to tensor %lld", x->uid, y->uid);
}

static void reduce(const operation *op, fw_arena *scratch) {
    const tensor *x = TENSOR(op, REDUCTION_XDESC), *y = TENSOR(op, REDUCTION_YDESC);
    REQUIRE(op->is_in_attention || !y->pending_reads, "only attention may read a reduction's result, tensor %lld",
            y->uid);
    int64_t mode = GET(SETTING(op, REDUCTION_DESC)->other, REDUCTION_OPERATOR)->integer;
    /* A kernel skips the rows in the padding. Along a row it works in whole tiles, so a softmax needs its mask. */
    int last = x->shape.rank - 1;
    const bool *takes_part = within_lengths(scratch, x, y->shape.dims[last] == 1 ? last : last + 1);
    const int64_t *target = covering_indices(scratch, &y->shape, &x->shape);
    for (int64_t i = 0, count = element_count(&y->shape); i < count; i++) y->values[i] = identity_of(mode);
    for (int64_t i = 0, count = element_count(&x->shape); i < count; i++)
        if (takes_part[i]) y->values[target[i]] = combine(mode, y->values[target[i]], x->values[i]);
}

static bool spread_lengths(const operation *op) {
    tensor *x = TENSOR(op, REDUCTION_XDESC), *y = TENSOR(op, REDUCTION_YDESC);
    check_dims(op, x, y);
    /* The gradients of all heads share the offsets of their sums over each group, and cuDNN scales them to fit. */
    if (x->ragged_offsets && x->ragged_offsets == y->ragged_offsets)
        x->ragged_unit = x->shape.dims[HEAD_AXIS] / y->shape.dims[HEAD_AXIS];
    bool changed = false;
    for (int axis = 1; axis < x->shape.rank && x->shape.dims[0] == y->shape.dims[0]; axis++)
        if (x->shape.dims[axis] == y->shape.dims[axis]) changed |= give_lengths(y, axis, x->lengths[axis]);
    return changed;
}

static const schema reduction_schema = {
    SCHEMA_OF(REDUCTION),
    {
        FIELD(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, REQUIRED),
        FIELD(REDUCTION_COMP_TYPE, DATA_TYPE, REQUIRED),
        FIELD(REDUCTION_IS_DETERMINISTIC, BOOLEAN, OPTIONAL),
    },
};

const operation_kind reduction_kind = {
    .schema = {SCHEMA_OF(OPERATION_REDUCTION),
               {
                   NESTED(OPERATION_REDUCTION_DESC, reduction_schema, REQUIRED),
                   INPUT(REDUCTION_XDESC, REQUIRED),
                   OUTPUT(REDUCTION_YDESC, REQUIRED),
               }},
    .evaluate = reduce,
    .spread_lengths = spread_lengths,
};
