/* The driver's entry points, and PTX that the emulator refuses. */
#include "base/vec.h"
#include "tests/emulator/launch.h"

#include <fenv.h>

static const struct {
    int architecture;
    const char *body, *report;
} refusals[] = {
    {90, "\nfrobnicate.b32 %r0;", "PTX line 8: unknown instruction frobnicate.b32"},
    {90, "add.wrong.s32 %r0, 1, 2;", "unknown modifier .wrong in add.wrong.s32"},
    {90, "add %r0, 1, 2;", "add lacks a type"},
    {90, "add.s32 %r0, 1;", "expected ',', not ';'"},
    {90, "add.s32 1, 1, 2;", "must go to a register"},
    {90, "add.s32 %r160, 1, 2;", "unknown name %r160"},
    {90, "add.s32 %r0, 1, 2x;", "expected a number, not '2x'"},
    {90, "{ .reg .b32 x; } mov.b32 x, 0;", "unknown name x"},
    {90, "{ inner: } bra inner;", "unknown label inner"},
    {90, "twice: twice:", "twice is declared twice"},
    {90, "{", "expected '}' before the end"},
    {90, "call missing;", "defines no function missing"},
    {90, "ld.global.v4.b32 {%r0, %r1}, [%in];", "wrong list length"},
    {90, "cvt.f16.f32 %h0, %r0;", "needs a rounding"},
    {90, "cp.async.cg.shared.global [%s], [%in], 8;", "no copy has this size"},
    {90, "setmaxnreg.inc.sync.aligned.u32 100;", "multiple of 8"},
    {90, "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {%r0, %r1, %r2, %r3}, %d0, %d1, 1, 1, 1, 0, 0;",
     "wrong number of operands"},
    {86, "cvt.rn.satfinite.e4m3x2.f32 %h0, %r0, %r1;", "needs the target sm_89 or newer"},
    {89, "mbarrier.try_wait.parity.shared.b64 %p0, [%s], 0;", "needs the target sm_90 or newer"},
    {80, "mov.u32 %r0, %cluster_ctarank;", "unknown name %cluster_ctarank"},
    {100, "wgmma.fence.sync.aligned;", "needs the target sm_90a"},
};

START_TEST(refuses_bad_ptx) {
    test_expect_report((test_launch){refusals[_i].body, .architecture = refusals[_i].architecture},
                       refusals[_i].report);
}
END_TEST

static CUfunction load_kernel(const char *target, const char *directives, const char *body) {
    CUmodule module = NULL;
    CUfunction function = NULL;
    ASSERT_OK(EMULATOR_CALL(
        cuModuleLoadData, &module,
        fw_format(test_arena(), ".target %s\n.entry k(.param .u64 p) %s { .reg .b64 p0, x; ld.param.u64 p0, [p]; %s }",
                  target, directives, body)));
    ASSERT_FAILS(EMULATOR_CALL(cuModuleGetFunction, &function, module, "other"), FW_DEVICE_ERROR,
                 "no kernel named other");
    ASSERT_OK(EMULATOR_CALL(cuModuleGetFunction, &function, module, "k"));
    return function;
}

static fw_status launch(CUfunction function, CUlaunchConfig config, CUdeviceptr buffer) {
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
    return EMULATOR_CALL(cuLaunchKernelEx, &config, function, (void *[]){&buffer}, NULL);
}

static const CUlaunchConfig one_thread = {.gridDimX = 1, .blockDimX = 1};

START_TEST(refuses_code_for_another_card) {
    CUmodule module = NULL;
    test_context(100, 0);
    load_kernel("sm_80", "", "");
    ASSERT_FAILS(EMULATOR_CALL(cuModuleLoadData, &module, ".target sm_90a"), FW_DEVICE_ERROR, "cannot run on sm_100");
    ASSERT_FAILS(EMULATOR_CALL(cuModuleLoadData, &module, ".target sm_120"), FW_DEVICE_ERROR, "cannot run on sm_100");
}
END_TEST

START_TEST(checks_the_shape_of_a_launch) {
    test_context(90, 0);
    CUfunction kernel = load_kernel("sm_90", ".reqntid 64 .explicitcluster .reqnctapercluster 2, 1, 1", "");
    ASSERT_OK(launch(kernel, (CUlaunchConfig){.gridDimX = 4, .blockDimX = 64}, 0));
    ASSERT_FAILS(launch(kernel, (CUlaunchConfig){.gridDimX = 4, .blockDimX = 32}, 0), FW_DEVICE_ERROR, ".reqntid");
    ASSERT_FAILS(launch(kernel, (CUlaunchConfig){.gridDimX = 3, .blockDimX = 64}, 0), FW_DEVICE_ERROR,
                 "whole clusters");
    ASSERT_FAILS(launch(kernel, (CUlaunchConfig){.gridDimX = 0, .blockDimX = 64}, 0), FW_DEVICE_ERROR, "empty");
    test_expect_report((test_launch){"", .blocks = 16, .cluster = 16}, "over the limit of 8");
    test_expect_report((test_launch){"", .architecture = 80, .blocks = 2, .cluster = 2}, "over the limit of 1");
}
END_TEST

START_TEST(large_shared_memory_must_be_asked_for) {
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    test_context(86, 0);
    CUfunction kernel = load_kernel("sm_86", "", "");
    CUlaunchConfig config = {.gridDimX = 1, .blockDimX = 1, .sharedMemBytes = 49 * 1024};
    ASSERT_FAILS(launch(kernel, config, 0), FW_DEVICE_ERROR, "cuFuncSetAttribute");
    ASSERT_FAILS(EMULATOR_CALL(cuFuncSetAttribute, kernel, limit, 100 * 1024), FW_DEVICE_ERROR, "101376");
    ASSERT_OK(EMULATOR_CALL(cuFuncSetAttribute, kernel, limit, 49 * 1024));
    ASSERT_OK(launch(kernel, config, 0));
    int blocks = 0;
    ASSERT_OK(EMULATOR_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, kernel, 128, config.sharedMemBytes));
    ck_assert_int_eq(blocks, 2);
}
END_TEST

START_TEST(tracks_what_memory_is_written) {
    CUcontext context = test_context(90, 0);
    CUfunction reader = load_kernel("sm_90", "", "ld.global.u64 x, [p0];");
    CUdeviceptr buffer = 0;
    unsigned char bytes[9];
    ASSERT_OK(EMULATOR_CALL(cuMemAlloc, &buffer, sizeof bytes));
    ck_assert_uint_eq(buffer % 256, 0);
    ASSERT_OK(EMULATOR_CALL(cuMemsetD32Async, buffer, 0x04030201, 1, NULL));
    ASSERT_OK(EMULATOR_CALL(cuMemsetD8Async, buffer + 4, 5, 3, NULL));
    ASSERT_FAILS(launch(reader, one_thread, buffer), FW_DEVICE_ERROR, "unwritten");
    ASSERT_OK(EMULATOR_CALL(cuMemcpyHtoD, buffer + 7, "\6", 1));
    ASSERT_OK(launch(reader, one_thread, buffer));
    fw_emulator_forget(context, buffer + 1, 1);
    ASSERT_FAILS(launch(reader, one_thread, buffer), FW_DEVICE_ERROR, "unwritten");
    ASSERT_OK(EMULATOR_CALL(cuMemcpyDtoH, bytes, buffer, sizeof bytes));
    ck_assert_mem_eq(bytes, "\1\377\3\4\5\5\5\6\377", sizeof bytes);
    ASSERT_FAILS(EMULATOR_CALL(cuMemcpyDtoH, bytes, buffer + 1, sizeof bytes), FW_DEVICE_ERROR, "outside");
    ASSERT_OK(EMULATOR_CALL(cuMemFree, buffer));
    ASSERT_FAILS(launch(reader, one_thread, buffer), FW_DEVICE_ERROR, "outside every allocation");
    ASSERT_FAILS(EMULATOR_CALL(cuMemFree, buffer), FW_DEVICE_ERROR, "no allocation starts");
    ASSERT_FAILS(EMULATOR_CALL(cuMemAlloc, &buffer, SIZE_MAX), FW_OUT_OF_MEMORY, "memory");
}
END_TEST

#define WARP_0 ".reg .b32 t; .reg .pred first; mov.u32 t, %tid.x; setp.lt.u32 first, t, 32; @first "

/* Before each, one launch writes the buffer's first word and a dependent one its second. The third is an input. */
static const struct {
    const char *body, *report;
} dependents[] = {
    {"ld.global.u64 x, [p0+16]; griddepcontrol.wait; ld.global.u64 x, [p0]; st.global.u64 [p0+8], x;"},
    {WARP_0 "griddepcontrol.wait; bar.sync 0; ld.global.u64 x, [p0];"},
    {"ld.global.u64 x, [p0]; griddepcontrol.wait;", "a launch that may still run writes there"},
    {"ld.global.u8 x, [p0+15]; griddepcontrol.wait;", "a launch that may still run writes there"},
    {"bar.sync 0;" WARP_0 "griddepcontrol.wait; ld.global.u64 x, [p0];", "before griddepcontrol.wait"},
    {"st.global.u64 [p0+16], 1; griddepcontrol.wait;", "before griddepcontrol.wait"},
};

START_TEST(a_dependent_launch_must_wait) {
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                   .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig early = {.gridDimX = 1, .blockDimX = 64, .attrs = &attribute, .numAttrs = 1};
    for (uint64_t seed = 0; seed < TEST_SEEDS; seed++) {
        test_context(90, seed);
        CUdeviceptr buffer = 0;
        ASSERT_OK(EMULATOR_CALL(cuMemAlloc, &buffer, 24));
        ASSERT_OK(launch(load_kernel("sm_90", "", "st.global.u64 [p0+16], 3;"), one_thread, buffer));
        ASSERT_OK(launch(load_kernel("sm_90", "", "st.global.u64 [p0], 1;"), one_thread, buffer));
        ASSERT_OK(launch(load_kernel("sm_90", "", "griddepcontrol.wait; st.global.u64 [p0+8], 2;"), early, buffer));
        fw_status status = launch(load_kernel("sm_90", "", dependents[_i].body), early, buffer);
        if (dependents[_i].report)
            ASSERT_FAILS(status, FW_DEVICE_ERROR, dependents[_i].report);
        else
            ASSERT_OK(status);
    }
}
END_TEST

START_TEST(the_callers_rounding_is_kept_apart) {
    ck_assert_int_eq(fesetround(FE_UPWARD), 0);
    const uint32_t *sum =
        test_output((test_launch){"add.f32 %r0, 0f3F800000, 0f30000000; st.global.b32 [%mine], %r0;"});
    ck_assert_int_eq(fegetround(), FE_UPWARD);
    ck_assert_int_eq(fesetround(FE_TONEAREST), 0);
    ck_assert_uint_eq(*sum, 0x3F800000);
}
END_TEST

START_TEST(the_seed_picks_the_order_of_warps) {
    test_launch race = {"atom.global.add.u32 %r0, [ticket], 1; st.global.b32 [%mine], %r0;", ".global .b32 ticket;",
                        .threads = 256};
    uint32_t tickets[TEST_SEEDS + 1], differences = 0;
    for (int i = 0; i <= TEST_SEEDS; i++) {
        const void *output = NULL;
        race.seed = (uint64_t)i % TEST_SEEDS;
        ASSERT_OK(test_emulate(&race, &output));
        tickets[i] = *(const uint32_t *)output;
        differences += tickets[i] != tickets[0];
    }
    ck_assert_uint_gt(differences, 0);
    ck_assert_uint_eq(tickets[TEST_SEEDS], tickets[0]);
}
END_TEST

TEST_SUITE(emulator_driver, tests) {
    tcase_add_loop_test(tests, refuses_bad_ptx, 0, FW_COUNT(refusals));
    tcase_add_test(tests, refuses_code_for_another_card);
    tcase_add_test(tests, checks_the_shape_of_a_launch);
    tcase_add_test(tests, large_shared_memory_must_be_asked_for);
    tcase_add_test(tests, tracks_what_memory_is_written);
    tcase_add_loop_test(tests, a_dependent_launch_must_wait, 0, FW_COUNT(dependents));
    tcase_add_test(tests, the_callers_rounding_is_kept_apart);
    tcase_add_test(tests, the_seed_picks_the_order_of_warps);
}
