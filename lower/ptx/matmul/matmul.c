/* The matmul family: one persistent kernel for every product, and the launches round it. */
#include "lower/ptx/matmul/matmul.h"

#include "lower/ptx/expression/space.h"
#include "lower/ptx/family/sweep.h"
#include "lower/ptx/matmul/roles.h"
#include "lower/ptx/matmul/stencil.h"

#include <math.h>

/* Otherwise only wgmma does. */
static bool lanes_read_stages(const fw_product *product) {
    bool reads = product->engine != FW_MMA_WARPGROUP;
    for (const fw_term *term = product->terms; term < product->terms + product->term_count; term++) {
        reads |= term->scale_block != 0;
        FW_EACH (feed, term->feeds) reads |= feed->operand->is_evaluated;
    }
    return reads;
}

static void set_up(fw_matmul_kernel *m) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_matmul_shape *shape = m->shape;
    fw_start_schedule(kernel, &m->schedule);
    m->warp = fw_uniform_warp(kernel);
    m->lane = fw_size_mod(sizes, kernel->thread, PTX_WARP);
    unsigned loaders = fw_loaders_of(m->product);
    const fw_readers readers = {shape->team_threads / PTX_WARP, shape->cluster[0] + shape->cluster[1] - 1,
                                loaders & FW_BY_STORES || (loaders & FW_BY_COPIES && lanes_read_stages(m->product))};
    m->ring = fw_ring_new(kernel, shape->stages, shape->stage_bytes, fw_count_arrivals(loaders), readers);
    for (int i = 0; i < m->product->term_count; i++) {
        const fw_feeds *feeds = &m->product->terms[i].feeds;
        m->loaders[i] = FW_NEW(kernel->arena, fw_feed_loader, feeds->count);
        for (size_t j = 0; j < feeds->count; j++)
            m->loaders[i][j] = fw_start_loader(kernel, shape, &feeds->items[j], m->schedule.place);
    }
    if (shape->queue && m->schedule.first.type == KB_I32) {
        int warps = PTX_WARPGROUP / PTX_WARP;
        m->queue = fw_queue_new(kernel, m->schedule.groups.counter.buffer,
                                shape->consumers * warps + (fw_produces_alone(m->product) ? 1 : warps));
    }
    if (shape->cluster_k > 1) m->sums_barrier = fw_make_barriers(kernel, 1, 1);
    fw_prefetch_inputs(m);
    const fw_team block = fw_whole_block(kernel);
    if (fw_cluster_size(shape) > 1)
        ptx_sync_cluster(k);
    else
        fw_sync_team(kernel, &block);
}

static void look_up_operands(fw_task *task, const fw_product *product) {
    for (const fw_term *term = product->terms; term < product->terms + product->term_count; term++) {
        for (int i = 0; i <= product->count; i++) fw_look_up_buffers(task, term->a[i].set);
        for (int i = 0; i < 2 * product->count; i++)
            if (term->scales[i / 2][i % 2].set) fw_look_up_buffers(task, term->scales[i / 2][i % 2].set);
    }
}

static fw_status emit_kernel(fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    fw_matmul_kernel *m = FW_NEW(task->arena, fw_matmul_kernel, 1);
    *m = (fw_matmul_kernel){task, .product = product, .shape = shape};
    FW_TRY(fw_plan_schedule(task, product, shape, &m->schedule));
    if (m->schedule.work == 0) return FW_OK;
    look_up_operands(task, product);
    fw_kernel *kernel = m->kernel = fw_task_kernel(task, product->epilogue, (1 + shape->consumers) * PTX_WARPGROUP,
                                                   fw_size_mul(task->sizes, m->schedule.work, fw_cluster_size(shape)));
    kb *k = kernel->k;
    kernel->launch.cluster = fw_cluster_size(shape);
    kernel->launch.is_persistent = shape->cluster_k == 1;
    kernel->least_blocks = 1;
    set_up(m);
    fw_await_inputs(kernel);
    KB_IF (k, fw_index(kernel, fw_size_less(task->sizes, m->warp, PTX_WARPGROUP / PTX_WARP), KB_PRED)) {
        if (shape->producer_registers) ptx_set_register_count(k, shape->producer_registers, false);
        fw_run_producers(m);
        kb_else(k);
        if (shape->producer_registers) ptx_set_register_count(k, shape->consumer_registers, true);
        fw_run_consumers(m);
    }
    FW_TRY(fw_task_launch(task, kernel, NULL));
    return fw_finish_parts(task, &m->parts);
}

fw_status fw_plan_matmul(fw_task *task, fw_expressions *epilogue, fw_matmul_plan *out) {
    FW_TRY(fw_find_product(task, epilogue, &out->product));
    if (out->product.grouping) FW_TRY(fw_check_offsets(task, out->product.offsets));
    return fw_choose_matmul_shape(task, &out->product, &out->shape);
}

fw_status fw_emit_matmul(fw_task *task, fw_matmul_plan *matmul) {
    fw_expressions *finish =
        matmul->shape.splits > 1 ? fw_split_product(task, &matmul->product, matmul->shape.splits) : NULL;
    FW_TRY(emit_kernel(task, &matmul->product, &matmul->shape));
    if (!finish) return FW_OK;
    fw_sweep sweep;
    FW_TRY(fw_plan_sweep(task, finish, 0, false, &sweep));
    return fw_emit_sweep(task, &sweep, "sum");
}

static void describe_operand(fw_text *text, const fw_term *term, const fw_operand *operand) {
    const char *way = fw_loader_name(FW_LOAD_BY_WORDS);
    FW_EACH (feed, term->feeds)
        if (feed->operand == operand && feed->loader != FW_LOAD_BY_WORDS)
            way = feed->windowed ? "im2col TMA" : fw_loader_name(feed->loader);
    fw_text_printf(text, "%s by %s", operand->side ? ", B" : "; A", way);
    if (operand->is_evaluated)
        fw_text_printf(text, " and %s in registers", fw_gathers_statistics(term) ? "normalised" : "computed");
}

const char *fw_describe_matmul(fw_arena *arena, const fw_matmul_plan *matmul) {
    static const char *const engines[] = {"wgmma", "mma.sync",
                                          "plain arithmetic, the general way for types that tensor cores do not take"};
    const fw_product *product = &matmul->product;
    const fw_matmul_shape *shape = &matmul->shape;
    fw_text text = {.arena = arena};
    fw_text_add(&text, product->grouping ? "grouped matmul" : "matmul");
    if (product->count > 1) fw_text_printf(&text, " of %d products", product->count);
    if (product->term_count > 1) fw_text_printf(&text, " summing %d products", product->term_count);
    fw_text_printf(&text, " in %dx%dx%d%s tiles by %s", shape->tile[0], shape->tile[1], shape->depth,
                   product->is_swapped ? " transposed" : "", engines[product->engine]);
    describe_operand(&text, product->terms, product->terms->a);
    describe_operand(&text, product->terms, product->terms->b);
    if (product->terms->scale_block) fw_text_add(&text, "; scaled after each step");
    if (shape->halo) fw_text_printf(&text, "; %d taps share each tile of A", product->terms->sum.shifts);
    if (product->terms->sum.is_phased) fw_text_add(&text, "; each phase of the stride takes its own taps");
    if (product->reductions) fw_text_add(&text, "; reductions in the epilogue");
    if (shape->cluster_k > 1) fw_text_printf(&text, "; K split %d ways within a cluster", shape->cluster_k);
    if (shape->splits > 1) fw_text_printf(&text, "; K split %d ways and summed by a second launch", shape->splits);
    return fw_text_string(&text);
}

static fw_status analyse_matmul(fw_task *task) {
    fw_expressions *set = fw_expressions_new(task->arena, task->sizes, task->body);
    set->product_type = fw_product_anchor_type(task);
    fw_space_add_roots(fw_space_new(set));
    fw_finish_expressions(set, NULL, task->is_strict);
    fw_check_overwrites(set);
    FW_TRY(fw_refusal_of(set));
    if (!fw_has_products(set)) { /* no output needs any element of one */
        task->family = &fw_sweep_family;
        return task->family->analyse(task);
    }
    fw_matmul_plan *matmul = task->analysis = FW_NEW(task->arena, fw_matmul_plan, 1);
    FW_TRY(fw_plan_matmul(task, set, matmul));
    task->microseconds = matmul->shape.microseconds;
    return FW_OK;
}

/* Infinite if the family refuses. No knob is declared. */
static double time_of(fw_task trial, fw_status (*analyse_as)(fw_task *)) {
    trial.unit = NULL;
    fw_status status = analyse_as(&trial);
    double microseconds = status ? INFINITY : trial.microseconds;
    fw_status_free(status);
    return microseconds;
}

static fw_status analyse(fw_task *task) {
    if (!fw_may_be_stencil(task) || time_of(*task, fw_stencil_family.analyse) >= time_of(*task, analyse_matmul))
        return analyse_matmul(task);
    task->family = &fw_stencil_family;
    return task->family->analyse(task);
}

static fw_status emit(fw_task *task) {
    task->unit->method = fw_describe_matmul(task->job->arena, task->analysis);
    return fw_emit_matmul(task, task->analysis);
}

static double predict(fw_task *task) {
    const fw_matmul_plan *matmul = task->analysis;
    fw_matmul_shape shape = matmul->shape;
    shape.stages = 0; /* the model ranks shapes with all the stages that fit */
    fw_derive_shape(task, &matmul->product, &shape);
    return fw_model_matmul(task, &matmul->product, &shape);
}

const fw_family fw_matmul_family = {FW_OP_MATMUL, analyse, emit, predict};
