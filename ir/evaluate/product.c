/* What the products' evaluators share. */
#include "ir/product.h"
#include "base/integer.h"
#include "ir/evaluate/primitives.h"
#include "ir/evaluate/schedule.h"
#include "ir/infer.h"

fw_array fw_product_operand(const fw_evaluation *evaluation, size_t position) {
    fw_dtype compute = fw_compute_type(evaluation->graph, evaluation->node);
    fw_array exact = fw_array_as(evaluation->scratch, fw_operand(evaluation, position), compute);
    if (!evaluation->variation || compute != FW_F32 || !fw_allows_tf32(evaluation->graph, evaluation->node))
        return exact;
    fw_array varied = exact;
    fw_array_allocate(evaluation->scratch, &varied);
    for (int64_t i = 0; i < exact.count; i++)
        varied.values[i].real = fw_vary_tf32(evaluation->variation, exact.values[i].real);
    return varied;
}

const int64_t *fw_group_boundaries(fw_arena *arena, const fw_array *offsets, int64_t rows) {
    int64_t *boundaries = FW_NEW(arena, int64_t, offsets->count);
    int64_t previous = 0;
    for (int64_t i = 0; i < offsets->count; i++)
        previous = boundaries[i] = fw_greater(previous, fw_lesser(offsets->values[i].integer, rows));
    return boundaries;
}

static int64_t share_of(int64_t total, int64_t parts) { return fw_divide_up(total, fw_greater(parts, 1)); }

int64_t fw_task_depth(const fw_schedule *schedule, const fw_scheduled_node *task) {
    const fw_array *first = &schedule->shapes.items[task->operands[0]];
    const fw_array *second = &schedule->shapes.items[task->operands[1]];
    const fw_array *result = &schedule->shapes.items[task->results[0]];
    if (task->op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT) return share_of(first->count, first->dims[FW_CHANNEL_AXIS]);
    if (fw_is_convolution(task->op)) return share_of(second->count, result->dims[FW_CHANNEL_AXIS]);
    return share_of(first->dims[first->rank - 1], fw_groups_depth(task->graph, task->node) ? result->dims[0] : 1);
}
