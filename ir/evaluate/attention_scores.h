/* What the evaluations of attention and of its gradients share: where sequences lie, the scores, and what a row sees.
 */
#ifndef FW_IR_EVALUATE_ATTENTION_SCORES_H
#define FW_IR_EVALUATE_ATTENTION_SCORES_H

#include "base/integer.h"
#include "ir/attention.h"
#include "ir/evaluate/attention.h"
#include "ir/evaluate/composite.h"

/* Where a sequence's queries, or its keys, lie in their tensor unless that is paged, and how many are live. */
typedef struct {
    int64_t batch, first, length;
} fw_sequence_span;

typedef struct {
    fw_evaluation *evaluation;
    const fw_array *q, *k, *v, *k_pages, *v_pages, *bias, *sink, *visible, *blocks, *intervals;
    fw_array scores; /* their whole shape */
    const fw_sequence_span *queries, *keys;
    double scale, dropout, dropout_factor;
    uint64_t seed, offset;
    int64_t block[2];
    bool has_softmax;
    fw_band band;
    fw_weight_format weights;
    fw_array coordinates[FW_ATTENTION_RANK];
    fw_region *score, *mask;
} fw_attending;

/* All that decides which keys each row sees. */
fw_attending fw_read_attending(fw_evaluation *evaluation);
/* The rest. */
void fw_read_weighing(fw_attending *self);

/* Whether the first axes of q, k and v all count the sequences. */
static inline bool fw_shares_batch(const fw_evaluation *evaluation) {
    return !operand(evaluation, "q_offsets") && !operand(evaluation, "kv_offsets") && !operand(evaluation, "pages");
}

static inline int64_t fw_clamped(int64_t value, int64_t least, int64_t most) {
    return fw_greater(fw_lesser(value, most), least);
}

/* The coordinates of one score among all of them. */
typedef struct {
    int64_t at[FW_ATTENTION_RANK];
} fw_score_place;

static inline fw_score_place fw_place_of(const fw_array *scores, const int64_t *index) {
    fw_score_place p;
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++) p.at[axis] = fw_position(scores, axis, index[axis]);
    return p;
}

/* Of a whole array that broadcasts to the scores. */
static inline const fw_scalar *fw_element_at(const fw_array *array, const fw_score_place *p) {
    return &array->values[fw_offset_at(array, p->at, FW_ATTENTION_RANK)];
}

/* A score's row in a part of a tensor whose rows lie as q's do; -1 if it is padding or the part lacks it. */
int64_t fw_query_row(const fw_attending *self, const fw_array *part, const fw_score_place *p);
/* The same for k or v, and also -1 if the key's page does not exist. */
int64_t fw_key_row(const fw_attending *self, const fw_array *memory, const fw_array *pages, const fw_score_place *p);
/* NULL stands for zeros. */
const fw_scalar *fw_key_values(const fw_attending *self, const fw_array *memory, const fw_array *pages,
                               const fw_score_place *p);

/* Fills a part of the scores with q k^T * scale + bias. */
void fw_multiply_queries_by_keys(const fw_attending *self, fw_array *scores);
/* Gives `values` new ones: what a region yields for them, for `scores` if it takes those too, and the coordinates. */
void fw_pass_through_region(const fw_attending *self, fw_arena *arena, const fw_region *region, fw_array *values,
                            const fw_array *scores);
bool fw_band_admits(const fw_attending *self, const fw_score_place *p);
/* A flag for each of a part of the scores. Rows of padding are left to the caller. */
const bool *fw_find_visible_keys(const fw_attending *self, fw_arena *arena, const fw_array *scores);
bool fw_is_dropped(const fw_attending *self, const fw_score_place *p);

#endif
