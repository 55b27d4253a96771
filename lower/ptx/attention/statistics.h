/* The lse and delta of each query. A kernel that owns the queries holds them in registers; one that walks them has them
 * brought through a ring in shared memory. */
#ifndef FW_LOWER_PTX_ATTENTION_STATISTICS_H
#define FW_LOWER_PTX_ATTENTION_STATISTICS_H

#include "lower/ptx/attention/scores.h"

/* The shift is what the lse adds to an exponent to base 2. */
typedef enum { FW_LSE, FW_SHIFT, FW_DELTA, FW_STATISTICS } fw_statistic;

typedef struct {
    kb_value of[FW_STATISTICS];
} fw_row_statistics;

kb_value fw_shift_of(kb *k, kb_value lse);
/* Those of a query, given its place among the scores' batches, heads and queries. An lse of -inf becomes +inf, which
 * makes the row's weights zero. */
fw_row_statistics fw_read_statistics(fw_kernel *kernel, const fw_attention *a, const fw_flash_work *work, fw_dim head,
                                     fw_dim query);

/* From a full stage, for every score that a thread holds. */
kb_value *fw_take_statistic(const fw_consumer *c, kb_value stage, fw_statistic which);
/* Whether any shift in the stage is large. */
kb_value fw_holds_large_shift(const fw_consumer *c, kb_value stage);

#endif
