#include "runtime/emulator/memory.h"

#include "runtime/emulator/number.h"

#include <inttypes.h>
#include <string.h>

static const char *verb(const emu_access *access) { return access->kind <= EMU_PROXY_READ ? "read" : "write"; }

void emu_expect_aligned(const emu_warp *warp, unsigned lane, const char *what, uint64_t address, uint32_t alignment) {
    if (address & (alignment - 1))
        emu_fault(warp, lane, "misaligned %s: %#" PRIx64 " is not a multiple of %u", what, address, alignment);
}

static _Noreturn void global_fault(const emu_access *access, uint64_t address, uint32_t size, const char *cause) {
    const emu_launch *launch = access->warp->cluster->launch;
    emu_fault(access->warp, access->lane, "%s of %u bytes at %s %s", verb(access), size,
              emu_describe_address(launch->arena, launch->context, address), cause);
}

/* Whether the warp has run griddepcontrol.wait, or is ordered after one that has. */
static bool follows_earlier_grid(emu_warp *warp) {
    const emu_cluster *cluster = warp->cluster;
    for (uint32_t i = 0; i < cluster->warp_count && !warp->awaited_earlier_grid; i++) {
        const emu_warp *peer = &cluster->warps[i];
        if (peer->awaited_earlier_grid && warp->clock[peer->agent].seen >= peer->awaited_earlier_grid)
            warp->awaited_earlier_grid = warp->clock[warp->agent].seen;
    }
    return warp->awaited_earlier_grid != 0;
}

/* An access's bits, in the word of a bitmap that starts at byte `offset / 8`. */
static uint64_t all_marks(uint64_t offset, uint32_t size) { return ((UINT64_C(1) << size) - 1) << offset % 8; }

static uint64_t marks(const uint8_t *bitmap, uint64_t offset, uint32_t size) {
    return emu_read_bytes(bitmap + offset / 8, sizeof(uint64_t)) & all_marks(offset, size);
}

static void mark(uint8_t *bitmap, uint64_t offset, uint32_t size) {
    uint8_t *word = bitmap + offset / 8;
    emu_write_bytes(word, emu_read_bytes(word, sizeof(uint64_t)) | all_marks(offset, size), sizeof(uint64_t));
}

static void record_write(const emu_context *context, emu_allocation *allocation, uint64_t offset, uint32_t size) {
    if (allocation->chain != context->chain) memset(allocation->unsettled, 0, emu_bitmap_size(allocation));
    allocation->chain = context->chain;
    mark(allocation->unsettled, offset, size);
    mark(allocation->written, offset, size);
}

uint8_t *emu_touch_global(const emu_access *access, uint64_t address, uint32_t size) {
    emu_launch *launch = access->warp->cluster->launch;
    emu_allocation *allocation = launch->recent_allocation;
    if (!emu_holds(allocation, address, size)) {
        allocation = launch->recent_allocation = emu_nearest_allocation(launch->context, address);
        if (!emu_holds(allocation, address, size)) global_fault(access, address, size, "is outside every allocation");
    }
    uint64_t offset = address - allocation->address;
    if (launch->may_start_early && !follows_earlier_grid(access->warp)) {
        if (access->kind >= EMU_WRITE) global_fault(access, address, size, "comes before griddepcontrol.wait");
        if (allocation->chain == launch->context->chain && marks(allocation->unsettled, offset, size))
            global_fault(access, address, size,
                         "comes before griddepcontrol.wait, and a launch that may still run writes there");
    }
    if (access->kind != EMU_WRITE && marks(allocation->written, offset, size) != all_marks(offset, size))
        global_fault(access, address, size, "reads unwritten global memory");
    if (access->kind >= EMU_WRITE) record_write(launch->context, allocation, offset, size);
    return allocation->bytes + offset;
}

emu_shared_place emu_find_shared(const emu_warp *warp, unsigned lane, emu_space space, uint64_t address) {
    space = emu_space_of(space, address);
    if (space != EMU_SHARED && space != EMU_SHARED_CLUSTER)
        emu_fault(warp, lane, "address %#" PRIx64 " is not in shared memory", address);
    uint32_t rank = (uint32_t)address >> EMU_RANK_SHIFT;
    if (rank >= warp->cluster->launch->cluster_blocks || (space == EMU_SHARED && rank != warp->block->rank))
        emu_fault(warp, lane, "address %#x is outside the %s's shared memory", (uint32_t)address,
                  space == EMU_SHARED ? "block" : "cluster");
    return (emu_shared_place){&warp->cluster->blocks[rank], (uint32_t)address & ((1U << EMU_RANK_SHIFT) - 1)};
}

static uint8_t *touch_within(const emu_access *access, const char *name, uint8_t *memory, uint32_t limit,
                             uint32_t offset, uint32_t size) {
    if ((uint64_t)offset + size > limit)
        emu_fault(access->warp, access->lane, "%s of %u bytes at offset %d is outside the %u bytes of %s", verb(access),
                  size, (int32_t)offset, limit, name);
    return memory + offset;
}

uint8_t *emu_touch(const emu_access *access, emu_space space, uint64_t address, uint32_t size) {
    const emu_warp *warp = access->warp;
    const emu_launch *launch = warp->cluster->launch;
    emu_expect_aligned(warp, access->lane, "address", address, size);
    switch (emu_space_of(space, address)) {
    case EMU_GLOBAL: return emu_touch_global(access, address, size);
    case EMU_LOCAL: {
        uint32_t limit = launch->kernel->frame.local_size;
        uint8_t *local = warp->local + (size_t)access->lane * limit;
        return touch_within(access, "local memory", local, limit, (uint32_t)address, size);
    }
    case EMU_PARAMETER:
        if (access->kind >= EMU_WRITE) emu_fault(warp, access->lane, "write to a kernel's parameter");
        return touch_within(access, "parameters", launch->parameters, launch->kernel->parameter_size, (uint32_t)address,
                            size);
    default:
        if (size > EMU_CHUNK) emu_fault(warp, access->lane, "shared memory takes at most 16 bytes at a time");
        return emu_touch_shared(access, emu_find_shared(warp, access->lane, space, address), size);
    }
}
