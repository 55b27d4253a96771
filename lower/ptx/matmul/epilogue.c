#include "lower/ptx/matmul/epilogue.h"

#include "base/integer.h"
#include "lower/ptx/matmul/reduction.h"
#include "lower/ptx/tile/reduce.h"

enum { WORKING_REGISTERS = 56 }; /* that a slice needs beyond the accumulators and the preloaded values */

typedef struct {
    fw_batch *batch;
    int first_register;
} slice;

typedef struct {
    const fw_anchor *anchor;
    fw_tile_reduction plan;
    fw_partial partial;
} reduction;

/* One tile on its way out. */
typedef struct {
    const fw_epilogue *epilogue;
    const fw_work *work;
    int count; /* of each thread's points */
    FW_VEC(slice) slices;
    FW_VEC(reduction) spread; /* the reductions that only a second launch reads */
    uint32_t unfinished;      /* their anchors */
} tile;

fw_epilogue fw_start_epilogue(fw_task *task, const fw_schedule *schedule, const fw_mma *mma, fw_dim warp,
                              fw_parts *parts) {
    fw_staging staging = fw_start_staging(schedule->kernel, schedule->product, schedule->shape, mma, warp);
    return (fw_epilogue){task, schedule->kernel, schedule->product, schedule, mma, staging, parts};
}

/* The points of `thread`'s registers on the result's axes. */
static fw_point *result_points(const fw_epilogue *epilogue, const fw_work *work, fw_dim thread) {
    fw_kernel *kernel = epilogue->kernel;
    const fw_point corner = {{[FW_ROW] = work->origin.at[FW_M], [FW_COLUMN] = work->origin.at[FW_N]}};
    fw_point *points =
        fw_layout_points(kernel->arena, kernel->sizes, &epilogue->mma->layout, &(fw_team){thread}, &corner);
    for (int r = 0; r < epilogue->mma->layout.count[FW_REGISTERS]; r++) {
        fw_point own = work->origin;
        own.at[FW_N] = points[r].at[FW_COLUMN];
        own.at[FW_M] = points[r].at[FW_ROW];
        points[r] = own;
    }
    return points;
}

static fw_point *space_points(const fw_epilogue *epilogue, const fw_work *work) {
    fw_point *points = result_points(epilogue, work, epilogue->mma->team.thread);
    fw_to_space(&epilogue->product->axes, points, epilogue->mma->layout.count[FW_REGISTERS]);
    return points;
}

static fw_batch *batch_of(const fw_epilogue *epilogue, const fw_work *work, const fw_point *points, int count) {
    const fw_product *product = epilogue->product;
    fw_batch *batch = fw_batch_new(epilogue->kernel, product->epilogue, points, count);
    batch->known_inside = fw_space_axes_of(&product->axes, ~0U << FW_FIRST_RESULT_BATCH);
    int side = fw_grouped_side(product);
    if (side >= 0) batch->end.at[product->axes.axes[fw_axis_of_side(side)].members[0]] = work->span.end;
    return batch;
}

void fw_preload_epilogue(const fw_epilogue *epilogue, const fw_work *work) {
    fw_kernel *kernel = epilogue->kernel;
    const fw_matmul_shape *shape = epilogue->schedule->shape;
    int count = epilogue->mma->layout.count[FW_REGISTERS];
    int spare = shape->consumer_registers - fw_accumulator_registers(epilogue->product, shape) - WORKING_REGISTERS;
    if (epilogue->mma->engine != FW_MMA_WARPGROUP || epilogue->product->terms->a->is_evaluated) return;
    fw_batch *batch = batch_of(epilogue, work, space_points(epilogue, work), count);
    FW_EACH (entry, batch->set->exprs) {
        const fw_expr *load = *entry;
        if (load->kind != FW_EXPR_LOAD || load->is_indirect) continue;
        const fw_global *array = &load->source->array;
        fw_chunks chunks = fw_plan_loads(kernel, array, fw_batch_load_places(batch, load), count);
        FW_EACH (chunk, chunks) {
            spare -= ptx_word_count(fw_chunk_bytes(array, *chunk));
            if (spare < 0) return;
            fw_load_chunk(kernel, array, *chunk, fw_element_address(kernel, array, chunk->first.offset),
                          chunk->first.guard);
        }
    }
}

const kb_value *fw_start_of_term(const fw_epilogue *epilogue, const fw_work *work, const fw_term *term,
                                 const kb_value *sums) {
    fw_batch *batch = batch_of(epilogue, work, space_points(epilogue, work), epilogue->mma->layout.count[FW_REGISTERS]);
    fw_batch_bind(batch, term[-1].results[0], sums);
    return fw_batch_values(batch, term->start);
}

/* Reductions */

static reduction start_reduction(const tile *t, const fw_anchor *anchor) {
    reduction r = {anchor};
    fw_plan_tile_reduction(t->epilogue->product, anchor, &t->epilogue->mma->layout, &r.plan);
    r.partial = (fw_partial){anchor->reducer, FW_NEW(t->epilogue->kernel->arena, fw_state,
                                                     fw_partial_count(&r.plan.layout, r.plan.reduced))};
    return r;
}

static fw_state *state_of(const tile *t, const reduction *r, int register_number) {
    return &r->partial
                .states[fw_partial_of(t->epilogue->kernel->sizes, &r->plan.layout, r->plan.reduced, register_number)];
}

/* A slice at a time, so that its values need not stay in registers. */
static void add_slice(const tile *t, const reduction *r, const slice *s) {
    fw_kernel *kernel = t->epilogue->kernel;
    fw_state *states = FW_NEW(kernel->arena, fw_state, s->batch->count);
    fw_batch_states(s->batch, r->anchor, ~0U, states);
    for (int p = 0; p < s->batch->count; p++) {
        fw_state *total = state_of(t, r, s->first_register + p);
        *total = total->fields->ref ? fw_combine_states(kernel, &r->anchor->reducer, *total, states[p]) : states[p];
    }
}

/* Each point's state, over the part of the tile that it is reduced with. */
static const fw_state *combine_threads(const tile *t, reduction *r) {
    fw_kernel *kernel = t->epilogue->kernel;
    fw_state *states = FW_NEW(kernel->arena, fw_state, t->count);
    fw_exchange_partials(kernel, &t->epilogue->mma->team, &r->plan.layout, r->plan.reduced, &r->partial, 1);
    for (int i = 0; i < t->count; i++) states[i] = *state_of(t, r, i);
    return states;
}

static void bind_reduction(const tile *t, const fw_anchor *anchor, const fw_state *states) {
    fw_kernel *kernel = t->epilogue->kernel;
    kb_value *values = FW_NEW(kernel->arena, kb_value, t->count);
    fw_map finished = {0};
    for (int r = 0; r < t->count; r++) {
        const intptr_t key = (intptr_t)states[r].fields[fw_field_count(&anchor->reducer) - 1].ref;
        kb_value *result = fw_map_insert(kernel->arena, &finished, &key, sizeof key, sizeof *result);
        if (!result->ref) *result = fw_finish_state(kernel, &anchor->reducer, states[r], anchor->count);
        values[r] = *result;
    }
    FW_EACH (s, t->slices) fw_batch_bind(s->batch, anchor->result, &values[s->first_register]);
}

/* A part is numbered by the tile's place on the axes that the reduction spans, and its first point writes it. */
static void write_parts(const tile *t, const fw_anchor *anchor, const fw_tile_reduction *plan, const fw_state *states) {
    const fw_epilogue *epilogue = t->epilogue;
    const fw_schedule *schedule = epilogue->schedule;
    fw_kernel *kernel = epilogue->kernel;
    fw_sizes *sizes = kernel->sizes;
    fw_dim number = 0;
    fw_dim count = 1;
    FW_EACH_AXIS (axis, plan->spread) {
        int side = axis == FW_N;
        bool is_batch = axis >= FW_FIRST_RESULT_BATCH;
        number = fw_size_mul_add(sizes, is_batch ? t->work->origin.at[axis] : t->work->numbers[side], count, number);
        count = fw_size_mul(sizes, count,
                            is_batch ? epilogue->product->axes.axes[axis].extent
                                     : fw_size_mul(sizes, schedule->counts[side], schedule->shape->cluster[side]));
    }
    const fw_point *within = fw_layout_points(kernel->arena, sizes, &plan->layout, &epilogue->mma->team, NULL);
    fw_place *numbers = FW_NEW(kernel->arena, fw_place, t->count);
    for (int r = 0; r < t->count; r++)
        numbers[r] = (fw_place){
            number, fw_size_less(sizes, fw_size_add(sizes, within[r].at[FW_ROW], within[r].at[FW_COLUMN]), 1)};
    FW_EACH (s, t->slices)
        fw_write_parts(epilogue->task, epilogue->parts, s->batch, (size_t)(anchor - s->batch->set->anchors.items),
                       &states[s->first_register], &numbers[s->first_register], count);
}

/* Does the reductions that lie within the tile, and starts the others. Anchors are listed after those that they read.
 */
static void start_reductions(tile *t) {
    FW_EACH (anchor, t->epilogue->product->epilogue->anchors) {
        if (!anchor->reducer.op) continue;
        reduction r = start_reduction(t, anchor);
        if (r.plan.spread) {
            FW_PUSH(t->epilogue->kernel->arena, t->spread, r);
            t->unfinished |= anchor->result->anchors;
            continue;
        }
        FW_EACH (s, t->slices) add_slice(t, &r, s);
        bind_reduction(t, anchor, combine_threads(t, &r));
    }
}

/* Stores */

/* TMA cannot finish a row that ends within a vector, and does not know where a group ends. Writing the rest of the
 * slice again does no harm. */
static void store_staged(const tile *t, fw_batch *batch, size_t store, const fw_point *corner) {
    const fw_epilogue *epilogue = t->epilogue;
    fw_kernel *kernel = epilogue->kernel;
    fw_sizes *sizes = kernel->sizes;
    const fw_strided *output = &epilogue->product->outputs[store];
    const fw_dim ends[] = {
        [FW_N] = fw_size_add(sizes, corner->at[FW_N], (int64_t)batch->count / FW_BLOCK_REGISTERS * FW_BLOCK_COLUMNS),
        [FW_M] = fw_size_add(sizes, corner->at[FW_M], FW_BLOCK_ROWS)};
    int grouped = fw_grouped_side(epilogue->product);
    fw_dim is_in_group = grouped < 0 ? 1 : fw_size_at_least(sizes, t->work->span.end, ends[fw_axis_of_side(grouped)]);
    bool has_tail = output->extents[0] != epilogue->product->axes.axes[output->axes[0]].extent;
    fw_dim is_mapped = has_tail ? fw_size_at_least(sizes, output->extents[0], ends[output->axes[0]]) : 1;
    fw_dim is_left = fw_size_sub(sizes, 1, fw_size_mul(sizes, is_in_group, is_mapped));
    bool rounds = false;
    const kb_value *values = fw_batch_stored_values(batch, batch->set->stores.items[store].value, &rounds);
    if (is_left) {
        KB_IF (kernel->k, fw_index(kernel, is_left, KB_PRED)) {
            fw_batch_store(batch, &(const fw_store *){&batch->set->stores.items[store]}, 1);
        }
    }
    fw_dim starts_mapped = has_tail ? fw_size_less(sizes, corner->at[output->axes[0]], output->extents[0]) : 1;
    KB_IF (kernel->k, fw_index(kernel, fw_size_mul(sizes, is_in_group, starts_mapped), KB_PRED)) {
        fw_stage_slice(&epilogue->staging, store, *corner, values, batch->count, rounds);
    }
}

static void store_vectors(const tile *t, fw_batch *batch, size_t number, const fw_point *corner) {
    const fw_epilogue *epilogue = t->epilogue;
    const fw_store *store = &batch->set->stores.items[number];
    fw_point *starts = NULL;
    int count = fw_find_vectors(&epilogue->staging, number, corner, batch->count, &starts);
    fw_to_space(&epilogue->product->axes, starts, count);
    const fw_place *places = fw_batch_store_places(batch_of(epilogue, t->work, starts, count), store);
    bool rounds = false;
    const kb_value *values = fw_batch_stored_values(batch, store->value, &rounds);
    fw_store_vectors(&epilogue->staging, number, places, values, batch->count, rounds);
}

/* Every value is computed before any is stored, since an output may overwrite an input. */
static void store_slice(const tile *t, fw_batch *batch, const fw_point *corner) {
    const fw_staging *staging = &t->epilogue->staging;
    const fw_expressions *set = batch->set;
    uint32_t unfinished = t->unfinished;
    FW_EACH (store, set->stores)
        if (!(store->value->anchors & unfinished)) fw_batch_stored_values(batch, store->value, &(bool){false});
    for (size_t i = 0; i < set->stores.count; i++) {
        const fw_store *store = &set->stores.items[i];
        if (store->value->anchors & unfinished) continue;
        if (staging->maps[i].ref)
            store_staged(t, batch, i, corner);
        else if (fw_stages_vectors(staging, i))
            store_vectors(t, batch, i, corner);
        else
            fw_batch_store(batch, &store, 1);
    }
}

static tile cut_into_slices(const fw_epilogue *epilogue, const fw_work *work, const kb_value *sums) {
    enum { SLICE_REGISTERS = FW_SLICE_COLUMNS / FW_BLOCK_COLUMNS * FW_BLOCK_REGISTERS };
    const fw_mma *mma = epilogue->mma;
    const fw_term *last = &epilogue->product->terms[epilogue->product->term_count - 1];
    const fw_point *points = space_points(epilogue, work);
    tile t = {epilogue, work, mma->layout.count[FW_REGISTERS]};
    int row = mma->column_blocks * FW_BLOCK_REGISTERS;
    for (int first = 0; first < t.count; first += FW_LAST(t.slices).batch->count) {
        fw_batch *batch = batch_of(epilogue, work, &points[first], (int)fw_lesser(SLICE_REGISTERS, row - first % row));
        for (int i = 0; i < mma->groups; i++) fw_batch_bind(batch, last->results[i], &sums[i * t.count + first]);
        FW_PUSH(epilogue->kernel->arena, t.slices, (slice){batch, first});
    }
    return t;
}

void fw_emit_epilogue(const fw_epilogue *epilogue, const fw_work *work, const kb_value *sums) {
    fw_kernel *kernel = epilogue->kernel;
    fw_sizes *sizes = kernel->sizes;
    tile t = cut_into_slices(epilogue, work, sums);
    const fw_point *corners = result_points(
        epilogue, work, fw_size_mul(sizes, fw_size_div(sizes, epilogue->mma->team.thread, PTX_WARP), PTX_WARP));
    /* The table of groups has entries to spare, which matter only as the empty parts of reductions. */
    bool may_be_spare = epilogue->product->grouping == FW_GROUPED_ROWS && !epilogue->product->reductions;
    KB_IF (kernel->k,
           fw_index(kernel, may_be_spare ? fw_size_less(sizes, work->span.first, work->span.end) : 1, KB_PRED)) {
        start_reductions(&t);
        FW_EACH (s, t.slices) {
            FW_EACH (r, t.spread) add_slice(&t, r, s);
            store_slice(&t, s->batch, &corners[s->first_register]);
        }
        FW_EACH (r, t.spread) write_parts(&t, r->anchor, &r->plan, combine_threads(&t, r));
    }
}

void fw_end_epilogue(const fw_epilogue *epilogue) { fw_end_staging(&epilogue->staging); }
