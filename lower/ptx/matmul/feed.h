/* How an operand reaches the tensor cores. Each part of a stage is a feed, which the producers fill with one of the
 * loaders. Either a feed holds the operand itself, or the feeds hold its loads and the consumers evaluate it. */
#ifndef FW_LOWER_PTX_MATMUL_FEED_H
#define FW_LOWER_PTX_MATMUL_FEED_H

#include "lower/ptx/matmul/window.h"
#include "lower/ptx/tile/mma.h"

/* The axes of an operand's set. Its outer axis is M or N, and the batch axes run innermost first. */
enum { FW_DEPTH, FW_OUTER, FW_SLAB, FW_FIRST_BATCH };

enum { FW_HALO_ROWS = 8 };

/* Side 0 is A, whose outer axis is the rows of the tile, and side 1 is B. */
typedef struct {
    fw_expressions *set; /* NULL for a scale that is absent */
    fw_expr *value;      /* in the type that is multiplied */
    fw_factor factor;    /* that the value is */
    int side;
    bool is_evaluated;
    double weight; /* about the instructions for each element, if it is computed by anyone */
} fw_operand;

typedef enum {
    FW_LOAD_BY_TMA,
    FW_LOAD_BY_COPY,      /* cp.async of vectors, from any address and under any condition */
    FW_LOAD_BY_WORDS,     /* cp.async of one word for each run of equal values: scales and the like */
    FW_LOAD_BY_COMPUTING, /* the fused-expression emitter, through registers: any strides, types and prologue */
} fw_loader;

const char *fw_loader_name(fw_loader loader);

typedef struct {
    const fw_operand *operand;
    const fw_expr *value;
    fw_loader loader;
    bool runs_along_outer; /* in global memory */
    bool is_transposed;    /* in shared memory */
    bool rounds_to_tf32;
    fw_strided strided;    /* for TMA, unless it is */
    fw_windowed *windowed; /* in im2col mode */
    bool has_halo;         /* the tile has FW_HALO_ROWS more rows */
    int copies;            /* of the tile, from successive slabs, if that is more than one */
    int copy_bytes;        /* for a copy */
    int runs[2];           /* for words: powers of two along K and the outer axis, or 0 for all of an axis */
} fw_feed;

/* Whether the producer's threads gather a convolution's windows, one for each row of the tile. */
static inline bool fw_gathers_windows(const fw_feed *feed) {
    return feed->loader != FW_LOAD_BY_TMA && feed->operand->factor.sliding.axes && !feed->is_transposed;
}

typedef FW_VEC(fw_feed) fw_feeds;

typedef struct {
    const fw_task *task;
    fw_mma_engine engine;
    fw_axes grouped; /* the axis, if any, along which tiles start wherever a group does */
    bool avoids_tma;
    bool takes_runs; /* the kernel keeps its tiles to fw_fits_runs */
} fw_feeding;

/* Chooses the cheapest way for an operand whose set is whole, and appends its feeds. */
void fw_feed_operand(const fw_feeding *how, fw_operand *operand, fw_feeds *feeds);
void fw_feed_scale(const fw_feeding *how, fw_operand *scale, fw_feeds *feeds);

/* A copy's value is a load under conditions, each of which gives zero if it fails. */
static inline bool fw_is_condition(const fw_expr *value) {
    return value->kind == FW_EXPR_CHOOSE && value->operands[2]->kind == FW_EXPR_CONSTANT &&
           value->operands[2]->constant.integer == 0 && value->type != FW_F8E8M0;
}

/* Where one step reads an operand: its tile's first point, and the range of K outside which the operand is zero. */
typedef struct {
    fw_point origin;
    fw_dim first, end;
} fw_site;

/* A batch at points that are given within the tile. */
fw_batch *fw_batch_in_tile(fw_kernel *kernel, const fw_operand *operand, const fw_site *site, const fw_point *points,
                           int count);
/* The values to pack for the tensor cores, with zeros outside K. `rounds` is as for fw_batch_stored_values. */
kb_value *fw_values_to_multiply(fw_batch *batch, const fw_expr *value, bool *rounds);

#endif
