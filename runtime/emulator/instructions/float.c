/* Floating-point arithmetic. It is done in double, which is wide enough that rounding again to the instruction's type
 * gives the correctly rounded result. Approximate instructions are computed accurately. */
#include "runtime/emulator/instructions/set.h"

#include <fenv.h>
#include <float.h>

typedef struct {
    const emu_form *form;
    double a, b, c;
} reals;

typedef double real_function(reals);

static uint64_t compute_element(emu_lane x, emu_type type, real_function *compute) {
    const emu_form *form = x.form;
    reals inputs = {form, emu_read_real(x.a, type, form), emu_read_real(x.b, type, form),
                    emu_read_real(x.c, type, form)};
    return emu_write_real(compute(inputs), type, form);
}

static uint64_t compute_any_type(emu_lane x, real_function *compute) {
    emu_type element = emu_types[x.form->types[0]].element;
    uint64_t low = compute_element(x, element, compute);
    if (element == x.form->types[0]) return low;
    unsigned bits = emu_types[element].bits;
    return low | compute_element((emu_lane){x.form, x.a >> bits, x.b >> bits, x.c >> bits}, element, compute) << bits;
}

static float flushed(float value) { return fabsf(value) < 0x1p-126F ? copysignf(0, value) : value; }

/* Most instructions are on f32, and take the short ways. */
__attribute__((always_inline)) static inline uint64_t compute_lane(emu_lane x, real_function *compute) {
    if (x.form->types[0] != EMU_F32 || x.form->flags & EMU_SATURATE) return compute_any_type(x, compute);
    float a = emu_f32(x.a), b = emu_f32(x.b), c = emu_f32(x.c);
    if (!(x.form->flags & EMU_FLUSH)) return emu_f32_bits((float)compute((reals){x.form, a, b, c}));
    return emu_f32_bits(flushed((float)compute((reals){x.form, flushed(a), flushed(b), flushed(c)})));
}

static void run_rounded(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes, emu_handler *handler) {
    static const int host_modes[] = {[EMU_TOWARD_ZERO] = FE_TOWARDZERO, [EMU_DOWN] = FE_DOWNWARD, [EMU_UP] = FE_UPWARD};
    emu_rounding rounding = instruction->form.rounding;
    if (rounding != EMU_NEAREST_EVEN) (void)fesetround(host_modes[rounding]);
    handler(warp, instruction, lanes);
    if (rounding != EMU_NEAREST_EVEN) (void)fesetround(FE_TONEAREST);
}

/* As EMU_LANEWISE, for a block that maps `reals` to a double. */
#define REALWISE(name, inputs)                                                                                         \
    static inline double name##_real(reals inputs);                                                                    \
    EMU_LANEWISE(name##_unrounded, lane) { return compute_lane(lane, name##_real); }                                   \
    static void name(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {                             \
        run_rounded(warp, instruction, lanes, name##_unrounded);                                                       \
    }                                                                                                                  \
    static inline double name##_real(reals inputs)

REALWISE(add, x) { return x.a + x.b; }
REALWISE(subtract, x) { return x.a - x.b; }
REALWISE(multiply, x) { return x.a * x.b; }
REALWISE(divide, x) { return x.a / x.b; }
REALWISE(reciprocal, x) { return 1 / x.a; }
REALWISE(square_root, x) { return sqrt(x.a); }
REALWISE(reciprocal_square_root, x) { return 1 / sqrt(x.a); }
REALWISE(exponential, x) { return exp2(x.a); }
REALWISE(logarithm, x) { return log2(x.a); }
REALWISE(sine, x) { return sin(x.a); }
REALWISE(cosine, x) { return cos(x.a); }
REALWISE(hyperbolic_tangent, x) { return tanh(x.a); }

/* The reciprocal of a huge divisor is flushed. */
REALWISE(divide_approximately, x) { return fabs(x.b) > 0x1p126 ? x.a * copysign(0, x.b) : x.a / x.b; }

/* Rounds to odd in double, so that the rounding to a narrower type still sees whether anything was lost. */
REALWISE(multiply_add, x) {
    if (x.form->types[0] == EMU_F64) return fma(x.a, x.b, x.c);
    double product = x.a * x.b, sum = product + x.c;
    uint64_t bits = emu_f64_bits(sum);
    if (emu_unsigned(bits, DBL_MANT_DIG - FLT_MANT_DIG - 1)) return sum; /* not a tie in any narrower type */
    double c_part = sum - product, lost = (product - (sum - c_part)) + (x.c - c_part);
    if (x.form->rounding != EMU_NEAREST_EVEN || !islessgreater(lost, 0)) return sum;
    return emu_f64((bits - ((lost < 0) != (sum < 0))) | 1);
}

static double pick(const emu_form *form, double a, double b, bool greater) {
    if (isnan(a) || isnan(b)) return form->flags & EMU_KEEP_NAN ? NAN : isnan(a) ? b : a;
    return (a == b ? signbit(a) != 0 : a < b) == greater ? b : a;
}

REALWISE(minimum_of_two, x) { return pick(x.form, x.a, x.b, false); }
REALWISE(maximum_of_two, x) { return pick(x.form, x.a, x.b, true); }
REALWISE(minimum_of_three, x) { return pick(x.form, pick(x.form, x.a, x.b, false), x.c, false); }
REALWISE(maximum_of_three, x) { return pick(x.form, pick(x.form, x.a, x.b, true), x.c, true); }

static void minimum(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (instruction->operand_count == 4 ? minimum_of_three : minimum_of_two)(warp, instruction, lanes);
}

static void maximum(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (instruction->operand_count == 4 ? maximum_of_three : maximum_of_two)(warp, instruction, lanes);
}

static uint64_t sign_bits(const emu_form *form) {
    return UINT64_C(1) << (form->bits - 1) | UINT64_C(1) << (emu_types[emu_types[form->types[0]].element].bits - 1);
}

EMU_LANEWISE(negate, x) { return x.a ^ sign_bits(x.form); }
EMU_LANEWISE(absolute, x) { return x.a & ~sign_bits(x.form); }
EMU_LANEWISE(copy_sign, x) { return (x.a & sign_bits(x.form)) | (x.b & ~sign_bits(x.form)); }
REALWISE(negate_and_flush, x) { return -x.a; }
REALWISE(absolute_and_flush, x) { return fabs(x.a); }

static int class_of(emu_lane x) { return x.form->bits == 32 ? fpclassify(emu_f32(x.a)) : fpclassify(emu_f64(x.a)); }

EMU_LANEWISE(test_finite, x) { return class_of(x) != FP_NAN && class_of(x) != FP_INFINITE; }
EMU_LANEWISE(test_infinite, x) { return class_of(x) == FP_INFINITE; }
EMU_LANEWISE(test_number, x) { return class_of(x) != FP_NAN; }
EMU_LANEWISE(test_not_a_number, x) { return class_of(x) == FP_NAN; }
EMU_LANEWISE(test_normal, x) { return class_of(x) == FP_NORMAL || class_of(x) == FP_ZERO; }
EMU_LANEWISE(test_subnormal, x) { return class_of(x) == FP_SUBNORMAL; }

#define FULL " f32 f64 ftz "
#define ARITHMETIC FULL "sat f32x2" EMU_ROUNDINGS
#define F16 " f16 f16x2 rn ftz sat "
#define BF16 " bf16 bf16x2 rn "

const emu_definition emu_float_instructions[] = {
    {"add", "dss", ARITHMETIC F16, add},
    {"sub", "dss", ARITHMETIC F16, subtract},
    {"mul", "dss", ARITHMETIC F16, multiply},
    {"add", "dss", BF16, add, 90},
    {"sub", "dss", BF16, subtract, 90},
    {"mul", "dss", BF16, multiply, 90},
    {"fma", "dsss", ARITHMETIC EMU_HALVES "relu", multiply_add},
    {"mad", "dsss", ARITHMETIC, multiply_add},
    {"div", "dss", FULL EMU_ROUNDINGS "full", divide},
    {"div.approx", "dss", "f32 ftz", divide_approximately},
    {"rcp", "ds", FULL EMU_ROUNDINGS "approx", reciprocal},
    {"sqrt", "ds", FULL EMU_ROUNDINGS "approx", square_root},
    {"rsqrt.approx", "ds", FULL, reciprocal_square_root},
    {"ex2.approx", "ds", "f32 f16 f16x2 ftz", exponential},
    {"ex2.approx", "ds", "bf16 bf16x2 ftz", exponential, 90},
    {"lg2.approx", "ds", "f32 ftz", logarithm},
    {"sin.approx", "ds", "f32 ftz", sine},
    {"cos.approx", "ds", "f32 ftz", cosine},
    {"tanh.approx", "ds", "f32 f16 f16x2", hyperbolic_tangent},
    {"tanh.approx", "ds", "bf16 bf16x2", hyperbolic_tangent, 90},
    {"min", "dss?s", FULL EMU_HALVES "NaN", minimum},
    {"max", "dss?s", FULL EMU_HALVES "NaN", maximum},
    {"neg", "ds", "f32 f64" EMU_HALVES, negate},
    {"abs", "ds", "f32 f64" EMU_HALVES, absolute},
    {"neg", "ds", "f32 f16 f16x2 ftz", negate_and_flush},
    {"abs", "ds", "f32 f16 f16x2 ftz", absolute_and_flush},
    {"copysign", "dss", "f32 f64", copy_sign},
    {"testp.finite", "ds", "f32 f64", test_finite},
    {"testp.infinite", "ds", "f32 f64", test_infinite},
    {"testp.number", "ds", "f32 f64", test_number},
    {"testp.notanumber", "ds", "f32 f64", test_not_a_number},
    {"testp.normal", "ds", "f32 f64", test_normal},
    {"testp.subnormal", "ds", "f32 f64", test_subnormal},
    {0},
};
