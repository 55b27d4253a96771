/* Fusions that a graph states are kept as written, or else the graph is refused. */
#include "passes/runner.h"

/* A region runs inside its node's kernel, so a fusion there says nothing. */
static bool open_in_region(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return graph->outer && fw_replace_by_body(context, graph, node);
}

fw_status fw_check_written_fusions(fw_pass_context *context, fw_graph *graph) {
    FW_TRY(fw_rewrite(context, graph, &(fw_rule){"open-fusion", FW_OP_FUSION, open_in_region}, 1));
    FW_EACH_NODE (node, graph) {
        const fw_node_data *data = fw_node_at(graph, node);
        if (!context->estimate || data->op != FW_OP_FUSION || data->is_proposed) continue;
        fw_status status = fw_estimate_fusion(context, graph, (fw_nodes){&node, 1}, FW_NO_TENSORS, &(double){0});
        if (fw_status_code(status) == FW_UNSUPPORTED)
            return FW_FAIL_AT(FW_UNSUPPORTED, data->location,
                              "%s cannot run as one unit: %s (the pass unfuse opens it)",
                              fw_node_label(context->scratch, graph, node), fw_keep_message(context->scratch, status));
        FW_TRY(status);
    }
    return FW_OK;
}

fw_status fw_pass_unfuse(fw_pass_context *context, fw_graph *graph) {
    return fw_rewrite(context, graph, &(fw_rule){"open-fusion", FW_OP_FUSION, fw_replace_by_body}, 1);
}
