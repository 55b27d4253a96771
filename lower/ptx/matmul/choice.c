/* Choosing a matmul kernel's knobs: the model ranks the shapes that can be built, and the tuner is offered the best. */
#include "base/integer.h"
#include "lower/ptx/matmul/flow.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>

enum { MOST_SPLITS = 256, TUNED_SHAPES = 14, NARROW_TILE = 64, USUAL_LOOKAHEAD = 4 };

static const fw_knob swap_knob = {
    "swap", "Whether tiles are transposed: the result's columns take the place of its rows.", 0, 1, 1};
static const fw_knob halo_knob = {"halo", "Whether a row of a convolution's taps shares one tile of the image.", 0, 1,
                                  1};
static const fw_knob pad_channels_knob = {"pad_channels",
                                          "Whether each tap's channels are padded to whole steps, for TMA.", 0, 1, 1};
static const fw_knob tile_m_knob = {"tile_m", "Rows in one tile.", 64, 256, 64};
static const fw_knob tile_n_knob = {"tile_n", "Columns in one tile.", 16, 256, 16};
static const fw_knob tile_k_knob = {"tile_k", "Elements of K in one step.", 16, 512, 0};
static const fw_knob pingpong_knob = {"pingpong", "Whether two warpgroups take tiles in turn rather than share each.",
                                      0, 1, 1};
static const fw_knob cluster_m_knob = {"cluster_m", "Blocks along M that share loads of B.", 1, 4, 0};
static const fw_knob cluster_n_knob = {"cluster_n", "Blocks along N that share loads of A.", 1, 4, 0};
static const fw_knob cluster_k_knob = {"cluster_k", "Blocks of a cluster that share a tile along K.", 1, 4, 0};
static const fw_knob splits_knob = {"splits", "Blocks that share a tile along K; a second launch adds their sums.", 1,
                                    MOST_SPLITS, 1};

typedef struct {
    fw_task *task;
    fw_product products[3]; /* as written; swapped, and with a halo, once those are wanted */
    fw_product padded[2];   /* with padded channels, if `can_pad`; and with a halo too */
    bool can_pad;
    FW_VEC(fw_matmul_shape) shapes;
    const char *misfit; /* of some shape that cannot be built */
} chooser;

static bool can_swap(const fw_product *product) { return product->count == 1 && product->engine != FW_MMA_SCALAR; }

static bool can_multicast(const fw_product *product) {
    return product->engine == FW_MMA_WARPGROUP && fw_loaders_of(product) >> FW_LOAD_BY_TMA & 1;
}

/* Tiles have at least 64 rows, only A can be computed in registers, and wide tiles read shared memory best. */
static bool may_gain_by_swap(const fw_task *task, const fw_product *product) {
    int64_t groups = fw_grouped_side(product) < 0 ? 1 : fw_greater(fw_planned(task, fw_count_groups(product)), 1);
    int64_t m = fw_planned(task, fw_side_extent(product, 0)) / groups;
    int64_t n = fw_planned(task, fw_side_extent(product, 1));
    if (m < NARROW_TILE || (n <= NARROW_TILE && m > n)) return true;
    FW_EACH (feed, product->terms->feeds)
        if (feed->operand->side && feed->loader == FW_LOAD_BY_COMPUTING) return true;
    return false;
}

static bool can_share_halo(const chooser *c) { return fw_can_share_halo(c->can_pad ? c->padded : c->products); }

static const fw_product *product_of(chooser *c, const fw_matmul_shape *shape) {
    const fw_product *plain = shape->pads ? c->padded : c->products;
    fw_product *product = shape->pads ? &c->padded[shape->halo] : &c->products[shape->halo ? 2 : shape->swap];
    if (!product->epilogue) *product = (shape->halo ? fw_share_halo : fw_swap_product)(c->task, plain);
    return product;
}

/* Beyond this many, the epilogue or the operands' fragments are likely to spill. */
static int comfortable_accumulators(const fw_product *product, const fw_matmul_shape *shape) {
    const fw_expressions *set = product->epilogue;
    int weight = 0;
    bool loads_vectors = false;
    FW_EACH (expr, set->exprs) {
        weight += fw_expr_weight(set, *expr);
        loads_vectors |= (*expr)->kind == FW_EXPR_LOAD && (*expr)->axes;
    }
    bool is_busy = product->terms->a->is_evaluated || product->terms->scale_block;
    if (product->engine != FW_MMA_WARPGROUP)
        return product->engine == FW_MMA_SCALAR ? 64 : is_busy || product->reductions || weight > 24 ? 96 : 128;
    bool reduces_all = true;
    FW_EACH (anchor, set->anchors)
        reduces_all &= !anchor->reducer.op || (!anchor->result->axes && fw_field_count(&anchor->reducer) == 1);
    if (shape->consumer_registers <= 208 || is_busy || !reduces_all) return 128;
    return shape->pingpong && weight <= 8 && !loads_vectors && product->outputs[0].source && product->term_count == 1
               ? 192
               : 160;
}

static bool consider(chooser *c, fw_matmul_shape shape) {
    const fw_product *product = product_of(c, &shape);
    const char *misfit = fw_derive_shape(c->task, product, &shape);
    if (misfit && !c->misfit) c->misfit = misfit;
    if (misfit || fw_accumulator_registers(product, &shape) > comfortable_accumulators(product, &shape)) return false;
    shape.microseconds = fw_model_matmul(c->task, product, &shape);
    shape.band = (int)c->shapes.count; /* keeps ties in this order until the shapes are sorted */
    FW_PUSH(c->task->arena, c->shapes, shape);
    return true;
}

/* As many splits as fill one wave, if the shape leaves most of the card idle. */
static void consider_splitting(chooser *c, fw_matmul_shape shape) {
    enum { LEAST_STEPS = 4 };
    const fw_task *task = c->task;
    const fw_product *product = product_of(c, &shape);
    if (shape.pingpong || !fw_can_split(product)) return;
    double blocks = (double)fw_planned(task, fw_count_batches(product));
    for (int side = 0; side < 2; side++)
        blocks *= (double)fw_round_up(fw_divide_up(fw_planned(task, fw_side_extent(product, side)), shape.tile[side]),
                                      shape.cluster[side]);
    const fw_contraction *sum = &product->terms->sum;
    double steps = (double)fw_planned(task, sum->k) * fw_mean_slabs(sum) / shape.depth;
    shape.splits = (int)fmin(fmin(MOST_SPLITS, steps / LEAST_STEPS), task->target->multiprocessors / fmax(blocks, 1));
    if (shape.splits < 2) return;
    consider(c, shape);
    int most = shape.splits;
    shape.splits = 1;
    for (shape.cluster_k = 2;
         shape.cluster_k <= fw_lesser(most, cluster_k_knob.most) && product->engine == FW_MMA_WARPGROUP;
         shape.cluster_k *= 2)
        consider(c, shape);
}

static void consider_tile(chooser *c, fw_matmul_shape shape) {
    static const int clusters[][2] = {{1, 1}, {2, 1}, {1, 2}};
    const fw_product *product = product_of(c, &shape);
    for (size_t i = 0; i < (can_multicast(product) ? FW_COUNT(clusters) : 1); i++) {
        for (shape.pingpong = 0; shape.pingpong <= (product->engine == FW_MMA_WARPGROUP); shape.pingpong++) {
            shape.cluster[0] = clusters[i][0];
            shape.cluster[1] = clusters[i][1];
            if (consider(c, shape)) consider_splitting(c, shape);
        }
    }
}

/* Only a narrow tile's steps are so short that longer ones pay. */
static fw_status list_shapes(chooser *c, int swap, int halo, int pads) {
    const fw_product *product = product_of(c, &(fw_matmul_shape){swap, halo, pads});
    FW_TRY(fw_check_product(c->task, product));
    int least = fw_least_depth(product);
    for (int rows = tile_m_knob.least; rows <= tile_m_knob.most; rows += tile_m_knob.step) {
        for (int columns = tile_n_knob.most; columns >= tile_n_knob.least; columns -= tile_n_knob.step) {
            bool is_narrow = columns <= NARROW_TILE && rows <= 2 * NARROW_TILE && product->engine != FW_MMA_SCALAR;
            int most = (int)fw_lesser(tile_k_knob.most, (int64_t)least * (!is_narrow                        ? 1
                                                                          : product->terms->a->is_evaluated ? 8
                                                                                                            : 4));
            for (int depth = least; depth <= most; depth *= 2)
                consider_tile(c,
                              (fw_matmul_shape){swap, halo, pads, {rows, columns}, depth, .splits = 1, .cluster_k = 1});
        }
    }
    return FW_OK;
}

static int fastest_first(const void *a, const void *b) {
    const fw_matmul_shape *x = a;
    const fw_matmul_shape *y = b;
    if (x->microseconds != y->microseconds) return x->microseconds < y->microseconds ? -1 : 1;
    return x->band - y->band;
}

static fw_status sort_shapes(chooser *c) {
    if (!c->shapes.count)
        return FW_FAIL(FW_UNSUPPORTED, "%s", c->misfit ? c->misfit : "no tile holds that many products");
    qsort(c->shapes.items, c->shapes.count, sizeof *c->shapes.items, fastest_first);
    return FW_OK;
}

static fw_status rank_shapes(chooser *c) {
    fw_status status = list_shapes(c, 0, 0, 0);
    if (!status && c->can_pad) status = list_shapes(c, 0, 0, 1);
    if (!status && can_share_halo(c)) status = list_shapes(c, 0, 1, c->can_pad);
    if (can_swap(c->products) && (!c->shapes.count || may_gain_by_swap(c->task, c->products)))
        fw_status_free(list_shapes(c, 1, 0, 0));
    if (status && !c->shapes.count) return status;
    fw_status_free(status);
    return sort_shapes(c);
}

static void suggest(const chooser *c, const fw_matmul_shape *shape, int band, int lookahead) {
    fw_text setting = {.arena = c->task->arena};
    fw_text_printf(&setting, "tile_m=%d,tile_n=%d,tile_k=%d,splits=%d,band=%d", shape->tile[0], shape->tile[1],
                   shape->depth, shape->splits, band);
    if (c->can_pad) fw_text_printf(&setting, ",pad_channels=%d", shape->pads);
    if (can_share_halo(c)) fw_text_printf(&setting, ",halo=%d", shape->halo);
    if (can_swap(c->products)) fw_text_printf(&setting, ",swap=%d", shape->swap);
    if (c->products->engine == FW_MMA_WARPGROUP)
        fw_text_printf(&setting, ",pingpong=%d,cluster_m=%d,cluster_n=%d,cluster_k=%d", shape->pingpong,
                       shape->cluster[0], shape->cluster[1], shape->cluster_k);
    if (lookahead) fw_text_printf(&setting, ",lookahead=%d", lookahead);
    fw_suggest_knobs(c->task->unit->knobs, "%s", fw_text_string(&setting));
}

/* The knobs that the ranked shapes differ in. */
static const struct field {
    const fw_knob *knob;
    size_t offset;
    int plainest; /* the value that goes with anything; -1 for a tile's sizes */
    bool needs_wgmma;
} fields[] = {
    {&tile_m_knob, offsetof(fw_matmul_shape, tile[0]), -1},
    {&tile_n_knob, offsetof(fw_matmul_shape, tile[1]), -1},
    {&tile_k_knob, offsetof(fw_matmul_shape, depth), -1},
    {&splits_knob, offsetof(fw_matmul_shape, splits), 1},
    {&pingpong_knob, offsetof(fw_matmul_shape, pingpong), 0, true},
    {&cluster_m_knob, offsetof(fw_matmul_shape, cluster[0]), 1, true},
    {&cluster_n_knob, offsetof(fw_matmul_shape, cluster[1]), 1, true},
    {&cluster_k_knob, offsetof(fw_matmul_shape, cluster_k), 1, true},
};

static int *value_in(fw_matmul_shape *shape, size_t offset) { return (int *)((char *)shape + offset); }

/* Keeps the shapes that have that value, unless there are none. Returns whether there were. */
static bool narrow_to(chooser *c, size_t offset, int value) {
    size_t kept = 0;
    FW_EACH (shape, c->shapes)
        if (*value_in(shape, offset) == value) c->shapes.items[kept++] = *shape;
    if (kept) c->shapes.count = kept;
    return kept;
}

static int pin_of(const chooser *c, const fw_knob *knob) {
    return c->task->unit ? fw_pinned_value(c->task->unit->knobs, knob) : -1;
}

static fw_status narrow_to_pinned_flag(chooser *c, const fw_knob *knob, size_t offset) {
    int pin = pin_of(c, knob);
    if ((pin != 0 && pin != 1) || narrow_to(c, offset, pin)) return FW_OK;
    return FW_FAIL(FW_INVALID, "%s: with these knobs, no tile can have %s=%d", c->task->unit->name, knob->name, pin);
}

/* Keeps the shapes of the product as it is pinned: swapped, padded, with a halo, or not. */
static fw_status narrow_to_pinned_form(chooser *c) {
    int swap = pin_of(c, &swap_knob);
    if (can_swap(c->products) && (swap == 0 || swap == 1) && !narrow_to(c, offsetof(fw_matmul_shape, swap), swap)) {
        c->shapes.count = 0;
        fw_status status = list_shapes(c, swap, 0, 0);
        if (!status) status = sort_shapes(c);
        if (status)
            return FW_FAIL(FW_INVALID, "%s: with these knobs, %s", c->task->unit->name,
                           fw_keep_message(c->task->arena, status));
    }
    if (c->can_pad) FW_TRY(narrow_to_pinned_flag(c, &pad_channels_knob, offsetof(fw_matmul_shape, pads)));
    if (can_share_halo(c)) FW_TRY(narrow_to_pinned_flag(c, &halo_knob, offsetof(fw_matmul_shape, halo)));
    return FW_OK;
}

/* Knobs that are not pinned take their values from the best shape that agrees with the pins. If none agrees with them
 * all, they take the plainest. */
static fw_status choose_fields(chooser *c, fw_matmul_shape *shape) {
    fw_task *task = c->task;
    FW_TRY(narrow_to_pinned_form(c));
    if (pin_of(c, &fw_queue_knob) == 1 && pin_of(c, &pingpong_knob) < 0)
        narrow_to(c, offsetof(fw_matmul_shape, pingpong), 0);
    bool is_listed = true;
    for (const struct field *field = fields; field < fields + FW_COUNT(fields); field++)
        if (pin_of(c, field->knob) >= 0) is_listed &= narrow_to(c, field->offset, pin_of(c, field->knob));
    if (!is_listed && pin_of(c, &halo_knob) < 0) narrow_to(c, offsetof(fw_matmul_shape, halo), 0);
    *shape = c->shapes.items[0];
    const fw_product *product = product_of(c, shape);
    FW_TRY(fw_task_knob_unless(task, c->can_pad ? NULL : "there are no channels to pad", &pad_channels_knob,
                               &shape->pads));
    FW_TRY(fw_task_knob_unless(task, can_share_halo(c) ? NULL : "no taps can share a tile", &halo_knob, &shape->halo));
    FW_TRY(fw_task_knob_unless(task, can_swap(product) ? NULL : "it needs tensor cores and one B", &swap_knob,
                               &shape->swap));
    for (const struct field *field = fields; field < fields + FW_COUNT(fields); field++) {
        if (!is_listed && field->plainest >= 0) *value_in(shape, field->offset) = field->plainest;
        if (!is_listed && field->knob == &tile_k_knob) shape->depth = fw_least_depth(product);
        FW_TRY(fw_task_knob_unless(task, field->needs_wgmma ? fw_lack_of_wgmma(product) : NULL, field->knob,
                                   value_in(shape, field->offset)));
    }
    return FW_OK;
}

fw_status fw_choose_matmul_shape(fw_task *task, fw_product *product, fw_matmul_shape *shape) {
    chooser *c = FW_NEW(task->arena, chooser, 1);
    c->task = task;
    c->products[0] = *product;
    c->can_pad = fw_pad_channels(task, product, c->padded);
    FW_TRY(rank_shapes(c));
    const fw_matmul_shape *best = c->shapes.items;
    for (size_t i = 0; task->unit && i < c->shapes.count && i < TUNED_SHAPES; i++)
        suggest(c, &best[i], fw_default_band(task, product_of(c, &best[i]), &best[i]), 0);
    for (int halves = 1; task->unit && halves <= 4; halves *= 4)
        suggest(c, best, (int)fw_greater(fw_default_band(task, product_of(c, best), best) * halves / 2, 1), 0);
    if (task->unit && can_multicast(product))
        suggest(c, best, fw_default_band(task, product_of(c, best), best), USUAL_LOOKAHEAD);
    FW_TRY(choose_fields(c, shape));
    *product = *product_of(c, shape);
    return fw_choose_flow(task, product, shape);
}
