/* The kernel for dk and dv can take dq too, which spares a kernel that would find the same scores again. Its consumers
 * pass each other the scores' gradients through shared memory. Each multiplies those of all the block's keys for one
 * part of the step's dq, and adds that to sums in the workspace by atomics. A last launch rounds the sums. */
#ifndef FW_LOWER_PTX_ATTENTION_DQ_H
#define FW_LOWER_PTX_ATTENTION_DQ_H

#include "lower/ptx/attention/scores.h"

/* Before the kernel and after it. */
void fw_start_dq_sums(fw_flash *f);
FW_MUST_USE fw_status fw_store_dq_sums(const fw_flash *f);

/* Its shared memory and its tensor map. */
void fw_set_up_dq(fw_flash_kernel *m);

/* A consumer's part in one piece of work. */
typedef struct {
    const fw_consumer *c;
    const fw_flash_work *work;
    fw_mma product;
    fw_dim first_query, first_feature; /* within a step's tile */
    fw_shared_tile keys;               /* of the first consumer */
    kb_value scale;
} fw_dq_part;

/* Given this consumer's keys. It zeroes the dead ones, since a gradient of zero would not hide a NaN in them. */
fw_dq_part fw_start_dq_part(const fw_consumer *c, const fw_flash_work *work, const fw_mma_operand *keys);
/* Writes the packed gradients of a step's scores to shared memory, and hands them to all the consumers. */
void fw_write_score_gradients(const fw_consumer *c, const kb_value *words);
void fw_share_score_gradients(const fw_consumer *c);
/* Launches the product for the earliest step that has been shared and not yet added. */
void fw_launch_dq(const fw_dq_part *part);
/* Waits for it, while that many products launched since stay in flight, and adds it to the sums. */
void fw_add_dq(const fw_dq_part *part, fw_dim number, int later);
/* Waits until its sums have left shared memory. */
void fw_end_dq_part(const fw_dq_part *part);

#endif
