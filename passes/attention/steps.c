/* The steps between the first product and the softmax, and what each does to the scores. */
#include "passes/attention/written.h"

#include <math.h>

enum { MOST_STEPS = 32, MOST_NODES_SEARCHED = 256 };

/* A score this low has no weight beside any that a model means. Masks are often filled with -1e4. */
static const double hiding_score = -8192;

typedef FW_VEC(fw_node) node_list;

static bool works_on_each_score(fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    return fw_op_has(op, FW_POINTWISE) || op == FW_OP_CLAMP || fw_keeps_rows(graph, node);
}

/* Lists, producers first, the nodes behind a tensor that work on as many elements one by one, and the products there.
 */
static void search(fw_arena *arena, fw_graph *graph, fw_tensor tensor, int *budget, node_list *found) {
    fw_node node = fw_tensor_producer(graph, tensor);
    bool is_product = fw_node_op(graph, node) == FW_OP_MATMUL;
    if (!is_product && !works_on_each_score(graph, node)) return;
    FW_EACH (known, *found)
        if (known->id == node.id) return;
    if (--*budget < 0) return;
    fw_tensors inputs = is_product ? FW_NO_TENSORS : fw_node_inputs(graph, node);
    FW_EACH (input, inputs)
        if (input->id && fw_element_count(graph, *input) == fw_element_count(graph, tensor))
            search(arena, graph, *input, budget, found);
    FW_PUSH(arena, *found, node);
}

static node_list nodes_behind(fw_arena *arena, fw_graph *graph, fw_tensor scores) {
    node_list found = {0};
    search(arena, graph, scores, &(int){MOST_NODES_SEARCHED}, &found);
    return found;
}

fw_nodes fw_products_behind(fw_arena *arena, fw_graph *graph, fw_tensor scores) {
    node_list found = nodes_behind(arena, graph, scores);
    size_t count = 0;
    FW_EACH (node, found)
        if (fw_node_op(graph, *node) == FW_OP_MATMUL) found.items[count++] = *node;
    return (fw_nodes){found.items, count};
}

static bool holds_scores(const fw_written_attention *written, fw_tensor tensor) {
    fw_node producer = fw_tensor_producer(written->graph, tensor);
    FW_EACH (step, written->steps)
        if (step->node.id == producer.id) return true;
    return producer.id == written->first.id;
}

/* Whether it has infinities, and f32 holds its values. A literal takes the type of the scores. */
static bool is_plain_float(const fw_graph *graph, fw_tensor tensor) {
    fw_dtype type = fw_tensor_type(graph, tensor);
    return type == FW_F32 || type == FW_F16 || type == FW_BF16 ||
           (type == FW_F64 && fw_tensor_is_literal(graph, tensor, NULL));
}

/* For a node that reads the scores once, at `position`. */
static fw_score_step step_of(fw_graph *graph, fw_node node, size_t position) {
    fw_op op = fw_node_op(graph, node);
    fw_score_step step = {node, FW_STEP_OTHER, fw_node_input(graph, node, position)};
    if (!is_plain_float(graph, step.from) || !is_plain_float(graph, fw_only_result(graph, node)))
        return (fw_score_step){node};
    if (position < 2) step.side = fw_node_input(graph, node, 1 - position);
    bool multiplies = op == FW_OP_MUL || (op == FW_OP_DIV && !position);
    if (fw_keeps_rows(graph, node))
        step.kind = FW_STEP_MOVE;
    else if (fw_scales_operand(graph, node, position, &step.factor))
        step.kind = FW_STEP_SCALE;
    else if (multiplies && fw_element_count(graph, step.side) == 1 && is_plain_float(graph, step.side))
        step.kind = FW_STEP_RESCALE;
    else if (op == FW_OP_ADD && is_plain_float(graph, step.side))
        step.kind = FW_STEP_BIAS;
    return step;
}

bool fw_find_steps(fw_written_attention *written) {
    fw_graph *graph = written->graph;
    node_list behind = nodes_behind(written->arena, graph, written->scores);
    FW_EACH (node, behind) {
        fw_tensors inputs = fw_node_op(graph, *node) == FW_OP_MATMUL ? FW_NO_TENSORS : fw_node_inputs(graph, *node);
        size_t count = 0, position = 0;
        for (size_t i = 0; i < inputs.count; i++) {
            if (!holds_scores(written, inputs.items[i])) continue;
            count++;
            position = i;
        }
        if (count)
            FW_PUSH(written->arena, written->steps,
                    count == 1 ? step_of(graph, *node, position) : (fw_score_step){*node});
    }
    return written->steps.count <= MOST_STEPS;
}

/* Masks */

/* Whether the step leaves the scores alone under a condition, and otherwise sets them to `fill` or moves them by it. */
static bool match_mask(const fw_written_attention *written, const fw_score_step *step, fw_key_condition *seen,
                       double *fill) {
    const fw_graph *graph = written->graph;
    fw_op op = fw_node_op(graph, step->node);
    *seen = (fw_key_condition){.shape = *fw_type_of(graph, fw_only_result(graph, step->node))};
    if (op == FW_OP_SELECT) {
        seen->tensor = fw_first_input(graph, step->node);
        seen->is_negated = fw_node_input(graph, step->node, 2).id == step->from.id;
        if (seen->tensor.id == step->from.id ||
            !fw_is_constant(graph, fw_node_input(graph, step->node, seen->is_negated ? 1 : 2), fill))
            return false;
    } else {
        if (op != (written->has_softmax ? FW_OP_ADD : FW_OP_MUL)) return false;
        fw_choice choice = {step->side, 1, 0};
        if (fw_tensor_type(graph, step->side) != FW_BOOL && !fw_is_choice(graph, step->side, &choice)) return false;
        double neutral = op == FW_OP_MUL;
        seen->tensor = choice.condition;
        seen->is_negated = choice.if_true != neutral;
        if (seen->is_negated && choice.if_false != neutral) return false;
        *fill = seen->is_negated ? choice.if_true : choice.if_false;
    }
    *fill = fw_convert((fw_scalar){.real = *fill}, FW_F64, seen->shape.dtype).real;
    return true;
}

/* Goes back from the last step for as long as a hidden score would stay hidden. */
static void take_masks(fw_written_attention *written, double highest_fill) {
    double gain = 1;
    for (size_t i = written->steps.count; i-- > 0;) {
        fw_score_step *step = &written->steps.items[i];
        if (!step->from.id) break;
        fw_key_condition seen;
        double fill = 0;
        if (match_mask(written, step, &seen, &fill) &&
            (written->has_softmax ? fill * gain <= highest_fill : fill == 0)) {
            step->kind = FW_STEP_MASK;
            fw_add_condition(written, seen);
        } else if (step->kind == FW_STEP_SCALE) {
            gain *= step->factor;
        } else if (step->kind != FW_STEP_MOVE && (step->kind != FW_STEP_BIAS || !written->has_softmax)) {
            break;
        }
    }
    fw_find_band(written);
}

static bool every_row_sees_a_key(const fw_written_attention *written) {
    const fw_dim *dims = written->frame.dims;
    bool sees_first_key = !written->band.ends_together && !written->band.limits_before;
    return !written->conditions.count &&
           (sees_first_key || fw_always_at_least(written->graph, dims[FW_KEY_AXIS], dims[FW_ROW_AXIS]));
}

/* The last step that does more than scale and mask the scores; NULL if there is none. */
static const fw_score_step *last_change(const fw_written_attention *written) {
    for (size_t i = written->steps.count; i-- > 0;) {
        fw_step_kind kind = written->steps.items[i].kind;
        if (kind != FW_STEP_MOVE && kind != FW_STEP_SCALE && kind != FW_STEP_MASK) return &written->steps.items[i];
    }
    return NULL;
}

static bool is_capped(const fw_written_attention *written) {
    const fw_score_step *last = last_change(written);
    return last && fw_node_op(written->graph, last->node) == FW_OP_TANH;
}

/* A finite fill hides a key only beside a far higher score. So every row must see one that nothing else has lowered. */
void fw_find_masks(fw_written_attention *written) {
    fw_written_attention bold = *written;
    bold.steps.items = FW_COPY(written->arena, fw_score_step, written->steps.items, written->steps.count);
    bold.steps.capacity = bold.steps.count;
    take_masks(&bold, hiding_score);
    if (every_row_sees_a_key(&bold) && (!last_change(&bold) || is_capped(&bold)))
        *written = bold;
    else
        take_masks(written, -INFINITY);
}

bool fw_has_weight_in_every_row(const fw_written_attention *written) {
    if (!is_capped(written) || !every_row_sees_a_key(written)) return false;
    double bound = 1;
    for (const fw_score_step *step = last_change(written); step <= &FW_LAST(written->steps); step++) {
        if (step->kind == FW_STEP_SCALE) bound *= step->factor;
        if (bound > -hiding_score) return false; /* it might overflow */
    }
    return true;
}
