/* Recognises mean((x - mean(x))^2). As written it needs the mean before it can start; reduce_variance reads x once.
 * The rewrite drops the rounding of the steps between, so those must be f32 or wider, and strict forbids it. */
#include "base/vec.h"
#include "passes/simplify/rules.h"

typedef struct {
    fw_graph *graph;
    unsigned axes;
    fw_tensor x;
    fw_dtype narrow_type; /* that of a step which is narrower than f32, if any is */
    bool has_f64_step;
} pattern;

/* Notes a tensor whose rounding the rewrite would drop, and returns its producer. */
static fw_node step_through(pattern *found, fw_tensor tensor) {
    fw_dtype type = fw_tensor_type(found->graph, tensor);
    found->has_f64_step |= type == FW_F64;
    if (type != FW_F64 && type != FW_F32) found->narrow_type = type;
    return fw_tensor_producer(found->graph, tensor);
}

static fw_tensor before_widening(const fw_graph *graph, fw_tensor tensor) {
    fw_node cast = fw_produced_by(graph, tensor, FW_OP_CAST);
    bool widens = cast.id && fw_holds_exactly(fw_result_type(graph, cast), fw_input_type(graph, cast, 0));
    return widens ? fw_node_input(graph, cast, 0) : tensor;
}

static fw_dim reduced_count(fw_graph *graph, fw_node reduction) {
    fw_dim count = 1;
    fw_dims axes = fw_node_ints(graph, reduction, "axes");
    FW_EACH (axis, axes)
        count = fw_dim_mul(graph, count, fw_tensor_dims(graph, fw_node_input(graph, reduction, 0)).items[*axis]);
    return count;
}

/* Whether dividing or multiplying by `scale` turns that sum into a mean. */
static bool averages(fw_graph *graph, fw_node sum, fw_op op, fw_tensor scale) {
    fw_dim count = reduced_count(graph, sum);
    fw_node size = fw_produced_by(graph, scale, FW_OP_SIZE_VALUE);
    if (size.id) {
        bool is_exact = fw_result_type(graph, size) == FW_I64 || fw_result_type(graph, size) == FW_F32;
        return op == FW_OP_DIV && is_exact && fw_node_attr(graph, size, "size").as.integer == count;
    }
    double value = 0;
    if (!fw_dim_is_number(count) || count == 0 || !fw_is_uniform(graph, scale, &value)) return false;
    if (op == FW_OP_DIV) return value == (double)count;
    double inverse = 1 / (double)count;
    return fw_result_type(graph, sum) == FW_F32 ? (float)value == (float)inverse : value == inverse;
}

/* The reduction behind a mean: the node itself, or the sum that it scales. Empty if the node is no mean. */
static fw_node match_mean(pattern *found, fw_node node) {
    fw_graph *graph = found->graph;
    fw_op op = fw_node_op(graph, node);
    if (op == FW_OP_REDUCE_MEAN) return node;
    size_t sides = op == FW_OP_MUL ? 2 : op == FW_OP_DIV;
    for (size_t side = 0; side < sides; side++) {
        fw_tensor total = fw_node_input(graph, node, side);
        fw_node sum = fw_produced_by(graph, total, FW_OP_REDUCE_SUM);
        if (sum.id && fw_same_dims(fw_tensor_dims(graph, total), fw_result_dims(graph, node)) &&
            averages(graph, sum, op, fw_node_input(graph, node, 1 - side)))
            return step_through(found, total);
    }
    return (fw_node){0};
}

/* Whether broadcasting `mean` to x's dims repeats it along the reduced axes and no others. */
static bool lines_up(const pattern *found, fw_tensor mean, fw_tensor x) {
    fw_dims dims = fw_tensor_dims(found->graph, x);
    fw_dims mean_dims = fw_tensor_dims(found->graph, mean);
    if (mean_dims.count > dims.count) return false;
    size_t missing = dims.count - mean_dims.count;
    for (size_t axis = 0; axis < dims.count; axis++) {
        fw_dim dim = axis < missing ? 1 : mean_dims.items[axis - missing];
        if (dim != (found->axes >> axis & 1 ? 1 : dims.items[axis])) return false;
    }
    return true;
}

/* Whether `mean` is the mean of x over the pattern's axes, perhaps reshaped and then broadcast. */
static bool match_mean_of(pattern *found, fw_tensor mean, fw_tensor x) {
    fw_graph *graph = found->graph;
    fw_node node = step_through(found, mean);
    if (fw_node_op(graph, node) == FW_OP_BROADCAST) {
        mean = fw_node_input(graph, node, 0);
        node = step_through(found, mean);
    }
    if (!lines_up(found, mean, x)) return false;
    if (fw_node_op(graph, node) == FW_OP_RESHAPE) node = step_through(found, fw_node_input(graph, node, 0));
    fw_node reduction = match_mean(found, node);
    return reduction.id && fw_axes_mask(graph, reduction) == found->axes &&
           before_widening(graph, fw_node_input(graph, reduction, 0)).id == before_widening(graph, x).id;
}

/* x - mean(x), or mean(x) - x */
static bool match_deviation(pattern *found, fw_tensor deviation) {
    fw_graph *graph = found->graph;
    fw_node node = step_through(found, deviation);
    if (fw_node_op(graph, node) != FW_OP_SUB) return false;
    for (size_t side = 0; side < 2; side++) {
        pattern attempt = *found;
        attempt.x = fw_node_input(graph, node, side);
        if (!fw_same_dims(fw_tensor_dims(graph, attempt.x), fw_result_dims(graph, node)) ||
            !match_mean_of(&attempt, fw_node_input(graph, node, 1 - side), attempt.x))
            continue;
        *found = attempt;
        return true;
    }
    return false;
}

static bool subtract_alike(const fw_graph *graph, fw_tensor a, fw_tensor b) {
    fw_node first = fw_produced_by(graph, a, FW_OP_SUB);
    fw_node second = fw_produced_by(graph, b, FW_OP_SUB);
    return first.id && second.id && fw_tensor_type(graph, a) == fw_tensor_type(graph, b) &&
           fw_node_input(graph, first, 0).id == fw_node_input(graph, second, 0).id &&
           fw_node_input(graph, first, 1).id == fw_node_input(graph, second, 1).id;
}

static bool match_squared_deviation(pattern *found, fw_tensor square) {
    fw_graph *graph = found->graph;
    fw_node node = step_through(found, square);
    fw_op op = fw_node_op(graph, node);
    fw_tensor base = fw_node_input(graph, node, 0);
    fw_tensor other = fw_node_input(graph, node, 1);
    double exponent = 0;
    bool is_square = op == FW_OP_POW ? fw_is_uniform(graph, other, &exponent) && exponent == 2
                                     : op == FW_OP_MUL && subtract_alike(graph, base, other);
    return is_square && fw_same_dims(fw_tensor_dims(graph, base), fw_tensor_dims(graph, square)) &&
           match_deviation(found, base);
}

bool fw_recognise_variance(fw_pass_context *context, fw_graph *graph, fw_node node) {
    pattern found = {graph};
    fw_node reduction = match_mean(&found, node);
    if (!reduction.id) return false;
    found.axes = fw_axes_mask(graph, reduction);
    if (!match_squared_deviation(&found, fw_node_input(graph, reduction, 0))) return false;

    bool computes_in_f64 = fw_tensor_type(graph, found.x) == FW_F64 || fw_result_type(graph, node) == FW_F64;
    if (found.narrow_type) {
        fw_remark(context, graph, node, "not turned into reduce_variance: a step rounds to %s",
                  fw_dtype_name(found.narrow_type));
    } else if (found.has_f64_step && !computes_in_f64) {
        fw_remark(context, graph, node, "not turned into reduce_variance, which would compute its f64 steps in f32");
    } else if (fw_pass_is_strict(context)) {
        fw_remark(context, graph, node, "not turned into reduce_variance: strict keeps the rounding of each step");
    } else {
        fw_tensor variance =
            fw_apply(graph, FW_OP_REDUCE_VARIANCE, FW_TENSORS(found.x), fw_node_attrs(graph, reduction));
        return fw_replace_by_fresh(graph, node, variance);
    }
    return false;
}
