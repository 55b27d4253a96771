/* Replaying a script's rows into cuDNN. */
#ifndef FW_RUNTIME_CUDNN_REPLAY_H
#define FW_RUNTIME_CUDNN_REPLAY_H

#include "runtime/cudnn/descriptor.h"
#include "runtime/cudnn/script.h"

/* Only a graph of dynamic shapes can use a kernel cache, and fewer engines take one. */
typedef enum { FW_CUDNN_FIXED_SHAPES, FW_CUDNN_DYNAMIC_SHAPES } fw_cudnn_shapes;

/* Gives the operation graph at these values of the call's sizes. */
FW_MUST_USE fw_status fw_cudnn_replay(const fw_cudnn_builder *builder, const fw_cudnn_script *script,
                                      const int64_t *sizes, fw_cudnn_shapes shapes, cudnnBackendDescriptor_t *graph);

#endif
