/* An operation graph in plain loops. It has the modes that lowering builds with, and a few that stand for the rest. */
#include "base/dtype.h"
#include "tests/cudnn/fake/descriptor.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { RANK = 3 };

typedef struct {
    int64_t at[RANK];
} position;

static int64_t dim(const descriptor *tensor, int axis) { return GET(tensor, TENSOR_DIMENSIONS)[axis].integer; }
static int64_t element_count(const descriptor *tensor) { return dim(tensor, 0) * dim(tensor, 1) * dim(tensor, 2); }

static position position_of(const descriptor *tensor, int64_t index) {
    int64_t rows = dim(tensor, 1), columns = dim(tensor, 2);
    return (position){{index / columns / rows, index / columns % rows, index % columns}};
}

static double value_at(const descriptor *tensor, position p) {
    if (!tensor) return 0;
    int64_t index = 0;
    for (int axis = 0; axis < RANK; axis++) {
        assert(dim(tensor, axis) == 1 || p.at[axis] < dim(tensor, axis));
        index = index * dim(tensor, axis) + (dim(tensor, axis) == 1 ? 0 : p.at[axis]);
    }
    return tensor->values[index];
}

static fw_dtype type_of(const descriptor *tensor) {
    switch (GET(tensor, TENSOR_DATA_TYPE)->integer) {
    case CUDNN_DATA_HALF: return FW_F16;
    case CUDNN_DATA_BFLOAT16: return FW_BF16;
    case CUDNN_DATA_FP8_E4M3: return FW_F8E4M3;
    case CUDNN_DATA_FP8_E5M2: return FW_F8E5M2;
    case CUDNN_DATA_INT32: return FW_I32;
    case CUDNN_DATA_INT8: return FW_I8;
    case CUDNN_DATA_UINT8: return FW_U8;
    default: return FW_F32;
    }
}

static void *data_of(const descriptor *tensor, const descriptor *pack) {
    int64_t i = 0;
    while (GET(pack, VARIANT_PACK_UNIQUE_IDS)[i].integer != GET(tensor, TENSOR_UNIQUE_ID)->integer) {
        i++;
        assert(i < COUNT(pack, VARIANT_PACK_UNIQUE_IDS));
    }
    void *data = GET(pack, VARIANT_PACK_DATA_POINTERS)[i].pointer;
    assert(GET(tensor, TENSOR_IS_BY_VALUE)->integer ||
           (uintptr_t)data % (uintptr_t)GET(tensor, TENSOR_BYTE_ALIGNMENT)->integer == 0);
    return data;
}

static int64_t offset_of(const descriptor *tensor, int64_t index) {
    position p = position_of(tensor, index);
    int64_t offset = 0;
    for (int axis = 0; axis < RANK; axis++) offset += p.at[axis] * GET(tensor, TENSOR_STRIDES)[axis].integer;
    return offset;
}

static void make_room(descriptor *tensor) {
    assert(!tensor->values && COUNT(tensor, TENSOR_DIMENSIONS) == RANK && element_count(tensor) > 0);
    tensor->values = calloc((size_t)element_count(tensor), sizeof *tensor->values);
    assert(tensor->values);
}

static const descriptor *operand(descriptor *tensor, const descriptor *pack) {
    if (!tensor || tensor->values) return tensor;
    make_room(tensor);
    const void *data = data_of(tensor, pack);
    fw_dtype type = type_of(tensor);
    for (int64_t i = 0, count = element_count(tensor); i < count; i++)
        tensor->values[i] = fw_convert(fw_load_element(type, data, offset_of(tensor, i)), type, FW_F64).real;
    return tensor;
}

static void store(const descriptor *tensor, const descriptor *pack) {
    if (GET(tensor, TENSOR_IS_VIRTUAL)->integer) return;
    void *data = data_of(tensor, pack);
    fw_dtype type = type_of(tensor);
    double largest = fw_is_float(type) ? fw_convert((fw_scalar){INFINITY}, FW_F64, type).real : INFINITY;
    for (int64_t i = 0, count = element_count(tensor); i < count; i++) {
        double value = fabs(tensor->values[i]) > largest ? NAN : tensor->values[i]; /* FP8 does not saturate */
        fw_store_element(type, data, offset_of(tensor, i), fw_convert((fw_scalar){value}, FW_F64, type));
    }
}

static void multiply(const descriptor *operation, const descriptor *pack) {
    const descriptor *a = operand(GET(operation, OPERATION_MATMUL_ADESC)->other, pack);
    const descriptor *b = operand(GET(operation, OPERATION_MATMUL_BDESC)->other, pack);
    descriptor *c = GET(operation, OPERATION_MATMUL_CDESC)->other;
    int64_t rows = dim(c, 1), columns = dim(c, 2), depth = dim(a, 2);
    assert(dim(a, 1) == rows && dim(b, 1) == depth && dim(b, 2) == columns);
    make_room(c);
    for (int64_t i = 0, count = element_count(c); i < count; i++) {
        position p = position_of(c, i);
        const double *row = &a->values[(p.at[0] % dim(a, 0) * rows + p.at[1]) * depth];
        const double *column = &b->values[p.at[0] % dim(b, 0) * depth * columns + p.at[2]];
        for (int64_t k = 0; k < depth; k++) c->values[i] += row[k] * column[k * columns];
    }
    store(c, pack);
}

/* `b` is dy for a gradient. MIN and MAX drop a NaN, and SOFTPLUS overflows. */
static double apply(const descriptor *settings, position p, double x, double b, double t) {
    double softplus_beta = GET(settings, POINTWISE_SOFTPLUS_BETA)->real;
    switch (GET(settings, POINTWISE_MODE)->integer) {
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_MIN: return fmin(x, b);
    case CUDNN_POINTWISE_MAX: return fmax(x, b);
    case CUDNN_POINTWISE_CMP_EQ: return x == b;
    case CUDNN_POINTWISE_CMP_NEQ: return x != b;
    case CUDNN_POINTWISE_CMP_LT: return x < b;
    case CUDNN_POINTWISE_CMP_LE: return x <= b;
    case CUDNN_POINTWISE_CMP_GT: return x > b;
    case CUDNN_POINTWISE_CMP_GE: return x >= b;
    case CUDNN_POINTWISE_BINARY_SELECT: return t != 0 ? x : b;
    case CUDNN_POINTWISE_GEN_INDEX: return (double)p.at[GET(settings, POINTWISE_AXIS)->integer];
    case CUDNN_POINTWISE_ERF: return erf(x);
    case CUDNN_POINTWISE_POW: return pow(x, b);
    case CUDNN_POINTWISE_GELU_APPROX_TANH_FWD: return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
    case CUDNN_POINTWISE_SWISH_FWD: return x / (1 + exp(-GET(settings, POINTWISE_SWISH_BETA)->real * x));
    case CUDNN_POINTWISE_SOFTPLUS_FWD: return log1pf(expf((float)(softplus_beta * x))) / softplus_beta;
    case CUDNN_POINTWISE_TANH_BWD: return b / (cosh(x) * cosh(x));
    default: assert(!"the stand-in lacks this mode"); return NAN;
    }
}

static void map(const descriptor *operation, const descriptor *pack) {
    bool is_gradient = COUNT(operation, OPERATION_POINTWISE_DXDESC);
    const descriptor *x = operand(GET(operation, OPERATION_POINTWISE_XDESC)->other, pack);
    const descriptor *b = operand(
        (is_gradient ? GET(operation, OPERATION_POINTWISE_DYDESC) : GET(operation, OPERATION_POINTWISE_BDESC))->other,
        pack);
    const descriptor *t = operand(GET(operation, OPERATION_POINTWISE_TDESC)->other, pack);
    descriptor *y =
        (is_gradient ? GET(operation, OPERATION_POINTWISE_DXDESC) : GET(operation, OPERATION_POINTWISE_YDESC))->other;
    const descriptor *settings = GET(operation, OPERATION_POINTWISE_PW_DESCRIPTOR)->other;
    make_room(y);
    for (int64_t i = 0, count = element_count(y); i < count; i++) {
        position p = position_of(y, i);
        y->values[i] = (float)apply(settings, p, value_at(x, p), value_at(b, p), value_at(t, p));
    }
    store(y, pack);
}

/* Every attribute of an operation is a descriptor. */
static void forget_values(const descriptor *operation) {
    for (int i = 0; i < MOST_ATTRIBUTES && operation->attributes[i]; i++) {
        descriptor *tensor = operation->attributes[i]->elements->other;
        free(tensor->values);
        tensor->values = NULL;
    }
}

void evaluate_graph(const descriptor *graph, const descriptor *pack) {
    const attribute *operations = find_attribute(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    for (int64_t i = 0; i < operations->count; i++) {
        const descriptor *operation = operations->elements[i].other;
        (operation->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR ? multiply : map)(operation, pack);
    }
    for (int64_t i = 0; i < operations->count; i++) forget_values(operations->elements[i].other);
}
