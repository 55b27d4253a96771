/* BLOCK_SCALE_QUANTIZE and BLOCK_SCALE_DEQUANTIZE.
 *
 * F8_128x4 stores each matrix of scales as tiles of 128 rows by 4 blocks, in row-major order. A tile is [32,4,4]: the
 * row modulo 32, the row over 32, and the block. */
#include "frontend/cudnn_json/block_scales.h"

#include "base/integer.h"
#include "frontend/cudnn_json/tags.h"

#include <assert.h>

enum { TILE_ROWS = 128, TILE_BLOCKS = 4, RUN_ROWS = 32, TILE_RUNS = TILE_ROWS / RUN_ROWS };

/* The scales as matrices of rows by blocks. */
typedef struct {
    fw_axis_order order;
    fw_dim matrices, tiles_down, tiles_across;
} tiling;

static tiling tiling_of(fw_dumped_node *node, const fw_dumped_tensor *scales, int block_axis) {
    fw_type shape = scales->type;
    int row_axis = 2 * shape.rank - 3 - block_axis;
    if (shape.rank < 2 || block_axis < shape.rank - 2 || shape.dims[row_axis] % TILE_ROWS ||
        shape.dims[block_axis] % TILE_BLOCKS) {
        fw_complain(&scales->keys, "dim",
                    "F8_128x4 needs blocks along one of the last two axes, padded to a multiple of %d, and the other "
                    "padded to a multiple of %d; the dims are %s",
                    TILE_BLOCKS, TILE_ROWS, fw_shape_text(node, shape));
        return (tiling){0};
    }
    tiling tiles = {row_axis < block_axis ? fw_row_major_order(shape.rank) : fw_column_major_order(shape.rank),
                    fw_count_along(node->graph, shape, (1U << (shape.rank - 2)) - 1), shape.dims[row_axis] / TILE_ROWS,
                    shape.dims[block_axis] / TILE_BLOCKS};
    /* Where the strides do not follow the tiles they say nothing, and cuDNN may order rows of tiles across matrices. */
    bool is_evident = scales->strides[block_axis] == 1 || tiles.tiles_down == 1 || tiles.matrices == 1;
    fw_dim stride = shape.dims[row_axis] * shape.dims[block_axis];
    for (int axis = shape.rank - 3; axis >= 0; stride *= shape.dims[axis--])
        is_evident &= shape.dims[axis] == 1 || scales->strides[axis] == stride;
    if (!is_evident || !fw_is_dense(scales))
        fw_complain(&scales->keys, "stride",
                    "F8_128x4 needs dense matrices, one after the other, with unit stride along the blocks");
    return tiles;
}

/* Swapping a tile's rows with the tiles across turns either form into the other. */
static fw_tensor swap_tile_axes(fw_graph *graph, fw_tensor x, fw_type split) {
    return fw_permuted(graph, fw_reshaped(graph, x, split), FW_ORDER(0, 1, 4, 3, 2, 5));
}

static fw_tensor untiled(fw_dumped_node *node, fw_dumped_tensor *scales, int block_axis) {
    fw_graph *graph = node->graph;
    tiling tiles = tiling_of(node, scales, block_axis);
    fw_tensor memory = fw_permuted(graph, fw_buffer_of(node, scales), fw_memory_order(scales));
    fw_type split = FW_SHAPE(tiles.matrices, tiles.tiles_down, tiles.tiles_across, RUN_ROWS, TILE_RUNS, TILE_BLOCKS);
    return fw_poured_into(graph, swap_tile_axes(graph, memory, split), scales->type, tiles.order);
}

static fw_tensor tiled(fw_dumped_node *node, const fw_dumped_tensor *scales, int block_axis, fw_tensor values) {
    fw_graph *graph = node->graph;
    tiling tiles = tiling_of(node, scales, block_axis);
    fw_type split = FW_SHAPE(tiles.matrices, tiles.tiles_down, TILE_RUNS, RUN_ROWS, tiles.tiles_across, TILE_BLOCKS);
    fw_tensor memory = swap_tile_axes(graph, fw_permuted(graph, values, tiles.order), split);
    return fw_poured_into(graph, memory, scales->type, fw_memory_order(scales));
}

static bool is_tiled(fw_dumped_node *node, fw_dumped_tensor *scales) {
    if (scales->offsets || scales->reordering == FW_OTHERWISE_REORDERED)
        fw_complain(&node->keys, NULL, "%s holds block scales, so it cannot be %s", scales->keys.label,
                    scales->offsets ? "ragged" : fw_text_field(&scales->keys, "reordering_type", ""));
    return scales->reordering == FW_IN_SCALE_TILES && !scales->is_virtual;
}

/* A block's extent along each axis of x. Where the blocks run along one axis, the frontend's own callers do not always
 * say which, so the dims of the scales decide. */
static fw_type block_shape(fw_type x, fw_type scales, fw_dims block, int *block_axis) {
    fw_type shape = fw_with_unit_axes(x, ~0U);
    int long_count = 0;
    int first = x.rank - (int)block.count;
    assert(first >= 0 && x.rank <= FW_MAX_RANK);
    for (int axis = first; axis < x.rank; axis++) {
        shape.dims[axis] = block.items[axis - first];
        if (shape.dims[axis] > 1) *block_axis = axis;
        long_count += shape.dims[axis] > 1;
    }
    for (int axis = 0; long_count == 1 && axis < x.rank; axis++) {
        if (scales.dims[axis] >= x.dims[axis] || scales.dims[*block_axis] < x.dims[*block_axis]) continue;
        shape.dims[axis] = shape.dims[*block_axis];
        shape.dims[*block_axis] = 1;
        *block_axis = axis;
    }
    return shape;
}

/* Leaves out the leading unit extents. */
static fw_attr block_attr(const fw_type *block) {
    int first = 0;
    while (first < block->rank - 1 && block->dims[first] == 1) first++;
    return fw_ints_attr("block", (fw_dims){block->dims + first, (size_t)(block->rank - first)});
}

fw_tensor fw_dequantized(fw_dumped_node *node, fw_tensor x, const char *scale_port, fw_dims block) {
    fw_graph *graph = node->graph;
    fw_type shape = fw_type_in(node, x);
    fw_dumped_tensor *scales = fw_input_on(node, fw_required(&node->inputs, scale_port));
    if (!block.count || block.count > (size_t)shape.rank)
        fw_complain(&node->keys, "block_size", "a block needs from 1 to %d extents, not %zu", shape.rank, block.count);
    if (!scales || !fw_expect_port_rank(node, scale_port, fw_buffer_of(node, scales), shape.rank, shape.rank))
        return FW_NO_TENSOR;
    int block_axis = shape.rank - 1;
    fw_type extents = block_shape(shape, scales->type, block, &block_axis);
    fw_tensor factors = is_tiled(node, scales) ? untiled(node, scales, block_axis) : scales->value;
    for (int axis = 0; scales->reordering && axis < shape.rank; axis++) {
        fw_dim needed = fw_divide_up(shape.dims[axis], extents.dims[axis]);
        factors = fw_sliced(graph, factors, axis, 0, fw_lesser(needed, scales->type.dims[axis]));
    }
    return fw_apply(graph, FW_OP_BLOCK_DEQUANTIZE, FW_TENSORS(x, factors), FW_ATTRS(block_attr(&extents)));
}

void fw_import_dequantize(fw_dumped_node *node) {
    fw_record *keys = &node->keys;
    /* It only permits negative scales, and the frontend leaves it uninitialised. */
    FW_IGNORE(keys, "is_negative_scale");
    fw_dim single = 0;
    fw_dims block = {&single, 1};
    if (json_is_integer(fw_field(keys, fw_required(keys, "block_size"))))
        single = fw_integer_field(keys, "block_size", 1, FW_MOST_COUNT, 1);
    else
        block = fw_list_field(keys, "block_size", 1, FW_MOST_COUNT);
    fw_write_port(node, "Y", fw_dequantized(node, fw_read_port(node, "X"), "scale", block));
}

/* With zeros, up to the declared dims. */
static fw_tensor padded(fw_dumped_node *node, fw_tensor x, fw_type declared) {
    fw_type shape = fw_type_in(node, x);
    if (declared.rank != shape.rank || fw_dims_equal(&declared, &shape)) return x;
    fw_dim before[FW_MAX_RANK] = {0};
    fw_dim after[FW_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) after[axis] = fw_greater(declared.dims[axis] - shape.dims[axis], 0);
    return fw_apply(node->graph, FW_OP_PAD, FW_TENSORS(x),
                    FW_ATTRS(fw_ints_attr("before", (fw_dims){before, (size_t)shape.rank}),
                             fw_ints_attr("after", (fw_dims){after, (size_t)shape.rank})));
}

void fw_import_quantize(fw_dumped_node *node) {
    fw_graph *graph = node->graph;
    fw_record *keys = &node->keys;
    fw_tensor x = fw_read_port(node, "X");
    fw_dumped_tensor *scales = fw_output_on(node, fw_required(&node->outputs, "scale"));
    fw_dtype element = fw_declared_type(node, "Y").dtype;
    if (!fw_expect_port_rank(node, "X", x, 1, FW_MAX_RANK)) return;
    fw_type block = fw_with_unit_axes(fw_type_in(node, x), ~0U);
    int axis = (int)fw_integer_field(keys, "axis", 0, block.rank - 1, block.rank - 1);
    block.dims[axis] = fw_integer_field(keys, fw_required(keys, "block_size"), 1, FW_MOST_COUNT, 1);
    fw_tensors results = fw_apply_many(graph, FW_OP_BLOCK_QUANTIZE, FW_TENSORS(x), FW_ATTRS(block_attr(&block)), 2);
    /* The written types choose the format, so nothing may come between. */
    if (element) fw_as(graph, results.items[0], element);
    if (scales->type.dtype) fw_as(graph, results.items[1], scales->type.dtype);
    fw_write_port(node, "Y", results.items[0]);
    if (fw_has_failed(keys)) return;

    fw_tensor factors = results.items[1];
    if (!scales->type.rank) scales->type = fw_type_in(node, factors);
    fw_lay_out(scales, fw_memory_order(fw_input_on(node, "X")));
    if (scales->reordering) factors = padded(node, factors, scales->type);
    fw_fill_buffer(node, scales, is_tiled(node, scales) ? tiled(node, scales, axis, factors) : factors);
}
