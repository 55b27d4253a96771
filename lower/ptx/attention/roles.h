/* The two roles in an attention kernel, for every target and type. One warpgroup produces: it fills rings of stages
 * with the sources. The others consume: each takes 64 rows through the products and what lies between them. */
#ifndef FW_LOWER_PTX_ATTENTION_ROLES_H
#define FW_LOWER_PTX_ATTENTION_ROLES_H

#include "lower/ptx/attention/work.h"
#include "lower/ptx/matmul/loader.h"
#include "lower/ptx/tile/queue.h"

/* Where TMA does the loading, the producer's last two warps are its helpers. */
enum { FW_WARPGROUP_WARPS = PTX_WARPGROUP / PTX_WARP, FW_HELPING_WARPS = 2 };

typedef struct {
    const fw_flash *f;
    fw_kernel *kernel;
    fw_dim warp, lane;
    fw_dim splits, pieces;
    fw_feed_loader loaders[FW_SOURCES];
    fw_ring rings[FW_SOURCES];    /* one for a source that the consumers load themselves has no barriers in use */
    fw_ring prepared[FW_SOURCES]; /* for the sources that helpers prepare */
    fw_ring statistics;
    fw_ring score_gradients; /* that the consumers pass each other for dq */
    kb_value staged_dq, dq_map;
    fw_queue queue; /* without stages if clusters stride over the work */

    /* A wide kernel has one ring in the place of the sources', and loads each result's source a second time. */
    fw_ring chunks;
    fw_feed_loader slice_loaders[2];
} fw_flash_kernel;

/* Who walks the work. */
typedef struct {
    bool is_whole_warp;
    kb_value deals; /* whether this is the thread that passes the queue's numbers on; empty if it is none of them */
    void (*visit)(void *context, const fw_flash_work *work);
    void *context;
} fw_walker;

/* kernel.c */
/* The blocks of the launch. */
fw_dim fw_count_flash_blocks(const fw_flash *f);
FW_MUST_USE fw_status fw_emit_flash_kernel(const fw_flash *f);
void fw_walk_work(const fw_flash_kernel *m, const fw_walker *walker);
/* Where a source's tile starts, given its first row within the sequence and its first feature. */
fw_site fw_source_site(const fw_flash_kernel *m, const fw_flash_work *work, int source, fw_dim row, fw_dim feature);
/* The same for one consumer's rows of an own source. */
fw_site fw_own_site(const fw_flash_kernel *m, const fw_flash_work *work, int source, fw_dim consumer, fw_dim feature);
/* The warp tells each of the blocks that load into a stage that it is free. */
void fw_release_barrier(const fw_flash_kernel *m, const fw_ring *ring, kb_value empty_barrier, bool lanes_have_read);
/* The same for the cursor's stage, which it then leaves. */
void fw_release_stage(const fw_flash_kernel *m, const fw_cursor *cursor, bool lanes_have_read);

#define FW_COUNT_TO(counter, kernel, first, limit)                                                                     \
    KB_FOR ((kernel)->k, counter, kb_i32((kernel)->k, first), fw_index(kernel, limit, KB_I32), kb_i32((kernel)->k, 1))

/* Calls `visit` in a loop over each step of each member of the work. */
typedef void fw_step_visitor(void *context, const fw_flash_work *member, const fw_flash_step *step);
void fw_walk_steps(const fw_flash_kernel *m, const fw_flash_work *work, fw_step_visitor *visit, void *context);

/* producer.c */
/* Those who take numbers from the queue. */
int fw_count_flash_producers(const fw_attention *a);
/* Starts the first tiles of a cache on their way to L2, while the kernel before may still run. */
void fw_prefetch_cache(const fw_flash_kernel *m);
void fw_run_flash_producers(const fw_flash_kernel *m);

/* helpers.c */
bool fw_has_helpers(const fw_attention *a);
/* The threads that bring the statistics. */
int fw_count_statisticians(const fw_attention *a);
void fw_run_helpers(const fw_flash_kernel *m);

/* statistics.c */
void fw_load_statistics(const fw_flash_kernel *m, const fw_cursor *cursor, const fw_flash_work *work, fw_dim tile);

/* wide_producer.c */
void fw_stream_chunks(const fw_flash_kernel *m, kb_value is_leader);
/* How many chunks a source's features make, and how many slices a result's do. */
fw_dim fw_count_chunks(const fw_flash *f, int source);
fw_dim fw_count_slices(const fw_flash *f, const fw_attention_result *result);

/* values.c */
/* The helpers transpose a tile of FP8 values, and order its keys as the weights' fragments have them. */
void fw_turn_values_over(const fw_flash_kernel *m, kb_value from, kb_value to);
/* They evaluate a source's expression on a tile of its load. */
void fw_convert_tile(const fw_flash_kernel *m, const fw_flash_work *work, int source, kb_value from, kb_value to);

#endif
