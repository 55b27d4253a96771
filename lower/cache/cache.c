#include "lower/cache/cache.h"

#include "base/file.h"
#include "ir/text/text.h"
#include "lower/cache/build_id.h"

#include <inttypes.h>
#include <string.h>

static fw_bytes bytes_of(const fw_text *text) { return (fw_bytes){text->data, text->size}; }

fw_status fw_cache_open(fw_arena *arena, const fw_cache **out) {
    const fw_store *store = NULL;
    fw_bytes build = fw_build_id();
    *out = NULL;
    FW_TRY(fw_store_locate(arena, &store));
    if (!store || !build.size) return FW_OK;

    fw_text compiler = {.arena = arena};
    fw_text_add(&compiler, "Fusewright " FW_VERSION " ");
    for (size_t i = 0; i < build.size; i++) fw_text_printf(&compiler, "%02x", ((const uint8_t *)build.data)[i]);
    fw_text_add(&compiler, "\n");
    fw_describe_tools(&compiler);
    *out = FW_COPY(arena, fw_cache, &((fw_cache){store, bytes_of(&compiler)}), 1);
    return FW_OK;
}

/* Tuning results: one entry, which holds a tuning file */

fw_status fw_cache_read_tuning(fw_arena *arena, const fw_cache *cache, fw_tuning **out) {
    fw_bytes text;
    *out = NULL;
    FW_TRY(fw_store_find(arena, cache->store, FW_STORED_TUNING, cache->compiler, &text));
    return text.data ? fw_tuning_parse(arena, text, out) : FW_OK;
}

static fw_status add_tuning(fw_arena *arena, const fw_cache *cache, const fw_tuning *tuning) {
    FW_TRY(fw_store_prepare(arena, cache->store));
    fw_lock_folder(arena, cache->store->folder);
    fw_tuning *merged = NULL;
    FW_TRY(fw_cache_read_tuning(arena, cache, &merged));
    if (merged) fw_tuning_add(merged, tuning);
    return fw_store_put(arena, cache->store, FW_STORED_TUNING, cache->compiler,
                        fw_tuning_print(arena, merged ? merged : tuning));
}

fw_status fw_cache_add_tuning(fw_arena *scratch, const fw_cache *cache, const fw_tuning *tuning) {
    fw_arena *arena = fw_arena_new(scratch);
    fw_status status = add_tuning(arena, cache, tuning);
    fw_arena_free(arena);
    return status;
}

/* Plans. Tuning is left out of the key, since results for other graphs would then outdate every plan. Instead an entry
 * lists the settings that it was made with, before a zero byte and the plan, and is a miss if one has changed. */

static void add_option(fw_text *key, const char *name, const char *value) {
    if (value) fw_text_printf(key, "%s %zu %s\n", name, strlen(value), value);
}

static fw_status make_key(const fw_request *request, const fw_backend *backend, fw_bytes *out) {
    fw_text key = {.arena = request->arena};
    fw_text_write(&key, request->cache->compiler.data, request->cache->compiler.size);
    add_option(&key, "backend", backend->name);
    FW_EACH (target, request->targets) add_option(&key, "target", (*target)->name);
    add_option(&key, "knobs", request->options.knobs);
    add_option(&key, "passes", request->options.passes);
    add_option(&key, "fusion", request->options.fusion);
    add_option(&key, "cost model", request->options.cost_model);
    fw_text_printf(&key, "flags %" PRIx64 "\n", request->options.flags);

    fw_arena *scratch = fw_arena_new(request->arena);
    fw_graph *fixed = NULL;
    FW_TRY(fw_graph_clone(scratch, request->graph, request->options.sizes, &fixed));
    fw_print_identity(&key, fixed);
    fw_arena_free(scratch);
    *out = bytes_of(&key);
    return FW_OK;
}

static void note_setting(fw_text *tuned, const fw_tuning *tuning, const char *unit_key) {
    const char *setting = fw_tuning_setting(tuning, unit_key);
    fw_text_printf(tuned, "%s %s\n", unit_key, setting ? setting : "");
}

static bool has_same_settings(const fw_request *request, const char *stored) {
    fw_text now = {.arena = request->arena};
    for (char *rest = fw_copy_string(request->arena, stored); rest && *rest;) {
        char *line = strsep(&rest, "\n");
        note_setting(&now, request->tuning, strsep(&line, " "));
    }
    return !strcmp(fw_text_string(&now), stored);
}

/* The key cannot see a plug-in's code, and one who watches the passes needs them to run. */
static bool is_decided_by_key(const fw_compile_options *options) {
    bool may_use_plug_in = fw_steers_passes(options) && (fw_has_registered_passes() || fw_has_registered_cost_models());
    return !may_use_plug_in && !options->after_pass;
}

fw_status fw_cache_find_plan(const fw_request *request, const fw_backend *backend, fw_plan_entry *entry,
                             fw_plan **plan) {
    *entry = (fw_plan_entry){request, .tuned = {.arena = request->arena}};
    *plan = NULL;
    if (!request->cache || !fw_has_cached_plans(backend) || !is_decided_by_key(&request->options)) return FW_OK;
    fw_bytes value;
    FW_TRY(make_key(request, backend, &entry->key));
    FW_TRY(fw_store_find(request->arena, request->cache->store, FW_STORED_PLAN, entry->key, &value));
    if (!value.data || !has_same_settings(request, value.data)) return FW_OK;
    size_t head = strlen(value.data) + 1;
    return head < value.size ? fw_plan_from_bytes((const char *)value.data + head, value.size - head, plan) : FW_OK;
}

void fw_cache_note_job(fw_plan_entry *entry, const fw_job *job) {
    FW_EACH (unit, job->units) note_setting(&entry->tuned, job->tuning, (*unit)->key);
}

void fw_cache_keep_plan(const fw_plan_entry *entry, fw_bytes plan) {
    if (!entry->key.size) return;
    fw_arena *scratch = fw_arena_new(entry->request->arena);
    fw_text value = {.arena = scratch};
    fw_text_write(&value, fw_text_string(&entry->tuned), entry->tuned.size + 1);
    fw_text_write(&value, plan.data, plan.size);
    fw_status_free(fw_store_put(scratch, entry->request->cache->store, FW_STORED_PLAN, entry->key, bytes_of(&value)));
    fw_arena_free(scratch);
}
