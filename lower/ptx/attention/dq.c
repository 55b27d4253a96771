#include "lower/ptx/attention/dq.h"

#include "lower/ptx/attention/results.h"

enum { WARP_ROWS = 16, QUAD = 4, BLOCK_FEATURES = 2 * QUAD, RUN_BLOCKS = FW_DQ_RUN / BLOCK_FEATURES };

static fw_dim count_rows(const fw_flash *f) {
    return fw_size_product(f->task->sizes, f->a->dq->type.dims, FW_FEATURE_AXIS);
}

/* Within a run, the sums lie by the lane of a quad that holds them. Each lane then writes whole vectors, and no two of
 * them share a bank. */
static fw_dim slot_of_pair(fw_sizes *sizes, fw_dim block, fw_dim lane) {
    fw_dim in_run = fw_size_mul_add(sizes, lane, RUN_BLOCKS, fw_size_mod(sizes, block, RUN_BLOCKS));
    return fw_size_mul_add(sizes, fw_size_div(sizes, block, RUN_BLOCKS), FW_DQ_RUN, fw_size_mul(sizes, in_run, 2));
}

/* The launches round the kernel */

void fw_start_dq_sums(fw_flash *f) {
    fw_dim bytes = fw_size_mul(f->task->sizes, count_rows(f), fw_dq_features(f->a) * (int64_t)sizeof(float));
    f->dq_sums = (fw_global){fw_task_scratch(f->task, bytes), FW_F32, FW_VECTOR_BYTES};
    fw_task_clear(f->task, f->dq_sums.buffer, bytes, "clear_dq");
}

static void store_block(fw_kernel *kernel, const fw_flash *f, fw_dim row, fw_dim block) {
    fw_sizes *sizes = kernel->sizes;
    const fw_attention_result *dq = f->a->dq;
    const fw_point start = fw_point_of_row(kernel, dq, row);
    fw_place places[BLOCK_FEATURES];
    fw_point points[BLOCK_FEATURES];
    kb_value sums[BLOCK_FEATURES];
    for (int i = 0; i < BLOCK_FEATURES; i++) {
        fw_dim slot = fw_size_add(sizes, slot_of_pair(sizes, block, i / 2), i % 2);
        places[i] = (fw_place){fw_size_mul_add(sizes, row, fw_dq_features(f->a), slot), 1};
        points[i] = start;
        points[i].at[FW_FEATURE_AXIS] = fw_size_mul_add(sizes, block, BLOCK_FEATURES, i);
    }
    fw_load_elements(kernel, &f->dq_sums, places, BLOCK_FEATURES, sums);
    fw_batch *batch = fw_result_batch(kernel, dq, points, BLOCK_FEATURES, dq->type.dims[FW_ROW_AXIS]);
    fw_batch_bind(batch, dq->anchor, sums);
    FW_EACH (store, dq->set->stores) fw_batch_store(batch, (const fw_store *[]){store}, 1);
}

fw_status fw_store_dq_sums(const fw_flash *f) {
    enum { THREADS = 256 };
    fw_sizes *sizes = f->task->sizes;
    int across = fw_padded_features(f->a, FW_KEYS) / BLOCK_FEATURES;
    fw_dim blocks = fw_size_ceil_div(sizes, fw_size_mul(sizes, count_rows(f), across), THREADS);
    if (blocks == 0) return FW_OK;
    fw_kernel *kernel = fw_task_kernel(f->task, f->a->dq->set, THREADS, blocks);
    fw_await_inputs(kernel);
    fw_dim number = fw_size_mul_add(sizes, kernel->block, THREADS, kernel->thread);
    fw_dim row = fw_settle_index(kernel, fw_size_div(sizes, number, across));
    KB_IF (kernel->k, fw_index(kernel, fw_size_less(sizes, row, count_rows(f)), KB_PRED)) {
        store_block(kernel, f, row, fw_settle_index(kernel, fw_size_mod(sizes, number, across)));
    }
    return fw_task_launch(f->task, kernel, "dq");
}

/* The kernel */

/* What one warp adds at a time. */
static const fw_shared_tile staged_box = {
    .type = FW_F32, .rows = WARP_ROWS, .columns = FW_DQ_RUN, .swizzle = FW_WIDEST_SWIZZLE};

void fw_set_up_dq(fw_flash_kernel *m) {
    fw_kernel *kernel = m->kernel;
    fw_sizes *sizes = kernel->sizes;
    const fw_flash *f = m->f;
    int warps = f->shape->consumers * FW_WARPGROUP_WARPS;
    m->score_gradients = fw_ring_new(kernel, FW_SCORE_GRADIENT_STAGES, fw_score_gradient_bytes(f->a, f->shape), warps,
                                     (fw_readers){warps, 1});
    m->staged_dq = kb_shared(kernel->k, fw_staged_dq_bytes(f->a, f->shape), FW_SWIZZLE_ALIGNMENT);
    const fw_dim *dims = f->a->dq->type.dims;
    fw_dim row_bytes = fw_dq_features(f->a) * (int64_t)sizeof(float);
    const fw_tensor_map map = {
        FW_F32,
        .rank = 3,
        .dims = {fw_dq_features(f->a), dims[FW_ROW_AXIS], fw_size_product(sizes, dims, FW_ROW_AXIS)},
        .strides = {0, row_bytes, fw_size_mul(sizes, dims[FW_ROW_AXIS], row_bytes)},
        .box = {staged_box.columns, staged_box.rows, 1},
        .swizzle_bytes = staged_box.swizzle};
    m->dq_map = fw_map_argument(kernel, f->dq_sums.buffer, &map);
}

/* The tile `count` places on, among those like it that lie one after another. */
static fw_shared_tile later_tile(fw_kernel *kernel, fw_shared_tile tile, fw_dim count) {
    fw_dim bytes = fw_size_mul(kernel->sizes, count, fw_shared_tile_bytes(&tile));
    tile.base = kb_add(kernel->k, tile.base, fw_index(kernel, bytes, KB_I32));
    return tile;
}

static void clear_if_dead(const fw_consumer *c, const fw_flash_work *work, const fw_mma_operand *keys, fw_dim first) {
    fw_kernel *kernel = c->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dim slot = fw_size_mod(sizes, c->team.thread, FW_WARPGROUP_ROWS);
    fw_dim row = fw_size_add(sizes, first, slot);
    fw_dim has_row = fw_size_less(sizes, c->team.thread, FW_WARPGROUP_ROWS);
    KB_IF (kernel->k,
           fw_index(kernel, fw_size_mul(sizes, has_row, fw_has_dead_rows(c->m->f, work, row, row)), KB_PRED)) {
        fw_clear_row(kernel, keys, slot);
    }
}

static void clear_dead_rows(const fw_consumer *c, const fw_flash_work *work, const fw_mma_operand *keys) {
    fw_kernel *kernel = c->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dim first = fw_size_mul_add(sizes, c->team.number, FW_WARPGROUP_ROWS, work->own_row);
    fw_dim has_any = fw_has_dead_rows(c->m->f, work, first, fw_size_add(sizes, first, FW_WARPGROUP_ROWS - 1));
    if (has_any == 0) return;
    KB_IF (kernel->k, fw_index(kernel, has_any, KB_PRED)) {
        clear_if_dead(c, work, keys, first);
        ptx_fence_proxy(kernel->k);
        fw_sync_team(kernel, &c->team);
    }
}

fw_dq_part fw_start_dq_part(const fw_consumer *c, const fw_flash_work *work, const fw_mma_operand *keys) {
    fw_sizes *sizes = c->kernel->sizes;
    const fw_dtype types[] = {c->weight_tile.type, keys->tile.type};
    int across = fw_count_dq_feature_blocks(c->a);
    fw_dq_part part = {c, work,
                       fw_mma_plan_by_rows(c->a->engine, types, (int[]){FW_DQ_BLOCK, fw_dq_part_features(c->a)})};
    fw_mma_start(c->kernel, &part.product, &c->team);
    part.first_query = fw_size_mul(sizes, fw_size_div(sizes, c->team.number, across), FW_DQ_BLOCK);
    part.first_feature = fw_size_mul(sizes, fw_size_mod(sizes, c->team.number, across), FW_DQ_BLOCK);
    const fw_thread_rows rows = fw_find_thread_rows(c, work);
    part.scale = *fw_batch_values(fw_batch_of_rows(&rows, c->a->lookups), c->a->results->factor);
    clear_dead_rows(c, work, &(fw_mma_operand){keys->tile, .is_transposed = true});
    part.keys = keys->tile;
    part.keys.base = fw_stage_buffer(c->kernel, &c->cursors[FW_KEYS]);
    return part;
}

static fw_shared_tile score_gradients_of(const fw_consumer *c, const fw_cursor *cursor, fw_dim consumer) {
    fw_shared_tile first = c->weight_tile;
    first.base = fw_stage_buffer(c->kernel, cursor);
    return later_tile(c->kernel, first, consumer);
}

void fw_write_score_gradients(const fw_consumer *c, const kb_value *words) {
    const fw_shared_tile tile = score_gradients_of(c, &c->written_gradients, c->team.number);
    fw_wait_empty(c->kernel, &c->written_gradients);
    fw_mma sums = *c->sums;
    sums.team.thread = fw_disguise_index(c->kernel, sums.team.thread);
    fw_mma_store_fragments(c->kernel, &sums, &tile, words);
}

void fw_share_score_gradients(const fw_consumer *c) {
    fw_kernel *kernel = c->kernel;
    ptx_fence_proxy(kernel->k);
    ptx_sync_warp(kernel->k);
    ptx_mbarrier_arrive(kernel->k, ptx_shared(fw_full_barrier(kernel, &c->written_gradients), 0),
                        fw_index(kernel, fw_size_less(kernel->sizes, c->m->lane, 1), KB_PRED));
    fw_advance(kernel, &c->written_gradients);
}

/* Those columns of a tile whose rows are keys, as an operand that is summed along them. */
static fw_mma_operand take_columns(fw_kernel *kernel, fw_shared_tile tile, fw_dim first, int count) {
    tile.base =
        kb_add(kernel->k, tile.base, fw_index(kernel, fw_shared_offset(kernel->sizes, &tile, 0, first), KB_I32));
    tile.columns = count;
    return (fw_mma_operand){tile, .is_transposed = true};
}

void fw_launch_dq(const fw_dq_part *part) {
    const fw_consumer *c = part->c;
    fw_kernel *kernel = c->kernel;
    fw_wait_full(kernel, &c->read_gradients);
    fw_mma_clear(kernel, &part->product, true);
    for (int i = 0; i < c->shape->consumers; i++) {
        const fw_mma_operand gradients =
            take_columns(kernel, score_gradients_of(c, &c->read_gradients, i), part->first_query, FW_DQ_BLOCK);
        const fw_mma_operand keys =
            take_columns(kernel, later_tile(kernel, part->keys, i), part->first_feature, fw_dq_part_features(c->a));
        fw_mma_launch(kernel, &part->product, &gradients, &keys, kb_number(kernel->k, KB_PRED, i > 0));
    }
}

/* Where a warp's first box goes. */
static ptx_box find_box(const fw_dq_part *part, const fw_flash_step *step) {
    const fw_consumer *c = part->c;
    fw_sizes *sizes = c->kernel->sizes;
    const fw_flash_work *work = part->work;
    fw_dim batch = c->a->offsets[FW_WALKED].id ? 0 : work->batch;
    fw_dim row = fw_size_mul_add(sizes, fw_size_div(sizes, c->team.thread, PTX_WARP), WARP_ROWS, part->first_query);
    row = fw_size_add(sizes, fw_size_mul_add(sizes, step->tile, c->shape->tile_n, row), work->starts[FW_WALKED]);
    const fw_dim corner[] = {part->first_feature, row,
                             fw_size_mul_add(sizes, batch, c->a->dq->type.dims[FW_HEAD_AXIS], work->head)};
    ptx_box box = {FW_COUNT(corner)};
    for (int i = 0; i < box.rank; i++) box.coordinates[i] = fw_index(c->kernel, corner[i], KB_I32);
    return box;
}

/* Rows past a sequence's end are padding, or another's. They get zeros even if a key holds a NaN. */
static void scale_and_trim(const fw_dq_part *part, const fw_flash_step *step, const fw_point *points,
                           kb_value *values) {
    const fw_consumer *c = part->c;
    kb *k = c->kernel->k;
    fw_sizes *sizes = c->kernel->sizes;
    fw_dim first = fw_size_mul_add(sizes, step->tile, c->shape->tile_n, part->first_query);
    for (int r = 0; r < fw_count_values(&part->product); r++) {
        values[r] = kb_mul(k, values[r], part->scale);
        if (!fw_is_ragged(c->a, FW_WALKED)) continue;
        fw_dim is_live =
            fw_size_less(sizes, fw_size_add(sizes, first, points[r].at[FW_ROW]), part->work->lengths[FW_WALKED]);
        values[r] = kb_select(k, fw_index(c->kernel, is_live, KB_PRED), values[r], kb_f32(k, 0));
    }
}

static void stage_sums(const fw_dq_part *part, const fw_shared_tile *tile, const kb_value *values) {
    fw_kernel *kernel = part->c->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dim lane = fw_disguise_index(kernel, part->c->m->lane);
    for (ptrdiff_t block = 0; block < tile->columns / BLOCK_FEATURES; block += 2) {
        for (ptrdiff_t half = 0; half < FW_THREAD_ROWS; half++) {
            const kb_value *pair = &values[QUAD * block + 2 * half];
            fw_store_shared_run(kernel, tile, fw_size_add(sizes, fw_size_div(sizes, lane, QUAD), half * WARP_ROWS / 2),
                                slot_of_pair(sizes, block, fw_size_mod(sizes, lane, QUAD)),
                                (kb_value[]){pair[0], pair[1], pair[QUAD], pair[QUAD + 1]}, QUAD, false);
        }
    }
}

/* By TMA, since atomics from registers would hold up every load from shared memory that queues behind them. */
void fw_add_dq(const fw_dq_part *part, fw_dim number, int later) {
    const fw_consumer *c = part->c;
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    const fw_flash_step step = fw_step_of(kernel, c->m->f, part->work, number);
    fw_shared_tile tile = staged_box;
    tile.base = c->m->staged_dq;
    tile.columns = fw_dq_part_features(c->a);
    tile = later_tile(kernel, tile, fw_size_div(kernel->sizes, c->everyone.thread, PTX_WARP));

    kb_value *values = fw_mma_result_ahead_of(kernel, &part->product, later);
    fw_release_stage(c->m, &c->read_gradients, false);
    scale_and_trim(part, &step, fw_layout_points(kernel->arena, kernel->sizes, &part->product.layout, &c->team, NULL),
                   values);
    ptx_tma_wait_read(k, 0);
    ptx_sync_warp(k);
    stage_sums(part, &tile, values);
    ptx_fence_proxy(k);
    ptx_sync_warp(k);
    ptx_box box = find_box(part, &step);
    KB_IF (k, ptx_elect(k)) {
        for (int64_t i = 0; i < fw_box_count(&tile); i++) {
            ptx_tma_add(k, c->m->dq_map, &box, kb_with(k, kb_add, tile.base, i * fw_shared_tile_bytes(&staged_box)));
            box.coordinates[0] = kb_with(k, kb_add, box.coordinates[0], FW_DQ_RUN);
        }
        ptx_tma_commit(k);
    }
}

void fw_end_dq_part(const fw_dq_part *part) { ptx_tma_wait_read(part->c->kernel->k, 0); }
