/* Where blocks have shared a tile's keys, this launch merges their parts and writes the results. */
#include "base/integer.h"
#include "lower/ptx/attention/results.h"

#include <math.h>

enum { MERGED_FEATURES = 4 /* for each thread */, MERGE_THREADS = 128 };

static fw_dim count_rows(const fw_flash *f) {
    return fw_size_product(f->task->sizes, fw_own_dims(f->a), FW_FEATURE_AXIS);
}

void fw_reserve_parts(fw_flash *f) {
    fw_sizes *sizes = f->task->sizes;
    fw_dim parts =
        fw_size_mul(sizes, fw_size_mul(sizes, f->grid.parts, fw_are_keys_split(sizes, f->grid.parts)), count_rows(f));
    if (parts == 0) return;
    fw_dim bytes = fw_size_mul(sizes, parts, sizeof(float));
    for (int i = 0; i < f->a->result_count; i++) {
        fw_dim sums = fw_size_mul(sizes, bytes, fw_padded_features(f->a, f->a->results[i].source));
        f->partial_sums[i] = (fw_global){fw_task_scratch(f->task, sums), FW_F32, FW_VECTOR_BYTES};
        f->partial_statistics[i] = (fw_global){fw_task_scratch(f->task, fw_size_mul(sizes, bytes, FW_PART_STATISTICS)),
                                               FW_F32, FW_VECTOR_BYTES};
    }
}

/* A row's peak and total, and then a few of its sums. */
typedef struct {
    kb_value fields[FW_PART_STATISTICS + MERGED_FEATURES];
} part;

static part combine_parts(kb *k, const fw_attention *a, part left, part right) {
    kb_value shares[] = {kb_f32(k, 1), kb_f32(k, 1)};
    part both = {{[FW_PART_PEAK] = kb_max(k, left.fields[FW_PART_PEAK], right.fields[FW_PART_PEAK])}};
    kb_value base = fw_finite_peak(k, both.fields[FW_PART_PEAK]);
    for (int i = 0; i < 2 && fw_normalises(a); i++)
        shares[i] = fw_accurate_exponential(k, kb_sub(k, (i ? right : left).fields[FW_PART_PEAK], base));
    for (size_t i = FW_PART_TOTAL; i < FW_COUNT(both.fields); i++)
        both.fields[i] = kb_mul_add(k, left.fields[i], shares[0], kb_mul(k, right.fields[i], shares[1]));
    return both;
}

static part load_part(fw_kernel *kernel, const fw_flash *f, int result, fw_dim number, fw_dim feature) {
    fw_place places[FW_PART_STATISTICS + MERGED_FEATURES];
    part loaded;
    fw_dim first =
        fw_size_mul_add(kernel->sizes, number, fw_padded_features(f->a, f->a->results[result].source), feature);
    for (int i = 0; i < FW_PART_STATISTICS; i++)
        places[i] = (fw_place){fw_size_mul_add(kernel->sizes, number, FW_PART_STATISTICS, i), 1};
    for (int i = 0; i < MERGED_FEATURES; i++)
        places[FW_PART_STATISTICS + i] = (fw_place){fw_size_add(kernel->sizes, first, i), 1};
    fw_load_elements(kernel, &f->partial_statistics[result], places, FW_PART_STATISTICS, loaded.fields);
    fw_load_elements(kernel, &f->partial_sums[result], &places[FW_PART_STATISTICS], MERGED_FEATURES,
                     &loaded.fields[FW_PART_STATISTICS]);
    return loaded;
}

/* No block writes parts for a slice of features that lies wholly in the padding. */
static fw_dim is_in_result(const fw_flash *f, int result, fw_dim row, fw_dim feature) {
    fw_sizes *sizes = f->task->sizes;
    fw_dim features = fw_size_max(sizes, f->a->sources[f->a->results[result].source].features, 1); /* for the lse */
    return fw_size_mul(sizes, fw_size_less(sizes, row, count_rows(f)), fw_size_less(sizes, feature, features));
}

/* Neighbouring lanes share the parts, in a fixed order. */
static part gather_parts(fw_kernel *kernel, const fw_flash *f, int result, fw_dim row, fw_dim feature, int lanes) {
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    part sum;
    kb_variable running[FW_COUNT(sum.fields)];
    for (size_t i = 0; i < FW_COUNT(running); i++)
        running[i] = kb_variable_new(k, kb_f32(k, i == FW_PART_PEAK ? -INFINITY : 0));
    kb_value first = fw_index(kernel, fw_size_mod(sizes, kernel->thread, lanes), KB_I32);
    kb_value splits = fw_index(kernel, f->grid.parts, KB_I32);
    KB_FOR (k, split, first,
            kb_select(k, fw_index(kernel, is_in_result(f, result, row, feature), KB_PRED), splits, first),
            kb_i32(k, lanes)) {
        part next =
            load_part(kernel, f, result,
                      fw_size_mul_add(sizes, fw_bind_below(kernel, split, f->grid.parts), count_rows(f), row), feature);
        for (size_t i = 0; i < FW_COUNT(running); i++) sum.fields[i] = kb_get(k, running[i]);
        sum = combine_parts(k, f->a, sum, next);
        for (size_t i = 0; i < FW_COUNT(running); i++) kb_set(k, running[i], sum.fields[i]);
    }
    for (size_t i = 0; i < FW_COUNT(running); i++) sum.fields[i] = kb_get(k, running[i]);
    for (int distance = 1; distance < lanes; distance *= 2) {
        part other;
        for (size_t i = 0; i < FW_COUNT(running); i++)
            other.fields[i] = ptx_shuffle(k, "bfly", sum.fields[i], distance);
        sum = combine_parts(k, f->a, sum, other);
    }
    return sum;
}

static void store_merged(fw_kernel *kernel, const fw_attention *a, const fw_attention_result *result, fw_dim row,
                         fw_dim feature, const part *sum) {
    kb *k = kernel->k;
    const fw_point first = fw_point_of_row(kernel, result, row);
    const fw_row_totals totals = {sum->fields[FW_PART_PEAK], sum->fields[FW_PART_TOTAL], kb_f32(k, 1)};
    kb_value factor = fw_normaliser(k, a, &totals);
    kb_value log_sum = fw_log_sum_of(k, &totals);
    fw_point points[MERGED_FEATURES];
    kb_value o[MERGED_FEATURES];
    kb_value lse[MERGED_FEATURES];
    for (int i = 0; i < MERGED_FEATURES; i++) {
        points[i] = first;
        points[i].at[FW_FEATURE_AXIS] = fw_size_add(kernel->sizes, feature, i);
        o[i] = kb_mul(k, sum->fields[FW_PART_STATISTICS + i], factor);
        lse[i] = log_sum;
    }
    fw_batch *batch = fw_result_batch(kernel, result, points, MERGED_FEATURES, fw_own_dims(a)[FW_ROW_AXIS]);
    fw_batch_bind(batch, result->anchor, o);
    if (result->lse_anchor) fw_batch_bind(batch, result->lse_anchor, lse);
    FW_EACH (store, result->set->stores) fw_batch_store(batch, (const fw_store *[]){store}, 1);
}

static fw_status merge_result(const fw_flash *f, int result) {
    enum { PARTS_FOR_EACH_LANE = 4, USUAL_LANES = 8 };
    fw_sizes *sizes = f->task->sizes;
    int lanes = fw_dim_is_number(f->grid.parts)
                    ? (int)fw_lesser(fw_power_of_two_above(f->grid.parts / PARTS_FOR_EACH_LANE), PTX_WARP)
                    : USUAL_LANES;
    int across = fw_padded_features(f->a, f->a->results[result].source) / MERGED_FEATURES;
    fw_dim blocks = fw_size_ceil_div(sizes, fw_size_mul(sizes, count_rows(f), (int64_t)across * lanes), MERGE_THREADS);
    fw_kernel *kernel = fw_task_kernel(f->task, f->a->results[result].set, MERGE_THREADS,
                                       fw_size_mul(sizes, blocks, fw_are_keys_split(sizes, f->grid.parts)));
    fw_await_inputs(kernel);
    fw_dim vector = fw_size_div(sizes, fw_size_mul_add(sizes, kernel->block, MERGE_THREADS, kernel->thread), lanes);
    fw_dim row = fw_settle_index(kernel, fw_size_div(sizes, vector, across));
    fw_dim feature = fw_size_mul(sizes, fw_settle_index(kernel, fw_size_mod(sizes, vector, across)), MERGED_FEATURES);
    const part sum = gather_parts(kernel, f, result, row, feature, lanes);
    fw_dim is_writer = fw_size_mul(sizes, is_in_result(f, result, row, feature),
                                   fw_size_less(sizes, fw_size_mod(sizes, kernel->thread, lanes), 1));
    KB_IF (kernel->k, fw_index(kernel, is_writer, KB_PRED)) {
        store_merged(kernel, f->a, &f->a->results[result], row, feature, &sum);
    }
    return fw_task_launch(f->task, kernel, result ? "merge_dv" : "merge");
}

fw_status fw_merge_parts(const fw_flash *f) {
    if (!f->partial_sums->type) return FW_OK;
    FW_TRY(merge_result(f, 0));
    return f->a->result_count > 1 ? merge_result(f, 1) : FW_OK;
}
