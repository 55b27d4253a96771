/* Tensors' values on the host, at known sizes. */
#ifndef FW_IR_EVALUATE_ARRAY_H
#define FW_IR_EVALUATE_ARRAY_H

#include "base/arena.h"
#include "base/dtype.h"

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

static inline double fw_real_at(const fw_array *array, int64_t offset) {
    fw_scalar value = array->values[offset];
    return fw_is_float(array->type) ? value.real : (double)value.integer;
}

/* Where a part's index lies in the whole tensor. */
static inline int64_t fw_position(const fw_array *array, int axis, int64_t index) {
    return array->positions[axis] ? array->positions[axis][index] : index;
}

typedef struct {
    int64_t offset, index[FW_MAX_RANK];
} fw_cursor;

static inline void fw_advance(fw_cursor *cursor, const fw_array *array) {
    cursor->offset++;
    for (int axis = array->rank - 1; axis >= 0 && ++cursor->index[axis] == array->dims[axis]; axis--)
        cursor->index[axis] = 0;
}

/* Visits the elements in row-major order. */
#define FW_EACH_INDEX(cursor, array)                                                                                   \
    for (fw_cursor cursor = {0}; (cursor).offset < (array)->count; fw_advance(&(cursor), (array)))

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

/* The elements that `part` selects. */
fw_array fw_load_part(fw_arena *arena, const fw_stored *stored, const fw_array *part);
/* Writes a whole array of the same type and dims. */
void fw_store_array(const fw_stored *stored, const fw_array *array);

#endif
