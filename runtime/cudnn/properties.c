#include "runtime/cudnn/properties.h"

#include <dlfcn.h>
#include <stdlib.h>

static void destroy_handle(void *resource) {
    const fw_cudnn_builder *builder = resource;
    builder->api->cudnnDestroy(builder->handle);
}

fw_status fw_cudnn_builder_on(fw_arena *arena, const fw_cudnn_api *api, const fw_device *device,
                              fw_cudnn_builder *out) {
    FW_TRY(fw_device_enter_for(arena, device));
    fw_cudnn_builder *owner = FW_COPY(arena, fw_cudnn_builder, &((fw_cudnn_builder){arena, api}), 1);
    FW_TRY(FW_CUDNN_CALL(api, cudnnCreate, &owner->handle));
    fw_arena_defer(arena, destroy_handle, owner);
    *out = *owner;
    return FW_OK;
}

/* Engines that compile at run time hide themselves unless a driver is loaded, although choosing among them never calls
 * it. So where there is none, the toolkit's stub is loaded under its name. Should that be missing too, asking about
 * such engines fails and says so. */
static void load_some_driver(fw_arena *arena) {
    if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) return;
    const char *const toolkits[] = {secure_getenv("CUDA_HOME"), "/usr/local/cuda"};
    for (size_t i = 0; i < FW_COUNT(toolkits); i++)
        if (toolkits[i] && dlopen(fw_format(arena, "%s/lib64/stubs/libcuda.so", toolkits[i]), RTLD_NOW | RTLD_LOCAL))
            return;
}

fw_status fw_cudnn_builder_for(fw_arena *arena, const fw_cudnn_api *api, fw_bytes properties, fw_cudnn_builder *out) {
    load_some_driver(arena);
    *out = (fw_cudnn_builder){arena, api};
    FW_TRY(fw_cudnn_create(out, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &out->device_properties));
    fw_status status =
        FW_CUDNN_CALL(api, cudnnBackendSetAttribute, out->device_properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                      CUDNN_TYPE_CHAR, (int64_t)properties.size, properties.data);
    if (!status) status = fw_cudnn_finalize(out, out->device_properties);
    if (!fw_cudnn_is_lasting(status)) return status;
    return FW_FAIL(FW_INVALID, "cuDNN does not take the device properties: %s", fw_keep_message(arena, status));
}

fw_status fw_cudnn_describe(const fw_cudnn_builder *builder, const char **json) {
    cudnnBackendDescriptor_t properties = NULL;
    int64_t length = 0;
    FW_TRY(fw_cudnn_create(builder, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties));
    FW_TRY(fw_cudnn_put_handle(builder, properties, CUDNN_ATTR_DEVICEPROP_HANDLE));
    FW_TRY(fw_cudnn_finalize(builder, properties));
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                         CUDNN_TYPE_CHAR, 0, &length, NULL));
    char *text = FW_NEW(builder->arena, char, length + 1);
    *json = text;
    return FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                         CUDNN_TYPE_CHAR, length, &length, text);
}
