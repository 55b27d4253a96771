/* A body with products, as the kernel sees it: batches of M x N results, each a sum of terms, and an epilogue. A term
 * multiplies one A by one or more Bs, so a gated pair is one term whether it is written as two products or as slices.
 */
#ifndef FW_LOWER_PTX_MATMUL_PRODUCT_H
#define FW_LOWER_PTX_MATMUL_PRODUCT_H

#include "lower/ptx/family/tiling.h"
#include "lower/ptx/matmul/feed.h"

/* The result's axes. A's side runs along M. */
enum { FW_N, FW_M, FW_FIRST_RESULT_BATCH };

static inline int fw_axis_of_side(int side) { return side ? FW_N : FW_M; }

enum { FW_MOST_PRODUCTS = 4 };

/* One walk along K, or two if the first must gather statistics that A is normalised by. */
typedef struct {
    fw_anchor anchors[FW_MOST_PRODUCTS];      /* of the epilogue */
    fw_contraction sum;                       /* of the first; the others have its sizes */
    const fw_expr *start;                     /* of the accumulators, from the term before; NULL for zero */
    const fw_expr *results[FW_MOST_PRODUCTS]; /* what they hold afterwards */
    int first_rows[1 + FW_HALO_ROWS];         /* of A's tile, for each shift */
    int scale_block;                          /* 0 without scales */
    fw_operand *a, *b, (*scales)[2];          /* for each B, the scale of each side */
    fw_feeds feeds;                           /* A's, then the Bs', then the scales' */
} fw_term;

static inline bool fw_gathers_statistics(const fw_term *term) { return term->a->set->anchors.count; }

typedef struct {
    fw_expressions *epilogue;
    uint32_t products, reductions; /* among its anchors */
    fw_tiling axes;                /* N, M and the batch axes, each made of some of the epilogue's */
    fw_strided *outputs;           /* for each of its stores, if TMA can write it */
    bool *is_vectored;             /* or else, if a warp can turn it into whole vectors of its rows */

    bool is_swapped; /* the tile is the transpose: A is the second operand */
    fw_dtype types[2];
    fw_mma_engine engine;
    int count; /* of Bs in each term */
    int term_count;
    fw_term terms[FW_MOST_PRODUCTS];

    fw_group_axis grouping;
    fw_tensor offsets;
    fw_dim group; /* with groups along K, the one that a point of the epilogue belongs to */
    int splits;   /* of K; if there are several, they are the outermost batch axis */
} fw_product;

/* The type of the anchors of a body's products. */
fw_dtype fw_product_anchor_type(const fw_task *task);
/* `epilogue` is whole, and has at least one product among its anchors. */
FW_MUST_USE fw_status fw_find_product(const fw_task *task, fw_expressions *epilogue, fw_product *product);
/* The same product with its sides exchanged. */
fw_product fw_swap_product(const fw_task *task, const fw_product *product);
/* A convolution whose taps lie flat in K, with each one's channels padded to whole steps. Returns whether they fill
 * half of those, and TMA can then fetch the image. */
bool fw_pad_channels(const fw_task *task, const fw_product *product, fw_product *padded);
/* Refuses if no kernel can be built with the sides this way round. */
FW_MUST_USE fw_status fw_check_product(const fw_task *task, const fw_product *product);

static inline fw_dim fw_side_extent(const fw_product *product, int side) {
    return product->axes.axes[fw_axis_of_side(side)].extent;
}
/* The side whose rows are grouped, or -1. */
static inline int fw_grouped_side(const fw_product *product) {
    return product->grouping == FW_GROUPED_ROWS ? product->is_swapped : -1;
}
fw_dim fw_count_batches(const fw_product *product);
fw_dim fw_count_groups(const fw_product *product);
/* Whether tiles differ in how far they walk. */
bool fw_has_uneven_work(const fw_product *product);
/* A bit for each kind of loader in use. */
unsigned fw_loaders_of(const fw_product *product);
/* The elements of K in 128 bytes, which is the least that a step takes. */
static inline int fw_least_depth(const fw_product *product) {
    return FW_WIDEST_SWIZZLE * 8 / fw_dtype_bits(product->types[0]);
}

/* terms.c: sorts the epilogue's products into one term or a chain of them, or refuses in the set. */
void fw_find_terms(const fw_task *task, fw_product *product);

/* output.c: finds the stores that TMA can make. */
void fw_find_outputs(const fw_task *task, fw_product *product);
/* Whether a thread holds both halves of each byte that the stores write. */
bool fw_writes_whole_bytes(const fw_task *task, const fw_product *product);

/* halo.c: the same convolution, with one tile of A for each row of taps. */
bool fw_can_share_halo(const fw_product *product);
fw_product fw_share_halo(const fw_task *task, const fw_product *product);

/* split.c */
bool fw_can_split(const fw_product *product);
/* Whether it can, with a second launch for its epilogue. */
bool fw_can_finish_apart(const fw_product *product);
/* Makes the product leave a partial sum in the workspace for each part of K. Returns the former epilogue, which now
 * adds those in a fixed order, for a sweep. */
fw_expressions *fw_split_product(fw_task *task, fw_product *product, int splits);

#endif
