/* A consumer's work on a finished tile: the fused expressions, a slice of columns at a time, with their reductions and
 * stores. */
#ifndef FW_LOWER_PTX_MATMUL_EPILOGUE_H
#define FW_LOWER_PTX_MATMUL_EPILOGUE_H

#include "lower/ptx/family/parts.h"
#include "lower/ptx/matmul/schedule.h"
#include "lower/ptx/matmul/staging.h"

typedef struct {
    fw_task *task;
    fw_kernel *kernel;
    const fw_product *product;
    const fw_schedule *schedule;
    const fw_mma *mma;
    fw_staging staging;
    fw_parts *parts;
} fw_epilogue;

/* `warp` numbers this warp among the block's consumers. Reductions that span tiles are left in `parts`. */
fw_epilogue fw_start_epilogue(fw_task *task, const fw_schedule *schedule, const fw_mma *mma, fw_dim warp,
                              fw_parts *parts);
/* Before the main loop, starts as many of the epilogue's loads as registers allow. */
void fw_preload_epilogue(const fw_epilogue *epilogue, const fw_work *work);
/* What a term's accumulators start from, given the sums of the term before it. */
const kb_value *fw_start_of_term(const fw_epilogue *epilogue, const fw_work *work, const fw_term *term,
                                 const kb_value *sums);
void fw_emit_epilogue(const fw_epilogue *epilogue, const fw_work *work, const kb_value *sums);
void fw_end_epilogue(const fw_epilogue *epilogue);

#endif
