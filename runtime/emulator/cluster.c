/* The life of a cluster: its memory, which later clusters reuse, its start and its exit. */
#include "base/integer.h"
#include "runtime/emulator/memory.h"

#include <string.h>

emu_knowledge *emu_clock_new(const emu_cluster *cluster) {
    return FW_NEW(cluster->launch->arena, emu_knowledge, cluster->agent_capacity);
}

void emu_clock_clear(const emu_cluster *cluster, emu_knowledge *clock) {
    if (clock) memset(clock, 0, cluster->agent_count * sizeof *clock);
}

static void create_warp(emu_block *block, uint32_t index) {
    emu_cluster *cluster = block->cluster;
    fw_arena *arena = cluster->launch->arena;
    const emu_frame *frame = &cluster->launch->kernel->frame;
    emu_warp *warp = &block->warps[index];
    warp->block = block;
    warp->cluster = cluster;
    warp->index = index;
    warp->agent = (uint32_t)(warp - cluster->warps) * EMU_AGENTS_PER_WARP;
    warp->rows = FW_NEW(arena, emu_row, frame->row_count);
    warp->local = FW_NEW(arena, uint8_t, (size_t)frame->local_size *EMU_LANES);
    warp->clock = emu_clock_new(cluster);
    if (frame->uses_wgmma) warp->register_uses = FW_NEW(arena, emu_register_use, frame->row_count);
}

emu_cluster *emu_cluster_new(emu_launch *launch) {
    emu_cluster *cluster = FW_NEW(launch->arena, emu_cluster, 1);
    cluster->launch = launch;
    cluster->warp_count = launch->cluster_blocks * launch->block_warps;
    cluster->agent_capacity = cluster->warp_count * EMU_AGENTS_PER_WARP + launch->cluster_blocks * EMU_BLOCK_MBARRIERS;
    cluster->blocks = FW_NEW(launch->arena, emu_block, launch->cluster_blocks);
    cluster->warps = FW_NEW(launch->arena, emu_warp, cluster->warp_count);
    cluster->gathering = emu_clock_new(cluster);
    cluster->released = emu_clock_new(cluster);
    cluster->flags = emu_clock_new(cluster);
    for (uint32_t rank = 0; rank < launch->cluster_blocks; rank++) {
        emu_block *block = &cluster->blocks[rank];
        block->cluster = cluster;
        block->rank = rank;
        block->warps = cluster->warps + (size_t)rank * launch->block_warps;
        block->visits = emu_clock_new(cluster);
        block->departed = emu_clock_new(cluster);
        emu_shadow_create(block);
        for (uint32_t index = 0; index < launch->block_warps; index++) create_warp(block, index);
    }
    return cluster;
}

static uint64_t preset_value(const emu_warp *warp, unsigned lane, const emu_preset *preset) {
    uint32_t base = warp->block->rank << EMU_RANK_SHIFT;
    switch (preset->kind) {
    case EMU_PRESET_SPECIAL: return emu_special_register(warp, lane, preset->value);
    case EMU_PRESET_STATIC_SHARED: return base + EMU_RESERVED_SHARED + preset->value;
    case EMU_PRESET_DYNAMIC_SHARED: return base + warp->cluster->launch->dynamic_shared_start;
    default: return 0;
    }
}

/* The most that ptxas may give a thread, which is what it gives one that uses setmaxnreg. */
static uint32_t registers_at_entry(const emu_launch *launch) {
    const emu_function *kernel = launch->kernel;
    int64_t threads = fw_greater(kernel->least_blocks, 1) * launch->block_warps * EMU_LANES;
    int64_t most = kernel->most_registers ? fw_round_up(kernel->most_registers, 8) : 256;
    return (uint32_t)fw_lesser(EMU_MULTIPROCESSOR_REGISTERS / threads / 8 * 8, most);
}

static void start_warp(emu_warp *warp) {
    const emu_launch *launch = warp->cluster->launch;
    const emu_frame *frame = &launch->kernel->frame;
    int64_t threads = fw_lesser(launch->block_threads - warp->index * EMU_LANES, EMU_LANES);
    warp->live = EMU_ALL_LANES >> (EMU_LANES - threads);
    warp->paths[0] = (emu_path){warp->live, launch->kernel->entry};
    warp->path_count = 1;
    warp->cluster_arrived = warp->cluster_unwaited = 0;
    warp->register_limit = registers_at_entry(launch);
    warp->wgmma_fences = warp->wgmmas_done = warp->awaited_earlier_grid = 0;
    memset(warp->polled, 0, sizeof warp->polled);
    if (warp->register_uses) memset(warp->register_uses, 0, frame->row_count * sizeof *warp->register_uses);

    emu_clock_clear(warp->cluster, warp->clock);
    warp->clock[warp->agent].seen = 1;
    emu_queue_reset(&warp->copies, warp->agent + EMU_COPY_QUEUE);
    emu_queue_reset(&warp->bulk_stores, warp->agent + EMU_BULK_QUEUE);
    emu_queue_reset(&warp->wgmmas, (warp - warp->index % EMU_WARPGROUP_WARPS)->agent + EMU_WGMMA_QUEUE);
    FW_EACH (preset, frame->presets)
        for (unsigned lane = 0; lane < EMU_LANES; lane++)
            warp->rows[preset->row][lane] = preset_value(warp, lane, preset);
}

static void place_block(emu_block *block, uint64_t cluster_index) {
    const emu_launch *launch = block->cluster->launch;
    for (uint32_t axis = 0, rank = block->rank; axis < 3; axis++) {
        uint32_t width = launch->cluster[axis], clusters = launch->grid[axis] / width;
        block->index[axis] = (uint32_t)(cluster_index % clusters) * width + rank % width;
        cluster_index /= clusters;
        rank /= width;
    }
}

static void start_block(emu_block *block) {
    const emu_cluster *cluster = block->cluster;
    for (emu_named_barrier *barrier = block->barriers; barrier != block->barriers + EMU_NAMED_BARRIERS; barrier++) {
        emu_clock_clear(cluster, barrier->gathering);
        barrier->arrived = barrier->waiting = 0;
    }
    for (uint32_t i = 0; i < block->mbarrier_count; i++) {
        emu_clock_clear(cluster, block->mbarriers[i].gathering);
        emu_clock_clear(cluster, block->mbarriers[i].released);
    }
    emu_clock_clear(cluster, block->visits);
    emu_clock_clear(cluster, block->departed);
    emu_shadow_clear(block);
    block->mbarrier_count = block->free_registers = 0;
    block->live_warps = cluster->launch->block_warps;
    for (uint32_t index = 0; index < block->live_warps; index++) start_warp(&block->warps[index]);
}

void emu_cluster_start(emu_cluster *cluster, uint64_t index) {
    cluster->live_blocks = cluster->launch->cluster_blocks;
    for (emu_block *block = cluster->blocks; block != cluster->blocks + cluster->live_blocks; block++) {
        place_block(block, index);
        start_block(block);
    }
    emu_clock_clear(cluster, cluster->gathering);
    emu_clock_clear(cluster, cluster->released);
    emu_clock_clear(cluster, cluster->flags);
    cluster->agent_count = cluster->warp_count * EMU_AGENTS_PER_WARP;
}

static void expect_no_visitors(const emu_warp *warp, unsigned lane) {
    const emu_block *block = warp->block;
    for (uint32_t agent = 0; agent < warp->cluster->agent_count; agent++)
        if (block->visits[agent].seen > block->departed[agent].seen)
            emu_fault(warp, lane, "the block exits while %s may still touch its shared memory",
                      emu_describe_stamp(warp->cluster, (emu_stamp){.agent = agent}));
}

void emu_exit(emu_warp *warp, emu_mask lanes) {
    emu_block *block = warp->block;
    warp->live &= ~lanes;
    warp->active &= ~lanes;
    warp->meeting = 0;
    if (!warp->live) {
        emu_release(warp, block->departed);
        if (--block->live_warps == 0) {
            expect_no_visitors(warp, emu_first_lane(lanes));
            warp->cluster->live_blocks--;
        }
    }
    emu_recount_barriers(block);
}
