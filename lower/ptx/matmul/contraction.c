#include "lower/ptx/matmul/contraction.h"

#include "base/integer.h"
#include "ir/product.h"
#include "lower/backend.h"

static int result_rank(const fw_contraction *sum) {
    return fw_type_of(sum->body, fw_node_result(sum->body, sum->node, 0))->rank;
}

static fw_dim count_taps(const fw_contraction *sum, const fw_convolution *c) {
    return fw_size_product(sum->sizes, &c->w.dims[FW_FIRST_SPATIAL_AXIS], (size_t)c->axes);
}

static void arrange_convolution(fw_contraction *sum, int step) {
    const fw_convolution c = fw_convolution_of(sum->body, sum->node);
    unsigned all = (1U << c.x.rank) - 1;
    bool sums_pixels = fw_node_op(sum->body, sum->node) == FW_OP_CONVOLUTION_BACKWARD_WEIGHT;
    sum->own_axes[1] = sums_pixels ? all & ~1U : 1U << FW_CHANNEL_AXIS;
    sum->own_axes[0] = all & ~sum->own_axes[1];
    sum->inner_axis = FW_CHANNEL_AXIS;
    if (sums_pixels) return;
    fw_dim channels = fw_size_div(sum->sizes, sum->k, count_taps(sum, &c));
    int64_t planned = fw_typical(sum->sizes, channels);
    if (3 * fw_round_up(planned, step) > 4 * planned) return;
    sum->k = channels;
    sum->slabs = count_taps(sum, &c);
}

fw_contraction fw_contraction_of(fw_graph *body, fw_sizes *sizes, fw_node node, int step) {
    fw_contraction sum = {body, sizes, node, .slabs = 1};
    sum.k = fw_product_depth(sizes, body, node);
    sum.inner_axis = result_rank(&sum) - 1;
    sum.own_axes[1] = 1U << sum.inner_axis;
    sum.own_axes[0] = sum.own_axes[1] >> 1;
    if (fw_is_convolution(fw_node_op(body, node))) arrange_convolution(&sum, step);
    if (fw_node_op(body, node) != FW_OP_GROUPED_MATMUL) return sum;
    sum.grouping = fw_groups_depth(body, node) ? FW_GROUPED_DEPTH : FW_GROUPED_ROWS;
    if (sum.grouping == FW_GROUPED_ROWS) sum.slabs = fw_type_of(body, fw_node_input(body, node, 1))->dims[0];
    return sum;
}

static fw_factor matrix_factor(const fw_contraction *sum, fw_tensor tensor, int position, const fw_subscript *result,
                               fw_dim depth, fw_dim slab) {
    int rank = result_rank(sum);
    fw_subscript index = *result;
    index.at[rank - 1 - position] = depth;
    if (sum->grouping == FW_GROUPED_ROWS) index = (fw_subscript){{slab, index.at[0], index.at[1]}}, rank++;
    return (fw_factor){tensor, fw_broadcast_index(fw_type_of(sum->body, tensor), &index, rank), 1};
}

/* Deals a number out to the type's spatial axes, the last fastest, and returns what is left. */
static fw_dim deal_out(fw_sizes *sizes, fw_dim number, const fw_type *type, bool is_last, fw_subscript *index) {
    for (int axis = type->rank - 1; axis >= FW_FIRST_SPATIAL_AXIS; axis--) {
        bool takes_rest = is_last && axis == FW_FIRST_SPATIAL_AXIS;
        index->at[axis] = takes_rest ? number : fw_size_mod(sizes, number, type->dims[axis]);
        number = fw_size_div(sizes, number, type->dims[axis]);
    }
    return number;
}

/* How far into x a tap reaches from its window's place. */
static fw_dim reach_of(fw_sizes *sizes, const fw_convolution *c, int axis, fw_dim tap) {
    const fw_window *window = &c->windows[axis - FW_FIRST_SPATIAL_AXIS];
    if (c->flips) tap = fw_size_sub(sizes, window->size - 1, tap);
    return fw_size_mul_add(sizes, tap, window->dilation, -window->before);
}

static void expect_within(fw_sizes *sizes, fw_factor *factor, fw_dim position, fw_dim extent) {
    fw_dim is_within = fw_size_mul(sizes, fw_size_at_least(sizes, position, 0), fw_size_less(sizes, position, extent));
    factor->is_present = fw_size_mul(sizes, factor->is_present, is_within);
}

static fw_dim group_of(fw_sizes *sizes, const fw_convolution *c, fw_dim channel, const fw_type *type) {
    return c->groups == 1 ? 0 : fw_size_div(sizes, channel, fw_size_div(sizes, type->dims[FW_CHANNEL_AXIS], c->groups));
}

/* The element of x that meets w's to make y's. */
static fw_factor x_between(fw_sizes *sizes, const fw_convolution *c, const fw_subscript *y, const fw_subscript *w) {
    fw_dim group = group_of(sizes, c, w->at[0], &c->y);
    fw_factor x = {.index = {{y->at[0], fw_size_mul_add(sizes, group, c->w.dims[1], w->at[1])}}, .is_present = 1};
    for (int axis = FW_FIRST_SPATIAL_AXIS; axis < c->x.rank; axis++) {
        const fw_window *window = &c->windows[axis - FW_FIRST_SPATIAL_AXIS];
        x.index.at[axis] = fw_size_mul_add(sizes, y->at[axis], window->stride, reach_of(sizes, c, axis, w->at[axis]));
        if (window->before || window->after) expect_within(sizes, &x, x.index.at[axis], c->x.dims[axis]);
    }
    return x;
}

/* The element of y, if any, that x's and w's go into. */
static fw_factor y_between(fw_sizes *sizes, const fw_convolution *c, const fw_subscript *x, const fw_subscript *w) {
    fw_factor y = {.index = {{x->at[0], w->at[0]}}, .is_present = 1};
    for (int axis = FW_FIRST_SPATIAL_AXIS; axis < c->x.rank; axis++) {
        int64_t stride = c->windows[axis - FW_FIRST_SPATIAL_AXIS].stride;
        fw_dim place = fw_size_sub(sizes, x->at[axis], reach_of(sizes, c, axis, w->at[axis]));
        y.index.at[axis] = fw_size_div(sizes, place, stride);
        expect_within(sizes, &y, y.index.at[axis], c->y.dims[axis]);
        expect_within(sizes, &y, fw_size_mod(sizes, place, stride), 1);
    }
    return y;
}

static fw_factor convolution_factor(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth,
                                    fw_dim slab) {
    fw_sizes *sizes = sum->sizes;
    const fw_convolution c = fw_convolution_of(sum->body, sum->node);
    fw_op op = fw_node_op(sum->body, sum->node);
    fw_factor plain = {.is_present = 1};
    if (op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT) {
        plain.index.at[0] = deal_out(sizes, depth, &c.y, false, &plain.index);
        plain.index.at[FW_CHANNEL_AXIS] = result->at[0];
        return position ? x_between(sizes, &c, &plain.index, result) : plain;
    }
    fw_dim channels = op == FW_OP_CONVOLUTION ? c.w.dims[1] : fw_size_div(sizes, c.w.dims[0], c.groups);
    bool has_slabs = sum->k == channels;
    fw_dim channel = has_slabs ? depth : fw_size_mod(sizes, depth, channels);
    fw_dim own = result->at[FW_CHANNEL_AXIS];
    fw_subscript *w = &plain.index;
    if (count_taps(sum, &c) != 1) deal_out(sizes, has_slabs ? slab : fw_size_div(sizes, depth, channels), &c.w, true, w);
    w->at[0] = op == FW_OP_CONVOLUTION ? own : fw_size_mul_add(sizes, group_of(sizes, &c, own, &c.x), channels, channel);
    w->at[1] = op == FW_OP_CONVOLUTION ? channel : c.groups == 1 ? own : fw_size_mod(sizes, own, c.w.dims[1]);
    return position ? plain : (op == FW_OP_CONVOLUTION ? x_between : y_between)(sizes, &c, result, w);
}

fw_factor fw_factor_at(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth, fw_dim slab) {
    fw_tensor tensor = fw_node_input(sum->body, sum->node, (size_t)position);
    if (!fw_is_convolution(fw_node_op(sum->body, sum->node))) return matrix_factor(sum, tensor, position, result, depth, slab);
    fw_factor factor = convolution_factor(sum, position, result, depth, slab);
    factor.tensor = tensor;
    return factor;
}

fw_factor fw_scale_at(const fw_contraction *sum, int position, const fw_subscript *result, fw_dim depth, fw_dim slab) {
    fw_tensor scale = fw_named_operand(sum->body, sum->node, position ? "b_scale" : "a_scale");
    if (!scale.id) return (fw_factor){0};
    fw_dim block = fw_size_div(sum->sizes, depth, fw_node_attr(sum->body, sum->node, "block").as.integer);
    return matrix_factor(sum, scale, position, result, block, slab);
}
