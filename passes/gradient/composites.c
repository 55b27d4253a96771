/* Bodies, decompositions, and the composites that have a backward op, except attention. */
#include "ir/attention.h"
#include "passes/gradient/rule.h"

/* A fusion keeps its inner values to itself, so they are computed again. */
void fw_joint_body(fw_decomposition *work, fw_joint_query step) {
    fw_node start = fw_last_node(work->graph);
    fw_walk_back(step.tape, start, fw_inline_region(work->graph, work->node, "body", FW_NO_TENSORS), step.gradients);
}

/* A copy of the node in which the served operands are copies too, which the walk does not know to vary. Empty if no
 * other input varies. */
static fw_node without_served(fw_decomposition *work, fw_tape *tape, const char *const *served) {
    fw_graph *graph = work->graph;
    const fw_node_data *node = fw_node_at(graph, work->node);
    fw_tensor *inputs = FW_COPY(tape->scratch, fw_tensor, node->inputs.items, node->inputs.count);
    for (; *served; served++) {
        int position = fw_find_port(fw_op_info_of(node->op)->operands, *served);
        if (position >= 0 && fw_varies(tape, inputs[position])) inputs[position] = fw_cast(graph, inputs[position]);
    }
    const fw_tensors list = {inputs, node->inputs.count};
    FW_EACH (input, list)
        if (fw_varies(tape, *input))
            return fw_tensor_producer(graph, fw_copy_node(graph, graph, work->node, list).items[0]);
    return (fw_node){0};
}

void fw_through_decomposition(fw_decomposition *work, fw_joint_query step, const char *const *served) {
    fw_graph *graph = work->graph;
    fw_node node = served ? without_served(work, step.tape, served) : work->node;
    if (!node.id || graph->root->error) return;
    fw_node start = fw_last_node(graph);
    const fw_decomposition parts = fw_build_decomposition(graph, node, true);
    fw_tensor gradients[FW_MAX_COMPOSITE_RESULTS] = {0};
    size_t count = fw_node_results(graph, node).count;
    for (size_t i = 0; i < count; i++)
        gradients[i] = fw_reshaped(graph, step.gradients[i], type_of(work, parts.results[i]));
    bool hid_values = step.tape->hides_values;
    step.tape->hides_values |= fw_is_attention(fw_node_op(graph, node));
    fw_walk_back(step.tape, start, (fw_tensors){parts.results, count}, gradients);
    step.tape->hides_values = hid_values;
}

void fw_joint_composite(fw_decomposition *work, fw_joint_query step) { fw_through_decomposition(work, step, NULL); }

fw_tensor fw_partial_softmax(fw_decomposition *work, fw_partial_query at) {
    fw_op backward = is_op(work, FW_OP_SOFTMAX) ? FW_OP_SOFTMAX_BACKWARD : FW_OP_LOG_SOFTMAX_BACKWARD;
    return applied_alike(work, backward, FW_TENSORS(at.dy, fw_saved_result(work, "y")));
}

void fw_joint_rope(fw_decomposition *work, fw_joint_query step) {
    fw_op opposite = is_op(work, FW_OP_ROPE) ? FW_OP_ROPE_BACKWARD : FW_OP_ROPE;
    fw_tensors operands = FW_TENSORS(step.gradients[0], operand(work, "cos"), operand(work, "sin"));
    fw_add_term_to(step.tape, input_at(work, 0), applied_alike(work, opposite, operands));
    fw_through_decomposition(work, step, (const char *const[]){"x", "dy", NULL});
}

/* Norms */

static fw_op backward_norm_of(const fw_decomposition *work) {
    switch (fw_node_op(work->graph, work->node)) {
    case FW_OP_LAYER_NORM: return FW_OP_LAYER_NORM_BACKWARD;
    case FW_OP_RMS_NORM: return FW_OP_RMS_NORM_BACKWARD;
    case FW_OP_GROUP_NORM: return FW_OP_GROUP_NORM_BACKWARD;
    case FW_OP_INSTANCE_NORM: return FW_OP_INSTANCE_NORM_BACKWARD;
    default: return FW_OP_BATCH_NORM_BACKWARD;
    }
}

static fw_tensor given_inv_std(fw_decomposition *work) {
    if (operand(work, "inv_std").id) return operand(work, "inv_std");
    fw_tensor epsilon = fw_scalar_operand(work, "epsilon", fw_default_epsilon(work->graph, work->node));
    return applied(work, FW_OP_RSQRT, plus(work, operand(work, "variance"), epsilon));
}

/* The first `count` of dx, dscale and dbias. They keep their inferred types, which are the only ones cuDNN gives. */
static fw_tensors backward_norm(fw_decomposition *work, fw_tensor dy, size_t count) {
    fw_graph *graph = work->graph;
    bool trains = !is_op(work, FW_OP_BATCH_NORM_INFERENCE);
    fw_tensor operands[5] = {dy, operand(work, "x")};
    size_t given = 2;
    if (!is_op(work, FW_OP_RMS_NORM))
        operands[given++] = trains ? fw_saved_result(work, "mean") : operand(work, "mean");
    operands[given++] = trains ? fw_saved_result(work, "inv_std") : given_inv_std(work);
    operands[given++] = operand(work, "scale");
    fw_attrs attrs = trains ? fw_node_attrs(graph, work->node) : FW_ATTRS(fw_flag_attr("training", false));
    return fw_apply_many(graph, backward_norm_of(work), (fw_tensors){operands, given}, attrs, count);
}

static fw_tensor bias_gradient(fw_decomposition *work, fw_tensor dy) {
    if (!fw_norm_of(work->graph, work->node).by_channel) return dy;
    unsigned axes = ((1U << type_of(work, dy).rank) - 1) & ~(1U << FW_CHANNEL_AXIS);
    fw_tensor sums = working(work, fw_reduced(work->graph, FW_OP_REDUCE_SUM, dy, axes, true));
    return fw_reshaped(work->graph, sums, type_of(work, operand(work, "bias")));
}

static void through_backward_norm(fw_decomposition *work, fw_tape *tape, fw_tensor dy) {
    fw_graph *graph = work->graph;
    const fw_tensor operands[] = {operand(work, "x"), operand(work, "scale"), operand(work, "bias")};
    enum { X, SCALE, BIAS };
    size_t count = fw_varies(tape, operands[SCALE]) ? SCALE + 1 : X + 1;
    if (fw_varies(tape, operands[BIAS])) {
        /* The op's dbias has the dims and type of the scale. */
        if (operands[SCALE].id &&
            fw_types_equal(fw_type_of(graph, operands[SCALE]), fw_type_of(graph, operands[BIAS])) &&
            !fw_tensor_is_literal(graph, operands[SCALE], NULL))
            count = BIAS + 1;
        else
            fw_add_term_to(tape, operands[BIAS], bias_gradient(work, dy));
    }
    if (count == X + 1 && !fw_varies(tape, operands[X])) return;
    fw_tensors terms = backward_norm(work, dy, count);
    for (size_t i = 0; i < count; i++) fw_add_term_to(tape, operands[i], terms.items[i]);
}

/* The backward op carries y's gradient to x, the scale and the bias. The decomposition carries the rest. */
void fw_joint_norm(fw_decomposition *work, fw_joint_query step) {
    const fw_tensor of_y[FW_MAX_COMPOSITE_RESULTS] = {step.gradients[0]};
    if (of_y[0].id) {
        through_backward_norm(work, step.tape, of_y[0]);
        fw_through_decomposition(work, (fw_joint_query){step.tape, of_y},
                                 (const char *const[]){"x", "scale", "bias", NULL});
    }
    fw_tensor of_statistics[FW_MAX_COMPOSITE_RESULTS] = {0};
    bool has_any = false;
    for (size_t i = 1; i < fw_node_results(work->graph, work->node).count; i++) {
        of_statistics[i] = step.gradients[i];
        has_any |= of_statistics[i].id != 0;
    }
    if (has_any) fw_through_decomposition(work, (fw_joint_query){step.tape, of_statistics}, NULL);
}
