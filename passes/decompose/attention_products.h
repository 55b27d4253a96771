/* What the decompositions of attention and of its gradients share: the scores as a tensor, and products with it. `rows`
 * names the operand "q" or "do", and `memory` "k" or "v". Each product is in the working type, and unpacked. */
#ifndef FW_PASSES_DECOMPOSE_ATTENTION_PRODUCTS_H
#define FW_PASSES_DECOMPOSE_ATTENTION_PRODUCTS_H

#include "passes/decompose/attention_sequences.h"

typedef struct {
    fw_score_space space;
    fw_sequences queries, keys;
    fw_tensor biased; /* q k^T * scale + bias */
    /* Which keys each row sees, at the scores' rank; empty if it sees them all. */
    fw_tensor visible;
    /* Besides padding. The sums leave out a key that no row of a head sees, and a row that sees no key: a weight of
     * zero would not hide a NaN in them. */
    bool may_leave_keys_unseen, may_leave_rows_blind;
} fw_written_scores;

fw_written_scores fw_write_scores(fw_decomposition *work);
/* `scores`, with `value` for the hidden ones. */
fw_tensor fw_hidden_as(const fw_written_scores *self, fw_tensor scores, double value);

/* rows memory^T */
fw_tensor fw_sum_over_features(const fw_written_scores *self, const char *rows, const char *memory);
/* weights memory */
fw_tensor fw_sum_over_keys(const fw_written_scores *self, fw_tensor weights, const char *memory);
/* weights^T rows, summed over the heads that share each of `memory`'s too. */
fw_tensor fw_sum_over_rows(const fw_written_scores *self, fw_tensor weights, const char *rows, const char *memory);

#endif
