/* Putting an iteration space's axes in memory order, and merging those that no access tells apart. */
#ifndef FW_LOWER_PTX_FAMILY_TILING_H
#define FW_LOWER_PTX_FAMILY_TILING_H

#include "lower/ptx/family/family.h"

/* A load or store, at the sizes that heuristics plan for. */
typedef struct {
    const fw_expr *load; /* NULL for a store */
    const fw_source *source;
    fw_dim offset;
    fw_axes axes;
    int64_t strides[FW_MAX_AXES];           /* their magnitudes */
    fw_dim origin, neighbours[FW_MAX_AXES]; /* the offsets at the first point, and one further along each axis */
    double bytes;
    bool is_heavy; /* among the largest, which the tile is shaped for */
} fw_access;

typedef struct {
    int members[FW_MAX_AXES], member_count; /* axes of the space, innermost first */
    fw_axes mask;
    fw_dim extent;
    int64_t planned;
    int64_t padding; /* points past the end of the first member, which `extent` counts too */
} fw_tile_axis;

typedef struct {
    fw_expressions *set;
    FW_VEC(fw_access) accesses;
    int rank;
    fw_tile_axis axes[FW_MAX_AXES]; /* innermost first */
} fw_tiling;

/* Lists the accesses and gives each axis of the space a tile axis of its own. There is always at least one. */
fw_tiling fw_order_axes(const fw_task *task, fw_expressions *set);
/* Brings what was planned up to date with the typical sizes, and keeps every choice. */
void fw_replan_tiling(const fw_task *task, fw_tiling *tiling);
/* Axes merge only if each of `classes` holds both or neither. With `always`, that is the only condition. */
void fw_merge_axes(fw_tiling *tiling, const fw_axes *classes, size_t class_count, bool always);

/* The tile axes that hold any of those axes of the space, and the reverse. */
fw_axes fw_tile_axes_of(const fw_tiling *tiling, fw_axes space_axes);
fw_axes fw_space_axes_of(const fw_tiling *tiling, fw_axes tile_axes);
/* Turns coordinates on the tile axes into coordinates in the space, in place. */
void fw_to_space(const fw_tiling *tiling, fw_point *points, int count);
/* The tile axis along which an access is contiguous, or -1. */
int fw_fastest_axis(const fw_tiling *tiling, const fw_access *access);
/* The most elements along a tile axis, up to 16 bytes, that an access is proved to move as one aligned vector. */
int fw_vector_width(const fw_tiling *tiling, const fw_access *access, int axis);

/* Takes apart a number whose digits have those extents, least significant first. The last takes what is left. */
void fw_unflatten(fw_sizes *sizes, fw_dim number, const fw_dim *extents, fw_axes axes, fw_dim *digits);

#endif
