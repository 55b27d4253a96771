#include "lower/ptx/attention/survey.h"

#include "base/integer.h"
#include "lower/ptx/matmul/contraction.h"

enum { THREADS = 128, ROWS_IN_FLIGHT = 4, MOST_BLOCKS = 1 << 16, HIDDEN = -1 };

/* A warp on one row of the tables. */
typedef struct {
    fw_kernel *kernel;
    const fw_flash *f;
    fw_dim lane;
    fw_flash_work work;
} surveyor;

typedef void piece_visitor(surveyor *s, fw_dim piece);

/* A launch in which each of that many pieces gets a warp. */
static fw_status launch_warps(const fw_flash *f, fw_dim pieces, piece_visitor *visit, const char *suffix) {
    fw_sizes *sizes = f->task->sizes;
    fw_dim blocks = fw_size_min(sizes, fw_size_ceil_div(sizes, pieces, THREADS / PTX_WARP), MOST_BLOCKS);
    if (blocks == 0) return FW_OK;
    fw_kernel *kernel = fw_task_kernel(f->task, f->a->masking, THREADS, blocks);
    kb *k = kernel->k;
    kb_type type = fw_index_type(kernel, pieces);
    surveyor s = {kernel, f, fw_size_mod(sizes, kernel->thread, PTX_WARP)};
    fw_await_inputs(kernel);
    fw_dim first =
        fw_size_mul_add(sizes, kernel->block, THREADS / PTX_WARP, fw_size_div(sizes, kernel->thread, PTX_WARP));
    kb_value start = fw_index(kernel, first, type);
    KB_FOR (k, piece, start, fw_index(kernel, pieces, type), kb_number(k, type, MOST_BLOCKS * THREADS / PTX_WARP)) {
        visit(&s, fw_bind_below(kernel, piece, pieces));
    }
    return fw_task_launch(f->task, kernel, suffix);
}

static void locate(surveyor *s, fw_dim row) {
    fw_kernel *kernel = s->kernel;
    const fw_dim extents[] = {s->f->grid.row_tiles, s->f->survey.head_groups, s->f->survey.batches};
    fw_dim digits[FW_COUNT(extents)];
    fw_deal_out(kernel->sizes, row, extents, FW_COUNT(extents), digits);
    for (size_t i = 0; i < FW_COUNT(extents); i++)
        digits[i] = fw_bind_below(kernel, fw_index(kernel, digits[i], KB_I32), extents[i]);
    s->work = fw_work_of_rows(kernel, s->f, digits[2], digits[1], digits[0]);
}

static void store_word(const surveyor *s, const fw_global *array, fw_dim offset, kb_value word) {
    fw_store_elements(s->kernel, array, &(fw_place){offset, fw_size_less(s->kernel->sizes, s->lane, 1)}, 1, &word,
                      false);
}

/* Evaluating the mask */

/* The rows of a tile that get the same answers, as under a mask of whole blocks. */
static int count_alike_rows(const fw_flash *f) {
    int rows = fw_cluster_rows(f->a, f->shape);
    while (rows > 1 && !fw_is_uniform_within_runs(f->a->masking, f->a->mask, FW_ROW_AXIS, rows))
        rows /= rows % 3 ? rows % 2 ? rows : 2 : 3;
    return rows;
}

/* For each of a lane's keys: whether any row sees it. And whether every row sees them all. */
typedef struct {
    kb_variable *is_seen;
    kb_variable is_whole;
} findings;

/* `count` runs of `run` rows. The mask is evaluated at the first of each, and the band is worked out for the rest. */
static void survey_rows(const surveyor *s, const findings *found, fw_point corner, int run, int count) {
    fw_kernel *kernel = s->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_flash *f = s->f;
    int words = f->shape->tile_n / PTX_WARP;
    fw_point *points = FW_NEW(kernel->arena, fw_point, count * words);
    for (int p = 0; p < count * words; p++) {
        points[p] = corner;
        points[p].at[FW_ROW_AXIS] = fw_size_add(sizes, corner.at[FW_ROW_AXIS], (int64_t)(p / words) * run);
        points[p].at[FW_KEY_AXIS] = fw_size_add(sizes, corner.at[FW_KEY_AXIS], (int64_t)(p % words) * PTX_WARP);
    }
    fw_batch *batch = fw_batch_new(kernel, f->a->masking, points, count * words);
    const kb_value *mask = fw_batch_values(batch, f->a->mask);
    for (int p = 0; p < batch->count; p++) {
        fw_dim first = points[p].at[FW_ROW_AXIS];
        fw_dim key = points[p].at[FW_KEY_AXIS];
        fw_dim last =
            run == 1
                ? first
                : fw_size_sub(sizes, fw_size_min(sizes, fw_size_add(sizes, first, run), s->work.lengths[FW_OWN]), 1);
        kb_value is_live = fw_index(kernel, fw_size_less(sizes, first, s->work.lengths[FW_OWN]), KB_PRED);
        kb_value is_unmasked = kb_convert(k, mask[p], KB_PRED);
        kb_value by_any =
            kb_and(k, is_unmasked, fw_index(kernel, fw_is_in_band(f, &s->work, key, first, last), KB_PRED));
        kb_value by_all =
            kb_and(k, is_unmasked, fw_index(kernel, fw_is_in_band(f, &s->work, key, last, first), KB_PRED));
        by_any = kb_and(k, by_any, is_live);
        by_all = kb_or(k, by_all, kb_not(k, is_live));
        kb_set(k, found->is_seen[p % words], kb_or(k, kb_get(k, found->is_seen[p % words]), by_any));
        kb_set(k, found->is_whole, kb_and(k, kb_get(k, found->is_whole), by_all));
    }
}

static findings survey_tile(const surveyor *s, fw_dim tile) {
    fw_kernel *kernel = s->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_flash *f = s->f;
    findings found = {FW_NEW(kernel->arena, kb_variable, f->shape->tile_n / PTX_WARP), kb_variable_new(k, kb_true(k))};
    for (int i = 0; i < f->shape->tile_n / PTX_WARP; i++)
        found.is_seen[i] = kb_variable_new(k, kb_number(k, KB_PRED, 0));
    int run = count_alike_rows(f);
    int runs = fw_cluster_rows(f->a, f->shape) / run;
    int together = (int)fw_gcd(runs, ROWS_IN_FLIGHT);
    fw_dim live_rows = fw_size_sub(sizes, s->work.lengths[FW_OWN], s->work.first_row);
    fw_dim trips = fw_size_min(sizes, fw_size_ceil_div(sizes, live_rows, (int64_t)run * together), runs / together);
    int heads = fw_has_axis(f->a->mask->axes, FW_HEAD_AXIS) ? f->a->pack : 1;
    KB_FOR (k, counter, kb_i32(k, 0), fw_index(kernel, fw_size_mul(sizes, trips, heads), KB_I32), kb_i32(k, 1)) {
        fw_dim trip = fw_bind_below(kernel, counter, (int64_t)runs / together * heads);
        const fw_point corner = {
            {s->work.batch, fw_size_add(sizes, s->work.head, fw_size_mod(sizes, trip, heads)),
             fw_size_mul_add(sizes, fw_size_div(sizes, trip, heads), (int64_t)run * together, s->work.first_row),
             fw_size_mul_add(sizes, tile, f->shape->tile_n, s->lane)}};
        survey_rows(s, &found, corner, run, together);
    }
    return found;
}

static void record_tile(const surveyor *s, fw_dim piece, fw_dim tile) {
    fw_kernel *kernel = s->kernel;
    kb *k = kernel->k;
    const fw_survey *survey = &s->f->survey;
    int words = s->f->shape->tile_n / PTX_WARP;
    const findings found = survey_tile(s, tile);
    kb_value any = kb_i32(k, 0);
    kb_value all = kb_i32(k, -1);
    for (int i = 0; i < words; i++) {
        kb_value word = ptx_ballot(k, kb_get(k, found.is_seen[i]));
        store_word(s, &survey->seen, fw_size_mul_add(kernel->sizes, piece, words, i), word);
        any = kb_or(k, any, word);
        all = kb_and(k, all, word);
    }
    kb_value entry = fw_index(kernel, fw_size_mul(kernel->sizes, tile, FW_ENTRY_FLAGS), KB_I32);
    kb_value hides = ptx_any_lane(k, kb_not(k, kb_get(k, found.is_whole)));
    entry = kb_or(k, entry, kb_select(k, hides, kb_i32(k, FW_HAS_HIDDEN_SCORES), kb_i32(k, 0)));
    entry = kb_or(k, entry, kb_select(k, kb_with(k, kb_ne, all, -1), kb_i32(k, FW_HAS_UNSEEN_KEYS), kb_i32(k, 0)));
    store_word(s, &survey->entries, piece, kb_select(k, kb_with(k, kb_ne, any, 0), entry, kb_i32(k, HIDDEN)));
}

static void visit_tile(surveyor *s, fw_dim piece) {
    fw_kernel *kernel = s->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dim key_tiles = s->f->grid.key_tiles;
    locate(s, fw_settle_index(kernel, fw_size_div(sizes, piece, key_tiles)));
    fw_dim tile = fw_bind_below(kernel, fw_index(kernel, fw_size_mod(sizes, piece, key_tiles), KB_I32), key_tiles);
    fw_dim position = fw_size_sub(sizes, tile, s->work.first_tile);
    fw_dim is_in_band =
        fw_size_mul(sizes, fw_size_at_least(sizes, position, 0), fw_size_less(sizes, position, s->work.tiles));
    KB_IF (kernel->k, fw_index(kernel, is_in_band, KB_PRED)) {
        record_tile(s, piece, tile);
    }
}

/* Listing the tiles */

/* Moves the entries that are left to the front of their row. None is written over before it is read. */
static void list_tiles(surveyor *s, fw_dim row) {
    fw_kernel *kernel = s->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_survey *survey = &s->f->survey;
    fw_dim key_tiles = s->f->grid.key_tiles;
    fw_dim start = fw_size_mul(sizes, row, key_tiles);
    locate(s, row);
    kb_variable count = kb_variable_new(k, kb_i32(k, 0));
    kb_value earlier_lanes = kb_with(k, kb_sub, kb_shift_left(k, kb_i32(k, 1), fw_index(kernel, s->lane, KB_I32)), 1);
    KB_FOR (k, first, kb_i32(k, 0), fw_index(kernel, s->work.tiles, KB_I32), kb_i32(k, PTX_WARP)) {
        fw_dim position = fw_size_add(sizes, fw_bind_below(kernel, first, key_tiles), s->lane);
        fw_dim exists = fw_size_less(sizes, position, s->work.tiles);
        kb_value entry =
            fw_load_word(kernel, &survey->entries,
                         fw_size_add(sizes, start, fw_size_add(sizes, s->work.first_tile, position)), exists);
        kb_value is_left = kb_with(k, kb_ne, entry, HIDDEN);
        is_left = kb_and(k, is_left, fw_index(kernel, exists, KB_PRED));
        kb_value left = ptx_ballot(k, is_left);
        kb_value before = kb_get(k, count);
        fw_dim place =
            fw_bind_below(kernel, kb_add(k, before, ptx_count_bits(k, kb_and(k, left, earlier_lanes))), key_tiles);
        ptx_sync_warp(k);
        KB_IF (k, is_left) {
            fw_store_elements(kernel, &survey->entries, &(fw_place){fw_size_add(sizes, start, place), 1}, 1, &entry,
                              false);
        }
        kb_set(k, count, kb_add(k, before, ptx_count_bits(k, left)));
    }
    store_word(s, &survey->counts, row, kb_get(k, count));
}

static fw_global scratch_words(fw_task *task, fw_dim count) {
    return (fw_global){fw_task_scratch(task, fw_size_mul(task->sizes, count, sizeof(int32_t))), FW_I32,
                       sizeof(int32_t)};
}

fw_status fw_survey_mask(fw_flash *f) {
    fw_sizes *sizes = f->task->sizes;
    const fw_attention *a = f->a;
    fw_survey *survey = &f->survey;
    bool varies_by_batch =
        fw_has_axis(a->mask->axes, FW_BATCH_AXIS) || fw_is_ragged(a, FW_OWN) || fw_is_ragged(a, FW_WALKED);
    survey->batches = varies_by_batch ? f->grid.batches : 1;
    survey->head_groups =
        fw_has_axis(a->mask->axes, FW_HEAD_AXIS) ? fw_size_mul(sizes, f->grid.head_groups, a->members) : 1;
    survey->rows = fw_size_mul(sizes, fw_size_mul(sizes, survey->batches, survey->head_groups), f->grid.row_tiles);
    fw_dim tiles = fw_size_mul(sizes, survey->rows, f->grid.key_tiles);
    survey->counts = scratch_words(f->task, survey->rows);
    survey->entries = scratch_words(f->task, tiles);
    survey->seen = scratch_words(f->task, fw_size_mul(sizes, tiles, f->shape->tile_n / PTX_WARP));
    FW_TRY(launch_warps(f, tiles, visit_tile, "survey"));
    return launch_warps(f, survey->rows, list_tiles, "list");
}
