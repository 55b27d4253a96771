/* Ops that the format lacks, written with others that it may have. */
#include "frontend/cudnn_json/export_ops.h"
#include "ir/infer.h"
#include "ir/product.h"
#include "passes/decompose/decomposition.h"
#include "passes/runner.h"

#include <assert.h>
#include <math.h>

/* Each gives the node's value as a new tensor that nothing reads, in any type; or an empty handle. */
typedef fw_tensor expansion(fw_decomposition *work);

static fw_tensor first_operand(const fw_decomposition *work) { return fw_node_input(work->graph, work->node, 0); }

/* A copy, since a literal would promote differently. */
static fw_tensor working_operand(fw_decomposition *work) {
    return working(work, fw_cast(work->graph, first_operand(work)));
}

static fw_tensor expand_exp2(fw_decomposition *work) {
    fw_tensor x = working_operand(work);
    return fw_pow(work->graph, fw_real(work->graph, 2), x);
}

static fw_tensor expand_log2(fw_decomposition *work) {
    fw_tensor natural = fw_log(work->graph, working_operand(work));
    return times(work, natural, fw_real(work->graph, M_LOG2E));
}

static fw_tensor expand_trunc(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_tensor x = working_operand(work);
    fw_tensor is_negative = fw_lt(graph, x, fw_integer(graph, 0));
    fw_tensor raised = fw_ceil(graph, x);
    return fw_select(graph, is_negative, raised, fw_floor(graph, x));
}

/* Zeros and NaN stay as they are. */
static fw_tensor expand_sign(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_tensor x = working_operand(work);
    fw_tensor is_negative = fw_lt(graph, x, fw_integer(graph, 0));
    fw_tensor lowered = fw_select(graph, is_negative, fw_integer(graph, -1), x);
    fw_tensor is_positive = fw_gt(graph, x, fw_integer(graph, 0));
    return fw_select(graph, is_positive, fw_integer(graph, 1), lowered);
}

static fw_tensor expand_variance(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    unsigned axes = fw_axes_mask(graph, work->node);
    fw_tensor x = working_operand(work);
    fw_tensor distance = minus(work, x, fw_reduced(graph, FW_OP_REDUCE_MEAN, x, axes, true));
    return fw_reduced(graph, FW_OP_REDUCE_MEAN, times(work, distance, distance), axes, flag_attr(work, "keep_dims"));
}

/* A slice for each position, so only short axes are taken, such as rope's pairs. */
static fw_tensor expand_reverse(fw_decomposition *work) {
    enum { LONGEST = 8 };
    fw_graph *graph = work->graph;
    fw_type type = result_type(work, 0);
    fw_dims axes = fw_node_ints(graph, work->node, "axes");
    FW_EACH (axis, axes)
        if (type.dims[*axis] > LONGEST) return FW_NO_TENSOR;
    fw_tensor x = fw_as(graph, fw_cast(graph, first_operand(work)), type.dtype);
    FW_EACH (axis, axes) {
        fw_tensor parts[LONGEST];
        fw_dim length = type.dims[*axis];
        for (fw_dim i = 0; i < length; i++) parts[length - 1 - i] = fw_sliced(graph, x, (int)*axis, i, i + 1);
        x = fw_apply(graph, FW_OP_CONCAT, (fw_tensors){parts, (size_t)length}, FW_ATTRS(fw_int_attr("axis", *axis)));
    }
    return x;
}

/* `length` elements along `axis`: the pad's value, or else copies of x at `edge`. */
static fw_tensor border(fw_decomposition *work, fw_tensor x, int axis, fw_dim edge, fw_dim length) {
    fw_graph *graph = work->graph;
    fw_type type = type_of(work, x);
    fw_tensor value = operand(work, "value");
    if (chose(work, "mode", "edge"))
        value = fw_sliced(graph, x, axis, edge, edge + 1);
    else
        value = fw_as(graph, fw_cast(graph, value.id ? value : fw_integer(graph, 0)), type.dtype);
    type.dims[axis] = length;
    return fw_broadcasted(graph, value, type);
}

/* Grouped products read through such a pad. Writing it out would settle its operand's dims in a form that they cannot
 * use. */
static bool only_ends_groups(const fw_graph *graph, fw_node pad) {
    fw_tensor result = fw_node_result(graph, pad, 0);
    fw_nodes users = fw_tensor_users(graph, result);
    FW_EACH (user, users)
        if (fw_node_op(graph, *user) != FW_OP_GROUPED_MATMUL ||
            fw_named_operand(graph, *user, "offsets").id != result.id || !fw_group_starts(graph, *user).id)
            return false;
    return !fw_tensor_is_output(graph, result);
}

static fw_tensor expand_pad(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    if (only_ends_groups(graph, work->node)) return FW_NO_TENSOR;
    fw_type type = result_type(work, 0);
    fw_tensor x = fw_as(graph, fw_cast(graph, first_operand(work)), type.dtype);
    for (int axis = 0; axis < type.rank; axis++) {
        fw_dim before = fw_node_ints(graph, work->node, "before").items[axis];
        fw_dim after = fw_node_ints(graph, work->node, "after").items[axis];
        fw_tensor parts[3];
        size_t count = 0;
        if (before) parts[count++] = border(work, x, axis, 0, before);
        parts[count++] = x;
        if (after) parts[count++] = border(work, x, axis, type_of(work, x).dims[axis] - 1, after);
        if (count > 1)
            x = fw_apply(graph, FW_OP_CONCAT, (fw_tensors){parts, count}, FW_ATTRS(fw_int_attr("axis", axis)));
    }
    return x;
}

/* A scale that varies along K goes into its operand. Any other is left in `*scale`, to multiply the sums. */
static fw_tensor take_block_scale(fw_decomposition *work, size_t side, fw_tensor *scale) {
    fw_graph *graph = work->graph;
    fw_tensor factor = fw_node_input(graph, work->node, side);
    fw_type grid = type_of(work, factor);
    int depth = grid.rank - 1 - (int)side;
    assert(depth >= 0 && depth < FW_MAX_RANK);
    if (!scale->id || fw_at_rank(type_of(work, *scale), grid.rank).dims[depth] == 1) return factor;
    fw_dim size = int_attr(work, "block");
    grid.dims[depth] = fw_dim_ceil_div(graph, grid.dims[depth], size);
    fw_tensor scales = fw_broadcasted(graph, *scale, grid);
    *scale = FW_NO_TENSOR;
    return working(work, fw_apply(graph, FW_OP_BLOCK_DEQUANTIZE, FW_TENSORS(factor, scales),
                                  FW_ATTRS(fw_ints_attr("block", FW_DIMS(side ? size : 1, side ? 1 : size)))));
}

static fw_tensor expand_scaled_matmul(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    if (!fw_has_scales(graph, work->node)) return FW_NO_TENSOR;
    fw_tensor a_scale = operand(work, "a_scale");
    fw_tensor b_scale = operand(work, "b_scale");
    fw_tensor a = take_block_scale(work, 0, &a_scale);
    fw_tensor b = take_block_scale(work, 1, &b_scale);
    fw_tensor sums = working(
        work, fw_apply(graph, FW_OP_MATMUL, FW_TENSORS(a, b), FW_ATTRS(fw_node_attr(graph, work->node, "precision"))));
    return times(work, times(work, sums, a_scale), b_scale);
}

static expansion *const expansions[FW_OP_COUNT] = {
    [FW_OP_EXP2] = expand_exp2,
    [FW_OP_LOG2] = expand_log2,
    [FW_OP_TRUNC] = expand_trunc,
    [FW_OP_SIGN] = expand_sign,
    [FW_OP_REDUCE_VARIANCE] = expand_variance,
    [FW_OP_REVERSE] = expand_reverse,
    [FW_OP_PAD] = expand_pad,
    [FW_OP_MATMUL] = expand_scaled_matmul,
};

/* The others decompose into gathers or random bits, which the format lacks too. Attention would hold every score in
 * memory, and cuDNN runs no softmax that is written out between two products. */
static bool is_worth_decomposing(fw_op op) {
    switch (op) {
    case FW_OP_ATTENTION:
    case FW_OP_ATTENTION_BACKWARD:
    case FW_OP_MAX_POOL:
    case FW_OP_AVG_POOL:
    case FW_OP_RESAMPLE:
    case FW_OP_RANDOM_UNIFORM:
    case FW_OP_RANDOM_NORMAL:
    case FW_OP_RANDOM_BERNOULLI:
    case FW_OP_TAKE:
    case FW_OP_SEGMENT_BROADCAST: return false;
    default: return fw_op_has(op, FW_COMPOSITE);
    }
}

bool fw_expand_for_export(fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    fw_insert_before(graph, node);
    if (is_worth_decomposing(op)) return fw_decompose_node(&(fw_pass_context){.is_strict = true}, graph, node);
    if (!expansions[op]) return false;
    fw_decomposition work = {graph, node, fw_compute_type(graph, node)};
    fw_tensor value = expansions[op](&work);
    if (!value.id) return false;
    fw_replace(graph, fw_node_result(graph, node, 0), fw_as(graph, value, result_type(&work, 0).dtype));
    return true;
}
