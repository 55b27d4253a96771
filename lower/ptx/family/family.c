#include "lower/ptx/family/family.h"

#include "lower/import.h"
#include "lower/ptx/modules.h"

fw_status fw_task_knob(fw_task *task, const fw_knob *knob, int *value) {
    return task->unit ? fw_choose_knob(task->unit->knobs, knob, value) : FW_OK;
}

void fw_task_withhold(const fw_task *task, const char *pattern, const char *obstacle) {
    if (task->unit) fw_withhold_knobs(task->unit->knobs, pattern, obstacle);
}

fw_status fw_task_knob_unless(fw_task *task, const char *obstacle, const fw_knob *knob, int *value) {
    if (obstacle) fw_task_withhold(task, knob->name, obstacle);
    return obstacle ? FW_OK : fw_task_knob(task, knob, value);
}

const char *fw_task_suffix(const fw_task *task, const char *suffix) {
    if (task->variant && suffix) return fw_format(task->arena, "%s_%s", task->variant, suffix);
    return suffix ? suffix : task->variant;
}

fw_status fw_refusal_of(const fw_expressions *set) {
    return set->refusal ? FW_FAIL(FW_UNSUPPORTED, "%s", set->refusal) : FW_OK;
}

fw_status fw_expect_no_epilogue(const fw_task *task) {
    FW_EACH (output, task->body->outputs)
        if (fw_tensor_producer(task->body, *output).id != task->chief.id)
            return FW_FAIL(FW_UNSUPPORTED, "a %s kernel writes only its own results",
                           fw_op_name(fw_node_op(task->body, task->chief)));
    return FW_OK;
}

int64_t fw_planned(const fw_task *task, fw_dim dim) { return fw_typical(task->sizes, dim); }

double fw_transfer_microseconds(const fw_task *task) {
    return (double)fw_typical(task->body->sizes, fw_count_bytes(task->body)) / task->target->bytes_per_microsecond;
}

static fw_dim in_plan(const fw_task *task, fw_dim dim) {
    return fw_size_import(task->job->plan.sizes, task->sizes, dim);
}

fw_buffer fw_task_scratch(fw_task *task, fw_dim bytes) { return fw_unit_scratch(task->job, in_plan(task, bytes)); }

void fw_task_clear(fw_task *task, fw_buffer buffer, fw_dim bytes, const char *suffix) {
    fw_unit_add_step(task->job, task->unit, FW_STEP_FILL, fw_task_suffix(task, suffix))->fill =
        (fw_fill){buffer, in_plan(task, bytes)};
}

/* The set may be over a copy of the body, which the family has added to. */
static fw_buffer buffer_of(const fw_task *task, const fw_graph *graph, fw_tensor tensor) {
    fw_tensor original = tensor;
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].id == tensor.id) original = task->unit->body->inputs.items[i];
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].id == tensor.id) original = task->unit->body->outputs.items[i];
    return fw_unit_buffer(task->job, task->unit, original);
}

void fw_look_up_buffers(fw_task *task, const fw_expressions *set) {
    FW_EACH (entry, set->sources) {
        fw_source *source = *entry;
        fw_node table = source->is_written ? (fw_node){0} : fw_tensor_producer(set->body, source->tensor);
        if (table.id)
            source->array.buffer = fw_job_table(task->job, set->body, table);
        else if (source->tensor.id)
            source->array.buffer = buffer_of(task, set->body, source->tensor);
        if (!source->list.count) continue;
        fw_buffer *list = FW_NEW(task->arena, fw_buffer, source->list.count);
        for (size_t i = 0; i < source->list.count; i++) list[i] = buffer_of(task, set->body, source->list.items[i]);
        source->array.list = list;
        source->array.list_count = (int)source->list.count;
    }
}

fw_kernel *fw_task_kernel(fw_task *task, const fw_expressions *set, int threads, fw_dim blocks) {
    fw_look_up_buffers(task, set);
    return fw_kernel_new(task->arena, task->target, task->sizes, fw_size_variable_count(task->job->plan.sizes), threads,
                         blocks);
}

fw_status fw_task_launch(fw_task *task, fw_kernel *kernel, const char *suffix) {
    fw_job *job = task->job;
    if (kernel->launch.blocks == 0) return FW_OK;
    fw_step *step = fw_unit_add_step(job, task->unit, FW_STEP_LAUNCH, fw_task_suffix(task, suffix));
    step->launch = fw_import_launch(job->arena, job->plan.sizes, task->sizes, &kernel->launch);
    step->launch.shared_bytes = kb_shared_bytes(kernel->k);
    if (kernel->has_lost_index || step->launch.blocks == FW_NO_SIZE)
        return FW_FAIL(FW_UNSUPPORTED, "its index arithmetic is too long; narrower ranges of the sizes may shorten it");
    if (step->launch.shared_bytes > task->target->shared_bytes)
        return FW_FAIL(FW_INVALID, "%s: with these knobs, it needs %d bytes of shared memory, and %s has %d",
                       step->name, step->launch.shared_bytes, task->target->name, task->target->shared_bytes);
    return fw_add_kernel(job, kernel, step);
}
