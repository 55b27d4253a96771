/* Dims, and ways to walk them. An element's index is its place in row-major order, whatever the strides. */
#ifndef FW_TESTS_CUDNN_FAKE_SHAPE_H
#define FW_TESTS_CUDNN_FAKE_SHAPE_H

#include "base/arena.h"
#include "tests/cudnn/fake/require.h"

#include <stdint.h>

enum { MOST_AXES = 8 };

typedef struct {
    int rank;
    int64_t dims[MOST_AXES];
} shape;

typedef struct {
    int64_t at[MOST_AXES];
} position;

/* The product of the dims from `first` up to, but without, `end`. */
int64_t count_between(const shape *s, int first, int end);
int64_t element_count(const shape *s);
bool same_shape(const shape *a, const shape *b);
/* Whether `part` has the rank of `whole`, and on every axis its extent or 1. */
bool broadcasts_to(const shape *part, const shape *whole);
/* The dims with 1 on every axis but the channels', axis 1. */
shape channels_of(const shape *s);

/* Moves to the next element, and from the last to the first. */
static inline void advance(const shape *s, position *p) {
    REQUIRE(s->rank > 0 && s->rank <= MOST_AXES, "a shape has 1 to 8 axes");
    for (int axis = s->rank - 1; axis >= 0 && ++p->at[axis] == s->dims[axis]; axis--) p->at[axis] = 0;
}

/* For each element of `whole`, the index of the element of `part` that covers it. The dims of `part` divide those of
 * `whole`, and neighbours share an element: so an extent of 1 broadcasts, and a few heads serve groups of many. */
const int64_t *covering_indices(fw_arena *arena, const shape *part, const shape *whole);

#endif
