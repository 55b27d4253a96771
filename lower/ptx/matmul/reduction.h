/* Reductions in a matmul's epilogue. One that lies within a tile is done there, and the rest of the epilogue may use
 * it: a norm over a short row, or the scale of a block. The others leave a part for each tile, for a second launch. */
#ifndef FW_LOWER_PTX_MATMUL_REDUCTION_H
#define FW_LOWER_PTX_MATMUL_REDUCTION_H

#include "lower/ptx/matmul/product.h"

typedef struct {
    fw_layout layout; /* the accumulators', with each side cut where the reduced part of it ends */
    fw_axes reduced;  /* of that layout */
    fw_axes spread;   /* the result's axes along which tiles each give a part; none if it lies within a tile */
} fw_tile_reduction;

/* Returns why it cannot be done on tiles of that layout, or NULL. */
const char *fw_plan_tile_reduction(const fw_product *product, const fw_anchor *anchor, const fw_layout *tile,
                                   fw_tile_reduction *out);

#endif
