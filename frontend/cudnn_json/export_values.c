/* What the graph's tensors have become, and getting them in the form that a reader needs. */
#include "base/integer.h"
#include "frontend/cudnn_json/export_ops.h"
#include "ir/composite.h"
#include "passes/match.h"

enum { LEAST_RANK = 3 }; /* cuDNN multiplies no matrices without a batch axis */

fw_exported fw_exported_value(const fw_exporter *self, fw_tensor tensor) {
    const fw_tensor_data *data = fw_tensor_at(self->graph, tensor);
    if (data->kind == FW_TENSOR_LITERAL) return (fw_exported){.held = data->type, .constant = data->literal};
    return self->values.items[tensor.id];
}

bool fw_exported_number(const fw_exporter *self, fw_tensor tensor, double *number) {
    fw_exported value = fw_exported_value(self, tensor);
    if (!value.tensor) *number = fw_convert(value.constant, value.held.dtype, FW_F64).real;
    return !value.tensor;
}

/* Ranks */

static int wanted_rank(const fw_exporter *self, fw_tensors tensors) {
    int64_t rank = 0;
    FW_EACH (tensor, tensors) {
        if (!tensor->id) continue;
        rank = fw_greater(rank, fw_type_of(self->graph, *tensor)->rank);
        if (tensor->id < self->wanted_ranks.count) rank = fw_greater(rank, self->wanted_ranks.items[tensor->id]);
    }
    return (int)rank;
}

static int rank_wanted_of(const fw_exporter *self, fw_node node) {
    return (int)fw_greater(wanted_rank(self, fw_node_inputs(self->graph, node)),
                           wanted_rank(self, fw_node_results(self->graph, node)));
}

/* A tensor that is made at the rank of its readers needs no RESHAPE, which the frontend cannot read back. */
void fw_find_wanted_ranks(fw_exporter *self) {
    const fw_graph *graph = self->graph;
    while (self->wanted_ranks.count < fw_tensor_id_limit(graph)) FW_PUSH(self->draft->arena, self->wanted_ranks, 0);
    FW_EACH_NODE_REVERSED (node, graph) {
        if (fw_node_op(graph, node) == FW_OP_RESHAPE) continue;
        int rank = rank_wanted_of(self, node);
        fw_tensors inputs = fw_node_inputs(graph, node);
        FW_EACH (input, inputs)
            if (!fw_tensor_is_literal(graph, *input, NULL)) self->wanted_ranks.items[input->id] = rank;
    }
}

/* The rank that a value already has, if that only adds axes in front. */
static int present_rank(fw_exported value) {
    if (!value.tensor || value.tensor->type.rank < value.held.rank) return 0;
    fw_type padded = fw_at_rank(value.held, value.tensor->type.rank);
    return fw_dims_equal(&padded, &value.tensor->type) ? padded.rank : 0;
}

int fw_export_rank(const fw_exporter *self, fw_node node) {
    int64_t rank = fw_greater(LEAST_RANK, rank_wanted_of(self, node));
    fw_tensors inputs = fw_node_inputs(self->graph, node);
    FW_EACH (input, inputs)
        if (input->id) rank = fw_greater(rank, present_rank(fw_exported_value(self, *input)));
    return (int)rank;
}

/* Operands */

static fw_draft_tensor *held_elements(fw_exporter *self, fw_exported value, fw_type shape) {
    fw_dtype own = value.held.dtype;
    fw_dtype type = shape.dtype ? shape.dtype : own;
    if (!value.tensor)
        return fw_draft_literal(self->draft, type, fw_moved_value(value.constant, own, type), shape.rank);
    fw_draft_tensor *reshaped = fw_draft_reshaped(self->draft, value.tensor, shape);
    return fw_draft_converted(self->draft, fw_draft_converted(self->draft, reshaped, own), type);
}

fw_draft_tensor *fw_export_compact(fw_exporter *self, fw_tensor tensor, int rank, fw_dtype type) {
    fw_exported value = fw_exported_value(self, tensor);
    return held_elements(self, value, fw_with_dtype(fw_at_rank(value.held, rank), type));
}

fw_draft_tensor *fw_export_broadcast_to(fw_exporter *self, fw_tensor tensor, fw_type shape) {
    return fw_draft_repeated(self->draft, fw_export_compact(self, tensor, shape.rank, shape.dtype), shape);
}

fw_draft_tensor *fw_export_whole(fw_exporter *self, fw_tensor tensor, fw_type shape) {
    if (!tensor.id) return NULL;
    fw_exported value = fw_exported_value(self, tensor);
    if (fw_count_of(value.held) == fw_count_of(shape))
        return fw_draft_on_device(self->draft, held_elements(self, value, shape));
    if (fw_count_of(value.held) == 1)
        return fw_draft_repeated(self->draft, held_elements(self, value, fw_with_unit_axes(shape, ~0U)), shape);
    fw_type own = *fw_type_of(self->graph, tensor);
    own = fw_with_dtype(fw_at_rank(own, (int)fw_greater(own.rank, shape.rank)), shape.dtype);
    return fw_draft_reshaped(self->draft, fw_export_broadcast_to(self, tensor, own), shape);
}

fw_draft_tensor *fw_export_at_rank(fw_exporter *self, fw_tensor tensor, int rank, fw_dtype type) {
    if (!tensor.id) return NULL;
    return fw_export_whole(self, tensor, fw_with_dtype(fw_at_rank(*fw_type_of(self->graph, tensor), rank), type));
}

fw_draft_tensor *fw_export_indices(fw_exporter *self, fw_tensor tensor, fw_type shape) {
    if (fw_tensor_type(self->graph, tensor) != FW_I64)
        return fw_export_whole(self, tensor, fw_with_dtype(shape, FW_I32));
    fw_draft_tensor *wide = fw_export_whole(self, tensor, fw_with_dtype(shape, FW_I64));
    fw_draft_tensor *raised = fw_draft_with_integer(self->draft, FW_OP_MAX, FW_I64, wide, -1);
    return fw_draft_converted(self->draft, fw_draft_with_integer(self->draft, FW_OP_MIN, FW_I64, raised, INT32_MAX),
                              FW_I32);
}

fw_draft_tensor *fw_export_scalar(fw_exporter *self, fw_tensor tensor, int rank, fw_dtype type) {
    return held_elements(self, fw_exported_value(self, tensor), fw_at_rank((fw_type){type}, rank));
}

/* Results */

void fw_export_set(fw_exporter *self, fw_tensor result, fw_exported value) {
    while (self->values.count <= result.id) FW_PUSH(self->draft->arena, self->values, (fw_exported){0});
    self->values.items[result.id] = value;
    if (value.tensor && !value.tensor->name) value.tensor->name = fw_tensor_name(self->graph, result);
}

void fw_export_give(fw_exporter *self, fw_tensor result, fw_draft_tensor *tensor) {
    if (!result.id) return;
    fw_type type = *fw_type_of(self->graph, result);
    fw_export_set(self, result, (fw_exported){fw_draft_converted(self->draft, tensor, type.dtype), type});
}

fw_draft_tensor *fw_export_output(fw_exporter *self, fw_draft_node *node, const char *port, fw_tensor result,
                                  fw_type shape, const fw_draft_tensor *model) {
    if (result.id) shape.dtype = fw_tensor_type(self->graph, result);
    fw_draft_tensor *tensor = fw_draft_output(self->draft, node, port, shape, model);
    fw_export_give(self, result, tensor);
    return tensor;
}

const char *fw_conversion_obstacle(const fw_exporter *self, fw_dtype from, fw_dtype to) {
    bool is_defined = to == FW_BOOL || (fw_is_float(to) && to != FW_F8E8M0);
    if (is_defined || fw_holds_exactly(to, from)) return NULL;
    return fw_format(self->draft->arena, "cuDNN has its own rules for converting %s to %s", fw_dtype_name(from),
                     fw_dtype_name(to));
}

const char *fw_rounding_obstacle(const fw_exporter *self, fw_node node) {
    fw_tensors results = fw_node_results(self->graph, node);
    FW_EACH (result, results) {
        fw_dtype type = fw_tensor_type(self->graph, *result);
        const char *obstacle = type == FW_BOOL ? "its node gives no bool" : fw_conversion_obstacle(self, FW_F32, type);
        if (obstacle) return obstacle;
    }
    return NULL;
}
