#include "frontend/measure.h"
#include "lower/cache/cache.h"

static const char *outcome_of(const fw_tuned_unit *unit, const fw_rival *trial) {
    if (trial->failure) return fw_trial_is_faulty(trial) ? "faulty" : "does not fit";
    if (trial == &unit->trials.items[unit->winner]) return "chosen";
    if (unit->overruled && trial == &unit->trials.items[unit->overruled]) return "wins only alone";
    return trial->standing.was_dropped ? "dropped early" : "timed";
}

static void put_rival(json_t *json, const fw_rival *rival) {
    if (rival->standing.rounds) fw_json_put_real(json, "microseconds", rival->standing.microseconds);
    if (rival->failure) fw_json_put_text(json, "error", rival->reason);
}

static const char *time_of(fw_arena *arena, const fw_rival *rival) {
    return rival->standing.rounds ? fw_format(arena, "%s us", fw_decimal(arena, rival->standing.microseconds, 1)) : "";
}

static void write_unit(fw_writeup *out, json_t *json, const fw_tuned_unit *unit, fw_size_values usual_sizes) {
    fw_json_put_text(json, "unit", unit->name);
    fw_json_put_text(json, "backend", unit->backend);
    fw_json_put_text(json, "setting", unit->trials.items[unit->winner].name);
    fw_json_put_sizes(json, "sizes", unit->sizes);
    json_t *candidates = fw_json_put_array(json, "candidates");
    fw_table table = {out->arena, "rll"};
    FW_EACH (trial, unit->trials) {
        const char *outcome = outcome_of(unit, trial);
        json_t *candidate = fw_json_put_object(candidates, NULL);
        fw_json_put_text(candidate, "setting", trial->name);
        fw_json_put_text(candidate, "outcome", outcome);
        put_rival(candidate, trial);
        if (trial->failure) outcome = fw_format(out->arena, "%s: %s", outcome, trial->reason);
        if (trial == unit->trials.items) outcome = fw_format(out->arena, "%s (the heuristic's)", outcome);
        FW_ROW(&table, time_of(out->arena, trial), trial->name, outcome);
    }
    fw_text_printf(&out->text, "\nUnit %s, on %s", unit->name, unit->backend);
    if (unit->sizes.items != usual_sizes.items)
        fw_text_printf(&out->text, ", at %s, where its knobs apply", fw_sizes_text(out->arena, unit->sizes));
    fw_text_add(&out->text, "\n");
    fw_table_print(&out->text, &table, 2);
}

static void write_results(fw_writeup *out, const fw_tuner_results *results) {
    json_t *units = fw_json_put_array(out->json, "units");
    json_t *backends = fw_json_put_array(out->json, "backends");
    FW_EACH (unit, results->units) write_unit(out, fw_json_put_object(units, NULL), unit, results->sizes);
    if (!results->units.count) fw_text_add(&out->text, "\nNo unit has settings to choose among.\n");

    fw_table table = {out->arena, "lrl"};
    FW_EACH (backend, results->backends) {
        json_t *json = fw_json_put_object(backends, NULL);
        fw_json_put_text(json, "name", backend->name);
        put_rival(json, backend);
        FW_ROW(&table, backend->name, time_of(out->arena, backend), backend->reason);
    }
    fw_text_add(&out->text, "\nThe whole graph\n");
    fw_table_print(&out->text, &table, 2);
}

static fw_status check_destinations(fw_arena *scratch, const fw_cache *cache, const char *path) {
    if (path) return fw_tuning_check_destination(scratch, path);
    if (cache) return fw_store_prepare(scratch, cache->store);
    return FW_FAIL(FW_INVALID, "the disk cache is off, so tuning needs a file for its results");
}

/* With a file, the results are not lost if the cache cannot take them. */
static fw_status store_results(fw_writeup *out, const fw_cache *cache, const char *path, const fw_tuning *tuning) {
    if (path) FW_TRY(fw_tuning_merge_into(out->arena, tuning, path));
    fw_status status = cache ? fw_cache_add_tuning(out->arena, cache, tuning) : FW_OK;
    if (status && !path) return status;
    const char *folder = cache && !status ? cache->store->folder : NULL;
    fw_text_add(&out->text, "\n");
    if (status) fw_text_printf(&out->text, "Not stored in the cache: %s\n", fw_keep_message(out->arena, status));
    if (folder) fw_text_printf(&out->text, "Stored in the cache, %s\n", folder);
    if (path) fw_text_printf(&out->text, "Stored in %s\n", path);
    fw_json_put_text(out->json, "cache", folder);
    fw_json_put_text(out->json, "tuning", path);
    return FW_OK;
}

static fw_status first_fault(const fw_tuner_results *results) {
    FW_EACH (unit, results->units)
        FW_EACH (trial, unit->trials)
            if (fw_trial_is_faulty(trial))
                return FW_FAIL(trial->failure, "unit %s was tuned without %s, which is faulty: %s", unit->name,
                               trial->name, trial->reason);
    return FW_OK;
}

fw_status fw_tune_on(const fw_testbed *testbed, const fw_request *request, const char *path, fw_writeup *writeup,
                     char **report) {
    fw_tuner_results results;
    FW_TRY(check_destinations(writeup->arena, request->cache, path));
    FW_TRY(fw_run_tuner(request, testbed, &results));
    fw_write_setup(writeup, testbed, fw_graph_name(request->graph), results.sizes);
    write_results(writeup, &results);
    FW_TRY(store_results(writeup, request->cache, path, results.tuning));
    *report = fw_writeup_finish(writeup);
    return first_fault(&results);
}

static fw_status tune(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *compile, fw_device *device,
                      const fw_measure_options *options, fw_output_format format, char **report) {
    fw_writeup writeup;
    fw_testbed testbed;
    fw_compile_options untuned;
    FW_TRY(fw_writeup_start(scratch, format, report, &writeup));
    FW_TRY(fw_copy_sized(&untuned, sizeof untuned, compile, "fw_compile_options"));
    const char *path = untuned.tuning;
    FW_TRY(fw_testbed_start(device, options, &testbed));
    untuned.tuning = NULL;
    untuned.device = device;
    untuned.device_properties = NULL;
    fw_request request;
    FW_TRY(fw_request_start(scratch, graph, &untuned, FW_REQUIRE_TARGET, &request));
    return fw_tune_on(&testbed, &request, path, &writeup, report);
}

fw_status fw_tune(const fw_graph *graph, const fw_compile_options *compile, fw_device *device,
                  const fw_measure_options *options, fw_output_format format, char **report) {
    FW_RETURN_GUARDED(scratch, tune(scratch, graph, compile, device, options, format, report));
}
