/* The epilogue's stores, seen on the result's axes. */
#include "lower/ptx/matmul/product.h"

/* A set with those axes and no more, and the store's offset in it. */
static fw_expressions *flatten(const fw_task *task, const fw_product *product, const fw_store *store, fw_dim *offset) {
    fw_expressions *flat = fw_expressions_new(task->arena, task->sizes, task->body);
    fw_point point = {{0}};
    for (int axis = 0; axis < product->axes.rank; axis++)
        point.at[axis] = fw_add_axis(flat, product->axes.axes[axis].extent);
    fw_to_space(&product->axes, &point, 1);
    *offset = fw_is_indirect(product->epilogue, store->offset)
                  ? FW_NO_SIZE
                  : fw_index_at(product->epilogue, store->offset, &point, NULL, NULL);
    return flat;
}

static bool covers_result(const fw_product *product, const fw_store *store) {
    for (int axis = 0; axis < product->axes.rank; axis++)
        if (product->axes.axes[axis].extent != 1 && product->axes.axes[axis].mask & ~store->axes) return false;
    return !store->atomic;
}

static fw_strided strided_output(const fw_task *task, const fw_product *product, const fw_store *store) {
    const fw_strided none = {0};
    int bits = fw_dtype_bits(store->target->array.type);
    if (product->engine != FW_MMA_WARPGROUP || bits > 32 || bits < 8 || !covers_result(product, store) ||
        store->guard != 1 || product->axes.axes[FW_M].padding)
        return none;
    fw_dim offset = 0;
    const fw_expressions *flat = flatten(task, product, store, &offset);
    fw_strided strided = fw_find_strided(task, flat, store->target, offset);
    /* Only stmatrix turns a tile on its way to shared memory, and a box must start on a vector. */
    bool starts_anywhere =
        product->grouping == FW_GROUPED_ROWS && strided.axes[0] == fw_axis_of_side(fw_grouped_side(product));
    if (!strided.source || (strided.axes[0] == FW_M && bits != 16) || starts_anywhere) return none;
    /* TMA writes 16 bytes at a time, even past the end of a row, so it is given only the whole ones. */
    int vector = FW_VECTOR_BYTES * 8 / bits;
    strided.extents[0] = fw_size_mul(task->sizes, fw_size_div(task->sizes, strided.extents[0], vector), vector);
    return strided.extents[0] == 0 ? none : strided;
}

static bool can_be_vectored(const fw_product *product, const fw_store *store) {
    fw_expressions *set = product->epilogue;
    int bits = fw_dtype_bits(store->target->array.type);
    int vector = FW_VECTOR_BYTES * 8 / bits;
    int axis = product->axes.axes[FW_N].members[0];
    fw_dim first = 0;
    return product->engine == FW_MMA_WARPGROUP && bits >= 8 && bits <= 32 && covers_result(product, store) &&
           fw_grouped_side(product) != 1 && store->target->array.alignment >= FW_VECTOR_BYTES &&
           fw_size_divisor(set->sizes, set->extents[axis]) % vector == 0 &&
           fw_steps_within_runs(set, store->offset, axis, vector, 1, &first) &&
           fw_size_divisor(set->sizes, first) % vector == 0 &&
           fw_steps_within_runs(set, store->guard, axis, vector, 0, NULL);
}

void fw_find_outputs(const fw_task *task, fw_product *product) {
    const fw_expressions *set = product->epilogue;
    product->outputs = FW_NEW(task->arena, fw_strided, set->stores.count);
    product->is_vectored = FW_NEW(task->arena, bool, set->stores.count);
    for (size_t i = 0; i < set->stores.count; i++) {
        product->outputs[i] = strided_output(task, product, &set->stores.items[i]);
        product->is_vectored[i] = !product->outputs[i].source && can_be_vectored(product, &set->stores.items[i]);
    }
}

/* A thread holds each even column with the one after it. */
bool fw_writes_whole_bytes(const fw_task *task, const fw_product *product) {
    FW_EACH (store, product->epilogue->stores) {
        if (fw_dtype_bits(store->target->array.type) >= 8) continue;
        fw_dim offset = 0;
        fw_dim first = 0;
        fw_expressions *flat = flatten(task, product, store, &offset);
        if (!covers_result(product, store) || fw_grouped_side(product) == 1 ||
            !fw_steps_within_runs(flat, offset, FW_N, 2, 1, &first) || fw_size_divisor(task->sizes, first) % 2)
            return false;
    }
    return true;
}
