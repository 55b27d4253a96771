/* One kernel is not the best for every value of a named size, so a unit may get a few, each under a guard.
 *
 * survey.c samples the sizes, makes candidate kernels and predicts each one's time at each sample. partition.c cuts the
 * range into boxes and gives each a candidate. variants.c turns those into guards and emits the kernels. */
#ifndef FW_LOWER_PTX_VARIANTS_VARIANTS_H
#define FW_LOWER_PTX_VARIANTS_VARIANTS_H

#include "lower/ptx/family/family.h"

/* Adds the unit's steps. Its knobs are those of the variant for the typical sizes, which is the only one if the user
 * has pinned any. */
FW_MUST_USE fw_status fw_lower_variants(fw_arena *scratch, fw_job *job, fw_unit *unit);

#endif
