/* Taking one graph through one backend: start the job, run its passes, lower it. */
#ifndef FW_LOWER_JOB_H
#define FW_LOWER_JOB_H

#include "lower/backend.h"

/* Copies and checks the graph, with `options->sizes` fixed. `options` has our struct size. Its backend, target and
 * tuning are the caller's to resolve. The job lives in `arena`. */
FW_MUST_USE fw_status fw_job_start(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                                   const fw_backend *backend, const fw_target *target, fw_job **out);
/* The backend's pipeline, or `options.passes` if that is set. */
FW_MUST_USE fw_status fw_job_run_passes(fw_job *job);
/* Fills `job->plan` and `job->units`. Fails if a pinned knob applies to no unit. */
FW_MUST_USE fw_status fw_job_lower(fw_job *job);
/* A whole graph that has the unit as its only node. */
FW_MUST_USE fw_status fw_isolate_unit(fw_arena *arena, const fw_job *job, const fw_unit *unit, fw_graph **out);
/* Those in which a part of the job's graph, compiled alone, gets the kernels that it would within it. */
fw_circumstances fw_trial_circumstances(const fw_job *job);

/* Compiles graphs of the same inputs and outputs as they stand, and races them for fw_time_groupings. */
FW_MUST_USE fw_status fw_time_graphs(void *job, fw_arena *scratch, fw_graph *const *graphs, size_t count,
                                     double *microseconds);

#endif
