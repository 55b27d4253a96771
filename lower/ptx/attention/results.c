#include "lower/ptx/attention/results.h"

#include "base/integer.h"
#include "lower/ptx/matmul/contraction.h"

#include <math.h>

enum {
    SLICE_REGISTERS = 16, /* 32 features of two rows, which give each lane of a quad one vector of each row */
    VECTOR = 8
};

kb_value fw_normaliser(kb *k, const fw_attention *a, const fw_row_totals *row) {
    if (!fw_normalises(a)) return row->factor;
    kb_value is_empty = kb_eq(k, row->total, kb_f32(k, 0));
    return kb_select(k, is_empty, kb_f32(k, 0), kb_div(k, row->factor, row->total));
}

kb_value fw_log_sum_of(kb *k, const fw_row_totals *row) {
    return kb_add(k, row->peak, kb_libdevice(k, "log", &row->total, 1));
}

fw_batch *fw_result_batch(fw_kernel *kernel, const fw_attention_result *result, const fw_point *points, int count,
                          fw_dim end_row) {
    fw_batch *batch = fw_batch_new(kernel, result->set, FW_COPY(kernel->arena, fw_point, points, count), count);
    batch->known_inside = 1U << FW_BATCH_AXIS | 1U << FW_HEAD_AXIS;
    batch->end.at[FW_ROW_AXIS] = end_row;
    return batch;
}

fw_point fw_point_of_row(fw_kernel *kernel, const fw_attention_result *result, fw_dim row) {
    const fw_dim *dims = result->type.dims;
    const fw_dim extents[] = {dims[FW_ROW_AXIS], dims[FW_HEAD_AXIS], dims[FW_BATCH_AXIS]};
    fw_dim digits[FW_COUNT(extents)];
    fw_deal_out(kernel->sizes, row, extents, FW_COUNT(extents), digits);
    for (size_t i = 0; i < FW_COUNT(extents); i++)
        digits[i] = fw_bind_below(kernel, fw_index(kernel, digits[i], KB_I32), extents[i]);
    return (fw_point){{digits[2], digits[1], digits[0]}};
}

typedef struct {
    fw_kernel *kernel;
    const fw_flash *f;
    const fw_attention_result *result;
    fw_dim feature; /* the first */
    fw_point *points;
    int count;
    fw_dim end_row;
    const kb_value *sums;
    fw_row_totals totals[FW_THREAD_ROWS];
} finisher;

static bool is_stored_in_vectors(fw_expressions *set, const fw_store *store) {
    return fw_dtype_bits(store->target->array.type) == 16 && store->target->array.alignment >= FW_VECTOR_BYTES &&
           fw_steps_within_runs(set, store->offset, FW_FEATURE_AXIS, VECTOR, 1, NULL);
}

/* A lane holds pairs of features, and would write a few bytes to each of many sectors. So each quad trades them first.
 */
static void store_vectors(const finisher *t, fw_batch *batch, const fw_store *store, int first_register) {
    fw_kernel *kernel = t->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dtype type = store->target->array.type;
    bool rounds = false;
    const kb_value *values = fw_batch_stored_values(batch, store->value, &rounds);
    fw_dim feature = fw_size_mul_add(sizes, fw_size_mod(sizes, kernel->thread, 4), VECTOR,
                                     fw_size_add(sizes, t->feature, 2 * (int64_t)first_register));
    for (ptrdiff_t row = 0; row < FW_THREAD_ROWS; row++) {
        kb_value words[4];
        for (ptrdiff_t block = 0; block < 4; block++)
            fw_pack(kernel, type, &values[4 * block + 2 * row], 2, rounds, &words[block]);
        fw_transpose_in_quads(kernel, words);
        fw_point points[VECTOR];
        kb_value vector[VECTOR];
        for (int i = 0; i < VECTOR; i++) {
            points[i] = batch->points[2 * row];
            points[i].at[FW_FEATURE_AXIS] = fw_size_add(sizes, feature, i);
            vector[i] = fw_unpack(kernel, type, words, i);
        }
        const fw_place *places =
            fw_batch_store_places(fw_result_batch(kernel, t->result, points, VECTOR, t->end_row), store);
        fw_store_elements(kernel, &store->target->array, places, VECTOR, vector, false);
    }
}

static void store_results(const finisher *t) {
    kb *k = t->kernel->k;
    const fw_attention_result *result = t->result;
    kb_value normalisers[FW_THREAD_ROWS];
    kb_value log_sums[FW_THREAD_ROWS];
    for (int row = 0; row < FW_THREAD_ROWS; row++) {
        normalisers[row] = fw_normaliser(k, t->f->a, &t->totals[row]);
        log_sums[row] = result->lse_anchor ? fw_log_sum_of(k, &t->totals[row]) : (kb_value){0};
    }
    for (int first = 0; first < t->count; first += SLICE_REGISTERS) {
        int count = (int)fw_lesser(SLICE_REGISTERS, t->count - first);
        kb_value o[SLICE_REGISTERS];
        kb_value lse[SLICE_REGISTERS];
        for (int r = 0; r < count; r++) {
            o[r] = kb_mul(k, t->sums[first + r], normalisers[fw_row_of_register(r)]);
            lse[r] = log_sums[fw_row_of_register(r)];
        }
        fw_batch *batch = fw_result_batch(t->kernel, result, &t->points[first], count, t->end_row);
        fw_batch_bind(batch, result->anchor, o);
        if (result->lse_anchor) fw_batch_bind(batch, result->lse_anchor, lse);
        FW_EACH (store, result->set->stores) {
            if (count == SLICE_REGISTERS && is_stored_in_vectors(result->set, store))
                store_vectors(t, batch, store, first);
            else
                fw_batch_store(batch, (const fw_store *[]){store}, 1);
        }
    }
}

static void store_parts(const finisher *t, fw_dim split) {
    fw_kernel *kernel = t->kernel;
    fw_sizes *sizes = kernel->sizes;
    const fw_flash *f = t->f;
    fw_place *places = FW_NEW(kernel->arena, fw_place, t->count);
    kb_value *values = FW_NEW(kernel->arena, kb_value, t->count);
    ptrdiff_t number = t->result - f->a->results;
    int features = fw_padded_features(f->a, t->result->source);
    fw_place parts[FW_THREAD_ROWS];
    for (int row = 0; row < FW_THREAD_ROWS; row++) {
        const fw_dim *at = t->points[2 * (ptrdiff_t)row].at;
        fw_dim part = split;
        for (int axis = 0; axis < FW_FEATURE_AXIS; axis++)
            part = fw_size_mul_add(sizes, part, fw_own_dims(f->a)[axis], at[axis]);
        parts[row] = (fw_place){fw_settle_index(kernel, part), fw_size_less(sizes, at[FW_ROW_AXIS], t->end_row)};
        fw_dim is_writer = fw_size_mul(sizes, parts[row].guard, fw_size_less(sizes, at[FW_FEATURE_AXIS], 1));
        for (int i = 0; i < FW_PART_STATISTICS; i++)
            places[i] = (fw_place){fw_size_mul_add(sizes, parts[row].offset, FW_PART_STATISTICS, i), is_writer};
        fw_store_elements(kernel, &f->partial_statistics[number], places, FW_PART_STATISTICS,
                          (kb_value[]){[FW_PART_PEAK] = t->totals[row].peak, [FW_PART_TOTAL] = t->totals[row].total},
                          false);
    }
    for (int r = 0; r < t->count; r++) {
        places[r] = parts[fw_row_of_register(r)];
        places[r].offset = fw_size_mul_add(sizes, places[r].offset, features, t->points[r].at[FW_FEATURE_AXIS]);
        places[r].guard =
            fw_size_mul(sizes, places[r].guard, fw_size_less(sizes, t->points[r].at[FW_FEATURE_AXIS], features));
        values[r] = kb_mul(kernel->k, t->sums[r], t->totals[fw_row_of_register(r)].factor);
    }
    fw_store_elements(kernel, &f->partial_sums[number], places, t->count, values, false);
}

/* Rows of padding have been computed like any other, from whatever their source holds there. */
static void clear_dead_rows(finisher *t, const fw_thread_rows *rows) {
    kb *k = t->kernel->k;
    kb_value is_live[FW_THREAD_ROWS];
    for (int row = 0; row < FW_THREAD_ROWS; row++) {
        fw_row_totals *totals = &t->totals[row];
        is_live[row] = fw_index(
            t->kernel, fw_size_less(t->kernel->sizes, rows->points[row].at[FW_ROW_AXIS], rows->work.lengths[FW_OWN]),
            KB_PRED);
        totals->peak = kb_select(k, is_live[row], totals->peak, kb_f32(k, -INFINITY));
        totals->total = kb_select(k, is_live[row], totals->total, kb_f32(k, 0));
        totals->factor = kb_select(k, is_live[row], totals->factor, kb_f32(k, 0));
    }
    kb_value *sums = FW_NEW(t->kernel->arena, kb_value, t->count);
    for (int r = 0; r < t->count; r++) sums[r] = kb_select(k, is_live[fw_row_of_register(r)], t->sums[r], kb_f32(k, 0));
    t->sums = sums;
}

static void find_points(finisher *t, const fw_thread_rows *rows, const fw_mma *sums) {
    fw_sizes *sizes = t->kernel->sizes;
    const fw_attention *a = t->f->a;
    const fw_flash_work *work = &rows->work;
    t->points = fw_layout_points(t->kernel->arena, sizes, &sums->layout, &sums->team, NULL);
    t->count = fw_count_values(sums);
    for (int r = 0; r < t->count; r++) {
        const fw_dim *at = rows->points[fw_row_of_register(r)].at;
        t->points[r] =
            (fw_point){{a->offsets[FW_OWN].id ? 0 : work->batch,
                        fw_size_add(sizes, work->result_head, fw_size_sub(sizes, at[FW_HEAD_AXIS], work->head)),
                        fw_size_add(sizes, work->starts[FW_OWN], at[FW_ROW_AXIS]),
                        fw_size_add(sizes, t->feature, t->points[r].at[FW_COLUMN])}};
    }
    fw_dim end = work->room;
    if (t->f->shape->tile_m % a->pack)
        end = fw_size_min(sizes, end, fw_size_add(sizes, work->own_row, fw_block_rows(a, t->f->shape)));
    t->end_row = fw_size_add(sizes, work->starts[FW_OWN], end);
}

void fw_finish_rows(const fw_thread_rows *rows, int result, fw_dim feature, const kb_value *sums,
                    const fw_row_totals *totals) {
    const fw_consumer *c = rows->c;
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    finisher t = {kernel, c->m->f, &c->a->results[result], feature, .sums = sums};
    find_points(&t, rows, &c->sums[result]);
    kb_value factor = t.result->factor && !totals
                          ? *fw_batch_values(fw_batch_of_rows(rows, c->a->lookups), t.result->factor)
                          : kb_f32(k, 1);
    for (int row = 0; row < FW_THREAD_ROWS; row++)
        t.totals[row] = totals ? totals[row] : (fw_row_totals){kb_f32(k, 0), kb_f32(k, 1), factor};
    if (fw_is_ragged(c->a, FW_OWN)) clear_dead_rows(&t, rows);
    fw_dim is_split =
        fw_are_keys_split(kernel->sizes, fw_size_mul(kernel->sizes, c->m->splits, fw_members_apart(c->a)));
    KB_IF (k, fw_index(kernel, is_split, KB_PRED)) {
        if (t.f->partial_sums->type) store_parts(&t, rows->work.part);
        kb_else(k);
        if (is_split != 1) store_results(&t);
    }
}
