/* The kernel builder: typed values and structured control flow over the LLVM C API, which nothing else includes.
 *
 * KB_IF and KB_FOR run on the GPU, while plain `if` and `for` specialise and unroll. Never leave their bodies by
 * `break` or `return`. Put at most one emitting call in an argument list: C leaves their order open, and the PTX would
 * vary. */
#ifndef FW_LOWER_PTX_BUILDER_BUILDER_H
#define FW_LOWER_PTX_BUILDER_BUILDER_H

#include "base/target.h"
#include "base/text.h"
#include "base/vec.h"

typedef struct kb kb;

/* What registers hold. Addresses are integers: 64 bits for global memory and 32 for shared. */
typedef enum { KB_VOID, KB_PRED, KB_I16, KB_I32, KB_I64, KB_F32, KB_F64 } kb_type;

typedef struct {
    struct LLVMOpaqueValue *ref;
    kb_type type;
} kb_value;

typedef struct {
    kb_value slot;
    kb_type type;
} kb_variable;

static inline bool kb_is_float(kb_type type) { return type == KB_F32 || type == KB_F64; }

/* It lives as long as `owner`, but allocates from an arena of its own, so another thread may translate it. */
kb *kb_new(fw_arena *owner, const fw_target *target);
void kb_move(kb *k, fw_arena *owner);

typedef struct {
    int threads;
    int least_blocks; /* that must fit on a multiprocessor, which bounds the registers; 0 leaves that to ptxas */
} kb_entry;

/* Ends the kernel's body. Kernels with equal fingerprints are the same kernel. */
FW_MUST_USE fw_status kb_seal(kb *k, kb_entry entry, fw_bytes *fingerprint);
/* Links, optimises and translates a sealed kernel. `llvm` may be NULL; both texts live in `arena`. */
FW_MUST_USE fw_status kb_translate(kb *k, const char *name, fw_arena *arena, const char **ptx, const char **llvm);

/* The same PTX with another `least_blocks`, which it must have had. */
const char *kb_with_least_blocks(fw_arena *arena, const char *ptx, int least_blocks);

/* These append a parameter, and their values serve anywhere in the kernel. */
kb_value kb_parameter(kb *k);
/* The generic address of a 128-byte tensor map. */
kb_value kb_map_parameter(kb *k);

/* The address of fresh shared memory. */
kb_value kb_shared(kb *k, int bytes, int alignment);
int kb_shared_bytes(const kb *k);

/* Constants emit nothing. kb_number makes one of any type. */
kb_value kb_number(kb *k, kb_type type, int64_t value);
kb_value kb_real(kb *k, kb_type type, double value);
static inline kb_value kb_i32(kb *k, int64_t value) { return kb_number(k, KB_I32, value); }
static inline kb_value kb_f32(kb *k, double value) { return kb_real(k, KB_F32, value); }
static inline kb_value kb_true(kb *k) { return kb_number(k, KB_PRED, 1); }
kb_value kb_undefined(kb *k, kb_type type);
bool kb_is_constant(kb_value value);
bool kb_is_number(kb_value value, int64_t number);

/* Both operands have one type. Integers wrap and are signed unless the name says otherwise. Float products and sums
 * may contract, and float minima and maxima pass NaN on. */
kb_value kb_add(kb *k, kb_value a, kb_value b);
kb_value kb_sub(kb *k, kb_value a, kb_value b);
kb_value kb_mul(kb *k, kb_value a, kb_value b);
kb_value kb_div(kb *k, kb_value a, kb_value b);
kb_value kb_rem(kb *k, kb_value a, kb_value b);
kb_value kb_div_unsigned(kb *k, kb_value a, kb_value b);
kb_value kb_rem_unsigned(kb *k, kb_value a, kb_value b);
kb_value kb_min(kb *k, kb_value a, kb_value b);
kb_value kb_max(kb *k, kb_value a, kb_value b);
kb_value kb_and(kb *k, kb_value a, kb_value b);
kb_value kb_or(kb *k, kb_value a, kb_value b);
kb_value kb_xor(kb *k, kb_value a, kb_value b);
kb_value kb_shift_left(kb *k, kb_value a, kb_value bits);
kb_value kb_shift_right(kb *k, kb_value a, kb_value bits);
kb_value kb_shift_right_unsigned(kb *k, kb_value a, kb_value bits);
kb_value kb_neg(kb *k, kb_value a);
kb_value kb_abs(kb *k, kb_value a);
kb_value kb_not(kb *k, kb_value a);
kb_value kb_mul_add(kb *k, kb_value a, kb_value b, kb_value c);
kb_value kb_select(kb *k, kb_value condition, kb_value a, kb_value b);
/* An operation whose second operand is a number: kb_with(k, kb_add, x, 1). */
kb_value kb_with(kb *k, kb_value (*operation)(kb *, kb_value, kb_value), kb_value a, int64_t number);

/* Only kb_ne holds for NaN. */
kb_value kb_eq(kb *k, kb_value a, kb_value b);
kb_value kb_ne(kb *k, kb_value a, kb_value b);
kb_value kb_lt(kb *k, kb_value a, kb_value b);
kb_value kb_le(kb *k, kb_value a, kb_value b);
kb_value kb_gt(kb *k, kb_value a, kb_value b);
kb_value kb_ge(kb *k, kb_value a, kb_value b);
kb_value kb_lt_unsigned(kb *k, kb_value a, kb_value b);

/* By value. Floats truncate and saturate into integers, NaN giving 0; anything but zero is a true predicate. */
kb_value kb_convert(kb *k, kb_value value, kb_type type);
kb_value kb_zero_extend(kb *k, kb_value value, kb_type type);
kb_value kb_bit_cast(kb *k, kb_value value, kb_type type);

/* An LLVM intrinsic that is overloaded on its operands' float type, such as "floor" or "copysign". */
kb_value kb_math(kb *k, const char *name, const kb_value *operands, size_t count);
/* A function of libdevice, by its name for doubles, such as "erf". */
kb_value kb_libdevice(kb *k, const char *name, const kb_value *operands, size_t count);
/* PTX from another compiler. A block has no effects; in it $0 is the result, $1.. are the operands, and $$ is a $. */
kb_value kb_foreign_block(kb *k, const char *text, kb_type type, const kb_value *operands, size_t count);
/* The functions and tables that such a block uses. They are written once, however often they are given. */
void kb_foreign_declarations(kb *k, const char *text);

kb_variable kb_variable_new(kb *k, kb_value initial);
/* How many times this thread has passed here before. */
kb_value kb_count_visits(kb *k);
kb_value kb_get(kb *k, kb_variable variable);
void kb_set(kb *k, kb_variable variable, kb_value value);

/* Each body runs once on the host. The loop counts from `first` while below `limit`. */
#define KB_IF(k, condition) for (bool kb_open_ = kb_begin_if(k, condition); kb_open_; kb_open_ = kb_end_if(k))
#define KB_FOR(k, i, first, limit, step)                                                                               \
    for (kb_value i = kb_begin_for(k, first, limit, step); (i).ref; (i) = kb_end_for(k))

bool kb_begin_if(kb *k, kb_value condition);
/* Inside a KB_IF body: what follows runs when the condition fails. */
void kb_else(kb *k);
bool kb_end_if(kb *k);
kb_value kb_begin_for(kb *k, kb_value first, kb_value limit, kb_value step);
/* Directly inside a KB_FOR body: the next trip has this count, whatever the step. */
void kb_continue_at(kb *k, kb_value next);
kb_value kb_end_for(kb *k);
bool kb_is_in_loop(const kb *k);

/* A value may be used only while the scope that it was made in is open, which caches must check. */
typedef int kb_scope;
kb_scope kb_current_scope(const kb *k);
bool kb_is_open(const kb *k, kb_scope scope);

#endif
