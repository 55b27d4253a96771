/* Attention's sequences: their lengths, and the ragged tensors that packed ones become. */
#ifndef FW_FRONTEND_CUDNN_JSON_EXPORT_SEQUENCES_H
#define FW_FRONTEND_CUDNN_JSON_EXPORT_SEQUENCES_H

#include "frontend/cudnn_json/export_ops.h"

typedef enum { FW_QUERY_ROWS, FW_KEY_ROWS } fw_row_kind;

/* Those of one kind of an attention's rows. */
typedef struct {
    fw_exporter *exporter;
    fw_tensor offsets, lengths; /* either may be empty */
    int64_t count, longest;
    int64_t packed_rows; /* of each tensor, if there are offsets */

    /* Set by fw_export_offsets */
    fw_draft_tensor *bounds;    /* the offsets, clamped to the rows */
    fw_draft_tensor *undivided; /* what the graph divides by `divisor` to get them */
    int64_t divisor;
} fw_export_sequences;

fw_export_sequences fw_export_sequences_of(fw_exporter *exporter, fw_node attention, fw_row_kind kind);
/* How many of the tensor's uses are as a packed operand of attention. */
size_t fw_count_packed_reads(const fw_graph *graph, const fw_tensor_data *data);
/* Why an operand or result with these rows cannot be written; NULL if it can, or is absent. */
const char *fw_sequences_obstacle(const fw_export_sequences *self, fw_tensor tensor);
/* Comes before the functions below. */
void fw_export_offsets(fw_export_sequences *self);
/* As [B,1,1,1]. */
fw_draft_tensor *fw_export_lengths(const fw_export_sequences *self);
/* An operand, with a unit stride along its last axis. */
fw_draft_tensor *fw_export_rows(const fw_export_sequences *self, fw_tensor operand);

typedef struct {
    const char *port;
    fw_tensor result; /* an empty one leaves the port out */
    const fw_export_sequences *sequences;
} fw_row_output;

/* Adds the node's first outputs. */
void fw_export_row_outputs(fw_draft_node *node, const fw_row_output *outputs, size_t count);

/* The importer gives a ragged tensor its declared dims, [B,H,S,D], and attention a view of it as [1,H,B*S,D]. This
 * gives the tensor the view's dims instead, and leaves the view's nodes unused and invalid. */
void fw_drop_packing_views(fw_graph *graph);

#endif
