#include "lower/ptx/family/parts.h"

#include "base/integer.h"
#include "lower/ptx/family/tiling.h"
#include "lower/ptx/tile/reduce.h"

enum { RESULT, PART }; /* the axes of the second launch's tile */
enum { THREADS = 256, PARTS_PER_THREAD = 8 };

static fw_axes kept_axes(const fw_expressions *set, size_t anchor) {
    return fw_all_axes(set) & ~set->anchors.items[anchor].axes;
}

static fw_dim result_count(const fw_expressions *set, fw_axes kept) {
    fw_dim count = 1;
    FW_EACH_AXIS (axis, kept) count = fw_size_mul(set->sizes, count, set->extents[axis]);
    return count;
}

/* Results are numbered with the space's last axis fastest, which is most often the contiguous one. */
static fw_dim result_number(const fw_expressions *set, fw_axes kept, const fw_point *point) {
    fw_dim number = 0;
    FW_EACH_AXIS (axis, kept) number = fw_size_mul_add(set->sizes, number, set->extents[axis], point->at[axis]);
    return number;
}

static fw_point result_point(const fw_expressions *set, fw_axes kept, fw_dim number) {
    fw_point point = {{0}};
    for (int axis = set->rank - 1; axis >= 0; axis--) {
        if (!fw_has_axis(kept, axis)) continue;
        point.at[axis] = kept & ((1U << axis) - 1) ? fw_size_mod(set->sizes, number, set->extents[axis]) : number;
        number = fw_size_div(set->sizes, number, set->extents[axis]);
    }
    return point;
}

void fw_write_parts(fw_task *task, fw_parts *parts, fw_batch *batch, size_t anchor, const fw_state *states,
                    const fw_place *numbers, fw_dim count) {
    const fw_expressions *set = parts->set = batch->set;
    fw_axes kept = kept_axes(set, anchor);
    fw_dim results = result_count(set, kept);
    fw_place *places = FW_NEW(task->arena, fw_place, batch->count);
    kb_value *values = FW_NEW(task->arena, kb_value, batch->count);
    for (int p = 0; p < batch->count; p++)
        places[p] = (fw_place){
            fw_size_mul_add(set->sizes, numbers[p].offset, results, result_number(set, kept, &batch->points[p])),
            fw_size_mul(set->sizes, numbers[p].guard, fw_batch_is_inside(batch, kept, p))};
    FW_EACH_FIELD (field, states[0]) {
        fw_global *array = &parts->fields[anchor][field];
        kb_type type = states[0].fields[field].type;
        fw_dim bytes = fw_size_mul(set->sizes, fw_size_mul(set->sizes, count, results), fw_register_bytes(type));
        if (!array->type)
            *array = (fw_global){fw_task_scratch(task, bytes), fw_type_of_register(type), FW_VECTOR_BYTES};
        for (int p = 0; p < batch->count; p++) values[p] = states[p].fields[field];
        fw_store_elements(batch->kernel, array, places, batch->count, values, false);
    }
    parts->anchors |= 1U << anchor;
    parts->count[anchor] = count;
}

/* Anchors that keep the same axes, and the blocks that finish them. */
typedef struct {
    uint32_t anchors;
    fw_axes kept;
    fw_dim parts, results, first_block, end_block;
    fw_layout layout;
} group;

static fw_state *load_states(fw_kernel *kernel, const fw_parts *parts, const group *g, size_t anchor,
                             const fw_point *points) {
    fw_sizes *sizes = kernel->sizes;
    fw_state identity = fw_identity_state(kernel, &parts->set->anchors.items[anchor].reducer);
    fw_state *states = FW_NEW(kernel->arena, fw_state, g->layout.count[FW_REGISTERS]);
    for (int r = 0; r < g->layout.count[FW_REGISTERS]; r++) {
        const fw_dim *at = points[r].at;
        fw_dim guard =
            fw_size_mul(sizes, fw_size_less(sizes, at[RESULT], g->results), fw_size_less(sizes, at[PART], g->parts));
        fw_place place = {fw_size_mul_add(sizes, at[PART], g->results, at[RESULT]), guard};
        FW_EACH_FIELD (field, identity)
            fw_load_elements(kernel, &parts->fields[anchor][field], &place, 1, &states[r].fields[field]);
        states[r] = fw_select_state(kernel, fw_index(kernel, guard, KB_PRED), states[r], identity);
    }
    return states;
}

static void finish_group(fw_kernel *kernel, const fw_parts *parts, const group *g, fw_dim block) {
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_expressions *set = parts->set;
    const fw_team team = fw_whole_block(kernel);
    fw_running_states running[FW_MAX_ANCHORS];
    size_t members[FW_MAX_ANCHORS];
    int count = 0;
    for (uint32_t left = g->anchors; left; left &= left - 1, count++) {
        members[count] = (size_t)__builtin_ctz(left);
        running[count] = fw_start_running(kernel, &set->anchors.items[members[count]].reducer, 1);
    }
    fw_point origin = {{fw_size_mul(sizes, block, g->layout.shape[RESULT])}};
    fw_dim trips = fw_size_ceil_div(sizes, g->parts, g->layout.shape[PART]);
    KB_FOR (k, trip, kb_i32(k, 0), fw_index(kernel, trips, KB_I32), kb_i32(k, 1)) {
        origin.at[PART] = fw_size_mul(sizes, fw_bind_below(kernel, trip, trips), g->layout.shape[PART]);
        const fw_point *points = fw_layout_points(kernel->arena, sizes, &g->layout, &team, &origin);
        for (int i = 0; i < count; i++) {
            const fw_state *states = load_states(kernel, parts, g, members[i], points);
            fw_add_to_running(kernel, &running[i],
                              fw_fold_registers(kernel, &g->layout, 1U << PART, &running[i].reducer, states).states);
        }
    }
    fw_partial partials[FW_MAX_ANCHORS];
    for (int i = 0; i < count; i++)
        partials[i] = (fw_partial){running[i].reducer, fw_read_running(kernel, &running[i])};
    fw_exchange_partials(kernel, &team, &g->layout, 1U << PART, partials, count);

    origin.at[PART] = 0;
    const fw_point *own = fw_layout_points(kernel->arena, sizes, &g->layout, &team, &origin);
    KB_IF (k, fw_index(kernel,
                       fw_size_mul(sizes, fw_size_less(sizes, own->at[PART], 1),
                                   fw_size_less(sizes, own->at[RESULT], g->results)),
                       KB_PRED)) {
        fw_point point = result_point(set, g->kept, own->at[RESULT]);
        fw_batch *batch = fw_batch_new(kernel, set, &point, 1);
        for (int i = 0; i < count; i++) {
            const fw_anchor *anchor = &set->anchors.items[members[i]];
            kb_value result = fw_finish_state(kernel, &anchor->reducer, partials[i].states[0], anchor->count);
            fw_batch_bind(batch, anchor->result, &result);
        }
        FW_VEC(const fw_store *) stores = {0};
        FW_EACH (store, set->stores)
            if (store->value->anchors & g->anchors) FW_PUSH(kernel->arena, stores, store);
        fw_batch_store(batch, stores.items, stores.count);
    }
}

static group plan_group(const fw_task *task, const fw_parts *parts, uint32_t left, fw_dim first_block) {
    const fw_expressions *set = parts->set;
    size_t first = (size_t)__builtin_ctz(left);
    group g = {.kept = kept_axes(set, first),
               .parts = parts->count[first],
               .first_block = first_block,
               .layout = fw_layout_new(2)};
    for (; left; left &= left - 1)
        if (kept_axes(set, (size_t)__builtin_ctz(left)) == g.kept) g.anchors |= left & -left;
    g.results = result_count(set, g.kept);
    /* Enough threads along the parts that each loads its share at once, but a sector's worth along the results. */
    int64_t along = fw_power_of_two_above(fw_divide_up(fw_planned(task, g.parts), PARTS_PER_THREAD));
    along = fw_lesser(along, THREADS / fw_lesser(8, fw_power_of_two_above(fw_planned(task, g.results))));
    fw_layout_append(&g.layout, FW_THREADS, RESULT, THREADS / (int)along);
    fw_layout_append(&g.layout, FW_THREADS, PART, (int)along);
    fw_layout_append(
        &g.layout, FW_REGISTERS, PART,
        (int)fw_lesser(fw_divide_up(fw_greater(fw_planned(task, g.parts), 1), along), (int64_t)2 * PARTS_PER_THREAD));
    g.end_block = fw_size_add(set->sizes, first_block, fw_size_ceil_div(set->sizes, g.results, g.layout.shape[RESULT]));
    return g;
}

fw_status fw_finish_parts(fw_task *task, const fw_parts *parts) {
    FW_VEC(group) groups = {0};
    for (uint32_t left = parts->anchors; left; left &= ~FW_LAST(groups).anchors)
        FW_PUSH(task->arena, groups, plan_group(task, parts, left, groups.count ? FW_LAST(groups).end_block : 0));
    if (!groups.count) return FW_OK;
    fw_kernel *kernel = fw_task_kernel(task, parts->set, THREADS, FW_LAST(groups).end_block);
    fw_sizes *sizes = kernel->sizes;
    fw_await_inputs(kernel);
    FW_EACH (g, groups) {
        fw_dim is_own = fw_size_mul(sizes, fw_size_at_least(sizes, kernel->block, g->first_block),
                                    fw_size_less(sizes, kernel->block, g->end_block));
        KB_IF (kernel->k, fw_index(kernel, is_own, KB_PRED)) {
            kb_value block = fw_index(kernel, fw_size_sub(sizes, kernel->block, g->first_block), KB_I32);
            finish_group(kernel, parts, g,
                         fw_bind_below(kernel, block, fw_size_sub(sizes, g->end_block, g->first_block)));
        }
    }
    return fw_task_launch(task, kernel, "finish");
}
