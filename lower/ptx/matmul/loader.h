/* The interchangeable ways in which a producer warpgroup fills a feed's part of a stage. */
#ifndef FW_LOWER_PTX_MATMUL_LOADER_H
#define FW_LOWER_PTX_MATMUL_LOADER_H

#include "lower/ptx/matmul/shape.h"

typedef struct {
    fw_kernel *kernel;
    const fw_matmul_shape *shape; /* only a feed of words needs it */
    const fw_feed *feed;
    fw_team team;
    fw_shared_tile tile;
    kb_value map;
    /* Blocks that share the tile each load a slice of its rows for all. */
    int sharers;
    fw_dim slice;
    kb_value recipients;
    bool is_read_once;
} fw_feed_loader;

/* The loaders fall into three kinds by how they arrive at a stage's full barrier. Sets of them have a bit for each. */
enum {
    FW_BY_TMA = 1 << FW_LOAD_BY_TMA,
    FW_BY_COPIES = 1 << FW_LOAD_BY_COPY | 1 << FW_LOAD_BY_WORDS,
    FW_BY_STORES = 1 << FW_LOAD_BY_COMPUTING
};

/* One filling of a stage, in a ring that those `loaders` fill. Every kind among them arrives, whether it has anything
 * to load this time or not. */
typedef struct {
    unsigned loaders;
    int tma_bytes;
    bool is_read_by_wgmma;
    kb_value full_barrier, is_leader;
    void (*load)(const void *context, unsigned kind);
    const void *context;
} fw_stage_fill;

int fw_count_arrivals(unsigned loaders);
void fw_fill_stage(fw_kernel *kernel, const fw_stage_fill *fill);

/* `place` is the block's position in its cluster, whose ranks run along M first. */
fw_feed_loader fw_start_loader(fw_kernel *kernel, const fw_matmul_shape *shape, const fw_feed *feed,
                               const fw_dim place[2]);
/* Before a tile's steps, loads what they all need to find their addresses, such as the indices of gathered rows. */
void fw_prepare_loads(const fw_feed_loader *loader, const fw_site *site);
/* By TMA one thread calls it, and the bytes count at `barrier`; otherwise the whole team does. */
void fw_load_feed(const fw_feed_loader *loader, const fw_site *site, kb_value buffer, kb_value barrier);
/* For a map whose boxes are shorter than the tile: loads as many rows as they have, from the site to row `row`. */
void fw_load_box_rows(const fw_feed_loader *loader, const fw_site *site, fw_dim row, kb_value buffer, kb_value barrier);
/* Brings what TMA would load as far as L2. */
void fw_prefetch_feed(const fw_feed_loader *loader, const fw_site *site);

#endif
