#include "tests/support/kernel_test.h"

#include "base/owned.h"
#include "base/target.h"
#include "base/vec.h"
#include "ir/evaluate/array.h"
#include "lower/backend.h"
#include "runtime/device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

static const char default_target[] = "sm_90";

fw_graph *test_graph(const char *text) {
    if (!strstr(text, "fusewright 1")) text = fw_format(test_arena(), "fusewright 1\n%s", text);
    fw_graph *graph = NULL;
    ASSERT_OK(fw_graph_parse(text, strlen(text), "test.fwg", &graph));
    fw_own_graph(test_arena(), graph);
    return graph;
}

fw_size_values test_sizes(const char *text) {
    FW_VEC(fw_size_value) sizes = {0};
    char *rest = fw_copy_string(test_arena(), text);
    while (rest && *rest) {
        const char *name = strsep(&rest, "=");
        ck_assert_msg(rest, "\"%s\" is not a list of NAME=VALUE", text);
        FW_PUSH(test_arena(), sizes, (fw_size_value){name, strtoll(strsep(&rest, ","), NULL, 10)});
    }
    return (fw_size_values){sizes.items, sizes.count};
}

fw_plan *test_plan(const fw_graph *graph, fw_compile_options options) {
    options.struct_size = sizeof options;
    fw_plan *plan = NULL;
    ASSERT_OK(fw_compile(graph, &options, &plan));
    fw_own_plan(test_arena(), plan);
    return plan;
}

const char *test_listing(const char *graph, fw_compile_options options, const char *form) {
    options.struct_size = sizeof options;
    options.flags |= FW_NO_ASSEMBLY;
    if (!options.backend) options.backend = "ptx";
    if (!options.target) options.target = default_target;
    char *text = NULL;
    ASSERT_OK(strcmp(form, "explain") ? fw_emit(test_graph(graph), &options, form, &text)
                                      : fw_explain(test_graph(graph), &options, FW_AS_TEXT, &text));
    fw_arena_defer(test_arena(), fw_free, text);
    return text;
}

int test_count_launches(const fw_plan *plan) {
    int count = 0;
    const fw_plan_data *data = fw_plan_contents(plan);
    FW_EACH (step, data->variants.items[0].steps)
        count += step->kind == FW_STEP_LAUNCH && fw_runs_typically(data->sizes, step);
    return count;
}

int test_count_matches(const char *text, const char *fragment) {
    int count = 0;
    for (const char *found = strstr(text, fragment); found; found = strstr(found + 1, fragment)) count++;
    return count;
}

fw_device *test_device(const char *name) {
    fw_device *device = NULL;
    ASSERT_OK(fw_device_open(name, &device));
    fw_own_device(test_arena(), device);
    return device;
}

static bool is_allowed(const char *kind) {
    const char *only = getenv("FW_TEST_DEVICE");
    return !only || !*only || !strncmp(only, kind, strlen(kind));
}

fw_device *test_gpu(void) {
    if (!is_allowed("cuda")) return NULL;
    const char *name = getenv("FW_TEST_DEVICE");
    /* Making a context takes longer than most tests, so tests that share a process (CK_FORK=no) keep one open. */
    static fw_device *kept_open;
    if (name && *name && !kept_open) fw_status_free(fw_device_open(name, &kept_open));
    if (name && *name) return test_device(name);
    const fw_driver *driver = NULL;
    fw_status status = fw_driver_open(&driver);
    bool is_missing = fw_status_code(status) == FW_UNAVAILABLE;
    fw_status_free(status);
    return is_missing ? NULL : test_device("cuda:0");
}

const fw_cudnn_library *test_real_cudnn(void) {
#ifdef __SANITIZE_ADDRESS__
    __lsan_disable();
#endif
    const fw_cudnn_library *library = NULL;
    fw_status_free(fw_cudnn_open(&library));
    return library;
}

fw_device *test_gpu_for(const char *backend) {
    fw_device *gpu = test_gpu();
    if (gpu && (strcmp(backend, "cudnn") != 0 || test_real_cudnn())) return gpu;
    test_skip(gpu ? "there is no cuDNN" : "there is no GPU");
    return NULL;
}

/* One test on one device at one set of sizes. */
typedef struct {
    const kernel_test *test;
    const fw_graph *graph;
    const fw_plan *plan;
    fw_device *device;
    fw_size_values sizes;
} trial;

typedef fw_status (*trial_check)(const trial *);

static fw_status check_lowering(const kernel_test *test, fw_compile_options options, const fw_plan *plan) {
    bool has_other_launches = test->launches && test->launches != test_count_launches(plan);
    if (!has_other_launches && !test->method) return FW_OK;
    const char *report = test_listing(test->graph, options, "explain");
    if (has_other_launches)
        return FW_FAIL(FW_MISMATCH, "%d launches, not %d:\n%s", test_count_launches(plan), test->launches, report);
    return strstr(report, test->method) ? FW_OK : FW_FAIL(FW_MISMATCH, "no \"%s\" in:\n%s", test->method, report);
}

static fw_status check_on(const kernel_test *test, fw_device *device, trial_check check) {
    trial current = {test, test_graph(test->graph), .device = device};
    fw_compile_options options = {.backend = test->backend ? test->backend : "ptx",
                                  .target = test->target ? test->target : fw_device_target(device),
                                  .flags = test->flags | FW_CHECK_PASSES |
                                           (device->kind == FW_DEVICE_EMULATOR ? FW_NO_ASSEMBLY : 0),
                                  .knobs = test->knobs,
                                  .passes = test->passes};
    current.plan = test_plan(current.graph, options);
    if (test->target || (options.target && !strcmp(options.target, default_target)))
        FW_TRY(check_lowering(test, options, current.plan));
    for (char *rest = fw_copy_string(test_arena(), test->sizes ? test->sizes : ""); rest;) {
        const char *sizes = strsep(&rest, ";");
        current.sizes = test_sizes(sizes);
        FW_TRY(fw_status_within(check(&current), (fw_location){0}, "on %s%s%s", fw_device_description(device),
                                *sizes ? " at " : "", sizes));
    }
    return FW_OK;
}

static bool can_run(const fw_device *gpu, const char *target_name) {
    const fw_target *target = gpu->target;
    if (target_name) ASSERT_OK(fw_target_find(target_name, &target));
    return fw_target_runs_on(target, gpu->architecture);
}

static bool uses_backend(const kernel_test *test, const char *name) {
    return !strcmp(test->backend ? test->backend : "ptx", name);
}

static fw_status check_everywhere(const kernel_test *test, trial_check check) {
    if (uses_backend(test, "reference")) return check_on(test, test_device("cpu"), check);
    bool is_emulated = uses_backend(test, "ptx") && !test->needs_gpu && is_allowed("emulator");
    if (is_emulated)
        FW_TRY(check_on(test,
                        test_device(fw_format(test_arena(), "emulator,target=%s,seed=%" PRIu64,
                                              test->target ? test->target : default_target, test->seed)),
                        check));
    fw_device *gpu = test_gpu();
    if (gpu && can_run(gpu, test->target)) return check_on(test, gpu, check);
    if (!is_emulated) test_skip(gpu ? "the GPU cannot run the test's target" : "there is no GPU");
    return FW_OK;
}

static fw_status check_agreement(const trial *current) {
    const kernel_test *test = current->test;
    fw_verify_options options = {sizeof options, current->sizes, test->seed,
                                 test->special_values ? FW_VERIFY_SPECIAL_VALUES : 0};
    return fw_verify(current->graph, current->plan, current->device, &options, NULL);
}

void test_assert_agrees(const kernel_test *test, const char *file, int line) {
    test_assert_ok(check_everywhere(test, check_agreement), file, line);
}

static fw_host_tensor make_input(fw_arena *arena, const trial *current, const test_tensor *given) {
    fw_tensor_info info = {.struct_size = sizeof info};
    for (size_t i = 0; !info.name || strcmp(info.name, given->name) != 0; i++)
        ASSERT_OK(fw_plan_tensor(current->plan, i, current->sizes, &info));
    int64_t count = fw_array_shape(info.type, (int)info.rank, info.dims).count;
    fw_host_tensor input = {given->name, info.type, info.rank, .bytes = (size_t)fw_packed_bytes(info.type, count)};
    memcpy(input.dims, info.dims, sizeof input.dims);
    void *data = FW_NEW(arena, char, input.bytes);
    test_fill(given, info.type, data, count);
    input.data = data;
    return input;
}

static fw_status check_values(const trial *current) {
    const kernel_test *test = current->test;
    fw_arena *arena = fw_arena_new(test_arena());
    FW_VEC(fw_host_tensor) inputs = {0};
    for (const test_tensor *given = test->inputs; given && given->name; given++)
        FW_PUSH(arena, inputs, make_input(arena, current, given));
    fw_host_tensor *outputs = NULL;
    size_t output_count = 0;
    FW_TRY(fw_run(current->plan, current->device,
                  &(fw_run_options){sizeof(fw_run_options), inputs.items, inputs.count, current->sizes}, &outputs,
                  &output_count));
    fw_arena_defer(arena, fw_free, outputs);
    for (const test_tensor *expected = test->outputs; expected->name; expected++) {
        size_t position = 0;
        while (position < output_count && strcmp(outputs[position].name, expected->name) != 0) position++;
        if (position == output_count) return FW_FAIL(FW_INVALID, "there is no output named %s", expected->name);
        FW_TRY(test_compare(&outputs[position], expected, test->tolerance));
    }
    fw_arena_free(arena);
    return FW_OK;
}

void test_assert_computes(const kernel_test *test, const char *file, int line) {
    test_assert_ok(check_everywhere(test, check_values), file, line);
}

fw_status test_check_plan(const fw_plan *plan, fw_device *device, const kernel_test *test) {
    return check_values(&(trial){test, .plan = plan, .device = device, .sizes = test_sizes(test->sizes)});
}
