/* Hands out numbered pieces of work in order, each to the first cluster that asks. It serves a persistent kernel whose
 * pieces differ in length: the clusters finish together, and neighbouring pieces, which share data in L2, run together.
 * One thread of the cluster, the dealer, draws each number from a counter in memory and passes it round in a ring. */
#ifndef FW_LOWER_PTX_TILE_QUEUE_H
#define FW_LOWER_PTX_TILE_QUEUE_H

#include "lower/ptx/tile/ring.h"

typedef struct {
    fw_ring ring;
    fw_buffer counter; /* an i32 that is zero when the kernel starts */
} fw_queue;

/* Each block has `takers`: warps, or threads that work alone. All must synchronise before they use the queue. */
fw_queue fw_queue_new(fw_kernel *kernel, fw_buffer counter, int takers);

/* The dealer draws early and deals late, so that it never waits for memory. Numbers count from 0. */
kb_value fw_draw_number(fw_kernel *kernel, const fw_queue *queue, kb_value is_dealer);
/* One thread of each block calls this before its own fw_take_number; that of the first block is the dealer. */
void fw_deal_number(fw_kernel *kernel, const fw_cursor *cursor, kb_value is_dealer, kb_value number);
kb_value fw_take_number(fw_kernel *kernel, const fw_cursor *cursor, bool as_warp);

#endif
