/* A matrix in shared memory, in the swizzled form that TMA, wgmma and ldmatrix all understand. */
#ifndef FW_LOWER_PTX_TILE_SHARED_H
#define FW_LOWER_PTX_TILE_SHARED_H

#include "lower/ptx/tile/element.h"

enum { FW_SWIZZLE_ALIGNMENT = 1024, FW_WIDEST_SWIZZLE = 128 };

/* Columns are contiguous. They are cut into boxes of `swizzle` bytes, and each box holds all the rows. */
typedef struct {
    kb_value base;
    fw_dtype type;
    int rows, columns;
    int swizzle; /* 32, 64 or 128 */
    int gap;     /* rows of other tiles between one box and the next */
} fw_shared_tile;

int fw_box_columns(const fw_shared_tile *tile);
int fw_box_count(const fw_shared_tile *tile);
int fw_shared_tile_bytes(const fw_shared_tile *tile);
/* Before swizzling, which is how TMA and descriptors name the start of a row that is a multiple of 8. */
fw_dim fw_shared_offset(fw_sizes *sizes, const fw_shared_tile *tile, fw_dim row, fw_dim column);
ptx_address fw_shared_element(fw_kernel *kernel, const fw_shared_tile *tile, fw_dim row, fw_dim column);
/* Writes `count` neighbouring elements, of up to 16 aligned bytes. `rounds` is as for fw_pack. */
void fw_store_shared_run(fw_kernel *kernel, const fw_shared_tile *tile, fw_dim row, fw_dim column,
                         const kb_value *values, int count, bool rounds);

#endif
