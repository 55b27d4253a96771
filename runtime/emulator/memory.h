/* Checked access to every address space. A function that finds a fault does not return. */
#ifndef FW_RUNTIME_EMULATOR_MEMORY_H
#define FW_RUNTIME_EMULATOR_MEMORY_H

#include "runtime/emulator/machine.h"

typedef enum {
    EMU_READ,
    EMU_PROXY_READ, /* by wgmma or a bulk copy, which do not see ordinary writes without a proxy fence */
    EMU_WRITE,
    EMU_UPDATE, /* reads and writes atomically */
} emu_access_kind;

typedef struct {
    emu_warp *warp;
    unsigned lane;
    emu_access_kind kind;
    emu_stamp stamp;
    const uint8_t *incoming; /* the bytes of an ordinary store: warps may store the same value in any order */
} emu_access;

/* An access on behalf of `agent`, made by the warp's current instruction. */
static inline emu_access emu_access_by(emu_warp *warp, emu_access_kind kind, uint32_t agent, uint32_t time) {
    return (emu_access){warp, 0, kind, {.time = time, .agent = agent, .line = warp->instruction->line}};
}

static inline emu_access emu_thread_access(emu_warp *warp, emu_access_kind kind) {
    return emu_access_by(warp, kind, warp->agent, warp->clock[warp->agent].seen);
}

typedef struct {
    emu_block *block;
    uint32_t offset;
} emu_shared_place;

/* Where a 16-byte chunk lies under a swizzle of 32, 64 or 128 bytes. A width of 16 is no swizzle. */
static inline uint32_t emu_swizzle(uint32_t offset, uint32_t width) {
    return offset ^ (offset >> 3 & (width - EMU_CHUNK));
}

/* The space that an address of `space` points into: never EMU_GENERIC. */
static inline emu_space emu_space_of(emu_space space, uint64_t address) {
    uint64_t window = address >> 32 << 32;
    if (space == EMU_PARAMETER) return window == EMU_PARAMETER_WINDOW ? EMU_PARAMETER : EMU_LOCAL;
    if (space != EMU_GENERIC) return space;
    if (window == EMU_SHARED_WINDOW) return EMU_SHARED_CLUSTER;
    if (window == EMU_LOCAL_WINDOW) return EMU_LOCAL;
    return window == EMU_PARAMETER_WINDOW ? EMU_PARAMETER : EMU_GLOBAL;
}

/* memory.c. Sizes are powers of two, and addresses must be multiples of them. */

uint8_t *emu_touch(const emu_access *access, emu_space space, uint64_t address, uint32_t size);
emu_shared_place emu_find_shared(const emu_warp *warp, unsigned lane, emu_space space, uint64_t address);
/* Any size up to 32 bytes, at any address. */
uint8_t *emu_touch_global(const emu_access *access, uint64_t address, uint32_t size);
void emu_expect_aligned(const emu_warp *warp, unsigned lane, const char *what, uint64_t address, uint32_t alignment);

/* shadow.c. Sizes are powers of two up to a chunk. */

void emu_shadow_create(emu_block *block);
void emu_shadow_clear(emu_block *block);
uint8_t *emu_touch_shared(const emu_access *access, emu_shared_place place, uint32_t size);
/* The last write to the byte at this offset, which must have been written. */
emu_stamp *emu_last_write(emu_shared_place place);
void emu_expect_running(const emu_warp *warp, unsigned lane, const emu_block *block);
/* Checks that the block is still there, and that it stays until the access is over. */
void emu_visit(const emu_access *access, emu_block *block);

/* instructions/mbarrier.c */

emu_mbarrier *emu_find_mbarrier(emu_warp *warp, unsigned lane, emu_shared_place place);

#endif
