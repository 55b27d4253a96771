/* Making and reading cuDNN's descriptors. */
#ifndef FW_RUNTIME_CUDNN_DESCRIPTOR_H
#define FW_RUNTIME_CUDNN_DESCRIPTOR_H

#include "base/vec.h"
#include "runtime/cudnn/api.h"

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
FW_MUST_USE fw_status fw_cudnn_finalize(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor);

/* Each sets an attribute of one element. The last two do nothing where there is no descriptor or handle to give. */
FW_MUST_USE fw_status fw_cudnn_put(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                                   cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                   const void *element);
FW_MUST_USE fw_status fw_cudnn_put_descriptor(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name, cudnnBackendDescriptor_t other);
FW_MUST_USE fw_status fw_cudnn_put_handle(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                                          cudnnBackendAttributeName_t name);

/* Reads an attribute of one element. */
FW_MUST_USE fw_status fw_cudnn_get(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                                   cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void *element);
/* Reads an attribute of up to `room` descriptors of that type. */
FW_MUST_USE fw_status fw_cudnn_get_descriptors(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                                               cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                               int64_t room, fw_cudnn_descriptors *out);

#endif
