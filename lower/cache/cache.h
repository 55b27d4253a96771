/* The disk cache: what plans and tuning results are kept under. docs/cache.md describes it. */
#ifndef FW_LOWER_CACHE_CACHE_H
#define FW_LOWER_CACHE_CACHE_H

#include "lower/cache/store.h"
#include "lower/compile.h"

struct fw_cache {
    const fw_store *store;
    fw_bytes compiler; /* tells this build and its tools from any other, and begins every key */
};

/* NULL if the cache is off. */
FW_MUST_USE fw_status fw_cache_open(fw_arena *arena, const fw_cache **out);

/* NULL if there are no results. */
FW_MUST_USE fw_status fw_cache_read_tuning(fw_arena *arena, const fw_cache *cache, fw_tuning **out);
FW_MUST_USE fw_status fw_cache_add_tuning(fw_arena *scratch, const fw_cache *cache, const fw_tuning *tuning);

/* Where one request's plan on one backend is kept. */
typedef struct {
    const fw_request *request;
    fw_bytes key;  /* empty if the plan is not to be kept */
    fw_text tuned; /* a line for each unit: its key, and the setting that it was compiled with */
} fw_plan_entry;

/* `*plan` is the caller's, or NULL for a miss. */
FW_MUST_USE fw_status fw_cache_find_plan(const fw_request *request, const fw_backend *backend, fw_plan_entry *entry,
                                         fw_plan **plan);
/* After a miss, for each job that goes into the plan. */
void fw_cache_note_job(fw_plan_entry *entry, const fw_job *job);
/* A cache that cannot be written only makes the next compilation slower, so that is no error. */
void fw_cache_keep_plan(const fw_plan_entry *entry, fw_bytes plan);

#endif
