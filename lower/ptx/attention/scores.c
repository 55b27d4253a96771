#include "lower/ptx/attention/scores.h"

kb_value fw_is_large_shift(kb *k, kb_value shift) {
    enum { LARGEST_FUSED_SHIFT = 1024 };
    return kb_gt(k, kb_abs(k, shift), kb_f32(k, LARGEST_FUSED_SHIFT));
}

kb_value fw_power_of_two(kb *k, kb_value x) { return ptx_approximate(k, "ex2.approx.ftz.f32", x); }
kb_value fw_accurate_exponential(kb *k, kb_value x) { return kb_libdevice(k, "exp", &x, 1); }

fw_thread_rows fw_find_thread_rows(const fw_consumer *c, const fw_flash_work *work) {
    fw_kernel *kernel = c->kernel;
    fw_sizes *sizes = kernel->sizes;
    int pack = c->a->pack;
    fw_thread_rows rows = {c, *work};
    const fw_point *own = fw_layout_points(kernel->arena, sizes, &c->products->layout, &c->team, NULL);
    for (ptrdiff_t row = 0; row < FW_THREAD_ROWS; row++) {
        fw_dim packed = fw_size_mul_add(sizes, c->team.number, FW_WARPGROUP_ROWS, own[2 * row].at[FW_ROW]);
        if (pack > 1) packed = fw_settle_index(kernel, packed);
        rows.points[row] = (fw_point){{work->batch, fw_size_add(sizes, work->head, fw_size_mod(sizes, packed, pack)),
                                       fw_size_add(sizes, work->own_row, fw_size_div(sizes, packed, pack))}};
    }
    return rows;
}

static fw_batch *batch_at(fw_kernel *kernel, const fw_expressions *set, const fw_point *points, int count) {
    fw_batch *batch = fw_batch_new(kernel, set, FW_COPY(kernel->arena, fw_point, points, count), count);
    batch->known_inside = 1U << FW_HEAD_AXIS;
    return batch;
}

fw_batch *fw_batch_of_rows(const fw_thread_rows *rows, const fw_expressions *set) {
    return batch_at(rows->c->kernel, set, rows->points, FW_THREAD_ROWS);
}

void fw_preload_rows(const fw_thread_rows *rows) {
    fw_issue_loads(fw_batch_of_rows(rows, rows->c->a->scoring), 1U << FW_KEY_AXIS);
}

static fw_batch *batch_of_tile(const fw_thread_rows *rows, const fw_expressions *set, fw_dim tile) {
    const fw_consumer *c = rows->c;
    fw_kernel *kernel = c->kernel;
    fw_point *points = fw_layout_points(kernel->arena, kernel->sizes, &c->products->layout, &c->team, NULL);
    for (int r = 0; r < fw_count_values(c->products); r++) {
        fw_dim key = fw_size_mul_add(kernel->sizes, tile, c->shape->tile_n, points[r].at[FW_COLUMN]);
        points[r] = rows->points[fw_row_of_register(r)];
        points[r].at[FW_KEY_AXIS] = key;
    }
    return batch_at(kernel, set, points, fw_count_values(c->products));
}

fw_batch *fw_open_scores(const fw_thread_rows *rows, const fw_flash_step *step) {
    fw_batch *batch = batch_of_tile(rows, rows->c->a->scoring, step->tile);
    fw_issue_loads(batch, 0);
    return batch;
}

fw_dim fw_disguise_index(fw_kernel *kernel, fw_dim index) {
    if (fw_dim_is_number(index)) return index;
    kb_value value = fw_index(kernel, index, fw_index_type(kernel, index));
    ptx_pin(kernel->k, &value, 1);
    return fw_bind_index(kernel, value, fw_size_most(kernel->sizes, index));
}

const kb_value *fw_find_seen_scores(const fw_thread_rows *rows, const fw_flash_step *step) {
    fw_kernel *kernel = rows->c->kernel;
    const fw_attention *a = rows->c->a;
    fw_batch *scores = batch_of_tile(rows, a->masking, fw_disguise_index(kernel, step->tile));
    kb_value *is_seen = FW_NEW(kernel->arena, kb_value, scores->count);
    const kb_value *mask = a->mask ? fw_batch_values(scores, a->mask) : NULL;
    for (int r = 0; r < scores->count; r++) {
        const fw_dim *at = scores->points[r].at;
        is_seen[r] = fw_index(
            kernel, fw_is_in_band(rows->c->m->f, &rows->work, at[FW_KEY_AXIS], at[FW_ROW_AXIS], at[FW_ROW_AXIS]),
            KB_PRED);
        if (a->dq)
            is_seen[r] = kb_and(
                kernel->k, is_seen[r],
                fw_index(kernel, fw_size_less(kernel->sizes, at[FW_ROW_AXIS], rows->work.lengths[FW_OWN]), KB_PRED));
        if (mask) is_seen[r] = kb_and(kernel->k, is_seen[r], kb_convert(kernel->k, mask[r], KB_PRED));
    }
    return is_seen;
}

void fw_drop_out(const fw_thread_rows *rows, fw_batch *scores, kb_value *values) {
    kb *k = rows->c->kernel->k;
    const kb_value *kept = rows->c->a->kept ? fw_batch_values(scores, rows->c->a->kept) : NULL;
    for (int r = 0; r < scores->count && kept; r++)
        values[r] = kb_select(k, kb_convert(k, kept[r], KB_PRED), values[r], kb_real(k, KB_F32, 0));
}

kb_variable *fw_hold_scores(const fw_thread_rows *rows, const kb_value *values) {
    fw_kernel *kernel = rows->c->kernel;
    kb_variable *held = FW_NEW(kernel->arena, kb_variable, fw_count_values(rows->c->products));
    for (int r = 0; r < fw_count_values(rows->c->products); r++) held[r] = kb_variable_new(kernel->k, values[r]);
    return held;
}
