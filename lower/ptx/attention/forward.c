/* The consumers of a forward kernel whose tiles hold all the features. */
#include "lower/ptx/attention/results.h"

typedef struct {
    fw_consumer base;
    fw_softmax softmax;
    fw_mma_operand queries;
    kb_variable *totals; /* of promoted sums */

    /* The step whose weights wait for their values */
    kb_variable *words, *rescales;
    kb_variable tile, has_dead_keys;
    bool may_have_dead_keys;
} consumer;

/* The first product */

static void launch_scores(const consumer *self, bool takes_turn) {
    const fw_consumer *c = &self->base;
    const fw_mma_operand keys = fw_await_source(c, FW_KEYS, fw_scoring_tile(c->a, c->shape, FW_KEYS));
    if (takes_turn) fw_take_turn(c);
    fw_mma_clear(c->kernel, c->products, true);
    fw_mma_launch(c->kernel, c->products, &self->queries, &keys, kb_number(c->kernel->k, KB_PRED, 0));
}

static const kb_value *await_scores(const fw_consumer *c, int later) {
    const kb_value *products = fw_mma_result_ahead_of(c->kernel, c->products, later);
    fw_release_source(c, FW_KEYS);
    return products;
}

/* The second product */

/* Readies a step's weights, and the sums that they will add to. No second product may be in flight. */
static void stage_weights(consumer *self, const fw_flash_step *step, const fw_weights *weights, bool is_first) {
    const fw_consumer *c = &self->base;
    kb *k = c->kernel->k;
    kb_set(k, self->tile, fw_index(c->kernel, step->tile, KB_I32));
    kb_set(k, self->has_dead_keys, fw_index(c->kernel, step->has_dead_keys, KB_PRED));
    self->may_have_dead_keys |= step->has_dead_keys != 0;
    for (int row = 0; row < FW_THREAD_ROWS; row++) kb_set(k, self->rescales[row], weights->rescales[row]);
    const kb_value *words = fw_pack_weights(c, weights->values);
    for (int i = 0; i < fw_weight_words(c->a, c->shape); i++) kb_set(k, self->words[i], words[i]);
    if (!is_first && c->a->has_softmax && !c->a->promotes) fw_rescale_sums(c, weights->rescales);
}

static fw_mma_operand await_values(const fw_consumer *c) {
    return fw_await_source(c, FW_VALUES, fw_summed_tile(c->a, c->shape, FW_VALUES));
}

static void clear_dead_values(const consumer *self) {
    const fw_consumer *c = &self->base;
    kb *k = c->kernel->k;
    if (!self->may_have_dead_keys) return;
    KB_IF (k, kb_get(k, self->has_dead_keys)) {
        const fw_mma_operand values = await_values(c);
        fw_clear_dead_keys(c, &self->softmax.rows.work,
                           fw_bind_below(c->kernel, kb_get(k, self->tile), c->m->f->grid.key_tiles), 0, FW_VALUES,
                           &values);
    }
}

static void launch_sums(const consumer *self) {
    const fw_consumer *c = &self->base;
    const fw_mma_operand values = await_values(c);
    fw_launch_sums(c, 0, fw_get_variables(c->kernel, self->words, fw_weight_words(c->a, c->shape)), &values,
                   !c->a->promotes);
}

static void await_sums(const consumer *self) {
    const fw_consumer *c = &self->base;
    kb *k = c->kernel->k;
    fw_await_sums(c, 0);
    fw_release_source(c, FW_VALUES);
    if (!c->a->promotes) return;
    const kb_value *sums = fw_mma_values(c->kernel, c->sums);
    const kb_value *rescales = fw_get_variables(c->kernel, self->rescales, FW_THREAD_ROWS);
    for (int r = 0; r < fw_count_values(c->sums); r++)
        kb_set(k, self->totals[r], kb_mul_add(k, kb_get(k, self->totals[r]), rescales[fw_row_of_register(r)], sums[r]));
}

static void add_values(const consumer *self) {
    clear_dead_values(self);
    launch_sums(self);
    await_sums(self);
}

/* The walk along the keys */

static void weigh_step(consumer *self, fw_dim number, bool is_first) {
    const fw_consumer *c = &self->base;
    const fw_flash_step step = fw_step_of(c->kernel, c->m->f, &self->softmax.rows.work, number);
    launch_scores(self, !is_first);
    fw_batch *batch = fw_open_scores(&self->softmax.rows, &step);
    const kb_value *products = await_scores(c, 0);
    if (!is_first) fw_pass_turn(c);
    const fw_weights weights = fw_weigh(&self->softmax, &step, batch, products);
    stage_weights(self, &step, &weights, is_first);
}

/* ptxas would put the wait for the second product ahead of the exponentials that are meant to hide it. So a branch
 * comes between them: a wait that passes at once, for a parity that depends on the totals, since those are never
 * negative. */
static void hold_back_wait(const consumer *self) {
    const fw_consumer *c = &self->base;
    kb *k = c->kernel->k;
    const fw_cursor *cursor = &c->cursors[FW_VALUES];
    if (!c->a->has_softmax) return;
    const kb_value *totals = fw_get_variables(c->kernel, self->softmax.totals, FW_THREAD_ROWS);
    kb_value flip = kb_convert(k, kb_with(k, kb_lt, kb_add(k, totals[0], totals[1]), 0), KB_I32);
    kb_value parity = kb_xor(k, kb_get(k, cursor->phase), flip);
    ptx_mbarrier_wait(k, fw_full_barrier(c->kernel, cursor), parity);
}

/* The tensor cores multiply the step before by its values while this step's softmax is taken. */
static void overlap_step(consumer *self, fw_dim number) {
    const fw_consumer *c = &self->base;
    const fw_flash_step step = fw_step_of(c->kernel, c->m->f, &self->softmax.rows.work, number);
    clear_dead_values(self);
    launch_scores(self, true);
    launch_sums(self);
    fw_pass_turn(c);
    fw_batch *batch = fw_open_scores(&self->softmax.rows, &step);
    const fw_weights weights = fw_weigh(&self->softmax, &step, batch, await_scores(c, 1));
    hold_back_wait(self);
    await_sums(self);
    /* They are packed into the registers that were in flight. */
    ptx_pin(c->kernel->k, weights.values, (size_t)batch->count);
    stage_weights(self, &step, &weights, false);
}

static void walk_keys(consumer *self, const fw_flash_work *work) {
    const fw_consumer *c = &self->base;
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    self->words = fw_new_variables(kernel, fw_weight_words(c->a, c->shape), kb_undefined(k, KB_I32));
    self->rescales = fw_new_variables(kernel, FW_THREAD_ROWS, kb_undefined(k, KB_F32));
    self->tile = kb_variable_new(k, kb_undefined(k, KB_I32));
    self->has_dead_keys = kb_variable_new(k, kb_undefined(k, KB_PRED));
    self->queries = fw_take_own_rows(c, work, FW_QUERIES);
    if (c->shape->overlap) weigh_step(self, 0, true);
    FW_COUNT_TO(counter, kernel, c->shape->overlap, work->steps) {
        fw_dim number = fw_bind_below(kernel, counter, work->steps);
        if (c->shape->overlap) {
            overlap_step(self, number);
            continue;
        }
        weigh_step(self, number, false);
        add_values(self);
    }
    fw_drop_own_rows(c, FW_QUERIES);
    if (c->shape->overlap) add_values(self);
}

static void consume(void *context, const fw_flash_work *work) {
    consumer *self = context;
    const fw_consumer *c = &self->base;
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    int count = fw_count_values(c->sums);
    self->softmax = fw_start_softmax(c, work);
    self->totals = c->a->promotes ? fw_new_variables(kernel, count, kb_real(k, KB_F32, 0)) : c->sums->accumulators;
    fw_mma_clear(kernel, c->sums, c->a->promotes);
    KB_IF (k, fw_index(kernel, work->steps, KB_PRED)) {
        walk_keys(self, work);
    }
    fw_row_totals totals[FW_THREAD_ROWS];
    fw_end_softmax(&self->softmax, totals);
    fw_finish_rows(&self->softmax.rows, 0, 0, fw_get_variables(kernel, self->totals, count), totals);
}

void fw_consume_forward(const fw_flash_kernel *m) {
    fw_run_consumer(m, &FW_NEW(m->kernel->arena, consumer, 1)->base, consume);
}
