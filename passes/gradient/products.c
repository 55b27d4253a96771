/* The products, whose gradients are products with the same precision. */
#include "ir/infer.h"
#include "ir/product.h"
#include "passes/gradient/rule.h"

#include <assert.h>

/* The type in which dy meets an operand. A wider one would keep the product off the tensor cores. */
static fw_dtype factor_type(const fw_decomposition *work) {
    bool are_bytes = true;
    for (size_t i = 0; i < 2; i++) are_bytes &= fw_dtype_bits(type_of(work, input_at(work, i)).dtype) <= 8;
    return are_bytes && work->working != FW_F64 ? FW_BF16 : fw_product_type(work->graph, work->node);
}

static fw_tensor transposed(fw_decomposition *work, fw_tensor x) {
    return fw_apply(work->graph, FW_OP_TRANSPOSE, FW_TENSORS(x), FW_NO_ATTRS);
}

/* A product like the node's own, without scales. */
static fw_tensor product(fw_decomposition *work, fw_tensor a, fw_tensor b) {
    fw_op op = fw_node_op(work->graph, work->node);
    if (op == FW_OP_MATMUL) return applied_alike(work, op, FW_TENSORS(a, b));
    return applied_alike(work, op, FW_TENSORS(a, b, operand(work, "offsets")));
}

/* Matmul */

/* Makes the batch axes that the operand is broadcast on part of the sum, so that one product gives its gradient. The
 * sum runs along the rows of the factors for b, and along their columns for a. */
static fw_tensor stacked(fw_decomposition *work, fw_partial_query at, fw_tensor factor) {
    fw_graph *graph = work->graph;
    const fw_type y = result_type(work, 0);
    const fw_type x = type_of(work, at.x);
    unsigned repeated = fw_repeated_axes(x, y) & ((1U << y.rank) - 1) >> 2;
    const fw_type shape = type_of(work, factor);
    if (!repeated) return shape.rank > x.rank ? fw_reshaped(graph, factor, fw_with_rank(shape, x.rank)) : factor;
    factor = fw_reshaped(graph, factor, fw_with_rank(shape, y.rank));
    return fw_folded(work, factor, repeated, y.rank - 1 - (int)at.position, x.rank);
}

static fw_tensor plain_partial(fw_decomposition *work, fw_partial_query at) {
    fw_tensor dy = stacked(work, at, at.dy);
    fw_tensor other = transposed(work, stacked(work, at, input_at(work, 1 - at.position)));
    return at.position ? product(work, other, dy) : product(work, dy, other);
}

static fw_tensor grouped_partial(fw_decomposition *work, fw_partial_query at) {
    if (at.position) return product(work, transposed(work, operand(work, "a")), at.dy);
    if (!fw_groups_depth(work->graph, work->node)) return product(work, at.dy, transposed(work, operand(work, "b")));
    return transposed(work, product(work, operand(work, "b"), transposed(work, at.dy)));
}

static fw_tensor dequantized(fw_decomposition *work, size_t side, fw_dtype type) {
    fw_graph *graph = work->graph;
    fw_tensor x = input_at(work, side);
    fw_tensor scale = operand(work, side ? "b_scale" : "a_scale");
    if (!scale.id) return fw_converted(graph, x, type);
    fw_type grid = type_of(work, x);
    int depth = grid.rank - 1 - (int)side;
    assert(depth >= 0);
    grid.dims[depth] = fw_with_rank(type_of(work, scale), grid.rank).dims[depth];
    if (grid.dims[depth] == 1) return fw_as(graph, fw_mul(graph, x, scale), type);
    const fw_dim block[] = {int_attr(work, "block"), 1};
    fw_tensor y = fw_apply(graph, FW_OP_BLOCK_DEQUANTIZE, FW_TENSORS(x, fw_broadcasted(graph, scale, grid)),
                           FW_ATTRS(fw_ints_attr("block", (fw_dims){block, 1 + side})));
    return fw_as(graph, y, type);
}

/* Scales along K cannot be scales of the backward products, so this differentiates a product of scaled operands. */
static void through_scaled_operands(fw_decomposition *work, fw_joint_query step) {
    fw_node start = fw_last_node(work->graph);
    /* Scales are there to leave the range of f16. */
    fw_dtype type = factor_type(work) == FW_BF16 && work->working != FW_F64 ? FW_BF16 : work->working;
    fw_tensor a = dequantized(work, 0, type);
    fw_tensor y = product(work, a, dequantized(work, 1, type));
    bool hid_values = step.tape->hides_values;
    step.tape->hides_values |= is_op(work, FW_OP_GROUPED_MATMUL);
    fw_walk_back(step.tape, start, FW_TENSORS(y), step.gradients);
    step.tape->hides_values = hid_values;
}

void fw_joint_matmul(fw_decomposition *work, fw_joint_query step) {
    if (fw_has_scales(work->graph, work->node)) {
        through_scaled_operands(work, step);
        return;
    }
    fw_tensor dy = fw_converted(work->graph, step.gradients[0], factor_type(work));
    fw_apply_partial(work, (fw_joint_query){step.tape, &dy},
                     is_op(work, FW_OP_MATMUL) ? plain_partial : grouped_partial);
}

/* Convolution */

/* The three ops are the gradients of one sum over x, w and y: each takes two of them and gives the third's. */
fw_tensor fw_partial_convolution(fw_decomposition *work, fw_partial_query at) {
    enum { X, W, Y, ROLES };
    static const struct {
        fw_op op;
        int operands[2];
        const char *extents; /* the attribute for the result's spatial dims */
    } giving[ROLES] = {[X] = {FW_OP_CONVOLUTION_BACKWARD_DATA, {Y, W}, "size"},
                       [W] = {FW_OP_CONVOLUTION_BACKWARD_WEIGHT, {Y, X}, "window"},
                       [Y] = {FW_OP_CONVOLUTION, {X, W}}};
    static const char *const shared[] = {"stride", "padding", "padding_after", "dilation",
                                         "groups", "flip",    "precision"};
    fw_graph *graph = work->graph;
    int own = is_op(work, FW_OP_CONVOLUTION) ? Y : is_op(work, FW_OP_CONVOLUTION_BACKWARD_DATA) ? X : W;
    fw_tensor tensors[ROLES];
    tensors[own] = fw_converted(graph, at.dy, factor_type(work));
    for (size_t i = 0; i < 2; i++) tensors[giving[own].operands[i]] = input_at(work, i);

    int wanted = giving[own].operands[at.position];
    const fw_type x = type_of(work, at.x);
    fw_attr attrs[FW_COUNT(shared) + 1];
    size_t count = 0;
    for (; count < FW_COUNT(shared); count++) attrs[count] = fw_node_attr(graph, work->node, shared[count]);
    fw_dims extents = {x.dims + FW_FIRST_SPATIAL_AXIS, (size_t)(x.rank - FW_FIRST_SPATIAL_AXIS)};
    if (giving[wanted].extents) attrs[count++] = fw_ints_attr(giving[wanted].extents, extents);
    const int *operands = giving[wanted].operands;
    return working(work, fw_apply(graph, giving[wanted].op, FW_TENSORS(tensors[operands[0]], tensors[operands[1]]),
                                  (fw_attrs){attrs, count}));
}
