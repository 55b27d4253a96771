/* Writing passes: inspecting a graph, changing it, and asking the backend what a fusion would cost.
 * The built-in passes use this interface. New nodes are made with the functions of graph.h. */
#ifndef FUSEWRIGHT_PASS_H
#define FUSEWRIGHT_PASS_H

#include <fusewright/graph.h>

FW_BEGIN_DECLARATIONS

typedef struct fw_pass_context fw_pass_context;

typedef struct {
    const fw_node *items;
    size_t count;
} fw_nodes;

typedef enum {
    FW_POINTWISE = 1 << 0, /* each element depends on the operands' elements at its own (broadcast) index */
    FW_COMMUTES = 1 << 1,
    FW_COMPARES = 1 << 2,
    FW_VIEW = 1 << 3, /* each element is an operand's element at an index that the sizes alone decide */
    FW_REDUCTION = 1 << 4,
    FW_COMPOSITE = 1 << 5, /* has a decomposition into primitives */
    FW_PRODUCT = 1 << 6,   /* each element is a sum of products of its first two operands' elements */
} fw_trait;

FW_API bool fw_op_has(fw_op op, fw_trait trait);

/* Nodes, in an order in which producers come first. */

FW_API fw_node fw_first_node(const fw_graph *graph);
FW_API fw_node fw_last_node(const fw_graph *graph);
/* These also work on an erased node, so a loop may erase the node it is at. */
FW_API fw_node fw_next_node(const fw_graph *graph, fw_node node);
FW_API fw_node fw_previous_node(const fw_graph *graph, fw_node node);
#define FW_EACH_NODE(node, graph)                                                                                      \
    for (fw_node node = fw_first_node(graph); (node).id; (node) = fw_next_node(graph, node))
#define FW_EACH_NODE_REVERSED(node, graph)                                                                             \
    for (fw_node node = fw_last_node(graph); (node).id; (node) = fw_previous_node(graph, node))

/* One more than the greatest id so far: the length of a side table. */
FW_API size_t fw_node_id_limit(const fw_graph *graph);
FW_API size_t fw_tensor_id_limit(const fw_graph *graph);

/* FW_NO_OP for an empty handle or an erased node. */
FW_API fw_op fw_node_op(const fw_graph *graph, fw_node node);
/* The operands, with empty handles for absent ones, then whatever the node's regions capture. */
FW_API fw_tensors fw_node_inputs(const fw_graph *graph, fw_node node);
FW_API fw_tensors fw_node_results(const fw_graph *graph, fw_node node);
/* Empty handles past the end. */
FW_API fw_tensor fw_node_input(const fw_graph *graph, fw_node node, size_t position);
FW_API fw_tensor fw_node_result(const fw_graph *graph, fw_node node, size_t position);
/* Every attribute of the op, with defaults filled in and axes counted from the front. */
FW_API fw_attrs fw_node_attrs(const fw_graph *graph, fw_node node);
FW_API fw_attr fw_node_attr(const fw_graph *graph, fw_node node, const char *name);
FW_API fw_dims fw_node_ints(const fw_graph *graph, fw_node node, const char *name);
/* A bit for each axis in the node's "axes" attribute. */
FW_API unsigned fw_axes_mask(const fw_graph *graph, fw_node node);
FW_API bool fw_node_chose(const fw_graph *graph, fw_node node, const char *name, const char *choice);
/* The type in which a pointwise op, reduction, scan, scatter-add or product does its arithmetic: f64, f32 or i64.
 * Operands are converted to it, and its result is then converted to the result's type. */
FW_API fw_dtype fw_compute_type(const fw_graph *graph, fw_node node);
/* Whether that operand of a pointwise op is a literal. If so, gives its value in the compute type, as a real and as an
 * integer. Either pointer may be NULL. */
FW_API bool fw_node_literal(const fw_graph *graph, fw_node node, size_t position, double *real, int64_t *integer);

/* Tensors */

/* Empty for inputs and literals. */
FW_API fw_node fw_tensor_producer(const fw_graph *graph, fw_tensor tensor);
/* One entry for each use, in no fixed order. */
FW_API fw_nodes fw_tensor_users(const fw_graph *graph, fw_tensor tensor);
FW_API bool fw_tensor_is_output(const fw_graph *graph, fw_tensor tensor);
/* Whether it is an input that is passed by value. */
FW_API bool fw_tensor_is_by_value(const fw_graph *graph, fw_tensor tensor);
/* In bytes, of its first element. */
FW_API size_t fw_tensor_alignment(const fw_graph *graph, fw_tensor tensor);
/* The input that this output is written over, if any. */
FW_API fw_tensor fw_tensor_overwrites(const fw_graph *graph, fw_tensor tensor);
/* Whether it is a literal; if so, and `value` is not NULL, gives its value. */
FW_API bool fw_tensor_is_literal(const fw_graph *graph, fw_tensor tensor, double *value);
FW_API fw_dim fw_element_count(fw_graph *graph, fw_tensor tensor);
/* Bounds over the named sizes' ranges. */
FW_API int64_t fw_dim_least(const fw_graph *graph, fw_dim dim);
FW_API int64_t fw_dim_most(const fw_graph *graph, fw_dim dim);

/* Matching */

/* The tensor's producer if it is that op, else an empty handle. */
FW_API fw_node fw_produced_by(const fw_graph *graph, fw_tensor tensor, fw_op op);
/* Whether it has one use and is not an output. */
FW_API bool fw_is_used_once(const fw_graph *graph, fw_tensor tensor);
/* Whether it is a literal, or a constant with one value throughout; if so, and `value` is not NULL, gives that. */
FW_API bool fw_is_uniform(const fw_graph *graph, fw_tensor tensor, double *value);

/* $0 to $9 of a pattern. */
typedef struct {
    fw_tensor at[10];
} fw_captures;

/* Whether the tensor is computed as the pattern says, such as "mul($0, $1=sigmoid(mul($0, 1.5)))".
 *
 *   op(..)   the first result of that op, which has just those operands; in either order if it commutes
 *   $N       any tensor, but the same one wherever N recurs
 *   $N=op(..)  both at once
 *   1.5      a uniform tensor of that value
 *   _        any tensor
 *
 * Attributes and types are left to the caller. A pattern that is not well formed is an error of the graph's. */
FW_API bool fw_match(fw_graph *graph, fw_tensor tensor, const char *pattern, fw_captures *captures);

/* Changing a graph. As in building, the graph keeps the first error, and the pass runner reports it. */

/* New nodes go before `node` and take its place in the source. An empty handle returns to appending. */
FW_API void fw_insert_before(fw_graph *graph, fw_node node);
/* Makes every reader of `old` read `replacement`, which has the same type and dims and is made before them. An output
 * keeps its name, UID and strides. */
FW_API void fw_replace(fw_graph *graph, fw_tensor old, fw_tensor replacement);
FW_API void fw_set_input(fw_graph *graph, fw_node node, size_t position, fw_tensor tensor);
/* Its results must be unused. */
FW_API void fw_erase(fw_graph *graph, fw_node node);
/* Adds a copy of a node of `source`, which is this graph or shares its sizes as regions do, on other inputs. Results
 * keep their names and types. */
FW_API fw_tensors fw_copy_node(fw_graph *graph, const fw_graph *source, fw_node node, fw_tensors inputs);
/* Adds copies of the nodes of one of `node`'s regions and returns what it yields. `parameters` stand for those that
 * the op defines; the bodies of fusions and calls need none. */
FW_API fw_tensors fw_inline_region(fw_graph *graph, fw_node node, const char *name, fw_tensors parameters);
/* Replaces `nodes`, given producers first, by one fusion. Fusions among them are merged into it. No path between two of
 * them may leave the set. The pass runner puts producers first again after the pass. */
FW_API fw_node fw_fuse(fw_graph *graph, fw_nodes nodes);
/* Restores an order with producers first, and readers of an input before the output that overwrites it, keeping the
 * present order where it can. Returns false, and changes nothing, if there is none. */
FW_API bool fw_sort_nodes(fw_graph *graph);

/* Asking the backend */

/* The time in microseconds of a fusion of `nodes`, given producers first, that writes `outputs`. FW_UNSUPPORTED, with
 * the reason, if other work must run between them, or if the backend cannot run them as one unit. FW_NO_TENSORS stands
 * for the results that the rest of the graph needs. The time is the cost model's. */
FW_API FW_MUST_USE fw_status fw_estimate_fusion(fw_pass_context *context, fw_graph *graph, fw_nodes nodes,
                                                fw_tensors outputs, double *microseconds);

/* One way to divide some nodes among fusions. Groups, and the nodes in each, are given producers first. */
typedef struct {
    const fw_nodes *items;
    size_t count;
} fw_grouping;

/* Compiles each grouping of the same nodes, and times them against each other on the GPU at the typical sizes. One that
 * the backend refuses takes infinitely long, and one that beats the first only by noise takes as long as that.
 * FW_UNAVAILABLE if there is no GPU. */
FW_API FW_MUST_USE fw_status fw_time_groupings(fw_pass_context *context, fw_graph *graph, const fw_grouping *groupings,
                                               size_t count, double *microseconds);

/* The pass's surroundings */

/* What the pipeline gave as `pass(name=value)`, or NULL. An option that the pass never asks for is an error. */
FW_API const char *fw_pass_option(fw_pass_context *context, const char *name);
/* Whether rewrites that move a rounding point or change an edge case are forbidden. */
FW_API bool fw_pass_is_strict(const fw_pass_context *context);
/* Leaves a remark on a node for `explain`. */
FW_API __attribute__((format(printf, 4, 5))) void fw_remark(fw_pass_context *context, const fw_graph *graph,
                                                            fw_node node, const char *format, ...);
/* Adds to the trace that a rule is about to change the node. fw_rewrite does so for its own rules. */
FW_API void fw_trace(fw_pass_context *context, const fw_graph *graph, fw_node node, const char *rule);

/* Rewriting by rules */

typedef struct {
    const char *name;
    fw_op op; /* FW_NO_OP tries every node */
    /* Called with the insertion point before `node`. Returns whether it changed the graph. */
    bool (*apply)(fw_pass_context *context, fw_graph *graph, fw_node node);
} fw_rule;

/* Applies the rules, to new nodes and inside regions too, until none applies, and erases the nodes that this leaves
 * unused. Fusions' bodies are left as they are. Fails if the rules do not settle. */
FW_API FW_MUST_USE fw_status fw_rewrite(fw_pass_context *context, fw_graph *graph, const fw_rule *rules, size_t count);

/* A pass takes a graph that passes fw_graph_check and leaves one. */
typedef struct {
    const char *name;
    const char *summary;
    fw_status (*run)(fw_pass_context *context, fw_graph *graph);
} fw_pass;

/* The passes that pipelines can name. NULL past the last. */
FW_API const fw_pass *fw_pass_at(size_t position);
/* Whether `passes` and `fusion`, as fw_compile_options takes them, are well formed and name passes that exist. */
FW_API FW_MUST_USE fw_status fw_check_pipeline(const char *passes, const char *fusion);

/* Watching passes */

typedef struct {
    const char *rule;
    const char *node; /* such as "y = add" */
    const char *file; /* may be NULL */
    uint32_t line, column;
} fw_rule_use;

/* It and all that it points to live only during the call that it is given to. Fields are only appended. */
typedef struct {
    const char *backend;
    const char *pass; /* NULL for the graph before the first pass */
    const fw_graph *graph;
    double microseconds;
    const fw_rule_use *rule_uses; /* in order */
    size_t rule_use_count;
} fw_pass_report;

FW_END_DECLARATIONS
#endif
