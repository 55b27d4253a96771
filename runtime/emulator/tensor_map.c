#include "runtime/emulator/tensor_map.h"

#include "base/integer.h"
#include "base/map.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static_assert(sizeof(emu_tensor_map) <= sizeof(CUtensorMap), "a tensor map is 128 bytes");

enum { GRANULE = 16, LARGEST_BOX_SIDE = 256, LARGEST_STEP = 8, MOST_PIXELS = 1024 };

static uint64_t checksum(const emu_tensor_map *map) {
    size_t first = offsetof(emu_tensor_map, strides);
    return fw_hash((const char *)map + first, offsetof(emu_tensor_map, checksum) - first) + 1;
}

bool emu_tensor_map_is_intact(const emu_tensor_map *map) { return map->checksum == checksum(map); }

static emu_type element_type(CUtensorMapDataType type) {
    static const emu_type types[] = {
        [CU_TENSOR_MAP_DATA_TYPE_UINT8] = EMU_U8,      [CU_TENSOR_MAP_DATA_TYPE_UINT16] = EMU_U16,
        [CU_TENSOR_MAP_DATA_TYPE_UINT32] = EMU_U32,    [CU_TENSOR_MAP_DATA_TYPE_INT32] = EMU_S32,
        [CU_TENSOR_MAP_DATA_TYPE_UINT64] = EMU_U64,    [CU_TENSOR_MAP_DATA_TYPE_INT64] = EMU_S64,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT16] = EMU_F16,   [CU_TENSOR_MAP_DATA_TYPE_FLOAT32] = EMU_F32,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT64] = EMU_F64,   [CU_TENSOR_MAP_DATA_TYPE_BFLOAT16] = EMU_BF16,
        [CU_TENSOR_MAP_DATA_TYPE_TFLOAT32] = EMU_TF32,
    };
    return (size_t)type < FW_COUNT(types) ? types[type] : EMU_NO_TYPE;
}

static fw_status encode_dimension(const emu_tiling *tiling, unsigned axis, emu_tensor_map *map) {
    uint64_t size = tiling->sizes[axis], stride = axis ? tiling->strides[axis - 1] : emu_types[map->type].bits / 8;
    uint32_t step = tiling->steps[axis];
    if (!size || size > UINT64_C(1) << 32)
        return FW_FAIL(FW_INVALID, "dimension %u has size %" PRIu64 ", outside 1 to 2^32", axis, size);
    if (axis && (stride % GRANULE || stride >> 40))
        return FW_FAIL(FW_INVALID, "dimension %u has a stride of %" PRIu64 " bytes, not a multiple of 16 below 2^40",
                       axis, stride);
    if (!step || step > LARGEST_STEP)
        return FW_FAIL(FW_INVALID, "dimension %u has an element stride of %u, outside 1 to 8", axis, step);
    map->strides[axis] = stride;
    map->last_index[axis] = (uint32_t)(size - 1);
    map->steps[axis] = axis ? (uint8_t)step : 1;
    return FW_OK;
}

static fw_status encode_box(const emu_tiling *tiling, emu_tensor_map *map) {
    for (unsigned axis = 0; axis < map->rank; axis++) {
        uint32_t side = tiling->box[axis];
        if (!side || side > LARGEST_BOX_SIDE)
            return FW_FAIL(FW_INVALID, "dimension %u has a box side of %u, outside 1 to 256", axis, side);
        map->box[axis] = (uint16_t)fw_divide_up(side, map->steps[axis]);
    }
    return FW_OK;
}

static fw_status encode_corners(const emu_tiling *tiling, unsigned axis, emu_tensor_map *map) {
    int lower = tiling->lower_corner[axis], upper = tiling->upper_corner[axis], reach = 1 << (emu_im2col_bits(map) - 1);
    if (fw_lesser(lower, upper) < -reach || fw_greater(lower, upper) >= reach)
        return FW_FAIL(FW_INVALID, "dimension %u has the corners %d and %d, not both within %d to %d", axis + 1, lower,
                       upper, -reach, reach - 1);
    map->lower_corner[axis] = (int16_t)lower;
    map->upper_corner[axis] = (int16_t)upper;
    if (emu_last_base(map, axis) < lower)
        return FW_FAIL(FW_INVALID, "the bounding box is empty along dimension %u", axis + 1);
    return FW_OK;
}

static fw_status encode_im2col(const emu_tiling *tiling, emu_tensor_map *map) {
    uint32_t channels = tiling->box[0], pixels = tiling->box[1];
    if (map->rank < 3) return FW_FAIL(FW_INVALID, "an im2col map has rank 3 to 5, not %u", map->rank);
    if (!tiling->lower_corner || !tiling->upper_corner) return FW_FAIL(FW_INVALID, "an array is NULL");
    if (!channels || channels > LARGEST_BOX_SIDE)
        return FW_FAIL(FW_INVALID, "%u channels are outside 1 to 256", channels);
    if (!pixels || pixels > MOST_PIXELS) return FW_FAIL(FW_INVALID, "%u pixels are outside 1 to 1024", pixels);
    if (map->steps[map->rank - 1] != 1) return FW_FAIL(FW_INVALID, "an element stride across images is not emulated");
    map->is_im2col = true;
    map->box[0] = (uint16_t)channels;
    map->box[1] = (uint16_t)pixels;
    for (unsigned axis = 0; axis < map->rank - 2U; axis++) FW_TRY(encode_corners(tiling, axis, map));
    return FW_OK;
}

static fw_status check_kind(const emu_tiling *tiling) {
    emu_type type = element_type(tiling->type);
    if (!type) return FW_FAIL(FW_INVALID, "data type %d is not emulated", (int)tiling->type);
    if (tiling->interleave) return FW_FAIL(FW_INVALID, "interleaved layouts are not emulated");
    if ((unsigned)tiling->swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
        return FW_FAIL(FW_INVALID, "swizzle %d is not emulated", (int)tiling->swizzle);
    if (tiling->fill && emu_types[type].kind != EMU_KIND_FLOAT)
        return FW_FAIL(FW_INVALID, "only floats can be filled with NaN");
    if (!tiling->rank || tiling->rank > EMU_MOST_RANK)
        return FW_FAIL(FW_INVALID, "rank %u is outside 1 to 5", tiling->rank);
    if (!tiling->sizes || !tiling->box || !tiling->steps || (tiling->rank > 1 && !tiling->strides))
        return FW_FAIL(FW_INVALID, "an array is NULL");
    if ((uintptr_t)tiling->base % GRANULE) return FW_FAIL(FW_INVALID, "the base is not 16-byte aligned");
    return FW_OK;
}

fw_status emu_encode_tensor_map(const emu_tiling *tiling, CUtensorMap *out) {
    if (!out || (uintptr_t)out % EMU_TENSOR_MAP_ALIGNMENT) return FW_FAIL(FW_INVALID, "the map is not 64-byte aligned");
    FW_TRY(check_kind(tiling));
    emu_tensor_map map;
    memset(&map, 0, sizeof map);
    map.base = (uintptr_t)tiling->base;
    map.rank = (uint8_t)tiling->rank;
    map.type = (uint8_t)element_type(tiling->type);
    map.swizzle_width = (uint8_t)(GRANULE << tiling->swizzle);
    map.fill_byte = tiling->fill ? 0xFF : 0;
    for (unsigned axis = 0; axis < tiling->rank; axis++) FW_TRY(encode_dimension(tiling, axis, &map));
    FW_TRY(tiling->is_im2col ? encode_im2col(tiling, &map) : encode_box(tiling, &map));

    uint64_t row = map.box[0] * map.strides[0];
    if (row % GRANULE) return FW_FAIL(FW_INVALID, "the box's rows are %" PRIu64 " bytes, not a multiple of 16", row);
    if (tiling->swizzle && row > map.swizzle_width)
        return FW_FAIL(FW_INVALID, "the box's rows are %" PRIu64 " bytes, wider than the swizzle's %u", row,
                       map.swizzle_width);
    map.checksum = checksum(&map);
    memset((void *)out, 0, sizeof(CUtensorMap));
    memcpy((void *)out, &map, sizeof map);
    return FW_OK;
}
