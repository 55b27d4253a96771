#include "base/vec.h"

#include <string.h>

void *fw_vec_grow(fw_arena *arena, const void *items, size_t *capacity, size_t size) {
    size_t larger = *capacity ? 2 * *capacity : 4;
    void *grown = fw_allocate(arena, larger, size);
    if (*capacity) memcpy(grown, items, *capacity * size);
    *capacity = larger;
    return grown;
}
