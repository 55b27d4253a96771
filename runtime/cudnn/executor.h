/* The part of fw_cudnn_executor that comes after finding the library. */
#ifndef FW_RUNTIME_CUDNN_EXECUTOR_H
#define FW_RUNTIME_CUDNN_EXECUTOR_H

#include "runtime/cudnn/loader.h"
#include "runtime/device.h"

/* How many sets of sizes each call keeps a cuDNN plan for. The one unused for longest makes way. */
enum { FW_CUDNN_CACHED_PLANS = 64 };

/* As fw_executor's `load`. */
FW_MUST_USE fw_status fw_cudnn_load_call(fw_arena *arena, const fw_cudnn_api *api, const fw_library_call *call,
                                         void **state);

#endif
