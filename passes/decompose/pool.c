/* Pooling is one reduction over a view in which each window has axes of its own. */
#include "ir/infer.h"
#include "passes/decompose/decomposition.h"

#include <assert.h>
#include <math.h>

typedef struct {
    int first, count; /* of the pooled axes, which are the last ones */
    fw_window windows[FW_MAX_RANK];
    fw_dim before[FW_MAX_RANK], after[FW_MAX_RANK];
    bool is_padded;
    bool is_flat; /* an axis for each window would be too many */
    fw_type input, output;
} pooling;

static pooling pooling_of(const fw_decomposition *work) {
    pooling pool = {.count = (int)fw_node_ints(work->graph, work->node, "window").count,
                    .input = type_of(work, operand(work, "x")),
                    .output = result_type(work, 0)};
    pool.first = pool.input.rank - pool.count;
    assert(pool.first >= 0);
    pool.is_flat = pool.input.rank + pool.count > FW_MAX_RANK;
    for (int i = 0; i < pool.count; i++) {
        pool.windows[i] = fw_window_of(work->graph, work->node, (size_t)i);
        pool.before[i] = pool.windows[i].before;
        pool.after[i] = pool.windows[i].after;
        pool.is_padded |= pool.before[i] || pool.after[i];
    }
    return pool;
}

/* The input's dims, with 1 for those that are not pooled. */
static fw_type plane_of(const pooling *pool) { return fw_with_unit_axes(pool->input, (1U << pool->first) - 1); }

enum { FLAT_BATCH, FLAT_WINDOWS, FLAT_ELEMENTS, FLAT_RANK };

/* Along that flat axis, the offsets in the padded plane of each window's start, or of each element from there. */
static fw_tensor flat_offsets(fw_graph *graph, const pooling *pool, const fw_type *padded, int flat_axis) {
    fw_type flat = fw_with_unit_axes((fw_type){.rank = FLAT_RANK}, ~0U);
    fw_tensor offsets = FW_NO_TENSOR;
    for (int i = 0; i < pool->count; i++) {
        fw_window window = pool->windows[i];
        fw_dim count = flat_axis == FLAT_WINDOWS ? pool->output.dims[pool->first + i] : window.size;
        fw_tensor step = fw_integer(graph, flat_axis == FLAT_WINDOWS ? window.stride : window.dilation);
        fw_tensor along = fw_as(graph, fw_mul(graph, fw_positions_along(graph, pool->count, i, count), step), FW_I64);
        if (i) offsets = fw_mul(graph, offsets, fw_size_tensor(graph, padded->dims[pool->first + i]));
        offsets = i ? fw_add(graph, offsets, along) : along;
        flat.dims[flat_axis] = fw_dim_mul(graph, flat.dims[flat_axis], count);
    }
    return fw_reshaped(graph, offsets, flat);
}

static fw_tensor flat_windows(fw_decomposition *work, const pooling *pool, fw_tensor x) {
    fw_graph *graph = work->graph;
    fw_type padded = type_of(work, x);
    unsigned batch = (1U << pool->first) - 1;
    fw_type flat = {.rank = FLAT_RANK,
                    {fw_count_along(graph, padded, batch), fw_count_along(graph, padded, ~batch), 1}};
    fw_tensor starts = flat_offsets(graph, pool, &padded, FLAT_WINDOWS);
    fw_tensor indices = fw_add(graph, starts, flat_offsets(graph, pool, &padded, FLAT_ELEMENTS));
    return fw_gathered(graph, fw_reshaped(graph, x, flat), indices, FLAT_WINDOWS);
}

/* [N, C, H, W] becomes [N, C, OH, KH, OW, KW], or if it is flat [N * C, OH * OW, KH * KW]. */
static fw_tensor windows_of(fw_decomposition *work, const pooling *pool, fw_tensor x, fw_tensor padding) {
    if (pool->is_padded)
        x = fw_apply(work->graph, FW_OP_PAD, FW_TENSORS(x, padding),
                     FW_ATTRS(fw_ints_attr("before", (fw_dims){pool->before, (size_t)pool->count}),
                              fw_ints_attr("after", (fw_dims){pool->after, (size_t)pool->count})));
    if (pool->is_flat) return flat_windows(work, pool, x);
    for (int i = 0; i < pool->count; i++)
        x = fw_unfolded(work, x, pool->first + 2 * i, pool->output.dims[pool->first + i], pool->windows[i]);
    return x;
}

static fw_tensor reduce_windows(fw_decomposition *work, const pooling *pool, fw_op op, fw_tensor windows,
                                bool keep_dims) {
    unsigned axes = 0;
    for (int i = 0; i < pool->count; i++) axes |= 1U << (pool->first + 2 * i + 1);
    return fw_reduced(work->graph, op, windows, pool->is_flat ? 1U << FLAT_ELEMENTS : axes, keep_dims);
}

/* The least position that holds the maximum. Padding takes the position past the end, so that any element beats it. */
static fw_tensor first_position(fw_decomposition *work, const pooling *pool, fw_tensor windows, fw_tensor maximum) {
    fw_graph *graph = work->graph;
    fw_type plane = plane_of(pool);
    fw_dim count = fw_count_along(graph, plane, ~0U);
    fw_tensor end = fw_size_tensor(graph, count);
    fw_tensor positions = fw_converted(graph, fw_positions_along(graph, 1, 0, count), FW_I64);
    positions = windows_of(work, pool, fw_reshaped(graph, positions, plane), end);
    fw_tensor is_maximum = fw_eq(graph, windows, maximum);
    if (fw_is_float(pool->input.dtype)) is_maximum = fw_logical_or(graph, is_maximum, fw_ne(graph, windows, windows));
    return reduce_windows(work, pool, FW_OP_REDUCE_MIN, fw_select(graph, is_maximum, positions, end), false);
}

void fw_decompose_max_pool(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    pooling pool = pooling_of(work);
    fw_dtype type = pool.input.dtype;
    fw_tensor x = operand(work, "x");
    if (fw_is_float(type)) x = fw_converted(graph, x, fw_real_type(type)); /* FP8 and FP4 cannot pad with -inf */
    fw_tensor lowest = fw_is_float(type) ? fw_real(graph, -INFINITY) : fw_integer(graph, fw_lowest(type).integer);
    fw_tensor windows = windows_of(work, &pool, x, lowest);
    bool wants_indices = fw_named_result(graph, work->node, "indices").id;
    fw_tensor maximum = reduce_windows(work, &pool, FW_OP_REDUCE_MAX, windows, wants_indices);
    fw_give(work, "y", maximum);
    if (wants_indices) fw_give(work, "indices", first_position(work, &pool, windows, maximum));
}

static fw_tensor sum_windows(fw_decomposition *work, const pooling *pool, fw_op op, fw_tensor x) {
    fw_dtype type = fw_tensor_type(work->graph, x);
    /* f8e8m0 has no zero to pad with, and sums of integers would wrap. */
    x = fw_converted(work->graph, x, fw_is_float(type) ? fw_real_type(type) : work->working);
    return working(work, reduce_windows(work, pool, op, windows_of(work, pool, x, FW_NO_TENSOR), false));
}

void fw_decompose_avg_pool(fw_decomposition *work) {
    pooling pool = pooling_of(work);
    if (!pool.is_padded || flag_attr(work, "include_padding")) {
        fw_give(work, "y", sum_windows(work, &pool, FW_OP_REDUCE_MEAN, operand(work, "x")));
        return;
    }
    fw_tensor total = sum_windows(work, &pool, FW_OP_REDUCE_SUM, operand(work, "x"));
    fw_tensor one = working(work, fw_cast(work->graph, fw_real(work->graph, 1)));
    fw_tensor count = sum_windows(work, &pool, FW_OP_REDUCE_SUM, fw_broadcasted(work->graph, one, plane_of(&pool)));
    fw_give(work, "y", over(work, total, count));
}
