#include "runtime/driver.h"

#include "base/vec.h"
#include "runtime/symbols.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static fw_driver real_driver;
static char failure[256];

static void open_real_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        (void)snprintf(failure, sizeof failure, "the NVIDIA driver was not found (%s)", dlerror());
        return;
    }
    static const fw_symbol symbols[] = {
#define FW_DRIVER_SYMBOL(name) {FW_STRINGIFY(name), offsetof(fw_driver, name)},
        FW_DRIVER_ENTRY_POINTS(FW_DRIVER_SYMBOL)
#undef FW_DRIVER_SYMBOL
    };
    const char *missing = fw_find_symbols(library, symbols, FW_COUNT(symbols), &real_driver);
    if (missing) {
        (void)snprintf(failure, sizeof failure, "the NVIDIA driver is too old: it lacks %s", missing);
        return;
    }
    CUresult result = real_driver.cuInit(0);
    const char *text = "unknown error";
    if (result != CUDA_SUCCESS) {
        real_driver.cuGetErrorString(result, &text);
        (void)snprintf(failure, sizeof failure, "the NVIDIA driver did not start: %s", text ? text : "unknown error");
    }
}

fw_status fw_driver_open(const fw_driver **out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_real_driver);
    *out = failure[0] ? NULL : &real_driver;
    return failure[0] ? FW_FAIL(FW_UNAVAILABLE, "%s", failure) : FW_OK;
}

fw_status fw_driver_check(const fw_driver *driver, CUresult result, const char *what) {
    if (result == CUDA_SUCCESS) return FW_OK;
    const char *text = NULL;
    driver->cuGetErrorString(result, &text);
    fw_code code = result == CUDA_ERROR_OUT_OF_MEMORY ? FW_OUT_OF_MEMORY : FW_DEVICE_ERROR;
    return FW_FAIL(code, "%s: %s (CUDA error %d)", what, text ? text : "unknown error", (int)result);
}
