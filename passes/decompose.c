/* Replaces each composite by the primitives that passes/decompose/ builds for it. Attention stays whole if the backend
 * takes it so. */
#include "ir/mutate.h"
#include "passes/attention/scores.h"
#include "passes/runner.h"

#include <assert.h>

static void (*const decompositions[FW_OP_COUNT])(fw_decomposition *) = {
#define FW_DECOMPOSITION(ID, name) [FW_OP_##ID] = fw_decompose_##name,
#include "passes/decompose/decompositions.def"
};

static bool is_read(const fw_graph *graph, fw_tensor tensor) {
    return fw_tensor_users(graph, tensor).count || fw_tensor_is_output(graph, tensor);
}

static bool is_given_twice(const fw_decomposition *work, fw_tensor value) {
    int count = 0;
    for (size_t i = 0; i < FW_MAX_COMPOSITE_RESULTS; i++) count += work->results[i].id == value.id;
    return count > 1;
}

/* The node that makes a value rounds it, where that changes nothing else. */
static fw_tensor round_result(fw_decomposition *work, fw_tensor value, fw_dtype type, size_t first_new_tensor) {
    fw_graph *graph = work->graph;
    if (value.id < first_new_tensor) return fw_as(graph, fw_cast(graph, value), type);
    if (is_read(graph, value) || is_given_twice(work, value)) return fw_converted(graph, value, type);
    return fw_as(graph, value, type);
}

bool fw_decompose_node(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_op op = fw_node_op(graph, node);
    if (!fw_op_has(op, FW_COMPOSITE)) return false;
    size_t first_new_tensor = fw_tensor_id_limit(graph);
    fw_decomposition work = {.graph = graph, .node = node, .working = fw_working_type(graph, node)};
    assert(decompositions[op]);
    decompositions[op](&work);

    for (size_t i = 0; i < fw_node_results(graph, node).count; i++) {
        fw_tensor result = fw_node_result(graph, node, i);
        if (!is_read(graph, result)) continue;
        fw_type type = type_of(&work, result);
        fw_tensor rounded = round_result(&work, work.results[i], type.dtype, first_new_tensor);
        fw_replace(graph, result, fw_reshaped(graph, rounded, type));
    }
    return true;
}

/* A kernel reads a list of blocks as a map of them, which a scatter makes beforehand. */
static bool map_blocks(fw_pass_context *context, fw_graph *graph, fw_node node) {
    if (!context->estimate || !fw_named_operand(graph, node, "blocks").id) return false;
    fw_decomposition work = {graph, node, FW_F32};
    const fw_score_space space = fw_score_space_of(&work);
    const char *const *operands = fw_op_info_of(FW_OP_ATTENTION)->operands;
    fw_set_input(graph, node, (size_t)fw_find_port(operands, "visible"), fw_visible_blocks(&space));
    fw_change_input(graph, fw_node_at(graph, node), (size_t)fw_find_port(operands, "blocks"), FW_NO_TENSOR);
    return true;
}

/* Results in place are no obstacle, since a later pass can write them through a copy. A failure that is no refusal
 * comes up again when the node is lowered. */
static bool has_kernel_of_its_own(fw_pass_context *context, fw_graph *graph, fw_node node) {
    if (!context->estimate) return false;
    fw_tensors results = fw_node_results(graph, node);
    fw_tensor overwritten[FW_MAX_COMPOSITE_RESULTS];
    for (size_t i = 0; i < results.count; i++) {
        overwritten[i] = fw_tensor_overwrites(graph, results.items[i]);
        fw_tensor_at(graph, results.items[i])->overwrites = FW_NO_TENSOR;
    }
    fw_status status = fw_estimate_fusion(context, graph, (fw_nodes){&node, 1}, results, &(double){0});
    for (size_t i = 0; i < results.count; i++) fw_tensor_at(graph, results.items[i])->overwrites = overwritten[i];
    bool is_refused = fw_status_code(status) == FW_UNSUPPORTED;
    if (is_refused) fw_remark(context, graph, node, "holds its scores in memory: %s", fw_status_message(status));
    fw_status_free(status);
    return !is_refused;
}

static bool decompose_unless_taken(fw_pass_context *context, fw_graph *graph, fw_node node) {
    bool is_taken = fw_node_op(graph, node) == FW_OP_ATTENTION && has_kernel_of_its_own(context, graph, node);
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
    static const fw_rule rules[] = {{"map-blocks", FW_OP_ATTENTION, map_blocks},
                                    {"decompose", FW_NO_OP, decompose_unless_taken}};
    FW_TRY(fw_rewrite(context, graph, rules, FW_COUNT(rules)));
    return decompose_in_fusions(context, graph);
}
