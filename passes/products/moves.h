/* Moves are the nodes that only rearrange or convert their first operand, so that scaling commutes with them. */
#ifndef FW_PASSES_PRODUCTS_MOVES_H
#define FW_PASSES_PRODUCTS_MOVES_H

#include "ir/graph.h"

bool fw_is_move(fw_op op);
/* Whether a move's result type holds every value of its operand's. */
bool fw_moves_exactly(const fw_graph *graph, fw_node move);
/* The tensor whose values reach this one through exact moves; itself if there is none. */
fw_tensor fw_moved_source(const fw_graph *graph, fw_tensor tensor);
/* The same move of x, which has the dims of the move's own operand. It keeps x's type. */
fw_tensor fw_move_alike(fw_graph *graph, fw_node move, fw_tensor x);
/* The tensor in `type`, converted at its source rather than after the moves. */
fw_tensor fw_moved_as(fw_graph *graph, fw_tensor tensor, fw_dtype type);

#endif
