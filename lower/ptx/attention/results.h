/* Writing the results: from a consumer's registers, or where blocks have shared the keys, by a launch that merges them.
 */
#ifndef FW_LOWER_PTX_ATTENTION_RESULTS_H
#define FW_LOWER_PTX_ATTENTION_RESULTS_H

#include "lower/ptx/attention/softmax.h"

/* Writes a consumer's sums for a result, which start at `feature`. Gradients have no `totals`. */
void fw_finish_rows(const fw_thread_rows *rows, int result, fw_dim feature, const kb_value *sums,
                    const fw_row_totals *totals);

/* What turns a row's sums into its results, and its lse. */
kb_value fw_normaliser(kb *k, const fw_attention *a, const fw_row_totals *row);
kb_value fw_log_sum_of(kb *k, const fw_row_totals *row);
/* At points of the result, of which those from `end_row` on are not written. */
fw_batch *fw_result_batch(fw_kernel *kernel, const fw_attention_result *result, const fw_point *points, int count,
                          fw_dim end_row);
/* The point at feature 0 of a row, which is counted through the result's batches and heads. */
fw_point fw_point_of_row(fw_kernel *kernel, const fw_attention_result *result, fw_dim row);

/* merge.c */

/* A part has these for each row, beside its sums. */
enum { FW_PART_PEAK, FW_PART_TOTAL, FW_PART_STATISTICS };

static inline fw_dim fw_are_keys_split(fw_sizes *sizes, fw_dim splits) { return fw_size_at_least(sizes, splits, 2); }
/* Takes the workspace for the blocks' parts, if the keys may be split. */
void fw_reserve_parts(fw_flash *f);
FW_MUST_USE fw_status fw_merge_parts(const fw_flash *f);

#endif
