#include "lower/ptx/matmul/epilogue.h"

#include "base/integer.h"

enum {
    BLOCK_ROWS = 16,
    BLOCK_COLUMNS = 8,
    BLOCK_REGISTERS = 4,
    SLICE_BLOCKS = 8,      /* 64 columns */
    WORKING_REGISTERS = 56 /* that a slice needs beyond the accumulators and the preloaded values */
};

/* A warp's rows by the widest swizzled box that divides the tile. */
static fw_shared_tile staging_tile(const fw_epilogue *epilogue, size_t store) {
    fw_dtype type = epilogue->product->epilogue->stores.items[store].target->array.type;
    int columns = (int)fw_gcd(epilogue->shape->tile[1], fw_lesser((int64_t)SLICE_BLOCKS * BLOCK_COLUMNS,
                                                                  FW_WIDEST_SWIZZLE * 8 / fw_dtype_bits(type)));
    return (fw_shared_tile){
        .type = type, .rows = BLOCK_ROWS, .columns = columns, .swizzle = (int)fw_packed_bytes(type, columns)};
}

fw_epilogue fw_start_epilogue(fw_kernel *kernel, const fw_product *product, const fw_matmul_shape *shape,
                              const fw_mma *mma, fw_dim warp) {
    kb *k = kernel->k;
    fw_epilogue epilogue = {kernel, product, shape, mma,
                            FW_NEW(kernel->arena, kb_value, product->epilogue->stores.count)};
    if (!shape->staging_buffers) return epilogue;
    int warp_bytes = shape->staging_buffers * FW_STAGING_BYTES;
    kb_value all = kb_shared(k, warp_bytes * shape->consumers * PTX_WARPGROUP / PTX_WARP, FW_SWIZZLE_ALIGNMENT);
    epilogue.staging = kb_add(k, all, fw_index(kernel, fw_size_mul(kernel->sizes, warp, warp_bytes), KB_I32));
    epilogue.buffer = kb_variable_new(k, kb_i32(k, 0));
    epilogue.is_elected = ptx_elect(k);
    for (size_t i = 0; i < product->epilogue->stores.count; i++) {
        fw_shared_tile tile = staging_tile(&epilogue, i);
        if (product->outputs[i].source && tile.swizzle >= 32)
            epilogue.maps[i] = fw_strided_map(kernel, &product->outputs[i], tile.columns, tile.rows, tile.swizzle);
    }
    return epilogue;
}

/* The points of `thread`'s registers on the result's axes. */
static fw_point *result_points(const fw_epilogue *epilogue, fw_dim thread, const fw_point *origin) {
    fw_kernel *kernel = epilogue->kernel;
    fw_team team = {thread};
    fw_point *points = fw_layout_points(kernel->arena, kernel->sizes, &epilogue->mma->layout, &team,
                                        &(fw_point){{origin->at[1], origin->at[0]}});
    for (int r = 0; r < epilogue->mma->layout.count[FW_REGISTERS]; r++) {
        fw_point own = *origin;
        own.at[0] = points[r].at[FW_COLUMN];
        own.at[1] = points[r].at[FW_ROW];
        points[r] = own;
    }
    return points;
}

static fw_point *space_points(const fw_epilogue *epilogue, const fw_point *origin) {
    fw_point *points = result_points(epilogue, epilogue->mma->team.thread, origin);
    fw_to_space(&epilogue->product->result_axes, points, epilogue->mma->layout.count[FW_REGISTERS]);
    return points;
}

static fw_batch *batch_of(const fw_epilogue *epilogue, const fw_point *points, int count) {
    fw_batch *batch = fw_batch_new(epilogue->kernel, epilogue->product->epilogue, points, count);
    batch->known_inside = fw_space_axes_of(&epilogue->product->result_axes, ~0U << 2);
    return batch;
}

void fw_preload_epilogue(const fw_epilogue *epilogue, const fw_point *origin) {
    fw_kernel *kernel = epilogue->kernel;
    int count = epilogue->mma->layout.count[FW_REGISTERS];
    int spare = epilogue->shape->consumer_registers - fw_accumulator_registers(epilogue->product, epilogue->shape) -
                WORKING_REGISTERS;
    fw_batch *batch = batch_of(epilogue, space_points(epilogue, origin), count);
    FW_EACH (entry, batch->set->exprs) {
        const fw_expr *load = *entry;
        if (load->kind != FW_EXPR_LOAD || load->is_indirect || !fw_mma_lags(epilogue->mma)) continue;
        const fw_array *array = &load->source->array;
        fw_chunks chunks = fw_plan_loads(kernel, array, fw_batch_load_places(batch, load), count);
        FW_EACH (chunk, chunks) {
            spare -= ptx_word_count(fw_chunk_bytes(array, *chunk));
            if (spare < 0) return;
            fw_load_chunk(kernel, array, *chunk, fw_element_address(kernel, array, chunk->first.offset),
                          chunk->first.guard);
        }
    }
}

static void fill_staging(const fw_epilogue *epilogue, const fw_shared_tile *tile, const kb_value *values, bool rounds) {
    fw_kernel *kernel = epilogue->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dim lane = fw_size_mod(sizes, epilogue->mma->team.thread, PTX_WARP);
    if (fw_dtype_bits(tile->type) == 16) {
        for (int column = 0; column < tile->columns;
             column += 2 * BLOCK_COLUMNS, values += (ptrdiff_t)2 * BLOCK_REGISTERS) {
            kb_value words[4];
            fw_pack(kernel, tile->type, values, 2 * BLOCK_REGISTERS, rounds, words);
            fw_dim own_column = fw_size_mul_add(sizes, fw_size_div(sizes, lane, BLOCK_ROWS), BLOCK_COLUMNS, column);
            ptx_store_matrices(kernel->k,
                               fw_shared_element(kernel, tile, fw_size_mod(sizes, lane, BLOCK_ROWS), own_column), false,
                               words);
        }
        return;
    }
    const fw_point *own = fw_layout_points(kernel->arena, sizes, &epilogue->mma->layout, &(fw_team){lane}, NULL);
    for (int r = 0; r < tile->columns / BLOCK_COLUMNS * BLOCK_REGISTERS; r += 2)
        fw_store_shared_run(kernel, tile, own[r].at[FW_ROW], own[r].at[FW_COLUMN], &values[r], 2, rounds);
}

/* Each warp stages and stores its own rows, so warps never wait for each other. */
static void store_by_tma(const fw_epilogue *epilogue, size_t store, const fw_point *corner, const kb_value *values,
                         bool rounds) {
    fw_kernel *kernel = epilogue->kernel;
    kb *k = kernel->k;
    int buffers = epilogue->shape->staging_buffers;
    fw_shared_tile tile = staging_tile(epilogue, store);
    kb_value buffer = kb_get(k, epilogue->buffer);
    tile.base = kb_mul_add(k, buffer, kb_i32(k, FW_STAGING_BYTES), epilogue->staging);
    kb_set(k, epilogue->buffer, kb_with(k, kb_rem_unsigned, kb_with(k, kb_add, buffer, 1), buffers));

    ptx_tma_wait_read(k, buffers - 1);
    ptx_sync_warp(k);
    fill_staging(epilogue, &tile, values, rounds);
    ptx_fence_proxy(k);
    ptx_sync_warp(k);
    kb_value coordinates[FW_MAX_MAP_RANK];
    fw_map_coordinates(kernel, &epilogue->product->outputs[store], corner, coordinates);
    KB_IF (k, epilogue->is_elected) {
        ptx_tma_store(k, epilogue->maps[store], coordinates, epilogue->product->outputs[store].rank, tile.base);
        ptx_tma_commit(k);
    }
}

/* The last few columns of a row that TMA cannot finish. Writing the rest of the slice again does no harm. */
static void store_tail(const fw_epilogue *epilogue, fw_batch *batch, size_t store, fw_dim first_column) {
    fw_sizes *sizes = epilogue->kernel->sizes;
    fw_dim mapped = epilogue->product->outputs[store].extents[0];
    if (!epilogue->maps[store].ref || mapped == epilogue->product->n) return;
    fw_dim end = fw_size_add(sizes, first_column, (int64_t)batch->count / BLOCK_REGISTERS * BLOCK_COLUMNS);
    KB_IF (epilogue->kernel->k, fw_index(epilogue->kernel, fw_size_less(sizes, mapped, end), KB_PRED)) {
        fw_batch_store(batch, &(const fw_store *){&batch->set->stores.items[store]}, 1);
    }
}

static void emit_slice(const fw_epilogue *epilogue, fw_batch *batch, const fw_point *corners) {
    const fw_expressions *set = batch->set;
    bool rounds = false;
    FW_VEC(const fw_store *) direct = {0};
    for (size_t i = 0; i < set->stores.count; i++) {
        fw_batch_stored_values(batch, set->stores.items[i].value, &rounds);
        if (!epilogue->maps[i].ref) FW_PUSH(epilogue->kernel->arena, direct, &set->stores.items[i]);
    }
    fw_batch_store(batch, direct.items, direct.count);
    for (size_t i = 0; i < set->stores.count; i++) {
        const kb_value *values = fw_batch_stored_values(batch, set->stores.items[i].value, &rounds);
        store_tail(epilogue, batch, i, corners->at[0]);
        int box = staging_tile(epilogue, i).columns / BLOCK_COLUMNS * BLOCK_REGISTERS;
        for (int r = 0; r < batch->count && epilogue->maps[i].ref; r += box)
            store_by_tma(epilogue, i, &corners[r], &values[r], rounds);
    }
}

void fw_emit_epilogue(const fw_epilogue *epilogue, const fw_point *origin, const kb_value *accumulators) {
    const fw_mma *mma = epilogue->mma;
    fw_sizes *sizes = epilogue->kernel->sizes;
    const fw_point *points = space_points(epilogue, origin);
    const fw_point *corners =
        result_points(epilogue, fw_size_mul(sizes, fw_size_div(sizes, mma->team.thread, PTX_WARP), PTX_WARP), origin);
    for (int row = 0; row < mma->row_blocks; row++) {
        for (int column = 0; column < mma->column_blocks; column += SLICE_BLOCKS) {
            int first = (row * mma->column_blocks + column) * BLOCK_REGISTERS;
            fw_batch *batch = batch_of(epilogue, &points[first],
                                       (int)fw_lesser(SLICE_BLOCKS, mma->column_blocks - column) * BLOCK_REGISTERS);
            for (int i = 0; i < mma->groups; i++)
                fw_batch_bind(batch, batch->set->anchors.items[i].result,
                              &accumulators[i * mma->layout.count[FW_REGISTERS] + first]);
            emit_slice(epilogue, batch, &corners[first]);
        }
    }
}

void fw_end_epilogue(const fw_epilogue *epilogue) {
    if (epilogue->shape->staging_buffers) ptx_tma_wait_read(epilogue->kernel->k, 0);
}
