#include "ir/evaluate/array.h"

#include <string.h>

static void count_elements(fw_array *array) {
    array->count = 1;
    for (int axis = 0; axis < array->rank; axis++)
        if (__builtin_mul_overflow(array->count, array->dims[axis], &array->count)) array->count = INT64_MAX;
}

fw_array fw_array_shape(fw_dtype type, int rank, const int64_t *dims) {
    fw_array array = {.type = type, .rank = rank};
    for (int axis = 0; axis < rank; axis++) array.dims[axis] = array.whole_dims[axis] = dims[axis];
    count_elements(&array);
    return array;
}

void fw_array_allocate(fw_arena *arena, fw_array *array) { array->values = FW_NEW(arena, fw_scalar, array->count); }

static bool holds_every_value(fw_dtype wide, fw_dtype narrow) {
    if (wide == narrow) return true;
    if (!fw_is_float(narrow)) return wide == FW_I64;
    return wide == FW_F64 || (wide == FW_F32 && narrow != FW_F64);
}

fw_array fw_array_as(fw_arena *arena, const fw_array *array, fw_dtype type) {
    fw_array converted = *array;
    converted.type = type;
    if (holds_every_value(type, array->type)) return converted;
    fw_array_allocate(arena, &converted);
    for (int64_t i = 0; i < array->count; i++) converted.values[i] = fw_convert(array->values[i], array->type, type);
    return converted;
}

int64_t fw_find_position(const fw_array *array, int axis, int64_t position) {
    const int64_t *positions = array->positions[axis];
    if (!positions) return position >= 0 && position < array->dims[axis] ? position : -1;
    int64_t low = 0;
    for (int64_t high = array->dims[axis] - 1; low < high;) {
        int64_t middle = (low + high) / 2;
        if (positions[middle] < position)
            low = middle + 1;
        else
            high = middle;
    }
    return array->dims[axis] && positions[low] == position ? low : -1;
}

int64_t fw_index_of(const fw_array *array, int axis, int64_t position) {
    int64_t index = array->positions[axis] ? fw_find_position(array, axis, position) : position;
    assert(index >= 0);
    return index;
}

void fw_select_positions(fw_array *shape, int axis, const int64_t *positions, int64_t count) {
    shape->positions[axis] = count == shape->whole_dims[axis] ? NULL : positions;
    shape->dims[axis] = count;
    count_elements(shape);
}

void fw_add_positions(fw_arena *arena, fw_array *shape, int axis, const fw_array *other, int other_axis) {
    const int64_t *a = shape->positions[axis];
    const int64_t *b = other->positions[other_axis];
    if (a == b) return;
    if (!a || !b) {
        fw_select_positions(shape, axis, NULL, shape->whole_dims[axis]);
        return;
    }
    const int64_t *a_end = a + shape->dims[axis];
    const int64_t *b_end = b + other->dims[other_axis];
    int64_t *merged = FW_NEW(arena, int64_t, (a_end - a) + (b_end - b));
    int64_t count = 0;
    while (a < a_end || b < b_end) {
        int64_t next = b == b_end || (a < a_end && *a < *b) ? *a++ : *b++;
        if (!count || merged[count - 1] != next) merged[count++] = next;
    }
    fw_select_positions(shape, axis, merged, count);
}

int64_t fw_offset_within(const fw_array *array, const fw_array *part, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < part->rank; axis++)
        offset = offset * array->dims[axis] + fw_index_of(array, axis, fw_position(part, axis, index[axis]));
    return offset;
}

fw_array fw_array_part(fw_arena *arena, const fw_array *array, const fw_array *part) {
    fw_array result = *part;
    result.values = array->values;
    if (array->values && part->count == array->count) return result;
    assert(array->values || !part->count);
    fw_array_allocate(arena, &result);
    FW_EACH_INDEX (at, part) result.values[at.offset] = array->values[fw_offset_within(array, part, at.index)];
    return result;
}

/* The offsets of the elements whose index is 0 along all axes but `axes`. */
static const int64_t *offsets_along(fw_arena *arena, const fw_array *array, unsigned axes, int64_t *count) {
    int64_t dims[FW_MAX_RANK] = {0};
    for (int axis = 0; axis < array->rank; axis++) dims[axis] = axes >> axis & 1 ? array->dims[axis] : 1;
    fw_array shape = fw_array_shape(array->type, array->rank, dims);
    int64_t *offsets = FW_NEW(arena, int64_t, shape.count);
    FW_EACH_INDEX (at, &shape) offsets[at.offset] = fw_offset_at(array, at.index, array->rank);
    *count = shape.count;
    return offsets;
}

fw_groups fw_group_elements(fw_arena *arena, const fw_array *array, unsigned axes) {
    fw_groups groups = {0};
    groups.starts = offsets_along(arena, array, ~axes, &groups.count);
    groups.members = offsets_along(arena, array, axes, &groups.length);
    return groups;
}

fw_stored fw_stored_densely(fw_dtype type, int rank, const int64_t *dims, void *data) {
    fw_stored stored = {.type = type, .rank = rank, .data = data};
    uint64_t stride = 1; /* may wrap in an empty tensor, which uses none */
    for (int axis = rank - 1; axis >= 0; axis--) {
        stored.dims[axis] = dims[axis];
        stored.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)dims[axis];
    }
    return stored;
}

bool fw_same_layout(const fw_stored *a, const fw_stored *b) {
    if (a->type != b->type || a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis] || (a->dims[axis] > 1 && a->strides[axis] != b->strides[axis])) return false;
    return true;
}

fw_array fw_load_part(fw_arena *arena, const fw_stored *stored, const fw_array *part) {
    fw_array array = *part;
    fw_array_allocate(arena, &array);
    FW_EACH_INDEX (at, part)
        array.values[at.offset] = fw_load_element(stored->type, stored->data, fw_stored_offset(stored, part, at.index));
    return array;
}

void fw_store_array(const fw_stored *stored, const fw_array *array) {
    FW_EACH_INDEX (at, array)
        fw_store_element(stored->type, stored->data, fw_stored_offset(stored, array, at.index),
                         array->values[at.offset]);
}

void fw_copy_stored(const fw_stored *to, const fw_stored *from) {
    fw_array shape = fw_array_shape(from->type, from->rank, from->dims);
    size_t size = (size_t)fw_dtype_bits(from->type) / 8;
    FW_EACH_INDEX (at, &shape) {
        int64_t source = fw_stored_offset(from, &shape, at.index);
        int64_t target = fw_stored_offset(to, &shape, at.index);
        if (size)
            memcpy((char *)to->data + target * size, (const char *)from->data + source * size, size);
        else
            fw_store_element(FW_I4, to->data, target, fw_load_element(FW_I4, from->data, source));
    }
}
