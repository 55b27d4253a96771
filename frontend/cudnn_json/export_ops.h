/* How an op's translation is written: a function that reads the node's operands as tensors of the draft, adds nodes,
 * and says what the node's results have become. */
#ifndef FW_FRONTEND_CUDNN_JSON_EXPORT_OPS_H
#define FW_FRONTEND_CUDNN_JSON_EXPORT_OPS_H

#include "frontend/cudnn_json/export_draft.h"
#include "ir/composite.h"

/* What a tensor of the graph has become. Reshapes and broadcasts are put off until a reader says what it needs, so most
 * never reach the file. */
typedef struct {
    fw_draft_tensor *tensor; /* holds the elements of `held` in row-major order; NULL for a constant */
    fw_type held;            /* the graph's type for it, but that it may have unit axes where it repeats */
    fw_scalar constant;
} fw_exported;

typedef struct {
    fw_draft *draft;
    fw_graph *graph;
    FW_VEC(fw_exported) values; /* by tensor id */
    FW_VEC(int) wanted_ranks;   /* likewise: the greatest at which it will be read. Newer tensors have no entry. */
} fw_exporter;

/* Returns NULL, or the obstacle: why the format cannot hold the node as it is. */
typedef const char *fw_translation(fw_exporter *self, fw_node node);

fw_translation fw_export_pointwise, fw_export_reduction;
fw_translation fw_export_constant, fw_export_size_value, fw_export_iota, fw_export_random;
fw_translation fw_export_reshape, fw_export_broadcast, fw_export_slice, fw_export_transpose, fw_export_concat;
fw_translation fw_export_matmul, fw_export_grouped_matmul, fw_export_convolution;
fw_translation fw_export_norm, fw_export_bn_finalize;
fw_translation fw_export_pool, fw_export_block_quantize, fw_export_block_dequantize;
fw_translation fw_export_attention;

/* Puts other ops in the place of a node that has an obstacle, and leaves it unused. False if no way is known. */
bool fw_expand_for_export(fw_graph *graph, fw_node node);

/* Operands */

fw_exported fw_exported_value(const fw_exporter *self, fw_tensor tensor);
/* Whether it is one number throughout; if so, gives that as a real. */
bool fw_exported_number(const fw_exporter *self, fw_tensor tensor, double *number);
void fw_find_wanted_ranks(fw_exporter *self);
/* The rank at which to write a node that takes any. The format does not align ranks, so all its tensors have that one.
 */
int fw_export_rank(const fw_exporter *self, fw_node node);
/* The tensor at that rank, with unit axes wherever it is known to repeat. FW_NO_TYPE keeps its type. */
fw_draft_tensor *fw_export_compact(fw_exporter *self, fw_tensor tensor, int rank, fw_dtype type);
/* All its elements, in row-major order under the dims of `shape`, and in that one's type unless it is FW_NO_TYPE. NULL
 * for an empty handle. */
fw_draft_tensor *fw_export_whole(fw_exporter *self, fw_tensor tensor, fw_type shape);
/* The same under its own dims at that rank. */
fw_draft_tensor *fw_export_at_rank(fw_exporter *self, fw_tensor tensor, int rank, fw_dtype type);
/* The same under dims that it broadcasts to. */
fw_draft_tensor *fw_export_broadcast_to(fw_exporter *self, fw_tensor tensor, fw_type shape);
/* Lengths, indices or offsets as the i32 that the format takes. Those out of its range stay out of every other. */
fw_draft_tensor *fw_export_indices(fw_exporter *self, fw_tensor tensor, fw_type shape);
/* A tensor of one element, for a port that also takes it by value. */
fw_draft_tensor *fw_export_scalar(fw_exporter *self, fw_tensor tensor, int rank, fw_dtype type);

/* Results */

void fw_export_set(fw_exporter *self, fw_tensor result, fw_exported value);
/* `tensor` holds all its elements in row-major order, and is converted to its type. An empty handle is passed over. */
void fw_export_give(fw_exporter *self, fw_tensor result, fw_draft_tensor *tensor);
/* Adds an output that gives `result`, in that one's type. Without a result it has the type of `shape`. */
fw_draft_tensor *fw_export_output(fw_exporter *self, fw_draft_node *node, const char *port, fw_tensor result,
                                  fw_type shape, const fw_draft_tensor *model);

/* NULL if the format converts as numerics.md does. */
const char *fw_conversion_obstacle(const fw_exporter *self, fw_dtype from, fw_dtype to);
/* The same for a node that rounds reals to each of its results. */
const char *fw_rounding_obstacle(const fw_exporter *self, fw_node node);

/* If a grouped matmul's offsets are its groups' starts, padded with the number of rows, those starts; else empty. */
fw_tensor fw_group_starts(const fw_graph *graph, fw_node product);
/* The keys that convolution and pooling share: the windows' strides and padding. */
void fw_put_windows(json_t *keys, const fw_window *windows, int count);

#endif
