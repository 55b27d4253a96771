#include "lower/ptx/attention/gradients.h"

#include <math.h>

fw_row_statistics fw_read_statistics(fw_kernel *kernel, const fw_attention *a, const fw_flash_work *work, fw_dim head,
                                     fw_dim query) {
    kb *k = kernel->k;
    int side = a->is_transposed ? FW_WALKED : FW_OWN;
    const fw_point point = {
        {a->offsets[side].id ? 0 : work->batch, head, fw_size_add(kernel->sizes, work->starts[side], query)}};
    fw_batch *batch = fw_batch_new(kernel, a->statistics, FW_COPY(kernel->arena, fw_point, &point, 1), 1);
    batch->known_inside = 1U << FW_HEAD_AXIS;
    fw_row_statistics row = {*fw_batch_values(batch, a->lse)};
    row.delta = *fw_batch_values(batch, a->delta);
    row.lse = kb_select(k, kb_eq(k, row.lse, kb_f32(k, -INFINITY)), kb_f32(k, INFINITY), row.lse);
    return row;
}

fw_gradients fw_start_gradients(const fw_consumer *c, const fw_flash_work *work) {
    const fw_attention *a = c->a;
    fw_gradients g = {fw_find_thread_rows(c, work), .dropout_factor = kb_f32(c->kernel->k, 1)};
    fw_preload_rows(&g.rows);
    for (int row = 0; row < FW_THREAD_ROWS && a->lse && !a->is_transposed; row++)
        g.statistics[row] = fw_read_statistics(c->kernel, a, work, work->head, g.rows.points[row].at[FW_ROW_AXIS]);
    if (a->dropout_factor)
        g.dropout_factor = *fw_batch_values(fw_batch_of_rows(&g.rows, a->lookups), a->dropout_factor);
    return g;
}

/* For each score. Those of a thread's two neighbouring columns lie in one vector of the stage. */
static const fw_row_statistics *statistics_of_scores(const fw_gradients *g) {
    const fw_consumer *c = g->rows.c;
    fw_kernel *kernel = c->kernel;
    int count = fw_count_values(c->products);
    fw_row_statistics *each = FW_NEW(kernel->arena, fw_row_statistics, count);
    for (int r = 0; r < count; r++) each[r] = g->statistics[fw_row_of_register(r)];
    if (!fw_streams_statistics(c->a)) return each;
    const fw_point *own = fw_layout_points(kernel->arena, kernel->sizes, &c->products->layout, &c->team, NULL);
    kb_value stage = fw_await_stage(c, &c->statistics, 0);
    for (int r = 0; r < count; r += 2 * FW_THREAD_ROWS) {
        kb_value words[4];
        ptx_address pair =
            fw_shared_address(kernel, stage, fw_size_mul(kernel->sizes, own[r].at[FW_COLUMN], FW_STATISTICS_BYTES));
        ptx_load(kernel->k, pair, 2 * FW_STATISTICS_BYTES, kb_true(kernel->k), words);
        for (int i = 0; i < 2 * FW_THREAD_ROWS; i++) {
            each[r + i].lse = fw_unpack(kernel, FW_F32, words, 2 * (i % 2));
            each[r + i].delta = fw_unpack(kernel, FW_F32, words, 2 * (i % 2) + 1);
        }
    }
    return each;
}

/* The difference comes first, since an lse may be too large to take to another base. */
static kb_value probability(const fw_gradients *g, kb_value score, kb_value lse) {
    kb *k = g->rows.c->kernel->k;
    kb_value exponent = ptx_subtract_rounded(k, score, lse);
    return g->rows.c->a->is_exact ? fw_accurate_exponential(k, exponent)
                                  : fw_power_of_two(k, kb_mul(k, exponent, kb_f32(k, M_LOG2E)));
}

static kb_value *differentiate(const fw_gradients *g, fw_batch *batch, const kb_value *weights, kb_value *products,
                               const fw_row_statistics *statistics) {
    kb *k = batch->kernel->k;
    const fw_attention *a = g->rows.c->a;
    fw_drop_out(&g->rows, batch, products);
    for (int r = 0; r < batch->count; r++) {
        products[r] = kb_mul(k, products[r], g->dropout_factor);
        if (a->has_softmax) products[r] = kb_mul(k, weights[r], kb_sub(k, products[r], statistics[r].delta));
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
        const kb_value *is_seen = fw_find_seen_scores(&g->rows, batch);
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

fw_probabilities fw_find_probabilities(const fw_gradients *g, const fw_flash_step *step, fw_batch *batch,
                                       kb_value *products) {
    const fw_consumer *c = g->rows.c;
    const fw_attention *a = c->a;
    fw_probabilities p = {.statistics = statistics_of_scores(g)};
    fw_batch_bind(batch, a->product, products);
    p.values = FW_COPY(c->kernel->arena, kb_value, fw_batch_values(batch, a->score), batch->count);
    for (int r = 0; r < batch->count && a->has_softmax; r++)
        p.values[r] = probability(g, p.values[r], p.statistics[r].lse);
    if (a->gradients & FW_DV) p.values = hide(g, step, batch, p.values);
    return p;
}

void fw_weigh_gradients(const fw_gradients *g, const fw_flash_step *step, fw_batch *batch, fw_probabilities p,
                        kb_value *products, kb_value *words[2]) {
    const fw_consumer *c = g->rows.c;
    const fw_attention *a = c->a;
    kb_value *weights[2] = {p.values, p.values};
    if (a->results->takes_gradients)
        weights[0] = hide(g, step, batch, differentiate(g, batch, p.values, products, p.statistics));
    if (a->gradients & FW_DV) fw_drop_out(&g->rows, batch, p.values);
    if (c->m->f->bias_gradient.type) add_to_bias_gradient(g, batch, weights[0]);
    for (int i = 0; i < a->result_count; i++) words[i] = fw_pack_weights(c, weights[i]);
    if (fw_streams_statistics(a)) fw_release_stage(c->m, &c->statistics, 1, true);
}
