/* That the real cuDNN accepts our descriptors and has sm_90 engines for them, on a machine with no GPU. It is told of
 * an H100 in JSON, and the toolkit's stub stands in for the driver. Set FW_TEST_CUDNN_COMPILE to have it compile every
 * kernel as well, which takes minutes. */
#include "tests/cudnn/cases.h"
#include "tests/cudnn/described.h"
#include "tests/support/cudnn_cases.h"

#include <string.h>

static int count_failures(const fw_cudnn_builder *builder, const char *graph, const char *sizes, bool compiles) {
    const fw_plan *plan = cudnn_plan(graph);
    int failures = 0;
    for (char *rest = fw_copy_string(test_arena(), sizes ? sizes : ""); rest;)
        failures += cudnn_report(cudnn_find_engines(builder, plan, test_sizes(strsep(&rest, ";")), compiles), graph);
    return failures;
}

START_TEST(every_case_has_an_engine) {
    fw_cudnn_builder builder;
    if (!cudnn_describe_h100(&builder)) return;
    int failures = 0;
    for (int i = 0; i < cudnn_case_count; i++)
        failures += count_failures(&builder, cudnn_cases[i].graph, cudnn_all_sizes(&cudnn_cases[i]), false);
    ck_assert_int_eq(failures, 0);
}
END_TEST

START_TEST(every_op_has_an_engine_alone_and_after_a_product) {
    fw_cudnn_builder builder;
    if (!cudnn_describe_h100(&builder)) return;
    int failures = 0;
    for (int i = 0; i < 2 * cudnn_op_count; i++)
        failures += count_failures(&builder, cudnn_op_graph(cudnn_ops[i / 2], i % 2), NULL, false);
    ck_assert_int_eq(failures, 0);
}
END_TEST

START_TEST(a_kernel_of_each_engine_compiles) {
    fw_cudnn_builder builder;
    if (!cudnn_describe_h100(&builder)) return;
    ck_assert_int_eq(count_failures(&builder, cudnn_op_graph("relu(a)", false), NULL, true), 0);
    ck_assert_int_eq(count_failures(&builder, cudnn_op_graph("relu(a)", true), NULL, true), 0);
}
END_TEST

START_TEST(what_cudnn_frontend_ran_has_engines) {
    fw_cudnn_builder builder;
    if (!cudnn_describe_h100(&builder)) return;
    int failures = 0;
    cudnn_case c;
    for (int i = 0; i < TEST_CUDNN_CASE_COUNT && test_cudnn_case(i, &c); i++) {
        if (!c.is_run_by_cudnn) continue;
        const fw_plan *plan =
            test_plan(test_cudnn_case_graph(&c), (fw_compile_options){.backend = "cudnn", .target = "sm_90"});
        failures += cudnn_report(cudnn_find_engines(&builder, plan, (fw_size_values){0}, false), c.name);
    }
    ck_assert_int_eq(failures, 0);
}
END_TEST

TEST_SUITE(cudnn_engines, tests) {
    tcase_add_test(tests, every_case_has_an_engine);
    tcase_add_test(tests, every_op_has_an_engine_alone_and_after_a_product);
    tcase_add_test(tests, what_cudnn_frontend_ran_has_engines);
    tcase_add_test(tests, a_kernel_of_each_engine_compiles);
}
