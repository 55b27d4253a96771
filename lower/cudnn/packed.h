/* Layouts for the engines that take only tensors without gaps, all in one order of axes. */
#ifndef FW_LOWER_CUDNN_PACKED_H
#define FW_LOWER_CUDNN_PACKED_H

#include "lower/cudnn/sweep.h"

/* Which of cuDNN's axes each axis of the IR becomes. Those that share one are joined, and one that none becomes is 1.
 */
typedef struct {
    int rank; /* cuDNN's */
    int to[FW_MAX_RANK];
} fw_cudnn_folding;

/* [N,C,..] of at least two spatial axes, for a type whose last `spatial_axes` are spatial. */
fw_cudnn_folding fw_cudnn_as_images(const fw_type *type, int spatial_axes);
/* Gives the graph its rank and its space, which has the dims of `type`. */
void fw_cudnn_fold_space(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding, const fw_type *type);
/* Makes the graph's order channels last if those of the tensors that are in memory all lie so. The list ends with an
 * empty handle. */
void fw_cudnn_choose_order(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding, const fw_tensor *tensors);

/* An operand or a result of the anchor, which has the space's rank and is expected to be packed in memory. */
fw_cudnn_value fw_cudnn_packed_tensor(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding, fw_tensor tensor);
/* Gives each access of the sweep its layout, and expects it to be packed. */
void fw_cudnn_pack_sweep(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding);
/* A tensor that is expected to lie row-major in memory as `type`, under other dims of as many elements. None if it is
 * absent, or a result that is not stored. */
fw_cudnn_value fw_cudnn_flat_tensor(const fw_cudnn_fusion *fusion, fw_tensor tensor, fw_dtype type, const fw_dim *dims);

#endif
