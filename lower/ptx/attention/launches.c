#include "lower/ptx/attention/launches.h"

#include "lower/ptx/attention/dq.h"
#include "lower/ptx/attention/results.h"
#include "lower/ptx/attention/survey.h"

static const char *describe(const fw_flash *f) {
    static const char *const engines[] = {"wgmma", "mma.sync", "plain arithmetic, the general way for f32"};
    static const char *const preparations[] = {"", " and transposed in shared memory",
                                               " and converted in shared memory"};
    static const char *const names[FW_SOURCES] = {"Q", "K", "V", "dO"};
    const fw_attention *a = f->a;
    fw_text text = {.arena = f->task->job->arena};
    fw_text_printf(&text, "%s%s in %dx%d tiles by %s", a->gradients ? fw_kernel_label(a) : "flash attention",
                   a->dq                 ? ", dv and dq"
                   : a->result_count > 1 ? " and dv"
                                         : "",
                   f->shape->tile_m, f->shape->tile_n, engines[a->engine]);
    for (int source = 0; source < FW_SOURCES; source++) {
        const fw_attention_source *s = &a->sources[source];
        if (s->is_used)
            fw_text_printf(&text, "%s %s by %s%s%s", source ? "," : ";", names[source], s->page_size ? "paged " : "",
                           fw_loader_name(s->feed.loader), preparations[s->preparation]);
    }
    if (a->is_wide) fw_text_add(&text, "; features in chunks, and weights through the workspace");
    if (a->pack > 1) fw_text_printf(&text, "; %d heads share each tile", a->pack);
    if (a->mask) fw_text_add(&text, "; a survey of the mask lists the tiles to walk");
    if (a->dq) fw_text_add(&text, "; dq is added up by atomics");
    if (a->promotes) fw_text_add(&text, "; each step's sums are added in f32");
    if (!fw_dim_is_number(f->grid.splits))
        fw_text_add(&text, "; split as the sizes call for");
    else if (f->grid.splits > 1)
        fw_text_printf(&text, "; split %d ways and merged by a second launch", (int)f->grid.splits);
    return fw_text_string(&text);
}

static void look_up_buffers(fw_task *task, const fw_attention *a) {
    fw_look_up_buffers(task, a->masking);
    fw_look_up_buffers(task, a->lookups);
    if (a->statistics) fw_look_up_buffers(task, a->statistics);
    for (int i = 0; i < a->result_count; i++) fw_look_up_buffers(task, a->results[i].set);
    for (int source = 0; source < FW_SOURCES; source++)
        if (a->sources[source].is_used) fw_look_up_buffers(task, a->sources[source].operand.set);
}

static fw_status tabulate_sequences(fw_flash *f) {
    const fw_attention *a = f->a;
    for (int side = FW_OWN; side <= FW_WALKED; side++) {
        if (!a->offsets[side].id) continue;
        fw_dim rows = fw_source_shape(a, a->products[0][side])->dims[FW_ROW_AXIS];
        FW_TRY(fw_tabulate_groups(f->task, a->offsets[side], rows, side == FW_OWN ? fw_cluster_rows(a, f->shape) : 0,
                                  side == FW_OWN ? "tiles" : "spans", &f->sequences[side]));
    }
    return FW_OK;
}

/* A table of sequences brings a counter that is zero already. */
static void prepare_queue(fw_flash *f) {
    f->has_queue = f->shape->queue && fw_most_pieces(f) < INT32_MAX / 2;
    const fw_global *counter = &f->sequences[f->a->offsets[FW_OWN].id ? FW_OWN : FW_WALKED].counter;
    if (!f->has_queue) return;
    f->counter = counter->type ? counter->buffer : fw_task_scratch(f->task, sizeof(int32_t));
    if (!counter->type) fw_task_clear(f->task, f->counter, sizeof(int32_t), "clear_queue");
}

static fw_status emit_walks(fw_flash *f) {
    const fw_attention *a = f->a;
    look_up_buffers(f->task, a);
    FW_TRY(tabulate_sequences(f));
    prepare_queue(f);
    if (a->mask) FW_TRY(fw_survey_mask(f));
    if (a->is_wide) fw_reserve_weights(f);
    fw_reserve_parts(f);
    FW_TRY(fw_emit_flash_kernel(f));
    return fw_merge_parts(f);
}

fw_status fw_emit_attention(fw_task *task, const fw_attention *a, const fw_flash_shape *shape,
                            const fw_global *bias_gradient) {
    fw_flash f = {task, a, shape, fw_flash_grid_of(task, a, shape)};
    task->unit->method = describe(&f);
    if (bias_gradient) f.bias_gradient = *bias_gradient;
    if (a->dq) fw_start_dq_sums(&f);
    if (f.grid.items != 0) FW_TRY(emit_walks(&f));
    return a->dq ? fw_store_dq_sums(&f) : FW_OK;
}
