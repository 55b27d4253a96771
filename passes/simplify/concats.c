/* Concatenations, whose parts must all have the result's type so that none is converted. */
#include "passes/runner.h"
#include "passes/simplify/rules.h"

static bool joins_unchanged(const fw_graph *graph, fw_node node, fw_dim axis) {
    if (fw_node_op(graph, node) != FW_OP_CONCAT || fw_node_attr(graph, node, "axis").as.integer != axis) return false;
    fw_tensors parts = fw_node_inputs(graph, node);
    FW_EACH (part, parts)
        if (fw_tensor_type(graph, *part) != fw_result_type(graph, node)) return false;
    return true;
}

typedef FW_VEC(fw_tensor) tensor_list;

static void push_reversed(fw_arena *arena, tensor_list *stack, fw_tensors tensors) {
    for (size_t i = tensors.count; i-- > 0;) FW_PUSH(arena, *stack, tensors.items[i]);
}

/* A tree of concatenations is flattened once, from its root, so that a long chain takes linear time. */
bool fw_flatten_concat(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_attr axis = fw_node_attr(graph, node, "axis");
    fw_tensor result = fw_result_of(graph, node);
    if (!joins_unchanged(graph, node, axis.as.integer)) return false;
    if (fw_is_used_once(graph, result) &&
        joins_unchanged(graph, fw_tensor_users(graph, result).items[0], axis.as.integer))
        return false;

    tensor_list pending = {0};
    tensor_list parts = {0};
    bool is_changed = false;
    push_reversed(context->scratch, &pending, fw_node_inputs(graph, node));
    while (pending.count) {
        fw_tensor part = pending.items[--pending.count];
        fw_node producer = fw_tensor_producer(graph, part);
        bool is_nested = fw_is_used_once(graph, part) && joins_unchanged(graph, producer, axis.as.integer) &&
                         parts.count + pending.count + fw_node_inputs(graph, producer).count <= FW_MAX_PORTS;
        bool is_only_part = !parts.count && !pending.count;
        bool is_empty = fw_tensor_dims(graph, part).items[axis.as.integer] == 0 && !is_only_part;
        if (is_nested)
            push_reversed(context->scratch, &pending, fw_node_inputs(graph, producer));
        else if (!is_empty)
            FW_PUSH(context->scratch, parts, part);
        is_changed |= is_nested || is_empty;
    }
    if (!is_changed) return false;
    fw_tensor flat = fw_apply(graph, FW_OP_CONCAT, (fw_tensors){parts.items, parts.count}, FW_ATTRS(axis));
    return fw_replace_by_fresh(graph, node, flat);
}

bool fw_slice_one_part(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_slice slice = fw_slice_of(graph, node);
    fw_node concat = fw_tensor_producer(graph, fw_node_input(graph, node, 0));
    if (!joins_unchanged(graph, concat, slice.axis)) return false;
    for (size_t i = 0; i < fw_node_inputs(graph, concat).count && fw_always_at_least(graph, slice.start, 0); i++) {
        fw_tensor part = fw_node_input(graph, concat, i);
        if (fw_replace_by_slice(graph, node, part, slice)) return true;
        fw_dim length = fw_tensor_dims(graph, part).items[slice.axis];
        slice.start = fw_dim_sub(graph, slice.start, length);
        slice.stop = fw_dim_sub(graph, slice.stop, length);
    }
    return false;
}
