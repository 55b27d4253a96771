/* The ports of attention, which may be ragged: sequence b then starts at element offsets[b] of the buffer. */
#ifndef FW_FRONTEND_CUDNN_JSON_RAGGED_H
#define FW_FRONTEND_CUDNN_JSON_RAGGED_H

#include "frontend/cudnn_json/dump.h"

/* How the attention op holds its queries, or its keys. All is zero if they are padded, as [B,H,S,D]. */
typedef struct {
    fw_tensor offsets; /* [B+1], in rows of a tensor of [1,H,B*S,D] */
    fw_dim sequences, longest;
} fw_packing;

/* Packed by the offsets of the input at that port, if it is ragged. */
fw_packing fw_packing_of(fw_dumped_node *node, const char *port);

/* A required port of rank 4, in the form that `packing` has, whichever its own is. Ragged ports that share a packing
 * are taken to start each sequence at the same row. */
fw_tensor fw_read_sequences(fw_dumped_node *node, const char *port, fw_packing packing);
void fw_write_sequences(fw_dumped_node *node, const char *port, fw_packing packing, fw_tensor result);

#endif
