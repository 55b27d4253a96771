/* cuDNN's device properties: a GPU described in JSON, about which it can be asked on a machine that has none. */
#ifndef FW_RUNTIME_CUDNN_PROPERTIES_H
#define FW_RUNTIME_CUDNN_PROPERTIES_H

#include "base/text.h"
#include "runtime/cudnn/descriptor.h"
#include "runtime/device.h"

/* Each starts a builder that lives as `arena` does: the first for a real GPU, whose context it keeps current, and the
 * second for a described one. */
FW_MUST_USE fw_status fw_cudnn_builder_on(fw_arena *arena, const fw_cudnn_api *api, const fw_device *device,
                                          fw_cudnn_builder *out);
FW_MUST_USE fw_status fw_cudnn_builder_for(fw_arena *arena, const fw_cudnn_api *api, fw_bytes properties,
                                           fw_cudnn_builder *out);

/* The properties of the real GPU that the builder is on. */
FW_MUST_USE fw_status fw_cudnn_describe(const fw_cudnn_builder *builder, const char **json);

#endif
