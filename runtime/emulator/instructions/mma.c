/* One warp's matrix instructions: mma, and the loads and stores of 8x8 matrices of 16-bit elements. */
#include "runtime/emulator/instructions/tile.h"
#include "runtime/emulator/memory.h"

enum { SIDE = 8 };

typedef uint16_t matrix[SIDE][SIDE];

static void multiply_and_add(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)lanes;
    const emu_form *form = &instruction->form;
    const emu_operand *operands = instruction->operands;
    emu_tile tile;
    emu_read_a_fragment(warp, &operands[1], form->types[1], &tile);
    unsigned run = 32 / emu_types[form->types[2]].bits;
    for (unsigned i = 0; i < emu_element_count(&operands[2]); i++) {
        const uint64_t *values = emu_source(warp, emu_element(&operands[2], i));
        for (unsigned lane = 0; lane < EMU_LANES; lane++)
            emu_unpack(&values[lane], form->types[2], run, &tile.b[(size_t)(i * 4 + lane % 4) * run][lane / 4],
                       EMU_TILE_COLUMNS);
    }
    emu_multiply_tile(warp, form, &tile, operands[0].elements, operands[3].elements);
}

static const char *check_multiply(const emu_instruction *instruction) {
    const emu_form *form = &instruction->form;
    const emu_operand *operands = instruction->operands;
    if (!emu_is_product_form(form) || form->types[3] != form->types[0]) return "the types do not go together";
    unsigned row_bits = form->k * emu_types[form->types[1]].bits, sums = emu_tile_registers(form->types[0]);
    if (row_bits != 128 && row_bits != 256) return "the shape does not go with the types";
    bool fits = operands[0].count == sums && operands[1].count == row_bits / 64 &&
                operands[2].count == row_bits / 128 && operands[3].count == sums;
    return fits ? NULL : "wrong list length";
}

/* Element `half` of the register that the lane holds. */
static uint16_t *held(matrix rows, const emu_form *form, unsigned lane, unsigned half) {
    unsigned along = lane % 4 * 2 + half, across = lane / 4;
    return form->flags & EMU_TRANSPOSED ? &rows[along][across] : &rows[across][along];
}

static void hand_out(matrix rows, const emu_form *form, uint64_t *values) {
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        values[lane] = *held(rows, form, lane, 0) | (uint32_t)*held(rows, form, lane, 1) << 16;
}

static void collect(matrix rows, const emu_form *form, const uint64_t *values) {
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        for (unsigned half = 0; half < 2; half++) *held(rows, form, lane, half) = (uint16_t)(values[lane] >> 16 * half);
}

static uint8_t *touch_row(emu_access *access, unsigned address_operand, unsigned lane) {
    const emu_warp *warp = access->warp;
    uint64_t address = emu_value(warp, address_operand, lane);
    access->lane = lane;
    emu_expect_aligned(warp, lane, "address", address, EMU_CHUNK);
    return emu_touch_shared(access, emu_find_shared(warp, lane, warp->instruction->form.spaces[0], address), EMU_CHUNK);
}

static void load_matrices(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)lanes;
    const emu_form *form = &instruction->form;
    emu_access access = emu_thread_access(warp, EMU_READ);
    matrix matrices[4];
    for (unsigned lane = 0; lane < form->count * SIDE; lane++)
        memcpy(matrices[lane / SIDE][lane % SIDE], touch_row(&access, 1, lane), EMU_CHUNK);
    for (unsigned i = 0; i < form->count; i++)
        hand_out(matrices[i], form, emu_destination(warp, emu_element(&instruction->operands[0], i)));
}

static void store_matrices(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)lanes;
    emu_access access = emu_thread_access(warp, EMU_WRITE);
    for (unsigned i = 0; i < instruction->form.count; i++) {
        matrix rows;
        collect(rows, &instruction->form, emu_source(warp, emu_element(&instruction->operands[1], i)));
        for (unsigned row = 0; row < SIDE; row++) {
            access.incoming = (const uint8_t *)rows[row];
            memcpy(touch_row(&access, 0, i * SIDE + row), rows[row], EMU_CHUNK);
        }
    }
}

static void transpose_matrix(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)lanes;
    matrix rows;
    collect(rows, &(emu_form){0}, emu_source(warp, &instruction->operands[1]));
    hand_out(rows, &instruction->form, emu_destination(warp, &instruction->operands[0]));
}

static const char *check_matrices(const emu_instruction *instruction) {
    const emu_operand *registers = &instruction->operands[!instruction->writes];
    return emu_element_count(registers) == instruction->form.count ? NULL : "wrong list length";
}

#define PRODUCT "m16n8k4 m16n8k8 m16n8k16 m16n8k32 row col satfinite f16 bf16 tf32 f32 e4m3 e5m2 s8 u8 s32"
#define MATRICES "sync aligned m8n8 x1 x2 x4 trans b16" EMU_OWN_SHARED

const emu_definition emu_mma_instructions[] = {
    {"mma.sync.aligned", "DSSS", PRODUCT, multiply_and_add, 0, EMU_FULL_WARP, check_multiply},
    {"ldmatrix", "Da", MATRICES, load_matrices, 0, EMU_FULL_WARP, check_matrices},
    {"stmatrix", "aS", MATRICES, store_matrices, 90, EMU_FULL_WARP, check_matrices},
    {"movmatrix.sync.aligned.m8n8", "ds", "trans b16", transpose_matrix, 0, EMU_FULL_WARP},
    {0},
};
