#include "lower/ptx/matmul/shape.h"

#include "base/integer.h"
#include "lower/ptx/matmul/reduction.h"
#include "lower/ptx/tile/reduce.h"

enum {
    USUAL_STAGES = 8,
    BARRIER_ROOM = 1024,
    STARTING_REGISTERS = 168, /* of three warpgroups; only wgmma's targets can trade them */
    LEAST_SPARE_REGISTERS = 40,
    WIDEST_WGMMA = 256,
    LONGEST_BOX = 256,
    MOST_WORDS = 1024
};

static int extent_along(const fw_matmul_shape *shape, const fw_feed *feed, int axis) {
    return axis == FW_DEPTH ? shape->depth : shape->tile[feed->operand->side];
}

fw_mma_operand fw_feed_tile(const fw_matmul_shape *shape, const fw_feed *feed) {
    fw_shared_tile tile = {.type = feed->value->type,
                           .rows = extent_along(shape, feed, feed->is_transposed ? FW_DEPTH : FW_OUTER),
                           .columns = extent_along(shape, feed, feed->is_transposed ? FW_OUTER : FW_DEPTH),
                           .swizzle = FW_WIDEST_SWIZZLE};
    if (feed->has_halo) tile.rows += FW_HALO_ROWS;
    if (feed->operand->is_evaluated) tile.swizzle = (int)fw_gcd(tile.swizzle, fw_packed_bytes(tile.type, tile.columns));
    if (feed->operand->side && feed->loader != FW_LOAD_BY_WORDS && !feed->is_transposed)
        tile.gap = shape->neighbours * tile.rows;
    return (fw_mma_operand){tile, feed->is_transposed};
}

int fw_words_run(const fw_matmul_shape *shape, const fw_feed *feed, int axis) {
    return (int)fw_gcd(extent_along(shape, feed, axis), feed->runs[axis]);
}

int fw_words_along(const fw_matmul_shape *shape, const fw_feed *feed, int axis) {
    return extent_along(shape, feed, axis) / fw_words_run(shape, feed, axis);
}

int fw_feed_bytes(const fw_matmul_shape *shape, const fw_feed *feed) {
    if (feed->loader == FW_LOAD_BY_WORDS)
        return 4 * fw_words_along(shape, feed, FW_DEPTH) * fw_words_along(shape, feed, FW_OUTER);
    const fw_mma_operand operand = fw_feed_tile(shape, feed);
    return fw_shared_tile_bytes(&operand.tile) * (int)fw_greater(feed->copies, 1);
}

/* Interleaved tiles take the room that they would one after another, but start only a box apart. */
static int interleaving_shift(const fw_matmul_shape *shape, const fw_term *term, const fw_feed *feed) {
    const fw_shared_tile tile = fw_feed_tile(shape, feed).tile;
    return tile.gap ? (int)(feed->operand - term->b) * (tile.rows * tile.swizzle - fw_shared_tile_bytes(&tile)) : 0;
}

/* The tiles come first, since they must be aligned. NULL gives the end. */
int fw_feed_offset(const fw_matmul_shape *shape, const fw_term *term, const fw_feed *feed) {
    int offset = 0;
    for (int words = 0; words < 2; words++) {
        FW_EACH (other, term->feeds) {
            if ((other->loader == FW_LOAD_BY_WORDS) != words) continue;
            if (other == feed) return offset + interleaving_shift(shape, term, feed);
            offset += (int)fw_round_up(fw_feed_bytes(shape, other), words ? 4 : FW_SWIZZLE_ALIGNMENT);
        }
    }
    return (int)fw_round_up(offset, FW_SWIZZLE_ALIGNMENT);
}

int fw_feed_sharers(const fw_matmul_shape *shape, const fw_feed *feed) {
    return feed->loader == FW_LOAD_BY_TMA ? shape->cluster[1 - feed->operand->side] : 1;
}

fw_mma fw_shape_mma(const fw_product *product, const fw_matmul_shape *shape) {
    return fw_mma_plan(product->engine, product->types, shape->team_threads, shape->tile, product->count);
}

/* With scales, each step's sums are held apart from the totals. */
int fw_accumulator_registers(const fw_product *product, const fw_matmul_shape *shape) {
    return shape->tile[0] * shape->tile[1] / shape->team_threads * product->count *
           fw_dtype_bits(product->epilogue->product_type) / 32 * (product->terms->scale_block ? 2 : 1);
}

int fw_sums_bytes(const fw_product *product, const fw_matmul_shape *shape) {
    return shape->tile[0] * shape->tile[1] * product->count * fw_dtype_bits(product->epilogue->product_type) / 8;
}

/* One that gathers windows holds an address and a guard for each, and takes what few accumulators leave. */
static int producer_registers(const fw_product *product, const fw_matmul_shape *shape) {
    unsigned loaders = fw_loaders_of(product);
    int accumulators = fw_accumulator_registers(product, shape);
    FW_EACH (feed, product->terms->feeds)
        if (fw_gathers_windows(feed) && feed->loader == FW_LOAD_BY_COPY && accumulators <= 128)
            return accumulators <= 112 ? 136 : 120;
    if (loaders >> FW_LOAD_BY_COMPUTING & 1) return 104;
    if (loaders >> FW_LOAD_BY_COPY & 1) return 88;
    return loaders >> FW_LOAD_BY_WORDS & 1 || product->grouping || product->term_count > 1 ? 40 : 24;
}

static const char *check_feed(const fw_product *product, const fw_matmul_shape *shape, const fw_feed *feed) {
    if (feed->loader == FW_LOAD_BY_WORDS)
        return fw_feed_bytes(shape, feed) > 4 * MOST_WORDS ? "a step would need too many scales" : NULL;
    const fw_shared_tile tile = fw_feed_tile(shape, feed).tile;
    if (tile.swizzle < 32 || (tile.rows > LONGEST_BOX && !feed->windowed))
        return "an operand's tile would be too narrow or too long";
    if (tile.rows % (8 * fw_feed_sharers(shape, feed))) return "the cluster cannot share the tile's rows in eights";
    if (!fw_fits_runs(&feed->strided, &tile, tile.rows / fw_feed_sharers(shape, feed)))
        return "a box would straddle an operand's runs";
    if (feed->has_halo && fw_box_count(&tile) > 1) return "a step with a halo takes 128 bytes of K";
    if (feed->windowed && !fw_windowed_fits(feed->windowed, &tile)) return "a box would straddle taps or groups";
    bool lie_apart = feed->is_transposed && tile.columns % fw_box_columns(&tile);
    if (product->engine == FW_MMA_WARPGROUP && product->count > 1 && feed->operand->side &&
        (lie_apart || product->count * shape->tile[1] > WIDEST_WGMMA))
        return "the products' tiles cannot lie side by side";
    return NULL;
}

/* A block releases its stages to its row and its column of the cluster. Only a shared load then keeps the block across
 * the diagonal from running ahead, and from releasing a stage twice in one phase. */
static const char *check_cluster(const fw_matmul_shape *shape, const fw_term *term) {
    if (shape->cluster[0] == 1 || shape->cluster[1] == 1) return NULL;
    FW_EACH (feed, term->feeds)
        if (fw_feed_sharers(shape, feed) > 1) return NULL;
    return "a cluster along both M and N needs an operand that TMA loads";
}

static const char *check_tile(const fw_product *product, const fw_matmul_shape *shape) {
    if (product->engine != FW_MMA_WARPGROUP && shape->tile[1] % 32 && (shape->tile[1] != 16 || shape->tile[0] % 128))
        return "tile_n must be a multiple of 32";
    if (shape->depth < fw_least_depth(product)) return "a step must take at least 128 bytes of K";
    if (product->terms->scale_block % shape->depth) return "a step must lie within a block of the scales";
    if (fw_accumulator_registers(product, shape) > shape->consumer_registers - LEAST_SPARE_REGISTERS)
        return "the tile needs too many registers";
    if (fw_cluster_size(shape) > 4) return "a cluster may have at most 4 blocks";
    if ((shape->splits > 1 && !fw_can_finish_apart(product)) || (shape->cluster_k > 1 && !fw_can_split(product)))
        return "K cannot be split in this kernel";
    if (shape->cluster_k > 1 && (shape->splits > 1 || shape->pingpong || fw_multicasts(shape)))
        return "a cluster that splits K cannot share anything else";
    if (shape->queue && (shape->pingpong || shape->cluster_k > 1))
        return "a queue cannot go with pingpong or cluster_k";
    return NULL;
}

/* Takes the buffers through which warps combine their parts out of `room`. */
static const char *check_reductions(const fw_product *product, const fw_matmul_shape *shape, int *room) {
    if (!product->reductions) return NULL;
    const fw_mma mma = fw_shape_mma(product, shape);
    FW_EACH (anchor, product->epilogue->anchors) {
        if (!anchor->reducer.op) continue;
        fw_tile_reduction reduction;
        const char *misfit = fw_plan_tile_reduction(product, anchor, &mma.layout, &reduction);
        if (misfit) return misfit;
        int bytes = fw_finds_position(&anchor->reducer) ? 8 : fw_register_bytes(anchor->reducer.type);
        *room -= 2 * (1 + shape->pingpong) * fw_field_count(&anchor->reducer) * bytes *
                 fw_exchanged_values(&reduction.layout, reduction.reduced);
    }
    return NULL;
}

const char *fw_derive_shape(const fw_task *task, const fw_product *product, fw_matmul_shape *shape) {
    bool is_wgmma = product->engine == FW_MMA_WARPGROUP;
    shape->team_threads = is_wgmma && (shape->pingpong || shape->tile[0] % 128) ? PTX_WARPGROUP : 2 * PTX_WARPGROUP;
    shape->neighbours = is_wgmma ? product->count - 1 : 0;
    shape->consumers = shape->pingpong ? 2 : shape->team_threads / PTX_WARPGROUP;
    shape->staging_buffers = is_wgmma && shape->splits > 1 && !product->is_swapped ? 2 : 0;
    for (size_t i = 0; i < product->epilogue->stores.count && shape->splits == 1; i++)
        shape->staging_buffers =
            (int)fw_greater(shape->staging_buffers, product->outputs[i].source ? 2 : product->is_vectored[i]);
    bool trades = is_wgmma && shape->consumers == 2;
    shape->producer_registers = trades ? producer_registers(product, shape) : 0;
    shape->consumer_registers = trades                  ? (3 * STARTING_REGISTERS - shape->producer_registers) / 2
                                : shape->consumers == 2 ? STARTING_REGISTERS
                                                        : 255;

    int room = task->target->shared_bytes - BARRIER_ROOM -
               shape->staging_buffers * FW_STAGING_BYTES * shape->consumers * PTX_WARPGROUP / PTX_WARP;
    room -= (shape->cluster_k - 1) * fw_sums_bytes(product, shape);
    const char *misfit = check_tile(product, shape);
    if (!misfit) misfit = check_reductions(product, shape, &room);
    shape->stage_bytes = FW_SWIZZLE_ALIGNMENT;
    for (const fw_term *term = product->terms; term < product->terms + product->term_count && !misfit; term++) {
        misfit = check_cluster(shape, term);
        FW_EACH (feed, term->feeds)
            if (!misfit) misfit = check_feed(product, shape, feed);
        shape->stage_bytes = (int)fw_greater(shape->stage_bytes, fw_feed_offset(shape, term, NULL));
    }
    if (misfit) return misfit;
    if (!shape->stages) shape->stages = (int)fw_lesser(USUAL_STAGES, room / shape->stage_bytes);
    return shape->stages < 2 || shape->stages * shape->stage_bytes > room ? "the stages need too much shared memory"
                                                                          : NULL;
}
