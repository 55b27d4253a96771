/* How a tile's elements are spread over registers, threads and the blocks of a cluster.
 *
 * A layout is a list of digits, least significant first. Each is at once the next digit of one holder's number
 * (register, thread or block) and the next digit of one axis's coordinate. Extents need not be powers of two. */
#ifndef FW_LOWER_PTX_TILE_LAYOUT_H
#define FW_LOWER_PTX_TILE_LAYOUT_H

#include "lower/ptx/tile/kernel.h"

enum { FW_MAX_AXES = 16, FW_MAX_DIGITS = 3 * FW_MAX_AXES };

/* A set of axes, a bit for each. */
typedef unsigned fw_axes;

static inline bool fw_has_axis(fw_axes axes, int axis) { return axes >> axis & 1; }

#define FW_EACH_AXIS(axis, axes)                                                                                       \
    for (int(axis) = 0; (axes) >> (axis); (axis)++)                                                                    \
        if (fw_has_axis(axes, axis))

typedef enum { FW_REGISTERS, FW_THREADS, FW_BLOCKS, FW_HOLDER_KINDS } fw_holder;

typedef struct {
    fw_holder holder;
    int axis, extent;
    int stride; /* its weight in the holder's number */
    int step;   /* and in the coordinate */
} fw_digit;

typedef struct {
    int rank;
    int shape[FW_MAX_AXES];
    int count[FW_HOLDER_KINDS];
    int digit_count;
    fw_digit digits[FW_MAX_DIGITS];
} fw_layout;

typedef struct {
    fw_dim at[FW_MAX_AXES];
} fw_point;

/* Of one element. */
fw_layout fw_layout_new(int rank);
void fw_layout_append(fw_layout *layout, fw_holder holder, int axis, int extent);
/* Leaves `axis` its lowest `inner` coordinates, and gives the rest to a new last axis. Fails if no digit can be cut
 * there. */
bool fw_layout_split(fw_layout *layout, int axis, int inner);
/* The coordinates of each of a thread's registers, for a tile whose first element is at `origin`. */
fw_point *fw_layout_points(fw_arena *arena, fw_sizes *sizes, const fw_layout *layout, const fw_team *team,
                           const fw_point *origin);
/* The product of the extents of a holder's digits on those axes. */
int fw_layout_extent(const fw_layout *layout, fw_holder holder, fw_axes axes);
/* The number that a holder's digits on those axes make by themselves. */
fw_dim fw_layout_part(fw_sizes *sizes, const fw_layout *layout, fw_holder holder, fw_axes axes, fw_dim number);

/* Moves a tile within a block from one layout to another of the same shape, through shared memory. */
void fw_convert_layout(fw_kernel *kernel, const fw_team *team, const fw_layout *from, const kb_value *values,
                       const fw_layout *to, kb_value *converted);
/* Among each four neighbouring lanes, word i of lane j changes places with word j of lane i. */
void fw_transpose_in_quads(fw_kernel *kernel, kb_value words[4]);
/* One register's value to and from shared memory. */
void fw_store_register(fw_kernel *kernel, ptx_address to, kb_value guard, kb_value value);
kb_value fw_load_register(fw_kernel *kernel, ptx_address from, kb_type type);
int fw_register_bytes(kb_type type);

#endif
