/* Asking cuDNN about a call while it is compiled. The answer can refuse the call, but never changes it. */
#ifndef FW_LOWER_CUDNN_CONSULT_H
#define FW_LOWER_CUDNN_CONSULT_H

#include "lower/backend.h"

/* Refuses the unit's last step, in the name of `node`, if cuDNN has a known fault there or no engine for it. In a
 * survey it also reports the engines and suggests their configurations, whose knobs begin with `prefix`. Does nothing
 * unless the job is for a GPU that is present or described. */
FW_MUST_USE fw_status fw_cudnn_consult(fw_job *job, fw_unit *unit, fw_node node, const char *prefix);

#endif
