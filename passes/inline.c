#include "passes/runner.h"

bool fw_replace_by_body(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    size_t first_copy = fw_tensor_id_limit(graph);
    fw_tensors yielded = fw_inline_region(graph, node, "body", FW_NO_TENSORS);
    for (size_t i = 0; i < yielded.count; i++) {
        fw_tensor result = fw_node_result(graph, node, i);
        fw_tensor copy = yielded.items[i];
        const char *outer_name = fw_tensor_name(graph, result);
        if (outer_name && copy.id >= first_copy && !fw_tensor_is_output(graph, copy))
            fw_set_name(graph, copy, outer_name);
        fw_replace(graph, result, copy);
    }
    return true;
}

/* fw_rewrite reaches every region but the bodies of fusions. */
static fw_status inline_in_fusions(fw_pass_context *context, fw_graph *graph) {
    FW_EACH_NODE (node, graph) {
        bool is_fusion = fw_node_op(graph, node) == FW_OP_FUSION;
        fw_attrs attrs = fw_node_attrs(graph, node);
        FW_EACH (attr, attrs)
            if (attr->kind == FW_ATTR_REGION)
                FW_TRY(is_fusion ? fw_pass_inline(context, attr->as.region)
                                 : inline_in_fusions(context, attr->as.region));
    }
    return FW_OK;
}

fw_status fw_pass_inline(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rules[] = {{"inline-call", FW_OP_CALL, fw_replace_by_body}};
    FW_TRY(fw_rewrite(context, graph, rules, FW_COUNT(rules)));
    return inline_in_fusions(context, graph);
}
