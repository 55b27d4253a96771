/* Choosing a sweep's tile: its vectors, and how its elements are dealt to registers, threads and blocks. */
#include "base/integer.h"
#include "lower/ptx/family/sweep_planner.h"

#include <math.h>

enum {
    LINE_BYTES = 128,         /* that the lanes along a contiguous axis should cover */
    BYTES_IN_FLIGHT = 64,     /* for each thread */
    MOST_INSTRUCTIONS = 4096, /* for each tile, which bounds the time to compile */
    TURNED_TILE = 4096,       /* elements */
    MOST_TURNED_LOADS = 2,
    PORTABLE_CLUSTER = 8,
};

static const fw_knob threads_knob = {"threads", "Threads in a block.", 32, 1024, 32};
static const fw_knob row_threads_knob = {"row_threads", "Threads of a block along the reduced axes.", 1, 1024, 1};
static const fw_knob elements_knob = {"elements", "Elements that a thread holds, unless a whole row needs more.", 1,
                                      128, 0};
static const fw_knob cluster_knob = {"cluster", "Blocks that hold one row together.", 1, 16, 0};

bool fw_stores_nibbles(const fw_expressions *set) {
    FW_EACH (store, set->stores)
        if (fw_dtype_bits(store->target->array.type) < 8) return true;
    return false;
}

/* Such atomics share a sector only among neighbouring lanes. */
static bool updates_singly(const fw_sweep_planner *p, const fw_source *target) {
    FW_EACH (store, p->set->stores)
        if (store->target == target && store->atomic)
            return !fw_has_vector_atomics(p->task->target, store->atomic, target->array.type);
    return false;
}

/* As wide as any large access allows, but no wider than a large store: lanes that store far apart waste the most. */
static int choose_vector(const fw_sweep_planner *p) {
    int widest = 1;
    int limit = 16;
    FW_EACH (access, p->tiling->accesses) {
        if (!access->is_heavy || fw_fastest_axis(p->tiling, access) != 0) continue;
        int width = fw_vector_width(p->tiling, access, 0);
        widest = (int)fw_greater(widest, width);
        if (!access->load) limit = updates_singly(p, access->source) ? 1 : (int)fw_lesser(limit, width);
        if (fw_dtype_bits(access->source->array.type) > 8) limit = (int)fw_lesser(limit, 8);
    }
    if (fw_has_axis(p->serial, 0)) return 1;
    int64_t vector = fw_lesser(fw_lesser(widest, limit),
                               fw_power_of_two_above(fw_size_most(p->set->sizes, p->tiling->axes[0].extent)));
    return (int)fw_greater(vector, fw_stores_nibbles(p->set) ? 2 : 1);
}

double fw_planned_points(const fw_sweep_planner *p, fw_axes axes) {
    double points = 1;
    for (int axis = 0; axis < p->tiling->rank; axis++)
        if (fw_has_axis(axes, axis)) points *= (double)p->tiling->axes[axis].planned;
    return points;
}

static double threads_to_fill(const fw_sweep_planner *p) {
    return (double)p->task->target->multiprocessors * FW_THREADS_TO_FILL;
}

static void choose_elements(fw_sweep_planner *p) {
    int weight = 1;
    FW_EACH (expr, p->set->exprs)
        if ((*expr)->axes & p->tiling->axes[0].mask) weight += fw_expr_weight(p->set, *expr);
    int bits = 0;
    p->live_registers = 0;
    FW_EACH (source, p->set->sources) {
        bool is_streamed = false;
        FW_EACH (access, p->tiling->accesses)
            is_streamed |= access->source == *source && access->load && access->is_heavy;
        bits += is_streamed ? fw_dtype_bits((*source)->array.type) : 0;
        p->live_registers += is_streamed ? fw_register_bytes(fw_register_type((*source)->array.type)) / 4 : 0;
    }
    p->most_elements = p->live_registers > 1 ? 32 : 64;
    while (p->most_elements > 8 && p->most_elements * weight > MOST_INSTRUCTIONS) p->most_elements /= 2;
    p->elements = (int)fw_lesser(p->vector > 1 ? 32 : 8, p->most_elements);
    while (p->elements > 8 && p->elements * bits > 8 * BYTES_IN_FLIGHT) p->elements /= 2;
    while (p->elements > 1 && fw_planned_points(p, ~0U) / p->elements < threads_to_fill(p)) p->elements /= 2;
    while (p->elements > 1 && p->elements * weight > MOST_INSTRUCTIONS) p->elements /= 2;
    p->elements = (int)fw_greater(p->elements, p->vector);
    p->most_elements = (int)fw_greater(p->most_elements, p->vector);
}

static int64_t vectors_on(const fw_sweep_planner *p, int axis, bool at_most) {
    const fw_tile_axis *own = &p->tiling->axes[axis];
    int64_t extent = at_most ? fw_lesser(fw_size_most(p->set->sizes, own->extent), INT64_C(1) << 60) : own->planned;
    return fw_greater(fw_divide_up(extent, axis ? 1 : p->vector), 1);
}

static void choose_row_threads(fw_sweep_planner *p) {
    double most_vectors = 1;
    FW_EACH_AXIS (axis, p->row) most_vectors *= (double)vectors_on(p, axis, true);
    int64_t limit = 256;
    int64_t least = 1;
    int64_t line_lanes = fw_lesser(p->vector > 1 ? LINE_BYTES / FW_VECTOR_BYTES : PTX_WARP,
                                   fw_power_of_two_above(vectors_on(p, 0, false)));
    if (fw_has_axis(p->row, 0))
        least = line_lanes;
    else
        limit /= line_lanes;
    const fw_target *target = p->task->target;
    int most_cluster = !p->row_is_reread || !target->has_clusters ? 1
                       : target->has_wgmma                        ? cluster_knob.most
                                                                  : PORTABLE_CLUSTER;
    double capacity = (double)limit * p->most_elements / p->vector;
    if (p->row_is_reread && most_vectors > capacity * most_cluster) limit *= 2, capacity *= 2;
    bool fits = most_vectors <= capacity * most_cluster;
    double vectors = fits ? most_vectors : fw_planned_points(p, p->row) / (fw_has_axis(p->row, 0) ? p->vector : 1);
    p->row_threads = (int)fw_greater(
        least, fw_power_of_two_above((int64_t)fmin(ceil(vectors * p->vector / p->elements), (double)limit)));
    while (fits && most_vectors > capacity * p->cluster) p->cluster *= 2;
    p->threads =
        (int)fw_greater(fw_has_axis(p->row, 0) ? 128 : 256, p->row_threads * (fw_has_axis(p->row, 0) ? 1 : line_lanes));
}

/* A block that walks many rows is one of few on its multiprocessor, so idle lanes and spare registers cost it dearly.
 * It takes just the warps that one row needs. */
static void trim_row_threads(fw_sweep_planner *p) {
    bool walks_rows = fw_tile_axes_of(p->tiling, fw_reduced_axes(p->set)) & ~p->row;
    int64_t vectors = fw_divide_up(vectors_on(p, 0, true), p->cluster);
    int64_t threads = fw_round_up(fw_divide_up(vectors, fw_greater(p->elements / p->vector, 1)), PTX_WARP);
    if (walks_rows && p->row == 1 && p->row_threads == p->threads && threads <= FW_THREADS_TO_FILL)
        p->threads = p->row_threads = (int)threads;
}

static fw_status check_threads(const fw_sweep_planner *p) {
    if (fw_is_power_of_two(p->threads) && fw_is_power_of_two(p->row_threads)) return FW_OK;
    if (p->row == 1 && p->threads == p->row_threads && p->threads % PTX_WARP == 0 &&
        fw_power_of_two_above(vectors_on(p, 0, true)) >= p->threads)
        return FW_OK;
    return FW_FAIL(FW_INVALID,
                   "%s: with these knobs, threads and row_threads are neither powers of two nor the same whole warps "
                   "along one contiguous row",
                   p->task->unit ? p->task->unit->name : "a sweep");
}

/* Gives the axes threads, innermost first, as many as each uses without much padding. Returns how many are left. */
static int deal_threads(fw_sweep_planner *p, fw_axes axes, int threads) {
    FW_EACH_AXIS (axis, axes) {
        int64_t vectors = vectors_on(p, axis, fw_has_axis(p->row, axis));
        int64_t count = fw_lesser(threads, fw_power_of_two_above(vectors));
        bool is_last = axes >> axis == 1;
        while (!is_last && count > (axis ? 1 : 8) && fw_round_up(vectors, count) > vectors + vectors / 8) count /= 2;
        p->spread[FW_THREADS][axis] = (int)count;
        threads /= (int)count;
    }
    return threads;
}

static int held_elements(const fw_sweep_planner *p) {
    int elements = p->vector;
    for (int axis = 0; axis < p->tiling->rank; axis++) elements *= p->spread[FW_REGISTERS][axis];
    return elements;
}

static int64_t repeats_to_cover(const fw_sweep_planner *p, int axis, bool at_most) {
    return fw_divide_up(vectors_on(p, axis, at_most),
                        (int64_t)p->spread[FW_THREADS][axis] * p->spread[FW_BLOCKS][axis]);
}

static void add_repeats(fw_sweep_planner *p, int axis) {
    int64_t needed = repeats_to_cover(p, axis, false);
    int64_t repeats = fw_lesser(needed, fw_greater(p->elements / held_elements(p), 1));
    p->spread[FW_REGISTERS][axis] *= (int)fw_divide_up(needed, fw_divide_up(needed, repeats));
}

/* Repeating along an outer axis lets a thread reuse the small operands that vary only along the inner one. */
static bool reuses_along(const fw_sweep_planner *p, int axis) {
    FW_EACH (access, p->tiling->accesses)
        if (access->load && access->axes & p->tiling->axes[0].mask && !(access->axes & p->tiling->axes[axis].mask))
            return true;
    return false;
}

static void deal_registers(fw_sweep_planner *p, fw_axes others) {
    int budget = (int)fw_greater(p->most_elements, p->elements);
    FW_EACH_AXIS (axis, p->row) {
        int64_t needed = repeats_to_cover(p, axis, true);
        if (needed <= budget / held_elements(p))
            p->spread[FW_REGISTERS][axis] = (int)needed;
        else
            add_repeats(p, axis);
    }
    FW_EACH_AXIS (axis, others & ~1U)
        if (reuses_along(p, axis)) add_repeats(p, axis);
    FW_EACH_AXIS (axis, others)
        if (p->spread[FW_REGISTERS][axis] == 1) add_repeats(p, axis);
}

static fw_status lay_out(fw_sweep_planner *p) {
    fw_axes others = ((1U << p->tiling->rank) - 1) & ~p->row & ~p->serial;
    p->threads = 256;
    p->row_threads = p->cluster = 1;
    FW_TRY(fw_sweep_knob(p, &elements_knob, &p->elements));
    if (p->row) {
        choose_row_threads(p);
        trim_row_threads(p);
        FW_TRY(fw_sweep_knob(p, &row_threads_knob, &p->row_threads));
        if (!fw_is_power_of_two(p->threads)) p->threads = (int)fw_greater(p->row_threads, PTX_WARP);
    }
    if (p->row_is_reread && p->task->target->has_clusters) FW_TRY(fw_sweep_knob(p, &cluster_knob, &p->cluster));
    FW_TRY(fw_sweep_knob(p, &threads_knob, &p->threads));
    p->threads = (int)fw_greater(p->threads, p->row_threads);
    FW_TRY(check_threads(p));

    for (int holder = 0; holder < FW_HOLDER_KINDS; holder++)
        for (int axis = 0; axis < FW_MAX_AXES; axis++) p->spread[holder][axis] = 1;
    if (p->row) p->spread[FW_BLOCKS][31 - __builtin_clz(p->row)] = p->cluster;
    int spare = deal_threads(p, others, p->threads / p->row_threads * deal_threads(p, p->row, p->row_threads));
    /* A block is at least a warp, and the lanes that nothing needs fall outside the space. */
    if (p->threads / spare < PTX_WARP)
        p->spread[FW_THREADS][31 - __builtin_clz(others | p->row)] *= PTX_WARP * spare / p->threads;
    deal_registers(p, others);

    fw_layout *layout = &p->sweep->layout;
    *layout = fw_layout_new(p->tiling->rank);
    fw_layout_append(layout, FW_REGISTERS, 0, p->vector);
    for (int axis = 0; axis < p->tiling->rank; axis++) {
        fw_layout_append(layout, FW_THREADS, axis, p->spread[FW_THREADS][axis]);
        fw_layout_append(layout, FW_REGISTERS, axis, p->spread[FW_REGISTERS][axis]);
        fw_layout_append(layout, FW_BLOCKS, axis, p->spread[FW_BLOCKS][axis]);
    }
    return FW_OK;
}

/* Covers a shape of powers of two with vectors and then threads along `first`, and the rest in order. */
static fw_layout layout_along(int rank, const int *shape, int first, int vector, int threads) {
    fw_layout layout = fw_layout_new(rank);
    fw_layout_append(&layout, FW_REGISTERS, first, (int)fw_lesser(vector, shape[first]));
    for (int i = 0; i < rank; i++) {
        int axis = i == 0 ? first : i - (i <= first);
        fw_layout_append(&layout, FW_THREADS, axis,
                         (int)fw_lesser(threads / layout.count[FW_THREADS], shape[axis] / layout.shape[axis]));
        fw_layout_append(&layout, FW_REGISTERS, axis, shape[axis] / layout.shape[axis]);
    }
    return layout;
}

/* A tile that is long on both axes, if some large load runs along another axis than the stores do. */
static bool lay_out_turned(fw_sweep_planner *p) {
    fw_sweep *sweep = p->sweep;
    int turned_axis = 0;
    int turned_vector = 16;
    FW_EACH (access, p->tiling->accesses) {
        int axis = fw_fastest_axis(p->tiling, access);
        if (!access->load || !access->is_heavy || axis <= 0 || !(access->axes & p->tiling->axes[0].mask)) continue;
        if ((turned_axis && axis != turned_axis) || sweep->turned.count == MOST_TURNED_LOADS) continue;
        turned_axis = axis;
        turned_vector = (int)fw_lesser(turned_vector, fw_vector_width(p->tiling, access, axis));
        FW_PUSH(p->set->arena, sweep->turned, access->load);
    }
    int shape[FW_MAX_AXES];
    for (int axis = 0; axis < FW_MAX_AXES; axis++) shape[axis] = 1;
    const int threads = 256;
    int size = 1;
    for (bool grew = turned_axis; grew;) {
        grew = false;
        FW_EACH_AXIS (axis, 1U | 1U << turned_axis) {
            if (shape[axis] >= p->tiling->axes[axis].planned ||
                size == fw_lesser(TURNED_TILE, (int64_t)threads * p->most_elements))
                continue;
            shape[axis] *= 2;
            size *= 2;
            grew = true;
        }
    }
    int widest = (int)fw_greater(p->vector, turned_vector);
    if (size < PTX_WARP * widest || fw_planned_points(p, ~0U) < TURNED_TILE) sweep->turned.count = 0;
    if (!sweep->turned.count) return false;
    sweep->layout = layout_along(p->tiling->rank, shape, 0, p->vector, (int)fw_lesser(threads, size / widest));
    sweep->turned_layout =
        layout_along(p->tiling->rank, shape, turned_axis, turned_vector, sweep->layout.count[FW_THREADS]);
    return true;
}

fw_status fw_choose_tile(fw_sweep_planner *p, fw_axes serial) {
    p->vector = choose_vector(p);
    choose_elements(p);
    return p->set->anchors.count || serial || !lay_out_turned(p) ? lay_out(p) : FW_OK;
}
