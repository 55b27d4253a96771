/* The type rules of attention and of its regions' parameters. */
#include "ir/attention.h"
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
    return FW_OK;
}

static fw_status expect_integers(const fw_inference *inference, const char *name, int rank) {
    const fw_type *type = fw_named_type(inference, name);
    if (!type) return FW_OK;
    size_t position = (size_t)fw_find_port(fw_op_info_of(inference->node->op)->operands, name);
    FW_TRY(fw_expect_integer(inference, position));
    return fw_expect_rank(inference, position, rank, rank);
}

static bool is_given(const fw_inference *inference, const char *name) {
    int attr = fw_find_attr(fw_op_info_of(inference->node->op), name);
    return attr < 0 ? fw_named_type(inference, name) != NULL : fw_inferred_attr(inference, name)->kind != FW_ATTR_UNSET;
}

/* Operands and attributes that mean something only together, or only apart. */
static fw_status check_combinations(const fw_inference *inference) {
    static const char *const needs[][2] = {
        {"v_pages", "pages"},  {"longest_q", "q_offsets"}, {"longest_kv", "kv_offsets"}, {"dropout", "seed"},
        {"dropout", "offset"}, {"seed", "dropout"},        {"offset", "dropout"}};
    for (size_t i = 0; i < FW_COUNT(needs); i++)
        if (is_given(inference, needs[i][0]) && !is_given(inference, needs[i][1]))
            return FW_REJECT("%s needs %s", needs[i][0], needs[i][1]);
    if (is_given(inference, "block") && !is_given(inference, "visible") && !is_given(inference, "blocks"))
        return FW_REJECT("block needs visible or blocks");
    if (is_given(inference, "pages") && is_given(inference, "kv_offsets"))
        return FW_REJECT("k and v cannot be both paged and packed");
    fw_dtype type = fw_named_type(inference, "q")->dtype;
    if (type != FW_F16 && !fw_node_chose(inference->graph, inference->node->self, "half_sums", "none"))
        return FW_REJECT("half_sums needs f16 inputs, not %s", fw_dtype_name(type));
    if (fw_inferred_attr(inference, "softmax")->as.flag) return FW_OK;
    if (is_given(inference, "sink")) return FW_REJECT("sink needs a softmax");
    return fw_wants_result(inference, "lse") ? FW_REJECT("without a softmax there is no lse") : FW_OK;
}

static fw_status check_counts(const fw_inference *inference) {
    static const char *const names[] = {"keys_before", "keys_after", "longest_q", "longest_kv"};
    for (size_t i = 0; i < FW_COUNT(names); i++) {
        const fw_attr *attr = fw_inferred_attr(inference, names[i]);
        bool may_be_named = names[i][0] == 'l';
        if (attr->kind && (fw_size_least(inference->sizes, attr->as.integer) < 0 ||
                           fw_size_most(inference->sizes, attr->as.integer) > INT32_MAX ||
                           (!may_be_named && !fw_dim_is_number(attr->as.integer))))
            return FW_REJECT("%s must be a %s from 0 to %d, not %s", names[i], may_be_named ? "size" : "number",
                             INT32_MAX, fw_dim_text(inference, attr->as.integer));
    }
    const fw_attr *block = fw_inferred_attr(inference, "block");
    if (block->kind && block->count != 2)
        return FW_REJECT("block must have 2 entries, for rows and keys, not %zu", block->count);
    return fw_expect_numbers(inference, "block", 1);
}

/* Checks that an operand has `extra` entries more than there are sequences. */
static fw_status expect_each_sequence(const fw_inference *inference, const char *name, fw_dim sequences, int extra) {
    const fw_type *type = fw_named_type(inference, name);
    fw_dim wanted = fw_size_add(inference->sizes, sequences, extra);
    if (!type || type->dims[0] == wanted) return FW_OK;
    return FW_REJECT("%s has %s along axis 0, but %s sequences need %s", name, fw_dim_text(inference, type->dims[0]),
                     fw_dim_text(inference, sequences), fw_dim_text(inference, wanted));
}

static fw_status expect_packed(const fw_inference *inference, const char *name) {
    fw_dim batch = fw_named_type(inference, name)->dims[FW_BATCH_AXIS];
    if (batch == 1) return FW_OK;
    return FW_REJECT("%s is packed, so its batch size must be 1, not %s", name, fw_dim_text(inference, batch));
}

static fw_status check_sequences(const fw_inference *inference, fw_dim sequences) {
    if (is_given(inference, "q_offsets")) FW_TRY(expect_packed(inference, "q"));
    if (fw_size_least(inference->sizes, sequences) < 0) return FW_REJECT("q_offsets must not be empty");
    for (const char *const *name = (const char *const[]){"k", "v", NULL}; *name; name++) {
        if (is_given(inference, "kv_offsets"))
            FW_TRY(expect_packed(inference, *name));
        else if (is_given(inference, "q_offsets") && !is_given(inference, "pages"))
            FW_TRY(expect_each_sequence(inference, *name, sequences, 0));
        else if (!is_given(inference, "pages"))
            FW_TRY(expect_same_dim(inference, "q", *name, FW_BATCH_AXIS, "batch size"));
    }
    FW_TRY(expect_each_sequence(inference, "q_lengths", sequences, 0));
    FW_TRY(expect_each_sequence(inference, "kv_lengths", sequences, 0));
    FW_TRY(expect_each_sequence(inference, "kv_offsets", sequences, 1));
    FW_TRY(expect_each_sequence(inference, "pages", sequences, 0));
    return is_given(inference, "v_pages") ? fw_expect_dims(inference, "v_pages", fw_named_type(inference, "pages"))
                                          : FW_OK;
}

/* Checks what the scores' type depends on, and gives it. */
static fw_status infer_scores(const fw_inference *inference, fw_type *scores) {
    static const struct {
        const char *name;
        int rank;
    } integers[] = {{"q_lengths", 1},
                    {"kv_lengths", 1},
                    {"q_offsets", 1},
                    {"kv_offsets", 1},
                    {"pages", 2},
                    {"v_pages", 2},
                    {"blocks", FW_ATTENTION_RANK},
                    {"intervals", FW_ATTENTION_RANK}};
    FW_TRY(fw_expect_floats(inference, "q", FW_ATTENTION_RANK, FW_ATTENTION_RANK));
    FW_TRY(check_memory(inference, "k"));
    FW_TRY(check_memory(inference, "v"));
    FW_TRY(expect_same_dim(inference, "q", "k", FW_FEATURE_AXIS, "head size"));
    FW_TRY(expect_same_dim(inference, "k", "v", FW_ROW_AXIS, is_given(inference, "pages") ? "page size" : "length"));
    for (size_t i = 0; i < FW_COUNT(integers); i++)
        FW_TRY(expect_integers(inference, integers[i].name, integers[i].rank));
    FW_TRY(check_combinations(inference));
    FW_TRY(check_counts(inference));
    *scores = fw_scores_type(inference->graph, inference->node->self);
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        if (scores->dims[axis] == FW_NO_SIZE || fw_size_most(inference->sizes, scores->dims[axis]) > INT32_MAX)
            return FW_REJECT("the scores are %s, but their coordinates must fit i32", fw_dims_text(inference, scores));
    return check_sequences(inference, scores->dims[FW_BATCH_AXIS]);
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

fw_status fw_infer_gradient_parameters(fw_inference *inference) {
    fw_type scores;
    FW_TRY(infer_scores(inference, &scores));
    FW_TRY(fw_infer_result(inference, scores));
    return fw_infer_score_parameters(inference);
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

/* Checks an operand that lists something for each of the rows of `whole`. */
static fw_status expect_lists(const fw_inference *inference, const char *name, fw_type whole) {
    const fw_type *type = fw_named_type(inference, name);
    if (type) whole.dims[FW_KEY_AXIS] = type->dims[FW_KEY_AXIS];
    return fw_expect_fits(inference, name, &whole);
}

static fw_status check_masks(const fw_inference *inference, const fw_type *scores) {
    const fw_attr *block = fw_inferred_attr(inference, "block");
    const fw_type *visible = fw_named_type(inference, "visible");
    const fw_type *intervals = fw_named_type(inference, "intervals");
    fw_type blocks = *scores;
    for (size_t i = 0; i < block->count; i++)
        blocks.dims[FW_ROW_AXIS + i] =
            fw_size_ceil_div(inference->sizes, blocks.dims[FW_ROW_AXIS + i], block->as.integers[i]);
    if (visible && visible->dtype != FW_BOOL)
        return FW_REJECT("visible must be bool, not %s", fw_dtype_name(visible->dtype));
    FW_TRY(fw_expect_fits(inference, "visible", &blocks));
    FW_TRY(expect_lists(inference, "blocks", blocks));
    fw_dim ends = intervals ? intervals->dims[FW_KEY_AXIS] : 2;
    if (!fw_dim_is_number(ends) || ends < 2 || ends % 2 || ends / 2 > FW_MOST_INTERVALS)
        return FW_REJECT("intervals must hold 1 to %d pairs along its last axis, not %s values", FW_MOST_INTERVALS,
                         fw_dim_text(inference, ends));
    FW_TRY(expect_lists(inference, "intervals", *scores));
    return check_region(inference, "mask", true, scores);
}

static fw_status check_weights(const fw_inference *inference, const fw_type *scores) {
    const fw_type rows = fw_with_unit_axes(*scores, 1U << FW_KEY_AXIS);
    FW_TRY(fw_expect_one_element(inference, "scale"));
    FW_TRY(fw_expect_floats(inference, "bias", 0, FW_ATTENTION_RANK));
    FW_TRY(fw_expect_fits(inference, "bias", scores));
    FW_TRY(fw_expect_floats(inference, "sink", 0, FW_ATTENTION_RANK));
    FW_TRY(fw_expect_fits(inference, "sink", &rows));
    FW_TRY(fw_expect_one_element(inference, "dropout"));
    for (const char *const *name = (const char *const[]){"seed", "offset", NULL}; *name; name++) {
        FW_TRY(fw_expect_one_element(inference, *name));
        if (is_given(inference, *name))
            FW_TRY(expect_integers(inference, *name, fw_named_type(inference, *name)->rank));
    }
    return check_region(inference, "score", false, scores);
}

/* Checks what both directions take, and gives the types of o and lse. */
static fw_status infer_forward(const fw_inference *inference, fw_type *scores, fw_type *o, fw_type *lse) {
    FW_TRY(infer_scores(inference, scores));
    FW_TRY(check_weights(inference, scores));
    FW_TRY(check_masks(inference, scores));
    const fw_type *q = fw_named_type(inference, "q");
    *o = fw_retyped(*q, fw_real_type(q->dtype));
    o->dims[FW_FEATURE_AXIS] = fw_named_type(inference, "v")->dims[FW_FEATURE_AXIS];
    *lse = fw_retyped(fw_with_unit_axes(*o, 1U << FW_FEATURE_AXIS), scores->dtype);
    return FW_OK;
}

fw_status fw_infer_attention(fw_inference *inference) {
    fw_type scores;
    fw_type o;
    fw_type lse;
    FW_TRY(infer_forward(inference, &scores, &o, &lse));
    FW_TRY(fw_infer_result(inference, o));
    return fw_infer_result(inference, lse);
}

static fw_status check_saved_results(const fw_inference *inference, const fw_type *o, const fw_type *lse) {
    static const char *const names[] = {"o", "lse", "dlse", "delta"};
    bool has_softmax = fw_inferred_attr(inference, "softmax")->as.flag;
    for (size_t i = 0; i < FW_COUNT(names); i++) {
        if (!has_softmax && is_given(inference, names[i])) return FW_REJECT("%s needs a softmax", names[i]);
        FW_TRY(fw_expect_floats(inference, names[i], FW_ATTENTION_RANK, FW_ATTENTION_RANK));
        FW_TRY(fw_expect_dims(inference, names[i], i ? lse : o));
    }
    if (!has_softmax) return FW_OK;
    if (!is_given(inference, "lse")) return FW_REJECT("operand lse is missing");
    if (is_given(inference, "o") == is_given(inference, "delta")) return FW_REJECT("it needs either o or delta");
    return is_given(inference, "dlse") && !is_given(inference, "o") ? FW_REJECT("dlse needs o") : FW_OK;
}

fw_status fw_infer_attention_backward(fw_inference *inference) {
    fw_type scores;
    fw_type o;
    fw_type lse;
    FW_TRY(infer_forward(inference, &scores, &o, &lse));
    fw_dtype type = fw_named_type(inference, "q")->dtype;
    if (fw_is_storage_type(type)) return FW_REJECT("it has no form for %s", fw_dtype_name(type));
    if (fw_named_type(inference, "do")->dtype != type)
        return FW_REJECT("q and do differ in type (%s and %s)", fw_dtype_name(type),
                         fw_dtype_name(fw_named_type(inference, "do")->dtype));
    FW_TRY(fw_expect_dims(inference, "do", &o));
    FW_TRY(check_saved_results(inference, &o, &lse));
    if (is_given(inference, "score") != is_given(inference, "score_gradient"))
        return FW_REJECT("score and score_gradient must be given together");
    FW_TRY(check_region(inference, "score_gradient", false, &scores));
    for (const char *const *name = (const char *const[]){"q", "k", "v", "bias", "sink", NULL}; *name; name++) {
        const fw_type *operand = fw_named_type(inference, *name);
        if (operand) FW_TRY(fw_infer_result(inference, fw_retyped(*operand, fw_real_type(operand->dtype))));
    }
    return FW_OK;
}
