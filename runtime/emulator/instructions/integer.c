/* Integer, bit and predicate arithmetic. */
#include "runtime/emulator/instructions/set.h"

__extension__ typedef unsigned __int128 wide;

static uint64_t extended(const emu_form *form, uint64_t value) {
    return emu_extend(value, form->bits, form->is_signed);
}

static wide wide_product(const emu_form *form, uint64_t a, uint64_t b) {
    return form->is_signed ? (wide)emu_signed(a, form->bits) * (wide)emu_signed(b, form->bits)
                           : (wide)emu_unsigned(a, form->bits) * emu_unsigned(b, form->bits);
}

static uint64_t high_product(const emu_form *form, uint64_t a, uint64_t b) {
    return (uint64_t)(wide_product(form, a, b) >> form->bits);
}

static bool is_less(const emu_form *form, uint64_t a, uint64_t b) {
    unsigned unused = 64 - form->bits;
    uint64_t bias = (uint64_t)form->is_signed << 63;
    return (a << unused ^ bias) < (b << unused ^ bias);
}

EMU_LANEWISE(add, x) { return x.a + x.b; }
EMU_LANEWISE(subtract, x) { return x.a - x.b; }
EMU_LANEWISE(negate, x) { return -x.a; }
EMU_LANEWISE(absolute, x) { return emu_signed(x.a, x.form->bits) < 0 ? -x.a : x.a; }
EMU_LANEWISE(minimum, x) { return is_less(x.form, x.a, x.b) ? x.a : x.b; }
EMU_LANEWISE(maximum, x) { return is_less(x.form, x.a, x.b) ? x.b : x.a; }
EMU_LANEWISE(add_pairs, x) { return emu_combine(EMU_ADD, x.form->types[0], x.a, x.b); }
EMU_LANEWISE(minimum_pairs, x) { return emu_combine(EMU_MINIMUM, x.form->types[0], x.a, x.b); }
EMU_LANEWISE(maximum_pairs, x) { return emu_combine(EMU_MAXIMUM, x.form->types[0], x.a, x.b); }
EMU_LANEWISE(minimum_relu, x) { return emu_combine(EMU_MAXIMUM, x.form->types[0], minimum_pairs_lane(x), 0); }
EMU_LANEWISE(maximum_relu, x) { return emu_combine(EMU_MAXIMUM, x.form->types[0], maximum_pairs_lane(x), 0); }

/* mul is mad with the zero that pads its operands. */
EMU_LANEWISE(multiply_low, x) { return x.a * x.b + x.c; }
EMU_LANEWISE(multiply_high, x) { return high_product(x.form, x.a, x.b) + x.c; }
EMU_LANEWISE(multiply_wide, x) { return extended(x.form, x.a) * extended(x.form, x.b) + x.c; }

EMU_LANEWISE(divide, x) {
    uint64_t a = extended(x.form, x.a), b = extended(x.form, x.b);
    if (!b) return UINT64_MAX;
    if (!x.form->is_signed) return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

EMU_LANEWISE(take_remainder, x) { return extended(x.form, x.b) ? x.a - divide_lane(x) * x.b : UINT64_MAX; }

EMU_LANEWISE(dot_bytes, x) {
    bool b_is_signed = x.form->types[1] == EMU_S32;
    for (unsigned bit = 0; bit < 32; bit += 8)
        x.c += emu_extend(x.a >> bit, 8, x.form->is_signed) * emu_extend(x.b >> bit, 8, b_is_signed);
    return x.c;
}

/* Two halves of a times two of b's bytes, from that bit on. */
static uint64_t dot_halves(emu_lane x, unsigned first_bit) {
    bool b_is_signed = x.form->types[1] == EMU_S32;
    for (unsigned i = 0; i < 2; i++)
        x.c +=
            emu_extend(x.a >> 16 * i, 16, x.form->is_signed) * emu_extend(x.b >> (first_bit + 8 * i), 8, b_is_signed);
    return x.c;
}

EMU_LANEWISE(dot_low_bytes, x) { return dot_halves(x, 0); }
EMU_LANEWISE(dot_high_bytes, x) { return dot_halves(x, 16); }
EMU_LANEWISE(add_distance, x) { return x.c + (is_less(x.form, x.a, x.b) ? x.b - x.a : x.a - x.b); }

/* Carry chains. After a subtraction the flag is the borrow. */

typedef enum { SUM, DIFFERENCE, LOW_PRODUCT, HIGH_PRODUCT } chain_step;

static void run_chain(emu_warp *warp, emu_mask lanes, chain_step step, bool takes_carry) {
    const emu_form *form = &warp->instruction->form;
    uint64_t *result = emu_destination(warp, &warp->instruction->operands[0]);
    EMU_EACH_LANE (lane, lanes) {
        uint64_t a = emu_value(warp, 1, lane), b = emu_value(warp, 2, lane);
        if (step >= LOW_PRODUCT) {
            a = step == LOW_PRODUCT ? a * b : high_product(form, a, b);
            b = emu_value(warp, 3, lane);
        }
        wide term = (wide)emu_unsigned(b, form->bits) + (takes_carry && warp->carry >> lane & 1);
        wide total = emu_unsigned(a, form->bits) + (step == DIFFERENCE ? -term : term);
        result[lane] = (uint64_t)total;
        if (form->flags & EMU_SETS_CARRY)
            warp->carry = (warp->carry & ~(1U << lane)) | (emu_mask)(total >> form->bits & 1) << lane;
    }
}

static bool takes_carry(const emu_instruction *instruction) { return instruction->mnemonic[sizeof "add" - 1] == 'c'; }

static void chain_sum(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    run_chain(warp, lanes, SUM, takes_carry(instruction));
}

static void chain_difference(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    run_chain(warp, lanes, DIFFERENCE, takes_carry(instruction));
}

static void chain_low_product(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    run_chain(warp, lanes, LOW_PRODUCT, takes_carry(instruction));
}

static void chain_high_product(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    run_chain(warp, lanes, HIGH_PRODUCT, takes_carry(instruction));
}

/* Bits */

EMU_LANEWISE(bit_and, x) { return x.a & x.b; }
EMU_LANEWISE(bit_or, x) { return x.a | x.b; }
EMU_LANEWISE(bit_xor, x) { return x.a ^ x.b; }
EMU_LANEWISE(bit_not, x) { return ~x.a; }
EMU_LANEWISE(logical_not, x) { return !emu_unsigned(x.a, x.form->bits); }

EMU_LANEWISE(look_up_bits, x) {
    uint64_t result = 0;
    for (unsigned row = 0; row < 8; row++)
        if (x.d >> row & 1) result |= (row & 4 ? x.a : ~x.a) & (row & 2 ? x.b : ~x.b) & (row & 1 ? x.c : ~x.c);
    return result;
}

static uint64_t low_bits(uint64_t count) { return count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX; }

static uint64_t shifted_right(const emu_form *form, uint64_t value, uint32_t count) {
    if (form->is_signed) return (uint64_t)(emu_signed(value, form->bits) >> (count < 64 ? count : 63));
    return count < 64 ? emu_unsigned(value, form->bits) >> count : 0;
}

EMU_LANEWISE(shift_left, x) { return (uint32_t)x.b < 64 ? x.a << (uint32_t)x.b : 0; }
EMU_LANEWISE(shift_right, x) { return shifted_right(x.form, x.a, (uint32_t)x.b); }

static unsigned limited_count(const emu_form *form, uint64_t count) {
    return form->flags & EMU_CLAMP && (uint32_t)count >= 32 ? 32 : count % 32;
}

static uint64_t joined(emu_lane x) { return x.b << 32 | (uint32_t)x.a; }

EMU_LANEWISE(funnel_left, x) { return joined(x) << limited_count(x.form, x.c) >> 32; }
EMU_LANEWISE(funnel_right, x) { return joined(x) >> limited_count(x.form, x.c); }
EMU_LANEWISE(make_mask, x) { return low_bits(limited_count(x.form, x.b)) << limited_count(x.form, x.a); }

EMU_LANEWISE(extend_field, x) {
    unsigned length = limited_count(x.form, x.b);
    return length ? emu_extend(x.a, length, x.form->is_signed) : 0;
}

EMU_LANEWISE(extract_field, x) {
    unsigned length = (uint8_t)x.c < 64 ? (uint8_t)x.c : 64;
    return length ? emu_extend(shifted_right(x.form, x.a, (uint8_t)x.b), length, x.form->is_signed) : 0;
}

EMU_LANEWISE(insert_field, x) {
    unsigned position = (uint8_t)x.c;
    if (position >= 64) return x.b;
    uint64_t field = low_bits((uint8_t)x.d) << position;
    return (x.b & ~field) | (x.a << position & field);
}

EMU_LANEWISE(permute_bytes, x) {
    uint64_t result = 0;
    for (unsigned byte = 0; byte < 4; byte++, x.c >>= 4) {
        uint8_t chosen = (uint8_t)(joined(x) >> x.c % 8 * 8);
        result |= (uint64_t)(x.c & 8 ? (chosen >> 7) * 0xFF : chosen) << byte * 8;
    }
    return result;
}

static unsigned bit_length(uint64_t value) { return value ? 64 - (unsigned)__builtin_clzll(value) : 0; }

EMU_LANEWISE(count_ones, x) { return (uint64_t)__builtin_popcountll(emu_unsigned(x.a, x.form->bits)); }
EMU_LANEWISE(count_leading_zeros, x) { return x.form->bits - bit_length(emu_unsigned(x.a, x.form->bits)); }

EMU_LANEWISE(reverse_bits, x) {
    uint64_t result = 0;
    for (unsigned bit = 0; bit < x.form->bits; bit++) result = result << 1 | (x.a >> bit & 1);
    return result;
}

EMU_LANEWISE(find_top_bit, x) {
    uint64_t value = extended(x.form, x.a);
    unsigned length = bit_length(x.form->is_signed && value >> 63 ? ~value : value);
    if (!length) return UINT32_MAX;
    return x.form->flags & EMU_SHIFT_AMOUNT ? x.form->bits - length : length - 1;
}

#define WORDS " u32 s32 u64 s64 "
#define SIGNED " s16 s32 s64 "
#define PAIRS " u16x2 s16x2 "

const emu_definition emu_integer_instructions[] = {
    {"add", "dss", EMU_INTEGERS, add},
    {"sub", "dss", EMU_INTEGERS, subtract},
    {"neg", "ds", SIGNED, negate},
    {"abs", "ds", SIGNED, absolute},
    {"min", "dss", EMU_INTEGERS, minimum},
    {"max", "dss", EMU_INTEGERS, maximum},
    {"add", "dss", PAIRS, add_pairs},
    {"min", "dss", PAIRS, minimum_pairs},
    {"max", "dss", PAIRS, maximum_pairs},
    {"min", "dss", "relu s32 s16x2", minimum_relu, 90},
    {"max", "dss", "relu s32 s16x2", maximum_relu, 90},
    {"mul.lo", "dss", EMU_INTEGERS, multiply_low},
    {"mul.hi", "dss", EMU_INTEGERS, multiply_high},
    {"mul.wide", "dss", "u16 s16 u32 s32", multiply_wide},
    {"mad.lo", "dsss", EMU_INTEGERS, multiply_low},
    {"mad.hi", "dsss", EMU_INTEGERS, multiply_high},
    {"mad.wide", "dsss", "u16 s16 u32 s32", multiply_wide},
    {"div", "dss", EMU_INTEGERS, divide},
    {"rem", "dss", EMU_INTEGERS, take_remainder},
    {"dp4a", "dsss", "u32 s32", dot_bytes},
    {"dp2a.lo", "dsss", "u32 s32", dot_low_bytes},
    {"dp2a.hi", "dsss", "u32 s32", dot_high_bytes},
    {"sad", "dsss", EMU_INTEGERS, add_distance},
    {"add", "dss", "cc" WORDS, chain_sum},
    {"addc", "dss", "cc" WORDS, chain_sum},
    {"sub", "dss", "cc" WORDS, chain_difference},
    {"subc", "dss", "cc" WORDS, chain_difference},
    {"mad.lo", "dsss", "cc" WORDS, chain_low_product},
    {"madc.lo", "dsss", "cc" WORDS, chain_low_product},
    {"mad.hi", "dsss", "cc" WORDS, chain_high_product},
    {"madc.hi", "dsss", "cc" WORDS, chain_high_product},
    {"and", "dss", "pred" EMU_BITS, bit_and},
    {"or", "dss", "pred" EMU_BITS, bit_or},
    {"xor", "dss", "pred" EMU_BITS, bit_xor},
    {"not", "ds", "pred" EMU_BITS, bit_not},
    {"cnot", "ds", EMU_BITS, logical_not},
    {"lop3", "dsssc", "b32", look_up_bits},
    {"shl", "dss", EMU_BITS, shift_left},
    {"shr", "dss", EMU_BITS EMU_INTEGERS, shift_right},
    {"shf.l", "dsss", "clamp wrap b32", funnel_left},
    {"shf.r", "dsss", "clamp wrap b32", funnel_right},
    {"bmsk", "dss", "clamp wrap b32", make_mask},
    {"szext", "dss", "clamp wrap u32 s32", extend_field},
    {"bfe", "dsss", WORDS, extract_field},
    {"bfi", "dssss", "b32 b64", insert_field},
    {"prmt", "dsss", "b32", permute_bytes},
    {"popc", "ds", "b32 b64", count_ones},
    {"clz", "ds", "b32 b64", count_leading_zeros},
    {"brev", "ds", "b32 b64", reverse_bits},
    {"bfind", "ds", "shiftamt" WORDS, find_top_bit},
    {0},
};
