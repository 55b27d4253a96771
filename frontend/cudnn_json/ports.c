#include "frontend/cudnn_json/ports.h"

#include "frontend/cudnn_json/arithmetic.h"

#include <string.h>

fw_type fw_type_in(const fw_dumped_node *node, fw_tensor tensor) {
    return tensor.id ? *fw_type_of(node->graph, tensor) : (fw_type){0};
}

const char *fw_shape_text(const fw_dumped_node *node, fw_type type) {
    return fw_size_list_text(node->dump->reading.arena, node->graph->sizes, type.dims, (size_t)type.rank);
}

bool fw_expect_port_rank(fw_dumped_node *node, const char *port, fw_tensor tensor, int least, int most) {
    int rank = fw_type_in(node, tensor).rank;
    if (rank < least || rank > most)
        fw_complain(&node->inputs, port, "%s has rank %d, but needs %s%d", port, rank,
                    least == most  ? ""
                    : rank < least ? "at least "
                                   : "at most ",
                    rank < least ? least : most);
    return !fw_has_failed(&node->keys);
}

/* The numbering under "index" has changed twice, so the tensor's type decides. */
static fw_tensor make_literal(fw_graph *graph, fw_dumped_tensor *tensor, json_t *variant) {
    fw_record scalar = fw_open_record(&tensor->keys, "pass_by_value", variant, tensor->keys.label);
    const char *key = fw_required(&scalar, "value");
    fw_dtype type = tensor->type.dtype;
    if (fw_is_float(type))
        return fw_real(graph, fw_convert((fw_scalar){.real = fw_real_field(&scalar, key, 0)}, FW_F64, type).real);
    return fw_integer(graph, fw_integer_field(&scalar, key, fw_lowest(type).integer, fw_highest(type).integer, 0));
}

void fw_place_in_memory(fw_graph *graph, const fw_dumped_tensor *tensor, fw_tensor value) {
    fw_set_strides(graph, value, (fw_dims){tensor->strides, (size_t)tensor->type.rank});
    fw_set_alignment(graph, value, tensor->alignment);
}

static fw_tensor make_input(fw_graph *graph, fw_dumped_tensor *tensor) {
    json_t *variant = fw_field(&tensor->keys, "pass_by_value");
    if (variant) return make_literal(graph, tensor, variant);
    const fw_type *type = &tensor->type;
    fw_tensor input = tensor->is_by_value
                          ? fw_scalar_input(graph, tensor->name, type->dtype)
                          : fw_input(graph, tensor->name, type->dtype, (fw_dims){type->dims, (size_t)type->rank});
    if (!tensor->is_by_value) fw_place_in_memory(graph, tensor, input);
    if (tensor->has_uid) fw_set_uid(graph, input, tensor->uid);
    return input;
}

fw_tensor fw_buffer_of(fw_dumped_node *node, fw_dumped_tensor *tensor) {
    if (tensor->value.id || fw_has_failed(&node->keys)) return tensor->value;
    fw_build_for(&tensor->keys);
    tensor->value = make_input(node->graph, tensor);
    fw_label_build_error(&tensor->keys);
    fw_build_for(&node->keys);
    return tensor->value;
}

static bool is_fresh(const fw_dumped_node *node, fw_tensor value) {
    const fw_tensor_data *data = fw_tensor_at(node->graph, value);
    return value.id >= node->first_id && data->producer.id && !data->users.count;
}

void fw_fill_buffer(fw_dumped_node *node, fw_dumped_tensor *tensor, fw_tensor value) {
    if (fw_has_failed(&node->keys)) return;
    fw_graph *graph = node->graph;
    fw_type computed = fw_type_in(node, value);
    if (tensor->type.rank && !fw_dims_equal(&tensor->type, &computed))
        fw_complain(&node->keys, "outputs", "%s is declared %s, but the node gives %s", tensor->keys.label,
                    fw_shape_text(node, tensor->type), fw_shape_text(node, computed));
    if (tensor->stride_count && tensor->stride_count != computed.rank)
        fw_complain(&tensor->keys, "stride", "it has %d dims but %d strides", computed.rank, tensor->stride_count);
    if (tensor->type.dtype) computed.dtype = tensor->type.dtype;
    tensor->type = computed;

    if (!is_fresh(node, value)) value = fw_cast(graph, value);
    tensor->value = fw_as(graph, fw_saturated(graph, value, computed.dtype), computed.dtype);
    fw_set_name(graph, tensor->value, tensor->name);
    if (tensor->has_uid) fw_set_uid(graph, tensor->value, tensor->uid);
    if (!tensor->is_virtual) fw_output(graph, tensor->value, NULL);
}

static void expect_plain(const fw_record *ports, const char *port, fw_dumped_tensor *tensor) {
    if (tensor->offsets) fw_complain(ports, port, "%s is ragged, which port %s cannot be", tensor->keys.label, port);
    if (tensor->reordering && !tensor->is_virtual)
        fw_complain(ports, port,
                    "%s is reordered as %s; the only reordering that Fusewright reads is F8_128x4, on block scales",
                    tensor->keys.label, fw_text_field(&tensor->keys, "reordering_type", ""));
}

fw_tensor fw_read_optional_port(fw_dumped_node *node, const char *port) {
    fw_dumped_tensor *tensor = fw_input_on(node, port);
    if (!tensor) return FW_NO_TENSOR;
    expect_plain(&node->inputs, port, tensor);
    return fw_buffer_of(node, tensor);
}

fw_tensor fw_read_port(fw_dumped_node *node, const char *port) {
    return fw_read_optional_port(node, fw_required(&node->inputs, port));
}

void fw_write_port(fw_dumped_node *node, const char *port, fw_tensor value) {
    fw_dumped_tensor *tensor = fw_output_on(node, fw_required(&node->outputs, port));
    if (!tensor) return;
    expect_plain(&node->outputs, port, tensor);
    fw_fill_buffer(node, tensor, value);
}

fw_tensor fw_in_type_of_port(fw_dumped_node *node, fw_tensor result, const char *port) {
    fw_dtype type = fw_declared_type(node, port).dtype;
    if (!type || !result.id) return result;
    if (!is_fresh(node, result)) result = fw_cast(node->graph, result);
    return fw_as(node->graph, fw_saturated(node->graph, result, type), type);
}

bool fw_wants_port(fw_dumped_node *node, const char *port) {
    const fw_dumped_tensor *tensor = fw_output_on(node, port);
    return tensor && (!tensor->is_virtual || tensor->readers);
}

void fw_write_results(fw_dumped_node *node, fw_op op, fw_tensors operands, fw_attrs attrs, const char *const *ports) {
    size_t count = fw_arity_of(fw_op_info_of(op)->results).required;
    for (size_t i = count; ports[i]; i++)
        if (fw_wants_port(node, ports[i])) count = i + 1;
    fw_tensors results = fw_apply_many(node->graph, op, operands, attrs, count);
    for (size_t i = 0; i < count; i++)
        if (!i || fw_output_on(node, ports[i])) fw_write_port(node, ports[i], results.items[i]);
}

fw_type fw_declared_type(fw_dumped_node *node, const char *port) {
    const fw_dumped_tensor *tensor = fw_output_on(node, fw_required(&node->outputs, port));
    return tensor ? tensor->type : (fw_type){0};
}

fw_dumped_tensor *fw_output_shaped_by_keys(fw_dumped_node *node, const char *port) {
    fw_dumped_tensor *tensor = fw_output_on(node, fw_required(&node->outputs, port));
    fw_dumped_tensor fallback = {0};
    fw_read_shape(&node->keys, &fallback);
    if (!tensor) return NULL;
    if (!tensor->type.rank) {
        fallback.type.dtype = tensor->type.dtype;
        tensor->type = fallback.type;
    }
    if (!tensor->stride_count && fallback.stride_count) {
        memcpy(tensor->strides, fallback.strides, sizeof tensor->strides);
        tensor->stride_count = fallback.stride_count;
    }
    if (!tensor->type.rank) fw_complain(&node->keys, "dim", "neither it nor its output has a dim");
    return fw_has_failed(&node->keys) ? NULL : tensor;
}
