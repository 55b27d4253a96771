#include "lower/cudnn/graph.h"

#include "base/dtype.h"

#include <math.h>
#include <string.h>

typedef fw_cudnn_value value;

fw_cudnn_graph fw_cudnn_new_graph(fw_arena *arena, fw_sizes *sizes) {
    return (fw_cudnn_graph){{arena, sizes, .text.arena = arena}, sizes};
}

void fw_cudnn_close(fw_cudnn_graph *graph) {
    fw_cudnn_begin(&graph->writer, FW_CUDNN_KIND(OPERATIONGRAPH));
    fw_cudnn_refer_to_all(&graph->writer, FW_CUDNN(ATTR, OPERATIONGRAPH_OPS), graph->operations.items,
                          graph->operations.count);
}

void fw_cudnn_make_image(fw_cudnn_graph *graph) {
    const fw_dim image[FW_CUDNN_MAX_RANK] = {graph->dims[0], graph->dims[2], graph->dims[1], 1};
    memcpy(graph->dims, image, sizeof image);
    graph->rank = FW_CUDNN_IMAGE_RANK;
    graph->is_channels_last = true;
}

int fw_cudnn_axis_at(const fw_cudnn_graph *graph, int position) {
    if (!graph->is_channels_last || !position) return position;
    return position == graph->rank - 1 ? 1 : position + 1;
}

fw_cudnn_layout fw_cudnn_packed(const fw_cudnn_graph *graph, const fw_dim *dims) {
    fw_cudnn_layout layout = {0};
    fw_dim stride = 1;
    for (int position = graph->rank - 1; position >= 0; position--) {
        int axis = fw_cudnn_axis_at(graph, position);
        layout.dims[axis] = dims[axis];
        layout.strides[axis] = stride;
        stride = fw_size_mul(graph->sizes, stride, dims[axis]);
    }
    return layout;
}

fw_cudnn_layout fw_cudnn_single(const fw_cudnn_graph *graph) {
    return fw_cudnn_packed(graph, (const fw_dim[FW_CUDNN_MAX_RANK]){1, 1, 1, 1, 1});
}

bool fw_cudnn_same_dims(const fw_cudnn_graph *graph, const fw_dim *a, const fw_dim *b) {
    return !memcmp(a, b, (size_t)graph->rank * sizeof *a);
}

/* Tensors */

static value begin_tensor(fw_cudnn_graph *graph, fw_dtype type, fw_cudnn_layout layout, int64_t alignment) {
    fw_cudnn_writer *writer = &graph->writer;
    value tensor = {fw_cudnn_begin(writer, FW_CUDNN_KIND(TENSOR)), type};
    memcpy(tensor.dims, layout.dims, sizeof tensor.dims);
    fw_cudnn_set_integer(writer, FW_CUDNN(ATTR, TENSOR_UNIQUE_ID), tensor.id);
    fw_cudnn_set_type(writer, FW_CUDNN(ATTR, TENSOR_DATA_TYPE), type);
    fw_cudnn_set_integers(writer, FW_CUDNN(ATTR, TENSOR_DIMENSIONS), layout.dims, (size_t)graph->rank);
    fw_cudnn_set_integers(writer, FW_CUDNN(ATTR, TENSOR_STRIDES), layout.strides, (size_t)graph->rank);
    fw_cudnn_set_integer(writer, FW_CUDNN(ATTR, TENSOR_BYTE_ALIGNMENT), alignment);
    return tensor;
}

value fw_cudnn_in_memory(fw_cudnn_graph *graph, fw_cudnn_place place, fw_cudnn_layout layout) {
    value tensor = begin_tensor(graph, place.type, layout, place.alignment);
    if (place.ragged_offsets)
        fw_cudnn_refer(&graph->writer, FW_CUDNN(ATTR, TENSOR_RAGGED_OFFSET_DESC), place.ragged_offsets);
    fw_cudnn_bind_buffer(&graph->writer, place.buffer, place.label);
    fw_dim columns = layout.dims[fw_cudnn_axis_at(graph, graph->rank - 1)];
    fw_dim pitch = layout.strides[fw_cudnn_axis_at(graph, graph->rank - 2)];
    tensor.has_gapped_column = fw_size_least(graph->sizes, columns) <= 1 && pitch != columns;
    return tensor;
}

value fw_cudnn_virtual_as(fw_cudnn_graph *graph, fw_dtype type, fw_cudnn_layout layout) {
    value tensor = begin_tensor(graph, type, layout, FW_CUDNN_FULL_ALIGNMENT);
    fw_cudnn_set_flag(&graph->writer, FW_CUDNN(ATTR, TENSOR_IS_VIRTUAL));
    tensor.is_virtual = true;
    return tensor;
}

value fw_cudnn_virtual(fw_cudnn_graph *graph, fw_dtype type, const fw_dim *dims) {
    return fw_cudnn_virtual_as(graph, type, fw_cudnn_packed(graph, dims));
}

static value begin_by_value(fw_cudnn_graph *graph, fw_dtype type) {
    value tensor = begin_tensor(graph, type, fw_cudnn_single(graph), FW_CUDNN_FULL_ALIGNMENT);
    fw_cudnn_set_flag(&graph->writer, FW_CUDNN(ATTR, TENSOR_IS_BY_VALUE));
    return tensor;
}

value fw_cudnn_literal(fw_cudnn_graph *graph, double number) {
    float rounded = (float)fw_convert((fw_scalar){.real = number}, FW_F64, FW_F32).real;
    value *known = fw_map_insert(graph->writer.arena, &graph->literals, &rounded, sizeof rounded, sizeof *known);
    if (!known->id) {
        *known = begin_by_value(graph, FW_F32);
        known->is_number = !isnan(rounded);
        fw_cudnn_bind_real(&graph->writer, rounded);
    }
    return *known;
}

value fw_cudnn_size(fw_cudnn_graph *graph, fw_dtype type, fw_dim size) {
    value tensor = begin_by_value(graph, type);
    tensor.is_number = true;
    fw_cudnn_bind_size(&graph->writer, size, type);
    return tensor;
}

value fw_cudnn_scalar(fw_cudnn_graph *graph, fw_dtype type, fw_cudnn_place place) {
    value tensor = begin_by_value(graph, type);
    fw_cudnn_bind_scalar(&graph->writer, place.buffer, place.type, type, place.label);
    return tensor;
}

/* Operations */

void fw_cudnn_add_operation(fw_cudnn_graph *graph, fw_cudnn_constant kind, const fw_cudnn_port *ports, size_t count) {
    FW_PUSH(graph->writer.arena, graph->operations, fw_cudnn_begin(&graph->writer, kind));
    for (size_t i = 0; i < count; i++)
        if (ports[i].target) fw_cudnn_refer(&graph->writer, ports[i].attribute, ports[i].target);
}

fw_cudnn_operation fw_cudnn_index(value shape, int axis) {
    return (fw_cudnn_operation){FW_CUDNN(POINTWISE, GEN_INDEX), {shape}, FW_CUDNN(ATTR, POINTWISE_AXIS), axis};
}

static fw_cudnn_id write_mode(fw_cudnn_writer *writer, const fw_cudnn_operation *operation, fw_dtype precision) {
    fw_cudnn_id mode = fw_cudnn_begin(writer, FW_CUDNN_KIND(POINTWISE));
    fw_cudnn_set_enum(writer, FW_CUDNN(ATTR, POINTWISE_MODE), CUDNN_TYPE_POINTWISE_MODE, operation->mode);
    fw_cudnn_set_type(writer, FW_CUDNN(ATTR, POINTWISE_MATH_PREC), precision);
    if (operation->parameter.value == CUDNN_ATTR_POINTWISE_AXIS)
        fw_cudnn_set_integer(writer, operation->parameter, (fw_dim)operation->parameter_value);
    else if (operation->parameter.name)
        fw_cudnn_set_real(writer, operation->parameter, FW_F64, operation->parameter_value);
    return mode;
}

value fw_cudnn_pointwise(fw_cudnn_graph *graph, fw_cudnn_operation operation, fw_dtype precision, value result) {
    const value *in = operation.operands;
    fw_cudnn_id mode = write_mode(&graph->writer, &operation, precision);
    const fw_cudnn_port forward[] = {FW_CUDNN_PORT(POINTWISE_PW_DESCRIPTOR, mode),
                                     FW_CUDNN_PORT(POINTWISE_XDESC, in[0].id), FW_CUDNN_PORT(POINTWISE_BDESC, in[1].id),
                                     FW_CUDNN_PORT(POINTWISE_TDESC, in[2].id),
                                     FW_CUDNN_PORT(POINTWISE_YDESC, result.id)};
    const fw_cudnn_port gradient[FW_COUNT(forward)] = {
        FW_CUDNN_PORT(POINTWISE_PW_DESCRIPTOR, mode), FW_CUDNN_PORT(POINTWISE_DYDESC, in[0].id),
        FW_CUDNN_PORT(POINTWISE_XDESC, in[1].id), FW_CUDNN_PORT(POINTWISE_DXDESC, result.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_POINTWISE), operation.is_gradient ? gradient : forward,
                           FW_COUNT(forward));
    result.follows_anchor = in[0].follows_anchor || in[1].follows_anchor || in[2].follows_anchor;
    result.is_truth = operation.gives_truth;
    return result;
}

value fw_cudnn_reduce(fw_cudnn_graph *graph, fw_cudnn_constant how, value x, value result) {
    fw_cudnn_writer *writer = &graph->writer;
    fw_cudnn_id settings = fw_cudnn_begin(writer, FW_CUDNN_KIND(REDUCTION));
    fw_cudnn_set_enum(writer, FW_CUDNN(ATTR, REDUCTION_OPERATOR), CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how);
    fw_cudnn_set_type(writer, FW_CUDNN(ATTR, REDUCTION_COMP_TYPE), FW_F32);
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(REDUCTION_DESC, settings), FW_CUDNN_PORT(REDUCTION_XDESC, x.id),
                                   FW_CUDNN_PORT(REDUCTION_YDESC, result.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_REDUCTION), ports, FW_COUNT(ports));
    return result;
}

value fw_cudnn_multiply(fw_cudnn_graph *graph, fw_cudnn_matmul product, value result) {
    fw_cudnn_id settings = fw_cudnn_begin(&graph->writer, FW_CUDNN_KIND(MATMUL));
    fw_cudnn_set_type(&graph->writer, FW_CUDNN(ATTR, MATMUL_COMP_TYPE), product.compute_type);
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(MATMUL_DESC, settings),
                                   FW_CUDNN_PORT(MATMUL_ADESC, product.a.id),
                                   FW_CUDNN_PORT(MATMUL_BDESC, product.b.id),
                                   FW_CUDNN_PORT(MATMUL_CDESC, result.id),
                                   FW_CUDNN_PORT(MATMUL_GEMM_M_OVERRIDE_DESC, product.rows.id),
                                   FW_CUDNN_PORT(MATMUL_GEMM_N_OVERRIDE_DESC, product.columns.id),
                                   FW_CUDNN_PORT(MATMUL_GEMM_K_OVERRIDE_DESC, product.depth.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_MATMUL), ports, FW_COUNT(ports));
    result.follows_anchor = true;
    return result;
}
