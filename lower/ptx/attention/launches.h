/* The launches for one attention kernel: the kernel itself, and the small ones before and after it. */
#ifndef FW_LOWER_PTX_ATTENTION_LAUNCHES_H
#define FW_LOWER_PTX_ATTENTION_LAUNCHES_H

#include "lower/ptx/attention/shape.h"

/* Sets the unit's method to what this kernel does. `bias_gradient` may be NULL. */
FW_MUST_USE fw_status fw_emit_attention(fw_task *task, const fw_attention *a, const fw_flash_shape *shape,
                                        const fw_global *bias_gradient);

#endif
