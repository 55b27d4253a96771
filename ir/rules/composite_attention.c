/* The type rules of attention and of its regions' parameters. */
#include "ir/rules/composite.h"

static fw_status expect_same_dim(const fw_inference *inference, const char *first, const char *second, int axis,
                                 const char *meaning) {
    fw_dim a = fw_named_type(inference, first)->dims[axis];
    fw_dim b = fw_named_type(inference, second)->dims[axis];
    if (a == b) return FW_OK;
    return FW_REJECT("%s and %s differ in %s (%s and %s)", first, second, meaning, fw_dim_text(inference, a),
                     fw_dim_text(inference, b));
}

static bool divides(fw_sizes *sizes, fw_dim part, fw_dim whole) {
    if (fw_size_least(sizes, part) < 1) return false;
    return part == whole || fw_size_mul(sizes, fw_size_div(sizes, whole, part), part) == whole;
}

/* Checks k or v against q. */
static fw_status check_memory(const fw_inference *inference, const char *name) {
    const fw_type *q = fw_named_type(inference, "q");
    const fw_type *memory = fw_named_type(inference, name);
    FW_TRY(fw_expect_floats(inference, name, FW_ATTENTION_RANK, FW_ATTENTION_RANK));
    if (memory->dtype != q->dtype)
        return FW_REJECT("q and %s differ in type (%s and %s)", name, fw_dtype_name(q->dtype),
                         fw_dtype_name(memory->dtype));
    if (!divides(inference->sizes, memory->dims[FW_HEAD_AXIS], q->dims[FW_HEAD_AXIS]))
        return FW_REJECT("the heads of %s (%s) must divide those of q (%s)", name,
                         fw_dim_text(inference, memory->dims[FW_HEAD_AXIS]),
                         fw_dim_text(inference, q->dims[FW_HEAD_AXIS]));
    return expect_same_dim(inference, "q", name, FW_BATCH_AXIS, "batch size");
}

/* Checks the operands, and gives the type of the scores. */
static fw_status infer_scores(const fw_inference *inference, fw_type *scores) {
    FW_TRY(fw_expect_floats(inference, "q", FW_ATTENTION_RANK, FW_ATTENTION_RANK));
    FW_TRY(check_memory(inference, "k"));
    FW_TRY(check_memory(inference, "v"));
    FW_TRY(expect_same_dim(inference, "q", "k", FW_FEATURE_AXIS, "head size"));
    FW_TRY(expect_same_dim(inference, "k", "v", FW_ROW_AXIS, "length"));
    FW_TRY(fw_expect_one_element(inference, "scale"));
    const fw_type *q = fw_named_type(inference, "q");
    *scores = fw_retyped(*q, fw_statistic_type(q->dtype));
    scores->dims[FW_FEATURE_AXIS] = fw_named_type(inference, "k")->dims[FW_ROW_AXIS];
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        if (fw_size_most(inference->sizes, scores->dims[axis]) > INT32_MAX)
            return FW_REJECT("the scores are %s, but their coordinates must fit i32", fw_dims_text(inference, scores));
    return FW_OK;
}

static fw_status infer_coordinates(fw_inference *inference, fw_type scores) {
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        FW_TRY(fw_infer_result(inference, fw_retyped(fw_with_unit_axes(scores, ~(1U << axis)), FW_I32)));
    return FW_OK;
}

fw_status fw_infer_score_parameters(fw_inference *inference) {
    fw_type scores;
    FW_TRY(infer_scores(inference, &scores));
    FW_TRY(fw_infer_result(inference, scores));
    return infer_coordinates(inference, scores);
}

fw_status fw_infer_mask_parameters(fw_inference *inference) {
    fw_type scores;
    FW_TRY(infer_scores(inference, &scores));
    return infer_coordinates(inference, scores);
}

static bool broadcasts_to(const fw_type *part, const fw_type *whole) {
    if (part->rank > whole->rank) return false;
    for (int axis = 0; axis < part->rank; axis++)
        if (part->dims[axis] != 1 && part->dims[axis] != whole->dims[whole->rank - part->rank + axis]) return false;
    return true;
}

static fw_status check_region(const fw_inference *inference, const char *name, bool is_mask, const fw_type *scores) {
    const fw_attr *attr = fw_inferred_attr(inference, name);
    if (attr->kind == FW_ATTR_UNSET) return FW_OK;
    fw_tensors yielded = fw_graph_outputs(attr->as.region);
    if (yielded.count != 1) return FW_REJECT("%s must yield one tensor, not %zu", name, yielded.count);
    const fw_type *type = fw_type_of(attr->as.region, yielded.items[0]);
    if (is_mask ? type->dtype != FW_BOOL : !fw_is_float(type->dtype))
        return FW_REJECT("%s must yield %s, not %s", name, is_mask ? "bool" : "a float type",
                         fw_dtype_name(type->dtype));
    if (!broadcasts_to(type, scores))
        return FW_REJECT("%s yields %s, which does not broadcast to the scores' %s", name,
                         fw_dims_text(inference, type), fw_dims_text(inference, scores));
    return FW_OK;
}

fw_status fw_infer_attention(fw_inference *inference) {
    fw_type scores;
    FW_TRY(infer_scores(inference, &scores));
    FW_TRY(check_region(inference, "score", false, &scores));
    FW_TRY(check_region(inference, "mask", true, &scores));
    const fw_type *v = fw_named_type(inference, "v");
    fw_type o = fw_retyped(scores, fw_real_type(v->dtype));
    o.dims[FW_FEATURE_AXIS] = v->dims[FW_FEATURE_AXIS];
    FW_TRY(fw_infer_result(inference, o));
    return fw_infer_result(inference, fw_with_unit_axes(scores, 1U << FW_FEATURE_AXIS));
}
