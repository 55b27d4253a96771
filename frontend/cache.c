/* Looking after the disk cache. */
#include "lower/cache/cache.h"
#include "frontend/writeup.h"

#include <fusewright/cache.h>

static const char *in_mebibytes(fw_arena *arena, uint64_t bytes) {
    return fw_decimal(arena, (double)bytes / (1 << 20), 1);
}

static fw_status write_contents(fw_writeup *out, const fw_cache *cache) {
    fw_tuning *tuning = NULL;
    FW_TRY(fw_cache_read_tuning(out->arena, cache, &tuning));
    fw_store_usage usage = fw_store_measure(out->arena, cache->store);
    fw_text_printf(&out->text, "%s\n  %s and %s\n  %s of at most %s MiB\n", cache->store->folder,
                   fw_counted(out->arena, usage.entries[FW_STORED_PLAN], "plan"),
                   fw_counted(out->arena, fw_tuning_unit_count(tuning), "tuned unit"),
                   in_mebibytes(out->arena, usage.bytes), in_mebibytes(out->arena, cache->store->most_bytes));
    fw_json_put_integer(out->json, "plans", (int64_t)usage.entries[FW_STORED_PLAN]);
    fw_json_put_integer(out->json, "tuned_units", (int64_t)fw_tuning_unit_count(tuning));
    fw_json_put_integer(out->json, "bytes", (int64_t)usage.bytes);
    fw_json_put_integer(out->json, "most_bytes", (int64_t)cache->store->most_bytes);
    return FW_OK;
}

static fw_status describe(fw_arena *scratch, fw_output_format format, char **report) {
    fw_writeup writeup;
    const fw_cache *cache = NULL;
    FW_TRY(fw_writeup_start(scratch, format, report, &writeup));
    FW_TRY(fw_cache_open(scratch, &cache));
    fw_json_put_text(writeup.json, "folder", cache ? cache->store->folder : NULL);
    if (cache)
        FW_TRY(write_contents(&writeup, cache));
    else
        fw_text_add(&writeup.text, "The cache is off.\n");
    *report = fw_writeup_finish(&writeup);
    return FW_OK;
}

fw_status fw_cache_describe(fw_output_format format, char **report) {
    FW_RETURN_GUARDED(scratch, describe(scratch, format, report));
}

static fw_status export_tuning(fw_arena *scratch, const char *path) {
    const fw_cache *cache = NULL;
    fw_tuning *tuning = NULL;
    FW_TRY(fw_cache_open(scratch, &cache));
    if (!cache) return FW_FAIL(FW_INVALID, "the cache is off, so it has no tuning results");
    FW_TRY(fw_cache_read_tuning(scratch, cache, &tuning));
    if (tuning) return fw_tuning_merge_into(scratch, tuning, path);
    return FW_FAIL_AT(FW_INVALID, (fw_location){cache->store->folder},
                      "the cache has no tuning results of this build of Fusewright");
}

fw_status fw_cache_export_tuning(const char *path) {
    if (!path) return FW_FAIL(FW_INVALID, "fw_cache_export_tuning: the path is NULL");
    FW_RETURN_GUARDED(scratch, export_tuning(scratch, path));
}

static fw_status clear(fw_arena *scratch) {
    const fw_store *store = NULL;
    FW_TRY(fw_store_locate(scratch, &store));
    return store ? fw_store_clear(scratch, store) : FW_OK;
}

fw_status fw_cache_clear(void) { FW_RETURN_GUARDED(scratch, clear(scratch)); }
