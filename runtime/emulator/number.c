#include "runtime/emulator/number.h"

#include "base/integer.h"

typedef struct {
    int exponent_bits, fraction_bits, padding_bits;
    uint32_t largest;
} float_format;

static const float_format formats[] = {
    [EMU_E4M3] = {4, 3, 0, 0x7E},   [EMU_E5M2] = {5, 2, 0, 0x7B},      [EMU_F16] = {5, 10, 0, 0x7BFF},
    [EMU_BF16] = {8, 7, 0, 0x7F7F}, [EMU_TF32] = {8, 10, 13, 0x3FBFF}, [EMU_F32] = {8, 23, 0, 0x7F7FFFFF},
};

static bool truncates(emu_rounding rounding, bool negative) {
    return rounding == EMU_TOWARD_ZERO || rounding == (negative ? EMU_UP : EMU_DOWN);
}

static uint64_t shift_and_round(uint64_t significand, int64_t shift, emu_rounding rounding, bool negative) {
    uint64_t kept = significand >> shift, half = UINT64_C(1) << (shift - 1), rest = significand & (2 * half - 1);
    if (rounding == EMU_NEAREST_EVEN) return kept + (rest + (kept & 1) > half);
    if (rounding == EMU_NEAREST_AWAY) return kept + (rest >= half);
    return kept + (rest && !truncates(rounding, negative));
}

uint64_t emu_round(double value, emu_type type, emu_rounding rounding, bool finite) {
    uint64_t bits = emu_f64_bits(value);
    if (type == EMU_F64) return bits;
    float_format format = formats[type];
    uint64_t sign_bit = UINT64_C(1) << (format.exponent_bits + format.fraction_bits);
    if (isnan(value)) return (sign_bit - 1) << format.padding_bits;

    bool negative = bits >> 63;
    int64_t stored_exponent = (int64_t)(bits >> 52 & 0x7FF);
    uint64_t significand = emu_unsigned(bits, 52) | (uint64_t)(stored_exponent != 0) << 52;
    int64_t above_subnormals = stored_exponent - 1023 + (1 << (format.exponent_bits - 1)) - 2;
    int64_t shift = fw_lesser(52 - format.fraction_bits + fw_greater(-above_subnormals, 0), 60);
    uint64_t code = ((uint64_t)fw_greater(above_subnormals, 0) << format.fraction_bits) +
                    shift_and_round(significand, shift, rounding, negative);
    if (code > format.largest) code = format.largest + !(finite || (truncates(rounding, negative) && !isinf(value)));
    return (code | (negative ? sign_bit : 0)) << format.padding_bits;
}

double emu_flush(double value, emu_type type) {
    double least_normal = type == EMU_F64 ? 0x1p-1022 : 0x1p-126;
    if (type == EMU_F16) least_normal = 0x1p-14;
    return fabs(value) < least_normal ? copysign(0, value) : value;
}

uint64_t emu_write_real(double value, emu_type type, const emu_form *form) {
    if (form->flags & EMU_SATURATE) value = value > 0 ? fmin(value, 1) : 0;
    if (form->flags & EMU_RELU && value <= 0) value = 0;
    if (form->flags & EMU_FLUSH) value = emu_flush(value, type);
    if (type == EMU_F32 && form->rounding == EMU_NEAREST_EVEN) return emu_f32_bits((float)value);
    return emu_round(value, type, form->rounding, form->flags & EMU_FINITE);
}

static uint64_t combine_reals(emu_operation operation, emu_type type, uint64_t old, uint64_t operand) {
    static const emu_form plain = {0};
    double a = emu_read_real(old, type, &plain), b = emu_read_real(operand, type, &plain);
    if (operation == EMU_ADD) return emu_write_real(a + b, type, &plain);
    return emu_write_real(operation == EMU_MINIMUM ? fmin(a, b) : fmax(a, b), type, &plain);
}

static uint64_t combine_elements(emu_operation operation, emu_type type, uint64_t old, uint64_t operand) {
    const emu_type_info *info = &emu_types[type];
    if (info->kind == EMU_KIND_FLOAT) return combine_reals(operation, type, old, operand);
    uint64_t a = emu_unsigned(old, info->bits), b = emu_unsigned(operand, info->bits);
    bool less = info->kind == EMU_KIND_SIGNED ? emu_signed(a, info->bits) < emu_signed(b, info->bits) : a < b;
    switch (operation) {
    case EMU_ADD: return emu_unsigned(a + b, info->bits);
    case EMU_MINIMUM: return less ? a : b;
    case EMU_MAXIMUM: return less ? b : a;
    case EMU_AND: return a & b;
    case EMU_OR: return a | b;
    case EMU_XOR: return a ^ b;
    case EMU_INCREMENT: return less ? a + 1 : 0;
    case EMU_DECREMENT: return a == 0 || a > b ? b : a - 1;
    default: return b;
    }
}

uint64_t emu_combine(emu_operation operation, emu_type type, uint64_t old, uint64_t operand) {
    emu_type element = emu_types[type].element;
    uint64_t low = combine_elements(operation, element, old, operand);
    if (element == type) return low;
    unsigned bits = emu_types[element].bits;
    return low | combine_elements(operation, element, old >> bits, operand >> bits) << bits;
}
