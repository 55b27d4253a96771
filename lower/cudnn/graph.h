/* Writing one of cuDNN's operation graphs: tensors, and the operations between them. Nothing here can refuse. */
#ifndef FW_LOWER_CUDNN_GRAPH_H
#define FW_LOWER_CUDNN_GRAPH_H

#include "base/map.h"
#include "lower/cudnn/writer.h"

enum {
    FW_CUDNN_MAX_RANK = 5,
    FW_CUDNN_LARGEST_EXACT = 1 << 24, /* f32, in which cuDNN computes, holds every whole number up to this */
    FW_CUDNN_FULL_ALIGNMENT = 16,     /* in bytes: the most that any engine gains from */
};

/* Fusion engines give an axis to the y or z of a grid, which hold no more, and find that out only at the launch. */
enum { FW_CUDNN_GRID_LIMIT = 65535 };

/* A dim of 1 broadcasts. Entries past the rank are zero, so that these compare as bytes. */
typedef struct {
    fw_dim dims[FW_CUDNN_MAX_RANK], strides[FW_CUDNN_MAX_RANK];
} fw_cudnn_layout;

typedef struct {
    fw_dtype type;
    fw_buffer buffer;
    int64_t alignment;
    const char *label;          /* for the listing */
    fw_cudnn_id ragged_offsets; /* the tensor of where each batch starts, if any */
} fw_cudnn_place;

/* A tensor that has been written. An id of 0 is none. */
typedef struct {
    fw_cudnn_id id;
    fw_dtype type;
    fw_dim dims[FW_CUDNN_MAX_RANK];
    bool is_virtual, follows_anchor;
    bool is_truth;          /* 0 or 1 */
    bool has_gapped_column; /* it can be a single column whose elements lie apart */
    bool is_number;         /* a literal that is not NaN */
} fw_cudnn_value;

/* Each kind has its own rules for pointwise work. */
typedef enum { FW_CUDNN_POINTWISE_ENGINE, FW_CUDNN_PRODUCT_ENGINE, FW_CUDNN_ATTENTION_ENGINE } fw_cudnn_engine_kind;

/* All its tensors have one rank, and its virtual ones one order of axes. */
typedef struct {
    fw_cudnn_writer writer;
    fw_sizes *sizes;
    fw_cudnn_engine_kind engine;
    int rank;
    bool is_channels_last;
    fw_dim dims[FW_CUDNN_MAX_RANK]; /* of the space that its pointwise work covers */
    fw_cudnn_value anchor;          /* the product or the scores, which fill that space */
    FW_VEC(fw_cudnn_id) operations;
    fw_map literals; /* from an f32 to its value */
} fw_cudnn_graph;

/* The caller then sets the engine, the rank, the order and the dims. */
fw_cudnn_graph fw_cudnn_new_graph(fw_arena *arena, fw_sizes *sizes);
/* Writes the operation graph itself, after which nothing is added. */
void fw_cudnn_close(fw_cudnn_graph *graph);

enum { FW_CUDNN_IMAGE_COLUMNS = 1, FW_CUDNN_IMAGE_ROWS = 2, FW_CUDNN_IMAGE_RANK = 4 };

/* Turns a space of [batch,rows,columns] into images of one column whose channels are its columns. Only so does the
 * pointwise engine reduce, or broadcast reliably over a batch. */
void fw_cudnn_make_image(fw_cudnn_graph *graph);

/* The axis that lies `position`th in memory, outermost first. */
int fw_cudnn_axis_at(const fw_cudnn_graph *graph, int position);
/* Without gaps, in the graph's order of axes. */
fw_cudnn_layout fw_cudnn_packed(const fw_cudnn_graph *graph, const fw_dim *dims);
fw_cudnn_layout fw_cudnn_single(const fw_cudnn_graph *graph);
bool fw_cudnn_same_dims(const fw_cudnn_graph *graph, const fw_dim *a, const fw_dim *b);

/* Tensors */

fw_cudnn_value fw_cudnn_in_memory(fw_cudnn_graph *graph, fw_cudnn_place place, fw_cudnn_layout layout);
fw_cudnn_value fw_cudnn_virtual_as(fw_cudnn_graph *graph, fw_dtype type, fw_cudnn_layout layout);
fw_cudnn_value fw_cudnn_virtual(fw_cudnn_graph *graph, fw_dtype type, const fw_dim *dims);
/* These three are passed by value. `place` is that of a by-value scalar. */
fw_cudnn_value fw_cudnn_literal(fw_cudnn_graph *graph, double number);
fw_cudnn_value fw_cudnn_size(fw_cudnn_graph *graph, fw_dtype type, fw_dim size);
fw_cudnn_value fw_cudnn_scalar(fw_cudnn_graph *graph, fw_dtype type, fw_cudnn_place place);

/* Operations. C leaves the order of a call's arguments open, so at most one of them may write anything. */

/* An operation's attribute, and the descriptor that it refers to. One that refers to none is left out. */
typedef struct {
    fw_cudnn_constant attribute;
    fw_cudnn_id target;
} fw_cudnn_port;

#define FW_CUDNN_PORT(name, target) {FW_CUDNN_ENTRY(ATTR, OPERATION_##name), (target)}

/* The writer's functions may then set its other attributes. */
void fw_cudnn_add_operation(fw_cudnn_graph *graph, fw_cudnn_constant kind, const fw_cudnn_port *ports, size_t count);

/* A pointwise operation that has no result yet. */
typedef struct {
    fw_cudnn_constant mode;
    fw_cudnn_value operands[3]; /* in the order of cuDNN's ports; those past the last have no id */
    fw_cudnn_constant parameter;
    double parameter_value;
    bool is_gradient, gives_truth;
} fw_cudnn_operation;

#define FW_CUDNN_OPERATION(mode, ...) ((fw_cudnn_operation){FW_CUDNN(POINTWISE, mode), {__VA_ARGS__}})
/* Each element's index along the axis. It takes its dims from `shape`, whose values it ignores. */
fw_cudnn_operation fw_cudnn_index(fw_cudnn_value shape, int axis);

/* Each of these returns `result`. */
fw_cudnn_value fw_cudnn_pointwise(fw_cudnn_graph *graph, fw_cudnn_operation operation, fw_dtype precision,
                                  fw_cudnn_value result);
fw_cudnn_value fw_cudnn_reduce(fw_cudnn_graph *graph, fw_cudnn_constant how, fw_cudnn_value x, fw_cudnn_value result);

typedef struct {
    fw_cudnn_value a, b;
    fw_dtype compute_type;
    fw_cudnn_value rows, columns, depth; /* optional: each batch's own M, N and K */
} fw_cudnn_matmul;

fw_cudnn_value fw_cudnn_multiply(fw_cudnn_graph *graph, fw_cudnn_matmul product, fw_cudnn_value result);

#endif
