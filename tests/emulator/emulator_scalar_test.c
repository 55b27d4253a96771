/* One thread's instructions, on values worked out from the PTX manual. */
#include "base/dtype.h"
#include "base/vec.h"
#include "tests/emulator/launch.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The result is in the register that the code names first: %p0, %h0, %r0 or %d0. */
static const struct {
    const char *code;
    uint64_t expected;
} cases[] = {
    {"add.s32 %r0, 0x7FFFFFFF, 1;", 0x80000000},
    {"sub.u16 %h0, 1, 2;", 0xFFFF},
    {"add.s16x2 %r0, 0x0001FFFF, 0x00010001;", 0x00020000},
    {"mul.hi.s32 %r0, -2, 3;", 0xFFFFFFFF},
    {"mul.hi.u32 %r0, -2, 3;", 2},
    {"mul.hi.u64 %d0, -1, -1;", UINT64_MAX - 1},
    {"mul.hi.s64 %d0, 0x8000000000000000, 2;", UINT64_MAX},
    {"mul.wide.s32 %d0, -2, 3;", UINT64_MAX - 5},
    {"mad.wide.u32 %d0, -1, 2, 2;", 0x200000000},
    {"mul.wide.u16 %r0, -1, 2;", 0x1FFFE},
    {"div.s32 %r0, -7, 2;", 0xFFFFFFFD},
    {"rem.s32 %r0, -7, 2;", 0xFFFFFFFF},
    {"rem.u32 %r0, -7, 10;", 9},
    {"div.s64 %d0, 0x8000000000000000, -1;", 0x8000000000000000},
    {"div.u32 %r0, 1, 0;", 0xFFFFFFFF},
    {"abs.s16 %h0, 0xFFFE;", 2},
    {"min.s32 %r0, 0xFFFFFFFF, 1;", 0xFFFFFFFF},
    {"min.u32 %r0, -1, 1;", 1},
    {"max.relu.s32 %r0, -3, -2;", 0},
    {"dp4a.s32.u32 %r0, 0x02FF, 0x03FF, 1000;", 751},
    {"/* %r0 */ add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0;", 6},
    {"/* %r0 */ sub.cc.u32 %r1, 0, 1; subc.cc.u32 %r1, 0, 0; subc.u32 %r0, 5, 0;", 4},
    {"/* %r0 */ mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0;", 0xFFFFFFFF},
    {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A;", 0x6A},
    {"shl.b32 %r0, 1, 32;", 0},
    {"shr.s32 %r0, 0x80000000, 99;", 0xFFFFFFFF},
    {"shr.u32 %r0, -1, 28;", 15},
    {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
    {"shf.r.clamp.b32 %r0, 1, 7, 40;", 7},
    {"bfe.s32 %r0, 0x0A00, 8, 4;", 0xFFFFFFFA},
    {"bfe.s32 %r0, 0x80000000, 28, 8;", 0xFFFFFFF8},
    {"bfe.u32 %r0, -1, 28, 8;", 15},
    {"bfi.b32 %r0, 0xAB, 0x11111111, 4, 4;", 0x111111B1},
    {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8701U;", 0xFF778011},
    {"popc.b32 %r0, -1;", 32},
    {"clz.b64 %r0, 1;", 63},
    {"brev.b32 %r0, 3;", 0xC0000000},
    {"bfind.s32 %r0, -5;", 2},
    {"bfind.shiftamt.u32 %r0, 1;", 31},
    {"bmsk.clamp.b32 %r0, 4, 8;", 0xFF0},
    {"szext.wrap.s32 %r0, 0x18, 4;", 0xFFFFFFF8},
    {"mov.b64 %d0, {-2, 1};", 0x1FFFFFFFE},
    {"mov.b32 {_, %h0}, 0x12345678;", 0x1234},
    {"setp.lt.s16 %p0, 0xFFFF, 0;", 1},
    {"setp.lo.u32 %p0, -1, 0;", 0},
    {"setp.ne.f32 %p0, 0f7FC00000, 1.0;", 0},
    {"setp.neu.f32 %p0, 0f7FC00000, 1.0;", 1},
    {"setp.gt.ftz.f32 %p0, 0f00000001, 0.0;", 0},
    {"/* %p0 */ mov.pred %p1, 0; setp.eq.and.u32 %p2|%p0, 1, 2, !%p1;", 1},
    {"/* %p0 */ setp.lt.f16x2 %p1|%p0, 0x3C004000, 0x40003C00;", 1},
    {"set.lt.f32.s32 %r0, -1, 0;", 0x3F800000},
    {"set.eq.u32.f64 %r0, 1.0, 1.0;", 0xFFFFFFFF},
    {"/* %r0 */ not.pred %p1, 1; selp.b32 %r0, 1, 2, %p1;", 2},
    {"testp.subnormal.f32 %p0, 0f00000001;", 1},

    {"add.rn.f32 %r0, 1.0, 0f33800000;", 0x3F800000},
    {"add.rp.f32 %r0, 1.0, 1e-30;", 0x3F800001},
    {"add.rz.f32 %r0, 1.0, -1e-30;", 0x3F7FFFFF},
    {"mul.rm.f64 %d0, 0dBFF0000000000001, 0d3FF0000000000001;", 0xBFF0000000000003},
    {"mul.ftz.f32 %r0, 0f80800000, 0.5;", 0x80000000},
    {"mul.f32 %r0, 0f00800000, 0.5;", 0x00400000},
    {"add.sat.f32 %r0, 0f7FC00000, 1.0;", 0},
    {"sub.f32 %r0, 0f7F800000, 0f7F800000;", 0x7FFFFFFF},
    {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000},
    {"fma.rn.f32 %r0, 0f3F800800, 0f3F800800, 1e-30;", 0x3F801001}, /* rounding twice would give a tie */
    {"fma.rn.f32 %r0, 0f3F800800, 0f3F800800, -1e-30;", 0x3F801000},
    {"fma.rn.f32 %r0, 0f7F800000, 1.0, 1.0;", 0x7F800000},
    {"div.rn.f32 %r0, 1.0, 3.0;", 0x3EAAAAAB},
    {"div.approx.f32 %r0, 0f7F000000, 0f7F000000;", 0},
    {"sqrt.rz.f32 %r0, 5.0;", 0x400F1BBC},
    {"rsqrt.approx.f32 %r0, 4.0;", 0x3F000000},
    {"ex2.approx.ftz.f32 %r0, -130.0;", 0},
    {"lg2.approx.f32 %r0, 8.0;", 0x40400000},
    {"tanh.approx.bf16x2 %r0, 0xC2C842C8;", 0xBF803F80},
    {"max.f32 %r0, 0f7FC00000, 1.0;", 0x3F800000},
    {"max.NaN.f32 %r0, 0f7FC00000, 1.0;", 0x7FFFFFFF},
    {"max.f32 %r0, -0.0, 0.0;", 0},
    {"min.f32 %r0, 0.0, -0.0;", 0x80000000},
    {"copysign.f32 %r0, -1.0, 2.0;", 0xC0000000},
    {"neg.f16x2 %r0, 0x3C00BC00;", 0xBC003C00},
    {"add.rn.f16x2 %r0, 0x7BFF3C00, 0x7BFF3C00;", 0x7C004000},
    {"sub.rn.f16x2 %r0, 0x640F6400, 0x64086408;", 0x4700C800},
    {"mul.rn.f16x2 %r0, 0x4700C800, 0x38003800;", 0x4300C400},
    {"fma.rn.f16x2 %r0, 0x64F06400, 0x2C002C00, 0xD480D480;", 0x4700C800},
    {"add.rn.bf16x2 %r0, 0x43804381, 0x3F803F80;", 0x43804382},
    {"sub.rn.bf16x2 %r0, 0x430F4300, 0x43084308;", 0x40E0C100},
    {"mul.rn.bf16x2 %r0, 0x40E0C100, 0x3F003F00;", 0x4060C080},
    {"min.NaN.f32 %r0, 1.0, 0f7FC00000;", 0x7FFFFFFF},
    {"max.NaN.bf16x2 %r0, 0x7FC03F80, 0x3F804000;", 0x7FFF4000},
    {"min.NaN.f16x2 %r0, 0x3C007E00, 0x40003C00;", 0x3C007FFF},
    {"/* %r0 */ st.shared.b32 [%s], 0x8382F180; ld.shared.u8 %r0, [%s+1];", 0xF1},
    {"/* %h0 */ st.shared.b32 [%s], 0x8382F180; ld.shared.s8 %h0, [%s+1];", 0xFFF1},
    {"/* %r0 */ st.shared.b32 [%s], 0x8382F180; ld.shared.u16 %r0, [%s+2];", 0x8382},
    {"fma.rn.relu.bf16x2 %r0, 0x4000C000, 0x40004000, 0x3F803F80;", 0x40A00000},

    {"cvt.s32.s8 %r0, 0x180;", 0xFFFFFF80},
    {"cvt.u64.u32 %d0, -1;", 0xFFFFFFFF},
    {"cvt.sat.u8.s32 %r0, -5;", 0},
    {"cvt.sat.s8.u32 %r0, -5;", 127},
    {"cvt.sat.s8.s32 %r0, -500;", 0xFFFFFF80},
    {"cvt.rni.s32.f32 %r0, 2.5;", 2},
    {"cvt.rmi.s32.f32 %r0, -0.5;", 0xFFFFFFFF},
    {"cvt.rzi.s32.f32 %r0, 1e20;", 0x7FFFFFFF},
    {"cvt.rzi.u32.f32 %r0, -3.0;", 0},
    {"cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0},
    {"cvt.rzi.s64.f32 %d0, 0f7FC00000;", 0x8000000000000000},
    {"cvt.rzi.u64.f64 %d0, 1e19;", 10000000000000000000U},
    {"cvt.rpi.f32.f32 %r0, 1.25;", 0x40000000},
    {"cvt.sat.f32.f32 %r0, 7.0;", 0x3F800000},
    {"cvt.rn.f32.s64 %r0, 0x4000004000000001;", 0x5E800001},
    {"cvt.rz.f64.u64 %d0, -1;", 0x43EFFFFFFFFFFFFF},
    {"cvt.rm.f32.s32 %r0, -16777217;", 0xCB800001},
    {"cvt.rz.f32.f64 %r0, 1e300;", 0x7F7FFFFF},
    {"cvt.rn.f16.f32 %h0, 65520.0;", 0x7C00},
    {"cvt.rn.f16.f32 %h0, 0f33000000;", 0},
    {"cvt.rn.f16.f32 %h0, 0f33000001;", 1},
    {"cvt.rn.satfinite.f16.f32 %h0, 0fFF800000;", 0xFBFF},
    {"cvt.f32.f16 %r0, 0x8001;", 0xB3800000},
    {"cvt.f32.f16 %r0, 0xFC00;", 0xFF800000},
    {"cvt.rn.bf16x2.f32 %r0, 0f3F818000, 0f3F808000;", 0x3F823F80},
    {"cvt.rn.bf16.f32 %h0, 0fFFC00000;", 0x7FFF},
    {"cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3F802000},
    {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1e9, -0.001953125;", 0x7E81},
    {"cvt.rn.satfinite.e5m2x2.f16x2 %h0, 0x7C003C00;", 0x7B3C},
    {"cvt.rn.f16x2.e4m3x2 %r0, 0x7F7E;", 0x7FFF5F00},
    {"cvt.rn.f16x2.e5m2x2 %r0, 0xFC01;", 0xFC000100},

    {"/* %r0 */ .local .b8 l[8]; st.local.v2.u16 [l+4], {1, 0x80}; cvta.local.u64 %d1, l; ld.s8 %r0, [%d1+6];",
     0xFFFFFF80},
    {"/* %r0 */ .global .b16 g[3] = {1, 2}; mov.u64 %d1, g; ld.global.nc.u16 %r0, [%d1+2];", 2},
    {"/* %r0 */ .shared .b32 w; st.shared.u32 [w], 4; cvta.shared.u64 %d1, w; atom.inc.u32 %r1, [%d1], 4; ld.u32 %r0, "
     "[%d1];",
     0},
    {"/* %r0 */ st.u32 [%out], 1; atom.cas.b32 %r1, [%out], 2, 3; atom.cas.b32 %r1, [%out], 1, 4; ld.u32 %r0, [%out];",
     4},
    {"/* %r0 */ st.u32 [%out], 0x3F804000; red.global.add.noftz.bf16x2 [%out], 0x3F804000; ld.u32 %r0, [%out];",
     0x40004080},
};

static const char *store_result(const char *code) {
    switch (strchr(code, '%')[1]) {
    case 'p': return "selp.b64 %d0, 1, 0, %p0;";
    case 'h': return "cvt.u64.u16 %d0, %h0;";
    case 'r': return "cvt.u64.u32 %d0, %r0;";
    default: return "";
    }
}

START_TEST(computes_a_value) {
    const char *code = cases[_i].code;
    const char *body = fw_format(test_arena(), "%s %s st.global.u64 [%%out], %%d0;", code, store_result(code));
    const uint64_t *result = test_output((test_launch){body, .threads = 1, .output_size = sizeof *result});
    ck_assert_msg(*result == cases[_i].expected, "%s gives %#" PRIx64, code, *result);
}
END_TEST

static const struct {
    fw_dtype type;
    const char *there_and_back;
} formats[] = {
    {FW_F16, "cvt.rn.f16.f32 %h0, %r0; cvt.f32.f16 %r0, %h0;"},
    {FW_BF16, "cvt.rn.bf16.f32 %h0, %r0; cvt.f32.bf16 %r0, %h0;"},
    {FW_F8E4M3, "cvt.rn.satfinite.e4m3x2.f32 %h0, %r0, %r0; cvt.rn.f16x2.e4m3x2 %r0, %h0; cvt.f32.f16 %r0, %r0;"},
    {FW_F8E5M2, "cvt.rn.satfinite.e5m2x2.f32 %h0, %r0, %r0; cvt.rn.f16x2.e5m2x2 %r0, %h0; cvt.f32.f16 %r0, %r0;"},
};

/* The evaluator's conversions are written apart from the emulator's. The inputs include every tie. */
START_TEST(rounds_as_the_evaluator_does) {
    enum { THREADS = 1024, BLOCKS = 1024, COUNT = THREADS * BLOCKS, LOW_BITS = 12 };
    const char *body = fw_format(
        test_arena(), "mad.lo.u32 %%r0, %%b, %d, %%t; shl.b32 %%r0, %%r0, %d; %s st.global.b32 [%%mine], %%r0;",
        THREADS, LOW_BITS, formats[_i].there_and_back);
    const void *output = NULL;
    ASSERT_OK(test_emulate(&(test_launch){body, .threads = THREADS, .blocks = BLOCKS}, &output));
    for (uint32_t i = 0; i < COUNT; i++) {
        double expected = fw_convert(fw_decode(FW_F32, i << LOW_BITS), FW_F32, formats[_i].type).real;
        double found = fw_load_element(FW_F32, output, i).real;
        if (isnan(expected) ? !isnan(found) : found != expected || !signbit(found) != !signbit(expected))
            ck_abort_msg("%#x becomes %a, not %a", i << LOW_BITS, found, expected);
    }
}
END_TEST

TEST_SUITE(emulator_scalar, tests) {
    tcase_add_loop_test(tests, computes_a_value, 0, FW_COUNT(cases));
    tcase_add_loop_test(tests, rounds_as_the_evaluator_does, 0, FW_COUNT(formats));
}
