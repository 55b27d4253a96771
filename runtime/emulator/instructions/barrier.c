/* A block's named barriers, and the cluster's barrier. */
#include "runtime/emulator/instructions/set.h"

static void release_if_complete(emu_block *block, emu_named_barrier *barrier) {
    const emu_cluster *cluster = block->cluster;
    if (!barrier->arrived || barrier->arrived < (barrier->expected ? barrier->expected : block->live_warps)) return;
    if (!barrier->expected) emu_join(barrier->gathering, block->departed, cluster->agent_count);
    EMU_EACH_LANE (index, barrier->waiting) emu_acquire(&block->warps[index], barrier->gathering);
    emu_clock_clear(cluster, barrier->gathering);
    barrier->arrived = barrier->waiting = 0;
    barrier->generation++;
}

static emu_named_barrier *arrive(emu_warp *warp, unsigned lane) {
    uint32_t name = (uint32_t)emu_value(warp, 0, lane), threads = (uint32_t)emu_value(warp, 1, lane);
    if (name >= EMU_NAMED_BARRIERS) emu_fault(warp, lane, "there is no barrier %u", name);
    if (threads % EMU_LANES) emu_fault(warp, lane, "a barrier's %u threads are not whole warps", threads);
    emu_named_barrier *barrier = &warp->block->barriers[name];
    uint32_t expected = threads / EMU_LANES, all = warp->cluster->launch->block_warps;
    if (barrier->arrived && (expected ? expected : all) != (barrier->expected ? barrier->expected : all))
        emu_fault(warp, lane, "warps disagree on how many threads meet at barrier %u", name);
    if (!barrier->gathering) barrier->gathering = emu_clock_new(warp->cluster);
    barrier->expected = expected;
    barrier->arrived++;
    emu_release(warp, barrier->gathering);
    return barrier;
}

static void arrive_only(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    release_if_complete(warp->block, arrive(warp, emu_first_lane(lanes)));
}

static void arrive_and_wait(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    emu_named_barrier *barrier = arrive(warp, emu_first_lane(lanes));
    barrier->waiting |= 1U << warp->index;
    emu_park(warp, lanes, (emu_wait){.counter = &barrier->generation, .cause = "other warps to reach the barrier"});
    release_if_complete(warp->block, barrier);
}

static void release_cluster_if_complete(emu_cluster *cluster) {
    emu_mask any = 0;
    for (const emu_warp *warp = cluster->warps; warp != cluster->warps + cluster->warp_count; warp++) {
        if (warp->live & ~warp->cluster_arrived) return;
        any |= warp->cluster_arrived;
    }
    if (!any) return;
    for (uint32_t index = 0; index < cluster->warp_count; index++) cluster->warps[index].cluster_arrived = 0;
    for (uint32_t rank = 0; rank < cluster->launch->cluster_blocks; rank++)
        emu_join(cluster->released, cluster->blocks[rank].departed, cluster->agent_count);
    emu_join(cluster->released, cluster->gathering, cluster->agent_count);
    cluster->generation++;
}

static void arrive_in_cluster(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    if (lanes & warp->cluster_unwaited)
        emu_fault(warp, emu_first_lane(lanes & warp->cluster_unwaited), "arrives again without having waited");
    warp->cluster_arrived |= lanes;
    warp->cluster_unwaited |= lanes;
    emu_release(warp, warp->cluster->gathering);
    release_cluster_if_complete(warp->cluster);
}

static void wait_in_cluster(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    if (lanes & ~warp->cluster_unwaited)
        emu_fault(warp, emu_first_lane(lanes & ~warp->cluster_unwaited), "waits without having arrived");
    if (lanes & warp->cluster_arrived) {
        emu_retry(warp, lanes,
                  (emu_wait){.counter = &warp->cluster->generation, .cause = "the cluster's other threads"});
        return;
    }
    warp->cluster_unwaited &= ~lanes;
    emu_acquire(warp, warp->cluster->released);
}

void emu_recount_barriers(emu_block *block) {
    for (int name = 0; name < EMU_NAMED_BARRIERS; name++) release_if_complete(block, &block->barriers[name]);
    release_cluster_if_complete(block->cluster);
}

const emu_definition emu_barrier_instructions[] = {
    {"bar", "s?s", "cta sync", arrive_and_wait, 0, EMU_ALIGNED},
    {"bar", "ss", "cta arrive", arrive_only, 0, EMU_ALIGNED},
    {"barrier", "s?s", "cta sync aligned", arrive_and_wait, 0, EMU_ALIGNED},
    {"barrier", "ss", "cta arrive aligned", arrive_only, 0, EMU_ALIGNED},
    {"barrier.cluster.arrive", "", "release relaxed aligned", arrive_in_cluster, 90},
    {"barrier.cluster.wait", "", "acquire aligned", wait_in_cluster, 90},
    {0},
};
