/* The two changes that differentiating makes to the forward pass. The caller holds handles to its tensors, so these
 * keep them, which fw_replace would not. */
#include "ir/infer.h"
#include "ir/mutate.h"
#include "passes/gradient/rule.h"

static bool loses_little(fw_graph *graph, const fw_node_data *node, fw_dtype written, fw_dtype inferred) {
    if (written == inferred) return true;
    if (fw_is_float(inferred)) return fw_is_float(written) && fw_dtype_bits(written) > fw_dtype_bits(inferred);
    return written == FW_I32 && fw_dim_most(graph, fw_element_count(graph, node->inputs.items[0])) < INT32_MAX;
}

static fw_status save_result(fw_arena *scratch, fw_graph *graph, fw_node_data *node, const char *name, fw_tensor *out) {
    const fw_op_info *info = fw_op_info_of(node->op);
    const size_t position = (size_t)fw_find_port(info->results, name);
    fw_inference inference = {scratch, graph, graph->sizes, node, position + 1};
    FW_TRY(info->infer(&inference));
    const fw_type *inferred = inference.results.items;
    while (node->results.count <= position) {
        fw_tensor_data *result = fw_make_tensor(graph, FW_TENSOR_RESULT, &inferred[node->results.count]);
        result->producer = node->self;
        FW_PUSH(graph->arena, node->results, result->self);
    }
    *out = node->results.items[position];
    if (loses_little(graph, node, fw_tensor_type(graph, *out), inferred[position].dtype)) return FW_OK;
    fw_node copy = fw_repeat_node(graph, node->self, node->inputs.items, position + 1);
    *out = fw_as(graph, fw_node_result(graph, copy, position), inferred[position].dtype);
    return FW_OK;
}

fw_tensor fw_saved_result(fw_decomposition *work, const char *name) {
    fw_graph *graph = work->graph;
    fw_tensor saved = FW_NO_TENSOR;
    FW_BUILD(graph, scratch, save_result(scratch, graph, fw_node_at(graph, work->node), name, &saved));
    return saved;
}

/* The two tensors swap producers, and `kept` takes over the readers of both. */
static void take_place_of(fw_graph *graph, fw_tensor_data *kept, fw_tensor_data *other) {
    while (other->users.count)
        fw_change_input(graph, fw_node_at(graph, other->users.items[0]), other->user_positions.items[0], kept->self);
    fw_node producer = other->producer;
    FW_EACH (result, fw_node_at(graph, producer)->results)
        if (result->id == other->self.id) *result = kept->self;
    other->producer = kept->producer;
    kept->producer = producer;
}

static fw_status open_call(fw_arena *scratch, fw_graph *graph, fw_node call) {
    const size_t first_copy = fw_tensor_id_limit(graph);
    fw_insert_before(graph, call);
    fw_tensors yielded = fw_inline_region(graph, call, "body", FW_NO_TENSORS);
    FW_TRY(fw_graph_status(graph));
    /* A yield that is an operand, or that is given twice, needs a node of its own. */
    fw_tensor *heirs = FW_COPY(scratch, fw_tensor, yielded.items, yielded.count);
    bool *is_taken = FW_NEW(scratch, bool, fw_tensor_id_limit(graph) - first_copy);
    for (size_t i = 0; i < yielded.count; i++) {
        if (heirs[i].id >= first_copy && !is_taken[heirs[i].id - first_copy])
            is_taken[heirs[i].id - first_copy] = true;
        else
            FW_TRY(fw_make_cast(scratch, graph, heirs[i], FW_NO_TYPE, &heirs[i]));
    }
    for (size_t i = 0; i < yielded.count; i++)
        take_place_of(graph, fw_tensor_at(graph, fw_node_result(graph, call, i)), fw_tensor_at(graph, heirs[i]));
    fw_remove_node(graph, fw_node_at(graph, call));
    fw_insert_before(graph, (fw_node){0});
    return FW_OK;
}

void fw_open_call(fw_graph *graph, fw_node call) { FW_BUILD(graph, scratch, open_call(scratch, graph, call)); }
