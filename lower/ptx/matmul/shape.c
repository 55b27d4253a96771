#include "lower/ptx/matmul/shape.h"

#include "base/integer.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum {
    MOST_STAGES = 8,
    MOST_SPLITS = 64,
    LEAST_STEP_CLOCKS = 300,
    LOAD_LATENCY_SHARE = 11, /* in instructions for each element: a computing producer waits for each batch of loads */
    BARRIER_ROOM = 1024,
    TUNED_SHAPES = 14
};

static const fw_knob tile_m_knob = {"tile_m", "Rows of the result in one tile.", 64, 256, 64};
static const fw_knob tile_n_knob = {"tile_n", "Columns of the result in one tile.", 16, 256, 16};
static const fw_knob pingpong_knob = {"pingpong", "Whether two warpgroups take tiles in turn rather than share each.",
                                      0, 1, 1};
static const fw_knob cluster_m_knob = {"cluster_m", "Blocks along M that share loads of B.", 1, 4, 0};
static const fw_knob cluster_n_knob = {"cluster_n", "Blocks along N that share loads of A.", 1, 4, 0};
static const fw_knob splits_knob = {"splits", "Blocks that share a tile along K; a second launch adds their sums.", 1,
                                    MOST_SPLITS, 1};
static const fw_knob stages_knob = {"stages", "Steps of K that shared memory holds.", 2, 16, 1};
static const fw_knob band_knob = {"band", "Clusters along M that are walked together, to reuse L2.", 1, 1024, 1};

fw_mma_operand fw_operand_tile(const fw_product *product, const fw_matmul_shape *shape, int number) {
    const fw_operand_plan *operand = &product->operands[number];
    int outer = shape->tile[number > 0];
    return (fw_mma_operand){{.type = operand->value->type,
                             .rows = operand->is_transposed ? shape->depth : outer,
                             .columns = operand->is_transposed ? outer : shape->depth,
                             .swizzle = FW_WIDEST_SWIZZLE},
                            operand->is_transposed};
}

int fw_operand_offset(const fw_product *product, const fw_matmul_shape *shape, int number) {
    int offset = 0;
    for (int i = 0; i < number; i++) {
        const fw_mma_operand operand = fw_operand_tile(product, shape, i);
        offset += fw_shared_tile_bytes(&operand.tile);
    }
    return offset;
}

static bool uses_only_tma(const fw_product *product) {
    return fw_count_loaders(product, FW_LOAD_BY_TMA) == 1 + product->count;
}

static bool can_multicast(const fw_product *product) {
    return uses_only_tma(product) && product->engine == FW_MMA_WARPGROUP;
}

int fw_accumulator_registers(const fw_product *product, const fw_matmul_shape *shape) {
    return shape->tile[0] * shape->tile[1] / shape->team_threads * product->count *
           fw_dtype_bits(fw_accumulator_type(product->operands[0].value->type)) / 32;
}

static int shared_room(const fw_task *task, const fw_matmul_shape *shape) {
    return task->target->shared_bytes - BARRIER_ROOM -
           shape->staging_buffers * FW_STAGING_BYTES * shape->consumers * PTX_WARPGROUP / PTX_WARP;
}

static void derive(const fw_task *task, const fw_product *product, fw_matmul_shape *shape) {
    bool is_wgmma = product->engine == FW_MMA_WARPGROUP;
    shape->depth = FW_WIDEST_SWIZZLE * 8 / fw_dtype_bits(product->operands[0].value->type);
    shape->team_threads = is_wgmma && (shape->pingpong || shape->tile[0] % 128) ? PTX_WARPGROUP : 2 * PTX_WARPGROUP;
    shape->consumers = shape->pingpong ? 2 : shape->team_threads / PTX_WARPGROUP;
    shape->staging_buffers = is_wgmma && shape->splits > 1 ? 2 : 0;
    for (size_t i = 0; i < product->epilogue->stores.count; i++)
        if (product->outputs[i].source) shape->staging_buffers = 2;
    /* Three warpgroups start with 168 registers each, and only wgmma's targets can trade them. */
    bool trades = is_wgmma && shape->consumers == 2;
    shape->producer_registers = trades ? (uses_only_tma(product) ? 24 : 104) : 0;
    shape->consumer_registers = trades ? (3 * 168 - shape->producer_registers) / 2 : shape->consumers == 2 ? 168 : 255;
    int stage_bytes = fw_stage_bytes(product, shape);
    assert(stage_bytes > 0);
    shape->stages = (int)fw_lesser(MOST_STAGES, shared_room(task, shape) / stage_bytes);
}

/* NULL if the shape can be built. */
static const char *find_misfit(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    if (product->engine != FW_MMA_WARPGROUP && shape->tile[1] % 32) return "tile_n must be a multiple of 32";
    if (product->engine == FW_MMA_WARPGROUP && product->count > 1 &&
        (product->count * shape->tile[1] > tile_n_knob.most ||
         (product->operands[1].is_transposed && shape->tile[1] % 64)))
        return "the products' tiles cannot lie side by side";
    if (fw_accumulator_registers(product, shape) > shape->consumer_registers - 40)
        return "the tile needs too many registers";
    if (shape->stages < 2 || shape->stages * fw_stage_bytes(product, shape) > shared_room(task, shape))
        return "the stages need too much shared memory";
    if (shape->cluster[0] * shape->cluster[1] > 4) return "a cluster may have at most 4 blocks";
    for (int side = 0; side < 2; side++)
        if (fw_operand_tile(product, shape, side).tile.rows % (8 * shape->cluster[1 - side]))
            return "the cluster cannot share the tile's rows in eights";
    return NULL;
}

/* The model counts clocks of one multiprocessor. */
static const double clocks_per_microsecond = 1650;
static const double l2_bytes_per_clock = 44;

static double instructions_in(const fw_expressions *set, fw_axes varying) {
    double instructions = 0;
    FW_EACH (expr, set->exprs)
        if (((*expr)->axes & varying) == varying) instructions += fw_expr_weight(set, *expr);
    return instructions;
}

static double step_clocks(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    int columns = product->count * shape->tile[1];
    double area = (double)shape->tile[0] * columns;
    double flops_per_clock =
        task->target->flops_per_microsecond / task->target->multiprocessors / clocks_per_microsecond;
    /* A step is 128 bytes of K, which takes tensor cores the same time in any type. */
    double math = product->engine == FW_MMA_SCALAR ? area * shape->depth / 48 : 2 * area * 64 / flops_per_clock;
    /* Shared memory moves a row of 128 bytes in a clock, and each warp or warpgroup reads its own operands. */
    double writes = shape->tile[0] + columns;
    double reads = product->engine == FW_MMA_WARPGROUP ? shape->tile[0] / 64.0 * (64 + columns) : 3 * writes;
    double fetch = 0;
    double produce = 0;
    for (int i = 0; i <= product->count; i++) {
        const fw_operand_plan *operand = &product->operands[i];
        int side = i > 0;
        fetch += (double)shape->tile[side] * FW_WIDEST_SWIZZLE / shape->cluster[1 - side] / l2_bytes_per_clock;
        if (operand->loader == FW_LOAD_BY_COPY) produce += shape->tile[side] * 16.0 / operand->strided.alignment;
        if (operand->loader == FW_LOAD_BY_COMPUTING)
            produce += (double)shape->tile[side] * shape->depth *
                       (6 + instructions_in(operand->set, 1) + LOAD_LATENCY_SHARE) / 64;
    }
    /* A busy card runs at its power limit, so all the work counts, not only the slowest part. Fitted on an H100. */
    double power = 0.6 * math + 0.55 * writes + 0.25 * reads + 0.04 * (fetch + produce);
    /* An operand that only one row or column of tiles reads comes from memory rather than L2. */
    bool streams = fw_planned(task, product->m) <= shape->tile[0] || fw_planned(task, product->n) <= shape->tile[1];
    /* wgmma holds two stages at a time, and the others are what hides a load. */
    double loading_stages = fmax(shape->stages - (product->engine == FW_MMA_WARPGROUP ? 2 : 1), 0.5);
    double latency = fmax((streams ? 2600 : 1600) / loading_stages, LEAST_STEP_CLOCKS);
    return fmax(fmax(fmax(0.9 * math, reads + writes / 2), fmax(0.9 * fetch, produce)), fmax(power, latency)) +
           0.01 * fetch;
}

static double epilogue_clocks(const fw_product *product, const fw_matmul_shape *shape) {
    const fw_expressions *set = product->epilogue;
    double per_element =
        1 + instructions_in(set, product->result_axes.axes[0].mask | product->result_axes.axes[1].mask);
    for (size_t i = 0; i < set->stores.count; i++)
        per_element += fw_dtype_bits(set->stores.items[i].target->array.type) / 8.0 *
                       (!product->outputs[i].source ? 4
                        : shape->tile[1] % 32       ? 2
                                                    : 1);
    if (shape->splits > 1) per_element = 6.0 * product->count;
    return 300 + per_element * shape->tile[0] * shape->tile[1] / 100;
}

static double model(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    const fw_dim extents[] = {product->m, product->n};
    double clusters = (double)fw_planned(task, product->batches) * shape->splits;
    for (int side = 0; side < 2; side++)
        clusters *=
            (double)fw_divide_up(fw_planned(task, extents[side]), (int64_t)shape->tile[side] * shape->cluster[side]);
    int blocks = shape->cluster[0] * shape->cluster[1];
    /* A cluster lies within one group of multiprocessors, so large ones leave some idle. */
    double waves = ceil(clusters / floor(task->target->multiprocessors * (blocks > 2 ? 0.91 : 1.0) / blocks));
    double loop = (double)fw_divide_up(fw_planned(task, product->k), (int64_t)shape->depth * shape->splits) *
                  step_clocks(task, product, shape);
    double epilogue = epilogue_clocks(product, shape);
    double busy = shape->pingpong ? waves * fmax(loop + 0.45 * epilogue, epilogue) + fmin(loop, epilogue)
                                  : waves * (loop + epilogue);
    double compute = busy / clocks_per_microsecond;
    double memory = fw_transfer_microseconds(task);
    double results = (double)fw_planned(task, product->batches) * (double)fw_planned(task, product->m) *
                     (double)fw_planned(task, product->n) * product->count;
    double finish = shape->splits > 1 ? FW_LAUNCH_MICROSECONDS + 1.5 * sizeof(float) * results * shape->splits /
                                                                     task->target->bytes_per_microsecond
                                      : 0;
    return FW_LAUNCH_MICROSECONDS + finish + (blocks > 1 ? 0.5 : 0) + fmax(compute, memory) +
           0.05 * fmin(compute, memory);
}

static int fastest_first(const void *a, const void *b) {
    const fw_matmul_shape *x = a;
    const fw_matmul_shape *y = b;
    if (x->microseconds != y->microseconds) return x->microseconds < y->microseconds ? -1 : 1;
    return x->band - y->band;
}

/* Beyond this many, the epilogue or the operands' fragments are likely to spill. */
static int comfortable_accumulators(const fw_product *product, const fw_matmul_shape *shape) {
    if (product->engine != FW_MMA_WARPGROUP) return product->engine == FW_MMA_WARP ? 96 : 64;
    bool is_lean =
        product->epilogue->sources.count == 1 && product->epilogue->exprs.count <= 2 && product->outputs[0].source;
    return shape->consumer_registers <= 200 ? 128 : shape->pingpong && is_lean ? 192 : 160;
}

typedef FW_VEC(fw_matmul_shape) shape_list;

/* The same shape with as many splits as fill one wave, if it leaves most of the card idle. A workspace that grew with a
 * named size's whole range would not be worth it. */
static void add_split_shape(const fw_task *task, const fw_product *product, fw_matmul_shape shape, shape_list *shapes) {
    enum { LEAST_STEPS = 4, MOST_RESULTS = 1 << 22 };
    fw_sizes *sizes = task->sizes;
    if (shape.pingpong || fw_size_most(sizes, fw_size_mul(sizes, product->batches,
                                                          fw_size_mul(sizes, product->m, product->n))) > MOST_RESULTS)
        return;
    int64_t blocks = fw_planned(task, product->batches);
    for (int side = 0; side < 2; side++)
        blocks *= fw_round_up(fw_divide_up(fw_planned(task, side ? product->n : product->m), shape.tile[side]),
                              shape.cluster[side]);
    int64_t most = fw_lesser(MOST_SPLITS, fw_planned(task, product->k) / shape.depth / LEAST_STEPS);
    shape.splits = (int)fw_lesser(most, task->target->multiprocessors / fw_greater(blocks, 1));
    shape.band = (int)shapes->count;
    derive(task, product, &shape);
    if (shape.splits < 2 || find_misfit(task, product, &shape)) return;
    shape.microseconds = model(task, product, &shape);
    FW_PUSH(task->arena, *shapes, shape);
}

static shape_list list_shapes(const fw_task *task, const fw_product *product) {
    static const int clusters[][2] = {{1, 1}, {2, 1}, {1, 2}};
    shape_list shapes = {0};
    for (int rows = tile_m_knob.least; rows <= tile_m_knob.most; rows += tile_m_knob.step) {
        for (int columns = tile_n_knob.most; columns >= tile_n_knob.least; columns -= tile_n_knob.step) {
            for (int variant = 0; variant < 2 * (can_multicast(product) ? (int)FW_COUNT(clusters) : 1); variant++) {
                /* Until the shapes are sorted, `band` keeps ties in this order. */
                fw_matmul_shape shape = {{rows, columns},
                                         {clusters[variant / 2][0], clusters[variant / 2][1]},
                                         variant % 2,
                                         .splits = 1,
                                         .band = (int)shapes.count};
                derive(task, product, &shape);
                if ((shape.pingpong && product->engine != FW_MMA_WARPGROUP) || find_misfit(task, product, &shape))
                    continue;
                if (fw_accumulator_registers(product, &shape) > comfortable_accumulators(product, &shape)) continue;
                shape.microseconds = model(task, product, &shape);
                FW_PUSH(task->arena, shapes, shape);
                add_split_shape(task, product, shape, &shapes);
            }
        }
    }
    if (shapes.count) qsort(shapes.items, shapes.count, sizeof *shapes.items, fastest_first);
    return shapes;
}

/* A wave's tiles should span about a square of the result. */
static int default_band(const fw_task *task, const fw_matmul_shape *shape) {
    double side = sqrt((double)task->target->multiprocessors * shape->tile[0] * shape->tile[1]);
    return (int)fw_greater(fw_power_of_two_above((int64_t)(side * 0.7 / shape->tile[0] / shape->cluster[0])), 1);
}

static void suggest(fw_task *task, const fw_product *product, const fw_matmul_shape *shape, int band) {
    const char *setting = fw_format(task->arena, "tile_m=%d,tile_n=%d,splits=%d,band=%d", shape->tile[0],
                                    shape->tile[1], shape->splits, band);
    if (product->engine == FW_MMA_WARPGROUP)
        setting = fw_format(task->arena, "%s,pingpong=%d", setting, shape->pingpong);
    if (can_multicast(product))
        setting = fw_format(task->arena, "%s,cluster_m=%d,cluster_n=%d", setting, shape->cluster[0], shape->cluster[1]);
    fw_suggest_knobs(task->unit->knobs, "%s", setting);
}

/* Each knob that is not pinned takes its value from the best shape that agrees with the knobs before it. */
static fw_status choose_field(fw_task *task, const fw_knob *knob, shape_list *shapes, fw_matmul_shape *shape,
                              int *field) {
    FW_TRY(fw_task_knob(task, knob, field));
    ptrdiff_t position = (char *)field - (char *)shape;
    size_t kept = 0;
    FW_EACH (candidate, *shapes)
        if (*(const int *)((const char *)candidate + position) == *field) shapes->items[kept++] = *candidate;
    shapes->count = kept;
    if (kept) *shape = shapes->items[0];
    return FW_OK;
}

fw_status fw_choose_matmul_shape(fw_task *task, const fw_product *product, fw_matmul_shape *shape) {
    shape_list shapes = list_shapes(task, product);
    if (!shapes.count) return FW_FAIL(FW_UNSUPPORTED, "no tile holds that many products");
    *shape = shapes.items[0];
    for (size_t i = 0; task->unit && i < shapes.count && i < TUNED_SHAPES; i++)
        suggest(task, product, &shapes.items[i], default_band(task, &shapes.items[i]));
    for (int halves = 1; task->unit && halves <= 4; halves *= 4)
        suggest(task, product, shape, (int)fw_greater(default_band(task, shape) * halves / 2, 1));

    FW_TRY(choose_field(task, &tile_m_knob, &shapes, shape, &shape->tile[0]));
    FW_TRY(choose_field(task, &tile_n_knob, &shapes, shape, &shape->tile[1]));
    /* Past the listed shapes, a knob that is not pinned takes the value that fits most. */
    if (!shapes.count) shape->pingpong = 0, shape->cluster[0] = 1;
    if (product->engine == FW_MMA_WARPGROUP)
        FW_TRY(choose_field(task, &pingpong_knob, &shapes, shape, &shape->pingpong));
    if (can_multicast(product)) {
        FW_TRY(choose_field(task, &cluster_m_knob, &shapes, shape, &shape->cluster[0]));
        if (!shapes.count) shape->cluster[1] = 1;
        FW_TRY(choose_field(task, &cluster_n_knob, &shapes, shape, &shape->cluster[1]));
    }
    FW_TRY(choose_field(task, &splits_knob, &shapes, shape, &shape->splits));
    derive(task, product, shape);
    shape->band = default_band(task, shape);
    FW_TRY(fw_task_knob(task, &stages_knob, &shape->stages));
    FW_TRY(fw_task_knob(task, &band_knob, &shape->band));
    const char *misfit = find_misfit(task, product, shape);
    return misfit ? FW_FAIL(FW_INVALID, "%s: with these knobs, %s", task->unit->name, misfit) : FW_OK;
}
