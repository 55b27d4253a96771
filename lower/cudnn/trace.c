/* cuDNN has no views, so they become the strides and offsets with which tensors are read and written. */
#include "lower/cudnn/fusion.h"

#include "base/integer.h"
#include "ir/infer.h"
#include "ir/product.h"
#include "lower/cudnn/pointwise.h"

#include <limits.h>
#include <string.h>

/* cuDNN takes more, but can then spend minutes on compiling a kernel. After a product the first two are halved. */
enum { MOST_OPERATIONS = 48, MOST_LOADS = 10, MOST_STORES = 4, OPERATIONS_OF_BUILT_OP = 4 };

fw_status fw_cudnn_refuse(const fw_cudnn_fusion *fusion, fw_node node, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *reason = fw_format_v(fusion->arena, format, arguments);
    va_end(arguments);
    return FW_FAIL_AT(FW_UNSUPPORTED, fw_node_at(fusion->body, node)->location, "%s: %s",
                      fw_node_label(fusion->arena, fusion->body, node), reason);
}

fw_node fw_cudnn_node_at(const fw_cudnn_fusion *fusion, fw_tensor tensor) {
    const fw_tensor_data *data = fw_tensor_at(fusion->body, tensor);
    return data->producer.id ? data->producer : data->users.count ? data->users.items[0] : fusion->body->last;
}

const char *fw_cudnn_label(const fw_cudnn_fusion *fusion, fw_tensor tensor) {
    return fw_tensor_label(fusion->arena, fusion->body, tensor);
}

fw_dtype fw_cudnn_source_type(const fw_cudnn_fusion *fusion, fw_tensor tensor) {
    return fw_own_type(fusion->body, fusion->tensors[tensor.id].read.source);
}

bool fw_cudnn_computes(const fw_cudnn_fusion *fusion, fw_node node) {
    return fusion->tensors[fw_node_result(fusion->body, node, 0).id].origin == FW_CUDNN_COMPUTED;
}

fw_dim fw_cudnn_byte_offset(const fw_cudnn_fusion *fusion, const fw_cudnn_view *view) {
    fw_dtype type = fw_tensor_at(fusion->body, view->source)->type.dtype;
    return fw_size_mul(fusion->body->sizes, view->offset, fw_dtype_bits(type) / CHAR_BIT);
}

int64_t fw_cudnn_alignment(const fw_cudnn_fusion *fusion, const fw_cudnn_view *view) {
    int64_t declared = fw_gcd((int64_t)fw_tensor_at(fusion->body, view->source)->alignment, FW_CUDNN_FULL_ALIGNMENT);
    return fw_gcd(declared, fw_size_divisor(fusion->body->sizes, fw_cudnn_byte_offset(fusion, view)));
}

/* Carves the dims of `to` out of the contiguous runs of `from`, innermost first. False if one would span two runs. */
static bool reshape_strides(fw_sizes *sizes, const fw_type *from, const fw_type *to, fw_dim *strides) {
    fw_dim old[FW_MAX_RANK], run = 1, stride = 1;
    memcpy(old, strides, sizeof old);
    int next = from->rank - 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        fw_dim dim = to->dims[axis];
        while (dim != 1 && (run == 1 || fw_size_mod(sizes, run, dim) != 0)) {
            while (next >= 0 && from->dims[next] == 1) next--;
            if (next < 0 || (run != 1 && old[next] != fw_size_mul(sizes, stride, run))) return false;
            if (run == 1) stride = old[next];
            run = fw_size_mul(sizes, run, from->dims[next--]);
        }
        strides[axis] = stride;
        run = fw_size_div(sizes, run, dim);
        stride = fw_size_mul(sizes, stride, dim);
    }
    return true;
}

/* Turns a view of the node's operand into one of its result. False if strides cannot say that. */
static bool apply_view(fw_graph *body, fw_node node, fw_cudnn_view *view) {
    const fw_type *from = fw_type_of(body, fw_node_input(body, node, 0));
    const fw_type *to = fw_type_of(body, fw_node_result(body, node, 0));
    const fw_cudnn_view old = *view;
    switch (fw_node_op(body, node)) {
    case FW_OP_CAST: return true;
    case FW_OP_RESHAPE: return reshape_strides(body->sizes, from, to, view->strides);
    case FW_OP_TRANSPOSE:
        for (int i = 0; i < to->rank; i++) view->strides[i] = old.strides[fw_node_ints(body, node, "order").items[i]];
        return true;
    case FW_OP_BROADCAST:
        for (int i = 0, axis = from->rank - to->rank; i < to->rank; i++, axis++)
            view->strides[i] = axis < 0 || from->dims[axis] == 1 ? 0 : old.strides[axis];
        return true;
    case FW_OP_SLICE: {
        fw_dim *stride = &view->strides[fw_node_attr(body, node, "axis").as.integer];
        view->offset = fw_size_mul_add(body->sizes, fw_node_attr(body, node, "start").as.integer, *stride, old.offset);
        *stride = fw_size_mul(body->sizes, *stride, fw_node_attr(body, node, "step").as.integer);
        return view->offset != FW_NO_SIZE && *stride != FW_NO_SIZE;
    }
    default: return false;
    }
}

/* The reverse, for a reshape or a transpose. */
static bool undo_view(fw_graph *body, fw_node node, fw_cudnn_view *view) {
    const fw_type *from = fw_type_of(body, fw_node_result(body, node, 0));
    if (fw_node_op(body, node) == FW_OP_RESHAPE)
        return reshape_strides(body->sizes, from, fw_type_of(body, fw_node_input(body, node, 0)), view->strides);
    const fw_cudnn_view old = *view;
    for (int i = 0; i < from->rank; i++) view->strides[fw_node_ints(body, node, "order").items[i]] = old.strides[i];
    return true;
}

static fw_cudnn_view whole(const fw_tensor_data *tensor) {
    fw_cudnn_view view = {tensor->self};
    memcpy(view.strides, tensor->strides, sizeof view.strides);
    return view;
}

static void trace_inputs(fw_cudnn_fusion *fusion) {
    for (uint32_t id = 1; id < fusion->body->tensors.count; id++) {
        const fw_tensor_data *data = fusion->body->tensors.items[id];
        fw_cudnn_tensor *tensor = &fusion->tensors[id];
        if (data->kind == FW_TENSOR_RESULT) continue;
        tensor->read = whole(data);
        tensor->origin = data->kind == FW_TENSOR_SCALAR ? FW_CUDNN_SCALAR : FW_CUDNN_MEMORY;
        if (data->kind != FW_TENSOR_LITERAL) continue;
        tensor->origin = FW_CUDNN_LITERAL;
        tensor->literal = fw_convert(data->literal, data->type.dtype, FW_F64).real;
    }
}

static void trace_constant(fw_graph *body, fw_node node, fw_cudnn_tensor *result) {
    const fw_type *type = fw_type_of(body, result->read.source);
    fw_attr values = fw_node_attr(body, node, "values");
    if (values.count != 1) {
        result->origin = FW_CUDNN_MEMORY;
        fw_row_major_strides(body->sizes, type, result->read.strides);
        return;
    }
    fw_scalar value = fw_convert(fw_load_element(values.data_type, values.as.data, 0), values.data_type, type->dtype);
    result->origin = FW_CUDNN_LITERAL;
    result->literal = fw_convert(value, type->dtype, FW_F64).real;
}

/* Whether `to` holds every value of `from`, so that reading the one is as good as reading the other. */
static bool holds(fw_dtype to, fw_dtype from) {
    if (to == from) return true;
    if (to == FW_F32 && (from == FW_F16 || from == FW_BF16)) return true;
    return (to == FW_F32 || to == FW_F16 || to == FW_BF16) &&
           (from == FW_I8 || from == FW_U8 || from == FW_F8E4M3 || from == FW_F8E5M2);
}

static fw_status trace_computation(fw_cudnn_fusion *fusion, fw_node node, fw_cudnn_tensor *result) {
    bool is_product = fw_node_op(fusion->body, node) == FW_OP_MATMUL;
    if (is_product && fusion->product.node.id) return fw_cudnn_refuse(fusion, node, "cuDNN fuses only one product");
    if (is_product && fw_has_scales(fusion->body, node))
        return fw_cudnn_refuse(fusion, node, "the cudnn backend does not take a product with scales");
    if (is_product) fusion->product.node = node;
    *result = (fw_cudnn_tensor){FW_CUDNN_COMPUTED, .follows_product = is_product};
    fw_tensors inputs = fw_node_inputs(fusion->body, node);
    for (size_t i = 0; i < inputs.count; i++) {
        if (!inputs.items[i].id) continue; /* a product's absent scales */
        fw_cudnn_tensor *operand = &fusion->tensors[inputs.items[i].id];
        if (operand->origin == FW_CUDNN_RESHAPED || (is_product && operand->origin != FW_CUDNN_MEMORY))
            return fw_cudnn_refuse(fusion, node, "cuDNN needs %s to be in memory",
                                   fw_cudnn_label(fusion, inputs.items[i]));
        if (is_product) fusion->product.operands[i] = inputs.items[i];
        operand->is_loaded |= !is_product && fw_cudnn_is_source(operand);
        result->follows_product |= operand->follows_product;
    }
    return FW_OK;
}

/* A view, or a cast, which is one if it changes no value. */
static fw_status trace_move(fw_cudnn_fusion *fusion, fw_node node, fw_cudnn_tensor *result) {
    fw_graph *body = fusion->body;
    fw_op op = fw_node_op(body, node);
    fw_tensor input = fw_node_input(body, node, 0);
    fw_dtype from = fw_own_type(body, input), to = fw_tensor_type(body, fw_node_result(body, node, 0));
    const fw_cudnn_tensor *operand = &fusion->tensors[input.id];
    *result = (fw_cudnn_tensor){operand->origin, operand->read, operand->literal};
    if (fw_cudnn_is_source(operand) && holds(to, from) && apply_view(body, node, &result->read)) return FW_OK;
    if (op == FW_OP_CAST) return trace_computation(fusion, node, result);
    if (from != to) return fw_cudnn_refuse(fusion, node, "cuDNN cannot convert within a view; write a cast");
    result->origin = FW_CUDNN_RESHAPED;
    if (op == FW_OP_RESHAPE || op == FW_OP_TRANSPOSE) return FW_OK;
    return fw_cudnn_refuse(fusion, node, "cuDNN needs %s to be in memory", fw_cudnn_label(fusion, input));
}

static fw_status trace_node(fw_cudnn_fusion *fusion, fw_node node) {
    fw_graph *body = fusion->body;
    const fw_tensor_data *data = fw_tensor_at(body, fw_node_result(body, node, 0));
    fw_cudnn_tensor *result = &fusion->tensors[data->self.id];
    result->read.source = data->self;
    switch (fw_node_op(body, node)) {
    case FW_OP_CONSTANT: trace_constant(body, node, result); break;
    case FW_OP_IOTA:
        result->origin = FW_CUDNN_INDEX;
        result->read.strides[fw_node_attr(body, node, "axis").as.integer] = 1;
        break;
    case FW_OP_CAST:
    case FW_OP_RESHAPE:
    case FW_OP_TRANSPOSE:
    case FW_OP_BROADCAST:
    case FW_OP_SLICE: FW_TRY(trace_move(fusion, node, result)); break;
    default:
        if (fw_node_op(body, node) != FW_OP_MATMUL && !fw_op_has(fw_node_op(body, node), FW_POINTWISE))
            return fw_cudnn_refuse(fusion, node, "the cudnn backend does not take this op");
        FW_TRY(trace_computation(fusion, node, result));
    }
    return data->users.count || data->is_output ? FW_OK : fw_cudnn_refuse(fusion, node, "nothing reads its result");
}

static fw_status trace_output(fw_cudnn_fusion *fusion, fw_tensor output) {
    fw_graph *body = fusion->body;
    fw_node writer = fw_cudnn_node_at(fusion, output);
    fw_cudnn_view view = whole(fw_tensor_at(body, output));
    fw_tensor value = output;
    while (fusion->tensors[value.id].origin == FW_CUDNN_RESHAPED) {
        fw_node node = fw_tensor_producer(body, value);
        if (!undo_view(body, node, &view))
            return fw_cudnn_refuse(fusion, node, "cuDNN has only strides, and none give this order of elements");
        value = fw_node_input(body, node, 0);
    }
    fw_cudnn_tensor *tensor = &fusion->tensors[value.id];
    if (tensor->written.source.id) return fw_cudnn_refuse(fusion, writer, "cuDNN stores a value only once");
    if (fusion->product.node.id && !tensor->follows_product)
        return fw_cudnn_refuse(fusion, writer, "cuDNN stores only what follows from the product");
    tensor->written = view;
    tensor->is_loaded = fw_cudnn_is_source(tensor);
    FW_PUSH(fusion->arena, fusion->stored, value);
    fw_tensor shaped =
        fusion->product.node.id ? fw_node_result(body, fusion->product.node, 0) : fusion->stored.items[0];
    if (fw_dims_equal(fw_type_of(body, value), fw_type_of(body, shaped))) return FW_OK;
    return fw_cudnn_refuse(fusion, writer, "cuDNN needs it to have the dims of %s", fw_cudnn_label(fusion, shaped));
}

/* An element may be overwritten only by the thread that reads it. */
static fw_status check_in_place(const fw_cudnn_fusion *fusion, fw_tensor value) {
    const fw_graph *body = fusion->body;
    const fw_cudnn_view *written = &fusion->tensors[value.id].written;
    fw_tensor input = fw_tensor_overwrites(body, written->source);
    const fw_type *type = fw_type_of(body, value);
    for (fw_tensor other = {1}; input.id && other.id < body->tensors.count; other.id++) {
        const fw_cudnn_tensor *reader = &fusion->tensors[other.id];
        if (reader->origin != FW_CUDNN_MEMORY || reader->read.source.id != input.id) continue;
        bool is_multiplied = other.id == fusion->product.operands[0].id || other.id == fusion->product.operands[1].id;
        bool is_in_step = fw_dims_equal(fw_type_of(body, other), type) && reader->read.offset == 0 &&
                          !memcmp(reader->read.strides, written->strides, (size_t)type->rank * sizeof(fw_dim));
        if (is_multiplied || (reader->is_loaded && !is_in_step))
            return fw_cudnn_refuse(fusion, fw_cudnn_node_at(fusion, written->source),
                                   "it would overwrite elements of %s that are still to be read",
                                   fw_cudnn_label(fusion, input));
    }
    return FW_OK;
}

static fw_status check_size(const fw_cudnn_fusion *fusion) {
    size_t operations = 0, loads = 0, share = fusion->product.node.id ? 2 : 1;
    FW_EACH_NODE (node, fusion->body) {
        bool is_built = fw_cudnn_traits(fw_node_op(fusion->body, node)) & FW_CUDNN_BUILT;
        if (!fw_cudnn_computes(fusion, node)) continue;
        operations += is_built ? OPERATIONS_OF_BUILT_OP : 1;
        if (fw_cudnn_is_fp8(fw_tensor_type(fusion->body, fw_node_result(fusion->body, node, 0))))
            operations += OPERATIONS_OF_BUILT_OP;
    }
    for (size_t id = 1; id < fusion->body->tensors.count; id++)
        loads += fusion->tensors[id].is_loaded && fusion->tensors[id].origin != FW_CUDNN_LITERAL;
    if (operations <= MOST_OPERATIONS / share && loads <= MOST_LOADS / share && fusion->stored.count <= MOST_STORES)
        return FW_OK;
    return fw_cudnn_refuse(fusion, fusion->body->last,
                           "one cuDNN call is kept to about %zu operations, %zu pointwise inputs and %d outputs",
                           MOST_OPERATIONS / share, MOST_LOADS / share, MOST_STORES);
}

fw_status fw_cudnn_trace(fw_cudnn_fusion *fusion) {
    fusion->tensors = FW_NEW(fusion->arena, fw_cudnn_tensor, fusion->body->tensors.count);
    trace_inputs(fusion);
    FW_EACH_NODE (node, fusion->body) FW_TRY(trace_node(fusion, node));
    FW_EACH (output, fusion->body->outputs) FW_TRY(trace_output(fusion, *output));
    FW_EACH (value, fusion->stored) FW_TRY(check_in_place(fusion, *value));
    return check_size(fusion);
}
