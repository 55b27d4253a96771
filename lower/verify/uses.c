/* Works back from the operands that need certain values to the inputs that they come from. */
#include "lower/verify/seed.h"

static const struct {
    const char *name;
    fw_use_kind kind;
} operand_uses[] = {
    {"indices", FW_USE_INDICES},
    {"offsets", FW_USE_OFFSETS},
    {"epsilon", FW_USE_FRACTION},
    {"momentum", FW_USE_FRACTION},
    {"probability", FW_USE_FRACTION},
    {"variance", FW_USE_POSITIVE},
    {"inv_std", FW_USE_POSITIVE},
    {"running_var", FW_USE_POSITIVE},
    {"square_sum", FW_USE_POSITIVE},
    {"count", FW_USE_POSITIVE},
    {"v", FW_USE_FINITE},
};

static fw_input_use use_by_name(const fw_schedule *schedule, const fw_scheduled_node *task, size_t position) {
    for (size_t i = 0; i < FW_COUNT(operand_uses); i++) {
        if (fw_find_port(fw_op_info_of(task->op)->operands, operand_uses[i].name) != (int)position) continue;
        fw_attr axis = fw_node_attr(task->graph, task->node, "axis");
        const fw_array *x = &schedule->shapes.items[task->operands[0]];
        return (fw_input_use){operand_uses[i].kind, x->dims[axis.kind == FW_ATTR_INT ? axis.as.integer : 0]};
    }
    return (fw_input_use){FW_USE_ANY};
}

static fw_input_use use_of_operand(const fw_schedule *schedule, const fw_scheduled_node *task, size_t position,
                                   fw_input_use result) {
    const fw_array *operand = &schedule->shapes.items[task->operands[position]];
    switch (task->op) {
    case FW_OP_SQRT:
    case FW_OP_RSQRT:
    case FW_OP_LOG:
    case FW_OP_LOG2:
    case FW_OP_LOG1P: return (fw_input_use){FW_USE_POSITIVE};
    case FW_OP_POW: return (fw_input_use){position == 0 ? FW_USE_POSITIVE : FW_USE_ANY};
    case FW_OP_ADD: return (fw_input_use){result.kind == FW_USE_POSITIVE ? FW_USE_POSITIVE : FW_USE_ANY};
    case FW_OP_MATMUL:
        return (fw_input_use){position == 1 ? FW_USE_WEIGHTS : FW_USE_ANY, operand->dims[operand->rank - 2]};
    case FW_OP_CAST: return result;
    default: return fw_op_has(task->op, FW_VIEW) ? result : use_by_name(schedule, task, position);
    }
}

fw_input_use *fw_find_input_uses(fw_arena *arena, const fw_schedule *schedule) {
    fw_input_use *uses = FW_NEW(arena, fw_input_use, schedule->shapes.count);
    for (size_t position = schedule->tasks.count; position--;) {
        const fw_scheduled_node *task = &schedule->tasks.items[position];
        for (size_t i = 0; i < task->operand_count; i++) {
            fw_input_use use = use_of_operand(schedule, task, i, uses[task->results[0]]);
            if (use.kind > uses[task->operands[i]].kind) uses[task->operands[i]] = use;
        }
    }
    fw_input_use *inputs = FW_NEW(arena, fw_input_use, schedule->inputs.count);
    for (size_t i = 0; i < schedule->inputs.count; i++) inputs[i] = uses[schedule->inputs.items[i]];
    return inputs;
}
