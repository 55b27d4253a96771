#include "lower/verify/sizes.h"

#include "base/integer.h"

#include <inttypes.h>
#include <string.h>

/* The more sizes are free, the smaller each is. They differ, so that mixing two up shows. */
static int64_t modest_value(const fw_sizes *pool, size_t number) {
    size_t free_count = 0;
    for (size_t i = 0; i < fw_size_variable_count(pool); i++)
        free_count += fw_size_variable_at(pool, i)->least < fw_size_variable_at(pool, i)->most;
    static const int64_t first_by_count[] = {133, 133, 133, 37, 13, 5};
    int64_t wanted = first_by_count[free_count < FW_COUNT(first_by_count) ? free_count : FW_COUNT(first_by_count) - 1];
    return fw_size_nearest_value(fw_size_variable_at(pool, number), wanted + 2 * (int64_t)(number % 4));
}

static fw_status check_value(const fw_size_variable *size, int64_t value) {
    if (value < size->least || value > size->most)
        return FW_FAIL(FW_INVALID, "size %s is %" PRId64 ", outside its range %" PRId64 "..%" PRId64, size->name, value,
                       size->least, size->most);
    if (value % size->multiple_of)
        return FW_FAIL(FW_INVALID, "size %s is %" PRId64 ", not a multiple of %" PRId64, size->name, value,
                       size->multiple_of);
    return FW_OK;
}

fw_status fw_choose_sizes(fw_arena *arena, const fw_sizes *pool, fw_size_values given, fw_size_values *out) {
    size_t count = fw_size_variable_count(pool);
    fw_size_value *values = FW_NEW(arena, fw_size_value, count);
    for (size_t i = 0; i < given.count; i++) {
        if (!given.items || !given.items[i].name) return FW_FAIL(FW_INVALID, "size value %zu has no name", i);
        int number = fw_size_find(pool, given.items[i].name);
        if (number < 0) return FW_FAIL(FW_INVALID, "there is no size named %s", given.items[i].name);
        if (values[number].name) return FW_FAIL(FW_INVALID, "size %s is given twice", given.items[i].name);
        FW_TRY(check_value(fw_size_variable_at(pool, (size_t)number), given.items[i].value));
        values[number] = given.items[i];
    }
    for (size_t i = 0; i < count; i++) {
        if (!values[i].name) values[i].value = modest_value(pool, i);
        values[i].name = fw_copy_string(arena, fw_size_variable_at(pool, i)->name);
    }
    *out = (fw_size_values){values, count};
    return FW_OK;
}

fw_status fw_schedule_at(fw_arena *arena, const fw_graph *graph, fw_size_values sizes, fw_schedule **out) {
    size_t count = fw_size_variable_count(graph->sizes);
    int64_t *values = FW_NEW(arena, int64_t, count);
    for (size_t number = 0; number < count; number++) {
        const fw_size_variable *size = fw_size_variable_at(graph->sizes, number);
        values[number] = modest_value(graph->sizes, number);
        for (size_t i = 0; i < sizes.count; i++)
            if (!strcmp(sizes.items[i].name, size->name)) values[number] = sizes.items[i].value;
        FW_TRY(check_value(size, values[number]));
    }
    return fw_schedule_graph(arena, graph, values, out);
}

fw_stored fw_plan_layout(const fw_tensor_info *tensor) {
    fw_stored layout = fw_stored_densely(tensor->type, (int)tensor->rank, tensor->dims, NULL);
    memcpy(layout.strides, tensor->strides, sizeof layout.strides);
    return layout;
}

fw_status fw_schedule_for_plan(fw_arena *arena, const fw_graph *graph, const fw_plan *plan, fw_size_values sizes,
                               fw_schedule **out) {
    FW_TRY(fw_schedule_at(arena, graph, sizes, out));
    size_t count = graph->inputs.count + graph->outputs.count;
    if (fw_plan_tensor_count(plan) != count)
        return FW_FAIL(FW_INVALID,
                       "the plan is not of %s: it has %zu inputs and outputs, not %zu; if a pass such as gradient "
                       "changes them, write its graph out with `opt` and take that",
                       graph->name, fw_plan_tensor_count(plan), count);
    for (size_t i = 0; i < count; i++) {
        fw_tensor_info info = {.struct_size = sizeof info};
        FW_TRY(fw_plan_tensor(plan, i, sizes, &info));
        fw_stored layout = fw_stored_tensor(graph, fw_interface_tensor(graph, i), (*out)->sizes, NULL);
        fw_stored planned = fw_plan_layout(&info);
        if (!fw_same_layout(&planned, &layout) || (info.role == FW_ROLE_OUTPUT) != (i >= graph->inputs.count))
            return FW_FAIL(FW_INVALID, "the plan is not of %s: its tensor %s differs", graph->name, info.name);
    }
    return FW_OK;
}
