#include "lower/ptx/matmul/stage.h"

#include "lower/ptx/expression/pairs.h"
#include "lower/ptx/tile/reduce.h"

/* Where the two kinds of coordinates meet: a tile's rows and columns, and an operand's axes. */
static fw_point on_operand(fw_dim depth, fw_dim outer) { return (fw_point){{[FW_DEPTH] = depth, [FW_OUTER] = outer}}; }

void fw_open_stage(fw_stage *stage) {
    if (!stage->term->a->is_evaluated) return;
    fw_kernel *kernel = stage->kernel;
    stage->fragments = fw_mma_fragment_layout(stage->mma, stage->shape->depth);
    fw_point *points = fw_layout_points(kernel->arena, kernel->sizes, &stage->fragments, &stage->mma->team, NULL);
    for (int r = 0; r < stage->fragments.count[FW_REGISTERS]; r++)
        points[r] = on_operand(points[r].at[FW_COLUMN], points[r].at[FW_ROW]);
    stage->points = points;
}

static kb_value buffer_of(const fw_stage *stage, const fw_feed *feed) {
    return kb_with(stage->kernel->k, kb_add, stage->buffer, fw_feed_offset(stage->shape, stage->term, feed));
}

static fw_mma_operand tile_of(const fw_stage *stage, const fw_feed *feed) {
    fw_mma_operand operand = fw_feed_tile(stage->shape, feed);
    operand.tile.base = buffer_of(stage, feed);
    return operand;
}

static kb_value *words_at(fw_stage *stage, const fw_feed *feed, fw_dim row, fw_dim column) {
    const int64_t key[] = {feed - stage->term->feeds.items, row, column};
    return fw_map_insert(stage->kernel->arena, &stage->words, key, sizeof key, 4 * sizeof(kb_value));
}

/* The element that lies `skipped` elements into a word. */
static kb_value unpack_after(fw_kernel *kernel, fw_dtype type, const kb_value *words, fw_dim skipped) {
    if (fw_dim_is_number(skipped)) return fw_unpack(kernel, type, words, (int)skipped);
    kb_value bits = fw_index(kernel, fw_size_mul(kernel->sizes, skipped, fw_dtype_bits(type)), KB_I32);
    kb_value word = kb_shift_right_unsigned(kernel->k, *words, bits);
    return fw_unpack(kernel, type, &word, 0);
}

static kb_value read_word(fw_stage *stage, const fw_feed *feed, fw_batch *batch, const fw_point *local, int point) {
    fw_kernel *kernel = stage->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dim entry = 0;
    for (int axis = FW_DEPTH; axis <= FW_OUTER; axis++)
        entry = fw_size_mul_add(sizes, entry, fw_words_along(stage->shape, feed, axis),
                                fw_size_div(sizes, local->at[axis], fw_words_run(stage->shape, feed, axis)));
    kb_value *word = words_at(stage, feed, entry, 0);
    if (!word->ref)
        ptx_load(kernel->k, fw_shared_address(kernel, buffer_of(stage, feed), fw_size_mul(sizes, entry, 4)), 4,
                 kb_true(kernel->k), word);
    fw_dtype type = feed->value->type;
    fw_dim offset = fw_dtype_bits(type) < 32 ? fw_batch_index(batch, feed->value->index, point) : 0;
    return unpack_after(kernel, type, word, fw_size_mod(sizes, offset, 32 / fw_dtype_bits(type)));
}

/* Elements that one register of a fragment holds are read together, if they lie together. */
static kb_value read_element(fw_stage *stage, const fw_feed *feed, const fw_point *local) {
    fw_kernel *kernel = stage->kernel;
    fw_sizes *sizes = kernel->sizes;
    const fw_shared_tile tile = tile_of(stage, feed).tile;
    int run = feed->is_transposed ? 1 : stage->mma->kind.depth / 8;
    if (run * fw_dtype_bits(tile.type) < 8) run = 2;
    fw_dim row = local->at[feed->is_transposed ? FW_DEPTH : FW_OUTER];
    fw_dim column = local->at[feed->is_transposed ? FW_OUTER : FW_DEPTH];
    fw_dim skipped = fw_size_mod(sizes, column, run);
    column = fw_size_sub(sizes, column, skipped);
    kb_value *words = words_at(stage, feed, row, column);
    if (!words->ref)
        ptx_load(kernel->k, fw_shared_element(kernel, &tile, row, column), (int)fw_packed_bytes(tile.type, run),
                 kb_true(kernel->k), words);
    return unpack_after(kernel, tile.type, words, skipped);
}

/* A batch in which the operand's loads come from the stage. Only fragments read tiles, from `first_register` on. */
static fw_batch *staged_batch(fw_stage *stage, const fw_operand *operand, const fw_point *points, int count,
                              int first_register) {
    fw_kernel *kernel = stage->kernel;
    fw_batch *batch = fw_batch_in_tile(kernel, operand, &stage->sites[operand->side], points, count);
    kb_value *values = FW_NEW(kernel->arena, kb_value, count);
    FW_EACH (feed, stage->term->feeds) {
        if (feed->operand != operand) continue;
        fw_dtype type = feed->value->type;
        bool is_matrix = feed->loader != FW_LOAD_BY_WORDS &&
                         fw_dtype_bits(type) == fw_dtype_bits(operand->value->type) &&
                         (!feed->is_transposed || fw_dtype_bits(type) == 16);
        kb_value words[4];
        if (is_matrix) {
            const fw_mma_operand tile = tile_of(stage, feed);
            fw_mma_load_fragment(kernel, stage->mma, &tile, first_register, words);
        }
        for (int p = 0; p < count; p++)
            values[p] = is_matrix                          ? fw_unpack(kernel, type, words, p)
                        : feed->loader == FW_LOAD_BY_WORDS ? read_word(stage, feed, batch, &points[p], p)
                                                           : read_element(stage, feed, &points[p]);
        fw_batch_bind(batch, feed->value, values);
    }
    return batch;
}

static int fragment_size(const fw_stage *stage) { return stage->mma->kind.depth / 2; }

static fw_batch *fragment_batch(fw_stage *stage, int first_register) {
    return staged_batch(stage, stage->term->a, &stage->points[first_register], fragment_size(stage), first_register);
}

static void compute_fragment(void *context, int first_register, kb_value words[4]) {
    fw_stage *stage = context;
    fw_kernel *kernel = stage->kernel;
    const fw_operand *a = stage->term->a;
    fw_batch *batch = fragment_batch(stage, first_register);
    kb_value *values = FW_NEW(kernel->arena, kb_value, batch->count);
    for (size_t i = 0; i < a->set->anchors.count; i++) {
        for (int p = 0; p < batch->count; p++)
            values[p] = stage->statistics[i][fw_partial_of(kernel->sizes, &stage->fragments, 1U << FW_COLUMN,
                                                           first_register + p)];
        fw_batch_bind(batch, a->set->anchors.items[i].result, values);
    }
    bool is_inside = true;
    for (int p = 0; p < batch->count; p++) is_inside &= fw_batch_is_inside(batch, 1U << FW_DEPTH, p) == 1;
    if (is_inside && fw_is_packed_product(a->set, a->value)) {
        fw_multiply_in_pairs(batch, a->value, words);
        return;
    }
    bool rounds = false;
    values = fw_values_to_multiply(batch, a->value, &rounds);
    fw_pack(kernel, a->value->type, values, batch->count, rounds, words);
}

bool fw_multiply_stage(fw_stage *stage, int shift, kb_value accumulates) {
    const fw_term *term = stage->term;
    fw_mma_operand a = {
        {.type = term->a->value->type, .columns = stage->shape->depth}, .compute = compute_fragment, .context = stage};
    fw_mma_operand b[FW_MOST_PRODUCTS] = {0};
    FW_EACH (feed, term->feeds)
        if (!feed->operand->is_evaluated)
            *(feed->operand->side ? &b[feed->operand - term->b] : &a) = tile_of(stage, feed);
    a.first_row = term->first_rows[shift];
    a.filled_depth = stage->filled_depth;
    if (shift)
        b->tile.base = kb_with(stage->kernel->k, kb_add, b->tile.base, (int64_t)shift * fw_shared_tile_bytes(&b->tile));
    fw_mma_issue(stage->kernel, stage->mma, &a, b, accumulates);
    return fw_mma_lags(stage->mma, &a);
}

const kb_value *fw_read_scales(fw_stage *stage) {
    fw_kernel *kernel = stage->kernel;
    const fw_mma *mma = stage->mma;
    int count = mma->layout.count[FW_REGISTERS];
    const fw_point *tile = fw_layout_points(kernel->arena, kernel->sizes, &mma->layout, &mma->team, NULL);
    kb_value *factors = FW_NEW(kernel->arena, kb_value, mma->groups * count);
    fw_point *points = FW_NEW(kernel->arena, fw_point, count);
    for (int side = 0; side < 2; side++) {
        for (int r = 0; r < count; r++) points[r] = on_operand(0, tile[r].at[side]);
        for (int group = 0; group < mma->groups; group++) {
            const fw_operand *scale = &stage->term->scales[group][side];
            const kb_value *values =
                scale->set ? fw_batch_values(staged_batch(stage, scale, points, count, 0), scale->value) : NULL;
            for (int r = 0; r < count && values; r++) {
                kb_value *factor = &factors[group * count + r];
                *factor = factor->ref ? kb_mul(kernel->k, *factor, values[r]) : values[r];
            }
        }
    }
    return factors;
}

void fw_gather_statistics(fw_stage *stage, const fw_running_states *running) {
    fw_kernel *kernel = stage->kernel;
    const fw_expressions *set = stage->term->a->set;
    int count = stage->fragments.count[FW_REGISTERS];
    fw_state *states = FW_NEW(kernel->arena, fw_state, set->anchors.count * (size_t)count);
    for (int first = 0; first < count; first += fragment_size(stage)) {
        fw_batch *batch = fragment_batch(stage, first);
        for (size_t i = 0; i < set->anchors.count; i++)
            fw_batch_states(batch, &set->anchors.items[i], ~0U, &states[i * (size_t)count + (size_t)first]);
    }
    for (size_t i = 0; i < set->anchors.count; i++)
        fw_add_to_running(kernel, &running[i],
                          fw_fold_registers(kernel, &stage->fragments, 1U << FW_COLUMN, &running[i].reducer,
                                            &states[i * (size_t)count])
                              .states);
}
