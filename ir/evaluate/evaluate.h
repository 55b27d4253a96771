/* Evaluating single nodes, as constant folding does. schedule.h evaluates whole graphs. */
#ifndef FW_IR_EVALUATE_EVALUATE_H
#define FW_IR_EVALUATE_EVALUATE_H

#include "ir/evaluate/array.h"
#include "ir/graph.h"

/* The results of a node that is not a fusion or a call, and whose dims and attributes need no named size. `operands`
 * has an entry for each input; those of literals and absent operands are not read. A `constant` takes NULL. */
fw_array *fw_evaluate_node(fw_arena *arena, const fw_graph *graph, fw_node node, const fw_array *operands);

/* One element of a pointwise node's result, whatever its dims, from a value of each input in that input's type.
 * Literals' entries are not read. */
fw_scalar fw_evaluate_element(const fw_graph *graph, fw_node node, const fw_scalar *operands);

/* The values packed in their type, as fw_data_attr takes them. */
void *fw_pack_array(fw_arena *arena, const fw_array *array);

#endif
