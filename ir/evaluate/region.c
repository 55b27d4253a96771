/* The regions of ops other than fusions and calls. */
#include "ir/evaluate/schedule.h"

#include <assert.h>

struct fw_region {
    const fw_evaluation *evaluation;
    const fw_graph *graph;
    fw_schedule *schedule;
};

fw_region *fw_prepare_region(const fw_evaluation *evaluation, const char *name) {
    fw_attr attr = fw_node_attr(evaluation->graph, evaluation->node, name);
    if (attr.kind != FW_ATTR_REGION) return NULL;
    fw_region *region = FW_NEW(evaluation->scratch, fw_region, 1);
    *region = (fw_region){evaluation, attr.as.region};
    fw_status status = fw_schedule_graph(evaluation->scratch, region->graph, evaluation->sizes, &region->schedule);
    assert(!status && "scheduling the graph around it checked the region's sizes");
    return region;
}

/* The part of the yield that lines up with `part`. */
static fw_array wanted_yield(const fw_schedule *schedule, const fw_array *part) {
    fw_array yield = schedule->shapes.items[schedule->outputs.items[0]];
    for (int axis = 0; axis < yield.rank; axis++) {
        int lined_up = part->rank - yield.rank + axis;
        if (yield.dims[axis] != 1) fw_select_positions(&yield, axis, part->positions[lined_up], part->dims[lined_up]);
    }
    return yield;
}

fw_array fw_call_region(fw_arena *arena, const fw_region *region, const fw_array *parameters, const fw_array *part) {
    const fw_graph *graph = region->graph;
    fw_array *inputs = FW_NEW(arena, fw_array, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const fw_tensor_data *input = fw_tensor_at(graph, graph->inputs.items[i]);
        inputs[i] = input->outer_position < 0 ? fw_array_as(arena, parameters++, input->type.dtype)
                                              : region->evaluation->operands[input->outer_position];
    }
    fw_array wanted = wanted_yield(region->schedule, part);
    fw_demand demand = fw_find_demand(arena, region->schedule, &wanted);
    return fw_evaluate_demand_on_arrays(arena, &demand, inputs)[0];
}
