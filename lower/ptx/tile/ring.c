#include "lower/ptx/tile/ring.h"

#include "lower/ptx/tile/shared.h"

static int count_telling_lanes(fw_readers readers) {
    return readers.every_lane_arrives && readers.feeders == 1 ? 0 : readers.feeders;
}

fw_ring fw_ring_new(fw_kernel *kernel, int stages, int stage_bytes, int fill_arrivals, fw_readers readers) {
    kb *k = kernel->k;
    fw_ring ring = {stages, stage_bytes, kb_shared(k, stages * stage_bytes, FW_SWIZZLE_ALIGNMENT)};
    ring.full = fw_make_barriers(kernel, stages, fill_arrivals);
    ring.empty = fw_make_barriers(
        kernel, stages, readers.warps * (count_telling_lanes(readers) + readers.every_lane_arrives * PTX_WARP));
    ring.readers = readers;
    return ring;
}

fw_cursor fw_cursor_new(fw_kernel *kernel, const fw_ring *ring) {
    fw_cursor cursor = {ring, kb_variable_new(kernel->k, kb_i32(kernel->k, 0))};
    cursor.phase = kb_variable_new(kernel->k, kb_i32(kernel->k, 0));
    return cursor;
}

void fw_advance(fw_kernel *kernel, const fw_cursor *cursor) {
    kb *k = kernel->k;
    kb_value next = kb_with(k, kb_add, kb_get(k, cursor->stage), 1);
    kb_value wraps = kb_with(k, kb_eq, next, cursor->ring->stages);
    kb_set(k, cursor->stage, kb_select(k, wraps, kb_i32(k, 0), next));
    kb_value flip = kb_convert(k, wraps, KB_I32);
    kb_set(k, cursor->phase, kb_xor(k, kb_get(k, cursor->phase), flip));
}

void fw_skip(fw_kernel *kernel, const fw_cursor *cursor, kb_value stages) {
    kb *k = kernel->k;
    kb_value position = kb_add(k, kb_get(k, cursor->stage), stages);
    kb_value flip = kb_with(k, kb_and, kb_with(k, kb_div_unsigned, position, cursor->ring->stages), 1);
    kb_set(k, cursor->stage, kb_with(k, kb_rem_unsigned, position, cursor->ring->stages));
    kb_set(k, cursor->phase, kb_xor(k, kb_get(k, cursor->phase), flip));
}

static kb_value for_stage(fw_kernel *kernel, const fw_cursor *cursor, kb_value first, int stride) {
    return kb_mul_add(kernel->k, kb_get(kernel->k, cursor->stage), kb_i32(kernel->k, stride), first);
}

kb_value fw_stage_buffer(fw_kernel *kernel, const fw_cursor *cursor) {
    return for_stage(kernel, cursor, cursor->ring->buffers, cursor->ring->stage_bytes);
}
kb_value fw_full_barrier(fw_kernel *kernel, const fw_cursor *cursor) {
    return for_stage(kernel, cursor, cursor->ring->full, PTX_MBARRIER_BYTES);
}

kb_value fw_empty_barrier(fw_kernel *kernel, const fw_cursor *cursor) {
    return for_stage(kernel, cursor, cursor->ring->empty, PTX_MBARRIER_BYTES);
}

void fw_wait_full(fw_kernel *kernel, const fw_cursor *cursor) {
    kb_value barrier = fw_full_barrier(kernel, cursor);
    ptx_mbarrier_wait(kernel->k, barrier, kb_get(kernel->k, cursor->phase));
}

/* Waiting for the phase before a fresh barrier's first passes at once, so the ring starts empty. */
void fw_wait_empty(fw_kernel *kernel, const fw_cursor *cursor) {
    kb_value barrier = fw_empty_barrier(kernel, cursor);
    ptx_mbarrier_wait(kernel->k, barrier, kb_with(kernel->k, kb_xor, kb_get(kernel->k, cursor->phase), 1));
}

void fw_release(fw_kernel *kernel, const fw_ring *ring, kb_value empty_barrier, fw_dim feeder, bool lanes_have_read) {
    kb *k = kernel->k;
    ptx_address barrier = ptx_shared(empty_barrier, 0);
    if (ring->readers.every_lane_arrives) ptx_mbarrier_arrive(k, barrier, kb_true(k));
    int telling = count_telling_lanes(ring->readers);
    if (!telling) return;
    if (telling > 1) barrier = ptx_in_block(k, barrier, fw_index(kernel, feeder, KB_I32));
    if (lanes_have_read) ptx_sync_warp(k);
    fw_dim lane = fw_size_mod(kernel->sizes, kernel->thread, PTX_WARP);
    ptx_mbarrier_arrive(k, barrier, fw_index(kernel, fw_size_less(kernel->sizes, lane, telling), KB_PRED));
}

void fw_drain(fw_kernel *kernel, const fw_cursor *cursor) {
    kb *k = kernel->k;
    KB_FOR (k, stage, kb_i32(k, 0), kb_i32(k, cursor->ring->stages), kb_i32(k, 1)) {
        fw_wait_empty(kernel, cursor);
        fw_advance(kernel, cursor);
    }
}
