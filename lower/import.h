/* Carrying the parts of a plan from one pool of sizes to another that declares the same named sizes. */
#ifndef FW_LOWER_IMPORT_H
#define FW_LOWER_IMPORT_H

#include "runtime/plan.h"

/* `dim` may depend on no other variable of `source`. */
fw_dim fw_size_import(fw_sizes *sizes, const fw_sizes *source, fw_dim dim);
fw_launch fw_import_launch(fw_arena *arena, fw_sizes *sizes, const fw_sizes *source, const fw_launch *launch);
/* Adds the variants of a plan that the same backend made of the same graph, for another target or other sizes. Equal
 * constants and notes are kept once. `plan` borrows from `other`. */
void fw_import_plan(fw_arena *arena, fw_plan_data *plan, const fw_plan_data *other);

#endif
