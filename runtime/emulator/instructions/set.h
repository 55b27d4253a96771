/* The instruction set: one table for each family, each ending in a zeroed row. To add an instruction, write its handler
 * and give it a row. */
#ifndef FW_RUNTIME_EMULATOR_INSTRUCTIONS_SET_H
#define FW_RUNTIME_EMULATOR_INSTRUCTIONS_SET_H

#include "runtime/emulator/machine.h"
#include "runtime/emulator/number.h"

extern const emu_definition emu_integer_instructions[], emu_float_instructions[], emu_move_instructions[],
    emu_control_instructions[], emu_load_store_instructions[], emu_warp_instructions[], emu_barrier_instructions[],
    emu_mbarrier_instructions[], emu_copy_instructions[], emu_mma_instructions[], emu_wgmma_instructions[];

/* Runs of words that rows share. */
#define EMU_INTEGERS " u16 u32 u64 s16 s32 s64 "
#define EMU_BITS " b16 b32 b64 "
#define EMU_SCALARS EMU_INTEGERS EMU_BITS "f32 f64 "
#define EMU_HALVES " f16 f16x2 bf16 bf16x2 "
#define EMU_ROUNDINGS " rn rz rm rp "
#define EMU_SCOPES " cta cluster gpu sys "
#define EMU_ORDERS " relaxed acquire release acq_rel " EMU_SCOPES
#define EMU_OWN_SHARED " shared shared::cta "
#define EMU_ANY_SHARED EMU_OWN_SHARED "shared::cluster "

/* One lane's view of an instruction whose result depends only on that lane's operands. */
typedef struct {
    const emu_form *form;
    uint64_t a, b, c, d;
} emu_lane;

__attribute__((always_inline)) static inline void emu_map_lanes(emu_warp *warp, const emu_instruction *instruction,
                                                                emu_mask lanes, uint64_t (*compute)(emu_lane)) {
    const emu_operand *operands = instruction->operands;
    uint64_t *result = emu_destination(warp, &operands[0]);
    const uint64_t *a = emu_source(warp, &operands[1]), *b = emu_source(warp, &operands[2]);
    const uint64_t *c = emu_source(warp, &operands[3]), *d = emu_source(warp, &operands[4]);
    const emu_form *form = &instruction->form;
    if (lanes != EMU_ALL_LANES) {
        EMU_EACH_LANE (lane, lanes) result[lane] = compute((emu_lane){form, a[lane], b[lane], c[lane], d[lane]});
        return;
    }
    emu_row results; /* apart from the operands, so that the loop can be vectorised */
    for (int lane = 0; lane < EMU_LANES; lane++)
        results[lane] = compute((emu_lane){form, a[lane], b[lane], c[lane], d[lane]});
    memcpy(result, results, sizeof results);
}

/* Defines the handler `name` from the block that follows, which returns one lane's result and sees it as `lane`. */
#define EMU_LANEWISE(name, lane)                                                                                       \
    __attribute__((always_inline)) static inline uint64_t name##_lane(emu_lane lane);                                  \
    static void name(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {                             \
        emu_map_lanes(warp, instruction, lanes, name##_lane);                                                          \
    }                                                                                                                  \
    static inline uint64_t name##_lane(emu_lane lane)

/* The lanes whose low 32 bits equal those of the first. */
static inline emu_mask emu_lanes_like_first(const uint64_t *values, emu_mask lanes) {
    emu_mask alike = 0;
    EMU_EACH_LANE (lane, lanes)
        alike |= (emu_mask)((uint32_t)values[lane] == (uint32_t)values[emu_first_lane(lanes)]) << lane;
    return alike;
}

/* For st and st.async: the bytes of the second operand, and their number. */
uint32_t emu_gather_stored_bytes(const emu_warp *warp, unsigned lane, uint8_t *bytes);
const char *emu_check_store(const emu_instruction *instruction);

/* For hints, and for fences that only order what the emulator never reorders. */
void emu_do_nothing(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes);

#endif
