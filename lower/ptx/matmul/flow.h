/* The knobs of a matmul kernel that decide when data moves, and that the model does not rank. */
#ifndef FW_LOWER_PTX_MATMUL_FLOW_H
#define FW_LOWER_PTX_MATMUL_FLOW_H

#include "lower/ptx/matmul/shape.h"

extern const fw_knob fw_queue_knob;

/* The obstacle to a knob that needs it, or NULL. */
static inline const char *fw_lack_of_wgmma(const fw_product *product) {
    return product->engine == FW_MMA_WARPGROUP ? NULL : "it needs wgmma";
}

int fw_default_band(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape);
/* Completes a shape whose tiles are chosen. */
FW_MUST_USE fw_status fw_choose_flow(fw_task *task, const fw_product *product, fw_matmul_shape *shape);

#endif
