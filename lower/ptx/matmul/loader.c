#include "lower/ptx/matmul/loader.h"

#include "base/integer.h"

/* For each thread at once, which bounds the producer's registers. */
enum { COMPUTED_ELEMENTS = 32 };

/* `place` is the block's position in its cluster, whose ranks run along M first. */
fw_operand_loader fw_start_loader(fw_kernel *kernel, const fw_product *product, const fw_matmul_shape *shape,
                                  int number, const fw_dim place[2]) {
    int side = number > 0;
    kb *k = kernel->k;
    fw_operand_loader loader = {&product->operands[number], fw_operand_tile(product, shape, number),
                                .sharers = shape->cluster[1 - side], .slice = place[1 - side]};
    if (loader.operand->loader != FW_LOAD_BY_TMA) return loader;
    const fw_shared_tile *tile = &loader.destination.tile;
    loader.map = fw_strided_map(kernel, &loader.operand->strided, fw_box_columns(tile), tile->rows / loader.sharers,
                                tile->swizzle);
    if (loader.sharers == 1) return loader;
    int pattern = 0;
    for (int i = 0; i < loader.sharers; i++) pattern |= 1 << (side ? i : i * shape->cluster[0]);
    kb_value first = fw_index(kernel, fw_size_mul(kernel->sizes, place[side], side ? shape->cluster[0] : 1), KB_I32);
    loader.recipients = kb_convert(k, kb_shift_left(k, kb_i32(k, pattern), first), KB_I16);
    return loader;
}

static int row_axis(const fw_operand_loader *loader) { return loader->destination.is_transposed ? FW_DEPTH : FW_OUTER; }
static int column_axis(const fw_operand_loader *loader) {
    return loader->destination.is_transposed ? FW_OUTER : FW_DEPTH;
}

static fw_point moved(fw_sizes *sizes, const fw_operand_loader *loader, const fw_point *origin, fw_dim row,
                      fw_dim column) {
    fw_point point = *origin;
    point.at[row_axis(loader)] = fw_size_add(sizes, point.at[row_axis(loader)], row);
    point.at[column_axis(loader)] = fw_size_add(sizes, point.at[column_axis(loader)], column);
    return point;
}

static void load_by_tma(fw_kernel *kernel, const fw_operand_loader *loader, const fw_shared_tile *tile,
                        const fw_point *origin, kb_value barrier) {
    fw_dim row = fw_size_mul(kernel->sizes, loader->slice, tile->rows / loader->sharers);
    for (int column = 0; column < tile->columns; column += fw_box_columns(tile)) {
        kb_value coordinates[FW_MAX_MAP_RANK];
        fw_point corner = moved(kernel->sizes, loader, origin, row, column);
        fw_map_coordinates(kernel, &loader->operand->strided, &corner, coordinates);
        kb_value to =
            kb_add(kernel->k, tile->base, fw_index(kernel, fw_shared_offset(kernel->sizes, tile, row, column), KB_I32));
        ptx_tma_load(kernel->k, to, loader->map, coordinates, loader->operand->strided.rank, barrier,
                     loader->recipients);
    }
}

/* Each thread takes runs of neighbouring columns. Lanes go along a box's row first, or with `lanes_down` down the rows.
 */
static fw_layout cover(const fw_shared_tile *tile, int threads, int run, bool lanes_down) {
    fw_layout layout = fw_layout_new(2);
    fw_layout_append(&layout, FW_REGISTERS, FW_COLUMN, run);
    int across = fw_box_columns(tile) / run;
    int down = (int)fw_gcd(tile->rows, lanes_down ? threads : threads / across);
    if (lanes_down) fw_layout_append(&layout, FW_THREADS, FW_ROW, down);
    fw_layout_append(&layout, FW_THREADS, FW_COLUMN, threads / down);
    if (!lanes_down) fw_layout_append(&layout, FW_THREADS, FW_ROW, down);
    return layout;
}

static void load_by_copy(fw_kernel *kernel, const fw_team *team, const fw_operand_loader *loader,
                         const fw_shared_tile *tile, const fw_point *origin) {
    fw_sizes *sizes = kernel->sizes;
    const fw_strided *strided = &loader->operand->strided;
    int element_bytes = fw_dtype_bits(tile->type) / 8;
    int run = strided->alignment / element_bytes;
    const fw_layout layout = cover(tile, team->threads, run, false);
    const fw_point own = *fw_layout_points(kernel->arena, sizes, &layout, team, NULL);
    for (int column = 0; column < tile->columns; column += layout.shape[FW_COLUMN]) {
        for (int row = 0; row < tile->rows; row += layout.shape[FW_ROW]) {
            fw_dim at[] = {fw_size_add(sizes, own.at[FW_ROW], row), fw_size_add(sizes, own.at[FW_COLUMN], column)};
            fw_point point = moved(sizes, loader, origin, at[FW_ROW], at[FW_COLUMN]);
            fw_dim offset = strided->base;
            for (int i = 0; i < strided->rank; i++)
                offset = fw_size_mul_add(sizes, point.at[strided->axes[i]], strided->strides[i], offset);
            fw_dim left = fw_size_sub(sizes, strided->extents[0], point.at[strided->axes[0]]);
            fw_dim count = fw_size_divisor(sizes, left) % run
                               ? fw_size_min(sizes, fw_size_max(sizes, left, 0), run)
                               : fw_size_mul(sizes, fw_size_at_least(sizes, left, 1), run);
            count = fw_size_mul(sizes, count, fw_size_less(sizes, point.at[strided->axes[1]], strided->extents[1]));
            ptx_address to = fw_shared_element(kernel, tile, at[FW_ROW], at[FW_COLUMN]);
            ptx_address from = fw_element_address(kernel, &strided->source->array, offset);
            ptx_copy_async(kernel->k, to, from, strided->alignment,
                           fw_index(kernel, fw_size_mul(sizes, count, element_bytes), KB_I32));
        }
    }
}

static void compute_part(fw_kernel *kernel, const fw_team *team, const fw_operand_loader *loader,
                         const fw_shared_tile *tile, const fw_layout *layout, const fw_point *origin,
                         const fw_point *corner) {
    int count = layout->count[FW_REGISTERS];
    int run = FW_VECTOR_BYTES * 8 / fw_dtype_bits(tile->type);
    const fw_point *own = fw_layout_points(kernel->arena, kernel->sizes, layout, team, corner);
    fw_point *points = FW_NEW(kernel->arena, fw_point, count);
    for (int r = 0; r < count; r++)
        points[r] = moved(kernel->sizes, loader, origin, own[r].at[FW_ROW], own[r].at[FW_COLUMN]);
    fw_batch *batch = fw_batch_new(kernel, loader->operand->set, points, count);
    batch->known_inside = ~0U << FW_FIRST_BATCH;
    bool rounds = false;
    kb_value *values =
        FW_COPY(kernel->arena, kb_value, fw_batch_stored_values(batch, loader->operand->value, &rounds), count);
    for (int r = 0; r < count; r++)
        values[r] = kb_select(kernel->k, fw_index(kernel, fw_batch_is_inside(batch, 1U << FW_DEPTH, r), KB_PRED),
                              values[r], kb_number(kernel->k, values[r].type, 0));
    for (int r = 0; r < count; r += run)
        fw_store_shared_run(kernel, tile, own[r].at[FW_ROW], own[r].at[FW_COLUMN], &values[r], run, rounds);
}

static void load_by_computing(fw_kernel *kernel, const fw_team *team, const fw_operand_loader *loader,
                              const fw_shared_tile *tile, const fw_point *origin) {
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    int run = FW_VECTOR_BYTES * 8 / fw_dtype_bits(tile->type);
    fw_layout layout =
        cover(tile, team->threads, run, loader->operand->runs_along_outer && !loader->destination.is_transposed);
    int budget = COMPUTED_ELEMENTS / run * 4 / fw_register_bytes(fw_register_type(tile->type));
    fw_layout_append(&layout, FW_REGISTERS, FW_ROW, (int)fw_gcd(tile->rows / layout.shape[FW_ROW], budget));
    int down = tile->rows / layout.shape[FW_ROW];
    int parts = down * (int)fw_divide_up(tile->columns, layout.shape[FW_COLUMN]);
    KB_FOR (k, counter, kb_i32(k, 0), kb_i32(k, parts), kb_i32(k, 1)) {
        fw_dim part = fw_bind_below(kernel, counter, parts);
        fw_point corner = {{fw_size_mul(sizes, fw_size_mod(sizes, part, down), layout.shape[FW_ROW])}};
        corner.at[FW_COLUMN] = fw_size_mul(sizes, fw_size_div(sizes, part, down), layout.shape[FW_COLUMN]);
        compute_part(kernel, team, loader, tile, &layout, origin, &corner);
    }
}

void fw_load_operand(fw_kernel *kernel, const fw_team *team, const fw_operand_loader *loader, const fw_point *origin,
                     kb_value buffer, kb_value barrier) {
    fw_shared_tile tile = loader->destination.tile;
    tile.base = buffer;
    switch (loader->operand->loader) {
    case FW_LOAD_BY_TMA: load_by_tma(kernel, loader, &tile, origin, barrier); break;
    case FW_LOAD_BY_COPY: load_by_copy(kernel, team, loader, &tile, origin); break;
    case FW_LOAD_BY_COMPUTING: load_by_computing(kernel, team, loader, &tile, origin); break;
    }
}
