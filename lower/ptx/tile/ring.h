/* A ring of stages in shared memory between producers and consumers. Each stage has a barrier that says it is full and
 * one that says it is empty. Every thread keeps its own cursor. */
#ifndef FW_LOWER_PTX_TILE_RING_H
#define FW_LOWER_PTX_TILE_RING_H

#include "lower/ptx/tile/kernel.h"

typedef struct {
    int stages, stage_bytes;
    kb_value buffers, full, empty;
} fw_ring;

typedef struct {
    const fw_ring *ring;
    kb_variable stage, phase;
} fw_cursor;

/* One thread initialises the barriers; all must synchronise before they use them. */
fw_ring fw_ring_new(fw_kernel *kernel, int stages, int stage_bytes, int fill_arrivals, int release_arrivals);
fw_cursor fw_cursor_new(fw_kernel *kernel, const fw_ring *ring);
void fw_advance(fw_kernel *kernel, const fw_cursor *cursor);
void fw_skip(fw_kernel *kernel, const fw_cursor *cursor, kb_value stages);

kb_value fw_stage_buffer(fw_kernel *kernel, const fw_cursor *cursor);
kb_value fw_full_barrier(fw_kernel *kernel, const fw_cursor *cursor);
kb_value fw_empty_barrier(fw_kernel *kernel, const fw_cursor *cursor);
void fw_wait_full(fw_kernel *kernel, const fw_cursor *cursor);
void fw_wait_empty(fw_kernel *kernel, const fw_cursor *cursor);
/* Waits until every stage is released. A block must not exit while its peers may still arrive at its barriers. */
void fw_drain(fw_kernel *kernel, const fw_cursor *cursor);

#endif
