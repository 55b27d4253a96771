#include "frontend/cudnn_json/layout.h"

#include "passes/decompose/decomposition.h"

#include <assert.h>
#include <string.h>

fw_axis_order fw_row_major_order(int rank) {
    fw_axis_order order = {rank};
    for (int axis = 0; axis < rank; axis++) order.axes[axis] = axis;
    return order;
}

static fw_axis_order with_innermost(int rank, int innermost) {
    fw_axis_order order = fw_row_major_order(rank);
    if (rank < 2) return order;
    for (int axis = innermost; axis < rank - 1; axis++) order.axes[axis] = axis + 1;
    order.axes[rank - 1] = innermost;
    return order;
}

fw_axis_order fw_column_major_order(int rank) { return with_innermost(rank, rank - 2); }
fw_axis_order fw_channels_last_order(int rank) { return with_innermost(rank, FW_CHANNEL_AXIS); }

/* Of axes with equal strides the frontend takes the first for the inner one. */
fw_axis_order fw_memory_order(const fw_dumped_tensor *tensor) {
    fw_axis_order order = {tensor->type.rank};
    for (int axis = 0; axis < order.rank; axis++) {
        int place = axis;
        for (; place && tensor->strides[order.axes[place - 1]] <= tensor->strides[axis]; place--)
            order.axes[place] = order.axes[place - 1];
        order.axes[place] = axis;
    }
    return order;
}

void fw_lay_out(fw_dumped_tensor *tensor, fw_axis_order order) {
    if (tensor->stride_count) return;
    if (order.rank != tensor->type.rank) order = fw_row_major_order(tensor->type.rank);
    assert(order.rank >= 0 && order.rank <= FW_MAX_RANK);
    fw_dim stride = 1;
    for (int i = order.rank - 1; i >= 0; i--) {
        tensor->strides[order.axes[i]] = stride;
        stride *= tensor->type.dims[order.axes[i]];
    }
    tensor->stride_count = order.rank;
}

void fw_lay_out_like(fw_dumped_tensor *tensor, const fw_dumped_tensor *model) {
    if (tensor->stride_count) return;
    fw_lay_out(tensor, fw_memory_order(model));
    if (model->stride_count && fw_dims_equal(&tensor->type, &model->type))
        memcpy(tensor->strides, model->strides, sizeof tensor->strides);
}

fw_tensor fw_permuted(fw_graph *graph, fw_tensor x, fw_axis_order order) {
    fw_axis_order unchanged = fw_row_major_order(order.rank);
    if (!memcmp(order.axes, unchanged.axes, (size_t)order.rank * sizeof(fw_dim))) return x;
    return fw_apply(graph, FW_OP_TRANSPOSE, FW_TENSORS(x),
                    FW_ATTRS(fw_ints_attr("order", (fw_dims){order.axes, (size_t)order.rank})));
}

fw_tensor fw_poured_into(fw_graph *graph, fw_tensor x, fw_type shape, fw_axis_order order) {
    fw_type ordered = {.rank = order.rank};
    fw_axis_order back = {order.rank};
    for (int i = 0; i < order.rank; i++) {
        ordered.dims[i] = shape.dims[order.axes[i]];
        back.axes[order.axes[i]] = i;
    }
    return fw_permuted(graph, fw_reshaped(graph, x, ordered), back);
}

/* A tensor's axes from the innermost, with unit ones left out and those that continue each other merged. */
typedef struct {
    size_t count;
    struct {
        int64_t extent, stride;
    } runs[FW_MAX_RANK];
} footprint;

static footprint footprint_of(const fw_dumped_tensor *tensor) {
    footprint memory = {0};
    fw_axis_order order = fw_memory_order(tensor);
    assert(order.rank >= 0 && order.rank <= FW_MAX_RANK);
    for (int i = order.rank - 1; i >= 0; i--) {
        int64_t extent = tensor->type.dims[order.axes[i]];
        int64_t stride = tensor->strides[order.axes[i]];
        if (extent == 1) continue;
        size_t last = memory.count - 1;
        bool continues = memory.count && stride % memory.runs[last].extent == 0 &&
                         stride / memory.runs[last].extent == memory.runs[last].stride;
        if (continues) {
            memory.runs[last].extent *= extent;
        } else {
            memory.runs[memory.count].extent = extent;
            memory.runs[memory.count++].stride = stride;
        }
    }
    return memory;
}

bool fw_cover_same_memory(const fw_dumped_tensor *a, const fw_dumped_tensor *b) {
    footprint first = footprint_of(a);
    footprint second = footprint_of(b);
    return first.count == second.count && !memcmp(first.runs, second.runs, sizeof first.runs);
}

bool fw_is_dense(const fw_dumped_tensor *tensor) {
    footprint memory = footprint_of(tensor);
    return !memory.count || (memory.count == 1 && memory.runs[0].stride == 1);
}

unsigned fw_long_axes(fw_type type) {
    unsigned mask = 0;
    for (int axis = 0; axis < type.rank; axis++) mask |= (unsigned)(type.dims[axis] != 1) << axis;
    return mask;
}
