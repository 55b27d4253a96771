#include "lower/ptx/attention/shape.h"

#include "base/integer.h"

enum { BARRIER_ROOM = 1024, LEAST_SPARE_REGISTERS = 20, USUAL_STAGES = 4, BLOCK_REGISTERS = 512 };

int fw_padded_features(const fw_attention *a, int source) {
    fw_dim features = source == FW_VALUES ? a->o.dims[FW_FEATURE_AXIS] : a->features;
    bool is_summed_in_bytes = source != FW_VALUES && fw_dtype_bits(fw_source_type(a, source)) == 8;
    return (int)fw_round_up(fw_size_most(a->results->sizes, features), is_summed_in_bytes ? 32 : 16);
}

static fw_mma_operand tile_of(const fw_attention *a, const fw_flash_shape *shape, int source, bool is_transposed) {
    int rows = source == FW_QUERIES ? FW_WARPGROUP_ROWS : shape->tile_n;
    int features = fw_padded_features(a, source);
    bool rows_first = (source == FW_VALUES) == is_transposed;
    return (fw_mma_operand){{.type = fw_source_type(a, source),
                             .rows = rows_first ? rows : features,
                             .columns = rows_first ? features : rows,
                             .swizzle = FW_WIDEST_SWIZZLE},
                            is_transposed};
}

fw_mma_operand fw_landing_tile(const fw_attention *a, const fw_flash_shape *shape, int source) {
    return tile_of(a, shape, source, a->sources[source].feed.is_transposed);
}

fw_mma_operand fw_source_tile(const fw_attention *a, const fw_flash_shape *shape, int source) {
    return tile_of(a, shape, source, a->sources[source].feed.is_transposed && !a->sources[source].is_turned_over);
}

fw_shared_tile fw_weight_tile(const fw_attention *a, const fw_flash_shape *shape) {
    return (fw_shared_tile){.type =
                                a->sources[FW_VALUES].is_turned_over ? a->weights.type : fw_source_type(a, FW_VALUES),
                            .rows = FW_WARPGROUP_ROWS,
                            .columns = shape->tile_n,
                            .swizzle = FW_WIDEST_SWIZZLE};
}

int fw_tile_registers(const fw_attention *a, const fw_flash_shape *shape) {
    int weights = shape->overlap ? shape->tile_n * fw_dtype_bits(fw_weight_tile(a, shape).type) / 64 : 0;
    int queries =
        shape->holds_q * fw_padded_features(a, FW_QUERIES) * fw_dtype_bits(fw_source_type(a, FW_QUERIES)) / 64;
    return shape->tile_n / 2 + weights + queries + fw_padded_features(a, FW_VALUES) / 2 * (1 + a->promotes);
}

static int producer_registers(const fw_attention *a, const fw_flash_shape *shape) {
    if (a->sources[FW_KEYS].feed.loader == FW_LOAD_BY_COMPUTING ||
        a->sources[FW_VALUES].feed.loader == FW_LOAD_BY_COMPUTING)
        return 104;
    if (!fw_streams_by_tma(a)) return 88;
    if (a->sources[FW_KEYS].page_size || a->sources[FW_VALUES].is_turned_over) return shape->consumers > 2 ? 56 : 40;
    bool is_plain = !fw_is_ragged(a, FW_QUERIES) && !fw_is_ragged(a, FW_KEYS) && !a->mask &&
                    fw_dim_is_number(fw_size_product(a->results->sizes, a->scores.dims, FW_ATTENTION_RANK));
    return shape->consumers > 2 ? 32 : is_plain ? 24 : 40;
}

/* Only wgmma's targets can trade registers between warpgroups. */
static void share_registers(const fw_attention *a, fw_flash_shape *shape) {
    int each = BLOCK_REGISTERS / (1 + shape->consumers) / 8 * 8;
    bool trades = a->engine == FW_MMA_WARPGROUP && shape->consumers > 1;
    shape->producer_registers = trades ? producer_registers(a, shape) : 0;
    shape->consumer_registers =
        trades ? (each * (1 + shape->consumers) - shape->producer_registers) / shape->consumers / 8 * 8
               : (int)fw_lesser(each, 255);
}

static int tile_bytes(fw_mma_operand operand) { return fw_shared_tile_bytes(&operand.tile); }

static const char *share_memory(const fw_task *task, const fw_attention *a, fw_flash_shape *shape) {
    int queries = shape->consumers * tile_bytes(fw_source_tile(a, shape, FW_QUERIES));
    int step = tile_bytes(fw_landing_tile(a, shape, FW_KEYS)) + tile_bytes(fw_landing_tile(a, shape, FW_VALUES));
    int room = task->target->shared_bytes - BARRIER_ROOM - queries;
    if (a->sources[FW_VALUES].is_turned_over)
        room -= FW_TURNED_STAGES * tile_bytes(fw_source_tile(a, shape, FW_VALUES));
    if (a->engine == FW_MMA_SCALAR) room -= shape->consumers * tile_bytes((fw_mma_operand){fw_weight_tile(a, shape)});
    bool can_prefetch_q = fw_is_loaded_by_tma(a, FW_QUERIES) && !shape->holds_q;
    if (!shape->stages) {
        int spared = can_prefetch_q && shape->consumers > 1 && room - queries >= 2 * step ? queries : 0;
        shape->stages = (int)fw_lesser((room - spared) / step, USUAL_STAGES);
    }
    room -= shape->stages * step;
    shape->q_stages = can_prefetch_q && room >= queries ? 2 : 1;
    return room < 0 || shape->stages < 1 + shape->overlap ? "the tiles need too much shared memory" : NULL;
}

const char *fw_derive_flash_shape(const fw_task *task, const fw_attention *a, fw_flash_shape *shape) {
    shape->consumers = shape->tile_m / FW_WARPGROUP_ROWS;
    share_registers(a, shape);
    if ((a->mask || a->kept || a->sources[FW_VALUES].is_turned_over) && shape->tile_n % 32)
        return "tile_n must be a multiple of 32";
    if (shape->cluster > 1 && !fw_streams_by_tma(a)) return "a cluster needs K and V loaded by TMA";
    if (fw_tile_registers(a, shape) > shape->consumer_registers - LEAST_SPARE_REGISTERS)
        return "the tiles need too many registers";
    return share_memory(task, a, shape);
}

/* The most tiles that one piece of work walks. */
static fw_dim count_walked_tiles(const fw_attention *a, const fw_flash_shape *shape, fw_dim key_tiles) {
    if (!a->band.limits_before || !a->band.limits_after) return key_tiles;
    int64_t keys = a->band.before + a->band.after + fw_cluster_rows(a, shape);
    return fw_size_min(a->results->sizes, key_tiles, fw_divide_up(keys, shape->tile_n) + 1);
}

/* Splitting the keys fills one wave if it can do so well, and else makes so many that the last hardly matters. Keys
 * whose lengths vary always need those. */
static fw_dim count_splits(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape,
                           const fw_flash_grid *grid) {
    enum { LEAST_STEPS_IN_ONE_WAVE = 2, LEAST_STEPS = 16 };
    fw_sizes *sizes = task->sizes;
    int64_t slots = task->target->multiprocessors / shape->cluster;
    fw_dim items = fw_size_max(sizes, grid->items, 1);
    fw_dim tiles = count_walked_tiles(a, shape, grid->key_tiles);
    fw_dim in_one_wave =
        fw_size_min(sizes, fw_size_div(sizes, slots, items), fw_size_div(sizes, tiles, LEAST_STEPS_IN_ONE_WAVE));
    fw_dim in_many =
        fw_size_min(sizes, fw_size_div(sizes, FW_SPLIT_WAVES * slots, items), fw_size_div(sizes, tiles, LEAST_STEPS));
    if (!fw_is_ragged(a, FW_KEYS))
        in_many =
            fw_size_mul(sizes, in_many, fw_size_less(sizes, fw_size_mul(sizes, in_one_wave, items), slots * 4 / 5));
    return fw_size_max(sizes, fw_size_max(sizes, in_one_wave, in_many), 1);
}

fw_flash_grid fw_flash_grid_of(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape) {
    fw_sizes *sizes = task->sizes;
    fw_flash_grid grid = {a->o.dims[FW_BATCH_AXIS], fw_size_div(sizes, a->o.dims[FW_HEAD_AXIS], a->pack),
                          fw_size_ceil_div(sizes, a->o.dims[FW_ROW_AXIS], fw_cluster_rows(a, shape)),
                          fw_size_ceil_div(sizes, a->scores.dims[FW_KEY_AXIS], shape->tile_n)};
    if (a->offsets[FW_QUERIES].id)
        grid.row_tiles = fw_size_add(sizes, grid.row_tiles, fw_size_add(sizes, a->scores.dims[FW_BATCH_AXIS], 1));
    grid.items = fw_size_mul(sizes, fw_size_mul(sizes, grid.batches, grid.head_groups), grid.row_tiles);
    grid.splits = shape->splits ? shape->splits : count_splits(task, a, shape, &grid);
    return grid;
}
