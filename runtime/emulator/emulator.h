/* An emulated GPU behind the driver's table. It interprets PTX text and is stricter than the hardware. */
#ifndef FW_RUNTIME_EMULATOR_H
#define FW_RUNTIME_EMULATOR_H

#include "runtime/driver.h"

#include <stddef.h>

typedef struct {
    int architecture;    /* 90 for sm_90 */
    int multiprocessors; /* a few make persistent kernels loop even on small problems */
    uint64_t seed;       /* picks the order of warps and the moment that asynchronous work lands */
} fw_emulator_options;

/* Its calls act on the calling thread's current context, as the real driver's do, and finish before they return.
 * After a failure, cuGetErrorString gives the thread's full report: kernel, thread, PTX line and cause. */
const fw_driver *fw_emulator_driver(void);

/* One context is one emulated card. Its device addresses are host addresses. */
FW_MUST_USE fw_status fw_emulator_create(const fw_emulator_options *options, CUcontext *out);
void fw_emulator_destroy(CUcontext context);

/* Marks device memory as unwritten, as it is after cuMemAlloc, so that a kernel that reads it is reported. */
void fw_emulator_forget(CUcontext context, CUdeviceptr address, size_t size);

#endif
