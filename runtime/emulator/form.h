/* The dotted words after an instruction's name, decoded. */
#ifndef FW_RUNTIME_EMULATOR_FORM_H
#define FW_RUNTIME_EMULATOR_FORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Name, text, bits, kind, the type of one element, the first architecture that has it. */
#define EMU_TYPES(X)                                                                                                   \
    X(NO_TYPE, "", 64, BITS, NO_TYPE, 0)                                                                               \
    X(PRED, "pred", 1, BITS, PRED, 0)                                                                                  \
    X(B8, "b8", 8, BITS, B8, 0)                                                                                        \
    X(B16, "b16", 16, BITS, B16, 0)                                                                                    \
    X(B32, "b32", 32, BITS, B32, 0)                                                                                    \
    X(B64, "b64", 64, BITS, B64, 0)                                                                                    \
    X(U8, "u8", 8, UNSIGNED, U8, 0)                                                                                    \
    X(U16, "u16", 16, UNSIGNED, U16, 0)                                                                                \
    X(U32, "u32", 32, UNSIGNED, U32, 0)                                                                                \
    X(U64, "u64", 64, UNSIGNED, U64, 0)                                                                                \
    X(S8, "s8", 8, SIGNED, S8, 0)                                                                                      \
    X(S16, "s16", 16, SIGNED, S16, 0)                                                                                  \
    X(S32, "s32", 32, SIGNED, S32, 0)                                                                                  \
    X(S64, "s64", 64, SIGNED, S64, 0)                                                                                  \
    X(E4M3, "e4m3", 8, FLOAT, E4M3, 89)                                                                                \
    X(E5M2, "e5m2", 8, FLOAT, E5M2, 89)                                                                                \
    X(F16, "f16", 16, FLOAT, F16, 0)                                                                                   \
    X(BF16, "bf16", 16, FLOAT, BF16, 0)                                                                                \
    X(TF32, "tf32", 32, FLOAT, TF32, 0)                                                                                \
    X(F32, "f32", 32, FLOAT, F32, 0)                                                                                   \
    X(F64, "f64", 64, FLOAT, F64, 0)                                                                                   \
    X(U16X2, "u16x2", 32, UNSIGNED, U16, 90)                                                                           \
    X(S16X2, "s16x2", 32, SIGNED, S16, 90)                                                                             \
    X(E4M3X2, "e4m3x2", 16, FLOAT, E4M3, 89)                                                                           \
    X(E5M2X2, "e5m2x2", 16, FLOAT, E5M2, 89)                                                                           \
    X(F16X2, "f16x2", 32, FLOAT, F16, 0)                                                                               \
    X(BF16X2, "bf16x2", 32, FLOAT, BF16, 0)                                                                            \
    X(F32X2, "f32x2", 64, FLOAT, F32, 100)

typedef enum {
#define EMU_TYPE_NAME(name, ...) EMU_##name,
    EMU_TYPES(EMU_TYPE_NAME)
#undef EMU_TYPE_NAME
} emu_type;

typedef enum { EMU_KIND_BITS, EMU_KIND_UNSIGNED, EMU_KIND_SIGNED, EMU_KIND_FLOAT } emu_kind;

typedef struct {
    const char *name;
    unsigned bits;
    emu_kind kind;
    emu_type element;
    int architecture;
} emu_type_info;

extern const emu_type_info emu_types[];

typedef enum { EMU_GENERIC, EMU_GLOBAL, EMU_SHARED, EMU_SHARED_CLUSTER, EMU_LOCAL, EMU_PARAMETER } emu_space;
typedef enum { EMU_NEAREST_EVEN, EMU_NEAREST_AWAY, EMU_TOWARD_ZERO, EMU_DOWN, EMU_UP } emu_rounding;

/* A comparison is the set of outcomes for which it holds. */
enum { EMU_LESS = 1, EMU_EQUAL = 2, EMU_GREATER = 4, EMU_UNORDERED = 8 };

typedef enum {
    EMU_NO_OPERATION,
    EMU_ADD,
    EMU_MINIMUM,
    EMU_MAXIMUM,
    EMU_AND,
    EMU_OR,
    EMU_XOR,
    EMU_EXCHANGE,
    EMU_COMPARE_AND_SWAP,
    EMU_INCREMENT,
    EMU_DECREMENT,
} emu_operation;

typedef enum {
    EMU_FLUSH = 1 << 0,
    EMU_SATURATE = 1 << 1,
    EMU_FINITE = 1 << 2,
    EMU_RELU = 1 << 3,
    EMU_KEEP_NAN = 1 << 4,
    EMU_ROUNDED = 1 << 5,
    EMU_INTEGRAL = 1 << 6,
    EMU_SETS_CARRY = 1 << 7,
    EMU_CLAMP = 1 << 8,
    EMU_SHIFT_AMOUNT = 1 << 9,
    EMU_STRONG = 1 << 10, /* an access that may synchronise threads */
    EMU_TRANSPOSED = 1 << 11,
    EMU_MULTICAST = 1 << 12,
    EMU_CACHE_HINT = 1 << 13,
    EMU_NO_INCREMENT = 1 << 14,
    EMU_TENSOR = 1 << 15,
    EMU_IM2COL = 1 << 16,
} emu_flag;

typedef struct {
    emu_type types[4]; /* in the order written */
    emu_space spaces[2];
    unsigned type_count, space_count;
    unsigned bits; /* of the first type */
    bool is_signed;
    emu_rounding rounding;
    emu_operation operation;
    unsigned comparison;
    unsigned flags;
    unsigned count; /* 4 for .v4, .x4 and .4d; otherwise 1 */
    unsigned m, n, k;
} emu_form;

/* EMU_NO_TYPE if the word names none. */
emu_type emu_type_named(const char *word, size_t length);

/* Applies one word to the form. Returns the first architecture that has the word. */
int emu_form_add(emu_form *form, const char *word, size_t length);

#endif
