/* A body with an attention node, as the expressions that its kernels evaluate.
 *
 * Every kernel has one form. A block owns some rows, and walks along the rows of the other side. At each step one or
 * two products along the features give a tile of scores, which become weights; each result sums weights times a source
 * along the walk. The kernels for dk and dv own keys and walk the queries, and see the scores, band and lengths
 * transposed. */
#ifndef FW_LOWER_PTX_ATTENTION_PROBLEM_H
#define FW_LOWER_PTX_ATTENTION_PROBLEM_H

#include "ir/attention.h"
#include "lower/ptx/matmul/feed.h"

/* In the order of the node's operands. The last is the gradient for o. */
enum { FW_QUERIES, FW_KEYS, FW_VALUES, FW_GRADIENTS, FW_SOURCES };

enum { FW_OWN, FW_WALKED };

/* What a kernel computes: o, or a set of the gradients. */
enum { FW_FORWARD = 0, FW_DQ = 1 << FW_QUERIES, FW_DK = 1 << FW_KEYS, FW_DV = 1 << FW_VALUES };

/* The batch axes of a source's set. Its matrix axes are those of a product's operand. */
enum { FW_SOURCE_HEAD = FW_FIRST_BATCH, FW_SOURCE_BATCH };

enum { FW_WARPGROUP_ROWS = 64 };

/* A duplicate of the body, with the scores' arithmetic added as primitives. */
typedef struct {
    fw_graph *graph;
    fw_node node;
    fw_type scores;
    fw_tensor products, score_gradients; /* stand for what the kernel computes itself */
    fw_tensor scale, modified, biased_gradients, mask, kept, dropout_factor;
} fw_attention_graph;

/* What the producer does to a tile once it has landed. */
typedef enum {
    FW_AS_LANDED,
    FW_TURNED_OVER, /* FP8 values, which wgmma takes only with their keys side by side */
    FW_CONVERTED,   /* the feed is a load, which casts and factors make into the operand */
} fw_preparation;

/* On its way to shared memory. */
typedef struct {
    bool is_used;
    int side;
    fw_operand operand;
    fw_feed feed;
    int row_axis; /* of its set; the other matrix axis holds the features */
    fw_dim features;
    fw_dim group;      /* the query heads that share each of its heads */
    int64_t page_size; /* if TMA reads it page by page; the set's batch axis then counts pages */
    fw_expr *page;     /* and this gives each key's, in the `lookups` set */
    fw_preparation preparation;
} fw_attention_source;

typedef struct {
    fw_tensor tensor;
    fw_type type;
    int source;
    bool takes_gradients; /* its weights are the scores' gradients */
    fw_expr *factor;      /* of its sums, in the `lookups` set; may be NULL */
    fw_expressions *set;  /* with its axes, and a store for each output that follows from it */
    fw_expr *anchor, *lse_anchor;
} fw_attention_result;

/* One kernel's. Expressions that do not apply are NULL. */
typedef struct {
    fw_graph *graph;
    fw_node node;
    unsigned gradients;
    bool is_transposed;
    fw_type scores;
    fw_band band;
    bool has_softmax;
    bool is_exact; /* no approximate instruction may be used */
    fw_weight_format weights;
    fw_mma_engine engine;
    fw_tensor offsets[2]; /* for each side, in the unit's own body */

    int product_count, result_count;
    int products[2][2]; /* the source of each side */
    int walked[2];      /* the two sources of that side */
    fw_attention_result results[2];
    fw_dim members; /* the query heads that one result's head sums over */

    /* These three sets have the scores' axes. */
    fw_expressions *scoring, *masking, *lookups;
    fw_expr *product;                          /* the anchor for q k^T */
    fw_expr *score, *factor;                   /* whose product is the score; the factor is the same along a row */
    fw_expr *score_gradient, *biased_gradient; /* an anchor, and what the region makes of it */
    fw_expr *kept, *mask;
    fw_expr *lengths[2], *sink, *dropout_factor;

    /* This one has the axes of lse. */
    fw_expressions *statistics;
    fw_expr *lse, *delta;

    /* These depend on the knobs. */
    int pack;      /* query heads whose rows are interleaved in one tile */
    bool is_wide;  /* the features pass through shared memory in chunks, and the weights through the workspace */
    bool promotes; /* each step's FP8 sums are added to totals in f32 */
    const fw_attention_result *dq; /* if the kernel for dk and dv adds it up too, by atomics */
    fw_attention_source sources[FW_SOURCES];
} fw_attention;

/* Also gives the task a new pool of sizes, which knows those of the additions. */
FW_MUST_USE fw_status fw_open_attention(fw_task *task, fw_attention_graph *out);
/* Fills in all that does not depend on the knobs, or refuses. */
FW_MUST_USE fw_status fw_read_attention(fw_task *task, const fw_attention_graph *g, unsigned gradients,
                                        fw_attention *out);

static inline const fw_type *fw_source_shape(const fw_attention *a, int source) {
    return fw_type_of(a->graph, fw_node_input(a->graph, a->node, (size_t)source));
}
/* The batches, heads and rows that the blocks divide among them. */
static inline const fw_dim *fw_own_dims(const fw_attention *a) { return a->results->type.dims; }
static inline bool fw_has_fixed_rows(const fw_attention *a) { return fw_dim_is_number(fw_own_dims(a)[FW_ROW_AXIS]); }
/* Whether the lengths of a side are known only on the device. */
static inline bool fw_is_ragged(const fw_attention *a, int side) { return a->lengths[side] || a->offsets[side].id; }
/* A block walks the members one after another. But dq's sums stay in L2 only while few query heads are in work at once,
 * so with those each member has pieces of work of its own. */
static inline fw_dim fw_members_apart(const fw_attention *a) { return a->dq ? a->members : 1; }
static inline fw_dim fw_members_together(const fw_attention *a) { return a->dq ? 1 : a->members; }
/* Whether a kernel takes the softmax itself. */
static inline bool fw_normalises(const fw_attention *a) { return a->has_softmax && !a->gradients; }
/* Whether the graph lets the products named "scores" or "values" be summed in f16. */
static inline bool fw_sums_in_halves(const fw_attention *a, const char *products) {
    return fw_node_chose(a->graph, a->node, "half_sums", products) ||
           fw_node_chose(a->graph, a->node, "half_sums", "both");
}
/* A set with the axes of `type`, and the subscript that they make. */
fw_expressions *fw_set_over(fw_task *task, fw_graph *graph, const fw_type *type, fw_subscript *index);

/* sources.c */

fw_dim fw_group_of_source(const fw_attention *a, int source);
/* The most query heads that can share a tile. */
int fw_most_packed_heads(const fw_attention *a);
FW_MUST_USE fw_status fw_feed_attention(fw_task *task, fw_attention *a, int pack, bool is_wide);
/* The type in which a source is multiplied. */
static inline fw_dtype fw_source_type(const fw_attention *a, int source) {
    return a->sources[source].operand.value->type;
}
static inline bool fw_is_loaded_by_tma(const fw_attention *a, int source) {
    return a->sources[source].is_used && a->sources[source].feed.loader == FW_LOAD_BY_TMA;
}
static inline bool fw_is_turned_over(const fw_attention *a, int source) {
    return a->sources[source].preparation == FW_TURNED_OVER;
}
static inline bool fw_prepares_tiles(const fw_attention *a) {
    return a->sources[FW_KEYS].preparation || a->sources[FW_VALUES].preparation;
}
/* A bit for each loader that the producer runs. Only in a wide kernel does it run any but TMA for the own side. */
unsigned fw_producer_loaders(const fw_attention *a);
/* Whether a few threads do all of the producer's loading. */
static inline bool fw_streams_by_tma(const fw_attention *a) { return fw_producer_loaders(a) == 1 << FW_LOAD_BY_TMA; }

/* outputs.c */
FW_MUST_USE fw_status fw_find_attention_outputs(fw_task *task, fw_attention *a);
/* Refuses a body with an output that none of its kernels writes. */
FW_MUST_USE fw_status fw_check_attention_outputs(const fw_task *task, const fw_attention *kernels, int count);

#endif
