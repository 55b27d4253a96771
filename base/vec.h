/* Growable arrays in an arena. A zeroed one is empty. Pointers to items die at the next push. */
#ifndef FW_BASE_VEC_H
#define FW_BASE_VEC_H

#include "base/arena.h"

#define FW_COUNT(array) (sizeof(array) / sizeof(array)[0])

#define FW_VEC(type)                                                                                                   \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        size_t count, capacity;                                                                                        \
    }

/* The value is evaluated before the array grows, so it may read or even push to the same array. */
#define FW_PUSH(arena, vec, ...)                                                                                       \
    do {                                                                                                               \
        __typeof__(*(vec).items) fw_pushed_ = (__VA_ARGS__);                                                           \
        if ((vec).count == (vec).capacity)                                                                             \
            (vec).items = (__typeof__((vec).items))fw_vec_grow((arena), (const void *)(vec).items, &(vec).capacity,    \
                                                               sizeof(__typeof__(fw_pushed_)));                        \
        (vec).items[(vec).count++] = fw_pushed_;                                                                       \
    } while (0)

/* `item` points at each item in turn. The body must not push to `vec`. */
#define FW_EACH(item, vec)                                                                                             \
    for (__typeof__ (&*(vec).items)(item) = (vec).items; (item) && (item) != (vec).items + (vec).count; (item)++)

#define FW_LAST(vec) ((vec).items[(vec).count - 1])

__attribute__((returns_nonnull)) void *fw_vec_grow(fw_arena *arena, const void *items, size_t *capacity, size_t size);

#endif
