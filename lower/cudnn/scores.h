/* What attention's forward and backward calls share: the way from q and k to the scores. cuDNN's engines recognise
 * attention by its operations, so these follow cudnn-frontend's in kind and in order. */
#ifndef FW_LOWER_CUDNN_SCORES_H
#define FW_LOWER_CUDNN_SCORES_H

#include "ir/attention.h"
#include "lower/cudnn/sequences.h"

typedef struct {
    const fw_cudnn_fusion *fusion;
    fw_cudnn_graph *graph; /* whose space is the scores' */
    fw_dtype type;         /* of q, k and v */
    fw_cudnn_sequences queries, keys;
    fw_cudnn_value scale;
    fw_dim row_dims[FW_CUDNN_MAX_RANK]; /* [B,H,Sq,1] */
    double kept;                        /* the share of the weights that dropout leaves */
} fw_cudnn_attention;

/* Refuses what neither direction takes. */
FW_MUST_USE fw_status fw_cudnn_start_attention(const fw_cudnn_fusion *fusion, fw_cudnn_attention *out);

/* An operation in f32 whose virtual result has the dims of its larger operand. `b` may be none. */
fw_cudnn_value fw_cudnn_apply(const fw_cudnn_attention *self, fw_cudnn_constant mode, fw_cudnn_value a,
                              fw_cudnn_value b);
#define FW_CUDNN_APPLY(self, mode, a, b) fw_cudnn_apply((self), FW_CUDNN(POINTWISE, mode), (a), (b))
/* The operand, which broadcasts to the scores. None if it is absent. */
fw_cudnn_value fw_cudnn_score_operand(const fw_cudnn_attention *self, const char *name);
/* A product with the dims of the scores, of rows of the queries' side by transposed ones of the keys'. */
fw_cudnn_value fw_cudnn_pair_up(const fw_cudnn_attention *self, fw_cudnn_value rows, fw_cudnn_value columns);

/* Each of these gives `scores` itself if the node has nothing for it to do. */
fw_cudnn_value fw_cudnn_add_bias(const fw_cudnn_attention *self, fw_cudnn_value scores);
/* Through the regions `score` and `mask`, and with the padding hidden. */
FW_MUST_USE fw_status fw_cudnn_modify_scores(const fw_cudnn_attention *self, fw_cudnn_value *scores);
fw_cudnn_value fw_cudnn_hide_outside_band(const fw_cudnn_attention *self, fw_cudnn_value scores);

/* What the region yields for those parameters, which come before its coordinates. None if the node has no such region.
 */
FW_MUST_USE fw_status fw_cudnn_write_region(const fw_cudnn_attention *self, const char *name,
                                            const fw_cudnn_value *parameters, size_t count, fw_cudnn_value *out);
/* 1 for the weights that dropout keeps, and 0 for the rest. None without dropout. */
fw_cudnn_value fw_cudnn_draw_kept(const fw_cudnn_attention *self);

#endif
