/* Encoding a plan's tensor maps for one execution. */
#include "runtime/program.h"

#include "base/integer.h"

#include <assert.h>
#include <limits.h>

_Static_assert(sizeof(CUtensorMap) == FW_TENSOR_MAP_BYTES, "kernels take tensor maps of this size");

enum { STRIDE_UNIT = 16, LAST_DRIVER_WITH_SMALL_MAP_FAULT = 13010, SMALL_MAP_BYTES = 131072, SMALL_MAP_FAULT_BIT = 21 };

static CUtensorMapDataType element_type(const fw_tensor_map *map) {
    switch (map->type) {
    case FW_F64: return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    case FW_F32: return map->rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case FW_F16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case FW_BF16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case FW_I64: return CU_TENSOR_MAP_DATA_TYPE_INT64;
    case FW_I32: return CU_TENSOR_MAP_DATA_TYPE_INT32;
    case FW_I16: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    }
}

static CUtensorMapSwizzle swizzle(int bytes) {
    switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
    }
}

static CUtensorMapL2promotion l2_promotion(int bytes) {
    switch (bytes) {
    case 64: return CU_TENSOR_MAP_L2_PROMOTION_L2_64B;
    case 128: return CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    case 256: return CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
    default: return CU_TENSOR_MAP_L2_PROMOTION_NONE;
    }
}

/* Drivers up to CUDA 13.1 can set a bit that is wrong for a tensor of under 128 KiB. CUTLASS clears it likewise. */
static void repair_small_map(const fw_device *device, uint64_t bytes, CUtensorMap *map) {
    if (device->kind == FW_DEVICE_CUDA && device->driver_version <= LAST_DRIVER_WITH_SMALL_MAP_FAULT &&
        bytes < SMALL_MAP_BYTES)
        map->opaque[1] &= ~(UINT64_C(1) << SMALL_MAP_FAULT_BIT);
}

/* A map's tensor at the sizes of one execution. */
typedef struct {
    void *base;
    cuuint64_t dims[FW_MAX_MAP_RANK], strides[FW_MAX_MAP_RANK];
} extent;

static extent evaluate_extent(const fw_run_state *run, const fw_tensor_map *map, void *base) {
    extent tensor = {base, .strides = {(cuuint64_t)fw_dtype_bits(map->type) / CHAR_BIT}};
    for (int i = 0; i < map->rank; i++) tensor.dims[i] = (cuuint64_t)fw_run_evaluate(run, map->dims[i]);
    for (int i = 1; i < map->rank; i++) tensor.strides[i] = (cuuint64_t)fw_run_evaluate(run, map->strides[i]);
    return tensor;
}

static int im2col_axes(const fw_tensor_map *map) {
    int count = map->is_im2col ? map->rank - 2 : 0;
    assert(count <= FW_MAX_IM2COL_AXES);
    return count;
}

static bool is_empty(const fw_tensor_map *map, const extent *tensor) {
    for (int i = 0; i < map->rank; i++)
        if (!tensor->dims[i]) return true;
    for (int i = 0; i < im2col_axes(map); i++)
        if ((int64_t)tensor->dims[i + 1] + map->upper_corner[i] <= map->lower_corner[i]) return true;
    return false;
}

static uint64_t spanned_bytes(const extent *tensor, int rank) {
    uint64_t bytes = tensor->strides[0];
    for (int i = 0; i < rank; i++) bytes += (tensor->dims[i] - 1) * tensor->strides[i];
    return bytes;
}

static fw_status encode_tiled(const fw_driver *driver, const fw_tensor_map *map, const extent *tensor,
                              CUtensorMap *out) {
    static const cuuint32_t steps[FW_MAX_MAP_RANK] = {1, 1, 1, 1, 1};
    cuuint32_t box[FW_MAX_MAP_RANK];
    for (int i = 0; i < map->rank; i++) box[i] = (cuuint32_t)map->box[i];
    return FW_DRIVER_CALL(driver, cuTensorMapEncodeTiled, out, element_type(map), (cuuint32_t)map->rank, tensor->base,
                          tensor->dims, tensor->strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                          swizzle(map->swizzle_bytes), l2_promotion(map->l2_promotion_bytes),
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static fw_status encode_im2col(const fw_driver *driver, const fw_tensor_map *map, const extent *tensor,
                               CUtensorMap *out) {
    cuuint32_t steps[FW_MAX_MAP_RANK] = {1, 1, 1, 1, 1};
    for (int i = 0; i < im2col_axes(map); i++) steps[i + 1] = (cuuint32_t)map->steps[i];
    return FW_DRIVER_CALL(driver, cuTensorMapEncodeIm2col, out, element_type(map), (cuuint32_t)map->rank, tensor->base,
                          tensor->dims, tensor->strides + 1, map->lower_corner, map->upper_corner,
                          (cuuint32_t)map->box[0], (cuuint32_t)map->box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                          swizzle(map->swizzle_bytes), l2_promotion(map->l2_promotion_bytes),
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static fw_status encode(const fw_device *device, const fw_tensor_map *map, const extent *tensor, CUtensorMap *out) {
    FW_TRY((map->is_im2col ? encode_im2col : encode_tiled)(device->driver, map, tensor, out));
    repair_small_map(device, spanned_bytes(tensor, map->rank), out);
    return FW_OK;
}

/* A map needs an element, mapped memory under it, and for im2col a place for the filter. */
static fw_status encode_placeholder(const fw_program *program, fw_tensor_map map, extent tensor, CUtensorMap *out) {
    tensor.base = program->placeholder;
    for (int i = 0; i < map.rank; i++) tensor.dims[i] = 1;
    for (int i = 1; i < map.rank; i++) tensor.strides[i] = STRIDE_UNIT;
    for (int i = 0; i < FW_MAX_IM2COL_AXES; i++) map.lower_corner[i] = map.upper_corner[i] = 0;
    return encode(program->device, &map, &tensor, out);
}

fw_status fw_encode_tensor_map(const fw_run_state *run, const fw_tensor_map *map, void *base, CUtensorMap *out) {
    extent tensor = evaluate_extent(run, map, base);
    if (is_empty(map, &tensor)) return encode_placeholder(run->program, *map, tensor, out);
    return encode(run->program->device, map, &tensor, out);
}

bool fw_tensor_map_may_be_empty(const fw_sizes *sizes, const fw_tensor_map *map) {
    extent least = {0};
    for (int i = 0; i < map->rank; i++) least.dims[i] = (cuuint64_t)fw_greater(fw_size_least(sizes, map->dims[i]), 0);
    return is_empty(map, &least);
}
