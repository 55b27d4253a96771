/* Split-K: too few tiles to fill the card are each shared by several blocks, along K. */
#include "lower/ptx/matmul/product.h"

bool fw_can_split(const fw_product *product) {
    return product->term_count == 1 && !fw_has_uneven_work(product) && !fw_gathers_statistics(product->terms) &&
           product->terms->sum.shifts == 1;
}

bool fw_can_finish_apart(const fw_product *product) {
    FW_EACH (store, product->epilogue->stores)
        if (fw_dtype_bits(store->target->array.type) < 8) return false;
    return fw_can_split(product) && !product->reductions;
}

/* Partial sums lie with the product's own columns fastest, then its rows, the batch axes and the split. Rows are padded
 * so that TMA can write them. */
static fw_dim partial_offset(fw_sizes *sizes, const fw_product *product, const fw_dim *coordinates, fw_dim *count) {
    enum { ROW_MULTIPLE = 4 };
    fw_dim offset = 0;
    *count = 1;
    for (int i = 0; i < product->axes.rank; i++) {
        int axis = i < FW_FIRST_RESULT_BATCH ? i ^ product->is_swapped : i;
        int multiple = i ? 1 : ROW_MULTIPLE;
        offset = fw_size_mul_add(sizes, coordinates[axis], *count, offset);
        *count = fw_size_mul(
            sizes, *count,
            fw_size_mul(sizes, fw_size_ceil_div(sizes, product->axes.axes[axis].extent, multiple), multiple));
    }
    return offset;
}

static fw_dim flat_coordinate(const fw_expressions *set, const fw_tile_axis *axis) {
    fw_dim flat = 0;
    for (int i = axis->member_count - 1; i >= 0; i--)
        flat = fw_size_mul_add(set->sizes, flat, set->extents[axis->members[i]], set->coordinates[axis->members[i]]);
    return flat;
}

static void sum_partials(fw_expressions *set, fw_anchor *anchor, fw_source *partials, fw_dim offset) {
    fw_dtype type = anchor->result->type;
    anchor->result->operands[0] = fw_intern_expr(
        set, (fw_expr){FW_EXPR_LOAD, type, .source = partials, .index = offset, .guard = 1, .is_certain = true});
    anchor->reducer = (fw_reducer){FW_OP_REDUCE_SUM, type, fw_register_type(type)};
    anchor->axes = 1U << (set->rank - 1);
}

fw_expressions *fw_split_product(fw_task *task, fw_product *product, int splits) {
    fw_sizes *sizes = task->sizes;
    fw_expressions *finish = product->epilogue;
    fw_tiling *axes = &product->axes;
    fw_dim finish_coordinates[FW_MAX_AXES];
    for (int axis = 0; axis < axes->rank; axis++) finish_coordinates[axis] = flat_coordinate(finish, &axes->axes[axis]);
    finish_coordinates[axes->rank] = fw_add_axis(finish, splits);
    axes->axes[axes->rank++].extent = product->splits = splits;

    fw_expressions *set = axes->set = product->epilogue = fw_expressions_new(task->arena, sizes, task->body);
    set->product_type = finish->product_type;
    for (int axis = 0; axis < axes->rank; axis++) {
        fw_add_axis(set, axes->axes[axis].extent);
        axes->axes[axis] = (fw_tile_axis){{axis}, 1, 1U << axis, set->extents[axis]};
    }
    fw_dim count = 0;
    fw_dim offset = partial_offset(sizes, product, set->coordinates, &count);
    for (int i = 0; i < product->count; i++) {
        fw_dtype type = set->product_type;
        fw_buffer buffer = fw_task_scratch(task, fw_size_mul(sizes, count, fw_dtype_bits(type) / 8));
        fw_expr *partial =
            fw_intern_expr(set, (fw_expr){FW_EXPR_ANCHOR, type, .constant.integer = i, .axes = fw_all_axes(set)});
        product->terms->results[i] = partial;
        FW_PUSH(task->arena, set->stores,
                (fw_store){fw_scratch_source(set, buffer, type, count), partial, offset, 1, fw_all_axes(set)});
        fw_source *partials = fw_scratch_source(finish, buffer, type, count);
        partials->array.dense_count = 0; /* the padding is never written */
        sum_partials(finish, &finish->anchors.items[i], partials,
                     partial_offset(sizes, product, finish_coordinates, &count));
    }
    fw_find_outputs(task, product);
    return finish;
}
