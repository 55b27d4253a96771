/* cuDNN has no views, so they become the strides and offsets with which tensors are read and written. */
#ifndef FW_LOWER_CUDNN_VIEW_H
#define FW_LOWER_CUDNN_VIEW_H

#include "ir/graph.h"
#include "lower/cudnn/graph.h"

/* Elements of `source`, under the dims of the tensor that it stands for. */
typedef struct {
    const fw_graph *graph; /* the source's, which for what a region captures is the one around it */
    fw_tensor source;
    fw_dim strides[FW_MAX_RANK], offset;
    fw_cudnn_layout layout; /* on cuDNN's axes, once the call's are known */
} fw_cudnn_view;

fw_cudnn_view fw_cudnn_whole(const fw_graph *graph, fw_tensor tensor);
/* Turns a view of the node's operand into one of its result. False if strides cannot say that. */
bool fw_cudnn_apply_view(const fw_graph *graph, fw_node node, fw_cudnn_view *view);
/* The reverse, for a reshape or a transpose. */
bool fw_cudnn_undo_view(const fw_graph *graph, fw_node node, fw_cudnn_view *view);
/* Whether they step alike through the same elements. */
bool fw_cudnn_same_view(const fw_cudnn_view *a, const fw_cudnn_view *b, int rank);
/* These take the type of the tensor that it stands for. */
bool fw_cudnn_is_row_major(const fw_cudnn_view *view, const fw_type *type);
/* On the graph's last axes, with extent 1 wherever it does not move. */
fw_cudnn_layout fw_cudnn_broadcast_layout(const fw_cudnn_graph *graph, const fw_type *type, const fw_cudnn_view *view);

fw_dim fw_cudnn_byte_offset(const fw_cudnn_view *view);
/* Of the view's first element, up to FW_CUDNN_FULL_ALIGNMENT. */
int64_t fw_cudnn_alignment(const fw_cudnn_view *view);

#endif
