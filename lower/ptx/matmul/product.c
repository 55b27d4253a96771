/* Finding M, N and the batch axes in the epilogue's space, and reading the operands on them. */
#include "lower/ptx/matmul/product.h"

#include "lower/ptx/expression/space.h"
#include "lower/ptx/matmul/convolution.h"

/* Of the instructions for each element of an operand, and for each result. */
enum { MOST_PROLOGUE_WEIGHT = 64, MOST_EPILOGUE_WEIGHT = 160 };

static int total_weight(const fw_expressions *set) {
    int weight = 0;
    FW_EACH (expr, set->exprs) weight += fw_expr_weight(set, *expr);
    return weight;
}

typedef fw_factor factor_finder(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth,
                                fw_dim slab);

static fw_contraction sum_of(const fw_term *term, int number) {
    fw_contraction sum = term->sum;
    sum.node = term->anchors[number].result->node;
    return sum;
}

/* The element, in an operand's set, that one side gives to a term's product. NULL for an absent scale. */
static fw_expr *element_of(const fw_product *product, const fw_term *term, int number, fw_operand *operand,
                           factor_finder *find) {
    fw_expressions *set = operand->set;
    fw_point point = {{0}};
    point.at[fw_axis_of_side(operand->side)] = set->coordinates[FW_OUTER];
    for (int axis = FW_FIRST_BATCH; axis < set->rank; axis++)
        point.at[axis - FW_FIRST_BATCH + FW_FIRST_RESULT_BATCH] = set->coordinates[axis];
    fw_to_space(&product->axes, &point, 1);
    fw_subscript result = term->anchors[number].index;
    for (int axis = 0; axis < FW_MAX_RANK; axis++)
        result.at[axis] = fw_index_at(product->epilogue, result.at[axis], &point, NULL, NULL);
    const fw_contraction sum = sum_of(term, number);
    fw_factor factor =
        find(&sum, operand->side ^ product->is_swapped, &result, set->coordinates[FW_DEPTH], set->coordinates[FW_SLAB]);
    operand->factor = factor;
    return factor.tensor.id ? fw_zero_unless(set, factor.is_present, fw_element(set, factor.tensor, &factor.index))
                            : NULL;
}

static fw_operand start_operand(const fw_task *task, const fw_product *product, const fw_term *term, int side) {
    fw_expressions *set = fw_expressions_new(task->arena, task->sizes, task->body);
    fw_add_axis(set, term->sum.k);
    fw_add_axis(set, fw_side_extent(product, side));
    fw_add_axis(set, term->sum.slabs);
    for (int axis = FW_FIRST_RESULT_BATCH; axis < product->axes.rank; axis++)
        fw_add_axis(set, product->axes.axes[axis].extent);
    return (fw_operand){set, .side = side};
}

static void finish_operand(const fw_task *task, fw_operand *operand, fw_expr *element, fw_dtype type) {
    operand->value = fw_cast_expr(operand->set, element, type);
    fw_finish_expressions(operand->set, operand->value, task->is_strict);
    fw_forbid_overwritten_loads(operand->set);
    if (total_weight(operand->set) > MOST_PROLOGUE_WEIGHT)
        fw_refuse(operand->set, "its operand takes too long to compute for every tile");
}

static fw_feeding feeding_of(const fw_task *task, const fw_product *product, int side) {
    fw_axes grouped = product->grouping == FW_GROUPED_DEPTH ? 1U << FW_DEPTH
                                                            : (fw_axes)(fw_grouped_side(product) == side) << FW_OUTER;
    return (fw_feeding){task, product->engine, grouped, .takes_runs = true};
}

static void read_operand(const fw_task *task, const fw_product *product, fw_term *term, int side, int number) {
    fw_operand *operand = side ? &term->b[number] : term->a;
    *operand = start_operand(task, product, term, side);
    operand->set->reduces_first_axis = true;
    fw_expr *element = element_of(product, term, number, operand, fw_factor_at);
    for (int i = 1; i < product->count && !side; i++)
        if (element_of(product, term, i, operand, fw_factor_at) != element)
            fw_refuse(operand->set, "its products neither share their left operand nor form one unrounded sum");
    finish_operand(task, operand, element, product->types[side]);
    const fw_feeding how = feeding_of(task, product, side);
    fw_feed_operand(&how, operand, &term->feeds);
}

static void read_scale(const fw_task *task, const fw_product *product, fw_term *term, int side, int number) {
    fw_operand scale = start_operand(task, product, term, side);
    fw_expr *element = element_of(product, term, number, &scale, fw_scale_at);
    if (!element) return;
    finish_operand(task, &scale, element, product->epilogue->product_type);
    term->scales[number][side] = scale;
    const fw_feeding how = feeding_of(task, product, side);
    fw_feed_scale(&how, &term->scales[number][side], &term->feeds);
}

static void read_operands(const fw_task *task, fw_product *product) {
    for (fw_term *term = product->terms; term < product->terms + product->term_count; term++) {
        term->a = FW_NEW(task->arena, fw_operand, 1 + product->count);
        term->b = term->a + 1;
        term->scales = fw_allocate(task->arena, (size_t)product->count, sizeof *term->scales);
        term->feeds = (fw_feeds){0};
        read_operand(task, product, term, 0, 0);
        for (int i = 0; i < product->count; i++) read_operand(task, product, term, 1, i);
        for (int i = 0; i < 2 * product->count && term->scale_block; i++) read_scale(task, product, term, i % 2, i / 2);
    }
}

/* Merges axes of the epilogue's space into one of the result, in the order that the first product likes them. */
static fw_tile_axis merged_axis(const fw_task *task, const fw_product *product, fw_axes axes) {
    fw_expressions *set = product->epilogue;
    const fw_term *first = product->terms;
    fw_type result = *fw_type_of(task->body, fw_node_result(task->body, first->sum.node, 0));
    fw_dim inner = result.dims[first->sum.inner_axis];
    fw_dim order[FW_MAX_RANK];
    fw_dim strides[FW_MAX_AXES] = {0};
    result.dims[first->sum.inner_axis] = 1;
    fw_row_major_strides(task->sizes, &result, order);
    for (int axis = 0; axis < result.rank; axis++)
        order[axis] = axis == first->sum.inner_axis ? 1 : fw_size_mul(task->sizes, order[axis], inner);
    fw_is_affine(set, fw_whole_offset_of(task->sizes, order, &first->anchors->index, result.rank), &(fw_dim){0},
                 strides);
    fw_tile_axis merged = {.mask = axes, .extent = 1};
    while (axes) {
        int next = __builtin_ctz(axes);
        FW_EACH_AXIS (axis, axes)
            if (fw_planned(task, strides[axis]) <= fw_planned(task, strides[next])) next = axis;
        merged.members[merged.member_count++] = next;
        merged.extent = fw_size_mul(task->sizes, merged.extent, set->extents[next]);
        axes &= ~(1U << next);
    }
    return merged;
}

static void arrange(const fw_task *task, fw_product *product, fw_axes m_axes, fw_axes n_axes) {
    fw_tiling *axes = &product->axes;
    *axes =
        (fw_tiling){product->epilogue, .rank = FW_FIRST_RESULT_BATCH,
                    .axes = {[FW_N] = merged_axis(task, product, n_axes), [FW_M] = merged_axis(task, product, m_axes)}};
    const fw_tile_axis batch = merged_axis(task, product, fw_all_axes(product->epilogue) & ~m_axes & ~n_axes);
    for (int i = 0; i < batch.member_count; i++)
        axes->axes[axes->rank++] = merged_axis(task, product, 1U << batch.members[i]);
    read_operands(task, product);
}

static fw_axes axes_in_index(const fw_expressions *set, const fw_subscript *index, unsigned positions) {
    fw_axes axes = 0;
    for (int axis = 0; axis < FW_MAX_RANK; axis++)
        if (fw_has_axis(positions, axis)) axes |= fw_axes_in(set, index->at[axis]);
    return axes;
}

/* The epilogue's axes that operand 0 or 1 of any product depends on. */
static fw_axes axes_of_operand(const fw_task *task, const fw_product *product, int position) {
    const fw_expressions *set = product->epilogue;
    fw_dim anywhere = fw_size_declare(task->sizes, "depth", 0, INT32_MAX, 1);
    fw_axes axes = product->grouping == FW_GROUPED_DEPTH ? fw_axes_in(set, product->group) : 0;
    for (const fw_term *term = product->terms; term < product->terms + product->term_count; term++) {
        for (int i = 0; i < product->count; i++) {
            const fw_contraction sum = sum_of(term, i);
            const fw_factor factor = fw_factor_at(&sum, position, &term->anchors[i].index, anywhere, anywhere);
            axes |= axes_in_index(set, &factor.index, ~0U) | fw_axes_in(set, factor.is_present) |
                    fw_axes_in(set, fw_slabs_at(&sum, &term->anchors[i].index));
        }
    }
    return axes;
}

/* A tile needs an axis to tell its padding by, even where M or N is 1. */
static fw_axes or_unit_axis(fw_expressions *set, fw_axes axes) {
    if (!axes) fw_add_axis(set, 1);
    return axes ? axes : 1U << (set->rank - 1);
}

/* A tile's reductions must take all of M or an inner part of it. */
static bool reduces_alike(const fw_product *product, int a, int b) {
    FW_EACH (anchor, product->epilogue->anchors)
        if (fw_has_axis(anchor->axes, a) != fw_has_axis(anchor->axes, b)) return false;
    return true;
}

static fw_loader slowest_loader(const fw_product *product) {
    fw_loader slowest = FW_LOAD_BY_TMA;
    FW_EACH (feed, product->terms->feeds)
        if (feed->loader > slowest && feed->loader != FW_LOAD_BY_WORDS && !feed->operand->side) slowest = feed->loader;
    return slowest;
}

/* M and N are the axes that only A, or only B, depends on. Batch axes that share B also join M, which fills tiles
 * better, as long as A loads no slower for it. */
static void choose_axes(const fw_task *task, fw_product *product) {
    fw_expressions *set = product->epilogue;
    const fw_term *first = product->terms;
    fw_axes a_axes = axes_of_operand(task, product, 0);
    fw_axes b_axes = axes_of_operand(task, product, 1);
    fw_axes own_rows = axes_in_index(set, &first->anchors->index, first->sum.own_axes[0]) & ~b_axes;
    const fw_tile_axis foldable = merged_axis(task, product, a_axes & ~b_axes & ~own_rows);
    fw_axes m_axes = or_unit_axis(set, own_rows);
    fw_axes n_axes = or_unit_axis(set, axes_in_index(set, &first->anchors->index, first->sum.own_axes[1]) & ~a_axes);
    arrange(task, product, m_axes, n_axes);
    for (int i = 0; i < foldable.member_count && !product->grouping; i++) {
        const fw_tile_axis *m = &product->axes.axes[FW_M];
        if (own_rows && !reduces_alike(product, m->members[m->member_count - 1], foldable.members[i])) break;
        fw_product taller = *product;
        arrange(task, &taller, m_axes |= 1U << foldable.members[i], n_axes);
        if (slowest_loader(&taller) > slowest_loader(product) || fw_side_extent(&taller, 0) == 0) break;
        *product = taller;
    }
}

/* Tiles start where groups do, so M must be the very rows that the offsets count. */
static void check_grouped_rows(const fw_product *product) {
    fw_expressions *set = product->epilogue;
    const fw_tile_axis *m = &product->axes.axes[FW_M];
    fw_dim rows = fw_type_of(set->body, fw_node_input(set->body, product->terms->sum.node, 0))->dims[0];
    if (m->member_count != 1 || m->extent != rows || (rows != 1 && product->group != set->coordinates[m->members[0]]))
        fw_refuse(set, "a grouped matmul's rows must stay as they are");
}

static void check_epilogue(fw_expressions *set) {
    enum { ADDED_AXES = 4 }; /* a unit M and N, the splits, and an operand's slabs */
    if (total_weight(set) > MOST_EPILOGUE_WEIGHT || set->rank > FW_MAX_AXES - ADDED_AXES - 1)
        fw_refuse(set, "its epilogue would be too long");
    FW_EACH (store, set->stores)
        FW_EACH_AXIS (axis, fw_all_axes(set) & ~store->axes)
            if (fw_size_least(set->sizes, set->extents[axis]) < 1)
                fw_refuse(set, "an output must be written even when the product is empty");
}

fw_status fw_find_product(const fw_task *task, fw_expressions *epilogue, fw_product *product) {
    *product = (fw_product){epilogue, .splits = 1};
    check_epilogue(epilogue);
    FW_TRY(fw_refusal_of(epilogue));
    FW_EACH (anchor, epilogue->anchors)
        *(anchor->reducer.op ? &product->reductions : &product->products) |= anchor->result->anchors;
    fw_find_terms(task, product);
    FW_TRY(fw_refusal_of(epilogue));
    choose_axes(task, product);
    if (product->grouping == FW_GROUPED_ROWS) check_grouped_rows(product);
    fw_find_outputs(task, product);
    return fw_refusal_of(epilogue);
}

fw_product fw_swap_product(const fw_task *task, const fw_product *product) {
    fw_product swapped = *product;
    swapped.is_swapped = true;
    for (int side = 0; side < 2; side++) swapped.types[side] = product->types[1 - side];
    arrange(task, &swapped, product->axes.axes[FW_N].mask, product->axes.axes[FW_M].mask);
    fw_find_outputs(task, &swapped);
    return swapped;
}

static bool has_loose_channels(const fw_product *product) {
    return product->term_count == 1 && product->count == 1 && product->engine == FW_MMA_WARPGROUP &&
           fw_flat_channels_fill(&product->terms->sum, fw_least_depth(product)) >= 0.5;
}

bool fw_pad_channels(const fw_task *task, const fw_product *product, fw_product *padded) {
    if (!has_loose_channels(product)) return false;
    *padded = *product;
    fw_make_taps_slabs(&padded->terms->sum);
    read_operands(task, padded);
    return padded->terms->feeds.count && padded->terms->feeds.items->windowed;
}

/* A's statistics are gathered in the registers that later compute it, in one walk. */
static void check_statistics(const fw_product *product, const fw_operand *operand) {
    FW_EACH (anchor, operand->set->anchors)
        if (!operand->is_evaluated || product->grouping == FW_GROUPED_DEPTH || !anchor->result->is_certain ||
            anchor->result->operands[0]->anchors || fw_has_axis(anchor->result->axes, FW_SLAB))
            fw_refuse(operand->set, "its operand needs a reduction that one walk along K cannot give");
}

static fw_status check_operand(const fw_product *product, const fw_operand *operand, size_t *buffers) {
    if (!operand->set) return FW_OK;
    check_statistics(product, operand);
    *buffers += operand->set->buffer_count;
    return fw_refusal_of(operand->set);
}

fw_status fw_check_product(const fw_task *task, const fw_product *product) {
    enum { ALIGNED_MAP_BYTES = 192, OTHER_WORDS = FW_MAX_NAMED_SIZES + 16 };
    size_t buffers = product->epilogue->buffer_count;
    size_t maps = product->epilogue->stores.count;
    for (const fw_term *term = product->terms; term < product->terms + product->term_count; term++) {
        for (int i = 0; i <= product->count; i++) FW_TRY(check_operand(product, &term->a[i], &buffers));
        for (int i = 0; i < 2 * product->count; i++)
            FW_TRY(check_operand(product, &term->scales[i / 2][i % 2], &buffers));
        FW_EACH (feed, term->feeds) {
            maps += feed->loader == FW_LOAD_BY_TMA;
            if (feed->operand > term->b && feed->operand < term->b + product->count &&
                feed->is_transposed != feed[-1].is_transposed)
                return FW_FAIL(FW_UNSUPPORTED, "its right operands are laid out differently");
        }
    }
    if (maps * ALIGNED_MAP_BYTES + (buffers + OTHER_WORDS) * sizeof(int64_t) > FW_MAX_ARGUMENT_BYTES ||
        buffers + maps + OTHER_WORDS > FW_MAX_KERNEL_ARGUMENTS)
        return FW_FAIL(FW_UNSUPPORTED, "it has more tensors than a kernel's parameters hold");
    if (!fw_writes_whole_bytes(task, product))
        return FW_FAIL(FW_UNSUPPORTED, "no thread would hold both halves of a byte of four-bit results");
    return FW_OK;
}

fw_dim fw_count_batches(const fw_product *product) {
    fw_dim batches = 1;
    for (int axis = FW_FIRST_RESULT_BATCH; axis < product->axes.rank; axis++)
        batches = fw_size_mul(product->epilogue->sizes, batches, product->axes.axes[axis].extent);
    return batches;
}

fw_dim fw_count_groups(const fw_product *product) {
    const fw_expressions *set = product->epilogue;
    return product->grouping ? fw_size_sub(set->sizes, fw_type_of(set->body, product->offsets)->dims[0], 1) : 1;
}

unsigned fw_loaders_of(const fw_product *product) {
    unsigned loaders = 0;
    for (int i = 0; i < product->term_count; i++)
        FW_EACH (feed, product->terms[i].feeds) loaders |= 1U << feed->loader;
    return loaders;
}

bool fw_has_uneven_work(const fw_product *product) {
    bool is_uneven = product->grouping;
    for (int i = 0; i < product->term_count; i++) is_uneven |= product->terms[i].sum.is_phased;
    return is_uneven;
}
