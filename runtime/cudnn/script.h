/* The code of a cuDNN call: a flat list of rows that lowering writes and the runtime replays into descriptors. The rows
 * carry cuDNN's own numbers, so the runtime knows no operation, and a new one needs no change here. */
#ifndef FW_RUNTIME_CUDNN_SCRIPT_H
#define FW_RUNTIME_CUDNN_SCRIPT_H

#include "runtime/cudnn/choice.h"
#include "runtime/plan.h"

/* The numbers are stored in plan files: append only. */
typedef enum {
    /* Begins a descriptor of type `key`. Descriptors are numbered from 1, and the last is the operation graph. */
    FW_CUDNN_DESCRIPTOR,
    /* Sets the descriptor's attribute `key`, of attribute type `type`, to the elements that follow. */
    FW_CUDNN_ATTRIBUTE,
    FW_CUDNN_ELEMENT,      /* the bits `value`, or an earlier descriptor's number */
    FW_CUDNN_SIZE_ELEMENT, /* the call's size at position `value` */
    /* These give the tensor with UID `key` its data. The low half of an i64 serves a tensor of i32. */
    FW_CUDNN_BIND_BUFFER,  /* the call's buffer at position `value` */
    FW_CUDNN_BIND_REAL,    /* the same for a by-value scalar whose fw_dtype is `type`, passed as f32 */
    FW_CUDNN_BIND_INTEGER, /* likewise, passed as i64 */
    FW_CUDNN_BIND_LITERAL, /* the bits `value` */
    FW_CUDNN_BIND_SIZE,    /* the call's size at position `value`, passed as the fw_dtype `type` */
    /* Each of these gives `value` to a member of fw_cudnn_choice. */
    FW_CUDNN_HEURISTICS,
    FW_CUDNN_AVOIDED_NOTES,
    FW_CUDNN_REQUIRED_NOTES,
    FW_CUDNN_MOST_WORKSPACE,
    FW_CUDNN_MOST_SHARED,
    FW_CUDNN_CACHES_KERNELS,
    FW_CUDNN_ENGINE, /* of the stored configuration, and of the pinned one too if `type` is 1 */
    FW_CUDNN_KNOB,   /* likewise, for the knob of type `key` */
    FW_CUDNN_FAULTS,
} fw_cudnn_row_kind;

/* Stored as it lies in memory. */
typedef struct {
    int16_t kind, type;
    int32_t key;
    int64_t value;
} fw_cudnn_row;

_Static_assert(sizeof(fw_cudnn_row) == 16 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "plan files hold rows so");

enum { FW_CUDNN_MAX_BINDINGS = 256 };

static inline bool fw_cudnn_binds(const fw_cudnn_row *row) {
    return row->kind >= FW_CUDNN_BIND_BUFFER && row->kind <= FW_CUDNN_BIND_SIZE;
}

typedef struct {
    FW_VEC(const fw_cudnn_row) rows;
    size_t size_count;
    fw_cudnn_choice choice;
} fw_cudnn_script;

/* Checks every row against the call, whose code the script points into. */
FW_MUST_USE fw_status fw_cudnn_read_script(const fw_library_call *call, fw_cudnn_script *script);

#endif
