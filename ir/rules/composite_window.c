/* The type rules of the ops that work on the last axes in windows or blocks: pooling, resampling and quantization. */
#include "ir/rules/composite.h"

/* Checks that a list has an entry for each of x's last axes, and gives the first of them. */
static fw_status find_first_axis(const fw_inference *inference, const char *attribute, int *first) {
    int rank = fw_named_type(inference, "x")->rank;
    size_t count = fw_inferred_attr(inference, attribute)->count;
    if (!count) return FW_REJECT("%s is empty", attribute);
    if (count > (size_t)rank) return FW_REJECT("%s has %zu entries, but x has rank %d", attribute, count, rank);
    *first = rank - (int)count;
    return FW_OK;
}

fw_status fw_expect_window_lists(const fw_inference *inference, size_t count, const char *counted) {
    static const struct {
        const char *name;
        int64_t least;
    } lists[] = {{"window", 1}, {"stride", 1}, {"padding", 0}, {"padding_after", 0}, {"dilation", 1}};
    for (size_t i = 0; i < FW_COUNT(lists); i++) {
        fw_attr list = fw_node_attr(inference->graph, inference->node->self, lists[i].name);
        if (list.kind == FW_ATTR_UNSET) continue;
        if (list.count != count)
            return FW_REJECT("%s has %zu entries, but %s %zu", lists[i].name, list.count, counted, count);
        FW_TRY(fw_expect_numbers(inference, lists[i].name, lists[i].least));
    }
    return FW_OK;
}

fw_status fw_count_windows(const fw_inference *inference, int axis, fw_window window, fw_dim *dim) {
    fw_sizes *sizes = inference->sizes;
    int64_t reach = (window.size - 1) * window.dilation + 1;
    fw_dim padded = fw_size_add(sizes, *dim, window.before + window.after);
    if (padded == FW_NO_SIZE) return FW_REJECT("axis %d is too long once it is padded", axis);
    if (fw_size_least(sizes, padded) < reach)
        return FW_REJECT("a window that spans %s does not fit axis %d, which has %s elements with its padding",
                         fw_dim_text(inference, reach), axis, fw_dim_text(inference, padded));
    *dim = fw_size_add(sizes, fw_size_div(sizes, fw_size_sub(sizes, padded, reach), window.stride), 1);
    return FW_OK;
}

fw_status fw_infer_pool(fw_inference *inference) {
    fw_type y = *fw_named_type(inference, "x");
    int first;
    FW_TRY(find_first_axis(inference, "window", &first));
    FW_TRY(fw_expect_window_lists(inference, (size_t)(y.rank - first), "window has"));
    for (int axis = first; axis < y.rank; axis++) {
        fw_window window = fw_window_of(inference->graph, inference->node->self, (size_t)(axis - first));
        FW_TRY(fw_count_windows(inference, axis, window, &y.dims[axis]));
    }
    if (inference->node->op == FW_OP_AVG_POOL) return fw_infer_result(inference, fw_retyped(y, fw_real_type(y.dtype)));
    FW_TRY(fw_infer_result(inference, y));
    return fw_infer_result(inference, fw_retyped(y, FW_I64));
}

static fw_status check_stretch(const fw_inference *inference, int axis, fw_dim from, fw_dim to) {
    const fw_sizes *sizes = inference->sizes;
    if (fw_size_least(sizes, from) < 1) return FW_REJECT("axis %d of x must not be empty", axis);
    if (fw_size_least(sizes, to) < 1) return FW_REJECT("size must be positive, not %s", fw_dim_text(inference, to));
    /* Source positions are exact fractions of twice this product. */
    if (fw_size_most(sizes, from) > INT64_MAX / 4 / fw_size_most(sizes, to))
        return FW_REJECT("axis %d is too long to resample from %s to %s", axis, fw_dim_text(inference, from),
                         fw_dim_text(inference, to));
    return FW_OK;
}

fw_status fw_infer_resample(fw_inference *inference) {
    fw_type y = *fw_named_type(inference, "x");
    bool is_linear = fw_node_chose(inference->graph, inference->node->self, "mode", "linear");
    if (!is_linear && fw_inferred_attr(inference, "align_corners")->as.flag)
        return FW_REJECT("align_corners needs mode=linear");
    int first;
    FW_TRY(find_first_axis(inference, "size", &first));
    const fw_dim *size = fw_inferred_attr(inference, "size")->as.integers;
    for (int axis = first; axis < y.rank; axis++) {
        FW_TRY(check_stretch(inference, axis, y.dims[axis], size[axis - first]));
        y.dims[axis] = size[axis - first];
    }
    return fw_infer_result(inference, is_linear ? fw_retyped(y, fw_real_type(y.dtype)) : y);
}

/* The dims of the scales: one for each block of x, whole or not. */
static fw_status infer_block_grid(const fw_inference *inference, fw_type *grid) {
    int first;
    FW_TRY(find_first_axis(inference, "block", &first));
    FW_TRY(fw_expect_numbers(inference, "block", 1));
    const fw_dim *block = fw_inferred_attr(inference, "block")->as.integers;
    *grid = *fw_named_type(inference, "x");
    for (int axis = first; axis < grid->rank; axis++)
        grid->dims[axis] = fw_size_ceil_div(inference->sizes, grid->dims[axis], block[axis - first]);
    return FW_OK;
}

/* A node has no results yet when the rule first runs; the verifier runs it again on their written types. */
static fw_status check_quantized_types(const fw_inference *inference) {
    if (inference->node->results.count < 2) return FW_OK;
    fw_dtype y = fw_tensor_type(inference->graph, inference->node->results.items[0]);
    fw_dtype scale = fw_tensor_type(inference->graph, inference->node->results.items[1]);
    if (y != FW_F8E4M3 && y != FW_F8E5M2 && y != FW_F4E2M1 && y != FW_I8 && y != FW_I4)
        return FW_REJECT("y must be f8e4m3, f8e5m2, f4e2m1, i8 or i4, not %s", fw_dtype_name(y));
    if (scale != FW_F32 && scale != FW_F16 && scale != FW_BF16 && scale != FW_F8E4M3 && scale != FW_F8E8M0)
        return FW_REJECT("scale must be f32, f16, bf16, f8e4m3 or f8e8m0, not %s", fw_dtype_name(scale));
    return FW_OK;
}

fw_status fw_infer_block_quantize(fw_inference *inference) {
    fw_type grid;
    FW_TRY(fw_expect_floats(inference, "x", 1, FW_MAX_RANK));
    FW_TRY(infer_block_grid(inference, &grid));
    FW_TRY(check_quantized_types(inference));
    FW_TRY(fw_infer_result(inference, fw_retyped(*fw_named_type(inference, "x"), FW_F8E4M3)));
    return fw_infer_result(inference, fw_retyped(grid, FW_F32));
}

fw_status fw_infer_block_dequantize(fw_inference *inference) {
    fw_type grid;
    FW_TRY(infer_block_grid(inference, &grid));
    FW_TRY(fw_expect_floats(inference, "scale", 0, FW_MAX_RANK));
    FW_TRY(fw_expect_dims(inference, "scale", &grid));
    FW_TRY(fw_expect_dims(inference, "zero_point", &grid));
    fw_dtype dtype = fw_real_type(fw_named_type(inference, "scale")->dtype);
    return fw_infer_result(inference, fw_retyped(*fw_named_type(inference, "x"), dtype));
}
