/* Lanes, warps, blocks and clusters working together, and the reports when they do it wrongly. */
#include "base/vec.h"
#include "tests/emulator/launch.h"

static const char doubling[] =
    ".func (.param .b32 result) twice(.param .b32 argument) { .reg .b32 x; .reg .pred zero; ld.param.b32 x, "
    "[argument]; "
    "st.param.b32 [result], 100; setp.eq.u32 zero, x, 0; @zero ret; add.u32 x, x, x; st.param.b32 [result], x; }\n";

#define WAIT(barrier, parity)                                                                                          \
    "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, " barrier ", " parity "; @!done bra again; }"
#define CLUSTER_SYNC "barrier.cluster.arrive; barrier.cluster.wait;"
#define OWN_WORD "mad.lo.u32 %r1, %t, 4, %s;"
#define OTHER_WARPS_WORD "xor.b32 %r2, %t, 32; mad.lo.u32 %r2, %r2, 4, %s;"
#define PEERS_WORD "xor.b32 %r2, %b, 1; mapa.shared::cluster.u32 %r2, %r1, %r2;"

/* Every thread leaves a result in %r0. Those of the first, the second, the 32nd and the last thread are checked. */
static const struct {
    test_launch launch;
    uint32_t expected[4];
} programs[] = {
    {{"shfl.sync.bfly.b32 %r0, %t, 3, 31, -1;"}, {3, 2, 28, 28}},
    {{"shfl.sync.up.b32 %r0|%p0, %t, 1, 0, -1; @!%p0 mov.b32 %r0, 99;"}, {99, 0, 30, 30}},
    {{"shfl.sync.down.b32 %r0, %t, 3, 0x1C1F, -1;"}, {3, 1, 31, 31}},
    {{"shfl.sync.idx.b32 %r0, %t, 10, 0x181F, -1;"}, {2, 2, 26, 26}},
    {{"setp.lt.u32 %p0, %t, 3; vote.sync.ballot.b32 %r0, !%p0, -1;", .threads = 36}, {~7U, ~7U, ~7U, 15}},
    {{"setp.lt.u32 %p0, %t, 16; selp.b32 %r1, 0xFFFF, 0xFFFF0000, %p0; redux.sync.add.u32 %r0, %t, %r1;"},
     {120, 120, 376, 376}},
    {{"sub.s32 %r1, %t, 40; redux.sync.max.s32 %r0, %r1, -1;", .threads = 64}, {-9U, -9U, -9U, 23}},
    {{"setp.lt.u32 %p0, %t, 40; vote.sync.all.pred %p1, %p0, -1; vote.sync.any.pred %p2, %p0, -1;"
      "selp.b32 %r0, 2, 0, %p1; @%p2 add.u32 %r0, %r0, 1;",
      .threads = 64},
     {3, 3, 3, 1}},
    {{"shr.u32 %r1, %t, 2; match.any.sync.b32 %r0, %r1, -1;"}, {15, 15, 15U << 28, 15U << 28}},
    {{"mov.u32 %r1, %lanemask_lt; mov.u32 %r2, %nctaid.x; add.u32 %r0, %r1, %r2;", .blocks = 3},
     {3, 4, 0x80000002, 0x80000002}},
    {{"add.u32 %r1, %t, %t; prmt.b32 %r1, %r1, 0, 0x4040; add.u32 %r1, %r1, 0x10000; "
      "movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r1;"},
     {0x80000, 0x180010, 0x3F0037, 0x3F0037}},

    /* The lanes meet at a shuffle that comes before their own code. */
    {{"mov.b32 %r1, 0; mov.b32 %r2, 0; bra loop; meet: shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; bra end;"
      "loop: setp.eq.u32 %p0, %r2, %t; @%p0 bra meet; add.u32 %r1, %r1, 10; add.u32 %r2, %r2, 1; bra loop; end:"},
     {10, 0, 300, 300}},
    {{"rem.u32 %r1, %t, 3; mov.b32 %r0, 0; list: .branchtargets a, b, c; brx.idx %r1, list;"
      "a: add.u32 %r0, %r0, 1; b: add.u32 %r0, %r0, 2; c: add.u32 %r0, %r0, 4;"},
     {7, 6, 6, 6}},
    {{"{ .param .b32 x; .param .b32 y; st.param.b32 [x], %t; setp.lt.u32 %p0, %t, 16; call (y), twice, (x);"
      "ld.param.b32 %r0, [y]; st.param.b32 [x], %r0; @%p0 call (y), twice, (x); ld.param.b32 %r0, [y]; }",
      doubling},
     {200, 4, 62, 62}},

    {{OWN_WORD OTHER_WARPS_WORD "st.shared.b32 [%r1], %t; bar.sync 0; ld.shared.b32 %r0, [%r2];", .threads = 64},
     {32, 33, 63, 31}},
    /* Neighbouring bytes, and equal values, are no race. */
    {{"shr.u32 %r2, %t, 5; add.u32 %r1, %r2, %s; st.shared.b8 [%r1], %r2; st.shared.b16 [%s+2], 7; bar.sync 0; "
      "ld.shared.b32 %r0, [%s];",
      .threads = 64},
     {0x70100, 0x70100, 0x70100, 0x70100}},
    /* A barrier does not wait for warps that have exited. */
    {{OWN_WORD OTHER_WARPS_WORD "st.shared.b32 [%r1], %t; st.global.b32 [%mine], 0; setp.ge.u32 %p0, %t, 32; @%p0 ret; "
                                "bar.sync 0; ld.shared.b32 %r0, [%r2];",
      .threads = 64},
     {32, 33, 63, 0}},
    {{OWN_WORD OTHER_WARPS_WORD "st.shared.b32 [%r1], %t; mov.b32 %r0, 0; setp.ge.u32 %p0, %t, 32; @%p0 bar.arrive 3, "
                                "64; @!%p0 bar.sync 3, 64; @!%p0 ld.shared.b32 %r0, [%r2];",
      .threads = 64},
     {32, 33, 63, 0}},
    {{"st.shared.b32 [%s], 0; bar.sync 0; red.shared.add.u32 [%s], %t; bar.sync 0; ld.shared.b32 %r0, [%s];",
      .threads = 128},
     {8128, 8128, 8128, 8128}},
    {{"st.shared.b32 [%s], 0; bar.sync 0; setp.eq.u32 %p0, %t, 40; @%p0 st.shared.b32 [%s+4], 9; @%p0 "
      "st.release.cta.shared.b32 [%s], 1;"
      "spin: ld.acquire.cta.shared.b32 %r1, [%s]; setp.eq.u32 %p1, %r1, 0; @%p1 bra spin; ld.shared.b32 %r0, [%s+4];",
      .threads = 64},
     {9, 9, 9, 9}},

    /* One lane spins while the rest of its warp waits at the barrier. */
    {{"setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 32; bar.sync 0; mov.b32 %r0, 0; setp.ge.u32 %p1, "
      "%t, 32;"
      "@%p1 st.shared.b32 [%s+8], 5; @%p1 mbarrier.arrive.shared.b64 _, [%s]; @%p0 bra alone; meet: bar.sync 0; bra "
      "end;"
      "alone:" WAIT("[%s]", "0") "ld.shared.b32 %r0, [%s+8]; bra meet; end:",
      .threads = 64},
     {5, 0, 0, 0}},
    /* A test that fails does not hold the thread up for good. */
    {{"setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 1; bar.sync 0; mbarrier.test_wait.parity.shared.b64 "
      "%p1, [%s], 0; selp.b32 %r0, 1, 2, %p1;"},
     {2, 2, 2, 2}},

    {{OWN_WORD PEERS_WORD "st.shared.b32 [%r1], %b;" CLUSTER_SYNC "ld.shared::cluster.b32 %r0, [%r2];" CLUSTER_SYNC,
      .blocks = 4, .cluster = 4},
     {1, 1, 1, 2}},
    {{OWN_WORD PEERS_WORD
      "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s+128], 1;" CLUSTER_SYNC
      "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+128], 128; and.b32 %r3, %r2, -128; add.u32 %r4, %t, %b;"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r2], %r4, [%r3+128];" WAIT(
          "[%s+128]", "0") "ld.shared.b32 %r0, [%r1];",
      .blocks = 2, .cluster = 2},
     {1, 2, 32, 31}},
    /* The first block waits for the last, which is resident beside it. */
    {{"setp.eq.u32 %p0, %b, 2; @%p0 red.release.gpu.global.add.u32 [flag], 1; spin: ld.acquire.gpu.global.u32 %r0, "
      "[flag]; setp.lt.u32 %p1, %r0, 32; @%p1 bra spin;",
      ".global .b32 flag;", .blocks = 3},
     {32, 32, 32, 32}},
    {{"setp.lt.u32 %p0, %t, 128; @%p0 setmaxnreg.dec.sync.aligned.u32 40; @!%p0 setmaxnreg.inc.sync.aligned.u32 232; "
      "mov.b32 %r0, 1;",
      .threads = 384},
     {1, 1, 1, 1}},
};

START_TEST(runs_a_program) {
    test_launch launch = programs[_i].launch;
    launch.body = fw_format(test_arena(), "%s st.global.b32 [%%mine], %%r0;", launch.body);
    const uint32_t *output = test_output(launch);
    unsigned threads = (launch.threads ? launch.threads : 32) * (launch.blocks ? launch.blocks : 1);
    const unsigned checked[] = {0, 1, 31, threads - 1};
    for (size_t i = 0; i < FW_COUNT(checked); i++) ck_assert_uint_eq(output[checked[i]], programs[_i].expected[i]);
}
END_TEST

static const struct {
    test_launch launch;
    const char *report;
} faults[] = {
    {{"\nst.global.b32 [%mine+4], 0;", .blocks = 2},
     "kernel test, block (1,0,0), thread (31,0,0), PTX line 8 (st.global.b32): write of 4 bytes at address"},
    {{"ld.global.b8 %r0, [%out+-1];"}, "(offset -1 of an allocation of 128 bytes) is outside every allocation"},
    {{"st.global.v2.b32 [%mine], {0, 0};"}, "thread (1,0,0), PTX line 7 (st.global.v2.b32): misaligned address"},
    {{"st.global.b16 [%mine], 0; ld.global.b32 %r0, [%mine];"}, "reads unwritten global memory"},
    {{"red.global.add.f32 [%mine], 1.0;"}, "reads unwritten global memory"},
    {{"st.shared.b16 [%s], 0; ld.shared.b32 %r0, [%s];"}, "at 0x402 reads unwritten shared memory"},
    {{"setp.eq.u32 %p0, %b, 0; @%p0 st.shared.b32 [%s], 0; ld.shared.b32 %r0, [%s];", .blocks = 2}, "block (1,0,0)"},
    {{"st.shared.b32 [%s+40960], 0;"}, "outside the launch's shared memory"},
    {{"st.shared.b32 [%s-4], 0;"}, "outside the launch's shared memory"},
    {{".local .b32 x; st.local.b32 [x+4], 0;"}, "outside the 4 bytes of local memory"},
    {{"ld.param.b32 %r0, [map2+128];"}, "bytes of parameters"},
    {{"trap;"}, "the kernel trapped"},
    {{"shfl.sync.idx.b32 %r0, %t, 0, 31, 0xFFFF;"}, "thread (16,0,0)"},
    {{"setp.eq.u32 %p0, %t, 3; @%p0 ret; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s];"}, "needs all 32 lanes"},
    {{"call self;", ".func self() { call self; }"}, "recursion into self"},

    {{OWN_WORD OTHER_WARPS_WORD "st.shared.b32 [%r1], 0; bar.sync 0; st.shared.b32 [%r1], 1; ld.shared.b32 %r0, [%r2];",
      .threads = 64},
     "no barrier lies between them"},
    {{OWN_WORD OTHER_WARPS_WORD "st.shared.b32 [%r1], 0; bar.sync 0; ld.shared.b32 %r0, [%r2]; st.shared.b32 [%r1], 1;",
      .threads = 64},
     "no barrier lies between them"},
    {{"st.shared.b32 [%s], %t;", .threads = 64}, "races with the write by warp"},
    {{"st.shared.b32 [%s], 0; bar.sync 0; red.shared.add.u32 [%s], 1; ld.shared.b32 %r0, [%s];", .threads = 64},
     "no barrier lies between them"},
    /* Of eight warps that read, one is left out of the barrier. */
    {{"and.b32 %r1, %t, 31; mad.lo.u32 %r1, %r1, 16, %s; st.shared.b32 [%r1], 0; bar.sync 0; ld.shared.b32 %r0, [%r1];"
      "setp.lt.u32 %p0, %t, 224; @%p0 bar.sync 1, 224; setp.lt.u32 %p1, %t, 32; @%p1 st.shared.b32 [%r1], 1;",
      .threads = 256},
     "no barrier lies between them"},
    {{OWN_WORD PEERS_WORD "st.shared.b32 [%r1], %b;" CLUSTER_SYNC "ld.shared::cluster.b32 %r0, [%r2];", .blocks = 2,
      .cluster = 2},
     "exit"},
    {{OWN_WORD PEERS_WORD "st.shared.b32 [%r2], %b;", .blocks = 2, .cluster = 2}, "outside the block's shared memory"},

    {{"shr.u32 %r1, %t, 5; bar.sync %r1;", .threads = 64},
     "deadlock:\n  block (0,0,0), thread (0,0,0), PTX line 7 (bar.sync): lanes 0xffffffff wait for other warps"},
    {{"setp.eq.u32 %p0, %t, 0; @%p0 bra alone; bar.sync 0; ret; alone: bar.warp.sync -1;"},
     "lanes 0x1 wait for the warp's other lanes"},
    {{"spin: ld.volatile.global.u32 %r0, [flag]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;", ".global .b32 flag;",
      .blocks = 2},
     "wait for memory to change"},
    {{"setp.lt.u32 %p0, %t, 128; @%p0 setmaxnreg.dec.sync.aligned.u32 40; @!%p0 setmaxnreg.inc.sync.aligned.u32 240;",
      .threads = 384},
     "registers that the block's pool lacks"},
    {{"barrier.cluster.wait;"}, "waits without having arrived"},
    {{"mbarrier.arrive.shared.b64 _, [%s];"}, "no mbarrier is initialised at 0x400"},
    {{"mbarrier.init.shared.b64 [%s], 1; st.shared.b32 [%s], 0; mbarrier.arrive.shared.b64 _, [%s];", .threads = 1},
     "was overwritten by warp 0"},
    {{"mbarrier.init.shared.b64 [%s], 1; mbarrier.arrive.shared.b64 _, [%s], 2;", .threads = 1}, "too many arrivals"},
};

START_TEST(reports_a_fault) { test_expect_report(faults[_i].launch, faults[_i].report); }
END_TEST

TEST_SUITE(emulator_thread, tests) {
    tcase_add_loop_test(tests, runs_a_program, 0, FW_COUNT(programs));
    tcase_add_loop_test(tests, reports_a_fault, 0, FW_COUNT(faults));
}
