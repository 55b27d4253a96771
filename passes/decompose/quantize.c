/* Whole blocks get axes of their own, against which the scales broadcast. Where an axis ends in a partial block, or the
 * axes would be too many, each element looks its scale up instead. */
#include "passes/decompose/decomposition.h"

#include <math.h>

typedef struct {
    fw_type shape, grid;        /* of x and of the scales */
    int64_t block[FW_MAX_RANK]; /* 1 on the axes that are not cut */
    bool lacks_axes, looks_up;
} blocking;

static blocking blocking_of(const fw_decomposition *work, fw_tensor scale) {
    blocking blocks = {.shape = type_of(work, operand(work, "x")), .grid = type_of(work, scale)};
    fw_dims given = fw_node_ints(work->graph, work->node, "block");
    int first = blocks.shape.rank - (int)given.count;
    int rank = blocks.shape.rank;
    for (int axis = 0; axis < blocks.shape.rank; axis++) {
        blocks.block[axis] = axis < first ? 1 : given.items[axis - first];
        blocks.looks_up |=
            fw_dim_mul(work->graph, blocks.grid.dims[axis], blocks.block[axis]) != blocks.shape.dims[axis];
        rank += blocks.block[axis] > 1;
    }
    blocks.lacks_axes = rank > FW_MAX_RANK;
    blocks.looks_up |= blocks.lacks_axes;
    return blocks;
}

/* x with each block on axes of its own, which `inner_axes` gets. Partial blocks are filled with zeros. */
static fw_tensor in_blocks(fw_decomposition *work, const blocking *blocks, fw_tensor x, unsigned *inner_axes) {
    *inner_axes = 0;
    for (int axis = 0, moved = 0; axis < blocks->shape.rank; axis++, moved++) {
        int64_t size = blocks->block[axis];
        if (size == 1) continue;
        x = fw_unfolded(work, x, moved, blocks->grid.dims[axis], (fw_window){size, size, .dilation = 1});
        *inner_axes |= 1U << ++moved;
    }
    return x;
}

/* Each block's greatest magnitude, an axis at a time, with the axes on both sides of that one merged. */
static fw_tensor amax_by_axes(fw_decomposition *work, const blocking *blocks, fw_tensor x) {
    fw_graph *graph = work->graph;
    for (int axis = blocks->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = blocks->block[axis];
        if (size == 1) continue;
        fw_dim before = fw_count_along(graph, blocks->shape, (1U << axis) - 1);
        fw_dim after = fw_count_along(graph, blocks->grid, ~0U << (axis + 1));
        x = fw_reshaped(graph, x, (fw_type){.rank = 3, {before, blocks->shape.dims[axis], after}});
        x = fw_unfolded(work, x, 1, blocks->grid.dims[axis], (fw_window){size, size, .dilation = 1});
        x = working(work, fw_reduced(graph, FW_OP_REDUCE_AMAX, x, 1U << 2, true));
    }
    return x;
}

/* One value a block, lined up with x if its elements look it up, and else with what in_blocks gives. */
static fw_tensor spread(fw_decomposition *work, const blocking *blocks, fw_tensor values) {
    fw_graph *graph = work->graph;
    fw_type shape = blocks->grid;
    if (blocks->looks_up) values = fw_reshaped(graph, values, shape);
    for (int axis = blocks->shape.rank - 1; axis >= 0 && values.id; axis--) {
        if (blocks->block[axis] == 1) continue;
        if (!blocks->looks_up) {
            shape = fw_with_split_axis(shape, axis, shape.dims[axis], 1);
            continue;
        }
        fw_tensor positions = fw_positions_along(graph, blocks->shape.rank, axis, blocks->shape.dims[axis]);
        values =
            fw_gathered(graph, values, fw_trunc_div(graph, positions, fw_integer(graph, blocks->block[axis])), axis);
    }
    return blocks->looks_up ? values : fw_reshaped(graph, values, shape);
}

static fw_tensor at_most(fw_decomposition *work, fw_tensor x, double limit) {
    return working(work, fw_min(work->graph, x, fw_real(work->graph, limit)));
}

static fw_tensor at_least(fw_decomposition *work, fw_tensor x, double limit) {
    return working(work, fw_max(work->graph, x, fw_real(work->graph, limit)));
}

static fw_tensor scaled_by(fw_decomposition *work, fw_tensor x, double factor) {
    return times(work, x, fw_real(work->graph, factor));
}

/* The value of the scale's type after `scale`. Five eighths of a normal value's relative spacing is 0.625 to 1.25 units
 * in its last place, so the sum rounds to the next value. */
static fw_tensor next_above(fw_decomposition *work, fw_tensor scale, fw_dtype type) {
    fw_float_format format = fw_float_format_of(type);
    fw_tensor step = scaled_by(work, scale, ldexp(0.625, -format.mantissa_bits));
    if (format.mantissa_bits) step = at_least(work, step, fw_decode(type, 1).real); /* the subnormals' spacing */
    return fw_as(work->graph, at_most(work, plus(work, scale, step), format.largest), type);
}

static fw_tensor choose_scale(fw_decomposition *work, fw_tensor amax, fw_quantization aim, fw_dtype type) {
    fw_graph *graph = work->graph;
    fw_tensor ideal = over(work, amax, fw_real(graph, aim.largest_element));
    fw_tensor nearest = fw_as(graph, at_most(work, at_least(work, ideal, aim.least_scale), aim.largest_scale), type);
    if (!aim.rounds_up) return nearest;
    /* The product is exact, so an approximate division cannot change the outcome. */
    fw_tensor falls_short = fw_lt(graph, scaled_by(work, nearest, aim.largest_element), amax);
    return fw_as(graph, fw_select(graph, falls_short, next_above(work, nearest, type), nearest), type);
}

void fw_decompose_block_quantize(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_quantization aim = fw_quantization_of(graph, work->node);
    blocking blocks = blocking_of(work, fw_named_result(graph, work->node, "scale"));
    fw_tensor x = operand(work, "x");
    unsigned inner_axes = 0;
    fw_tensor cut = blocks.lacks_axes ? x : in_blocks(work, &blocks, x, &inner_axes);
    fw_tensor amax = blocks.lacks_axes ? amax_by_axes(work, &blocks, x)
                     : inner_axes      ? fw_reduced(graph, FW_OP_REDUCE_AMAX, cut, inner_axes, true)
                                       : fw_abs(graph, x);
    fw_tensor scale = choose_scale(work, working(work, amax), aim, blocks.grid.dtype);
    fw_give(work, "scale", scale);

    /* Only a power of two has an exact reciprocal; any other would move the ties, which narrow inputs often hit. */
    bool is_exact = blocks.grid.dtype == FW_F8E8M0;
    fw_tensor factor = spread(work, &blocks, is_exact ? working(work, fw_reciprocal(graph, scale)) : scale);
    fw_tensor elements = blocks.looks_up ? x : cut;
    fw_tensor y = fw_as(graph, is_exact ? fw_mul(graph, elements, factor) : fw_div(graph, elements, factor), FW_F32);
    if (fw_is_integer(result_type(work, 0).dtype))
        y = at_most(work, at_least(work, fw_round(graph, y), -aim.largest_element), aim.largest_element);
    fw_give(work, "y", y);
}

void fw_decompose_block_dequantize(fw_decomposition *work) {
    blocking blocks = blocking_of(work, operand(work, "scale"));
    unsigned inner_axes;
    fw_tensor x = blocks.looks_up ? operand(work, "x") : in_blocks(work, &blocks, operand(work, "x"), &inner_axes);
    fw_tensor centered = minus(work, x, spread(work, &blocks, operand(work, "zero_point")));
    fw_give(work, "y", times(work, centered, spread(work, &blocks, operand(work, "scale"))));
}
