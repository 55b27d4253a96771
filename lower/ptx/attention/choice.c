/* Choosing an attention kernel's knobs: the model ranks the tiles, and the tuner is offered the best with variations.
 */
#include "base/integer.h"
#include "lower/ptx/attention/shape.h"

#include <stdlib.h>

enum { TUNED_TILES = 5, L2_SHARE_BYTES = 24 << 20 };

static const fw_knob pack_knob = {"pack", "Whether query heads that share K and V share a tile.", 0, 1, 1};
static const fw_knob tile_m_knob = {"tile_m", "Rows in one tile.", 64, 192, 64};
static const fw_knob tile_n_knob = {"tile_n", "Keys in one step.", 16, 256, 16};
static const fw_knob overlap_knob = {"overlap",
                                     "Whether a step's softmax runs beside the step before's second product.", 0, 1, 1};
static const fw_knob cluster_knob = {"cluster_m", "Blocks along the rows that share loads of K and V.", 1, 2, 0};
static const fw_knob holds_q_knob = {"holds_q", "Whether Q stays in registers rather than in shared memory.", 0, 1, 1};
static const fw_knob pingpong_knob = {"pingpong", "Whether warpgroups launch their products in turn.", 0, 1, 1};
static const fw_knob lazy_knob = {"lazy", "Whether sums are rescaled only once a row's maximum has grown by much.", 0,
                                  1, 1};
static const fw_knob stages_knob = {"stages", "Steps of K and V that shared memory holds.", 1, 16, 1};
static const fw_knob splits_knob = {"splits", "Blocks that share a tile's keys; 0 decides by the sizes.", 0, 1024, 1};
static const fw_knob queue_knob = {"queue", "Whether tiles go to the first block that is free.", 0, 1, 1};
static const fw_knob section_knob = {"section", "Heads whose tiles are taken together, longest first.", 1, 65536, 1};

typedef struct {
    fw_task *task;
    const fw_attention *a;
    int64_t rows;
    FW_VEC(fw_flash_shape) shapes;
    const char *misfit; /* of the smallest shape that cannot be built */
} chooser;

static bool uses_wgmma(const fw_attention *a) { return a->engine == FW_MMA_WARPGROUP; }

static bool can_be_lazy(const fw_attention *a) {
    return a->has_softmax && !a->is_exact && fw_dtype_bits(a->weights.type) == 16;
}

static bool varies_in_length(const fw_attention *a) {
    return a->band.limits_after || a->band.limits_before || a->mask || fw_is_ragged(a, FW_QUERIES) ||
           fw_is_ragged(a, FW_KEYS);
}

/* Beside the tiles, a thread holds addresses, and what the regions load for each score. */
static int wanted_spare_registers(const fw_attention *a, const fw_flash_shape *shape) {
    int spare = uses_wgmma(a) ? 28 : 56;
    if (fw_is_ragged(a, FW_QUERIES) || fw_is_ragged(a, FW_KEYS)) spare += 8;
    if (a->kept || a->mask || a->is_exact) spare += 24;
    FW_EACH (entry, a->scoring->exprs) {
        const fw_expr *expr = *entry;
        if (expr->kind == FW_EXPR_LOAD && fw_has_axis(expr->axes, FW_KEY_AXIS))
            spare += shape->tile_n / 2 * (int)fw_greater(fw_dtype_bits(expr->type), 16) / 32 + 8;
    }
    return spare;
}

static int pin_of(const fw_task *task, const fw_knob *knob) {
    return task->unit ? fw_pinned_value(task->unit->knobs, knob) : -1;
}

static bool defies(const chooser *c, const fw_knob *knob, int value) {
    return pin_of(c->task, knob) >= 0 && pin_of(c->task, knob) != value;
}

static void consider(chooser *c, fw_flash_shape shape) {
    if (defies(c, &tile_m_knob, shape.tile_m) || defies(c, &tile_n_knob, shape.tile_n) ||
        (uses_wgmma(c->a) && defies(c, &overlap_knob, shape.overlap)))
        return;
    const char *misfit = fw_derive_flash_shape(c->task, c->a, &shape);
    if (!c->misfit) c->misfit = misfit;
    if (misfit) return;
    int spilled = fw_tile_registers(c->a, &shape) + wanted_spare_registers(c->a, &shape) - shape.consumer_registers;
    shape.microseconds = fw_model_attention(c->task, c->a, &shape, c->rows) * (spilled > 0 ? 1.2 + spilled / 64.0 : 1);
    FW_PUSH(c->task->arena, c->shapes, shape);
}

static int fastest_first(const void *a, const void *b) {
    const fw_flash_shape *x = a;
    const fw_flash_shape *y = b;
    if (x->microseconds != y->microseconds) return x->microseconds < y->microseconds ? -1 : 1;
    return x->tile_m != y->tile_m   ? x->tile_m - y->tile_m
           : x->tile_n != y->tile_n ? y->tile_n - x->tile_n
                                    : y->overlap - x->overlap;
}

/* Blocks of a cluster walk the same keys, which wastes work unless they all see the same. */
static int default_cluster(const chooser *c, int tile_m) {
    bool pairs_up = fw_divide_up(c->rows, tile_m / c->a->pack) % 2 == 0;
    return fw_streams_by_tma(c->a) && !varies_in_length(c->a) && pairs_up && fw_padded_features(c->a, FW_KEYS) >= 128
               ? 2
               : 1;
}

static fw_status rank_tiles(chooser *c) {
    int most_rows = uses_wgmma(c->a) ? tile_m_knob.most : 2 * FW_WARPGROUP_ROWS;
    int holds_q = c->a->engine == FW_MMA_SCALAR ? 0 : pin_of(c->task, &holds_q_knob) == 1;
    for (int m = FW_WARPGROUP_ROWS; m <= most_rows; m += FW_WARPGROUP_ROWS)
        for (int n = tile_n_knob.least; n <= tile_n_knob.most; n += tile_n_knob.step)
            for (int overlap = 0; overlap <= uses_wgmma(c->a); overlap++)
                consider(c, (fw_flash_shape){m, n, .overlap = overlap, .cluster = default_cluster(c, m),
                                             .holds_q = holds_q});
    if (!c->shapes.count) return FW_FAIL(FW_UNSUPPORTED, "%s", c->misfit ? c->misfit : "no such tile can be built");
    qsort(c->shapes.items, c->shapes.count, sizeof *c->shapes.items, fastest_first);
    return FW_OK;
}

/* As many heads as keep their K and V in L2. Where all tiles are equally long, one head at a time shares the most. */
static int default_section(const fw_task *task, const fw_attention *a, const fw_flash_grid *grid) {
    if (!a->band.limits_after) return 1;
    double bytes = 0;
    for (int source = FW_KEYS; source <= FW_VALUES; source++)
        bytes += (double)fw_planned(task, a->scores.dims[FW_KEY_AXIS]) * fw_padded_features(a, source) *
                 fw_dtype_bits(fw_source_type(a, source)) / 8 * a->pack /
                 (double)fw_greater(fw_planned(task, a->sources[source].group), 1);
    int64_t heads = fw_size_divisor(task->sizes, fw_size_mul(task->sizes, grid->batches, grid->head_groups));
    int section = (int)fw_greater(fw_lesser(heads, section_knob.most), 1);
    while (section > 1 && (heads % section || section * bytes > L2_SHARE_BYTES)) section--;
    return section;
}

static fw_status choose_pipeline(fw_task *task, const fw_attention *a, fw_flash_shape *shape) {
    FW_TRY(fw_task_knob(task, &tile_m_knob, &shape->tile_m));
    FW_TRY(fw_task_knob(task, &tile_n_knob, &shape->tile_n));
    FW_TRY(fw_task_knob(task, &stages_knob, &shape->stages));
    shape->lazy = can_be_lazy(a);
    if (can_be_lazy(a)) FW_TRY(fw_task_knob(task, &lazy_knob, &shape->lazy));
    if (a->engine != FW_MMA_SCALAR) FW_TRY(fw_task_knob(task, &holds_q_knob, &shape->holds_q));
    if (!uses_wgmma(a)) return FW_OK;
    shape->pingpong = shape->consumers > 1 && fw_padded_features(a, FW_KEYS) <= 128;
    FW_TRY(fw_task_knob(task, &overlap_knob, &shape->overlap));
    FW_TRY(fw_task_knob(task, &pingpong_knob, &shape->pingpong));
    shape->pingpong &= shape->consumers > 1;
    return fw_task_knob(task, &cluster_knob, &shape->cluster);
}

static fw_status choose_schedule(fw_task *task, const fw_attention *a, fw_flash_shape *shape) {
    FW_TRY(fw_task_knob(task, &splits_knob, &shape->splits));
    const fw_flash_grid grid = fw_flash_grid_of(task, a, shape);
    double pieces = (double)fw_planned(task, grid.items) * (double)fw_planned(task, grid.splits);
    shape->queue = varies_in_length(a) && pieces * shape->cluster > task->target->multiprocessors;
    shape->section = default_section(task, a, &grid);
    FW_TRY(fw_task_knob(task, &queue_knob, &shape->queue));
    FW_TRY(fw_task_knob(task, &section_knob, &shape->section));
    int64_t heads = fw_size_divisor(task->sizes, fw_size_mul(task->sizes, grid.batches, grid.head_groups));
    return heads % shape->section ? FW_FAIL(FW_UNSUPPORTED, "section must divide the number of heads in the batch")
                                  : FW_OK;
}

static void suggest_settings(const chooser *c, const fw_flash_shape *chosen) {
    fw_knobs *knobs = c->task->unit->knobs;
    const fw_attention *a = c->a;
    for (size_t i = 0; i < c->shapes.count && i < TUNED_TILES; i++) {
        const fw_flash_shape *shape = &c->shapes.items[i];
        const char *tile = fw_format(c->task->arena, "tile_m=%d,tile_n=%d", shape->tile_m, shape->tile_n);
        if (uses_wgmma(a)) tile = fw_format(c->task->arena, "%s,overlap=%d", tile, shape->overlap);
        fw_suggest_knobs(knobs, "%s", tile);
    }
    if (a->engine != FW_MMA_SCALAR) fw_suggest_knobs(knobs, "holds_q=1");
    if (uses_wgmma(a) && chosen->consumers > 1) fw_suggest_knobs(knobs, "pingpong=%d", !chosen->pingpong);
    if (fw_streams_by_tma(a)) fw_suggest_knobs(knobs, "cluster_m=%d", 3 - chosen->cluster);
    if (can_be_lazy(a)) fw_suggest_knobs(knobs, "lazy=%d", !chosen->lazy);
    if (fw_most_packed_heads(a) > 1) fw_suggest_knobs(knobs, "pack=%d", a->pack == 1);
    if (varies_in_length(a)) fw_suggest_knobs(knobs, "queue=%d", !chosen->queue);
    int64_t splits = fw_planned(c->task, fw_flash_grid_of(c->task, a, chosen).splits);
    if (splits > 1) fw_suggest_knobs(knobs, "splits=%d", (int)splits / 2);
    if (splits > 1 || chosen->consumers == 1) fw_suggest_knobs(knobs, "splits=%d", (int)splits * 2);
}

/* Packing heads fills the tiles of short sequences, and has those heads read K and V once. */
static bool gains_by_packing(int64_t rows, int pack) {
    const int tile = 2 * FW_WARPGROUP_ROWS;
    return 10 * fw_divide_up(rows, tile / pack) < 9 * fw_divide_up(rows, tile) * pack;
}

fw_status fw_choose_flash_shape(fw_task *task, fw_attention *a, int64_t rows, fw_flash_shape *shape) {
    int pack = fw_most_packed_heads(a);
    int packs = gains_by_packing(rows, pack);
    if (pack > 1) FW_TRY(fw_task_knob(task, &pack_knob, &packs));
    FW_TRY(fw_feed_attention(task, a, packs ? pack : 1));
    chooser c = {task, a, rows};
    FW_TRY(rank_tiles(&c));
    *shape = c.shapes.items[0];
    FW_TRY(choose_pipeline(task, a, shape));
    const char *misfit = fw_derive_flash_shape(task, a, shape);
    if (misfit) return FW_FAIL(FW_UNSUPPORTED, "%s", misfit);
    FW_TRY(choose_schedule(task, a, shape));
    if (task->unit) suggest_settings(&c, shape);
    return FW_OK;
}
