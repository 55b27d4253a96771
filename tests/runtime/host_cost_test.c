/* What loading and executing cost the host. FW_SHOW_TIMES=1 prints the figures. */
#include "base/vec.h"
#include "lower/harness.h"
#include "runtime/program.h"
#include "tests/support/allocations.h"
#include "tests/support/kernel_test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const struct {
    const char *graph, *sizes;
} cases[] = {
    {"graph add(x: f16[4096], b: f16[4096]) { y = add(x, b) return y }"},
    {"graph gemm(a: bf16[256,256], b: bf16[256,256]) { y = matmul(a, b) return y }"},
    {"size M in 1..65536 graph named_gemm(a: bf16[M,256], b: bf16[256,256], c: bf16[256]) {"
     " p = matmul(a, b) s = add(p, c) y = gelu(s) return y }",
     "M=256"},
    {"size M in 1..65536 size N in 1..131072 graph named_softmax(x: bf16[M,N]) { y = softmax(x, axis=1) return y }",
     "M=64,N=1000"},
    {"size B in 1..256 size S in 1..16384 graph named_attention(q: bf16[B,8,S,64], k: bf16[B,8,S,64], v: "
     "bf16[B,8,S,64]) {"
     " o = attention(q, k, v) return o }",
     "B=1,S=128"},
    {"size B in 1..256 size S in 1..16384 size T in 1..65536"
     " graph all_named(q: bf16[B,8,S,64], k: bf16[B,2,T,64], v: bf16[B,2,T,64]) {"
     " o = attention(q, k, v) return o }",
     "B=1,S=64,T=64"},
};

enum { FIXED_GEMM = 1 };

/* Fewer than the driver's queue holds, so that no launch waits for the GPU. */
enum { RUNS = 200, ATTEMPTS = 50 };

static double microseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void show(const fw_plan *plan, const char *what, double microseconds) {
    if (getenv("FW_SHOW_TIMES")) printf("%s: %s %.2f us\n", fw_plan_name(plan), what, microseconds);
}

static fw_harness *harness_on(fw_device *device, int position) {
    fw_compile_options options = {.backend = "ptx", .target = fw_device_target(device)};
    if (device->kind == FW_DEVICE_EMULATOR) options.flags = FW_NO_ASSEMBLY;
    fw_harness *harness = NULL;
    ASSERT_OK(fw_harness_new(fw_arena_new(test_arena()), test_plan(test_graph(cases[position].graph), options), device,
                             &(fw_harness_options){test_sizes(cases[position].sizes)}, &harness));
    ASSERT_OK(fw_device_enter_for(test_arena(), device));
    return harness;
}

static fw_status execute(const fw_harness *harness) { return fw_execute(harness->program, &harness->execution); }

/* As if the execution before had had other sizes. */
static fw_status execute_afresh(const fw_harness *harness) {
    harness->program->recent->values[0] = FW_NO_SIZE;
    return execute(harness);
}

static double least_microseconds(fw_status (*queue)(const fw_harness *), const fw_harness *harness) {
    double least = INFINITY;
    int runs = harness->device->kind == FW_DEVICE_CUDA ? test_repetitions(RUNS) : RUNS;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        fw_status status = FW_OK;
        double start = microseconds_now();
        for (int run = 0; run < runs && !status; run++) status = queue(harness);
        least = fmin(least, (microseconds_now() - start) / runs);
        ASSERT_OK(status);
        ASSERT_OK(fw_device_synchronize(harness->device, NULL));
    }
    return least;
}

/* A driver that keeps the latest launch and makes none */

static struct {
    fw_driver driver;
    const fw_program *program;
    int count;
    CUlaunchConfig config;
    CUlaunchAttribute attributes[2];
    CUfunction function;
    CUtensorMap values[FW_MAX_KERNEL_ARGUMENTS];
    void *arguments[FW_MAX_KERNEL_ARGUMENTS];
} kept;

static CUresult count_launch(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    (void)config, (void)function, (void)arguments, (void)extra;
    kept.count++;
    return CUDA_SUCCESS;
}

static const fw_launch *launch_of(CUfunction function) {
    FW_EACH (variant, kept.program->variants)
        for (size_t i = 0; i < variant->variant->steps.count; i++)
            if (variant->steps[i].function == function) return &variant->steps[i].step->launch;
    abort();
}

static CUresult keep_launch(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    kept.config = *config;
    kept.config.attrs = memcpy(kept.attributes, config->attrs, config->numAttrs * sizeof *config->attrs);
    kept.function = function;
    const fw_launch *launch = launch_of(function);
    for (size_t i = 0; i < launch->arguments.count; i++) {
        bool is_map = launch->arguments.items[i].kind == FW_ARGUMENT_TENSOR_MAP;
        kept.arguments[i] = memcpy(&kept.values[i], arguments[i], is_map ? sizeof(CUtensorMap) : sizeof(int64_t));
    }
    return count_launch(config, function, arguments, extra);
}

/* Returns the device's own driver. */
static const fw_driver *intercept(const fw_harness *harness, __typeof__(cuLaunchKernelEx) *launch) {
    const fw_driver *own = harness->device->driver;
    kept.driver = *own;
    kept.driver.cuLaunchKernelEx = launch;
    kept.program = harness->program;
    kept.count = 0;
    harness->device->driver = &kept.driver;
    return own;
}

static fw_status launch_bare(const fw_harness *harness) {
    return FW_DRIVER_CALL(harness->device->driver, cuLaunchKernelEx, &kept.config, kept.function, kept.arguments, NULL);
}

static double microseconds_without_launching(int position) {
    const fw_harness *harness = harness_on(test_device("emulator"), position);
    const fw_driver *own = intercept(harness, count_launch);
    test_watch_allocations(TEST_FAIL_NONE);
    fw_status status = execute(harness);
    ck_assert_uint_eq(test_stop_watching().count, 0);
    ASSERT_OK(status);
    ck_assert_int_eq(kept.count, 1);
    double microseconds = least_microseconds(execute_afresh, harness);
    harness->device->driver = own;
    show(harness->program->plan, "executing at new sizes, with no launch,", microseconds);
    return microseconds;
}

/* The limit is relative, so that it holds on any machine. */
START_TEST(executing_allocates_nothing_and_named_sizes_add_little) {
    double fixed = microseconds_without_launching(FIXED_GEMM);
    ck_assert_double_lt(microseconds_without_launching(_i), 8 * fixed);
}
END_TEST

START_TEST(executing_adds_at_most_two_microseconds_to_a_bare_launch) {
    fw_device *gpu = test_gpu_for("ptx");
    if (!gpu) return;
    const fw_harness *harness = harness_on(gpu, _i);
    const fw_driver *own = intercept(harness, keep_launch);
    ASSERT_OK(execute(harness));
    gpu->driver = own;
    ck_assert_int_eq(kept.count, 1);
    double bare = least_microseconds(launch_bare, harness), whole = least_microseconds(execute, harness);
    show(harness->program->plan, "a bare launch", bare);
    show(harness->program->plan, "executing", whole);
    double afresh = least_microseconds(execute_afresh, harness);
    show(harness->program->plan, "executing at new sizes", afresh);
    if (test_is_instrumented()) return;
    ck_assert_double_le(whole - bare, 2);
    if (fw_plan_contents(harness->program->plan)->modules.count == 1) ck_assert_double_le(afresh - bare, 2);
}
END_TEST

START_TEST(loading_takes_under_ten_milliseconds_a_kernel) {
    fw_device *gpu = test_gpu_for("ptx");
    if (!gpu) return;
    size_t size = 0;
    const void *bytes = fw_plan_bytes(
        test_plan(test_graph(cases[_i].graph), (fw_compile_options){.backend = "ptx", .device = gpu}), &size);
    fw_plan *plan = NULL;
    fw_program *program = NULL;
    double start = microseconds_now();
    ASSERT_OK(fw_plan_from_bytes(bytes, size, &plan));
    ASSERT_OK(fw_program_load(plan, gpu, &program));
    double microseconds = microseconds_now() - start;
    show(plan, "loading", microseconds);
    if (!test_is_instrumented()) ck_assert_double_lt(microseconds, 1e4 * (double)fw_plan_contents(plan)->modules.count);
    fw_program_free(program);
    fw_plan_free(plan);
}
END_TEST

TEST_SUITE(host_cost, tests) {
    tcase_add_loop_test(tests, executing_allocates_nothing_and_named_sizes_add_little, 0, FW_COUNT(cases));
    tcase_add_loop_test(tests, executing_adds_at_most_two_microseconds_to_a_bare_launch, 0, FW_COUNT(cases));
    tcase_add_loop_test(tests, loading_takes_under_ten_milliseconds_a_kernel, 0, FW_COUNT(cases));
}
