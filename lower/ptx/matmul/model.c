/* How long a matmul kernel takes, in clocks of one multiprocessor. The constants are fitted on an H100. */
#include "lower/ptx/matmul/shape.h"

#include <math.h>

enum {
    LEAST_STEP_CLOCKS = 300,
    LOAD_CLOCKS = 700,
    SECTOR_BYTES = 32, /* of L2 */
    LONG_ROW_BYTES = 1024,
    MANY_RESULTS = 1 << 25,
    COPY_SET_UP_CLOCKS = 50,
    COMPUTED_AT_ONCE = 4096, /* elements, for whose loads a computing producer waits together */
};

static const double clocks_per_microsecond = 1650;
static const double l2_bytes_per_clock = 44;
static const double instructions_per_clock[] = {95, 105}; /* of one warpgroup, and of two */
/* To gather 128 bytes of a convolution's windows by TMA and by threads, and for those to start on a step. */
static const double im2col_row_clocks = 4.2, gathered_window_row_clocks = 4.5, gathered_windows_clocks = 400;
static const double split_filter_row_clocks = 9; /* for TMA to load a row of a filter that starts within a sector */
static const double split_row_clocks = 0.7;      /* the same for a product's operand, and it adds to the step's time */

typedef struct {
    const fw_task *task;
    const fw_product *product;
    const fw_matmul_shape *shape;
    double extents[2]; /* of one group's result */
    double groups;     /* along the rows, that are not empty */
} model;

/* What one step asks of each part of the multiprocessor. */
typedef struct {
    double math, evaluate; /* the consumers' */
    double reads, writes;  /* shared memory moves a row of 128 bytes in a clock */
    double gather;         /* windows pass through the same pipe as those reads */
    double fetch, produce;
    double computing;  /* the part of that in which the producer gathers nothing */
    double split_rows; /* that TMA fetches from within a sector */
} demands;

/* Whether a feed has rows that start between multiples of that many bytes. */
static bool straddles(const model *m, const fw_feed *feed, int64_t bytes) {
    const fw_strided *strided = &feed->strided;
    return strided->source &&
           fw_size_divisor(m->task->sizes, strided->strides[1]) * fw_dtype_bits(feed->value->type) % (8 * bytes);
}

/* It was fitted to long rows and many waves of tiles; a small product loses by avoiding it. Named sizes do not count,
 * since a copy to avoid it would run at every size of the range. */
static bool splits_sectors(const model *m, const fw_feed *feed) {
    if (feed->loader != FW_LOAD_BY_TMA || m->extents[0] * m->extents[1] < MANY_RESULTS) return false;
    fw_dim pitch = feed->strided.strides[1];
    return straddles(m, feed, SECTOR_BYTES) && fw_dim_is_number(pitch) &&
           pitch * fw_dtype_bits(feed->value->type) / 8 >= LONG_ROW_BYTES &&
           fw_dim_is_number(fw_side_extent(m->product, 0)) && fw_dim_is_number(fw_side_extent(m->product, 1));
}

static bool is_filter_beside_im2col(const model *m, const fw_feed *feed) {
    FW_EACH (other, m->product->terms->feeds)
        if (other != feed && other->windowed && other->windowed->pixel_axis == 1) return feed->loader == FW_LOAD_BY_TMA;
    return false;
}

static void add_feed(const model *m, const fw_feed *feed, demands *step) {
    const fw_matmul_shape *shape = m->shape;
    int side = feed->operand->side;
    double bytes = fw_feed_bytes(shape, feed);
    /* TMA is slower over rows that it must fill with zeros, and over rows that straddle L2's lines. */
    double padding = feed->loader == FW_LOAD_BY_TMA ? 1.5 - 0.5 * fmin(1, m->extents[side] / shape->tile[side]) : 1;
    step->writes += bytes / FW_WIDEST_SWIZZLE;
    step->fetch += bytes * padding * (straddles(m, feed, FW_WIDEST_SWIZZLE) ? 1.4 : 1) / fw_feed_sharers(shape, feed) /
                   l2_bytes_per_clock;
    if (feed->loader == FW_LOAD_BY_COPY) step->produce += COPY_SET_UP_CLOCKS + bytes / 8 / feed->copy_bytes;
    if (fw_gathers_windows(feed) && m->product->engine == FW_MMA_WARPGROUP) /* as it was fitted */
        step->gather += gathered_windows_clocks + bytes / FW_WIDEST_SWIZZLE * gathered_window_row_clocks;
    /* TMA is slow to pad channels, and multicast does not help with that. */
    if (feed->windowed)
        step->produce +=
            bytes / FW_WIDEST_SWIZZLE * im2col_row_clocks * (shape->pads ? 1.6 : 1.0 / fw_feed_sharers(shape, feed));
    if (is_filter_beside_im2col(m, feed) && straddles(m, feed, SECTOR_BYTES))
        step->produce += bytes / FW_WIDEST_SWIZZLE * split_filter_row_clocks / fw_feed_sharers(shape, feed);
    else if (splits_sectors(m, feed))
        step->split_rows += bytes / FW_WIDEST_SWIZZLE / fw_feed_sharers(shape, feed);
    if (feed->loader == FW_LOAD_BY_WORDS) step->produce += bytes / 4;
    if (feed->loader != FW_LOAD_BY_COMPUTING) return;
    double elements = (double)shape->tile[side] * shape->depth;
    double computing = elements * (6 + feed->operand->weight) / 64 + ceil(elements / COMPUTED_AT_ONCE) * LOAD_CLOCKS;
    step->produce += computing;
    step->computing += computing;
}

static demands demands_of(const model *m, const fw_term *term, bool multiplies) {
    const fw_product *product = m->product;
    const fw_matmul_shape *shape = m->shape;
    const fw_target *target = m->task->target;
    double boxes = (double)shape->depth / fw_least_depth(product) * term->sum.shifts;
    double columns = multiplies ? product->count * shape->tile[1] : 0;
    double area = shape->tile[0] * columns;
    double flops_per_clock = target->flops_per_microsecond / target->multiprocessors / clocks_per_microsecond;
    /* 128 bytes of K take tensor cores the same time in any type. */
    demands step = {product->engine == FW_MMA_SCALAR ? area * shape->depth / 48
                                                     : 2 * area * 64 * boxes / flops_per_clock};
    /* Each warp or warpgroup reads its own operands. */
    if (product->engine == FW_MMA_WARPGROUP) {
        step.reads = boxes * shape->tile[0] / 64.0 * ((term->a->is_evaluated ? 32 : 64) + columns);
        if (shape->tile[0] == 64) step.math *= 1.15; /* one chain of products cannot keep the tensor cores busy */
    } else {
        const fw_mma mma = fw_shape_mma(product, shape);
        step.reads =
            boxes * shape->team_threads / PTX_WARP * (16 * mma.row_blocks + 8 * mma.column_blocks * product->count);
        step.math *= 1 + 1.0 / mma.row_blocks + 2.0 / mma.column_blocks; /* the same warps load the fragments */
    }
    FW_EACH (feed, term->feeds)
        if (multiplies || feed->operand == term->a) add_feed(m, feed, &step);
    double instructions = term->scale_block ? area * (1 + term->scales[0][0].weight * term->scales[0][1].weight) : 0;
    bool warps_repeat_rows = product->engine != FW_MMA_WARPGROUP && shape->tile[1] > 32;
    if (term->a->is_evaluated)
        instructions += (1 + warps_repeat_rows) * (2 + term->a->weight) * shape->tile[0] * shape->depth;
    step.evaluate = instructions / instructions_per_clock[shape->team_threads > PTX_WARPGROUP];
    return step;
}

static double step_clocks(const model *m, const fw_term *term, bool multiplies) {
    const fw_matmul_shape *shape = m->shape;
    const demands step = demands_of(m, term, multiplies);
    /* A busy card runs at its power limit, so all the work counts, not only the slowest part. */
    double power = 0.6 * step.math + 0.55 * step.writes + 0.25 * step.reads + 0.04 * (step.fetch + step.produce);
    /* A warpgroup that evaluates does not multiply meanwhile, but its neighbour may, and narrow products are soon done.
     */
    double overlap = shape->team_threads > PTX_WARPGROUP || shape->tile[1] <= 32 ? 0.4 : 1;
    double consume = fmax(0.9 * step.math, step.evaluate) +
                     (step.evaluate ? overlap * fmin(0.9 * step.math, step.evaluate) + 190 : 0);
    /* An operand that only one row or column of tiles reads comes from memory rather than L2. */
    bool streams = m->extents[0] <= shape->tile[0] || m->extents[1] <= shape->tile[1];
    /* A lagging wgmma holds two stages at a time, and the others are what hides a load. */
    double loading_stages = fmax(
        shape->stages - 1 - (m->product->engine == FW_MMA_WARPGROUP && !step.evaluate ? 1.0 / term->sum.shifts : 0),
        0.5);
    double latency = fmax((streams ? 2600 : 1600) / loading_stages, LEAST_STEP_CLOCKS);
    return fmax(fmax(fmax(consume, step.reads + (step.gather ? step.gather + step.computing : step.writes / 2)),
                     fmax(0.9 * step.fetch, step.produce)),
                fmax(power, latency)) +
           0.03 * step.fetch + split_row_clocks * step.split_rows;
}

static double loop_clocks(const model *m) {
    const fw_product *product = m->product;
    double clocks = 0;
    for (const fw_term *term = product->terms; term < product->terms + product->term_count; term++) {
        double k = (double)fw_planned(m->task, term->sum.k);
        if (product->grouping == FW_GROUPED_DEPTH) k /= fmax(1, (double)fw_planned(m->task, fw_count_groups(product)));
        double steps = ceil(ceil(k / m->shape->depth) * fw_mean_slabs(&term->sum) / fw_parts_of_k(m->shape));
        clocks +=
            steps * (step_clocks(m, term, true) + (fw_gathers_statistics(term) ? step_clocks(m, term, false) : 0));
    }
    return clocks;
}

static double epilogue_clocks(const fw_product *product, const fw_matmul_shape *shape) {
    const fw_expressions *set = product->epilogue;
    const fw_axes sides[] = {product->axes.axes[FW_M].mask, product->axes.axes[FW_N].mask};
    double per_element = 1;
    /* Each thread repeats the arithmetic of a column, for the few rows that it holds. */
    double rows = 4.0 * shape->tile[0] / shape->team_threads;
    FW_EACH (entry, set->exprs) {
        const fw_expr *expr = *entry;
        if (!(expr->axes & sides[1])) continue;
        if (expr->axes & sides[0])
            per_element += fw_expr_weight(set, expr);
        else if (expr->kind == FW_EXPR_POINTWISE)
            per_element += fw_expr_weight(set, expr) / rows;
    }
    /* A column's elements lie in many lanes and warps. */
    FW_EACH (anchor, set->anchors)
        if (anchor->reducer.op)
            per_element += (anchor->axes & sides[1] ? 2 : 12) * fw_field_count(&anchor->reducer) *
                           fw_field_count(&anchor->reducer);
    for (size_t i = 0; i < set->stores.count; i++) {
        const fw_store *store = &set->stores.items[i];
        double slowness = store->atomic                                                ? 12
                          : product->is_vectored[i]                                    ? 2
                          : !product->outputs[i].source                                ? 4
                          : shape->tile[1] % 32 || product->outputs[i].axes[0] == FW_M ? 2
                                                                                       : 1;
        if (!(sides[1] & ~store->axes) || product->axes.axes[FW_N].extent == 1)
            per_element += fw_dtype_bits(store->target->array.type) / 8.0 * slowness;
    }
    if (shape->splits > 1) per_element = (product->is_swapped ? 12.0 : 6.0) * product->count;
    per_element += 4.0 * (shape->cluster_k - 1) * product->count;
    return 300 * shape->cluster_k + per_element * shape->tile[0] * shape->tile[1] / 100;
}

static double count_waves(const model *m) {
    const fw_matmul_shape *shape = m->shape;
    double clusters = (double)fw_planned(m->task, fw_count_batches(m->product)) * shape->splits * m->groups;
    for (int side = 0; side < 2; side++) {
        double tiles = m->extents[side] / (shape->tile[side] * shape->cluster[side]);
        /* On average, half of each group's last tile is padding. A block with no rows at all waits for its peers. */
        clusters *= side == fw_grouped_side(m->product) ? fmax(tiles + 0.5, 1) : ceil(tiles);
    }
    int blocks = fw_cluster_size(shape);
    /* A cluster lies within one group of multiprocessors, so large ones leave some idle. */
    return ceil(clusters / floor(m->task->target->multiprocessors * (blocks > 2 ? 0.91 : 1.0) / blocks));
}

static double other_launches(const model *m) {
    const fw_product *product = m->product;
    double results =
        (double)fw_planned(m->task, fw_count_batches(product)) * m->extents[0] * m->extents[1] * product->count;
    double sum = FW_LAUNCH_MICROSECONDS +
                 1.5 * sizeof(float) * results * m->shape->splits / m->task->target->bytes_per_microsecond;
    return (m->shape->splits > 1 ? sum : 0) +
           FW_LAUNCH_MICROSECONDS * ((product->grouping != FW_UNGROUPED) + 0.5 * (product->reductions != 0));
}

/* An operand that few tiles share comes from memory as they wait for it. Multicast halves the requests for it, while a
 * cluster along the other side parts the blocks that would have found it together. */
static double cold_operand_factor(const model *m) {
    enum { FEW = 8 };
    const fw_matmul_shape *shape = m->shape;
    const double tiles[] = {m->extents[0] / shape->tile[0], m->extents[1] / shape->tile[1]};
    int shorter = tiles[1] < tiles[0];
    int smaller = shape->tile[1] * m->product->count < shape->tile[0];
    bool shares_smaller = shape->cluster[1 - smaller] > 1 && shape->tile[0] != shape->tile[1] * m->product->count;
    if (tiles[shorter] > FEW ||
        tiles[1 - shorter] * (fw_grouped_side(m->product) == shorter ? m->groups : 1) < 2 * tiles[shorter])
        return shares_smaller ? 1.06 : 1;
    if (shape->cluster[1 - shorter] > 1) return tiles[shorter] > 1 ? 1.2 : 1.04;
    /* A block that TMA fills mostly with zeros falls behind the one that it would share a trip to memory with. */
    if (tiles[shorter] > 1 && tiles[shorter] < 1.75 && shape->cluster[shorter] == 1) return 1.2;
    return tiles[shorter] <= shape->cluster[shorter] || tiles[shorter] > FEW / 2.0 ? 1
           : shape->cluster[shorter] > 1                                           ? 1.03
                                                                                   : 1.07;
}

double fw_model_matmul(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    model m = {task, product, shape, .groups = 1};
    for (int side = 0; side < 2; side++) {
        m.extents[side] = (double)fw_planned(task, fw_side_extent(product, side));
        if (side != fw_grouped_side(product)) continue;
        m.groups = fmax(1, fmin(m.extents[side], (double)fw_planned(task, fw_count_groups(product))));
        m.extents[side] /= m.groups;
    }
    double waves = count_waves(&m);
    double loop = loop_clocks(&m);
    double epilogue = epilogue_clocks(product, shape);
    double busy = shape->pingpong ? waves * fmax(loop + 0.45 * epilogue, epilogue) + fmin(loop, epilogue)
                                  : waves * (loop + epilogue);
    double compute = busy / clocks_per_microsecond;
    double memory = fw_transfer_microseconds(task);
    return FW_LAUNCH_MICROSECONDS + other_launches(&m) + 0.3 * (fw_cluster_size(shape) - 1) +
           cold_operand_factor(&m) * fmax(compute, memory) + 0.05 * fmin(compute, memory);
}
