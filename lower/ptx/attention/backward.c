/* The consumers of a kernel for gradients whose tiles hold all the features. */
#include "lower/ptx/attention/dq.h"
#include "lower/ptx/attention/gradients.h"
#include "lower/ptx/attention/results.h"

static bool is_summed(const fw_attention *a, int source) {
    return a->results[0].source == source || (a->result_count > 1 && a->results[1].source == source);
}

static fw_mma_operand await_summed(const fw_consumer *c, int result) {
    int source = c->a->results[result].source;
    return fw_await_source(c, source, fw_summed_tile(c->a, c->shape, source));
}

/* Before any product of the step, since those along the features read the same tiles. */
static void clear_dead_keys(const fw_consumer *c, const fw_flash_work *work, const fw_flash_step *step) {
    if (step->has_dead_keys == 0) return;
    KB_IF (c->kernel->k, fw_index(c->kernel, step->has_dead_keys, KB_PRED)) {
        for (int i = 0; i < c->a->result_count; i++) {
            const fw_mma_operand summed = await_summed(c, i);
            fw_clear_dead_keys(c, work, step->tile, 0, c->a->results[i].source, &summed);
        }
    }
}

/* NULL if the kernel has no such product. A walked tile that no sum reads is then done with. */
static kb_value *await_product(const fw_consumer *c, int index) {
    const fw_attention *a = c->a;
    int later = a->product_count - 1 - index;
    kb_value *values = later < 0 ? NULL : fw_mma_result_ahead_of(c->kernel, &c->products[index], later);
    for (int i = 0; i < 2 && later == 0; i++)
        if (!is_summed(a, a->walked[i])) fw_release_source(c, a->walked[i]);
    return values;
}

/* The walk for one member. */
typedef struct {
    const fw_consumer *c;
    const fw_flash_work *work;
    fw_gradients gradients;
    fw_mma_operand own[2];
    fw_dq_part dq;
} pass;

/* Takes the products along the features. Gives the tiles of the walked sources, and each result's packed weights. */
static void weigh(const pass *p, fw_dim number, fw_mma_operand walked[2], kb_value *words[2]) {
    const fw_consumer *c = p->c;
    const fw_attention *a = c->a;
    fw_kernel *kernel = c->kernel;
    const fw_flash_step step = fw_step_of(kernel, c->m->f, p->work, number);
    clear_dead_keys(c, p->work, &step);
    for (int i = 0; i < 2; i++)
        walked[i] = fw_await_source(c, a->walked[i], fw_scoring_tile(a, c->shape, a->walked[i]));
    fw_take_turn(c);
    for (int i = 0; i < a->product_count; i++) {
        fw_mma_operand own = p->own[i];
        ptx_pin(kernel->k, &own.tile.base, 1); /* or LLVM hoists its descriptors, for which there are no registers */
        fw_mma_clear(kernel, &c->products[i], true);
        fw_mma_launch(kernel, &c->products[i], &own, &walked[i], kb_number(kernel->k, KB_PRED, 0));
    }
    fw_pass_turn(c);
    const fw_gradients *g = &p->gradients;
    fw_batch *batch = fw_open_scores(&g->rows, &step);
    fw_probabilities probabilities = fw_open_probabilities(g);
    fw_find_probabilities(g, &step, batch, await_product(c, 0), &probabilities);
    fw_weigh_gradients(g, &step, batch, probabilities, await_product(c, 1), words);
}

/* The product for dq trails by a step. So no consumer waits for another's weights, and the atomics are issued while the
 * other sums are still being taken. */
static void take_step(const pass *p, fw_dim number, bool adds_earlier_dq) {
    const fw_consumer *c = p->c;
    const fw_attention *a = c->a;
    fw_mma_operand walked[2];
    kb_value *words[2] = {0};
    weigh(p, number, walked, words);
    fw_take_turn(c);
    if (adds_earlier_dq) fw_launch_dq(&p->dq);
    if (a->dq) fw_write_score_gradients(c, words[0]);
    for (int i = 0; i < a->result_count; i++) {
        int source = a->results[i].source;
        fw_mma_operand summed = fw_summed_tile(a, c->shape, source);
        summed.tile.base = walked[source == a->walked[1]].tile.base;
        fw_launch_sums(c, i, words[i], &summed, true);
    }
    fw_pass_turn(c);
    if (a->dq) fw_share_score_gradients(c);
    if (adds_earlier_dq) fw_add_dq(&p->dq, fw_size_sub(c->kernel->sizes, number, 1), a->result_count);
    for (int i = 0; i < a->result_count; i++) fw_await_sums(c, i);
    for (int i = 0; i < a->result_count; i++) fw_release_source(c, a->results[i].source);
}

static void walk_with_dq(pass *p) {
    fw_kernel *kernel = p->c->kernel;
    p->dq = fw_start_dq_part(p->c, p->work, p->own);
    take_step(p, 0, false);
    FW_COUNT_TO(counter, kernel, 0, fw_size_sub(kernel->sizes, p->work->steps, 1)) {
        take_step(p, fw_size_add(kernel->sizes, fw_bind_below(kernel, counter, p->work->steps), 1), true);
    }
    fw_launch_dq(&p->dq);
    fw_dim last =
        fw_bind_below(kernel, fw_index(kernel, fw_size_sub(kernel->sizes, p->work->steps, 1), KB_I32), p->work->steps);
    fw_add_dq(&p->dq, last, 0);
    fw_end_dq_part(&p->dq);
}

static void walk(pass *p) {
    const fw_consumer *c = p->c;
    const fw_attention *a = c->a;
    for (int i = 0; i < a->product_count; i++) p->own[i] = fw_take_own_rows(c, p->work, a->products[i][FW_OWN]);
    if (a->dq) {
        walk_with_dq(p);
    } else {
        FW_COUNT_TO(counter, c->kernel, 0, p->work->steps) {
            take_step(p, fw_bind_below(c->kernel, counter, p->work->steps), false);
        }
    }
    for (int i = 0; i < a->product_count; i++) fw_drop_own_rows(c, a->products[i][FW_OWN]);
}

static void consume(void *context, const fw_flash_work *work) {
    const fw_consumer *c = context;
    fw_kernel *kernel = c->kernel;
    for (int i = 0; i < c->a->result_count; i++) fw_mma_clear(kernel, &c->sums[i], false);
    FW_COUNT_TO(counter, kernel, 0, fw_members_together(c->a)) {
        const fw_flash_work member = fw_work_of_member(kernel, c->m->f, work, counter);
        KB_IF (kernel->k, fw_index(kernel, member.steps, KB_PRED)) {
            walk(&(pass){c, &member, fw_start_gradients(c, &member)});
        }
    }
    const fw_thread_rows rows = fw_find_thread_rows(c, work);
    for (int i = 0; i < c->a->result_count; i++) fw_finish_rows(&rows, i, 0, fw_mma_values(kernel, &c->sums[i]), NULL);
}

void fw_consume_backward(const fw_flash_kernel *m) {
    fw_run_consumer(m, FW_NEW(m->kernel->arena, fw_consumer, 1), consume);
}
