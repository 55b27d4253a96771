/* fw_benchmark and fw_tune with the real backends. */
#include "base/owned.h"
#include "frontend/measure.h"
#include "tests/runtime/sample_plan.h"
#include "tests/support/folder.h"
#include "tests/support/json.h"
#include "tests/support/kernel_test.h"
#include "tests/support/testbed.h"

#include <string.h>

#define OPTIONS(...) (&(fw_compile_options){.struct_size = sizeof(fw_compile_options), __VA_ARGS__})

static const char two_products[] = "size M in 1..512\ngraph f(x: f16[M,64], v: f16[64,64], w: f16[64,64]) {\n"
                                   "p = matmul(x, v)\n q = matmul(p, w)\n y = relu(q)\n return y }";

static const char two_reductions[] = "size M in 1..512\ngraph f(x: f16[M,200], v: f32[M,24]) {\n"
                                     "y = softmax(x)\n z = reduce_sum(v, axes=[0])\n return y, z }";

static const fw_plan *compiled(const fw_graph *graph, const fw_compile_options *options) {
    fw_plan *plan = NULL;
    ASSERT_OK(fw_compile(graph, options, &plan));
    fw_own_plan(test_arena(), plan);
    return plan;
}

static json_t *take_json(char *report) {
    fw_arena_defer(test_arena(), fw_free, report);
    return test_json(report);
}

/* The same plan, with a copy of each step under a guard that fails at the sizes timed. */
static const fw_plan *with_skipped_steps(const fw_plan *plan) {
    fw_plan_data data = *fw_plan_contents(plan);
    fw_variant variant = data.variants.items[0];
    fw_dim is_small = fw_size_less(data.sizes, fw_size_variable_at(data.sizes, 0)->value, 8);
    FW_EACH (step, data.variants.items[0].steps) {
        FW_PUSH(test_arena(), variant.steps, *step);
        FW_LAST(variant.steps).guard = is_small;
    }
    data.variants.items = &variant;
    return sample_load(&data);
}

static fw_testbed emulated_testbed(void) {
    fw_testbed testbed = test_scripted_testbed((test_script){.plan = 4, .first_step = 1});
    testbed.options.sizes = test_sizes("M=100");
    return testbed;
}

START_TEST(rates_follow_from_the_work_and_the_time) {
    fw_testbed testbed = emulated_testbed();
    fw_graph *graph = test_graph(two_products);
    const fw_plan *plan = compiled(graph, OPTIONS(.target = "sm_90", .flags = FW_NO_ASSEMBLY));
    if (_i) plan = with_skipped_steps(plan);
    fw_writeup writeup;
    ASSERT_OK(fw_writeup_start(test_arena(), FW_AS_JSON, &(char *){NULL}, &writeup));
    ASSERT_OK(fw_benchmark_on(&testbed, graph, &plan, 1, &writeup));

    json_t *report = writeup.json;
    double product_flops = 2.0 * 100 * 64 * 64;
    double boundary_bytes = 2.0 * (2 * 100 * 64 + 2 * 64 * 64);
    ck_assert_double_eq_tol(number_at(report, "plans.0.tflops"), 2 * product_flops / 4e6, 1e-9);
    ck_assert_double_eq_tol(number_at(report, "plans.0.terabytes_per_second"), boundary_bytes / 4e6, 1e-9);
    ck_assert_double_eq_tol(number_at(report, "plans.0.share_of_floor"), boundary_bytes / 3e6 / 4, 1e-9);
    ck_assert_uint_eq(count_at(report, "plans.0.kernels"), 2);
    ck_assert_double_eq_tol(number_at(report, "plans.0.kernels.1.tflops"), product_flops / 1e6, 1e-9);
    ck_assert_ptr_nonnull(strstr(writeup.text.data, "800 TFLOP/s and 3.0 TB/s"));
}
END_TEST

static void assert_tuning_is_used(const fw_graph *graph, const char *target) {
    char *report = NULL;
    ASSERT_OK(fw_explain(graph, OPTIONS(.backend = "ptx", .target = target, .tuning = test_path("t.json")), FW_AS_JSON,
                         &report));
    json_t *json = take_json(report);
    ck_assert_str_eq(text_at(json, "kernels.0.knobs.0.source"), "tuned");
    ck_assert_str_eq(text_at(json, "kernels.1.knobs.0.source"), "tuned");
}

START_TEST(every_suggested_setting_compiles_alone_and_runs) {
    fw_testbed testbed = emulated_testbed();
    fw_graph *graph = test_graph(_i ? two_products : two_reductions);
    fw_request request;
    fw_writeup writeup;
    char *report = NULL;
    ASSERT_OK(fw_request_start(test_arena(), graph,
                               OPTIONS(.backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY), FW_REQUIRE_TARGET,
                               &request));
    ASSERT_OK(fw_writeup_start(test_arena(), FW_AS_JSON, &report, &writeup));
    ASSERT_OK(fw_tune_on(&testbed, &request, test_path("t.json"), &writeup, &report));
    ck_assert_uint_gt(count_at(take_json(report), "units.1.candidates"), 1);
    assert_tuning_is_used(graph, "sm_90");
}
END_TEST

/* Alone, its weights would leave L2 first. The table makes the graph too long for that. */
START_TEST(a_unit_on_trial_has_the_setting_of_its_graph) {
    const char *text = "graph f(x: f16[1,4096], w: f16[4096,2816] strides[1,4096], table: f16[24576,8192], i: i32[4]) {"
                       " y: f16 = matmul(x, w) z = take(table, i) return y, z }";
    fw_request request, alone;
    fw_job *whole = NULL, *trial = NULL;
    ASSERT_OK(fw_request_start(test_arena(), test_graph(text),
                               OPTIONS(.backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY), FW_REQUIRE_TARGET,
                               &request));
    ASSERT_OK(fw_request_lower(&request, request.backends.items[0], &whole));
    ASSERT_OK(fw_request_for_unit(test_arena(), &request, whole, whole->units.items[0], &alone));
    ASSERT_OK(fw_request_lower(&alone, whole->backend, &trial));
    const char *setting = fw_knob_setting(test_arena(), trial->units.items[0]->knobs);
    ASSERT_HAS(setting, "streams=0");
    ck_assert_str_eq(setting, fw_knob_setting(test_arena(), whole->units.items[0]->knobs));
}
END_TEST

START_TEST(tunes_and_times_on_a_gpu) {
    fw_device *gpu = test_gpu_for("ptx");
    if (!gpu) return;
    fw_graph *graph = test_graph(two_products);
    char *report = NULL;
    ASSERT_OK(fw_tune(graph, OPTIONS(.tuning = test_path("t.json")), gpu, NULL, FW_AS_JSON, &report));
    ck_assert_double_gt(number_at(take_json(report), "backends.0.microseconds"), 0);
    assert_tuning_is_used(graph, fw_device_target(gpu));
    const fw_plan *plan = compiled(graph, OPTIONS(.target = fw_device_target(gpu), .tuning = test_path("t.json")));
    ASSERT_OK(fw_benchmark(graph, &plan, 1, gpu, NULL, FW_AS_JSON, &report));
    double share = number_at(take_json(report), "plans.0.share_of_floor");
    ck_assert(share > 0 && share < 1);
}
END_TEST

TEST_SUITE(measure, tests) {
    tcase_add_loop_test(tests, rates_follow_from_the_work_and_the_time, 0, 2);
    tcase_add_loop_test(tests, every_suggested_setting_compiles_alone_and_runs, 0, 2);
    tcase_add_test(tests, a_unit_on_trial_has_the_setting_of_its_graph);
    tcase_add_test(tests, tunes_and_times_on_a_gpu);
}
