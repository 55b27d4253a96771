/* Devices, and a hand-made plan running on each that there is. */
#include "base/owned.h"
#include "runtime/timing.h"
#include "tests/runtime/sample_plan.h"
#include "tests/support/kernel_test.h"

#include "runtime/device.h"

#include <string.h>

enum { ROWS = 9, COUNT = ROWS * SAMPLE_COLUMNS };

typedef struct {
    fw_device *device;
    fw_program *program;
    float gain;
    fw_size_value rows;
    fw_binding bindings[3];
    fw_execution execution;
} setting;

/* The plan is freed before its program runs. Its cubin is not a real one. */
static setting *prepare(fw_device *device, fw_plan_data *data) {
    setting *s = FW_NEW(test_arena(), setting, 1);
    *s = (setting){device, .gain = 2, .rows = {"M", ROWS}};
    data->modules.items[0].cubin.size = 0;
    ASSERT_OK(fw_target_find("sm_80", &data->variants.items[0].target));
    fw_bytes bytes = fw_plan_encode(test_arena(), data);
    fw_plan *plan = NULL;
    ASSERT_OK(fw_plan_from_bytes(bytes.data, bytes.size, &plan));
    ASSERT_OK(fw_program_load(plan, device, &s->program));
    fw_plan_free(plan);
    fw_own_program(test_arena(), s->program);

    s->execution = (fw_execution){sizeof s->execution, s->bindings, FW_COUNT(s->bindings), {&s->rows, 1}};
    ASSERT_OK(fw_workspace_size(s->program, s->execution.sizes, &s->execution.workspace_size));
    ASSERT_OK(fw_device_allocate_in(test_arena(), device, s->execution.workspace_size, &s->execution.workspace));
    float x[COUNT];
    for (int i = 0; i < COUNT; i++) x[i] = (float)i;
    for (int i = SAMPLE_X; i <= SAMPLE_Y; i++) s->bindings[i] = (fw_binding){.uid = i + 1, .data = &s->gain};
    ASSERT_OK(fw_device_allocate_in(test_arena(), device, sizeof x, &s->bindings[SAMPLE_X].data));
    ASSERT_OK(fw_device_allocate_in(test_arena(), device, sizeof x, &s->bindings[SAMPLE_Y].data));
    ASSERT_OK(fw_device_write(device, s->bindings[SAMPLE_X].data, x, sizeof x));
    return s;
}

START_TEST(the_sample_runs_and_can_be_timed) {
    fw_device *device = _i ? test_gpu_for("ptx") : test_device("emulator");
    if (!device) return;
    setting *s = prepare(device, sample_plan());
    ck_assert_uint_eq(s->execution.workspace_size, 256 + 512);
    ASSERT_OK(fw_execute(s->program, &s->execution));
    float y[COUNT];
    ASSERT_OK(fw_device_read(device, y, s->bindings[SAMPLE_Y].data, sizeof y));
    for (int i = 0; i < COUNT; i++) ck_assert_float_eq(y[i], (float)(2 * i + 10 * (i % SAMPLE_COLUMNS) + 1));

    fw_timing timing;
    ASSERT_OK(fw_time_program(test_arena(), s->program, &s->execution, (fw_timing_options){5, 1e9, true}, &timing));
    ck_assert_int_eq(timing.runs, 5);
    if (device->kind == FW_DEVICE_CUDA && !test_is_instrumented())
        ck_assert(timing.step_microseconds[SAMPLE_LAUNCH] > 0 && timing.microseconds < 1000);
}
END_TEST

START_TEST(the_emulator_forgets_the_workspace_between_executions) {
    fw_plan_data *data = sample_plan();
    sample_step(data, SAMPLE_FILL)->guard = fw_size_at_least(data->sizes, sample_rows(data), ROWS);
    setting *s = prepare(test_device("emulator"), data);
    ASSERT_OK(fw_execute(s->program, &s->execution));
    s->rows.value = ROWS - 1;
    ASSERT_FAILS(fw_execute(s->program, &s->execution), FW_DEVICE_ERROR, "written");
}
END_TEST

START_TEST(names_choose_devices) {
    const fw_device *emulator = test_device("emulator,target=sm_80,seed=3,multiprocessors=7");
    ck_assert(!strcmp(fw_device_target(emulator), "sm_80") && emulator->multiprocessors == 7);
    ck_assert_ptr_null(fw_device_target(test_device("cpu")));

    fw_device *device = NULL;
    ASSERT_FAILS(fw_device_open("gpu", &device), FW_INVALID, "unknown device \"gpu\"");
    ASSERT_FAILS(fw_device_open("cuda:-1", &device), FW_INVALID, "unknown device");
    ASSERT_FAILS(fw_device_open("cuda:9999", &device), FW_UNAVAILABLE, "");
    ASSERT_FAILS(fw_device_open("emulator,seed=x", &device), FW_INVALID, "does not take \"seed=x\"");
    ASSERT_FAILS(fw_device_open("emulator,multiprocessors=0", &device), FW_INVALID, "does not take");
    ASSERT_FAILS(fw_device_open("emulator,target=sm_75", &device), FW_UNSUPPORTED, "too old");
    ck_assert_ptr_null(device);
}
END_TEST

START_TEST(a_plan_loads_only_on_its_kind_of_device) {
    const fw_graph *graph = test_graph("graph f(x: f32[8]) { y = neg(x)\n return y }");
    fw_device *emulator = test_device("emulator");
    fw_program *program = NULL;
    ASSERT_FAILS(fw_program_load(sample_load(sample_plan()), test_device("cpu"), &program), FW_INVALID,
                 "needs a GPU or the emulator");
    ASSERT_FAILS(fw_program_load(test_plan(graph, (fw_compile_options){.backend = "reference"}), emulator, &program),
                 FW_INVALID, "runs only on the \"cpu\" device");
    ASSERT_FAILS(fw_program_load(test_plan(graph, (fw_compile_options){.backend = "cudnn", .target = "sm_90"}),
                                 emulator, &program),
                 FW_INVALID, "a plan of the cudnn backend cannot run on");
}
END_TEST

TEST_SUITE(device, tests) {
    tcase_add_loop_test(tests, the_sample_runs_and_can_be_timed, 0, 2);
    tcase_add_test(tests, the_emulator_forgets_the_workspace_between_executions);
    tcase_add_test(tests, names_choose_devices);
    tcase_add_test(tests, a_plan_loads_only_on_its_kind_of_device);
}
