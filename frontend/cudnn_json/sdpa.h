/* What the forward and backward SDPA tags share: their options, the attention op that says them, and the scores written
 * out for what that op cannot give. */
#ifndef FW_FRONTEND_CUDNN_JSON_SDPA_H
#define FW_FRONTEND_CUDNN_JSON_SDPA_H

#include "frontend/cudnn_json/ragged.h"
#include "frontend/cudnn_json/tags.h"
#include "ir/attention.h"

enum { FW_UNBOUNDED = -1 };

typedef enum { FW_UNSCALED, FW_TENSOR_SCALED, FW_BLOCK_SCALED } fw_sdpa_scaling;

/* Absent operands are empty handles. */
typedef struct {
    fw_dumped_node *node;
    fw_graph *graph;
    fw_sdpa_scaling scaling;
    fw_packing queries, keys;
    fw_tensor q, k, v, pages, v_pages;
    fw_tensor q_lengths, kv_lengths; /* [B] */
    fw_tensor attn_scale;            /* the node's own */
    fw_tensor scale;                 /* that, times the descales of q and k */
    fw_tensor bias, sink, slopes;
    int64_t keys_before, keys_after;
    bool is_bottom_right;
    double dropout;
    fw_tensor seed, offset;
    fw_tensor dropout_mask, dropout_scale; /* the user's own, in the place of a probability */
} fw_sdpa;

/* With `is_written_out`, the tensors are neither packed nor paged, as fw_score_keys needs. Returns whether all is
 * well. */
bool fw_read_sdpa(fw_dumped_node *node, fw_sdpa_scaling scaling, bool is_written_out, fw_sdpa *out);
/* A port that is packed as `packing` is. MXFP8 becomes bf16, which holds it exactly; the blocks run along `axis`. */
fw_tensor fw_read_sdpa_operand(const fw_sdpa *self, const char *port, fw_packing packing, int axis);
/* A factor of one element that only FP8 nodes have; empty for the others. */
fw_tensor fw_read_fp8_factor(const fw_sdpa *self, const char *port);

/* Adds an attention or attention_backward node with these first operands. */
fw_tensors fw_attend(const fw_sdpa *self, fw_op op, fw_tensors operands, size_t result_count);
/* `scores` with ALiBi's term added, in `graph`, which is the node's or a region in it. */
fw_tensor fw_with_alibi(fw_graph *graph, fw_tensor scores, fw_tensor slopes, fw_tensor row, fw_tensor col);

/* Written out, in f32 and [B,H,Sq,Skv] */

typedef struct {
    fw_tensor values; /* -inf where a key is hidden */
    /* [B,1,S,1]: the rows that see a key, and the keys that a row sees. Empty if there is no padding. */
    fw_tensor live_rows, live_keys;
} fw_sdpa_scores;

fw_sdpa_scores fw_score_keys(const fw_sdpa *self);
/* exp(x - shift), and 0 where x is -inf, even if the shift is too. The scores and their lse give the weights. */
fw_tensor fw_shifted_exp(fw_graph *graph, fw_tensor x, fw_tensor shift);
/* Not zero for the weights that dropout keeps; empty without dropout. It is what the attention op would draw. */
fw_tensor fw_sdpa_kept(const fw_sdpa *self);
/* x, whose elements go with the weights, after dropout. */
fw_tensor fw_sdpa_dropped(const fw_sdpa *self, fw_tensor x, fw_tensor kept);
/* If the port RNG_DUMP is wanted, writes to it the weights that are kept. */
void fw_write_rng_dump(const fw_sdpa *self);
/* x with zeros in the rows that are not live, which may hold NaN, and each head repeated to make q's number, ready for
 * a product. */
fw_tensor fw_sdpa_factor(const fw_sdpa *self, fw_tensor x, fw_tensor is_live);

#endif
