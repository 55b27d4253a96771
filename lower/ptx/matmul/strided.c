#include "lower/ptx/matmul/strided.h"

static bool is_whole_vectors(const fw_sizes *sizes, const fw_source *source, fw_dim elements) {
    return fw_size_divisor(sizes, elements) % (FW_VECTOR_BYTES * 8 / fw_dtype_bits(source->array.type)) == 0;
}

bool fw_add_strided_axis(fw_strided *strided, int axis, fw_dim extent, fw_dim stride) {
    if (strided->rank == FW_MAX_MAP_RANK) return false;
    strided->axes[strided->rank] = axis;
    strided->extents[strided->rank] = extent;
    strided->strides[strided->rank++] = stride;
    return true;
}

fw_strided fw_find_strided(const fw_task *task, const fw_expressions *set, const fw_source *source, fw_dim offset) {
    const int64_t longest_stride = INT64_C(1) << 36;
    const fw_strided none = {0};
    fw_sizes *sizes = set->sizes;
    fw_strided strided = {source};
    fw_dim strides[FW_MAX_AXES];
    if (!task->target->has_wgmma || source->list.count || source->array.alignment < FW_VECTOR_BYTES ||
        !fw_is_affine(set, offset, &strided.base, strides) || !is_whole_vectors(sizes, source, strided.base))
        return none;
    int inner = strides[0] == 1 || (set->extents[0] == 1 && strides[1] != 1) ? 0 : 1;
    if (strides[inner] != 1 && set->extents[inner] != 1) return none;
    for (int i = 0; i < set->rank; i++) {
        int axis = i < 2 ? i ^ inner : i;
        fw_dim extent = set->extents[axis];
        if (i >= 2 && strides[axis] == 0) continue;
        fw_dim stride = !i ? 1 : extent == 1 ? 2 * FW_VECTOR_BYTES : strides[axis];
        bool steps_forward = stride != 0 && fw_size_least(sizes, stride) >= 0 && fw_size_least(sizes, stride) < longest_stride;
        if (!steps_forward || (i && !is_whole_vectors(sizes, source, stride)) || extent == 0 ||
            fw_size_most(sizes, extent) > INT32_MAX / 2 || !fw_add_strided_axis(&strided, axis, extent, stride))
            return none;
    }
    return strided;
}

/* A map counts four-bit elements by the byte. */
static int packed_in_byte(const fw_strided *strided) { return fw_dtype_bits(strided->source->array.type) < 8 ? 2 : 1; }

kb_value fw_strided_map(fw_kernel *kernel, const fw_strided *strided, const fw_shared_tile *tile, int rows) {
    fw_sizes *sizes = kernel->sizes;
    const fw_array *array = &strided->source->array;
    int packed = packed_in_byte(strided);
    fw_tensor_map map = {packed > 1 ? FW_U8 : array->type, strided->rank, .swizzle_bytes = tile->swizzle,
                         .l2_promotion_bytes = 128, .rounds_to_tf32 = strided->rounds_to_tf32};
    for (int i = 0; i < strided->rank; i++) {
        map.dims[i] = fw_size_ceil_div(sizes, strided->extents[i], i ? 1 : packed);
        map.strides[i] = fw_byte_offset(sizes, array->type, strided->strides[i]);
        map.box[i] = i == 0 ? fw_box_columns(tile) / packed : i == 1 ? rows : 1;
    }
    /* Fetching wider pays only if boxes start on those boundaries. */
    if (fw_size_divisor(sizes, map.strides[1]) % 256 == 0) map.l2_promotion_bytes = 256;
    fw_buffer buffer = array->buffer;
    buffer.offset = fw_size_add(sizes, fw_byte_offset(sizes, array->type, strided->base), buffer.offset);
    return fw_map_argument(kernel, buffer, &map);
}

void fw_map_coordinates(fw_kernel *kernel, const fw_strided *strided, const fw_point *point,
                        kb_value coordinates[FW_MAX_MAP_RANK]) {
    for (int i = 0; i < strided->rank; i++) {
        fw_dim at = fw_size_div(kernel->sizes, point->at[strided->axes[i]], i ? 1 : packed_in_byte(strided));
        coordinates[i] = fw_index(kernel, at, KB_I32);
    }
}
