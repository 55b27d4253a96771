/* Type rules of the views. */
#include "ir/infer.h"

static fw_type viewed_type(const fw_inference *inference) {
    fw_type type = *fw_operand_type(inference, 0);
    type.dtype = fw_own_type(inference->graph, inference->node->inputs.items[0]);
    return type;
}

static fw_dim element_count(const fw_inference *inference, const fw_type *type) {
    return fw_size_product(inference->sizes, type->dims, (size_t)type->rank);
}

fw_status fw_infer_reshape(fw_inference *inference) {
    const fw_type x = viewed_type(inference);
    fw_type type = x;
    FW_TRY(fw_infer_shape(inference, "shape", &type));
    const fw_type written = type;
    int open_axis = -1;
    for (int axis = 0; axis < type.rank; axis++) {
        if (type.dims[axis] != -1) continue;
        if (open_axis >= 0) return FW_REJECT("only one dim of the shape may be -1");
        open_axis = axis;
        type.dims[axis] = 1;
    }
    if (open_axis >= 0)
        type.dims[open_axis] =
            fw_size_div(inference->sizes, element_count(inference, &x), element_count(inference, &type));
    if (element_count(inference, &type) != element_count(inference, &x))
        return FW_REJECT("%s and %s do not have the same number of elements", fw_dims_text(inference, &x),
                         fw_dims_text(inference, &written));
    fw_rewrite_ints(inference, "shape", type.dims, (size_t)type.rank);
    return fw_infer_result(inference, type);
}

fw_status fw_infer_transpose(fw_inference *inference) {
    const fw_type x = viewed_type(inference);
    const fw_attr *written = fw_inferred_attr(inference, "order");
    if (!written->kind) FW_TRY(fw_expect_rank(inference, 0, 2, FW_MAX_RANK));
    if (written->kind && written->count != (size_t)x.rank)
        return FW_REJECT("order has %zu axes, but x has rank %d", written->count, x.rank);
    fw_type type = x;
    fw_dim order[FW_MAX_RANK];
    unsigned seen = 0;
    for (int i = 0; i < x.rank; i++) {
        int axis = i < x.rank - 2 ? i : 2 * x.rank - 3 - i;
        if (written->kind) FW_TRY(fw_normalise_axis(inference, "order", written->as.integers[i], x.rank, &axis));
        if (seen >> axis & 1) return FW_REJECT("order names axis %d twice", axis);
        seen |= 1U << axis;
        order[i] = axis;
        type.dims[i] = x.dims[axis];
    }
    fw_rewrite_ints(inference, "order", order, (size_t)x.rank);
    return fw_infer_result(inference, type);
}

static fw_dim slice_bound(fw_inference *inference, const char *name, fw_dim extent) {
    fw_attr *attr = fw_inferred_attr(inference, name);
    if (!attr->kind) *attr = fw_int_attr(attr->name, extent);
    if (fw_size_most(inference->sizes, attr->as.integer) < 0)
        return fw_size_add(inference->sizes, attr->as.integer, extent);
    return attr->as.integer;
}

fw_status fw_infer_slice(fw_inference *inference) {
    fw_sizes *sizes = inference->sizes;
    fw_type type = viewed_type(inference);
    int axis = 0;
    FW_TRY(fw_infer_axis(inference, "axis", type.rank, &axis));
    fw_dim extent = type.dims[axis];
    fw_dim start = slice_bound(inference, "start", extent);
    fw_dim stop = slice_bound(inference, "stop", extent);
    fw_dim step = fw_inferred_attr(inference, "step")->as.integer;
    if (step < 1) return FW_REJECT("step is %s, but must be a positive number", fw_dim_text(inference, step));
    if (fw_size_at_least(sizes, start, 0) != 1 || fw_size_at_least(sizes, stop, start) != 1 ||
        fw_size_at_least(sizes, extent, stop) != 1)
        return FW_REJECT("%s..%s does not %sascend within axis %d, of size %s", fw_dim_text(inference, start),
                         fw_dim_text(inference, stop),
                         fw_dim_is_number(extent) && fw_dim_is_number(start) && fw_dim_is_number(stop) ? "" : "always ",
                         axis, fw_dim_text(inference, extent));
    fw_inferred_attr(inference, "start")->as.integer = start;
    fw_inferred_attr(inference, "stop")->as.integer = stop;
    type.dims[axis] = fw_size_ceil_div(sizes, fw_size_sub(sizes, stop, start), step);
    return fw_infer_result(inference, type);
}

fw_status fw_infer_reverse(fw_inference *inference) {
    unsigned mask = 0;
    FW_TRY(fw_infer_axes(inference, "axes", fw_operand_type(inference, 0)->rank, &mask));
    return fw_infer_result(inference, viewed_type(inference));
}

fw_status fw_infer_broadcast(fw_inference *inference) {
    fw_type type = viewed_type(inference);
    FW_TRY(fw_infer_shape(inference, "shape", &type));
    FW_TRY(fw_expect_broadcasts_to(inference, 0, &type));
    return fw_infer_result(inference, type);
}

/* Adds one side's padding to `type`, and extends the attribute to every axis. */
static fw_status add_padding(fw_inference *inference, const char *name, fw_type *type) {
    const fw_attr *attr = fw_inferred_attr(inference, name);
    const fw_type *x = fw_operand_type(inference, 0);
    if (attr->count > (size_t)x->rank)
        return FW_REJECT("%s has %zu entries, but x has rank %d", name, attr->count, x->rank);
    bool repeats_edge = fw_node_chose(inference->graph, inference->node->self, "mode", "edge");
    fw_dim amounts[FW_MAX_RANK] = {0};
    for (int first = x->rank - (int)attr->count, axis = first; axis < x->rank; axis++) {
        amounts[axis] = attr->as.integers[axis - first];
        if (fw_size_at_least(inference->sizes, amounts[axis], 0) != 1)
            return FW_REJECT("%s is %s on axis %d; use slice to remove elements", name,
                             fw_dim_text(inference, amounts[axis]), axis);
        if (repeats_edge && amounts[axis] && fw_size_least(inference->sizes, x->dims[axis]) < 1)
            return FW_REJECT("axis %d can be empty, so it has no edge to repeat", axis);
        type->dims[axis] = fw_size_add(inference->sizes, type->dims[axis], amounts[axis]);
    }
    fw_rewrite_ints(inference, name, amounts, (size_t)x->rank);
    return FW_OK;
}

fw_status fw_infer_pad(fw_inference *inference) {
    fw_type type = viewed_type(inference);
    FW_TRY(fw_expect_rank(inference, 1, 0, 0));
    FW_TRY(add_padding(inference, "before", &type));
    FW_TRY(add_padding(inference, "after", &type));
    return fw_infer_result(inference, type);
}

fw_status fw_infer_concat(fw_inference *inference) {
    if (!inference->node->operand_count) return FW_REJECT("it needs at least one operand");
    fw_type type = viewed_type(inference);
    int axis = 0;
    FW_TRY(fw_infer_axis(inference, "axis", type.rank, &axis));
    bool is_mixed = false;
    for (size_t i = 1; i < inference->node->operand_count; i++) {
        fw_type part = *fw_operand_type(inference, i);
        fw_dim extent = fw_size_add(inference->sizes, type.dims[axis], part.dims[axis]);
        type.dims[axis] = part.dims[axis] = extent;
        if (!fw_dims_equal(&type, &part))
            return FW_REJECT("%s and %s differ in more than axis %d",
                             fw_dims_text(inference, fw_operand_type(inference, 0)),
                             fw_dims_text(inference, fw_operand_type(inference, i)), axis);
        is_mixed |= part.dtype != type.dtype;
    }
    if (is_mixed) type.dtype = fw_promote_values(inference->graph, inference->node->self);
    return fw_infer_result(inference, type);
}
