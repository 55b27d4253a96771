/* Warpgroup matrix products. Each warp computes its 16 rows when it issues the instruction. Until a wait covers it, its
 * registers and the shared memory that it read are guarded, so that no program can tell that it is already done. */
#include "runtime/emulator/instructions/tile.h"
#include "runtime/emulator/memory.h"

#include <inttypes.h>

enum { ROW_BYTES = 32, CORE_ROWS = 8, LARGEST_WIDTH = 256 };
enum { RESULTS, A, B, KEEPS_SUM, SCALE_A, SCALE_B, FIRST_TRANSPOSE };

/* An operand in shared memory, as its descriptor tells. */
typedef struct {
    uint32_t start, leading_offset, stride_offset, swizzle_width;
    emu_type type;
    bool is_mn_major;
} shared_matrix;

static shared_matrix read_descriptor(const emu_warp *warp, unsigned operand, unsigned transpose_operand) {
    static const uint32_t widths[] = {EMU_CHUNK, 128, 64, 32};
    const emu_instruction *instruction = warp->instruction;
    const uint64_t fields = UINT64_C(0xC0003FFF3FFF3FFF), descriptor = emu_value(warp, operand, 0);
    for (unsigned lane = 1; lane < EMU_LANES; lane++)
        if (emu_value(warp, operand, lane) != descriptor) emu_fault(warp, lane, "the descriptor differs between lanes");
    if (descriptor & ~fields)
        emu_fault(warp, 0, "the descriptor %#" PRIx64 " has a base offset or a reserved bit set", descriptor);
    return (shared_matrix){(uint32_t)(descriptor & 0xFFFF) << 4,
                           (uint32_t)(descriptor >> 16 & 0xFFFF) << 4,
                           (uint32_t)(descriptor >> 32 & 0xFFFF) << 4,
                           widths[descriptor >> 62],
                           instruction->form.types[operand],
                           transpose_operand < instruction->operand_count && emu_value(warp, transpose_operand, 0)};
}

/* The chunk that starts at this row of M or N and this byte of K. */
static uint32_t k_major_chunk(const shared_matrix *matrix, uint32_t row, uint32_t byte) {
    uint32_t width = matrix->swizzle_width;
    uint32_t along = width == EMU_CHUNK ? byte / EMU_CHUNK * matrix->leading_offset : byte;
    return matrix->start + row / CORE_ROWS * matrix->stride_offset + row % CORE_ROWS * width + along;
}

/* The chunk that starts at this byte of M or N and this index of K. */
static uint32_t mn_major_chunk(const shared_matrix *matrix, uint32_t byte, uint32_t k) {
    uint32_t width = matrix->swizzle_width;
    uint32_t across = width == EMU_CHUNK ? matrix->stride_offset : matrix->leading_offset;
    uint32_t down = width == EMU_CHUNK ? matrix->leading_offset : matrix->stride_offset;
    return matrix->start + byte / width * across + byte % width + k / CORE_ROWS * down + k % CORE_ROWS * width;
}

static const uint8_t *read_chunk(const emu_access *access, const shared_matrix *matrix, uint32_t offset) {
    return emu_touch_shared(access, (emu_shared_place){access->warp->block, emu_swizzle(offset, matrix->swizzle_width)},
                            EMU_CHUNK);
}

/* Reads eight rows of M or N, from `first` on, into out[k * pitch + row]. */
static void read_rows(const emu_access *access, const shared_matrix *matrix, uint32_t first, float *out, size_t pitch) {
    uint32_t size = emu_types[matrix->type].bits / 8, per_chunk = EMU_CHUNK / size;
    if (matrix->is_mn_major) {
        for (uint32_t k = 0; k < ROW_BYTES / size; k++)
            emu_unpack(read_chunk(access, matrix, mn_major_chunk(matrix, first * size, k)), matrix->type, CORE_ROWS,
                       out + k * pitch, 1);
        return;
    }
    for (uint32_t row = 0; row < CORE_ROWS; row++)
        for (uint32_t chunk = 0; chunk < ROW_BYTES / EMU_CHUNK; chunk++)
            emu_unpack(read_chunk(access, matrix, k_major_chunk(matrix, first + row, chunk * EMU_CHUNK)), matrix->type,
                       per_chunk, out + chunk * pitch * per_chunk + row, pitch);
}

static void read_a(const emu_access *access, emu_tile *tile) {
    const emu_warp *warp = access->warp;
    const emu_instruction *instruction = warp->instruction;
    if (instruction->operands[A].count) {
        emu_read_a_fragment(warp, &instruction->operands[A], instruction->form.types[A], tile);
    } else {
        shared_matrix a = read_descriptor(warp, A, FIRST_TRANSPOSE);
        for (uint32_t row = 0; row < EMU_TILE_ROWS; row += CORE_ROWS)
            read_rows(access, &a, warp->index % EMU_WARPGROUP_WARPS * EMU_TILE_ROWS + row, &tile->a[0][row],
                      EMU_TILE_ROWS);
    }
    if (instruction->operand_count <= SCALE_A || emu_value(warp, SCALE_A, 0) == emu_value(warp, SCALE_B, 0)) return;
    for (uint32_t k = 0; k < instruction->form.k; k++)
        for (uint32_t row = 0; row < EMU_TILE_ROWS; row++) tile->a[k][row] = -tile->a[k][row];
}

static void claim_registers(emu_warp *warp, const emu_operand *list, bool accumulates) {
    for (const emu_operand *operand = list->elements; operand && operand != list->elements + list->count; operand++) {
        if (operand->constant) continue;
        emu_register_use *use = &warp->register_uses[operand->row];
        if (use->needs_fence > warp->wgmma_fences)
            emu_fault(warp, 0, "%s register was written after the last wgmma.fence",
                      accumulates ? "an accumulator" : "an A");
        if (!accumulates && use->accumulated_by > warp->wgmmas_done)
            emu_fault(warp, 0, "an A register is the accumulator of a wgmma in flight");
        *(accumulates ? &use->accumulated_by : &use->read_by) = warp->wgmmas.issued;
    }
}

static emu_warp *warpgroup_of(emu_warp *warp) {
    uint32_t first = warp->index / EMU_WARPGROUP_WARPS * EMU_WARPGROUP_WARPS;
    if (first + EMU_WARPGROUP_WARPS > warp->cluster->launch->block_warps)
        emu_fault(warp, 0, "the warpgroup is not whole");
    return &warp->block->warps[first];
}

static void multiply(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    const emu_form *form = &instruction->form;
    const emu_operand *operands = instruction->operands;
    if (!warp->wgmma_fences) emu_fault(warp, 0, "no wgmma.fence comes before the first wgmma");
    uint32_t time = emu_queue_issue(&warp->wgmmas, lanes);
    warp->wgmma_issue_times[time % EMU_TRACKED_WGMMAS] = warp->clock[warp->agent].seen++;
    claim_registers(warp, &operands[A], false);
    claim_registers(warp, &operands[RESULTS], true);

    emu_access access = emu_access_by(warp, EMU_PROXY_READ, warp->wgmmas.agent, time);
    emu_tile tile;
    read_a(&access, &tile);
    shared_matrix b = read_descriptor(warp, B, FIRST_TRANSPOSE + !operands[A].count);
    bool keeps_sum = emu_truth(warp, &operands[KEEPS_SUM]) & 1;
    const emu_operand *sums = operands[RESULTS].elements;
    for (uint32_t column = 0; column < form->n;
         column += EMU_TILE_COLUMNS, sums += emu_tile_registers(form->types[0])) {
        read_rows(&access, &b, column, tile.b[0], EMU_TILE_COLUMNS);
        emu_multiply_tile(warp, form, &tile, sums, keeps_sum ? sums : NULL);
    }
}

static const char *check_multiply(const emu_instruction *instruction) {
    const emu_form *form = &instruction->form;
    const emu_operand *operands = instruction->operands;
    if (!emu_is_product_form(form)) return "the types do not go together";
    unsigned bits = emu_types[form->types[A]].bits;
    bool is_integer = form->types[0] == EMU_S32;
    if (form->m != 64 || form->k * bits != ROW_BYTES * 8 || !form->n || form->n > LARGEST_WIDTH ||
        form->n % (is_integer && form->n > 24 ? 16 : 8))
        return "the shape does not go with the types";
    if (operands[RESULTS].count != form->n / EMU_TILE_COLUMNS * emu_tile_registers(form->types[0]) ||
        (operands[A].count && operands[A].count != 4))
        return "wrong list length";
    unsigned transposes = bits == 16 ? 1U + !operands[A].count : 0;
    unsigned count = is_integer ? SCALE_A : FIRST_TRANSPOSE + transposes;
    return instruction->operand_count == count ? NULL : "wrong number of operands";
}

static void fence(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction, (void)lanes;
    warp->wgmma_fences++;
}

static void commit(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    emu_queue_commit(&warp->wgmmas, lanes);
}

/* A product is done for all four warps or for none: kernels let one warp release a stage for the whole warpgroup. */
static void await(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    uint32_t time = emu_queue_awaited(&warp->wgmmas, lanes, *instruction->operands[0].constant);
    if (time <= warp->wgmmas_done) return;
    const emu_warp *group = warpgroup_of(warp);
    for (const emu_warp *peer = group; peer != group + EMU_WARPGROUP_WARPS; peer++) {
        if (peer->wgmmas.issued < time) {
            emu_retry(warp, lanes,
                      (emu_wait){.counter = &peer->wgmmas.issued, .cause = "its warpgroup to issue the wgmma"});
            return;
        }
        emu_learn(warp->clock, peer->agent, peer->wgmma_issue_times[time % EMU_TRACKED_WGMMAS]);
    }
    warp->wgmmas_done = time;
    emu_learn(warp->clock, warp->wgmmas.agent, time);
}

/* LLVM copies registers around the operands of inline assembly and ptxas merges the copies again, so a copy stands
 * where its source does. */
static void track_copy(emu_warp *warp, const emu_operand *to, const emu_operand *from) {
    emu_register_use merged = {0};
    for (unsigned i = 0; i < emu_element_count(from); i++) {
        if (emu_element(from, i)->constant) continue;
        const emu_register_use *use = &warp->register_uses[emu_element(from, i)->row];
        if (merged.accumulated_by < use->accumulated_by) merged.accumulated_by = use->accumulated_by;
        if (merged.needs_fence < use->needs_fence) merged.needs_fence = use->needs_fence;
    }
    for (unsigned i = 0; i < emu_element_count(to); i++) warp->register_uses[emu_element(to, i)->row] = merged;
}

static void expect_settled(const emu_warp *warp, const emu_operand *list, bool writes, unsigned lane) {
    for (unsigned i = 0; i < emu_element_count(list); i++) {
        if (emu_element(list, i)->constant) continue;
        const emu_register_use *use = &warp->register_uses[emu_element(list, i)->row];
        if (use->accumulated_by > warp->wgmmas_done)
            emu_fault(warp, lane, "%s the accumulator of a wgmma in flight: no wgmma.wait_group covers it",
                      writes ? "writes" : "reads");
        if (writes && use->read_by > warp->wgmmas_done)
            emu_fault(warp, lane, "writes an A register of a wgmma in flight: no wgmma.wait_group covers it");
    }
}

void emu_track_registers(emu_warp *warp, const emu_instruction *instruction, unsigned lane) {
    const emu_operand *operands = instruction->operands;
    if (instruction->traits & EMU_COPIES) {
        track_copy(warp, &operands[0], &operands[1]);
        return;
    }
    for (unsigned i = instruction->operand_count; warp->wgmmas_done < warp->wgmmas.issued && i-- > 0;)
        expect_settled(warp, &operands[i], instruction->writes && !i, lane);
    for (unsigned i = 0; instruction->writes && i < emu_element_count(&operands[0]); i++)
        warp->register_uses[emu_element(&operands[0], i)->row].needs_fence = warp->wgmma_fences + 1;
}

#define PRODUCT "sync aligned m64n* satfinite f16 bf16 tf32 f32 e4m3 e5m2 s8 u8 s32"
#define TRAITS (EMU_FULL_WARP | EMU_WARPGROUP)

const emu_definition emu_wgmma_instructions[] = {
    {"wgmma.mma_async", "DSss?cccc", PRODUCT, multiply, 90, TRAITS, check_multiply},
    {"wgmma.fence.sync.aligned", "", "", fence, 90, TRAITS},
    {"wgmma.commit_group.sync.aligned", "", "", commit, 90, TRAITS},
    {"wgmma.wait_group.sync.aligned", "c", "", await, 90, TRAITS},
    {0},
};
