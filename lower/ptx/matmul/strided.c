/* Matrices in global memory that a tensor map or a vector copy can follow. */
#include "base/integer.h"
#include "lower/ptx/matmul/product.h"

fw_strided fw_find_strided(const fw_expressions *set, const fw_source *source, fw_dim offset, bool keeps_order) {
    fw_sizes *sizes = set->sizes;
    fw_strided strided = {0};
    fw_dim strides[FW_MAX_AXES];
    int bits = fw_dtype_bits(source->array.type);
    if (!fw_is_affine(set, offset, &strided.base, strides) || bits < 8) return strided;
    int inner = strides[0] == 1 || keeps_order || (set->extents[0] == 1 && strides[1] != 1) ? 0 : 1;
    if (strides[inner] != 1 && set->extents[inner] != 1) return strided;
    int64_t alignment = fw_gcd(fw_gcd(FW_VECTOR_BYTES, source->array.alignment),
                               fw_size_divisor(sizes, strided.base) % 16 * (bits / 8));
    for (int i = 0; i < set->rank; i++) {
        int axis = i < 2 ? i ^ inner : i;
        if (i >= 2 && strides[axis] == 0) continue;
        fw_dim stride = i && set->extents[axis] == 1 ? FW_VECTOR_BYTES : strides[axis];
        if (i && (stride == 0 || fw_size_least(sizes, stride) < 0)) return strided;
        if (i) alignment = fw_gcd(alignment, fw_size_divisor(sizes, stride) % 16 * (bits / 8));
        strided.axes[strided.rank] = axis;
        strided.extents[strided.rank] = set->extents[axis];
        strided.strides[strided.rank++] = i ? stride : 1;
    }
    strided.source = source;
    strided.alignment = (int)alignment;
    return strided;
}

bool fw_suits_tma(const fw_task *task, const fw_strided *strided) {
    if (!task->target->has_wgmma || !strided->source || strided->alignment < FW_VECTOR_BYTES ||
        strided->rank > FW_MAX_MAP_RANK)
        return false;
    for (int i = 0; i < strided->rank; i++) {
        /* An empty tensor may be bound to NULL, which a map cannot name. */
        if (fw_size_most(task->sizes, strided->extents[i]) > INT32_MAX / 2 || strided->extents[i] == 0) return false;
        if (strided->axes[i] == FW_DEPTH && fw_size_least(task->sizes, strided->extents[i]) < 1) return false;
        if (fw_dim_is_number(strided->strides[i]) && strided->strides[i] >= INT64_C(1) << 36) return false;
    }
    return true;
}

kb_value fw_strided_map(fw_kernel *kernel, const fw_strided *strided, int box_columns, int box_rows, int swizzle) {
    const fw_array *array = &strided->source->array;
    int bytes = fw_dtype_bits(array->type) / 8;
    fw_tensor_map map = {array->type, strided->rank, .swizzle_bytes = swizzle, .l2_promotion_bytes = 128};
    /* Fetching wider pays only if boxes start on those boundaries. */
    if (fw_size_divisor(kernel->sizes, strided->strides[1]) % (256 / bytes) == 0) map.l2_promotion_bytes = 256;
    for (int i = 0; i < strided->rank; i++) {
        map.dims[i] = strided->extents[i];
        map.strides[i] = fw_size_mul(kernel->sizes, strided->strides[i], bytes);
        map.box[i] = i == 0 ? box_columns : i == 1 ? box_rows : 1;
    }
    fw_buffer buffer = array->buffer;
    buffer.offset = fw_size_mul_add(kernel->sizes, strided->base, bytes, buffer.offset);
    return fw_map_argument(kernel, buffer, &map);
}

void fw_map_coordinates(fw_kernel *kernel, const fw_strided *strided, const fw_point *point,
                        kb_value coordinates[FW_MAX_MAP_RANK]) {
    for (int i = 0; i < strided->rank; i++) coordinates[i] = fw_index(kernel, point->at[strided->axes[i]], KB_I32);
}

static fw_strided strided_output(const fw_task *task, const fw_product *product, const fw_store *store) {
    const fw_tiling *axes = &product->result_axes;
    fw_expressions *flat = fw_expressions_new(task->arena, task->sizes, task->body);
    fw_point point = {{0}};
    bool is_whole = true;
    for (int axis = 0; axis < axes->rank; axis++) {
        fw_dim extent = axis == 0 ? product->n : axis == 1 ? product->m : product->batch_extents[axis - 2];
        point.at[axis] = fw_add_axis(flat, extent);
        is_whole &= extent == 1 || !(axes->axes[axis].mask & ~store->axes);
    }
    fw_to_space(axes, &point, 1);
    fw_strided strided =
        fw_find_strided(flat, store->target, fw_index_at(product->epilogue, store->offset, &point, NULL, NULL), true);
    /* TMA writes 16 bytes at a time, even past the end of a row, so it is given only the whole ones. */
    int vector = FW_VECTOR_BYTES * 8 / fw_dtype_bits(store->target->array.type);
    strided.extents[0] = fw_size_mul(task->sizes, fw_size_div(task->sizes, product->n, vector), vector);
    bool is_staged = is_whole && product->engine == FW_MMA_WARPGROUP &&
                     fw_dtype_bits(store->target->array.type) <= 32 && fw_suits_tma(task, &strided);
    return is_staged ? strided : (fw_strided){0};
}

void fw_find_outputs(const fw_task *task, fw_product *product) {
    const fw_expressions *set = product->epilogue;
    product->outputs = FW_NEW(task->arena, fw_strided, set->stores.count);
    for (size_t i = 0; i < set->stores.count; i++)
        product->outputs[i] = strided_output(task, product, &set->stores.items[i]);
}
