/* Regions that an op calls for each of its elements. */
#include "ir/evaluate/evaluate.h"
#include "ir/evaluate/schedule.h"

#include <assert.h>

struct fw_scalar_region {
    fw_arena *arena;
    const fw_graph *graph;
    fw_demand demand;
    fw_stored *inputs;
};

fw_scalar_region *fw_prepare_region(fw_evaluation *evaluation, const char *name) {
    fw_attr attr = fw_node_attr(evaluation->graph, evaluation->node, name);
    if (attr.kind != FW_ATTR_REGION) return NULL;
    fw_arena *arena = evaluation->scratch;
    const fw_graph *graph = attr.as.region;
    fw_schedule *schedule = NULL;
    fw_status status = fw_schedule_graph(arena, graph, evaluation->sizes, &schedule);
    assert(!status && "a region's tensors are no larger than its captures");
    fw_scalar_region *region = FW_NEW(arena, fw_scalar_region, 1);
    *region = (fw_scalar_region){arena, graph, fw_find_demand(arena, schedule, NULL),
                                 FW_NEW(arena, fw_stored, graph->inputs.count)};
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const fw_array *shape = &schedule->shapes.items[schedule->inputs.items[i]];
        int outer = fw_tensor_at(graph, graph->inputs.items[i])->outer_position;
        void *data = outer < 0 ? FW_NEW(arena, fw_scalar, 1) : fw_pack_array(arena, &evaluation->operands[outer]);
        region->inputs[i] = fw_stored_densely(shape->type, shape->rank, shape->dims, data);
    }
    return region;
}

double fw_call_region(fw_scalar_region *region, const fw_scalar *parameters) {
    const fw_graph *graph = region->graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        if (fw_tensor_at(graph, graph->inputs.items[i])->outer_position >= 0) continue;
        fw_dtype type = region->inputs[i].type;
        fw_store_element(type, region->inputs[i].data, 0, fw_convert(*parameters++, type, type));
    }
    fw_arena *scratch = fw_arena_new(region->arena);
    double value = fw_real_at(fw_evaluate_demand(scratch, &region->demand, region->inputs, 0), 0);
    fw_arena_free(scratch);
    return value;
}
