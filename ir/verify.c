/* The rules that a whole graph must keep, beyond those that adding each node checked. */
#include "base/map.h"
#include "ir/infer.h"
#include "ir/mutate.h"

#include <inttypes.h>
#include <string.h>

#define TENSOR_FAIL(tensor, ...) FW_FAIL_AT(FW_INVALID, (tensor)->location, __VA_ARGS__)

/* Two threads must never write the halves of one byte, so a byte's elements must be neighbours in an evident way. */
static bool has_whole_bytes(fw_sizes *sizes, const fw_tensor_data *tensor) {
    if (fw_span(sizes, tensor) == fw_size_product(sizes, tensor->type.dims, (size_t)tensor->type.rank)) return true;
    for (int axis = 0; axis < tensor->type.rank; axis++)
        if (tensor->type.dims[axis] != 1 && tensor->strides[axis] != 1 &&
            fw_size_divisor(sizes, tensor->strides[axis]) % 2)
            return false;
    return true;
}

static fw_status check_memory(fw_arena *scratch, fw_graph *graph, const fw_tensor_data *tensor) {
    const char *label = fw_tensor_label(scratch, graph, tensor->self);
    int bits = fw_dtype_bits(tensor->type.dtype);
    if (tensor->alignment < (size_t)bits / 8)
        return TENSOR_FAIL(tensor, "%s: alignment %zu is less than the size of one %s", label, tensor->alignment,
                           fw_dtype_name(tensor->type.dtype));
    if (tensor->kind != FW_TENSOR_RESULT) return FW_OK;
    if (tensor->overwrites.id && !tensor->is_output)
        return TENSOR_FAIL(tensor, "%s is written over an input but is not an output", label);
    if (fw_is_row_major(graph->sizes, tensor) || fw_span(graph->sizes, tensor) == 0) return FW_OK;
    const char *strides = fw_size_list_text(scratch, graph->sizes, tensor->strides, (size_t)tensor->type.rank);
    if (!fw_has_distinct_elements(graph->sizes, tensor))
        return TENSOR_FAIL(tensor, "%s is written, but with strides %s its elements may overlap", label, strides);
    if (bits < 8 && !has_whole_bytes(graph->sizes, tensor))
        return TENSOR_FAIL(tensor,
                           "%s has four-bit elements, so its strides %s must be dense, or even but for the unit one",
                           label, strides);
    return FW_OK;
}

/* Records that `tensor` holds a key that only one tensor may hold, and gives any earlier holder. */
static const fw_tensor_data *claim(fw_arena *scratch, fw_map *holders, const void *key, size_t size,
                                   const fw_tensor_data *tensor) {
    const fw_tensor_data **holder = (const fw_tensor_data **)fw_map_insert(scratch, holders, key, size, sizeof(void *));
    const fw_tensor_data *earlier = *holder;
    *holder = tensor;
    return earlier;
}

static fw_status check_interface(fw_arena *scratch, fw_graph *graph) {
    if (!graph->outputs.count) return FW_FAIL_AT(FW_INVALID, graph->location, "graph %s has no outputs", graph->name);
    fw_map names = {0};
    fw_map uids = {0};
    fw_map overwritten = {0};
    for (uint32_t id = 1; id < graph->tensors.count; id++) {
        const fw_tensor_data *tensor = fw_find_tensor(graph, (fw_tensor){id});
        if (!tensor || tensor->kind == FW_TENSOR_LITERAL) continue;
        FW_TRY(check_memory(scratch, graph, tensor));
        const char *label = fw_tensor_label(scratch, graph, tensor->self);
        const fw_tensor_data *rival =
            tensor->has_uid ? claim(scratch, &uids, &tensor->uid, sizeof tensor->uid, tensor) : NULL;
        if (rival)
            return TENSOR_FAIL(tensor, "%s and %s both have UID %" PRId64, fw_tensor_label(scratch, graph, rival->self),
                               label, tensor->uid);
        if (tensor->kind == FW_TENSOR_RESULT && !tensor->is_output) continue;
        if (!tensor->name) return TENSOR_FAIL(tensor, "%s is an input or output, so it needs a name", label);
        if (claim(scratch, &names, tensor->name, strlen(tensor->name), tensor))
            return TENSOR_FAIL(tensor, "two inputs or outputs are named %s", tensor->name);
        const fw_tensor_data *old = fw_tensor_at(graph, tensor->overwrites);
        if (!old) continue;
        rival = claim(scratch, &overwritten, &old->self, sizeof old->self, tensor);
        if (rival) return TENSOR_FAIL(tensor, "%s and %s are both written over %s", rival->name, label, old->name);
        if (memcmp(old->strides, tensor->strides, sizeof old->strides) != 0 || old->alignment != tensor->alignment)
            return TENSOR_FAIL(tensor, "%s is written over %s, so it must have the same strides and alignment", label,
                               old->name);
    }
    return FW_OK;
}

static fw_status check_nodes(fw_arena *scratch, fw_graph *graph);

static fw_status check_region(fw_arena *scratch, const fw_node_data *node, fw_graph *region) {
    FW_EACH (input, region->inputs) {
        const fw_tensor_data *inner = fw_tensor_at(region, *input);
        if (inner->outer_position >= 0 &&
            !fw_types_equal(&inner->type, fw_type_of(region->outer, node->inputs.items[inner->outer_position])))
            return FW_REJECT("input %d no longer has the type that its %s expects", inner->outer_position,
                             region->name);
    }
    return check_nodes(scratch, region);
}

static fw_status check_node(fw_arena *scratch, fw_graph *graph, fw_node_data *node, const bool *is_made) {
    FW_EACH (input, node->inputs)
        if (input->id && (!fw_find_tensor(graph, *input) || !is_made[fw_tensor_at(graph, *input)->producer.id]))
            return FW_REJECT("it reads a tensor that is not made before it");
    FW_EACH (attr, node->attrs)
        if (attr->kind == FW_ATTR_REGION) FW_TRY(check_region(scratch, node, attr->as.region));
    fw_inference inference = {scratch, graph, graph->sizes, node, node->results.count};
    FW_TRY(fw_op_info_of(node->op)->infer(&inference));
    bool has_body = node->op == FW_OP_FUSION || node->op == FW_OP_CALL;
    for (size_t i = 0; i < node->results.count; i++) {
        const fw_type *type = fw_type_of(graph, node->results.items[i]);
        if (i >= inference.results.count || !fw_dims_equal(&inference.results.items[i], type))
            return FW_REJECT("result %zu no longer has the dims that its operands give", i);
        if (has_body && inference.results.items[i].dtype != type->dtype)
            return FW_REJECT("result %zu no longer has the type that its body gives", i);
    }
    return FW_OK;
}

static fw_status check_nodes(fw_arena *scratch, fw_graph *graph) {
    bool *is_made = FW_NEW(scratch, bool, graph->nodes.count);
    is_made[0] = true;
    FW_EACH_NODE (node, graph) {
        fw_node_data *data = fw_node_at(graph, node);
        FW_TRY(fw_status_within(check_node(scratch, graph, data, is_made), data->location, "%s", fw_op_name(data->op)));
        is_made[node.id] = true;
    }
    return FW_OK;
}

fw_status fw_verify_ir(fw_arena *scratch, fw_graph *graph) {
    FW_TRY(fw_graph_status(graph));
    FW_TRY(check_nodes(scratch, graph));
    return check_interface(scratch, graph);
}

static fw_status check_copy(fw_arena *scratch, const fw_graph *graph) {
    fw_graph *copy = NULL;
    FW_TRY(fw_graph_clone(scratch, graph, (fw_size_values){0}, &copy));
    return fw_verify_ir(scratch, copy);
}

fw_status fw_graph_check(const fw_graph *graph) { FW_RETURN_GUARDED(scratch, check_copy(scratch, graph)); }
