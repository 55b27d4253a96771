#include "lower/cudnn/view.h"

#include "base/integer.h"

#include <assert.h>
#include <limits.h>
#include <string.h>

static int bits_of(const fw_cudnn_view *view) { return fw_dtype_bits(fw_tensor_type(view->graph, view->source)); }

fw_cudnn_view fw_cudnn_whole(const fw_graph *graph, fw_tensor tensor) {
    fw_cudnn_view view = {graph, tensor};
    memcpy(view.strides, fw_tensor_at(graph, tensor)->strides, sizeof view.strides);
    return view;
}

/* Carves the dims of `to` out of the contiguous runs of `from`, innermost first. False if one would span two runs. */
static bool reshape_strides(fw_sizes *sizes, const fw_type *from, const fw_type *to, fw_dim *strides) {
    fw_dim old[FW_MAX_RANK], run = 1, stride = 1;
    memcpy(old, strides, sizeof old);
    int next = from->rank - 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        fw_dim dim = to->dims[axis];
        while (dim != 1 && (run == 1 || fw_size_mod(sizes, run, dim) != 0)) {
            while (next >= 0 && from->dims[next] == 1) next--;
            if (next < 0 || (run != 1 && old[next] != fw_size_mul(sizes, stride, run))) return false;
            if (run == 1) stride = old[next];
            run = fw_size_mul(sizes, run, from->dims[next--]);
        }
        strides[axis] = stride;
        run = fw_size_div(sizes, run, dim);
        stride = fw_size_mul(sizes, stride, dim);
    }
    return true;
}

bool fw_cudnn_apply_view(const fw_graph *graph, fw_node node, fw_cudnn_view *view) {
    const fw_type *from = fw_type_of(graph, fw_node_input(graph, node, 0));
    const fw_type *to = fw_type_of(graph, fw_node_result(graph, node, 0));
    const fw_cudnn_view old = *view;
    switch (fw_node_op(graph, node)) {
    case FW_OP_CAST: return true;
    case FW_OP_RESHAPE: return reshape_strides(graph->sizes, from, to, view->strides);
    case FW_OP_TRANSPOSE:
        for (int i = 0; i < to->rank; i++) view->strides[i] = old.strides[fw_node_ints(graph, node, "order").items[i]];
        return true;
    case FW_OP_BROADCAST:
        for (int i = 0, axis = from->rank - to->rank; i < to->rank; i++, axis++)
            view->strides[i] = axis < 0 || from->dims[axis] == 1 ? 0 : old.strides[axis];
        return true;
    case FW_OP_SLICE: {
        fw_dim *stride = &view->strides[fw_node_attr(graph, node, "axis").as.integer];
        view->offset =
            fw_size_mul_add(graph->sizes, fw_node_attr(graph, node, "start").as.integer, *stride, old.offset);
        *stride = fw_size_mul(graph->sizes, *stride, fw_node_attr(graph, node, "step").as.integer);
        return view->offset != FW_NO_SIZE && *stride != FW_NO_SIZE &&
               (bits_of(view) >= CHAR_BIT || fw_size_divisor(graph->sizes, view->offset) % 2 == 0);
    }
    default: return false;
    }
}

bool fw_cudnn_undo_view(const fw_graph *graph, fw_node node, fw_cudnn_view *view) {
    const fw_type *from = fw_type_of(graph, fw_node_result(graph, node, 0));
    if (fw_node_op(graph, node) == FW_OP_RESHAPE)
        return reshape_strides(graph->sizes, from, fw_type_of(graph, fw_node_input(graph, node, 0)), view->strides);
    const fw_cudnn_view old = *view;
    for (int i = 0; i < from->rank; i++) view->strides[fw_node_ints(graph, node, "order").items[i]] = old.strides[i];
    return true;
}

bool fw_cudnn_same_view(const fw_cudnn_view *a, const fw_cudnn_view *b, int rank) {
    return a->source.id == b->source.id && a->offset == b->offset &&
           !memcmp(a->strides, b->strides, (size_t)rank * sizeof *a->strides);
}

bool fw_cudnn_is_row_major(const fw_cudnn_view *view, const fw_type *type) {
    fw_dim strides[FW_MAX_RANK];
    fw_row_major_strides(view->graph->sizes, type, strides);
    for (int axis = 0; axis < type->rank; axis++)
        if (type->dims[axis] != 1 && view->strides[axis] != strides[axis]) return false;
    return true;
}

fw_cudnn_layout fw_cudnn_broadcast_layout(const fw_cudnn_graph *graph, const fw_type *type, const fw_cudnn_view *view) {
    fw_cudnn_layout layout = {0};
    fw_dim packed = 1;
    assert(type->rank >= 0 && type->rank <= graph->rank && graph->rank <= FW_CUDNN_MAX_RANK);
    for (int i = graph->rank - 1, axis = type->rank - 1; i >= 0; i--, axis--) {
        bool moves = axis >= 0 && type->dims[axis] != 1 && view->strides[axis] != 0;
        layout.dims[i] = moves ? type->dims[axis] : 1;
        layout.strides[i] = moves ? view->strides[axis] : packed;
        packed = fw_size_mul(graph->sizes, layout.dims[i], layout.strides[i]);
    }
    return layout;
}

fw_dim fw_cudnn_byte_offset(const fw_cudnn_view *view) {
    int bits = bits_of(view);
    return bits < CHAR_BIT ? fw_size_div(view->graph->sizes, view->offset, CHAR_BIT / bits)
                           : fw_size_mul(view->graph->sizes, view->offset, bits / CHAR_BIT);
}

int64_t fw_cudnn_alignment(const fw_cudnn_view *view) {
    int64_t declared = fw_gcd((int64_t)fw_tensor_at(view->graph, view->source)->alignment, FW_CUDNN_FULL_ALIGNMENT);
    return fw_gcd(declared, fw_size_divisor(view->graph->sizes, fw_cudnn_byte_offset(view)));
}
