/* Building, reading and printing graphs.
 *
 * Builder functions return no status. A graph keeps its first error, later calls do nothing and return empty handles,
 * and fw_graph_status and fw_compile report it. One thread may change a graph at a time; any number may read it. */
#ifndef FUSEWRIGHT_GRAPH_H
#define FUSEWRIGHT_GRAPH_H

#include <fusewright/types.h>

FW_BEGIN_DECLARATIONS

typedef struct fw_graph fw_graph;

/* Handles into one graph. An id of 0 means none, and ids are never reused. */
typedef struct {
    uint32_t id;
} fw_tensor;
typedef struct {
    uint32_t id;
} fw_node;

typedef enum {
    FW_NO_OP,
#define FW_OP(ID, ...) FW_OP_##ID,
#include <fusewright/ops.def>
} fw_op;

typedef enum {
    FW_ATTR_UNSET,
    FW_ATTR_INT,
    FW_ATTR_REAL,
    FW_ATTR_FLAG,
    FW_ATTR_TEXT, /* also a choice among words */
    FW_ATTR_INTS,
    FW_ATTR_DATA,
    FW_ATTR_REGION,
    FW_ATTR_OPERAND, /* gives an operand by name rather than by position */
} fw_attr_kind;

/* Made by the functions below. A node copies what its attributes point to. */
typedef struct {
    const char *name;
    fw_attr_kind kind;
    fw_dtype data_type;
    size_t count; /* of `integers`, or of the elements of `data` */
    union {
        fw_dim integer;
        double real;
        bool flag;
        const char *text;
        const fw_dim *integers;
        const void *data;
        fw_graph *region;
        fw_tensor operand;
    } as;
} fw_attr;

typedef struct {
    const fw_dim *items;
    size_t count;
} fw_dims;
typedef struct {
    const fw_tensor *items;
    size_t count;
} fw_tensors;
typedef struct {
    const fw_attr *items;
    size_t count;
} fw_attrs;

/* Lists written in place, for C. C++ writes {pointer, count}. */
#define FW_LIST_(list, item, ...)                                                                                      \
    ((list){(const item[]){__VA_ARGS__}, sizeof((const item[]){__VA_ARGS__}) / sizeof(item)})
#define FW_DIMS(...) FW_LIST_(fw_dims, fw_dim, __VA_ARGS__)
#define FW_TENSORS(...) FW_LIST_(fw_tensors, fw_tensor, __VA_ARGS__)
#define FW_ATTRS(...) FW_LIST_(fw_attrs, fw_attr, __VA_ARGS__)
#define FW_NO_DIMS ((fw_dims){NULL, 0})
#define FW_NO_TENSORS ((fw_tensors){NULL, 0})
#define FW_NO_ATTRS ((fw_attrs){NULL, 0})
#define FW_NO_TENSOR ((fw_tensor){0})

FW_API fw_attr fw_int_attr(const char *name, fw_dim value);
FW_API fw_attr fw_real_attr(const char *name, double value);
FW_API fw_attr fw_flag_attr(const char *name, bool value);
FW_API fw_attr fw_text_attr(const char *name, const char *value);
FW_API fw_attr fw_ints_attr(const char *name, fw_dims values);
FW_API fw_attr fw_data_attr(const char *name, fw_dtype type, const void *elements, size_t count);
FW_API fw_attr fw_operand_attr(const char *name, fw_tensor operand);

/* Graphs */

FW_API FW_MUST_USE fw_status fw_graph_new(const char *name, fw_graph **out);
FW_API FW_MUST_USE fw_status fw_graph_copy(const fw_graph *graph, fw_graph **out);
FW_API void fw_graph_free(fw_graph *graph);
/* A copy of the first error in building the graph. */
FW_API FW_MUST_USE fw_status fw_graph_status(const fw_graph *graph);
/* That error, or else the first broken rule of a whole graph. fw_compile checks the same. */
FW_API FW_MUST_USE fw_status fw_graph_check(const fw_graph *graph);

/* Reads a graph file, or cudnn-frontend's JSON, log or plan. If it holds several graphs, the last is the one returned.
 */
FW_API FW_MUST_USE fw_status fw_graph_read(const char *path, fw_graph **out);
/* The same from memory. `path` names the text in errors and anchors the files it refers to; it may be NULL. */
FW_API FW_MUST_USE fw_status fw_graph_parse(const char *text, size_t size, const char *path, fw_graph **out);
/* The same, with a choice among the graphs of a cudnn-frontend log: a name, or a number from 1. NULL takes the last. */
FW_API FW_MUST_USE fw_status fw_graph_parse_choice(const char *text, size_t size, const char *path, const char *choice,
                                                   fw_graph **out);
/* The text form, for fw_free. */
FW_API FW_MUST_USE fw_status fw_graph_print(const fw_graph *graph, char **text);

/* Sizes. Division rounds down. */

FW_API fw_dim fw_named_size(fw_graph *graph, const char *name, int64_t least, int64_t most, int64_t multiple_of);
FW_API fw_dim fw_dim_add(fw_graph *graph, fw_dim a, fw_dim b);
FW_API fw_dim fw_dim_sub(fw_graph *graph, fw_dim a, fw_dim b);
FW_API fw_dim fw_dim_mul(fw_graph *graph, fw_dim a, fw_dim b);
FW_API fw_dim fw_dim_div(fw_graph *graph, fw_dim a, fw_dim b);
FW_API fw_dim fw_dim_ceil_div(fw_graph *graph, fw_dim a, fw_dim b);

/* Tensors. Inputs and outputs are row-major and aligned to 16 bytes unless set otherwise. */

FW_API fw_tensor fw_input(fw_graph *graph, const char *name, fw_dtype type, fw_dims dims);
/* A scalar that is read from host memory at each execution and passed to kernels by value. */
FW_API fw_tensor fw_scalar_input(fw_graph *graph, const char *name, fw_dtype type);
/* Appends to the graph's outputs, or to what a region yields. A NULL name keeps the tensor's own. */
FW_API fw_tensor fw_output(fw_graph *graph, fw_tensor tensor, const char *name);

/* Literals are weak: they take the type of the operands beside them. */
FW_API fw_tensor fw_real(fw_graph *graph, double value);
FW_API fw_tensor fw_integer(fw_graph *graph, int64_t value);
FW_API fw_tensor fw_boolean(fw_graph *graph, bool value);

/* Gives a node's result a written type in place of the inferred one, before anything reads it. Returns `tensor`. */
FW_API fw_tensor fw_as(fw_graph *graph, fw_tensor tensor, fw_dtype type);
FW_API void fw_set_name(fw_graph *graph, fw_tensor tensor, const char *name);
/* Inputs, then outputs, that are given no UID take the least unused positive ones. */
FW_API void fw_set_uid(fw_graph *graph, fw_tensor tensor, int64_t uid);
/* In elements. */
FW_API void fw_set_strides(fw_graph *graph, fw_tensor tensor, fw_dims strides);
FW_API void fw_set_alignment(fw_graph *graph, fw_tensor tensor, size_t bytes);
/* The output is written over the input, whose type, dims and strides it takes. All reads see the old contents. */
FW_API void fw_set_in_place(fw_graph *graph, fw_tensor output, fw_tensor input);

/* Nodes */

/* The place that errors about the next nodes and inputs will name. */
FW_API void fw_set_location(fw_graph *graph, const char *file, uint32_t line, uint32_t column);

/* Adds a node and returns its first result. FW_NO_TENSOR skips an optional operand. */
FW_API fw_tensor fw_apply(fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs);
/* Adds a node and returns its first `result_count` results, or its required ones for 0. After an error they are empty
 * handles, as many as were asked for, up to 256. */
FW_API fw_tensors fw_apply_many(fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs, size_t result_count);
/* Adds a call of `callee`, whose named sizes are read off the operands. The callee is copied. */
FW_API fw_tensors fw_call(fw_graph *graph, const fw_graph *callee, fw_tensors operands);

/* A node with regions takes three steps: begin it, build each region, finish it. A region is a graph that its node
 * owns. Its inputs are the parameters that the op defines, and fw_output yields from it. */
FW_API fw_node fw_begin_node(fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs);
FW_API fw_graph *fw_add_region(fw_graph *graph, fw_node node, const char *name);
/* Makes a tensor of the graph around the region readable inside it. */
FW_API fw_tensor fw_capture(fw_graph *region, fw_tensor outer);
FW_API fw_tensors fw_finish_node(fw_graph *graph, fw_node node, size_t result_count);

FW_API fw_tensor fw_matmul(fw_graph *graph, fw_tensor a, fw_tensor b);
FW_API fw_tensor fw_select(fw_graph *graph, fw_tensor condition, fw_tensor a, fw_tensor b);
/* fw_exp(graph, x), fw_add(graph, a, b) and so on, with default attributes. */
#define FW_OP(...)
#define FW_UNARY(ID, name, ...) FW_API fw_tensor fw_##name(fw_graph *graph, fw_tensor x);
#define FW_BINARY(ID, name, ...) FW_API fw_tensor fw_##name(fw_graph *graph, fw_tensor a, fw_tensor b);
#include <fusewright/ops.def>

/* Reading a graph. Lists live until the graph next changes. An empty handle gives empty answers. */

FW_API const char *fw_graph_name(const fw_graph *graph);
FW_API fw_tensors fw_graph_inputs(const fw_graph *graph);
FW_API fw_tensors fw_graph_outputs(const fw_graph *graph);
/* NULL if it has none. */
FW_API const char *fw_tensor_name(const fw_graph *graph, fw_tensor tensor);
FW_API fw_dtype fw_tensor_type(const fw_graph *graph, fw_tensor tensor);
FW_API fw_dims fw_tensor_dims(const fw_graph *graph, fw_tensor tensor);
FW_API fw_dims fw_tensor_strides(const fw_graph *graph, fw_tensor tensor);

/* NULL past the last op. */
FW_API const char *fw_op_name(fw_op op);
FW_API fw_op fw_op_from_name(const char *name);
/* The op reference as Markdown, for fw_free. */
FW_API FW_MUST_USE fw_status fw_op_reference(char **text);

FW_END_DECLARATIONS
#endif
