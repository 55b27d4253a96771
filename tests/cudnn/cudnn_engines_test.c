/* That the real cuDNN accepts our descriptors and has sm_90 engines for them, on a machine with no GPU. It is told of
 * an H100 in JSON, and the toolkit's stub stands in for the driver. Set FW_TEST_CUDNN_COMPILE to have it compile every
 * kernel as well, which takes minutes. */
#include "base/file.h"
#include "runtime/cudnn/build.h"
#include "runtime/cudnn/properties.h"
#include "runtime/loaded_plan.h"
#include "tests/cudnn/cases.h"
#include "tests/cudnn/described.h"

#include <stdlib.h>
#include <string.h>

/* False if the test is skipped. */
static bool describe_h100(fw_cudnn_builder *builder) {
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
    if (fw_size_evaluate(sizes, step->guard, values) == 0) return FW_OK;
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
