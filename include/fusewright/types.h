/* Element types and limits shared by graphs and plans. */
#ifndef FUSEWRIGHT_TYPES_H
#define FUSEWRIGHT_TYPES_H

#include <fusewright/status.h>

#include <stdbool.h>
#include <stdint.h>

FW_BEGIN_DECLARATIONS

enum { FW_MAX_RANK = 8 };

/* The numbers are stored in plan files: append only. Four-bit types pack two to a byte, low bits first. */
typedef enum {
    FW_NO_TYPE,
    FW_F64,
    FW_F32,
    FW_F16,
    FW_BF16,
    FW_F8E4M3,
    FW_F8E5M2,
    FW_F8E8M0,
    FW_F4E2M1,
    FW_I64,
    FW_I32,
    FW_I16,
    FW_I8,
    FW_U8,
    FW_I4,
    FW_BOOL,
} fw_dtype;

/* The spelling in graph files, such as "bf16". NULL if `type` is not a type. */
FW_API const char *fw_dtype_name(fw_dtype type);
/* FW_NO_TYPE if no type has that name. */
FW_API fw_dtype fw_dtype_from_name(const char *name);
/* The bits that one element takes in memory; a bool takes 8. */
FW_API int fw_dtype_bits(fw_dtype type);

/* A dim, a stride or another size: a plain number, or a handle to an expression of named sizes. Expressions are kept in
 * a normal form, so == compares them. Do arithmetic on them only with the fw_dim functions. */
typedef int64_t fw_dim;

static inline bool fw_dim_is_number(fw_dim dim) { return dim >= -(INT64_C(1) << 62); }

/* The value of one named size. */
typedef struct {
    const char *name;
    int64_t value;
} fw_size_value;

typedef struct {
    const fw_size_value *items;
    size_t count;
} fw_size_values;

FW_END_DECLARATIONS
#endif
