#include "lower/ptx/attention/shape.h"

enum { BARRIER_ROOM = 1024, LEAST_SPARE_REGISTERS = 16, USUAL_STAGES = 4, LONGEST_BOX = 256, BLOCK_REGISTERS = 512 };

/* Tiles */

int fw_padded_features(const fw_attention *a, int source) {
    bool is_summed_in_bytes = source != FW_VALUES && fw_dtype_bits(fw_source_type(a, source)) == 8;
    return (int)fw_round_up(fw_size_most(a->lookups->sizes, a->sources[source].features), is_summed_in_bytes ? 32 : 16);
}

/* The elements in a row of one box, which is as much as a wide kernel's stages hold of a product's depth. */
static int box_elements(const fw_attention *a, int source) {
    return FW_WIDEST_SWIZZLE * 8 / fw_dtype_bits(fw_source_type(a, source));
}

static bool lands_by_rows(const fw_attention *a, int source) {
    return (a->sources[source].row_axis == FW_DEPTH) == a->sources[source].feed.is_transposed;
}

static fw_shared_tile tile_of(const fw_attention *a, int source, bool by_rows, int rows, int features) {
    return (fw_shared_tile){.type = fw_source_type(a, source),
                            .rows = by_rows ? rows : features,
                            .columns = by_rows ? features : rows,
                            .swizzle = FW_WIDEST_SWIZZLE};
}

fw_mma_operand fw_scoring_tile(const fw_attention *a, const fw_flash_shape *shape, int source) {
    int rows = a->sources[source].side == FW_OWN ? FW_WARPGROUP_ROWS : shape->tile_n;
    int features = a->is_wide ? box_elements(a, source) : fw_padded_features(a, source);
    return (fw_mma_operand){tile_of(a, source, lands_by_rows(a, source), rows, features), !lands_by_rows(a, source)};
}

fw_mma_operand fw_summed_tile(const fw_attention *a, const fw_flash_shape *shape, int source) {
    bool by_rows = lands_by_rows(a, source) && !fw_is_turned_over(a, source);
    int rows = shape->tile_n;
    int features = fw_padded_features(a, source);
    if (a->is_wide) {
        rows = (int)fw_gcd(rows, box_elements(a, source));
        features = (int)fw_round_up(fw_divide_up(features, fw_divide_up(features, shape->slice)), 16);
    }
    return (fw_mma_operand){tile_of(a, source, by_rows, rows, features), by_rows};
}

fw_mma_operand fw_landing_tile(const fw_attention *a, const fw_flash_shape *shape, int source) {
    fw_mma_operand landing = fw_scoring_tile(a, shape, source);
    landing.tile.type = a->sources[source].feed.value->type;
    return landing;
}

int fw_prepared_bytes(const fw_attention *a, const fw_flash_shape *shape, int source) {
    const fw_mma_operand prepared = fw_summed_tile(a, shape, source);
    return fw_shared_tile_bytes(&prepared.tile);
}

fw_shared_tile fw_weight_tile(const fw_attention *a, const fw_flash_shape *shape) {
    int source = a->results->source;
    const fw_mma_operand summed = fw_summed_tile(a, shape, source);
    return (fw_shared_tile){.type = fw_is_turned_over(a, source) ? a->weights.type : summed.tile.type,
                            .rows = FW_WARPGROUP_ROWS,
                            .columns = fw_tile_rows(&summed),
                            .swizzle = FW_WIDEST_SWIZZLE};
}

int fw_weight_words(const fw_attention *a, const fw_flash_shape *shape) {
    return shape->tile_n * fw_dtype_bits(fw_weight_tile(a, shape).type) / 64;
}

int fw_score_gradient_bytes(const fw_attention *a, const fw_flash_shape *shape) {
    const fw_shared_tile tile = fw_weight_tile(a, shape);
    return shape->consumers * fw_shared_tile_bytes(&tile);
}

/* Registers */

int fw_tile_registers(const fw_attention *a, const fw_flash_shape *shape) {
    int scores = a->product_count * shape->tile_n / 2;
    int sums = 0;
    for (int i = 0; i < a->result_count; i++) {
        const fw_mma_operand summed = fw_summed_tile(a, shape, a->results[i].source);
        int own = fw_tile_features(&summed) / 2;
        sums = a->is_wide ? (int)fw_greater(sums, own) : sums + own;
    }
    if (a->is_wide) return (int)fw_greater(scores, sums + fw_weight_words(a, shape));
    int queries =
        shape->holds_q ? fw_padded_features(a, FW_QUERIES) * fw_dtype_bits(fw_source_type(a, FW_QUERIES)) / 64 : 0;
    int words = fw_weight_words(a, shape);
    int totals = a->promotes ? sums : 0;
    /* Promoted sums last for one step, so they can take the scores' place. */
    if (a->promotes && !shape->overlap) return totals + (int)fw_greater(scores, sums + words) + queries;
    return scores + sums + totals + shape->overlap * words + queries;
}

static int producer_registers(const fw_attention *a, const fw_flash_shape *shape) {
    if (fw_producer_loaders(a) >> FW_LOAD_BY_COMPUTING & 1) return 104;
    if (!fw_streams_by_tma(a)) return 88;
    if (a->sources[FW_KEYS].preparation == FW_CONVERTED || a->sources[FW_VALUES].preparation == FW_CONVERTED) return 56;
    if (a->sources[FW_KEYS].page_size) return shape->consumers > 2 ? 56 : 40;
    bool is_plain = !fw_is_ragged(a, FW_OWN) && !fw_is_ragged(a, FW_WALKED) && !a->mask && !a->is_wide &&
                    !a->gradients && !fw_prepares_tiles(a) &&
                    fw_dim_is_number(fw_size_product(a->lookups->sizes, a->scores.dims, FW_ATTENTION_RANK));
    return shape->consumers > 2 ? 32 : is_plain ? 24 : 40;
}

static int starting_registers(const fw_flash_shape *shape) { return BLOCK_REGISTERS / (1 + shape->consumers) / 8 * 8; }

/* ptxas wants each wgmma to fit in the registers that the kernel starts with, whatever its warpgroup gains later. */
static bool has_too_wide_product(const fw_attention *a, const fw_flash_shape *shape) {
    enum { BESIDE_ACCUMULATORS = 30, WIDEST_WGMMA = 256 };
    int64_t columns = shape->tile_n;
    for (int i = 0; i < a->result_count; i++) {
        const fw_mma_operand summed = fw_summed_tile(a, shape, a->results[i].source);
        columns = fw_greater(columns, fw_lesser(fw_tile_features(&summed), WIDEST_WGMMA));
    }
    return a->engine == FW_MMA_WARPGROUP && columns / 2 + BESIDE_ACCUMULATORS > starting_registers(shape);
}

/* Only wgmma's targets can trade registers between warpgroups. */
static void share_registers(const fw_attention *a, fw_flash_shape *shape) {
    int each = starting_registers(shape);
    bool trades = a->engine == FW_MMA_WARPGROUP && shape->consumers > 1;
    shape->producer_registers = trades ? producer_registers(a, shape) : 0;
    shape->consumer_registers =
        trades ? (each * (1 + shape->consumers) - shape->producer_registers) / shape->consumers / 8 * 8
               : (int)fw_lesser(each, 255);
}

/* Shared memory */

static int tile_bytes(fw_mma_operand operand) { return fw_shared_tile_bytes(&operand.tile); }

/* What is left for the sources. */
static int find_room(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape) {
    int room = task->target->shared_bytes - BARRIER_ROOM;
    for (int source = 0; source < FW_SOURCES; source++)
        if (a->sources[source].preparation) room -= FW_PREPARED_STAGES * fw_prepared_bytes(a, shape, source);
    if (a->engine == FW_MMA_SCALAR) room -= shape->consumers * tile_bytes((fw_mma_operand){fw_weight_tile(a, shape)});
    if (a->dq) room -= FW_SCORE_GRADIENT_STAGES * fw_score_gradient_bytes(a, shape) + fw_staged_dq_bytes(a, shape);
    if (fw_streams_statistics(a))
        room -=
            (int)fw_round_up((int64_t)FW_STATISTICS_STAGES * FW_STATISTICS_BYTES * shape->tile_n, FW_SWIZZLE_ALIGNMENT);
    return room;
}

static bool share_one_ring(const fw_attention *a, fw_flash_shape *shape, int room) {
    shape->stage_bytes = FW_SWIZZLE_ALIGNMENT;
    for (int i = 0; i < a->product_count; i++)
        shape->stage_bytes = (int)fw_greater(
            shape->stage_bytes, shape->consumers * tile_bytes(fw_scoring_tile(a, shape, a->products[i][FW_OWN])) +
                                    tile_bytes(fw_scoring_tile(a, shape, a->products[i][FW_WALKED])));
    for (int i = 0; i < a->result_count; i++)
        shape->stage_bytes =
            (int)fw_greater(shape->stage_bytes, tile_bytes(fw_summed_tile(a, shape, a->results[i].source)));
    if (!shape->stages) shape->stages = (int)fw_lesser(room / shape->stage_bytes, (int64_t)2 * USUAL_STAGES);
    return shape->stages >= 2 && shape->stages * shape->stage_bytes <= room;
}

static bool share_among_rings(const fw_attention *a, fw_flash_shape *shape, int room) {
    int own = 0;
    bool can_prefetch = !shape->holds_q;
    for (int i = 0; i < a->product_count; i++) {
        own += shape->consumers * tile_bytes(fw_scoring_tile(a, shape, a->products[i][FW_OWN]));
        can_prefetch &= fw_is_loaded_by_tma(a, a->products[i][FW_OWN]);
    }
    int step =
        tile_bytes(fw_landing_tile(a, shape, a->walked[0])) + tile_bytes(fw_landing_tile(a, shape, a->walked[1]));
    room -= own;
    if (!shape->stages) {
        int spared = can_prefetch && shape->consumers > 1 && room - own >= (a->gradients ? 3 : 2) * step ? own : 0;
        shape->stages = (int)fw_lesser((room - spared) / step, USUAL_STAGES);
    }
    room -= shape->stages * step;
    shape->own_stages = can_prefetch && room >= own ? 2 : 1;
    return room >= 0 && shape->stages >= 1 + shape->overlap;
}

static const char *find_misfit_of_dq(const fw_attention *a, const fw_flash_shape *shape) {
    if (a->is_wide) return "atomics need tiles that hold all the features";
    if (!fw_is_loaded_by_tma(a, FW_KEYS) || !lands_by_rows(a, FW_KEYS))
        return "atomics need K loaded by TMA, with its features side by side";
    if (!fw_shares_out_dq(a, shape))
        return "atomics need one block of 64 queries by 64 features for each 64 rows of the tile";
    return NULL;
}

const char *fw_derive_flash_shape(const fw_task *task, const fw_attention *a, fw_flash_shape *shape) {
    shape->consumers = shape->tile_m / FW_WARPGROUP_ROWS;
    share_registers(a, shape);
    const char *misfit = a->dq ? find_misfit_of_dq(a, shape) : NULL;
    if (misfit) return misfit;
    if ((a->mask || a->kept || a->is_wide || fw_is_turned_over(a, FW_VALUES)) && shape->tile_n % 32)
        return "tile_n must be a multiple of 32";
    /* Unless both products are in flight at once, ptxas 13.0 may pack the weights into the registers that hold Q. */
    if (shape->holds_q && a->engine == FW_MMA_WARPGROUP && !shape->overlap) return "holds_q needs overlap";
    if (shape->cluster > 1 && !fw_streams_by_tma(a)) return "a cluster needs its sources loaded by TMA";
    for (int source = 0; source < FW_SOURCES; source++)
        if (fw_is_loaded_by_tma(a, source) && fw_scoring_tile(a, shape, source).tile.rows > LONGEST_BOX)
            return "a source's tile would be too long";
    if (fw_tile_registers(a, shape) > shape->consumer_registers - LEAST_SPARE_REGISTERS ||
        has_too_wide_product(a, shape))
        return "the tiles need too many registers";
    bool fits = (a->is_wide ? share_one_ring : share_among_rings)(a, shape, find_room(task, a, shape));
    return fits ? NULL : "the tiles need too much shared memory";
}

/* The grid */

static fw_dim count_walked_tiles(const fw_attention *a, const fw_flash_shape *shape, fw_dim key_tiles) {
    if (!a->band.limits_before || !a->band.limits_after) return key_tiles;
    int64_t keys = a->band.before + a->band.after + fw_cluster_rows(a, shape);
    return fw_size_min(a->lookups->sizes, key_tiles, fw_divide_up(keys, shape->tile_n) + 1);
}

/* The gradients of keys that many heads share have few tiles, each with a long walk. Under a band the longest takes
 * twice the mean, and under a mask any multiple of it, so that one wave would leave most of the card waiting. */
static fw_dim count_balancing_splits(fw_sizes *sizes, const fw_attention *a, int64_t slots, fw_dim items,
                                     fw_dim tiles) {
    enum { LEAST_STEPS = 64 };
    bool is_triangle = a->band.limits_before != a->band.limits_after;
    if (fw_members_together(a) == 1 || !(a->mask || is_triangle)) return 1;
    fw_dim wanted = fw_size_div(sizes, (a->mask ? FW_SPLIT_WAVES : 2) * slots, items);
    fw_dim worthwhile = fw_size_div(sizes, fw_size_mul(sizes, tiles, a->members), LEAST_STEPS);
    return fw_size_min(sizes, wanted, fw_size_min(sizes, worthwhile, tiles));
}

/* Splitting the keys fills one wave if it can do so well, and else makes so many that the last hardly matters. Keys
 * whose lengths vary always need those. */
static fw_dim count_splits(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape,
                           const fw_flash_grid *grid) {
    enum { LEAST_STEPS_IN_ONE_WAVE = 2, LEAST_STEPS = 16 };
    fw_sizes *sizes = task->sizes;
    int64_t slots = task->target->multiprocessors / shape->cluster;
    fw_dim items = fw_size_max(sizes, grid->items, 1);
    fw_dim tiles = grid->walked_tiles;
    fw_dim in_one_wave =
        fw_size_min(sizes, fw_size_div(sizes, slots, items), fw_size_div(sizes, tiles, LEAST_STEPS_IN_ONE_WAVE));
    fw_dim in_many =
        fw_size_min(sizes, fw_size_div(sizes, FW_SPLIT_WAVES * slots, items), fw_size_div(sizes, tiles, LEAST_STEPS));
    if (!fw_is_ragged(a, FW_WALKED))
        in_many =
            fw_size_mul(sizes, in_many, fw_size_less(sizes, fw_size_mul(sizes, in_one_wave, items), slots * 4 / 5));
    fw_dim balancing = count_balancing_splits(sizes, a, slots, items, tiles);
    return fw_size_max(sizes, fw_size_max(sizes, in_one_wave, in_many), fw_size_max(sizes, balancing, 1));
}

fw_flash_grid fw_flash_grid_of(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape) {
    fw_sizes *sizes = task->sizes;
    fw_flash_grid grid = {fw_own_dims(a)[FW_BATCH_AXIS], fw_size_div(sizes, fw_own_dims(a)[FW_HEAD_AXIS], a->pack),
                          fw_size_ceil_div(sizes, fw_own_dims(a)[FW_ROW_AXIS], fw_cluster_rows(a, shape)),
                          fw_size_ceil_div(sizes, a->scores.dims[FW_KEY_AXIS], shape->tile_n)};
    grid.head_groups = fw_size_mul(sizes, grid.head_groups, fw_members_apart(a));
    if (a->offsets[FW_OWN].id)
        grid.row_tiles = fw_size_add(sizes, grid.row_tiles, fw_size_add(sizes, a->scores.dims[FW_BATCH_AXIS], 1));
    grid.items = fw_size_mul(sizes, fw_size_mul(sizes, grid.batches, grid.head_groups), grid.row_tiles);
    grid.walked_tiles = count_walked_tiles(a, shape, grid.key_tiles);
    grid.splits = shape->splits ? shape->splits : count_splits(task, a, shape, &grid);
    grid.parts = fw_size_mul(sizes, grid.splits, fw_members_apart(a));
    return grid;
}
