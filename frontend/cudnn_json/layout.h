/* Strides: those that the frontend would infer, and views of a tensor in the order of its memory. */
#ifndef FW_FRONTEND_CUDNN_JSON_LAYOUT_H
#define FW_FRONTEND_CUDNN_JSON_LAYOUT_H

#include "frontend/cudnn_json/dump.h"

/* A tensor's axes, from the outermost in memory to the innermost. */
typedef struct {
    int rank;
    fw_dim axes[FW_MAX_RANK];
} fw_axis_order;

fw_axis_order fw_row_major_order(int rank);
/* With the last two axes swapped. */
fw_axis_order fw_column_major_order(int rank);
fw_axis_order fw_channels_last_order(int rank);
fw_axis_order fw_memory_order(const fw_dumped_tensor *tensor);

/* These two leave alone a tensor that has strides. */
void fw_lay_out(fw_dumped_tensor *tensor, fw_axis_order order);
/* With the model's strides if it has the same dims, and else in its order. */
void fw_lay_out_like(fw_dumped_tensor *tensor, const fw_dumped_tensor *model);

/* Axis i of the result is axis `order.axes[i]` of x. Adds no node if that changes nothing. */
fw_tensor fw_permuted(fw_graph *graph, fw_tensor x, fw_axis_order order);
/* The elements of x in row-major order, as a tensor of `shape` whose axes run through them in that order. */
fw_tensor fw_poured_into(fw_graph *graph, fw_tensor x, fw_type shape, fw_axis_order order);

/* Whether their elements, each taken in the order of its memory, have the same offsets. */
bool fw_cover_same_memory(const fw_dumped_tensor *a, const fw_dumped_tensor *b);
bool fw_is_dense(const fw_dumped_tensor *tensor);

/* A mask of the axes whose extent is not 1. */
unsigned fw_long_axes(fw_type type);

#define FW_ORDER(...) ((fw_axis_order){(int)FW_COUNT(((fw_dim[]){__VA_ARGS__})), {__VA_ARGS__}})

#endif
