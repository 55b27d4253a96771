#include "tests/cudnn/fake/shape.h"

int64_t count_between(const shape *s, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++) count *= s->dims[axis];
    return count;
}

int64_t element_count(const shape *s) { return count_between(s, 0, s->rank); }

bool same_shape(const shape *a, const shape *b) { return broadcasts_to(a, b) && broadcasts_to(b, a); }

bool broadcasts_to(const shape *part, const shape *whole) {
    for (int axis = 0; axis < part->rank; axis++)
        if (part->dims[axis] != 1 && part->dims[axis] != whole->dims[axis]) return false;
    return part->rank == whole->rank;
}

shape channels_of(const shape *s) {
    shape channels = *s;
    for (int axis = 0; axis < s->rank; axis++)
        if (axis != 1) channels.dims[axis] = 1;
    return channels;
}

const int64_t *covering_indices(fw_arena *arena, const shape *part, const shape *whole) {
    REQUIRE(part->rank == whole->rank && whole->rank > 0 && whole->rank <= MOST_AXES, "the ranks do not fit");
    int64_t *indices = FW_NEW(arena, int64_t, element_count(whole));
    /* Each axis, from the last, repeats the indices found so far. */
    for (int axis = whole->rank - 1; axis >= 0; axis--) {
        REQUIRE(whole->dims[axis] % part->dims[axis] == 0, "the extents of axis %d do not divide", axis);
        int64_t found = count_between(whole, axis + 1, whole->rank), step = count_between(part, axis + 1, part->rank);
        for (int64_t i = 1, group = whole->dims[axis] / part->dims[axis]; i < whole->dims[axis]; i++)
            for (int64_t j = 0, shift = i / group * step; j < found; j++) indices[i * found + j] = indices[j] + shift;
    }
    return indices;
}
