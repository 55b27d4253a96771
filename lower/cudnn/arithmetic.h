/* Pointwise operations in f32, with their operands brought into a form that the graph's engine takes. */
#ifndef FW_LOWER_CUDNN_ARITHMETIC_H
#define FW_LOWER_CUDNN_ARITHMETIC_H

#include "lower/cudnn/graph.h"

/* Writes whatever the operands need, and gives the dims of the operation's result. */
void fw_cudnn_prepare(fw_cudnn_graph *graph, fw_cudnn_operation *operation, fw_dim dims[FW_CUDNN_MAX_RANK]);
/* Prepares and writes the operation, with a virtual result. */
fw_cudnn_value fw_cudnn_compute(fw_cudnn_graph *graph, fw_cudnn_operation operation);
/* The value, or a copy of it, over the graph's whole space. */
fw_cudnn_value fw_cudnn_spread(fw_cudnn_graph *graph, fw_cudnn_value source);
/* Each element's index along an axis of the space, as i32. */
fw_cudnn_value fw_cudnn_count_along(fw_cudnn_graph *graph, int axis);
/* To 0..limit, for a number that is not NaN. */
fw_cudnn_value fw_cudnn_clamp(fw_cudnn_graph *graph, fw_cudnn_value number, fw_dim limit);

fw_cudnn_operation fw_cudnn_copy(fw_cudnn_value source);

#endif
