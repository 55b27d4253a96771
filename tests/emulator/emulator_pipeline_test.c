/* Two whole matrix products, written by hand, and what the emulator says once a fault is planted in them. */
#include "base/dtype.h"
#include "base/file.h"
#include "base/random.h"
#include "base/vec.h"
#include "tests/emulator/launch.h"

#include <string.h>

enum { M = 128, N = 32, K = 256 };

static uint16_t to_bf16(int value) { return (uint16_t)fw_encode(FW_BF16, (fw_scalar){.real = value}); }

typedef struct {
    uint16_t operands[M + N][K], product[M][N];
} problem;

/* Elements are -1, 0 or 1, so that bf16 holds every sum. */
static const problem *make_problem(void) {
    problem *made = FW_NEW(test_arena(), problem, 1);
    int (*values)[K] = fw_allocate(test_arena(), M + N, sizeof *values);
    fw_random random = {1};
    for (int i = 0; i < (M + N) * K; i++) {
        values[i / K][i % K] = (int)fw_random_below(&random, 3) - 1;
        made->operands[i / K][i % K] = to_bf16(values[i / K][i % K]);
    }
    for (int i = 0; i < M * N; i++) {
        int sum = 0;
        for (int k = 0; k < K; k++) sum += values[i / N][k] * values[M + i % N][k];
        made->product[i / N][i % N] = to_bf16(sum);
    }
    return made;
}

static test_launch matmul(const problem *given, bool with_wgmma) {
    fw_bytes text;
    ASSERT_OK(fw_read_file(test_arena(),
                           with_wgmma ? "tests/emulator/wgmma_matmul.ptx" : "tests/emulator/mma_matmul.ptx", 1 << 20,
                           &text));
    test_launch launch = {text.data,
                          .architecture = 80,
                          .threads = 64,
                          .blocks = 32,
                          .input = given->operands,
                          .input_size = sizeof given->operands,
                          .output_size = sizeof given->product};
    if (!with_wgmma) return launch;
    const CUtensorMapDataType bf16 = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    launch.architecture = 90;
    launch.threads = 160;
    launch.blocks = launch.cluster = 2;
    launch.maps[0] =
        (test_map){bf16, false, 0, {K, M}, {sizeof given->operands[0]}, {64, 64}, CU_TENSOR_MAP_SWIZZLE_128B};
    launch.maps[1] = (test_map){bf16,
                                false,
                                M * sizeof given->operands[0],
                                {K, N},
                                {sizeof given->operands[0]},
                                {64, 16},
                                CU_TENSOR_MAP_SWIZZLE_128B};
    launch.maps[2] = (test_map){bf16, true, 0, {N, M}, {sizeof given->product[0]}, {32, 64}, CU_TENSOR_MAP_SWIZZLE_64B};
    return launch;
}

START_TEST(computes_the_product) {
    const problem *given = make_problem();
    ck_assert_mem_eq(test_output(matmul(given, _i)), given->product, sizeof given->product);
}
END_TEST

static const struct {
    bool with_wgmma;
    const char *old, *replacement, *report;
} faults[] = {
    {true, "barrier.cluster.arrive; barrier.cluster.wait; // start", "bar.sync 0;", "mbarrier"},
    {true, "barrier.cluster.arrive; barrier.cluster.wait; // end", "", "exit"},
    {true, "again: mbarrier.try_wait.parity.shared.b64 done, [%r24+16], %r26; @!done bra again;", "", "kernel test, "},
    {true, "again: mbarrier.try_wait.parity.shared.b64 done, [%r24], %r26; @!done bra again;", "",
     "read of shared memory"},
    {true, "xor.b32 %r26, %r26, 1;", "", "whose phase 0 lacks 2 of 2 arrivals and 0 bytes"},
    {true, "[%r24], 12288", "[%r24], 12304", "lacks 0 of 1 arrivals and 16 bytes"},
    {true, "wgmma.fence.sync.aligned;", "", "no wgmma.fence"},
    {true, "step:", "add.f32 %r3, %r3, %r3; step:", "an accumulator register was written after the last wgmma.fence"},
    {true, "wgmma.wait_group.sync.aligned 0; // stage", "", "races with the read by a wgmma"},
    {true, "wgmma.wait_group.sync.aligned 0; // stage", "wgmma.wait_group.sync.aligned 1;",
     "races with the read by a wgmma"},
    {true, "wgmma.commit_group.sync.aligned;", "add.f32 %r50, %r3, %r3;", "reads the accumulator of a wgmma in flight"},
    {true, "wgmma.commit_group.sync.aligned;", "mov.b32 %r50, %r3; neg.f32 %r50, %r50;",
     "(neg.f32): reads the accumulator"},
    {true, "bfe.u32 %r25, %r25, 4, 14;", "shl.b32 %r25, %r25, 4;", "reserved bit"},
    {true, "fence.proxy.async.shared::cta;", "", "needs a fence.proxy.async"},
    {true, "bar.sync 1, 128;", "", "read of shared memory"},
    {true, "bar.sync 1, 128;", "bar.sync 1, 160;", "wait for other warps to reach the barrier"},
    {true, "cp.async.bulk.wait_group.read 0;", "", "the block exits while a bulk store of warp 0"},
    {true, "cp.async.bulk.commit_group;", "st.shared.b32 [%s+24576], 1;", "races with the read by a bulk store"},
    {true, "mov.b16 %h0, 3;", "mov.b16 %h0, 7;", "does not fit the cluster"},
    {true, "shl.b32 %r27, %r21, 6;", "mad.lo.u32 %r27, %r21, 64, 4;", "misaligned innermost coordinate"},
    {false, "bar.sync 0;", "", "mbarrier"},
    {false, "cp.async.mbarrier.arrive.noinc.shared.b64 [%r24];", "mbarrier.arrive.shared.b64 _, [%r24];",
     "races with the write by a cp.async of warp 1"},
    {false, ".noinc", "", "deadlock"},
    {false, "[%r24+16];\n    mma", "[%r24+16]; ld.shared.b32 %r50, [%r25]; mma", "races with the"},
    {false, "%r21, 16;\n", "%r21, 17;\n", "outside every allocation"},
};

START_TEST(reports_a_planted_fault) {
    test_launch launch = matmul(make_problem(), faults[_i].with_wgmma);
    launch.body = test_replace(launch.body, faults[_i].old, faults[_i].replacement);
    test_expect_report(launch, faults[_i].report);
}
END_TEST

static const struct {
    const char *old, *replacement;
    bool is_right;
} variants[] = {
    {"fence.proxy.async.shared::cta;\n    bar.sync 1, 128;", "bar.sync 1, 128; @%p0 fence.proxy.async;", true},
    {"step:", "step: mov.b32 %r50, %r3; mov.b32 %r3, %r50;", true},
    {"0x4000004000010000", "0x8000004000010000", false},
    {"0x30, 0x78", "0x10, 0x78", false},
};

START_TEST(runs_a_variant) {
    const problem *given = make_problem();
    test_launch launch = matmul(given, true);
    launch.body = test_replace(launch.body, variants[_i].old, variants[_i].replacement);
    ck_assert_int_eq(memcmp(test_output(launch), given->product, sizeof given->product) == 0, variants[_i].is_right);
}
END_TEST

TEST_SUITE(emulator_pipeline, tests) {
    tcase_add_loop_test(tests, computes_the_product, 0, 2);
    tcase_add_loop_test(tests, reports_a_planted_fault, 0, FW_COUNT(faults));
    tcase_add_loop_test(tests, runs_a_variant, 0, FW_COUNT(variants));
}
