#include "passes/runner.h"

static bool inline_call(fw_pass_context *context, fw_graph *graph, fw_node call) {
    (void)context;
    fw_tensors yielded = fw_inline_region(graph, call, "body", FW_NO_TENSORS);
    for (size_t i = 0; i < yielded.count; i++) fw_replace(graph, fw_node_result(graph, call, i), yielded.items[i]);
    return true;
}

fw_status fw_pass_inline(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rules[] = {{"inline-call", FW_OP_CALL, inline_call}};
    return fw_rewrite(context, graph, rules, FW_COUNT(rules));
}
