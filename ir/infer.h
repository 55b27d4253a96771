/* What type rules are written with. A rule checks a node's operands and attributes, puts the attributes into their
 * canonical form, and gives the type of every result that the op names. It is run again by the verifier. */
#ifndef FW_IR_INFER_H
#define FW_IR_INFER_H

#include "ir/graph.h"

struct fw_inference {
    fw_arena *scratch;
    fw_graph *graph;
    fw_sizes *sizes;
    fw_node_data *node;
    size_t result_count; /* how many the node asks for; 0 for the required ones */
    FW_VEC(fw_type) results;
};

#define FW_OP(ID, name, operands, results, attributes, traits, rule, documentation)                                    \
    fw_status fw_infer_##rule(fw_inference *inference); /* NOLINT(readability-redundant-declaration) */
#include <fusewright/ops.def>
/* The rules of regions' parameters. */
fw_status fw_infer_score_parameters(fw_inference *inference);
fw_status fw_infer_gradient_parameters(fw_inference *inference);
fw_status fw_infer_mask_parameters(fw_inference *inference);

/* The node's place and op are added by the caller. */
#define FW_REJECT(...) FW_FAIL(FW_INVALID, __VA_ARGS__)

/* NULL if the operand is absent. */
const fw_type *fw_operand_type(const fw_inference *inference, size_t position);
fw_attr *fw_inferred_attr(const fw_inference *inference, const char *name);
/* Appends the next result's type, and returns FW_OK. */
fw_status fw_infer_result(fw_inference *inference, fw_type type);
/* "[M,768]" */
const char *fw_dims_text(const fw_inference *inference, const fw_type *type);
const char *fw_dim_text(const fw_inference *inference, fw_dim dim);

/* Replaces a list attribute by its canonical form. */
void fw_rewrite_ints(fw_inference *inference, const char *name, const fw_dim *values, size_t count);
/* Counts an axis of the attribute `name` from the front. */
FW_MUST_USE fw_status fw_normalise_axis(const fw_inference *inference, const char *name, fw_dim written, int rank,
                                        int *axis);
/* Reads an axis attribute, and rewrites it counted from the front. */
FW_MUST_USE fw_status fw_infer_axis(fw_inference *inference, const char *name, int rank, int *axis);
/* The same for a list of distinct axes, which is sorted; if it is unset it becomes all axes. */
FW_MUST_USE fw_status fw_infer_axes(fw_inference *inference, const char *name, int rank, unsigned *mask);
/* Reads a list attribute as dims. */
FW_MUST_USE fw_status fw_infer_shape(fw_inference *inference, const char *name, fw_type *type);
FW_MUST_USE fw_status fw_expect_rank(const fw_inference *inference, size_t position, int least, int most);
FW_MUST_USE fw_status fw_expect_integer(const fw_inference *inference, size_t position);
/* Widens the dims of `type` to their broadcast with `other`'s. */
FW_MUST_USE fw_status fw_broadcast_dims(const fw_inference *inference, fw_type *type, const fw_type *other);
/* Passes if the operand is absent or broadcasts to the dims of `type` without widening them. */
FW_MUST_USE fw_status fw_expect_broadcasts_to(const fw_inference *inference, size_t position, const fw_type *type);

/* The common type of tensors, as PyTorch promotes them; storage types count as f32 and absent operands are skipped. */
fw_dtype fw_promote(const fw_graph *graph, fw_tensors tensors);
/* The same for the operands whose values a primitive computes with, which leaves out conditions and indices. */
fw_dtype fw_promote_values(const fw_graph *graph, fw_node node);
/* A tensor's element type, but f32 for a real literal. */
fw_dtype fw_own_type(const fw_graph *graph, fw_tensor tensor);
/* Whether the node computes in floats even on integers. */
bool fw_needs_reals(const fw_graph *graph, fw_node node);
/* The type itself if it is a float of 16 bits or more, else f32. */
fw_dtype fw_real_type(fw_dtype type);
/* What sums and products of that type give unless another type is written. */
fw_dtype fw_sum_type(fw_dtype type);
/* The same for a product node. */
fw_dtype fw_product_type(const fw_graph *graph, fw_node product);

/* A literal input of a node, in its compute type. A comparison first rounds it to the other operand's type. */
fw_scalar fw_literal_operand(const fw_graph *graph, fw_node node, size_t position);

#endif
