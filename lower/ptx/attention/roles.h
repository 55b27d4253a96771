/* The two roles in an attention kernel, for every target and type. One warpgroup produces: it fills a ring of stages
 * for each of Q, K and V. The others consume: each takes 64 rows through both products and the softmax between them. */
#ifndef FW_LOWER_PTX_ATTENTION_ROLES_H
#define FW_LOWER_PTX_ATTENTION_ROLES_H

#include "lower/ptx/attention/work.h"
#include "lower/ptx/matmul/loader.h"
#include "lower/ptx/tile/queue.h"

enum { FW_WARPGROUP_WARPS = PTX_WARPGROUP / PTX_WARP, FW_TURNING_WARPS = 2 };

typedef struct {
    const fw_flash *f;
    fw_kernel *kernel;
    fw_dim warp, lane;
    fw_dim splits, pieces;
    fw_feed_loader loaders[FW_SOURCES];
    fw_ring rings[FW_SOURCES]; /* Q's has no barriers in use if the consumers load it themselves */
    fw_ring turned;            /* FP8 values, transposed */
    fw_queue queue;            /* without stages if clusters stride over the work */
} fw_flash_kernel;

/* Who walks the work. */
typedef struct {
    bool is_whole_warp;
    kb_value deals; /* whether this is the thread that passes the queue's numbers on; empty if it is none of them */
    void (*visit)(void *context, const fw_flash_work *work);
    void *context;
} fw_walker;

/* kernel.c */
FW_MUST_USE fw_status fw_emit_flash_kernel(const fw_flash *f);
void fw_walk_work(const fw_flash_kernel *m, const fw_walker *walker);
/* Where a source's tile starts, given its first row within the sequence. */
fw_site fw_source_site(const fw_flash_kernel *m, const fw_flash_work *work, int source, fw_dim row);
/* The site of one consumer's rows of Q. */
fw_site fw_query_site(const fw_flash_kernel *m, const fw_flash_work *work, fw_dim consumer);
/* One lane of the warp tells each block that loads into the stage that it is free. */
void fw_release_stage(const fw_flash_kernel *m, const fw_cursor *cursor, int blocks, bool lanes_have_read);

#define FW_EACH_STEP(number, kernel, first, work)                                                                      \
    KB_FOR ((kernel)->k, number, kb_i32((kernel)->k, first), fw_index(kernel, (work)->steps, KB_I32),                  \
            kb_i32((kernel)->k, 1))

/* producer.c */
int fw_count_flash_producers(const fw_attention *a);
void fw_run_flash_producers(const fw_flash_kernel *m);

/* consumer.c */
void fw_run_flash_consumers(const fw_flash_kernel *m);

/* values.c */
/* FW_TURNING_WARPS warps transpose a tile of FP8 values, and order its keys as the weights' fragments have them. */
void fw_turn_values_over(const fw_flash_kernel *m, fw_dim warp, kb_value from, kb_value to);
/* All consumers zero the dead keys of a tile of values, since a weight of zero would not hide a NaN in them. */
void fw_clear_dead_values(const fw_flash_kernel *m, const fw_team *consumers, const fw_flash_work *work, fw_dim tile,
                          kb_value buffer);

#endif
