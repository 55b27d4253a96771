/* The type rules of the composites that reduce nothing: rope, random numbers, take and clamp. */
#include "ir/rules/composite.h"

static fw_status infer_rotated_part(const fw_inference *inference, fw_dim width, fw_dim pairs) {
    fw_sizes *sizes = inference->sizes;
    fw_dim *start = &fw_inferred_attr(inference, "start")->as.integer;
    fw_dim first = fw_size_most(sizes, *start) < 0 ? fw_size_add(sizes, width, *start) : *start;
    fw_dim rest = fw_size_sub(sizes, width, fw_size_mul_add(sizes, pairs, 2, first));
    if (rest == FW_NO_SIZE || fw_size_least(sizes, first) < 0 || fw_size_least(sizes, rest) < 0)
        return FW_REJECT("the tables' %s pairs, from %s on, do not fit a last axis of %s",
                         fw_dim_text(inference, pairs), fw_dim_text(inference, *start), fw_dim_text(inference, width));
    *start = first;
    return FW_OK;
}

fw_status fw_infer_rope(fw_inference *inference) {
    const fw_type *x = fw_operand_type(inference, 0);
    const fw_type *cos = fw_named_type(inference, "cos");
    const char *name = inference->node->op == FW_OP_ROPE ? "x" : "dy";
    FW_TRY(fw_expect_floats(inference, name, 1, FW_MAX_RANK));
    FW_TRY(fw_expect_floats(inference, "cos", 1, FW_MAX_RANK));
    FW_TRY(fw_expect_floats(inference, "sin", 1, FW_MAX_RANK));
    FW_TRY(fw_expect_dims(inference, "sin", cos));
    fw_type pairs = *x;
    pairs.dims[x->rank - 1] = cos->dims[cos->rank - 1];
    FW_TRY(fw_expect_fits(inference, "cos", &pairs));
    FW_TRY(infer_rotated_part(inference, x->dims[x->rank - 1], pairs.dims[x->rank - 1]));
    return fw_infer_result(inference, fw_retyped(*x, fw_real_type(x->dtype)));
}

fw_status fw_infer_random(fw_inference *inference) {
    FW_TRY(fw_infer_random_bits(inference));
    fw_type *y = &FW_LAST(inference->results);
    y->dtype = inference->node->op == FW_OP_RANDOM_BERNOULLI ? FW_BOOL : FW_F32;
    return fw_expect_fits(inference, "probability", y);
}

fw_status fw_infer_take(fw_inference *inference) {
    const fw_type *x = fw_named_type(inference, "x");
    const fw_type *indices = fw_named_type(inference, "indices");
    int axis;
    FW_TRY(fw_expect_rank(inference, 0, 1, FW_MAX_RANK));
    FW_TRY(fw_expect_integer(inference, 1));
    FW_TRY(fw_infer_axis(inference, "axis", x->rank, &axis));
    int rank = x->rank - 1 + indices->rank;
    if (rank > FW_MAX_RANK) return FW_REJECT("the result would have rank %d, above %d", rank, FW_MAX_RANK);
    fw_type y = {.dtype = x->dtype};
    for (int i = 0; i < axis; i++) y.dims[y.rank++] = x->dims[i];
    for (int i = 0; i < indices->rank; i++) y.dims[y.rank++] = indices->dims[i];
    for (int i = axis + 1; i < x->rank; i++) y.dims[y.rank++] = x->dims[i];
    return fw_infer_result(inference, y);
}

fw_status fw_infer_clamp(fw_inference *inference) {
    if (!fw_named_type(inference, "min") && !fw_named_type(inference, "max"))
        return FW_REJECT("min, max or both must be given");
    fw_tensors operands = fw_node_inputs(inference->graph, inference->node->self);
    fw_type y = {.dtype = fw_promote(inference->graph, operands)};
    for (size_t i = 0; i < operands.count; i++)
        if (operands.items[i].id) FW_TRY(fw_broadcast_dims(inference, &y, fw_operand_type(inference, i)));
    return fw_infer_result(inference, y);
}
