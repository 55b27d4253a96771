/* Taking one graph through one backend: start the job, run its passes, lower it. */
#ifndef FW_LOWER_JOB_H
#define FW_LOWER_JOB_H

#include "lower/backend.h"

/* Copies and checks the graph, with `options->sizes` fixed. `options` has our struct size. Its backend, target and
 * tuning are the caller's to resolve. The job lives in `arena`. */
FW_MUST_USE fw_status fw_job_start(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                                   const fw_backend *backend, const fw_target *target, fw_job **out);
/* The backend's check and pipeline, or only `options.passes` if that is set. */
FW_MUST_USE fw_status fw_job_run_passes(fw_job *job);
/* Fills `job->plan` and `job->units`. Fails if a pinned knob applies to no unit. */
FW_MUST_USE fw_status fw_job_lower(fw_job *job);

#endif
