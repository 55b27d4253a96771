/* NVRTC, which is loaded when it is first needed. */
#ifndef FW_LOWER_PTX_CUSTOM_NVRTC_H
#define FW_LOWER_PTX_CUSTOM_NVRTC_H

#include "base/arena.h"
#include "base/target.h"

/* FW_INVALID with the compiler's own messages if the source is wrong. Recent results are remembered. */
FW_MUST_USE fw_status fw_compile_cuda(fw_arena *arena, const char *source, const fw_target *target, const char **ptx);
FW_MUST_USE fw_status fw_describe_nvrtc(fw_arena *arena, const char **version, const char **path);

#endif
