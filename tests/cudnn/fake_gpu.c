#include "tests/cudnn/fake_gpu.h"

#include "runtime/device.h"

#include <dlfcn.h>
#include <stdlib.h>

fw_device *fake_gpu(void) {
    setenv("FUSEWRIGHT_CUDNN", FW_FAKE_CUDNN, true);
    fw_device *device = test_device("cpu");
    device->kind = FW_DEVICE_CUDA;
    device->architecture = 90;
    ASSERT_OK(fw_target_for_card(device->architecture, &device->target));
    return device;
}

fake_cudnn_state *fake_state(void) { return dlsym(dlopen(FW_FAKE_CUDNN, RTLD_NOW), "fake_cudnn"); }
