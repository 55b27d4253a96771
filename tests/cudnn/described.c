#include "tests/cudnn/described.h"

#include "base/vec.h"
#include "tests/cudnn/cases.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

static bool has_stub(void) {
    const char *const roots[] = {getenv("CUDA_HOME"), "/usr/local/cuda"};
    for (size_t i = 0; i < FW_COUNT(roots); i++)
        if (roots[i] && access(fw_format(test_arena(), "%s/lib64/stubs/libcuda.so", roots[i]), R_OK) == 0) return true;
    return false;
}

const fw_cudnn_library *cudnn_open_without_driver(void) {
    bool has_driver = dlopen("libcuda.so.1", RTLD_NOW);
    const fw_cudnn_library *library = !has_driver && has_stub() ? cudnn_open_real() : NULL;
    if (!library)
        test_skip(has_driver ? "a real driver is installed" : "cuDNN or the toolkit's driver stub is missing");
    return library;
}
