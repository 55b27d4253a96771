/* Type rules of the matrix products, and of the broadcast over their groups. */
#include "ir/product.h"
#include "ir/rules/composite.h"

static fw_status expect_inner_sizes(const fw_inference *inference, const fw_type *a, const fw_type *b) {
    if (a->dims[a->rank - 1] == b->dims[b->rank - 2]) return FW_OK;
    return FW_REJECT("inner sizes differ (%s and %s)", fw_dim_text(inference, a->dims[a->rank - 1]),
                     fw_dim_text(inference, b->dims[b->rank - 2]));
}

/* A scale broadcasts to its operand, with K counted in blocks. */
static fw_status check_scales(const fw_inference *inference) {
    fw_dim block = fw_inferred_attr(inference, "block")->as.integer;
    if (!fw_dim_is_number(block) || block < 1 || block > INT32_MAX || block % FW_SCALE_BLOCK_UNIT)
        return FW_REJECT("block must be a positive multiple of %d, not %s; block_dequantize takes any",
                         FW_SCALE_BLOCK_UNIT, fw_dim_text(inference, block));
    for (size_t side = 0; side < 2; side++) {
        const char *name = side ? "b_scale" : "a_scale";
        fw_type grid = *fw_operand_type(inference, side);
        fw_dim *depth = &grid.dims[grid.rank - 1 - (int)side];
        *depth = fw_size_ceil_div(inference->sizes, *depth, block);
        FW_TRY(fw_expect_floats(inference, name, 0, FW_MAX_RANK));
        FW_TRY(fw_expect_fits(inference, name, &grid));
    }
    return FW_OK;
}

fw_status fw_infer_matmul(fw_inference *inference) {
    FW_TRY(fw_expect_rank(inference, 0, 2, FW_MAX_RANK));
    FW_TRY(fw_expect_rank(inference, 1, 2, FW_MAX_RANK));
    fw_type a = *fw_operand_type(inference, 0);
    fw_type b = *fw_operand_type(inference, 1);
    FW_TRY(expect_inner_sizes(inference, &a, &b));
    FW_TRY(check_scales(inference));
    a.rank -= 2;
    b.rank -= 2;
    fw_type type = a;
    FW_TRY(fw_status_within(fw_broadcast_dims(inference, &type, &b), (fw_location){0}, "batch axes"));
    type.dtype = fw_product_type(inference->graph, inference->node->self);
    type.dims[type.rank++] = a.dims[a.rank];
    type.dims[type.rank++] = b.dims[b.rank + 1];
    return fw_infer_result(inference, type);
}

/* The number of groups or segments that the operand `offsets` bounds. */
static fw_status count_groups(const fw_inference *inference, size_t position, fw_dim *groups) {
    FW_TRY(fw_expect_rank(inference, position, 1, 1));
    FW_TRY(fw_expect_integer(inference, position));
    *groups = fw_size_sub(inference->sizes, fw_operand_type(inference, position)->dims[0], 1);
    if (fw_size_least(inference->sizes, *groups) < 0)
        return FW_REJECT("offsets needs one entry more than there are groups");
    return FW_OK;
}

static fw_status expect_groups(const fw_inference *inference, const char *operand, fw_dim groups) {
    fw_dim held = fw_named_type(inference, operand)->dims[0];
    if (held == groups) return FW_OK;
    return FW_REJECT("%s holds %s groups, so offsets needs %s entries, not %s", operand, fw_dim_text(inference, held),
                     fw_dim_text(inference, fw_size_add(inference->sizes, held, 1)),
                     fw_dim_text(inference, fw_size_add(inference->sizes, groups, 1)));
}

fw_status fw_infer_grouped_matmul(fw_inference *inference) {
    fw_dim groups = 0;
    FW_TRY(fw_expect_rank(inference, 0, 2, 2));
    FW_TRY(fw_expect_rank(inference, 1, 2, 3));
    FW_TRY(count_groups(inference, 2, &groups));
    const fw_type *a = fw_operand_type(inference, 0);
    const fw_type *b = fw_operand_type(inference, 1);
    FW_TRY(expect_inner_sizes(inference, a, b));
    FW_TRY(check_scales(inference));
    if (b->rank == 3) {
        FW_TRY(expect_groups(inference, "b", groups));
        return fw_infer_result(
            inference,
            (fw_type){fw_product_type(inference->graph, inference->node->self), 2, {a->dims[0], b->dims[2]}});
    }
    if (fw_has_scales(inference->graph, inference->node->self)) return FW_REJECT("groups along K take no scales");
    return fw_infer_result(
        inference,
        (fw_type){fw_product_type(inference->graph, inference->node->self), 3, {groups, a->dims[0], b->dims[1]}});
}

fw_status fw_infer_segment_broadcast(fw_inference *inference) {
    fw_dim segments = 0;
    FW_TRY(fw_expect_rank(inference, 0, 1, FW_MAX_RANK));
    FW_TRY(count_groups(inference, 1, &segments));
    FW_TRY(expect_groups(inference, "x", segments));
    fw_type y = *fw_operand_type(inference, 0);
    y.dims[0] = fw_inferred_attr(inference, "rows")->as.integer;
    if (fw_size_least(inference->sizes, y.dims[0]) < 0)
        return FW_REJECT("rows must not be negative, as %s may be", fw_dim_text(inference, y.dims[0]));
    return fw_infer_result(inference, y);
}
