/* Timing a loaded program by the GPU's own clock. */
#ifndef FW_RUNTIME_TIMING_H
#define FW_RUNTIME_TIMING_H

#include "runtime/plan.h"

/* Zero always means the default. */
typedef struct {
    int most_runs;              /* 100 */
    double budget_microseconds; /* 50,000: no more runs are made than fit in it, but at least 3 */
    bool times_steps;           /* in further runs, so that the marks between steps do not slow the whole */
} fw_timing_options;

/* Times are medians. */
typedef struct {
    double microseconds;
    int runs;
    const fw_variant *variant; /* the one that ran; it lives as the program does */
    const int64_t *sizes;      /* each named size's value by number, for fw_size_evaluate */
    double *step_microseconds; /* for each of the variant's steps, 0 if it was skipped; NULL unless asked for */
} fw_timing;

/* Runs the execution many times and waits for it, so an output that is written over an input changes that input again
 * and again. The L2 cache is flushed before each run, and the host keeps ahead of the GPU, so no figure includes a wait
 * for a launch. FW_INVALID on the "cpu" device; on the emulator the figures mean nothing. The result is in `arena`. */
FW_MUST_USE fw_status fw_time_program(fw_arena *arena, const fw_program *program, const fw_execution *execution,
                                      fw_timing_options options, fw_timing *out);

#endif
