/* A ring of stages in shared memory between producers and consumers. Each stage has a barrier that says it is full and
 * one that says it is empty. Every thread keeps its own cursor. */
#ifndef FW_LOWER_PTX_TILE_RING_H
#define FW_LOWER_PTX_TILE_RING_H

#include "lower/ptx/tile/kernel.h"

/* The warps of a block that read each stage, and the blocks that fill it. One lane of each warp tells each of those
 * that it is free. Where lanes read what threads have stored or copied, every lane arrives at its own block's barrier:
 * the memory model does not need that, but racecheck reports the reads of any lane that does not. */
typedef struct {
    int warps, feeders;
    bool every_lane_arrives;
} fw_readers;

typedef struct {
    int stages, stage_bytes;
    kb_value buffers, full, empty;
    fw_readers readers;
} fw_ring;

typedef struct {
    const fw_ring *ring;
    kb_variable stage, phase;
} fw_cursor;

/* One thread initialises the barriers; all must synchronise before they use them. */
fw_ring fw_ring_new(fw_kernel *kernel, int stages, int stage_bytes, int fill_arrivals, fw_readers readers);
fw_cursor fw_cursor_new(fw_kernel *kernel, const fw_ring *ring);
void fw_advance(fw_kernel *kernel, const fw_cursor *cursor);
void fw_skip(fw_kernel *kernel, const fw_cursor *cursor, kb_value stages);

kb_value fw_stage_buffer(fw_kernel *kernel, const fw_cursor *cursor);
kb_value fw_full_barrier(fw_kernel *kernel, const fw_cursor *cursor);
kb_value fw_empty_barrier(fw_kernel *kernel, const fw_cursor *cursor);
void fw_wait_full(fw_kernel *kernel, const fw_cursor *cursor);
void fw_wait_empty(fw_kernel *kernel, const fw_cursor *cursor);
/* A whole warp calls it. With several feeders, `feeder` is the rank of the one that this lane tells, if it tells any.
 */
void fw_release(fw_kernel *kernel, const fw_ring *ring, kb_value empty_barrier, fw_dim feeder, bool lanes_have_read);
/* Waits until every stage is released. A block must not exit while its peers may still arrive at its barriers. */
void fw_drain(fw_kernel *kernel, const fw_cursor *cursor);

#endif
