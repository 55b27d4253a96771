#include "lower/ptx/matmul/contraction.h"

#include "lower/ptx/family/tiling.h"
#include "lower/ptx/matmul/convolution.h"

static int result_rank(const fw_contraction *sum) {
    return fw_type_of(sum->body, fw_node_result(sum->body, sum->node, 0))->rank;
}

fw_contraction fw_contraction_of(fw_graph *body, fw_sizes *sizes, fw_node node, int step) {
    fw_contraction sum = {body, sizes, node, .slabs = 1, .shifts = 1};
    sum.k = fw_product_depth(sizes, body, node);
    sum.inner_axis = result_rank(&sum) - 1;
    sum.own_axes[1] = 1U << sum.inner_axis;
    sum.own_axes[0] = sum.own_axes[1] >> 1;
    if (fw_is_convolution(fw_node_op(body, node))) fw_arrange_convolution(&sum, step);
    if (fw_node_op(body, node) != FW_OP_GROUPED_MATMUL) return sum;
    sum.grouping = fw_groups_depth(body, node) ? FW_GROUPED_DEPTH : FW_GROUPED_ROWS;
    if (sum.grouping == FW_GROUPED_ROWS) sum.slabs = fw_type_of(body, fw_node_input(body, node, 1))->dims[0];
    return sum;
}

static fw_factor matrix_factor(const fw_contraction *sum, fw_tensor tensor, int position, const fw_subscript *result,
                               fw_dim depth, fw_dim slab) {
    int rank = result_rank(sum);
    fw_subscript index = *result;
    index.at[rank - 1 - position] = depth;
    if (sum->grouping == FW_GROUPED_ROWS) index = (fw_subscript){{slab, index.at[0], index.at[1]}}, rank++;
    return (fw_factor){tensor, fw_broadcast_index(fw_type_of(sum->body, tensor), &index, rank), 1};
}

fw_factor fw_factor_at(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth, fw_dim slab) {
    fw_tensor tensor = fw_node_input(sum->body, sum->node, (size_t)position);
    if (!fw_is_convolution(fw_node_op(sum->body, sum->node)))
        return matrix_factor(sum, tensor, position, result, depth, slab);
    fw_factor factor = fw_convolution_factor(sum, position, result, depth, slab);
    factor.tensor = tensor;
    return factor;
}

fw_factor fw_scale_at(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth, fw_dim slab) {
    fw_tensor scale = fw_named_operand(sum->body, sum->node, position ? "b_scale" : "a_scale");
    if (!scale.id) return (fw_factor){0};
    fw_dim block = fw_size_div(sum->sizes, depth, fw_node_attr(sum->body, sum->node, "block").as.integer);
    return matrix_factor(sum, scale, position, result, block, slab);
}

void fw_deal_out(fw_sizes *sizes, fw_dim number, const fw_dim *extents, int count, fw_dim *digits) {
    fw_axes axes = 0;
    for (int i = 0; i < count; i++) {
        axes |= (fw_axes)(extents[i] != 1) << i;
        digits[i] = 0;
    }
    fw_unflatten(sizes, number, extents, axes, digits);
}
