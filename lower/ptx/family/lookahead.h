/* Fetching a loop's large loads some trips ahead, with cp.async. Each thread has slots of its own in shared memory and
 * reads back only what it copied, so no barrier is needed and registers are spared. */
#ifndef FW_LOWER_PTX_FAMILY_LOOKAHEAD_H
#define FW_LOWER_PTX_FAMILY_LOOKAHEAD_H

#include "lower/ptx/expression/batch.h"

typedef struct {
    const fw_expr *const *loads;
    size_t load_count;
    int stages;
    kb_value slots; /* made by the first fetch */
    int stage_bytes;
} fw_lookahead;

/* Starts the copies for a batch. Follow it, whether or not it ran, with ptx_copy_commit. */
void fw_fetch_ahead(fw_lookahead *lookahead, fw_batch *batch, kb_value stage);
/* Waits for the oldest stage and moves it to registers, where the batch's loads find it. The stage is then free. */
void fw_take_fetched(fw_lookahead *lookahead, fw_batch *batch, kb_value stage);

#endif
