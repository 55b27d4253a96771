/* An attention kernel's knobs, and what follows from them. */
#ifndef FW_LOWER_PTX_ATTENTION_SHAPE_H
#define FW_LOWER_PTX_ATTENTION_SHAPE_H

#include "base/integer.h"
#include "lower/ptx/attention/problem.h"

enum {
    FW_PREPARED_STAGES = 2,       /* of a source that the producer prepares */
    FW_STATISTICS_STAGES = 2,     /* of the walked rows' statistics */
    FW_STATISTICS_BYTES = 12,     /* for each of those rows */
    FW_SCORE_GRADIENT_STAGES = 2, /* on their way to the product for dq */
    FW_DQ_BLOCK = 64,             /* queries, and at most features, in each consumer's part of that product */
    FW_DQ_RUN = 32,               /* features in a row of a box that is added to the sums */
    FW_SPLIT_WAVES = 4            /* that splitting the keys makes at most */
};

typedef struct {
    int tile_m, tile_n; /* own and walked rows of a tile of scores */
    int slice;          /* the most features of a result that a wide kernel sums at a time */
    int stages;         /* of each walked source, or of a wide kernel's one ring */
    int overlap;        /* a warpgroup takes one step's softmax while the step before is still multiplied by V */
    int pingpong;       /* warpgroups launch their products in turn, so that one's softmax hides under another's */
    int cluster;        /* blocks that take neighbouring rows and share the loads of the walked sources */
    int holds_q;        /* Q's fragments stay in registers */
    int lazy;           /* a row's sums are rescaled only once its maximum has grown by much */
    int streams;        /* the weights in the workspace leave L2 ahead of the sources */
    int queue;          /* blocks take the next piece of work when they are ready for it */
    int section;        /* heads whose tiles are taken together, longest first */
    int splits;         /* blocks that share a tile's keys; 0 lets the sizes decide at each launch */

    /* These follow from the knobs. */
    int consumers; /* warpgroups */
    int own_stages;
    int stage_bytes; /* of a wide kernel */
    int producer_registers, consumer_registers;
    double microseconds;
} fw_flash_shape;

/* The rows of one head that a block takes, and those that a cluster does. */
static inline int fw_block_rows(const fw_attention *a, const fw_flash_shape *shape) { return shape->tile_m / a->pack; }
static inline int fw_cluster_rows(const fw_attention *a, const fw_flash_shape *shape) {
    return fw_block_rows(a, shape) * shape->cluster;
}
/* Whether lse and delta belong to the walked rows, and so come through shared memory. */
static inline bool fw_streams_statistics(const fw_attention *a) { return a->is_transposed && a->lse; }

/* Fills in what follows from the knobs, with as many stages as are useful if `stages` is 0. Returns why the shape
 * cannot be built, or NULL. */
const char *fw_derive_flash_shape(const fw_task *task, const fw_attention *a, fw_flash_shape *shape);
/* The registers that a consumer's tiles take. */
int fw_tile_registers(const fw_attention *a, const fw_flash_shape *shape);

/* A head size, rounded up to whole instructions. */
int fw_padded_features(const fw_attention *a, int source);
/* As an operand of a product along the features. On the own side it has one warpgroup's rows. */
fw_mma_operand fw_scoring_tile(const fw_attention *a, const fw_flash_shape *shape, int source);
/* As what weights multiply. Unless the kernel is wide, both lie in the same bytes. */
fw_mma_operand fw_summed_tile(const fw_attention *a, const fw_flash_shape *shape, int source);
/* A source's tile as it is loaded, and its bytes once it is prepared. Neither is for wide kernels. */
fw_mma_operand fw_landing_tile(const fw_attention *a, const fw_flash_shape *shape, int source);
int fw_prepared_bytes(const fw_attention *a, const fw_flash_shape *shape, int source);
static inline int fw_tile_rows(const fw_mma_operand *summed) {
    return summed->is_transposed ? summed->tile.rows : summed->tile.columns;
}
static inline int fw_tile_features(const fw_mma_operand *summed) {
    return summed->is_transposed ? summed->tile.columns : summed->tile.rows;
}
/* One warpgroup's weights for one such tile. They lie in shared memory only for plain arithmetic. */
fw_shared_tile fw_weight_tile(const fw_attention *a, const fw_flash_shape *shape);
/* The words that hold one thread's weights of a step, for one result. */
int fw_weight_words(const fw_attention *a, const fw_flash_shape *shape);
/* Of a step's weights for all consumers. */
int fw_score_gradient_bytes(const fw_attention *a, const fw_flash_shape *shape);
/* The features of dq's sums, the blocks that they make, and the bytes of a step's sums on their way out. */
static inline int fw_dq_features(const fw_attention *a) {
    return (int)fw_round_up(fw_padded_features(a, FW_KEYS), FW_DQ_RUN);
}
static inline int fw_count_dq_feature_blocks(const fw_attention *a) {
    return (int)fw_divide_up(fw_dq_features(a), FW_DQ_BLOCK);
}
static inline int fw_dq_part_features(const fw_attention *a) { return (int)fw_lesser(fw_dq_features(a), FW_DQ_BLOCK); }
/* Whether a step's dq has one block for each consumer. */
static inline bool fw_shares_out_dq(const fw_attention *a, const fw_flash_shape *shape) {
    return shape->tile_n % FW_DQ_BLOCK == 0 && shape->tile_n * fw_count_dq_feature_blocks(a) == shape->tile_m;
}
static inline int fw_staged_dq_bytes(const fw_attention *a, const fw_flash_shape *shape) {
    return shape->consumers * FW_DQ_BLOCK * fw_dq_part_features(a) * (int)sizeof(float);
}

/* How the work is cut up, as expressions of the named sizes. */
typedef struct {
    fw_dim batches, head_groups, row_tiles; /* packed sequences count as one batch, with a table of their tiles */
    fw_dim key_tiles;
    fw_dim items;        /* of the first three together */
    fw_dim walked_tiles; /* the most that the band leaves one item */
    fw_dim splits;
    fw_dim parts; /* of each result's sums: one for each split, and each member that has pieces of its own */
} fw_flash_grid;

fw_flash_grid fw_flash_grid_of(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape);

/* model.c */
/* The sequences to plan for. Packed ones whose number is named are taken to be long, where speed matters most. */
int64_t fw_planned_sequences(const fw_task *task, const fw_attention *a);
/* Of dk and dv, where each member has pieces of work of its own. */
double fw_part_bytes(const fw_task *task, const fw_attention *a, int64_t (*value_of)(const fw_sizes *, fw_dim));
/* The time if sequences have that many own rows. */
double fw_model_attention(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape, int64_t rows);

/* choice.c: picks the knobs for sequences of that many own rows, and feeds the sources. */
FW_MUST_USE fw_status fw_choose_flash_shape(fw_task *task, fw_attention *a, int64_t rows, fw_flash_shape *shape);
/* The time of the best shape that the pins allow, or infinity. It sets no knob. */
FW_MUST_USE fw_status fw_rate_flash_kernel(fw_task *task, fw_attention *a, int64_t rows, double *microseconds);
bool fw_has_pinned_flash_knobs(const fw_task *task, const fw_knobs *pins, const fw_attention *a);
/* The modelled time, raised where registers would spill. */
double fw_rate_flash_shape(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape, int64_t rows);
/* What the knobs and launches of a kernel for gradients are named after; NULL for the forward. */
const char *fw_kernel_label(const fw_attention *a);

#endif
