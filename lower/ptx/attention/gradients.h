/* From the tiles of q k^T and do v^T to the weights of the gradients. */
#ifndef FW_LOWER_PTX_ATTENTION_GRADIENTS_H
#define FW_LOWER_PTX_ATTENTION_GRADIENTS_H

#include "lower/ptx/attention/scores.h"

typedef struct {
    kb_value lse, delta;
} fw_row_statistics;

/* Those of a query, given its place among the scores' batches, heads and queries. An lse of -inf becomes +inf, which
 * makes the row's weights zero. */
fw_row_statistics fw_read_statistics(fw_kernel *kernel, const fw_attention *a, const fw_flash_work *work, fw_dim head,
                                     fw_dim query);

/* A thread's part in one member of a piece of work. */
typedef struct {
    fw_thread_rows rows;
    fw_row_statistics statistics[FW_THREAD_ROWS]; /* if the rows are queries */
    kb_value dropout_factor;
} fw_gradients;

fw_gradients fw_start_gradients(const fw_consumer *c, const fw_flash_work *work);

typedef struct {
    kb_value *values;
    const fw_row_statistics *statistics;
} fw_probabilities;

/* From the products of q k^T. It takes a stage of the statistics. For dv, its branch for hidden scores also keeps ptxas
 * from moving a later wait for do v^T ahead of the exponentials. */
fw_probabilities fw_find_probabilities(const fw_gradients *g, const fw_flash_step *step, fw_batch *batch,
                                       kb_value *products);
/* From the products of do v^T, if a result needs them. Gives the packed weights of each result, adds to the gradient
 * for the bias, and releases that stage. */
void fw_weigh_gradients(const fw_gradients *g, const fw_flash_step *step, fw_batch *batch, fw_probabilities p,
                        kb_value *products, kb_value *words[2]);

#endif
