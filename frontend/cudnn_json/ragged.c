#include "frontend/cudnn_json/ragged.h"

#include "base/integer.h"
#include "frontend/cudnn_json/tags.h"
#include "ir/attention.h"

#include <inttypes.h>

static const fw_axis_order heads_with_rows_swapped = {FW_ATTENTION_RANK, {0, 2, 1, 3}};
static const fw_axis_order batch_with_heads_swapped = {FW_ATTENTION_RANK, {1, 0, 2, 3}};

/* cuDNN ignores the stride of a ragged tensor's first axis. It is set so that the declared dims cover B * S rows. */
static bool settle_strides(fw_dumped_node *node, fw_dumped_tensor *tensor) {
    fw_graph *graph = node->graph;
    if (tensor->type.rank != FW_ATTENTION_RANK || !tensor->stride_count || !tensor->strides[FW_ROW_AXIS] ||
        tensor->reordering)
        fw_complain(&tensor->keys, "dim",
                    "a ragged tensor needs four dims, strides between its rows and no reordering");
    if (fw_has_failed(&node->keys)) return false;
    tensor->strides[FW_BATCH_AXIS] = fw_dim_mul(graph, tensor->type.dims[FW_ROW_AXIS], tensor->strides[FW_ROW_AXIS]);
    fw_tensor_data rows = {.type = tensor->type};
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++) rows.strides[axis] = tensor->strides[axis];
    if (!fw_has_distinct_elements(graph->sizes, &rows))
        fw_complain(&tensor->keys, "stride", "it is ragged, but with its strides one head's rows run into the next's");
    return !fw_has_failed(&node->keys);
}

static fw_packing own_packing(fw_dumped_node *node, fw_dumped_tensor *tensor) {
    fw_graph *graph = node->graph;
    if (!settle_strides(node, tensor)) return (fw_packing){0};
    fw_packing packing = {.sequences = tensor->type.dims[FW_BATCH_AXIS], .longest = tensor->type.dims[FW_ROW_AXIS]};
    fw_tensor offsets = fw_buffer_of(node, tensor->offsets);
    if (!fw_is_integer(fw_tensor_type(graph, offsets)) || fw_element_count(graph, offsets) != packing.sequences + 1)
        fw_complain(&tensor->keys, "ragged_offset_uid", "its offsets must be integers, one more than it has sequences");
    offsets = fw_reshaped(graph, offsets, FW_SHAPE(packing.sequences + 1));
    int64_t common = fw_gcd(tensor->offset_unit, tensor->strides[FW_ROW_AXIS]);
    int64_t factor = tensor->offset_unit / common;
    int64_t divisor = tensor->strides[FW_ROW_AXIS] / common;
    if (factor > 1) offsets = fw_as(graph, fw_mul(graph, offsets, fw_integer(graph, factor)), FW_I64);
    packing.offsets = divisor > 1 ? fw_floor_div(graph, offsets, fw_integer(graph, divisor)) : offsets;
    return packing;
}

fw_packing fw_packing_of(fw_dumped_node *node, const char *port) {
    fw_dumped_tensor *tensor = fw_input_on(node, port);
    return tensor && tensor->offsets ? own_packing(node, tensor) : (fw_packing){0};
}

/* [B,H,S,D] as [1,H,B*S,D], or the reverse: the same rows in `sequences` runs. */
static fw_tensor regrouped(fw_dumped_node *node, fw_tensor x, fw_dim sequences) {
    fw_graph *graph = node->graph;
    if (!x.id || !sequences) return FW_NO_TENSOR; /* after an error */
    const fw_dim *dims = fw_type_of(graph, x)->dims;
    if (dims[FW_BATCH_AXIS] == sequences) return x;
    fw_type shape = FW_SHAPE(sequences, dims[FW_BATCH_AXIS] * dims[FW_ROW_AXIS] / sequences, dims[FW_HEAD_AXIS],
                             dims[FW_FEATURE_AXIS]);
    fw_tensor by_row = fw_reshaped(graph, fw_permuted(graph, x, heads_with_rows_swapped), shape);
    return fw_permuted(graph, by_row, heads_with_rows_swapped);
}

/* [B,S]: the packed row of each position, or -1 past the start of the next sequence. */
static fw_tensor packed_rows(fw_graph *graph, fw_packing packing) {
    fw_type column = FW_SHAPE(packing.sequences, 1);
    fw_tensor starts = fw_reshaped(graph, fw_sliced(graph, packing.offsets, 0, 0, packing.sequences), column);
    fw_tensor ends = fw_reshaped(graph, fw_sliced(graph, packing.offsets, 0, 1, packing.sequences + 1), column);
    fw_tensor rows = fw_add(graph, starts, fw_positions_along(graph, 2, 1, packing.longest));
    fw_tensor is_inside = fw_lt(graph, rows, ends);
    return fw_select(graph, is_inside, rows, fw_integer(graph, -1));
}

static fw_tensor unpacked(fw_dumped_node *node, fw_tensor x, fw_packing packing) {
    fw_graph *graph = node->graph;
    fw_type shape = fw_type_in(node, x);
    x = fw_reshaped(graph, x, FW_SHAPE(shape.dims[FW_HEAD_AXIS], shape.dims[FW_ROW_AXIS], shape.dims[FW_FEATURE_AXIS]));
    fw_tensor rows = packed_rows(graph, packing);
    return fw_permuted(graph, fw_apply(graph, FW_OP_TAKE, FW_TENSORS(x, rows), FW_ATTRS(fw_int_attr("axis", 1))),
                       batch_with_heads_swapped);
}

static fw_tensor packed(fw_dumped_node *node, fw_tensor x, fw_packing packing) {
    fw_graph *graph = node->graph;
    x = regrouped(node, x, 1);
    fw_type column = FW_SHAPE(1, 1, packing.sequences * packing.longest, 1);
    fw_tensor rows = fw_reshaped(graph, packed_rows(graph, packing), column);
    return fw_apply(graph, FW_OP_SCATTER, FW_TENSORS(fw_zeros(graph, fw_type_in(node, x)), rows, x),
                    FW_ATTRS(fw_int_attr("axis", FW_ROW_AXIS)));
}

static bool fits(fw_dumped_node *node, const fw_dumped_tensor *tensor, fw_dim sequences, fw_dim longest) {
    if (tensor->type.dims[FW_BATCH_AXIS] != sequences || tensor->type.dims[FW_ROW_AXIS] != longest)
        fw_complain(&node->keys, NULL, "%s is %s, but needs %" PRId64 " sequences of %" PRId64 " rows",
                    tensor->keys.label, fw_shape_text(node, tensor->type), sequences, longest);
    return !fw_has_failed(&node->keys);
}

fw_tensor fw_read_sequences(fw_dumped_node *node, const char *port, fw_packing packing) {
    fw_dumped_tensor *tensor = fw_input_on(node, fw_required(&node->inputs, port));
    if (!tensor || (tensor->offsets && !settle_strides(node, tensor))) return FW_NO_TENSOR;
    fw_tensor x = tensor->offsets ? fw_buffer_of(node, tensor) : fw_read_port(node, port);
    if (!fw_expect_port_rank(node, port, x, FW_ATTENTION_RANK, FW_ATTENTION_RANK)) return FW_NO_TENSOR;
    if (!packing.offsets.id) {
        if (!tensor->offsets) return x;
        x = regrouped(node, x, 1);
        return unpacked(node, x, own_packing(node, tensor));
    }
    if (!fits(node, tensor, packing.sequences, packing.longest)) return FW_NO_TENSOR;
    return tensor->offsets ? regrouped(node, x, 1) : packed(node, x, packing);
}

void fw_write_sequences(fw_dumped_node *node, const char *port, fw_packing packing, fw_tensor result) {
    fw_dumped_tensor *tensor = fw_output_on(node, fw_required(&node->outputs, port));
    if (fw_has_failed(&node->keys)) return;
    if (!tensor->offsets && !packing.offsets.id) {
        fw_write_port(node, port, result);
        return;
    }
    result = fw_in_type_of_port(node, result, port);
    if (!tensor->offsets) {
        fw_write_port(node, port, unpacked(node, result, packing));
        return;
    }
    if (!settle_strides(node, tensor)) return;
    if (!packing.offsets.id) {
        fw_type shape = fw_type_in(node, result);
        if (!fits(node, tensor, shape.dims[FW_BATCH_AXIS], shape.dims[FW_ROW_AXIS])) return;
        packing = own_packing(node, tensor);
        result = packed(node, result, packing);
    }
    if (!fw_has_failed(&node->keys)) fw_fill_buffer(node, tensor, regrouped(node, result, packing.sequences));
}
