/* The rules of `products`. docs/passes.md lists what each does. */
#ifndef FW_PASSES_PRODUCTS_RULES_H
#define FW_PASSES_PRODUCTS_RULES_H

#include "ir/graph.h"

/* scales.c */
bool fw_hoist_scales(fw_pass_context *context, fw_graph *graph, fw_node node);
bool fw_scale_blocks(fw_pass_context *context, fw_graph *graph, fw_node node);
/* narrow.c */
bool fw_narrow_operands(fw_pass_context *context, fw_graph *graph, fw_node node);

#endif
