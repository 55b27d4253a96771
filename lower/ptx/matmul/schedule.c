#include "lower/ptx/matmul/schedule.h"

fw_status fw_plan_schedule(fw_task *task, const fw_product *product, const fw_matmul_shape *shape, fw_schedule *out) {
    *out = (fw_schedule){product, shape, .work = fw_count_batches(product)};
    if (product->grouping == FW_GROUPED_DEPTH)
        FW_TRY(fw_tabulate_groups(task, product->offsets, product->terms->sum.k, 0, "groups", &out->groups));
    for (int side = 0; side < 2; side++) {
        fw_dim extent = fw_side_extent(product, side);
        int height = shape->tile[side] * shape->cluster[side];
        out->counts[side] = fw_size_ceil_div(task->sizes, extent, height);
        if (side == fw_grouped_side(product) && extent != 0) {
            FW_TRY(fw_tabulate_groups(task, product->offsets, extent, height, "groups", &out->groups));
            out->counts[side] = out->groups.count;
        }
        out->work = fw_size_mul(task->sizes, out->work, out->counts[side]);
    }
    return FW_OK;
}

void fw_start_schedule(fw_kernel *kernel, fw_schedule *schedule) {
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_matmul_shape *shape = schedule->shape;
    fw_dim rank = fw_whole_block(kernel).block;
    kb_type type = fw_index_type(kernel, schedule->work);
    schedule->kernel = kernel;
    schedule->place[0] = fw_size_mod(sizes, rank, shape->cluster[0]);
    schedule->place[1] = fw_size_mod(sizes, fw_size_div(sizes, rank, shape->cluster[0]), shape->cluster[1]);
    schedule->place_k = shape->cluster_k > 1 ? rank : 0;
    schedule->first = fw_index(kernel, fw_size_div(sizes, kernel->block, fw_cluster_size(shape)), type);
    schedule->limit = fw_index(kernel, schedule->work, type);
    schedule->stride =
        kb_convert(k, kb_with(k, kb_div_unsigned, ptx_special_register(k, "nctaid.x"), fw_cluster_size(shape)), type);
}

/* The cluster's place among the tiles of one batch. */
static void find_in_bands(const fw_schedule *schedule, fw_dim tile, kb_type type, fw_dim positions[2]) {
    fw_kernel *kernel = schedule->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_dim *counts = schedule->counts;
    int band = schedule->shape->band;
    fw_dim band_tiles = fw_size_mul(sizes, band, counts[1]);
    fw_dim first_row = fw_size_mul(sizes, fw_size_div(sizes, tile, band_tiles), band);
    kb_value within = fw_index(kernel, fw_size_mod(sizes, tile, band_tiles), type);
    bool is_even = fw_size_divisor(sizes, counts[0]) % band == 0;
    kb_value height =
        fw_index(kernel, is_even ? band : fw_size_min(sizes, fw_size_sub(sizes, counts[0], first_row), band), type);
    kb_value down = kb_rem_unsigned(k, within, height);
    positions[0] = fw_bind_below(kernel, kb_add(k, down, fw_index(kernel, first_row, type)), counts[0]);
    positions[1] = fw_bind_below(kernel, kb_div_unsigned(k, within, height), counts[1]);
}

/* An index of the epilogue that is the same throughout a tile. */
static fw_dim at_work(const fw_product *product, const fw_work *work, fw_dim index) {
    fw_point point = work->origin;
    fw_to_space(&product->axes, &point, 1);
    return fw_index_at(product->epilogue, index, &point, NULL, NULL);
}

/* If a group's last rows would leave the second block of a pair idle, each block takes half a tile. Only one of its two
 * warpgroups then multiplies, and the pair is free sooner. */
static fw_dim rows_per_block(const fw_schedule *schedule, const fw_group_span *span, int side) {
    fw_sizes *sizes = schedule->kernel->sizes;
    const fw_matmul_shape *shape = schedule->shape;
    int tile = shape->tile[side];
    if (side != 0 || !shape->queue || shape->cluster[side] != 2 || shape->team_threads == PTX_WARPGROUP) return tile;
    fw_dim is_long = fw_size_less(sizes, tile, fw_size_sub(sizes, span->end, span->first));
    return fw_size_mul_add(sizes, is_long, tile / 2, tile / 2);
}

fw_work fw_locate_work(const fw_schedule *schedule, kb_value number) {
    fw_kernel *kernel = schedule->kernel;
    fw_sizes *sizes = kernel->sizes;
    const fw_product *product = schedule->product;
    const fw_matmul_shape *shape = schedule->shape;
    fw_dim bound = fw_bind_below(kernel, number, schedule->work);
    fw_dim tiles = fw_size_mul(sizes, schedule->counts[0], schedule->counts[1]);
    fw_axes batch_axes = (1U << product->axes.rank) - (1U << FW_FIRST_RESULT_BATCH);
    fw_dim positions[2];
    find_in_bands(schedule, batch_axes ? fw_size_mod(sizes, bound, tiles) : bound, number.type, positions);

    fw_work work = {0};
    fw_dim extents[FW_MAX_AXES];
    FW_EACH_AXIS (axis, batch_axes) extents[axis] = product->axes.axes[axis].extent;
    fw_unflatten(sizes, fw_size_div(sizes, bound, tiles), extents, batch_axes, work.origin.at);
    for (int side = 0; side < 2; side++) {
        fw_dim *origin = &work.origin.at[fw_axis_of_side(side)];
        work.numbers[side] = fw_size_mul_add(sizes, positions[side], shape->cluster[side], schedule->place[side]);
        *origin = fw_size_mul(sizes, work.numbers[side], shape->tile[side]);
        if (side != fw_grouped_side(product)) continue;
        work.span = fw_read_group_span(kernel, &schedule->groups, positions[side]);
        fw_dim rows = rows_per_block(schedule, &work.span, side);
        *origin = fw_size_mul_add(sizes, schedule->place[side], rows, work.span.first);
        if (rows != shape->tile[side])
            work.span.end = fw_size_min(sizes, work.span.end, fw_size_add(sizes, *origin, rows));
    }
    if (product->grouping == FW_GROUPED_DEPTH)
        work.span = fw_read_group_span(kernel, &schedule->groups, at_work(product, &work, product->group));
    return work;
}

static fw_dim steps_in_slab(const fw_schedule *schedule, const fw_work *work, const fw_term *term) {
    fw_sizes *sizes = schedule->kernel->sizes;
    bool is_grouped = schedule->product->grouping == FW_GROUPED_DEPTH;
    fw_dim k = is_grouped ? fw_size_max(sizes, fw_size_sub(sizes, work->span.end, work->span.first), 0) : term->sum.k;
    return fw_size_ceil_div(sizes, k, schedule->shape->depth);
}

static fw_dim all_steps(const fw_schedule *schedule, const fw_work *work, const fw_term *term) {
    fw_dim slabs = at_work(schedule->product, work, fw_slabs_at(&term->sum, &term->anchors->index));
    return fw_size_mul(schedule->kernel->sizes, steps_in_slab(schedule, work, term), slabs);
}

/* The splits' shares differ by one step at most. */
static fw_dim first_step(const fw_schedule *schedule, const fw_work *work, const fw_term *term, int later_splits) {
    const fw_product *product = schedule->product;
    fw_sizes *sizes = schedule->kernel->sizes;
    fw_dim split = fw_size_add(sizes, product->splits > 1 ? work->origin.at[product->axes.rank - 1] : schedule->place_k,
                               later_splits);
    return fw_size_div(sizes, fw_size_mul(sizes, split, all_steps(schedule, work, term)),
                       fw_parts_of_k(schedule->shape));
}

fw_dim fw_count_steps(const fw_schedule *schedule, const fw_work *work, const fw_term *term) {
    fw_sizes *sizes = schedule->kernel->sizes;
    fw_dim steps = fw_size_sub(sizes, first_step(schedule, work, term, 1), first_step(schedule, work, term, 0));
    return schedule->product->grouping == FW_GROUPED_ROWS ? fw_size_mul(sizes, steps, work->span.is_in_group) : steps;
}

int fw_depth_of_last_step(const fw_schedule *schedule, const fw_term *term) {
    bool walks_all_of_k = !fw_steps_vary(schedule->product) && fw_parts_of_k(schedule->shape) == 1;
    if (!walks_all_of_k || fw_walked_slabs(&term->sum) != 1 || !fw_dim_is_number(term->sum.k)) return 0;
    return (int)(term->sum.k % schedule->shape->depth);
}

/* A group's walk along K ends where the group does, so only its first step is partial. */
fw_site fw_site_of(const fw_schedule *schedule, const fw_work *work, const fw_term *term, int side, fw_dim step) {
    fw_kernel *kernel = schedule->kernel;
    fw_sizes *sizes = kernel->sizes;
    const fw_product *product = schedule->product;
    fw_site site = {.end = term->sum.k};
    site.origin.at[FW_OUTER] = work->origin.at[fw_axis_of_side(side)];
    for (int axis = FW_FIRST_RESULT_BATCH; axis < product->axes.rank; axis++)
        site.origin.at[axis - FW_FIRST_RESULT_BATCH + FW_FIRST_BATCH] = work->origin.at[axis];
    if (fw_parts_of_k(schedule->shape) > 1) {
        step = fw_size_add(sizes, step, first_step(schedule, work, term, 0));
        step =
            fw_bind_below(kernel, fw_index(kernel, step, fw_index_type(kernel, step)), all_steps(schedule, work, term));
    }
    fw_dim each = steps_in_slab(schedule, work, term);
    if (fw_walked_slabs(&term->sum) != 1) {
        site.origin.at[FW_SLAB] = fw_size_mul(sizes, fw_size_div(sizes, step, each), term->sum.shifts);
        step = fw_size_mod(sizes, step, each);
    }
    site.origin.at[FW_DEPTH] = fw_size_mul(sizes, step, schedule->shape->depth);
    if (product->grouping == FW_GROUPED_ROWS) site.origin.at[FW_SLAB] = work->span.group;
    if (product->grouping == FW_GROUPED_DEPTH) {
        site.first = work->span.first;
        site.end = work->span.end;
        site.origin.at[FW_DEPTH] =
            fw_size_mul_add(sizes, fw_size_sub(sizes, step, each), schedule->shape->depth, site.end);
    }
    return site;
}
