/* Finds the softmax that makes a product's weights: the op, or exp(s - max(s)) divided by its sum before or after. */
#include "passes/attention/written.h"

static void take(fw_written_attention *written, fw_node node) { FW_PUSH(written->arena, written->softmax, node); }

static fw_tensor before_moves(fw_written_attention *written, fw_tensor tensor) {
    fw_graph *graph = written->graph;
    for (fw_node node; fw_keeps_rows(graph, node = fw_tensor_producer(graph, tensor));) {
        take(written, node);
        tensor = fw_first_input(graph, node);
    }
    return tensor;
}

static bool has_one_for_each_row(const fw_graph *graph, fw_tensor statistic, fw_tensor rows) {
    for (int place = 1; place <= FW_MAX_RANK; place++) {
        fw_dim wanted = place == 1 ? 1 : fw_dim_from_end(fw_type_of(graph, rows), place);
        if (fw_dim_from_end(fw_type_of(graph, statistic), place) != wanted) return false;
    }
    return true;
}

/* The x of 1 / x; empty for any other node. */
static fw_tensor inverted_by(const fw_graph *graph, fw_node node) {
    double numerator = 0;
    fw_op op = fw_node_op(graph, node);
    if (op == FW_OP_RECIPROCAL) return fw_first_input(graph, node);
    bool inverts = op == FW_OP_DIV && fw_is_constant(graph, fw_first_input(graph, node), &numerator) && numerator == 1;
    return inverts ? fw_node_input(graph, node, 1) : FW_NO_TENSOR;
}

/* If `statistic` gives each row of `rows` a reduction along a last axis, or its inverse, returns what is reduced. */
static fw_tensor reduced_for(fw_written_attention *written, fw_tensor statistic, fw_tensor rows, fw_op reduction,
                             bool is_inverse) {
    fw_graph *graph = written->graph;
    for (bool is_lined_up = false;;) {
        fw_node node = fw_tensor_producer(graph, statistic);
        fw_op op = fw_node_op(graph, node);
        fw_tensor inverted = inverted_by(graph, node);
        fw_tensor operand = inverted.id ? inverted : fw_first_input(graph, node);
        if (!inverted.id && op != reduction && op != FW_OP_CAST && op != FW_OP_RESHAPE && op != FW_OP_BROADCAST)
            return FW_NO_TENSOR;
        take(written, node);
        is_lined_up |= has_one_for_each_row(graph, statistic, rows);
        if (op == reduction) {
            int rank = fw_type_of(graph, operand)->rank;
            bool is_along_rows = rank && fw_axes_mask(graph, node) == 1U << (rank - 1);
            return is_lined_up && is_along_rows && !is_inverse ? before_moves(written, operand) : FW_NO_TENSOR;
        }
        bool repeats = fw_element_count(graph, operand) != fw_element_count(graph, statistic);
        if (is_lined_up ? repeats : op == FW_OP_RESHAPE) return FW_NO_TENSOR;
        is_inverse ^= inverted.id != 0;
        statistic = operand;
    }
}

/* exp(s - max(s)) */
static bool match_exponentials(fw_written_attention *written, fw_tensor exponentials) {
    fw_graph *graph = written->graph;
    fw_node exponential = fw_produced_by(graph, exponentials, FW_OP_EXP);
    if (!exponential.id) return false;
    fw_node shift = fw_produced_by(graph, before_moves(written, fw_first_input(graph, exponential)), FW_OP_SUB);
    if (!shift.id) return false;
    take(written, exponential);
    take(written, shift);
    fw_tensor scores = fw_first_input(graph, shift);
    fw_tensor reduced = reduced_for(written, fw_node_input(graph, shift, 1), scores, FW_OP_REDUCE_MAX, false);
    written->scores = scores;
    return reduced.id == before_moves(written, scores).id;
}

/* If the node divides its operand at `position` by the sums of some rows, returns those rows. */
static fw_tensor summed_for(fw_written_attention *written, fw_node node, size_t position) {
    fw_graph *graph = written->graph;
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_MUL && (op != FW_OP_DIV || position)) return FW_NO_TENSOR;
    fw_tensor rows = fw_node_input(graph, node, position);
    if (fw_element_count(graph, rows) != fw_element_count(graph, fw_only_result(graph, node))) return FW_NO_TENSOR;
    take(written, node);
    return reduced_for(written, fw_node_input(graph, node, 1 - position), rows, FW_OP_REDUCE_SUM, op == FW_OP_MUL);
}

static bool match_op(fw_written_attention *written, fw_tensor weights) {
    fw_graph *graph = written->graph;
    fw_node node = fw_produced_by(graph, weights, FW_OP_SOFTMAX);
    if (!node.id) return false;
    take(written, node);
    written->scores = fw_first_input(graph, node);
    written->has_other_axis = fw_node_attr(graph, node, "axis").as.integer != fw_type_of(graph, weights)->rank - 1;
    return true;
}

static bool match_early_division(fw_written_attention *written, fw_tensor weights) {
    fw_node node = fw_tensor_producer(written->graph, weights);
    size_t taken = written->softmax.count;
    for (size_t position = 0; position < 2; position++) {
        fw_tensor summed = summed_for(written, node, position);
        if (summed.id && summed.id == before_moves(written, fw_node_input(written->graph, node, position)).id)
            return match_exponentials(written, summed);
        written->softmax.count = taken;
    }
    return false;
}

static bool match_late_division(fw_written_attention *written, fw_tensor weights) {
    fw_graph *graph = written->graph;
    take(written, written->second);
    for (fw_tensor sums = written->result; fw_is_used_once(graph, sums);) {
        fw_node user = fw_tensor_users(graph, sums).items[0];
        if (!fw_keeps_rows(graph, user)) {
            written->result = fw_only_result(graph, user);
            return summed_for(written, user, fw_first_input(graph, user).id != sums.id).id == weights.id &&
                   match_exponentials(written, weights);
        }
        take(written, user);
        sums = fw_only_result(graph, user);
    }
    return false;
}

void fw_find_softmax(fw_written_attention *written) {
    static bool (*const forms[])(fw_written_attention *, fw_tensor) = {match_op, match_early_division,
                                                                       match_late_division};
    written->scores = fw_first_input(written->graph, written->second);
    written->result = fw_only_result(written->graph, written->second);
    for (size_t i = 0; i < FW_COUNT(forms) && !written->has_softmax; i++) {
        fw_written_attention attempt = *written;
        attempt.has_softmax = forms[i](&attempt, before_moves(&attempt, attempt.scores));
        if (attempt.has_softmax) *written = attempt;
    }
}
