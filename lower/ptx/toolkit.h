/* The parts of the CUDA toolkit that code generation uses. Each is looked for, in order, at the path in its own
 * environment variable, under CUDA_HOME, where the build found it, and under /usr/local/cuda; ptxas then on PATH. */
#ifndef FW_LOWER_PTX_TOOLKIT_H
#define FW_LOWER_PTX_TOOLKIT_H

#include "base/target.h"
#include "base/text.h"

/* NULL if it is missing. FUSEWRIGHT_PTXAS names it; set to nothing, it leaves assembly to the driver. */
const char *fw_find_ptxas(fw_arena *arena);
/* NULL if it is missing. FUSEWRIGHT_LIBDEVICE names it. */
const char *fw_find_libdevice(fw_arena *arena);
#define FW_NVRTC_NAME "libnvrtc.so.13"
/* NULL if it is missing there, though the dynamic linker may yet find it. FUSEWRIGHT_NVRTC names it. */
const char *fw_find_nvrtc(fw_arena *arena);
const char *fw_llvm_version(void);
/* Text that changes when a part does. */
void fw_describe_toolkit(fw_text *text);

typedef struct {
    fw_bytes cubin;
    int registers, spilled_bytes;
    const char *warning; /* ptxas's first C75xx line, which means that it serialised or ignored something; or NULL */
} fw_assembly;

FW_MUST_USE fw_status fw_assemble(fw_arena *arena, const char *ptxas, const fw_target *target, const char *ptx,
                                  fw_assembly *out);

#endif
