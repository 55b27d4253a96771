#include "lower/cudnn/consult.h"

#include "base/table.h"
#include "lower/cudnn/engine_knobs.h"
#include "lower/cudnn/engine_report.h"
#include "runtime/cudnn/properties.h"
#include "runtime/cudnn/replay.h"

/* The tuner allocates the largest workspace of all its candidates, and would fail if it could not. */
static const int64_t most_workspace_tuned = INT64_C(4) << 30;

typedef struct {
    fw_job *job;
    fw_unit *unit;
    const char *prefix;
    size_t step;
    const fw_cudnn_library *library;
    fw_cudnn_builder builder;
    fw_cudnn_script script;
    fw_size_values sizes; /* every named one, in order */
} consultation;

/* Leaves `library` NULL if there is no GPU to ask about. One that is present needs no cuDNN until the plan is loaded.
 */
static fw_status open_library(consultation *c, fw_arena *scratch) {
    fw_bytes properties = c->job->circumstances.device_properties;
    const fw_device *device = c->job->options.device;
    if (properties.data) {
        FW_TRY(fw_cudnn_open(&c->library));
        fw_status status = fw_cudnn_builder_for(scratch, c->library->api, properties, &c->builder);
        return fw_status_within(status, (fw_location){0}, "%s", c->job->options.device_properties);
    }
    if (!device || device->kind != FW_DEVICE_CUDA) return FW_OK;
    fw_status_free(fw_cudnn_open(&c->library));
    return c->library ? fw_cudnn_builder_on(scratch, c->library->api, device, &c->builder) : FW_OK;
}

/* Those that the tuner will time at, or else the typical ones. */
static fw_size_values sizes_to_ask_at(fw_arena *arena, const fw_job *job) {
    if (job->circumstances.timed_sizes.count) return job->circumstances.timed_sizes;
    return fw_typical_values(arena, job->plan.sizes);
}

static int64_t evaluate(const consultation *c, fw_dim dim) {
    int64_t values[FW_MAX_NAMED_SIZES];
    for (size_t i = 0; i < c->sizes.count; i++) values[i] = c->sizes.items[i].value;
    return fw_size_evaluate(c->job->plan.sizes, dim, values);
}

/* What any heuristic offers, unless one is pinned, but for the first: that is what the untuned call runs. */
static fw_status suggest_configurations(const consultation *c, cudnnBackendDescriptor_t graph,
                                        const fw_cudnn_offers *tried) {
    fw_cudnn_choice choice = c->script.choice;
    if (fw_knob_source_of(c->unit->knobs, FW_CUDNN_HEURISTICS_KNOB) != FW_FROM_PIN)
        choice.heuristics = FW_CUDNN_ASK_ALL;
    fw_cudnn_offers offers;
    FW_TRY(fw_cudnn_find_offers(&c->builder, graph, &choice, &offers));
    const fw_cudnn_offer *first = tried->items;
    while (first->exclusion) first++;
    FW_EACH (offer, offers) {
        const fw_cudnn_configuration *configuration = &offer->traits.configuration;
        if (offer->exclusion || offer->traits.workspace > most_workspace_tuned ||
            fw_cudnn_are_equal(configuration, &first->traits.configuration))
            continue;
        fw_suggest_knobs(c->unit->knobs, "%s", fw_cudnn_configuration_text(c->builder.arena, configuration, c->prefix));
    }
    return FW_OK;
}

static fw_status ask(consultation *c, const fw_step *step) {
    int64_t *sizes = FW_NEW(c->builder.arena, int64_t, step->call.sizes.count);
    for (size_t i = 0; i < step->call.sizes.count; i++) sizes[i] = evaluate(c, step->call.sizes.items[i]);
    cudnnBackendDescriptor_t graph = NULL;
    fw_cudnn_findings findings = {c->library->version_text, c->prefix};
    FW_TRY(fw_cudnn_replay(&c->builder, &c->script, sizes, FW_CUDNN_FIXED_SHAPES, &graph));
    FW_TRY(fw_cudnn_find_offers(&c->builder, graph, &c->script.choice, &findings.offers));
    if (c->job->circumstances.purpose != FW_FOR_SURVEY) return FW_OK;

    FW_TRY(fw_cudnn_list_engines(&c->builder, graph, &findings.engines));
    FW_PUSH(c->job->arena, c->unit->reports, fw_cudnn_report_engines(c->job->arena, c->step, &findings));
    return suggest_configurations(c, graph, &findings.offers);
}

static fw_status consult(consultation *c, fw_arena *scratch, fw_node node) {
    FW_TRY(open_library(c, scratch));
    if (!c->library) return FW_OK;
    const fw_step *step = &FW_LAST(c->job->plan.variants).steps.items[c->step];
    fw_location where = fw_node_at(c->unit->body, node)->location;
    const char *label = fw_node_label(scratch, c->unit->body, node);
    FW_TRY(fw_cudnn_read_script(&step->call, &c->script));
    FW_TRY(fw_status_within(fw_cudnn_check_faults(c->library, c->script.choice.faults), where, "%s", label));

    c->sizes = sizes_to_ask_at(scratch, c->job);
    if (!evaluate(c, step->guard)) return FW_OK;
    if (step->call.sizes.count) label = fw_format(scratch, "%s, at %s", label, fw_sizes_text(scratch, c->sizes));
    return fw_status_within(ask(c, step), where, "%s", label);
}

fw_status fw_cudnn_consult(fw_job *job, fw_unit *unit, fw_node node, const char *prefix) {
    if (job->circumstances.purpose == FW_FOR_TRIAL) return FW_OK; /* it is about to be loaded, which tells the same */
    consultation c = {job, unit, prefix, unit->first_step + unit->step_count - 1};
    fw_arena *scratch = fw_arena_new(job->arena);
    fw_status status = consult(&c, scratch, node);
    fw_arena_free(scratch);
    return status;
}
