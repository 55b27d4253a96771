/* One kernel is not the best for every value of a named size. A unit whose family can predict its time gets a few, each
 * under a guard on the unit's amount of work. */
#ifndef FW_LOWER_PTX_VARIANTS_H
#define FW_LOWER_PTX_VARIANTS_H

#include "lower/ptx/family/family.h"

/* Makes a task for the sizes that are typical at the moment, and analyses it. */
typedef fw_status fw_analyser(fw_arena *arena, fw_job *job, fw_graph *body, fw_unit *unit, fw_task *task);

/* Adds the unit's steps. A unit with a pinned or tuned knob has one variant. */
FW_MUST_USE fw_status fw_lower_variants(fw_arena *scratch, fw_job *job, fw_unit *unit, fw_analyser *analyse);

#endif
