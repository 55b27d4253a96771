/* What each kind of product sums: which elements of its two operands meet in each element of its result. Everything
 * that tells matmul, grouped matmul and convolution apart as arithmetic is here. */
#ifndef FW_LOWER_PTX_MATMUL_CONTRACTION_H
#define FW_LOWER_PTX_MATMUL_CONTRACTION_H

#include "lower/ptx/expression/expression.h"

typedef enum { FW_UNGROUPED, FW_GROUPED_ROWS, FW_GROUPED_DEPTH } fw_grouping;

/* The sum runs along K. An operand may also have slabs: a convolution's taps, which the sum walks too, or the matrices
 * of a grouped matmul, of which each row takes one. */
typedef struct {
    fw_graph *body;
    fw_sizes *sizes;
    fw_node node;
    fw_dim k, slabs;
    fw_grouping grouping;
    unsigned own_axes[2]; /* of the result: its rows, which follow the first operand, and its columns */
    int inner_axis;       /* of the result, along which its elements are best kept together */
} fw_contraction;

/* A step of the kernel takes `step` of K. Taps become slabs if their channels nearly fill whole steps. */
fw_contraction fw_contraction_of(fw_graph *body, fw_sizes *sizes, fw_node node, int step);
static inline fw_dim fw_walked_slabs(const fw_contraction *sum) { return sum->grouping ? 1 : sum->slabs; }

typedef struct {
    fw_tensor tensor;
    fw_subscript index;
    fw_dim is_present; /* else it is padding, which is zero */
} fw_factor;

/* The element of operand 0 or 1 in one term of the result's element at `result`. */
fw_factor fw_factor_at(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth, fw_dim slab);
/* The scale of that element. Its tensor is empty if it has none. */
fw_factor fw_scale_at(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth, fw_dim slab);

#endif
