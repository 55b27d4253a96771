/* From a tile of products to a tile of weights: the score region, the masks, the running softmax and dropout. */
#ifndef FW_LOWER_PTX_ATTENTION_SOFTMAX_H
#define FW_LOWER_PTX_ATTENTION_SOFTMAX_H

#include "lower/ptx/attention/scores.h"

/* A thread's part in one piece of work. */
typedef struct {
    fw_thread_rows rows;
    kb_value factors[FW_THREAD_ROWS];     /* positive; they are applied in the exponent */
    kb_value odd_factors[FW_THREAD_ROWS]; /* and those that cannot be, or 1 */
    kb_value has_odd_factor;              /* in the warp; empty if it cannot */
    kb_variable peaks[FW_THREAD_ROWS];    /* that the weights so far are relative to, before the factor */
    kb_variable totals[FW_THREAD_ROWS];   /* of this thread's own weights */
} fw_softmax;

fw_softmax fw_start_softmax(const fw_consumer *c, const fw_flash_work *work);

typedef struct {
    kb_value *values;
    kb_value rescales[FW_THREAD_ROWS]; /* what the sums of the earlier steps must be multiplied by */
} fw_weights;

fw_weights fw_weigh(const fw_softmax *s, const fw_flash_step *step, fw_batch *batch, const kb_value *products);

/* A row's sums, times `factor`, are those of weights exp(score - peak), which add up to `total`. */
typedef struct {
    kb_value peak, total, factor;
} fw_row_totals;

/* With the sink, if this piece of work is its tile's first. */
void fw_end_softmax(const fw_softmax *s, fw_row_totals totals[FW_THREAD_ROWS]);
/* 0 in the place of -inf, so that differences from it are never NaN. */
kb_value fw_finite_peak(kb *k, kb_value peak);

#endif
