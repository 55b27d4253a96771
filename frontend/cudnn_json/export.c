/* The walk over a graph: its inputs, each node by its translation, and its outputs. */
#include "frontend/cudnn_json/export.h"

#include "base/integer.h"
#include "frontend/cudnn_json/export_sequences.h"
#include "frontend/cudnn_json/spelling.h"
#include "passes/runner.h"

#include <inttypes.h>

/* cuDNN packs BOOLEAN buffers as bits, and a graph's bools are bytes. */
#define BOOL_IN_MEMORY FW_I8

static fw_translation *const translations[FW_OP_COUNT] = {
    [FW_OP_CONSTANT] = fw_export_constant,
    [FW_OP_SIZE_VALUE] = fw_export_size_value,
    [FW_OP_IOTA] = fw_export_iota,
    [FW_OP_RANDOM_UNIFORM] = fw_export_random,
    [FW_OP_RANDOM_NORMAL] = fw_export_random,
    [FW_OP_RANDOM_BERNOULLI] = fw_export_random,
    [FW_OP_CAST] = fw_export_broadcast,
    [FW_OP_BROADCAST] = fw_export_broadcast,
    [FW_OP_RESHAPE] = fw_export_reshape,
    [FW_OP_SLICE] = fw_export_slice,
    [FW_OP_TRANSPOSE] = fw_export_transpose,
    [FW_OP_CONCAT] = fw_export_concat,
    [FW_OP_MATMUL] = fw_export_matmul,
    [FW_OP_GROUPED_MATMUL] = fw_export_grouped_matmul,
    [FW_OP_CONVOLUTION] = fw_export_convolution,
    [FW_OP_CONVOLUTION_BACKWARD_DATA] = fw_export_convolution,
    [FW_OP_CONVOLUTION_BACKWARD_WEIGHT] = fw_export_convolution,
    [FW_OP_LAYER_NORM] = fw_export_norm,
    [FW_OP_LAYER_NORM_BACKWARD] = fw_export_norm,
    [FW_OP_RMS_NORM] = fw_export_norm,
    [FW_OP_RMS_NORM_BACKWARD] = fw_export_norm,
    [FW_OP_INSTANCE_NORM] = fw_export_norm,
    [FW_OP_INSTANCE_NORM_BACKWARD] = fw_export_norm,
    [FW_OP_BATCH_NORM] = fw_export_norm,
    [FW_OP_BATCH_NORM_BACKWARD] = fw_export_norm,
    [FW_OP_BATCH_NORM_INFERENCE] = fw_export_norm,
    [FW_OP_GENSTATS] = fw_export_norm,
    [FW_OP_DBN_WEIGHT] = fw_export_norm,
    [FW_OP_BN_FINALIZE] = fw_export_bn_finalize,
    [FW_OP_MAX_POOL] = fw_export_pool,
    [FW_OP_AVG_POOL] = fw_export_pool,
    [FW_OP_BLOCK_QUANTIZE] = fw_export_block_quantize,
    [FW_OP_BLOCK_DEQUANTIZE] = fw_export_block_dequantize,
    [FW_OP_ATTENTION] = fw_export_attention,
    [FW_OP_ATTENTION_BACKWARD] = fw_export_attention,
};

static fw_status refuse(fw_location where, const char *text) {
    return fw_status_within(FW_FAIL_AT(FW_UNSUPPORTED, where, "%s", text), (fw_location){0},
                            "cudnn-frontend JSON cannot hold the graph");
}

/* Named sizes */

/* The first that is not a number, or 0. */
static fw_dim named_among(const fw_dim *dims, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!fw_dim_is_number(dims[i])) return dims[i];
    return 0;
}

static fw_status expect_number(fw_arena *arena, const fw_graph *graph, fw_dim named, fw_location where,
                               const char *label) {
    if (!named) return FW_OK;
    fw_text unfixed = {.arena = arena};
    for (size_t i = 0; i < fw_size_variable_count(graph->sizes); i++) {
        const fw_size_variable *size = fw_size_variable_at(graph->sizes, i);
        if (size->least < size->most)
            fw_text_printf(&unfixed, "%s%s=%" PRId64, unfixed.size ? "," : "", size->name, size->most);
    }
    return refuse(where,
                  fw_format(arena, "%s: the format has no named sizes, such as %s; fix them, as `--size %s` does",
                            label, fw_size_text(arena, graph->sizes, named), fw_text_string(&unfixed)));
}

static fw_status expect_fixed_tensors(fw_arena *arena, const fw_graph *graph, fw_tensors tensors) {
    FW_EACH (tensor, tensors) {
        const fw_tensor_data *data = fw_tensor_at(graph, *tensor);
        fw_dim named = named_among(data->type.dims, (size_t)data->type.rank);
        if (!named) named = named_among(data->strides, (size_t)data->type.rank);
        FW_TRY(expect_number(arena, graph, named, data->location, fw_tensor_label(arena, graph, *tensor)));
    }
    return FW_OK;
}

static fw_status expect_fixed_sizes(fw_arena *arena, const fw_graph *graph) {
    FW_TRY(expect_fixed_tensors(arena, graph, fw_graph_inputs(graph)));
    FW_EACH_NODE (node, graph) {
        fw_attrs attrs = fw_node_attrs(graph, node);
        FW_EACH (attr, attrs) {
            fw_dim named = attr->kind == FW_ATTR_INT    ? named_among(&attr->as.integer, 1)
                           : attr->kind == FW_ATTR_INTS ? named_among(attr->as.integers, attr->count)
                                                        : 0;
            FW_TRY(expect_number(arena, graph, named, fw_node_at(graph, node)->location,
                                 fw_node_label(arena, graph, node)));
        }
        FW_TRY(expect_fixed_tensors(arena, graph, fw_node_results(graph, node)));
    }
    return FW_OK;
}

/* Inputs and outputs */

static const char *type_obstacle(fw_arena *arena, const fw_type *type) {
    if (!fw_spell(fw_type_spellings, type->dtype))
        return fw_format(arena, "the format has no %s", fw_dtype_name(type->dtype));
    return fw_count_of(*type) ? NULL : "the format has no empty tensors";
}

static const char *interface_obstacle(fw_arena *arena, const fw_tensor_data *data) {
    if (!fw_json_accepts(data->name)) return "its name is not UTF-8";
    if (data->overwrites.id) return "the format cannot say that it is written over an input";
    if (data->kind != FW_TENSOR_SCALAR && data->alignment < FW_DEFAULT_ALIGNMENT)
        return fw_format(arena, "it is aligned to %zu bytes, and the format's readers assume %d", data->alignment,
                         FW_DEFAULT_ALIGNMENT);
    return type_obstacle(arena, &data->type);
}

static void give_refusal(fw_exporter *self, fw_tensor tensor, fw_location where, const char *label,
                         const char *obstacle) {
    fw_draft_refusal refusal = {where, fw_format(self->draft->arena, "%s: %s", label, obstacle)};
    fw_export_give(self, tensor, fw_draft_refused(self->draft, *fw_type_of(self->graph, tensor), refusal));
}

static void take_interface(fw_draft_tensor *tensor, const fw_tensor_data *data) {
    tensor->role = data->kind == FW_TENSOR_SCALAR ? FW_DRAFT_SCALAR : FW_DRAFT_BUFFER;
    tensor->name = data->name;
    tensor->uid = data->uid;
    if (!tensor->ragged_offsets) fw_draft_lay_out(tensor, data->type, data->strides);
}

static void export_input(fw_exporter *self, const fw_tensor_data *data) {
    fw_type stored = data->type.dtype == FW_BOOL ? fw_with_dtype(data->type, BOOL_IN_MEMORY) : data->type;
    const char *obstacle = interface_obstacle(self->draft->arena, data);
    if (obstacle) {
        give_refusal(self, data->self, data->location, data->name, obstacle);
        return;
    }
    fw_draft_tensor *tensor = fw_draft_new_tensor(self->draft, FW_DRAFT_BUFFER, stored);
    take_interface(tensor, data);
    tensor->will_be_ragged = fw_count_packed_reads(self->graph, data) > 0;
    fw_export_set(self, data->self, (fw_exported){tensor, data->type});
}

/* An output keeps the unit axes that its node gave it. */
static fw_type output_shape(const fw_exporter *self, const fw_tensor_data *data) {
    const fw_draft_tensor *made = fw_exported_value(self, data->self).tensor;
    if (made && made->type.rank >= fw_greater(data->type.rank, 1) && fw_differ_in_unit_axes(made->type, data->type))
        return made->type;
    return fw_at_rank(data->type, fw_export_rank(self, data->producer));
}

static bool can_be_output(const fw_draft_tensor *tensor, const fw_tensor_data *data) {
    if (tensor->role != FW_DRAFT_VIRTUAL || tensor->is_read || tensor->stays_virtual) return false;
    if (tensor->ragged_offsets) return true;
    fw_draft_tensor placed = *tensor;
    fw_draft_lay_out(&placed, data->type, data->strides);
    return !tensor->needs_unit_stride || placed.strides[placed.type.rank - 1] == 1;
}

static fw_status export_output(fw_exporter *self, const fw_tensor_data *data) {
    fw_arena *arena = self->draft->arena;
    fw_type shape = output_shape(self, data);
    shape.dtype = data->type.dtype == FW_BOOL ? BOOL_IN_MEMORY : data->type.dtype;
    fw_draft_tensor *tensor = fw_exported_value(self, data->self).tensor;
    if (!tensor || !tensor->ragged_offsets) tensor = fw_export_whole(self, data->self, shape);
    const fw_draft_refusal *refusal = fw_draft_refusal_of(tensor);
    if (refusal) return refuse(refusal->location, refusal->text);
    const char *obstacle = interface_obstacle(arena, data);
    if (obstacle) return refuse(data->location, fw_format(arena, "%s: %s", data->name, obstacle));
    if (!can_be_output(tensor, data)) tensor = fw_draft_copy(self->draft, tensor);
    take_interface(tensor, data);
    tensor->is_needed = true;
    return FW_OK;
}

/* Nodes */

static const char *translate(fw_exporter *self, fw_node node) {
    fw_op op = fw_node_op(self->graph, node);
    if (translations[op]) return translations[op](self, node);
    if (fw_op_has(op, FW_POINTWISE)) return fw_export_pointwise(self, node);
    return fw_op_has(op, FW_REDUCTION) ? fw_export_reduction(self, node) : "the format has no such node";
}

static const char *results_obstacle(const fw_exporter *self, fw_node node) {
    fw_tensors results = fw_node_results(self->graph, node);
    FW_EACH (result, results) {
        const char *obstacle = type_obstacle(self->draft->arena, fw_type_of(self->graph, *result));
        if (obstacle) return obstacle;
    }
    return NULL;
}

static fw_status export_nodes(fw_exporter *self, fw_node after, fw_node end, const char *origin);

/* `origin` is NULL for the graph's own nodes. For the others it names the node that they stand in for, and why. */
static fw_status export_node(fw_exporter *self, fw_node node, const char *origin) {
    fw_graph *graph = self->graph;
    fw_arena *arena = self->draft->arena;
    fw_node previous = fw_previous_node(graph, node);
    const char *label = origin
                            ? fw_format(arena, "%s; in its expansion, %s", origin, fw_op_name(fw_node_op(graph, node)))
                            : fw_node_label(arena, graph, node);
    const char *obstacle = results_obstacle(self, node);
    bool holds_results = !obstacle;
    if (holds_results) obstacle = translate(self, node);
    if (holds_results && obstacle && fw_expand_for_export(graph, node)) {
        FW_TRY(fw_graph_status(graph));
        return export_nodes(self, previous, node, origin ? origin : fw_format(arena, "%s: %s", label, obstacle));
    }
    fw_tensors results = fw_node_results(graph, node);
    FW_EACH (result, results) {
        if (obstacle) give_refusal(self, *result, fw_node_at(graph, node)->location, label, obstacle);
        if (fw_tensor_is_output(graph, *result)) FW_TRY(export_output(self, fw_tensor_at(graph, *result)));
    }
    return FW_OK;
}

/* Those between the two. Empty handles stand for the graph's ends. */
static fw_status export_nodes(fw_exporter *self, fw_node after, fw_node end, const char *origin) {
    fw_node node = after.id ? fw_next_node(self->graph, after) : fw_first_node(self->graph);
    for (; node.id != end.id; node = fw_next_node(self->graph, node)) FW_TRY(export_node(self, node, origin));
    return FW_OK;
}

static fw_status flatten(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rules[] = {{"inline-call", FW_OP_CALL, fw_replace_by_body},
                                    {"open-fusion", FW_OP_FUSION, fw_replace_by_body}};
    return fw_rewrite(context, graph, rules, FW_COUNT(rules));
}

fw_status fw_export_cudnn_json(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                               const char **text) {
    fw_draft draft = {arena, .is_deterministic = options->flags & FW_DETERMINISTIC};
    fw_exporter self = {&draft};
    FW_TRY(fw_graph_clone(arena, graph, options->sizes, &self.graph));
    FW_TRY(fw_verify_ir(arena, self.graph));
    fw_pass_context context = {.arena = arena, .scratch = arena};
    FW_TRY(flatten(&context, self.graph));
    FW_TRY(expect_fixed_sizes(arena, self.graph));
    fw_drop_packing_views(self.graph);
    FW_TRY(fw_pass_dead_code(&context, self.graph));
    fw_find_wanted_ranks(&self);
    FW_EACH (input, self.graph->inputs) export_input(&self, fw_tensor_at(self.graph, *input));
    FW_TRY(export_nodes(&self, (fw_node){0}, (fw_node){0}, NULL));
    *text = fw_draft_print(&draft, self.graph->name);
    return FW_OK;
}
