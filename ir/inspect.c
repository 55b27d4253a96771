/* The public functions that read a graph. */
#include "ir/mutate.h"

#include <string.h>

#define LIST(list, vec) ((list){(vec).items, (vec).count})

/* These stand in for bad handles, so that every question has an empty answer. */
static const fw_graph no_graph;
static const fw_tensor_data no_tensor;
static const fw_node_data no_node;

static const fw_graph *graph_or_none(const fw_graph *graph) { return graph ? graph : &no_graph; }

static const fw_tensor_data *tensor_or_none(const fw_graph *graph, fw_tensor tensor) {
    const fw_tensor_data *data = fw_find_tensor(graph, tensor);
    return data ? data : &no_tensor;
}

static const fw_node_data *node_or_none(const fw_graph *graph, fw_node node) {
    const fw_node_data *data = fw_find_node(graph, node);
    return data ? data : &no_node;
}

const char *fw_graph_name(const fw_graph *graph) { return graph_or_none(graph)->name; }
fw_tensors fw_graph_inputs(const fw_graph *graph) { return LIST(fw_tensors, graph_or_none(graph)->inputs); }
fw_tensors fw_graph_outputs(const fw_graph *graph) { return LIST(fw_tensors, graph_or_none(graph)->outputs); }
fw_node fw_first_node(const fw_graph *graph) { return graph_or_none(graph)->first; }
fw_node fw_last_node(const fw_graph *graph) { return graph_or_none(graph)->last; }
size_t fw_node_id_limit(const fw_graph *graph) { return graph_or_none(graph)->nodes.count; }
size_t fw_tensor_id_limit(const fw_graph *graph) { return graph_or_none(graph)->tensors.count; }

static fw_node step(const fw_graph *graph, fw_node node, bool forward) {
    if (!node.id || node.id >= fw_node_id_limit(graph)) return (fw_node){0};
    do node = forward ? fw_node_at(graph, node)->next : fw_node_at(graph, node)->previous;
    while (node.id && !fw_find_node(graph, node));
    return node;
}

fw_node fw_next_node(const fw_graph *graph, fw_node node) { return step(graph, node, true); }
fw_node fw_previous_node(const fw_graph *graph, fw_node node) { return step(graph, node, false); }

fw_op fw_node_op(const fw_graph *graph, fw_node node) { return node_or_none(graph, node)->op; }
fw_attrs fw_node_attrs(const fw_graph *graph, fw_node node) { return LIST(fw_attrs, node_or_none(graph, node)->attrs); }

fw_tensors fw_node_inputs(const fw_graph *graph, fw_node node) {
    return LIST(fw_tensors, node_or_none(graph, node)->inputs);
}

fw_tensors fw_node_results(const fw_graph *graph, fw_node node) {
    return LIST(fw_tensors, node_or_none(graph, node)->results);
}

static fw_tensor item_or_none(fw_tensors list, size_t position) {
    return position < list.count ? list.items[position] : FW_NO_TENSOR;
}

fw_tensor fw_node_input(const fw_graph *graph, fw_node node, size_t position) {
    return item_or_none(fw_node_inputs(graph, node), position);
}

fw_tensor fw_node_result(const fw_graph *graph, fw_node node, size_t position) {
    return item_or_none(fw_node_results(graph, node), position);
}

fw_attr fw_node_attr(const fw_graph *graph, fw_node node, const char *name) {
    const fw_node_data *data = node_or_none(graph, node);
    int position = name ? fw_find_attr(fw_op_info_of(data->op), name) : -1;
    return position < 0 ? (fw_attr){name} : data->attrs.items[position];
}

fw_dims fw_node_ints(const fw_graph *graph, fw_node node, const char *name) {
    fw_attr attr = fw_node_attr(graph, node, name);
    return attr.kind == FW_ATTR_INTS ? (fw_dims){attr.as.integers, attr.count} : FW_NO_DIMS;
}

bool fw_node_chose(const fw_graph *graph, fw_node node, const char *name, const char *choice) {
    fw_attr attr = fw_node_attr(graph, node, name);
    return attr.kind == FW_ATTR_TEXT && choice && !strcmp(attr.as.text, choice);
}

const char *fw_tensor_name(const fw_graph *graph, fw_tensor tensor) { return tensor_or_none(graph, tensor)->name; }
fw_dtype fw_tensor_type(const fw_graph *graph, fw_tensor tensor) { return tensor_or_none(graph, tensor)->type.dtype; }
fw_node fw_tensor_producer(const fw_graph *graph, fw_tensor tensor) { return tensor_or_none(graph, tensor)->producer; }
bool fw_tensor_is_output(const fw_graph *graph, fw_tensor tensor) { return tensor_or_none(graph, tensor)->is_output; }

bool fw_tensor_is_by_value(const fw_graph *graph, fw_tensor tensor) {
    const fw_tensor_data *data = fw_find_tensor(graph, tensor);
    return data && data->kind == FW_TENSOR_SCALAR;
}

size_t fw_tensor_alignment(const fw_graph *graph, fw_tensor tensor) {
    const fw_tensor_data *data = fw_find_tensor(graph, tensor);
    return data ? data->alignment : 0;
}

fw_tensor fw_tensor_overwrites(const fw_graph *graph, fw_tensor tensor) {
    return tensor_or_none(graph, tensor)->overwrites;
}

fw_nodes fw_tensor_users(const fw_graph *graph, fw_tensor tensor) {
    return LIST(fw_nodes, tensor_or_none(graph, tensor)->users);
}

fw_dims fw_tensor_dims(const fw_graph *graph, fw_tensor tensor) {
    const fw_tensor_data *data = tensor_or_none(graph, tensor);
    return (fw_dims){data->type.dims, (size_t)data->type.rank};
}

fw_dims fw_tensor_strides(const fw_graph *graph, fw_tensor tensor) {
    const fw_tensor_data *data = tensor_or_none(graph, tensor);
    return (fw_dims){data->strides, (size_t)data->type.rank};
}

bool fw_tensor_is_literal(const fw_graph *graph, fw_tensor tensor, double *value) {
    const fw_tensor_data *data = tensor_or_none(graph, tensor);
    if (data->kind != FW_TENSOR_LITERAL) return false;
    if (value) *value = fw_convert(data->literal, data->type.dtype, FW_F64).real;
    return true;
}

fw_dim fw_element_count(fw_graph *graph, fw_tensor tensor) {
    fw_dim count = 1;
    fw_dims dims = fw_tensor_dims(graph, tensor);
    FW_EACH (dim, dims) count = fw_dim_mul(graph, count, *dim);
    return count;
}

int64_t fw_dim_least(const fw_graph *graph, fw_dim dim) {
    return graph && fw_size_is_valid(graph->sizes, dim) ? fw_size_least(graph->sizes, dim) : INT64_MIN;
}

int64_t fw_dim_most(const fw_graph *graph, fw_dim dim) {
    return graph && fw_size_is_valid(graph->sizes, dim) ? fw_size_most(graph->sizes, dim) : INT64_MAX;
}
