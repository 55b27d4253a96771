#include "frontend/cudnn_json/export_sequences.h"

#include "ir/attention.h"
#include "passes/match.h"

#include <string.h>

fw_export_sequences fw_export_sequences_of(fw_exporter *exporter, fw_node attention, fw_row_kind kind) {
    const fw_graph *graph = exporter->graph;
    fw_type scores = fw_scores_type(graph, attention);
    bool are_keys = kind == FW_KEY_ROWS;
    const fw_type *operand = fw_type_of(graph, fw_named_operand(graph, attention, are_keys ? "k" : "q"));
    return (fw_export_sequences){exporter,
                                 fw_named_operand(graph, attention, are_keys ? "kv_offsets" : "q_offsets"),
                                 fw_named_operand(graph, attention, are_keys ? "kv_lengths" : "q_lengths"),
                                 scores.dims[FW_BATCH_AXIS],
                                 scores.dims[are_keys ? FW_KEY_AXIS : FW_ROW_AXIS],
                                 operand->dims[FW_ROW_AXIS]};
}

/* What can be ragged */

/* The offsets that pack one of a node's inputs; empty if none do. */
static fw_tensor offsets_for(const fw_graph *graph, fw_node node, size_t position, fw_row_kind *kind) {
    static const char *const packed[] = {"k", "v", "q", "do", "o", "lse"};
    fw_op op = fw_node_op(graph, node);
    for (size_t i = 0; fw_is_attention(op) && i < FW_COUNT(packed); i++) {
        if (fw_find_port(fw_op_info_of(op)->operands, packed[i]) != (int)position) continue;
        *kind = i < 2 ? FW_KEY_ROWS : FW_QUERY_ROWS;
        return fw_named_operand(graph, node, i < 2 ? "kv_offsets" : "q_offsets");
    }
    return FW_NO_TENSOR;
}

size_t fw_count_packed_reads(const fw_graph *graph, const fw_tensor_data *data) {
    size_t count = 0;
    fw_row_kind kind;
    for (size_t use = 0; use < data->users.count; use++)
        count += offsets_for(graph, data->users.items[use], data->user_positions.items[use], &kind).id != 0;
    return count;
}

static bool is_always_read_alike(const fw_export_sequences *self, const fw_tensor_data *data) {
    for (size_t use = 0; use < data->users.count; use++) {
        fw_node user = data->users.items[use];
        fw_row_kind kind = FW_QUERY_ROWS;
        fw_tensor offsets = offsets_for(self->exporter->graph, user, data->user_positions.items[use], &kind);
        if (offsets.id != self->offsets.id ||
            fw_export_sequences_of(self->exporter, user, kind).longest != self->longest)
            return false;
    }
    return true;
}

/* The file declares `longest` rows for every sequence, which is usually more than the graph's tensor has. */
static fw_tensor_data as_ragged(const fw_export_sequences *self, const fw_tensor_data *data) {
    fw_tensor_data ragged = {.type = data->type};
    fw_dim *dims = ragged.type.dims;
    bool is_virtual = data->producer.id && !fw_tensor_is_output(self->exporter->graph, data->self);
    dims[FW_BATCH_AXIS] = self->count;
    dims[FW_ROW_AXIS] = self->longest;
    ragged.strides[FW_FEATURE_AXIS] = 1;
    ragged.strides[FW_HEAD_AXIS] = is_virtual ? dims[FW_FEATURE_AXIS] : data->strides[FW_HEAD_AXIS];
    ragged.strides[FW_ROW_AXIS] = is_virtual ? dims[FW_HEAD_AXIS] * dims[FW_FEATURE_AXIS] : data->strides[FW_ROW_AXIS];
    ragged.strides[FW_BATCH_AXIS] = self->longest * ragged.strides[FW_ROW_AXIS];
    return ragged;
}

static const char *layout_obstacle(const fw_export_sequences *self, const fw_tensor_data *data) {
    fw_tensor_data ragged = as_ragged(self, data);
    if (self->packed_rows > self->count * self->longest)
        return "it cannot have more rows than its sequences have at their longest";
    if (data->type.dims[FW_FEATURE_AXIS] > 1 && data->strides[FW_FEATURE_AXIS] != 1) return "its last stride must be 1";
    if (!ragged.strides[FW_ROW_AXIS] || !fw_has_distinct_elements(self->exporter->graph->sizes, &ragged))
        return "its strides must keep the heads apart even if every sequence is the longest, as those of [T,H,D] do";
    return NULL;
}

/* A ragged tensor has other dims than the packed one, so no node but attention can read or write it. */
const char *fw_sequences_obstacle(const fw_export_sequences *self, fw_tensor tensor) {
    if (!self->offsets.id || !tensor.id) return NULL;
    const fw_graph *graph = self->exporter->graph;
    fw_arena *arena = self->exporter->draft->arena;
    const fw_tensor_data *data = fw_tensor_at(graph, tensor);
    const char *label = fw_tensor_label(arena, graph, tensor);
    fw_node producer = data->producer;
    bool is_made_packed =
        fw_node_op(graph, producer) == FW_OP_ATTENTION
            ? fw_named_operand(graph, producer, "q_offsets").id == self->offsets.id &&
                  fw_scores_type(graph, producer).dims[FW_ROW_AXIS] == self->longest
            : !producer.id || (fw_node_op(graph, producer) == FW_OP_ATTENTION_BACKWARD && !data->users.count);
    if (!is_made_packed || !is_always_read_alike(self, data))
        return fw_format(arena, "%s is packed, so only attention over the same sequences can read or write it", label);
    const char *obstacle = layout_obstacle(self, data);
    return obstacle ? fw_format(arena, "%s is packed, so %s", label, obstacle) : NULL;
}

/* Offsets. The graph's count rows, and the format's count elements. */

static fw_type by_sequence(fw_dtype type, int64_t count) {
    return (fw_type){type, FW_ATTENTION_RANK, {count, 1, 1, 1}};
}

/* Offsets that the graph gets by dividing others are taken before the division, since that is how the importer turns
 * elements into rows. The clamp keeps products from overflowing, and sequences from running past the graph's rows. */
void fw_export_offsets(fw_export_sequences *self) {
    if (!self->offsets.id) return;
    const fw_graph *graph = self->exporter->graph;
    fw_draft *draft = self->exporter->draft;
    fw_node division = fw_produced_by(graph, self->offsets, FW_OP_FLOOR_DIV);
    fw_tensor dividend = fw_node_input(graph, division, 0);
    double divisor = 1;
    bool is_divided = division.id && fw_types_equal(fw_type_of(graph, dividend), fw_type_of(graph, self->offsets)) &&
                      fw_exported_number(self->exporter, fw_node_input(graph, division, 1), &divisor) && divisor >= 1 &&
                      divisor <= INT32_MAX && divisor == (int32_t)divisor;
    fw_tensor source = is_divided ? dividend : self->offsets;
    fw_dtype type = fw_tensor_type(graph, source) == FW_I64 ? FW_I64 : FW_I32;
    self->divisor = is_divided ? (int64_t)divisor : 1;
    self->undivided = fw_export_whole(self->exporter, source, by_sequence(type, self->count + 1));
    fw_draft_tensor *rows = self->undivided;
    if (self->divisor > 1) rows = fw_draft_with_integer(draft, FW_OP_DIV, type, rows, self->divisor);
    rows = fw_draft_with_integer(draft, FW_OP_MAX, type, rows, 0);
    self->bounds = fw_draft_with_integer(draft, FW_OP_MIN, type, rows, self->packed_rows);
}

static fw_draft_tensor *ragged_offsets_for(const fw_export_sequences *self, const fw_tensor_data *data) {
    int64_t stride = as_ragged(self, data).strides[FW_ROW_AXIS];
    if (stride == self->divisor && self->packed_rows == self->count * self->longest) return self->undivided;
    if (stride == 1) return self->bounds;
    fw_dtype type = stride * self->packed_rows > INT32_MAX ? FW_I64 : self->bounds->type.dtype;
    return fw_draft_with_integer(self->exporter->draft, FW_OP_MUL, type, self->bounds, stride);
}

fw_draft_tensor *fw_export_lengths(const fw_export_sequences *self) {
    fw_draft *draft = self->exporter->draft;
    fw_type shape = by_sequence(FW_I32, self->count);
    if (self->lengths.id) return fw_export_indices(self->exporter, self->lengths, shape);
    if (!self->offsets.id)
        return fw_draft_repeated(draft, fw_draft_number(draft, FW_I32, (double)self->longest, shape.rank), shape);
    fw_draft_tensor *bounds = self->bounds;
    fw_draft_tensor *starts = fw_draft_entries(draft, bounds, 0, self->count);
    fw_draft_tensor *ends = fw_draft_entries(draft, bounds, 1, self->count + 1);
    fw_draft_tensor *rows = fw_draft_pointwise(draft, FW_OP_SUB, bounds->type.dtype, FW_I32, FW_OPERANDS(ends, starts));
    return fw_draft_with_integer(draft, FW_OP_MIN, FW_I32, rows, self->longest);
}

/* Operands and results */

static void make_ragged(const fw_export_sequences *self, fw_draft_tensor *tensor, const fw_tensor_data *data,
                        fw_draft_tensor *offsets) {
    fw_tensor_data ragged = as_ragged(self, data);
    tensor->type = ragged.type;
    memcpy(tensor->strides, ragged.strides, sizeof tensor->strides);
    tensor->ragged_offsets = offsets;
    offsets->is_read = true;
}

fw_draft_tensor *fw_export_rows(const fw_export_sequences *self, fw_tensor operand) {
    fw_exporter *exporter = self->exporter;
    if (!self->offsets.id) {
        fw_draft_tensor *x = fw_export_at_rank(exporter, operand, FW_ATTENTION_RANK, FW_NO_TYPE);
        return x->strides[FW_FEATURE_AXIS] == 1 ? x : fw_draft_copy(exporter->draft, x);
    }
    const fw_tensor_data *data = fw_tensor_at(exporter->graph, operand);
    fw_draft_tensor *x = fw_exported_value(exporter, operand).tensor;
    if (!x->ragged_offsets) make_ragged(self, x, data, ragged_offsets_for(self, data));
    return x;
}

void fw_export_row_outputs(fw_draft_node *node, const fw_row_output *outputs, size_t count) {
    fw_exporter *exporter = outputs->sequences->exporter;
    /* What computes the offsets must come before the node, which takes its place with its first output. */
    fw_draft_tensor **offsets = FW_NEW(exporter->draft->arena, fw_draft_tensor *, count);
    for (size_t i = 0; i < count; i++)
        if (outputs[i].result.id && outputs[i].sequences->offsets.id)
            offsets[i] = ragged_offsets_for(outputs[i].sequences, fw_tensor_at(exporter->graph, outputs[i].result));
    for (size_t i = 0; i < count; i++) {
        if (!outputs[i].result.id) continue;
        const fw_tensor_data *data = fw_tensor_at(exporter->graph, outputs[i].result);
        fw_draft_tensor *y = fw_export_output(exporter, node, outputs[i].port, data->self, data->type, NULL);
        y->needs_unit_stride = true;
        if (offsets[i]) make_ragged(outputs[i].sequences, y, data, offsets[i]);
    }
}

/* The importer's views */

static fw_tensor swapped_from(const fw_graph *graph, fw_tensor tensor) {
    fw_node transpose = fw_produced_by(graph, tensor, FW_OP_TRANSPOSE);
    bool swaps = fw_same_dims(fw_node_ints(graph, transpose, "order"), FW_DIMS(0, 2, 1, 3));
    return swaps ? fw_node_input(graph, transpose, 0) : FW_NO_TENSOR;
}

/* The tensor whose rows this one holds in another number of runs; empty if there is none. */
static fw_tensor regrouped_from(const fw_graph *graph, fw_tensor tensor) {
    fw_tensor by_row = swapped_from(graph, tensor);
    fw_tensor old_by_row = fw_node_input(graph, fw_produced_by(graph, by_row, FW_OP_RESHAPE), 0);
    fw_tensor source = swapped_from(graph, old_by_row);
    if (!source.id || !fw_is_used_once(graph, by_row) || !fw_is_used_once(graph, old_by_row)) return FW_NO_TENSOR;
    const fw_type *a = fw_type_of(graph, source);
    const fw_type *b = fw_type_of(graph, tensor);
    bool only_moves = a->dtype == b->dtype && fw_tensor_type(graph, by_row) == a->dtype &&
                      fw_tensor_type(graph, old_by_row) == a->dtype;
    bool keeps_rows =
        a->dims[FW_HEAD_AXIS] == b->dims[FW_HEAD_AXIS] && a->dims[FW_FEATURE_AXIS] == b->dims[FW_FEATURE_AXIS];
    return only_moves && keeps_rows ? source : FW_NO_TENSOR;
}

static bool has_evenly_spaced_rows(const fw_tensor_data *data) {
    return data->strides[FW_BATCH_AXIS] == data->type.dims[FW_ROW_AXIS] * data->strides[FW_ROW_AXIS];
}

/* What the first of a chain of three views leads to. */
static fw_tensor end_of_views(const fw_graph *graph, fw_node first) {
    fw_tensor tensor = fw_node_result(graph, first, 0);
    for (int views = 1; views < 3; views++) {
        if (!fw_is_used_once(graph, tensor)) return FW_NO_TENSOR;
        tensor = fw_node_result(graph, fw_tensor_users(graph, tensor).items[0], 0);
    }
    return tensor;
}

static bool is_only_read_packed(const fw_graph *graph, const fw_tensor_data *data) {
    FW_EACH (user, data->users) {
        fw_tensor end = end_of_views(graph, *user);
        if (regrouped_from(graph, end).id != data->self.id || fw_tensor_is_output(graph, end)) return false;
        const fw_tensor_data *view = fw_tensor_at(graph, end);
        if (fw_count_packed_reads(graph, view) != view->users.count) return false;
    }
    return true;
}

static bool is_packed_result(const fw_graph *graph, fw_tensor tensor) {
    fw_node producer = fw_tensor_producer(graph, tensor);
    return fw_is_attention(fw_node_op(graph, producer)) && fw_is_used_once(graph, tensor) &&
           fw_type_of(graph, tensor)->dims[FW_BATCH_AXIS] == 1 &&
           fw_scores_type(graph, producer).dims[FW_BATCH_AXIS] != 1;
}

static void drop_views_of(fw_graph *graph, fw_tensor_data *data) {
    fw_tensor packed = regrouped_from(graph, data->self);
    if (data->type.rank != FW_ATTENTION_RANK || !has_evenly_spaced_rows(data) || !is_only_read_packed(graph, data))
        return;
    if (data->producer.id ? !is_packed_result(graph, packed) : !data->users.count) return;
    data->type.dims[FW_ROW_AXIS] *= data->type.dims[FW_BATCH_AXIS];
    data->type.dims[FW_BATCH_AXIS] = 1;
    for (size_t use = 0, views = data->users.count; use < views; use++)
        fw_replace(graph, end_of_views(graph, data->users.items[use]), data->self);
    if (packed.id) fw_replace(graph, data->self, packed);
}

void fw_drop_packing_views(fw_graph *graph) {
    FW_EACH (input, graph->inputs) drop_views_of(graph, fw_tensor_at(graph, *input));
    FW_EACH (output, graph->outputs) drop_views_of(graph, fw_tensor_at(graph, *output));
}
