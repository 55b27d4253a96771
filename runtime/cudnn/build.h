/* From a script and the values of its sizes to a cuDNN execution plan. */
#ifndef FW_RUNTIME_CUDNN_BUILD_H
#define FW_RUNTIME_CUDNN_BUILD_H

#include "runtime/cudnn/offers.h"
#include "runtime/cudnn/replay.h"

typedef struct {
    cudnnBackendDescriptor_t descriptor;
    size_t workspace_size;
} fw_cudnn_plan;

/* The compiled kernels that one call's plans share. A zeroed one is empty. Free `arena` after the last of the plans. */
typedef struct {
    fw_arena *arena;
    cudnnBackendDescriptor_t descriptor;
} fw_cudnn_kernel_cache;

/* This compiles a kernel, which can fail for a configuration that cuDNN itself offered. `kernel_cache` may be NULL. */
FW_MUST_USE fw_status fw_cudnn_make_plan(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t configuration,
                                         cudnnBackendDescriptor_t kernel_cache, fw_cudnn_plan *out);

/* The plan of the first configuration that the script admits and that builds. */
FW_MUST_USE fw_status fw_cudnn_build(const fw_cudnn_builder *builder, const fw_cudnn_script *script,
                                     const int64_t *sizes, fw_cudnn_kernel_cache *kernels, fw_cudnn_plan *out);

#endif
