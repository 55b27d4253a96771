/* A custom op's gradients are other functions of its code. */
#include "ir/custom.h"
#include "passes/gradient/rule.h"

fw_tensor fw_partial_custom(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    if (fw_node_attr(graph, work->node, "gradients").kind == FW_ATTR_UNSET)
        fw_graph_fail(graph, FW_FAIL(FW_INVALID, "name the functions that give it in `gradients`"));
    const char *function = fw_custom_gradient(graph->arena, graph, work->node, at.position);
    if (!function) return FW_NO_TENSOR;
    const fw_tensors inputs = fw_node_inputs(graph, work->node);
    fw_tensor operands[FW_MAX_CUSTOM_OPERANDS] = {at.dy};
    for (size_t i = 0; i < inputs.count; i++) operands[i + 1] = inputs.items[i];
    return working(work,
                   fw_apply(graph, FW_OP_CUSTOM, (fw_tensors){operands, inputs.count + 1},
                            FW_ATTRS(fw_text_attr("function", function), fw_node_attr(graph, work->node, "code"))));
}
