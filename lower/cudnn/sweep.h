/* Pointwise work and reductions over one space, alone or around an anchor. A family checks it, gives each of its
 * accesses a layout, and has it written. */
#ifndef FW_LOWER_CUDNN_SWEEP_H
#define FW_LOWER_CUDNN_SWEEP_H

#include "lower/cudnn/fusion.h"

/* Whether the body has any. */
bool fw_cudnn_has_sweep(const fw_cudnn_fusion *fusion);
/* The anchor's first result, or else what is stored or reduced first. */
fw_tensor fw_cudnn_space_of(const fw_cudnn_fusion *fusion);
/* That it all lies in that space, is not too much for a kernel, and comes out as docs/numerics.md asks. */
FW_MUST_USE fw_status fw_cudnn_check_sweep(const fw_cudnn_fusion *fusion);
/* The last of those three, which is all that a region needs. It is in numerics.c. */
FW_MUST_USE fw_status fw_cudnn_check_numerics(const fw_cudnn_fusion *fusion);

typedef struct {
    fw_tensor tensor; /* that is loaded or stored */
    fw_cudnn_view *view;
} fw_cudnn_access;

typedef FW_VEC(fw_cudnn_access) fw_cudnn_accesses;

/* What it stores, then the tensors and indices that it loads. */
fw_cudnn_accesses fw_cudnn_accesses_of(const fw_cudnn_fusion *fusion);
/* Once the accesses have their layouts: that cuDNN can count each index. */
FW_MUST_USE fw_status fw_cudnn_check_indices(const fw_cudnn_fusion *fusion);

/* Writes the tensor, and the pointwise work that leads to it, unless that has been done. */
fw_cudnn_value fw_cudnn_value_of(const fw_cudnn_fusion *fusion, fw_tensor tensor);
/* A tensor of one element as an f32 in memory. A side call computes it, unless it lies there already. */
fw_cudnn_value fw_cudnn_factor_in_memory(const fw_cudnn_fusion *fusion, fw_tensor tensor);
/* Where an anchor should put a result that fills the space, which it computes in `compute_type`. */
fw_cudnn_value fw_cudnn_begin_result(const fw_cudnn_fusion *fusion, fw_tensor result, fw_dtype compute_type);
/* Takes the tensor that fw_cudnn_begin_result gave, once the anchor has been written. */
void fw_cudnn_end_result(const fw_cudnn_fusion *fusion, fw_tensor result, fw_cudnn_value given);
/* Writes what is left. */
void fw_cudnn_write_sweep(const fw_cudnn_fusion *fusion);

#endif
