#include "lower/ptx/attention/statistics.h"

#include "base/integer.h"

#include <math.h>

_Static_assert(FW_STATISTICS_BYTES == sizeof(float[FW_STATISTICS]), "a stage holds every statistic");

enum { VECTOR = FW_VECTOR_BYTES / sizeof(float) };

/* A stage has an array for each statistic, in the order of fw_column_in_slot, which makes vectors of a thread's own. */
static ptx_address address_of(const fw_flash_kernel *m, kb_value stage, fw_statistic which, fw_dim slot) {
    fw_sizes *sizes = m->kernel->sizes;
    fw_dim position = fw_size_add(sizes, slot, (int64_t)which * m->f->shape->tile_n);
    return fw_shared_address(m->kernel, stage, fw_size_mul(sizes, position, sizeof(float)));
}

kb_value fw_shift_of(kb *k, kb_value lse) { return kb_mul(k, lse, kb_f32(k, -M_LOG2E)); }

fw_row_statistics fw_read_statistics(fw_kernel *kernel, const fw_attention *a, const fw_flash_work *work, fw_dim head,
                                     fw_dim query) {
    kb *k = kernel->k;
    int side = a->is_transposed ? FW_WALKED : FW_OWN;
    const fw_point point = {
        {a->offsets[side].id ? 0 : work->batch, head, fw_size_add(kernel->sizes, work->starts[side], query)}};
    fw_batch *batch = fw_batch_new(kernel, a->statistics, FW_COPY(kernel->arena, fw_point, &point, 1), 1);
    batch->known_inside = 1U << FW_HEAD_AXIS;
    kb_value lse = *fw_batch_values(batch, a->lse);
    kb_value delta = *fw_batch_values(batch, a->delta);
    lse = kb_select(k, kb_eq(k, lse, kb_f32(k, -INFINITY)), kb_f32(k, INFINITY), lse);
    return (fw_row_statistics){{[FW_LSE] = lse, [FW_SHIFT] = fw_shift_of(k, lse), [FW_DELTA] = delta}};
}

/* The loads go before the wait, which then hides them. */
void fw_load_statistics(const fw_flash_kernel *m, const fw_cursor *cursor, const fw_flash_work *work, fw_dim tile) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    int threads = fw_count_statisticians(m->f->a);
    int width = m->f->shape->tile_n;
    int64_t count = fw_divide_up(width, threads);
    fw_dim first = fw_size_mod(sizes, kernel->thread, threads);
    fw_row_statistics *rows = FW_NEW(kernel->arena, fw_row_statistics, count);
    for (int64_t i = 0; i < count; i++) {
        fw_dim column = fw_column_in_slot(sizes, fw_size_add(sizes, first, i * threads));
        rows[i] = fw_read_statistics(kernel, m->f->a, work, work->head, fw_size_mul_add(sizes, tile, width, column));
    }
    fw_wait_empty(kernel, cursor);
    for (int64_t i = 0; i < count; i++) {
        fw_dim slot = fw_size_add(sizes, first, i * threads);
        kb_value words[FW_STATISTICS];
        fw_pack(kernel, FW_F32, rows[i].of, FW_STATISTICS, false, words);
        for (fw_statistic which = FW_LSE; which < FW_STATISTICS; which++)
            ptx_store(k, address_of(m, fw_stage_buffer(kernel, cursor), which, slot), sizeof(float),
                      fw_index(kernel, fw_size_less(sizes, slot, width), KB_PRED), &words[which]);
    }
    ptx_mbarrier_arrive(k, ptx_shared(fw_full_barrier(kernel, cursor), 0), kb_true(k));
    fw_advance(kernel, cursor);
}

kb_value *fw_take_statistic(const fw_consumer *c, kb_value stage, fw_statistic which) {
    fw_kernel *kernel = c->kernel;
    fw_sizes *sizes = kernel->sizes;
    int count = fw_count_values(c->products);
    kb_value *each = FW_NEW(kernel->arena, kb_value, count);
    fw_dim own = fw_size_mul(sizes, fw_size_mod(sizes, fw_disguise_index(kernel, c->m->lane), 4), VECTOR);
    for (int r = 0; r < count; r += FW_THREAD_ROWS * VECTOR) {
        kb_value words[VECTOR];
        ptx_load(kernel->k, address_of(c->m, stage, which, fw_size_add(sizes, own, 2 * (int64_t)r)), FW_VECTOR_BYTES,
                 kb_true(kernel->k), words);
        for (int i = 0; i < FW_THREAD_ROWS * VECTOR; i++)
            each[r + i] = fw_unpack(kernel, FW_F32, words, i / 4 * 2 + i % 2);
    }
    return each;
}

kb_value fw_holds_large_shift(const fw_consumer *c, kb_value stage) {
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    kb_value is_large = kb_number(k, KB_PRED, 0);
    fw_dim lane = fw_disguise_index(kernel, c->m->lane);
    for (int first = 0; first < c->shape->tile_n; first += PTX_WARP) {
        fw_dim slot = fw_size_add(kernel->sizes, lane, first);
        kb_value word;
        ptx_load(k, address_of(c->m, stage, FW_SHIFT, slot), sizeof(float),
                 fw_index(kernel, fw_size_less(kernel->sizes, slot, c->shape->tile_n), KB_PRED), &word);
        is_large = kb_or(k, is_large, fw_is_large_shift(k, fw_unpack(kernel, FW_F32, &word, 0)));
    }
    return ptx_any_lane(k, is_large);
}
