#include "lower/ptx/matmul/loader.h"

#include "base/integer.h"

#include <assert.h>

/* For each thread at once, which bounds the producer's registers. */
enum { COMPUTED_ELEMENTS = 32 };

fw_feed_loader fw_start_loader(fw_kernel *kernel, const fw_matmul_shape *shape, const fw_feed *feed,
                               const fw_dim place[2]) {
    kb *k = kernel->k;
    int side = feed->operand->side;
    fw_feed_loader loader = {kernel,
                             shape,
                             feed,
                             {fw_size_mod(kernel->sizes, kernel->thread, PTX_WARPGROUP), .threads = PTX_WARPGROUP},
                             fw_feed_tile(shape, feed).tile,
                             .sharers = fw_feed_sharers(shape, feed),
                             .is_read_once = shape->streams >> side & 1};
    if (feed->loader != FW_LOAD_BY_TMA) return loader;
    int rows = loader.tile.rows / loader.sharers;
    loader.map = feed->windowed ? fw_windowed_map(kernel, feed->windowed, &loader.tile, rows)
                                : fw_strided_map(kernel, &feed->strided, &loader.tile, rows);
    if (loader.sharers == 1) return loader;
    int pattern = 0;
    for (int i = 0; i < loader.sharers; i++) pattern |= 1 << (side ? i : i * shape->cluster[0]);
    kb_value first = fw_index(kernel, fw_size_mul(kernel->sizes, place[side], side ? shape->cluster[0] : 1), KB_I32);
    loader.recipients = kb_convert(k, kb_shift_left(k, kb_i32(k, pattern), first), KB_I16);
    loader.slice = place[1 - side];
    return loader;
}

static int row_axis(const fw_feed_loader *loader) { return loader->feed->is_transposed ? FW_DEPTH : FW_OUTER; }
static int column_axis(const fw_feed_loader *loader) { return loader->feed->is_transposed ? FW_OUTER : FW_DEPTH; }

/* TMA */

static ptx_box box_at(const fw_feed_loader *loader, const fw_site *site, fw_dim row, int column) {
    fw_sizes *sizes = loader->kernel->sizes;
    fw_point corner = site->origin;
    corner.at[row_axis(loader)] = fw_size_add(sizes, corner.at[row_axis(loader)], row);
    corner.at[column_axis(loader)] = fw_size_add(sizes, corner.at[column_axis(loader)], column);
    corner.at[FW_DEPTH] = fw_size_sub(sizes, corner.at[FW_DEPTH], site->first);
    corner.at[FW_SLAB] = fw_size_add(sizes, corner.at[FW_SLAB], site->first);
    const fw_feed *feed = loader->feed;
    return feed->windowed ? fw_windowed_box(loader->kernel, feed->windowed, &corner)
                          : fw_strided_box(loader->kernel, &feed->strided, &corner);
}

/* The boxes that start `skipped` rows past the site go to row `row`. Without a tile to fill, they go only as far as L2.
 */
static void load_boxes(const fw_feed_loader *loader, const fw_site *site, fw_dim skipped, const fw_shared_tile *tile,
                       fw_dim row, kb_value barrier) {
    fw_kernel *kernel = loader->kernel;
    for (int column = 0; column < loader->tile.columns; column += fw_box_columns(&loader->tile)) {
        ptx_box box = box_at(loader, site, skipped, column);
        box.is_read_once = loader->is_read_once;
        if (!tile) {
            ptx_tma_prefetch(kernel->k, loader->map, &box);
            continue;
        }
        kb_value to =
            kb_add(kernel->k, tile->base, fw_index(kernel, fw_shared_offset(kernel->sizes, tile, row, column), KB_I32));
        ptx_tma_load(kernel->k, to, loader->map, &box, barrier, loader->recipients);
    }
}

static void load_by_tma(const fw_feed_loader *loader, const fw_site *site, const fw_shared_tile *tile,
                        kb_value barrier) {
    fw_dim row = fw_size_mul(loader->kernel->sizes, loader->slice, loader->tile.rows / loader->sharers);
    load_boxes(loader, site, row, tile, row, barrier);
}

void fw_load_box_rows(const fw_feed_loader *loader, const fw_site *site, fw_dim row, kb_value buffer,
                      kb_value barrier) {
    fw_shared_tile tile = loader->tile;
    tile.base = buffer;
    load_boxes(loader, site, 0, &tile, row, barrier);
}

static void load_copies_by_tma(const fw_feed_loader *loader, fw_site site, fw_shared_tile tile, kb_value barrier) {
    for (int copy = 0; copy < fw_greater(loader->feed->copies, 1); copy++) {
        load_by_tma(loader, &site, &tile, barrier);
        site.origin.at[FW_SLAB] = fw_size_add(loader->kernel->sizes, site.origin.at[FW_SLAB], 1);
        tile.base = kb_with(loader->kernel->k, kb_add, tile.base, fw_shared_tile_bytes(&tile));
    }
}

void fw_prefetch_feed(const fw_feed_loader *loader, const fw_site *site) {
    load_by_tma(loader, site, NULL, (kb_value){0});
}

/* Copies */

/* Each thread takes runs of neighbouring columns. Lanes go along a box's row first, or with `lanes_down` down the rows.
 */
static fw_layout cover(const fw_feed_loader *loader, int run, bool lanes_down) {
    int threads = loader->team.threads;
    int across = fw_box_columns(&loader->tile) / run;
    int down = (int)fw_gcd(loader->tile.rows, lanes_down ? threads : threads / across);
    fw_layout layout = fw_layout_new(2);
    fw_layout_append(&layout, FW_REGISTERS, column_axis(loader), run);
    if (lanes_down) fw_layout_append(&layout, FW_THREADS, row_axis(loader), down);
    fw_layout_append(&layout, FW_THREADS, column_axis(loader), threads / down);
    if (!lanes_down) fw_layout_append(&layout, FW_THREADS, row_axis(loader), down);
    return layout;
}

typedef FW_VEC(fw_point) point_list;

static int copy_run(const fw_feed *feed) { return feed->copy_bytes * 8 / fw_dtype_bits(feed->value->type); }

/* Where each of a thread's copies starts in the tile. */
static point_list copy_starts(const fw_feed_loader *loader) {
    fw_kernel *kernel = loader->kernel;
    const fw_layout layout = cover(loader, copy_run(loader->feed), false);
    point_list starts = {0};
    fw_point corner = {{0}};
    fw_dim *row = &corner.at[row_axis(loader)];
    fw_dim *column = &corner.at[column_axis(loader)];
    for (*column = 0; *column < loader->tile.columns; *column += layout.shape[column_axis(loader)])
        for (*row = 0; *row < loader->tile.rows; *row += layout.shape[row_axis(loader)])
            FW_PUSH(kernel->arena, starts,
                    *fw_layout_points(kernel->arena, kernel->sizes, &layout, &loader->team, &corner));
    return starts;
}

void fw_prepare_loads(const fw_feed_loader *loader, const fw_site *site) {
    if (loader->feed->loader != FW_LOAD_BY_COPY) return;
    const point_list starts = copy_starts(loader);
    fw_batch *batch = fw_batch_in_tile(loader->kernel, loader->feed->operand, site, starts.items, (int)starts.count);
    FW_EACH (entry, batch->set->exprs) {
        const fw_expr *check = *entry;
        if (check->kind == FW_EXPR_IN_RANGE && !(check->axes & (1U << FW_DEPTH | 1U << FW_SLAB)) && !check->anchors)
            fw_batch_values(batch, check);
    }
}

/* The bytes of a run that lie before the end of its axis. */
static fw_dim bytes_inside(const fw_feed_loader *loader, const fw_batch *batch, int point) {
    fw_sizes *sizes = loader->kernel->sizes;
    int axis = column_axis(loader);
    int run = copy_run(loader->feed);
    fw_dim left = fw_size_sub(sizes, batch->end.at[axis], batch->points[point].at[axis]);
    if (fw_size_divisor(sizes, left) % run == 0) return loader->feed->copy_bytes;
    fw_dim count = fw_size_max(sizes, fw_size_min(sizes, left, run), 0);
    return fw_size_ceil_div(sizes, fw_size_mul(sizes, count, fw_dtype_bits(loader->tile.type)), 8);
}

static void load_by_copy(const fw_feed_loader *loader, const fw_site *site, const fw_shared_tile *tile) {
    fw_kernel *kernel = loader->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const point_list starts = copy_starts(loader);
    assert(starts.items);
    fw_batch *batch = fw_batch_in_tile(kernel, loader->feed->operand, site, starts.items, (int)starts.count);
    const fw_expr *load = loader->feed->value;
    while (fw_is_condition(load)) load = load->operands[1];
    const fw_place *places = fw_batch_load_places(batch, load);
    for (int p = 0; p < batch->count; p++) {
        kb_value is_wanted = fw_index(kernel, places[p].guard, KB_PRED);
        is_wanted =
            kb_and(k, is_wanted, fw_index(kernel, fw_batch_is_inside(batch, ~load->axes & 1U << FW_DEPTH, p), KB_PRED));
        for (const fw_expr *value = loader->feed->value; value != load; value = value->operands[1])
            is_wanted = kb_and(k, is_wanted, kb_convert(k, fw_batch_values(batch, value->operands[0])[p], KB_PRED));
        kb_value bytes =
            kb_select(k, is_wanted, fw_index(kernel, bytes_inside(loader, batch, p), KB_I32), kb_i32(k, 0));
        fw_dim column = starts.items[p].at[column_axis(loader)];
        ptx_address to = fw_shared_element(kernel, tile, starts.items[p].at[row_axis(loader)], column);
        ptx_address from = fw_element_address(kernel, &load->source->array, places[p].offset);
        KB_IF (k, fw_index(kernel, fw_size_less(sizes, column, (int64_t)fw_box_count(tile) * fw_box_columns(tile)),
                           KB_PRED)) {
            ptx_copy_async(k, to, from, loader->feed->copy_bytes, bytes);
        }
    }
}

/* Copies the aligned word that holds each value, as far as the value's own end, which may be its buffer's. */
static void load_words(const fw_feed_loader *loader, const fw_site *site, kb_value buffer) {
    fw_kernel *kernel = loader->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_feed *feed = loader->feed;
    const fw_global *array = &feed->value->source->array;
    int across = fw_words_along(loader->shape, feed, FW_OUTER);
    int count = across * fw_words_along(loader->shape, feed, FW_DEPTH);
    int in_word = 32 / fw_dtype_bits(array->type);
    for (int first = 0; first < count; first += loader->team.threads) {
        fw_dim entry = fw_size_add(sizes, loader->team.thread, first);
        fw_point point = {{[FW_DEPTH] = count > across ? fw_size_div(sizes, entry, across) : 0,
                           [FW_OUTER] = fw_size_mod(sizes, entry, across)}};
        for (int axis = FW_DEPTH; axis <= FW_OUTER; axis++)
            point.at[axis] = fw_size_mul(sizes, point.at[axis], fw_words_run(loader->shape, feed, axis));
        KB_IF (k, fw_index(kernel, fw_size_less(sizes, entry, count), KB_PRED)) {
            const fw_place place =
                *fw_batch_load_places(fw_batch_in_tile(kernel, feed->operand, site, &point, 1), feed->value);
            fw_dim before = fw_size_mod(sizes, place.offset, in_word);
            fw_dim bytes = fw_size_ceil_div(
                sizes, fw_size_mul(sizes, fw_size_add(sizes, before, 1), fw_dtype_bits(array->type)), 8);
            ptx_address to = fw_shared_address(kernel, buffer, fw_size_mul(sizes, entry, 4));
            ptx_address from = fw_element_address(kernel, array, fw_size_sub(sizes, place.offset, before));
            ptx_copy_async(k, to, from, 4, fw_index(kernel, fw_size_mul(sizes, bytes, place.guard), KB_I32));
        }
    }
}

/* Computing */

static void compute_part(const fw_feed_loader *loader, const fw_site *site, const fw_shared_tile *tile,
                         const fw_layout *layout, const fw_point *corner) {
    fw_kernel *kernel = loader->kernel;
    kb *k = kernel->k;
    int count = layout->count[FW_REGISTERS];
    int run = FW_VECTOR_BYTES * 8 / fw_dtype_bits(tile->type);
    const fw_point *own = fw_layout_points(kernel->arena, kernel->sizes, layout, &loader->team, corner);
    bool rounds = false;
    kb_value *values = fw_values_to_multiply(fw_batch_in_tile(kernel, loader->feed->operand, site, own, count),
                                             loader->feed->value, &rounds);
    for (int r = 0; r < count && loader->feed->rounds_to_tf32; r++)
        values[r] = kb_bit_cast(k, ptx_round_tf32(k, kb_bit_cast(k, values[r], KB_I32)), KB_F32);
    for (int r = 0; r < count; r += run)
        fw_store_shared_run(kernel, tile, own[r].at[row_axis(loader)], own[r].at[column_axis(loader)], &values[r], run,
                            rounds);
}

static void load_by_computing(const fw_feed_loader *loader, const fw_site *site, const fw_shared_tile *tile) {
    fw_kernel *kernel = loader->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    int run = FW_VECTOR_BYTES * 8 / fw_dtype_bits(tile->type);
    fw_layout layout = cover(loader, run, loader->feed->runs_along_outer && !loader->feed->is_transposed);
    const int *rows = &layout.shape[row_axis(loader)];
    const int *columns = &layout.shape[column_axis(loader)];
    int budget = COMPUTED_ELEMENTS / run * 4 / fw_register_bytes(fw_register_type(tile->type));
    fw_layout_append(&layout, FW_REGISTERS, row_axis(loader), (int)fw_gcd(tile->rows / *rows, budget));
    int down = tile->rows / *rows;
    int parts = down * (int)fw_divide_up(tile->columns, *columns);
    KB_FOR (k, counter, kb_i32(k, 0), kb_i32(k, parts), kb_i32(k, 1)) {
        fw_dim part = fw_bind_below(kernel, counter, parts);
        fw_point corner = {{0}};
        corner.at[row_axis(loader)] = fw_size_mul(sizes, fw_size_mod(sizes, part, down), *rows);
        corner.at[column_axis(loader)] = fw_size_mul(sizes, fw_size_div(sizes, part, down), *columns);
        compute_part(loader, site, tile, &layout, &corner);
    }
}

void fw_load_feed(const fw_feed_loader *loader, const fw_site *site, kb_value buffer, kb_value barrier) {
    fw_shared_tile tile = loader->tile;
    tile.base = buffer;
    switch (loader->feed->loader) {
    case FW_LOAD_BY_TMA: load_copies_by_tma(loader, *site, tile, barrier); break;
    case FW_LOAD_BY_COPY: load_by_copy(loader, site, &tile); break;
    case FW_LOAD_BY_WORDS: load_words(loader, site, buffer); break;
    case FW_LOAD_BY_COMPUTING: load_by_computing(loader, site, &tile); break;
    }
}

int fw_count_arrivals(unsigned loaders) {
    return ((loaders & FW_BY_TMA) != 0) +
           PTX_WARPGROUP * (((loaders & FW_BY_COPIES) != 0) + ((loaders & FW_BY_STORES) != 0));
}

void fw_fill_stage(fw_kernel *kernel, const fw_stage_fill *fill) {
    kb *k = kernel->k;
    if (fill->loaders & FW_BY_TMA) {
        KB_IF (k, fill->is_leader) {
            ptx_mbarrier_arrive_expecting(k, fill->full_barrier, fill->tma_bytes);
            fill->load(fill->context, FW_BY_TMA);
        }
    }
    if (fill->loaders & FW_BY_COPIES) {
        fill->load(fill->context, FW_BY_COPIES);
        ptx_copy_arrive(k, fill->full_barrier);
    }
    if (fill->loaders & FW_BY_STORES) {
        fill->load(fill->context, FW_BY_STORES);
        if (fill->is_read_by_wgmma) ptx_fence_proxy(k);
        ptx_mbarrier_arrive(k, ptx_shared(fill->full_barrier, 0), kb_true(k));
    }
}
