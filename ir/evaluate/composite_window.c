/* Pooling and resampling: each element of y comes from a few elements along the last axes of x. */
#include "base/integer.h"
#include "ir/evaluate/composite.h"

#include <math.h>

static int first_axis(const fw_evaluation *evaluation, const char *attribute) {
    return operand(evaluation, "x")->rank - (int)fw_node_ints(evaluation->graph, evaluation->node, attribute).count;
}

static void link_leading_axes(fw_evaluation *evaluation, const char *attribute) {
    fw_link_aligned(evaluation, operand(evaluation, "x"), (1U << first_axis(evaluation, attribute)) - 1);
}

void fw_link_pool(fw_evaluation *evaluation) { link_leading_axes(evaluation, "window"); }
void fw_link_resample(fw_evaluation *evaluation) { link_leading_axes(evaluation, "size"); }

/* Pooling */

typedef struct {
    const fw_array *x;
    fw_window windows[FW_MAX_RANK]; /* of one element on the axes that are not pooled */
    double window_size;
    int64_t plane_size;
} pooling;

static pooling pooling_of(const fw_evaluation *evaluation) {
    pooling pool = {.x = operand(evaluation, "x"), .window_size = 1, .plane_size = 1};
    int first = first_axis(evaluation, "window");
    for (int axis = 0; axis < pool.x->rank; axis++) {
        pool.windows[axis] = (fw_window){.size = 1, .stride = 1, .dilation = 1};
        if (axis < first) continue;
        pool.windows[axis] = fw_window_of(evaluation->graph, evaluation->node, (size_t)(axis - first));
        pool.window_size *= (double)pool.windows[axis].size;
        pool.plane_size *= pool.x->dims[axis];
    }
    return pool;
}

/* The elements of one window that lie inside x. */
typedef struct {
    fw_array taps;
    int64_t first[FW_MAX_RANK];
} window;

static window window_at(const pooling *pool, const fw_array_cursor *at) {
    window inside;
    int64_t counts[FW_MAX_RANK];
    for (int axis = 0; axis < pool->x->rank; axis++) {
        fw_window along = pool->windows[axis];
        int64_t start = at->index[axis] * along.stride - along.before;
        int64_t begin = fw_greater(fw_divide_up(-start, along.dilation), 0);
        int64_t end = fw_lesser(fw_divide_up(pool->x->dims[axis] - start, along.dilation), along.size);
        inside.first[axis] = start + begin * along.dilation;
        counts[axis] = fw_greater(end - begin, 0);
    }
    inside.taps = fw_array_shape(pool->x->type, pool->x->rank, counts);
    return inside;
}

static int64_t tap_offset(const pooling *pool, const window *inside, const fw_array_cursor *tap) {
    int64_t index[FW_MAX_RANK];
    for (int axis = 0; axis < pool->x->rank; axis++)
        index[axis] = inside->first[axis] + tap->index[axis] * pool->windows[axis].dilation;
    return fw_offset_at(pool->x, index, pool->x->rank);
}

static bool beats(fw_dtype type, fw_scalar a, fw_scalar b) {
    if (!fw_is_float(type)) return a.integer > b.integer;
    return a.real > b.real || (isnan(a.real) && !isnan(b.real));
}

void fw_evaluate_max_pool(fw_evaluation *evaluation) {
    pooling pool = pooling_of(evaluation);
    const fw_array *x = pool.x;
    fw_array *y = result(evaluation, "y");
    fw_array *indices = result(evaluation, "indices");
    if (!fw_is_float(x->type)) y->type = FW_I64;
    if (indices) indices->type = FW_I64;
    FW_EACH_INDEX (at, y) {
        window inside = window_at(&pool, &at);
        int64_t best = -1;
        FW_EACH_INDEX (tap, &inside.taps) {
            int64_t offset = tap_offset(&pool, &inside, &tap);
            if (best < 0 || beats(x->type, x->values[offset], x->values[best])) best = offset;
        }
        y->values[at.offset] = best < 0 ? fw_lowest(x->type) : x->values[best];
        if (indices) indices->values[at.offset].integer = best < 0 ? pool.plane_size : best % pool.plane_size;
    }
}

void fw_evaluate_avg_pool(fw_evaluation *evaluation) {
    pooling pool = pooling_of(evaluation);
    fw_array *y = result(evaluation, "y");
    bool includes_padding = fw_flag_value(evaluation, "include_padding");
    FW_EACH_INDEX (at, y) {
        window inside = window_at(&pool, &at);
        double total = 0;
        FW_EACH_INDEX (tap, &inside.taps) total += fw_real_at(pool.x, tap_offset(&pool, &inside, &tap));
        set_real(y, at.offset, total / (includes_padding ? pool.window_size : (double)inside.taps.count));
    }
}

/* Resampling */

static void resample_nearest(const fw_evaluation *evaluation, const fw_array *x, fw_array *y) {
    int64_t half_steps = fw_chose(evaluation, "mode", "nearest_exact"); /* from an element's start to where it is */
    y->type = x->type;
    FW_EACH_INDEX (at, y) {
        int64_t index[FW_MAX_RANK];
        for (int axis = 0; axis < x->rank; axis++) {
            int64_t from = x->dims[axis];
            int64_t to = y->dims[axis];
            index[axis] = from == to ? at.index[axis] : (2 * at.index[axis] + half_steps) * from / (2 * to);
        }
        y->values[at.offset] = x->values[fw_offset_at(x, index, x->rank)];
    }
}

/* Where element `i` of `to` lies among `from`. */
static double source_position(int64_t i, int64_t from, int64_t to, bool aligns_corners, bool is_asymmetric) {
    if (is_asymmetric) return (double)(i * from) / (double)to;
    if (aligns_corners) return to == 1 ? 0 : (double)(i * (from - 1)) / (double)(to - 1);
    return fmax((double)((2 * i + 1) * from - to) / (double)(2 * to), 0);
}

static void resample_linear(const fw_evaluation *evaluation, const fw_array *x, fw_array *y) {
    int first = first_axis(evaluation, "size");
    bool aligns_corners = fw_flag_value(evaluation, "align_corners");
    bool is_asymmetric = fw_chose(evaluation, "mode", "linear_asymmetric");
    FW_EACH_INDEX (at, y) {
        for (unsigned corner = 0; corner < 1U << x->rank; corner += 1U << first) {
            fw_array_cursor source = at;
            double weight = 1;
            for (int axis = first; axis < x->rank; axis++) {
                double position =
                    source_position(at.index[axis], x->dims[axis], y->dims[axis], aligns_corners, is_asymmetric);
                double fraction = position - floor(position);
                bool is_upper = corner >> axis & 1;
                source.index[axis] = fw_lesser((int64_t)position + is_upper, x->dims[axis] - 1);
                weight *= is_upper ? fraction : 1 - fraction;
            }
            y->values[at.offset].real += weight * fw_real_at(x, fw_offset_at(x, source.index, x->rank));
        }
    }
}

void fw_evaluate_resample(fw_evaluation *evaluation) {
    if (fw_chose(evaluation, "mode", "linear") || fw_chose(evaluation, "mode", "linear_asymmetric"))
        resample_linear(evaluation, operand(evaluation, "x"), result(evaluation, "y"));
    else
        resample_nearest(evaluation, operand(evaluation, "x"), result(evaluation, "y"));
}
