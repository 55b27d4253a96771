/* A graph in cudnn-frontend's terms, while it is being put together. It knows nothing of the graph that it stands for.
 * Nodes that no output depends on are never printed, so it costs nothing to add one that a later node sees through. */
#ifndef FW_FRONTEND_CUDNN_JSON_EXPORT_DRAFT_H
#define FW_FRONTEND_CUDNN_JSON_EXPORT_DRAFT_H

#include "ir/graph.h"
#include "lower/json.h"

typedef struct fw_draft_node fw_draft_node;
typedef struct fw_draft_tensor fw_draft_tensor;

typedef enum {
    FW_DRAFT_VIRTUAL,
    FW_DRAFT_BUFFER,
    FW_DRAFT_SCALAR,  /* passed by value at each execution */
    FW_DRAFT_LITERAL, /* passed by value, and stored in the file */
} fw_draft_role;

struct fw_draft_tensor {
    fw_draft_role role;
    fw_type type;
    fw_dim strides[FW_MAX_RANK];
    const char *name; /* may be NULL or repeated, but for a buffer or a scalar */
    int64_t uid;      /* of a buffer or a scalar; the others get one when they are printed */
    fw_scalar value;  /* of a literal */
    fw_draft_node *producer;
    fw_draft_tensor *ragged_offsets;
    fw_draft_tensor *reshaped; /* its latest RESHAPE, which the next reader may want too */
    bool is_read;              /* so its dims and strides are settled */
    bool will_be_ragged;       /* so its dims are still to change */
    bool stays_virtual;        /* its node cannot write a buffer */
    bool needs_unit_stride;    /* along its last axis */
    bool is_needed;
};

typedef struct {
    const char *name;
    fw_draft_tensor *tensor;
} fw_draft_port;

typedef FW_VEC(fw_draft_port) fw_draft_ports;

typedef struct {
    fw_location location;
    const char *text;
} fw_draft_refusal;

struct fw_draft_node {
    const char *tag;
    json_t *keys; /* its attributes */
    fw_draft_ports inputs, outputs;
    bool states_layout;              /* it repeats its output's dims and strides as attributes */
    const fw_draft_refusal *refusal; /* of something that it depends on */
};

typedef struct {
    fw_arena *arena;
    bool is_deterministic; /* its nodes ask for repeatable results */
    FW_VEC(fw_draft_tensor *) tensors;
    FW_VEC(fw_draft_node *) nodes;
} fw_draft;

static inline bool fw_draft_is_by_value(const fw_draft_tensor *tensor) {
    return tensor->role == FW_DRAFT_SCALAR || tensor->role == FW_DRAFT_LITERAL;
}

/* Row-major. */
fw_draft_tensor *fw_draft_new_tensor(fw_draft *draft, fw_draft_role role, fw_type type);
/* Stands for a value that the format cannot hold. That matters only if an output comes to depend on it. */
fw_draft_tensor *fw_draft_refused(fw_draft *draft, fw_type type, fw_draft_refusal refusal);
/* NULL unless it depends on such a value. */
const fw_draft_refusal *fw_draft_refusal_of(const fw_draft_tensor *tensor);

/* `compute` is FW_NO_TYPE for a tag that states none. A node follows its inputs' producers, wherever it was begun. */
fw_draft_node *fw_draft_begin(fw_draft *draft, const char *tag, fw_dtype compute);
/* A NULL tensor leaves the port out. All inputs come before the first output. */
void fw_draft_input(fw_draft *draft, fw_draft_node *node, const char *port, fw_draft_tensor *tensor);
/* A virtual tensor, dense, with its axes in the order of `model`'s, or row-major if that is NULL. */
fw_draft_tensor *fw_draft_output(fw_draft *draft, fw_draft_node *node, const char *port, fw_type type,
                                 const fw_draft_tensor *model);

void fw_draft_put_null(json_t *keys, const char *key);
void fw_draft_put_list(json_t *keys, const char *key, const int64_t *items, int count);

/* Nodes that many translations need */

/* One element, at that rank. */
fw_draft_tensor *fw_draft_literal(fw_draft *draft, fw_dtype type, fw_scalar value, int rank);
fw_draft_tensor *fw_draft_number(fw_draft *draft, fw_dtype type, double value, int rank);

/* In the order of the ports, with NULL after the last. They have one rank, and broadcast. */
typedef struct {
    fw_draft_tensor *items[3];
} fw_draft_operands;

#define FW_OPERANDS(...) ((fw_draft_operands){{__VA_ARGS__}})

/* Its parameters are left unset. */
fw_draft_tensor *fw_draft_pointwise(fw_draft *draft, fw_op op, fw_dtype compute, fw_dtype result,
                                    fw_draft_operands operands);
/* Computes in `type`, and gives that. */
fw_draft_tensor *fw_draft_with_integer(fw_draft *draft, fw_op op, fw_dtype type, fw_draft_tensor *x, int64_t integer);
/* Along the axes where `type` has extent 1. */
fw_draft_tensor *fw_draft_reduce(fw_draft *draft, fw_op op, fw_dtype compute, fw_draft_tensor *x, fw_type type);
/* Each element's index along `axis`, in a tensor with `model`'s dims. */
fw_draft_tensor *fw_draft_index(fw_draft *draft, fw_draft_tensor *model, int axis);
fw_draft_tensor *fw_draft_select(fw_draft *draft, fw_draft_tensor *condition, fw_draft_tensor *a, fw_draft_tensor *b);
/* Row-major. */
fw_draft_tensor *fw_draft_copy(fw_draft *draft, fw_draft_tensor *x);

/* A step of 0 leaves the axis whole. */
typedef struct {
    int64_t start, stop, step;
} fw_draft_range;

/* `ranges` has one for each axis. */
fw_draft_tensor *fw_draft_slice(fw_draft *draft, fw_draft_tensor *x, const fw_draft_range *ranges);
/* A slice along the first axis. */
fw_draft_tensor *fw_draft_entries(fw_draft *draft, fw_draft_tensor *x, int64_t start, int64_t stop);
fw_draft_tensor *fw_draft_transpose(fw_draft *draft, fw_draft_tensor *x, const int64_t *order);
fw_draft_tensor *fw_draft_concat(fw_draft *draft, fw_draft_tensor *const *parts, size_t count, int axis);

/* These give x itself where that will do. */

/* A copy of one that is passed by value, which only pointwise nodes and the ports for scalars take. */
fw_draft_tensor *fw_draft_on_device(fw_draft *draft, fw_draft_tensor *x);
fw_draft_tensor *fw_draft_converted(fw_draft *draft, fw_draft_tensor *x, fw_dtype type);
/* The same elements in row-major order. An input that nothing has read yet is declared anew if only unit axes differ.
 */
fw_draft_tensor *fw_draft_reshaped(fw_draft *draft, fw_draft_tensor *x, fw_type shape);
/* x repeated along its unit axes. */
fw_draft_tensor *fw_draft_repeated(fw_draft *draft, fw_draft_tensor *x, fw_type shape);

/* Some tensor with these dims, or NULL. */
fw_draft_tensor *fw_draft_find_shape(fw_draft *draft, fw_type shape);
/* Gives a tensor the memory layout of one whose dims differ only in unit axes. */
void fw_draft_lay_out(fw_draft_tensor *tensor, fw_type dims, const fw_dim *strides);

/* Shapes */

/* With unit axes in front. */
fw_type fw_at_rank(fw_type type, int rank);
int64_t fw_count_of(fw_type type);
bool fw_differ_in_unit_axes(fw_type a, fw_type b);

static inline fw_type fw_with_dtype(fw_type type, fw_dtype dtype) {
    type.dtype = dtype;
    return type;
}

/* The file's text, which holds what the tensors marked `is_needed` depend on. None of that may be refused. */
const char *fw_draft_print(fw_draft *draft, const char *name);

#endif
