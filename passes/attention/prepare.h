/* Brings attention nodes into the form that a fused kernel takes, and decides which of them stay whole. The rules do
 * nothing for a backend that gives no estimates. */
#ifndef FW_PASSES_ATTENTION_PREPARE_H
#define FW_PASSES_ATTENTION_PREPARE_H

#include "passes/runner.h"

/* A rule for either op. A kernel reads a list of blocks as a map of them, which a scatter makes beforehand. */
bool fw_map_blocks(fw_pass_context *context, fw_graph *graph, fw_node node);
/* A rule that leaves a backward node with `delta` in the place of `o` and `dlse`, with no sink and no pages, and with
 * `dbias` only if that is read. */
bool fw_prepare_gradients(fw_pass_context *context, fw_graph *graph, fw_node node);
/* A rule for a prepared backward node that runs best as five products. It cuts the node into as few as bound the
 * workspace. */
bool fw_cut_gradients(fw_pass_context *context, fw_graph *graph, fw_node node);

/* Whether a prepared node is left to the backend rather than decomposed. */
bool fw_stays_whole(fw_pass_context *context, fw_graph *graph, fw_node node);

#endif
