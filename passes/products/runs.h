/* Where a tensor repeats itself. A run of r on an axis says that the elements from each multiple of r up to the next
 * are equal. Runs combine by their greatest common divisor, so the run of a whole axis is 0. */
#ifndef FW_PASSES_PRODUCTS_RUNS_H
#define FW_PASSES_PRODUCTS_RUNS_H

#include "ir/graph.h"

enum { FW_WHOLE_AXIS = 0 };

typedef struct {
    int64_t along[FW_MAX_RANK];
} fw_runs;

fw_runs fw_runs_of(const fw_graph *graph, fw_tensor tensor);
/* What a move or a pointwise node makes of the runs of its operand x. Any other pointwise operand is left out. */
fw_runs fw_runs_through(const fw_graph *graph, fw_node node, fw_tensor x, fw_runs runs);
fw_runs fw_common_runs(fw_runs a, fw_runs b);

#endif
