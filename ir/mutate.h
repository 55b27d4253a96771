/* The steps that building, copying and changing a graph are made of. They check nothing but what they return. */
#ifndef FW_IR_MUTATE_H
#define FW_IR_MUTATE_H

#include "ir/graph.h"

/* Runs the status-returning `call` unless the graph has failed, and keeps its error in the graph. */
#define FW_BUILD(graph, scratch, call)                                                                                 \
    do {                                                                                                               \
        if (!(graph) || (graph)->root->error) break;                                                                   \
        fw_guard fw_guard_;                                                                                            \
        fw_arena *const scratch = fw_guard_enter(&fw_guard_);                                                          \
        if (!(scratch))                                                                                                \
            fw_graph_fail((graph), fw_out_of_memory());                                                                \
        else if (setjmp(fw_guard_.escape))                                                                             \
            fw_graph_fail((graph), fw_guard_leave(&fw_guard_, fw_unwound_error()));                                    \
        else                                                                                                           \
            fw_graph_fail((graph), fw_guard_leave(&fw_guard_, (call)));                                                \
    } while (0)

/* An error about what is being added, at the place that fw_set_location gave. */
#define FW_BUILD_FAIL(graph, ...) FW_FAIL_AT(FW_INVALID, (graph)->next_location, __VA_ARGS__)

/* NULL unless the handle names a live tensor or node of this graph. */
fw_tensor_data *fw_find_tensor(const fw_graph *graph, fw_tensor tensor);
fw_node_data *fw_find_node(const fw_graph *graph, fw_node node);
FW_MUST_USE fw_status fw_expect_tensor(const fw_graph *graph, fw_tensor tensor, const char *function);
FW_MUST_USE fw_status fw_expect_node(const fw_graph *graph, fw_node node, const char *function);
FW_MUST_USE fw_status fw_check_dims(fw_arena *scratch, fw_graph *graph, const fw_type *type);

fw_tensor_data *fw_make_tensor(fw_graph *graph, fw_tensor_kind kind, const fw_type *type);
fw_tensor_data *fw_make_input(fw_graph *graph, fw_tensor_kind kind, const fw_type *type, const char *name);
fw_tensor fw_make_literal(fw_graph *graph, fw_dtype type, fw_scalar value);
void fw_append_output(fw_graph *graph, fw_tensor tensor);
/* The tensor stays, as an ordinary one. */
void fw_drop_output(fw_graph *graph, size_t position);
/* Strides, alignment and UID. */
void fw_copy_interface(fw_tensor_data *to, const fw_tensor_data *from);
/* The same place, with its file name in the graph's own memory. */
fw_location fw_own_location(fw_graph *graph, fw_location location);

void fw_append_input(fw_graph *graph, fw_node_data *node, fw_tensor tensor);
void fw_change_input(fw_graph *graph, fw_node_data *node, size_t position, fw_tensor tensor);
void fw_link_node(fw_graph *graph, fw_node_data *node, fw_node before);

FW_MUST_USE fw_status fw_open_node(fw_arena *scratch, fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs,
                                   fw_node_data **out);
/* An empty region, without its parameters, as attribute `position` of the node. */
FW_MUST_USE fw_status fw_open_region(fw_graph *graph, fw_node_data *node, size_t position, fw_graph **out);
/* Gives the region the parameters that its op defines. */
FW_MUST_USE fw_status fw_add_parameters(fw_arena *scratch, fw_graph *region, const fw_attr_schema *schema);
/* A new input of a region that stands for input `position` of its node. */
fw_tensor_data *fw_bind_region_input(fw_graph *region, size_t position);
FW_MUST_USE fw_status fw_close_node(fw_arena *scratch, fw_graph *graph, fw_node_data *node, size_t result_count);
/* Appends a cast, which is a copy if `type` is the tensor's own. FW_NO_TYPE infers it. */
FW_MUST_USE fw_status fw_make_cast(fw_arena *scratch, fw_graph *graph, fw_tensor tensor, fw_dtype type, fw_tensor *out);

/* A node like `node`, regions and written types included, on other operands and with its first `result_count` results.
 * `operands` has one entry for each that the op names. Empty after an error. */
fw_node fw_repeat_node(fw_graph *graph, fw_node node, const fw_tensor *operands, size_t result_count);

FW_MUST_USE fw_status fw_replace_tensor(fw_arena *scratch, fw_graph *graph, fw_tensor old, fw_tensor replacement);
void fw_remove_node(fw_graph *graph, fw_node_data *node);

/* What the functions that return a list give after an error. */
fw_tensors fw_empty_handles(size_t count);

#endif
