/* The parts of attention's gradients that need no scores, built as primitives before a backward node. */
#ifndef FW_PASSES_DECOMPOSE_ATTENTION_BACKWARD_H
#define FW_PASSES_DECOMPOSE_ATTENTION_BACKWARD_H

#include "passes/attention/scores.h"

/* The operand `delta`, or else what it would be. Empty without a softmax. */
fw_tensor fw_row_deltas(fw_decomposition *work);
/* dsink, in the working type. The node must have a sink. */
fw_tensor fw_sink_gradient(const fw_score_space *space, fw_tensor delta);
/* Whether the heads are so large that the gradients run best as five products, with the weights in memory. */
bool fw_has_large_heads(const fw_graph *graph, fw_node node);

#endif
