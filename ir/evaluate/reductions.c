/* Reductions over axes, over segments, and running along an axis. */
#include "base/integer.h"
#include "ir/evaluate/primitives.h"

void fw_evaluate_reduction(fw_evaluation *evaluation) {
    fw_op op = fw_node_op(evaluation->graph, evaluation->node);
    fw_accumulator empty = fw_start_accumulating(evaluation, op);
    fw_array x = fw_array_as(evaluation->scratch, fw_operand(evaluation, 0), empty.compute);
    fw_groups groups = fw_group_elements(evaluation->scratch, &x, fw_axes_mask(evaluation->graph, evaluation->node));
    bool gives_position = op == FW_OP_ARGMAX || op == FW_OP_ARGMIN;
    fw_array *y = fw_result(evaluation, 0);
    y->type = gives_position ? FW_I64 : empty.compute;
    for (int64_t group = 0; group < groups.count; group++) {
        fw_accumulator accumulator = empty;
        for (int64_t i = 0; i < groups.length; i++)
            fw_add_term(&accumulator, x.values[groups.starts[group] + groups.members[i]]);
        y->values[group] = gives_position ? (fw_scalar){.integer = accumulator.position}
                                          : fw_accumulated(&accumulator, evaluation->variation);
    }
}

void fw_link_reduction(fw_evaluation *evaluation) {
    unsigned reduced = fw_axes_mask(evaluation->graph, evaluation->node);
    fw_array *x = &evaluation->operands[0];
    fw_array *y = fw_result(evaluation, 0);
    int kept = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (!(reduced >> axis & 1)) x->links[axis] = y->links[y->rank == x->rank ? axis : kept++] = axis + 1;
}

static fw_op reduction_of_mode(const fw_evaluation *evaluation) {
    if (fw_chose(evaluation, "mode", "mean")) return FW_OP_REDUCE_MEAN;
    if (fw_chose(evaluation, "mode", "prod")) return FW_OP_REDUCE_PROD;
    if (fw_chose(evaluation, "mode", "min")) return FW_OP_REDUCE_MIN;
    return fw_chose(evaluation, "mode", "max") ? FW_OP_REDUCE_MAX : FW_OP_REDUCE_SUM;
}

void fw_evaluate_segment_reduce(fw_evaluation *evaluation) {
    fw_accumulator empty = fw_start_accumulating(evaluation, reduction_of_mode(evaluation));
    fw_array x = fw_array_as(evaluation->scratch, fw_operand(evaluation, 0), empty.compute);
    const fw_scalar *offsets = fw_operand(evaluation, 1)->values;
    fw_array *y = fw_result(evaluation, 0);
    y->type = empty.compute;
    int64_t columns = y->count / y->dims[0];
    FW_EACH_INDEX (at, y) {
        int64_t segment = fw_position(y, 0, at.index[0]);
        int64_t end = fw_lesser(offsets[segment + 1].integer, x.dims[0]);
        fw_accumulator accumulator = empty;
        for (int64_t row = fw_greater(offsets[segment].integer, 0); row < end; row++)
            fw_add_term(&accumulator, x.values[row * columns + at.offset % columns]);
        if (accumulator.count) y->values[at.offset] = fw_accumulated(&accumulator, evaluation->variation);
    }
}

void fw_link_segments(fw_evaluation *evaluation) {
    fw_array *x = &evaluation->operands[0];
    fw_link_source(evaluation);
    for (int axis = 1; axis < x->rank; axis++) x->links[axis] = axis + 1;
}

void fw_evaluate_scan(fw_evaluation *evaluation) {
    fw_accumulator empty = fw_start_accumulating(evaluation, reduction_of_mode(evaluation));
    fw_array x = fw_array_as(evaluation->scratch, fw_operand(evaluation, 0), empty.compute);
    fw_groups lines = fw_group_elements(evaluation->scratch, &x, 1U << fw_int_value(evaluation, "axis"));
    bool is_exclusive = fw_flag_value(evaluation, "exclusive");
    bool is_reversed = fw_flag_value(evaluation, "reverse");
    fw_array *y = fw_result(evaluation, 0);
    y->type = empty.compute;
    for (int64_t line = 0; line < lines.count; line++) {
        fw_accumulator accumulator = empty;
        for (int64_t i = 0; i < lines.length; i++) {
            int64_t offset = lines.starts[line] + lines.members[is_reversed ? lines.length - 1 - i : i];
            if (!is_exclusive) fw_add_term(&accumulator, x.values[offset]);
            y->values[offset] = fw_accumulated(&accumulator, evaluation->variation);
            if (is_exclusive) fw_add_term(&accumulator, x.values[offset]);
        }
    }
}
