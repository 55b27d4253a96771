#include "runtime/emulator/machine.h"

#include <string.h>

/* Those before FIRST_SCALAR have an x, a y and a z. */
enum {
    THREAD,
    BLOCK_SIZE,
    BLOCK,
    GRID_SIZE,
    CLUSTER,
    CLUSTER_COUNT,
    BLOCK_IN_CLUSTER,
    CLUSTER_SIZE,
    LANE,
    WARP,
    RANK,
    RANK_COUNT,
    MULTIPROCESSOR_COUNT,
    LANES_EQUAL,
    LANES_BELOW,
    LANES_UP_TO,
    LANES_ABOVE,
    LANES_FROM,
    DYNAMIC_SHARED_SIZE,
};
enum { FIRST_SCALAR = LANE, AXES = 3 };

static const struct {
    const char *name;
    int architecture;
} registers[] = {
    [THREAD] = {"%tid"},
    [BLOCK_SIZE] = {"%ntid"},
    [BLOCK] = {"%ctaid"},
    [GRID_SIZE] = {"%nctaid"},
    [CLUSTER] = {"%clusterid", 90},
    [CLUSTER_COUNT] = {"%nclusterid", 90},
    [BLOCK_IN_CLUSTER] = {"%cluster_ctaid", 90},
    [CLUSTER_SIZE] = {"%cluster_nctaid", 90},
    [LANE] = {"%laneid"},
    [WARP] = {"%warpid"},
    [RANK] = {"%cluster_ctarank", 90},
    [RANK_COUNT] = {"%cluster_nctarank", 90},
    [MULTIPROCESSOR_COUNT] = {"%nsmid"},
    [LANES_EQUAL] = {"%lanemask_eq"},
    [LANES_BELOW] = {"%lanemask_lt"},
    [LANES_UP_TO] = {"%lanemask_le"},
    [LANES_ABOVE] = {"%lanemask_gt"},
    [LANES_FROM] = {"%lanemask_ge"},
    [DYNAMIC_SHARED_SIZE] = {"%dynamic_smem_size"},
};

int emu_special_register_named(const char *name, int architecture) {
    static const char *const axes[AXES] = {".x", ".y", ".z"};
    for (int which = 0; which < (int)FW_COUNT(registers); which++) {
        size_t length = strlen(registers[which].name);
        if (strncmp(name, registers[which].name, length) != 0 || architecture < registers[which].architecture) continue;
        for (int axis = 0; axis < AXES; axis++)
            if (strcmp(name + length, which < FIRST_SCALAR ? axes[axis] : "") == 0) return which * AXES + axis;
    }
    return -1;
}

uint32_t emu_thread_index(const emu_warp *warp, unsigned lane, unsigned axis) {
    const uint32_t *sizes = warp->cluster->launch->block;
    uint32_t thread = warp->index * EMU_LANES + lane;
    for (unsigned inner = 0; inner < axis; inner++) thread /= sizes[inner];
    return thread % sizes[axis];
}

uint64_t emu_special_register(const emu_warp *warp, unsigned lane, uint32_t index) {
    const emu_launch *launch = warp->cluster->launch;
    unsigned axis = index % AXES;
    emu_mask self = 1U << lane;
    switch (index / AXES) {
    case THREAD: return emu_thread_index(warp, lane, axis);
    case BLOCK_SIZE: return launch->block[axis];
    case BLOCK: return warp->block->index[axis];
    case GRID_SIZE: return launch->grid[axis];
    case CLUSTER: return warp->block->index[axis] / launch->cluster[axis];
    case CLUSTER_COUNT: return launch->grid[axis] / launch->cluster[axis];
    case BLOCK_IN_CLUSTER: return warp->block->index[axis] % launch->cluster[axis];
    case CLUSTER_SIZE: return launch->cluster[axis];
    case LANE: return lane;
    case WARP: return warp->index;
    case RANK: return warp->block->rank;
    case RANK_COUNT: return launch->cluster_blocks;
    case MULTIPROCESSOR_COUNT: return (uint64_t)launch->context->options.multiprocessors;
    case LANES_EQUAL: return self;
    case LANES_BELOW: return self - 1;
    case LANES_UP_TO: return self | (self - 1);
    case LANES_ABOVE: return ~(self | (self - 1));
    case LANES_FROM: return ~(self - 1);
    default: return launch->shared_end - launch->dynamic_shared_start;
    }
}
