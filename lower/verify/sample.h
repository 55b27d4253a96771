/* Choosing the parts of large outputs to compare, so that evaluating them takes seconds. */
#ifndef FW_LOWER_VERIFY_SAMPLE_H
#define FW_LOWER_VERIFY_SAMPLE_H

#include "ir/evaluate/schedule.h"

typedef FW_VEC(fw_demand) fw_demands;

/* Each output is wanted by exactly one of the demands. `results` is NULL, or has the outputs as a plan left them: where
 * one still holds poison, its sample takes that place in. With `parts_costly`, no cheap sample shares a demand with a
 * costly one. */
fw_demands fw_choose_samples(fw_arena *arena, const fw_schedule *schedule, const fw_stored *results, uint64_t seed,
                             bool parts_costly);
/* Whether evaluating it would take several times as long as a sample should. */
bool fw_is_costly(const fw_demand *demand);

#endif
