/* A PTX module, decoded once into the form that warps execute. */
#ifndef FW_RUNTIME_EMULATOR_PROGRAM_H
#define FW_RUNTIME_EMULATOR_PROGRAM_H

#include "base/vec.h"
#include "runtime/emulator/form.h"

enum {
    EMU_LANES = 32,
    EMU_RESERVED_SHARED = 1024, /* bytes before a block's first shared variable */
    EMU_RANK_SHIFT = 24,        /* a shared address holds its block's rank in the cluster from this bit up */
    EMU_PADDED_OPERANDS = 5,
};

/* Generic addresses of the other spaces. No host address has these top bits. */
#define EMU_SHARED_WINDOW UINT64_C(0x7100000000000000)
#define EMU_LOCAL_WINDOW UINT64_C(0x7200000000000000)
#define EMU_PARAMETER_WINDOW UINT64_C(0x7300000000000000)

typedef uint32_t emu_mask; /* a bit for each lane */
typedef struct emu_warp emu_warp;
typedef struct emu_instruction emu_instruction;
typedef struct emu_function emu_function;

/* One register, or one constant, across a warp. Predicates are in bit 0. */
typedef uint64_t emu_row[EMU_LANES];

typedef struct emu_operand {
    const uint64_t *constant; /* NULL for a register */
    uint32_t row;
    uint16_t count; /* of the elements of {a, b}, (a, b) or a|b; zero for one value */
    bool negated, is_predicate;
    uint64_t offset; /* added to an address; for a label, its place in the code */
    struct emu_operand *elements;
} emu_operand;

/* An operand that is one value counts as a list of one. */
static inline unsigned emu_element_count(const emu_operand *operand) { return operand->count ? operand->count : 1; }
static inline const emu_operand *emu_element(const emu_operand *operand, unsigned index) {
    return operand->count ? &operand->elements[index] : operand;
}

typedef void emu_handler(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes);

typedef enum {
    EMU_ALIGNED = 1 << 0,     /* waits for every live lane of the warp */
    EMU_FULL_WARP = 1 << 1,   /* and no lane may have exited */
    EMU_MEMBER_MASK = 1 << 2, /* waits for the lanes that its last operand names */
    EMU_COPIES = 1 << 3,      /* only renames a value, and so costs no machine instruction */
    EMU_WARPGROUP = 1 << 4,   /* belongs to wgmma, and so to sm_90a alone */
    EMU_SPECIFIC = 1 << 5,    /* needs a target that ends in `a` */
} emu_trait;

/* A row of the instruction set. The first row whose name and words fit a mnemonic decodes it. */
typedef struct {
    const char *name;
    /* A letter for each operand: d a register written, s a value read, D and S the same or a list of them, a an
     * address, l a label, t a list of labels, c a constant, f all that follows `call`. Those after '?' may be left out.
     */
    const char *operands;
    const char *words; /* that may follow the name, between spaces; a trailing '*' stands for any ending */
    emu_handler *execute;
    int architecture; /* the first that has it */
    unsigned traits;
    const char *(*check)(const emu_instruction *instruction); /* returns what is wrong, or NULL */
} emu_definition;

struct emu_instruction {
    emu_handler *execute;
    emu_operand *operands; /* padded with zeros to EMU_PADDED_OPERANDS */
    const emu_operand *guard;
    unsigned operand_count, traits;
    emu_form form;
    bool writes; /* its first operand */
    uint32_t line;
    const char *mnemonic;
    const emu_function *function, *callee;
};

/* Fills in what the mnemonic decides. `architecture` is the target's. Returns what is wrong, or NULL. */
const char *emu_decode(fw_arena *arena, emu_instruction *instruction, int architecture, bool specific,
                       const emu_definition **definition);

/* A register that holds a value of its own when a warp starts. */
typedef struct {
    uint32_t row;
    enum { EMU_PRESET_SPECIAL, EMU_PRESET_STATIC_SHARED, EMU_PRESET_DYNAMIC_SHARED, EMU_PRESET_ZERO } kind;
    uint32_t value; /* the special register, or the variable's offset */
} emu_preset;

typedef struct {
    uint32_t offset, size;
} emu_slot;

/* What a thread and its block need. Functions cannot recurse, so each has fixed registers and local memory, which come
 * before those of any kernel. */
typedef struct {
    uint32_t row_count, local_size, static_shared_size, dynamic_shared_alignment;
    FW_VEC(emu_preset) presets;
    bool uses_wgmma;
} emu_frame;

struct emu_function {
    const char *name;
    const struct emu_module *module;
    bool is_kernel;
    uint32_t entry;
    FW_VEC(emu_slot) parameters, results; /* a kernel's lie in parameter space, a function's in local memory */
    uint32_t return_row;

    emu_frame frame;
    uint32_t parameter_size;
    uint32_t most_threads[3], required_threads[3], required_cluster[3]; /* zero where not stated */
    uint32_t least_blocks, most_registers, most_cluster_blocks;
    bool needs_cluster;

    uint32_t dynamic_shared_limit;
    bool allows_large_clusters;
};

typedef struct emu_module {
    fw_arena *arena;
    struct emu_context *context;
    FW_VEC(emu_instruction) code;
    FW_VEC(emu_function *) functions;
} emu_module;

/* The module lives in `arena`, and its variables in the context's memory until `arena` is freed. */
FW_MUST_USE fw_status emu_parse_module(fw_arena *arena, fw_arena *scratch, struct emu_context *context,
                                       const char *text, emu_module **out);

/* The index of a special register such as %tid.x, or -1. */
int emu_special_register_named(const char *name, int architecture);

#endif
