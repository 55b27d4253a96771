/* The pointwise operation: its operands, and how they broadcast. */
#include "tests/cudnn/fake/modes.h"
#include "tests/cudnn/fake/operation.h"

#include <math.h>

enum { X, B, T, MOST_OPERANDS };

typedef struct {
    tensor *operands[MOST_OPERANDS], *result;
    int count;
} ports;

static const descriptor *function_of(const operation *op) { return SETTING(op, POINTWISE_PW_DESCRIPTOR)->other; }

static ports ports_of(const operation *op) {
    cudnnPointwiseMode_t mode = (cudnnPointwiseMode_t)GET(function_of(op), POINTWISE_MODE)->integer;
    bool is_gradient = is_gradient_mode(mode);
    ports p = {
        .operands = {TENSOR(op, POINTWISE_XDESC),
                     is_gradient ? TENSOR(op, POINTWISE_DYDESC) : TENSOR(op, POINTWISE_BDESC),
                     TENSOR(op, POINTWISE_TDESC)},
        .result = is_gradient ? TENSOR(op, POINTWISE_DXDESC) : TENSOR(op, POINTWISE_YDESC),
        .count = operand_count(mode),
    };
    int given = 0;
    for (int i = 0; i < MOST_ATTRIBUTES; i++) given += op->tensors[i] != NULL;
    REQUIRE(p.result && given == p.count + 1, "pointwise mode %d takes %d operands and a result", mode, p.count);
    for (int i = 0; i < p.count; i++) {
        REQUIRE(p.operands[i], "pointwise mode %d lacks operand %d", mode, i);
        require_broadcast(op, p.operands[i], &p.result->shape);
    }
    return p;
}

static double *broadcast(fw_arena *scratch, const tensor *t, const shape *to, double factor) {
    double *values = FW_NEW(scratch, double, element_count(to));
    if (!t) return values;
    const int64_t *indices = covering_indices(scratch, &t->shape, to);
    for (int64_t i = 0, count = element_count(to); i < count; i++) values[i] = factor * t->values[indices[i]];
    return values;
}

static void number_along(int64_t axis, const shape *s, double *values) {
    REQUIRE(axis >= 0 && axis < s->rank, "GEN_INDEX needs one of its tensor's axes");
    position p = {0};
    for (int64_t i = 0, count = element_count(s); i < count; i++, advance(s, &p)) values[i] = (double)p.at[axis];
}

/* cuDNN does not document a query that sees no key. Its attention kernels subtract 0 in place of a row's maximum or
 * statistic of -inf, and do not divide by a sum of 0: so the probabilities are 0, and the statistic is -inf. */
static void spare_empty_rows(cudnnPointwiseMode_t mode, const tensor *b, double *values, int64_t count) {
    if (!b || b->is_by_value || b->shape.dims[b->shape.rank - 1] != 1) return;
    for (int64_t i = 0; i < count; i++) {
        if (mode == CUDNN_POINTWISE_SUB && values[i] == -INFINITY) values[i] = 0;
        if (mode == CUDNN_POINTWISE_DIV && b->writer && values[i] == 0) values[i] = 1;
    }
}

static void evaluate(const operation *op, fw_arena *scratch) {
    pointwise_function f = read_pointwise_function(function_of(op));
    ports p = ports_of(op);
    const shape *s = &p.result->shape;
    int64_t count = element_count(s);
    double *x = broadcast(scratch, p.operands[X], s, REAL_OR(op->descriptor, OPERATION_POINTWISE_ALPHA1, 1));
    double *b = broadcast(scratch, p.operands[B], s, REAL_OR(op->descriptor, OPERATION_POINTWISE_ALPHA2, 1));
    const double *t = broadcast(scratch, p.operands[T], s, 1);
    if (f.mode == CUDNN_POINTWISE_GEN_INDEX)
        number_along(COUNT(function_of(op), POINTWISE_AXIS) ? GET(function_of(op), POINTWISE_AXIS)->integer : -1, s, x);
    if (op->is_in_attention) spare_empty_rows(f.mode, p.operands[B], b, count);
    for (int64_t i = 0; i < count; i++) {
        double y = apply_pointwise(&f, x[i], b[i], t[i]);
        p.result->values[i] = p.result->type == FW_BOOL ? y != 0 : y;
    }
}

/* A dense input takes no lengths: it may be a scalar, whose axes match others' only by chance. */
static bool spread_lengths(const operation *op) {
    ports p = ports_of(op);
    bool changed = false;
    for (int i = 0; i < p.count; i++) {
        tensor *t = p.operands[i];
        if (t->shape.dims[0] != p.result->shape.dims[0] || !(t->writer || t->ragged_offsets)) continue;
        for (int axis = 1; axis < t->shape.rank; axis++) {
            if (t->shape.dims[axis] != p.result->shape.dims[axis]) continue;
            changed |= give_lengths(p.result, axis, t->lengths[axis]);
            changed |= give_lengths(t, axis, p.result->lengths[axis]);
        }
    }
    return changed;
}

const operation_kind pointwise_kind = {
    .schema = {SCHEMA_OF(OPERATION_POINTWISE),
               {
                   NESTED(OPERATION_POINTWISE_PW_DESCRIPTOR, pointwise_function_schema, REQUIRED),
                   FIELD(OPERATION_POINTWISE_ALPHA1, DOUBLE, OR_FLOAT),
                   FIELD(OPERATION_POINTWISE_ALPHA2, DOUBLE, OR_FLOAT),
                   INPUT(POINTWISE_XDESC, REQUIRED),
                   INPUT(POINTWISE_BDESC, OPTIONAL),
                   INPUT(POINTWISE_TDESC, OPTIONAL),
                   INPUT(POINTWISE_DYDESC, OPTIONAL),
                   OUTPUT(POINTWISE_YDESC, OPTIONAL),
                   OUTPUT(POINTWISE_DXDESC, OPTIONAL),
               }},
    .evaluate = evaluate,
    .spread_lengths = spread_lengths,
    .works_in_place = true,
};
