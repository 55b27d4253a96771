#include "lower/ptx/matmul/epilogue.h"
#include "lower/ptx/matmul/roles.h"
#include "lower/ptx/matmul/stage.h"
#include "lower/ptx/tile/reduce.h"

/* Each team has one barrier to wait for its turn at, and one to combine reductions at. */
enum { FIRST_TURN_BARRIER = 1, FIRST_TEAM_BARRIER = 3 };

typedef struct {
    const fw_matmul_kernel *m;
    fw_kernel *kernel;
    fw_mma mma;
    fw_cursor cursor;
    fw_epilogue epilogue;
    fw_work work;
    kb_value **statistics; /* of the current term's A */
} consumer;

/* The blocks that load into this one's stages are those in its row and its column of the cluster. */
/* Its feeders are the blocks of its column of the cluster, and then the others of its row. */
static void release(const consumer *c, kb_value empty_barrier, bool lanes_have_read) {
    fw_sizes *sizes = c->kernel->sizes;
    const int *cluster = c->m->shape->cluster;
    const fw_dim *place = c->m->schedule.place;
    fw_dim lane = c->m->lane;
    fw_dim is_along_n = fw_size_at_least(sizes, lane, cluster[0]);
    fw_dim row =
        fw_size_mod(sizes, fw_size_mul_add(sizes, fw_size_sub(sizes, 1, is_along_n), lane, place[0]), cluster[0]);
    fw_dim column = fw_size_mod(
        sizes, fw_size_mul_add(sizes, is_along_n, fw_size_sub(sizes, lane, cluster[0] - 1), place[1]), cluster[1]);
    fw_release(c->kernel, &c->m->ring, empty_barrier, fw_size_mul_add(sizes, column, cluster[0], row), lanes_have_read);
}

static void finish_step(const consumer *c, bool lanes_have_read) {
    release(c, fw_empty_barrier(c->kernel, &c->cursor), lanes_have_read);
    fw_advance(c->kernel, &c->cursor);
}

static fw_stage await_stage(const consumer *c, const fw_term *term, fw_dim step) {
    fw_stage stage = {
        c->kernel, c->m->shape, &c->mma, term, fw_stage_buffer(c->kernel, &c->cursor), .statistics = c->statistics};
    for (int side = 0; side < 2; side++) stage.sites[side] = fw_site_of(&c->m->schedule, &c->work, term, side, step);
    fw_open_stage(&stage);
    fw_wait_full(c->kernel, &c->cursor);
    if (c->mma.engine == FW_MMA_WARPGROUP) {
        bool has_copied_tile = false;
        FW_EACH (feed, term->feeds) has_copied_tile |= feed->loader == FW_LOAD_BY_COPY && !feed->operand->is_evaluated;
        if (has_copied_tile) ptx_fence_proxy(c->kernel->k);
    }
    return stage;
}

#define EACH_STEP(step, c, steps)                                                                                      \
    KB_FOR ((c)->kernel->k, step, kb_i32((c)->kernel->k, 0), fw_index((c)->kernel, steps, KB_I32),                     \
            kb_i32((c)->kernel->k, 1))

static void gather_statistics(consumer *c, const fw_term *term, fw_dim steps) {
    fw_kernel *kernel = c->kernel;
    const fw_expressions *set = term->a->set;
    const fw_layout layout = fw_mma_fragment_layout(&c->mma, c->m->shape->depth);
    int rows = fw_partial_count(&layout, 1U << FW_COLUMN);
    fw_running_states running[FW_MAX_ANCHORS];
    for (size_t i = 0; i < set->anchors.count; i++)
        running[i] = fw_start_running(kernel, &set->anchors.items[i].reducer, rows);
    EACH_STEP(step, c, steps) {
        fw_stage stage = await_stage(c, term, fw_bind_below(kernel, step, steps));
        fw_gather_statistics(&stage, running);
        finish_step(c, true);
    }
    c->statistics = FW_NEW(kernel->arena, kb_value *, set->anchors.count);
    for (size_t i = 0; i < set->anchors.count; i++) {
        fw_partial partial = {running[i].reducer, fw_read_running(kernel, &running[i])};
        fw_exchange_partials(kernel, &c->mma.team, &layout, 1U << FW_COLUMN, &partial, 1);
        c->statistics[i] = FW_NEW(kernel->arena, kb_value, rows);
        for (int row = 0; row < rows; row++)
            c->statistics[i][row] =
                fw_finish_state(kernel, &partial.reducer, partial.states[row], set->anchors.items[i].count);
    }
}

/* What the main loop leaves. */
typedef struct {
    kb_variable in_use; /* the empty barrier of the stage that a lagging product may still be reading */
    bool lags;
    kb_variable *totals; /* with scales */
} loop_state;

static int count_accumulators(const consumer *c) { return c->mma.groups * c->mma.layout.count[FW_REGISTERS]; }

/* Each step's sums start from zero and are added to the totals under their scales, which also keeps FP8's short
 * accumulator short of harm. */
static void multiply_scaled_step(const consumer *c, fw_stage *stage, const kb_variable *totals) {
    kb *k = c->kernel->k;
    const kb_value *scales = fw_read_scales(stage);
    fw_mma_clear(c->kernel, &c->mma, true);
    fw_multiply_stage(stage, 0, kb_number(k, KB_PRED, 0));
    const kb_value *sums = fw_mma_result(c->kernel, &c->mma);
    finish_step(c, true);
    for (int i = 0; i < count_accumulators(c); i++) {
        kb_value sum = kb_convert(k, sums[i], totals[i].type);
        kb_set(k, totals[i], kb_mul_add(k, sum, scales[i], kb_get(k, totals[i])));
    }
}

static void multiply_step(const consumer *c, fw_stage *stage, kb_value is_later, kb_value accumulates,
                          loop_state *state) {
    kb *k = c->kernel->k;
    state->lags = fw_multiply_stage(stage, 0, accumulates);
    if (!state->lags) {
        finish_step(c, true);
        return;
    }
    KB_IF (k, is_later) {
        release(c, kb_get(k, state->in_use), false);
    }
    for (int shift = 1; shift < stage->term->sum.shifts; shift++) fw_multiply_stage(stage, shift, kb_true(k));
    kb_set(k, state->in_use, fw_empty_barrier(c->kernel, &c->cursor));
    fw_advance(c->kernel, &c->cursor);
}

/* The depth of a last step that needs fewer instructions than the others, and so stands after the loop; or 0. */
static int short_step_depth(const consumer *c, const fw_term *term) {
    if (c->mma.engine != FW_MMA_WARPGROUP || term->a->is_evaluated || term->scale_block) return 0;
    int depth = fw_depth_of_last_step(&c->m->schedule, term);
    return depth + c->mma.kind.depth <= c->m->shape->depth ? depth : 0;
}

/* The main loop. `start` is NULL for zeros. */
static loop_state multiply(const consumer *c, const fw_term *term, fw_dim steps, const kb_value *start) {
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    loop_state state = {kb_variable_new(k, kb_i32(k, 0))};
    if (term->scale_block) {
        kb_value zero = kb_number(k, fw_register_type(c->m->product->epilogue->product_type), 0);
        state.totals = FW_NEW(kernel->arena, kb_variable, count_accumulators(c));
        for (int i = 0; i < count_accumulators(c); i++) state.totals[i] = kb_variable_new(k, zero);
    } else if (start) {
        fw_mma_assign(kernel, &c->mma, start);
    } else {
        fw_mma_clear(kernel, &c->mma, fw_size_least(kernel->sizes, steps) > 0);
    }
    int short_depth = short_step_depth(c, term);
    fw_dim whole_steps = fw_size_sub(kernel->sizes, steps, short_depth > 0);
    EACH_STEP(step, c, whole_steps) {
        kb_value is_later = kb_with(k, kb_gt, step, 0);
        fw_stage stage = await_stage(c, term, fw_bind_below(kernel, step, whole_steps));
        if (state.totals)
            multiply_scaled_step(c, &stage, state.totals);
        else
            multiply_step(c, &stage, is_later, start ? kb_true(k) : is_later, &state);
    }
    if (short_depth) {
        kb_value is_later = kb_number(k, KB_PRED, whole_steps > 0);
        fw_stage stage = await_stage(c, term, whole_steps);
        stage.filled_depth = short_depth;
        multiply_step(c, &stage, is_later, start ? kb_true(k) : is_later, &state);
    }
    return state;
}

static const kb_value *take_sums(const consumer *c, const loop_state *state, fw_dim steps) {
    fw_kernel *kernel = c->kernel;
    if (state->totals) {
        kb_value *sums = FW_NEW(kernel->arena, kb_value, count_accumulators(c));
        for (int i = 0; i < count_accumulators(c); i++) sums[i] = kb_get(kernel->k, state->totals[i]);
        return sums;
    }
    const kb_value *sums = fw_mma_result(kernel, &c->mma);
    if (!state->lags) return sums;
    KB_IF (kernel->k, fw_index(kernel, fw_size_at_least(kernel->sizes, steps, 1), KB_PRED)) {
        release(c, kb_get(kernel->k, state->in_use), false);
    }
    return sums;
}

/* A warpgroup whose rows all lie past the end of their group only passes the stages on. The card runs at its power
 * limit, so the others gain by it. Returns the steps that are left to multiply. */
static fw_dim skip_if_past_end(const consumer *c, fw_dim steps) {
    fw_sizes *sizes = c->kernel->sizes;
    const fw_matmul_shape *shape = c->m->shape;
    int warpgroups = shape->team_threads / PTX_WARPGROUP;
    if (fw_grouped_side(c->m->product) != 0 || c->mma.engine != FW_MMA_WARPGROUP) return steps;
    fw_dim row = fw_size_mul_add(sizes, fw_size_div(sizes, c->mma.team.thread, PTX_WARPGROUP),
                                 shape->tile[0] / warpgroups, c->work.origin.at[FW_M]);
    fw_dim has_rows = fw_size_less(sizes, row, c->work.span.end);
    EACH_STEP(step, c, fw_size_mul(sizes, steps, fw_size_sub(sizes, 1, has_rows))) {
        fw_wait_full(c->kernel, &c->cursor);
        finish_step(c, true);
    }
    return fw_size_mul(sizes, steps, has_rows);
}

/* Passes over the stages of the other team's work. */
static void skip_work(const consumer *c, kb_value number) {
    fw_kernel *kernel = c->kernel;
    const fw_product *product = c->m->product;
    const fw_work work = fw_steps_vary(product) ? fw_locate_work(&c->m->schedule, number) : (fw_work){0};
    fw_dim steps = 0;
    for (const fw_term *term = product->terms; term < product->terms + product->term_count; term++)
        steps = fw_size_mul_add(kernel->sizes, fw_count_steps(&c->m->schedule, &work, term),
                                1 + fw_gathers_statistics(term), steps);
    fw_skip(kernel, &c->cursor, fw_index(kernel, steps, KB_I32));
}

/* In ping-pong a team starts its main loop only when the other has issued all of its own. That keeps the tensor cores
 * on one tile at a time, and keeps a team from waiting on a phase of the ring that is two ahead. */
static void take_turn(const consumer *c, kb_value number) {
    kb *k = c->kernel->k;
    const fw_schedule *schedule = &c->m->schedule;
    KB_IF (k, kb_ne(k, number, schedule->first)) {
        skip_work(c, kb_sub(k, number, schedule->stride));
        ptx_barrier(k,
                    fw_index(c->kernel, fw_size_add(c->kernel->sizes, FIRST_TURN_BARRIER, c->mma.team.number), KB_I32),
                    2 * PTX_WARPGROUP);
    }
}

static void pass_turn(const consumer *c, kb_value number) {
    kb *k = c->kernel->k;
    KB_IF (k, kb_lt(k, kb_add(k, number, c->m->schedule.stride), c->m->schedule.limit)) {
        ptx_barrier_arrive(
            k, fw_index(c->kernel, fw_size_sub(c->kernel->sizes, FIRST_TURN_BARRIER + 1, c->mma.team.number), KB_I32),
            2 * PTX_WARPGROUP);
    }
}

/* The other blocks of a cluster that splits K send their sums to the first, which adds them in order. */
static void finish_in_cluster(const consumer *c, const kb_value *sums) {
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_matmul_kernel *m = c->m;
    const fw_team *team = &c->mma.team;
    int bytes = fw_sums_bytes(m->product, m->shape);
    int each = fw_register_bytes(sums->type);
    int others = m->shape->cluster_k - 1;
    ptx_address own =
        fw_shared_address(kernel, kb_shared(k, others * bytes, each), fw_size_mul(sizes, team->thread, each));
    KB_IF (k, fw_index(kernel, m->schedule.place_k, KB_PRED)) {
        ptx_address to = own;
        to.base =
            kb_add(k, to.base, fw_index(kernel, fw_size_mul_add(sizes, m->schedule.place_k, bytes, -bytes), KB_I32));
        to = ptx_in_block(k, to, kb_i32(k, 0));
        ptx_address barrier = ptx_in_block(k, ptx_shared(m->sums_barrier, 0), kb_i32(k, 0));
        for (int i = 0; i < count_accumulators(c); i++, to.offset += (int64_t)team->threads * each)
            ptx_store_async(k, to, barrier, kb_true(k), sums[i]);
        kb_else(k);
        fw_await_bytes(kernel, team, m->sums_barrier, others * bytes, kb_i32(k, 0));
        kb_value *totals = FW_COPY(kernel->arena, kb_value, sums, count_accumulators(c));
        for (int i = 0; i < others * count_accumulators(c); i++, own.offset += (int64_t)team->threads * each) {
            kb_value *total = &totals[i % count_accumulators(c)];
            *total = kb_add(k, *total, fw_load_register(kernel, own, sums->type));
        }
        fw_emit_epilogue(&c->epilogue, &c->work, totals);
    }
}

static void consume_work(consumer *c, kb_value number) {
    const fw_product *product = c->m->product;
    const fw_term *last = &product->terms[product->term_count - 1];
    c->work = fw_locate_work(&c->m->schedule, number);
    fw_preload_epilogue(&c->epilogue, &c->work);
    if (c->m->shape->pingpong) take_turn(c, number);
    const kb_value *sums = NULL;
    for (const fw_term *term = product->terms; term <= last; term++) {
        fw_dim steps = fw_count_steps(&c->m->schedule, &c->work, term);
        if (fw_gathers_statistics(term)) gather_statistics(c, term, steps);
        steps = skip_if_past_end(c, steps);
        const loop_state state =
            multiply(c, term, steps, sums ? fw_start_of_term(&c->epilogue, &c->work, term, sums) : NULL);
        if (c->m->shape->pingpong && term == last) pass_turn(c, number);
        sums = take_sums(c, &state, steps);
    }
    if (c->m->shape->cluster_k > 1)
        finish_in_cluster(c, sums);
    else
        fw_emit_epilogue(&c->epilogue, &c->work, sums);
}

void fw_run_consumers(fw_matmul_kernel *m) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_matmul_shape *shape = m->shape;
    const int producer_warps = PTX_WARPGROUP / PTX_WARP;
    fw_dim warp = fw_bind_below(kernel, fw_index(kernel, fw_size_sub(sizes, m->warp, producer_warps), KB_I32),
                                (int64_t)shape->consumers * producer_warps);
    fw_dim thread = fw_size_mul_add(sizes, warp, PTX_WARP, m->lane);
    fw_team team = {fw_size_mod(sizes, thread, shape->team_threads), .threads = shape->team_threads,
                    .number = fw_size_div(sizes, thread, shape->team_threads)};
    team.barrier = fw_index(kernel, fw_size_add(sizes, FIRST_TEAM_BARRIER, team.number), KB_I32);
    consumer c = {m, kernel, fw_shape_mma(m->product, shape)};
    fw_mma_start(kernel, &c.mma, &team);
    c.epilogue = fw_start_epilogue(m->task, &m->schedule, &c.mma, warp, &m->parts);
    c.cursor = fw_cursor_new(kernel, &m->ring);

    const fw_schedule *schedule = &m->schedule;
    kb_value first =
        kb_mul_add(k, fw_index(kernel, team.number, schedule->first.type), schedule->stride, schedule->first);
    const fw_cursor queued = fw_cursor_new(kernel, &m->queue.ring);
    KB_FOR (k, number, first, schedule->limit, kb_with(k, kb_mul, schedule->stride, 1 + shape->pingpong)) {
        consume_work(&c, number);
        if (m->queue.ring.stages) kb_continue_at(k, kb_add(k, schedule->stride, fw_take_number(kernel, &queued, true)));
    }
    fw_end_epilogue(&c.epilogue);
}
