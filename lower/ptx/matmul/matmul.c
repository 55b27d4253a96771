/* The matmul kernel, for every target and type. Blocks are persistent. One warpgroup produces: it fills a ring of
 * stages with the operands' loaders. The others consume: they multiply each stage and run the epilogue on each finished
 * tile. */
#include "lower/ptx/family/sweep.h"
#include "lower/ptx/matmul/epilogue.h"
#include "lower/ptx/matmul/loader.h"
#include "lower/ptx/tile/ring.h"

enum { FIRST_TURN_BARRIER = 1 };

typedef struct {
    fw_product product;
    fw_matmul_shape shape;
} analysis;

typedef struct {
    fw_kernel *kernel;
    const fw_product *product;
    const fw_matmul_shape *shape;
    fw_ring ring;
    fw_dim place[2];  /* of this block in its cluster */
    fw_dim counts[2]; /* of clusters' tiles along M and N */
    fw_dim work, steps;
    kb_value first_work, work_stride;
    fw_dim warp, lane;
} emitter;

static int cluster_size(const fw_matmul_shape *shape) { return shape->cluster[0] * shape->cluster[1]; }

/* The first element of a piece of work, on the result's axes. Within a batch, tiles go down a band before across. */
static fw_point locate(const emitter *e, kb_value work) {
    fw_kernel *kernel = e->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    fw_dim number = fw_bind_below(kernel, work, e->work);
    fw_dim tiles = fw_size_mul(sizes, e->counts[0], e->counts[1]);
    fw_dim tile = e->product->batch_rank ? fw_size_mod(sizes, number, tiles) : number;
    fw_dim band_tiles = fw_size_mul(sizes, e->shape->band, e->counts[1]);
    fw_dim first_row = fw_size_mul(sizes, fw_size_div(sizes, tile, band_tiles), e->shape->band);
    kb_value within = fw_index(kernel, fw_size_mod(sizes, tile, band_tiles), work.type);
    bool is_even = fw_size_divisor(sizes, e->counts[0]) % e->shape->band == 0;
    kb_value height = fw_index(
        kernel,
        is_even ? e->shape->band : fw_size_min(sizes, fw_size_sub(sizes, e->counts[0], first_row), e->shape->band),
        work.type);
    kb_value positions[] = {kb_rem_unsigned(k, within, height), {0}};
    positions[0] = kb_add(k, positions[0], fw_index(kernel, first_row, work.type));
    positions[1] = kb_div_unsigned(k, within, height);

    fw_point origin = {{0}};
    for (int side = 0; side < 2; side++) {
        fw_dim block = fw_size_mul_add(sizes, fw_bind_below(kernel, positions[side], e->counts[side]),
                                       e->shape->cluster[side], e->place[side]);
        origin.at[1 - side] = fw_size_mul(sizes, block, e->shape->tile[side]);
    }
    fw_unflatten(sizes, fw_size_div(sizes, number, tiles), e->product->batch_extents,
                 (1U << e->product->batch_rank) - 1, &origin.at[FW_FIRST_BATCH]);
    return origin;
}

static kb_value operand_buffer(const emitter *e, const fw_cursor *cursor, int number) {
    return kb_with(e->kernel->k, kb_add, fw_stage_buffer(e->kernel, cursor),
                   fw_operand_offset(e->product, e->shape, number));
}

static void load_operands(const emitter *e, const fw_operand_loader *loaders, fw_loader kind, const fw_cursor *cursor,
                          const fw_point *origin, fw_dim step) {
    const fw_team team = {fw_size_mod(e->kernel->sizes, e->kernel->thread, PTX_WARPGROUP), .threads = PTX_WARPGROUP};
    fw_sizes *sizes = e->kernel->sizes;
    if (e->product->splits > 1)
        step = fw_size_mul_add(sizes, origin->at[FW_FIRST_BATCH + e->product->batch_rank - 1], e->steps, step);
    for (int i = 0; i <= e->product->count; i++) {
        if (loaders[i].operand->loader != kind) continue;
        fw_point own = *origin;
        own.at[FW_OUTER] = origin->at[i == 0];
        own.at[FW_DEPTH] = fw_size_mul(sizes, step, e->shape->depth);
        kb_value buffer = operand_buffer(e, cursor, i);
        fw_load_operand(e->kernel, &team, &loaders[i], &own, buffer, fw_full_barrier(e->kernel, cursor));
    }
}

/* Each kind of loader arrives at the full barrier in its own way; fill_arrivals counts them. */
static void fill_stage(const emitter *e, const fw_operand_loader *loaders, const fw_cursor *cursor,
                       const fw_point *origin, fw_dim step, kb_value is_leader) {
    fw_kernel *kernel = e->kernel;
    kb *k = kernel->k;
    kb_value full = fw_full_barrier(kernel, cursor);
    int tma_bytes = 0;
    for (int i = 0; i <= e->product->count; i++)
        if (loaders[i].map.ref) tma_bytes += fw_shared_tile_bytes(&loaders[i].destination.tile);
    if (tma_bytes) {
        KB_IF (k, is_leader) {
            ptx_mbarrier_arrive_expecting(k, full, tma_bytes);
            load_operands(e, loaders, FW_LOAD_BY_TMA, cursor, origin, step);
        }
    }
    if (fw_count_loaders(e->product, FW_LOAD_BY_COPY)) {
        load_operands(e, loaders, FW_LOAD_BY_COPY, cursor, origin, step);
        ptx_copy_arrive(k, full);
    }
    if (fw_count_loaders(e->product, FW_LOAD_BY_COMPUTING)) {
        load_operands(e, loaders, FW_LOAD_BY_COMPUTING, cursor, origin, step);
        if (e->product->engine == FW_MMA_WARPGROUP) ptx_fence_proxy(k);
        ptx_mbarrier_arrive(k, ptx_shared(full, 0), kb_true(k));
    }
}

static int fill_arrivals(const fw_product *product) {
    return (fw_count_loaders(product, FW_LOAD_BY_TMA) > 0) +
           PTX_WARPGROUP * ((fw_count_loaders(product, FW_LOAD_BY_COPY) > 0) +
                            (fw_count_loaders(product, FW_LOAD_BY_COMPUTING) > 0));
}

static kb_value work_limit(const emitter *e) { return fw_index(e->kernel, e->work, e->first_work.type); }

static void produce(const emitter *e, const fw_operand_loader *loaders) {
    fw_kernel *kernel = e->kernel;
    kb *k = kernel->k;
    kb_value is_leader = kb_true(k);
    if (fw_count_loaders(e->product, FW_LOAD_BY_TMA)) {
        kb_value is_elected = ptx_elect(k);
        is_leader = kb_and(k, is_elected, fw_index(kernel, fw_size_less(kernel->sizes, e->warp, 1), KB_PRED));
    }
    bool works_alone = fw_count_loaders(e->product, FW_LOAD_BY_TMA) == 1 + e->product->count;
    KB_IF (k, works_alone ? is_leader : kb_true(k)) {
        const fw_cursor cursor = fw_cursor_new(kernel, &e->ring);
        KB_FOR (k, work, e->first_work, work_limit(e), e->work_stride) {
            const fw_point origin = locate(e, work);
            KB_FOR (k, step, kb_i32(k, 0), fw_index(kernel, e->steps, KB_I32), kb_i32(k, 1)) {
                fw_wait_empty(kernel, &cursor);
                fill_stage(e, loaders, &cursor, &origin, fw_bind_below(kernel, step, e->steps),
                           works_alone ? kb_true(k) : is_leader);
                fw_advance(kernel, &cursor);
            }
        }
        /* Nor may a thread exit before its asynchronous copies arrive. */
        if (cluster_size(e->shape) > 1 || fw_count_loaders(e->product, FW_LOAD_BY_COPY)) fw_drain(kernel, &cursor);
    }
}

/* The blocks that load into this one's stages are those in its row and its column of the cluster. */
static int count_feeders(const fw_matmul_shape *shape) { return shape->cluster[0] + shape->cluster[1] - 1; }

/* One lane of each warp tells each feeder that the stage is free. */
static void release(const emitter *e, kb_value empty_barrier) {
    fw_kernel *kernel = e->kernel;
    fw_sizes *sizes = kernel->sizes;
    const int *cluster = e->shape->cluster;
    ptx_address barrier = ptx_shared(empty_barrier, 0);
    if (cluster_size(e->shape) > 1) {
        fw_dim is_along_n = fw_size_at_least(sizes, e->lane, cluster[0]);
        fw_dim row = fw_size_mod(sizes, fw_size_mul_add(sizes, fw_size_sub(sizes, 1, is_along_n), e->lane, e->place[0]),
                                 cluster[0]);
        fw_dim column = fw_size_mod(
            sizes, fw_size_mul_add(sizes, is_along_n, fw_size_sub(sizes, e->lane, cluster[0] - 1), e->place[1]),
            cluster[1]);
        barrier =
            ptx_in_block(kernel->k, barrier, fw_index(kernel, fw_size_mul_add(sizes, column, cluster[0], row), KB_I32));
    }
    if (e->product->engine != FW_MMA_WARPGROUP) ptx_sync_warp(kernel->k);
    ptx_mbarrier_arrive(kernel->k, barrier,
                        fw_index(kernel, fw_size_less(sizes, e->lane, count_feeders(e->shape)), KB_PRED));
}

/* Returns the barrier of the stage that a lagging product may still be reading. */
static kb_value multiply_tile(const emitter *e, const fw_mma *mma, const fw_cursor *cursor) {
    fw_kernel *kernel = e->kernel;
    kb *k = kernel->k;
    fw_mma_clear(kernel, mma, fw_size_least(kernel->sizes, e->steps) > 0);
    kb_variable in_use = kb_variable_new(k, kb_i32(k, 0));
    KB_FOR (k, step, kb_i32(k, 0), fw_index(kernel, e->steps, KB_I32), kb_i32(k, 1)) {
        fw_mma_operand tiles[1 + FW_MOST_PRODUCTS];
        for (int i = 0; i <= e->product->count; i++) {
            tiles[i] = fw_operand_tile(e->product, e->shape, i);
            tiles[i].tile.base = operand_buffer(e, cursor, i);
        }
        kb_value is_later = kb_with(k, kb_gt, step, 0);
        fw_wait_full(kernel, cursor);
        if (fw_mma_lags(mma) && fw_count_loaders(e->product, FW_LOAD_BY_COPY)) ptx_fence_proxy(k);
        fw_mma_issue(kernel, mma, &tiles[0], &tiles[1], is_later);
        if (fw_mma_lags(mma)) {
            KB_IF (k, is_later) {
                release(e, kb_get(k, in_use));
            }
            kb_set(k, in_use, fw_empty_barrier(kernel, cursor));
        } else {
            release(e, fw_empty_barrier(kernel, cursor));
        }
        fw_advance(kernel, cursor);
    }
    return kb_get(k, in_use);
}

/* In ping-pong a team starts its main loop only when the other has issued all of its own. That keeps the tensor cores
 * on one tile at a time, and keeps a team from waiting on a phase of the ring that is two ahead. */
static void take_turn(const emitter *e, fw_dim team, kb_value work) {
    kb *k = e->kernel->k;
    KB_IF (k, kb_ne(k, work, e->first_work)) {
        ptx_barrier(k, fw_index(e->kernel, fw_size_add(e->kernel->sizes, FIRST_TURN_BARRIER, team), KB_I32),
                    2 * PTX_WARPGROUP);
    }
}

static void pass_turn(const emitter *e, fw_dim team, kb_value work) {
    kb *k = e->kernel->k;
    kb_value next = kb_add(k, work, e->work_stride);
    KB_IF (k, kb_lt(k, next, work_limit(e))) {
        ptx_barrier_arrive(k, fw_index(e->kernel, fw_size_sub(e->kernel->sizes, FIRST_TURN_BARRIER + 1, team), KB_I32),
                           2 * PTX_WARPGROUP);
    }
}

static void consume(const emitter *e) {
    fw_kernel *kernel = e->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_matmul_shape *shape = e->shape;
    const int producer_warps = PTX_WARPGROUP / PTX_WARP;
    fw_dim warp = fw_bind_below(kernel, fw_index(kernel, fw_size_sub(sizes, e->warp, producer_warps), KB_I32),
                                (int64_t)shape->consumers * producer_warps);
    fw_dim thread = fw_size_mul_add(sizes, warp, PTX_WARP, e->lane);
    fw_dim team_number = fw_size_div(sizes, thread, shape->team_threads);
    const fw_team team = {fw_size_mod(sizes, thread, shape->team_threads), .threads = shape->team_threads};
    const fw_mma mma =
        fw_mma_new(kernel, &team, e->product->operands[0].value->type, e->product->operands[1].value->type,
                   shape->tile[0], shape->tile[1], e->product->count);
    const fw_epilogue epilogue = fw_start_epilogue(kernel, e->product, shape, &mma, warp);
    const fw_cursor cursor = fw_cursor_new(kernel, &e->ring);
    if (shape->pingpong) fw_skip(kernel, &cursor, fw_index(kernel, fw_size_mul(sizes, team_number, e->steps), KB_I32));

    kb_value first = kb_mul_add(k, fw_index(kernel, team_number, e->first_work.type), e->work_stride, e->first_work);
    kb_value stride = kb_with(k, kb_mul, e->work_stride, shape->pingpong ? 2 : 1);
    KB_FOR (k, work, first, work_limit(e), stride) {
        const fw_point origin = locate(e, work);
        fw_preload_epilogue(&epilogue, &origin);
        if (shape->pingpong) take_turn(e, team_number, work);
        kb_value in_use = multiply_tile(e, &mma, &cursor);
        if (shape->pingpong) {
            pass_turn(e, team_number, work);
            fw_skip(kernel, &cursor, fw_index(kernel, e->steps, KB_I32));
        }
        const kb_value *accumulators = fw_mma_result(kernel, &mma);
        if (fw_mma_lags(&mma)) {
            KB_IF (k, fw_index(kernel, fw_size_at_least(sizes, e->steps, 1), KB_PRED)) {
                release(e, in_use);
            }
        }
        fw_emit_epilogue(&epilogue, &origin, accumulators);
    }
    fw_end_epilogue(&epilogue);
}

static void set_up(emitter *e) {
    fw_kernel *kernel = e->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_matmul_shape *shape = e->shape;
    const fw_team block = fw_whole_block(kernel);
    e->place[0] = fw_size_mod(sizes, block.block, shape->cluster[0]);
    e->place[1] = fw_size_div(sizes, block.block, shape->cluster[0]);
    kb_type type = fw_index_type(kernel, e->work);
    e->first_work = fw_index(kernel, fw_size_div(sizes, kernel->block, cluster_size(shape)), type);
    e->work_stride =
        kb_convert(k, kb_with(k, kb_div_unsigned, ptx_special_register(k, "nctaid.x"), cluster_size(shape)), type);
    /* The shuffle shows ptxas that the whole warp takes one branch, and holds one descriptor. */
    kb_value warp = ptx_shuffle(k, "idx", fw_index(kernel, fw_size_div(sizes, kernel->thread, PTX_WARP), KB_I32), 0);
    e->warp = fw_bind_below(kernel, warp, block.threads / PTX_WARP);
    e->lane = fw_size_mod(sizes, kernel->thread, PTX_WARP);
    e->ring = fw_ring_new(kernel, shape->stages, fw_stage_bytes(e->product, shape), fill_arrivals(e->product),
                          shape->team_threads / PTX_WARP * count_feeders(shape));
}

static const char *describe(fw_arena *arena, const fw_product *product, const fw_matmul_shape *shape) {
    static const char *const engines[] = {"wgmma", "mma.sync",
                                          "plain arithmetic, the general way for types that tensor cores do not take"};
    static const char *const loaders[] = {"TMA", "cp.async", "computing each element (the general way)"};
    const char *side_by_side = product->count > 1 ? fw_format(arena, " of %d products", product->count) : "";
    const char *split =
        shape->splits > 1 ? fw_format(arena, "; K split %d ways and summed by a second launch", shape->splits) : "";
    return fw_format(arena, "matmul%s in %dx%dx%d tiles by %s; A by %s, B by %s%s", side_by_side, shape->tile[0],
                     shape->tile[1], shape->depth, engines[product->engine], loaders[product->operands[0].loader],
                     loaders[product->operands[1].loader], split);
}

static fw_status emit_kernel(fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    fw_sizes *sizes = task->sizes;
    emitter e = {.product = product,
                 .shape = shape,
                 .steps = fw_size_ceil_div(sizes, product->k, (int64_t)shape->depth * product->splits),
                 .work = product->batches};
    for (int side = 0; side < 2; side++) {
        e.counts[side] =
            fw_size_ceil_div(sizes, side ? product->n : product->m, (int64_t)shape->tile[side] * shape->cluster[side]);
        e.work = fw_size_mul(sizes, e.work, e.counts[side]);
    }
    for (int i = 0; i <= product->count; i++) fw_look_up_buffers(task, product->operands[i].set);
    if (e.work == 0) return FW_OK;
    fw_kernel *kernel = e.kernel = fw_task_kernel(task, product->epilogue, (1 + shape->consumers) * PTX_WARPGROUP,
                                                  fw_size_mul(sizes, e.work, cluster_size(shape)));
    kb *k = kernel->k;
    kernel->launch.cluster = cluster_size(shape);
    kernel->launch.is_persistent = true;
    kernel->least_blocks = 1;
    set_up(&e);
    fw_operand_loader *loaders = FW_NEW(kernel->arena, fw_operand_loader, 1 + product->count);
    for (int i = 0; i <= product->count; i++) loaders[i] = fw_start_loader(kernel, product, shape, i, e.place);
    KB_IF (k, fw_index(kernel, fw_size_less(sizes, kernel->thread, 1), KB_PRED)) {
        for (int i = 0; i <= product->count; i++)
            if (loaders[i].map.ref) ptx_prefetch_map(k, loaders[i].map);
    }
    const fw_team block = fw_whole_block(kernel);
    if (cluster_size(shape) > 1)
        ptx_sync_cluster(k);
    else
        fw_sync_team(kernel, &block);
    fw_await_inputs(kernel);

    KB_IF (k, fw_index(kernel, fw_size_less(sizes, e.warp, PTX_WARPGROUP / PTX_WARP), KB_PRED)) {
        if (shape->producer_registers) ptx_set_register_count(k, shape->producer_registers, false);
        produce(&e, loaders);
        kb_else(k);
        if (shape->producer_registers) ptx_set_register_count(k, shape->consumer_registers, true);
        consume(&e);
    }
    return fw_task_launch(task, kernel, NULL);
}

static fw_status emit(fw_task *task) {
    analysis *found = task->analysis;
    task->unit->method = describe(task->job->arena, &found->product, &found->shape);
    fw_expressions *finish =
        found->shape.splits > 1 ? fw_split_product(task, &found->product, found->shape.splits) : NULL;
    FW_TRY(emit_kernel(task, &found->product, &found->shape));
    if (!finish) return FW_OK;
    fw_sweep sweep;
    FW_TRY(fw_plan_sweep(task, finish, 0, false, &sweep));
    return fw_emit_sweep(task, &sweep, "sum");
}

static fw_status analyse(fw_task *task) {
    analysis *found = task->analysis = FW_NEW(task->arena, analysis, 1);
    FW_TRY(fw_find_product(task, &found->product));
    if (!found->product.count) {
        task->family = &fw_sweep_family;
        return task->family->analyse(task);
    }
    FW_TRY(fw_choose_matmul_shape(task, &found->product, &found->shape));
    task->microseconds = found->shape.microseconds;
    return FW_OK;
}

const fw_family fw_matmul_family = {FW_OP_MATMUL, analyse, emit};
