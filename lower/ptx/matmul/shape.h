/* A matmul kernel's knobs, and what follows from them. */
#ifndef FW_LOWER_PTX_MATMUL_SHAPE_H
#define FW_LOWER_PTX_MATMUL_SHAPE_H

#include "lower/ptx/matmul/product.h"

enum { FW_STAGING_BYTES = 2048 }; /* of one buffer, in which a warp gathers results for a TMA store */

typedef struct {
    int swap;       /* whether it is for the product with its sides exchanged */
    int halo;       /* or for the one whose taps share a tile */
    int pads;       /* whether that product has its channels padded; never with a swap */
    int tile[2];    /* along M and N */
    int depth;      /* of K in one stage */
    int cluster[2]; /* blocks along M, which share B, and along N, which share A */
    int pingpong;  /* each consumer warpgroup takes whole tiles in turn, so that its epilogue hides under the other's */
    int splits;    /* blocks that share one tile, each taking a part of K */
    int cluster_k; /* or blocks of a cluster that do so, adding their sums in shared memory; each cluster takes one tile
                    */
    int stages;
    int band;    /* tiles are walked in bands this many clusters tall, to reuse L2 */
    int streams; /* a bit for each side whose operand should not stay in L2 */

    int queue;     /* clusters take the next tile when they are ready for it, rather than stride over the tiles */
    int lookahead; /* steps that are fetched into L2 at a time, as many steps before their turn */

    /* These follow from the knobs. */
    int neighbours;      /* other tiles of B whose boxes alternate with one's own, so that wgmma takes all as one */
    int consumers;       /* warpgroups */
    int team_threads;    /* that share one tile */
    int staging_buffers; /* for each consumer warp */
    int stage_bytes;
    int producer_registers, consumer_registers;
    double microseconds;
} fw_matmul_shape;

/* Fills in what follows from the knobs, with as many stages as fit if `stages` is 0. Returns why the shape cannot be
 * built, or NULL. */
const char *fw_derive_shape(const fw_task *task, const fw_product *product, fw_matmul_shape *shape);
fw_mma fw_shape_mma(const fw_product *product, const fw_matmul_shape *shape);
int fw_accumulator_registers(const fw_product *product, const fw_matmul_shape *shape);
static inline bool fw_multicasts(const fw_matmul_shape *shape) { return shape->cluster[0] * shape->cluster[1] > 1; }
static inline int fw_cluster_size(const fw_matmul_shape *shape) {
    return shape->cluster[0] * shape->cluster[1] * shape->cluster_k;
}
static inline int fw_parts_of_k(const fw_matmul_shape *shape) { return shape->splits * shape->cluster_k; }
/* Of the sums that one block of a cluster that splits K sends to the first. */
int fw_sums_bytes(const fw_product *product, const fw_matmul_shape *shape);

/* A feed's part of a stage. For words the tile is not used, and the entries are numbered along the outer axis first. */
fw_mma_operand fw_feed_tile(const fw_matmul_shape *shape, const fw_feed *feed);
int fw_words_run(const fw_matmul_shape *shape, const fw_feed *feed, int axis);
int fw_words_along(const fw_matmul_shape *shape, const fw_feed *feed, int axis);
int fw_feed_bytes(const fw_matmul_shape *shape, const fw_feed *feed);
int fw_feed_offset(const fw_matmul_shape *shape, const fw_term *term, const fw_feed *feed);
/* The blocks of a cluster that each load a slice of the feed for all. */
int fw_feed_sharers(const fw_matmul_shape *shape, const fw_feed *feed);

/* model.c: the time at the sizes that heuristics now plan for. */
double fw_model_matmul(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape);

/* choice.c: picks the knobs, and gives `product` the form that they ask for. */
FW_MUST_USE fw_status fw_choose_matmul_shape(fw_task *task, fw_product *product, fw_matmul_shape *shape);

#endif
