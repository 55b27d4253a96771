/* Choosing an attention kernel's knobs: the model ranks the tiles, and the tuner is offered the best with variations.
 */
#include "base/integer.h"
#include "lower/ptx/attention/shape.h"

#include <math.h>
#include <stdlib.h>

enum { TUNED_TILES = 5, L2_SHARE_BYTES = 24 << 20, USUALLY_NARROW = 256 };
enum { SHARERS_OF_DQ = 4 }; /* a wave needs that many blocks at each head, or dq's sums keep leaving L2 */
enum { MANY_TILES = 16 };   /* so that an odd one out hardly matters */

typedef enum {
    PACK,
    WIDE,
    TILE_M,
    TILE_N,
    SLICE,
    STAGES,
    LAZY,
    HOLDS_Q,
    OVERLAP,
    PINGPONG,
    CLUSTER,
    STREAMS,
    SPLITS,
    QUEUE,
    SECTION,
    KNOBS
} knob_number;

static const fw_knob plain_knobs[KNOBS] = {
    [PACK] = {"pack", "Whether query heads that share K and V share a tile.", 0, 1, 1},
    [WIDE] = {"wide", "Whether all sources share one ring, in chunks, and the weights pass through the workspace.", 0,
              1, 1},
    [TILE_M] = {"tile_m", "Rows in one tile.", 64, 192, 64},
    [TILE_N] = {"tile_n", "Rows of the other side in one step.", 16, 256, 16},
    [SLICE] = {"slice", "Features of a result that are summed at a time.", 64, 256, 0},
    [STAGES] = {"stages", "Steps, or chunks, that shared memory holds.", 1, 16, 1},
    [LAZY] = {"lazy", "Whether sums are rescaled only once a row's maximum has grown by much.", 0, 1, 1},
    [HOLDS_Q] = {"holds_q", "Whether Q stays in registers rather than in shared memory.", 0, 1, 1},
    [OVERLAP] = {"overlap", "Whether a step's softmax runs beside the step before's second product.", 0, 1, 1},
    [PINGPONG] = {"pingpong", "Whether warpgroups launch their products in turn.", 0, 1, 1},
    [CLUSTER] = {"cluster_m", "Blocks along the rows that share the loads of the other side.", 1, 2, 0},
    [STREAMS] = {"streams", "Whether the weights in the workspace are the first to leave L2.", 0, 1, 1},
    [SPLITS] = {"splits", "Blocks that share a tile's walk; 0 decides by the sizes.", 0, 1024, 1},
    [QUEUE] = {"queue", "Whether tiles go to the first block that is free.", 0, 1, 1},
    [SECTION] = {"section", "Heads whose tiles are taken together, longest first.", 1, 65536, 1},
};

typedef struct {
    fw_task *task;
    fw_attention *a;
    int64_t rows;
    const fw_knob *knobs;
    FW_VEC(fw_flash_shape) shapes;
    const char *misfit; /* of the smallest shape that cannot be built */
} chooser;

const char *fw_kernel_label(const fw_attention *a) {
    static const char *const labels[] = {"dq", "dk", "dv"};
    return a->gradients ? labels[__builtin_ctz(a->gradients)] : NULL;
}

static const fw_knob *name_knobs(const fw_task *task, const fw_attention *a) {
    if (!a->gradients || !task->unit) return plain_knobs;
    fw_knob *knobs = FW_COPY(task->job->arena, fw_knob, plain_knobs, KNOBS);
    for (int i = 0; i < KNOBS; i++)
        knobs[i].name = fw_format(task->job->arena, "%s_%s", fw_kernel_label(a), knobs[i].name);
    return knobs;
}

static bool varies_in_length(const fw_attention *a) {
    return a->band.limits_after || a->band.limits_before || a->mask || fw_is_ragged(a, FW_OWN) ||
           fw_is_ragged(a, FW_WALKED);
}

/* Why the kernel has no such knob, or NULL. */
static const char *obstacle_to(const fw_attention *a, knob_number knob) {
    if (a->gradients && (knob == HOLDS_Q || knob == OVERLAP)) return "it is for the forward pass";
    if (a->engine != FW_MMA_WARPGROUP && (knob == OVERLAP || knob == PINGPONG || knob == CLUSTER))
        return "it needs wgmma";
    if (a->is_wide && (knob == HOLDS_Q || knob == OVERLAP || knob == PINGPONG)) return "it needs wide=0";
    switch (knob) {
    case PACK: return fw_most_packed_heads(a) > 1 ? NULL : "no heads can share a tile";
    case SLICE:
    case STREAMS: return a->is_wide ? NULL : "it needs wide=1";
    case LAZY:
        return fw_normalises(a) && !a->is_exact && fw_dtype_bits(a->weights.type) == 16 &&
                       !fw_sums_in_halves(a, "values")
                   ? NULL
                   : "it needs a forward softmax in 16 bits, without `strict` or `half_sums`";
    case HOLDS_Q: return a->engine != FW_MMA_SCALAR ? NULL : "it needs tensor cores";
    default: return NULL;
    }
}

static bool applies(const fw_attention *a, knob_number knob) { return !obstacle_to(a, knob); }

static fw_status choose(const chooser *c, knob_number knob, int *value) {
    return fw_task_knob_unless(c->task, obstacle_to(c->a, knob), &c->knobs[knob], value);
}

static int pin_of(const chooser *c, knob_number knob) {
    return c->task->unit && applies(c->a, knob) ? fw_pinned_value(c->task->unit->knobs, &c->knobs[knob]) : -1;
}

static bool defies(const chooser *c, knob_number knob, int value) {
    return pin_of(c, knob) >= 0 && pin_of(c, knob) != value;
}

bool fw_has_pinned_flash_knobs(const fw_task *task, const fw_knobs *pins, const fw_attention *a) {
    const fw_knob *knobs = name_knobs(task, a);
    for (knob_number knob = PACK; knob < KNOBS; knob++)
        if (fw_pinned_value(pins, &knobs[knob]) >= 0) return true;
    return false;
}

/* A graph that got this far under the heuristic's knobs is not at fault. The heuristic gives dq only to a kernel that
 * can take it. */
static fw_status refuse(const chooser *c, const char *misfit) {
    bool is_pinned = c->task->unit && c->a->dq;
    for (knob_number knob = PACK; knob < KNOBS; knob++) is_pinned |= pin_of(c, knob) >= 0;
    if (is_pinned) return FW_FAIL(FW_INVALID, "%s: with these knobs, %s", c->task->unit->name, misfit);
    return FW_FAIL(FW_UNSUPPORTED, "%s", misfit);
}

/* Ranking the tiles */

/* Beside the tiles, a thread holds addresses, and what the regions load for each score. */
static int wanted_spare_registers(const fw_attention *a, const fw_flash_shape *shape) {
    int spare = a->engine == FW_MMA_WARPGROUP ? 28 : 64;
    /* These tiles are largest during the second product, when little else is in use. */
    if (a->promotes && !shape->overlap && shape->tile_n <= fw_padded_features(a, FW_VALUES) && fw_has_fixed_rows(a))
        spare = 16;
    if (fw_is_ragged(a, FW_OWN) || fw_is_ragged(a, FW_WALKED)) spare += 8;
    if (a->mask || a->is_exact) spare += 24;
    if (fw_streams_statistics(a)) spare += 8;
    if (a->kept) spare += 40;
    FW_EACH (entry, a->scoring->exprs) {
        const fw_expr *expr = *entry;
        if (expr->kind == FW_EXPR_LOAD && fw_has_axis(expr->axes, FW_KEY_AXIS))
            spare += shape->tile_n / 2 * (int)fw_greater(fw_dtype_bits(expr->type), 16) / 32 + 8;
    }
    return spare;
}

double fw_rate_flash_shape(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape, int64_t rows) {
    int spilled = fw_tile_registers(a, shape) + wanted_spare_registers(a, shape) - shape->consumer_registers;
    return fw_model_attention(task, a, shape, rows) * (spilled > 0 ? 1.2 + spilled / 64.0 : 1);
}

/* Blocks of a cluster walk the same keys, which wastes work unless they all see the same. */
static int default_cluster(const chooser *c, int tile_m) {
    const fw_attention *a = c->a;
    int64_t tiles = fw_divide_up(c->rows, tile_m / a->pack);
    bool pairs_up =
        (fw_has_fixed_rows(a) && tiles % 2 == 0) || ((a->is_wide || !fw_has_fixed_rows(a)) && tiles >= MANY_TILES);
    bool is_worth_it = a->is_wide || (!varies_in_length(a) && (a->dq || fw_padded_features(a, a->walked[0]) >= 128));
    return fw_streams_by_tma(a) && pairs_up && is_worth_it ? 2 : 1;
}

static void consider(chooser *c, fw_flash_shape shape) {
    if (defies(c, TILE_M, shape.tile_m) || defies(c, TILE_N, shape.tile_n) || defies(c, OVERLAP, shape.overlap) ||
        defies(c, SLICE, shape.slice))
        return;
    shape.cluster = default_cluster(c, shape.tile_m);
    shape.holds_q = pin_of(c, HOLDS_Q) == 1;
    shape.stages = (int)fw_greater(pin_of(c, STAGES), 0);
    const char *misfit = fw_derive_flash_shape(c->task, c->a, &shape);
    bool is_plainest =
        c->a->dq ? fw_shares_out_dq(c->a, &shape) : shape.tile_n == 32 && shape.tile_m == FW_WARPGROUP_ROWS;
    if (!c->misfit || is_plainest) c->misfit = misfit;
    if (misfit) return;
    shape.microseconds = fw_rate_flash_shape(c->task, c->a, &shape, c->rows);
    shape.section = (int)c->shapes.count; /* keeps ties in this order until the shapes are sorted */
    FW_PUSH(c->task->arena, c->shapes, shape);
}

static int fastest_first(const void *a, const void *b) {
    const fw_flash_shape *x = a;
    const fw_flash_shape *y = b;
    return x->microseconds < y->microseconds ? -1 : x->microseconds > y->microseconds ? 1 : y->section - x->section;
}

static fw_status rank_tiles(chooser *c, int pack, bool is_wide) {
    const fw_attention *a = c->a;
    const fw_knob *n = &plain_knobs[TILE_N];
    FW_TRY(fw_feed_attention(c->task, c->a, pack, is_wide));
    c->shapes.count = 0;
    int most_rows = a->engine == FW_MMA_WARPGROUP ? plain_knobs[TILE_M].most : 2 * FW_WARPGROUP_ROWS;
    fw_flash_shape shape = {0};
    for (shape.tile_m = FW_WARPGROUP_ROWS; shape.tile_m <= most_rows; shape.tile_m += FW_WARPGROUP_ROWS)
        for (shape.tile_n = n->least; shape.tile_n <= n->most; shape.tile_n += n->step)
            for (shape.slice = is_wide ? plain_knobs[SLICE].least : plain_knobs[SLICE].most;
                 shape.slice <= plain_knobs[SLICE].most; shape.slice *= 2)
                for (shape.overlap = 0; shape.overlap <= applies(a, OVERLAP); shape.overlap++) consider(c, shape);
    if (c->shapes.count) qsort(c->shapes.items, c->shapes.count, sizeof *c->shapes.items, fastest_first);
    return FW_OK;
}

static double best_time(const chooser *c) { return c->shapes.count ? c->shapes.items->microseconds : INFINITY; }

static bool has_large_heads(const chooser *c) {
    for (int source = FW_KEYS; source <= FW_VALUES; source++)
        if (fw_size_most(c->task->sizes, fw_source_shape(c->a, source)->dims[FW_FEATURE_AXIS]) > USUALLY_NARROW)
            return true;
    return false;
}

/* Leaves the tiles of one form ranked, which need not be the better. */
static fw_status rank_forms(chooser *c, int pack, int *is_wide, double *microseconds) {
    FW_TRY(rank_tiles(c, pack, false));
    double narrow = best_time(c);
    bool pins_narrow_knob = pin_of(c, OVERLAP) >= 0 || pin_of(c, HOLDS_Q) >= 0;
    *is_wide = narrow == INFINITY && !pins_narrow_knob && !c->a->dq; /* so that the refusal gives the real misfit */
    if (*is_wide || has_large_heads(c)) FW_TRY(rank_tiles(c, pack, true));
    *is_wide |= best_time(c) < narrow;
    *microseconds = fmin(narrow, best_time(c));
    return FW_OK;
}

static fw_status choose_form(chooser *c, int pack) {
    int is_wide = false;
    FW_TRY(rank_forms(c, pack, &is_wide, &(double){0}));
    FW_TRY(choose(c, WIDE, &is_wide));
    if (is_wide != c->a->is_wide) FW_TRY(rank_tiles(c, pack, is_wide));
    return c->shapes.count ? FW_OK : refuse(c, c->misfit ? c->misfit : "no such tile can be built");
}

fw_status fw_rate_flash_kernel(fw_task *task, fw_attention *a, int64_t rows, double *microseconds) {
    chooser c = {task, a, rows, name_knobs(task, a)};
    FW_TRY(rank_forms(&c, 1, &(int){0}, microseconds));
    if (a->dq && pin_of(&c, WIDE) == 1) *microseconds = INFINITY;
    return FW_OK;
}

/* The other knobs */

static fw_status choose_pipeline(const chooser *c, fw_flash_shape *shape) {
    const fw_attention *a = c->a;
    shape->lazy = applies(a, LAZY);
    shape->pingpong = applies(a, PINGPONG) && !a->is_transposed && fw_padded_features(a, FW_KEYS) <= 128;
    shape->streams = a->is_wide && varies_in_length(a); /* blocks out of step share the sources only through L2 */
    int *const values[] = {[TILE_M] = &shape->tile_m,   [TILE_N] = &shape->tile_n,     [SLICE] = &shape->slice,
                           [STAGES] = &shape->stages,   [LAZY] = &shape->lazy,         [HOLDS_Q] = &shape->holds_q,
                           [OVERLAP] = &shape->overlap, [PINGPONG] = &shape->pingpong, [CLUSTER] = &shape->cluster,
                           [STREAMS] = &shape->streams, [SPLITS] = &shape->splits};
    for (knob_number knob = TILE_M; knob <= SPLITS; knob++) FW_TRY(choose(c, knob, values[knob]));
    shape->pingpong &= shape->consumers > 1;
    const char *misfit = fw_derive_flash_shape(c->task, a, shape);
    return misfit ? refuse(c, misfit) : FW_OK;
}

/* The longest of them is then a large share of a block's work, and leaves others idle at the end. */
static bool has_few_uneven_pieces(const chooser *c, const fw_flash_shape *shape) {
    enum { FEW_WAVES = 8 };
    int64_t pieces = fw_planned(c->task, fw_flash_grid_of(c->task, c->a, shape).items);
    return shape->queue && pieces * shape->cluster < (int64_t)FEW_WAVES * c->task->target->multiprocessors;
}

static double walked_bytes_of_head(const fw_task *task, const fw_attention *a) {
    double bytes = 0;
    for (const int *source = a->walked; source < a->walked + 2; source++)
        bytes += (double)fw_planned(task, a->scores.dims[FW_KEY_AXIS]) * fw_padded_features(a, *source) *
                 fw_dtype_bits(fw_source_type(a, *source)) / 8 * a->pack /
                 (double)fw_greater(fw_planned(task, a->sources[*source].group), 1);
    if (a->dq) bytes += (double)fw_planned(task, a->scores.dims[FW_KEY_AXIS]) * fw_dq_features(a) * sizeof(float);
    return bytes;
}

/* Where all tiles are equally long, one head at a time shares the most. Otherwise a section has as many as keep what
 * they walk in L2, but not so few that its longest tiles start late. */
static int default_section(const chooser *c, const fw_flash_shape *shape, int64_t heads) {
    const fw_task *task = c->task;
    if (!c->a->band.limits_after && !c->a->band.limits_before) return 1;
    double blocks = (double)fw_planned(task, fw_flash_grid_of(task, c->a, shape).row_tiles) * shape->cluster;
    double most = fmax(L2_SHARE_BYTES / walked_bytes_of_head(task, c->a), 2 * task->target->multiprocessors / blocks);
    int section = (int)fw_greater(fw_lesser(heads, plain_knobs[SECTION].most), 1);
    if (has_few_uneven_pieces(c, shape))
        most = c->a->dq ? task->target->multiprocessors / (double)SHARERS_OF_DQ : section;
    while (section > 1 && (heads % section || section > most)) section--;
    return section;
}

static fw_status choose_schedule(const chooser *c, fw_flash_shape *shape) {
    const fw_task *task = c->task;
    const fw_flash_grid grid = fw_flash_grid_of(task, c->a, shape);
    double pieces = (double)fw_planned(task, grid.items) * (double)fw_planned(task, grid.splits);
    int64_t heads = fw_size_divisor(task->sizes, fw_size_mul(task->sizes, grid.batches, grid.head_groups));
    shape->queue = varies_in_length(c->a) && pieces * shape->cluster > task->target->multiprocessors;
    shape->section = default_section(c, shape, heads);
    FW_TRY(choose(c, QUEUE, &shape->queue));
    FW_TRY(choose(c, SECTION, &shape->section));
    return heads % shape->section ? refuse(c, "section must divide the number of heads in the batch") : FW_OK;
}

static void suggest(const chooser *c, knob_number knob, int64_t value) {
    if (applies(c->a, knob)) fw_suggest_knobs(c->task->unit->knobs, "%s=%d", c->knobs[knob].name, (int)value);
}

static void suggest_settings(const chooser *c, const fw_flash_shape *chosen) {
    const fw_attention *a = c->a;
    for (size_t i = 0; i < c->shapes.count && i < TUNED_TILES; i++) {
        const fw_flash_shape *shape = &c->shapes.items[i];
        fw_text tile = {.arena = c->task->arena};
        fw_text_printf(&tile, "%s=%d,%s=%d", c->knobs[TILE_M].name, shape->tile_m, c->knobs[TILE_N].name,
                       shape->tile_n);
        if (applies(a, OVERLAP)) fw_text_printf(&tile, ",%s=%d", c->knobs[OVERLAP].name, shape->overlap);
        if (applies(a, SLICE)) fw_text_printf(&tile, ",%s=%d", c->knobs[SLICE].name, shape->slice);
        fw_suggest_knobs(c->task->unit->knobs, "%s", fw_text_string(&tile));
    }
    suggest(c, HOLDS_Q, 1);
    suggest(c, LAZY, !chosen->lazy);
    suggest(c, PACK, a->pack == 1);
    suggest(c, STREAMS, !chosen->streams);
    if (has_large_heads(c)) suggest(c, WIDE, !a->is_wide);
    if (chosen->consumers > 1) suggest(c, PINGPONG, !chosen->pingpong);
    if (fw_streams_by_tma(a)) suggest(c, CLUSTER, 3 - chosen->cluster);
    if (varies_in_length(a)) suggest(c, QUEUE, !chosen->queue);
    if (chosen->section % 2 == 0) suggest(c, SECTION, chosen->section / 2);
    int64_t splits = fw_planned(c->task, fw_flash_grid_of(c->task, a, chosen).splits);
    if (splits > 1) suggest(c, SPLITS, splits / 2);
    if (splits > 1 || chosen->consumers == 1 || has_few_uneven_pieces(c, chosen)) suggest(c, SPLITS, splits * 2);
}

/* Packing heads fills the tiles of short sequences, and has those heads read K and V once. */
static bool gains_by_packing(int64_t rows, int pack) {
    const int tile = 2 * FW_WARPGROUP_ROWS;
    return 10 * fw_divide_up(rows, tile / pack) < 9 * fw_divide_up(rows, tile) * pack;
}

fw_status fw_choose_flash_shape(fw_task *task, fw_attention *a, int64_t rows, fw_flash_shape *shape) {
    chooser c = {task, a, rows, name_knobs(task, a)};
    int pack = fw_most_packed_heads(a);
    int packs = gains_by_packing(rows, pack);
    FW_TRY(choose(&c, PACK, &packs));
    FW_TRY(choose_form(&c, packs ? pack : 1));
    *shape = c.shapes.items[0];
    FW_TRY(choose_pipeline(&c, shape));
    FW_TRY(choose_schedule(&c, shape));
    if (task->unit) suggest_settings(&c, shape);
    return FW_OK;
}
