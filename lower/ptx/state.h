/* What the PTX backend keeps from one unit of a job to the next. */
#ifndef FW_LOWER_PTX_STATE_H
#define FW_LOWER_PTX_STATE_H

#include "lower/backend.h"

typedef struct {
    struct fw_kernel_batch *kernels; /* NULL until there is one */
    fw_map variants;                 /* from a unit's key to the variants chosen for it */
} fw_ptx_state;

static inline fw_ptx_state *fw_ptx_state_of(fw_job *job) {
    if (!job->backend_state) job->backend_state = FW_NEW(job->arena, fw_ptx_state, 1);
    return job->backend_state;
}

#endif
