/* What each kind of product sums: which elements of its two operands meet in each element of its result.  */
#ifndef FW_LOWER_PTX_MATMUL_CONTRACTION_H
#define FW_LOWER_PTX_MATMUL_CONTRACTION_H

#include "ir/product.h"
#include "lower/ptx/expression/expression.h"

typedef enum { FW_UNGROUPED, FW_GROUPED_ROWS, FW_GROUPED_DEPTH } fw_group_axis;

/* The sum runs along K. An operand may also have slabs: a convolution's taps, which the sum walks too, or the matrices
 * of a grouped matmul, of which each row takes one. */
typedef struct {
    fw_graph *body;
    fw_sizes *sizes;
    fw_node node;
    fw_dim k, slabs;
    int shifts; /* the slabs that one step takes */
    fw_group_axis grouping;
    bool is_phased; /* a strided data gradient, in which each result meets only the taps of its place modulo the stride
                     */
    unsigned own_axes[2]; /* of the result: its rows, which follow the first operand, and its columns */
    int inner_axis;       /* of the result, along which its elements are best kept together */
} fw_contraction;

/* A step of the kernel takes `step` of K. Taps become slabs if their channels nearly fill whole steps, and never if
 * `step` is 0. */
fw_contraction fw_contraction_of(fw_graph *body, fw_sizes *sizes, fw_node node, int step);
/* The most slabs that a sum walks, those that one element's does, and their mean. */
static inline fw_dim fw_walked_slabs(const fw_contraction *sum) {
    return sum->grouping ? 1 : fw_size_div(sum->sizes, sum->slabs, sum->shifts);
}
fw_dim fw_slabs_at(const fw_contraction *sum, const fw_subscript *result);
double fw_mean_slabs(const fw_contraction *sum);

/* A window's first tap takes `places`, every `step`th from `first`. The last lies within a step before `last`, which
 * counts from the axis's last element. Other taps lie up to `reach` further. */
typedef struct {
    fw_dim places, last;
    int64_t step, first, reach;
} fw_slide;

typedef struct {
    int axes; /* 0 if no window slides over the operand */
    fw_slide along[FW_MOST_SPATIAL_AXES];
    bool runs_along_depth; /* the sum runs over its places, rather than over its taps */
} fw_sliding;

typedef struct {
    fw_tensor tensor;
    fw_subscript index;
    fw_dim is_present; /* else it is padding, which is zero */
    fw_sliding sliding;
} fw_factor;

/* The element of operand 0 or 1 in one term of the result's element at `result`. */
fw_factor fw_factor_at(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth, fw_dim slab);
/* The scale of that element. Its tensor is empty if it has none. */
fw_factor fw_scale_at(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth, fw_dim slab);

/* The digits of a number, least significant first. The last whose extent is not 1 takes what is left. */
void fw_deal_out(fw_sizes *sizes, fw_dim number, const fw_dim *extents, int count, fw_dim *digits);

#endif
