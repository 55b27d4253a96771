/* Picks what runs next: a warp among a cluster's, a path among a warp's, or the landing of asynchronous work. */
#include "runtime/emulator/machine.h"

enum {
    LONGEST_TURN = 512, /* instructions */
    LONGEST_DELAY = 64, /* turns */
    TIMEOUTS = 256,     /* how often pollers run again, when nothing else can, before it counts as a deadlock */
};

typedef enum { LAND_LATE, LAND_AT_ONCE, LAND_AT_RANDOM, LANDING_POLICIES } landing_policy;

static uint32_t random_below(emu_launch *launch, size_t limit) {
    return (uint32_t)fw_random_below(&launch->random, (int64_t)limit);
}

static bool can_run(const emu_path *path) { return !path->wait.counter || *path->wait.counter != path->wait.value; }

/* Lanes that meet at one place become one path. Waking early is harmless to any lanes that can be met. */
static void add_path(emu_warp *warp, emu_path added) {
    for (emu_path *path = warp->paths; path != warp->paths + warp->path_count; path++) {
        if (path->place != added.place) continue;
        path->lanes |= added.lanes;
        path->wait = (emu_wait){0};
        return;
    }
    warp->paths[warp->path_count++] = added;
}

static void divert(emu_warp *warp, emu_path path) {
    warp->active &= ~path.lanes;
    warp->meeting = 0;
    add_path(warp, path);
}

void emu_branch(emu_warp *warp, emu_mask lanes, uint32_t place) {
    if (lanes == warp->live)
        warp->next = place;
    else
        divert(warp, (emu_path){lanes, place});
}

void emu_park(emu_warp *warp, emu_mask lanes, emu_wait wait) {
    wait.value = *wait.counter;
    wait.instruction = warp->instruction;
    divert(warp, (emu_path){lanes, warp->next, wait});
}

void emu_retry(emu_warp *warp, emu_mask lanes, emu_wait wait) {
    warp->next--;
    emu_park(warp, lanes, wait);
    warp->next++;
}

static void suspend(emu_warp *warp) {
    if (warp->active) divert(warp, (emu_path){warp->active, warp->next});
}

/* Resumes the runnable path that is earliest in the code, which is how lanes catch up with each other. Now and then it
 * takes any, so that lanes that spin cannot starve the rest. */
static bool resume(emu_warp *warp, bool any) {
    emu_path *chosen = NULL;
    for (emu_path *path = warp->paths; path != warp->paths + warp->path_count; path++) {
        if (!can_run(path)) continue;
        if (!chosen || (any ? random_below(warp->cluster->launch, 2) : path->place < chosen->place)) chosen = path;
    }
    if (!chosen) return false;
    warp->active = chosen->lanes;
    warp->next = chosen->place;
    *chosen = warp->paths[--warp->path_count];
    warp->meeting = UINT32_MAX;
    for (const emu_path *path = warp->paths; path != warp->paths + warp->path_count; path++)
        if (path->place > warp->next && path->place < warp->meeting) warp->meeting = path->place;
    return true;
}

static emu_mask members(const emu_warp *warp, emu_mask lanes) {
    const emu_instruction *instruction = warp->instruction;
    if (instruction->traits & EMU_FULL_WARP && warp->live != EMU_ALL_LANES)
        emu_fault(warp, emu_first_lane(lanes), "needs all 32 lanes, but only %#x live", warp->live);
    if (!(instruction->traits & EMU_MEMBER_MASK)) return warp->live;
    emu_mask all = 0;
    EMU_EACH_LANE (lane, lanes) {
        emu_mask named = (emu_mask)emu_value(warp, instruction->operand_count - 1, lane);
        if (!(named >> lane & 1)) emu_fault(warp, lane, "the member mask %#x leaves out the thread itself", named);
        all |= named;
    }
    return all & warp->live;
}

static void step(emu_warp *warp, const emu_instruction *instruction) {
    warp->instruction = instruction;
    emu_mask lanes = instruction->guard ? warp->active & emu_truth(warp, instruction->guard) : warp->active;
    if (!lanes) return;
    if (instruction->traits & (EMU_ALIGNED | EMU_FULL_WARP | EMU_MEMBER_MASK) && members(warp, lanes) & ~lanes) {
        emu_retry(warp, lanes, (emu_wait){.counter = &warp->live, .cause = "the warp's other lanes"});
        return;
    }
    if (warp->register_uses && !(instruction->traits & EMU_WARPGROUP))
        emu_track_registers(warp, instruction, emu_first_lane(lanes));
    instruction->execute(warp, instruction, lanes);
}

/* Returns whether any of its lanes could run. */
static bool take_turn(emu_warp *warp) {
    emu_launch *launch = warp->cluster->launch;
    if (!resume(warp, warp->path_count > 1 && random_below(launch, 8) == 0)) return false;
    const emu_instruction *code = launch->kernel->module->code.items;
    for (uint32_t steps = 1 + random_below(launch, LONGEST_TURN); steps; steps--) {
        step(warp, &code[warp->next++]);
        if (warp->next < warp->meeting) continue;
        suspend(warp);
        if (!resume(warp, false)) return true;
    }
    suspend(warp);
    return true;
}

static bool run_some_warp(emu_cluster *cluster) {
    uint32_t first = random_below(cluster->launch, cluster->warp_count);
    for (uint32_t i = first; i < first + cluster->warp_count; i++)
        if (take_turn(&cluster->warps[i < cluster->warp_count ? i : i - cluster->warp_count])) return true;
    return false;
}

void emu_schedule(emu_warp *warp, unsigned lane, emu_event event) {
    emu_cluster *cluster = warp->cluster;
    emu_launch *launch = cluster->launch;
    landing_policy policy = (landing_policy)(launch->context->options.seed % LANDING_POLICIES);
    event.warp = warp;
    event.lane = lane;
    event.instruction = warp->instruction;
    event.due = policy == LAND_LATE ? UINT64_MAX : cluster->turn + random_below(launch, LONGEST_DELAY);
    if (policy == LAND_AT_ONCE)
        emu_land(event);
    else
        FW_PUSH(launch->arena, cluster->events, event);
}

/* With `forced` some event lands even if none is due. */
static void land_events(emu_cluster *cluster, bool forced) {
    while (cluster->events.count) {
        emu_event *slot = &cluster->events.items[random_below(cluster->launch, cluster->events.count)];
        if (!forced && slot->due > cluster->turn) return;
        emu_event event = *slot;
        *slot = cluster->events.items[--cluster->events.count];
        emu_land(event);
        forced = false;
    }
}

static bool time_out_pollers(emu_cluster *cluster) {
    bool any = false;
    for (emu_warp *warp = cluster->warps; warp != cluster->warps + cluster->warp_count; warp++) {
        for (emu_path *path = warp->paths; path != warp->paths + warp->path_count; path++) {
            if (!path->wait.polls) continue;
            path->wait = (emu_wait){0};
            any = true;
        }
    }
    return any;
}

bool emu_cluster_run(emu_cluster *cluster) {
    uint32_t timeouts = 0, progress = cluster->launch->progress;
    while (cluster->live_blocks || cluster->events.count) {
        cluster->turn++;
        bool ran = run_some_warp(cluster);
        if (ran || cluster->events.count) {
            land_events(cluster, !ran);
            continue;
        }
        if (progress != cluster->launch->progress) timeouts = 0;
        progress = cluster->launch->progress;
        if (++timeouts > TIMEOUTS || !time_out_pollers(cluster)) return false;
    }
    return true;
}
