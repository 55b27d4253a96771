#include "passes/legalize/remedies.h"

#include "base/integer.h"
#include "ir/infer.h"
#include "ir/mutate.h"
#include "ir/product.h"
#include "passes/decompose/attention_backward.h"
#include "passes/match.h"

#include <string.h>

enum { ALIGNMENT = 16 };

static bool can_repeat(const fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    return fw_op_has(op, FW_POINTWISE | FW_REDUCTION | FW_COMPOSITE | FW_PRODUCT);
}

static bool is_float_array(fw_graph *graph, fw_tensor tensor) {
    return tensor.id && fw_is_float(fw_tensor_type(graph, tensor)) && fw_element_count(graph, tensor) != 1;
}

/* Layouts */

typedef enum { ROW_MAJOR, CHANNELS_LAST, BY_COLUMNS, WEIGHTS_BY_COLUMNS } arrangement;

/* `rank` is that of the node's first result or operand. Tensors of fewer axes broadcast, and stay row-major. */
static bool strides_for(const fw_graph *graph, fw_tensor tensor, int rank, arrangement wanted, fw_dim *strides) {
    int own = fw_type_of(graph, tensor)->rank, order[FW_MAX_RANK];
    for (int i = 0; i < FW_MAX_RANK; i++) order[i] = i;
    if (wanted == CHANNELS_LAST && own == rank) fw_order_channels_last(rank, order);
    if (wanted == BY_COLUMNS && own >= 2) {
        order[own - 2] = own - 1;
        order[own - 1] = own - 2;
    }
    return fw_ordered_strides(graph, tensor, order, 1, strides);
}

static bool lies_so(const fw_tensor_data *data, const fw_dim *strides) {
    for (int axis = 0; axis < data->type.rank; axis++)
        if (data->type.dims[axis] != 1 && data->strides[axis] != strides[axis]) return false;
    return data->alignment % ALIGNMENT == 0;
}

static fw_tensor laid_out(fw_graph *graph, fw_tensor tensor, const fw_dim *strides) {
    if (tensor.id) memcpy(fw_tensor_at(graph, tensor)->strides, strides, FW_MAX_RANK * sizeof *strides);
    return tensor;
}

/* A tensor that an earlier remedy copied back is taken from before those copies. */
static fw_tensor copy_that_lies_so(fw_graph *graph, fw_tensor tensor, const fw_dim *strides) {
    for (fw_tensor same = tensor; same.id && fw_tensor_type(graph, same) == fw_tensor_type(graph, tensor);) {
        if (lies_so(fw_tensor_at(graph, same), strides)) return same;
        fw_node copy = fw_produced_by(graph, same, FW_OP_CAST);
        same = copy.id ? fw_node_input(graph, copy, 0) : FW_NO_TENSOR;
    }
    return laid_out(graph, fw_cast(graph, tensor), strides);
}

/* Copies what does not lie so. */
static bool arrange(fw_pass_context *context, fw_graph *graph, fw_node node, arrangement wanted) {
    if (!can_repeat(graph, node) || (wanted == WEIGHTS_BY_COLUMNS && !fw_op_has(fw_node_op(graph, node), FW_PRODUCT)))
        return false;
    arrangement of_most = wanted == WEIGHTS_BY_COLUMNS ? ROW_MAJOR : wanted;
    int rank = (int)fw_greater(fw_type_of(graph, fw_node_input(graph, node, 0))->rank,
                               fw_type_of(graph, fw_node_result(graph, node, 0))->rank);
    size_t count = fw_node_at(graph, node)->operand_count;
    fw_tensor *operands = fw_copy_operands(context->scratch, graph, node);
    fw_dim strides[FW_MAX_RANK] = {0};
    for (size_t i = 0; i < count; i++) {
        arrangement own = wanted == WEIGHTS_BY_COLUMNS && i == 1 ? BY_COLUMNS : of_most;
        if (operands[i].id && fw_type_of(graph, operands[i])->rank &&
            strides_for(graph, operands[i], rank, own, strides))
            operands[i] = copy_that_lies_so(graph, operands[i], strides);
    }
    fw_node repeated = fw_repeat_node(graph, node, operands, fw_node_results(graph, node).count);
    for (size_t i = 0; repeated.id && i < fw_node_results(graph, node).count; i++) {
        fw_tensor old = fw_node_result(graph, node, i), result = fw_node_result(graph, repeated, i);
        if (!fw_is_read(graph, old)) continue;
        bool is_copied =
            strides_for(graph, result, rank, of_most, strides) && !lies_so(fw_tensor_at(graph, old), strides);
        if (is_copied) result = fw_cast(graph, laid_out(graph, result, strides));
        fw_replace(graph, old, laid_out(graph, result, fw_tensor_at(graph, old)->strides));
    }
    return true;
}

static bool arrange_row_major(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return arrange(context, graph, node, ROW_MAJOR);
}
static bool arrange_channels_last(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return arrange(context, graph, node, CHANNELS_LAST);
}
static bool arrange_by_columns(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return arrange(context, graph, node, BY_COLUMNS);
}
static bool arrange_weights(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return arrange(context, graph, node, WEIGHTS_BY_COLUMNS);
}

/* Outermost first, with the axes of one element before all. */
static void find_memory_order(const fw_graph *graph, const fw_tensor_data *data, int *order) {
    int64_t steps[FW_MAX_RANK];
    for (int axis = 0; axis < data->type.rank; axis++) {
        int place = axis;
        steps[axis] = data->type.dims[axis] == 1 ? INT64_MAX : fw_dim_most(graph, data->strides[axis]);
        for (; place > 0 && steps[order[place - 1]] < steps[axis]; place--) order[place] = order[place - 1];
        order[place] = axis;
    }
}

/* A batch of transposes is one transpose of a matrix, which rotates the order of the axes, and a copy of whole rows. */
static bool copy_in_two_steps(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_CAST && op != FW_OP_TRANSPOSE) return false;
    fw_tensor x = fw_node_input(graph, node, 0), y = fw_node_result(graph, node, 0);
    int rank = fw_type_of(graph, x)->rank, from[FW_MAX_RANK], to[FW_MAX_RANK], rotated[FW_MAX_RANK];
    if (rank < 3) return false;
    find_memory_order(graph, fw_tensor_at(graph, x), from);
    find_memory_order(graph, fw_tensor_at(graph, y), to);
    int innermost = op == FW_OP_CAST ? to[rank - 1] : (int)fw_node_ints(graph, node, "order").items[to[rank - 1]];
    int last = 0;
    while (from[last] != innermost) last++;
    for (int i = 0; i < rank; i++) rotated[i] = from[(last + 1 + i) % rank];
    fw_dim strides[FW_MAX_RANK] = {0};
    if (!fw_ordered_strides(graph, x, rotated, 1, strides)) return false;
    fw_tensor halfway = laid_out(graph, fw_cast(graph, x), strides);
    fw_replace(graph, y,
               laid_out(graph, fw_copy_node(graph, graph, node, FW_TENSORS(halfway)).items[0],
                        fw_tensor_at(graph, y)->strides));
    return true;
}

/* Types */

/* Without gaps, in the model's order of axes. */
static fw_tensor ordered_like(fw_graph *graph, fw_tensor tensor, fw_tensor model) {
    int order[FW_MAX_RANK];
    fw_dim strides[FW_MAX_RANK] = {0};
    find_memory_order(graph, fw_tensor_at(graph, model), order);
    return fw_ordered_strides(graph, model, order, 1, strides) ? laid_out(graph, tensor, strides) : tensor;
}

static bool is_narrow(const fw_graph *graph, fw_tensor tensor) {
    return tensor.id && fw_is_float(fw_tensor_type(graph, tensor)) && fw_dtype_bits(fw_tensor_type(graph, tensor)) < 32;
}

/* Widens the operands from one position on, and the results from one on. Attention rounds to its operands' type. */
static bool widen(fw_pass_context *context, fw_graph *graph, fw_node node, size_t first_operand, size_t first_result) {
    fw_op op = fw_node_op(graph, node);
    if (!can_repeat(graph, node) || fw_op_has(op, FW_POINTWISE) || op == FW_OP_BLOCK_QUANTIZE ||
        op == FW_OP_RANDOM_UNIFORM)
        return false;
    size_t count = fw_node_at(graph, node)->operand_count;
    fw_tensor *operands = fw_copy_operands(context->scratch, graph, node);
    for (size_t i = first_operand; i < count && !fw_is_attention(op); i++)
        if (is_narrow(graph, operands[i]) && is_float_array(graph, operands[i]))
            operands[i] = ordered_like(graph, fw_converted(graph, operands[i], FW_F32), operands[i]);
    fw_node repeated = fw_repeat_node(graph, node, operands, fw_node_results(graph, node).count);
    for (size_t i = 0; repeated.id && i < fw_node_results(graph, node).count; i++) {
        fw_tensor old = fw_node_result(graph, node, i), result = fw_node_result(graph, repeated, i);
        const fw_dim *strides = fw_tensor_at(graph, old)->strides;
        if (!fw_is_read(graph, old)) continue;
        if (i >= first_result && is_narrow(graph, old))
            result =
                fw_converted(graph, ordered_like(graph, fw_as(graph, result, FW_F32), old), fw_tensor_type(graph, old));
        fw_replace(graph, old, laid_out(graph, result, strides));
    }
    return true;
}

static bool widen_results(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return widen(context, graph, node, SIZE_MAX, 0);
}
static bool widen_all(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return widen(context, graph, node, 0, 0);
}

/* A norm's weights and statistics. */
static bool widen_parameters(fw_pass_context *context, fw_graph *graph, fw_node node) {
    int x = fw_find_port(fw_op_info_of(fw_node_op(graph, node))->operands, "x");
    return x >= 0 && fw_op_has(fw_node_op(graph, node), FW_COMPOSITE) && widen(context, graph, node, (size_t)x + 1, 1);
}

/* Ops */

static bool reduce_by_sums(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_REDUCE_MEAN && op != FW_OP_REDUCE_VARIANCE && op != FW_OP_REDUCE_NORM1 && op != FW_OP_REDUCE_NORM2)
        return false;
    fw_decomposition work = {graph, node, fw_compute_type(graph, node)};
    if (!fw_is_float(work.working)) return false;
    fw_tensor x = fw_node_input(graph, node, 0), result = fw_node_result(graph, node, 0);
    unsigned axes = fw_axes_mask(graph, node);
    fw_dim count = fw_count_along(graph, type_of(&work, x), axes);
    if (op == FW_OP_REDUCE_VARIANCE)
        x = minus(&work, x, working(&work, fw_reduced(graph, FW_OP_REDUCE_MEAN, x, axes, true)));
    if (op != FW_OP_REDUCE_MEAN) x = op == FW_OP_REDUCE_NORM1 ? working(&work, fw_abs(graph, x)) : times(&work, x, x);
    fw_tensor sum = fw_reduced(graph, FW_OP_REDUCE_SUM, x, axes, flag_attr(&work, "keep_dims"));
    if (op == FW_OP_REDUCE_NORM2) sum = fw_sqrt(graph, working(&work, sum));
    if (op == FW_OP_REDUCE_MEAN || op == FW_OP_REDUCE_VARIANCE)
        sum = fw_div(graph, working(&work, sum), fw_size_tensor(graph, count));
    fw_replace(graph, result, fw_as(graph, sum, fw_tensor_type(graph, result)));
    return true;
}

/* Scales that are the same along K apply to the whole sum. */
static bool scale_afterwards(fw_pass_context *context, fw_graph *graph, fw_node node) {
    if (fw_node_op(graph, node) != FW_OP_MATMUL || !fw_has_scales(graph, node)) return false;
    fw_decomposition work = {graph, node, FW_F32};
    fw_tensor result = fw_node_result(graph, node, 0), left = operand(&work, "a_scale"),
              right = operand(&work, "b_scale");
    fw_type of_left = type_of(&work, left), of_right = type_of(&work, right);
    if ((of_left.rank > 0 && of_left.dims[of_left.rank - 1] != 1) ||
        (of_right.rank > 1 && of_right.dims[of_right.rank - 2] != 1) || fw_compute_type(graph, node) == FW_F64)
        return false;
    fw_tensor *operands = fw_copy_operands(context->scratch, graph, node);
    operands[2] = operands[3] = FW_NO_TENSOR;
    fw_tensor sum = working(&work, fw_node_result(graph, fw_repeat_node(graph, node, operands, 1), 0));
    fw_replace(graph, result,
               fw_as(graph, times(&work, times(&work, sum, left), right), fw_tensor_type(graph, result)));
    return true;
}

static bool split_off_sink_gradient(fw_pass_context *context, fw_graph *graph, fw_node node) {
    if (fw_node_op(graph, node) != FW_OP_ATTENTION_BACKWARD) return false;
    fw_tensor gradient = fw_gradient_for(graph, node, "sink");
    if (!fw_is_read(graph, gradient)) return false;
    fw_decomposition work = {graph, node, fw_working_type(graph, node)};
    const fw_score_space space = fw_score_space_of(&work);
    size_t others = fw_node_results(graph, node).count - 1;
    fw_node repeated = fw_repeat_node(graph, node, fw_copy_operands(context->scratch, graph, node), others);
    for (size_t i = 0; i < others; i++)
        fw_replace_if_read(graph, fw_node_result(graph, node, i), fw_node_result(graph, repeated, i));
    fw_replace_if_read(graph, gradient, fw_sink_gradient(&space, fw_row_deltas(&work)));
    return true;
}

/* Attention's pieces would hold every score in memory. */
static bool decompose(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return !fw_is_attention(fw_node_op(graph, node)) && fw_decompose_node(context, graph, node);
}

const fw_remedy fw_remedies[] = {
    {"copied in two steps", FW_COPY_REMEDY, copy_in_two_steps},
    {"given row-major copies", FW_LAYOUT_REMEDY, arrange_row_major},
    {"given its right operand by columns", FW_LAYOUT_REMEDY, arrange_weights},
    {"given copies with their channels last", FW_LAYOUT_REMEDY, arrange_channels_last},
    {"given copies by columns", FW_LAYOUT_REMEDY, arrange_by_columns},
    {"rounded by a cast", FW_TYPE_REMEDY, widen_results},
    {"given its parameters in f32", FW_TYPE_REMEDY, widen_parameters},
    {"computed from f32 copies", FW_TYPE_REMEDY, widen_all},
    {"written with sums", FW_OP_REMEDY, reduce_by_sums},
    {"scaled after its sum", FW_OP_REMEDY, scale_afterwards},
    {"parted from its sink's gradient", FW_OP_REMEDY, split_off_sink_gradient},
    {"decomposed", FW_OP_REMEDY, decompose},
};

const size_t fw_remedy_count = FW_COUNT(fw_remedies);
