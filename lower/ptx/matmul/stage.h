/* A consumer's view of a full stage: the tiles that are multiplied as they lie, and the operands that it evaluates from
 * their loads. */
#ifndef FW_LOWER_PTX_MATMUL_STAGE_H
#define FW_LOWER_PTX_MATMUL_STAGE_H

#include "lower/ptx/matmul/shape.h"
#include "lower/ptx/tile/reducer.h"

typedef struct {
    fw_kernel *kernel;
    const fw_matmul_shape *shape;
    const fw_mma *mma;
    const fw_term *term;
    kb_value buffer;
    fw_site sites[2];
    kb_value *const *statistics; /* for each anchor of A, a value for each of the thread's rows */
    int filled_depth;            /* of a last step that is short; otherwise 0 */
    fw_map words;                /* that were read, by their feed and place */
    fw_layout fragments;
    const fw_point *points; /* of those */
} fw_stage;

/* `stage` has its members up to `statistics`. */
void fw_open_stage(fw_stage *stage);
/* Issues the step's products, for one of the shifts of A if it has a halo. Returns whether they may still be reading
 * the stage. */
bool fw_multiply_stage(fw_stage *stage, int shift, kb_value accumulates);
/* What each accumulator is to be multiplied by, ordered as fw_mma_result is. */
const kb_value *fw_read_scales(fw_stage *stage);
/* Adds the step's elements to the running states of each of A's anchors, one for each of the thread's rows. */
void fw_gather_statistics(fw_stage *stage, const fw_running_states *running);

#endif
