/* The type rule of convolution and its two gradients. Each direction knows two of x, w and y, and finds the third. */
#include "ir/product.h"
#include "ir/rules/composite.h"

static fw_status check_ranks(const fw_inference *inference) {
    int rank = fw_operand_type(inference, 0)->rank;
    FW_TRY(fw_expect_rank(inference, 0, FW_FIRST_SPATIAL_AXIS + 1, FW_FIRST_SPATIAL_AXIS + FW_MOST_SPATIAL_AXES));
    FW_TRY(fw_expect_rank(inference, 1, rank, rank));
    return fw_expect_window_lists(inference, (size_t)(rank - FW_FIRST_SPATIAL_AXIS), "the tensors' spatial axes are");
}

static fw_status read_window(const fw_inference *inference, const fw_type *w, int position, fw_window *window) {
    *window = fw_window_of(inference->graph, inference->node->self, (size_t)position);
    window->size = w->dims[FW_FIRST_SPATIAL_AXIS + position];
    if (fw_dim_is_number(window->size) && window->size >= 1 && window->size <= INT32_MAX) return FW_OK;
    return FW_REJECT("a filter's size must be a plain positive number, not %s", fw_dim_text(inference, window->size));
}

static fw_status divide_channels(const fw_inference *inference, const char *which, fw_dim channels, fw_dim *each) {
    fw_dim groups = fw_inferred_attr(inference, "groups")->as.integer;
    if (fw_size_least(inference->sizes, groups) < 1)
        return FW_REJECT("groups must be positive, not %s", fw_dim_text(inference, groups));
    *each = fw_size_div(inference->sizes, channels, groups);
    if (fw_size_mul(inference->sizes, *each, groups) == channels) return FW_OK;
    return FW_REJECT("%s groups do not divide the %s %s channels", fw_dim_text(inference, groups),
                     fw_dim_text(inference, channels), which);
}

static fw_status infer_forward(const fw_inference *inference, const fw_type *x, const fw_type *w, fw_type *y) {
    fw_dim each = 0;
    FW_TRY(divide_channels(inference, "output", w->dims[0], &each));
    FW_TRY(divide_channels(inference, "input", x->dims[FW_CHANNEL_AXIS], &each));
    if (each != w->dims[FW_CHANNEL_AXIS])
        return FW_REJECT("x has %s channels in each group, but w takes %s", fw_dim_text(inference, each),
                         fw_dim_text(inference, w->dims[FW_CHANNEL_AXIS]));
    *y = *x;
    y->dims[FW_CHANNEL_AXIS] = w->dims[0];
    for (int axis = FW_FIRST_SPATIAL_AXIS; axis < x->rank; axis++) {
        fw_window window;
        FW_TRY(read_window(inference, w, axis - FW_FIRST_SPATIAL_AXIS, &window));
        FW_TRY(fw_count_windows(inference, axis, window, &y->dims[axis]));
    }
    return FW_OK;
}

/* Without `size`, x is the smallest that gives dy. */
static fw_status find_input(const fw_inference *inference, const fw_type *dy, const fw_type *w, fw_type *x) {
    fw_sizes *sizes = inference->sizes;
    const fw_attr *size = fw_inferred_attr(inference, "size");
    size_t axes = (size_t)(dy->rank - FW_FIRST_SPATIAL_AXIS);
    if (size->kind != FW_ATTR_UNSET && size->count != axes)
        return FW_REJECT("size has %zu entries, but the tensors' spatial axes are %zu", size->count, axes);
    *x = *dy;
    x->dims[FW_CHANNEL_AXIS] =
        fw_size_mul(sizes, w->dims[FW_CHANNEL_AXIS], fw_inferred_attr(inference, "groups")->as.integer);
    if (x->dims[FW_CHANNEL_AXIS] == FW_NO_SIZE) return FW_REJECT("dx would have too many channels");
    for (size_t i = 0; i < axes; i++) {
        fw_window window;
        fw_dim *dim = &x->dims[FW_FIRST_SPATIAL_AXIS + i];
        FW_TRY(read_window(inference, w, (int)i, &window));
        int64_t rest = (window.size - 1) * window.dilation + 1 - window.stride - window.before - window.after;
        *dim = size->kind == FW_ATTR_UNSET ? fw_size_mul_add(sizes, *dim, window.stride, rest) : size->as.integers[i];
        if (*dim == FW_NO_SIZE || fw_size_least(sizes, *dim) < 0)
            return FW_REJECT("axis %zu of dx would have a negative or too large size", FW_FIRST_SPATIAL_AXIS + i);
    }
    return FW_OK;
}

static fw_status find_filter(const fw_inference *inference, const fw_type *dy, const fw_type *x, fw_type *w) {
    *w = *dy;
    w->dims[0] = dy->dims[FW_CHANNEL_AXIS];
    for (int axis = FW_FIRST_SPATIAL_AXIS; axis < dy->rank; axis++)
        w->dims[axis] = fw_inferred_attr(inference, "window")->as.integers[axis - FW_FIRST_SPATIAL_AXIS];
    return divide_channels(inference, "input", x->dims[FW_CHANNEL_AXIS], &w->dims[FW_CHANNEL_AXIS]);
}

fw_status fw_infer_convolution(fw_inference *inference) {
    FW_TRY(check_ranks(inference));
    const fw_type *first = fw_operand_type(inference, 0);
    const fw_type *second = fw_operand_type(inference, 1);
    fw_type result;
    fw_type y;
    switch (inference->node->op) {
    case FW_OP_CONVOLUTION: FW_TRY(infer_forward(inference, first, second, &result)); break;
    case FW_OP_CONVOLUTION_BACKWARD_DATA:
        FW_TRY(find_input(inference, first, second, &result));
        FW_TRY(infer_forward(inference, &result, second, &y));
        FW_TRY(fw_expect_dims(inference, "dy", &y));
        break;
    default:
        FW_TRY(find_filter(inference, first, second, &result));
        FW_TRY(infer_forward(inference, second, &result, &y));
        FW_TRY(fw_expect_dims(inference, "dy", &y));
    }
    return fw_infer_result(inference, fw_retyped(result, fw_product_type(inference->graph, inference->node->self)));
}
