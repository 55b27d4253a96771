/* How the products' operands and attributes are read, by their type rules, evaluators and lowerings alike. */
#ifndef FW_IR_PRODUCT_H
#define FW_IR_PRODUCT_H

#include "ir/composite.h"

enum {
    FW_SCALE_BLOCK_UNIT = 128, /* a block of K is whole steps of a kernel in every type */
    FW_FIRST_SPATIAL_AXIS = 2,
    FW_MOST_SPATIAL_AXES = 3
};

bool fw_has_scales(const fw_graph *graph, fw_node product);
/* Whether the node may round f32 operands to TF32. */
bool fw_allows_tf32(const fw_graph *graph, fw_node product);
/* Whether it is a grouped matmul whose groups lie along K. */
bool fw_groups_depth(const fw_graph *graph, fw_node product);

static inline bool fw_is_convolution(fw_op op) {
    return op == FW_OP_CONVOLUTION || op == FW_OP_CONVOLUTION_BACKWARD_DATA || op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT;
}

/* A convolution in any direction, by the dims of the forward one: y[n,k,p] sums x[n,c,p * stride + r * dilation -
 * before] * w[k,c,r] over the taps r and the channels c of k's group. */
typedef struct {
    fw_type x, w, y;
    int axes; /* spatial ones */
    fw_dim groups;
    bool flips; /* w's taps run backward */
    fw_window windows[FW_MOST_SPATIAL_AXES];
} fw_convolution;

fw_convolution fw_convolution_of(const fw_graph *graph, fw_node node);

/* Whether it is a strided data gradient whose spatial axes divide into the stride's phases, each with every stride-th
 * tap. */
bool fw_has_phases(const fw_sizes *sizes, const fw_graph *graph, fw_node node);

/* How many products each element of the result sums, at most. `sizes` is or extends the graph's. */
fw_dim fw_product_depth(fw_sizes *sizes, const fw_graph *graph, fw_node product);
/* The multiplications of the whole node. */
fw_dim fw_product_work(const fw_graph *graph, fw_node product);

#endif
