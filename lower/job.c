#include "lower/job.h"

#include "lower/memory.h"
#include "lower/registry.h"
#include "passes/isolate.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_ACTIVITY = 128 };

static fw_status ask_cost_model(const fw_job *job, fw_graph *body, double *microseconds) {
    const fw_unit_facts facts = {body,
                                 (double)fw_typical(body->sizes, fw_count_flops(body)),
                                 (double)fw_typical(body->sizes, fw_count_bytes(body)),
                                 *microseconds,
                                 job->target->flops_per_microsecond,
                                 job->target->bytes_per_microsecond};
    fw_status status = FW_OK;
    FW_CALL_OUT(status, job->cost_model->estimate(&facts, microseconds));
    return fw_status_within(status, (fw_location){0}, "the cost model %s", job->cost_model->name);
}

static fw_status ask_backend(void *self, fw_graph *body, double *microseconds) {
    fw_job *job = self;
    fw_status status = FW_OK;
    if (fw_is_plug_in(job->backend))
        FW_CALL_OUT(status, job->backend->estimate(job, body, microseconds));
    else
        status = job->backend->estimate(job, body, microseconds);
    if (!status && job->cost_model) status = ask_cost_model(job, body, microseconds);
    if (status || (*microseconds >= 0 && isfinite(*microseconds))) return status;
    return FW_FAIL(FW_INVALID, "%s estimates a time of %g us",
                   job->cost_model ? job->cost_model->name : job->backend->name, *microseconds);
}

fw_status fw_job_start(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                       const fw_backend *backend, const fw_target *target, fw_job **out) {
    fw_job *job = FW_NEW(arena, fw_job, 1);
    *job = (fw_job){arena, backend, target, *options};
    FW_TRY(fw_graph_clone(arena, graph, options->sizes, &job->graph));
    FW_TRY(fw_verify_ir(arena, job->graph));
    job->passes = FW_NEW(arena, fw_pass_context, 1);
    *job->passes = (fw_pass_context){.arena = arena,
                                     .is_strict = options->flags & FW_STRICT,
                                     .checks_each_pass = options->flags & FW_CHECK_PASSES,
                                     .words = {backend->pipeline, options->fusion},
                                     .estimate = backend->estimate ? ask_backend : NULL,
                                     .time = fw_time_graphs,
                                     .backend = job,
                                     .backend_name = backend->name};
    FW_TRY(fw_find_cost_model(arena, options->cost_model, &job->cost_model));
    job->plan = (fw_plan_data){job->graph->name, backend->name, .is_repeatable = true, .sizes = job->graph->sizes,
                               .compiler_version = FW_VERSION};
    *out = job;
    return FW_OK;
}

fw_status fw_job_run_passes(fw_job *job) {
    fw_job_announce(job, "running the passes of the %s backend", job->backend->name);
    job->passes->after_pass = job->options.after_pass;
    job->passes->after_pass_context = job->options.after_pass_context;
    fw_status status = fw_run_pipeline(job->passes, job->graph, job->options.passes ? job->options.passes : "default");
    job->passes->after_pass = NULL;
    return status;
}

/* Sizes are written out, and tensors by position, so that the key depends on no handle and no tensor's name. */
static void describe_tensor(fw_text *key, const fw_graph *graph, const fw_tensor_data *tensor) {
    fw_text_printf(key, " %d%s", tensor->kind, fw_type_text(key->arena, graph->sizes, &tensor->type));
    if (tensor->kind == FW_TENSOR_LITERAL) fw_text_printf(key, "%" PRIx64, tensor->literal.integer);
    if (tensor->producer.id && !tensor->is_output) return;
    fw_text_printf(key, "%s@%zu<%u",
                   fw_size_list_text(key->arena, graph->sizes, tensor->strides, (size_t)tensor->type.rank),
                   tensor->alignment, tensor->overwrites.id);
}

static void describe_graph(fw_text *key, const fw_graph *graph) {
    for (uint32_t id = 1; id < graph->tensors.count; id++) describe_tensor(key, graph, graph->tensors.items[id]);
    FW_EACH_NODE (node, graph) {
        const fw_node_data *data = fw_node_at(graph, node);
        fw_text_printf(key, "\n%s", fw_op_name(data->op));
        FW_EACH (input, data->inputs) fw_text_printf(key, " %u", input->id);
        FW_EACH (attr, data->attrs) {
            if (attr->kind == FW_ATTR_INT) fw_size_print(key, graph->sizes, attr->as.integer);
            if (attr->kind == FW_ATTR_INTS)
                fw_text_add(key, fw_size_list_text(key->arena, graph->sizes, attr->as.integers, attr->count));
            if (attr->kind == FW_ATTR_REAL) fw_text_printf(key, "%" PRIx64, attr->as.integer);
            if (attr->kind == FW_ATTR_FLAG) fw_text_printf(key, "%d", attr->as.flag);
            if (attr->kind == FW_ATTR_TEXT) fw_text_add(key, attr->as.text);
            if (attr->kind == FW_ATTR_REGION) describe_graph(key, attr->as.region);
            fw_text_add(key, ";");
        }
    }
    FW_EACH (output, graph->outputs) fw_text_printf(key, " %u", output->id);
}

/* A setting that suits one range may not even fit another. */
static void describe_sizes(fw_text *key, const fw_sizes *sizes) {
    const char *body = fw_copy_string(key->arena, key->data);
    for (size_t i = 0; i < fw_size_variable_count(sizes); i++) {
        const fw_size_variable *size = fw_size_variable_at(sizes, i);
        if (size->least != size->most && strstr(body, size->name))
            fw_text_printf(key, "\n%s, %" PRId64, fw_size_range_text(key->arena, size), fw_typical(sizes, size->value));
    }
}

/* Taken from a fresh copy of the body, whose ids follow from its structure alone. */
static fw_status make_key(fw_job *job, fw_unit *unit) {
    fw_arena *scratch = fw_arena_new(job->arena);
    fw_graph *body = NULL;
    FW_TRY(fw_graph_clone(scratch, unit->body, (fw_size_values){0}, &body));
    fw_text key = {.arena = scratch};
    fw_text_printf(&key, "%s %s %d", job->backend->name, job->target ? job->target->name : "",
                   (job->options.flags & FW_STRICT ? 1 : 0) + (job->options.flags & FW_DETERMINISTIC ? 2 : 0));
    describe_graph(&key, body);
    describe_sizes(&key, body->sizes);
    unit->key = fw_format(job->arena, "%016" PRIx64, fw_hash(key.data, key.size));
    fw_arena_free(scratch);
    return FW_OK;
}

/* After the op that decides how the unit runs: its first that is neither pointwise, a view nor a source. */
static const char *name_unit(fw_job *job, const fw_graph *body) {
    fw_op chief = fw_node_op(body, body->last);
    FW_EACH_NODE_REVERSED (node, body) {
        fw_op op = fw_node_op(body, node);
        if (!fw_op_has(op, FW_POINTWISE | FW_VIEW) && fw_node_inputs(body, node).count && !fw_op_has(chief, FW_PRODUCT))
            chief = op;
    }
    return fw_format(job->arena, "%s_%zu", fw_op_name(chief), job->units.count);
}

/* The built-in backends use the builder functions, and must not take a lack of memory in one for a reason to refuse. */
static fw_status run_backend(fw_job *job, fw_unit *unit) {
    if (!fw_is_plug_in(job->backend)) FW_RETURN_GUARDED(scratch, (fw_guard_take_all(), job->backend->lower(job, unit)));
    fw_status status = FW_OK;
    FW_CALL_OUT(status, job->backend->lower(job, unit));
    FW_TRY(status);
    FW_TRY(fw_graph_status(unit->body));
    if (!unit->method) unit->method = "as the backend's own kernels";
    return unit->step_count ? FW_OK
                            : FW_FAIL(FW_INVALID, "the %s backend gave %s no step", job->backend->name, unit->name);
}

static fw_status finish(fw_job *job) {
    fw_status status = FW_OK;
    if (!job->backend->finish) return FW_OK;
    FW_CALL_OUT(status, job->backend->finish(job));
    return status;
}

static fw_status lower_unit(fw_job *job, fw_node node, fw_pins *pins) {
    fw_unit *unit = FW_NEW(job->arena, fw_unit, 1);
    fw_tensors inputs = {0};
    unit->node = node;
    unit->body =
        fw_graph_extract(job->arena, job->graph, (fw_nodes){&node, 1}, fw_node_results(job->graph, node), &inputs);
    FW_TRY(make_key(job, unit));
    unit->name = name_unit(job, unit->body);
    unit->first_step = FW_LAST(job->plan.variants).steps.count;
    unit->knobs = FW_NEW(job->arena, fw_knobs, 1);
    *unit->knobs = (fw_knobs){job->arena, unit->name, pins};
    const char *tuned = fw_tuning_setting(job->tuning, unit->key);
    if (tuned) FW_TRY(fw_parse_pins(job->arena, tuned, &unit->knobs->tuned));
    FW_PUSH(job->arena, job->units, unit);

    fw_job_announce(job, "lowering %s", unit->name);
    fw_memory_begin_unit(job, unit, inputs);
    unit->is_being_lowered = true;
    FW_TRY(run_backend(job, unit));
    unit->is_being_lowered = false;
    fw_memory_end_unit(job, unit);
    return FW_OK;
}

fw_status fw_job_lower(fw_job *job) {
    fw_pins *pins = FW_NEW(job->arena, fw_pins, 1);
    FW_TRY(fw_parse_pins(job->arena, job->options.knobs, pins));
    /* Whatever the pipeline was, no input may be overwritten while it is still needed. */
    FW_TRY(fw_run_pipeline(job->passes, job->graph, "order-writes"));
    FW_PUSH(job->arena, job->plan.variants, (fw_variant){job->target, .guard = 1});
    fw_memory_new(job);
    FW_EACH_NODE (node, job->graph)
        if (!fw_embed_constant(job, node)) FW_TRY(lower_unit(job, node, pins));
    FW_EACH (pin, *pins)
        if (!pin->is_used)
            return FW_FAIL(FW_INVALID, "no kernel%s%s has a knob named %s%s%s; `explain` lists them",
                           pin->unit ? " named " : "", pin->unit ? pin->unit : "", pin->name,
                           pin->obstacle ? ", since " : "", pin->obstacle ? pin->obstacle : "");
    return finish(job);
}

fw_status fw_isolate_unit(fw_arena *arena, const fw_job *job, const fw_unit *unit, fw_graph **out) {
    FW_TRY(fw_isolate(arena, unit->body, out));
    if (fw_node_op(job->graph, unit->node) == FW_OP_FUSION) fw_fuse_all(arena, *out);
    return fw_graph_status(*out);
}

int64_t fw_whole_graph_bytes(const fw_job *job) {
    int64_t inherited = job->circumstances.whole_graph_bytes;
    return inherited ? inherited : fw_typical(job->graph->sizes, fw_count_bytes(job->graph));
}

fw_circumstances fw_trial_circumstances(const fw_job *job) {
    fw_circumstances circumstances = job->circumstances;
    circumstances.purpose = FW_FOR_TRIAL;
    circumstances.timed_sizes = (fw_size_values){0};
    circumstances.whole_graph_bytes = fw_whole_graph_bytes(job);
    return circumstances;
}

fw_unit_variant *fw_unit_begin_variant(fw_job *job, fw_unit *unit, fw_dim guard, const char *when) {
    FW_PUSH(job->arena, unit->variants,
            (fw_unit_variant){guard, when, .first_step = unit->first_step + unit->step_count});
    return &FW_LAST(unit->variants);
}

fw_step *fw_unit_add_step(fw_job *job, fw_unit *unit, fw_step_kind kind, const char *suffix) {
    fw_step step = {kind, suffix ? fw_format(job->arena, "%s_%s", unit->name, suffix) : unit->name, .guard = 1};
    bool is_first = !unit->step_count++;
    if (unit->variants.count) {
        step.guard = FW_LAST(unit->variants).guard;
        is_first = !FW_LAST(unit->variants).step_count++;
    }
    if (is_first) {
        step.flops = fw_count_flops(unit->body);
        step.bytes = fw_count_bytes(unit->body);
    }
    fw_variant *variant = &FW_LAST(job->plan.variants);
    FW_PUSH(job->arena, variant->steps, step);
    return &FW_LAST(variant->steps);
}

void fw_job_announce(const fw_job *job, const char *format, ...) {
    if (!job->options.progress) return;
    char activity[LONGEST_ACTIVITY];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(activity, sizeof activity, format, arguments);
    va_end(arguments);
    job->options.progress(job->options.progress_context, activity);
}

bool fw_job_wants(const fw_job *job, const char *form) { return job->listing && !strcmp(job->listing->form, form); }
