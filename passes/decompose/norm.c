/* Every norm is a layer norm of some view of x, with its other operands lined up with that view. */
#include "passes/decompose/decomposition.h"

typedef struct {
    fw_type shape;           /* of x, with the channels split if they are in groups */
    unsigned axes;           /* of `shape`, along which one statistic runs */
    unsigned parameter_axes; /* those along which scale and bias vary; 0 if they just broadcast */
    bool centers;
} layout;

static layout layout_of(const fw_decomposition *work) {
    fw_norm norm = fw_norm_of(work->graph, work->node);
    layout view = {type_of(work, operand(work, "x")), norm.axes, norm.by_channel << FW_CHANNEL_AXIS, norm.centers};
    if (!norm.groups) return view;
    if (view.shape.rank == FW_MAX_RANK) {
        view.shape = fw_with_merged_axes(work->graph, view.shape, FW_MAX_RANK - 2, 2);
        view.axes &= (1U << view.shape.rank) - 1;
    }
    fw_dim group_size = fw_dim_div(work->graph, view.shape.dims[FW_CHANNEL_AXIS], norm.groups);
    unsigned within_group = 1U << (FW_CHANNEL_AXIS + 1);
    view.shape = fw_with_split_axis(view.shape, FW_CHANNEL_AXIS, norm.groups, group_size);
    view.axes = view.axes << 1 | within_group;
    view.parameter_axes |= within_group;
    return view;
}

static fw_tensor whole(fw_decomposition *work, const layout *view, const char *name) {
    return fw_reshaped(work->graph, operand(work, name), view->shape);
}

static fw_tensor statistic(fw_decomposition *work, const layout *view, const char *name) {
    return fw_reshaped(work->graph, operand(work, name), fw_with_unit_axes(view->shape, view->axes));
}

static fw_tensor parameter(fw_decomposition *work, const layout *view, const char *name) {
    if (!view->parameter_axes) return operand(work, name);
    return fw_reshaped(work->graph, operand(work, name), fw_with_unit_axes(view->shape, ~view->parameter_axes));
}

static fw_tensor reduce(fw_decomposition *work, fw_op op, fw_tensor x, unsigned axes) {
    return axes ? working(work, fw_reduced(work->graph, op, x, axes, true)) : x;
}

static fw_tensor count_along(fw_decomposition *work, const layout *view, unsigned axes) {
    return fw_size_tensor(work->graph, fw_count_along(work->graph, view->shape, axes));
}

/* Forward */

static fw_tensor inverse_deviation(fw_decomposition *work, fw_tensor variance) {
    fw_tensor epsilon = fw_scalar_operand(work, "epsilon", fw_default_epsilon(work->graph, work->node));
    return fw_rsqrt(work->graph, plus(work, variance, epsilon));
}

static fw_tensor normalize(fw_decomposition *work, fw_tensor x, fw_tensor mean, fw_tensor inv_std) {
    return times(work, minus(work, x, mean), inv_std);
}

static fw_tensor scale_and_shift(fw_decomposition *work, const layout *view, fw_tensor normalized) {
    fw_tensor scaled = times(work, normalized, parameter(work, view, "scale"));
    return plus(work, scaled, parameter(work, view, "bias"));
}

static fw_tensor move_toward(fw_decomposition *work, const char *running, fw_tensor target) {
    fw_tensor previous = fw_reshaped(work->graph, operand(work, running), type_of(work, target));
    fw_tensor momentum = fw_scalar_operand(work, "momentum", FW_DEFAULT_MOMENTUM);
    fw_tensor kept = times(work, previous, minus(work, fw_real(work->graph, 1), momentum));
    return plus(work, kept, times(work, target, momentum));
}

static void give_running_statistics(fw_decomposition *work, fw_tensor mean, fw_tensor variance, fw_tensor count) {
    fw_tensor correction = over(work, count, minus(work, count, fw_real(work->graph, 1)));
    fw_give(work, "next_mean", move_toward(work, "running_mean", mean));
    fw_give(work, "next_var", move_toward(work, "running_var", times(work, variance, correction)));
}

void fw_decompose_norm(fw_decomposition *work) {
    layout view = layout_of(work);
    fw_tensor x = whole(work, &view, "x");
    fw_tensor mean = view.centers ? reduce(work, FW_OP_REDUCE_MEAN, x, view.axes) : FW_NO_TENSOR;
    fw_tensor variance = view.centers ? reduce(work, FW_OP_REDUCE_VARIANCE, x, view.axes)
                                      : reduce(work, FW_OP_REDUCE_MEAN, times(work, x, x), view.axes);
    fw_tensor inv_std = inverse_deviation(work, variance);
    fw_give(work, "y", scale_and_shift(work, &view, normalize(work, x, mean, inv_std)));
    fw_give(work, "mean", mean);
    fw_give(work, "inv_std", inv_std);
    if (operand(work, "running_mean").id)
        give_running_statistics(work, mean, variance, count_along(work, &view, view.axes));
}

void fw_decompose_batch_norm_inference(fw_decomposition *work) {
    layout view = layout_of(work);
    fw_tensor mean = statistic(work, &view, "mean");
    fw_tensor variance = statistic(work, &view, "variance");
    fw_tensor inv_std = variance.id ? inverse_deviation(work, variance) : statistic(work, &view, "inv_std");
    fw_give(work, "y", scale_and_shift(work, &view, normalize(work, operand(work, "x"), mean, inv_std)));
}

void fw_decompose_genstats(fw_decomposition *work) {
    unsigned axes = layout_of(work).axes;
    fw_tensor x = operand(work, "x");
    fw_give(work, "sum", reduce(work, FW_OP_REDUCE_SUM, x, axes));
    fw_give(work, "square_sum", reduce(work, FW_OP_REDUCE_SUM, times(work, x, x), axes));
}

void fw_decompose_bn_finalize(fw_decomposition *work) {
    work->working = FW_F64; /* the variance is a difference of squares here, and there is only one for each channel */
    fw_tensor count = fw_scalar_operand(work, "count", 0);
    fw_tensor mean = over(work, operand(work, "sum"), count);
    fw_tensor mean_square = over(work, operand(work, "square_sum"), count);
    fw_tensor difference = minus(work, mean_square, times(work, mean, mean));
    fw_tensor variance = fw_max(work->graph, difference, fw_real(work->graph, 0));
    fw_tensor inv_std = inverse_deviation(work, variance);
    fw_tensor eq_scale = times(work, inv_std, operand(work, "scale"));
    fw_give(work, "eq_scale", eq_scale);
    fw_give(work, "eq_bias", plus(work, fw_neg(work->graph, times(work, mean, eq_scale)), operand(work, "bias")));
    fw_give(work, "mean", mean);
    fw_give(work, "inv_std", inv_std);
    if (operand(work, "running_mean").id) give_running_statistics(work, mean, variance, count);
}

/* Backward. Its sums run along the statistics' axes, for dx, and along those that `scale` repeats on, for dscale and
 * dbias. Axes of both kinds are summed first and only once. */

typedef struct {
    layout view;
    fw_tensor dy, mean, inv_std, scale, normalized;
    unsigned statistic_axes, repeated_axes, shared_axes; /* the first two without the shared ones */
    fw_tensor dy_sum, product_sum;                       /* of dy and dy * normalized, along the shared axes */
} gradient;

/* The axes of `shape` along which a tensor that broadcasts to it varies. */
static unsigned varying_axes(fw_type type, fw_type shape) {
    unsigned axes = 0;
    for (int axis = 0; axis < type.rank; axis++)
        if (type.dims[axis] != 1) axes |= 1U << (shape.rank - type.rank + axis);
    return axes;
}

static gradient begin_gradient(fw_decomposition *work) {
    gradient terms = {.view = layout_of(work)};
    const layout *view = &terms.view;
    terms.dy = whole(work, view, "dy");
    terms.mean = statistic(work, view, "mean");
    terms.inv_std = statistic(work, view, "inv_std");
    terms.scale = parameter(work, view, "scale");
    terms.normalized = normalize(work, whole(work, view, "x"), terms.mean, terms.inv_std);

    unsigned long_axes = varying_axes(view->shape, view->shape);
    unsigned repeated = long_axes & ~varying_axes(type_of(work, terms.scale), view->shape);
    terms.shared_axes = view->axes & repeated;
    terms.statistic_axes = view->axes & long_axes & ~terms.shared_axes;
    terms.repeated_axes = repeated & ~terms.shared_axes;
    terms.dy_sum = reduce(work, FW_OP_REDUCE_SUM, terms.dy, terms.shared_axes);
    terms.product_sum = reduce(work, FW_OP_REDUCE_SUM, times(work, terms.dy, terms.normalized), terms.shared_axes);
    return terms;
}

/* The mean, over one statistic's elements, of scale times what `partial_sum` sums. */
static fw_tensor scaled_mean(fw_decomposition *work, const gradient *terms, fw_tensor partial_sum) {
    fw_tensor mean = reduce(work, FW_OP_REDUCE_MEAN, times(work, partial_sum, terms->scale), terms->statistic_axes);
    return terms->shared_axes ? over(work, mean, count_along(work, &terms->view, terms->shared_axes)) : mean;
}

static fw_tensor parameter_gradient(fw_decomposition *work, const gradient *terms, fw_tensor partial_sum) {
    if (!terms->repeated_axes) return partial_sum;
    bool keep_dims = type_of(work, operand(work, "scale")).rank == terms->view.shape.rank;
    return working(work, fw_reduced(work->graph, FW_OP_REDUCE_SUM, partial_sum, terms->repeated_axes, keep_dims));
}

static void give_parameter_gradients(fw_decomposition *work, const gradient *terms) {
    fw_give(work, "dscale", parameter_gradient(work, terms, terms->product_sum));
    fw_give(work, "dbias", parameter_gradient(work, terms, terms->dy_sum));
}

void fw_decompose_norm_backward(fw_decomposition *work) {
    gradient terms = begin_gradient(work);
    fw_tensor change = times(work, terms.dy, terms.scale);
    if (fw_node_op(work->graph, work->node) != FW_OP_BATCH_NORM_BACKWARD || flag_attr(work, "training")) {
        if (terms.view.centers) change = minus(work, change, scaled_mean(work, &terms, terms.dy_sum));
        fw_tensor slope = scaled_mean(work, &terms, terms.product_sum);
        change = minus(work, change, times(work, terms.normalized, slope));
    }
    fw_give(work, "dx", times(work, change, terms.inv_std));
    give_parameter_gradients(work, &terms);
}

void fw_decompose_dbn_weight(fw_decomposition *work) {
    gradient terms = begin_gradient(work);
    give_parameter_gradients(work, &terms);
    fw_tensor slope = times(work, scaled_mean(work, &terms, terms.product_sum), terms.inv_std);
    fw_tensor intercept = times(work, scaled_mean(work, &terms, terms.dy_sum), terms.inv_std);
    slope = times(work, slope, terms.inv_std);
    fw_give(work, "eq_scale_dy", times(work, terms.scale, terms.inv_std));
    fw_give(work, "eq_scale_x", fw_neg(work->graph, slope));
    fw_give(work, "eq_bias", minus(work, times(work, slope, terms.mean), intercept));
}
