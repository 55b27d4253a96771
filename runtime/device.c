/* Opening devices, and their memory. */
#include "runtime/device.h"

#include "base/number.h"
#include "runtime/extensions.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_EMULATED_MULTIPROCESSORS = 4, MOST_EMULATED_MULTIPROCESSORS = 1024 };

fw_status fw_device_enter(const fw_device *device, bool *pushed) {
    *pushed = false;
    if (!device->driver) return FW_OK;
    CUcontext current = NULL;
    FW_TRY(FW_DRIVER_CALL(device->driver, cuCtxGetCurrent, &current));
    if (current == device->context) return FW_OK;
    FW_TRY(FW_DRIVER_CALL(device->driver, cuCtxPushCurrent, device->context));
    *pushed = true;
    return FW_OK;
}

void fw_device_leave(const fw_device *device, bool pushed) {
    CUcontext popped = NULL;
    if (pushed) device->driver->cuCtxPopCurrent(&popped);
}

static void pop_context(void *device) { fw_device_leave(device, true); }

fw_status fw_device_enter_for(fw_arena *arena, const fw_device *device) {
    bool pushed = false;
    FW_TRY(fw_device_enter(device, &pushed));
    if (pushed) fw_arena_defer(arena, pop_context, (void *)device);
    return FW_OK;
}

/* Asks the driver about the card behind the device's context. */
static fw_status identify(fw_arena *scratch, fw_device *device) {
    const fw_driver *driver = device->driver;
    CUdevice card = 0;
    int major = 0, minor = 0;
    char name[256] = "";
    FW_TRY(fw_device_enter_for(scratch, device));
    FW_TRY(FW_DRIVER_CALL(driver, cuCtxGetDevice, &card));
    FW_TRY(FW_DRIVER_CALL(driver, cuDeviceGetName, name, sizeof name - 1, card));
    FW_TRY(FW_DRIVER_CALL(driver, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card));
    FW_TRY(FW_DRIVER_CALL(driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card));
    FW_TRY(FW_DRIVER_CALL(driver, cuDeviceGetAttribute, &device->multiprocessors,
                          CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card));
    FW_TRY(FW_DRIVER_CALL(driver, cuDriverGetVersion, &device->driver_version));
    device->description = fw_copy_string(device->arena, name);
    device->ordinal = card;
    device->architecture = 10 * major + minor;
    return fw_status_within(fw_target_for_card(device->architecture, &device->target), (fw_location){0}, "%s", name);
}

typedef struct {
    const fw_driver *driver;
    CUdevice card;
} primary_context;

static void release_primary_context(void *resource) {
    const primary_context *primary = resource;
    primary->driver->cuDevicePrimaryCtxRelease(primary->card);
}

static fw_status open_card(fw_device *device, int ordinal) {
    FW_TRY(fw_driver_open(&device->driver));
    int count = 0;
    FW_TRY(FW_DRIVER_CALL(device->driver, cuDeviceGetCount, &count));
    if (ordinal >= count)
        return FW_FAIL(FW_UNAVAILABLE, "there is no device cuda:%d; the number of GPUs is %d", ordinal, count);
    primary_context *primary = FW_NEW(device->arena, primary_context, 1);
    primary->driver = device->driver;
    FW_TRY(FW_DRIVER_CALL(device->driver, cuDeviceGet, &primary->card, ordinal));
    FW_TRY(FW_DRIVER_CALL(device->driver, cuDevicePrimaryCtxRetain, &device->context, primary->card));
    fw_arena_defer(device->arena, release_primary_context, primary);
    return FW_OK;
}

static fw_status open_current(fw_device *device) {
    FW_TRY(fw_driver_open(&device->driver));
    FW_TRY(FW_DRIVER_CALL(device->driver, cuCtxGetCurrent, &device->context));
    return device->context ? FW_OK : open_card(device, 0);
}

/* What follows `prefix` in `text`, or NULL if it does not begin so. */
static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

static fw_status read_emulator_option(const char *option, fw_emulator_options *options) {
    const char *target_name = after(option, "target="), *seed = after(option, "seed=");
    const char *multiprocessors = after(option, "multiprocessors=");
    uint64_t count = 0;
    if (target_name) {
        const fw_target *target = NULL;
        FW_TRY(fw_target_find(target_name, &target));
        options->architecture = target->architecture;
    } else if (multiprocessors && fw_read_number(multiprocessors, 1, MOST_EMULATED_MULTIPROCESSORS, &count)) {
        options->multiprocessors = (int)count;
    } else if (!seed || !fw_read_number(seed, 0, UINT64_MAX, &options->seed)) {
        return FW_FAIL(FW_INVALID,
                       "the emulator does not take \"%s\"; its options are target=NAME, seed=N and multiprocessors=N "
                       "with N in 1..%d",
                       option, MOST_EMULATED_MULTIPROCESSORS);
    }
    return FW_OK;
}

static void destroy_emulator(void *context) { fw_extensions.emulator_destroy(context); }

static fw_status open_emulator(fw_device *device, const char *option_list) {
    if (!fw_extensions.emulator_create) return FW_FAIL(FW_UNAVAILABLE, "libfusewright_rt has no emulator");
    fw_emulator_options options = {.architecture = 90, .multiprocessors = DEFAULT_EMULATED_MULTIPROCESSORS};
    for (char *rest = fw_copy_string(device->arena, option_list); rest;)
        FW_TRY(read_emulator_option(strsep(&rest, ","), &options));
    device->kind = FW_DEVICE_EMULATOR;
    device->driver = fw_extensions.emulator_driver();
    FW_TRY(fw_extensions.emulator_create(&options, &device->context));
    fw_arena_defer(device->arena, destroy_emulator, device->context);
    return FW_OK;
}

static fw_status open_cpu(fw_device *device) {
    if (!fw_extensions.reference_executor) return FW_FAIL(FW_UNAVAILABLE, "libfusewright_rt has no \"cpu\" device");
    device->kind = FW_DEVICE_CPU;
    device->description = "the host's CPU";
    return FW_OK;
}

static fw_status open_by_name(fw_device *device, const char *name) {
    if (!name) return open_current(device);
    if (!strcmp(name, "cpu")) return open_cpu(device);
    if (!strcmp(name, "emulator") || after(name, "emulator,")) return open_emulator(device, after(name, "emulator,"));
    const char *digits = strcmp(name, "cuda") ? after(name, "cuda:") : "0";
    uint64_t ordinal = 0;
    if (digits && fw_read_number(digits, 0, INT_MAX, &ordinal)) return open_card(device, (int)ordinal);
    return FW_FAIL(FW_INVALID, "unknown device \"%s\"; the devices are cuda:N, emulator and cpu", name);
}

static fw_status open_device(fw_arena *scratch, const char *name, fw_device **out) {
    fw_arena *arena = fw_arena_new(scratch);
    fw_device *device = FW_NEW(arena, fw_device, 1);
    device->arena = arena;
    FW_TRY(open_by_name(device, name));
    /* The latest child is freed first, so the context is left before it is released. */
    if (device->driver) FW_TRY(identify(fw_arena_new(scratch), device));
    fw_arena_detach(arena);
    *out = device;
    return FW_OK;
}

fw_status fw_device_open(const char *name, fw_device **out) {
    if (!out) return FW_FAIL(FW_INVALID, "fw_device_open: an argument is NULL");
    *out = NULL;
    FW_RETURN_GUARDED(scratch, open_device(scratch, name, out));
}

void fw_device_close(fw_device *device) {
    if (device) fw_arena_free(device->arena);
}

const char *fw_device_description(const fw_device *device) { return device ? device->description : NULL; }
const char *fw_device_target(const fw_device *device) { return device && device->target ? device->target->name : NULL; }

/* Returns the status `call`, made with the device's context current. */
#define RETURN_IN_CONTEXT(device, call)                                                                                \
    do {                                                                                                               \
        bool pushed_ = false;                                                                                          \
        FW_TRY(fw_device_enter((device), &pushed_));                                                                   \
        fw_status status_ = (call);                                                                                    \
        fw_device_leave((device), pushed_);                                                                            \
        return status_;                                                                                                \
    } while (0)

static fw_status allocate_on_card(const fw_driver *driver, size_t size, void **out) {
    CUdeviceptr address = 0;
    FW_TRY(fw_status_within(FW_DRIVER_CALL(driver, cuMemAlloc, &address, size), (fw_location){0},
                            "cannot allocate %zu bytes", size));
    *out = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): the driver's addresses are integers
    return FW_OK;
}

fw_status fw_device_allocate(fw_device *device, size_t size, void **out) {
    if (out) *out = NULL;
    if (!device || !out) return FW_FAIL(FW_INVALID, "fw_device_allocate: an argument is NULL");
    if (!size) return FW_OK;
    if (device->driver) RETURN_IN_CONTEXT(device, allocate_on_card(device->driver, size, out));
    if (posix_memalign(out, FW_WORKSPACE_ALIGNMENT, size) == 0) return FW_OK;
    return FW_FAIL(FW_OUT_OF_MEMORY, "cannot allocate %zu bytes of host memory", size);
}

static fw_status free_on_card(const fw_device *device, void *memory) {
    RETURN_IN_CONTEXT(device, FW_DRIVER_CALL(device->driver, cuMemFree, (uintptr_t)memory));
}

void fw_device_free(fw_device *device, void *memory) {
    if (!device || !memory) return;
    if (device->driver)
        fw_status_free(free_on_card(device, memory));
    else
        free(memory);
}

typedef struct {
    fw_device *device;
    void *memory;
} allocation;

static void release_allocation(void *resource) {
    const allocation *owned = resource;
    fw_device_free(owned->device, owned->memory);
}

fw_status fw_device_allocate_in(fw_arena *arena, fw_device *device, size_t size, void **out) {
    allocation *owned = FW_NEW(arena, allocation, 1);
    FW_TRY(fw_device_allocate(device, size, out));
    *owned = (allocation){device, *out};
    fw_arena_defer(arena, release_allocation, owned);
    return FW_OK;
}

static fw_status write_to_card(const fw_driver *driver, void *destination, const void *source, size_t size) {
    FW_TRY(FW_DRIVER_CALL(driver, cuMemcpyHtoD, (uintptr_t)destination, source, size));
    /* A copy from pageable memory returns once it is staged, which other streams do not wait for. */
    return FW_DRIVER_CALL(driver, cuStreamSynchronize, NULL);
}

fw_status fw_device_write(fw_device *device, void *destination, const void *source, size_t size) {
    if (!size) return FW_OK;
    if (!device || !destination || !source) return FW_FAIL(FW_INVALID, "fw_device_write: an argument is NULL");
    if (device->driver) RETURN_IN_CONTEXT(device, write_to_card(device->driver, destination, source, size));
    memcpy(destination, source, size);
    return FW_OK;
}

fw_status fw_device_read(fw_device *device, void *destination, const void *source, size_t size) {
    if (!size) return FW_OK;
    if (!device || !destination || !source) return FW_FAIL(FW_INVALID, "fw_device_read: an argument is NULL");
    if (device->driver)
        RETURN_IN_CONTEXT(device, FW_DRIVER_CALL(device->driver, cuMemcpyDtoH, destination, (uintptr_t)source, size));
    memcpy(destination, source, size);
    return FW_OK;
}

fw_status fw_device_synchronize(fw_device *device, void *stream) {
    if (!device) return FW_FAIL(FW_INVALID, "fw_device_synchronize: the device is NULL");
    if (device->driver) RETURN_IN_CONTEXT(device, FW_DRIVER_CALL(device->driver, cuStreamSynchronize, stream));
    return FW_OK;
}
