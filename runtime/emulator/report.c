#include "base/text.h"
#include "runtime/emulator/machine.h"

enum { LONGEST_DEADLOCK_REPORT = 3000 };

static _Noreturn void end_launch(emu_launch *launch, const fw_text *report) {
    launch->fault = FW_FAIL(FW_DEVICE_ERROR, "kernel %s, %s", launch->kernel->name, fw_text_string(report));
    longjmp(launch->escape, 1);
}

static void add_position(fw_text *text, const emu_warp *warp, unsigned lane, const emu_instruction *instruction) {
    const uint32_t *block = warp->block->index;
    fw_text_printf(text, "block (%u,%u,%u), thread (%u,%u,%u), PTX line %u (%s): ", block[0], block[1], block[2],
                   emu_thread_index(warp, lane, 0), emu_thread_index(warp, lane, 1), emu_thread_index(warp, lane, 2),
                   instruction->line, instruction->mnemonic);
}

void emu_fault(const emu_warp *warp, unsigned lane, const char *format, ...) {
    emu_launch *launch = warp->cluster->launch;
    fw_text report = {.arena = launch->arena};
    add_position(&report, warp, lane, warp->instruction);
    va_list arguments;
    va_start(arguments, format);
    fw_text_add(&report, fw_format_v(launch->arena, format, arguments));
    va_end(arguments);
    end_launch(launch, &report);
}

static void add_mbarrier_owner(fw_text *text, const emu_cluster *cluster, uint32_t agent, uint32_t *rank) {
    for (const emu_block *block = cluster->blocks; block != cluster->blocks + cluster->launch->cluster_blocks;
         block++) {
        for (uint32_t i = 0; i < block->mbarrier_count; i++) {
            if (block->mbarriers[i].agent != agent) continue;
            fw_text_printf(text, "a copy that signals the mbarrier at %#x", block->mbarriers[i].offset);
            *rank = block->rank;
        }
    }
}

const char *emu_describe_stamp(const emu_cluster *cluster, emu_stamp stamp) {
    static const char *const kinds[EMU_AGENTS_PER_WARP] = {"warp", "a cp.async of warp", "a bulk store of warp",
                                                           "a wgmma of the warpgroup at warp"};
    fw_text text = {.arena = cluster->launch->arena};
    uint32_t agent = stamp.agent, rank = 0;
    if (agent < cluster->warp_count * EMU_AGENTS_PER_WARP) {
        const emu_warp *warp = &cluster->warps[agent / EMU_AGENTS_PER_WARP];
        fw_text_printf(&text, "%s %u", kinds[agent % EMU_AGENTS_PER_WARP], warp->index);
        rank = warp->block->rank;
    } else {
        add_mbarrier_owner(&text, cluster, agent, &rank);
    }
    if (cluster->launch->cluster_blocks > 1) fw_text_printf(&text, " in the block of rank %u", rank);
    if (stamp.line) fw_text_printf(&text, " (line %u)", (unsigned)stamp.line);
    return fw_text_string(&text);
}

static void add_waiter(fw_text *text, const emu_warp *warp, const emu_path *path) {
    fw_text_add(text, "\n  ");
    add_position(text, warp, emu_first_lane(path->lanes), path->wait.instruction);
    fw_text_printf(text, "lanes %#x wait for %s", path->lanes, path->wait.cause);
    const emu_mbarrier *mbarrier = path->wait.mbarrier;
    if (mbarrier)
        fw_text_printf(text, " at %#x, whose phase %u lacks %u of %u arrivals and %lld bytes", mbarrier->offset,
                       mbarrier->phase, mbarrier->pending, mbarrier->expected, (long long)mbarrier->bytes);
}

/* Of neighbouring warps that wait alike, the first stands for the rest. */
void emu_report_deadlock(const emu_cluster *cluster) {
    fw_text report = {.arena = cluster->launch->arena};
    fw_text_add(&report, "deadlock:");
    const emu_path *previous = NULL;
    for (const emu_warp *warp = cluster->warps; warp != cluster->warps + cluster->warp_count; warp++) {
        for (const emu_path *path = warp->paths; path != warp->paths + warp->path_count; path++) {
            if (report.size > LONGEST_DEADLOCK_REPORT) break;
            if (previous && previous->place == path->place && previous->wait.counter == path->wait.counter)
                fw_text_printf(&report, "; so does warp %u", warp->index);
            else
                add_waiter(&report, warp, path);
            previous = path;
        }
    }
    end_launch(cluster->launch, &report);
}
