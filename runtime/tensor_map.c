/* Encoding a plan's tensor maps for one execution. */
#include "runtime/program.h"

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
static void repair_small_map(const fw_device *device, uint64_t spanned_bytes, CUtensorMap *map) {
    if (device->kind == FW_DEVICE_CUDA && device->driver_version <= LAST_DRIVER_WITH_SMALL_MAP_FAULT &&
        spanned_bytes < SMALL_MAP_BYTES)
        map->opaque[1] &= ~(UINT64_C(1) << SMALL_MAP_FAULT_BIT);
}

fw_status fw_encode_tensor_map(const fw_run_state *run, const fw_tensor_map *map, void *base, CUtensorMap *out) {
    static const cuuint32_t element_steps[FW_MAX_MAP_RANK] = {1, 1, 1, 1, 1};
    cuuint64_t dims[FW_MAX_MAP_RANK], strides[FW_MAX_MAP_RANK] = {(cuuint64_t)fw_dtype_bits(map->type) / CHAR_BIT};
    cuuint32_t box[FW_MAX_MAP_RANK];
    bool is_empty = false;
    for (int i = 0; i < map->rank; i++) {
        dims[i] = (cuuint64_t)fw_run_evaluate(run, map->dims[i]);
        if (i) strides[i] = (cuuint64_t)fw_run_evaluate(run, map->strides[i]);
        box[i] = (cuuint32_t)map->box[i];
        is_empty |= dims[i] == 0;
    }
    /* A map needs an element, and mapped memory under it. */
    uint64_t spanned_bytes = strides[0];
    for (int i = 0; i < map->rank; i++) {
        if (is_empty) dims[i] = 1;
        if (is_empty && i) strides[i] = STRIDE_UNIT;
        spanned_bytes += (dims[i] - 1) * strides[i];
    }
    const fw_device *device = run->program->device;
    FW_TRY(FW_DRIVER_CALL(device->driver, cuTensorMapEncodeTiled, out, element_type(map), (cuuint32_t)map->rank,
                          is_empty ? run->program->placeholder : base, dims, strides + 1, box, element_steps,
                          CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(map->swizzle_bytes),
                          l2_promotion(map->l2_promotion_bytes), CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    repair_small_map(device, spanned_bytes, out);
    return FW_OK;
}
