/* The matmul kernel, for a family that builds its epilogue itself. */
#ifndef FW_LOWER_PTX_MATMUL_MATMUL_H
#define FW_LOWER_PTX_MATMUL_MATMUL_H

#include "lower/ptx/matmul/shape.h"

typedef struct {
    fw_product product;
    fw_matmul_shape shape;
} fw_matmul_plan;

/* `epilogue` is whole, and has a product among its anchors. */
FW_MUST_USE fw_status fw_plan_matmul(fw_task *task, fw_expressions *epilogue, fw_matmul_plan *out);
FW_MUST_USE fw_status fw_emit_matmul(fw_task *task, fw_matmul_plan *matmul);
const char *fw_describe_matmul(fw_arena *arena, const fw_matmul_plan *matmul);

#endif
