/* mbarriers, and the landing of the asynchronous work that signals them. Their state is kept beside shared memory. */
#include "runtime/emulator/instructions/set.h"
#include "runtime/emulator/memory.h"

enum { MBARRIER_SIZE = 8, LARGEST_COUNT = (1 << 20) - 1 };

static emu_mbarrier *mbarrier_at(emu_shared_place place) {
    for (uint32_t i = 0; i < place.block->mbarrier_count; i++)
        if (place.block->mbarriers[i].offset == place.offset) return &place.block->mbarriers[i];
    return NULL;
}

emu_mbarrier *emu_find_mbarrier(emu_warp *warp, unsigned lane, emu_shared_place place) {
    emu_expect_running(warp, lane, place.block);
    emu_mbarrier *mbarrier = mbarrier_at(place);
    if (!mbarrier || !mbarrier->expected) emu_fault(warp, lane, "no mbarrier is initialised at %#x", place.offset);
    emu_stamp write = *emu_last_write(place);
    if (write.time != mbarrier->initialised.time || write.agent != mbarrier->initialised.agent)
        emu_fault(warp, lane, "the mbarrier at %#x was overwritten by %s", place.offset,
                  emu_describe_stamp(warp->cluster, write));
    if (!emu_has_seen(warp->clock, write))
        emu_fault(warp, lane,
                  "use of the mbarrier at %#x races with its initialisation by %s: no barrier lies between them",
                  place.offset, emu_describe_stamp(warp->cluster, write));
    return mbarrier;
}

static emu_shared_place named_place(const emu_warp *warp, unsigned operand, unsigned lane) {
    return emu_find_shared(warp, lane, warp->instruction->form.spaces[0], emu_value(warp, operand, lane));
}

static emu_mbarrier *add_mbarrier(const emu_warp *warp, unsigned lane, emu_shared_place place) {
    if (place.block->mbarrier_count == EMU_BLOCK_MBARRIERS)
        emu_fault(warp, lane, "more than %d mbarriers in a block are not emulated", EMU_BLOCK_MBARRIERS);
    emu_mbarrier *mbarrier = &place.block->mbarriers[place.block->mbarrier_count++];
    if (!mbarrier->gathering) {
        mbarrier->gathering = emu_clock_new(warp->cluster);
        mbarrier->released = emu_clock_new(warp->cluster);
    }
    mbarrier->offset = place.offset;
    mbarrier->agent = warp->cluster->agent_count++;
    mbarrier->finished = 0;
    return mbarrier;
}

static void initialise(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    emu_access access = emu_thread_access(warp, EMU_WRITE);
    EMU_EACH_LANE (lane, lanes) {
        uint32_t count = (uint32_t)emu_value(warp, 1, lane);
        if (!count || count > LARGEST_COUNT) emu_fault(warp, lane, "an mbarrier cannot expect %u arrivals", count);
        emu_shared_place place = named_place(warp, 0, lane);
        access.lane = lane;
        emu_touch(&access, instruction->form.spaces[0], emu_value(warp, 0, lane), MBARRIER_SIZE);
        emu_mbarrier *mbarrier = mbarrier_at(place);
        if (!mbarrier) mbarrier = add_mbarrier(warp, lane, place);
        mbarrier->expected = mbarrier->pending = count;
        mbarrier->phase = 0;
        mbarrier->bytes = 0;
        mbarrier->initialised = access.stamp;
    }
    warp->clock[warp->agent].seen++; /* so that no later write has the same stamp */
}

static void invalidate(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    EMU_EACH_LANE (lane, lanes) emu_find_mbarrier(warp, lane, named_place(warp, 0, lane))->expected = 0;
}

/* Adds to the bytes that the phase expects, then counts the arrivals. */
static void advance(const emu_warp *warp, unsigned lane, emu_mbarrier *mbarrier, uint32_t arrivals, int64_t bytes) {
    emu_cluster *cluster = warp->cluster;
    cluster->launch->progress++;
    mbarrier->bytes += bytes;
    if (mbarrier->bytes > LARGEST_COUNT || mbarrier->bytes < -LARGEST_COUNT)
        emu_fault(warp, lane, "the byte count of the mbarrier at %#x overflows", mbarrier->offset);
    if (arrivals > mbarrier->pending)
        emu_fault(warp, lane, "too many arrivals at the mbarrier at %#x: its phase %u expects %u and lacks %lld bytes",
                  mbarrier->offset, mbarrier->phase, mbarrier->expected, (long long)mbarrier->bytes);
    mbarrier->pending -= arrivals;
    if (mbarrier->pending || mbarrier->bytes) return;
    mbarrier->pending = mbarrier->expected;
    mbarrier->phase++;
    emu_learn(mbarrier->gathering, mbarrier->agent, ++mbarrier->finished);
    memcpy(mbarrier->released, mbarrier->gathering, cluster->agent_count * sizeof *mbarrier->released);
}

/* The lanes that name the same mbarrier as the first of them. */
static emu_mask sharing_first_mbarrier(const emu_warp *warp, unsigned operand, emu_mask lanes) {
    return emu_lanes_like_first(emu_source(warp, &warp->instruction->operands[operand]), lanes);
}

static void arrive_with(emu_warp *warp, emu_mask lanes, bool expects_bytes) {
    const emu_instruction *instruction = warp->instruction;
    for (emu_mask alike = 0; lanes; lanes &= ~alike) {
        alike = sharing_first_mbarrier(warp, 1, lanes);
        emu_shared_place place = named_place(warp, 1, emu_first_lane(alike));
        emu_mbarrier *mbarrier = emu_find_mbarrier(warp, emu_first_lane(alike), place);
        emu_learn(place.block->visits, warp->agent, warp->clock[warp->agent].seen);
        emu_release(warp, mbarrier->gathering);
        EMU_EACH_LANE (lane, alike) {
            uint32_t amount = (uint32_t)emu_value(warp, 2, lane);
            bool counts = !expects_bytes && instruction->operand_count > 2;
            emu_destination(warp, &instruction->operands[0])[lane] = mbarrier->phase;
            advance(warp, lane, mbarrier, counts ? amount : 1, expects_bytes ? amount : 0);
        }
    }
}

static void arrive(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    arrive_with(warp, lanes, false);
}

static void arrive_and_expect(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    arrive_with(warp, lanes, true);
}

static void expect_bytes(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    EMU_EACH_LANE (lane, lanes)
        advance(warp, lane, emu_find_mbarrier(warp, lane, named_place(warp, 0, lane)), 0,
                (uint32_t)emu_value(warp, 1, lane));
}

static void arrive_after_copies(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    for (emu_mask alike = 0; lanes; lanes &= ~alike) {
        alike = sharing_first_mbarrier(warp, 0, lanes);
        unsigned first = emu_first_lane(alike);
        emu_event event = {.block = warp->block,
                           .mbarrier = emu_find_mbarrier(warp, first, named_place(warp, 0, first)),
                           .arrivals = (uint32_t)__builtin_popcount(alike)};
        EMU_EACH_LANE (lane, alike)
            if (event.copies_done < warp->copies.last_issued[lane]) event.copies_done = warp->copies.last_issued[lane];
        if (!(instruction->form.flags & EMU_NO_INCREMENT)) event.mbarrier->pending += event.arrivals;
        emu_release(warp, event.mbarrier->gathering);
        emu_schedule(warp, first, event);
    }
}

/* Whoever sees the current phase finish may now touch the copied bytes. */
static void land_bytes(const emu_event *event) {
    emu_access access = emu_access_by(event->warp, EMU_WRITE, event->mbarrier->agent, event->mbarrier->finished + 1);
    access.lane = event->lane;
    emu_visit(&access, event->block);
    for (uint32_t done = 0; done < event->size;) {
        emu_shared_place place = {event->block, emu_swizzle(event->offset + done, event->swizzle_width)};
        emu_last_write(place)->time = access.stamp.time;
        done += event->block->grains[place.offset / EMU_CHUNK];
    }
}

void emu_land(emu_event event) {
    emu_warp *warp = event.warp;
    warp->instruction = event.instruction; /* for reports */
    if (event.size) land_bytes(&event);
    emu_learn(event.mbarrier->gathering, warp->copies.agent, event.copies_done);
    for (uint32_t i = 0; i < event.arrivals; i++) advance(warp, event.lane, event.mbarrier, 1, 0);
    if (event.size) advance(warp, event.lane, event.mbarrier, 0, -(int64_t)event.size);
}

/* A state, as an arrival returns it, is the number of its phase, so it can be tested as a parity is. */
static void test(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    for (emu_mask alike = 0; lanes; lanes &= ~alike) {
        alike = sharing_first_mbarrier(warp, 1, lanes);
        unsigned first = emu_first_lane(alike);
        emu_shared_place place = named_place(warp, 1, first);
        if (place.block != warp->block) emu_fault(warp, first, "cannot wait on another block's mbarrier");
        const emu_mbarrier *mbarrier = emu_find_mbarrier(warp, first, place);
        emu_mask waiting = 0;
        EMU_EACH_LANE (lane, alike) {
            bool passed = (emu_value(warp, 2, lane) ^ mbarrier->phase) & 1;
            emu_destination(warp, &instruction->operands[0])[lane] = passed;
            waiting |= (emu_mask)!passed << lane;
        }
        if (waiting != alike && mbarrier->phase) emu_acquire(warp, mbarrier->released);
        if (waiting)
            emu_park(warp, waiting,
                     (emu_wait){
                         .counter = &mbarrier->finished, .cause = "the mbarrier", .mbarrier = mbarrier, .polls = true});
    }
}

#define OWN " b64" EMU_OWN_SHARED
#define ANY " b64" EMU_ANY_SHARED "release relaxed cta cluster"

const emu_definition emu_mbarrier_instructions[] = {
    {"mbarrier.init", "as", OWN, initialise},
    {"mbarrier.inval", "a", OWN, invalidate},
    {"mbarrier.arrive", "da?s", ANY " noComplete", arrive},
    {"mbarrier.arrive", "das", ANY " expect_tx", arrive_and_expect, 90},
    {"mbarrier.expect_tx", "as", ANY, expect_bytes, 90},
    {"mbarrier.test_wait", "das", OWN "parity acquire relaxed cta cluster", test},
    {"mbarrier.try_wait", "das?s", OWN "parity acquire relaxed cta cluster", test, 90},
    {"cp.async.mbarrier.arrive", "a", OWN "noinc", arrive_after_copies},
    {0},
};
