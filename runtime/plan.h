/* What a plan holds. The compiler fills these structs and encodes them; the runtime decodes the bytes into them. Every
 * fw_dim is an expression in the plan's pool, whose variables are the named sizes. */
#ifndef FW_RUNTIME_PLAN_H
#define FW_RUNTIME_PLAN_H

#include "base/size.h"
#include "base/target.h"
#include "base/vec.h"

#include <fusewright/runtime.h>

enum {
    FW_WORKSPACE_ALIGNMENT = 256, /* of the workspace, each slot in it, and each constant */
    FW_MAX_KERNEL_ARGUMENTS = 400,
    FW_MAX_ARGUMENT_BYTES = 4096,
    FW_MAX_MAP_RANK = 5,
    FW_MAX_IM2COL_AXES = FW_MAX_MAP_RANK - 2,
    FW_MAX_IM2COL_PIXELS = 1024,
    FW_MAX_IM2COL_STEP = 8,
    FW_TENSOR_MAP_BYTES = 128,
    /* An execution keeps a word or two for each of these on the stack. */
    FW_MAX_PLAN_SIZES = 256,
    FW_MAX_PLAN_TENSORS = 16384,
    FW_MAX_PLAN_SLOTS = 16384,
    FW_MAX_CALL_OPERANDS = 16384,
};

typedef struct {
    const char *name;
    int64_t uid;
    fw_dtype type;
    fw_role role;
    int rank;
    fw_dim dims[FW_MAX_RANK], strides[FW_MAX_RANK];
    fw_dim bytes;
    int alignment;
    int overwrites; /* the position of the input that this output is written over, or -1 */
} fw_plan_tensor_data;

typedef enum {
    FW_BUFFER_TENSOR,   /* of the plan's tensors */
    FW_BUFFER_SLOT,     /* of the variant's workspace slots */
    FW_BUFFER_CONSTANT, /* of the plan's constants */
} fw_buffer_kind;

typedef struct {
    fw_buffer_kind kind;
    int position;
    fw_dim offset; /* in bytes */
} fw_buffer;

/* The arguments of cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col, innermost dimension first. Loads outside the
 * tensor give zero. Dims that come out as 0 are encoded as 1, since the kernel then reads nothing. The dims may span
 * more than the buffer, so long as no copy reaches there. */
typedef struct {
    fw_dtype type;
    int rank;
    fw_dim dims[FW_MAX_MAP_RANK];
    fw_dim strides[FW_MAX_MAP_RANK]; /* in bytes; the first is not used */
    int box[FW_MAX_MAP_RANK];
    int swizzle_bytes;      /* 0, 32, 64 or 128 */
    int l2_promotion_bytes; /* 0, 64, 128 or 256 */
    bool rounds_to_tf32;    /* loads round their f32 elements to the nearest TF32 value */

    /* For im2col the dims are C, W, perhaps H and D, and N; box[0] is the channels of a pixel and box[1] the pixels of
     * a copy. Along each spatial axis, W first, a filter's base takes every `steps`th place from `lower_corner` up to
     * dim - 1 + `upper_corner`. Where an axis has no such place, the kernel must read nothing. */
    bool is_im2col;
    int lower_corner[FW_MAX_IM2COL_AXES], upper_corner[FW_MAX_IM2COL_AXES];
    int steps[FW_MAX_IM2COL_AXES];
} fw_tensor_map;

/* The width of an im2col map's corners, which are signed, and of a copy's offsets, which are not. */
static inline int fw_im2col_bits(int rank) { return 16 / (rank - 2); }

typedef enum {
    FW_ARGUMENT_POINTER,    /* the address of `buffer` */
    FW_ARGUMENT_SIZE,       /* `size`, as 64 bits */
    FW_ARGUMENT_SCALAR,     /* the by-value scalar `buffer`: its bits in the low end of 64 */
    FW_ARGUMENT_TENSOR_MAP, /* `map` over `buffer`, as 128 bytes */
} fw_argument_kind;

typedef struct {
    fw_argument_kind kind;
    fw_buffer buffer;
    fw_dim size;
    fw_tensor_map map;
} fw_argument;

/* Kernels of one target. The cubin may be empty; on cards that cannot run it the driver compiles the PTX. */
typedef struct {
    const char *ptx;
    fw_bytes cubin;
} fw_module;

typedef struct {
    int module;
    const char *entry;
    fw_dim blocks; /* along x, a multiple of `cluster`; a launch of no blocks is skipped */
    int threads, shared_bytes;
    int cluster;        /* blocks along x, passed as a launch attribute if above 1 */
    bool is_persistent; /* the kernel strides over its work, so the grid is cut to what the card holds at once */
    /* The kernel itself waits for the one before it, so where the execution has just queued a launch, this one becomes
     * a programmatic dependent launch. */
    bool overlaps_previous;
    FW_VEC(fw_argument) arguments;
} fw_launch;

/* Repeats a 32-bit pattern. `bytes` is a multiple of 4 unless the pattern's four bytes are equal. */
typedef struct {
    fw_buffer buffer;
    fw_dim bytes;
    uint32_t pattern;
} fw_fill;

/* Work for the executor that the plan's backend names. */
typedef struct {
    fw_bytes code;
    FW_VEC(fw_buffer) buffers;
    FW_VEC(fw_dim) sizes;
} fw_library_call;

typedef enum { FW_STEP_LAUNCH, FW_STEP_FILL, FW_STEP_CALL } fw_step_kind;

typedef struct {
    fw_step_kind kind;
    const char *name;
    fw_dim guard;        /* the step is skipped where this is 0 */
    fw_dim flops, bytes; /* the arithmetic and the least memory traffic of its work, for reports */
    fw_launch launch;
    fw_fill fill;
    fw_library_call call;
} fw_step;

/* A step is skipped where this is 0 too. */
static inline fw_dim fw_step_extent(const fw_step *step) {
    if (step->kind == FW_STEP_CALL) return 1;
    return step->kind == FW_STEP_LAUNCH ? step->launch.blocks : step->fill.bytes;
}

/* Of the variants for the first target that runs on the device, the first whose guard is not 0 is taken. */
typedef struct {
    const fw_target *target; /* NULL for the reference backend */
    fw_dim guard;
    FW_VEC(fw_dim) slots; /* their bytes; they lie one after another in the workspace */
    FW_VEC(fw_step) steps;
} fw_variant;

/* Part of the note of a plan whose attention reads the padding that it should ignore. Plan files hold it. */
#define FW_NOTE_OF_READ_PADDING "from padding, or from a key that no row sees"

typedef struct {
    const char *name, *backend;
    bool is_repeatable;
    FW_VEC(const char *) notes;
    fw_sizes *sizes;
    const char *compiler_version;
    FW_VEC(fw_plan_tensor_data) tensors;
    FW_VEC(fw_bytes) constants;
    FW_VEC(fw_module) modules;
    FW_VEC(fw_variant) variants;
} fw_plan_data;

/* Equal data gives equal bytes. Only the expressions in use are stored. */
fw_bytes fw_plan_encode(fw_arena *arena, const fw_plan_data *data);
const fw_plan_data *fw_plan_contents(const fw_plan *plan);

#endif
