/* A folder of values under keys, bounded in size and shared by any number of processes with no lock.
 *
 * An entry is one file, named by a hash of its key, that appears whole or not at all. It holds a checksum and the key
 * itself, so neither damage nor a collision of hashes can give a wrong value: either is a miss. */
#ifndef FW_LOWER_CACHE_STORE_H
#define FW_LOWER_CACHE_STORE_H

#include "base/text.h"

typedef struct {
    const char *folder;
    uint64_t most_bytes;
} fw_store;

/* When room is needed, all of one kind go before any of the next, and within a kind those unused for longest. */
typedef enum { FW_STORED_PLAN, FW_STORED_TUNING, FW_STORED_KINDS } fw_stored_kind;

/* As the environment has it; NULL if that turns it off. The folder need not exist yet. */
FW_MUST_USE fw_status fw_store_locate(fw_arena *arena, const fw_store **out);
/* Makes the folder, and fails if it cannot be written. */
FW_MUST_USE fw_status fw_store_prepare(fw_arena *scratch, const fw_store *store);

/* `value->data` is NULL for a miss, and is otherwise followed by a zero byte. Fails only for lack of memory. */
FW_MUST_USE fw_status fw_store_find(fw_arena *arena, const fw_store *store, fw_stored_kind kind, fw_bytes key,
                                    fw_bytes *value);
FW_MUST_USE fw_status fw_store_put(fw_arena *scratch, const fw_store *store, fw_stored_kind kind, fw_bytes key,
                                   fw_bytes value);

typedef struct {
    size_t entries[FW_STORED_KINDS];
    uint64_t bytes;
} fw_store_usage;

fw_store_usage fw_store_measure(fw_arena *scratch, const fw_store *store);
/* Here and when making room, files that are not the store's are left alone. */
FW_MUST_USE fw_status fw_store_clear(fw_arena *scratch, const fw_store *store);

#endif
