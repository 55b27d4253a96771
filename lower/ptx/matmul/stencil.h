/* The family for convolutions that are better done without tensor cores. The matmul family hands bodies to it. */
#ifndef FW_LOWER_PTX_MATMUL_STENCIL_H
#define FW_LOWER_PTX_MATMUL_STENCIL_H

#include "lower/ptx/family/family.h"

extern const fw_family fw_stencil_family;

/* Whether the task's chief is such a convolution. */
bool fw_may_be_stencil(const fw_task *task);

#endif
