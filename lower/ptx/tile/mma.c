#include "lower/ptx/tile/mma.h"

#include "base/integer.h"

#include <assert.h>
#include <string.h>

enum {
    STEP_BYTES = 32, /* of K, that one tensor-core instruction takes */
    WIDEST_WGMMA = 256,
    PART_OF_WIDER = 192 /* whole boxes, and about half of what registers can hold */
};

/* NULL for a type that tensor cores do not take. */
static const char *instruction_type(fw_dtype type) {
    static const char *const names[FW_DTYPE_COUNT] = {[FW_F16] = "f16",     [FW_BF16] = "bf16", [FW_F8E4M3] = "e4m3",
                                                      [FW_F8E5M2] = "e5m2", [FW_I8] = "s8",     [FW_U8] = "u8",
                                                      [FW_F32] = "tf32"};
    return names[type];
}

fw_mma_engine fw_mma_engine_for(const fw_target *target, fw_dtype operand, bool allows_tf32) {
    if (!instruction_type(operand) || (operand == FW_F32 && !allows_tf32)) return FW_MMA_SCALAR;
    return target->has_wgmma ? FW_MMA_WARPGROUP : FW_MMA_WARP;
}

fw_dtype fw_accumulator_type(fw_dtype operand) { return fw_type_of_register(fw_register_type(operand)); }
bool fw_mma_can_transpose(fw_dtype operand) { return operand == FW_F16 || operand == FW_BF16; }

static int accumulator_count(const fw_mma *mma) { return mma->groups * mma->layout.count[FW_REGISTERS]; }

/* Where a group's register lies among the accumulators. */
static int position_of(const fw_mma *mma, int group, int r) {
    int row = 4 * mma->column_blocks;
    return (r / row * mma->groups + group) * row + r % row;
}

/* The digits of a warp's rows that lie above one block. */
static void append_row_blocks(const fw_mma *mma, fw_layout *layout, int rows) {
    fw_layout_append(layout, FW_THREADS, FW_ROW, mma->engine == FW_MMA_WARPGROUP ? PTX_WARPGROUP / PTX_WARP : 1);
    fw_layout_append(layout, FW_REGISTERS, FW_ROW, mma->row_blocks);
    fw_layout_append(layout, FW_THREADS, FW_ROW, rows / layout->shape[FW_ROW]);
}

/* Registers that each hold `run` columns, for a block of 16 rows. */
static fw_layout block_layout(int run) {
    fw_layout layout = fw_layout_new(2);
    fw_layout_append(&layout, FW_REGISTERS, FW_COLUMN, run);
    fw_layout_append(&layout, FW_THREADS, FW_COLUMN, 4);
    fw_layout_append(&layout, FW_THREADS, FW_ROW, 8);
    fw_layout_append(&layout, FW_REGISTERS, FW_ROW, 2);
    return layout;
}

static fw_mma plan(fw_mma_engine engine, const fw_dtype types[2], int warps, int warp_columns, const int tile[2],
                   int groups) {
    fw_dtype a = types[0];
    int rows = tile[FW_ROW];
    int columns = tile[FW_COLUMN];
    fw_mma mma = {engine,
                  {fw_is_float(a) ? "f32" : "s32", instruction_type(a), instruction_type(types[1]),
                   STEP_BYTES * 8 / fw_dtype_bits(a), fw_mma_can_transpose(a)},
                  .layout = block_layout(2),
                  .groups = groups,
                  .type = fw_register_type(a)};
    mma.row_blocks = rows / 16 / (warps / warp_columns);
    mma.column_blocks = columns / 8 / warp_columns;
    fw_layout_append(&mma.layout, FW_REGISTERS, FW_COLUMN, mma.column_blocks);
    append_row_blocks(&mma, &mma.layout, rows);
    fw_layout_append(&mma.layout, FW_THREADS, FW_COLUMN, warp_columns);
    return mma;
}

/* A warpgroup's warps are stacked; otherwise squarer shares read less shared memory. */
fw_mma fw_mma_plan(fw_mma_engine engine, const fw_dtype types[2], int threads, const int tile[2], int groups) {
    int rows = tile[FW_ROW];
    int columns = tile[FW_COLUMN];
    int warps = threads / PTX_WARP;
    bool is_stacked = engine == FW_MMA_WARPGROUP || (columns <= 32 && rows % (16 * warps) == 0);
    int warp_columns = is_stacked ? 1 : warps > 4 && columns > rows && columns % 64 == 0 ? 4 : 2;
    return plan(engine, types, warps, warp_columns, tile, groups);
}

fw_mma fw_mma_plan_by_rows(fw_mma_engine engine, const fw_dtype types[2], const int tile[2]) {
    return plan(engine, types, PTX_WARPGROUP / PTX_WARP, 1, tile, 1);
}

void fw_mma_start(fw_kernel *kernel, fw_mma *mma, const fw_team *team) {
    mma->team = *team;
    mma->accumulators = FW_NEW(kernel->arena, kb_variable, accumulator_count(mma));
    for (int r = 0; r < accumulator_count(mma); r++)
        mma->accumulators[r] = kb_variable_new(kernel->k, kb_undefined(kernel->k, mma->type));
}

fw_layout fw_mma_fragment_layout(const fw_mma *mma, int depth) {
    fw_layout layout = block_layout(mma->kind.depth / 8);
    fw_layout_append(&layout, FW_REGISTERS, FW_COLUMN, depth / layout.shape[FW_COLUMN]);
    append_row_blocks(mma, &layout, mma->layout.shape[FW_ROW]);
    return layout;
}

static kb_value *read_accumulators(fw_kernel *kernel, const fw_mma *mma) {
    kb_value *values = FW_NEW(kernel->arena, kb_value, accumulator_count(mma));
    for (int r = 0; r < accumulator_count(mma); r++) values[r] = kb_get(kernel->k, mma->accumulators[r]);
    return values;
}

void fw_mma_clear(fw_kernel *kernel, const fw_mma *mma, bool will_overwrite) {
    bool spares_zeros = will_overwrite && mma->engine == FW_MMA_WARPGROUP;
    kb_value initial = spares_zeros ? kb_undefined(kernel->k, mma->type) : kb_number(kernel->k, mma->type, 0);
    for (int r = 0; r < accumulator_count(mma); r++) kb_set(kernel->k, mma->accumulators[r], initial);
}

void fw_mma_assign(fw_kernel *kernel, const fw_mma *mma, const kb_value *values) {
    int each = mma->layout.count[FW_REGISTERS];
    for (int i = 0; i < accumulator_count(mma); i++)
        kb_set(kernel->k, mma->accumulators[position_of(mma, i / each, i % each)], values[i]);
}

/* The first row and column of the share of the threads from a multiple of `threads` on. */
static fw_point origin_of(fw_kernel *kernel, const fw_mma *mma, int threads) {
    fw_team first = mma->team;
    first.thread = fw_size_mul(kernel->sizes, fw_size_div(kernel->sizes, first.thread, threads), threads);
    return *fw_layout_points(kernel->arena, kernel->sizes, &mma->layout, &first, NULL);
}

static ptx_wgmma_operand describe(fw_kernel *kernel, const fw_mma_operand *operand, fw_dim first, int depth) {
    kb *k = kernel->k;
    const fw_shared_tile *tile = &operand->tile;
    int64_t constant = 0;
    fw_dim offset = operand->is_transposed ? fw_shared_offset(kernel->sizes, tile, depth, first)
                                           : fw_shared_offset(kernel->sizes, tile, first, depth);
    offset = fw_size_split(kernel->sizes, offset, &constant);
    /* In a cluster, an address also holds the block's rank. */
    kb_value address = kb_with(k, kb_and, kb_add(k, tile->base, fw_index(kernel, offset, KB_I32)), 0x3FFFF);
    int64_t between_boxes = operand->is_transposed ? tile->rows * tile->swizzle : 16;
    kb_value low = kb_with(k, kb_add, kb_with(k, kb_shift_right_unsigned, address, 4),
                           (constant >> 4) + (between_boxes >> 4 << 16));
    uint64_t swizzle_code = tile->swizzle == 128 ? 1 : tile->swizzle == 64 ? 2 : 3;
    uint64_t between_row_groups = 8 * (uint64_t)tile->swizzle;
    return (ptx_wgmma_operand){kb_with(k, kb_or, kb_zero_extend(k, low, KB_I64),
                                       (int64_t)(swizzle_code << 62 | between_row_groups >> 4 << 32)),
                               operand->is_transposed};
}

static int depth_of(const fw_mma_operand *operand) {
    return operand->is_transposed ? operand->tile.rows : operand->tile.columns;
}

/* Tensor cores would truncate an f32 to TF32, which biases every product. */
static void round_fragment(fw_kernel *kernel, const fw_mma_operand *operand, kb_value words[4]) {
    for (int i = 0; i < 4 && operand->tile.type == FW_F32; i++) words[i] = ptx_round_tf32(kernel->k, words[i]);
}

static void compute_fragment(fw_kernel *kernel, const fw_mma_operand *a, int block, int depth, kb_value words[4]) {
    a->compute(a->context, (block * depth_of(a) + depth) / 2, words);
    round_fragment(kernel, a, words);
}

static ptrdiff_t first_word_of(const fw_mma *mma, const fw_mma_operand *a, int block, int depth) {
    return (ptrdiff_t)4 * ((block * depth_of(a) + depth) / mma->kind.depth);
}

/* Fragments are computed a few steps at a time: ptxas moves no load across a fence, so each batch waits for its own. */
static void multiply_by_warpgroup(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *a,
                                  const fw_mma_operand *b, kb_value accumulates, kb_value *c) {
    kb *k = kernel->k;
    size_t count = 4 * (size_t)mma->column_blocks * (size_t)mma->groups;
    size_t part = count > WIDEST_WGMMA / 2 ? PART_OF_WIDER / 2 : count;
    fw_dim first_row = origin_of(kernel, mma, PTX_WARPGROUP).at[FW_ROW];
    int filled_depth = a->filled_depth ? a->filled_depth : depth_of(a);
    int products = (int)fw_divide_up(filled_depth, mma->kind.depth) * mma->row_blocks;
    int together = accumulator_count(mma) <= 64 ? 4 : 2;
    kb_value fragments[4 * 4];
    kb_value *held = a->fragments ? FW_COPY(kernel->arena, kb_value, a->fragments, 4 * products) : NULL;
    if (held) ptx_pin(k, held, 4 * (size_t)products);
    ptx_wgmma_fence(k, c, (size_t)accumulator_count(mma));
    for (int i = 0; i < products; i++) {
        int block = i % mma->row_blocks;
        int depth = i / mma->row_blocks * mma->kind.depth;
        if (a->compute && i % together == 0) {
            for (int j = 0; j < together; j++)
                compute_fragment(kernel, a, (i + j) % mma->row_blocks, (i + j) / mma->row_blocks * mma->kind.depth,
                                 &fragments[(ptrdiff_t)4 * j]);
            ptx_wgmma_fence(k, fragments, 4 * (size_t)together);
        }
        ptx_wgmma_operand left = {.fragment = &fragments[(ptrdiff_t)4 * (i % together)]};
        if (held)
            left.fragment = &held[first_word_of(mma, a, block, depth)];
        else if (!a->compute)
            left =
                describe(kernel, a, fw_size_add(kernel->sizes, first_row, 64 * (int64_t)block + a->first_row), depth);
        for (size_t first = 0; first < count; first += part) {
            ptx_wgmma_operand right = describe(kernel, b, 2 * (int64_t)first, depth);
            ptx_wgmma(k, &mma->kind, c + (size_t)block * count + first, first + part < count ? part : count - first,
                      left, right, depth ? kb_true(k) : accumulates);
        }
    }
    ptx_wgmma_commit(k);
}

/* A lane's line of the four 8x8 matrices that make 16 rows of an operand by one step of K. mma.sync wants A's by halves
 * of the rows first, and B's by halves of K first. */
static ptx_address line_of_matrices(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *operand, fw_dim first,
                                    int depth, bool rows_first) {
    fw_sizes *sizes = kernel->sizes;
    fw_dim line = fw_size_mod(sizes, mma->team.thread, 8);
    fw_dim row_half = fw_size_mod(sizes, fw_size_div(sizes, mma->team.thread, rows_first ? 8 : 16), 2);
    fw_dim depth_half = fw_size_mod(sizes, fw_size_div(sizes, mma->team.thread, rows_first ? 16 : 8), 2);
    fw_dim row = fw_size_mul_add(sizes, row_half, 8, first);
    fw_dim column = fw_size_mul_add(sizes, depth_half, mma->kind.depth / 2, depth);
    return operand->is_transposed ? fw_shared_element(kernel, &operand->tile, fw_size_add(sizes, column, line), row)
                                  : fw_shared_element(kernel, &operand->tile, fw_size_add(sizes, row, line), column);
}

static void load_fragments(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *operand, fw_dim first, int depth,
                           bool rows_first, kb_value words[4]) {
    ptx_load_matrices(kernel->k, line_of_matrices(kernel, mma, operand, first, depth, rows_first),
                      operand->is_transposed, words);
}

void fw_mma_store_fragments(fw_kernel *kernel, const fw_mma *mma, const fw_shared_tile *tile, const kb_value *words) {
    const fw_mma_operand a = {*tile};
    fw_dim row = origin_of(kernel, mma, PTX_WARP).at[FW_ROW];
    for (int depth = 0; depth < depth_of(&a); depth += mma->kind.depth)
        ptx_store_matrices(kernel->k, line_of_matrices(kernel, mma, &a, row, depth, true), false,
                           &words[first_word_of(mma, &a, 0, depth)]);
}

void fw_mma_load_fragment(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *a, int first_register,
                          kb_value words[4]) {
    int64_t block = 2 * first_register / depth_of(a);
    fw_dim row = fw_size_add(kernel->sizes, origin_of(kernel, mma, PTX_WARP).at[FW_ROW],
                             block * (mma->engine == FW_MMA_WARPGROUP ? 64 : 16));
    load_fragments(kernel, mma, a, row, 2 * first_register % depth_of(a), true, words);
}

static void multiply_by_warp(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *a, const fw_mma_operand *b,
                             kb_value *c) {
    const fw_point origin = origin_of(kernel, mma, PTX_WARP);
    ptrdiff_t blocks = (ptrdiff_t)mma->groups * mma->column_blocks;
    kb_value *right = FW_NEW(kernel->arena, kb_value, 2 * blocks);
    kb_value *halves = mma->may_sum_in_halves ? FW_NEW(kernel->arena, kb_value, accumulator_count(mma) / 2) : NULL;
    for (int i = 0; halves && i < accumulator_count(mma) / 2; i++) halves[i] = kb_i32(kernel->k, 0);
    for (int depth = 0; depth < depth_of(a); depth += mma->kind.depth) {
        for (ptrdiff_t j = 0; j < blocks; j += 2) {
            load_fragments(kernel, mma, &b[j / mma->column_blocks],
                           fw_size_add(kernel->sizes, origin.at[FW_COLUMN], 8 * (j % mma->column_blocks)), depth, false,
                           &right[2 * j]);
            round_fragment(kernel, b, &right[2 * j]);
        }
        for (ptrdiff_t i = 0; i < mma->row_blocks; i++) {
            kb_value left[4];
            if (a->fragments) {
                memcpy(left, &a->fragments[first_word_of(mma, a, (int)i, depth)], sizeof left);
            } else if (a->compute) {
                compute_fragment(kernel, a, (int)i, depth, left);
            } else {
                load_fragments(kernel, mma, a, fw_size_add(kernel->sizes, origin.at[FW_ROW], 16 * i), depth, true,
                               left);
                round_fragment(kernel, a, left);
            }
            for (ptrdiff_t j = 0; j < blocks; j++) {
                if (halves)
                    ptx_mma_in_halves(kernel->k, &halves[2 * (i * blocks + j)], left, &right[2 * j]);
                else
                    ptx_mma(kernel->k, &mma->kind, &c[4 * (i * blocks + j)], left, &right[2 * j]);
            }
        }
    }
    for (int r = 0; halves && r < accumulator_count(mma); r++)
        c[r] = kb_add(kernel->k, c[r], fw_unpack(kernel, FW_F16, halves, r));
}

/* One 16-byte vector of K from a row of the tile, loaded once for all the registers that need it. */
static const kb_value *vector_at(fw_kernel *kernel, fw_map *loaded, const fw_shared_tile *tile, fw_dim row,
                                 fw_dim depth) {
    kb_value *words = fw_map_insert(kernel->arena, loaded, &row, sizeof row, 4 * sizeof *words);
    if (!words->ref) ptx_load(kernel->k, fw_shared_element(kernel, tile, row, depth), 16, kb_true(kernel->k), words);
    return words;
}

/* Element `i` past `depth` of a column of B. In a transposed tile a thread's two neighbouring columns load together. */
static kb_value element_of_b(fw_kernel *kernel, fw_map *loaded, const fw_mma_operand *b, const fw_point *pair,
                             int member, fw_dim depth, int i) {
    const fw_shared_tile *tile = &b->tile;
    if (!b->is_transposed)
        return fw_unpack(kernel, tile->type, vector_at(kernel, loaded, tile, pair[member].at[FW_COLUMN], depth), i);
    const fw_dim key[] = {pair->at[FW_COLUMN], i};
    kb_value *words = fw_map_insert(kernel->arena, loaded, key, sizeof key, 4 * sizeof *words);
    if (!words->ref)
        ptx_load(kernel->k, fw_shared_element(kernel, tile, fw_size_add(kernel->sizes, depth, i), key[0]),
                 (int)fw_packed_bytes(tile->type, 2), kb_true(kernel->k), words);
    return fw_unpack(kernel, tile->type, words, member);
}

static void multiply_by_thread(fw_kernel *kernel, const fw_mma *mma, const fw_shared_tile *a, const fw_mma_operand *b,
                               int group) {
    kb *k = kernel->k;
    const fw_point *points = fw_layout_points(kernel->arena, kernel->sizes, &mma->layout, &mma->team, NULL);
    int width = 128 / fw_dtype_bits(a->type);
    KB_FOR (k, step, kb_i32(k, 0), kb_i32(k, a->columns / width), kb_i32(k, 1)) {
        fw_dim depth = fw_size_mul(kernel->sizes, fw_bind_below(kernel, step, a->columns / width), width);
        fw_map rows = {0};
        fw_map columns = {0};
        for (int r = 0; r < mma->layout.count[FW_REGISTERS]; r++) {
            const kb_value *left = vector_at(kernel, &rows, a, points[r].at[FW_ROW], depth);
            kb_variable accumulator = mma->accumulators[position_of(mma, group, r)];
            kb_value sum = kb_get(k, accumulator);
            for (int i = 0; i < width; i++) {
                kb_value factor = fw_unpack(kernel, a->type, left, i);
                sum =
                    kb_mul_add(k, factor, element_of_b(kernel, &columns, b, &points[r - r % 2], r % 2, depth, i), sum);
            }
            kb_set(k, accumulator, sum);
        }
    }
}

void fw_mma_launch(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *a, const fw_mma_operand *b,
                   kb_value accumulates) {
    assert((!a->first_row && !a->filled_depth) || fw_mma_lags(mma, a));
    if (mma->engine == FW_MMA_SCALAR) {
        for (int group = 0; group < mma->groups; group++) multiply_by_thread(kernel, mma, &a->tile, &b[group], group);
        return;
    }
    kb_value *c = read_accumulators(kernel, mma);
    if (mma->engine == FW_MMA_WARPGROUP)
        multiply_by_warpgroup(kernel, mma, a, b, accumulates, c);
    else
        multiply_by_warp(kernel, mma, a, b, c);
    for (int r = 0; r < accumulator_count(mma); r++) kb_set(kernel->k, mma->accumulators[r], c[r]);
}

void fw_mma_issue(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *a, const fw_mma_operand *b,
                  kb_value accumulates) {
    fw_mma_launch(kernel, mma, a, b, accumulates);
    if (mma->engine == FW_MMA_WARPGROUP) ptx_wgmma_wait(kernel->k, fw_mma_lags(mma, a), NULL, 0);
}

static kb_value *in_layout_order(fw_kernel *kernel, const fw_mma *mma, const kb_value *c) {
    kb_value *ordered = FW_NEW(kernel->arena, kb_value, accumulator_count(mma));
    int each = mma->layout.count[FW_REGISTERS];
    for (int i = 0; i < accumulator_count(mma); i++) ordered[i] = c[position_of(mma, i / each, i % each)];
    return ordered;
}

kb_value *fw_mma_values(fw_kernel *kernel, const fw_mma *mma) {
    return in_layout_order(kernel, mma, read_accumulators(kernel, mma));
}

kb_value *fw_mma_result_ahead_of(fw_kernel *kernel, const fw_mma *mma, int later) {
    kb_value *c = read_accumulators(kernel, mma);
    if (mma->engine == FW_MMA_WARPGROUP) ptx_wgmma_wait(kernel->k, later, c, (size_t)accumulator_count(mma));
    return in_layout_order(kernel, mma, c);
}

const kb_value *fw_mma_result(fw_kernel *kernel, const fw_mma *mma) { return fw_mma_result_ahead_of(kernel, mma, 0); }

kb_value *fw_mma_pack_fragments(fw_kernel *kernel, fw_dtype type, const kb_value *values, int count) {
    kb_value *ordered = FW_COPY(kernel->arena, kb_value, values, count);
    /* A word of four bytes takes a row's pairs from two neighbouring blocks. */
    for (int i = 0; i < count && fw_dtype_bits(type) == 8; i++)
        ordered[i] = values[(i & ~6) | (i & 2) << 1 | (i & 4) >> 1];
    kb_value *words = FW_NEW(kernel->arena, kb_value, count * fw_dtype_bits(type) / 32);
    fw_pack(kernel, type, ordered, count, true, words);
    return words;
}

fw_dim fw_column_in_slot(fw_sizes *sizes, fw_dim slot) {
    fw_dim column = fw_size_mul_add(sizes, fw_size_div(sizes, slot, 16), 16, fw_size_mod(sizes, slot, 2));
    column = fw_size_mul_add(sizes, fw_size_mod(sizes, fw_size_div(sizes, slot, 4), 4), 2, column);
    return fw_size_mul_add(sizes, fw_size_mod(sizes, fw_size_div(sizes, slot, 2), 2), 8, column);
}
