/* Tensors' values on the host, at known sizes. */
#ifndef FW_IR_EVALUATE_ARRAY_H
#define FW_IR_EVALUATE_ARRAY_H

#include "base/arena.h"
#include "base/dtype.h"

#include <assert.h>

/* A tensor, or the part of one that lies at chosen positions along each axis. A part is packed like a smaller tensor,
 * so most code needs only the first five fields. */
typedef struct {
    fw_dtype type; /* FW_NO_TYPE for an absent operand */
    int rank;
    int64_t dims[FW_MAX_RANK];
    int64_t count;
    fw_scalar *values; /* in row-major order; NULL where only the shape matters */

    int64_t whole_dims[FW_MAX_RANK];
    const int64_t *positions[FW_MAX_RANK]; /* ascending; NULL for a whole axis */
    int links[FW_MAX_RANK];                /* see fw_evaluator */
} fw_array;

/* A whole tensor with no values yet. */
fw_array fw_array_shape(fw_dtype type, int rank, const int64_t *dims);
/* Gives it values, all zero. */
void fw_array_allocate(fw_arena *arena, fw_array *array);

/* The same values in another type. They are shared with `array` if that type holds them all. */
fw_array fw_array_as(fw_arena *arena, const fw_array *array, fw_dtype type);

/* An element in another type. One that has that type already is unchanged, where converting could saturate it. */
static inline fw_scalar fw_element_as(const fw_array *array, int64_t offset, fw_dtype type) {
    return array->type == type ? array->values[offset] : fw_convert(array->values[offset], array->type, type);
}

/* The nearest to 0 that the type holds. */
static inline fw_scalar fw_zero_of(fw_dtype type) { return fw_convert((fw_scalar){0}, FW_I64, type); }

static inline double fw_real_at(const fw_array *array, int64_t offset) {
    fw_scalar value = array->values[offset];
    return fw_is_float(array->type) ? value.real : (double)value.integer;
}

/* Where a part's index lies in the whole tensor. */
static inline int64_t fw_position(const fw_array *array, int axis, int64_t index) {
    return array->positions[axis] ? array->positions[axis][index] : index;
}

/* The same for a whole index, as a row-major offset. */
static inline int64_t fw_whole_offset(const fw_array *array, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < array->rank; axis++)
        offset = offset * array->whole_dims[axis] + fw_position(array, axis, index[axis]);
    return offset;
}

/* The reverse of fw_position; -1 if the part does not hold that position. */
int64_t fw_find_position(const fw_array *array, int axis, int64_t position);
/* The same for a position that it holds. */
int64_t fw_index_of(const fw_array *array, int axis, int64_t position);
/* Keeps `count` ascending positions along an axis of a shape, which borrows them. */
void fw_select_positions(fw_array *shape, int axis, const int64_t *positions, int64_t count);
/* Adds the positions that `other` selects along `other_axis`. */
void fw_add_positions(fw_arena *arena, fw_array *shape, int axis, const fw_array *other, int other_axis);
/* The elements that `part` selects, all of which `array` holds. They are shared if it holds no others. */
fw_array fw_array_part(fw_arena *arena, const fw_array *array, const fw_array *part);

typedef struct {
    int64_t offset, index[FW_MAX_RANK];
} fw_array_cursor;

static inline void fw_advance(fw_array_cursor *cursor, const fw_array *array) {
    assert(array->rank >= 0 && array->rank <= FW_MAX_RANK);
    cursor->offset++;
    for (int axis = array->rank - 1; axis >= 0 && ++cursor->index[axis] == array->dims[axis]; axis--)
        cursor->index[axis] = 0;
}

/* Visits the elements in row-major order. */
#define FW_EACH_INDEX(cursor, array)                                                                                   \
    for (fw_array_cursor cursor = {0}; (cursor).offset < (array)->count; fw_advance(&(cursor), (array)))

/* The offset in `array` of an index of `part`, which it holds. */
int64_t fw_offset_within(const fw_array *array, const fw_array *part, const int64_t *index);

/* The offset of an index of `rank` axes. The array broadcasts: it may lack leading axes, and its unit axes repeat. */
static inline int64_t fw_offset_at(const fw_array *array, const int64_t *index, int rank) {
    int64_t offset = 0;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->dims[axis] != 1) offset = offset * array->dims[axis] + index[rank - array->rank + axis];
    return offset;
}

/* The elements in groups that differ only along some axes: a reduction's terms, a softmax's rows. Member `m` of group
 * `g` is at offset starts[g] + members[m], and both count in row-major order. */
typedef struct {
    int64_t count, length;
    const int64_t *starts, *members;
} fw_groups;

/* `axes` has a bit for each axis along which a group's members differ. */
fw_groups fw_group_elements(fw_arena *arena, const fw_array *array, unsigned axes);

/* A tensor as it lies in host memory. */
typedef struct {
    fw_dtype type;
    int rank;
    int64_t dims[FW_MAX_RANK], strides[FW_MAX_RANK];
    void *data;
} fw_stored;

/* Row-major, over `data`. */
fw_stored fw_stored_densely(fw_dtype type, int rank, const int64_t *dims, void *data);
/* Whether two tensors have one type and one place for each element. */
bool fw_same_layout(const fw_stored *a, const fw_stored *b);
/* The element of `data` that holds an index of `part`. */
static inline int64_t fw_stored_offset(const fw_stored *stored, const fw_array *part, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < part->rank; axis++)
        offset += fw_position(part, axis, index[axis]) * stored->strides[axis];
    return offset;
}
/* The elements that `part` selects. */
fw_array fw_load_part(fw_arena *arena, const fw_stored *stored, const fw_array *part);
/* Writes a whole array of the same type and dims. */
void fw_store_array(const fw_stored *stored, const fw_array *array);
/* Copies each element's bits between two layouts of one tensor. */
void fw_copy_stored(const fw_stored *to, const fw_stored *from);

#endif
