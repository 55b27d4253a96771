#include "runtime/cudnn/descriptor.h"

typedef struct {
    const fw_cudnn_api *api;
    cudnnBackendDescriptor_t descriptor;
} owned_descriptor;

static void destroy(void *resource) {
    const owned_descriptor *owned = resource;
    owned->api->cudnnBackendDestroyDescriptor(owned->descriptor);
}

fw_status fw_cudnn_create(const fw_cudnn_builder *builder, cudnnBackendDescriptorType_t type,
                          cudnnBackendDescriptor_t *out) {
    owned_descriptor *owned = FW_NEW(builder->arena, owned_descriptor, 1);
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendCreateDescriptor, type, out));
    *owned = (owned_descriptor){builder->api, *out};
    fw_arena_defer(builder->arena, destroy, owned);
    return FW_OK;
}

fw_status fw_cudnn_finalize(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor) {
    return FW_CUDNN_CALL(builder->api, cudnnBackendFinalize, descriptor);
}

fw_status fw_cudnn_put(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                       cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const void *element) {
    return FW_CUDNN_CALL(builder->api, cudnnBackendSetAttribute, descriptor, name, type, 1, element);
}

fw_status fw_cudnn_put_descriptor(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                                  cudnnBackendAttributeName_t name, cudnnBackendDescriptor_t other) {
    return other ? fw_cudnn_put(builder, descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, (const void *)&other) : FW_OK;
}

fw_status fw_cudnn_put_handle(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                              cudnnBackendAttributeName_t name) {
    if (!builder->handle) return FW_OK;
    return fw_cudnn_put(builder, descriptor, name, CUDNN_TYPE_HANDLE, (const void *)&builder->handle);
}

fw_status fw_cudnn_get(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                       cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void *element) {
    int64_t count = 0;
    return FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, descriptor, name, type, 1, &count, element);
}

/* cuDNN fills descriptors that the caller has made. */
fw_status fw_cudnn_get_descriptors(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                                   cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type, int64_t room,
                                   fw_cudnn_descriptors *out) {
    out->items = FW_NEW(builder->arena, cudnnBackendDescriptor_t, room);
    for (int64_t i = 0; i < room; i++) FW_TRY(fw_cudnn_create(builder, type, &out->items[i]));
    int64_t filled = 0;
    if (room)
        FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                             room, &filled, (void *)out->items));
    out->count = (size_t)(filled < room ? filled : room);
    return FW_OK;
}
