/* Reading a node's ports as tensors of the graph, and writing results to them. An error leaves empty handles. */
#ifndef FW_FRONTEND_CUDNN_JSON_PORTS_H
#define FW_FRONTEND_CUDNN_JSON_PORTS_H

#include "frontend/cudnn_json/dump.h"
#include "passes/decompose/decomposition.h"

/* What the tensor's buffer holds, seen through its dims and strides. A scalar with a value is a literal. */
fw_tensor fw_buffer_of(fw_dumped_node *node, fw_dumped_tensor *tensor);
/* The reverse. Rounds `value` to the tensor's type, by a node of its own if another reads it or it is not this node's.
 */
void fw_fill_buffer(fw_dumped_node *node, fw_dumped_tensor *tensor, fw_tensor value);
/* Gives an input or output the tensor's strides and alignment. */
void fw_place_in_memory(fw_graph *graph, const fw_dumped_tensor *tensor, fw_tensor value);

/* These refuse tensors that are ragged or reordered. */

fw_tensor fw_read_port(fw_dumped_node *node, const char *port);
/* Empty if the port is absent. */
fw_tensor fw_read_optional_port(fw_dumped_node *node, const char *port);
void fw_write_port(fw_dumped_node *node, const char *port, fw_tensor value);

/* Rounds a fresh result to the type of the port that it will reach through views. */
fw_tensor fw_in_type_of_port(fw_dumped_node *node, fw_tensor result, const char *port);
/* Whether the output port is there, and is bound or read. */
bool fw_wants_port(fw_dumped_node *node, const char *port);
/* Adds a node with as many results as are wanted, and writes them to `ports`, which ends with NULL. The first port is
 * required. */
void fw_write_results(fw_dumped_node *node, fw_op op, fw_tensors operands, fw_attrs attrs, const char *const *ports);
#define FW_PORTS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The declared type and dims of a required output; zeros for what is not declared. */
fw_type fw_declared_type(fw_dumped_node *node, const char *port);
/* The output of a node whose keys "dim" and "stride" stand in for those that the tensor lacks. NULL after an error. */
fw_dumped_tensor *fw_output_shaped_by_keys(fw_dumped_node *node, const char *port);
/* Zeros for an empty handle. */
fw_type fw_type_in(const fw_dumped_node *node, fw_tensor tensor);
/* Complains unless the port's tensor has that rank, and returns whether all is well so far. */
bool fw_expect_port_rank(fw_dumped_node *node, const char *port, fw_tensor tensor, int least, int most);
const char *fw_shape_text(const fw_dumped_node *node, fw_type type);

#endif
