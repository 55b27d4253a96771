#include "ir/attention.h"

fw_band fw_band_of(const fw_graph *graph, fw_node node) {
    fw_attr before = fw_node_attr(graph, node, "keys_before");
    fw_attr after = fw_node_attr(graph, node, "keys_after");
    return (fw_band){.limits_before = before.kind != FW_ATTR_UNSET,
                     .limits_after = after.kind != FW_ATTR_UNSET || !fw_node_chose(graph, node, "causal", "none"),
                     .before = before.kind ? before.as.integer : 0,
                     .after = after.kind ? after.as.integer : 0,
                     .ends_together = fw_node_chose(graph, node, "causal", "bottom_right")};
}

static fw_dim dim_of(const fw_graph *graph, fw_node node, const char *operand, int axis) {
    return fw_type_of(graph, fw_named_operand(graph, node, operand))->dims[axis];
}

static fw_dim longest_or(const fw_graph *graph, fw_node node, const char *name, fw_dim rows) {
    fw_attr longest = fw_node_attr(graph, node, name);
    return longest.kind ? longest.as.integer : rows;
}

fw_type fw_scores_type(const fw_graph *graph, fw_node node) {
    fw_type scores = *fw_type_of(graph, fw_named_operand(graph, node, "q"));
    fw_dim keys = dim_of(graph, node, "k", FW_ROW_AXIS);
    if (fw_named_operand(graph, node, "q_offsets").id)
        scores.dims[FW_BATCH_AXIS] = fw_size_sub(graph->sizes, dim_of(graph, node, "q_offsets", 0), 1);
    if (fw_named_operand(graph, node, "pages").id)
        keys = fw_size_mul(graph->sizes, keys, dim_of(graph, node, "pages", 1));
    scores.dtype = fw_statistic_type(scores.dtype);
    scores.dims[FW_ROW_AXIS] = longest_or(graph, node, "longest_q", scores.dims[FW_ROW_AXIS]);
    scores.dims[FW_KEY_AXIS] = longest_or(graph, node, "longest_kv", keys);
    return scores;
}

fw_tensor fw_gradient_for(const fw_graph *graph, fw_node node, const char *operand) {
    if (!fw_named_operand(graph, node, operand).id) return FW_NO_TENSOR;
    bool is_last = *operand == 's' && fw_named_operand(graph, node, "bias").id;
    return fw_named_result(graph, node, is_last ? "dsink" : "dbias");
}

/* The region's first `count` parameters are tensors of the scores' type. */
static bool mixes_parameters(fw_arena *scratch, fw_attr attr, size_t count) {
    if (attr.kind != FW_ATTR_REGION) return false;
    const fw_graph *region = attr.as.region;
    bool *reads_scores = FW_NEW(scratch, bool, fw_tensor_id_limit(region));
    for (size_t i = 0; i < count; i++) reads_scores[fw_graph_inputs(region).items[i].id] = true;
    FW_EACH_NODE (node, region) {
        fw_tensors inputs = fw_node_inputs(region, node);
        fw_op op = fw_node_op(region, node);
        FW_EACH (input, inputs) {
            if (!reads_scores[input->id]) continue;
            if (!fw_op_has(op, FW_POINTWISE) && op != FW_OP_CLAMP) return true;
            reads_scores[fw_node_result(region, node, 0).id] = true;
        }
    }
    return false;
}

bool fw_mixes_scores(fw_arena *scratch, const fw_graph *graph, fw_node node) {
    return mixes_parameters(scratch, fw_node_attr(graph, node, "score"), 1) ||
           (fw_node_op(graph, node) == FW_OP_ATTENTION_BACKWARD &&
            mixes_parameters(scratch, fw_node_attr(graph, node, "score_gradient"), 2));
}

fw_tensor fw_pages_of(const fw_graph *graph, fw_node node, const char *memory) {
    fw_tensor own = *memory == 'v' ? fw_named_operand(graph, node, "v_pages") : FW_NO_TENSOR;
    return own.id ? own : fw_named_operand(graph, node, "pages");
}

/* A softmax's weights lie in 0..1, where FP8 has few values: E4M3 would flush all that are below a thousandth. */
fw_weight_format fw_weight_format_of(const fw_graph *graph, fw_node node) {
    fw_dtype type = fw_tensor_type(graph, fw_named_operand(graph, node, "v"));
    bool is_scaled = (type == FW_F8E4M3 || type == FW_F8E5M2) && fw_node_attr(graph, node, "softmax").as.flag;
    return is_scaled ? (fw_weight_format){FW_F8E4M3, 256} : (fw_weight_format){type, 1};
}
