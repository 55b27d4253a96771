/* Fusion policies and cost models, and the report that compares them. */
#include "frontend/measure.h"
#include "runtime/program.h"
#include "tests/random/runner.h"
#include "tests/support/json.h"
#include "tests/support/kernel_test.h"

#include <math.h>
#include <string.h>

static const char chain[] = "graph f(x: f32[40,64]) { a = exp(x) b = neg(a) y = sin(b) return y }";
static const char layer[] = "graph f(x: f16[40,64], w: f16[64,64], c: f16[64]) {\n"
                            "n = rms_norm(x) p: f32 = matmul(n, w) s = add(p, c) y: f16 = gelu(s) return y }";

static int launches_under(const char *graph, fw_compile_options options) {
    options.backend = "ptx";
    options.target = "sm_90";
    options.flags = FW_NO_ASSEMBLY;
    return test_count_launches(test_plan(test_graph(graph), options));
}

START_TEST(none_fuses_nothing) {
    ck_assert_int_eq(launches_under(chain, (fw_compile_options){.fusion = "default"}), 1);
    ck_assert_int_eq(launches_under(chain, (fw_compile_options){.fusion = "none"}), 3);
    ck_assert_ptr_nonnull(strstr(test_listing(chain, (fw_compile_options){.fusion = "none"}, "explain"),
                                 "not fused with a = exp: the policy fuses only what cannot run alone"));
}
END_TEST

START_TEST(a_written_fusion_is_kept_by_every_backend_and_policy) {
    const char *graph = "graph f(x: f32[8,8]) { b = fusion(x) body(x) { a = exp(x) b = neg(a) yield b } c = abs(b)"
                        " y = reduce_mean(c) return y }";
    fw_compile_options options = {.backend = _i % 2 ? "cudnn" : "ptx", .fusion = _i / 2 ? "none" : NULL};
    ck_assert_ptr_nonnull(strstr(test_listing(graph, options, "explain"), "fuses: a = exp; b = neg\n"));
}
END_TEST

static fw_status at_most_two_nodes(const fw_unit_facts *unit, double *microseconds) {
    ck_assert(unit->bytes == 2 * 40 * 64 * 4 && unit->microseconds > 0);
    size_t count = 0;
    FW_EACH_NODE (node, unit->body) count++;
    *microseconds = 1;
    return count > 2 ? fw_status_new(FW_UNSUPPORTED, "three is a crowd") : FW_OK;
}

static fw_status no_number(const fw_unit_facts *unit, double *microseconds) {
    (void)unit;
    *microseconds = NAN;
    return FW_OK;
}

START_TEST(a_cost_model_decides_what_fuses) {
    ASSERT_OK(fw_register_cost_model(&(fw_cost_model){"pairs", "", at_most_two_nodes}));
    ASSERT_OK(fw_register_cost_model(&(fw_cost_model){"vague", "", no_number}));
    ck_assert_int_eq(launches_under(chain, (fw_compile_options){.cost_model = "roofline"}), 1);
    ck_assert_int_eq(launches_under(chain, (fw_compile_options){.cost_model = "pairs"}), 2);
    ck_assert_ptr_nonnull(strstr(test_listing(chain, (fw_compile_options){.cost_model = "pairs"}, "explain"),
                                 "the cost model pairs: three is a crowd"));
    fw_compile_options options = {sizeof options, "ptx", "sm_90", .cost_model = "vague"};
    ASSERT_FAILS(fw_run_passes(test_graph(chain), &options), FW_INVALID, "vague estimates a time of nan");
    options.cost_model = "guess";
    ASSERT_FAILS(fw_run_passes(test_graph(chain), &options), FW_INVALID, "the models are backend, roofline, ");
}
END_TEST

/* A GPU on which a plan's time depends only on how many launches it has. */
static double microseconds_by_launches[8];

static fw_status scripted_time(fw_arena *arena, const fw_program *program, const fw_execution *execution,
                               fw_timing_options options, fw_timing *out) {
    (void)arena, (void)execution, (void)options;
    *out = (fw_timing){microseconds_by_launches[test_count_launches(program->plan)]};
    return FW_OK;
}

static json_t *compare(const char *graph, const char *cost_model, bool has_gpu, const char *const *policies,
                       size_t count) {
    fw_testbed testbed = {has_gpu ? test_device("emulator") : NULL, .time = scripted_time};
    fw_compile_options options = {sizeof options, "ptx", "sm_90", FW_NO_ASSEMBLY, .cost_model = cost_model};
    fw_request request;
    fw_writeup writeup;
    ASSERT_OK(fw_request_start(test_arena(), test_graph(graph), &options, FW_REQUIRE_TARGET, &request));
    ASSERT_OK(fw_writeup_start(test_arena(), FW_AS_JSON, &(char *){NULL}, &writeup));
    ASSERT_OK(fw_compare_on(&testbed, &request, policies, count, &writeup));
    return writeup.json;
}

static fw_status ever_dearer(const fw_unit_facts *unit, double *microseconds) {
    *microseconds = 0;
    FW_EACH_NODE (node, unit->body) *microseconds = 1.1 * *microseconds + 1;
    return FW_OK;
}

static const struct {
    const char *cost_model;
    double one, two;
    int by_default, by_search;
} searches[] = {
    {NULL, 10, 20, 1, 1},     {NULL, 20, 10, 1, 2}, /* a cut that the model would not make */
    {NULL, 10, 9.99, 1, 1},                         /* within the noise */
    {"dearer", 10, 20, 3, 1},                       /* merges that the model would not make */
    {"dearer", 20, 10, 3, 3},
};

START_TEST(the_search_follows_the_clock_and_not_the_model) {
    ASSERT_OK(fw_register_cost_model(&(fw_cost_model){"dearer", "", ever_dearer}));
    memcpy(microseconds_by_launches, (double[]){0, searches[_i].one, searches[_i].two, 30}, 4 * sizeof(double));
    json_t *report = compare(chain, searches[_i].cost_model, true, (const char *[]){"default", "search"}, 2);
    ck_assert_int_eq(number_at(report, "policies.0.kernels"), searches[_i].by_default);
    ck_assert_int_eq(number_at(report, "policies.1.kernels"), searches[_i].by_search);
    ck_assert_double_eq(number_at(report, "policies.1.microseconds"), microseconds_by_launches[searches[_i].by_search]);
}
END_TEST

/* Comparing verifies each plan. */
START_TEST(what_the_search_cuts_round_a_product_is_right) {
    for (size_t count = 1; count < FW_COUNT(microseconds_by_launches); count++)
        microseconds_by_launches[count] = 100.0 / (double)count;
    json_t *report = compare(layer, NULL, true, (const char *[]){"default", "search(rivals=8)"}, 2);
    ck_assert_double_gt(number_at(report, "policies.1.kernels"), number_at(report, "policies.0.kernels"));
}
END_TEST

START_TEST(without_a_gpu_the_report_counts_and_does_not_time) {
    json_t *report = compare(chain, NULL, false, (const char *[]){"none", "default"}, 2);
    const double tensor_bytes = 40 * 64 * 4;
    ck_assert_double_eq(number_at(report, "policies.0.bytes"), 6 * tensor_bytes);
    ck_assert_double_eq(number_at(report, "policies.0.workspace_bytes"), 2 * tensor_bytes);
    ck_assert_double_eq(number_at(report, "policies.1.bytes"), 2 * tensor_bytes);
    ck_assert_double_eq(number_at(report, "policies.1.workspace_bytes"), 0);
    ck_assert_uint_eq(count_at(report, "policies.1"), 4);
}
END_TEST

static fw_status check_unfused(fw_arena *arena, const recipe *test, const fw_graph *graph) {
    fw_plan *plan = NULL;
    FW_TRY(fw_compile(graph,
                      &(fw_compile_options){sizeof(fw_compile_options), "ptx", "sm_90",
                                            FW_NO_ASSEMBLY | FW_CHECK_PASSES, .fusion = "none"},
                      &plan));
    (void)arena;
    fw_status status = fw_verify(graph, plan, test_device("emulator"),
                                 &(fw_verify_options){sizeof(fw_verify_options), .seed = test->seed}, NULL);
    fw_plan_free(plan);
    return status;
}

START_TEST(random_graphs_are_right_unfused) {
    assert_random_graphs_suit(&(random_subject){"the emulator, unfused", NULL, check_unfused}, FOCUS_NONE, 40);
}
END_TEST

TEST_SUITE(policies, tests) {
    tcase_add_test(tests, none_fuses_nothing);
    tcase_add_loop_test(tests, a_written_fusion_is_kept_by_every_backend_and_policy, 0, 4);
    tcase_add_test(tests, a_cost_model_decides_what_fuses);
    tcase_add_loop_test(tests, the_search_follows_the_clock_and_not_the_model, 0, FW_COUNT(searches));
    tcase_add_test(tests, what_the_search_cuts_round_a_product_is_right);
    tcase_add_test(tests, without_a_gpu_the_report_counts_and_does_not_time);
    tcase_add_test(tests, random_graphs_are_right_unfused);
}
