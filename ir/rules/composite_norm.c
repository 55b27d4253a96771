/* The type rules of softmax, the norms and the parts of batch norm. */
#include "ir/rules/composite.h"

fw_status fw_infer_softmax(fw_inference *inference) {
    const fw_type *first = fw_operand_type(inference, 0);
    int axis;
    FW_TRY(fw_expect_floats(inference, "x", 1, FW_MAX_RANK));
    FW_TRY(fw_expect_floats(inference, "dy", 1, FW_MAX_RANK));
    FW_TRY(fw_expect_floats(inference, "y", 1, FW_MAX_RANK));
    FW_TRY(fw_expect_dims(inference, "y", first));
    FW_TRY(fw_infer_axis(inference, "axis", first->rank, &axis));
    return fw_infer_result(inference, fw_retyped(*first, fw_real_type(first->dtype)));
}

static bool has_attribute(const fw_inference *inference, const char *name) {
    return fw_find_attr(fw_op_info_of(inference->node->op), name) >= 0;
}

static fw_status infer_normalized_axes(fw_inference *inference, int rank) {
    if (fw_inferred_attr(inference, "axes")->kind == FW_ATTR_UNSET)
        fw_rewrite_ints(inference, "axes", &(fw_dim){-1}, 1);
    unsigned mask;
    return fw_infer_axes(inference, "axes", rank, &mask);
}

static fw_status check_groups(const fw_inference *inference, fw_dim channels) {
    fw_dim groups = fw_inferred_attr(inference, "groups")->as.integer;
    if (!fw_dim_is_number(groups) || groups < 1)
        return FW_REJECT("groups must be a positive number, not %s", fw_dim_text(inference, groups));
    if (fw_size_divisor(inference->sizes, channels) % groups)
        return FW_REJECT("%s channels do not divide into %s groups", fw_dim_text(inference, channels),
                         fw_dim_text(inference, groups));
    return FW_OK;
}

/* Checks x, dy and the attributes, which together say what is normalized. */
static fw_status infer_norm_kind(fw_inference *inference, fw_norm *norm) {
    const fw_type *x = fw_named_type(inference, "x");
    if (has_attribute(inference, "axes")) {
        FW_TRY(fw_expect_floats(inference, "x", 1, FW_MAX_RANK));
        FW_TRY(infer_normalized_axes(inference, x->rank));
    } else if (has_attribute(inference, "groups")) {
        FW_TRY(fw_expect_floats(inference, "x", 2, FW_MAX_RANK));
        FW_TRY(check_groups(inference, x->dims[FW_CHANNEL_AXIS]));
    } else {
        FW_TRY(fw_expect_floats(inference, "x", 2, FW_MAX_RANK));
    }
    FW_TRY(fw_expect_floats(inference, "dy", 0, FW_MAX_RANK));
    FW_TRY(fw_expect_dims(inference, "dy", x));
    *norm = fw_norm_of(inference->graph, inference->node->self);
    if (!norm->axes && !norm->groups) return FW_REJECT("there is no axis to normalize over");
    return FW_OK;
}

static fw_type statistic_type(const fw_inference *inference, fw_norm norm) {
    const fw_type *x = fw_named_type(inference, "x");
    fw_type type =
        norm.groups ? (fw_type){.rank = 2, .dims = {x->dims[0], norm.groups}} : fw_with_unit_axes(*x, norm.axes);
    return fw_retyped(type, fw_statistic_type(x->dtype));
}

/* [C], as PyTorch has it, or [1,C,1,..], as cuDNN does. */
static fw_status expect_per_channel(const fw_inference *inference, const char *operand) {
    const fw_type *type = fw_named_type(inference, operand);
    const fw_type *x = fw_named_type(inference, "x");
    fw_type flat = {.rank = 1, .dims = {x->dims[FW_CHANNEL_AXIS]}};
    fw_type aligned = fw_with_unit_axes(*x, ~(1U << FW_CHANNEL_AXIS));
    if (!type || fw_dims_equal(type, &flat) || fw_dims_equal(type, &aligned)) return FW_OK;
    return FW_REJECT("%s must be %s or %s, not %s", operand, fw_dims_text(inference, &flat),
                     fw_dims_text(inference, &aligned), fw_dims_text(inference, type));
}

static fw_status check_parameters(const fw_inference *inference, fw_norm norm) {
    static const char *const parameters[] = {"scale", "bias", "running_mean", "running_var"};
    for (size_t i = 0; i < FW_COUNT(parameters); i++)
        FW_TRY(norm.by_channel ? expect_per_channel(inference, parameters[i])
                               : fw_expect_fits(inference, parameters[i], fw_named_type(inference, "x")));
    return fw_expect_one_element(inference, "epsilon");
}

static fw_status check_given_statistics(const fw_inference *inference, fw_norm norm) {
    static const char *const statistics[] = {"mean", "variance", "inv_std"};
    fw_type expected = statistic_type(inference, norm);
    bool spans_batch = norm.by_channel && norm.axes & 1;
    for (size_t i = 0; i < FW_COUNT(statistics); i++)
        FW_TRY(spans_batch ? expect_per_channel(inference, statistics[i])
                           : fw_expect_dims(inference, statistics[i], &expected));
    return FW_OK;
}

/* The checks that every op with an operand x has. */
static fw_status check_norm(fw_inference *inference, fw_norm *norm) {
    FW_TRY(infer_norm_kind(inference, norm));
    FW_TRY(check_parameters(inference, *norm));
    return check_given_statistics(inference, *norm);
}

/* Appends a result like the operand, which stands in as `otherwise` if it is absent. */
static fw_status infer_result_like(fw_inference *inference, const char *operand, fw_type otherwise) {
    const fw_type *type = fw_named_type(inference, operand);
    if (!type) return fw_infer_result(inference, otherwise);
    fw_dtype dtype = fw_own_type(inference->graph, fw_named_operand(inference->graph, inference->node->self, operand));
    return fw_infer_result(inference, fw_retyped(*type, fw_real_type(dtype)));
}

static fw_status infer_running_statistics(fw_inference *inference, fw_type statistic) {
    bool has_mean = fw_named_type(inference, "running_mean");
    bool has_variance = fw_named_type(inference, "running_var");
    if (has_mean != has_variance) return FW_REJECT("running_mean and running_var must be given together");
    if (!has_mean && fw_wants_result(inference, "next_mean"))
        return FW_REJECT("next_mean and next_var need running_mean and running_var");
    FW_TRY(fw_expect_one_element(inference, "momentum"));
    FW_TRY(infer_result_like(inference, "running_mean", statistic));
    return infer_result_like(inference, "running_var", statistic);
}

fw_status fw_infer_norm(fw_inference *inference) {
    fw_norm norm;
    FW_TRY(check_norm(inference, &norm));
    fw_type statistic = statistic_type(inference, norm);
    FW_TRY(infer_result_like(inference, "x", statistic));
    if (norm.centers) FW_TRY(fw_infer_result(inference, statistic));
    FW_TRY(fw_infer_result(inference, statistic));
    return inference->node->op == FW_OP_BATCH_NORM ? infer_running_statistics(inference, statistic) : FW_OK;
}

fw_status fw_infer_norm_backward(fw_inference *inference) {
    fw_norm norm;
    FW_TRY(check_norm(inference, &norm));
    if (!fw_named_type(inference, "scale") && fw_wants_result(inference, "dscale"))
        return FW_REJECT("dscale and dbias take the dims of scale, which is not given");
    fw_type statistic = statistic_type(inference, norm);
    FW_TRY(infer_result_like(inference, "x", statistic));
    FW_TRY(infer_result_like(inference, "scale", statistic));
    return infer_result_like(inference, "scale", statistic);
}

fw_status fw_infer_batch_norm_inference(fw_inference *inference) {
    fw_norm norm;
    FW_TRY(check_norm(inference, &norm));
    bool has_inv_std = fw_named_type(inference, "inv_std");
    if (has_inv_std == (fw_named_type(inference, "variance") != NULL))
        return FW_REJECT("exactly one of variance and inv_std must be given");
    if (has_inv_std && fw_named_type(inference, "epsilon"))
        return FW_REJECT("epsilon goes with variance; inv_std already includes it");
    return infer_result_like(inference, "x", statistic_type(inference, norm));
}

static fw_status infer_results(fw_inference *inference, fw_type type, int count) {
    for (int i = 0; i < count; i++) FW_TRY(fw_infer_result(inference, type));
    return FW_OK;
}

fw_status fw_infer_genstats(fw_inference *inference) {
    fw_norm norm;
    FW_TRY(check_norm(inference, &norm));
    return infer_results(inference, statistic_type(inference, norm), 2);
}

fw_status fw_infer_dbn_weight(fw_inference *inference) {
    fw_norm norm;
    FW_TRY(check_norm(inference, &norm));
    fw_type statistic = statistic_type(inference, norm);
    FW_TRY(infer_result_like(inference, "scale", statistic));
    FW_TRY(infer_result_like(inference, "scale", statistic));
    return infer_results(inference, statistic, 3);
}

fw_status fw_infer_bn_finalize(fw_inference *inference) {
    static const char *const per_channel[] = {"square_sum", "scale", "bias", "running_mean", "running_var"};
    const fw_type *sum = fw_named_type(inference, "sum");
    FW_TRY(fw_expect_floats(inference, "sum", 1, FW_MAX_RANK));
    for (size_t i = 0; i < FW_COUNT(per_channel); i++) FW_TRY(fw_expect_dims(inference, per_channel[i], sum));
    FW_TRY(fw_expect_one_element(inference, "count"));
    FW_TRY(fw_expect_one_element(inference, "epsilon"));
    fw_type statistic = fw_retyped(*sum, fw_statistic_type(sum->dtype));
    FW_TRY(infer_results(inference, statistic, 4));
    return infer_running_statistics(inference, statistic);
}
