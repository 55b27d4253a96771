/* The activations, which each have a backward op, and those ops in turn. */
#include "passes/gradient/rule.h"

#include <assert.h>
#include <math.h>

/* Each gives `factor` times the activation's second derivative at x. */
typedef fw_tensor curvature_function(fw_decomposition *work, fw_tensor factor, fw_tensor x);

static double beta_of(const fw_decomposition *work) { return fw_node_attr(work->graph, work->node, "beta").as.real; }

static fw_tensor times_slope(fw_decomposition *work, fw_op backward, fw_tensor factor, fw_tensor x) {
    return working(work, fw_apply(work->graph, backward, FW_TENSORS(factor, x), FW_NO_ATTRS));
}

/* sigmoid'' / sigmoid', which is 1 - 2 sigmoid(x). */
static fw_tensor sigmoid_bend(fw_decomposition *work, fw_tensor x) {
    return applied(work, FW_OP_TANH, scaled(work, x, -0.5));
}

static fw_tensor tanh_curvature(fw_decomposition *work, fw_tensor factor, fw_tensor x) {
    factor = times(work, factor, scaled(work, applied(work, FW_OP_TANH, x), -2));
    return times_slope(work, FW_OP_TANH_BACKWARD, factor, x);
}

static fw_tensor sigmoid_curvature(fw_decomposition *work, fw_tensor factor, fw_tensor x) {
    return times_slope(work, FW_OP_SIGMOID_BACKWARD, times(work, factor, sigmoid_bend(work, x)), x);
}

static fw_tensor elu_curvature(fw_decomposition *work, fw_tensor factor, fw_tensor x) {
    fw_tensor is_linear = fw_gt(work->graph, x, number(work, 0));
    return zero_where(work, is_linear, applied_alike(work, FW_OP_ELU_BACKWARD, FW_TENSORS(factor, x)));
}

static fw_tensor gelu_curvature(fw_decomposition *work, fw_tensor factor, fw_tensor x) {
    fw_tensor square = times(work, x, x);
    fw_tensor density = scaled(work, applied(work, FW_OP_EXP, scaled(work, square, -0.5)), M_2_SQRTPI * M_SQRT1_2 / 2);
    return times(work, factor, times(work, density, minus(work, number(work, 2), square)));
}

/* For x * sigmoid(u), from u and its first two derivatives. The second may be empty. */
static fw_tensor gate_curvature(fw_decomposition *work, fw_tensor factor, fw_tensor x, const fw_tensor u[3]) {
    fw_tensor inner = times(work, times(work, sigmoid_bend(work, u[0]), u[1]), u[1]);
    inner = times(work, plus(work, inner, u[2]), x);
    inner = plus(work, inner, scaled(work, u[1], 2));
    return times_slope(work, FW_OP_SIGMOID_BACKWARD, times(work, factor, inner), u[0]);
}

static fw_tensor gelu_tanh_curvature(fw_decomposition *work, fw_tensor factor, fw_tensor x) {
    const double linear = 2 * M_2_SQRTPI * M_SQRT1_2;
    const double cubic = linear * 0.044715;
    fw_tensor square = times(work, x, x);
    fw_tensor u[3];
    u[0] = times(work, plus(work, scaled(work, square, cubic), number(work, linear)), x);
    u[1] = plus(work, scaled(work, square, 3 * cubic), number(work, linear));
    u[2] = scaled(work, x, 6 * cubic);
    return gate_curvature(work, factor, x, u);
}

static fw_tensor softplus_curvature(fw_decomposition *work, fw_tensor factor, fw_tensor x) {
    factor = scaled(work, factor, beta_of(work));
    return times_slope(work, FW_OP_SIGMOID_BACKWARD, factor, scaled(work, x, beta_of(work)));
}

static fw_tensor silu_curvature(fw_decomposition *work, fw_tensor factor, fw_tensor x) {
    const fw_tensor u[3] = {scaled(work, x, beta_of(work)), number(work, beta_of(work))};
    return gate_curvature(work, factor, x, u);
}

typedef struct {
    fw_op forward, backward;
    curvature_function *curvature; /* NULL for none */
} activation;

static const activation *activation_of(const fw_decomposition *work) {
    static const activation activations[] = {
        {FW_OP_RELU, FW_OP_RELU_BACKWARD, NULL},
        {FW_OP_TANH, FW_OP_TANH_BACKWARD, tanh_curvature},
        {FW_OP_SIGMOID, FW_OP_SIGMOID_BACKWARD, sigmoid_curvature},
        {FW_OP_ELU, FW_OP_ELU_BACKWARD, elu_curvature},
        {FW_OP_GELU, FW_OP_GELU_BACKWARD, gelu_curvature},
        {FW_OP_GELU_TANH, FW_OP_GELU_TANH_BACKWARD, gelu_tanh_curvature},
        {FW_OP_SOFTPLUS, FW_OP_SOFTPLUS_BACKWARD, softplus_curvature},
        {FW_OP_SILU, FW_OP_SILU_BACKWARD, silu_curvature},
    };
    const activation *found = activations;
    while (!is_op(work, found->forward) && !is_op(work, found->backward)) {
        found++;
        assert(found < activations + FW_COUNT(activations));
    }
    return found;
}

fw_tensor fw_partial_activation(fw_decomposition *work, fw_partial_query at) {
    return applied_alike(work, activation_of(work)->backward, FW_TENSORS(at.dy, at.x));
}

fw_tensor fw_partial_activation_backward(fw_decomposition *work, fw_partial_query at) {
    const activation *own = activation_of(work);
    if (!at.position) return applied_alike(work, own->backward, FW_TENSORS(at.dy, operand(work, "x")));
    return own->curvature ? own->curvature(work, times(work, at.dy, operand(work, "dy")), at.x) : FW_NO_TENSOR;
}
