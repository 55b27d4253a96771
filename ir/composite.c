#include "ir/composite.h"

#include "base/integer.h"

#include <float.h>
#include <math.h>

fw_tensor fw_named_operand(const fw_graph *graph, fw_node node, const char *name) {
    int position = fw_find_port(fw_op_info_of(fw_node_op(graph, node))->operands, name);
    return position < 0 ? FW_NO_TENSOR : fw_node_input(graph, node, (size_t)position);
}

fw_tensor fw_named_result(const fw_graph *graph, fw_node node, const char *name) {
    int position = fw_find_port(fw_op_info_of(fw_node_op(graph, node))->results, name);
    return position < 0 ? FW_NO_TENSOR : fw_node_result(graph, node, (size_t)position);
}

fw_dtype fw_statistic_type(fw_dtype type) { return type == FW_F64 ? FW_F64 : FW_F32; }

fw_dtype fw_working_type(const fw_graph *graph, fw_node node) {
    fw_tensors results = fw_node_results(graph, node);
    for (size_t i = 0; i < results.count; i++)
        if (fw_tensor_type(graph, results.items[i]) == FW_F64) return FW_F64;
    return fw_statistic_type(fw_tensor_type(graph, fw_node_input(graph, node, 0)));
}

fw_type fw_with_unit_axes(fw_type type, unsigned mask) {
    for (int axis = 0; axis < type.rank; axis++)
        if (mask >> axis & 1) type.dims[axis] = 1;
    return type;
}

fw_norm fw_norm_of(const fw_graph *graph, fw_node node) {
    unsigned all = (1U << fw_type_of(graph, fw_named_operand(graph, node, "x"))->rank) - 1;
    fw_norm norm = {.centers = true, .by_channel = true, .axes = all & ~(1U << FW_CHANNEL_AXIS)};
    unsigned spatial = norm.axes & ~1U;
    switch (fw_node_op(graph, node)) {
    case FW_OP_LAYER_NORM:
    case FW_OP_LAYER_NORM_BACKWARD: return (fw_norm){.centers = true, .axes = fw_axes_mask(graph, node)};
    case FW_OP_RMS_NORM:
    case FW_OP_RMS_NORM_BACKWARD: return (fw_norm){.axes = fw_axes_mask(graph, node)};
    case FW_OP_GROUP_NORM:
    case FW_OP_GROUP_NORM_BACKWARD:
        norm.groups = fw_node_attr(graph, node, "groups").as.integer;
        norm.axes = spatial;
        return norm;
    case FW_OP_INSTANCE_NORM:
    case FW_OP_INSTANCE_NORM_BACKWARD: norm.axes = spatial; return norm;
    default: return norm;
    }
}

double fw_default_epsilon(const fw_graph *graph, fw_node node) {
    if (fw_node_op(graph, node) != FW_OP_RMS_NORM) return 1e-5;
    return fw_tensor_type(graph, fw_named_operand(graph, node, "x")) == FW_F64 ? DBL_EPSILON : FLT_EPSILON;
}

static int64_t entry_or(const fw_graph *graph, fw_node node, const char *name, size_t position, int64_t otherwise) {
    fw_dims list = fw_node_ints(graph, node, name);
    return position < list.count ? list.items[position] : otherwise;
}

fw_window fw_window_of(const fw_graph *graph, fw_node node, size_t position) {
    fw_window window = {.size = entry_or(graph, node, "window", position, 1)};
    window.stride =
        entry_or(graph, node, "stride", position, fw_op_has(fw_node_op(graph, node), FW_PRODUCT) ? 1 : window.size);
    window.before = entry_or(graph, node, "padding", position, 0);
    window.after = entry_or(graph, node, "padding_after", position, window.before);
    window.dilation = entry_or(graph, node, "dilation", position, 1);
    return window;
}

fw_quantization fw_quantization_of(const fw_graph *graph, fw_node node) {
    fw_dtype element = fw_tensor_type(graph, fw_named_result(graph, node, "y"));
    fw_dtype scale = fw_tensor_type(graph, fw_named_result(graph, node, "scale"));
    double least_positive = fw_decode(scale, 1).real;
    return (fw_quantization){
        .largest_element =
            fw_is_float(element) ? fw_float_format_of(element).largest : (double)fw_highest(element).integer,
        .least_scale = fmax(least_positive, FLT_MIN), /* so that its reciprocal is finite */
        .largest_scale = fw_float_format_of(scale).largest,
        .rounds_up = scale != FW_F32 && fw_node_chose(graph, node, "rounding", "up"),
    };
}

int fw_uniform_bits(fw_dtype type) {
    if (!fw_is_float(type)) return FW_RANDOM_FRACTION_BITS;
    return (int)fw_lesser(fw_float_format_of(type).mantissa_bits + 1, FW_RANDOM_FRACTION_BITS);
}
