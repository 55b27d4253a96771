/* The part of a graph that can be compared with another, after a pass has changed its inputs or outputs. */
#ifndef FW_LOWER_VERIFY_SHARED_H
#define FW_LOWER_VERIFY_SHARED_H

#include "ir/graph.h"

/* A copy without the outputs that `other` does not name, and without such inputs as are then unread. */
FW_MUST_USE fw_status fw_keep_shared_outputs(fw_arena *arena, const fw_graph *graph, const fw_graph *other,
                                             const fw_graph **out);

#endif
