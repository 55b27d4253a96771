/* Reverse-mode differentiation. docs/gradients.md gives the conventions. */
#ifndef FUSEWRIGHT_GRADIENT_H
#define FUSEWRIGHT_GRADIENT_H

#include <fusewright/graph.h>

FW_BEGIN_DECLARATIONS

/* Appends the nodes that carry `result_gradients`, one for each of `results`, back to `sources`, which may be inputs or
 * results of nodes. All are floats, and a result's gradient broadcasts to it, so it may be a literal.
 *
 * Returns a new tensor for each source, of the source's type and dims, which is zero if no result depends on it. The
 * list lives as the graph does. After an error it holds empty handles, as fw_apply_many's does.
 *
 * A node on the way may gain optional results, and a call is replaced by its body. Every tensor's handle stays valid.
 */
FW_API fw_tensors fw_gradients(fw_graph *graph, fw_tensors results, fw_tensors result_gradients, fw_tensors sources);

FW_END_DECLARATIONS
#endif
