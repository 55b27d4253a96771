/* A body with an attention node, as the expressions that its kernels evaluate. */
#ifndef FW_LOWER_PTX_ATTENTION_PROBLEM_H
#define FW_LOWER_PTX_ATTENTION_PROBLEM_H

#include "ir/attention.h"
#include "lower/ptx/matmul/feed.h"

enum { FW_QUERIES, FW_KEYS, FW_VALUES, FW_SOURCES };

/* The batch axes of a source's set. Its matrix axes are those of a product's operand. */
enum { FW_SOURCE_HEAD = FW_FIRST_BATCH, FW_SOURCE_BATCH };

enum { FW_WARPGROUP_ROWS = 64 };

/* Q, K or V on its way to shared memory. */
typedef struct {
    fw_operand operand;
    fw_feed feed;
    int row_axis;        /* of its set; the other matrix axis holds the features */
    fw_dim group;        /* the query heads that share each of its heads */
    int64_t page_size;   /* if TMA reads it page by page; the set's batch axis then counts pages */
    fw_expr *page;       /* and this gives each key's, in the `lookups` set */
    bool is_turned_over; /* FP8 values, which the producer transposes once they have landed */
} fw_attention_source;

typedef struct {
    fw_graph *graph; /* a duplicate of the body, with the scores' arithmetic added */
    fw_node node;
    fw_type scores, o;
    fw_dim features; /* of q and k */
    fw_band band;
    bool has_softmax;
    bool is_exact; /* no approximate instruction may be used */
    fw_weight_format weights;
    fw_mma_engine engine;
    bool promotes;        /* each step's FP8 sums are added to totals in f32 */
    fw_tensor offsets[2]; /* of the queries and the keys, in the unit's own body */

    /* These three sets have the scores' axes. Expressions that do not apply are NULL. */
    fw_expressions *scoring, *masking, *lookups;
    fw_expr *product;        /* the anchor for q k^T */
    fw_expr *score, *factor; /* whose product is the score; the factor is the same along a row */
    fw_expr *kept, *mask;
    fw_expr *lengths[2], *sink, *dropout_factor;

    /* This one has o's axes. */
    fw_expressions *results;
    fw_expr *o_anchor, *lse_anchor;

    int pack; /* query heads whose rows are interleaved in one tile */
    fw_attention_source sources[FW_SOURCES];
} fw_attention;

/* Fills in all but the pack and the sources, or refuses. */
FW_MUST_USE fw_status fw_read_attention(fw_task *task, fw_attention *out);
/* Whether the lengths of the queries, or of the keys, are known only on the device. */
static inline bool fw_is_ragged(const fw_attention *a, int side) { return a->lengths[side] || a->offsets[side].id; }
/* A set with the axes of `type`, and the subscript that they make. */
fw_expressions *fw_set_over(fw_task *task, fw_graph *graph, const fw_type *type, fw_subscript *index);

/* sources.c */

/* The most query heads that can share a tile. */
int fw_most_packed_heads(const fw_attention *a);
FW_MUST_USE fw_status fw_feed_attention(fw_task *task, fw_attention *a, int pack);
/* The type in which a source is multiplied. */
static inline fw_dtype fw_source_type(const fw_attention *a, int source) {
    return a->sources[source].operand.value->type;
}
static inline bool fw_is_loaded_by_tma(const fw_attention *a, int source) {
    return a->sources[source].feed.loader == FW_LOAD_BY_TMA;
}

/* outputs.c */
FW_MUST_USE fw_status fw_find_attention_outputs(fw_task *task, fw_attention *a);

#endif
