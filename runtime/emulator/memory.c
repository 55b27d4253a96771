#include "runtime/emulator/memory.h"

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

uint8_t *emu_touch_global(const emu_access *access, uint64_t address, uint32_t size) {
    emu_launch *launch = access->warp->cluster->launch;
    emu_allocation *allocation = launch->recent_allocation;
    if (!emu_holds(allocation, address, size)) {
        allocation = launch->recent_allocation = emu_nearest_allocation(launch->context, address);
        if (!emu_holds(allocation, address, size)) global_fault(access, address, size, "is outside every allocation");
    }
    uint64_t step = launch->context->step;
    if (launch->may_start_early && allocation->last_step + 1 == step && !access->warp->block->awaited_earlier_grid)
        global_fault(access, address, size, "comes before griddepcontrol.wait, and the launch ahead writes there");

    uint64_t offset = address - allocation->address, wanted = ((UINT64_C(1) << size) - 1) << offset % 8, written = 0;
    memcpy(&written, allocation->written + offset / 8, sizeof written);
    if (access->kind >= EMU_WRITE) allocation->last_step = step;
    if ((written & wanted) != wanted) {
        if (access->kind != EMU_WRITE) global_fault(access, address, size, "reads unwritten global memory");
        written |= wanted;
        memcpy(allocation->written + offset / 8, &written, sizeof written);
    }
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
