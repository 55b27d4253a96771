/* PTX's number formats. A register may hold anything above the width of its value: whoever reads it cuts it. */
#ifndef FW_RUNTIME_EMULATOR_NUMBER_H
#define FW_RUNTIME_EMULATOR_NUMBER_H

#include "runtime/emulator/form.h"

#include <math.h>
#include <string.h>

static inline uint64_t emu_unsigned(uint64_t value, unsigned bits) { return value & (UINT64_MAX >> (64 - bits)); }
static inline int64_t emu_signed(uint64_t value, unsigned bits) {
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}
static inline uint64_t emu_extend(uint64_t value, unsigned bits, bool is_signed) {
    return is_signed ? (uint64_t)emu_signed(value, bits) : emu_unsigned(value, bits);
}

typedef union {
    float value;
    uint32_t bits;
} emu_single;

typedef union {
    double value;
    uint64_t bits;
} emu_double;

static inline float emu_f32(uint64_t bits) { return (emu_single){.bits = (uint32_t)bits}.value; }
static inline double emu_f64(uint64_t bits) { return (emu_double){.bits = bits}.value; }
/* The GPU has one f32 NaN for results. */
static inline uint32_t emu_f32_bits(float value) { return isnan(value) ? INT32_MAX : (emu_single){value}.bits; }
static inline uint64_t emu_f64_bits(double value) { return (emu_double){value}.bits; }

/* For formats with no more range than f32. `largest` is the code of the largest finite value. */
static inline float emu_widen(uint64_t code, unsigned exponent_bits, unsigned fraction_bits, uint32_t largest) {
    unsigned magnitude_bits = exponent_bits + fraction_bits;
    uint32_t magnitude = (uint32_t)emu_unsigned(code, magnitude_bits);
    uint32_t sign = (uint32_t)(code >> magnitude_bits) << 31;
    if (magnitude > largest) return emu_unsigned(code, fraction_bits) ? NAN : emu_f32(sign | 0x7F800000);
    float rebias = emu_f32((255U - (1U << (exponent_bits - 1))) << 23);
    return emu_f32(sign | magnitude << (23 - fraction_bits)) * rebias;
}

/* The value of one element of any type that a float holds exactly. */
__attribute__((always_inline)) static inline float emu_to_float(uint64_t bits, emu_type type) {
    switch (type) {
    case EMU_U8: return (uint8_t)bits;
    case EMU_S8: return (int8_t)bits;
    case EMU_E4M3: return emu_widen(bits, 4, 3, 0x7E);
    case EMU_E5M2: return emu_widen(bits, 5, 2, 0x7B);
    case EMU_F16: return emu_widen(bits, 5, 10, 0x7BFF);
    case EMU_BF16: return emu_f32(bits << 16);
    case EMU_TF32: return emu_f32(bits >> 13 << 13);
    default: return emu_f32(bits);
    }
}

/* Rounds to one element of a float type. With `finite`, what is too large becomes the largest finite value. */
uint64_t emu_round(double value, emu_type type, emu_rounding rounding, bool finite);

/* Zero, with its sign, for a value that is subnormal in `type`. */
double emu_flush(double value, emu_type type);

/* Reads one element of a float type, under the form's .ftz. */
static inline double emu_read_real(uint64_t bits, emu_type type, const emu_form *form) {
    double value = emu_f32(bits);
    if (type != EMU_F32) value = type == EMU_F64 ? emu_f64(bits) : emu_to_float(bits, type);
    return form->flags & EMU_FLUSH ? emu_flush(value, type) : value;
}

/* Makes one element of a float type, under the form's rounding, .ftz, .sat, .satfinite and .relu. */
uint64_t emu_write_real(double value, emu_type type, const emu_form *form);

/* One step of an atomic or a reduction, on one element or a packed pair. */
uint64_t emu_combine(emu_operation operation, emu_type type, uint64_t old, uint64_t operand);

/* Zero-extends `size` bytes of memory, at most eight. */
static inline uint64_t emu_read_bytes(const uint8_t *memory, size_t size) {
    uint64_t value = 0;
    switch (size) {
    case 2: memcpy(&value, memory, 2); break;
    case 4: memcpy(&value, memory, 4); break;
    case 8: memcpy(&value, memory, 8); break;
    default: value = *memory;
    }
    return value;
}

static inline void emu_write_bytes(uint8_t *memory, uint64_t value, size_t size) {
    switch (size) {
    case 2: memcpy(memory, &value, 2); break;
    case 4: memcpy(memory, &value, 4); break;
    case 8: memcpy(memory, &value, 8); break;
    default: *memory = (uint8_t)value;
    }
}

#endif
