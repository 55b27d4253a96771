/* A hash table from byte strings to records, in an arena. A zeroed one is empty. It cannot be iterated, so no result
 * can depend on its order. */
#ifndef FW_BASE_MAP_H
#define FW_BASE_MAP_H

#include "base/arena.h"

typedef struct {
    struct fw_map_entry **slots;
    size_t count, capacity;
} fw_map;

/* The record under the key, or NULL. Keys are compared as bytes, so they must have no padding. */
void *fw_map_find(const fw_map *map, const void *key, size_t key_size);
/* The record under the key, made zeroed if it is new. Records never move. */
__attribute__((returns_nonnull)) void *fw_map_insert(fw_arena *arena, fw_map *map, const void *key, size_t key_size,
                                                     size_t record_size);

/* Not cryptographic. The same on every run and in every release: plan checksums use it. */
uint64_t fw_hash(const void *bytes, size_t size);

#endif
