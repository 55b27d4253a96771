/* A unit's body as one of cuDNN's runtime fusion engines takes it: at most one product of tensors in memory, then
 * pointwise work over one space of three axes. Three stages fill it in, and any may refuse:
 *
 *   trace      turns views into strides, and finds what is read, computed and stored
 *   numerics   checks that cuDNN's f32 arithmetic and its roundings give the graph's results
 *   fold       reduces the space to three axes that every tensor can follow */
#ifndef FW_LOWER_CUDNN_FUSION_H
#define FW_LOWER_CUDNN_FUSION_H

#include "lower/backend.h"

enum { FW_CUDNN_BATCH, FW_CUDNN_ROWS, FW_CUDNN_COLUMNS, FW_CUDNN_RANK };

/* In bytes: the most that any engine gains from. */
enum { FW_CUDNN_FULL_ALIGNMENT = 16 };

static inline bool fw_cudnn_is_fp8(fw_dtype type) { return type == FW_F8E4M3 || type == FW_F8E5M2; }

/* A dim of 1 broadcasts. */
typedef struct {
    fw_dim dims[FW_CUDNN_RANK], strides[FW_CUDNN_RANK];
} fw_cudnn_layout;

/* The first four are sources. */
typedef enum {
    FW_CUDNN_MEMORY,   /* an input, or a table of constants */
    FW_CUDNN_SCALAR,   /* passed by value */
    FW_CUDNN_LITERAL,  /* or a constant of one value */
    FW_CUDNN_INDEX,    /* an iota: the position that its strides give is its value */
    FW_CUDNN_COMPUTED, /* by a product or a pointwise op */
    FW_CUDNN_RESHAPED, /* a view that only decides where its operand is stored */
} fw_cudnn_origin;

/* Elements of `source`, under the dims of the tensor that it stands for. */
typedef struct {
    fw_tensor source;
    fw_dim strides[FW_MAX_RANK], offset;
    fw_cudnn_layout layout; /* after folding */
} fw_cudnn_view;

typedef struct {
    fw_cudnn_origin origin;
    fw_cudnn_view read; /* of a source */
    double literal;
    bool is_loaded; /* by a pointwise op, or to be stored */
    bool follows_product;
    fw_cudnn_view written; /* its source is the output that it is stored in, if any */
} fw_cudnn_tensor;

static inline bool fw_cudnn_is_source(const fw_cudnn_tensor *tensor) { return tensor->origin < FW_CUDNN_COMPUTED; }

typedef struct {
    fw_node node; /* none in pointwise work */
    fw_dtype operand_type, compute_type;
    fw_tensor operands[2];
    fw_cudnn_layout layouts[2];
} fw_cudnn_product;

typedef struct {
    fw_arena *arena;
    fw_graph *body;
    const fw_target *target;
    bool is_strict;
    fw_cudnn_tensor *tensors; /* by id */
    FW_VEC(fw_tensor) stored;
    fw_cudnn_product product;
    fw_dim dims[FW_CUDNN_RANK];
    bool is_scattered; /* the tensors share no contiguous axis, so each row is one element */
    FW_VEC(const char *) notes;
} fw_cudnn_fusion;

FW_MUST_USE fw_status fw_cudnn_trace(fw_cudnn_fusion *fusion);
FW_MUST_USE fw_status fw_cudnn_check_numerics(fw_cudnn_fusion *fusion);
FW_MUST_USE fw_status fw_cudnn_fold(fw_cudnn_fusion *fusion);

/* "place: y = op: reason", as FW_UNSUPPORTED. */
FW_MUST_USE FW_PRINTF(3, 4) fw_status
    fw_cudnn_refuse(const fw_cudnn_fusion *fusion, fw_node node, const char *format, ...);
/* The node that makes the tensor, or else the first that reads it. */
fw_node fw_cudnn_node_at(const fw_cudnn_fusion *fusion, fw_tensor tensor);
const char *fw_cudnn_label(const fw_cudnn_fusion *fusion, fw_tensor tensor);
/* The element type in which a tensor that is not computed is read. */
fw_dtype fw_cudnn_source_type(const fw_cudnn_fusion *fusion, fw_tensor tensor);
/* Whether the node becomes operations of cuDNN, and not strides or a literal. */
bool fw_cudnn_computes(const fw_cudnn_fusion *fusion, fw_node node);
fw_dim fw_cudnn_byte_offset(const fw_cudnn_fusion *fusion, const fw_cudnn_view *view);
/* Of the view's first element, up to FW_CUDNN_FULL_ALIGNMENT. */
int64_t fw_cudnn_alignment(const fw_cudnn_fusion *fusion, const fw_cudnn_view *view);
/* Row-major. */
fw_cudnn_layout fw_cudnn_packed(fw_sizes *sizes, const fw_dim dims[FW_CUDNN_RANK]);

#endif
