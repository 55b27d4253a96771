/* Attention's padded, packed and paged sequences, as plain [B,H,S,D] tensors and back. */
#ifndef FW_PASSES_DECOMPOSE_ATTENTION_SEQUENCES_H
#define FW_PASSES_DECOMPOSE_ATTENTION_SEQUENCES_H

#include "passes/attention/scores.h"

/* The queries, or the keys, of every sequence. All is empty if each sequence is full. */
typedef struct {
    fw_tensor lengths; /* i32[B,1,1,1] */
    fw_tensor rows;    /* [B,1,S,1]: where each position lies along its tensor's rows, or -1 if it is padding */
    bool is_packed;
    fw_dim packed_rows;
} fw_sequences;

fw_sequences fw_query_sequences(const fw_score_space *space);
fw_sequences fw_key_sequences(const fw_score_space *space);

/* The operand "k" or "v" with each sequence's pages end to end, or as it is if it is not paged. */
fw_tensor fw_joined_pages(const fw_score_space *space, const char *name);
/* The way back, for a gradient in the working type: each page is the sum of its uses. */
fw_tensor fw_summed_into_pages(const fw_score_space *space, const char *name, fw_tensor joined);

/* A tensor that is not paged with a sequence to each batch item, and zeros for padding. */
fw_tensor fw_unpacked(const fw_score_space *space, fw_sequences sequences, fw_tensor x);
/* The way back, with `filler` in the rows that belong to no sequence. */
fw_tensor fw_repacked(const fw_score_space *space, fw_sequences sequences, fw_tensor result, double filler);

#endif
