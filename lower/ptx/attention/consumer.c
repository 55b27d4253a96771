#include "lower/ptx/attention/results.h"
#include "lower/ptx/attention/roles.h"

/* Each warpgroup has one barrier to wait for its turn at, and one of its own. */
enum {
    MOST_CONSUMERS = 3,
    FIRST_TURN_BARRIER = 1,
    FIRST_TEAM_BARRIER = FIRST_TURN_BARRIER + MOST_CONSUMERS,
    CONSUMERS_BARRIER = FIRST_TEAM_BARRIER + MOST_CONSUMERS
};

typedef struct {
    const fw_flash_kernel *m;
    fw_kernel *kernel;
    const fw_attention *a;
    const fw_flash_shape *shape;
    fw_team team, everyone;
    fw_mma scores, sums;
    fw_cursor cursors[FW_SOURCES];
    fw_shared_tile weight_tile;

    /* Of the current work */
    const fw_flash_work *work;
    fw_softmax softmax;
    fw_mma_operand queries;
    kb_variable *totals; /* of promoted sums */

    /* The step whose weights wait for their values */
    kb_variable *fragments;
    kb_variable tile, has_dead_keys;
    kb_variable rescales[FW_THREAD_ROWS];
    bool may_have_dead_keys;
} consumer;

static bool uses_wgmma(const consumer *c) { return c->a->engine == FW_MMA_WARPGROUP; }
static int count_sums(const consumer *c) { return c->sums.layout.count[FW_REGISTERS]; }
static int count_scores(const consumer *c) { return c->scores.layout.count[FW_REGISTERS]; }
static int count_fragment_words(const consumer *c) { return count_scores(c) * fw_dtype_bits(c->weight_tile.type) / 32; }

/* Stages */

static fw_mma_operand await_tile(const consumer *c, int source) {
    fw_mma_operand operand = fw_source_tile(c->a, c->shape, source);
    operand.tile.base = fw_stage_buffer(c->kernel, &c->cursors[source]);
    fw_wait_full(c->kernel, &c->cursors[source]);
    if (uses_wgmma(c) && c->a->sources[source].feed.loader == FW_LOAD_BY_COPY) ptx_fence_proxy(c->kernel->k);
    return operand;
}

static void release(const consumer *c, int source) {
    int blocks = c->a->sources[source].is_turned_over ? 1 : c->m->loaders[source].sharers;
    fw_release_stage(c->m, &c->cursors[source], blocks, !uses_wgmma(c) || (source == FW_QUERIES && c->shape->holds_q));
}

/* What TMA cannot bring, each warpgroup loads for itself, which leaves the producer free to run ahead. */
static void load_own_queries(const consumer *c) {
    kb *k = c->kernel->k;
    const fw_feed_loader *loader = &c->m->loaders[FW_QUERIES];
    const fw_site site = fw_query_site(c->m, c->work, c->team.number);
    fw_sync_team(c->kernel, &c->team);
    fw_load_feed(loader, &site, c->queries.tile.base, (kb_value){0});
    if (loader->feed->loader == FW_LOAD_BY_COPY) {
        ptx_copy_commit(k);
        ptx_copy_wait(k, 0);
    }
    if (uses_wgmma(c)) ptx_fence_proxy(k);
    fw_sync_team(c->kernel, &c->team);
}

static void take_queries(consumer *c) {
    fw_kernel *kernel = c->kernel;
    bool is_brought = fw_is_loaded_by_tma(c->a, FW_QUERIES);
    fw_mma_operand *q = &c->queries;
    *q = fw_source_tile(c->a, c->shape, FW_QUERIES);
    kb_value first = is_brought ? await_tile(c, FW_QUERIES).tile.base : c->m->rings[FW_QUERIES].buffers;
    q->tile.base =
        kb_add(kernel->k, first,
               fw_index(kernel, fw_size_mul(kernel->sizes, c->team.number, fw_shared_tile_bytes(&q->tile)), KB_I32));
    if (!is_brought) load_own_queries(c);
    if (!c->shape->holds_q) return;
    ptrdiff_t fragments = fw_padded_features(c->a, FW_QUERIES) / c->scores.kind.depth;
    kb_value *words = FW_NEW(kernel->arena, kb_value, 4 * fragments);
    for (ptrdiff_t i = 0; i < fragments; i++)
        fw_mma_load_fragment(kernel, &c->scores, q, (int)i * c->scores.kind.depth / 2, &words[4 * i]);
    q->fragments = words;
    if (is_brought) release(c, FW_QUERIES);
}

static void drop_queries(const consumer *c) {
    if (fw_is_loaded_by_tma(c->a, FW_QUERIES) && !c->shape->holds_q) release(c, FW_QUERIES);
}

/* Turns */

static kb_value turn_barrier(const consumer *c, int later) {
    fw_sizes *sizes = c->kernel->sizes;
    fw_dim owner = fw_size_mod(sizes, fw_size_add(sizes, c->team.number, later), c->shape->consumers);
    return fw_index(c->kernel, fw_size_add(sizes, FIRST_TURN_BARRIER, owner), KB_I32);
}

static void take_turn(const consumer *c) {
    if (c->shape->pingpong) ptx_barrier(c->kernel->k, turn_barrier(c, 0), 2 * PTX_WARPGROUP);
}

static void pass_turn(const consumer *c) {
    if (c->shape->pingpong) ptx_barrier_arrive(c->kernel->k, turn_barrier(c, 1), 2 * PTX_WARPGROUP);
}

/* The first product */

static void launch_scores(const consumer *c, bool takes_turn) {
    const fw_mma_operand keys = await_tile(c, FW_KEYS);
    if (takes_turn) take_turn(c);
    fw_mma_clear(c->kernel, &c->scores, true);
    fw_mma_launch(c->kernel, &c->scores, &c->queries, &keys, kb_number(c->kernel->k, KB_PRED, 0));
}

static const kb_value *await_scores(const consumer *c, int later) {
    const kb_value *products = fw_mma_result_ahead_of(c->kernel, &c->scores, later);
    release(c, FW_KEYS);
    return products;
}

/* The second product */

static void rescale_sums(const consumer *c, const kb_value rescales[FW_THREAD_ROWS]) {
    kb *k = c->kernel->k;
    kb_value is_needed = kb_true(k);
    if (c->shape->lazy) {
        is_needed = kb_with(k, kb_ne, rescales[0], 1);
        is_needed = ptx_any_lane(k, kb_or(k, is_needed, kb_with(k, kb_ne, rescales[1], 1)));
    }
    KB_IF (k, is_needed) {
        kb_value *sums = fw_mma_values(c->kernel, &c->sums);
        for (int r = 0; r < count_sums(c); r++) sums[r] = kb_mul(k, sums[r], rescales[fw_row_of_register(r)]);
        fw_mma_assign(c->kernel, &c->sums, sums);
    }
}

/* Plain arithmetic reads both operands from shared memory. Each warp reads only the rows that it writes. */
static void store_weights(const consumer *c, const kb_value *weights) {
    fw_kernel *kernel = c->kernel;
    const fw_point *own = fw_layout_points(kernel->arena, kernel->sizes, &c->scores.layout, &c->team, NULL);
    for (int r = 0; r < count_scores(c); r += 2)
        fw_store_shared_run(kernel, &c->weight_tile, own[r].at[FW_ROW], own[r].at[FW_COLUMN], &weights[r], 2, false);
    ptx_sync_warp(kernel->k);
}

/* Readies a step's weights, and the sums that they will add to. No second product may be in flight. */
static void stage_weights(consumer *c, const fw_flash_step *step, const fw_weights *weights, bool is_first) {
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    kb_set(k, c->tile, fw_index(kernel, step->tile, KB_I32));
    kb_set(k, c->has_dead_keys, fw_index(kernel, step->has_dead_keys, KB_PRED));
    c->may_have_dead_keys |= step->has_dead_keys != 0;
    for (int row = 0; row < FW_THREAD_ROWS; row++) kb_set(k, c->rescales[row], weights->rescales[row]);
    if (c->a->engine == FW_MMA_SCALAR) {
        store_weights(c, weights->values);
    } else {
        if (c->a->weights.type != c->weight_tile.type)
            fw_cast_values(kernel, FW_F32, c->a->weights.type, weights->values, count_scores(c));
        const kb_value *words = fw_mma_pack_fragments(kernel, c->weight_tile.type, weights->values, count_scores(c));
        for (int i = 0; i < count_fragment_words(c); i++) kb_set(k, c->fragments[i], words[i]);
    }
    if (!is_first && c->a->has_softmax && !c->a->promotes) rescale_sums(c, weights->rescales);
}

/* All consumers meet here, so it must not be called during a turn. */
static void clear_dead_values(const consumer *c) {
    kb *k = c->kernel->k;
    if (!c->may_have_dead_keys) return;
    KB_IF (k, kb_get(k, c->has_dead_keys)) {
        fw_dim tile = fw_bind_below(c->kernel, kb_get(k, c->tile), c->m->f->grid.key_tiles);
        fw_clear_dead_values(c->m, &c->everyone, c->work, tile, await_tile(c, FW_VALUES).tile.base);
    }
}

static void launch_sums(const consumer *c) {
    kb *k = c->kernel->k;
    kb_value *words = FW_NEW(c->kernel->arena, kb_value, count_fragment_words(c));
    for (int i = 0; i < count_fragment_words(c); i++) words[i] = kb_get(k, c->fragments[i]);
    const fw_mma_operand values = await_tile(c, FW_VALUES);
    if (c->a->promotes) fw_mma_clear(c->kernel, &c->sums, true);
    fw_mma_launch(c->kernel, &c->sums, &(fw_mma_operand){c->weight_tile, .fragments = words}, &values,
                  kb_number(k, KB_PRED, !c->a->promotes));
}

static void await_sums(const consumer *c) {
    kb *k = c->kernel->k;
    const kb_value *sums = fw_mma_result(c->kernel, &c->sums);
    fw_mma_assign(c->kernel, &c->sums, sums);
    release(c, FW_VALUES);
    for (int r = 0; r < count_sums(c) && c->a->promotes; r++) {
        kb_value rescale = kb_get(k, c->rescales[fw_row_of_register(r)]);
        kb_set(k, c->totals[r], kb_mul_add(k, kb_get(k, c->totals[r]), rescale, sums[r]));
    }
}

static void add_values(const consumer *c) {
    clear_dead_values(c);
    launch_sums(c);
    await_sums(c);
}

/* The walk along the keys */

static void weigh_step(consumer *c, fw_dim number, bool is_first) {
    const fw_flash_step step = fw_step_of(c->kernel, c->m->f, c->work, number);
    launch_scores(c, !is_first);
    fw_batch *batch = fw_open_scores(&c->softmax, &step);
    const kb_value *products = await_scores(c, 0);
    if (!is_first) pass_turn(c);
    const fw_weights weights = fw_weigh(&c->softmax, &step, batch, products);
    stage_weights(c, &step, &weights, is_first);
}

/* ptxas would put the wait for the second product ahead of the exponentials that are meant to hide it. So a branch
 * comes between them: a wait that passes at once, for a parity that depends on the totals, since those are never
 * negative. */
static void hold_back_wait(const consumer *c) {
    kb *k = c->kernel->k;
    const fw_cursor *cursor = &c->cursors[FW_VALUES];
    if (!c->a->has_softmax) return;
    kb_value total = kb_get(k, c->softmax.totals[0]);
    total = kb_add(k, total, kb_get(k, c->softmax.totals[1]));
    kb_value flip = kb_convert(k, kb_with(k, kb_lt, total, 0), KB_I32);
    kb_value parity = kb_xor(k, kb_get(k, cursor->phase), flip);
    ptx_mbarrier_wait(k, fw_full_barrier(c->kernel, cursor), parity);
}

/* The tensor cores multiply the step before by its values while this step's softmax is taken. */
static void overlap_step(consumer *c, fw_dim number) {
    kb *k = c->kernel->k;
    const fw_flash_step step = fw_step_of(c->kernel, c->m->f, c->work, number);
    clear_dead_values(c);
    launch_scores(c, true);
    launch_sums(c);
    pass_turn(c);
    fw_batch *batch = fw_open_scores(&c->softmax, &step);
    const fw_weights weights = fw_weigh(&c->softmax, &step, batch, await_scores(c, 1));
    hold_back_wait(c);
    await_sums(c);
    ptx_pin(k, weights.values, (size_t)count_scores(c)); /* their registers are the fragments that were in flight */
    stage_weights(c, &step, &weights, false);
}

static void walk_keys(consumer *c) {
    fw_kernel *kernel = c->kernel;
    take_queries(c);
    if (c->shape->overlap) weigh_step(c, 0, true);
    FW_EACH_STEP(counter, kernel, c->shape->overlap, c->work) {
        fw_dim number = fw_bind_below(kernel, counter, c->work->steps);
        if (c->shape->overlap) {
            overlap_step(c, number);
            continue;
        }
        weigh_step(c, number, false);
        add_values(c);
    }
    drop_queries(c);
    if (c->shape->overlap) add_values(c);
}

static kb_variable *new_variables(fw_kernel *kernel, int count, kb_value initial) {
    kb_variable *variables = FW_NEW(kernel->arena, kb_variable, count);
    for (int i = 0; i < count; i++) variables[i] = kb_variable_new(kernel->k, initial);
    return variables;
}

static void consume(void *context, const fw_flash_work *work) {
    consumer *c = context;
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    c->work = work;
    c->softmax = fw_start_softmax(kernel, c->m->f, work, &c->scores, c->team.number);
    c->totals = c->a->promotes ? new_variables(kernel, count_sums(c), kb_real(k, KB_F32, 0)) : c->sums.accumulators;
    fw_mma_clear(kernel, &c->sums, c->a->promotes);
    KB_IF (k, fw_index(kernel, work->steps, KB_PRED)) {
        walk_keys(c);
    }
    kb_value *sums = FW_NEW(kernel->arena, kb_value, count_sums(c));
    for (int r = 0; r < count_sums(c); r++) sums[r] = kb_get(k, c->totals[r]);
    fw_finish_rows(&c->softmax, &c->sums, sums, c->m->splits);
}

static void start_products(consumer *c) {
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    const fw_attention *a = c->a;
    c->weight_tile = fw_weight_tile(a, c->shape);
    c->scores = fw_mma_plan_by_rows(a->engine, (fw_dtype[]){fw_source_type(a, FW_QUERIES), fw_source_type(a, FW_KEYS)},
                                    (int[]){FW_WARPGROUP_ROWS, c->shape->tile_n});
    c->sums = fw_mma_plan_by_rows(a->engine, (fw_dtype[]){c->weight_tile.type, fw_source_type(a, FW_VALUES)},
                                  (int[]){FW_WARPGROUP_ROWS, fw_padded_features(a, FW_VALUES)});
    fw_mma_start(kernel, &c->scores, &c->team);
    fw_mma_start(kernel, &c->sums, &c->team);
    c->fragments = new_variables(kernel, count_fragment_words(c), kb_undefined(k, KB_I32));
    c->tile = kb_variable_new(k, kb_undefined(k, KB_I32));
    c->has_dead_keys = kb_variable_new(k, kb_undefined(k, KB_PRED));
    for (int row = 0; row < FW_THREAD_ROWS; row++) c->rescales[row] = kb_variable_new(k, kb_undefined(k, KB_F32));
    if (a->engine != FW_MMA_SCALAR) return;
    int bytes = fw_shared_tile_bytes(&c->weight_tile);
    kb_value all = kb_shared(k, bytes * c->shape->consumers, FW_SWIZZLE_ALIGNMENT);
    c->weight_tile.base = kb_add(k, all, fw_index(kernel, fw_size_mul(kernel->sizes, c->team.number, bytes), KB_I32));
}

void fw_run_flash_consumers(const fw_flash_kernel *m) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    consumer c = {m, kernel, m->f->a, m->f->shape};
    fw_dim warp = fw_bind_below(kernel, fw_index(kernel, fw_size_sub(sizes, m->warp, FW_WARPGROUP_WARPS), KB_I32),
                                (int64_t)c.shape->consumers * FW_WARPGROUP_WARPS);
    fw_dim thread = fw_size_mul_add(sizes, warp, PTX_WARP, m->lane);
    c.everyone =
        (fw_team){thread, .threads = c.shape->consumers * PTX_WARPGROUP, .barrier = kb_i32(k, CONSUMERS_BARRIER)};
    c.team = (fw_team){fw_size_mod(sizes, thread, PTX_WARPGROUP), .threads = PTX_WARPGROUP,
                       .number = fw_size_div(sizes, thread, PTX_WARPGROUP)};
    c.team.barrier = fw_index(kernel, fw_size_add(sizes, FIRST_TEAM_BARRIER, c.team.number), KB_I32);
    for (int source = 0; source < FW_SOURCES; source++)
        c.cursors[source] = fw_cursor_new(kernel, c.a->sources[source].is_turned_over ? &m->turned : &m->rings[source]);
    start_products(&c);

    /* The last warpgroup gives the first its first turn, and the first takes the one that is left at the end. */
    KB_IF (k, fw_index(kernel, fw_size_at_least(sizes, c.team.number, c.shape->consumers - 1), KB_PRED)) {
        pass_turn(&c);
    }
    fw_walk_work(m, &(fw_walker){true, .visit = consume, &c});
    KB_IF (k, fw_index(kernel, fw_size_less(sizes, c.team.number, 1), KB_PRED)) {
        take_turn(&c);
    }
}
