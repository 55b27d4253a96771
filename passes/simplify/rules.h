/* The rules of `simplify`, and what they share. docs/passes.md lists what each does. */
#ifndef FW_PASSES_SIMPLIFY_RULES_H
#define FW_PASSES_SIMPLIFY_RULES_H

#include "passes/match.h"

typedef bool fw_rule_function(fw_pass_context *context, fw_graph *graph, fw_node node);

/* arithmetic.c */
fw_rule_function fw_drop_neutral_operand, fw_cancel_negations, fw_expand_power, fw_drop_unit_reduction;
/* casts.c */
fw_rule_function fw_drop_copy, fw_merge_casts, fw_merge_cast_into_producer;
/* views.c */
fw_rule_function fw_drop_idle_view, fw_merge_reshapings, fw_merge_transposes, fw_merge_reversals, fw_merge_slices,
    fw_merge_pads;
/* concats.c */
fw_rule_function fw_flatten_concat, fw_slice_one_part;
/* variance.c */
fw_rule_function fw_recognise_variance;

static inline fw_tensor fw_result_of(const fw_graph *graph, fw_node node) { return fw_node_result(graph, node, 0); }
static inline fw_dtype fw_result_type(const fw_graph *graph, fw_node node) {
    return fw_tensor_type(graph, fw_result_of(graph, node));
}
static inline fw_dims fw_result_dims(const fw_graph *graph, fw_node node) {
    return fw_tensor_dims(graph, fw_result_of(graph, node));
}
static inline fw_dtype fw_input_type(const fw_graph *graph, fw_node node, size_t position) {
    return fw_tensor_type(graph, fw_node_input(graph, node, position));
}

/* Whether arithmetic that computes a value of `from` unchanged, and rounds it to `to`, differs from a cast. It does for
 * the one type that holds infinities but saturates them when it is rounded to. */
static inline bool fw_saturates_unlike_cast(fw_dtype from, fw_dtype to) { return from == FW_F8E5M2 && to == from; }

/* These return true, as a rule that applies does. `fresh` is an unread result, which is given the node's type. */
bool fw_replace_by_fresh(fw_graph *graph, fw_node node, fw_tensor fresh);
/* `value` is cast if its type is not the node's. */
bool fw_replace_by_value(fw_graph *graph, fw_node node, fw_tensor value);

typedef struct {
    fw_dim axis, start, stop, step;
} fw_slice;

fw_slice fw_slice_of(const fw_graph *graph, fw_node node);
/* Does nothing, and returns false, unless that slice of x is proved to be in bounds and to have the node's dims. */
bool fw_replace_by_slice(fw_graph *graph, fw_node node, fw_tensor x, fw_slice slice);

/* The cast or view of the same op as `node` that makes its operand, if that keeps every value so that `node` may read
 * past it. One that rounds leaves a remark. */
fw_node fw_exact_predecessor(fw_pass_context *context, const fw_graph *graph, fw_node node);

#endif
