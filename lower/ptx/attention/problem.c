#include "lower/ptx/attention/problem.h"

#include "lower/ptx/expression/space.h"
#include "lower/ptx/matmul/groups.h"
#include "passes/attention/scores.h"

enum { MOST_FEATURES = 256 };

/* The tensors that are added to the duplicate of the body. */
typedef struct {
    fw_tensor products, scores, mask, kept, dropout_factor;
} additions;

fw_expressions *fw_set_over(fw_task *task, fw_graph *graph, const fw_type *type, fw_subscript *index) {
    fw_expressions *set = fw_expressions_new(task->arena, task->sizes, graph);
    *index = (fw_subscript){{0}};
    for (int axis = 0; axis < type->rank; axis++) index->at[axis] = fw_add_axis(set, type->dims[axis]);
    return set;
}

static fw_status check_operands(const fw_task *task) {
    const fw_graph *body = task->body;
    fw_dtype type = fw_tensor_type(body, fw_named_operand(body, task->chief, "q"));
    if (type != FW_F32 && fw_dtype_bits(type) != 16 && type != FW_F8E4M3 && type != FW_F8E5M2)
        return FW_FAIL(FW_UNSUPPORTED, "the attention kernel does not take %s", fw_dtype_name(type));
    if (fw_working_type(body, task->chief) == FW_F64)
        return FW_FAIL(FW_UNSUPPORTED, "the attention kernel does not compute in f64");
    for (const char *const *name = (const char *const[]){"q", "v", NULL}; *name; name++) {
        fw_dim features = fw_type_of(body, fw_named_operand(body, task->chief, *name))->dims[FW_FEATURE_AXIS];
        if (fw_size_least(body->sizes, features) < 1 || fw_size_most(body->sizes, features) > MOST_FEATURES)
            return FW_FAIL(FW_UNSUPPORTED, "the attention kernel takes head sizes from 1 to %d", MOST_FEATURES);
    }
    return FW_OK;
}

/* A product, so that the emitter refuses to read it at any other place than where it is anchored. */
static fw_tensor stand_in_for_products(const fw_score_space *space) {
    fw_graph *graph = space->work->graph;
    fw_tensor zero = fw_converted(graph, fw_real(graph, 0), FW_F32);
    fw_tensor rows = fw_broadcasted(graph, zero, fw_with_unit_axes(space->type, 1U << FW_KEY_AXIS));
    return fw_matmul(graph, rows, fw_broadcasted(graph, zero, fw_with_unit_axes(space->type, 1U << FW_ROW_AXIS)));
}

static additions add_arithmetic(fw_attention *a) {
    fw_decomposition work = {a->graph, a->node, FW_F32};
    fw_insert_before(a->graph, a->node);
    const fw_score_space space = fw_score_space_of(&work);
    additions added = {stand_in_for_products(&space)};
    added.scores = fw_modified_scores(&space, fw_biased_scores(&space, added.products));
    added.mask = fw_unmasked_keys(&space);
    added.kept = fw_kept_weights(&space);
    added.dropout_factor = fw_dropout_factor(&space);
    a->scores = space.type;
    return added;
}

/* Of a tensor that broadcasts to the scores. NULL for an absent one. */
static fw_expr *root_at(fw_expressions *set, fw_tensor tensor, const fw_subscript *index, int rank, fw_dtype type) {
    if (!tensor.id) return NULL;
    const fw_subscript own = fw_broadcast_index(fw_type_of(set->body, tensor), index, rank);
    fw_expr *root = fw_cast_expr(set, fw_element(set, tensor, &own), type);
    root->is_certain = true;
    return root;
}

static bool is_row_factor(const fw_expr *expr) {
    const double least = 1e-30;
    if (expr->kind == FW_EXPR_CONSTANT) return expr->constant.real > least && expr->constant.real < 1 / least;
    return !expr->anchors && !fw_has_axis(expr->axes, FW_KEY_AXIS);
}

/* A last factor costs nothing in the exponent, where the scores are multiplied anyway. */
static void peel_factor(fw_attention *a) {
    fw_expr *root = a->score;
    if (a->is_exact || !a->has_softmax || root->kind != FW_EXPR_POINTWISE ||
        fw_node_op(a->graph, root->node) != FW_OP_MUL)
        return;
    for (int i = 0; i < 2 && !a->factor; i++) {
        if (!is_row_factor(root->operands[i])) continue;
        a->factor = root->operands[i];
        a->score = root->operands[1 - i];
    }
}

static void read_scores(fw_task *task, fw_attention *a, const additions *added) {
    fw_subscript index;
    fw_expressions *set = a->scoring = fw_set_over(task, a->graph, &a->scores, &index);
    a->product = fw_add_anchor(set, added->products, &index, FW_F32, NULL)->result;
    a->score = root_at(set, added->scores, &index, FW_ATTENTION_RANK, FW_F32);
    a->kept = root_at(set, added->kept, &index, FW_ATTENTION_RANK, FW_BOOL);
    /* The rounding of the weights hides what approximate functions do to the scores. */
    a->score->leeway = a->weights.type == FW_F16 ? FW_FEW_UNITS : FW_HALF_BITS;
    fw_finish_expressions(set, NULL, a->is_exact);
    peel_factor(a);

    set = a->masking = fw_set_over(task, a->graph, &a->scores, &index);
    a->mask = root_at(set, added->mask, &index, FW_ATTENTION_RANK, FW_BOOL);
    fw_finish_expressions(set, NULL, true);
}

static void read_lookups(fw_task *task, fw_attention *a, const additions *added) {
    fw_subscript index;
    fw_expressions *set = a->lookups = fw_set_over(task, a->graph, &a->scores, &index);
    for (int side = 0; side < 2; side++) {
        fw_tensor lengths = fw_named_operand(a->graph, a->node, side ? "kv_lengths" : "q_lengths");
        a->lengths[side] = root_at(set, lengths, &index, 1, FW_I64);
        a->offsets[side] = fw_named_operand(task->body, task->chief, side ? "kv_offsets" : "q_offsets");
    }
    a->sink = root_at(set, fw_named_operand(a->graph, a->node, "sink"), &index, FW_ATTENTION_RANK, FW_F32);
    a->dropout_factor = root_at(set, added->dropout_factor, &index, FW_ATTENTION_RANK, FW_F32);
    fw_finish_expressions(set, NULL, true);
}

fw_status fw_read_attention(fw_task *task, fw_attention *out) {
    FW_TRY(check_operands(task));
    fw_attention *a = out;
    *a = (fw_attention){fw_graph_duplicate(task->arena, task->body)};
    FW_EACH_NODE (node, a->graph)
        if (fw_node_op(a->graph, node) == FW_OP_ATTENTION) a->node = node;
    const additions added = add_arithmetic(a);
    if (a->graph->error) return FW_FAIL(FW_UNSUPPORTED, "%s", fw_status_message(a->graph->error));
    task->sizes = fw_sizes_extend(task->arena, a->graph->sizes); /* which the additions have added to */

    const fw_type *q = fw_type_of(a->graph, fw_named_operand(a->graph, a->node, "q"));
    a->o = *fw_type_of(a->graph, fw_node_result(a->graph, a->node, 0));
    a->features = q->dims[FW_FEATURE_AXIS];
    a->band = fw_band_of(a->graph, a->node);
    a->has_softmax = fw_node_attr(a->graph, a->node, "softmax").as.flag;
    a->is_exact = task->is_strict || q->dtype == FW_F32;
    a->weights = fw_weight_format_of(a->graph, a->node);
    a->engine = fw_mma_engine_for(task->target, q->dtype, false);
    read_scores(task, a, &added);
    read_lookups(task, a, &added);
    for (int side = 0; side < 2; side++)
        if (a->offsets[side].id) FW_TRY(fw_check_offsets(task, a->offsets[side]));
    for (fw_expressions *const *set = (fw_expressions *[]){a->scoring, a->masking, a->lookups, NULL}; *set; set++) {
        fw_forbid_overwritten_loads(*set);
        FW_TRY(fw_refusal_of(*set));
    }
    return fw_find_attention_outputs(task, a);
}
