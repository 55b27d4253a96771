/* Whether cuDNN gives what docs/numerics.md asks for. It computes in f32, saturates and rounds where integers should
 * wrap and truncate, multiplies f32 matrices as TF32, and may skip the rounding of a tensor that it does not reload.
 * A refusal of several nodes only makes the fusion pass cut between them, and memory then does the rounding. */
#include "lower/cudnn/pointwise.h"

#include "ir/infer.h"
#include "ir/product.h"

#include <math.h>

/* f32 holds every whole number up to this. */
static const double largest_exact = 0x1p24;

typedef struct {
    double magnitude;    /* of an integer or bool: a bound on it */
    fw_tensor unrounded; /* a tensor on the way here that cuDNN may not have rounded */
    fw_node approximate; /* an approximate op on the way here, with no rounding to 16 bits since */
} facts;

typedef struct {
    fw_cudnn_fusion *fusion;
    fw_graph *body;
    facts *facts; /* by the tensor's id */
} checker;

static bool is_narrow(fw_dtype type) { return fw_is_float(type) && fw_dtype_bits(type) <= 16; }
static bool is_half(fw_dtype type) { return type == FW_F16 || type == FW_BF16; }
static const char *label(const checker *c, fw_tensor tensor) { return fw_cudnn_label(c->fusion, tensor); }

static fw_status check_type(const checker *c, fw_tensor tensor, fw_dtype type) {
    if (fw_cudnn_has_type(type) && (!fw_cudnn_is_fp8(type) || c->fusion->target->has_fp8)) return FW_OK;
    return fw_cudnn_refuse(c->fusion, fw_cudnn_node_at(c->fusion, tensor), "%s is %s, which cuDNN does not take on %s",
                           label(c, tensor), fw_dtype_name(type), c->fusion->target->name);
}

static double range_of(fw_dtype type) {
    if (fw_is_float(type)) return INFINITY;
    return fmax(-(double)fw_lowest(type).integer, (double)fw_highest(type).integer);
}

static fw_status check_source(const checker *c, fw_tensor tensor) {
    const fw_cudnn_tensor *traced = &c->fusion->tensors[tensor.id];
    fw_dtype type = fw_cudnn_source_type(c->fusion, tensor);
    double *magnitude = &c->facts[tensor.id].magnitude;
    *magnitude = traced->origin == FW_CUDNN_LITERAL ? fabs(traced->literal) : range_of(type);
    if (traced->origin == FW_CUDNN_MEMORY) return check_type(c, tensor, type);
    if (traced->origin != FW_CUDNN_INDEX) return FW_OK;

    fw_node iota = fw_tensor_producer(c->body, traced->read.source);
    fw_dim length = fw_type_of(c->body, traced->read.source)->dims[fw_node_attr(c->body, iota, "axis").as.integer];
    *magnitude = (double)fw_dim_most(c->body, length);
    if (*magnitude <= largest_exact && fw_dtype_bits(type) >= 32) return FW_OK;
    return fw_cudnn_refuse(c->fusion, iota, "cuDNN counts exactly only up to 2^24, in a type of 32 bits or more");
}

/* The tensor cores take two operands of one 16-bit type, two of FP8, or two of i8. */
static fw_dtype common_type(const checker *c) {
    const fw_tensor *operands = c->fusion->product.operands;
    const fw_dtype types[] = {fw_cudnn_source_type(c->fusion, operands[0]),
                              fw_cudnn_source_type(c->fusion, operands[1]), fw_tensor_type(c->body, operands[0]),
                              fw_tensor_type(c->body, operands[1])};
    for (size_t i = 0; i < FW_COUNT(types); i++) {
        bool holds_both = is_half(types[i]);
        for (size_t side = 0; side < 2; side++)
            holds_both &= types[side] == types[i] || (fw_dtype_bits(types[side]) == 8 && types[side] != FW_BOOL);
        if (holds_both) return types[i];
    }
    if (fw_cudnn_is_fp8(types[2]) && fw_cudnn_is_fp8(types[3])) return types[2];
    return types[2] == FW_I8 && types[3] == FW_I8 ? FW_I8 : FW_NO_TYPE;
}

static fw_status check_product(const checker *c, fw_node node, fw_dtype result_type, facts *result) {
    fw_cudnn_product *product = &c->fusion->product;
    const fw_type *left = fw_type_of(c->body, product->operands[0]), *right = fw_type_of(c->body, product->operands[1]);
    product->operand_type = common_type(c);
    product->compute_type = product->operand_type == FW_I8 ? FW_I32 : FW_F32;
    bool is_wide = !product->operand_type && (left->dtype == FW_F32 || right->dtype == FW_F32);
    if (is_wide && fw_allows_tf32(c->body, node))
        return fw_cudnn_refuse(c->fusion, node, "the cudnn backend does not take TF32 products");
    if (is_wide)
        return fw_cudnn_refuse(c->fusion, node, "cuDNN would round f32 operands to TF32; cast them to f16 or bf16");
    if (!product->operand_type)
        return fw_cudnn_refuse(c->fusion, node, "cuDNN does not multiply %s by %s", fw_dtype_name(left->dtype),
                               fw_dtype_name(right->dtype));
    if (!fw_is_float(result_type) && result_type != product->compute_type)
        return fw_cudnn_refuse(c->fusion, node, "cuDNN does not give this product as %s", fw_dtype_name(result_type));
    result->magnitude = (double)fw_dim_most(c->body, left->dims[left->rank - 1]) * range_of(FW_I8) * range_of(FW_I8);
    if (product->operand_type != FW_I8 || result_type == FW_I32 || result->magnitude <= INT32_MAX) return FW_OK;
    return fw_cudnn_refuse(c->fusion, node, "the sum could overflow cuDNN's 32-bit accumulator");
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
    if (!(fw_cudnn_traits(op) & FW_CUDNN_WHOLE) || bound > largest_exact)
        return fw_cudnn_refuse(c->fusion, node, "cuDNN computes in f32, which is not exact for these integers");
    bool is_truth =
        fw_op_has(op, FW_COMPARES) || (op == FW_OP_CAST && fw_tensor_type(c->body, inputs.items[0]) == FW_BOOL);
    result->magnitude = is_truth ? 1 : bound;
    if (is_truth || !fw_is_integer(result_type) || fw_dtype_bits(result_type) >= 32) return FW_OK;
    return fw_cudnn_refuse(c->fusion, node, "cuDNN saturates where %s should wrap", fw_dtype_name(result_type));
}

static fw_status check_arithmetic(const checker *c, fw_node node, fw_dtype result_type, facts *result) {
    unsigned traits = fw_cudnn_traits(fw_node_op(c->body, node));
    fw_dtype compute_type = fw_compute_type(c->body, node);
    result->magnitude = range_of(result_type);
    if (!traits) return fw_cudnn_refuse(c->fusion, node, "cuDNN has no such operation");
    if (traits & FW_CUDNN_INACCURATE) return fw_cudnn_refuse(c->fusion, node, "cuDNN computes it too inaccurately");
    if (traits & FW_CUDNN_UNFUSED && c->fusion->product.node.id)
        return fw_cudnn_refuse(c->fusion, node, "cuDNN computes it wrongly in one call with a product");
    if (compute_type == FW_F64) return fw_cudnn_refuse(c->fusion, node, "cuDNN does not compute in f64");
    if (compute_type == FW_I64) return check_integers(c, node, result_type, result);
    if (fw_is_integer(result_type) && !fw_op_has(fw_node_op(c->body, node), FW_COMPARES))
        return fw_cudnn_refuse(c->fusion, node, "cuDNN rounds to integers where it should truncate");
    if (!(traits & FW_CUDNN_APPROXIMATE)) return FW_OK;
    result->approximate = node;
    if (traits & FW_CUDNN_PERIODIC)
        FW_PUSH(c->fusion->arena, c->fusion->notes,
                fw_format(c->fusion->arena, "cuDNN may lose accuracy in %s where its operand is far from 0",
                          label(c, fw_node_result(c->body, node, 0))));
    return c->fusion->is_strict ? fw_cudnn_refuse(c->fusion, node, "cuDNN may approximate it, which strict forbids")
                                : FW_OK;
}

static fw_status refuse_unrounded(const checker *c, fw_node node, fw_tensor unrounded) {
    return fw_cudnn_refuse(c->fusion, node, "cuDNN may skip rounding %s to %s, and that would show",
                           label(c, unrounded), fw_dtype_name(fw_tensor_type(c->body, unrounded)));
}

/* A skipped rounding to 16 bits is let through where a later one hides it. */
static fw_status inherit(const checker *c, fw_node node, fw_tensor operand, facts *result) {
    facts seen = c->facts[operand.id];
    fw_dtype type = fw_tensor_type(c->body, operand),
             result_type = fw_tensor_type(c->body, fw_node_result(c->body, node, 0));
    if (c->fusion->tensors[operand.id].origin == FW_CUDNN_COMPUTED && is_narrow(type)) seen.unrounded = operand;
    if (seen.approximate.id && !result->approximate.id) result->approximate = seen.approximate;
    if (!seen.unrounded.id) return FW_OK;
    result->unrounded = seen.unrounded;
    bool steps = fw_cudnn_traits(fw_node_op(c->body, node)) & FW_CUDNN_STEPS || result_type == FW_BOOL;
    if (c->fusion->is_strict || steps || !is_half(fw_tensor_type(c->body, seen.unrounded)))
        return refuse_unrounded(c, node, seen.unrounded);
    return FW_OK;
}

static fw_status check_node(const checker *c, fw_node node) {
    fw_tensor tensor = fw_node_result(c->body, node, 0);
    fw_dtype type = fw_tensor_type(c->body, tensor);
    facts *result = &c->facts[tensor.id];
    if (fw_is_float(type) || fw_is_storage_type(type)) FW_TRY(check_type(c, tensor, type));
    if (node.id == c->fusion->product.node.id) return check_product(c, node, type, result);
    FW_TRY(check_arithmetic(c, node, type, result));
    fw_tensors inputs = fw_node_inputs(c->body, node);
    FW_EACH (input, inputs) FW_TRY(inherit(c, node, *input, result));
    if (is_narrow(type)) result->approximate = (fw_node){0};
    if (type == FW_BOOL) result->magnitude = 1;
    return FW_OK;
}

static fw_status check_store(const checker *c, fw_tensor value) {
    fw_cudnn_fusion *fusion = c->fusion;
    const facts *known = &c->facts[value.id];
    fw_tensor output = fusion->tensors[value.id].written.source;
    fw_node node = fw_cudnn_node_at(fusion, output);
    fw_dtype type = fw_tensor_type(c->body, output);
    FW_TRY(check_type(c, output, type));
    if (fw_is_integer(type) && fusion->tensors[value.id].origin != FW_CUDNN_COMPUTED &&
        known->magnitude > largest_exact)
        return fw_cudnn_refuse(fusion, node, "cuDNN copies through f32, which is not exact for these integers");
    if (known->unrounded.id && !is_half(type)) return refuse_unrounded(c, node, known->unrounded);
    if (known->unrounded.id)
        FW_PUSH(fusion->arena, fusion->notes,
                fw_format(fusion->arena, "cuDNN may compute %s without rounding %s to %s first", label(c, output),
                          label(c, known->unrounded), fw_dtype_name(fw_tensor_type(c->body, known->unrounded))));
    if (known->approximate.id)
        FW_PUSH(fusion->arena, fusion->notes,
                fw_format(fusion->arena, "cuDNN may approximate %s, and no rounding to 16 bits hides that in %s",
                          fw_op_name(fw_node_op(c->body, known->approximate)), label(c, output)));
    return FW_OK;
}

fw_status fw_cudnn_check_numerics(fw_cudnn_fusion *fusion) {
    checker c = {fusion, fusion->body, FW_NEW(fusion->arena, facts, fusion->body->tensors.count)};
    for (fw_tensor tensor = {1}; tensor.id < c.body->tensors.count; tensor.id++)
        if (fw_cudnn_is_source(&fusion->tensors[tensor.id])) FW_TRY(check_source(&c, tensor));
    FW_EACH_NODE (node, c.body) {
        if (fw_cudnn_computes(fusion, node)) FW_TRY(check_node(&c, node));
    }
    FW_EACH (value, fusion->stored) FW_TRY(check_store(&c, *value));
    return FW_OK;
}
