/* Most ops are one mode of cuDNN. The rest are built from comparisons and selection: no fusion engine promises to
 * carry NaN through RELU, MIN or MAX, and the LOGICAL modes need BOOLEAN tensors, with which BINARY_SELECT does not
 * compile in the pointwise engine of cuDNN 9.19. */
#include "lower/cudnn/pointwise.h"

#include "base/dtype.h"
#include "ir/op.h"

#include <math.h>
#include <string.h>

typedef fw_cudnn_value value;
typedef fw_cudnn_operation operation;

typedef struct {
    fw_cudnn_graph *graph;
    const fw_graph *body;
    fw_node node;
    const value *operands;
    operation plain; /* the row's mode on those operands */
} expansion;

typedef struct {
    fw_cudnn_constant mode;
    unsigned traits;
    const char *attribute; /* of the node, which gives `parameter` */
    fw_cudnn_constant parameter;
    operation (*expand)(const expansion *x);
    size_t length; /* of that expansion, if it is well above the usual */
} row;

#define COMPARISON(name, a, b) ((operation){FW_CUDNN(POINTWISE, name), {(a), (b)}, .gives_truth = true})

static value compute(const expansion *x, operation step) { return fw_cudnn_compute(x->graph, step); }
static value literal(const expansion *x, double number) { return fw_cudnn_literal(x->graph, number); }
static double attribute(const expansion *x, const char *name) { return fw_node_attr(x->body, x->node, name).as.real; }

static operation choice(value condition, value if_true, value if_false) {
    return (operation){FW_CUDNN(POINTWISE, BINARY_SELECT),
                       {if_true, if_false, condition},
                       .gives_truth = if_true.is_truth && if_false.is_truth};
}

fw_cudnn_operation fw_cudnn_is_not_zero(fw_cudnn_graph *graph, value number) {
    return COMPARISON(CMP_NEQ, number, fw_cudnn_literal(graph, 0));
}

static value bounded(fw_cudnn_graph *graph, value number, fw_cudnn_constant exceeds, double bound) {
    value limit = fw_cudnn_literal(graph, bound);
    value is_beyond = fw_cudnn_compute(graph, (operation){exceeds, {number, limit}, .gives_truth = true});
    return fw_cudnn_compute(graph, choice(is_beyond, limit, number));
}

fw_cudnn_operation fw_cudnn_saturate(fw_cudnn_graph *graph, value number, fw_dtype type) {
    double largest = fw_convert((fw_scalar){.real = INFINITY}, FW_F64, type).real;
    value capped = bounded(graph, number, FW_CUDNN(POINTWISE, CMP_GT), largest);
    return fw_cudnn_copy(bounded(graph, capped, FW_CUDNN(POINTWISE, CMP_LT), -largest));
}

static value truth_of(const expansion *x, size_t position) {
    value operand = x->operands[position];
    return operand.is_truth ? operand : compute(x, fw_cudnn_is_not_zero(x->graph, operand));
}

static operation expand_select(const expansion *x) { return choice(truth_of(x, 0), x->operands[1], x->operands[2]); }
static operation expand_not(const expansion *x) { return COMPARISON(CMP_EQ, x->operands[0], literal(x, 0)); }

/* The row's mode on the operands' truth values. */
static operation expand_logical(const expansion *x) {
    value a = truth_of(x, 0);
    value b = truth_of(x, 1);
    return (operation){x->plain.mode, {a, b}, .gives_truth = true};
}

/* The row's mode is the comparison under which the first operand wins. A NaN loses it, which is right for the second.
 */
static operation expand_extreme(const expansion *x) {
    size_t first = x->operands[1].is_number;
    value a = x->operands[first], b = x->operands[!first];
    operation winner = choice(compute(x, (operation){x->plain.mode, {a, b}, .gives_truth = true}), a, b);
    if (a.is_number) return winner;
    value unless_nan = compute(x, winner);
    return choice(compute(x, COMPARISON(CMP_NEQ, a, a)), a, unless_nan);
}

static value below_lower(const expansion *x) {
    double lower = attribute(x, "lower"), slope = attribute(x, "slope");
    if (slope == 0) return literal(x, lower);
    value distance =
        lower == 0 ? x->operands[0] : compute(x, FW_CUDNN_OPERATION(SUB, x->operands[0], literal(x, lower)));
    value sloped = compute(x, FW_CUDNN_OPERATION(MUL, distance, literal(x, slope)));
    return lower == 0 ? sloped : compute(x, FW_CUDNN_OPERATION(ADD, sloped, literal(x, lower)));
}

static operation expand_relu(const expansion *x) {
    value is_below = compute(x, COMPARISON(CMP_LT, x->operands[0], literal(x, attribute(x, "lower"))));
    operation raised = choice(is_below, below_lower(x), x->operands[0]);
    if (attribute(x, "upper") == INFINITY) return raised;
    value unclipped = compute(x, raised);
    value upper = literal(x, attribute(x, "upper"));
    return choice(compute(x, COMPARISON(CMP_GT, unclipped, upper)), upper, unclipped);
}

static operation expand_relu_backward(const expansion *x) {
    value dy = x->operands[0], input = x->operands[1], above = dy;
    if (isfinite(attribute(x, "upper"))) {
        value is_clipped = compute(x, COMPARISON(CMP_GE, input, literal(x, attribute(x, "upper"))));
        above = compute(x, choice(is_clipped, literal(x, 0), dy));
    }
    double slope = attribute(x, "slope");
    value below = slope == 0 ? literal(x, 0) : compute(x, FW_CUDNN_OPERATION(MUL, dy, literal(x, slope)));
    return choice(compute(x, COMPARISON(CMP_LE, input, literal(x, attribute(x, "lower")))), below, above);
}

/* cuDNN adds 1 before the logarithm, which loses a small result's low bits. There the series u - u^2/2 + u^3/3 serves.
 */
static value keep_small_softplus(const expansion *x, value curved, double beta) {
    const double series_below = 1.0 / 64;
    value u =
        compute(x, FW_CUDNN_OPERATION(EXP, compute(x, FW_CUDNN_OPERATION(MUL, x->operands[0], literal(x, beta)))));
    value series = u;
    for (int power = 3; power > 0; power--) {
        value coefficient = literal(x, (power % 2 ? 1 : -1) / (power * beta));
        if (power < 3) series = compute(x, FW_CUDNN_OPERATION(ADD, series, coefficient));
        series = compute(x, FW_CUDNN_OPERATION(MUL, series, power < 3 ? u : coefficient));
    }
    return compute(x, choice(compute(x, COMPARISON(CMP_LT, u, literal(x, series_below))), series, curved));
}

/* cuDNN defines it by an exponential, which overflows long after the result has become x itself. */
static operation expand_softplus(const expansion *x) {
    const double linear_from = 20;
    double beta = attribute(x, "beta");
    value curved = keep_small_softplus(x, compute(x, x->plain), beta), input = x->operands[0];
    value limit = literal(x, linear_from / beta);
    return choice(compute(x, beta < 0 ? COMPARISON(CMP_LT, input, limit) : COMPARISON(CMP_GT, input, limit)), input,
                  curved);
}

/* After a product, cuDNN's GELU_FWD is only as close as the approximation by tanh. */
static operation expand_gelu(const expansion *x) {
    value scaled = compute(x, FW_CUDNN_OPERATION(MUL, x->operands[0], literal(x, M_SQRT1_2)));
    value odd = compute(x, FW_CUDNN_OPERATION(ERF, scaled));
    value doubled = compute(x, FW_CUDNN_OPERATION(ADD, odd, literal(x, 1)));
    value probability = compute(x, FW_CUDNN_OPERATION(MUL, doubled, literal(x, 0.5)));
    return FW_CUDNN_OPERATION(MUL, probability, x->operands[0]);
}

/* cuDNN takes 1 - t^2 of an approximate tanh, which cancels. With u = exp(-2|x|), it is 4u / (1 + u)^2. */
static operation expand_tanh_backward(const expansion *x) {
    value distance = compute(x, FW_CUDNN_OPERATION(ABS, x->operands[1]));
    value u = compute(x, FW_CUDNN_OPERATION(EXP, compute(x, FW_CUDNN_OPERATION(MUL, distance, literal(x, -2)))));
    value half_sum =
        compute(x, FW_CUDNN_OPERATION(MUL, compute(x, FW_CUDNN_OPERATION(ADD, u, literal(x, 1))), literal(x, 0.5)));
    value slope = compute(x, FW_CUDNN_OPERATION(DIV, u, compute(x, FW_CUDNN_OPERATION(MUL, half_sum, half_sum))));
    return FW_CUDNN_OPERATION(MUL, slope, x->operands[0]);
}

enum { WHOLE = FW_CUDNN_WHOLE, STEPS = FW_CUDNN_STEPS, APPROXIMATE = FW_CUDNN_APPROXIMATE };

#define MODE(name) FW_CUDNN_ENTRY(POINTWISE, name)
#define PARAMETER(name) FW_CUDNN_ENTRY(ATTR, POINTWISE_##name)

static const row rows[FW_OP_COUNT] = {
    [FW_OP_CAST] = {MODE(IDENTITY), WHOLE},
    [FW_OP_ABS] = {MODE(ABS), WHOLE},
    [FW_OP_NEG] = {MODE(NEG), WHOLE},
    [FW_OP_CEIL] = {MODE(CEIL), WHOLE | STEPS},
    [FW_OP_FLOOR] = {MODE(FLOOR), WHOLE | STEPS},
    [FW_OP_SQRT] = {MODE(SQRT)},
    [FW_OP_RSQRT] = {MODE(RSQRT), APPROXIMATE},
    [FW_OP_RECIPROCAL] = {MODE(RECIPROCAL)},
    [FW_OP_EXP] = {MODE(EXP), APPROXIMATE},
    [FW_OP_LOG] = {MODE(LOG), APPROXIMATE},
    [FW_OP_SIN] = {MODE(SIN), APPROXIMATE | STEPS | FW_CUDNN_PERIODIC},
    [FW_OP_COS] = {MODE(COS), APPROXIMATE | STEPS | FW_CUDNN_PERIODIC},
    [FW_OP_TAN] = {MODE(TAN), FW_CUDNN_INACCURATE},
    [FW_OP_ERF] = {MODE(ERF), APPROXIMATE},
    [FW_OP_TANH] = {MODE(TANH_FWD), APPROXIMATE},
    [FW_OP_SIGMOID] = {MODE(SIGMOID_FWD), APPROXIMATE},
    [FW_OP_RELU] = {.expand = expand_relu},
    [FW_OP_ELU] = {MODE(ELU_FWD), APPROXIMATE, "alpha", PARAMETER(ELU_ALPHA)},
    [FW_OP_GELU] = {.traits = APPROXIMATE, .expand = expand_gelu},
    [FW_OP_GELU_TANH] = {MODE(GELU_APPROX_TANH_FWD), APPROXIMATE},
    [FW_OP_SOFTPLUS] = {MODE(SOFTPLUS_FWD), APPROXIMATE, "beta", PARAMETER(SOFTPLUS_BETA), expand_softplus, 12},
    [FW_OP_SILU] = {MODE(SWISH_FWD), APPROXIMATE, "beta", PARAMETER(SWISH_BETA)},
    [FW_OP_LOGICAL_NOT] = {.traits = WHOLE | STEPS, .expand = expand_not},
    [FW_OP_ADD] = {MODE(ADD), WHOLE},
    [FW_OP_SUB] = {MODE(SUB), WHOLE},
    [FW_OP_MUL] = {MODE(MUL), WHOLE},
    [FW_OP_DIV] = {MODE(DIV)},
    [FW_OP_MOD] = {MODE(MOD), STEPS},
    [FW_OP_POW] = {MODE(POW), APPROXIMATE | FW_CUDNN_UNFUSED},
    [FW_OP_ADD_SQUARE] = {MODE(ADD_SQUARE)},
    [FW_OP_MIN] = {MODE(CMP_LT), WHOLE, .expand = expand_extreme},
    [FW_OP_MAX] = {MODE(CMP_GT), WHOLE, .expand = expand_extreme},
    [FW_OP_EQ] = {MODE(CMP_EQ), WHOLE | STEPS},
    [FW_OP_NE] = {MODE(CMP_NEQ), WHOLE | STEPS},
    [FW_OP_LT] = {MODE(CMP_LT), WHOLE | STEPS},
    [FW_OP_LE] = {MODE(CMP_LE), WHOLE | STEPS},
    [FW_OP_GT] = {MODE(CMP_GT), WHOLE | STEPS},
    [FW_OP_GE] = {MODE(CMP_GE), WHOLE | STEPS},
    [FW_OP_LOGICAL_AND] = {MODE(MIN), WHOLE | STEPS, .expand = expand_logical},
    [FW_OP_LOGICAL_OR] = {MODE(MAX), WHOLE | STEPS, .expand = expand_logical},
    [FW_OP_SELECT] = {.traits = WHOLE, .expand = expand_select},
    [FW_OP_RELU_BACKWARD] = {.traits = STEPS, .expand = expand_relu_backward},
    [FW_OP_TANH_BACKWARD] = {.traits = APPROXIMATE, .expand = expand_tanh_backward, .length = 8},
    [FW_OP_SIGMOID_BACKWARD] = {MODE(SIGMOID_BWD), APPROXIMATE},
    [FW_OP_ELU_BACKWARD] = {MODE(ELU_BWD), APPROXIMATE, "alpha", PARAMETER(ELU_ALPHA)},
    [FW_OP_GELU_BACKWARD] = {MODE(GELU_BWD), APPROXIMATE},
    [FW_OP_GELU_TANH_BACKWARD] = {MODE(GELU_APPROX_TANH_BWD), APPROXIMATE},
    [FW_OP_SOFTPLUS_BACKWARD] = {MODE(SOFTPLUS_BWD), APPROXIMATE, "beta", PARAMETER(SOFTPLUS_BETA)},
    [FW_OP_SILU_BACKWARD] = {MODE(SWISH_BWD), APPROXIMATE, "beta", PARAMETER(SWISH_BETA)},
};

unsigned fw_cudnn_traits(fw_op op) {
    if (rows[op].expand) return rows[op].traits | FW_CUDNN_TAKEN | FW_CUDNN_BUILT;
    return rows[op].mode.name ? rows[op].traits | FW_CUDNN_TAKEN : 0;
}

size_t fw_cudnn_expansion_length(fw_op op) { return rows[op].length ? rows[op].length : FW_CUDNN_USUAL_EXPANSION; }

fw_cudnn_operation fw_cudnn_expand(fw_cudnn_graph *graph, const fw_graph *body, fw_node node, const value operands[3]) {
    fw_op op = fw_node_op(body, node);
    const row *how = &rows[op];
    expansion x = {graph, body, node, operands, {how->mode, .parameter = how->parameter}};
    memcpy(x.plain.operands, operands, sizeof x.plain.operands);
    if (how->attribute) x.plain.parameter_value = attribute(&x, how->attribute);
    x.plain.is_gradient = fw_find_port(fw_op_info_of(op)->operands, "dy") == 0;
    x.plain.gives_truth = fw_op_has(op, FW_COMPARES);
    return how->expand ? how->expand(&x) : x.plain;
}
