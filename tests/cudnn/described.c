#include "tests/cudnn/described.h"

#include "base/file.h"
#include "runtime/cudnn/build.h"
#include "runtime/cudnn/offers.h"
#include "runtime/cudnn/properties.h"
#include "runtime/cudnn/replay.h"
#include "runtime/loaded_plan.h"
#include "tests/cudnn/cases.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool has_stub(void) {
    const char *const roots[] = {getenv("CUDA_HOME"), "/usr/local/cuda"};
    for (size_t i = 0; i < FW_COUNT(roots); i++)
        if (roots[i] && access(fw_format(test_arena(), "%s/lib64/stubs/libcuda.so", roots[i]), R_OK) == 0) return true;
    return false;
}

const fw_cudnn_library *cudnn_open_without_driver(void) {
    bool has_driver = dlopen("libcuda.so.1", RTLD_NOW);
    const fw_cudnn_library *library = !has_driver && has_stub() ? test_real_cudnn() : NULL;
    if (!library)
        test_skip(has_driver ? "a real driver is installed" : "cuDNN or the toolkit's driver stub is missing");
    return library;
}

bool cudnn_describe_h100(fw_cudnn_builder *builder) {
    const fw_cudnn_library *library = cudnn_open_without_driver();
    if (!library) return false;
    fw_bytes json;
    ASSERT_OK(fw_read_file(test_arena(), CUDNN_H100, 1 << 16, &json));
    ASSERT_OK(fw_cudnn_builder_for(test_arena(), library->api, json, builder));
    return true;
}

/* A kernel that compiles then fails to load into the stub. */
static fw_status compile_one(const fw_cudnn_builder *builder, fw_cudnn_offers offers) {
    fw_status status = FW_OK;
    FW_EACH (offer, offers) {
        if (offer->exclusion) continue;
        fw_status_free(status);
        status = fw_cudnn_make_plan(builder, offer->descriptor, NULL, &(fw_cudnn_plan){0});
        if (status && !strstr(fw_status_message(status), "cuLibraryLoad")) continue;
        fw_status_free(status);
        return FW_OK;
    }
    return status;
}

static fw_status check_step(const fw_cudnn_builder *builder, const fw_sizes *sizes, const int64_t *values,
                            const fw_step *step, bool compiles) {
    if (step->kind != FW_STEP_CALL || fw_size_evaluate(sizes, step->guard, values) == 0) return FW_OK;
    int64_t *call_sizes = FW_NEW(test_arena(), int64_t, step->call.sizes.count);
    for (size_t i = 0; i < step->call.sizes.count; i++)
        call_sizes[i] = fw_size_evaluate(sizes, step->call.sizes.items[i], values);
    fw_cudnn_script script;
    cudnnBackendDescriptor_t graph = NULL;
    fw_cudnn_offers offers;
    FW_TRY(fw_cudnn_read_script(&step->call, &script));
    FW_TRY(fw_cudnn_replay(builder, &script, call_sizes, FW_CUDNN_FIXED_SHAPES, &graph));
    FW_TRY(fw_cudnn_find_offers(builder, graph, &script.choice, &offers));
    return compiles || getenv("FW_TEST_CUDNN_COMPILE") ? compile_one(builder, offers) : FW_OK;
}

fw_status cudnn_find_engines(const fw_cudnn_builder *builder, const fw_plan *plan, fw_size_values sizes,
                             bool compiles) {
    int64_t values[FW_MAX_PLAN_SIZES];
    FW_TRY(fw_plan_take_sizes(plan, sizes, values));
    FW_EACH (step, plan->data.variants.items[0].steps)
        FW_TRY(fw_status_within(check_step(builder, plan->data.sizes, values, step, compiles), (fw_location){0}, "%s",
                                step->name));
    return FW_OK;
}
