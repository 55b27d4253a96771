#include "base/map.h"

#include <stdalign.h>
#include <string.h>

typedef struct fw_map_entry {
    uint64_t hash;
    size_t key_size;
    const void *key;
    alignas(max_align_t) char record[];
} entry;

/* The SplitMix64 finalizer. */
static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

uint64_t fw_hash(const void *bytes, size_t size) {
    const char *cursor = bytes;
    uint64_t hash = 0x9E3779B97F4A7C15U + size;
    uint64_t word = 0;
    for (; size >= sizeof word; size -= sizeof word, cursor += sizeof word) {
        memcpy(&word, cursor, sizeof word);
        hash = mix(hash ^ word);
    }
    word = 0;
    if (size) memcpy(&word, cursor, size);
    return mix(hash ^ word);
}

static entry **find_slot(const fw_map *map, uint64_t hash, const void *key, size_t key_size) {
    for (size_t i = hash;; i++) {
        entry **slot = &map->slots[i & (map->capacity - 1)];
        const entry *e = *slot;
        if (!e || (e->hash == hash && e->key_size == key_size && (!key_size || !memcmp(e->key, key, key_size))))
            return slot;
    }
}

void *fw_map_find(const fw_map *map, const void *key, size_t key_size) {
    if (!map->count) return NULL;
    entry *e = *find_slot(map, fw_hash(key, key_size), key, key_size);
    return e ? e->record : NULL;
}

static void grow(fw_arena *arena, fw_map *map) {
    fw_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    grown.slots = FW_NEW(arena, entry *, grown.capacity);
    for (size_t i = 0; i < map->capacity; i++) {
        entry *e = map->slots[i];
        if (e) *find_slot(&grown, e->hash, e->key, e->key_size) = e;
    }
    *map = grown;
}

void *fw_map_insert(fw_arena *arena, fw_map *map, const void *key, size_t key_size, size_t record_size) {
    if (2 * map->count >= map->capacity) grow(arena, map);
    uint64_t hash = fw_hash(key, key_size);
    entry **slot = find_slot(map, hash, key, key_size);
    if (!*slot) {
        entry *e = fw_allocate(arena, 1, sizeof *e + record_size + key_size);
        if (key_size) memcpy(e->record + record_size, key, key_size);
        e->hash = hash;
        e->key_size = key_size;
        e->key = e->record + record_size;
        *slot = e;
        map->count++;
    }
    return (*slot)->record;
}
