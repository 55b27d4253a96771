/* The graph as the compiler sees it. Nodes and tensors never move, so pointers to them live as long as the graph.
 * Change a graph only through the public functions, which keep uses, order and types in step. */
#ifndef FW_IR_GRAPH_H
#define FW_IR_GRAPH_H

#include "base/dtype.h"
#include "base/size.h"
#include "base/vec.h"
#include "ir/op.h"

enum {
    FW_DEFAULT_ALIGNMENT = 16,
    FW_MAX_NODES = 1 << 22,        /* made over a graph's life, its regions' included */
    FW_MAX_TENSORS = 1 << 23,      /* likewise, with literals */
    FW_MAX_CALLED_BYTES = 1 << 28, /* of the callees' copies, which can double with each level of calls */
    FW_MAX_PORTS = 16384,          /* a node's inputs, its results, or a graph's inputs and outputs together */
    FW_MAX_NAME_BYTES = 1024,
    FW_MAX_REGION_DEPTH = 32,
    FW_MAX_NAMED_SIZES = 64,
};

typedef struct {
    fw_dtype dtype;
    int rank;
    fw_dim dims[FW_MAX_RANK];
} fw_type;

typedef enum {
    FW_TENSOR_INPUT,   /* of a graph, or a region's parameter or capture */
    FW_TENSOR_SCALAR,  /* an input that is passed by value */
    FW_TENSOR_LITERAL, /* weak, of rank 0, and f64, i64 or bool */
    FW_TENSOR_RESULT,  /* of a node: an output, or else virtual */
} fw_tensor_kind;

typedef struct {
    fw_tensor self;
    fw_tensor_kind kind;
    const char *name; /* may be NULL, and only inputs' and outputs' need be unique */
    fw_location location;
    fw_type type;
    fw_dim strides[FW_MAX_RANK];
    size_t alignment;
    int64_t uid;
    bool has_uid, is_output;
    fw_tensor overwrites;
    fw_scalar literal;
    int outer_position; /* for a region's input, its place among the owner's inputs; -1 if the op defines it */
    fw_node producer;
    FW_VEC(fw_node) users;
    FW_VEC(uint32_t) user_positions; /* which of each user's inputs it is */
} fw_tensor_data;

typedef struct {
    fw_node self, previous, next;
    fw_op op; /* FW_NO_OP once erased */
    fw_location location;
    FW_VEC(fw_tensor) inputs;   /* one for each operand that the op names, then the regions' captures */
    FW_VEC(uint32_t) use_slots; /* where each input lists this use, so that removing one takes no search */
    size_t operand_count;
    FW_VEC(fw_tensor) results;
    FW_VEC(fw_attr) attrs; /* in the schema's order */
    bool is_finished;
    bool is_proposed; /* a fusion that a built-in policy made, and that a later pass may open again */
} fw_node_data;

/* What counts towards the limits. */
typedef struct {
    size_t nodes, tensors, called_bytes;
} fw_graph_usage;

struct fw_graph {
    fw_arena *arena; /* a region shares these two with the graph around it */
    fw_sizes *sizes;
    const char *name;
    fw_location location;
    FW_VEC(fw_tensor_data *) tensors; /* by id */
    FW_VEC(fw_node_data *) nodes;
    FW_VEC(fw_tensor) inputs, outputs;
    fw_node first, last;

    fw_graph *root;  /* the graph that keeps the error: itself, unless it is a region */
    fw_graph *outer; /* for a region, the graph that holds `owner` */
    fw_node owner;
    int depth;

    fw_node insertion_point;
    fw_location next_location;
    fw_graph_usage usage; /* counted in the root */
    fw_status error;
};

static inline fw_tensor_data *fw_tensor_at(const fw_graph *graph, fw_tensor tensor) {
    return graph->tensors.items[tensor.id];
}
static inline fw_node_data *fw_node_at(const fw_graph *graph, fw_node node) { return graph->nodes.items[node.id]; }
static inline const fw_type *fw_type_of(const fw_graph *graph, fw_tensor tensor) {
    return &fw_tensor_at(graph, tensor)->type;
}

/* An empty graph that lives in `arena`, as its error will. */
fw_graph *fw_graph_create(fw_arena *arena, fw_sizes *sizes, const char *name);

/* A copy that lives in `arena` and shares nothing with `source`, with the missing UIDs assigned. Ids may differ.
 * `fixed` turns named sizes into numbers; they stay declared, with that one value as their range. */
FW_MUST_USE fw_status fw_graph_clone(fw_arena *arena, const fw_graph *source, fw_size_values fixed, fw_graph **out);
/* The same of a whole graph, over the pool `sizes`, in which `values[i]` stands for its named size i. */
FW_MUST_USE fw_status fw_graph_clone_into(fw_arena *arena, const fw_graph *source, fw_sizes *sizes,
                                          const fw_dim *values, fw_graph **out);

/* A graph of copies of `nodes` that computes `outputs`, as fw_fuse's body would be, and that shares `source`'s sizes.
 * Its inputs and outputs keep the names, strides and alignment of the tensors they stand for; `inputs` lists those. */
fw_graph *fw_graph_extract(fw_arena *arena, fw_graph *source, fw_nodes nodes, fw_tensors outputs, fw_tensors *inputs);
/* That each is a node of the graph, is given once, and follows the members that it reads. */
FW_MUST_USE fw_status fw_check_members(fw_arena *scratch, fw_graph *graph, fw_nodes nodes, const char *function);
/* The results of those nodes that are outputs, or that other nodes read. */
fw_tensors fw_outputs_of(fw_arena *arena, const fw_graph *graph, fw_nodes nodes);

/* A copy that shares `source`'s sizes, and has its inputs and outputs in the same order. */
fw_graph *fw_graph_duplicate(fw_arena *arena, const fw_graph *source);

void fw_assign_uids(fw_graph *graph);
/* By tensor id, the UID that fw_assign_uids would give; 0 where it would give none. */
const int64_t *fw_missing_uids(fw_arena *arena, const fw_graph *graph);
/* fw_sort_nodes without regard to outputs that are written in place. */
bool fw_sort_producers_first(fw_arena *scratch, fw_graph *graph);
/* fw_graph_check on a graph that the caller may change: it can add to the pool of sizes. */
FW_MUST_USE fw_status fw_verify_ir(fw_arena *scratch, fw_graph *graph);

/* Fails if it is too long. NULL is allowed. */
FW_MUST_USE fw_status fw_check_name(const char *name, fw_location where);

/* Keeps `status` as the graph's error if it is the first. */
void fw_graph_fail(fw_graph *graph, fw_status status);

bool fw_types_equal(const fw_type *a, const fw_type *b);
bool fw_dims_equal(const fw_type *a, const fw_type *b);
bool fw_attrs_equal(const fw_attr *a, const fw_attr *b);
void fw_row_major_strides(fw_sizes *sizes, const fw_type *type, fw_dim *strides);
bool fw_is_row_major(fw_sizes *sizes, const fw_tensor_data *tensor);
/* The elements from a tensor's first to past its last; 0 if it is empty. */
fw_dim fw_span(fw_sizes *sizes, const fw_tensor_data *tensor);
/* Strides with the axes in that order, outermost first, and rows padded to a multiple of `pitch` elements. Returns
 * whether a graph may state them. */
bool fw_ordered_strides(const fw_graph *graph, fw_tensor tensor, const int *order, int pitch, fw_dim *strides);
/* Whether they are inputs that differ in nothing but their buffers. */
bool fw_are_alike_inputs(const fw_graph *graph, fw_tensors tensors);
/* Whether its strides provably give each element a place of its own. */
bool fw_has_distinct_elements(fw_sizes *sizes, const fw_tensor_data *tensor);
fw_dim fw_span_bytes(fw_sizes *sizes, const fw_tensor_data *tensor);
/* "bf16[M,768]" */
const char *fw_type_text(fw_arena *arena, const fw_sizes *sizes, const fw_type *type);
/* For messages: the tensor's name, or a description of it if it has none. */
const char *fw_tensor_label(fw_arena *arena, const fw_graph *graph, fw_tensor tensor);
/* "y = matmul" */
const char *fw_node_label(fw_arena *arena, const fw_graph *graph, fw_node node);

#endif
