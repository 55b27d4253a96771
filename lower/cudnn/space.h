/* A sweep's space on its way to three axes, which is what cuDNN's products and its pointwise engine take. Axes join
 * where every access steps through them alike. */
#ifndef FW_LOWER_CUDNN_SPACE_H
#define FW_LOWER_CUDNN_SPACE_H

#include "lower/cudnn/sweep.h"

enum { FW_CUDNN_BATCH, FW_CUDNN_ROWS, FW_CUDNN_COLUMNS, FW_CUDNN_SPACE_RANK };

typedef struct {
    fw_dim dim;
    fw_dim *strides; /* by access; 0 where it does not move */
} fw_cudnn_axis;

typedef struct {
    const fw_cudnn_fusion *fusion;
    fw_sizes *sizes;
    fw_cudnn_accesses accesses;
    size_t first_swept; /* the accesses before it are a product's operands */
    int rank;
    fw_cudnn_axis axes[FW_MAX_RANK + FW_CUDNN_SPACE_RANK];
} fw_cudnn_space;

/* The space of the fusion's sweep. `operands` come first among its accesses, on their own last axes. */
fw_cudnn_space fw_cudnn_gather_space(const fw_cudnn_fusion *fusion, fw_cudnn_accesses operands);

void fw_cudnn_insert_axis(fw_cudnn_space *space, int position, fw_dim dim);
/* These take the outer of two neighbours. A merge happens only if it can, and within `longest`. */
void fw_cudnn_swap_axes(fw_cudnn_space *space, int outer);
void fw_cudnn_merge_axes(fw_cudnn_space *space, int outer, int64_t longest);
/* All but the innermost. */
void fw_cudnn_merge_outer_axes(fw_cudnn_space *space, int64_t longest);
void fw_cudnn_drop_unit_axes(fw_cudnn_space *space, int kept_at_end);
/* The first access of the sweep that does not step by one or stand still along the axis; NULL if none. */
const fw_cudnn_access *fw_cudnn_find_scattered(const fw_cudnn_space *space, int axis);

/* Makes the axes three, and those of the fusion's graph. The first `limited_axes` must fit a grid. */
FW_MUST_USE fw_status fw_cudnn_settle_space(fw_cudnn_space *space, int limited_axes);
/* Gives each access of the sweep its layout. */
FW_MUST_USE fw_status fw_cudnn_lay_out_sweep(const fw_cudnn_space *space);

#endif
