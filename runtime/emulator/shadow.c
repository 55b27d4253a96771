/* Shared memory's shadow: for each byte, its last write and a few reads since. An access that the clocks do not order
 * after those is a race, whichever order the warps happened to run in. */
#include "runtime/emulator/memory.h"

#include <string.h>

enum { READERS = 3 };

/* A cell covers a whole chunk until a narrower access splits it. Atomic updates count as readers that plain reads
 * conflict with. */
typedef struct emu_cell {
    emu_stamp writer, readers[READERS];
} emu_cell;

static size_t chunk_count(const emu_block *block) { return block->cluster->launch->shared_end / EMU_CHUNK + 1; }

void emu_shadow_create(emu_block *block) {
    fw_arena *arena = block->cluster->launch->arena;
    block->shared = FW_NEW(arena, uint8_t, chunk_count(block) * EMU_CHUNK);
    block->grains = FW_NEW(arena, uint8_t, chunk_count(block));
    block->cells = FW_NEW(arena, emu_cell, chunk_count(block) * EMU_CHUNK);
}

void emu_shadow_clear(emu_block *block) { memset(block->grains, 0, chunk_count(block)); }

/* The first cells of all chunks lie together, since most chunks never need another. */
static emu_cell *cell_at(const emu_block *block, uint32_t offset) {
    return &block->cells[offset % EMU_CHUNK * chunk_count(block) + offset / EMU_CHUNK];
}

emu_stamp *emu_last_write(emu_shared_place place) {
    return &cell_at(place.block, place.offset & -(uint32_t)place.block->grains[place.offset / EMU_CHUNK])->writer;
}

/* Makes the chunk's cells no wider than `size`, and returns their width. */
static uint32_t refine(const emu_block *block, uint32_t chunk, uint32_t size) {
    uint32_t grain = block->grains[chunk], start = chunk * EMU_CHUNK;
    if (!grain) {
        *cell_at(block, start) = (emu_cell){0};
        block->grains[chunk] = grain = EMU_CHUNK;
    }
    if (grain <= size) return grain;
    for (uint32_t offset = start; offset < start + EMU_CHUNK; offset += size)
        *cell_at(block, offset) = *cell_at(block, offset & -grain);
    block->grains[chunk] = (uint8_t)size;
    return size;
}

static _Noreturn void shared_fault(const emu_access *access, emu_shared_place place, const char *cause) {
    const emu_warp *warp = access->warp;
    const char *owner = place.block == warp->block
                            ? ""
                            : fw_format(warp->cluster->launch->arena, " of the block of rank %u", place.block->rank);
    emu_fault(warp, access->lane, "%s of shared memory at %#x%s %s", access->kind <= EMU_PROXY_READ ? "read" : "write",
              place.offset, owner, cause);
}

static bool is_of_threads(const emu_cluster *cluster, emu_stamp stamp) {
    return stamp.agent < cluster->warp_count * EMU_AGENTS_PER_WARP && stamp.agent % EMU_AGENTS_PER_WARP == EMU_THREADS;
}

static _Noreturn void report_race(const emu_access *access, emu_shared_place place, emu_stamp other, const char *deed) {
    const emu_cluster *cluster = access->warp->cluster;
    bool by_threads = is_of_threads(cluster, other);
    shared_fault(access, place,
                 fw_format(cluster->launch->arena, "races with the %s by %s: %s", deed,
                           emu_describe_stamp(cluster, other),
                           by_threads ? "no barrier lies between them" : "it has not been seen to complete"));
}

static void expect_proxy_fence(const emu_access *access, emu_shared_place place, emu_stamp writer) {
    const emu_cluster *cluster = access->warp->cluster;
    if (writer.agent >= cluster->warp_count * EMU_AGENTS_PER_WARP) return;
    if (access->warp->clock[writer.agent].fenced >= writer.time) return;
    shared_fault(access, place,
                 fw_format(cluster->launch->arena, "needs a fence.proxy.async after the completed write by %s",
                           emu_describe_stamp(cluster, writer)));
}

static uint64_t lottery_ticket(emu_stamp reader, uint32_t offset) {
    return fw_random_bits(&(fw_random){(uint64_t)reader.agent << 32 | offset});
}

/* A reader that this one comes after need not be kept. When all must be, which one goes differs from cell to cell, so
 * that among the cells of a tile every reader survives. */
static void add_reader(const emu_access *access, emu_cell *cell, uint32_t offset) {
    emu_stamp stamp = access->stamp;
    for (emu_stamp *reader = cell->readers; reader != cell->readers + READERS; reader++) {
        if (reader->agent == stamp.agent && reader->time >= stamp.time && reader->is_atomic == stamp.is_atomic) return;
        if (reader->agent != stamp.agent && !emu_has_seen(access->warp->clock, *reader)) continue;
        *reader = stamp;
        return;
    }
    emu_stamp *loser = &stamp;
    uint64_t lowest = lottery_ticket(stamp, offset);
    for (emu_stamp *reader = cell->readers; reader != cell->readers + READERS; reader++) {
        uint64_t ticket = lottery_ticket(*reader, offset);
        if (ticket >= lowest) continue;
        loser = reader;
        lowest = ticket;
    }
    *loser = stamp;
}

static void read_cell(const emu_access *access, emu_shared_place place, emu_cell *cell) {
    const emu_knowledge *clock = access->warp->clock;
    bool both_atomic = access->stamp.is_atomic && cell->writer.is_atomic;
    if (!cell->writer.time) shared_fault(access, place, "reads unwritten shared memory");
    if (!both_atomic && !emu_has_seen(clock, cell->writer)) report_race(access, place, cell->writer, "write");
    if (access->kind == EMU_PROXY_READ) expect_proxy_fence(access, place, cell->writer);
    for (const emu_stamp *reader = cell->readers; reader != cell->readers + READERS; reader++) {
        bool conflicts = reader->is_atomic ? !access->stamp.is_atomic : access->kind == EMU_UPDATE;
        if (conflicts && !emu_has_seen(clock, *reader))
            report_race(access, place, *reader, reader->is_atomic ? "atomic access" : "read");
    }
    add_reader(access, cell, place.offset);
}

static void write_cell(const emu_access *access, emu_shared_place place, emu_cell *cell, bool changes_nothing) {
    const emu_knowledge *clock = access->warp->clock;
    emu_stamp writer = cell->writer;
    bool atomic = access->stamp.is_atomic;
    if (!emu_has_seen(clock, writer) && !(atomic && writer.is_atomic)) {
        if (!changes_nothing || !is_of_threads(access->warp->cluster, writer))
            report_race(access, place, writer, "write");
        add_reader(access, cell, place.offset);
        return;
    }
    for (const emu_stamp *reader = cell->readers; reader != cell->readers + READERS; reader++)
        if (!emu_has_seen(clock, *reader) && !(atomic && reader->is_atomic))
            report_race(access, place, *reader, "read");
    *cell = (emu_cell){.writer = access->stamp};
}

void emu_expect_running(const emu_warp *warp, unsigned lane, const emu_block *block) {
    if (!block->live_warps)
        emu_fault(warp, lane, "touches the shared memory of the block of rank %u, which has exited", block->rank);
}

void emu_visit(const emu_access *access, emu_block *block) {
    emu_expect_running(access->warp, access->lane, block);
    if (access->stamp.time != EMU_IN_FLIGHT) emu_learn(block->visits, access->stamp.agent, access->stamp.time);
}

uint8_t *emu_touch_shared(const emu_access *access, emu_shared_place place, uint32_t size) {
    emu_block *block = place.block;
    const emu_launch *launch = block->cluster->launch;
    if (place.offset < EMU_RESERVED_SHARED || place.offset + size > launch->shared_end)
        shared_fault(access, place,
                     fw_format(launch->arena, "is outside the launch's shared memory, which is %#x to %#x",
                               EMU_RESERVED_SHARED, launch->shared_end));
    if (block != access->warp->block) emu_visit(access, block);

    uint8_t *bytes = block->shared + place.offset;
    uint32_t grain = refine(block, place.offset / EMU_CHUNK, size);
    bool writes = access->kind == EMU_WRITE;
    bool changes_nothing = access->incoming && memcmp(bytes, access->incoming, size) == 0;
    for (uint32_t end = place.offset + size; place.offset < end; place.offset += grain) {
        if (writes)
            write_cell(access, place, cell_at(block, place.offset), changes_nothing);
        else
            read_cell(access, place, cell_at(block, place.offset));
    }
    if (writes && size == EMU_CHUNK && !changes_nothing) block->grains[place.offset / EMU_CHUNK - 1] = EMU_CHUNK;
    return bytes;
}
