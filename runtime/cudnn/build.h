/* From a script and the values of its sizes to a cuDNN execution plan. */
#ifndef FW_RUNTIME_CUDNN_BUILD_H
#define FW_RUNTIME_CUDNN_BUILD_H

#include "runtime/cudnn/api.h"
#include "runtime/cudnn/script.h"

typedef struct {
    fw_arena *arena; /* owns every descriptor that is made */
    const fw_cudnn_api *api;
    /* One of the two. Device properties let cuDNN choose and compile engines for a GPU that is not there. */
    cudnnHandle_t handle;
    cudnnBackendDescriptor_t device_properties;
} fw_cudnn_builder;

typedef FW_VEC(cudnnBackendDescriptor_t) fw_cudnn_descriptors;

FW_MUST_USE fw_status fw_cudnn_create(const fw_cudnn_builder *builder, cudnnBackendDescriptorType_t type,
                                      cudnnBackendDescriptor_t *out);

/* Replays the script, and lists the engine configurations that it admits: heuristic A's, then the fallback's. Fails if
 * there are none. */
FW_MUST_USE fw_status fw_cudnn_find_configurations(const fw_cudnn_builder *builder, const fw_cudnn_script *script,
                                                   const int64_t *sizes, fw_cudnn_descriptors *out);

typedef struct {
    cudnnBackendDescriptor_t descriptor;
    size_t workspace_size;
} fw_cudnn_plan;

/* This compiles a kernel, which can fail for a configuration that cuDNN itself offered. */
FW_MUST_USE fw_status fw_cudnn_try_configuration(const fw_cudnn_builder *builder,
                                                 cudnnBackendDescriptor_t configuration, fw_cudnn_plan *out);
/* The plan of the first configuration that builds. */
FW_MUST_USE fw_status fw_cudnn_build(const fw_cudnn_builder *builder, const fw_cudnn_script *script,
                                     const int64_t *sizes, fw_cudnn_plan *out);

#endif
