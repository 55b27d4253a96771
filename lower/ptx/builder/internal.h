/* The builder's state, and inline assembly, for the files of this folder. */
#ifndef FW_LOWER_PTX_BUILDER_INTERNAL_H
#define FW_LOWER_PTX_BUILDER_INTERNAL_H

#include "lower/ptx/builder/builder.h"

#include <llvm-c/Core.h>

typedef struct {
    kb_scope scope;
    LLVMBasicBlockRef head;      /* of a loop; NULL for an if */
    LLVMBasicBlockRef otherwise; /* of an if, until kb_else */
    LLVMBasicBlockRef after;
    kb_variable counter;
    kb_value step;
} kb_construct;

/* Parameters are found while the body is built, so it is built round stand-ins and moved to its function at the end. */
typedef struct {
    LLVMValueRef stand_in;
    bool is_map;
} kb_pending_parameter;

struct kb {
    fw_arena *arena;
    const fw_target *target;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMValueRef function;
    LLVMBuilderRef builder, entry_builder;
    FW_VEC(kb_construct) open;
    FW_VEC(kb_pending_parameter) parameters;
    kb_scope scope_count;
    int shared_bytes;
    int gap_start, gap_end; /* the widest stretch of shared memory that alignment has left unused */
    bool uses_libdevice, uses_wgmma;
    char diagnostic[256];
};

LLVMTypeRef kb_llvm_type(const kb *k, kb_type type);
LLVMAttributeRef kb_attribute(const kb *k, const char *name, uint64_t value);
kb_value kb_call(kb *k, const char *name, kb_type result, const kb_value *operands, size_t count);

typedef enum {
    KB_PURE,       /* may be merged, moved or dropped */
    KB_EFFECT,     /* stays in order with all other effects */
    KB_COLLECTIVE, /* and must be reached by the same threads as written */
} kb_effect;

typedef struct {
    kb_effect effect;
    kb_type result_type;
    kb_value *results;
    size_t result_count;
    const kb_value *operands;
    size_t operand_count;
    bool updates; /* the first `result_count` operands are the results' registers */
} kb_statement;

#define KB_OPERANDS(...)                                                                                               \
    .operands = (const kb_value[]){__VA_ARGS__}, .operand_count = sizeof((kb_value[]){__VA_ARGS__}) / sizeof(kb_value)

/* In the text, $0.. are the results and then the operands. Constraints follow from the types. */
FW_PRINTF(3, 4) void kb_asm(kb *k, kb_statement statement, const char *format, ...);
/* The same with one result. */
FW_PRINTF(3, 4) kb_value kb_asm_value(kb *k, kb_statement statement, const char *format, ...);
/* "{$4, $5, $6}" */
const char *kb_register_list(kb *k, size_t first, size_t count);

#endif
