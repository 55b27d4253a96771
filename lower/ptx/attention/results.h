/* Writing the results: from a consumer's registers, or where blocks have shared the keys, by a launch that merges them.
 */
#ifndef FW_LOWER_PTX_ATTENTION_RESULTS_H
#define FW_LOWER_PTX_ATTENTION_RESULTS_H

#include "lower/ptx/attention/softmax.h"

/* Takes the workspace for the blocks' parts, if the keys may be split. */
void fw_reserve_parts(fw_flash *f);
/* Writes a consumer's sums for a result, which start at `feature`. Gradients have no `totals`. */
void fw_finish_rows(const fw_thread_rows *rows, int result, fw_dim feature, const kb_value *sums,
                    const fw_row_totals *totals);
FW_MUST_USE fw_status fw_merge_parts(const fw_flash *f);

#endif
