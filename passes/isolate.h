/* Parts of a graph as whole graphs, which can be compiled and run alone. All live in `arena`. */
#ifndef FW_PASSES_ISOLATE_H
#define FW_PASSES_ISOLATE_H

#include "ir/graph.h"

/* A copy of what fw_graph_extract made, whose inputs and outputs have names and UIDs of their own. */
FW_MUST_USE fw_status fw_isolate(fw_arena *arena, const fw_graph *body, fw_graph **out);
/* Makes one fusion of all the graph's nodes. */
void fw_fuse_all(fw_arena *arena, fw_graph *graph);

/* For each grouping a graph of just its nodes, with a fusion for each group. All have the same inputs and outputs. */
FW_MUST_USE fw_status fw_extract_groupings(fw_arena *arena, fw_graph *graph, const fw_grouping *groupings, size_t count,
                                           fw_graph **out);

#endif
