/* Type rules of the ops that combine elements: reductions, scans and top-k. */
#include "ir/infer.h"

static fw_dtype input_type(const fw_inference *inference) {
    return fw_own_type(inference->graph, inference->node->inputs.items[0]);
}

static fw_status infer_reduction(fw_inference *inference, fw_dtype dtype) {
    const fw_type *x = fw_operand_type(inference, 0);
    unsigned mask = 0;
    FW_TRY(fw_infer_axes(inference, "axes", x->rank, &mask));
    bool keeps_dims = fw_inferred_attr(inference, "keep_dims")->as.flag;
    fw_type type = {dtype};
    for (int axis = 0; axis < x->rank; axis++)
        if (keeps_dims || !(mask >> axis & 1)) type.dims[type.rank++] = mask >> axis & 1 ? 1 : x->dims[axis];
    return fw_infer_result(inference, type);
}

fw_status fw_infer_reduce_sum(fw_inference *inference) {
    return infer_reduction(inference, fw_sum_type(input_type(inference)));
}
fw_status fw_infer_reduce_extreme(fw_inference *inference) { return infer_reduction(inference, input_type(inference)); }
fw_status fw_infer_reduce_real(fw_inference *inference) {
    return infer_reduction(inference, fw_real_type(input_type(inference)));
}
fw_status fw_infer_reduce_index(fw_inference *inference) { return infer_reduction(inference, FW_I64); }

static fw_dtype type_for_mode(const fw_inference *inference) {
    const fw_graph *graph = inference->graph;
    fw_node node = inference->node->self;
    if (fw_node_chose(graph, node, "mode", "min") || fw_node_chose(graph, node, "mode", "max"))
        return input_type(inference);
    return fw_needs_reals(graph, node) ? fw_real_type(input_type(inference)) : fw_sum_type(input_type(inference));
}

fw_status fw_infer_segment_reduce(fw_inference *inference) {
    FW_TRY(fw_expect_rank(inference, 0, 1, FW_MAX_RANK));
    FW_TRY(fw_expect_rank(inference, 1, 1, 1));
    FW_TRY(fw_expect_integer(inference, 1));
    fw_dim boundaries = fw_operand_type(inference, 1)->dims[0];
    if (fw_size_least(inference->sizes, boundaries) < 1)
        return FW_REJECT("offsets needs one entry more than there are segments");
    fw_type type = *fw_operand_type(inference, 0);
    type.dtype = type_for_mode(inference);
    type.dims[0] = fw_size_sub(inference->sizes, boundaries, 1);
    return fw_infer_result(inference, type);
}

fw_status fw_infer_scan(fw_inference *inference) {
    fw_type type = *fw_operand_type(inference, 0);
    int axis = 0;
    FW_TRY(fw_infer_axis(inference, "axis", type.rank, &axis));
    type.dtype = type_for_mode(inference);
    return fw_infer_result(inference, type);
}

fw_status fw_infer_top_k(fw_inference *inference) {
    fw_type type = *fw_operand_type(inference, 0);
    int axis = 0;
    FW_TRY(fw_infer_axis(inference, "axis", type.rank, &axis));
    fw_dim k = fw_inferred_attr(inference, "k")->as.integer;
    if (fw_size_at_least(inference->sizes, k, 0) != 1 || fw_size_at_least(inference->sizes, type.dims[axis], k) != 1)
        return FW_REJECT("k is %s, but must lie between 0 and the size of axis %d, which is %s",
                         fw_dim_text(inference, k), axis, fw_dim_text(inference, type.dims[axis]));
    type.dims[axis] = k;
    FW_TRY(fw_infer_result(inference, type));
    type.dtype = FW_I64;
    return fw_infer_result(inference, type);
}
