/* Where two graphs that disagree begin to. */
#ifndef FW_LOWER_VERIFY_CAUSE_H
#define FW_LOWER_VERIFY_CAUSE_H

#include "ir/graph.h"

#include <fusewright/verify.h>

/* Among the tensors that have one name in both graphs and lead to an output that `report` finds wrong, describes the
 * first that differs. The text lives in `arena`. */
FW_MUST_USE fw_status fw_find_first_difference(fw_arena *arena, const fw_graph *original, const fw_graph *rewritten,
                                               fw_verify_options options, const fw_report *report, const char **cause);

#endif
