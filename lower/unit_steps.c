/* What fusewright/backend.h offers a backend that cannot reach inside a job. Nothing that it is given is trusted. */
#include "ir/mutate.h"
#include "lower/backend.h"

#include <string.h>

enum { MOST_THREADS = 1024 };

const char *fw_job_target(const fw_job *job) { return job && job->target ? job->target->name : NULL; }
uint64_t fw_job_flags(const fw_job *job) { return job ? job->options.flags : 0; }
const char *fw_unit_name(const fw_unit *unit) { return unit ? unit->name : NULL; }
fw_graph *fw_unit_body(const fw_unit *unit) { return unit ? unit->body : NULL; }

int64_t fw_dim_typical(const fw_graph *graph, fw_dim dim) {
    return graph && fw_size_is_valid(graph->sizes, dim) ? fw_typical(graph->sizes, dim) : 0;
}

static fw_status refuse(fw_arena *scratch, const fw_graph *graph, fw_node node, const char *reason) {
    if (!graph || !reason) return FW_FAIL(FW_INVALID, "fw_refuse_node: an argument is NULL");
    FW_TRY(fw_expect_node(graph, node, "fw_refuse_node"));
    return FW_FAIL_AT(FW_UNSUPPORTED, fw_node_at(graph, node)->location, "%s: %s", fw_node_label(scratch, graph, node),
                      reason);
}

fw_status fw_refuse_node(const fw_graph *graph, fw_node node, const char *reason) {
    FW_RETURN_GUARDED(scratch, refuse(scratch, graph, node, reason));
}

static fw_status expect_current(const fw_job *job, const fw_unit *unit, const void *argument, const char *function) {
    if (!job || !unit || !argument) return FW_FAIL(FW_INVALID, "%s: an argument is NULL", function);
    if (unit->is_being_lowered && job->units.count && unit == FW_LAST(job->units)) return FW_OK;
    return FW_FAIL(FW_INVALID, "%s: %s is not the unit that is being lowered", function, unit->name);
}

static fw_status expect_size(const fw_unit *unit, fw_dim size, const char *what) {
    if (fw_size_is_valid(unit->body->sizes, size)) return FW_OK;
    return FW_FAIL(FW_INVALID, "%s: %s is no size expression of its body", unit->name, what);
}

static fw_status declare_knob(const fw_job *job, fw_unit *unit, const fw_knob *knob, int *value) {
    FW_TRY(expect_current(job, unit, knob && knob->name && knob->summary ? value : NULL, "fw_unit_knob"));
    if (*value < knob->least || *value > knob->most || knob->step < 0)
        return FW_FAIL(FW_INVALID, "%s: the knob %s has a negative step, or a value outside its range", unit->name,
                       knob->name);
    return fw_choose_knob(unit->knobs, knob, value);
}

fw_status fw_unit_knob(fw_job *job, fw_unit *unit, const fw_knob *knob, int *value) {
    FW_RETURN_GUARDED(scratch, declare_knob(job, unit, knob, value));
}

static fw_status suggest(fw_arena *scratch, const fw_job *job, fw_unit *unit, const char *setting) {
    FW_TRY(expect_current(job, unit, setting, "fw_unit_suggest"));
    FW_TRY(fw_parse_pins(scratch, setting, &(fw_pins){0}));
    fw_suggest_knobs(unit->knobs, "%s", setting);
    return FW_OK;
}

fw_status fw_unit_suggest(fw_job *job, fw_unit *unit, const char *setting) {
    FW_RETURN_GUARDED(scratch, suggest(scratch, job, unit, setting));
}

static fw_status add_workspace(fw_job *job, fw_unit *unit, fw_dim bytes, uint32_t *number) {
    FW_TRY(expect_current(job, unit, number, "fw_unit_workspace"));
    FW_TRY(expect_size(unit, bytes, "the size of its workspace"));
    FW_PUSH(job->arena, unit->workspaces, fw_unit_scratch(job, bytes));
    *number = (uint32_t)unit->workspaces.count;
    return FW_OK;
}

fw_status fw_unit_workspace(fw_job *job, fw_unit *unit, fw_dim bytes, uint32_t *number) {
    FW_RETURN_GUARDED(scratch, add_workspace(job, unit, bytes, number));
}

static fw_status take_argument(fw_job *job, const fw_unit *unit, fw_kernel_argument given, fw_argument *out) {
    if (given.tensor.id) {
        const fw_tensor_data *tensor = fw_find_tensor(unit->body, given.tensor);
        if (!tensor || !(tensor->is_output || tensor->kind == FW_TENSOR_INPUT || tensor->kind == FW_TENSOR_SCALAR))
            return FW_FAIL(FW_INVALID, "%s: a kernel is given a tensor that is no input or output", unit->name);
        *out = (fw_argument){tensor->kind == FW_TENSOR_SCALAR ? FW_ARGUMENT_SCALAR : FW_ARGUMENT_POINTER,
                             fw_unit_buffer(job, unit, given.tensor)};
    } else if (given.workspace) {
        if (given.workspace > unit->workspaces.count)
            return FW_FAIL(FW_INVALID, "%s has no workspace %u", unit->name, given.workspace);
        *out = (fw_argument){FW_ARGUMENT_POINTER, unit->workspaces.items[given.workspace - 1]};
    } else {
        FW_TRY(expect_size(unit, given.size, "a kernel's argument"));
        *out = (fw_argument){FW_ARGUMENT_SIZE, .size = given.size};
    }
    return FW_OK;
}

static int add_module(fw_job *job, const fw_kernel_launch *given) {
    FW_EACH (known, job->plan.modules)
        if (!strcmp(known->ptx, given->ptx)) return (int)(known - job->plan.modules.items);
    size_t size = given->cubin ? given->cubin_size : 0;
    FW_PUSH(job->arena, job->plan.modules,
            (fw_module){fw_copy_string(job->arena, given->ptx), {FW_COPY(job->arena, char, given->cubin, size), size}});
    if (fw_job_wants(job, "ptx")) fw_text_add(&job->listing->text, given->ptx);
    return (int)job->plan.modules.count - 1;
}

static fw_status check_launch(const fw_job *job, const fw_unit *unit, const fw_kernel_launch *given) {
    if (!given->ptx || !given->entry || (given->argument_count && !given->arguments))
        return FW_FAIL(FW_INVALID, "%s: a launch's PTX, entry or arguments are NULL", unit->name);
    if (given->threads < 1 || given->threads > MOST_THREADS || given->shared_bytes < 0 ||
        given->shared_bytes > job->target->shared_bytes || given->argument_count > FW_MAX_KERNEL_ARGUMENTS)
        return FW_FAIL(FW_INVALID,
                       "%s: a launch has 1 to %d threads, and at most %d bytes of shared memory and %d arguments",
                       unit->name, MOST_THREADS, job->target->shared_bytes, FW_MAX_KERNEL_ARGUMENTS);
    return expect_size(unit, given->blocks, "the number of blocks");
}

static fw_status add_launch(fw_job *job, fw_unit *unit, const fw_kernel_launch *theirs) {
    fw_kernel_launch given;
    FW_TRY(expect_current(job, unit, theirs, "fw_unit_launch"));
    FW_TRY(fw_copy_sized(&given, sizeof given, theirs, "fw_kernel_launch"));
    FW_TRY(check_launch(job, unit, &given));
    fw_launch launch = {add_module(job, &given),
                        fw_copy_string(job->arena, given.entry),
                        given.blocks,
                        given.threads,
                        given.shared_bytes,
                        .cluster = 1};
    for (size_t i = 0; i < given.argument_count; i++) {
        FW_PUSH(job->arena, launch.arguments, (fw_argument){0});
        FW_TRY(take_argument(job, unit, given.arguments[i], &FW_LAST(launch.arguments)));
    }
    const char *suffix = unit->step_count ? fw_format(job->arena, "%zu", unit->step_count + 1) : NULL;
    fw_unit_add_step(job, unit, FW_STEP_LAUNCH, suffix)->launch = launch;
    job->plan.is_repeatable &= !given.may_vary;
    if (given.method) unit->method = fw_copy_string(job->arena, given.method);
    return FW_OK;
}

fw_status fw_unit_launch(fw_job *job, fw_unit *unit, const fw_kernel_launch *launch) {
    FW_RETURN_GUARDED(scratch, add_launch(job, unit, launch));
}
