#include "lower/ptx/attention/gradients.h"

#include <math.h>

fw_gradients fw_start_gradients(const fw_consumer *c, const fw_flash_work *work) {
    const fw_attention *a = c->a;
    kb *k = c->kernel->k;
    fw_gradients g = {fw_find_thread_rows(c, work), .dropout_factor = kb_f32(k, 1)};
    fw_preload_rows(&g.rows);
    if (a->dropout_factor)
        g.dropout_factor = *fw_batch_values(fw_batch_of_rows(&g.rows, a->lookups), a->dropout_factor);
    if (!a->lse || a->is_transposed) return g;
    for (int row = 0; row < FW_THREAD_ROWS; row++)
        g.statistics[row] = fw_read_statistics(c->kernel, a, work, work->head, g.rows.points[row].at[FW_ROW_AXIS]);
    g.has_large_shift = ptx_any_lane(k, kb_or(k, fw_is_large_shift(k, g.statistics[0].of[FW_SHIFT]),
                                              fw_is_large_shift(k, g.statistics[1].of[FW_SHIFT])));
    return g;
}

fw_probabilities fw_open_probabilities(const fw_gradients *g) {
    const fw_consumer *c = g->rows.c;
    fw_probabilities p = {.has_large_shift = g->has_large_shift};
    if (!fw_streams_statistics(c->a)) return p;
    p.stage = fw_await_stage(c, &c->statistics, 0);
    if (!c->a->is_exact) p.has_large_shift = fw_holds_large_shift(c, p.stage);
    return p;
}

/* For each score. A streamed one is read only when it is needed, which spares registers. */
static const kb_value *statistic(const fw_gradients *g, const fw_probabilities *p, fw_statistic which) {
    const fw_consumer *c = g->rows.c;
    if (p->stage.ref) return fw_take_statistic(c, p->stage, which);
    kb_value *each = FW_NEW(c->kernel->arena, kb_value, fw_count_values(c->products));
    for (int r = 0; r < fw_count_values(c->products); r++) each[r] = g->statistics[fw_row_of_register(r)].of[which];
    return each;
}

static void exponentiate_accurately(const fw_gradients *g, fw_probabilities *p) {
    kb *k = g->rows.c->kernel->k;
    const kb_value *lses = statistic(g, p, FW_LSE);
    for (int r = 0; r < fw_count_values(g->rows.c->products); r++)
        p->values[r] = fw_accurate_exponential(k, ptx_subtract_rounded(k, p->values[r], lses[r]));
}

/* A score whose shift is large rounds as it did for the lse. Each decides for itself, so that no result depends on the
 * rows beside it. */
static void exponentiate_quickly(const fw_gradients *g, fw_probabilities *p) {
    const fw_consumer *c = g->rows.c;
    kb *k = c->kernel->k;
    int count = fw_count_values(c->products);
    double factor = c->a->factor ? (float)c->a->factor->constant.real : 1;
    kb_value slope = kb_f32(k, factor * M_LOG2E);
    kb_variable *exponents = fw_hold_scores(&g->rows, p->values);
    KB_IF (k, p->has_large_shift) {
        const kb_value *lses = statistic(g, p, FW_LSE);
        for (int r = 0; r < count; r++) {
            kb_value shift = fw_shift_of(k, lses[r]);
            kb_value difference = ptx_subtract_rounded(k, kb_mul(k, p->values[r], kb_f32(k, factor)), lses[r]);
            kb_set(k, exponents[r],
                   kb_select(k, fw_is_large_shift(k, shift), kb_mul(k, difference, kb_f32(k, M_LOG2E)),
                             kb_mul_add(k, p->values[r], slope, shift)));
        }
        kb_else(k);
        const kb_value *shifts = statistic(g, p, FW_SHIFT);
        for (int r = 0; r < count; r++) kb_set(k, exponents[r], kb_mul_add(k, p->values[r], slope, shifts[r]));
    }
    for (int r = 0; r < count; r++) p->values[r] = fw_power_of_two(k, kb_get(k, exponents[r]));
}

static kb_value *differentiate(const fw_gradients *g, fw_batch *batch, const fw_probabilities *p, kb_value *products) {
    kb *k = batch->kernel->k;
    const fw_attention *a = g->rows.c->a;
    fw_drop_out(&g->rows, batch, products);
    const kb_value *deltas = a->has_softmax ? statistic(g, p, FW_DELTA) : NULL;
    for (int r = 0; r < batch->count; r++) {
        products[r] = kb_mul(k, products[r], g->dropout_factor);
        if (deltas) products[r] = kb_mul(k, p->values[r], kb_sub(k, products[r], deltas[r]));
    }
    fw_batch_bind(batch, a->score_gradient, products);
    return FW_COPY(batch->kernel->arena, kb_value, fw_batch_values(batch, a->biased_gradient), batch->count);
}

/* Whatever a hidden score has led to, NaN included, gives way to zero. Most tiles hide nothing, and pass this by. */
static kb_value *hide(const fw_gradients *g, const fw_flash_step *step, const fw_batch *batch, kb_value *weights) {
    fw_kernel *kernel = batch->kernel;
    kb *k = kernel->k;
    if (step->hides_scores == 0) return weights;
    kb_variable *held = fw_hold_scores(&g->rows, weights);
    KB_IF (k, fw_index(kernel, step->hides_scores, KB_PRED)) {
        const kb_value *is_seen = fw_find_seen_scores(&g->rows, step);
        for (int r = 0; r < batch->count; r++) kb_set(k, held[r], kb_select(k, is_seen[r], weights[r], kb_f32(k, 0)));
    }
    return fw_get_variables(kernel, held, batch->count);
}

static void add_to_bias_gradient(const fw_gradients *g, const fw_batch *batch, const kb_value *gradients) {
    fw_kernel *kernel = batch->kernel;
    fw_sizes *sizes = kernel->sizes;
    const fw_flash *f = g->rows.c->m->f;
    const fw_type *bias = fw_type_of(f->a->graph, fw_named_operand(f->a->graph, f->a->node, "bias"));
    fw_dim strides[FW_MAX_RANK];
    fw_row_major_strides(sizes, bias, strides);
    for (int r = 0; r < batch->count; r++) {
        const fw_dim *at = batch->points[r].at;
        const fw_subscript index =
            fw_broadcast_index(bias, &(fw_subscript){{at[0], at[1], at[2], at[3]}}, FW_ATTENTION_RANK);
        fw_dim is_live = fw_size_mul(sizes, fw_size_less(sizes, at[FW_ROW_AXIS], g->rows.work.lengths[FW_OWN]),
                                     fw_size_less(sizes, at[FW_KEY_AXIS], g->rows.work.lengths[FW_WALKED]));
        ptx_address address =
            fw_element_address(kernel, &f->bias_gradient, fw_whole_offset_of(sizes, strides, &index, bias->rank));
        ptx_atomic(kernel->k, "add", address, fw_index(kernel, is_live, KB_PRED), gradients[r]);
    }
}

void fw_find_probabilities(const fw_gradients *g, const fw_flash_step *step, fw_batch *batch, kb_value *products,
                           fw_probabilities *p) {
    const fw_consumer *c = g->rows.c;
    const fw_attention *a = c->a;
    fw_batch_bind(batch, a->product, products);
    p->values = FW_COPY(c->kernel->arena, kb_value, fw_batch_values(batch, a->score), batch->count);
    if (a->has_softmax) (a->is_exact ? exponentiate_accurately : exponentiate_quickly)(g, p);
    if (a->gradients & FW_DV) p->values = hide(g, step, batch, p->values);
}

void fw_weigh_gradients(const fw_gradients *g, const fw_flash_step *step, fw_batch *batch, fw_probabilities p,
                        kb_value *products, kb_value *words[2]) {
    const fw_consumer *c = g->rows.c;
    const fw_attention *a = c->a;
    kb_value *weights[2] = {p.values, p.values};
    if (a->results->takes_gradients) weights[0] = hide(g, step, batch, differentiate(g, batch, &p, products));
    if (a->gradients & FW_DV) fw_drop_out(&g->rows, batch, p.values);
    if (c->m->f->bias_gradient.type) add_to_bias_gradient(g, batch, weights[0]);
    for (int i = 0; i < a->result_count; i++) words[i] = fw_pack_weights(c, weights[i]);
    if (fw_streams_statistics(a)) fw_release_stage(c->m, &c->statistics, true);
}
