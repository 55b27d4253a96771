/* What the consumers of every attention kernel are written with. */
#ifndef FW_LOWER_PTX_ATTENTION_CONSUMER_H
#define FW_LOWER_PTX_ATTENTION_CONSUMER_H

#include "lower/ptx/attention/roles.h"

typedef struct {
    const fw_flash_kernel *m;
    fw_kernel *kernel;
    const fw_attention *a;
    const fw_flash_shape *shape;
    fw_team team, everyone;
    fw_mma products[2], sums[2];
    fw_cursor cursors[FW_SOURCES], statistics, chunks;
    fw_cursor written_gradients, read_gradients;
    fw_shared_tile weight_tile;
} fw_consumer;

/* Calls `visit` for each piece of work. Its context must start with the consumer, which this fills in first. */
void fw_run_consumer(const fw_flash_kernel *m, fw_consumer *c, void (*visit)(void *context, const fw_flash_work *work));
static inline bool fw_uses_wgmma(const fw_consumer *c) { return c->a->engine == FW_MMA_WARPGROUP; }
static inline int fw_count_values(const fw_mma *mma) { return mma->layout.count[FW_REGISTERS]; }
kb_variable *fw_new_variables(fw_kernel *kernel, int count, kb_value initial);
kb_value *fw_get_variables(fw_kernel *kernel, const kb_variable *variables, int count);

/* Waits until the stage at a cursor, which those loaders fill, can be multiplied. Returns its address. */
kb_value fw_await_stage(const fw_consumer *c, const fw_cursor *cursor, unsigned loaders);
/* The same for a source's own ring, with the address put into the tile. */
fw_mma_operand fw_await_source(const fw_consumer *c, int source, fw_mma_operand tile);
void fw_release_source(const fw_consumer *c, int source);
/* This warpgroup's rows of an own source, and their release. */
fw_mma_operand fw_take_own_rows(const fw_consumer *c, const fw_flash_work *work, int source);
void fw_drop_own_rows(const fw_consumer *c, int source);

/* Under `pingpong`, warpgroups launch their products one after another. */
void fw_take_turn(const fw_consumer *c);
void fw_pass_turn(const fw_consumer *c);

/* Rounds a step's weights into fw_weight_words words. It may change `weights`. */
kb_value *fw_pack_weights(const fw_consumer *c, kb_value *weights);
/* Launches the product of the words for one tile of weights with a result's source. */
void fw_launch_sums(const fw_consumer *c, int result, const kb_value *words, const fw_mma_operand *summed,
                    bool accumulates);
/* Waits until it has finished. */
void fw_await_sums(const fw_consumer *c, int result);
/* Multiplies each row of the first result's sums. */
void fw_rescale_sums(const fw_consumer *c, const kb_value *rescales);

/* values.c: all consumers zero the dead keys of a tile that weights multiply, since a weight of zero would not hide a
 * NaN in them. It holds the keys from `first` on of the step's. They meet at a barrier, so none may be in its turn. */
void fw_clear_dead_keys(const fw_consumer *c, const fw_flash_work *work, fw_dim tile, int first, int source,
                        const fw_mma_operand *summed);

/* Zeroes one row of a source's tile. */
void fw_clear_row(fw_kernel *kernel, const fw_mma_operand *summed, fw_dim slot);

/* The kernels' own walks: forward.c, backward.c and wide.c */
void fw_consume_forward(const fw_flash_kernel *m);
void fw_consume_backward(const fw_flash_kernel *m);
void fw_consume_wide(const fw_flash_kernel *m);
/* Takes the workspace for a wide kernel's weights. */
void fw_reserve_weights(fw_flash *f);

#endif
