#include "ir/evaluate/schedule.h"

#include "ir/evaluate/primitives.h"

/* The places of one graph's tensors, by id. */
typedef struct {
    fw_arena *arena;
    fw_schedule *schedule;
    const fw_graph *graph;
    size_t *places;
} scope;

static scope open_scope(fw_arena *arena, fw_schedule *schedule, const fw_graph *graph) {
    return (scope){arena, schedule, graph, FW_NEW(arena, size_t, fw_tensor_id_limit(graph))};
}

static size_t place_of(const scope *in, fw_tensor tensor) {
    if (tensor.id && !in->places[tensor.id]) {
        in->places[tensor.id] = in->schedule->shapes.count;
        FW_PUSH(in->arena, in->schedule->shapes, fw_shape_of(in->graph, tensor, in->schedule->sizes));
    }
    return in->places[tensor.id];
}

static size_t *places_of(const scope *in, fw_tensors tensors) {
    size_t *places = FW_NEW(in->arena, size_t, tensors.count);
    for (size_t i = 0; i < tensors.count; i++) places[i] = place_of(in, tensors.items[i]);
    return places;
}

static void add_tasks(const scope *in);

static void add_body(const scope *outer, const fw_node_data *node) {
    const fw_graph *body = fw_node_attr(outer->graph, node->self, "body").as.region;
    scope inner = open_scope(outer->arena, outer->schedule, body);
    FW_EACH (input, body->inputs)
        inner.places[input->id] = place_of(outer, node->inputs.items[fw_tensor_at(body, *input)->outer_position]);
    add_tasks(&inner);
    for (size_t i = 0; i < node->results.count; i++)
        outer->places[node->results.items[i].id] = place_of(&inner, body->outputs.items[i]);
}

static void add_tasks(const scope *in) {
    FW_EACH_NODE (node, in->graph) {
        const fw_node_data *data = fw_node_at(in->graph, node);
        if (data->op == FW_OP_FUSION || data->op == FW_OP_CALL) {
            add_body(in, data);
            continue;
        }
        fw_scheduled_node task = {in->graph, node, data->op, data->inputs.count, data->results.count};
        task.operands = places_of(in, fw_node_inputs(in->graph, node));
        task.results = places_of(in, fw_node_results(in->graph, node));
        FW_PUSH(in->arena, in->schedule->tasks, task);
    }
}

fw_stored fw_stored_tensor(const fw_graph *graph, fw_tensor tensor, const int64_t *sizes, void *data) {
    fw_array shape = fw_shape_of(graph, tensor, sizes);
    fw_stored stored = fw_stored_densely(shape.type, shape.rank, shape.dims, data);
    for (int axis = 0; axis < shape.rank; axis++)
        stored.strides[axis] = fw_size_evaluate(graph->sizes, fw_tensor_at(graph, tensor)->strides[axis], sizes);
    return stored;
}

static bool only_moves(const fw_scheduled_node *task) {
    switch (task->op) {
    case FW_OP_CAST:
    case FW_OP_GATHER:
    case FW_OP_TAKE:
    case FW_OP_SEGMENT_BROADCAST:
    case FW_OP_TOP_K: return true;
    case FW_OP_SCATTER: return fw_node_chose(task->graph, task->node, "mode", "set");
    case FW_OP_RESAMPLE:
        return fw_node_chose(task->graph, task->node, "mode", "nearest") ||
               fw_node_chose(task->graph, task->node, "mode", "nearest_exact");
    default: return fw_op_has(task->op, FW_VIEW);
    }
}

bool fw_task_moves_values(const fw_schedule *schedule, const fw_scheduled_node *task) {
    return only_moves(task) &&
           schedule->shapes.items[task->operands[0]].type == schedule->shapes.items[task->results[0]].type;
}

static void allow_approximations(fw_arena *arena, fw_schedule *schedule) {
    bool *reaches_output = FW_NEW(arena, bool, schedule->shapes.count); /* through no narrow type */
    FW_EACH (output, schedule->outputs) reaches_output[*output] = true;
    for (size_t position = schedule->tasks.count; position--;) {
        fw_scheduled_node *task = &schedule->tasks.items[position];
        task->may_approximate = true;
        for (size_t i = 0; i < task->result_count; i++) {
            fw_dtype type = schedule->shapes.items[task->results[i]].type;
            if (reaches_output[task->results[i]] && (type == FW_BOOL || fw_dtype_bits(type) > 16))
                task->may_approximate = false;
        }
        for (size_t i = 0; i < task->operand_count; i++) reaches_output[task->operands[i]] |= !task->may_approximate;
    }
}

static bool is_countable(const fw_array *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0) return false;
    return shape->count < INT64_MAX;
}

/* Regions are scheduled again when their node is evaluated, which cannot fail. */
static fw_status check_regions(fw_arena *arena, const fw_scheduled_node *task, const int64_t *sizes) {
    fw_attrs attrs = fw_node_attrs(task->graph, task->node);
    fw_schedule *unused = NULL;
    FW_EACH (attr, attrs)
        if (attr->kind == FW_ATTR_REGION) FW_TRY(fw_schedule_graph(arena, attr->as.region, sizes, &unused));
    return FW_OK;
}

fw_status fw_schedule_graph(fw_arena *arena, const fw_graph *graph, const int64_t *sizes, fw_schedule **out) {
    fw_schedule *schedule = FW_NEW(arena, fw_schedule, 1);
    schedule->sizes = sizes;
    FW_PUSH(arena, schedule->shapes, (fw_array){0});
    scope top = open_scope(arena, schedule, graph);
    FW_EACH (input, graph->inputs) FW_PUSH(arena, schedule->inputs, place_of(&top, *input));
    add_tasks(&top);
    FW_EACH (output, graph->outputs) FW_PUSH(arena, schedule->outputs, place_of(&top, *output));
    FW_EACH (shape, schedule->shapes)
        if (!is_countable(shape))
            return FW_FAIL_AT(FW_INVALID, graph->location, "a tensor of %s is too large at these sizes", graph->name);
    FW_EACH (task, schedule->tasks) FW_TRY(check_regions(arena, task, sizes));
    allow_approximations(arena, schedule);
    *out = schedule;
    return FW_OK;
}
