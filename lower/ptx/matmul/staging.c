#include "lower/ptx/matmul/staging.h"

#include "base/integer.h"

static bool is_turned(const fw_staging *staging, size_t store) {
    return staging->product->outputs[store].axes[0] == FW_M;
}

/* The most columns that divide the tile and fit one swizzled box. */
static int box_columns(const fw_staging *staging, size_t store) {
    fw_dtype type = staging->product->epilogue->stores.items[store].target->array.type;
    return (int)fw_gcd(staging->shape->tile[1],
                       fw_lesser(FW_SLICE_COLUMNS, FW_WIDEST_SWIZZLE * 8 / fw_dtype_bits(type)));
}

static fw_shared_tile box_of(const fw_staging *staging, size_t store) {
    fw_shared_tile box = {.type = staging->product->epilogue->stores.items[store].target->array.type,
                          .rows = is_turned(staging, store) ? box_columns(staging, store) : FW_BLOCK_ROWS,
                          .columns = is_turned(staging, store) ? FW_BLOCK_ROWS : box_columns(staging, store)};
    box.swizzle = (int)fw_packed_bytes(box.type, box.columns);
    return box;
}

fw_staging fw_start_staging(fw_kernel *kernel, const fw_product *product, const fw_matmul_shape *shape,
                            const fw_mma *mma, fw_dim warp) {
    kb *k = kernel->k;
    fw_staging staging = {kernel, product, shape, mma,
                          FW_NEW(kernel->arena, kb_value, product->epilogue->stores.count)};
    if (!shape->staging_buffers) return staging;
    int warp_bytes = shape->staging_buffers * FW_STAGING_BYTES;
    kb_value all = kb_shared(k, warp_bytes * shape->consumers * PTX_WARPGROUP / PTX_WARP, FW_SWIZZLE_ALIGNMENT);
    staging.buffers = kb_add(k, all, fw_index(kernel, fw_size_mul(kernel->sizes, warp, warp_bytes), KB_I32));
    staging.buffer = kb_variable_new(k, kb_i32(k, 0));
    staging.is_elected = ptx_elect(k);
    for (size_t i = 0; i < product->epilogue->stores.count; i++) {
        const fw_shared_tile box = box_of(&staging, i);
        if (product->outputs[i].source && box.swizzle >= 32)
            staging.maps[i] = fw_strided_map(kernel, &product->outputs[i], &box, box.rows);
    }
    return staging;
}

static void fill_by_matrices(const fw_staging *staging, const fw_shared_tile *box, bool turns, const kb_value *values,
                             bool rounds) {
    fw_kernel *kernel = staging->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dim lane = fw_size_mod(sizes, staging->mma->team.thread, PTX_WARP);
    fw_dim line = fw_size_mod(sizes, lane, 8);
    fw_dim half = fw_size_mul(sizes, fw_size_mod(sizes, fw_size_div(sizes, lane, 8), 2), 8);
    for (int column = 0; column < (turns ? box->rows : box->columns);
         column += 2 * FW_BLOCK_COLUMNS, values += (ptrdiff_t)2 * FW_BLOCK_REGISTERS) {
        kb_value words[4];
        fw_pack(kernel, box->type, values, 2 * FW_BLOCK_REGISTERS, rounds, words);
        fw_dim block = fw_size_mul_add(sizes, fw_size_div(sizes, lane, FW_BLOCK_ROWS), FW_BLOCK_COLUMNS, column);
        fw_dim row = fw_size_add(sizes, turns ? block : half, line);
        ptx_store_matrices(kernel->k, fw_shared_element(kernel, box, row, turns ? half : block), turns, words);
    }
}

static void fill_by_pairs(const fw_staging *staging, const fw_shared_tile *box, const kb_value *values, bool rounds) {
    fw_kernel *kernel = staging->kernel;
    const fw_team warp = {fw_size_mod(kernel->sizes, staging->mma->team.thread, PTX_WARP)};
    const fw_point *own = fw_layout_points(kernel->arena, kernel->sizes, &staging->mma->layout, &warp, NULL);
    for (int r = 0; r < box->columns / FW_BLOCK_COLUMNS * FW_BLOCK_REGISTERS; r += 2)
        fw_store_shared_run(kernel, box, own[r].at[FW_ROW], own[r].at[FW_COLUMN], &values[r], 2, rounds);
}

static void fill(const fw_staging *staging, size_t store, const fw_shared_tile *box, const kb_value *values,
                 bool rounds) {
    ptx_sync_warp(staging->kernel->k);
    if (fw_dtype_bits(box->type) == 16)
        fill_by_matrices(staging, box, is_turned(staging, store), values, rounds);
    else
        fill_by_pairs(staging, box, values, rounds);
}

static int box_registers(const fw_staging *staging, size_t store) {
    return box_columns(staging, store) / FW_BLOCK_COLUMNS * FW_BLOCK_REGISTERS;
}

static void store_box(const fw_staging *staging, size_t store, const fw_point *corner, const kb_value *values,
                      bool rounds) {
    fw_kernel *kernel = staging->kernel;
    kb *k = kernel->k;
    int buffers = staging->shape->staging_buffers;

    fw_shared_tile box = box_of(staging, store);
    kb_value buffer = kb_get(k, staging->buffer);
    box.base = kb_mul_add(k, buffer, kb_i32(k, FW_STAGING_BYTES), staging->buffers);
    kb_set(k, staging->buffer, kb_with(k, kb_rem_unsigned, kb_with(k, kb_add, buffer, 1), buffers));

    ptx_tma_wait_read(k, buffers - 1);
    fill(staging, store, &box, values, rounds);
    ptx_fence_proxy(k);
    ptx_sync_warp(k);
    const ptx_box destination = fw_strided_box(kernel, &staging->product->outputs[store], corner);
    KB_IF (k, staging->is_elected) {
        ptx_tma_store(k, staging->maps[store], &destination, box.base);
        ptx_tma_commit(k);
    }
}

void fw_stage_slice(const fw_staging *staging, size_t store, fw_point corner, const kb_value *values, int count,
                    bool rounds) {
    int columns = box_columns(staging, store);
    for (int r = 0; r < count; r += box_registers(staging, store)) {
        store_box(staging, store, &corner, &values[r], rounds);
        corner.at[FW_N] = fw_size_add(staging->kernel->sizes, corner.at[FW_N], columns);
    }
}

bool fw_stages_vectors(const fw_staging *staging, size_t store) {
    return staging->shape->staging_buffers && staging->product->is_vectored[store] &&
           box_of(staging, store).swizzle >= 32;
}

/* The row and column in a box of each of this lane's vectors. Neighbouring lanes take neighbouring ones. */
static fw_point vector_in_box(const fw_staging *staging, const fw_shared_tile *box, int number) {
    fw_sizes *sizes = staging->kernel->sizes;
    int across = box->swizzle / FW_VECTOR_BYTES;
    fw_dim position =
        fw_size_add(sizes, fw_size_mod(sizes, staging->mma->team.thread, PTX_WARP), (int64_t)number * PTX_WARP);
    return (fw_point){{[FW_M] = fw_size_div(sizes, position, across),
                       [FW_N] = fw_size_mul(sizes, fw_size_mod(sizes, position, across), box->columns / across)}};
}

static int vectors_in_box(const fw_shared_tile *box) { return fw_shared_tile_bytes(box) / FW_VECTOR_BYTES / PTX_WARP; }

int fw_find_vectors(const fw_staging *staging, size_t store, const fw_point *corner, int count, fw_point **starts) {
    fw_sizes *sizes = staging->kernel->sizes;
    const fw_shared_tile box = box_of(staging, store);
    int each = vectors_in_box(&box);
    int vectors = count / box_registers(staging, store) * each;
    *starts = FW_NEW(staging->kernel->arena, fw_point, vectors);
    for (int i = 0; i < vectors; i++) {
        const fw_point own = vector_in_box(staging, &box, i % each);
        fw_point *start = &(*starts)[i];
        *start = *corner;
        start->at[FW_M] = fw_size_add(sizes, start->at[FW_M], own.at[FW_M]);
        start->at[FW_N] =
            fw_size_add(sizes, start->at[FW_N], fw_size_add(sizes, own.at[FW_N], (int64_t)(i / each) * box.columns));
    }
    return vectors;
}

void fw_store_vectors(const fw_staging *staging, size_t store, const fw_place *places, const kb_value *values,
                      int count, bool rounds) {
    fw_kernel *kernel = staging->kernel;
    kb *k = kernel->k;
    const fw_global *array = &staging->product->epilogue->stores.items[store].target->array;
    fw_shared_tile box = box_of(staging, store);
    box.base = staging->buffers;
    ptx_tma_wait_read(k, 0);
    for (int r = 0; r < count; r += box_registers(staging, store)) {
        fill(staging, store, &box, &values[r], rounds);
        ptx_sync_warp(k);
        for (int i = 0; i < vectors_in_box(&box); i++, places++) {
            const fw_point own = vector_in_box(staging, &box, i);
            kb_value words[4];
            ptx_load(k, fw_shared_element(kernel, &box, own.at[FW_M], own.at[FW_N]), FW_VECTOR_BYTES, kb_true(k),
                     words);
            ptx_address to = fw_element_address(kernel, array, places->offset);
            ptx_store(k, to, FW_VECTOR_BYTES, fw_index(kernel, places->guard, KB_PRED), words);
        }
    }
}

void fw_end_staging(const fw_staging *staging) {
    if (staging->shape->staging_buffers) ptx_tma_wait_read(staging->kernel->k, 0);
}
