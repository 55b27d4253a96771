#include "lower/ptx/attention/work.h"

#include "base/integer.h"
#include "lower/ptx/matmul/contraction.h"

static fw_dim settle_below(fw_kernel *kernel, fw_dim index, int64_t most) {
    if (fw_dim_is_number(index)) return index;
    most = fw_lesser(most, fw_size_most(kernel->sizes, index));
    return fw_bind_index(kernel, fw_index(kernel, index, most <= INT32_MAX ? KB_I32 : KB_I64), most);
}

fw_dim fw_settle_index(fw_kernel *kernel, fw_dim index) { return settle_below(kernel, index, INT64_MAX); }

kb_value fw_load_word(fw_kernel *kernel, const fw_global *array, fw_dim offset, fw_dim guard) {
    kb_value word;
    fw_load_elements(kernel, array, &(fw_place){offset, guard}, 1, &word);
    return word;
}

int64_t fw_most_pieces(const fw_flash *f) {
    fw_sizes *sizes = f->task->sizes;
    if (fw_dim_is_number(f->grid.splits)) return fw_size_most(sizes, fw_size_mul(sizes, f->grid.items, f->grid.splits));
    return fw_greater(fw_size_most(sizes, f->grid.items), (int64_t)FW_SPLIT_WAVES * f->task->target->multiprocessors);
}

/* The band */

static fw_dim diagonal_of(const fw_flash *f, const fw_flash_work *work, fw_dim row) {
    fw_sizes *sizes = f->task->sizes;
    if (!f->a->band.ends_together) return row;
    return fw_size_add(sizes, row, fw_size_sub(sizes, work->lengths[FW_WALKED], work->lengths[FW_OWN]));
}

static fw_dim first_key_of(const fw_flash *f, const fw_flash_work *work, fw_dim row) {
    const fw_band *band = &f->a->band;
    return band->limits_before ? fw_size_sub(f->task->sizes, diagonal_of(f, work, row), band->before) : 0;
}

static fw_dim end_key_of(const fw_flash *f, const fw_flash_work *work, fw_dim row) {
    fw_sizes *sizes = f->task->sizes;
    const fw_band *band = &f->a->band;
    fw_dim keys = work->lengths[FW_WALKED];
    return band->limits_after ? fw_size_min(sizes, fw_size_add(sizes, diagonal_of(f, work, row), band->after + 1), keys)
                              : keys;
}

fw_dim fw_is_in_band(const fw_flash *f, const fw_flash_work *work, fw_dim key, fw_dim early_row, fw_dim late_row) {
    fw_sizes *sizes = f->task->sizes;
    return fw_size_mul(sizes, fw_size_at_least(sizes, key, first_key_of(f, work, early_row)),
                       fw_size_less(sizes, key, end_key_of(f, work, late_row)));
}

static fw_dim last_live_row(const fw_flash *f, const fw_flash_work *work) {
    fw_sizes *sizes = f->task->sizes;
    fw_dim end = fw_size_add(sizes, work->first_row, fw_cluster_rows(f->a, f->shape));
    return fw_size_sub(sizes, fw_size_min(sizes, end, work->lengths[FW_OWN]), 1);
}

static void find_tiles(fw_kernel *kernel, const fw_flash *f, fw_flash_work *work) {
    fw_sizes *sizes = kernel->sizes;
    int64_t most = fw_size_most(sizes, f->grid.key_tiles);
    fw_dim first = fw_size_max(sizes, first_key_of(f, work, work->first_row), 0);
    fw_dim end = fw_size_max(sizes, end_key_of(f, work, last_live_row(f, work)), 0);
    fw_dim has_scores = fw_size_less(sizes, first, end);
    if (fw_is_ragged(f->a, FW_OWN))
        has_scores = fw_size_mul(sizes, has_scores, fw_size_less(sizes, work->first_row, work->lengths[FW_OWN]));
    work->first_tile = fw_settle_index(kernel, fw_size_div(sizes, first, f->shape->tile_n));
    fw_dim tiles = fw_size_sub(sizes, fw_size_ceil_div(sizes, end, f->shape->tile_n), work->first_tile);
    work->tiles = settle_below(kernel, fw_size_mul(sizes, tiles, has_scores), most);
}

/* Sequences */

static fw_dim clamped_length(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, int side, fw_dim room) {
    kb *k = kernel->k;
    if (!f->a->lengths[side]) return room;
    fw_point *point = FW_COPY(kernel->arena, fw_point, &(fw_point){{[FW_BATCH_AXIS] = work->batch}}, 1);
    kb_value length = *fw_batch_values(fw_batch_new(kernel, f->a->lookups, point, 1), f->a->lengths[side]);
    length = kb_min(k, kb_with(k, kb_max, length, 0), fw_index(kernel, room, KB_I64));
    return fw_bind_index(kernel, kb_convert(k, length, KB_I32), fw_size_most(kernel->sizes, room));
}

static fw_dim span_length(fw_kernel *kernel, const fw_group_span *span) {
    return fw_settle_index(kernel, fw_size_sub(kernel->sizes, span->end, span->start));
}

static void find_own_rows(fw_kernel *kernel, const fw_flash *f, fw_dim row_tile, fw_flash_work *work) {
    fw_sizes *sizes = kernel->sizes;
    fw_dim rows = work->room = f->a->scores.dims[FW_ROW_AXIS];
    if (f->a->offsets[FW_OWN].id) {
        const fw_group_span span = fw_read_group_span(kernel, &f->sequences[FW_OWN], row_tile);
        work->batch = span.group;
        work->starts[FW_OWN] = span.start;
        fw_dim before = fw_settle_index(kernel, fw_size_sub(sizes, span.first, span.start));
        row_tile = fw_settle_index(kernel, fw_size_div(sizes, before, fw_cluster_rows(f->a, f->shape)));
        work->room = span_length(kernel, &span);
        rows = fw_settle_index(kernel, fw_size_mul(sizes, fw_size_min(sizes, rows, work->room), span.is_in_group));
    }
    work->first_row = fw_size_mul(sizes, row_tile, fw_cluster_rows(f->a, f->shape));
    work->lengths[FW_OWN] = clamped_length(kernel, f, work, FW_OWN, rows);
    work->own_row =
        fw_size_mul_add(sizes, fw_whole_block(kernel).block, fw_block_rows(f->a, f->shape), work->first_row);
}

static void find_walked_rows(fw_kernel *kernel, const fw_flash *f, fw_flash_work *work) {
    fw_dim keys = f->a->scores.dims[FW_KEY_AXIS];
    if (f->a->offsets[FW_WALKED].id) {
        const fw_group_span span = fw_read_group_span(kernel, &f->sequences[FW_WALKED], work->batch);
        work->starts[FW_WALKED] = span.start;
        keys = fw_settle_index(kernel, fw_size_min(kernel->sizes, keys, span_length(kernel, &span)));
    }
    work->lengths[FW_WALKED] = clamped_length(kernel, f, work, FW_WALKED, keys);
}

fw_flash_work fw_work_of_rows(fw_kernel *kernel, const fw_flash *f, fw_dim batch, fw_dim head_group, fw_dim row_tile) {
    fw_sizes *sizes = kernel->sizes;
    fw_flash_work work = {batch, fw_size_mul(sizes, head_group, f->a->pack)};
    find_own_rows(kernel, f, row_tile, &work);
    find_walked_rows(kernel, f, &work);
    find_tiles(kernel, f, &work);
    work.steps = work.tiles;
    work.survey_row = row_tile;
    if (f->a->mask && f->survey.batches != 1)
        work.survey_row =
            fw_size_mul_add(sizes, fw_size_mul(sizes, batch, f->survey.head_groups), f->grid.row_tiles, row_tile);
    return work;
}

/* Adds the work's head to its row of the survey, and takes the steps from there. */
static void consult_survey(fw_kernel *kernel, const fw_flash *f, fw_flash_work *work) {
    fw_sizes *sizes = kernel->sizes;
    if (!f->a->mask) return;
    fw_dim head_group = f->survey.head_groups == 1 ? 0 : fw_size_div(sizes, work->head, f->a->pack);
    work->survey_row = fw_settle_index(kernel, fw_size_mul_add(sizes, head_group, f->grid.row_tiles, work->survey_row));
    work->steps = fw_bind_index(kernel, fw_load_word(kernel, &f->survey.counts, work->survey_row, 1),
                                fw_size_most(sizes, f->grid.key_tiles));
}

static void take_share(fw_kernel *kernel, fw_flash_work *work) {
    fw_dim splits = work->splits;
    fw_sizes *sizes = kernel->sizes;
    if (splits == 1) return;
    int64_t most = fw_size_most(sizes, work->steps);
    fw_dim first = fw_size_mul(sizes, work->split, work->steps);
    fw_dim end = fw_size_div(sizes, fw_size_add(sizes, first, work->steps), splits);
    work->first_step = settle_below(kernel, fw_size_div(sizes, first, splits), most);
    work->steps = settle_below(kernel, fw_size_sub(sizes, end, work->first_step), most);
}

fw_flash_work fw_work_of_member(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, kb_value member) {
    fw_flash_work own = *work;
    if (fw_members_together(f->a) == 1) return own;
    own.head = fw_size_add(kernel->sizes, own.head, fw_bind_below(kernel, member, fw_members_together(f->a)));
    consult_survey(kernel, f, &own);
    take_share(kernel, &own);
    return own;
}

/* A section's heads advance together from their last rows to their first, which under a causal mask is from the longest
 * work to the shortest. */
fw_flash_work fw_locate_flash_work(fw_kernel *kernel, const fw_flash *f, fw_dim number, fw_dim splits) {
    enum { SPLIT, MEMBER, TILE, SECTION, DIGITS };
    fw_sizes *sizes = kernel->sizes;
    const fw_flash_grid *grid = &f->grid;
    fw_dim heads = fw_size_mul(sizes, grid->batches, grid->head_groups);
    const fw_dim extents[DIGITS] = {splits, f->shape->section, grid->row_tiles,
                                    fw_size_div(sizes, heads, f->shape->section)};
    fw_dim digits[DIGITS];
    fw_deal_out(sizes, number, extents, DIGITS, digits);
    if (f->a->band.limits_after)
        digits[TILE] = fw_size_sub(sizes, fw_size_sub(sizes, grid->row_tiles, 1), digits[TILE]);
    for (int i = 0; i < DIGITS; i++) digits[i] = settle_below(kernel, digits[i], fw_size_most(sizes, extents[i]) - 1);
    fw_dim head = fw_size_mul_add(sizes, digits[SECTION], f->shape->section, digits[MEMBER]);
    fw_dim batch =
        settle_below(kernel, fw_size_div(sizes, head, grid->head_groups), fw_size_most(sizes, grid->batches) - 1);
    head =
        settle_below(kernel, fw_size_mod(sizes, head, grid->head_groups), fw_size_most(sizes, grid->head_groups) - 1);

    fw_flash_work work =
        fw_work_of_rows(kernel, f, batch, fw_size_mul(sizes, head, fw_members_together(f->a)), digits[TILE]);
    fw_dim apart = fw_members_apart(f->a);
    work.result_head = fw_size_mul(sizes, fw_size_div(sizes, head, apart), f->a->pack);
    work.part = fw_size_mul_add(sizes, digits[SPLIT], apart, fw_size_mod(sizes, head, apart));
    work.split = digits[SPLIT];
    work.splits = splits;
    if (fw_members_together(f->a) != 1) return work;
    consult_survey(kernel, f, &work);
    take_share(kernel, &work);
    return work;
}

/* Steps */

/* Whether any key from `first` to `last` lies outside a range. */
static fw_dim strays(fw_sizes *sizes, fw_dim first, fw_dim last, fw_dim range_first, fw_dim range_end) {
    fw_dim is_inside =
        fw_size_mul(sizes, fw_size_at_least(sizes, first, range_first), fw_size_less(sizes, last, range_end));
    return fw_size_sub(sizes, 1, is_inside);
}

/* Past the end of a tensor the copying loaders give zeros, so with them only keys that exist can be dead. */
static fw_dim strays_from_live_keys(const fw_flash *f, const fw_flash_work *work, fw_dim first, fw_dim last) {
    fw_sizes *sizes = f->task->sizes;
    fw_dim end = end_key_of(f, work, fw_size_sub(sizes, work->lengths[FW_OWN], 1));
    bool is_copied = !(fw_producer_loaders(f->a) >> FW_LOAD_BY_COMPUTING & 1);
    if (is_copied && !fw_is_ragged(f->a, FW_WALKED) && end == work->lengths[FW_WALKED])
        end = fw_size_add(sizes, last, 1);
    return strays(sizes, first, last, first_key_of(f, work, 0), end);
}

static fw_flash_step surveyed_step(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, fw_dim position) {
    kb *k = kernel->k;
    fw_dim offset = fw_size_mul_add(kernel->sizes, work->survey_row, f->grid.key_tiles, position);
    kb_value entry = fw_load_word(kernel, &f->survey.entries, offset, 1);
    fw_flash_step step = {fw_bind_below(kernel, kb_with(k, kb_div_unsigned, entry, FW_ENTRY_FLAGS), f->grid.key_tiles)};
    step.hides_scores = fw_bind_index(kernel, kb_with(k, kb_and, entry, FW_HAS_HIDDEN_SCORES), 1);
    step.has_dead_keys =
        fw_bind_index(kernel, kb_with(k, kb_and, kb_with(k, kb_div_unsigned, entry, FW_HAS_UNSEEN_KEYS), 1), 1);
    return step;
}

static fw_flash_step banded_step(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, fw_dim position) {
    fw_sizes *sizes = kernel->sizes;
    fw_flash_step step = {settle_below(kernel, fw_size_add(sizes, work->first_tile, position),
                                       fw_size_most(sizes, f->grid.key_tiles) - 1)};
    fw_dim first = fw_size_mul(sizes, step.tile, f->shape->tile_n);
    fw_dim last = fw_size_add(sizes, first, f->shape->tile_n - 1);
    step.hides_scores =
        strays(sizes, first, last, first_key_of(f, work, last_live_row(f, work)), end_key_of(f, work, work->first_row));
    fw_dim end_row = fw_size_add(sizes, work->first_row, fw_cluster_rows(f->a, f->shape));
    if (f->a->dq) /* it sums along the rows, so padding among them must be hidden too */
        step.hides_scores = fw_size_max(sizes, step.hides_scores, fw_size_less(sizes, work->lengths[FW_OWN], end_row));
    step.has_dead_keys = strays_from_live_keys(f, work, first, last);
    return step;
}

fw_flash_step fw_step_of(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, fw_dim number) {
    fw_flash_step step = (f->a->mask ? surveyed_step : banded_step)(
        kernel, f, work, fw_size_add(kernel->sizes, work->first_step, number));
    step.number = number;
    return step;
}

kb_value fw_is_dead_key(fw_kernel *kernel, const fw_flash *f, const fw_flash_work *work, fw_dim tile, fw_dim key) {
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    int width = f->shape->tile_n;
    if (!f->a->mask) {
        key = fw_size_mul_add(sizes, tile, width, key);
        return fw_index(kernel, strays_from_live_keys(f, work, key, key), KB_PRED);
    }
    fw_dim entry = fw_size_mul_add(sizes, work->survey_row, f->grid.key_tiles, tile);
    kb_value word = fw_load_word(kernel, &f->survey.seen,
                                 fw_size_mul_add(sizes, entry, width / PTX_WARP, fw_size_div(sizes, key, PTX_WARP)), 1);
    word = kb_shift_right_unsigned(k, word, fw_index(kernel, fw_size_mod(sizes, key, PTX_WARP), KB_I32));
    return kb_with(k, kb_eq, kb_with(k, kb_and, word, 1), 0);
}

fw_dim fw_has_dead_rows(const fw_flash *f, const fw_flash_work *work, fw_dim first, fw_dim last) {
    fw_sizes *sizes = f->task->sizes;
    const fw_band *band = &f->a->band;
    fw_dim starts_inside =
        band->limits_before ? fw_size_less(sizes, first_key_of(f, work, last), work->lengths[FW_WALKED]) : 1;
    fw_dim ends_inside = band->limits_after ? fw_size_less(sizes, 0, end_key_of(f, work, first)) : 1;
    fw_dim exist = fw_size_less(sizes, last, work->lengths[FW_OWN]);
    return fw_size_sub(sizes, 1, fw_size_mul(sizes, exist, fw_size_mul(sizes, starts_inside, ends_inside)));
}
