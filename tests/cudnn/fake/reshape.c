/* A reshape is a view: the result has the input's memory, or would have if they had any, under its own strides. */
#include "tests/cudnn/fake/operation.h"

static int64_t offset_under(const int64_t *strides, const position *p) {
    int64_t offset = 0;
    for (int axis = 0; axis < MOST_AXES; axis++) offset += p->at[axis] * strides[axis];
    return offset;
}

/* Whether each axis of `y` is one of `x`. If so, `steps` are the strides of `y` in the values of `x`. This needs no
 * memory, so it also serves a ragged tensor, whose first stride means nothing. */
static bool is_permutation(const tensor *x, const tensor *y, int64_t *steps) {
    bool is_taken[MOST_AXES] = {0};
    for (int axis = 0; axis < y->shape.rank; axis++) {
        if (y->shape.dims[axis] == 1) continue;
        int source = 0;
        while (source < x->shape.rank && (is_taken[source] || x->shape.dims[source] != y->shape.dims[axis] ||
                                          x->strides[source] != y->strides[axis]))
            source++;
        if (source == x->shape.rank) return false;
        is_taken[source] = true;
        steps[axis] = count_between(&x->shape, source + 1, x->shape.rank);
    }
    return true;
}

static void view_through_memory(fw_arena *scratch, const tensor *x, const tensor *y) {
    int64_t count = element_count(&x->shape), span = 1;
    for (int axis = 0; axis < x->shape.rank; axis++) span += (x->shape.dims[axis] - 1) * x->strides[axis];
    const double **memory = FW_NEW(scratch, const double *, span);
    position p = {0};
    for (int64_t i = 0; i < count; i++, advance(&x->shape, &p)) memory[offset_under(x->strides, &p)] = &x->values[i];
    for (int64_t i = 0; i < count; i++, advance(&y->shape, &p)) {
        int64_t offset = offset_under(y->strides, &p);
        REQUIRE(offset < span && memory[offset], "tensor %lld is no view of tensor %lld", y->uid, x->uid);
        y->values[i] = *memory[offset];
    }
}

static void reshape(const operation *op, fw_arena *scratch) {
    const tensor *x = TENSOR(op, RESHAPE_XDESC), *y = TENSOR(op, RESHAPE_YDESC);
    int64_t count = element_count(&y->shape), steps[MOST_AXES] = {0};
    REQUIRE(element_count(&x->shape) == count, "tensors %lld and %lld differ in size", x->uid, y->uid);
    if (is_permutation(x, y, steps)) {
        position p = {0};
        for (int64_t i = 0; i < count; i++, advance(&y->shape, &p)) y->values[i] = x->values[offset_under(steps, &p)];
    } else {
        view_through_memory(scratch, x, y);
    }
}

const operation_kind reshape_kind = {
    .schema = {SCHEMA_OF(OPERATION_RESHAPE),
               {
                   INPUT(RESHAPE_XDESC, REQUIRED),
                   OUTPUT(RESHAPE_YDESC, REQUIRED),
               }},
    .evaluate = reshape,
};
