/* The pointwise ops and clamp. At kinks and ties they choose as PyTorch does. */
#include "passes/gradient/rule.h"

#include <math.h>

static fw_tensor result(fw_decomposition *work) { return fw_saved_result(work, "y"); }
static fw_tensor negated(fw_decomposition *work, fw_tensor x) { return applied(work, FW_OP_NEG, x); }
static fw_tensor squared(fw_decomposition *work, fw_tensor x) { return times(work, x, x); }

fw_tensor fw_partial_identity(fw_decomposition *work, fw_partial_query at) {
    (void)work;
    return at.dy;
}

/* One operand */

fw_tensor fw_partial_abs(fw_decomposition *work, fw_partial_query at) {
    return times(work, at.dy, applied(work, FW_OP_SIGN, at.x));
}

fw_tensor fw_partial_neg(fw_decomposition *work, fw_partial_query at) { return negated(work, at.dy); }

fw_tensor fw_partial_sqrt(fw_decomposition *work, fw_partial_query at) {
    return over(work, at.dy, scaled(work, result(work), 2));
}

fw_tensor fw_partial_rsqrt(fw_decomposition *work, fw_partial_query at) {
    fw_tensor y = result(work);
    return times(work, at.dy, scaled(work, times(work, squared(work, y), y), -0.5));
}

fw_tensor fw_partial_reciprocal(fw_decomposition *work, fw_partial_query at) {
    return negated(work, times(work, at.dy, squared(work, result(work))));
}

fw_tensor fw_partial_exp(fw_decomposition *work, fw_partial_query at) { return times(work, at.dy, result(work)); }

fw_tensor fw_partial_exp2(fw_decomposition *work, fw_partial_query at) {
    return scaled(work, times(work, at.dy, result(work)), M_LN2);
}

fw_tensor fw_partial_expm1(fw_decomposition *work, fw_partial_query at) {
    return times(work, at.dy, applied(work, FW_OP_EXP, at.x));
}

fw_tensor fw_partial_log(fw_decomposition *work, fw_partial_query at) { return over(work, at.dy, at.x); }

fw_tensor fw_partial_log2(fw_decomposition *work, fw_partial_query at) {
    return over(work, at.dy, scaled(work, at.x, M_LN2));
}

fw_tensor fw_partial_log1p(fw_decomposition *work, fw_partial_query at) {
    return over(work, at.dy, plus(work, at.x, number(work, 1)));
}

fw_tensor fw_partial_sin(fw_decomposition *work, fw_partial_query at) {
    return times(work, at.dy, applied(work, FW_OP_COS, at.x));
}

fw_tensor fw_partial_cos(fw_decomposition *work, fw_partial_query at) {
    return negated(work, times(work, at.dy, applied(work, FW_OP_SIN, at.x)));
}

fw_tensor fw_partial_tan(fw_decomposition *work, fw_partial_query at) {
    return times(work, at.dy, plus(work, squared(work, result(work)), number(work, 1)));
}

fw_tensor fw_partial_erf(fw_decomposition *work, fw_partial_query at) {
    fw_tensor bell = applied(work, FW_OP_EXP, negated(work, squared(work, at.x)));
    return times(work, at.dy, scaled(work, bell, M_2_SQRTPI));
}

/* Two operands */

static fw_tensor other_operand(const fw_decomposition *work, fw_partial_query at) {
    return input_at(work, 1 - at.position);
}

fw_tensor fw_partial_sub(fw_decomposition *work, fw_partial_query at) {
    return at.position ? negated(work, at.dy) : at.dy;
}

fw_tensor fw_partial_mul(fw_decomposition *work, fw_partial_query at) {
    return times(work, at.dy, other_operand(work, at));
}

/* Dividing twice cannot overflow where b * b would. */
fw_tensor fw_partial_div(fw_decomposition *work, fw_partial_query at) {
    fw_tensor b = operand(work, "b");
    if (!at.position) return over(work, at.dy, b);
    return negated(work, times(work, at.dy, over(work, over(work, operand(work, "a"), b), b)));
}

fw_tensor fw_partial_remainder(fw_decomposition *work, fw_partial_query at) {
    if (!at.position) return at.dy;
    fw_op division = is_op(work, FW_OP_MOD) ? FW_OP_TRUNC_DIV : FW_OP_FLOOR_DIV;
    return negated(work, times(work, at.dy, applied_alike(work, division, FW_TENSORS(operand(work, "a"), at.x))));
}

fw_tensor fw_partial_pow(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    fw_tensor a = operand(work, "a");
    fw_tensor b = operand(work, "b");
    if (at.position) {
        fw_tensor is_flat = is_zero(work, a);
        is_flat = fw_logical_and(graph, is_flat, fw_ge(graph, b, fw_integer(graph, 0)));
        fw_tensor y = result(work);
        return times(work, at.dy, zero_where(work, is_flat, times(work, y, applied(work, FW_OP_LOG, a))));
    }
    double exponent = 0;
    bool is_literal = fw_tensor_is_literal(graph, b, &exponent);
    if (is_literal && exponent == 0) return FW_NO_TENSOR;
    fw_tensor lower = is_literal ? number(work, exponent - 1) : minus(work, b, number(work, 1));
    fw_tensor term = times(work, at.dy, times(work, working(work, fw_pow(graph, a, lower)), b));
    return is_literal ? term : zero_where(work, is_zero(work, b), term);
}

fw_tensor fw_partial_add_square(fw_decomposition *work, fw_partial_query at) {
    return at.position ? times(work, at.dy, scaled(work, at.x, 2)) : at.dy;
}

/* Choices */

/* An input as the op itself compares it: a comparison would round a literal to a narrow tensor's type. */
static fw_tensor compared(fw_decomposition *work, fw_tensor x) {
    return fw_tensor_is_literal(work->graph, x, NULL) ? x : fw_converted(work->graph, x, work->working);
}

fw_tensor fw_partial_extreme(fw_decomposition *work, fw_partial_query at) {
    fw_graph *graph = work->graph;
    fw_tensor x = compared(work, at.x);
    fw_tensor rival = compared(work, other_operand(work, at));
    fw_tensor loses = is_op(work, FW_OP_MAX) ? fw_lt(graph, x, rival) : fw_gt(graph, x, rival);
    fw_tensor ties = fw_eq(graph, x, rival);
    return zero_where(work, loses, fw_select(graph, ties, scaled(work, at.dy, 0.5), at.dy));
}

fw_tensor fw_partial_select(fw_decomposition *work, fw_partial_query at) {
    if (!at.position) return FW_NO_TENSOR;
    return (at.position == 1 ? only_where : zero_where)(work, operand(work, "condition"), at.dy);
}

/* Unlike max and min, it gives x the whole gradient at a bound. */
fw_tensor fw_partial_clamp(fw_decomposition *work, fw_partial_query at) {
    enum { X, MIN, MAX };
    fw_graph *graph = work->graph;
    fw_tensor x = compared(work, input_at(work, X));
    fw_tensor least = compared(work, input_at(work, MIN));
    fw_tensor most = compared(work, input_at(work, MAX));
    fw_tensor term = at.dy;
    if (at.position == X) {
        if (least.id) term = only_where(work, fw_ge(graph, x, least), term);
        return most.id ? only_where(work, fw_le(graph, x, most), term) : term;
    }
    if (at.position == MIN) {
        if (most.id) term = only_where(work, fw_lt(graph, least, most), term);
        return only_where(work, fw_lt(graph, x, least), term);
    }
    fw_tensor is_chosen = fw_gt(graph, x, most);
    if (least.id) is_chosen = fw_logical_or(graph, is_chosen, fw_gt(graph, least, most));
    return only_where(work, is_chosen, term);
}
