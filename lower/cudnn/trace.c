/* Finds what a body reads, computes and stores, with its views turned into strides. */
#include "lower/cudnn/fusion.h"

#include "ir/attention.h"
#include "ir/infer.h"

#include <math.h>
#include <string.h>

bool fw_cudnn_sweeps(fw_op op) {
    return fw_op_has(op, FW_POINTWISE) || op == FW_OP_REDUCE_SUM || op == FW_OP_REDUCE_MIN || op == FW_OP_REDUCE_MAX ||
           op == FW_OP_REDUCE_AMAX || op == FW_OP_GENSTATS;
}

static fw_cudnn_fusion start(fw_cudnn_lowering *lowering, fw_graph *body, fw_node anchor) {
    fw_cudnn_fusion fusion = {lowering, lowering->arena, &lowering->graph, body, .anchor = anchor};
    fusion.tensors = FW_NEW(fusion.arena, fw_cudnn_tensor, body->tensors.count);
    fusion.is_taken = FW_NEW(fusion.arena, bool, body->nodes.count);
    for (uint32_t id = 1; id < body->tensors.count; id++) {
        const fw_tensor_data *data = body->tensors.items[id];
        fw_cudnn_tensor *tensor = &fusion.tensors[id];
        *tensor = (fw_cudnn_tensor){FW_CUDNN_COMPUTED, .type = data->type};
        if (data->kind == FW_TENSOR_RESULT) continue;
        tensor->read = fw_cudnn_whole(body, data->self);
        tensor->origin = data->kind == FW_TENSOR_SCALAR ? FW_CUDNN_SCALAR : FW_CUDNN_MEMORY;
        if (data->kind != FW_TENSOR_LITERAL) continue;
        tensor->origin = FW_CUDNN_LITERAL;
        tensor->number = fw_convert(data->literal, data->type.dtype, FW_F64).real;
    }
    return fusion;
}

/* Nodes */

static void trace_constant(fw_graph *body, fw_node node, fw_cudnn_tensor *result) {
    fw_attr values = fw_node_attr(body, node, "values");
    if (values.count != 1) {
        result->origin = FW_CUDNN_MEMORY;
        fw_row_major_strides(body->sizes, &result->type, result->read.strides);
        return;
    }
    fw_dtype type = result->type.dtype;
    fw_scalar value = fw_convert(fw_load_element(values.data_type, values.as.data, 0), values.data_type, type);
    result->origin = FW_CUDNN_LITERAL;
    result->number = fw_convert(value, type, FW_F64).real;
}

static void trace_index(const fw_graph *body, int axis, fw_cudnn_tensor *result) {
    result->origin = FW_CUDNN_INDEX;
    memset(result->read.strides, 0, sizeof result->read.strides);
    result->read.strides[axis] = 1;
    result->number = (double)fw_dim_most(body, result->type.dims[axis]);
}

static void trace_size(const fw_graph *body, fw_node node, fw_cudnn_tensor *result) {
    result->origin = FW_CUDNN_SIZE;
    result->size = fw_node_attr(body, node, "size").as.integer;
    result->number = fmax(-(double)fw_dim_least(body, result->size), (double)fw_dim_most(body, result->size));
}

static fw_status trace_computation(const fw_cudnn_fusion *fusion, fw_node node) {
    const fw_graph *body = fusion->body;
    fw_op op = fw_node_op(body, node);
    bool follows_anchor = !fw_cudnn_sweeps(op);
    if (follows_anchor && !fusion->anchor.id) return fw_cudnn_refuse(fusion, node, "cuDNN has no engine for it");
    fw_tensors inputs = fw_node_inputs(body, node);
    FW_EACH (input, inputs) {
        if (!input->id) continue;
        fw_cudnn_tensor *operand = fw_cudnn_traced(fusion, *input);
        if (operand->origin == FW_CUDNN_RESHAPED || operand->is_reduced)
            return fw_cudnn_refuse(fusion, node, "cuDNN needs %s to be in memory", fw_cudnn_label(fusion, *input));
        operand->is_loaded |= fw_cudnn_sweeps(op) && fw_cudnn_is_source(operand);
        follows_anchor |= operand->follows_anchor;
    }
    fw_tensors results = fw_node_results(body, node);
    FW_EACH (result, results) {
        fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, *result);
        *traced = (fw_cudnn_tensor){FW_CUDNN_COMPUTED, .type = traced->type, .follows_anchor = follows_anchor};
        traced->is_reduced = fw_cudnn_sweeps(op) && !fw_op_has(op, FW_POINTWISE);
    }
    return FW_OK;
}

/* Whether `to` holds every value of `from`, so that reading the one is as good as reading the other. */
static bool holds(fw_dtype to, fw_dtype from) {
    if (to == from || (to == FW_F32 && fw_cudnn_is_half(from))) return true;
    return (to == FW_F32 || fw_cudnn_is_half(to)) && (from == FW_I8 || from == FW_U8 || fw_cudnn_is_fp8(from));
}

/* A view, or a cast, which is one if it changes no value. */
static fw_status trace_move(const fw_cudnn_fusion *fusion, fw_node node, fw_cudnn_tensor *result) {
    const fw_graph *body = fusion->body;
    fw_op op = fw_node_op(body, node);
    fw_tensor input = fw_node_input(body, node, 0);
    fw_dtype from = fw_own_type(body, input), to = result->type.dtype;
    const fw_cudnn_tensor *operand = fw_cudnn_traced(fusion, input);
    *result = (fw_cudnn_tensor){operand->origin, operand->read, operand->number, operand->size, result->type};
    if (fw_cudnn_is_source(operand) && holds(to, from) && fw_cudnn_apply_view(body, node, &result->read)) return FW_OK;
    if (op == FW_OP_CAST) return trace_computation(fusion, node);
    if (from != to) return fw_cudnn_refuse(fusion, node, "cuDNN cannot convert within a view; write a cast");
    result->origin = FW_CUDNN_RESHAPED;
    if (op == FW_OP_RESHAPE || op == FW_OP_TRANSPOSE) return FW_OK;
    return fw_cudnn_refuse(fusion, node, "cuDNN needs %s to be in memory", fw_cudnn_label(fusion, input));
}

static fw_status trace_node(const fw_cudnn_fusion *fusion, fw_node node) {
    fw_graph *body = fusion->body;
    fw_tensor first = fw_node_result(body, node, 0);
    fw_cudnn_tensor *result = fw_cudnn_traced(fusion, first);
    result->read = (fw_cudnn_view){body, first};
    switch (fw_node_op(body, node)) {
    case FW_OP_CONSTANT: trace_constant(body, node, result); break;
    case FW_OP_IOTA: trace_index(body, (int)fw_node_attr(body, node, "axis").as.integer, result); break;
    case FW_OP_SIZE_VALUE: trace_size(body, node, result); break;
    case FW_OP_CAST:
    case FW_OP_RESHAPE:
    case FW_OP_TRANSPOSE:
    case FW_OP_BROADCAST:
    case FW_OP_SLICE: FW_TRY(trace_move(fusion, node, result)); break;
    default: FW_TRY(trace_computation(fusion, node));
    }
    fw_tensors results = fw_node_results(body, node);
    FW_EACH (tensor, results)
        if (fw_tensor_users(body, *tensor).count || fw_tensor_is_output(body, *tensor)) return FW_OK;
    return fw_cudnn_refuse(fusion, node, "nothing reads its result");
}

/* Outputs */

static void restore_reduced_axes(const fw_graph *body, fw_node reduction, fw_cudnn_tensor *result) {
    const fw_type *whole = fw_type_of(body, fw_node_input(body, reduction, 0));
    if (result->type.rank == whole->rank) return;
    unsigned axes = fw_axes_mask(body, reduction);
    for (int axis = whole->rank - 1, kept = result->type.rank; axis >= 0; axis--)
        result->written.strides[axis] = axes >> axis & 1 ? 0 : result->written.strides[--kept];
    fw_dtype dtype = result->type.dtype;
    result->type = fw_with_unit_axes(*whole, axes);
    result->type.dtype = dtype;
}

static fw_status trace_output(fw_cudnn_fusion *fusion, fw_tensor output) {
    const fw_graph *body = fusion->body;
    fw_cudnn_view view = fw_cudnn_whole(body, output);
    fw_tensor value = output;
    while (fw_cudnn_traced(fusion, value)->origin == FW_CUDNN_RESHAPED) {
        fw_node node = fw_tensor_producer(body, value);
        if (!fw_cudnn_undo_view(body, node, &view))
            return fw_cudnn_refuse(fusion, node, "cuDNN has only strides, and none give this order of elements");
        value = fw_node_input(body, node, 0);
    }
    fw_cudnn_tensor *tensor = fw_cudnn_traced(fusion, value);
    fw_node writer = fw_cudnn_node_at(fusion, output);
    if (tensor->written.source.id) return fw_cudnn_refuse(fusion, writer, "cuDNN stores a value only once");
    if (fusion->anchor.id && fw_cudnn_is_source(tensor))
        return fw_cudnn_refuse(fusion, writer, "cuDNN does not also copy in a call that computes");
    tensor->written = view;
    tensor->is_loaded = fw_cudnn_is_source(tensor);
    if (tensor->is_reduced) restore_reduced_axes(body, fw_tensor_producer(body, value), tensor);
    FW_PUSH(fusion->arena, fusion->stored, value);
    return FW_OK;
}

static bool is_only_swept(const fw_graph *body, fw_tensor tensor) {
    fw_nodes users = fw_tensor_users(body, tensor);
    FW_EACH (user, users)
        if (!fw_op_has(fw_node_op(body, *user), FW_POINTWISE | FW_VIEW)) return false;
    return true;
}

/* An element may be overwritten only by the thread that reads it, which is known of maps and of products' epilogues. */
static fw_status check_in_place(const fw_cudnn_fusion *fusion, fw_tensor value) {
    const fw_graph *body = fusion->body;
    const fw_cudnn_tensor *stored = fw_cudnn_traced(fusion, value);
    fw_cudnn_view in_step = stored->written;
    in_step.source = fw_tensor_overwrites(body, stored->written.source);
    bool is_mapped = !stored->is_reduced && !fw_op_has(fw_node_op(body, fusion->anchor), FW_COMPOSITE);
    for (fw_tensor other = {1}; in_step.source.id && other.id < body->tensors.count; other.id++) {
        const fw_cudnn_tensor *reader = fw_cudnn_traced(fusion, other);
        if (reader->origin != FW_CUDNN_MEMORY || reader->read.source.id != in_step.source.id) continue;
        bool is_in_step = is_mapped && fw_dims_equal(&reader->type, &stored->type) &&
                          fw_cudnn_same_view(&reader->read, &in_step, stored->type.rank);
        if (!is_only_swept(body, other) || (reader->is_loaded && !is_in_step))
            return fw_cudnn_refuse(fusion, fw_cudnn_node_at(fusion, stored->written.source),
                                   "it would overwrite elements of %s that are still to be read",
                                   fw_cudnn_label(fusion, in_step.source));
    }
    return FW_OK;
}

/* Empty tensors */

static bool is_empty_with(fw_sizes *sizes, const fw_type *type, fw_dim dim) {
    for (int axis = 0; axis < type->rank; axis++)
        if (type->dims[axis] == 0 || fw_size_at_least(sizes, type->dims[axis], 1) == fw_size_at_least(sizes, dim, 1))
            return true;
    return false;
}

/* The calls are skipped where the tensor is empty, so every result must then be empty too. */
static fw_status guard_against_empty(const fw_cudnn_fusion *fusion, fw_node node, fw_tensor tensor) {
    fw_sizes *sizes = fusion->body->sizes;
    const fw_type *type = &fw_cudnn_traced(fusion, tensor)->type;
    for (int axis = 0; axis < type->rank; axis++) {
        if (fw_size_least(sizes, type->dims[axis]) >= 1) continue;
        FW_EACH (value, fusion->stored)
            if (!is_empty_with(sizes, &fw_cudnn_traced(fusion, *value)->type, type->dims[axis]))
                return fw_cudnn_refuse(fusion, node, "%s can be empty when %s is not, which cuDNN does not take",
                                       fw_cudnn_label(fusion, tensor), fw_cudnn_label(fusion, *value));
        fusion->lowering->guard =
            fw_size_min(sizes, fusion->lowering->guard, fw_size_at_least(sizes, type->dims[axis], 1));
    }
    return FW_OK;
}

static fw_status guard_calls(const fw_cudnn_fusion *fusion) {
    FW_EACH_NODE (node, fusion->body) {
        fw_tensors inputs = fw_node_inputs(fusion->body, node);
        if (!fw_cudnn_computes(fusion, node)) continue;
        FW_EACH (input, inputs) FW_TRY(guard_against_empty(fusion, node, *input));
    }
    FW_EACH (value, fusion->stored) FW_TRY(guard_against_empty(fusion, fw_cudnn_node_at(fusion, *value), *value));
    return FW_OK;
}

fw_status fw_cudnn_trace(fw_cudnn_lowering *lowering, fw_graph *body, fw_node anchor, fw_cudnn_fusion *out) {
    *out = start(lowering, body, anchor);
    FW_EACH_NODE (node, body) FW_TRY(trace_node(out, node));
    FW_EACH (output, body->outputs) FW_TRY(trace_output(out, *output));
    FW_EACH (value, out->stored) FW_TRY(check_in_place(out, *value));
    return guard_calls(out);
}

fw_status fw_cudnn_trace_region(const fw_cudnn_fusion *outer, fw_graph *region, size_t score_count,
                                fw_cudnn_fusion *out) {
    *out = start(outer->lowering, region, (fw_node){0});
    for (size_t i = 0; i < region->inputs.count; i++) {
        fw_cudnn_tensor *input = fw_cudnn_traced(out, region->inputs.items[i]);
        int position = fw_tensor_at(region, region->inputs.items[i])->outer_position;
        if (position >= 0) {
            fw_tensor captured = fw_node_input(outer->body, outer->anchor, (size_t)position);
            *input = *fw_cudnn_traced(outer, captured);
            if (!fw_cudnn_is_source(input))
                return fw_cudnn_refuse(outer, outer->anchor, "cuDNN needs %s to be in memory",
                                       fw_cudnn_label(outer, captured));
        } else if (i < score_count) {
            input->origin = FW_CUDNN_COMPUTED;
        } else {
            trace_index(region, (int)(i - score_count), input);
        }
    }
    FW_EACH_NODE (node, region) {
        FW_TRY(trace_node(out, node));
        const fw_cudnn_tensor *result = fw_cudnn_traced(out, fw_node_result(region, node, 0));
        if (result->is_reduced || result->origin == FW_CUDNN_RESHAPED || result->type.rank > FW_ATTENTION_RANK)
            return fw_cudnn_refuse(out, node, "cuDNN's regions compute each score by itself");
    }
    fw_cudnn_tensor *yielded = fw_cudnn_traced(out, region->outputs.items[0]);
    yielded->is_loaded = fw_cudnn_is_source(yielded);
    return FW_OK;
}
