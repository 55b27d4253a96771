/* Matrices in global memory that a tensor map can follow. */
#ifndef FW_LOWER_PTX_MATMUL_STRIDED_H
#define FW_LOWER_PTX_MATMUL_STRIDED_H

#include "lower/ptx/family/family.h"
#include "lower/ptx/tile/shared.h"

typedef struct {
    const fw_source *source; /* NULL if the tensor is not of that kind */
    fw_dim base;             /* in elements, as the strides */
    int rank;
    int axes[FW_MAX_MAP_RANK]; /* of the set: the contiguous one, the other, then the further ones that it steps along */
    fw_dim extents[FW_MAX_MAP_RANK], strides[FW_MAX_MAP_RANK];
    bool rounds_to_tf32;
} fw_strided;

/* The set's first two axes are the matrix's, and either may be the contiguous one. */
fw_strided fw_find_strided(const fw_task *task, const fw_expressions *set, const fw_source *source, fw_dim offset);
/* Fails if the map has no room for another axis. */
bool fw_add_strided_axis(fw_strided *strided, int axis, fw_dim extent, fw_dim stride);
/* A map whose boxes are the tile's, but of `rows` rows. */
kb_value fw_strided_map(fw_kernel *kernel, const fw_strided *strided, const fw_shared_tile *tile, int rows);
/* The map's coordinates of a point on the axes that `strided` names. */
void fw_map_coordinates(fw_kernel *kernel, const fw_strided *strided, const fw_point *point,
                        kb_value coordinates[FW_MAX_MAP_RANK]);

#endif
