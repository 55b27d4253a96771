/* Replaces each composite by the primitives that passes/decompose/ builds for it. Attention stays whole if the backend
 * takes it so. */
#include "passes/attention/prepare.h"
#include "passes/attention/scores.h"

#include <assert.h>

static void (*const decompositions[FW_OP_COUNT])(fw_decomposition *) = {
#define FW_DECOMPOSITION(ID, name) [FW_OP_##ID] = fw_decompose_##name,
#include "passes/decompose/decompositions.def"
};

static bool is_given_twice(const fw_decomposition *work, fw_tensor value) {
    int count = 0;
    for (size_t i = 0; i < FW_MAX_COMPOSITE_RESULTS; i++) count += work->results[i].id == value.id;
    return count > 1;
}

/* The node that makes a value rounds it, where that changes nothing else. */
static fw_tensor round_result(fw_decomposition *work, fw_tensor value, fw_dtype type, size_t first_new_tensor) {
    fw_graph *graph = work->graph;
    if (value.id < first_new_tensor) return fw_as(graph, fw_cast(graph, value), type);
    if (fw_is_read(graph, value) || is_given_twice(work, value)) return fw_converted(graph, value, type);
    return fw_as(graph, value, type);
}

fw_decomposition fw_build_decomposition(fw_graph *graph, fw_node node, bool is_strict) {
    fw_op op = fw_node_op(graph, node);
    fw_decomposition work = {
        .graph = graph, .node = node, .working = fw_working_type(graph, node), .is_strict = is_strict};
    assert(decompositions[op]);
    decompositions[op](&work);
    return work;
}

bool fw_decompose_node(fw_pass_context *context, fw_graph *graph, fw_node node) {
    if (!fw_op_has(fw_node_op(graph, node), FW_COMPOSITE)) return false;
    size_t first_new_tensor = fw_tensor_id_limit(graph);
    fw_decomposition work = fw_build_decomposition(graph, node, context->is_strict);

    for (size_t i = 0; i < fw_node_results(graph, node).count; i++) {
        fw_tensor result = fw_node_result(graph, node, i);
        if (!fw_is_read(graph, result)) continue;
        fw_type type = type_of(&work, result);
        fw_tensor rounded = round_result(&work, work.results[i], type.dtype, first_new_tensor);
        fw_replace(graph, result, fw_reshaped(graph, rounded, type));
    }
    return true;
}

static bool decompose_unless_taken(fw_pass_context *context, fw_graph *graph, fw_node node) {
    bool is_taken = fw_is_attention(fw_node_op(graph, node)) && fw_stays_whole(context, graph, node);
    return !is_taken && fw_decompose_node(context, graph, node);
}

/* The rewriter enters every region but a fusion's body, which a graph file may have filled with composites. */
static fw_status decompose_in_fusions(fw_pass_context *context, fw_graph *graph) {
    FW_EACH_NODE (node, graph) {
        fw_attrs attrs = fw_node_attrs(graph, node);
        bool is_fusion = fw_node_op(graph, node) == FW_OP_FUSION;
        for (size_t i = 0; i < attrs.count; i++) {
            if (attrs.items[i].kind != FW_ATTR_REGION) continue;
            fw_graph *region = attrs.items[i].as.region;
            FW_TRY(is_fusion ? fw_pass_decompose(context, region) : decompose_in_fusions(context, region));
        }
    }
    return FW_OK;
}

fw_status fw_pass_decompose(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rules[] = {{"map-blocks", FW_NO_OP, fw_map_blocks},
                                    {"prepare-gradients", FW_OP_ATTENTION_BACKWARD, fw_prepare_gradients},
                                    {"cut-gradients", FW_OP_ATTENTION_BACKWARD, fw_cut_gradients},
                                    {"decompose", FW_NO_OP, decompose_unless_taken}};
    FW_TRY(fw_rewrite(context, graph, rules, FW_COUNT(rules)));
    return decompose_in_fusions(context, graph);
}
