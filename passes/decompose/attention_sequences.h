/* Attention's padded, packed and paged sequences, as plain [B,H,S,D] tensors and back. */
#ifndef FW_PASSES_DECOMPOSE_ATTENTION_SEQUENCES_H
#define FW_PASSES_DECOMPOSE_ATTENTION_SEQUENCES_H

#include "passes/attention/scores.h"

/* The queries, or the keys, of every sequence. All is empty if each sequence is full. */
typedef struct {
    fw_tensor lengths; /* i32[B,1,1,1] */
    fw_tensor rows;    /* [B,1,S,1]: where each position lies along its tensor's rows, or -1 if it is padding */
} fw_sequences;

fw_sequences fw_query_sequences(const fw_score_space *space);
fw_sequences fw_key_sequences(const fw_score_space *space);

/* The operand "q", "k" or "v" with a sequence to each batch item, and zeros for padding. */
fw_tensor fw_unpacked(const fw_score_space *space, fw_sequences sequences, const char *name);
/* A result with its rows placed as q's are, and `filler` in those that belong to no sequence. */
fw_tensor fw_placed_as_queries(const fw_score_space *space, fw_sequences queries, fw_tensor result, double filler);

#endif
