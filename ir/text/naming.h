/* The names under which a graph's tensors are printed. */
#ifndef FW_IR_TEXT_NAMING_H
#define FW_IR_TEXT_NAMING_H

#include "ir/graph.h"

/* How each tensor is written where it is read, by id: a literal's value, or else a name that is unique in the graph.
 * A tensor keeps its own name where it can, and inputs and outputs have the first choice. */
const char **fw_spell_tensors(fw_arena *arena, const fw_graph *graph);
/* The same for a region, given the spellings of the graph around it, which its captures keep. */
const char **fw_spell_region_tensors(fw_arena *arena, const fw_graph *region, const fw_attr_schema *schema,
                                     const char *const *outer_spellings);

/* How many of a region's inputs are its parameters. The captures follow them. */
size_t fw_parameter_count(const fw_graph *region);

#endif
