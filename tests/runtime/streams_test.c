/* One program on many threads and streams, and inside a CUDA graph. */
#include "base/integer.h"
#include "base/vec.h"
#include "lower/harness.h"
#include "runtime/device.h"
#include "runtime/symbols.h"
#include "tests/support/allocations.h"
#include "tests/support/kernel_test.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define STREAM_ENTRY_POINTS(X)                                                                                         \
    X(cuStreamCreate)                                                                                                  \
    X(cuStreamDestroy)                                                                                                 \
    X(cuStreamBeginCapture)                                                                                            \
    X(cuStreamEndCapture)                                                                                              \
    X(cuGraphInstantiateWithFlags)                                                                                     \
    X(cuGraphLaunch)                                                                                                   \
    X(cuGraphExecDestroy)                                                                                              \
    X(cuGraphDestroy)

typedef struct {
#define MEMBER(name) __typeof__(name) *(name);
    STREAM_ENTRY_POINTS(MEMBER)
} stream_driver;

static stream_driver cuda;

#define ASSERT_CUDA(name, ...) ck_assert_int_eq(cuda.name(__VA_ARGS__), CUDA_SUCCESS)

static void destroy_stream(void *stream) { cuda.cuStreamDestroy(stream); }

/* The emulator has only the default stream. */
static CUstream new_stream(const fw_device *device) {
#define SYMBOL(name) {FW_STRINGIFY(name), offsetof(stream_driver, name)},
    static const fw_symbol symbols[] = {STREAM_ENTRY_POINTS(SYMBOL)};
    if (device->kind != FW_DEVICE_CUDA) return NULL;
    ck_assert_ptr_null(fw_find_symbols(dlopen("libcuda.so.1", RTLD_NOW), symbols, FW_COUNT(symbols), &cuda));
    CUstream stream = NULL;
    ASSERT_OK(fw_device_enter_for(test_arena(), device));
    ASSERT_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    fw_arena_defer(test_arena(), destroy_stream, stream);
    return stream;
}

static fw_plan *plan_for(const fw_device *device, const char *backend, const char *graph, const char *knobs) {
    return test_plan(test_graph(graph),
                     (fw_compile_options){.backend = backend, .target = fw_device_target(device), .knobs = knobs});
}

/* A constant image of a tensor, which must have no gaps. */
static void *image_of(const fw_harness *harness, size_t position, double value) {
    const fw_tensor_info *tensor = &harness->tensors[position];
    void *image = FW_NEW(test_arena(), char, tensor->bytes);
    test_fill(&(test_tensor){VALUES(value)}, tensor->type, image,
              (int64_t)tensor->bytes * 8 / fw_dtype_bits(tensor->type));
    return image;
}

static void fill(const fw_harness *harness, size_t position, double value) {
    ASSERT_OK(fw_device_write(harness->device, harness->bindings[position].data, image_of(harness, position, value),
                              harness->tensors[position].bytes));
}

/* Buffers between guard zones for y = f(first, second), with a stream of their own. */
static fw_harness *buffers_for(const fw_plan *plan, fw_device *device, double first, double second) {
    fw_harness *harness = NULL;
    CUstream stream = new_stream(device);
    ASSERT_OK(fw_harness_open(fw_arena_new(test_arena()), plan, device, (fw_size_values){0}, true, &harness));
    fill(harness, 0, first);
    fill(harness, 1, second);
    harness->execution.stream = stream;
    return harness;
}

enum { RESULT = 2 };

typedef struct {
    const fw_program *program;
    const fw_harness *buffers;
    const void *expected, *zeros;
    void *seen;
    int runs;
    pthread_t thread;
    fw_status status;
} worker;

static worker worker_for(const fw_program *program, const fw_harness *buffers, double expected, int runs) {
    return (worker){program,
                    buffers,
                    image_of(buffers, RESULT, expected),
                    image_of(buffers, RESULT, 0),
                    image_of(buffers, RESULT, 0),
                    runs};
}

static fw_status clear_result(const worker *w) {
    const fw_harness *buffers = w->buffers;
    return fw_device_write(buffers->device, buffers->bindings[RESULT].data, w->zeros, buffers->tensors[RESULT].bytes);
}

static fw_status check_result(const worker *w) {
    const fw_harness *buffers = w->buffers;
    size_t bytes = buffers->tensors[RESULT].bytes;
    FW_TRY(fw_device_synchronize(buffers->device, buffers->execution.stream));
    FW_TRY(fw_device_read(buffers->device, w->seen, buffers->bindings[RESULT].data, bytes));
    return memcmp(w->seen, w->expected, bytes) ? FW_FAIL(FW_MISMATCH, "the result is wrong") : FW_OK;
}

static void *work(void *context) {
    worker *w = context;
    for (int run = 0; run < w->runs && !w->status; run++) {
        w->status = clear_result(w);
        if (!w->status) w->status = fw_execute(w->program, &w->buffers->execution);
        if (!w->status) w->status = check_result(w);
    }
    return NULL;
}

static const char *const backends[] = {"ptx", "cudnn"};

START_TEST(threads_share_one_program) {
    enum { THREADS = 8 };
    if (strcmp(backends[_i], "ptx") != 0 && !test_gpu_for(backends[_i])) return;
    fw_device *gpu = test_gpu();
    fw_device *device = gpu ? gpu : test_device("emulator");
    const fw_plan *plan =
        plan_for(device, backends[_i],
                 "graph f(x: f16[1,4,10,10] strides[400,1,40,4], w: f16[4,4,3,3] strides[36,1,12,4]) {"
                 " y = convolution(x, w) return y }",
                 NULL);
    worker workers[THREADS];
    for (int t = 0; t < THREADS; t++) {
        const fw_harness *buffers = buffers_for(plan, device, t + 1, 1);
        workers[t] = worker_for(t ? workers[0].program : buffers->program, buffers, 36 * (t + 1),
                                gpu ? test_repetitions(1000) : 5);
    }
    for (int t = 0; t < THREADS; t++) ck_assert_int_eq(pthread_create(&workers[t].thread, NULL, work, &workers[t]), 0);
    for (int t = 0; t < THREADS; t++) ck_assert_int_eq(pthread_join(workers[t].thread, NULL), 0);
    for (int t = 0; t < THREADS; t++) {
        ASSERT_OK(workers[t].status);
        ASSERT_OK(fw_harness_check_guards(workers[t].buffers));
    }
}
END_TEST

static void *ask_for_workspaces(void *context) {
    worker *w = context;
    for (int run = 0; run < w->runs && !w->status; run++) {
        const fw_size_value size = {"N", 64L * (1 + run / 3 % 4)};
        size_t bytes = 0;
        w->status = fw_workspace_size(w->program, (fw_size_values){&size, 1}, &bytes);
        if (!w->status && bytes != (size_t)size.value * sizeof(float))
            w->status = FW_FAIL(FW_MISMATCH, "%zu bytes at N=%d", bytes, (int)size.value);
    }
    return NULL;
}

START_TEST(threads_at_different_sizes_each_get_their_own) {
    enum { THREADS = 4 };
    fw_device *device = test_device("emulator");
    const fw_graph *graph = test_graph("size N in 1..256 graph f(x: f32[N]) { e = exp(x) y = neg(e) return y }");
    const fw_plan *plan = test_plan(
        graph, (fw_compile_options){.backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY, .passes = "dce"});
    fw_harness *harness = NULL;
    ASSERT_OK(fw_harness_open(fw_arena_new(test_arena()), plan, device, test_sizes("N=1"), false, &harness));
    worker workers[THREADS];
    for (int t = 0; t < THREADS; t++) {
        workers[t] = (worker){harness->program, .runs = 100000};
        ck_assert_int_eq(pthread_create(&workers[t].thread, NULL, ask_for_workspaces, &workers[t]), 0);
    }
    for (int t = 0; t < THREADS; t++) ck_assert_int_eq(pthread_join(workers[t].thread, NULL), 0);
    for (int t = 0; t < THREADS; t++) ASSERT_OK(workers[t].status);
}
END_TEST

/* In the global mode the driver refuses any allocation or wait during the capture. */
static CUgraphExec capture(const fw_harness *harness) {
    CUstream stream = harness->execution.stream;
    CUgraph graph = NULL;
    CUgraphExec replay = NULL;
    ASSERT_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    test_watch_allocations(TEST_FAIL_NONE);
    fw_status status = fw_execute(harness->program, &harness->execution);
    size_t allocations = test_stop_watching().count;
    ASSERT_OK(status);
    ASSERT_CUDA(cuStreamEndCapture, stream, &graph);
    ck_assert_uint_eq(allocations, 0);
    ASSERT_CUDA(cuGraphInstantiateWithFlags, &replay, graph, 0);
    ASSERT_CUDA(cuGraphDestroy, graph);
    return replay;
}

static const char product[] = "graph f(a: f16[64,1024], b: f16[1024,64]) { y = matmul(a, b) return y }";

START_TEST(a_captured_execution_replays_after_other_work) {
    fw_device *gpu = test_gpu_for(backends[_i]);
    if (!gpu) return;
    bool is_ptx = !strcmp(backends[_i], "ptx");
    const fw_harness *small = buffers_for(plan_for(gpu, backends[_i], product, is_ptx ? "splits=4" : NULL), gpu, 1, 1);
    ck_assert(small->execution.workspace_size > 0 || !is_ptx);
    CUgraphExec replay = capture(small);

    const char *larger = "graph f(a: f16[512,8192], b: f16[8192,512]) { y = matmul(a, b) return y }";
    const fw_harness *other = buffers_for(plan_for(gpu, backends[_i], larger, NULL), gpu, 1, 1);
    worker bystander = worker_for(other->program, other, 8192, 1),
           replayer = worker_for(NULL, small, 2048, test_repetitions(100));
    work(&bystander);
    ASSERT_OK(bystander.status);

    fill(small, 0, 2);
    for (int run = 0; run < replayer.runs; run++) {
        ASSERT_OK(clear_result(&replayer));
        ASSERT_CUDA(cuGraphLaunch, replay, small->execution.stream);
        ASSERT_OK(check_result(&replayer));
    }
    ASSERT_OK(check_result(&bystander));
    ASSERT_OK(fw_harness_check_guards(small));
    ASSERT_OK(fw_harness_check_guards(other));
    ASSERT_CUDA(cuGraphExecDestroy, replay);
}
END_TEST

TEST_SUITE(streams, tests) {
    tcase_add_test(tests, threads_at_different_sizes_each_get_their_own);
    tcase_add_loop_test(tests, threads_share_one_program, 0, FW_COUNT(backends));
    tcase_add_loop_test(tests, a_captured_execution_replays_after_other_work, 0, FW_COUNT(backends));
}
