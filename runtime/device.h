/* A device inside the runtime, and the executors that run a plan's library calls on it. */
#ifndef FW_RUNTIME_DEVICE_H
#define FW_RUNTIME_DEVICE_H

#include "runtime/driver.h"
#include "runtime/plan.h"

typedef enum { FW_DEVICE_CUDA, FW_DEVICE_EMULATOR, FW_DEVICE_CPU } fw_device_kind;

struct fw_device {
    fw_arena *arena;
    fw_device_kind kind;
    const fw_driver *driver; /* NULL for the CPU */
    CUcontext context;
    const char *description;
    const fw_target *target;
    int ordinal, architecture, multiprocessors, driver_version;
};

/* Makes the device's context current, if it is not already. Pass `*pushed` on to fw_device_leave. */
FW_MUST_USE fw_status fw_device_enter(const fw_device *device, bool *pushed);
void fw_device_leave(const fw_device *device, bool pushed);
/* The same until `arena` is freed. */
FW_MUST_USE fw_status fw_device_enter_for(fw_arena *arena, const fw_device *device);
/* Device memory that is freed with `arena`. */
FW_MUST_USE fw_status fw_device_allocate_in(fw_arena *arena, fw_device *device, size_t size, void **out);

/* Runs the calls of one backend's plans. The device's context is current during each function. `sizes` are the values
 * of the call's own list, and `buffers` the addresses of its own, host addresses for by-value scalars. A size that the
 * plan fixes is a number in `call->sizes` already. All but `load` may run on many threads at once. */
typedef struct {
    const char *backend;
    fw_device_kind device_kind;
    /* The state lives in `arena`, which is freed, with the context current, when the program is. On entry
     * `*state` is that of the program's previous call, or NULL, so that calls can share what is costly. */
    fw_status (*load)(fw_arena *arena, fw_device *device, const fw_library_call *call, void **state);
    fw_status (*workspace_size)(void *state, const int64_t *sizes, size_t *bytes);
    fw_status (*run)(void *state, const int64_t *sizes, void *const *buffers, void *workspace, CUstream stream);
} fw_executor;

extern const fw_executor fw_cudnn_executor;

#endif
