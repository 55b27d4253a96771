/* A consumer's work on a finished tile: the fused expressions, a slice of columns at a time, and the stores. */
#ifndef FW_LOWER_PTX_MATMUL_EPILOGUE_H
#define FW_LOWER_PTX_MATMUL_EPILOGUE_H

#include "lower/ptx/matmul/shape.h"

typedef struct {
    fw_kernel *kernel;
    const fw_product *product;
    const fw_matmul_shape *shape;
    const fw_mma *mma;
    kb_value *maps;     /* for each store that goes by TMA */
    kb_value staging;   /* this warp's buffers */
    kb_variable buffer; /* the one to fill next */
    kb_value is_elected;
} fw_epilogue;

/* `warp` numbers this warp among the block's consumers. */
fw_epilogue fw_start_epilogue(fw_kernel *kernel, const fw_product *product, const fw_matmul_shape *shape,
                              const fw_mma *mma, fw_dim warp);
/* `origin` is on the result's axes: N, M, then the batch. Before the main loop, starts as many of the epilogue's loads
 * as registers allow. */
void fw_preload_epilogue(const fw_epilogue *epilogue, const fw_point *origin);
void fw_emit_epilogue(const fw_epilogue *epilogue, const fw_point *origin, const kb_value *accumulators);
/* Shared memory must outlive the stores that read it. */
void fw_end_epilogue(const fw_epilogue *epilogue);

#endif
