/* Loads, stores and atomics. */
#include "runtime/emulator/instructions/set.h"
#include "runtime/emulator/memory.h"

enum { WIDEST_ACCESS = 32 };

static emu_space first_space(const emu_warp *warp, unsigned address_operand, emu_mask lanes) {
    return emu_space_of(warp->instruction->form.spaces[0], emu_value(warp, address_operand, emu_first_lane(lanes)));
}

static bool synchronises(const emu_form *form, emu_space space) {
    return form->flags & EMU_STRONG && (space == EMU_SHARED || space == EMU_SHARED_CLUSTER);
}

/* Lanes that look at the same address again are spinning, so they rest until something happens. */
static void poll(emu_warp *warp, emu_mask lanes, uint64_t address) {
    uint64_t *polled = &warp->polled[warp->next % FW_COUNT(warp->polled)];
    if (*polled == address)
        emu_park(warp, lanes,
                 (emu_wait){.counter = &warp->cluster->launch->progress, .cause = "memory to change", .polls = true});
    *polled = address;
}

static void load(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_form form = instruction->form;
    uint32_t size = form.bits / 8;
    uint64_t first_address = emu_value(warp, 1, emu_first_lane(lanes));
    emu_space space = first_space(warp, 1, lanes);
    emu_access access = emu_thread_access(warp, EMU_READ);
    access.stamp.is_atomic = (form.flags & EMU_STRONG) != 0;
    const uint8_t *memory[EMU_LANES];
    EMU_EACH_LANE (lane, lanes) {
        uint64_t address = emu_value(warp, 1, lane);
        bool repeats = lane != emu_first_lane(lanes) && address == first_address && space != EMU_LOCAL;
        access.lane = lane;
        memory[lane] =
            repeats ? memory[emu_first_lane(lanes)] : emu_touch(&access, form.spaces[0], address, size * form.count);
    }
    for (unsigned i = 0; i < form.count; i++) {
        uint64_t *result = emu_destination(warp, emu_element(&instruction->operands[0], i));
        EMU_EACH_LANE (lane, lanes)
            result[lane] = emu_extend(emu_read_bytes(memory[lane] + (size_t)i * size, size), form.bits, form.is_signed);
    }
    if (synchronises(&form, space)) emu_acquire(warp, warp->cluster->flags);
    if (form.flags & EMU_STRONG && space != EMU_LOCAL) poll(warp, lanes, first_address);
}

uint32_t emu_gather_stored_bytes(const emu_warp *warp, unsigned lane, uint8_t *bytes) {
    const emu_instruction *instruction = warp->instruction;
    uint32_t size = instruction->form.bits / 8;
    for (unsigned i = 0; i < instruction->form.count; i++)
        emu_write_bytes(bytes + (size_t)i * size, emu_source(warp, emu_element(&instruction->operands[1], i))[lane],
                        size);
    return size * instruction->form.count;
}

static void store(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_form *form = &instruction->form;
    uint8_t bytes[WIDEST_ACCESS];
    emu_access access = emu_thread_access(warp, EMU_WRITE);
    access.stamp.is_atomic = (form->flags & EMU_STRONG) != 0;
    access.incoming = bytes;
    EMU_EACH_LANE (lane, lanes) {
        uint32_t size = emu_gather_stored_bytes(warp, lane, bytes);
        access.lane = lane;
        memcpy(emu_touch(&access, form->spaces[0], emu_value(warp, 0, lane), size), bytes, size);
    }
    emu_space space = first_space(warp, 0, lanes);
    if (synchronises(form, space)) emu_release(warp, warp->cluster->flags);
    if (space != EMU_LOCAL) warp->cluster->launch->progress++;
}

static const char *check_list(const emu_form *form, const emu_operand *list) {
    if (form->count * form->bits / 8 > WIDEST_ACCESS) return "the access is too wide";
    return emu_element_count(list) == form->count ? NULL : "wrong list length";
}

static const char *check_load(const emu_instruction *instruction) {
    return check_list(&instruction->form, &instruction->operands[0]);
}

const char *emu_check_store(const emu_instruction *instruction) {
    return check_list(&instruction->form, &instruction->operands[1]);
}

static uint64_t flush_single(uint64_t bits) { return emu_f32_bits((float)emu_flush(emu_f32(bits), EMU_F32)); }

static uint64_t updated(const emu_form *form, emu_space space, uint64_t old, uint64_t operand, uint64_t replacement) {
    if (form->operation == EMU_COMPARE_AND_SWAP) return old == emu_unsigned(operand, form->bits) ? replacement : old;
    if (form->types[0] == EMU_F32 && space == EMU_GLOBAL)
        return flush_single(emu_combine(form->operation, EMU_F32, flush_single(old), flush_single(operand)));
    return emu_combine(form->operation, form->types[0], old, operand);
}

/* atom, and red, which lacks the first operand. */
static void update(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_form *form = &instruction->form;
    unsigned address_operand = instruction->writes;
    uint32_t size = form->bits / 8;
    uint64_t first_address = emu_value(warp, address_operand, emu_first_lane(lanes));
    emu_space space = first_space(warp, address_operand, lanes);
    if (synchronises(form, space)) emu_acquire(warp, warp->cluster->flags);
    emu_access access = emu_thread_access(warp, EMU_UPDATE);
    access.stamp.is_atomic = true;
    bool changed = false;
    EMU_EACH_LANE (lane, lanes) {
        access.lane = lane;
        uint8_t *memory =
            emu_touch(&access, form->spaces[0], emu_value(warp, address_operand, lane), size * form->count);
        for (unsigned i = 0; i < form->count; i++, memory += size) {
            uint64_t old = emu_read_bytes(memory, size);
            uint64_t operand = emu_source(warp, emu_element(&instruction->operands[address_operand + 1], i))[lane];
            emu_write_bytes(memory, updated(form, space, old, operand, emu_value(warp, 3, lane)), size);
            changed |= emu_read_bytes(memory, size) != old;
            if (instruction->writes) emu_destination(warp, emu_element(&instruction->operands[0], i))[lane] = old;
        }
    }
    if (changed && synchronises(form, space)) emu_release(warp, warp->cluster->flags);
    if (changed) warp->cluster->launch->progress++;
    if (!changed && instruction->writes) poll(warp, lanes, first_address);
}

static const char *check_update(const emu_instruction *instruction) {
    if (!instruction->form.operation) return "needs an operation";
    const char *error = instruction->writes ? check_load(instruction) : NULL;
    return error ? error : check_list(&instruction->form, &instruction->operands[instruction->writes + 1]);
}

#define HINTS " L1::* L2::* "
#define ACCESS                                                                                                         \
    EMU_SCALARS "global" EMU_ANY_SHARED "param param::func local b8 u8 s8 v2 v4 weak volatile" EMU_ORDERS HINTS
#define LOAD ACCESS "const param::entry nc ca cg cs lu cv"
#define STORE ACCESS "wb cg cs wt"
#define UPDATE                                                                                                         \
    EMU_SCALARS "global" EMU_ANY_SHARED EMU_ORDERS "add min max and or xor inc dec noftz f16 f16x2 L2::cache_hint"
#define NEWER_UPDATE UPDATE " bf16 bf16x2 v2 v4 v8"

const emu_definition emu_load_store_instructions[] = {
    {"ld", "Da?s", LOAD, load, 0, 0, check_load},
    {"ld", "Da?s", LOAD " v8", load, 100, 0, check_load},
    {"ldu", "Da", LOAD, load, 0, 0, check_load},
    {"st", "aS?s", STORE, store, 0, 0, emu_check_store},
    {"st", "aS?s", STORE " v8", store, 100, 0, emu_check_store},
    {"atom", "DaS?ss", UPDATE " exch cas", update, 0, 0, check_update},
    {"atom", "DaS?s", NEWER_UPDATE, update, 90, 0, check_update},
    {"red", "aS?s", UPDATE, update, 0, 0, check_update},
    {"red", "aS?s", NEWER_UPDATE, update, 90, 0, check_update},
    {"prefetch", "a", "global local L1 L2 L2::*", emu_do_nothing},
    {"prefetch", "a", "const param tensormap", emu_do_nothing, 90},
    {"prefetchu.L1", "a", "", emu_do_nothing},
    {"createpolicy.fractional", "d?s", "b64 L2::*", emu_do_nothing},
    {0},
};
