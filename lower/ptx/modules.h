/* The plan's modules, one for each distinct kernel. Families hand kernels in as they lower units, and all are then
 * translated and assembled at once, on many threads. */
#ifndef FW_LOWER_PTX_MODULES_H
#define FW_LOWER_PTX_MODULES_H

#include "lower/backend.h"
#include "lower/ptx/tile/kernel.h"

/* Ends the kernel and points the step's launch at its module. A kernel is named after the first step that runs it. */
FW_MUST_USE fw_status fw_add_kernel(fw_job *job, fw_kernel *kernel, fw_step *step);
/* Fills the plan's modules, and the job's listing. The result does not depend on the number of threads. */
FW_MUST_USE fw_status fw_compile_kernels(fw_job *job);

#endif
