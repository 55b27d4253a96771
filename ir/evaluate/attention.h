/* What verification asks about an attention node, beyond its results. */
#ifndef FW_IR_EVALUATE_ATTENTION_H
#define FW_IR_EVALUATE_ATTENTION_H

#include "ir/evaluate/evaluator.h"

/* The whole of [B,H,Sq,Skv]. It needs the operands' shapes only. */
fw_array fw_scores_shape(const fw_evaluation *evaluation);

/* In the place of links, which cannot say that dq's rows and dk's keys are each cheap while the rest is left out. Given
 * the part that is wanted of each result, or FW_NO_TYPE for none, it narrows the results and the operands. A result
 * that is not wanted gets no elements. */
void fw_narrow_attention_backward(fw_evaluation *evaluation, const fw_array *wanted);
/* About how many scores a narrowed backward node evaluates. */
double fw_count_revisited_scores(const fw_evaluation *evaluation);

/* Whether the rows of an operand of either op lie as q's do. */
bool fw_has_query_rows(fw_op op, size_t position);

/* A flag for each row of q, k and v, counted through their first three axes. */
typedef struct {
    bool *q, *k, *v;
} fw_attended_rows;

/* The rows that may reach a result. It needs the values of the lengths, offsets and page tables. `heeds_masks` also
 * leaves out the keys that only masks hide, which needs the masks' values and takes a step for each score. */
fw_attended_rows fw_find_attended_rows(fw_evaluation *evaluation, bool heeds_masks);

#endif
