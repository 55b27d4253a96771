/* cuDNN plans run through the whole runtime, against the stand-in of fake/. */
#include "runtime/cudnn/executor.h"
#include "runtime/cudnn/script.h"
#include "tests/cudnn/cases.h"
#include "tests/cudnn/fake_gpu.h"
#include "tests/support/cudnn_cases.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, RUNS = 200, MOST_ELEMENTS = 99 };

static const char *const increment = "size N in 1..99\n graph f(x: f32[N]) { y = add(x, 1)\n return y }";

static void assert_agrees(const char *graph, const char *sizes, uint64_t flags) {
    fw_verify_options options = {sizeof options, test_sizes(sizes), .flags = flags};
    ck_assert(!cudnn_report(fw_verify(test_graph(graph), cudnn_plan(graph), fake_gpu(), &options, NULL), graph));
}

START_TEST(a_case_agrees_with_the_reference) {
    const cudnn_lowering_case *c = &cudnn_cases[_i];
    for (char *rest = fw_copy_string(test_arena(), c->sizes ? c->sizes : ""); rest;)
        assert_agrees(c->graph, strsep(&rest, ";"), 0);
}
END_TEST

START_TEST(ops_that_take_several_modes_agree_at_the_edges) {
    static const char *const built[] = {"relu",   "min",       "max",   "logical",
                                        "select", "softplus(", "gelu(", "tanh_backward"};
    for (int i = 0; i < cudnn_op_count; i++)
        for (size_t j = 0; j < FW_COUNT(built); j++)
            if (!strncmp(cudnn_ops[i], built[j], strlen(built[j])))
                assert_agrees(cudnn_op_graph(cudnn_ops[i], false), NULL, FW_VERIFY_SPECIAL_VALUES);
}
END_TEST

START_TEST(fp8_results_are_clamped) {
    assert_agrees("graph f(x: f32[40,24]) { y: f8e4m3 = cast(x)\n z: f8e5m2 = mul(x, 1e5)\n return y, z }", NULL,
                  FW_VERIFY_SPECIAL_VALUES);
    assert_agrees("graph f(a: i8[16,32], b: i8[32,16]) { y: f8e4m3 = matmul(a, b)\n return y }", NULL, 0);
}
END_TEST

static fw_program *load(const char *graph) {
    fw_compile_options options = {.backend = "cudnn", .target = "sm_90"};
    fw_program *program = NULL;
    ASSERT_OK(fw_program_load(test_plan(test_graph(graph), options), fake_gpu(), &program));
    return program;
}

static size_t workspace_at(const fw_program *program, int64_t count) {
    size_t bytes = 0;
    ASSERT_OK(fw_workspace_size(program, (fw_size_values){&(fw_size_value){"N", count}, 1}, &bytes));
    return bytes;
}

START_TEST(the_cache_is_bounded_and_keeps_what_is_used) {
    fw_program *program = load(increment);
    for (int64_t count = 1; count <= MOST_ELEMENTS; count++) {
        workspace_at(program, count);
        workspace_at(program, 1);
    }
    ck_assert(fake_state()->plans == FW_CUDNN_CACHED_PLANS && fake_state()->plans_built == MOST_ELEMENTS);
    workspace_at(program, 2);
    ck_assert_int_eq(fake_state()->plans_built, MOST_ELEMENTS + 1);
    fw_program_free(program);
    ck_assert_int_eq(fake_state()->descriptors, 0);
}
END_TEST

/* Returns the program if every run was right. */
static void *run_often(void *program) {
    alignas(256) float x[MOST_ELEMENTS] = {0}, y[MOST_ELEMENTS], workspace[1024];
    for (int run = 0; run < RUNS; run++) {
        fw_size_value count = {"N", 1 + run % MOST_ELEMENTS};
        fw_binding bindings[] = {{.name = "x", .data = x}, {.name = "y", .data = y}};
        x[count.value - 1] = (float)run;
        fw_execution execution = {sizeof execution, bindings, 2, {&count, 1}, workspace, sizeof workspace};
        if (cudnn_report(fw_execute(program, &execution), "") || y[count.value - 1] != (float)run + 1) return NULL;
    }
    return program;
}

START_TEST(threads_share_a_program_but_no_handle) {
    fw_program *program =
        load("size N in 1..99\n graph f(x: f32[N]) { h: f16 = cast(x)\n y: f32 = add(h, 1)\n return y }");
    ck_assert_int_eq(fake_state()->handles, 1);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) ck_assert_int_eq(pthread_create(&threads[i], NULL, run_often, program), 0);
    for (int i = 0; i < THREADS; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        ck_assert_ptr_eq(result, program);
    }
    fw_program_free(program);
    ck_assert(fake_state()->descriptors == 0 && fake_state()->handles == 0);
}
END_TEST

START_TEST(a_damaged_script_is_refused) {
    fw_library_call call = fw_plan_contents(cudnn_plan(increment))->variants.items[0].steps.items[0].call;
    size_t count = call.code.size / sizeof(fw_cudnn_row), refusals = 0;
    fw_cudnn_row *rows = FW_COPY(test_arena(), fw_cudnn_row, call.code.data, count);
    call.code.data = rows;
    fw_cudnn_script script;
    for (size_t i = 0; i < count; i++) {
        bool refers = rows[i].kind == FW_CUDNN_SIZE_ELEMENT || rows[i].kind == FW_CUDNN_BIND_BUFFER ||
                      rows[i].kind == FW_CUDNN_HEURISTICS;
        if (!refers) continue;
        rows[i].value += 100;
        ASSERT_FAILS(fw_cudnn_read_script(&call, &script), FW_INVALID, "of the cuDNN call is not valid");
        rows[i].value -= 100;
        refusals++;
    }
    ck_assert_uint_gt(refusals, 2);
    call.code.size = 4 * sizeof *rows;
    ASSERT_FAILS(fw_cudnn_read_script(&call, &script), FW_INVALID, "does not end in an operation graph");
}
END_TEST

START_TEST(the_loader_takes_a_file_or_a_folder_but_prefers_what_is_loaded) {
    const char *path = FW_FAKE_CUDNN;
    const char *settings[] = {path, fw_copy_chars(test_arena(), path, (size_t)(strrchr(path, '/') - path)), "/absent"};
    if (_i == 2) ck_assert_ptr_nonnull(fake_state());
    setenv("FUSEWRIGHT_CUDNN", settings[_i], true);
    const fw_cudnn_library *library = NULL;
    ASSERT_OK(fw_cudnn_open(&library));
    ck_assert_str_eq(library->path, path);
    ck_assert_str_eq(library->version_text, "9.19.3");
}
END_TEST

START_TEST(a_wrong_setting_is_an_error) {
    setenv("FUSEWRIGHT_CUDNN", _i ? "libm.so.6" : "/absent", true);
    ASSERT_FAILS(fw_cudnn_open(&(const fw_cudnn_library *){NULL}), FW_UNAVAILABLE,
                 _i ? "is not cuDNN 9: it lacks cudnnGetVersion" : "that FUSEWRIGHT_CUDNN names did not load");
}
END_TEST

START_TEST(what_cudnn_frontend_ran_gives_its_results) { cudnn_assert_frontend_case(_i, fake_gpu()); }
END_TEST

TEST_SUITE(cudnn_host, tests) {
    tcase_add_loop_test(tests, a_case_agrees_with_the_reference, 0, cudnn_case_count);
    tcase_add_loop_test(tests, what_cudnn_frontend_ran_gives_its_results, 0, TEST_CUDNN_CASE_COUNT);
    tcase_add_test(tests, ops_that_take_several_modes_agree_at_the_edges);
    tcase_add_test(tests, fp8_results_are_clamped);
    tcase_add_test(tests, the_cache_is_bounded_and_keeps_what_is_used);
    tcase_add_test(tests, threads_share_a_program_but_no_handle);
    tcase_add_test(tests, a_damaged_script_is_refused);
    tcase_add_loop_test(tests, the_loader_takes_a_file_or_a_folder_but_prefers_what_is_loaded, 0, 3);
    tcase_add_loop_test(tests, a_wrong_setting_is_an_error, 0, 2);
}
