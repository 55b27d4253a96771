/* The sizes that a graph is checked at. */
#ifndef FW_LOWER_VERIFY_SIZES_H
#define FW_LOWER_VERIFY_SIZES_H

#include "ir/evaluate/schedule.h"

#include <fusewright/runtime.h>

/* A value for each named size of `pool`: the one given, or else a modest one that fills no tile exactly. */
FW_MUST_USE fw_status fw_choose_sizes(fw_arena *arena, const fw_sizes *pool, fw_size_values given, fw_size_values *out);
/* `sizes` may name some that the graph lacks. */
FW_MUST_USE fw_status fw_schedule_at(fw_arena *arena, const fw_graph *graph, fw_size_values sizes, fw_schedule **out);
/* Also checks that the plan has the graph's inputs and outputs. */
FW_MUST_USE fw_status fw_schedule_for_plan(fw_arena *arena, const fw_graph *graph, const fw_plan *plan,
                                           fw_size_values sizes, fw_schedule **out);

/* With no data. */
fw_stored fw_plan_layout(const fw_tensor_info *tensor);

/* The graph's inputs in order, then its outputs, as a plan lists them. */
static inline fw_tensor fw_interface_tensor(const fw_graph *graph, size_t position) {
    size_t inputs = graph->inputs.count;
    return position < inputs ? graph->inputs.items[position] : graph->outputs.items[position - inputs];
}

#endif
