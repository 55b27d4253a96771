/* RESHAPE, TRANSPOSE, SLICE and CONCATENATE. */
#include "frontend/cudnn_json/tags.h"

/* A view that the user gives no type takes its input's, and not the context's default. */
static void inherit_type(fw_dumped_tensor *y, const fw_dumped_tensor *x) {
    if (!fw_field(&y->keys, "data_type")) y->type.dtype = x->type.dtype;
}

void fw_import_reshape(fw_dumped_node *node) {
    enum { VIEW_ONLY, LOGICAL };
    static const fw_spelling modes[] = {{"VIEW_ONLY", VIEW_ONLY}, {"LOGICAL", LOGICAL}, {NULL}};
    fw_graph *graph = node->graph;
    int mode = fw_word_field(&node->keys, "reshape_mode", modes, VIEW_ONLY);
    fw_tensor value = fw_read_port(node, "X");
    fw_dumped_tensor *y = fw_output_shaped_by_keys(node, "Y");
    if (!y || !fw_expect_port_rank(node, "X", value, 1, FW_MAX_RANK)) return;
    const fw_dumped_tensor *x = fw_input_on(node, "X");
    fw_lay_out(y, fw_channels_last_order(y->type.rank));
    if (mode == LOGICAL) {
        inherit_type(y, x);
        fw_write_port(node, "Y", fw_reshaped(graph, value, y->type));
        return;
    }
    value = fw_poured_into(graph, fw_permuted(graph, value, fw_memory_order(x)), y->type, fw_memory_order(y));
    if (!fw_cover_same_memory(x, y))
        fw_complain(&node->keys, NULL, "the strides of Y do not reach the same memory as those of X, as a view's must");
    fw_write_port(node, "Y", value);
}

void fw_import_transpose(fw_dumped_node *node) {
    fw_dims order = fw_list_field(&node->keys, fw_required(&node->keys, "permutation"), 0, FW_MAX_RANK - 1);
    fw_tensor value = fw_read_port(node, "X");
    fw_dumped_tensor *y = fw_output_on(node, fw_required(&node->outputs, "Y"));
    value = fw_apply(node->graph, FW_OP_TRANSPOSE, FW_TENSORS(value), FW_ATTRS(fw_ints_attr("order", order)));
    if (fw_has_failed(&node->keys)) return;
    const fw_dumped_tensor *x = fw_input_on(node, "X");
    for (size_t axis = 0; !y->stride_count && axis < order.count; axis++)
        y->strides[axis] = x->strides[order.items[axis]];
    if (!y->stride_count) y->stride_count = x->type.rank;
    inherit_type(y, x);
    fw_write_port(node, "Y", value);
}

void fw_import_slice(fw_dumped_node *node) {
    fw_graph *graph = node->graph;
    fw_record *keys = &node->keys;
    const json_t *ranges = fw_field(keys, fw_required(keys, "slices"));
    fw_dims steps = fw_list_field(keys, "slice_strides", 1, FW_MOST_COUNT);
    fw_tensor value = fw_read_port(node, "X");
    fw_dumped_tensor *y = fw_output_on(node, fw_required(&node->outputs, "Y"));
    size_t rank = (size_t)fw_type_in(node, value).rank;
    if (json_array_size(ranges) != rank)
        fw_complain(keys, "slices", "\"slices\" needs a pair for each of %zu axes", rank);
    if (fw_has_failed(keys)) return;
    const fw_dumped_tensor *x = fw_input_on(node, "X");
    for (size_t axis = 0; axis < rank; axis++) {
        fw_dims range = fw_list_within(keys, "slices", json_array_get(ranges, axis), 0, FW_MOST_EXTENT);
        if (range.count != 2 || range.items[0] >= range.items[1]) {
            fw_complain(keys, "slices", "the slice of axis %zu is not a start and a greater stop", axis);
            return;
        }
        fw_dim step = axis < steps.count ? steps.items[axis] : 1;
        if (!y->stride_count) y->strides[axis] = fw_dim_mul(graph, x->strides[axis], step);
        if (range.items[0] == 0 && range.items[1] == x->type.dims[axis] && step == 1) continue;
        value = fw_apply(graph, FW_OP_SLICE, FW_TENSORS(value),
                         FW_ATTRS(fw_int_attr("axis", (fw_dim)axis), fw_int_attr("start", range.items[0]),
                                  fw_int_attr("stop", range.items[1]), fw_int_attr("step", step)));
    }
    if (!y->stride_count) y->stride_count = x->type.rank;
    inherit_type(y, x);
    fw_write_port(node, "Y", value);
}

void fw_import_concatenate(fw_dumped_node *node) {
    fw_arena *arena = node->dump->reading.arena;
    int64_t axis = fw_integer_field(&node->keys, fw_required(&node->keys, "axis"), 0, FW_MAX_RANK - 1, 0);
    /* That input already lies inside the output, so copying it there changes nothing. */
    FW_IGNORE(&node->keys, "in_place_index");
    FW_VEC(fw_tensor) parts = {0};
    do FW_PUSH(arena, parts, fw_read_port(node, fw_format(arena, "%zu", parts.count)));
    while (parts.count < json_object_size(node->inputs.json));
    fw_write_results(node, FW_OP_CONCAT, (fw_tensors){parts.items, parts.count}, FW_ATTRS(fw_int_attr("axis", axis)),
                     FW_PORTS("Y"));
}
