/* A thread's share of a tile of scores: where they lie, what their regions load, and which of them are seen. */
#ifndef FW_LOWER_PTX_ATTENTION_SCORES_H
#define FW_LOWER_PTX_ATTENTION_SCORES_H

#include "lower/ptx/attention/consumer.h"

enum { FW_THREAD_ROWS = 2 };

/* Which of a thread's rows a register of any product belongs to. */
static inline int fw_row_of_register(int r) { return r / 2 % FW_THREAD_ROWS; }

typedef struct {
    const fw_consumer *c;
    fw_flash_work work;
    fw_point points[FW_THREAD_ROWS]; /* among the scores, at key 0 */
} fw_thread_rows;

fw_thread_rows fw_find_thread_rows(const fw_consumer *c, const fw_flash_work *work);
/* A batch of a set with the scores' axes, at the rows. */
fw_batch *fw_batch_of_rows(const fw_thread_rows *rows, const fw_expressions *set);
/* Loads what the regions need of each row. The steps that follow find it in the kernel's registers. */
void fw_preload_rows(const fw_thread_rows *rows);
/* The batch of a step's scores. This issues the loads that they need, so call it before waiting for the products. */
fw_batch *fw_open_scores(const fw_thread_rows *rows, const fw_flash_step *step);
/* For each score of that batch, whether the band and the masks let it be seen. None of this work leaves the branch
 * that it is called in. */
const kb_value *fw_find_seen_scores(const fw_thread_rows *rows, const fw_flash_step *step);
/* Zeroes the values that dropout does not keep. */
void fw_drop_out(const fw_thread_rows *rows, fw_batch *scores, kb_value *values);

/* The same number, but LLVM cannot tell, so what is built on it stays where it is and holds no register meanwhile. */
fw_dim fw_disguise_index(fw_kernel *kernel, fw_dim index);
/* Values for each score that a branch may change. */
kb_variable *fw_hold_scores(const fw_thread_rows *rows, const kb_value *values);

/* An exponent is one FMA, score * factor + shift, whose second term is rounded. If that term is large the error would
 * show, so what it stands for must be subtracted from the score first. */
kb_value fw_is_large_shift(kb *k, kb_value shift);
/* Approximate, and 0 for what would be subnormal. */
kb_value fw_power_of_two(kb *k, kb_value x);
kb_value fw_accurate_exponential(kb *k, kb_value x);

#endif
