/* The emulator's own contents for a CUtensorMap. */
#ifndef FW_RUNTIME_EMULATOR_TENSOR_MAP_H
#define FW_RUNTIME_EMULATOR_TENSOR_MAP_H

#include "runtime/emulator/context.h"
#include "runtime/emulator/form.h"

enum { EMU_MOST_RANK = 5, EMU_MOST_SPATIAL_AXES = 3, EMU_TENSOR_MAP_ALIGNMENT = 64 };

typedef struct {
    uint64_t base;
    uint64_t left_alone;                /* callers patch this word, to work around a fault of real drivers */
    uint64_t strides[EMU_MOST_RANK];    /* bytes */
    uint32_t last_index[EMU_MOST_RANK]; /* the size less one */
    uint16_t box[EMU_MOST_RANK];        /* elements copied; for im2col, only the channels and the pixels */
    uint8_t steps[EMU_MOST_RANK];       /* between them */
    uint8_t rank, type, swizzle_width, fill_byte;
    bool is_im2col;
    int16_t lower_corner[EMU_MOST_SPATIAL_AXES], upper_corner[EMU_MOST_SPATIAL_AXES];
    uint64_t checksum;
} emu_tensor_map;

/* The arguments of cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col. */
typedef struct {
    CUtensorMapDataType type;
    cuuint32_t rank;
    void *base;
    const cuuint64_t *sizes, *strides;
    const cuuint32_t *box, *steps;
    CUtensorMapInterleave interleave;
    CUtensorMapSwizzle swizzle;
    CUtensorMapFloatOOBfill fill;
    bool is_im2col;
    const int *lower_corner, *upper_corner;
} emu_tiling;

/* The corners of an im2col map share 16 bits among their axes, and so do a copy's offsets. */
static inline unsigned emu_im2col_bits(const emu_tensor_map *map) { return 16 / (map->rank - 2U); }

/* The last place of the filter's base along a spatial axis, of which W is 0. */
static inline int64_t emu_last_base(const emu_tensor_map *map, unsigned spatial_axis) {
    return (int64_t)map->last_index[spatial_axis + 1] + map->upper_corner[spatial_axis];
}

FW_MUST_USE fw_status emu_encode_tensor_map(const emu_tiling *tiling, CUtensorMap *out);

/* False if emu_encode_tensor_map did not make these bytes. */
bool emu_tensor_map_is_intact(const emu_tensor_map *map);

#endif
