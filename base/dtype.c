#include "base/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    int bits;
    fw_float_format format;
} dtypes[FW_DTYPE_COUNT] = {
    [FW_F64] = {"f64", 64, {11, 52, DBL_MAX, true, true}},
    [FW_F32] = {"f32", 32, {8, 23, FLT_MAX, true, true}},
    [FW_F16] = {"f16", 16, {5, 10, 65504, true, true}},
    [FW_BF16] = {"bf16", 16, {8, 7, 0x1.FEp127, true, true}},
    [FW_F8E4M3] = {"f8e4m3", 8, {4, 3, 448, false, true}},
    [FW_F8E5M2] = {"f8e5m2", 8, {5, 2, 57344, true, true}},
    [FW_F8E8M0] = {"f8e8m0", 8, {8, 0, 0x1p127, false, true}},
    [FW_F4E2M1] = {"f4e2m1", 4, {2, 1, 6, false, false}},
    [FW_I64] = {"i64", 64},
    [FW_I32] = {"i32", 32},
    [FW_I16] = {"i16", 16},
    [FW_I8] = {"i8", 8},
    [FW_U8] = {"u8", 8},
    [FW_I4] = {"i4", 4},
    [FW_BOOL] = {"bool", 8},
};

enum { E8M0_BIAS = 127, E8M0_NAN = 0xFF };

const char *fw_dtype_name(fw_dtype type) { return fw_is_dtype(type) ? dtypes[type].name : NULL; }
int fw_dtype_bits(fw_dtype type) { return fw_is_dtype(type) ? dtypes[type].bits : 0; }
fw_float_format fw_float_format_of(fw_dtype type) { return dtypes[type].format; }

fw_dtype fw_dtype_from_name(const char *name) {
    for (fw_dtype type = FW_F64; name && fw_is_dtype(type); type++)
        if (!strcmp(name, dtypes[type].name)) return type;
    return FW_NO_TYPE;
}

fw_scalar fw_highest(fw_dtype type) {
    if (fw_is_float(type)) return (fw_scalar){.real = INFINITY};
    if (type == FW_BOOL || type == FW_U8) return (fw_scalar){.integer = type == FW_BOOL ? 1 : UINT8_MAX};
    return (fw_scalar){.integer = INT64_MAX >> (64 - dtypes[type].bits)};
}

fw_scalar fw_lowest(fw_dtype type) {
    if (fw_is_float(type)) return (fw_scalar){.real = -INFINITY};
    return (fw_scalar){.integer = type == FW_BOOL || type == FW_U8 ? 0 : -fw_highest(type).integer - 1};
}

int64_t fw_packed_bytes(fw_dtype type, int64_t count) {
    return dtypes[type].bits == 4 ? (count + 1) / 2 : count * (dtypes[type].bits / 8);
}

static double power_of_two(int exponent) {
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    return fw_decode(FW_F64, bits).real;
}

static int exponent_bias(fw_float_format format) { return (1 << (format.exponent_bits - 1)) - 1; }

/* As ilogb for a normal double, but libfusewright_rt does without libm. */
static int exponent_of(double value) {
    return (int)(fw_encode(FW_F64, (fw_scalar){.real = value}) >> 52 & 0x7FF) - 1023;
}

/* The exponent of the binade that holds `magnitude`; subnormals share the least normal one's. */
static int binade(double magnitude, fw_float_format format) {
    int exponent = exponent_of(magnitude);
    int least = 1 - exponent_bias(format);
    return exponent < least ? least : exponent;
}

static double round_to_e8m0(double magnitude) {
    if (magnitude >= 0x1p127) return 0x1p127;
    if (magnitude <= 0x1p-127) return 0x1p-127;
    double below = power_of_two(exponent_of(magnitude));
    return magnitude >= 1.5 * below ? 2 * below : below;
}

static double round_to_narrow_float(float value, fw_dtype type) {
    fw_float_format format = dtypes[type].format;
    if (isnan(value)) return format.has_nan ? NAN : format.largest;
    double magnitude = fabs((double)value);
    if (type == FW_F8E8M0) return round_to_e8m0(magnitude);
    if (isfinite(magnitude)) {
        /* Adding 2^52 units in the last place leaves no finer bits, and the addition rounds to nearest even. */
        double shifter = power_of_two(binade(magnitude, format) - format.mantissa_bits + 52);
        magnitude = (magnitude + shifter) - shifter;
    }
    if (magnitude > format.largest) magnitude = fw_is_storage_type(type) ? format.largest : INFINITY;
    return copysign(magnitude, value);
}

static int64_t truncate_saturating(double value, fw_dtype type) {
    int64_t lowest = fw_lowest(type).integer;
    if (isnan(value)) return 0;
    if (value <= (double)lowest) return lowest;
    return value >= -(double)lowest ? fw_highest(type).integer : (int64_t)value;
}

fw_scalar fw_convert(fw_scalar value, fw_dtype from, fw_dtype to) {
    bool real = fw_is_float(from);
    if (to == FW_BOOL) return (fw_scalar){.integer = real ? value.real != 0 : value.integer != 0};
    if (to == FW_F64) return (fw_scalar){.real = real ? value.real : (double)value.integer};
    if (fw_is_float(to)) {
        float single = real ? (float)value.real : (float)value.integer;
        return (fw_scalar){.real = to == FW_F32 ? single : round_to_narrow_float(single, to)};
    }
    int64_t whole = real ? truncate_saturating(value.real, to == FW_I64 ? FW_I64 : FW_I32) : value.integer;
    return fw_decode(to, (uint64_t)whole);
}

static uint64_t encode_narrow_float(double value, fw_float_format format) {
    int magnitude_bits = format.exponent_bits + format.mantissa_bits;
    uint64_t all_ones = (UINT64_C(1) << magnitude_bits) - 1;
    if (isnan(value)) return all_ones;
    uint64_t sign = (uint64_t)(signbit(value) != 0) << magnitude_bits;
    if (isinf(value)) return sign | (all_ones >> format.mantissa_bits << format.mantissa_bits);
    int exponent = binade(fabs(value), format);
    /* A normal number's leading one carries into the exponent field. */
    uint64_t significand = (uint64_t)(fabs(value) * power_of_two(format.mantissa_bits - exponent));
    return sign | (((uint64_t)(exponent + exponent_bias(format) - 1) << format.mantissa_bits) + significand);
}

static double decode_narrow_float(uint64_t bits, fw_float_format format) {
    int magnitude_bits = format.exponent_bits + format.mantissa_bits;
    uint64_t leading_one = UINT64_C(1) << format.mantissa_bits;
    uint64_t mantissa = bits & (leading_one - 1);
    int field = (int)(bits >> format.mantissa_bits) & ((1 << format.exponent_bits) - 1);
    int exponent = (field ? field : 1) - exponent_bias(format);
    double magnitude =
        (double)(field ? leading_one + mantissa : mantissa) * power_of_two(exponent - format.mantissa_bits);
    if (magnitude > format.largest) magnitude = format.has_infinity && !mantissa ? INFINITY : NAN;
    return (bits >> magnitude_bits) & 1 ? -magnitude : magnitude;
}

typedef union {
    float real;
    uint32_t bits;
} single_bits;

uint64_t fw_encode(fw_dtype type, fw_scalar value) {
    if (dtypes[type].bits == 64) return (uint64_t)value.integer;
    if (type == FW_F32) return (single_bits){.real = (float)value.real}.bits;
    if (type == FW_F8E8M0) return isnan(value.real) ? E8M0_NAN : (uint64_t)(exponent_of(value.real) + E8M0_BIAS);
    if (fw_is_float(type)) return encode_narrow_float(value.real, dtypes[type].format);
    return (uint64_t)value.integer & ((UINT64_C(1) << dtypes[type].bits) - 1);
}

fw_scalar fw_decode(fw_dtype type, uint64_t bits) {
    int unused = 64 - dtypes[type].bits;
    bits = bits << unused >> unused;
    switch (type) {
    case FW_F64:
    case FW_U8: return (fw_scalar){.integer = (int64_t)bits};
    case FW_F32: return (fw_scalar){.real = (single_bits){.bits = (uint32_t)bits}.real};
    case FW_BF16: return fw_decode(FW_F32, bits << 16);
    case FW_F8E8M0: return (fw_scalar){.real = bits == E8M0_NAN ? NAN : power_of_two((int)bits - E8M0_BIAS)};
    case FW_BOOL: return (fw_scalar){.integer = bits != 0};
    default: break;
    }
    if (fw_is_float(type)) return (fw_scalar){.real = decode_narrow_float(bits, dtypes[type].format)};
    return (fw_scalar){.integer = (int64_t)(bits << unused) >> unused};
}

fw_scalar fw_load_element(fw_dtype type, const void *elements, int64_t index) {
    const uint8_t *bytes = elements;
    if (dtypes[type].bits == 4) return fw_decode(type, bytes[index / 2] >> (index % 2 * 4));
    uint64_t bits = 0;
    memcpy(&bits, bytes + fw_packed_bytes(type, index), (size_t)dtypes[type].bits / 8);
    return fw_decode(type, bits);
}

void fw_store_element(fw_dtype type, void *elements, int64_t index, fw_scalar value) {
    uint8_t *bytes = elements;
    uint64_t bits = fw_encode(type, value);
    if (dtypes[type].bits == 4) {
        int shift = (int)(index % 2) * 4;
        bytes[index / 2] = (uint8_t)((bytes[index / 2] & ~(0xFU << shift)) | bits << shift);
    } else {
        memcpy(bytes + fw_packed_bytes(type, index), &bits, (size_t)dtypes[type].bits / 8);
    }
}
