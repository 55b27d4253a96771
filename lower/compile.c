#include "lower/compile.h"

#include "base/file.h"
#include "base/owned.h"
#include "lower/cache/cache.h"
#include "lower/import.h"
#include "lower/json.h"

#include <inttypes.h>
#include <string.h>

#define ASSUMED_TARGET "sm_90"

enum { KNOWN_FLAGS = FW_STRICT | FW_DETERMINISTIC | FW_NO_ASSEMBLY | FW_CHECK_PASSES | FW_NO_CACHE };
enum { LONGEST_PROPERTIES = 1 << 16 };

/* Resolving the options */

/* The device stays open, so that a backend can ask its library about it. */
static fw_status take_target_of_device(fw_request *request) {
    if (!request->options.device) {
        FW_TRY(fw_device_open(NULL, &request->options.device));
        fw_own_device(request->arena, request->options.device);
    }
    const char *target = fw_device_target(request->options.device);
    return target ? fw_target_find(target, &request->target)
                  : FW_FAIL(FW_INVALID, "the device is no GPU, so give a target");
}

static fw_status take_device_properties(fw_request *request) {
    fw_bytes *text = &request->circumstances.device_properties;
    fw_location where = {request->options.device_properties};
    json_t *json = NULL;
    FW_TRY(fw_read_file(request->arena, where.file, LONGEST_PROPERTIES, text));
    FW_TRY(fw_status_within(fw_json_parse(request->arena, *text, &json), where, "device properties"));
    json_int_t version = json_integer_value(json_object_get(json, "deviceVer")); /* 900 for sm_90 */
    if (version <= 0 || version > INT16_MAX)
        return FW_FAIL_AT(FW_INVALID, where,
                          "these are not device properties, which `fusewright doctor --describe` writes");
    int architecture = (int)version / 10;
    if (!request->target) return fw_target_for_card(architecture, &request->target);
    if (fw_target_runs_on(request->target, architecture)) return FW_OK;
    return FW_FAIL_AT(FW_INVALID, where, "a plan for %s does not run on this sm_%d GPU", request->target->name,
                      architecture);
}

static fw_status resolve_target(fw_request *request, fw_target_policy policy) {
    bool is_needed = request->backends.items[0] != &fw_reference_backend;
    fw_targets given = {0};
    if (request->options.target) FW_TRY(fw_targets_find(request->arena, request->options.target, &given));
    if (given.count > 1 && (policy != FW_REQUIRE_TARGETS || request->options.device_properties))
        return FW_FAIL(FW_INVALID, "give one target, not \"%s\": %s", request->options.target,
                       policy == FW_REQUIRE_TARGETS ? "device properties describe one GPU"
                                                    : "only a plan holds several");
    if (is_needed && given.count) {
        request->targets = given;
        request->target = given.items[0];
    }
    if (is_needed && request->options.device_properties) return take_device_properties(request);
    if (!is_needed || request->target) return FW_OK;

    fw_status status = take_target_of_device(request);
    if (fw_status_code(status) != FW_UNAVAILABLE) return status;
    if (policy != FW_ASSUME_TARGET)
        return fw_status_within(status, (fw_location){0}, "give a target, such as sm_90, since there is no GPU to ask");
    fw_status_free(status);
    request->is_target_assumed = true;
    return fw_target_find(ASSUMED_TARGET, &request->target);
}

fw_status fw_read_compile_options(const fw_graph *graph, const fw_compile_options *options, fw_compile_options *out) {
    if (!graph) return FW_FAIL(FW_INVALID, "the graph is NULL");
    FW_TRY(fw_graph_status(graph));
    FW_TRY(fw_copy_sized(out, sizeof *out, options, "fw_compile_options"));
    if (out->flags & ~(uint64_t)KNOWN_FLAGS)
        return FW_FAIL(FW_INVALID, "fw_compile_options: Fusewright " FW_VERSION " does not know the flags 0x%" PRIx64,
                       out->flags & ~(uint64_t)KNOWN_FLAGS);
    return FW_OK;
}

fw_compile_options fw_options_without_passes(fw_compile_options options) {
    return (fw_compile_options){options.struct_size,
                                options.backend,
                                options.target,
                                options.flags,
                                .passes = "",
                                .device = options.device,
                                .device_properties = options.device_properties,
                                .threads = 1};
}

fw_status fw_request_start(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                           fw_target_policy policy, fw_request *out) {
    *out = (fw_request){.arena = arena, .graph = graph};
    FW_TRY(fw_read_compile_options(graph, options, &out->options));
    FW_TRY(fw_find_backends(arena, out->options.backend, &out->backends));
    FW_TRY(resolve_target(out, policy));
    if (!out->targets.count) FW_PUSH(arena, out->targets, out->target);
    if (!(out->options.flags & FW_NO_CACHE)) FW_TRY(fw_cache_open(arena, &out->cache));
    fw_tuning *tuning = NULL;
    if (out->options.tuning)
        FW_TRY(fw_tuning_read(arena, out->options.tuning, &tuning));
    else if (out->cache)
        FW_TRY(fw_cache_read_tuning(arena, out->cache, &tuning));
    out->tuning = tuning;
    return FW_OK;
}

/* The graph's text, which lives in `arena`. */
static fw_status print_graph(fw_arena *arena, const fw_graph *graph, const char **out) {
    char *text = NULL;
    FW_TRY(fw_graph_print(graph, &text));
    fw_arena_defer(arena, fw_free, text);
    *out = text;
    return FW_OK;
}

fw_status fw_request_key(const fw_request *request, const char **key) {
    fw_graph *fixed = NULL;
    const char *text = NULL;
    FW_TRY(fw_graph_clone(request->arena, request->graph, request->options.sizes, &fixed));
    FW_TRY(print_graph(request->arena, fixed, &text));
    uint64_t flags = request->options.flags;
    *key = fw_format(request->arena, "%s-%016" PRIx64 "%s%s", request->target ? request->target->name : "cpu",
                     fw_hash(text, strlen(text)), flags & FW_STRICT ? "-strict" : "",
                     flags & FW_DETERMINISTIC ? "-deterministic" : "");
    return FW_OK;
}

/* One backend */

static fw_status admit_plan(const fw_job *job) {
    const fw_plan_data *plan = &job->plan;
    fw_location where = job->graph->location;
    if ((job->options.flags & FW_DETERMINISTIC) && !plan->is_repeatable)
        return FW_FAIL_AT(FW_UNSUPPORTED, where, "its plan is not bitwise repeatable, which `deterministic` demands");
    if ((job->options.flags & FW_STRICT) && plan->notes.count)
        return FW_FAIL_AT(FW_UNSUPPORTED, where, "its plan rounds differently, which `strict` forbids: %s",
                          plan->notes.items[0]);
    return FW_OK;
}

fw_status fw_request_for_unit(fw_arena *arena, const fw_request *whole, const fw_job *job, const fw_unit *unit,
                              fw_request *out) {
    fw_graph *alone = NULL;
    FW_TRY(fw_isolate_unit(arena, job, unit, &alone));
    *out = *whole;
    out->arena = arena;
    out->graph = alone;
    out->options = fw_options_without_passes(whole->options);
    out->options.knobs = fw_pinned_setting(arena, unit->knobs);
    out->circumstances = fw_trial_circumstances(job);
    return FW_OK;
}

fw_status fw_request_lower(const fw_request *request, const fw_backend *backend, fw_job **out) {
    fw_job *job = NULL;
    FW_TRY(fw_job_start(request->arena, request->graph, &request->options, backend, request->target, &job));
    job->listing = request->listing;
    job->circumstances = request->circumstances;
    job->tuning = request->tuning;
    /* A unit that is tried alone keeps the typical sizes of the graph that it came from. */
    if (job->circumstances.purpose != FW_FOR_TRIAL) fw_note_typical_sizes(job->graph);
    FW_TRY(fw_job_run_passes(job));
    FW_TRY(fw_job_lower(job));
    FW_TRY(admit_plan(job));
    *out = job;
    return FW_OK;
}

/* Tuned settings are for the kernels that assume alignment, so a detour takes none. */
fw_status fw_request_lower_detour(fw_request request, const fw_job *job, fw_job **out) {
    *out = NULL;
    if (!job->detour) return FW_OK;
    request.circumstances.is_detour = true;
    request.tuning = NULL;
    request.options.after_pass = NULL;
    FW_TRY(fw_request_lower(&request, job->backend, out));
    (*out)->plan.variants.items[0].guard = fw_size_import((*out)->plan.sizes, job->plan.sizes, job->detour);
    return FW_OK;
}

fw_status fw_job_plan(const fw_job *job, fw_plan **out) {
    fw_bytes bytes = fw_plan_encode(job->arena, &job->plan);
    return fw_plan_from_bytes(bytes.data, bytes.size, out);
}

/* The choice */

static bool is_faster(const fw_answer *a, const fw_answer *b) {
    return a->microseconds > 0 && (b->microseconds == 0 || a->microseconds < b->microseconds);
}

/* Times count only as a comparison, so it takes two, and only for the plans that were timed: not with pins or passes.
 */
static fw_status order_by_time(const fw_request *request, fw_choice *choice) {
    if (!request->tuning || choice->answers.count < 2 || request->options.knobs || fw_steers_passes(&request->options))
        return FW_OK;
    const char *key = NULL;
    FW_TRY(fw_request_key(request, &key));
    size_t measured = 0;
    FW_EACH (answer, choice->answers) {
        answer->microseconds = fw_tuning_time(request->tuning, key, answer->backend->name);
        measured += answer->microseconds > 0;
    }
    choice->is_by_time = measured >= 2;
    fw_answer *answers = choice->answers.items;
    for (size_t sorted = 1; choice->is_by_time && sorted < choice->answers.count; sorted++) {
        fw_answer next = answers[sorted];
        size_t place = sorted;
        for (; place > 0 && is_faster(&next, &answers[place - 1]); place--) answers[place] = answers[place - 1];
        answers[place] = next;
    }
    return FW_OK;
}

static fw_status report_refusals(fw_arena *arena, const fw_choice *choice) {
    const fw_answer *first = choice->answers.items;
    if (choice->answers.count == 1)
        return FW_FAIL(FW_UNSUPPORTED, "the %s backend refuses the graph: %s", first->backend->name, first->refusal);
    fw_text reasons = {.arena = arena};
    FW_EACH (answer, choice->answers) fw_text_printf(&reasons, "\n  %s: %s", answer->backend->name, answer->refusal);
    return FW_FAIL(FW_UNSUPPORTED, "every GPU backend refuses the graph:%s", fw_text_string(&reasons));
}

fw_status fw_request_ask(const fw_request *request, fw_attempt *attempt, void *context, fw_choice *out) {
    *out = (fw_choice){0};
    for (size_t i = 0; i < request->backends.count; i++)
        FW_PUSH(request->arena, out->answers, (fw_answer){request->backends.items[i]});
    FW_TRY(order_by_time(request, out));
    FW_EACH (answer, out->answers) {
        fw_status status = attempt(request, answer->backend, context);
        if (fw_status_code(status) != FW_UNSUPPORTED) return status;
        answer->refusal = fw_keep_message(request->arena, status);
    }
    return report_refusals(request->arena, out);
}

static fw_status attempt_job(const fw_request *request, const fw_backend *backend, void *job) {
    return fw_request_lower(request, backend, (fw_job **)job);
}

fw_status fw_request_choose(const fw_request *request, fw_choice *out) {
    return fw_request_ask(request, attempt_job, (void *)&out->job, out);
}

/* The public functions */

static void add_variants(fw_plan_data *plan, const fw_job *job) {
    if (plan->variants.count)
        fw_import_plan(job->arena, plan, &job->plan);
    else
        *plan = job->plan;
}

static fw_status add_target(const fw_request *request, const fw_backend *backend, fw_plan_entry *entry,
                            fw_plan_data *plan) {
    fw_job *job = NULL, *detour = NULL;
    FW_TRY(fw_request_lower(request, backend, &job));
    FW_TRY(fw_request_lower_detour(*request, job, &detour));
    fw_cache_note_job(entry, job);
    if (detour) add_variants(plan, detour);
    add_variants(plan, job);
    return FW_OK;
}

/* One backend must take the graph for every target. */
static fw_status attempt_plan(const fw_request *request, const fw_backend *backend, void *context) {
    fw_plan **out = (fw_plan **)context;
    fw_plan_entry entry;
    FW_TRY(fw_cache_find_plan(request, backend, &entry, out));
    if (*out) return FW_OK;

    fw_plan_data plan = {0};
    FW_EACH (target, request->targets) {
        fw_request single = *request;
        single.target = *target;
        fw_status status = add_target(&single, backend, &entry, &plan);
        if (status && request->targets.count == 1) return status;
        if (status) return fw_status_within(status, (fw_location){0}, "for %s", (*target)->name);
    }
    fw_bytes bytes = fw_plan_encode(request->arena, &plan);
    fw_cache_keep_plan(&entry, bytes);
    return fw_plan_from_bytes(bytes.data, bytes.size, out);
}

static fw_status compile(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *options, fw_plan **out) {
    fw_request request;
    FW_TRY(fw_request_start(scratch, graph, options, FW_REQUIRE_TARGETS, &request));
    return fw_request_ask(&request, attempt_plan, (void *)out, &(fw_choice){0});
}

fw_status fw_compile(const fw_graph *graph, const fw_compile_options *options, fw_plan **out) {
    if (!out) return FW_FAIL(FW_INVALID, "fw_compile: `out` is NULL");
    *out = NULL;
    FW_RETURN_GUARDED(scratch, compile(scratch, graph, options, out));
}

/* A form that one backend has implies that backend. */
static fw_status narrow_to_form(fw_request *request, const char *form) {
    const char *owner = fw_backend_with_form(form);
    if (!owner) return FW_FAIL(FW_INVALID, "unknown form \"%s\"; the forms are ir, llvm, ptx, cudnn and json", form);
    if (!strcmp(form, "ptx") && fw_is_plug_in(request->backends.items[0])) return FW_OK;
    for (size_t i = 0; i < request->backends.count; i++)
        if (!strcmp(request->backends.items[i]->name, owner))
            return fw_find_backends(request->arena, owner, &request->backends);
    return FW_FAIL(FW_INVALID, "only the %s backend has the form \"%s\"", owner, form);
}

fw_status fw_emit_stage(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *options, const char *form,
                        char **text) {
    fw_request request;
    FW_TRY(fw_request_start(scratch, graph, options, FW_REQUIRE_TARGET, &request));
    request.options.flags |= FW_NO_ASSEMBLY;
    fw_listing listing = {form, {.arena = scratch}};
    if (strcmp(form, "ir") != 0) {
        FW_TRY(narrow_to_form(&request, form));
        request.listing = &listing;
    }
    fw_choice choice;
    FW_TRY(fw_request_choose(&request, &choice));
    if (!request.listing) return fw_graph_print(choice.job->graph, text);
    fw_job *detour = NULL;
    FW_TRY(fw_request_lower_detour(request, choice.job, &detour));
    *text = fw_hand_over(listing.text.data, listing.text.size);
    return FW_OK;
}

static fw_status run_passes(fw_arena *scratch, fw_graph *graph, const fw_compile_options *options) {
    fw_request request;
    FW_TRY(fw_request_start(scratch, graph, options, FW_ASSUME_TARGET, &request));
    if (request.options.sizes.count) return FW_FAIL(FW_INVALID, "fw_run_passes cannot fix named sizes");
    fw_job *job = NULL;
    FW_TRY(fw_job_start(scratch, graph, &request.options, request.backends.items[0], request.target, &job));
    fw_assign_uids(graph);
    fw_note_typical_sizes(graph);
    job->graph = graph;
    return fw_job_run_passes(job);
}

fw_status fw_run_passes(fw_graph *graph, const fw_compile_options *options) {
    FW_RETURN_GUARDED(scratch, run_passes(scratch, graph, options));
}
