/* Moves, conversions, comparisons and selection. */
#include "runtime/emulator/instructions/set.h"

EMU_LANEWISE(copy, x) { return x.a; }

static void move(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_operand *to = &instruction->operands[0], *from = &instruction->operands[1];
    if (!to->count && !from->count) {
        copy(warp, instruction, lanes);
        return;
    }
    unsigned to_bits = instruction->form.bits / emu_element_count(to);
    unsigned from_bits = instruction->form.bits / emu_element_count(from);
    emu_row whole = {0};
    for (unsigned i = 0; i < emu_element_count(from); i++) {
        const uint64_t *part = emu_source(warp, emu_element(from, i));
        for (int lane = 0; lane < EMU_LANES; lane++)
            whole[lane] |= emu_unsigned(part[lane], from_bits) << i * from_bits;
    }
    for (unsigned i = 0; i < emu_element_count(to); i++) {
        uint64_t *part = emu_destination(warp, emu_element(to, i));
        EMU_EACH_LANE (lane, lanes) part[lane] = whole[lane] >> i * to_bits;
    }
}

static const char *check_move(const emu_instruction *instruction) {
    unsigned parts = emu_element_count(&instruction->operands[0]) * emu_element_count(&instruction->operands[1]);
    return parts == 1 || ((parts == 2 || parts == 4) && instruction->form.bits >= 8 * parts) ? NULL
                                                                                             : "wrong list length";
}

static uint64_t window(emu_space space) {
    if (space == EMU_LOCAL) return EMU_LOCAL_WINDOW;
    return space == EMU_PARAMETER ? EMU_PARAMETER_WINDOW : EMU_SHARED_WINDOW;
}

/* Addresses of kernel parameters are generic from the start. */
EMU_LANEWISE(to_generic, x) {
    return x.form->spaces[0] == EMU_GLOBAL ? x.a : window(x.form->spaces[0]) + (uint32_t)x.a;
}
EMU_LANEWISE(from_generic, x) {
    return x.form->spaces[0] == EMU_GLOBAL || x.form->spaces[0] == EMU_PARAMETER ? x.a : (uint32_t)x.a;
}

static void map_to_block(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    EMU_EACH_LANE (lane, lanes) {
        uint64_t address = emu_value(warp, 1, lane), rank = (uint8_t)emu_value(warp, 2, lane);
        emu_destination(warp, &instruction->operands[0])[lane] =
            (address & ~(UINT64_C(0xFF) << EMU_RANK_SHIFT)) | rank << EMU_RANK_SHIFT;
    }
}

/* Conversions. The form's first type is the result's and its second the operand's. */

static bool is_float(emu_type type) { return emu_types[type].kind == EMU_KIND_FLOAT; }

static uint64_t read_integer(uint64_t bits, emu_type type) {
    return emu_extend(bits, emu_types[type].bits, emu_types[type].kind == EMU_KIND_SIGNED);
}

static bool is_negative(uint64_t value, emu_type type) {
    return emu_types[type].kind == EMU_KIND_SIGNED && value >> 63;
}
static uint64_t largest_integer(const emu_form *form) { return UINT64_MAX >> (64 - form->bits + form->is_signed); }
static uint64_t least_integer(const emu_form *form) { return form->is_signed ? ~largest_integer(form) : 0; }

EMU_LANEWISE(integer_to_integer, x) { return read_integer(read_integer(x.a, x.form->types[1]), x.form->types[0]); }

EMU_LANEWISE(saturate_integer, x) {
    uint64_t value = read_integer(x.a, x.form->types[1]), least = least_integer(x.form);
    if (is_negative(value, x.form->types[1])) return (int64_t)value < (int64_t)least ? least : value;
    return value > largest_integer(x.form) ? largest_integer(x.form) : value;
}

static double round_to_integer(double value, emu_rounding rounding) {
    switch (rounding) {
    case EMU_TOWARD_ZERO: return trunc(value);
    case EMU_DOWN: return floor(value);
    case EMU_UP: return ceil(value);
    default: return rint(value);
    }
}

static double read_operand(const emu_form *form, uint64_t bits) {
    emu_type type = emu_types[form->types[1]].element;
    double value = emu_read_real(bits, type, type == EMU_F32 ? form : &(emu_form){0});
    return form->flags & EMU_INTEGRAL ? round_to_integer(value, form->rounding) : value;
}

/* NaN gives zero, except where either side has 64 bits. */
EMU_LANEWISE(float_to_integer, x) {
    double value = read_operand(x.form, x.a);
    if (isnan(value))
        return x.form->bits == 64 || x.form->types[1] == EMU_F64
                   ? read_integer(UINT64_C(1) << (x.form->bits - 1), x.form->types[0])
                   : 0;
    if (value >= (double)largest_integer(x.form)) return largest_integer(x.form);
    if (value <= (double)(int64_t)least_integer(x.form)) return least_integer(x.form);
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

/* Adding the two halves gives the nearest double and what that lost, from which any other rounding follows. */
EMU_LANEWISE(integer_to_float, x) {
    uint64_t value = read_integer(x.a, x.form->types[1]);
    bool negative = is_negative(value, x.form->types[1]);
    uint64_t magnitude = negative ? -value : value;
    double high = (double)(uint32_t)(magnitude >> 32) * 0x1p32, low = (uint32_t)magnitude;
    double nearest = high + low, lost = low - (nearest - high);
    uint64_t bits = emu_f64_bits(nearest), truncated = bits - (lost < 0);
    if (lost != 0 && x.form->types[0] != EMU_F64)
        bits = truncated | 1;
    else if (lost != 0 && x.form->rounding != EMU_NEAREST_EVEN)
        bits = truncated + (x.form->rounding == (negative ? EMU_DOWN : EMU_UP));
    return emu_write_real(negative ? -emu_f64(bits) : emu_f64(bits), x.form->types[0], x.form);
}

static uint64_t convert_element(const emu_form *form, uint64_t bits) {
    emu_type type = emu_types[form->types[0]].element;
    if (type == EMU_F32 || !(form->flags & EMU_FLUSH)) return emu_write_real(read_operand(form, bits), type, form);
    emu_form unflushed = *form;
    unflushed.flags &= ~(unsigned)EMU_FLUSH;
    return emu_write_real(read_operand(form, bits), type, &unflushed);
}

static bool is_pair(emu_type type) { return emu_types[type].element != type; }

/* A pair is made from a pair, or from two operands of which the first is the high half. */
EMU_LANEWISE(float_to_float, x) {
    if (!is_pair(x.form->types[0])) return convert_element(x.form, x.a);
    if (is_pair(x.form->types[1])) x = (emu_lane){x.form, x.a >> emu_types[x.form->types[1]].bits / 2, x.a};
    return convert_element(x.form, x.a) << x.form->bits / 2 | convert_element(x.form, x.b);
}

static void convert(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_form *form = &instruction->form;
    emu_handler *from_integer = form->flags & EMU_SATURATE ? saturate_integer : integer_to_integer;
    if (is_float(form->types[1]))
        (is_float(form->types[0]) ? float_to_float : float_to_integer)(warp, instruction, lanes);
    else
        (is_float(form->types[0]) ? integer_to_float : from_integer)(warp, instruction, lanes);
}

static const char *check_convert(const emu_instruction *instruction) {
    const emu_form *form = &instruction->form;
    emu_type to = form->types[0], from = form->types[1];
    if (form->type_count != 2) return "needs two types";
    if (is_pair(to) ? !is_float(from) : is_pair(from)) return "no such conversion";
    if (instruction->operand_count != 2U + (is_pair(to) && !is_pair(from))) return "wrong number of operands";
    if (is_float(from) && !is_float(to) && !(form->flags & EMU_INTEGRAL)) return "needs an integer rounding";
    if ((to == EMU_E4M3X2 || to == EMU_E5M2X2) && !(form->flags & EMU_FINITE)) return "needs .satfinite";
    bool narrows = !is_float(from) || emu_types[emu_types[to].element].bits < emu_types[emu_types[from].element].bits;
    return is_float(to) && narrows && !(form->flags & EMU_ROUNDED) ? "needs a rounding" : NULL;
}

/* Comparisons. The compared type is the form's last. */

static emu_type compared_type(const emu_form *form) { return form->types[form->type_count - 1]; }

static inline bool compare_reals(const emu_form *form, emu_type type, uint64_t a, uint64_t b) {
    double x = emu_read_real(a, type, form), y = emu_read_real(b, type, form);
    return form->comparison >> ((x >= y) + (x > y) + 3 * isunordered(x, y)) & 1;
}

static inline bool compare_integers(const emu_form *form, emu_type type, uint64_t a, uint64_t b) {
    unsigned unused = 64 - emu_types[type].bits;
    uint64_t bias = (uint64_t)(emu_types[type].kind == EMU_KIND_SIGNED) << 63;
    a = a << unused ^ bias;
    b = b << unused ^ bias;
    return form->comparison >> ((a >= b) + (a > b)) & 1;
}

static bool compare(const emu_form *form, emu_type type, uint64_t a, uint64_t b) {
    return (is_float(type) ? compare_reals : compare_integers)(form, type, a, b);
}

/* Bit 0 is for the low element. Bit 1 is for the high element, or the opposite of bit 0 if there is just one. */
static unsigned comparison_results(const emu_warp *warp, unsigned lane) {
    const emu_instruction *instruction = warp->instruction;
    const emu_form *form = &instruction->form;
    emu_type element = emu_types[compared_type(form)].element;
    uint64_t a = emu_value(warp, 1, lane), b = emu_value(warp, 2, lane);
    bool low = compare(form, element, a, b);
    bool high = is_pair(compared_type(form)) ? compare(form, element, a >> 16, b >> 16) : !low;
    unsigned results = low | (unsigned)high << 1;
    if (!form->operation) return results;
    bool other = (emu_value(warp, 3, lane) & 1) != instruction->operands[3].negated;
    return (unsigned)emu_combine(form->operation, EMU_B8, results, other ? 3 : 0);
}

EMU_LANEWISE(set_from_reals, x) { return compare_reals(x.form, x.form->types[0], x.a, x.b); }
EMU_LANEWISE(set_from_integers, x) { return compare_integers(x.form, x.form->types[0], x.a, x.b); }

static void set_predicate(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_operand *predicates = &instruction->operands[0];
    if (!predicates->count && !instruction->form.operation && !is_pair(instruction->form.types[0])) {
        (is_float(instruction->form.types[0]) ? set_from_reals : set_from_integers)(warp, instruction, lanes);
        return;
    }
    EMU_EACH_LANE (lane, lanes) {
        unsigned results = comparison_results(warp, lane);
        for (unsigned i = 0; i < emu_element_count(predicates); i++, results >>= 1)
            emu_destination(warp, emu_element(predicates, i))[lane] = results;
    }
}

static void set_value(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    emu_type type = instruction->form.types[0];
    uint64_t truth = is_float(type) ? emu_round(1, emu_types[type].element, EMU_NEAREST_EVEN, false) : UINT64_MAX;
    EMU_EACH_LANE (lane, lanes) {
        unsigned results = comparison_results(warp, lane);
        uint64_t low = results & 1 ? truth : 0, high = results & 2 ? truth : 0;
        emu_destination(warp, &instruction->operands[0])[lane] =
            is_pair(compared_type(&instruction->form)) ? high << 16 | (uint16_t)low : low;
    }
}

static const char *check_comparison(const emu_instruction *instruction) {
    if (!instruction->form.comparison) return "needs a comparison";
    return instruction->operand_count == 3U + !!instruction->form.operation ? NULL : "wrong number of operands";
}

EMU_LANEWISE(select_first, x) { return x.b ^ ((x.a ^ x.b) & -(x.c & 1)); }
EMU_LANEWISE(select_second, x) { return x.c & 1 ? x.b : x.a; }

static void select_value(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (instruction->operands[3].negated ? select_second : select_first)(warp, instruction, lanes);
}

#define SPACES " global const local param u64" EMU_ANY_SHARED
#define COMPARISONS                                                                                                    \
    EMU_SCALARS EMU_HALVES "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz"
#define CONVERSIONS                                                                                                    \
    EMU_INTEGERS EMU_HALVES EMU_ROUNDINGS "f32 f64 u8 s8 tf32 e4m3x2 e5m2x2 rna rni rzi rmi rpi ftz sat satfinite "    \
                                          "relu"

const emu_definition emu_move_instructions[] = {
    {"mov", "DS", EMU_SCALARS "pred", move, 0, EMU_COPIES, check_move},
    {"cvt", "ds?s", CONVERSIONS, convert, 0, 0, check_convert},
    {"cvta", "ds", SPACES, to_generic},
    {"cvta.to", "ds", SPACES, from_generic},
    {"mapa", "dss", "shared::cluster u32 u64", map_to_block, 90},
    {"setp", "Dss?s", COMPARISONS, set_predicate, 0, 0, check_comparison},
    {"set", "dss?s", COMPARISONS, set_value, 0, 0, check_comparison},
    {"selp", "dsss", EMU_SCALARS, select_value},
    {0},
};
