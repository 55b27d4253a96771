/* The ops that work on windows or blocks of the last axes: pooling and block scaling. */
#include "base/integer.h"
#include "frontend/cudnn_json/export_ops.h"
#include "ir/product.h"

enum { LEAST_POOLING_RANK = 4, LEAST_BLOCK_AXES = 2 };

void fw_put_windows(json_t *keys, const fw_window *windows, int count) {
    json_t *strides = fw_json_put_array(keys, "stride");
    json_t *before = fw_json_put_array(keys, "pre_padding");
    json_t *after = fw_json_put_array(keys, "post_padding");
    for (int i = 0; i < count; i++) {
        fw_json_put_integer(strides, NULL, windows[i].stride);
        fw_json_put_integer(before, NULL, windows[i].before);
        fw_json_put_integer(after, NULL, windows[i].after);
    }
}

/* Pooling */

static const char *pooling_obstacle(const fw_exporter *self, fw_node node, int rank) {
    const fw_graph *graph = self->graph;
    fw_tensor indices = fw_named_result(graph, node, "indices");
    if (fw_tensor_users(graph, indices).count || fw_tensor_is_output(graph, indices))
        return "cuDNN's indices are not positions in the image";
    if (rank > FW_FIRST_SPATIAL_AXIS + FW_MOST_SPATIAL_AXES) return "the format pools [N,C,..] on at most 3 axes";
    for (size_t i = 0; i < fw_node_ints(graph, node, "window").count; i++)
        if (fw_window_of(graph, node, i).dilation != 1) return "the format's pooling has no dilation";
    if (fw_working_type(graph, node) == FW_F64) return "the format's pooling states no compute type, so it has no f64";
    if (fw_node_op(graph, node) == FW_OP_AVG_POOL) return fw_rounding_obstacle(self, node);
    fw_dtype type = fw_tensor_type(graph, fw_node_input(graph, node, 0));
    if (!fw_is_float(type)) return "cuDNN pools only floats";
    return fw_conversion_obstacle(self, type, fw_tensor_type(graph, fw_node_result(graph, node, 0)));
}

/* The format pools every axis after the channels, so those that the node leaves get windows of one element. */
static void put_pooling_windows(const fw_graph *graph, fw_node node, json_t *keys, int axes) {
    int first = axes - (int)fw_node_ints(graph, node, "window").count;
    fw_window windows[FW_MOST_SPATIAL_AXES];
    json_t *sizes = fw_json_put_array(keys, "window");
    for (int i = 0; i < axes; i++) {
        windows[i] = i < first ? (fw_window){.size = 1, .stride = 1} : fw_window_of(graph, node, (size_t)(i - first));
        fw_json_put_integer(sizes, NULL, windows[i].size);
    }
    fw_put_windows(keys, windows, axes);
}

const char *fw_export_pool(fw_exporter *self, fw_node node) {
    const fw_graph *graph = self->graph;
    fw_tensor operand = fw_node_input(graph, node, 0);
    fw_tensor result = fw_node_result(graph, node, 0);
    int rank = (int)fw_greater(fw_greater(LEAST_POOLING_RANK, fw_type_of(graph, operand)->rank),
                               FW_FIRST_SPATIAL_AXIS + (int64_t)fw_node_ints(graph, node, "window").count);
    const char *obstacle = pooling_obstacle(self, node, rank);
    if (obstacle) return obstacle;

    bool is_max = fw_node_op(graph, node) == FW_OP_MAX_POOL;
    bool includes_padding = fw_node_attr(graph, node, "include_padding").as.flag;
    fw_draft_node *pool = fw_draft_begin(self->draft, "RESAMPLE", FW_NO_TYPE);
    fw_json_put_text(pool->keys, "resample_mode",
                     is_max             ? "MAXPOOL"
                     : includes_padding ? "AVGPOOL_INCLUDE_PADDING"
                                        : "AVGPOOL_EXCLUDE_PADDING");
    fw_json_put_text(pool->keys, "padding_mode", is_max ? "NEG_INF_PAD" : "ZERO_PAD");
    fw_json_put_flag(pool->keys, "generate_index", false);
    put_pooling_windows(graph, node, pool->keys, rank - FW_FIRST_SPATIAL_AXIS);
    bool is_real = fw_is_float(fw_tensor_type(graph, operand));
    fw_draft_tensor *x = fw_export_at_rank(self, operand, rank, is_real ? FW_NO_TYPE : FW_F32);
    fw_draft_input(self->draft, pool, "X", x);
    fw_type y = fw_at_rank(*fw_type_of(graph, result), rank);
    if (is_max) y.dtype = x->type.dtype;
    fw_export_give(self, result, fw_draft_output(self->draft, pool, "Y", y, x));
    return NULL;
}

/* Block scaling */

/* A block's extent along every axis of x at that rank. */
static fw_type block_of(const fw_graph *graph, fw_node node, int rank) {
    fw_dims given = fw_node_ints(graph, node, "block");
    fw_type block = {0};
    FW_EACH (extent, given) block.dims[block.rank++] = *extent;
    return fw_at_rank(block, rank);
}

static const char *blocking_obstacle(const fw_graph *graph, fw_node node) {
    const fw_type *x = fw_type_of(graph, fw_node_input(graph, node, 0));
    fw_type block = block_of(graph, node, x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        if (x->dims[axis] % block.dims[axis]) return "the format has no partial blocks";
    return NULL;
}

const char *fw_export_block_quantize(fw_exporter *self, fw_node node) {
    const fw_graph *graph = self->graph;
    fw_tensor y = fw_named_result(graph, node, "y");
    fw_tensor scale = fw_named_result(graph, node, "scale");
    const char *obstacle = blocking_obstacle(graph, node);
    if (obstacle) return obstacle;
    int rank = fw_export_rank(self, node);
    fw_type block = block_of(graph, node, rank);
    int axis = rank - 1;
    while (axis && block.dims[axis] == 1) axis--;
    if (block.dims[axis] != fw_count_of(block)) return "the format quantizes blocks along one axis";
    if (!fw_is_float(fw_tensor_type(graph, y))) return "cuDNN quantizes only to FP8 and FP4";
    if (fw_tensor_type(graph, scale) != FW_F32 && !fw_node_chose(graph, node, "rounding", "up"))
        return "cuDNN rounds scales up";

    fw_draft_node *quantize = fw_draft_begin(self->draft, "BLOCK_SCALE_QUANTIZE", fw_working_type(graph, node));
    fw_json_put_integer(quantize->keys, "block_size", block.dims[axis]);
    fw_json_put_integer(quantize->keys, "axis", axis);
    fw_draft_tensor *x = fw_export_at_rank(self, fw_node_input(graph, node, 0), rank, FW_NO_TYPE);
    fw_draft_input(self->draft, quantize, "X", x);
    fw_export_output(self, quantize, "Y", y, x->type, x);
    fw_export_output(self, quantize, "scale", scale, fw_at_rank(*fw_type_of(graph, scale), rank), x);
    return NULL;
}

const char *fw_export_block_dequantize(fw_exporter *self, fw_node node) {
    const fw_graph *graph = self->graph;
    if (fw_named_operand(graph, node, "zero_point").id) return "the format has no zero point";
    const char *obstacle = blocking_obstacle(graph, node);
    if (!obstacle) obstacle = fw_rounding_obstacle(self, node);
    if (obstacle) return obstacle;

    int rank = fw_export_rank(self, node);
    fw_type block =
        block_of(graph, node, (int)fw_greater(LEAST_BLOCK_AXES, (int64_t)fw_node_ints(graph, node, "block").count));
    fw_draft_node *dequantize = fw_draft_begin(self->draft, "BLOCK_SCALE_DEQUANTIZE", fw_working_type(graph, node));
    fw_draft_put_list(dequantize->keys, "block_size", block.dims, block.rank);
    fw_json_put_flag(dequantize->keys, "is_negative_scale", false);
    fw_draft_tensor *x = fw_export_at_rank(self, fw_named_operand(graph, node, "x"), rank, FW_NO_TYPE);
    fw_draft_input(self->draft, dequantize, "X", x);
    fw_draft_input(self->draft, dequantize, "scale",
                   fw_export_at_rank(self, fw_named_operand(graph, node, "scale"), rank, FW_NO_TYPE));
    fw_export_output(self, dequantize, "Y", fw_node_result(graph, node, 0), x->type, x)->stays_virtual = true;
    return NULL;
}
