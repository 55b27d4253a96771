/* Identities of arithmetic that hold for NaN and the infinities too. */
#include "base/vec.h"
#include "passes/simplify/rules.h"

#include <math.h>

static bool reads_as_float(fw_dtype type) { return fw_is_float(type) || fw_is_storage_type(type); }

/* Whether a node that computes x unchanged gives what a cast of x would. Integers that are computed as reals lose bits.
 */
static bool acts_as_cast(const fw_graph *graph, fw_node node, fw_tensor x, bool computes_reals) {
    fw_dtype type = fw_tensor_type(graph, x);
    return !fw_tensor_is_literal(graph, x, NULL) && (reads_as_float(type) || !computes_reals) &&
           !fw_saturates_unlike_cast(type, fw_result_type(graph, node));
}

/* The sign of a zero is not defined, so adding zero is neutral too. */
static bool find_neutral_value(fw_op op, double *value) {
    static const struct {
        fw_op op;
        double value;
    } neutral[] = {{FW_OP_ADD, 0}, {FW_OP_SUB, 0},         {FW_OP_MUL, 1},       {FW_OP_DIV, 1},
                   {FW_OP_POW, 1}, {FW_OP_MAX, -INFINITY}, {FW_OP_MIN, INFINITY}};
    for (size_t i = 0; i < FW_COUNT(neutral); i++) {
        *value = neutral[i].value;
        if (neutral[i].op == op) return true;
    }
    return false;
}

bool fw_drop_neutral_operand(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_op op = fw_node_op(graph, node);
    double neutral = 0;
    if (!find_neutral_value(op, &neutral)) return false;
    for (size_t side = 0; side < (fw_op_has(op, FW_COMMUTES) ? 2 : 1); side++) {
        fw_tensor x = fw_node_input(graph, node, side);
        fw_tensor other = fw_node_input(graph, node, 1 - side);
        double value = 0;
        if (!fw_is_uniform(graph, other, &value) || value != neutral) continue;
        bool computes_reals = op == FW_OP_DIV || reads_as_float(fw_tensor_type(graph, other));
        if (acts_as_cast(graph, node, x, computes_reals) &&
            fw_same_dims(fw_tensor_dims(graph, x), fw_result_dims(graph, node)))
            return fw_replace_by_value(graph, node, x);
    }
    return false;
}

/* All three types must be equal: a negation that wraps is undone only by one that wraps alike. */
bool fw_cancel_negations(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_op op = fw_node_op(graph, node);
    fw_dtype type = fw_result_type(graph, node);
    if (op != FW_OP_NEG && op != FW_OP_BITWISE_NOT && (op != FW_OP_LOGICAL_NOT || type != FW_BOOL)) return false;
    fw_node inner = fw_produced_by(graph, fw_node_input(graph, node, 0), op);
    if (!inner.id || fw_result_type(graph, inner) != type || fw_input_type(graph, inner, 0) != type) return false;
    fw_tensor x = fw_node_input(graph, inner, 0);
    return acts_as_cast(graph, node, x, false) && fw_replace_by_value(graph, node, x);
}

static bool expand_cube(fw_pass_context *context, fw_graph *graph, fw_node node, fw_tensor x) {
    if (fw_pass_is_strict(context)) {
        fw_remark(context, graph, node, "not turned into products: strict forbids rounding the square");
        return false;
    }
    bool is_double = fw_tensor_type(graph, x) == FW_F64 || fw_result_type(graph, node) == FW_F64;
    fw_tensor square = fw_as(graph, fw_mul(graph, x, x), is_double ? FW_F64 : FW_F32);
    return fw_replace_by_fresh(graph, node, fw_mul(graph, square, x));
}

bool fw_expand_power(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_tensor x = fw_node_input(graph, node, 0);
    double exponent = 0;
    if (fw_tensor_is_literal(graph, x, NULL) || !fw_tensor_is_literal(graph, fw_node_input(graph, node, 1), &exponent))
        return false;
    bool is_real = reads_as_float(fw_tensor_type(graph, x));
    if (exponent == 2 && (is_real || fw_input_type(graph, node, 1) == FW_I64))
        return fw_replace_by_fresh(graph, node, fw_mul(graph, x, x));
    if (!is_real) return false;
    if (exponent == -1) return fw_replace_by_fresh(graph, node, fw_reciprocal(graph, x));
    if (exponent == 3) return expand_cube(context, graph, node, x);
    if (fabs(exponent) == 0.5)
        fw_remark(context, graph, node, "not turned into %s, which differs at -inf", exponent > 0 ? "sqrt" : "rsqrt");
    return false;
}

bool fw_drop_unit_reduction(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_REDUCE_SUM && op != FW_OP_REDUCE_PROD && op != FW_OP_REDUCE_MIN && op != FW_OP_REDUCE_MAX &&
        op != FW_OP_REDUCE_MEAN)
        return false;
    fw_tensor x = fw_node_input(graph, node, 0);
    fw_dims axes = fw_node_ints(graph, node, "axes");
    FW_EACH (axis, axes)
        if (fw_tensor_dims(graph, x).items[*axis] != 1) return false;
    if (!acts_as_cast(graph, node, x, op == FW_OP_REDUCE_MEAN)) return false;
    fw_attr shape = fw_ints_attr("shape", fw_result_dims(graph, node));
    return fw_replace_by_fresh(graph, node, fw_apply(graph, FW_OP_RESHAPE, FW_TENSORS(x), FW_ATTRS(shape)));
}
