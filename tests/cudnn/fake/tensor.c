#include "tests/cudnn/fake/tensor.h"

#include "tests/cudnn/fake/require.h"

#include <math.h>
#include <string.h>

enum { INTEGER_POISON = 0x55555555 };

const schema tensor_schema = {
    SCHEMA_OF(TENSOR),
    {
        FIELD(TENSOR_UNIQUE_ID, INT64, REQUIRED),
        FIELD(TENSOR_DATA_TYPE, DATA_TYPE, REQUIRED),
        FIELD(TENSOR_DIMENSIONS, INT64, REQUIRED | LIST),
        FIELD(TENSOR_STRIDES, INT64, REQUIRED | LIST),
        FIELD(TENSOR_BYTE_ALIGNMENT, INT64, REQUIRED),
        FIELD(TENSOR_IS_VIRTUAL, BOOLEAN, OPTIONAL),
        FIELD(TENSOR_IS_BY_VALUE, BOOLEAN, OPTIONAL),
        FIELD(TENSOR_REORDERING_MODE, TENSOR_REORDERING_MODE, OPTIONAL),
        NESTED(TENSOR_RAGGED_OFFSET_DESC, tensor_schema, OPTIONAL),
    },
};

fw_dtype dtype_of(int64_t cudnn_type) {
    switch (cudnn_type) {
    case CUDNN_DATA_DOUBLE: return FW_F64;
    case CUDNN_DATA_FLOAT: return FW_F32;
    case CUDNN_DATA_HALF: return FW_F16;
    case CUDNN_DATA_BFLOAT16: return FW_BF16;
    case CUDNN_DATA_FP8_E4M3: return FW_F8E4M3;
    case CUDNN_DATA_FP8_E5M2: return FW_F8E5M2;
    case CUDNN_DATA_FP8_E8M0: return FW_F8E8M0;
    case CUDNN_DATA_FP4_E2M1: return FW_F4E2M1;
    case CUDNN_DATA_INT64: return FW_I64;
    case CUDNN_DATA_INT32: return FW_I32;
    case CUDNN_DATA_INT8: return FW_I8;
    case CUDNN_DATA_UINT8: return FW_U8;
    case CUDNN_DATA_INT4: return FW_I4;
    case CUDNN_DATA_BOOLEAN: return FW_BOOL;
    default: REFUSE("data type %d is not known", (int)cudnn_type);
    }
}

tensor describe_tensor(const descriptor *d) {
    tensor t = {
        .uid = GET(d, TENSOR_UNIQUE_ID)->integer,
        .shape.rank = (int)COUNT(d, TENSOR_DIMENSIONS),
        .alignment = GET(d, TENSOR_BYTE_ALIGNMENT)->integer,
        .type = dtype_of(GET(d, TENSOR_DATA_TYPE)->integer),
        .is_virtual = GET(d, TENSOR_IS_VIRTUAL)->integer,
        .is_by_value = GET(d, TENSOR_IS_BY_VALUE)->integer,
        .ragged_unit = 1,
    };
    REQUIRE(t.shape.rank <= MOST_AXES && COUNT(d, TENSOR_STRIDES) == t.shape.rank,
            "tensor %lld needs up to 8 dims, and a stride for each", t.uid);
    for (int axis = 0; axis < t.shape.rank; axis++) {
        t.shape.dims[axis] = GET(d, TENSOR_DIMENSIONS)[axis].integer;
        t.strides[axis] = GET(d, TENSOR_STRIDES)[axis].integer;
        REQUIRE(t.shape.dims[axis] > 0 && t.strides[axis] >= 0, "tensor %lld is empty or runs backwards", t.uid);
    }
    REQUIRE(t.alignment > 0 && t.alignment % fw_packed_bytes(t.type, 1) == 0,
            "the alignment of tensor %lld is no multiple of an element's size", t.uid);
    REQUIRE(!t.is_by_value || (!t.is_virtual && element_count(&t.shape) == 1),
            "tensor %lld is passed by value, so it must be one real element", t.uid);
    REQUIRE(GET(d, TENSOR_REORDERING_MODE)->integer == CUDNN_TENSOR_REORDERING_NONE, "tensor %lld is reordered", t.uid);
    return t;
}

bool same_layout(const tensor *a, const tensor *b) {
    for (int axis = 0; axis < a->shape.rank; axis++)
        if (a->shape.dims[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
    return same_shape(&a->shape, &b->shape) && fw_dtype_bits(a->type) == fw_dtype_bits(b->type);
}

void bind_tensor(tensor *t, const descriptor *pack) {
    int found = 0;
    for (int64_t i = 0; i < COUNT(pack, VARIANT_PACK_UNIQUE_IDS); i++) {
        if (GET(pack, VARIANT_PACK_UNIQUE_IDS)[i].integer != t->uid) continue;
        t->data = GET(pack, VARIANT_PACK_DATA_POINTERS)[i].pointer;
        found++;
    }
    REQUIRE(found == !t->is_virtual, "tensor %lld is in the variant pack %d times", t->uid, found);
    REQUIRE(t->is_virtual || t->data, "the pointer of tensor %lld is null", t->uid);
    REQUIRE(t->is_by_value || (uintptr_t)t->data % (uintptr_t)t->alignment == 0,
            "the pointer of tensor %lld is not aligned as promised", t->uid);
}

static int64_t offset_of(const tensor *t, const position *p) {
    int64_t offset = t->ragged_offsets ? peek(t->ragged_offsets, (position){{p->at[0]}}).integer * t->ragged_unit
                                       : p->at[0] * t->strides[0];
    for (int axis = 1; axis < t->shape.rank; axis++) offset += p->at[axis] * t->strides[axis];
    return offset;
}

/* cuDNN packs booleans eight to a byte, low bits first. */
fw_scalar peek(const tensor *t, position p) {
    int64_t offset = offset_of(t, &p);
    if (t->type != FW_BOOL) return fw_load_element(t->type, t->data, offset);
    return (fw_scalar){.integer = ((const uint8_t *)t->data)[offset / 8] >> offset % 8 & 1};
}

static void poke(const tensor *t, const position *p, fw_scalar value) {
    int64_t offset = offset_of(t, p);
    if (t->type == FW_BOOL) {
        uint8_t *byte = (uint8_t *)t->data + offset / 8;
        *byte = (uint8_t)((*byte & ~(1U << offset % 8)) | (unsigned)value.integer << offset % 8);
    } else {
        fw_store_element(t->type, t->data, offset, value);
    }
}

double peek_real(const tensor *t, position p) { return fw_convert(peek(t, p), t->type, FW_F64).real; }

double only_value(const tensor *t) {
    REQUIRE(element_count(&t->shape) == 1, "tensor %lld must be a scalar", t->uid);
    return t->values[0];
}

void set_values(const tensor *t, const double *values) {
    if (t) memcpy(t->values, values, (size_t)element_count(&t->shape) * sizeof *values);
}

void check_lengths(const tensor *lengths, const tensor *t) {
    if (!lengths) return;
    REQUIRE(lengths->type == FW_I32 && lengths->shape.rank == t->shape.rank &&
                lengths->shape.dims[0] == t->shape.dims[0] && element_count(&lengths->shape) == t->shape.dims[0],
            "tensor %lld must be an INT32 length for each batch entry of tensor %lld, at its rank", lengths->uid,
            t->uid);
}

bool give_lengths(tensor *t, int axis, const tensor *lengths) {
    if (!t || !lengths || t->lengths[axis]) return false;
    check_lengths(lengths, t);
    t->lengths[axis] = lengths;
    return true;
}

int64_t length_at(const tensor *lengths, int64_t batch, int64_t extent) {
    if (!lengths) return extent;
    long long length = peek(lengths, (position){{batch}}).integer;
    REQUIRE(length >= 0 && length <= extent, "the length %lld in tensor %lld does not fit", length, lengths->uid);
    return length;
}

const bool *within_lengths(fw_arena *arena, const tensor *t, int end) {
    int64_t count = element_count(&t->shape), per_batch = count / t->shape.dims[0];
    bool *is_within = FW_NEW(arena, bool, count);
    for (int64_t i = 0; i < count; i++) is_within[i] = true;
    for (int axis = 1; axis < end; axis++) {
        if (!t->lengths[axis]) continue;
        int64_t step = count_between(&t->shape, axis + 1, t->shape.rank), span = step * t->shape.dims[axis];
        for (int64_t start = 0; start < count; start += span) {
            int64_t length = length_at(t->lengths[axis], start / per_batch, t->shape.dims[axis]);
            for (int64_t i = length * step; i < span; i++) is_within[start + i] = false;
        }
    }
    return is_within;
}

static const bool *elements_with_memory(fw_arena *arena, const tensor *t) {
    bool has_lengths = false;
    for (int axis = 0; axis < t->shape.rank; axis++) has_lengths |= t->lengths[axis] != NULL;
    REQUIRE(has_lengths || !t->ragged_offsets, "nothing gives the lengths of ragged tensor %lld", t->uid);
    return within_lengths(arena, t, t->ragged_offsets ? t->shape.rank : 0);
}

void load_values(tensor *t, fw_arena *scratch) {
    const bool *has_memory = elements_with_memory(scratch, t);
    position p = {0};
    for (int64_t i = 0, count = element_count(&t->shape); i < count; i++, advance(&t->shape, &p))
        t->values[i] = has_memory[i] ? peek_real(t, p) : NAN;
}

void store_values(const tensor *t, fw_arena *scratch) {
    /* A conversion to FP8 cannot be relied on to saturate. */
    double largest = t->type == FW_F8E4M3 || t->type == FW_F8E5M2 ? fw_float_format_of(t->type).largest : INFINITY;
    const bool *is_within = within_lengths(scratch, t, t->shape.rank);
    position p = {0};
    for (int64_t i = 0, count = element_count(&t->shape); i < count; i++, advance(&t->shape, &p)) {
        fw_scalar value = {fabs(t->values[i]) > largest ? NAN : t->values[i]};
        if (is_within[i]) poke(t, &p, fw_convert(value, FW_F64, t->type));
    }
}

/* cuDNN does not say what becomes of the padding. It is taken to be left alone, which only cudnn_gpu can confirm. */
void poison_memory(const tensor *t, fw_arena *scratch) {
    fw_scalar poison = fw_convert((fw_scalar){fw_is_float(t->type) ? NAN : (double)INTEGER_POISON}, FW_F64, t->type);
    const bool *is_within = within_lengths(scratch, t, t->shape.rank);
    position p = {0};
    for (int64_t i = 0, count = element_count(&t->shape); i < count; i++, advance(&t->shape, &p))
        if (is_within[i]) poke(t, &p, poison);
}
