/* Works back from parts of the outputs to the part of each tensor that they need. A part is a set of positions along
 * each axis, so the needs of several readers merge into one part and each node is evaluated once. */
#include "ir/evaluate/attention.h"
#include "ir/evaluate/primitives.h"
#include "ir/evaluate/schedule.h"
#include "ir/product.h"

/* Nanoseconds, roughly. */
static const double element_cost = 8, multiply_add_cost = 0.7, convolved_term_cost = 2;

static int linked_axis(const fw_array *array, int link) {
    for (int axis = 0; axis < array->rank; axis++)
        if (array->links[axis] == link) return axis;
    return -1;
}

static void narrow_linked(fw_array *arrays, size_t count, int link, const fw_array *line) {
    for (size_t i = 0; i < count; i++) {
        int axis = linked_axis(&arrays[i], link);
        if (axis >= 0 && arrays[i].whole_dims[axis] == line->whole_dims[0])
            fw_select_positions(&arrays[i], axis, line->positions[0], line->dims[0]);
    }
}

/* Narrows the axes that share a link to the positions that any result is needed at. */
static void follow_link(fw_arena *arena, const fw_demand *demand, const fw_scheduled_node *task,
                        fw_evaluation *evaluation, int link) {
    fw_array line = {0};
    for (size_t i = 0; i < task->result_count; i++) {
        const fw_array *part = &demand->parts[task->results[i]];
        int axis = linked_axis(&evaluation->results[i], link);
        if (axis < 0) return;
        if (!part->type) continue;
        if (!line.type) {
            line = fw_array_shape(FW_I64, 1, &part->whole_dims[axis]);
            fw_select_positions(&line, 0, part->positions[axis], part->dims[axis]);
        }
        if (part->whole_dims[axis] != line.whole_dims[0]) return;
        fw_add_positions(arena, &line, 0, part, axis);
    }
    narrow_linked(evaluation->results, task->result_count, link, &line);
    narrow_linked(evaluation->operands, task->operand_count, link, &line);
}

static fw_array *shapes_at(fw_arena *arena, const fw_schedule *schedule, const size_t *places, size_t count) {
    fw_array *shapes = FW_NEW(arena, fw_array, count);
    for (size_t i = 0; i < count; i++) shapes[i] = schedule->shapes.items[places[i]];
    return shapes;
}

fw_evaluation fw_task_on_shapes(fw_arena *scratch, const fw_schedule *schedule, const fw_scheduled_node *task) {
    return (fw_evaluation){
        .scratch = scratch,
        .graph = task->graph,
        .node = task->node,
        .sizes = schedule->sizes,
        .operands = shapes_at(scratch, schedule, task->operands, task->operand_count),
        .operand_count = task->operand_count,
        .results = shapes_at(scratch, schedule, task->results, task->result_count),
        .result_count = task->result_count,
    };
}

fw_evaluation fw_task_on_parts(fw_arena *scratch, const fw_demand *demand, const fw_scheduled_node *task) {
    fw_evaluation evaluation = fw_task_on_shapes(scratch, demand->schedule, task);
    if (fw_op_has(task->op, FW_VIEW)) {
        evaluation.results[0] = demand->parts[task->results[0]];
        return evaluation;
    }
    if (task->op == FW_OP_ATTENTION_BACKWARD) {
        fw_array *wanted = FW_NEW(scratch, fw_array, task->result_count);
        for (size_t i = 0; i < task->result_count; i++) wanted[i] = demand->parts[task->results[i]];
        fw_narrow_attention_backward(&evaluation, wanted);
        return evaluation;
    }
    fw_evaluator_of(task->op).link_axes(&evaluation);
    for (int link = 1; link <= FW_MAX_RANK; link++) follow_link(scratch, demand, task, &evaluation, link);
    if (fw_is_convolution(task->op)) fw_narrow_convolution_operands(&evaluation);
    return evaluation;
}

static void need(fw_arena *arena, fw_array *part, const fw_array *more) {
    if (!more->type || !more->count) return;
    if (part->type) {
        for (int axis = 0; axis < part->rank; axis++) fw_add_positions(arena, part, axis, more, axis);
        return;
    }
    *part = *more;
    for (int axis = 0; axis < part->rank; axis++)
        if (more->positions[axis])
            part->positions[axis] = FW_COPY(arena, int64_t, more->positions[axis], more->dims[axis]);
}

/* Each score takes two dot products, and about as long again as ten elements of a pointwise op. Every row is scored
 * against as many keys as the longest sequence may have. */
static double attention_cost(const fw_evaluation *evaluation) {
    const int64_t *q = evaluation->operands[0].dims;
    const int64_t *v = evaluation->operands[2].dims;
    double scores = (double)q[0] * (double)q[1] * (double)q[2] * (double)fw_scores_shape(evaluation).dims[3];
    return scores * (multiply_add_cost * (double)(q[3] + v[3]) + 10 * element_cost);
}

/* Five products, and twice the rest. */
static double attention_backward_cost(const fw_evaluation *evaluation) {
    double features = 3 * (double)evaluation->operands[0].dims[3] + 2 * (double)evaluation->operands[2].dims[3];
    return fw_count_revisited_scores(evaluation) * (multiply_add_cost * features + 20 * element_cost);
}

static double cost_of(const fw_schedule *schedule, const fw_scheduled_node *task, const fw_evaluation *evaluation) {
    fw_op op = task->op;
    double elements = 0;
    for (size_t i = 0; i < evaluation->operand_count; i++) elements += (double)evaluation->operands[i].count;
    for (size_t i = 0; i < evaluation->result_count; i++) elements += (double)evaluation->results[i].count;
    if (op == FW_OP_ATTENTION) return element_cost * elements + attention_cost(evaluation);
    if (op == FW_OP_ATTENTION_BACKWARD) return element_cost * elements + attention_backward_cost(evaluation);
    if (!fw_op_has(op, FW_PRODUCT)) return element_cost * elements;
    double terms = (double)evaluation->results[0].count * (double)fw_task_depth(schedule, task);
    return element_cost * elements + (fw_is_convolution(op) ? convolved_term_cost : multiply_add_cost) * terms;
}

static void need_operands(fw_arena *arena, fw_demand *demand, const fw_scheduled_node *task) {
    fw_arena *scratch = fw_arena_new(arena);
    fw_evaluation evaluation = fw_task_on_parts(scratch, demand, task);
    if (fw_op_has(task->op, FW_VIEW)) fw_narrow_view_operands(&evaluation);
    for (size_t i = 0; i < task->result_count; i++)
        need(arena, &demand->parts[task->results[i]], &evaluation.results[i]);
    for (size_t i = 0; i < task->operand_count; i++)
        need(arena, &demand->parts[task->operands[i]], &evaluation.operands[i]);
    demand->cost += cost_of(demand->schedule, task, &evaluation);
    fw_arena_free(scratch);
}

bool fw_task_is_needed(const fw_demand *demand, const fw_scheduled_node *task) {
    for (size_t i = 0; i < task->result_count; i++)
        if (demand->parts[task->results[i]].type) return true;
    return false;
}

fw_demand fw_find_demand(fw_arena *arena, const fw_schedule *schedule, const fw_array *wanted) {
    size_t output_count = schedule->outputs.count;
    fw_demand demand = {
        .schedule = schedule,
        .wanted = wanted ? FW_COPY(arena, fw_array, wanted, output_count)
                         : shapes_at(arena, schedule, schedule->outputs.items, output_count),
        .parts = FW_NEW(arena, fw_array, schedule->shapes.count),
    };
    for (size_t i = 0; i < output_count; i++) need(arena, &demand.parts[schedule->outputs.items[i]], &demand.wanted[i]);
    for (size_t i = schedule->tasks.count; i--;)
        if (fw_task_is_needed(&demand, &schedule->tasks.items[i]))
            need_operands(arena, &demand, &schedule->tasks.items[i]);
    return demand;
}
