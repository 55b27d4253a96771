/* Whether cuDNN gives what docs/numerics.md asks for. It computes in f32, saturates and rounds where integers should
 * wrap and truncate, and may skip the rounding of a tensor that it does not reload.
 * A refusal of several nodes only makes the fusion pass cut between them, and memory then does the rounding. */
#include "ir/infer.h"
#include "lower/cudnn/pointwise.h"
#include "lower/cudnn/sweep.h"

#include <math.h>

typedef struct {
    double magnitude;    /* of an integer or bool: a bound on it */
    fw_tensor unrounded; /* a tensor on the way here that cuDNN may not have rounded */
    fw_node approximate; /* an approximate op on the way here, with no rounding to 16 bits since */
} facts;

typedef struct {
    const fw_cudnn_fusion *fusion;
    const fw_graph *body;
    bool is_strict;
    facts *facts; /* by the tensor's id */
} checker;

static bool is_narrow(fw_dtype type) { return fw_is_float(type) && fw_dtype_bits(type) <= 16; }
static const char *label(const checker *c, fw_tensor tensor) { return fw_cudnn_label(c->fusion, tensor); }

static fw_status check_type(const checker *c, fw_tensor tensor, fw_dtype type) {
    const fw_target *target = c->fusion->lowering->job->target;
    bool is_whole = type == FW_I32 || type == FW_I8 || type == FW_U8 || type == FW_BOOL;
    if (is_whole || type == FW_F32 || fw_cudnn_is_half(type) || (fw_cudnn_is_fp8(type) && target->has_fp8))
        return FW_OK;
    return fw_cudnn_refuse(c->fusion, fw_cudnn_node_at(c->fusion, tensor), "%s is %s, which cuDNN does not take on %s",
                           label(c, tensor), fw_dtype_name(type), target->name);
}

static double range_of(fw_dtype type) {
    if (fw_is_float(type)) return INFINITY;
    return fmax(-(double)fw_lowest(type).integer, (double)fw_highest(type).integer);
}

static fw_status check_source(const checker *c, fw_tensor tensor) {
    const fw_cudnn_tensor *traced = fw_cudnn_traced(c->fusion, tensor);
    fw_dtype type = fw_cudnn_stored_type(c->fusion, tensor);
    bool is_unbounded = traced->origin == FW_CUDNN_MEMORY || traced->origin == FW_CUDNN_SCALAR;
    c->facts[tensor.id].magnitude = is_unbounded ? range_of(type) : fabs(traced->number);
    if (traced->origin == FW_CUDNN_MEMORY) return check_type(c, tensor, type);
    bool is_counted = traced->origin == FW_CUDNN_INDEX || traced->origin == FW_CUDNN_SIZE;
    bool is_exact = traced->origin == FW_CUDNN_SIZE || traced->number <= FW_CUDNN_LARGEST_EXACT;
    if (!is_counted || (is_exact && fw_dtype_bits(type) >= 32)) return FW_OK;
    return fw_cudnn_refuse(c->fusion, fw_cudnn_node_at(c->fusion, tensor),
                           "cuDNN counts exactly only up to 2^24, in a type of 32 bits or more");
}

/* f32 stands in for integer arithmetic where every number is provably small. */
static fw_status check_integers(const checker *c, fw_node node, fw_dtype result_type, facts *result) {
    fw_op op = fw_node_op(c->body, node);
    if (op == FW_OP_CAST && !fw_is_integer(result_type)) return FW_OK;
    fw_tensors inputs = fw_node_inputs(c->body, node);
    double bound = op == FW_OP_MUL;
    for (size_t i = op == FW_OP_SELECT; i < inputs.count; i++) {
        double operand = c->facts[inputs.items[i].id].magnitude;
        bound = op == FW_OP_MUL                      ? bound * operand
                : op == FW_OP_ADD || op == FW_OP_SUB ? bound + operand
                                                     : fmax(bound, operand);
    }
    if (!(fw_cudnn_traits(op) & FW_CUDNN_WHOLE) || bound > FW_CUDNN_LARGEST_EXACT)
        return fw_cudnn_refuse(c->fusion, node, "cuDNN computes in f32, which is not exact for these integers");
    bool is_truth =
        fw_op_has(op, FW_COMPARES) || (op == FW_OP_CAST && fw_tensor_type(c->body, inputs.items[0]) == FW_BOOL);
    result->magnitude = is_truth ? 1 : bound;
    if (is_truth || !fw_is_integer(result_type) || fw_dtype_bits(result_type) >= 32) return FW_OK;
    return fw_cudnn_refuse(c->fusion, node, "cuDNN saturates where %s should wrap", fw_dtype_name(result_type));
}

/* The error grows with the operand, until at 2^31 the sine is 0. Wide integers are no angles, and may well be there. */
static fw_status check_periodic(const checker *c, fw_node node) {
    fw_tensor operand = fw_node_input(c->body, node, 0);
    if (fw_is_integer(fw_tensor_type(c->body, operand)) && c->facts[operand.id].magnitude > FW_CUDNN_LARGEST_EXACT)
        return fw_cudnn_refuse(c->fusion, node, "cuDNN loses all accuracy on integers as large as these may be");
    fw_cudnn_deviate(c->fusion, "cuDNN may lose accuracy in %s where its operand is far from 0",
                     label(c, fw_node_result(c->body, node, 0)));
    return FW_OK;
}

static fw_status check_arithmetic(const checker *c, fw_node node, fw_dtype result_type, facts *result) {
    unsigned traits = fw_cudnn_traits(fw_node_op(c->body, node));
    fw_dtype compute_type = fw_compute_type(c->body, node);
    result->magnitude = range_of(result_type);
    if (!traits) return fw_cudnn_refuse(c->fusion, node, "cuDNN has no such operation");
    if (traits & FW_CUDNN_INACCURATE) return fw_cudnn_refuse(c->fusion, node, "cuDNN computes it too inaccurately");
    if (traits & FW_CUDNN_UNFUSED && (c->fusion->anchor.id || c->body->outer))
        return fw_cudnn_refuse(c->fusion, node, "cuDNN computes it wrongly in one call with other work");
    if (compute_type == FW_F64) return fw_cudnn_refuse(c->fusion, node, "cuDNN does not compute in f64");
    if (compute_type == FW_I64) return check_integers(c, node, result_type, result);
    if (fw_is_integer(result_type) && !fw_op_has(fw_node_op(c->body, node), FW_COMPARES))
        return fw_cudnn_refuse(c->fusion, node, "cuDNN rounds to integers where it should truncate");
    if (!(traits & FW_CUDNN_APPROXIMATE)) return FW_OK;
    result->approximate = node;
    if (c->is_strict) return fw_cudnn_refuse(c->fusion, node, "cuDNN may approximate it, which strict forbids");
    return traits & FW_CUDNN_PERIODIC ? check_periodic(c, node) : FW_OK;
}

static fw_status check_reduction(const checker *c, fw_node node, fw_tensor result) {
    fw_op op = fw_node_op(c->body, node);
    fw_dtype from = fw_tensor_type(c->body, fw_node_input(c->body, node, 0));
    if (!fw_is_float(from) || from == FW_F64 || fw_tensor_type(c->body, result) != FW_F32)
        return fw_cudnn_refuse(c->fusion, node, "cuDNN reduces only floats, and only into f32");
    if (op != FW_OP_REDUCE_SUM && op != FW_OP_GENSTATS)
        fw_cudnn_deviate(c->fusion, "cuDNN may leave NaN out of %s", label(c, result));
    return FW_OK;
}

static fw_status refuse_unrounded(const checker *c, fw_node node, fw_tensor unrounded) {
    return fw_cudnn_refuse(c->fusion, node, "cuDNN may skip rounding %s to %s, and that would show",
                           label(c, unrounded), fw_dtype_name(fw_tensor_type(c->body, unrounded)));
}

/* A skipped rounding to 16 bits is let through where a later one hides it. */
static fw_status inherit(const checker *c, fw_node node, fw_tensor operand, fw_dtype result_type, facts *result) {
    if (!operand.id) return FW_OK;
    facts seen = c->facts[operand.id];
    fw_dtype type = fw_tensor_type(c->body, operand);
    fw_op maker = fw_node_op(c->body, fw_tensor_producer(c->body, operand));
    if (maker == FW_OP_BLOCK_DEQUANTIZE) return FW_OK; /* the product has a note on it */
    if (c->fusion->tensors[operand.id].origin == FW_CUDNN_COMPUTED && is_narrow(type)) seen.unrounded = operand;
    if (seen.approximate.id && !result->approximate.id) result->approximate = seen.approximate;
    if (!seen.unrounded.id) return FW_OK;
    result->unrounded = seen.unrounded;
    bool steps = fw_cudnn_traits(fw_node_op(c->body, node)) & FW_CUDNN_STEPS || result_type == FW_BOOL;
    if (c->is_strict || steps || !fw_cudnn_is_half(fw_tensor_type(c->body, seen.unrounded)))
        return refuse_unrounded(c, node, seen.unrounded);
    return FW_OK;
}

static fw_status check_result(const checker *c, fw_node node, fw_tensor tensor) {
    const fw_cudnn_tensor *traced = fw_cudnn_traced(c->fusion, tensor);
    fw_dtype type = traced->type.dtype;
    facts *result = &c->facts[tensor.id];
    result->magnitude = traced->number;
    if (fw_is_float(type) || fw_is_storage_type(type)) FW_TRY(check_type(c, tensor, type));
    if (traced->is_reduced) FW_TRY(check_reduction(c, node, tensor));
    if (fw_op_has(fw_node_op(c->body, node), FW_POINTWISE)) FW_TRY(check_arithmetic(c, node, type, result));
    fw_tensors inputs = fw_node_inputs(c->body, node);
    FW_EACH (input, inputs) FW_TRY(inherit(c, node, *input, type, result));
    if (is_narrow(type)) result->approximate = (fw_node){0};
    if (type == FW_BOOL) result->magnitude = 1;
    return FW_OK;
}

static void note_unrounded(const checker *c, fw_tensor result, fw_tensor unrounded) {
    if (unrounded.id)
        fw_cudnn_note(c->fusion, "cuDNN may compute %s without rounding %s to %s first", label(c, result),
                      label(c, unrounded), fw_dtype_name(fw_tensor_type(c->body, unrounded)));
}

/* A statistic is off by no more than the elements that it sums up. */
static fw_status check_store(const checker *c, fw_tensor value) {
    const fw_cudnn_fusion *fusion = c->fusion;
    const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, value);
    const facts *known = &c->facts[value.id];
    fw_tensor output = traced->written.source;
    fw_node node = fw_cudnn_node_at(fusion, output);
    fw_dtype type = fw_tensor_type(c->body, output);
    FW_TRY(check_type(c, output, type));
    if (fw_is_integer(type) && traced->origin != FW_CUDNN_COMPUTED && known->magnitude > FW_CUDNN_LARGEST_EXACT)
        return fw_cudnn_refuse(fusion, node, "cuDNN copies through f32, which is not exact for these integers");
    bool is_statistic = !fw_dims_equal(&traced->type, fw_type_of(c->body, fw_cudnn_space_of(fusion)));
    if (known->unrounded.id && !fw_cudnn_is_half(type) && !is_statistic)
        return refuse_unrounded(c, node, known->unrounded);
    note_unrounded(c, output, known->unrounded);
    if (known->approximate.id)
        fw_cudnn_note(fusion, "cuDNN may approximate %s, and no rounding to 16 bits hides that in %s",
                      fw_op_name(fw_node_op(c->body, known->approximate)), label(c, output));
    return FW_OK;
}

fw_status fw_cudnn_check_numerics(const fw_cudnn_fusion *fusion) {
    const fw_graph *body = fusion->body;
    checker c = {fusion, body, fusion->lowering->job->options.flags & FW_STRICT,
                 FW_NEW(fusion->arena, facts, body->tensors.count)};
    for (fw_tensor tensor = {1}; tensor.id < body->tensors.count; tensor.id++)
        if (fw_cudnn_traced(fusion, tensor)->is_loaded) FW_TRY(check_source(&c, tensor));
    FW_EACH_NODE (node, body) {
        fw_tensors results = fw_node_results(body, node);
        if (!fw_cudnn_computes(fusion, node)) continue;
        FW_EACH (result, results) FW_TRY(check_result(&c, node, *result));
    }
    FW_EACH (value, fusion->stored) FW_TRY(check_store(&c, *value));
    if (body->outer) note_unrounded(&c, body->outputs.items[0], c.facts[body->outputs.items[0].id].unrounded);
    return FW_OK;
}
