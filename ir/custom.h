/* Pointwise ops that users write in CUDA C. */
#ifndef FW_IR_CUSTOM_H
#define FW_IR_CUSTOM_H

#include "ir/graph.h"

enum { FW_MAX_CUSTOM_OPERANDS = 6, FW_MAX_CUSTOM_CODE_BYTES = 1 << 20 };

/* The function of `gradients` for that operand. NULL if the node names none, or `_`. */
const char *fw_custom_gradient(fw_arena *arena, const fw_graph *graph, fw_node node, size_t position);

/* Gives the op its meaning: `operands` has a row of the node's operands for each of `count` results, all in its
 * compute type. It takes a compiler and a GPU's emulator, so lower/ptx/custom/ defines it. */
FW_MUST_USE fw_status fw_call_custom_function(fw_arena *scratch, const fw_graph *graph, fw_node node,
                                              const fw_scalar *operands, int64_t count, fw_scalar *results);

#endif
