/* Facts that follow from a tensor's type and strides, and names for messages. */
#include "ir/graph.h"

#include <string.h>

bool fw_dims_equal(const fw_type *a, const fw_type *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(fw_dim));
}

bool fw_types_equal(const fw_type *a, const fw_type *b) { return a->dtype == b->dtype && fw_dims_equal(a, b); }

void fw_row_major_strides(fw_sizes *sizes, const fw_type *type, fw_dim *strides) {
    fw_dim stride = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        if (axis) stride = fw_size_mul(sizes, stride, type->dims[axis]);
    }
}

bool fw_is_row_major(fw_sizes *sizes, const fw_tensor_data *tensor) {
    fw_dim strides[FW_MAX_RANK];
    fw_row_major_strides(sizes, &tensor->type, strides);
    for (int axis = 0; axis < tensor->type.rank; axis++)
        if (strides[axis] != tensor->strides[axis] && tensor->type.dims[axis] != 1) return false;
    return true;
}

fw_dim fw_span(fw_sizes *sizes, const fw_tensor_data *tensor) {
    fw_dim span = 1;
    fw_dim has_elements = 1;
    /* From the last axis, so that a row-major tensor's partial sums have no more terms than its strides. */
    for (int axis = tensor->type.rank - 1; axis >= 0; axis--) {
        fw_dim dim = tensor->type.dims[axis];
        span = fw_size_mul_add(sizes, fw_size_sub(sizes, dim, 1), tensor->strides[axis], span);
        has_elements = fw_size_mul(sizes, has_elements, fw_size_at_least(sizes, dim, 1));
    }
    bool is_dense = span == fw_size_product(sizes, tensor->type.dims, (size_t)tensor->type.rank);
    return is_dense ? span : fw_size_mul(sizes, span, has_elements);
}

fw_dim fw_span_bytes(fw_sizes *sizes, const fw_tensor_data *tensor) {
    int bits = fw_dtype_bits(tensor->type.dtype);
    fw_dim span = fw_span(sizes, tensor);
    return bits < 8 ? fw_size_ceil_div(sizes, span, 8 / bits) : fw_size_mul(sizes, span, bits / 8);
}

const char *fw_type_text(fw_arena *arena, const fw_sizes *sizes, const fw_type *type) {
    return fw_format(arena, "%s%s", fw_dtype_name(type->dtype),
                     fw_size_list_text(arena, sizes, type->dims, (size_t)type->rank));
}

const char *fw_tensor_label(fw_arena *arena, const fw_graph *graph, fw_tensor tensor) {
    const fw_tensor_data *data = fw_tensor_at(graph, tensor);
    if (data->name) return fw_printable(arena, data->name);
    if (data->kind == FW_TENSOR_LITERAL) return "a literal";
    if (!data->producer.id) return "an input";
    return fw_format(arena, "the result of %s", fw_op_name(fw_node_at(graph, data->producer)->op));
}

const char *fw_node_label(fw_arena *arena, const fw_graph *graph, fw_node node) {
    const fw_node_data *data = fw_node_at(graph, node);
    const char *name = data->results.count ? fw_tensor_at(graph, data->results.items[0])->name : NULL;
    return name ? fw_format(arena, "%s = %s", fw_printable(arena, name), fw_op_name(data->op)) : fw_op_name(data->op);
}

unsigned fw_axes_mask(const fw_graph *graph, fw_node node) {
    unsigned mask = 0;
    fw_dims axes = fw_node_ints(graph, node, "axes");
    FW_EACH (axis, axes) mask |= 1U << *axis;
    return mask;
}

/* Whether the axes can be ordered so that each stride clears all the axes inside it. */
static bool has_nested_axes(fw_sizes *sizes, const fw_tensor_data *tensor, unsigned placed, fw_dim span) {
    bool is_whole = true;
    for (int axis = 0; axis < tensor->type.rank; axis++) {
        fw_dim dim = tensor->type.dims[axis];
        if (placed >> axis & 1 || fw_size_most(sizes, dim) <= 1) continue;
        is_whole = false;
        if (fw_size_at_least(sizes, tensor->strides[axis], span) != 1) continue;
        fw_dim wider = fw_size_mul_add(sizes, fw_size_sub(sizes, dim, 1), tensor->strides[axis], span);
        if (has_nested_axes(sizes, tensor, placed | 1U << axis, wider)) return true;
    }
    return is_whole;
}

bool fw_has_distinct_elements(fw_sizes *sizes, const fw_tensor_data *tensor) {
    return has_nested_axes(sizes, tensor, 0, 1);
}

bool fw_are_alike_inputs(const fw_graph *graph, fw_tensors tensors) {
    const fw_tensor_data *first = fw_tensor_at(graph, tensors.items[0]);
    FW_EACH (tensor, tensors) {
        const fw_tensor_data *data = fw_tensor_at(graph, *tensor);
        if (data->kind != FW_TENSOR_INPUT || data->type.dtype != first->type.dtype ||
            data->type.rank != first->type.rank)
            return false;
        for (int axis = 0; axis < data->type.rank; axis++)
            if (data->type.dims[axis] != first->type.dims[axis] || data->strides[axis] != first->strides[axis])
                return false;
    }
    return true;
}

/* A graph may not state strides that span too much, that are not proved to keep elements apart, or whose sign is
 * unproved, as that of N * (K - 1) is once it is multiplied out. */
bool fw_ordered_strides(const fw_graph *graph, fw_tensor tensor, const int *order, int pitch, fw_dim *strides) {
    fw_sizes *sizes = graph->sizes;
    fw_tensor_data data = *fw_tensor_at(graph, tensor);
    fw_dim stride = 1;
    bool is_positive = true;
    for (int i = data.type.rank - 1; i >= 0; i--, pitch = 1) {
        strides[order[i]] = data.strides[order[i]] = stride;
        is_positive &= fw_size_at_least(sizes, stride, 0) == 1;
        stride = fw_size_mul(
            sizes, fw_size_ceil_div(sizes, fw_size_mul(sizes, stride, data.type.dims[order[i]]), pitch), pitch);
    }
    return is_positive && fw_size_mul(sizes, fw_span(sizes, &data), sizeof(double)) != FW_NO_SIZE &&
           fw_has_distinct_elements(sizes, &data);
}
