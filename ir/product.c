#include "ir/product.h"

bool fw_has_scales(const fw_graph *graph, fw_node product) {
    return fw_named_operand(graph, product, "a_scale").id || fw_named_operand(graph, product, "b_scale").id;
}

bool fw_allows_tf32(const fw_graph *graph, fw_node product) {
    return fw_node_chose(graph, product, "precision", "tf32");
}

bool fw_groups_depth(const fw_graph *graph, fw_node product) {
    return fw_node_op(graph, product) == FW_OP_GROUPED_MATMUL &&
           fw_type_of(graph, fw_node_input(graph, product, 1))->rank == 2;
}

/* The tensor of that name or its gradient, whichever the node has, as an operand or as its result. */
static fw_type type_in_role(const fw_graph *graph, fw_node node, const char *name, const char *gradient) {
    fw_tensor tensor = fw_named_operand(graph, node, name);
    if (!tensor.id) tensor = fw_named_operand(graph, node, gradient);
    return *fw_type_of(graph, tensor.id ? tensor : fw_node_result(graph, node, 0));
}

fw_convolution fw_convolution_of(const fw_graph *graph, fw_node node) {
    fw_convolution c = {type_in_role(graph, node, "x", "dx"), type_in_role(graph, node, "w", "dw"),
                        type_in_role(graph, node, "y", "dy"), .groups = fw_node_attr(graph, node, "groups").as.integer,
                        .flips = fw_node_attr(graph, node, "flip").as.flag};
    c.axes = c.x.rank - FW_FIRST_SPATIAL_AXIS;
    for (int i = 0; i < c.axes; i++) {
        c.windows[i] = fw_window_of(graph, node, (size_t)i);
        c.windows[i].size = c.w.dims[FW_FIRST_SPATIAL_AXIS + i];
    }
    return c;
}

bool fw_has_phases(const fw_sizes *sizes, const fw_graph *graph, fw_node node) {
    if (fw_node_op(graph, node) != FW_OP_CONVOLUTION_BACKWARD_DATA) return false;
    const fw_convolution c = fw_convolution_of(graph, node);
    bool is_strided = false;
    for (int i = 0; i < c.axes; i++) {
        const fw_window *window = &c.windows[i];
        if (window->stride == 1) continue;
        if (window->dilation != 1 || fw_size_divisor(sizes, c.x.dims[FW_FIRST_SPATIAL_AXIS + i]) % window->stride)
            return false;
        is_strided = true;
    }
    return is_strided;
}

static fw_dim count_from(fw_sizes *sizes, const fw_type *type, int first_axis) {
    return fw_size_product(sizes, type->dims + first_axis, (size_t)(type->rank - first_axis));
}

fw_dim fw_product_depth(fw_sizes *sizes, const fw_graph *graph, fw_node product) {
    fw_op op = fw_node_op(graph, product);
    const fw_type *first = fw_type_of(graph, fw_node_input(graph, product, 0));
    if (!fw_is_convolution(op)) return first->dims[first->rank - 1];
    const fw_convolution c = fw_convolution_of(graph, product);
    if (op == FW_OP_CONVOLUTION) return count_from(sizes, &c.w, 1);
    if (op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT)
        return fw_size_mul(sizes, c.y.dims[0], count_from(sizes, &c.y, FW_FIRST_SPATIAL_AXIS));
    return fw_size_mul(sizes, fw_size_div(sizes, c.w.dims[0], c.groups),
                       count_from(sizes, &c.w, FW_FIRST_SPATIAL_AXIS));
}

fw_dim fw_product_work(const fw_graph *graph, fw_node product) {
    fw_sizes *sizes = graph->sizes;
    if (fw_is_convolution(fw_node_op(graph, product))) {
        const fw_convolution c = fw_convolution_of(graph, product);
        return fw_size_mul(sizes, count_from(sizes, &c.y, 0), count_from(sizes, &c.w, 1));
    }
    const fw_type *y = fw_type_of(graph, fw_node_result(graph, product, 0));
    return fw_size_mul(sizes, count_from(sizes, y, fw_groups_depth(graph, product)),
                       fw_product_depth(sizes, graph, product));
}
