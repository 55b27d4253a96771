/* Casts and views. The format's views keep their input's type, so a written type is a conversion of its own. */
#include "frontend/cudnn_json/export_ops.h"
#include "passes/match.h"

static fw_tensor operand_of(const fw_exporter *self, fw_node node) { return fw_node_input(self->graph, node, 0); }
static fw_tensor result_of(const fw_exporter *self, fw_node node) { return fw_node_result(self->graph, node, 0); }
static int64_t int_attr(const fw_exporter *self, fw_node node, const char *name) {
    return fw_node_attr(self->graph, node, name).as.integer;
}

/* A constant is converted here and now, by the graph's own rules. */
static const char *move_obstacle(const fw_exporter *self, fw_node node, fw_tensor operand) {
    fw_exported value = fw_exported_value(self, operand);
    fw_dtype type = fw_tensor_type(self->graph, result_of(self, node));
    return value.tensor ? fw_conversion_obstacle(self, value.held.dtype, type) : NULL;
}

static bool is_uniform(const fw_exporter *self, fw_node node) {
    return fw_count_of(fw_exported_value(self, operand_of(self, node)).held) == 1;
}

/* The result is the operand's value again, under other dims for what it holds. */
static const char *pass_on(fw_exporter *self, fw_node node, fw_exported value, fw_type held) {
    const char *obstacle = move_obstacle(self, node, operand_of(self, node));
    if (obstacle) return obstacle;
    held.dtype = fw_tensor_type(self->graph, result_of(self, node));
    if (!value.tensor)
        value.constant = fw_moved_value(value.constant, value.held.dtype, held.dtype);
    else if (held.dtype != value.held.dtype)
        value.tensor = fw_export_compact(self, operand_of(self, node), fw_export_rank(self, node), held.dtype);
    value.held = held;
    fw_export_set(self, result_of(self, node), value);
    return NULL;
}

/* Also a cast, which broadcasts to the same dims. */
const char *fw_export_broadcast(fw_exporter *self, fw_node node) {
    fw_exported value = fw_exported_value(self, operand_of(self, node));
    return pass_on(self, node, value, is_uniform(self, node) ? (fw_type){0} : value.held);
}

const char *fw_export_reshape(fw_exporter *self, fw_node node) {
    if (is_uniform(self, node)) return fw_export_broadcast(self, node);
    fw_exported value = fw_exported_value(self, operand_of(self, node));
    fw_type type = *fw_type_of(self->graph, result_of(self, node));
    if (fw_count_of(value.held) == fw_count_of(type)) return pass_on(self, node, value, type);
    const char *obstacle = move_obstacle(self, node, operand_of(self, node));
    if (obstacle) return obstacle;
    int rank = fw_export_rank(self, node);
    fw_export_give(self, result_of(self, node), fw_export_at_rank(self, operand_of(self, node), rank, type.dtype));
    return NULL;
}

/* The axes that the file's tensors have in front of the graph's. */
static int added_axes(const fw_exporter *self, fw_node node) {
    return fw_export_rank(self, node) - fw_type_of(self->graph, result_of(self, node))->rank;
}

/* One SLICE stands for a chain of slices along different axes, since cuDNN slices only what is in memory. */
const char *fw_export_slice(fw_exporter *self, fw_node node) {
    const fw_graph *graph = self->graph;
    fw_tensor source = operand_of(self, node);
    fw_tensor result = result_of(self, node);
    if (is_uniform(self, node) || fw_dims_equal(fw_type_of(graph, source), fw_type_of(graph, result)))
        return fw_export_broadcast(self, node);
    const char *obstacle = move_obstacle(self, node, source);
    if (obstacle) return obstacle;
    fw_draft_range ranges[FW_MAX_RANK] = {0};
    int added = added_axes(self, node);
    fw_dtype type = fw_tensor_type(graph, source);
    for (fw_node cut = node; cut.id; cut = fw_produced_by(graph, source, FW_OP_SLICE)) {
        fw_draft_range *range = &ranges[int_attr(self, cut, "axis") + added];
        if (range->step || fw_tensor_type(graph, operand_of(self, cut)) != type) break;
        *range =
            (fw_draft_range){int_attr(self, cut, "start"), int_attr(self, cut, "stop"), int_attr(self, cut, "step")};
        source = operand_of(self, cut);
    }
    fw_draft_tensor *x = fw_export_at_rank(self, source, fw_export_rank(self, node), FW_NO_TYPE);
    fw_export_give(self, result, fw_draft_slice(self->draft, x, ranges));
    return NULL;
}

const char *fw_export_transpose(fw_exporter *self, fw_node node) {
    if (is_uniform(self, node)) return fw_export_broadcast(self, node);
    const char *obstacle = move_obstacle(self, node, operand_of(self, node));
    if (obstacle) return obstacle;
    int rank = fw_export_rank(self, node);
    int added = added_axes(self, node);
    fw_dims given = fw_node_ints(self->graph, node, "order");
    int64_t order[FW_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) order[axis] = axis < added ? axis : given.items[axis - added] + added;
    fw_draft_tensor *x = fw_export_at_rank(self, operand_of(self, node), rank, FW_NO_TYPE);
    fw_export_give(self, result_of(self, node), fw_draft_transpose(self->draft, x, order));
    return NULL;
}

const char *fw_export_concat(fw_exporter *self, fw_node node) {
    fw_tensors inputs = fw_node_inputs(self->graph, node);
    fw_tensor result = result_of(self, node);
    int rank = fw_export_rank(self, node);
    int axis = (int)int_attr(self, node, "axis") + added_axes(self, node);
    FW_VEC(fw_draft_tensor *) parts = {0};
    FW_EACH (input, inputs) {
        if (!fw_count_of(*fw_type_of(self->graph, *input))) continue;
        const char *obstacle = move_obstacle(self, node, *input);
        if (obstacle) return obstacle;
        FW_PUSH(self->draft->arena, parts, fw_export_at_rank(self, *input, rank, fw_tensor_type(self->graph, result)));
    }
    fw_export_give(self, result, fw_draft_concat(self->draft, parts.items, parts.count, axis));
    return NULL;
}
