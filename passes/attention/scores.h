/* The parts of an attention node that concern each score by itself, built as primitives before that node. The
 * decomposition makes tensors of them, and a fused kernel evaluates them on its tiles. */
#ifndef FW_PASSES_ATTENTION_SCORES_H
#define FW_PASSES_ATTENTION_SCORES_H

#include "ir/attention.h"
#include "passes/decompose/decomposition.h"

typedef struct {
    fw_decomposition *work;
    fw_type type;
    fw_tensor coordinates[FW_ATTENTION_RANK];
} fw_score_space;

fw_score_space fw_score_space_of(fw_decomposition *work);
fw_tensor fw_score_scale(const fw_score_space *space);
/* q k^T, scaled and biased. */
fw_tensor fw_biased_scores(const fw_score_space *space, fw_tensor products);
/* Those, passed through the score region. This and the next result broadcast to the scores. */
fw_tensor fw_modified_scores(const fw_score_space *space, fw_tensor biased);
/* The gradient for the biased scores, given that for the modified ones. */
fw_tensor fw_biased_gradients(const fw_score_space *space, fw_tensor gradients, fw_tensor biased);
/* The keys that the masks, but not the band and the lengths, let each row see. It broadcasts to the scores, and is
 * empty if there is no mask. */
fw_tensor fw_unmasked_keys(const fw_score_space *space);
/* `visible` with the list of `blocks` worked into it; empty if there is neither. */
fw_tensor fw_visible_blocks(const fw_score_space *space);

/* Which weights dropout keeps, and the scalar that makes up for the others. Both are empty without dropout. */
fw_tensor fw_kept_weights(const fw_score_space *space);
fw_tensor fw_dropout_factor(const fw_score_space *space);

#endif
