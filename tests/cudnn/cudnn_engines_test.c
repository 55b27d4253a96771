/* That the real cuDNN accepts our descriptors and has sm_90 engines for them, on a machine with no GPU. It is told of
 * an H100 in JSON, and the toolkit's stub stands in for the driver. Set FW_TEST_CUDNN_COMPILE to have it compile every
 * kernel as well, which takes minutes. */
#include "base/file.h"
#include "runtime/cudnn/build.h"
#include "runtime/loaded_plan.h"
#include "tests/cudnn/cases.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static bool open_stub_driver(void) {
    const char *const roots[] = {getenv("CUDA_HOME"), "/usr/local/cuda"};
    for (size_t i = 0; i < FW_COUNT(roots); i++)
        if (roots[i] && dlopen(fw_format(test_arena(), "%s/lib64/stubs/libcuda.so", roots[i]), RTLD_NOW)) return true;
    return false;
}

/* False if the test is skipped. */
static bool describe_h100(fw_cudnn_builder *builder) {
    bool has_driver = dlopen("libcuda.so.1", RTLD_NOW);
    const fw_cudnn_library *library = !has_driver && open_stub_driver() ? cudnn_open_real() : NULL;
    if (!library) {
        test_skip(has_driver ? "a real driver is installed" : "cuDNN or the toolkit's driver stub is missing");
        return false;
    }
    fw_bytes json;
    ASSERT_OK(fw_read_file(test_arena(), "tests/cudnn/h100.json", 1 << 16, &json));
    *builder = (fw_cudnn_builder){test_arena(), library->api};
    ASSERT_OK(fw_cudnn_create(builder, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &builder->device_properties));
    ASSERT_OK(FW_CUDNN_CALL(builder->api, cudnnBackendSetAttribute, builder->device_properties,
                            CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, (int64_t)json.size, json.data));
    ASSERT_OK(FW_CUDNN_CALL(builder->api, cudnnBackendFinalize, builder->device_properties));
    return true;
}

/* A kernel that compiles then fails to load into the stub. */
static fw_status compile_one(const fw_cudnn_builder *builder, fw_cudnn_descriptors configurations) {
    fw_status status = FW_OK;
    FW_EACH (configuration, configurations) {
        fw_status_free(status);
        status = fw_cudnn_try_configuration(builder, *configuration, &(fw_cudnn_plan){0});
        if (status && !strstr(fw_status_message(status), "cuLibraryLoad")) continue;
        fw_status_free(status);
        return FW_OK;
    }
    return status;
}

static fw_status check_step(const fw_cudnn_builder *builder, const fw_sizes *sizes, const int64_t *values,
                            const fw_step *step, bool compiles) {
    if (fw_size_evaluate(sizes, step->guard, values) == 0) return FW_OK;
    int64_t *call_sizes = FW_NEW(test_arena(), int64_t, step->call.sizes.count);
    for (size_t i = 0; i < step->call.sizes.count; i++)
        call_sizes[i] = fw_size_evaluate(sizes, step->call.sizes.items[i], values);
    fw_cudnn_script script;
    fw_cudnn_descriptors configurations;
    FW_TRY(fw_cudnn_read_script(&step->call, &script));
    FW_TRY(fw_cudnn_find_configurations(builder, &script, call_sizes, &configurations));
    return compiles || getenv("FW_TEST_CUDNN_COMPILE") ? compile_one(builder, configurations) : FW_OK;
}

static int count_failures(const fw_cudnn_builder *builder, const char *graph, const char *sizes, bool compiles) {
    const fw_plan *plan = cudnn_plan(graph);
    int failures = 0;
    for (char *rest = fw_copy_string(test_arena(), sizes ? sizes : ""); rest;) {
        int64_t values[FW_MAX_PLAN_SIZES];
        ASSERT_OK(fw_plan_take_sizes(plan, test_sizes(strsep(&rest, ";")), values));
        FW_EACH (step, plan->data.variants.items[0].steps)
            failures += cudnn_report(check_step(builder, plan->data.sizes, values, step, compiles), graph);
    }
    return failures;
}

START_TEST(every_case_has_an_engine) {
    fw_cudnn_builder builder;
    if (!describe_h100(&builder)) return;
    int failures = 0;
    for (int i = 0; i < cudnn_case_count; i++)
        failures += count_failures(&builder, cudnn_cases[i].graph, cudnn_all_sizes(&cudnn_cases[i]), false);
    ck_assert_int_eq(failures, 0);
}
END_TEST

START_TEST(every_op_has_an_engine_alone_and_after_a_product) {
    fw_cudnn_builder builder;
    if (!describe_h100(&builder)) return;
    int failures = 0;
    for (int i = 0; i < 2 * cudnn_op_count; i++)
        failures += count_failures(&builder, cudnn_op_graph(cudnn_ops[i / 2], i % 2), NULL, false);
    ck_assert_int_eq(failures, 0);
}
END_TEST

START_TEST(a_kernel_of_each_engine_compiles) {
    fw_cudnn_builder builder;
    if (!describe_h100(&builder)) return;
    ck_assert_int_eq(count_failures(&builder, cudnn_op_graph("relu(a)", false), NULL, true), 0);
    ck_assert_int_eq(count_failures(&builder, cudnn_op_graph("relu(a)", true), NULL, true), 0);
}
END_TEST

TEST_SUITE(cudnn_engines, tests) {
    tcase_add_test(tests, every_case_has_an_engine);
    tcase_add_test(tests, every_op_has_an_engine_alone_and_after_a_product);
    tcase_add_test(tests, a_kernel_of_each_engine_compiles);
}
