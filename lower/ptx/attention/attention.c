/* The attention family: one persistent kernel, and the small launches before and after it. */
#include "base/integer.h"
#include "lower/ptx/attention/results.h"
#include "lower/ptx/attention/roles.h"
#include "lower/ptx/attention/survey.h"

typedef struct {
    fw_attention a;
    fw_flash_shape shape;
} flash_plan;

/* Of the average sequence. */
static fw_dim count_rows(const fw_task *task, const fw_attention *a) {
    fw_dim sequences = a->offsets[FW_QUERIES].id ? fw_size_max(task->sizes, a->scores.dims[FW_BATCH_AXIS], 1) : 1;
    return fw_size_ceil_div(task->sizes, a->o.dims[FW_ROW_AXIS], sequences);
}

static fw_status analyse(fw_task *task) {
    flash_plan *plan = task->analysis = FW_NEW(task->arena, flash_plan, 1);
    FW_TRY(fw_read_attention(task, &plan->a));
    FW_TRY(fw_choose_flash_shape(task, &plan->a, fw_planned(task, count_rows(task, &plan->a)), &plan->shape));
    task->microseconds = plan->shape.microseconds;
    return FW_OK;
}

static const char *describe(const fw_flash *f) {
    static const char *const engines[] = {"wgmma", "mma.sync", "plain arithmetic, the general way for f32"};
    static const char *const loaders[] = {"TMA", "cp.async", "cp.async", "computing each element (the general way)"};
    const fw_attention *a = f->a;
    fw_text text = {.arena = f->task->job->arena};
    fw_text_printf(&text, "flash attention in %dx%d tiles by %s", f->shape->tile_m, f->shape->tile_n,
                   engines[a->engine]);
    for (int source = 0; source < FW_SOURCES; source++) {
        const fw_attention_source *s = &a->sources[source];
        fw_text_printf(&text, "%s %c by %s%s%s", source ? "," : ";", "QKV"[source], s->page_size ? "paged " : "",
                       loaders[s->feed.loader], s->is_turned_over ? " and transposed in shared memory" : "");
    }
    if (a->pack > 1) fw_text_printf(&text, "; %d heads share each tile", a->pack);
    if (a->mask) fw_text_add(&text, "; a survey of the mask lists the tiles to walk");
    if (a->promotes) fw_text_add(&text, "; each step's sums are added in f32");
    if (!fw_dim_is_number(f->grid.splits))
        fw_text_add(&text, "; keys split as the sizes call for");
    else if (f->grid.splits > 1)
        fw_text_printf(&text, "; keys split %d ways and merged by a second launch", (int)f->grid.splits);
    return fw_text_string(&text);
}

static fw_status tabulate_sequences(fw_flash *f) {
    const fw_attention *a = f->a;
    for (int side = 0; side < 2; side++) {
        if (!a->offsets[side].id) continue;
        fw_dim rows = fw_type_of(a->graph, fw_node_input(a->graph, a->node, (size_t)side))->dims[FW_ROW_AXIS];
        FW_TRY(fw_tabulate_groups(f->task, a->offsets[side], rows, side ? 0 : fw_cluster_rows(a, f->shape),
                                  side ? "keys" : "queries", &f->sequences[side]));
    }
    return FW_OK;
}

/* A table of sequences brings a counter that is zero already. */
static void prepare_queue(fw_flash *f) {
    f->has_queue = f->shape->queue && fw_most_pieces(f) < INT32_MAX / 2;
    const fw_array *counter = &f->sequences[!f->a->offsets[FW_QUERIES].id].counter;
    if (!f->has_queue) return;
    f->counter = counter->type ? counter->buffer : fw_task_scratch(f->task, sizeof(int32_t));
    if (!counter->type) fw_task_fill(f->task, f->counter, sizeof(int32_t), 0);
}

static fw_status emit_plan(fw_task *task, const flash_plan *plan) {
    const fw_attention *a = &plan->a;
    fw_flash f = {task, a, &plan->shape, fw_flash_grid_of(task, a, &plan->shape)};
    const char *method = task->unit->method = describe(&f);
    if (f.grid.items == 0) return FW_OK;
    for (const fw_expressions *const *set = (const fw_expressions *[]){a->masking, a->lookups, a->results, NULL}; *set;
         set++)
        fw_look_up_buffers(task, *set);
    for (int source = 0; source < FW_SOURCES; source++) fw_look_up_buffers(task, a->sources[source].operand.set);
    FW_TRY(tabulate_sequences(&f));
    prepare_queue(&f);
    if (a->mask) FW_TRY(fw_survey_mask(&f));
    fw_reserve_parts(&f);
    task->unit->method = method; /* it gets the registers of the main launch alone */
    FW_TRY(fw_emit_flash_kernel(&f));
    method = task->unit->method;
    FW_TRY(fw_merge_parts(&f));
    task->unit->method = method;
    return FW_OK;
}

static fw_status emit_variant(fw_task *task, const flash_plan *plan, fw_dim guard, const char *when) {
    fw_task_begin_variant(task, guard, when);
    FW_TRY(emit_plan(task, plan));
    FW_LAST(task->unit->variants).method = task->unit->method;
    return FW_OK;
}

/* Where the number of rows is named, the few that one warpgroup holds get a kernel of their own, as decoding needs. */
static fw_status emit(fw_task *task) {
    enum { MANY_ROWS = 4096 };
    const flash_plan *typical = task->analysis;
    fw_sizes *sizes = task->sizes;
    fw_dim rows = count_rows(task, &typical->a);
    int few = FW_WARPGROUP_ROWS / fw_most_packed_heads(&typical->a);
    fw_dim has_many = fw_size_less(sizes, few, rows);
    if (fw_dim_is_number(has_many) || fw_has_pinned_knob(task->unit->knobs)) return emit_plan(task, typical);

    bool typically_many = fw_planned(task, has_many);
    flash_plan *other = FW_COPY(task->arena, flash_plan, typical, 1);
    fw_task trial = *task;
    trial.unit = NULL;
    FW_TRY(fw_choose_flash_shape(
        &trial, &other->a, typically_many ? few : fw_lesser(fw_size_most(sizes, rows), MANY_ROWS), &other->shape));
    const char *method = NULL;
    for (int many = 0; many < 2; many++) {
        bool is_typical = many == typically_many;
        task->variant = is_typical ? NULL : many ? "long" : "short";
        FW_TRY(emit_variant(task, is_typical ? typical : other, many ? has_many : fw_size_sub(sizes, 1, has_many),
                            fw_format(task->job->arena, "rows %s %d", many ? ">" : "<=", few)));
        if (is_typical) method = task->unit->method;
    }
    task->unit->method = method;
    return FW_OK;
}

const fw_family fw_attention_family = {FW_OP_ATTENTION, analyse, emit};
