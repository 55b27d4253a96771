/* How a finished attention node is read: what its type rule, evaluation, decomposition and kernels must agree on. */
#ifndef FW_IR_ATTENTION_H
#define FW_IR_ATTENTION_H

#include "ir/composite.h"

/* The axes of attention's tensors. The scores have their keys where the others have their features. */
enum { FW_BATCH_AXIS, FW_HEAD_AXIS, FW_ROW_AXIS, FW_FEATURE_AXIS, FW_ATTENTION_RANK };
enum { FW_KEY_AXIS = FW_FEATURE_AXIS };

enum {
    FW_MOST_INTERVALS = 16, /* of keys, for each row */
    FW_DROPOUT_BITS = 16,   /* that decide on each weight */
    FW_DROPOUT_RUN = 32,    /* keys that share four counters of the random stream */
};

/* The keys that a row may see, by their distance from its diagonal. */
typedef struct {
    bool limits_before, limits_after;
    int64_t before, after;
    bool ends_together; /* the diagonal runs through the last row and the last key, rather than the first */
} fw_band;

fw_band fw_band_of(const fw_graph *graph, fw_node node);
/* [B,H,Sq,Skv], whether or not the sequences are packed or paged. It may add to the graph's sizes. */
fw_type fw_scores_type(const fw_graph *graph, fw_node node);
static inline bool fw_is_attention(fw_op op) { return op == FW_OP_ATTENTION || op == FW_OP_ATTENTION_BACKWARD; }
/* The result of a backward node for "bias" or "sink"; empty if it has none. */
fw_tensor fw_gradient_for(const fw_graph *graph, fw_node node, const char *operand);
/* Whether a region makes a new score, or a score's gradient, of other scores than the old one in its place. */
bool fw_mixes_scores(fw_arena *scratch, const fw_graph *graph, fw_node node);
/* The table through which "k" or "v" is read; empty if it is not paged. */
fw_tensor fw_pages_of(const fw_graph *graph, fw_node node, const char *memory);

/* Weights are multiplied by `scale` and rounded to `type` before they meet v. */
typedef struct {
    fw_dtype type;
    double scale;
} fw_weight_format;

fw_weight_format fw_weight_format_of(const fw_graph *graph, fw_node node);

#endif
