/* The one table of CUDA driver entry points. The real driver and the emulator each fill it. */
#ifndef FW_RUNTIME_DRIVER_H
#define FW_RUNTIME_DRIVER_H

#include "base/status.h"

#include <cuda.h>

/* cuda.h maps several of these names to versioned symbols, and the table's members follow it. */
#define FW_DRIVER_ENTRY_POINTS(X)                                                                                      \
    X(cuInit)                                                                                                          \
    X(cuDriverGetVersion)                                                                                              \
    X(cuGetErrorString)                                                                                                \
    X(cuDeviceGetCount)                                                                                                \
    X(cuDeviceGet)                                                                                                     \
    X(cuDeviceGetName)                                                                                                 \
    X(cuDeviceGetAttribute)                                                                                            \
    X(cuDevicePrimaryCtxRetain)                                                                                        \
    X(cuDevicePrimaryCtxRelease)                                                                                       \
    X(cuCtxGetCurrent)                                                                                                 \
    X(cuCtxGetDevice)                                                                                                  \
    X(cuCtxPushCurrent)                                                                                                \
    X(cuCtxPopCurrent)                                                                                                 \
    X(cuMemAlloc)                                                                                                      \
    X(cuMemFree)                                                                                                       \
    X(cuMemcpyHtoD)                                                                                                    \
    X(cuMemcpyDtoH)                                                                                                    \
    X(cuMemsetD8Async)                                                                                                 \
    X(cuMemsetD32Async)                                                                                                \
    X(cuModuleLoadData)                                                                                                \
    X(cuModuleUnload)                                                                                                  \
    X(cuModuleGetFunction)                                                                                             \
    X(cuFuncSetAttribute)                                                                                              \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                                                     \
    X(cuOccupancyMaxActiveClusters)                                                                                    \
    X(cuTensorMapEncodeTiled)                                                                                          \
    X(cuTensorMapEncodeIm2col)                                                                                         \
    X(cuLaunchKernelEx)                                                                                                \
    X(cuStreamSynchronize)                                                                                             \
    X(cuEventCreate)                                                                                                   \
    X(cuEventDestroy)                                                                                                  \
    X(cuEventRecord)                                                                                                   \
    X(cuEventElapsedTime)

typedef struct {
#define FW_DRIVER_MEMBER(name) __typeof__(name) *(name);
    FW_DRIVER_ENTRY_POINTS(FW_DRIVER_MEMBER)
#undef FW_DRIVER_MEMBER
} fw_driver;

/* Opens and initialises the real driver, once. FW_UNAVAILABLE where there is none. */
FW_MUST_USE fw_status fw_driver_open(const fw_driver **out);

/* FW_OK for CUDA_SUCCESS; otherwise "what: the driver's text". */
FW_MUST_USE fw_status fw_driver_check(const fw_driver *driver, CUresult result, const char *what);
#define FW_DRIVER_CALL(driver, name, ...) fw_driver_check((driver), (driver)->name(__VA_ARGS__), #name)

#endif
