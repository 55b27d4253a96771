/* The emulator's own contents for a CUtensorMap. */
#ifndef FW_RUNTIME_EMULATOR_TENSOR_MAP_H
#define FW_RUNTIME_EMULATOR_TENSOR_MAP_H

#include "runtime/emulator/context.h"
#include "runtime/emulator/form.h"

enum { EMU_MOST_RANK = 5, EMU_TENSOR_MAP_ALIGNMENT = 64 };

typedef struct {
    uint64_t base;
    uint64_t left_alone;                /* callers patch this word, to work around a fault of real drivers */
    uint64_t strides[EMU_MOST_RANK];    /* bytes */
    uint32_t last_index[EMU_MOST_RANK]; /* the size less one */
    uint16_t box[EMU_MOST_RANK];        /* elements copied */
    uint8_t steps[EMU_MOST_RANK];       /* between them */
    uint8_t rank, type, swizzle_width, fill_byte;
    uint64_t checksum;
} emu_tensor_map;

/* cuTensorMapEncodeTiled's arguments. */
typedef struct {
    CUtensorMapDataType type;
    cuuint32_t rank;
    void *base;
    const cuuint64_t *sizes, *strides;
    const cuuint32_t *box, *steps;
    CUtensorMapInterleave interleave;
    CUtensorMapSwizzle swizzle;
    CUtensorMapFloatOOBfill fill;
} emu_tiling;

FW_MUST_USE fw_status emu_encode_tensor_map(const emu_tiling *tiling, CUtensorMap *out);

/* False if emu_encode_tensor_map did not make these bytes. */
bool emu_tensor_map_is_intact(const emu_tensor_map *map);

#endif
