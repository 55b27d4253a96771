#include "lower/ptx/attention/consumer.h"

#include "lower/ptx/attention/scores.h"

/* Each warpgroup has one barrier to wait for its turn at, and one of its own. */
enum {
    MOST_CONSUMERS = 3,
    FIRST_TURN_BARRIER = 1,
    FIRST_TEAM_BARRIER = FIRST_TURN_BARRIER + MOST_CONSUMERS,
    CONSUMERS_BARRIER = FIRST_TEAM_BARRIER + MOST_CONSUMERS
};

kb_variable *fw_new_variables(fw_kernel *kernel, int count, kb_value initial) {
    kb_variable *variables = FW_NEW(kernel->arena, kb_variable, count);
    for (int i = 0; i < count; i++) variables[i] = kb_variable_new(kernel->k, initial);
    return variables;
}

kb_value *fw_get_variables(fw_kernel *kernel, const kb_variable *variables, int count) {
    kb_value *values = FW_NEW(kernel->arena, kb_value, count);
    for (int i = 0; i < count; i++) values[i] = kb_get(kernel->k, variables[i]);
    return values;
}

/* Stages */

kb_value fw_await_stage(const fw_consumer *c, const fw_cursor *cursor, unsigned loaders) {
    fw_wait_full(c->kernel, cursor);
    if (fw_uses_wgmma(c) && loaders & FW_BY_COPIES) ptx_fence_proxy(c->kernel->k);
    return fw_stage_buffer(c->kernel, cursor);
}

fw_mma_operand fw_await_source(const fw_consumer *c, int source, fw_mma_operand tile) {
    tile.tile.base = fw_await_stage(c, &c->cursors[source], 1U << c->a->sources[source].feed.loader);
    return tile;
}

void fw_release_source(const fw_consumer *c, int source) {
    fw_release_stage(c->m, &c->cursors[source], !fw_uses_wgmma(c) || (source == FW_QUERIES && c->shape->holds_q));
}

/* What TMA cannot bring, each warpgroup loads for itself, which leaves the producer free to run ahead. */
static void load_own_rows(const fw_consumer *c, const fw_flash_work *work, int source, kb_value buffer) {
    kb *k = c->kernel->k;
    const fw_feed_loader *loader = &c->m->loaders[source];
    const fw_site site = fw_own_site(c->m, work, source, c->team.number, 0);
    fw_sync_team(c->kernel, &c->team);
    fw_load_feed(loader, &site, buffer, (kb_value){0});
    if (loader->feed->loader == FW_LOAD_BY_COPY) {
        ptx_copy_commit(k);
        ptx_copy_wait(k, 0);
    }
    if (fw_uses_wgmma(c)) ptx_fence_proxy(k);
    fw_sync_team(c->kernel, &c->team);
}

fw_mma_operand fw_take_own_rows(const fw_consumer *c, const fw_flash_work *work, int source) {
    fw_kernel *kernel = c->kernel;
    bool is_brought = fw_is_loaded_by_tma(c->a, source);
    fw_mma_operand own = fw_scoring_tile(c->a, c->shape, source);
    kb_value first = is_brought ? fw_await_source(c, source, own).tile.base : c->m->rings[source].buffers;
    own.tile.base =
        kb_add(kernel->k, first,
               fw_index(kernel, fw_size_mul(kernel->sizes, c->team.number, fw_shared_tile_bytes(&own.tile)), KB_I32));
    if (!is_brought) load_own_rows(c, work, source, own.tile.base);
    if (!c->shape->holds_q) return own;
    int depth = c->products->kind.depth;
    ptrdiff_t fragments = fw_padded_features(c->a, source) / depth;
    kb_value *words = FW_NEW(kernel->arena, kb_value, 4 * fragments);
    for (ptrdiff_t i = 0; i < fragments; i++)
        fw_mma_load_fragment(kernel, c->products, &own, (int)i * depth / 2, &words[4 * i]);
    own.fragments = words;
    if (is_brought) fw_release_source(c, source);
    return own;
}

void fw_drop_own_rows(const fw_consumer *c, int source) {
    if (fw_is_loaded_by_tma(c->a, source) && !c->shape->holds_q) fw_release_source(c, source);
}

/* Turns */

static kb_value turn_barrier(const fw_consumer *c, int later) {
    fw_sizes *sizes = c->kernel->sizes;
    fw_dim owner = fw_size_mod(sizes, fw_size_add(sizes, c->team.number, later), c->shape->consumers);
    return fw_index(c->kernel, fw_size_add(sizes, FIRST_TURN_BARRIER, owner), KB_I32);
}

void fw_take_turn(const fw_consumer *c) {
    if (c->shape->pingpong) ptx_barrier(c->kernel->k, turn_barrier(c, 0), 2 * PTX_WARPGROUP);
}

void fw_pass_turn(const fw_consumer *c) {
    if (c->shape->pingpong) ptx_barrier_arrive(c->kernel->k, turn_barrier(c, 1), 2 * PTX_WARPGROUP);
}

/* Weights and sums */

kb_value *fw_pack_weights(const fw_consumer *c, kb_value *weights) {
    int count = fw_count_values(c->products);
    if (c->a->weights.type != c->weight_tile.type)
        fw_cast_values(c->kernel, FW_F32, c->a->weights.type, weights, count);
    return fw_mma_pack_fragments(c->kernel, c->weight_tile.type, weights, count);
}

/* Plain arithmetic reads both operands from shared memory. Each warp reads only the rows that it writes. */
static void store_weights(const fw_consumer *c, const kb_value *words) {
    fw_kernel *kernel = c->kernel;
    const fw_point *own = fw_layout_points(kernel->arena, kernel->sizes, &c->products->layout, &c->team, NULL);
    ptx_sync_warp(kernel->k);
    for (int r = 0; r < c->weight_tile.columns / 2; r += 2)
        ptx_store(kernel->k, fw_shared_element(kernel, &c->weight_tile, own[r].at[FW_ROW], own[r].at[FW_COLUMN]),
                  2 * sizeof(float), kb_true(kernel->k), &words[r]);
    ptx_sync_warp(kernel->k);
}

void fw_launch_sums(const fw_consumer *c, int result, const kb_value *words, const fw_mma_operand *summed,
                    bool accumulates) {
    if (c->a->engine == FW_MMA_SCALAR) store_weights(c, words);
    if (!accumulates) fw_mma_clear(c->kernel, &c->sums[result], true);
    fw_mma_launch(c->kernel, &c->sums[result], &(fw_mma_operand){c->weight_tile, .fragments = words}, summed,
                  kb_number(c->kernel->k, KB_PRED, accumulates));
}

void fw_await_sums(const fw_consumer *c, int result) {
    fw_mma_assign(c->kernel, &c->sums[result], fw_mma_result(c->kernel, &c->sums[result]));
}

void fw_rescale_sums(const fw_consumer *c, const kb_value *rescales) {
    kb *k = c->kernel->k;
    kb_value is_needed = kb_true(k);
    if (c->shape->lazy) {
        is_needed = kb_with(k, kb_ne, rescales[0], 1);
        is_needed = ptx_any_lane(k, kb_or(k, is_needed, kb_with(k, kb_ne, rescales[1], 1)));
    }
    KB_IF (k, is_needed) {
        kb_value *sums = fw_mma_values(c->kernel, c->sums);
        for (int r = 0; r < fw_count_values(c->sums); r++)
            sums[r] = kb_mul(k, sums[r], rescales[fw_row_of_register(r)]);
        fw_mma_assign(c->kernel, c->sums, sums);
    }
}

/* Starting */

static fw_mma start_product(const fw_consumer *c, fw_dtype left, fw_dtype right, int columns, const char *sums) {
    const fw_attention *a = c->a;
    fw_mma mma = fw_mma_plan_by_rows(a->engine, (fw_dtype[]){left, right}, (int[]){FW_WARPGROUP_ROWS, columns});
    mma.may_sum_in_halves = fw_sums_in_halves(a, sums);
    fw_mma_start(c->kernel, &mma, &c->team);
    return mma;
}

static void start_products(fw_consumer *c) {
    fw_kernel *kernel = c->kernel;
    const fw_attention *a = c->a;
    c->weight_tile = fw_weight_tile(a, c->shape);
    for (int i = 0; i < a->product_count; i++)
        c->products[i] = start_product(c, fw_source_type(a, a->products[i][FW_OWN]),
                                       fw_source_type(a, a->products[i][FW_WALKED]), c->shape->tile_n, "scores");
    for (int i = 0; i < a->result_count; i++) {
        const fw_mma_operand summed = fw_summed_tile(a, c->shape, a->results[i].source);
        c->sums[i] = start_product(c, c->weight_tile.type, summed.tile.type, fw_tile_features(&summed), "values");
    }
    if (a->engine != FW_MMA_SCALAR) return;
    int bytes = fw_shared_tile_bytes(&c->weight_tile);
    kb_value all = kb_shared(kernel->k, bytes * c->shape->consumers, FW_SWIZZLE_ALIGNMENT);
    c->weight_tile.base =
        kb_add(kernel->k, all, fw_index(kernel, fw_size_mul(kernel->sizes, c->team.number, bytes), KB_I32));
}

void fw_run_consumer(const fw_flash_kernel *m, fw_consumer *c,
                     void (*visit)(void *context, const fw_flash_work *work)) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    *c = (fw_consumer){m, kernel, m->f->a, m->f->shape};
    fw_dim warp = fw_bind_below(kernel, fw_index(kernel, fw_size_sub(sizes, m->warp, FW_WARPGROUP_WARPS), KB_I32),
                                (int64_t)c->shape->consumers * FW_WARPGROUP_WARPS);
    fw_dim thread = fw_size_mul_add(sizes, warp, PTX_WARP, m->lane);
    c->everyone =
        (fw_team){thread, .threads = c->shape->consumers * PTX_WARPGROUP, .barrier = kb_i32(k, CONSUMERS_BARRIER)};
    c->team = (fw_team){fw_size_mod(sizes, thread, PTX_WARPGROUP), .threads = PTX_WARPGROUP,
                        .number = fw_size_div(sizes, thread, PTX_WARPGROUP)};
    c->team.barrier = fw_index(kernel, fw_size_add(sizes, FIRST_TEAM_BARRIER, c->team.number), KB_I32);
    for (int source = 0; source < FW_SOURCES; source++)
        c->cursors[source] =
            fw_cursor_new(kernel, c->a->sources[source].preparation ? &m->prepared[source] : &m->rings[source]);
    c->statistics = fw_cursor_new(kernel, &m->statistics);
    c->chunks = fw_cursor_new(kernel, &m->chunks);
    c->written_gradients = fw_cursor_new(kernel, &m->score_gradients);
    c->read_gradients = fw_cursor_new(kernel, &m->score_gradients);
    start_products(c);

    /* The last warpgroup gives the first its first turn, and the first takes the one that is left at the end. */
    KB_IF (k, fw_index(kernel, fw_size_at_least(sizes, c->team.number, c->shape->consumers - 1), KB_PRED)) {
        fw_pass_turn(c);
    }
    fw_walk_work(m, &(fw_walker){true, .visit = visit, c});
    KB_IF (k, fw_index(kernel, fw_size_less(sizes, c->team.number, 1), KB_PRED)) {
        fw_take_turn(c);
    }
}
