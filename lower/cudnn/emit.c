#include "lower/cudnn/emit.h"

#include "ir/infer.h"
#include "lower/cudnn/pointwise.h"

#include <math.h>
#include <string.h>

static const fw_dim single[FW_CUDNN_RANK] = {1, 1, 1};

struct fw_cudnn_emitter {
    fw_job *job;
    const fw_unit *unit;
    const fw_cudnn_fusion *fusion;
    fw_graph *body;
    fw_cudnn_writer *writer;
    fw_cudnn_value *values; /* by the id of the body's tensor */
    fw_map literals;        /* from an f32 to its value */
    FW_VEC(fw_cudnn_id) operations;
};

typedef fw_cudnn_emitter emitter;
typedef fw_cudnn_value value;

static bool has_dims(value v, const fw_dim *dims) { return !memcmp(v.dims, dims, sizeof v.dims); }

/* Tensors */

static value begin_tensor(emitter *e, fw_dtype type, fw_cudnn_layout layout, int64_t alignment) {
    value tensor = {fw_cudnn_begin(e->writer, FW_CUDNN_KIND(TENSOR))};
    memcpy(tensor.dims, layout.dims, sizeof tensor.dims);
    fw_cudnn_set_integer(e->writer, FW_CUDNN(ATTR, TENSOR_UNIQUE_ID), tensor.id);
    fw_cudnn_set_type(e->writer, FW_CUDNN(ATTR, TENSOR_DATA_TYPE), type);
    fw_cudnn_set_integers(e->writer, FW_CUDNN(ATTR, TENSOR_DIMENSIONS), layout.dims, FW_CUDNN_RANK);
    fw_cudnn_set_integers(e->writer, FW_CUDNN(ATTR, TENSOR_STRIDES), layout.strides, FW_CUDNN_RANK);
    fw_cudnn_set_integer(e->writer, FW_CUDNN(ATTR, TENSOR_BYTE_ALIGNMENT), alignment);
    return tensor;
}

static value virtual_tensor(emitter *e, fw_dtype type, const fw_dim *dims) {
    value tensor = begin_tensor(e, type, fw_cudnn_packed(e->body->sizes, dims), FW_CUDNN_FULL_ALIGNMENT);
    fw_cudnn_set_flag(e->writer, FW_CUDNN(ATTR, TENSOR_IS_VIRTUAL));
    return tensor;
}

static value by_value_tensor(emitter *e) {
    value tensor = begin_tensor(e, FW_F32, fw_cudnn_packed(e->body->sizes, single), FW_CUDNN_FULL_ALIGNMENT);
    fw_cudnn_set_flag(e->writer, FW_CUDNN(ATTR, TENSOR_IS_BY_VALUE));
    return tensor;
}

fw_cudnn_value fw_cudnn_literal(emitter *e, double number) {
    float rounded = (float)fw_convert((fw_scalar){.real = number}, FW_F64, FW_F32).real;
    value *known = fw_map_insert(e->writer->arena, &e->literals, &rounded, sizeof rounded, sizeof *known);
    if (!known->id) {
        *known = by_value_tensor(e);
        known->is_number = !isnan(rounded);
        fw_cudnn_bind_literal(e->writer, rounded);
    }
    return *known;
}

static value memory_tensor(emitter *e, const fw_cudnn_view *view, fw_cudnn_layout layout, fw_buffer buffer) {
    const fw_tensor_data *source = fw_tensor_at(e->body, view->source);
    fw_sizes *sizes = e->body->sizes;
    buffer.offset = fw_size_add(sizes, buffer.offset, fw_cudnn_byte_offset(e->fusion, view));
    value tensor = begin_tensor(e, source->type.dtype, layout, fw_cudnn_alignment(e->fusion, view));
    fw_dim columns = layout.dims[FW_CUDNN_COLUMNS];
    tensor.has_gapped_column = fw_size_least(sizes, columns) <= 1 && layout.strides[FW_CUDNN_ROWS] != columns;
    fw_cudnn_bind_buffer(e->writer, buffer, fw_cudnn_label(e->fusion, view->source));
    return tensor;
}

static value input_tensor(emitter *e, const fw_cudnn_view *view, fw_cudnn_layout layout) {
    fw_node table = fw_tensor_producer(e->body, view->source);
    fw_buffer buffer = table.id ? fw_job_table(e->job, e->body, table) : fw_unit_buffer(e->job, e->unit, view->source);
    return memory_tensor(e, view, layout, buffer);
}

static value output_tensor(emitter *e, const fw_cudnn_view *view) {
    return memory_tensor(e, view, view->layout, fw_unit_buffer(e->job, e->unit, view->source));
}

/* Pointwise operations */

static void begin_operation(emitter *e, fw_cudnn_constant kind) {
    FW_PUSH(e->writer->arena, e->operations, fw_cudnn_begin(e->writer, kind));
}

static fw_cudnn_id write_mode(emitter *e, const fw_cudnn_operation *operation) {
    fw_cudnn_id mode = fw_cudnn_begin(e->writer, FW_CUDNN_KIND(POINTWISE));
    fw_cudnn_set_enum(e->writer, FW_CUDNN(ATTR, POINTWISE_MODE), CUDNN_TYPE_POINTWISE_MODE, operation->mode);
    fw_cudnn_set_type(e->writer, FW_CUDNN(ATTR, POINTWISE_MATH_PREC), FW_F32);
    if (operation->parameter.value == CUDNN_ATTR_POINTWISE_AXIS)
        fw_cudnn_set_integer(e->writer, operation->parameter, (fw_dim)operation->parameter_value);
    else if (operation->parameter.name)
        fw_cudnn_set_real(e->writer, operation->parameter, operation->parameter_value);
    return mode;
}

static value write_operation(emitter *e, const fw_cudnn_operation *operation, value result) {
#define PORT(name) FW_CUDNN_ENTRY(ATTR, OPERATION_POINTWISE_##name)
    static const struct {
        fw_cudnn_constant operands[3], result;
    } forward = {{PORT(XDESC), PORT(BDESC), PORT(TDESC)}, PORT(YDESC)},
      gradient = {{PORT(DYDESC), PORT(XDESC)}, PORT(DXDESC)};
#undef PORT
    const __typeof__(forward) *ports = operation->is_gradient ? &gradient : &forward;
    fw_cudnn_id mode = write_mode(e, operation);
    begin_operation(e, FW_CUDNN_KIND(OPERATION_POINTWISE));
    fw_cudnn_refer(e->writer, FW_CUDNN(ATTR, OPERATION_POINTWISE_PW_DESCRIPTOR), mode);
    for (size_t i = 0; i < FW_COUNT(operation->operands) && operation->operands[i].id; i++) {
        fw_cudnn_refer(e->writer, ports->operands[i], operation->operands[i].id);
        result.follows_product |= operation->operands[i].follows_product;
    }
    fw_cudnn_refer(e->writer, ports->result, result.id);
    result.is_truth = operation->gives_truth;
    return result;
}

static value copy_to(emitter *e, value source, const fw_dim *dims) {
    fw_cudnn_operation copy = fw_cudnn_copy(source);
    return write_operation(e, &copy, virtual_tensor(e, FW_F32, dims));
}

static value broadcast(emitter *e, value source, const fw_dim *dims) {
    return has_dims(source, dims) ? source : copy_to(e, source, dims);
}

static value product_of(const emitter *e) { return e->values[fw_node_result(e->body, e->fusion->product.node, 0).id]; }

/* The matmul engine broadcasts only against what follows from the product, and finds that by first and second operands
 * alone. Adding (product < product), which is 0 even for NaN, brings a value into it. */
static value tie_to_product(emitter *e, value source) {
    value product = product_of(e);
    value zero = fw_cudnn_compute(e, (fw_cudnn_operation){FW_CUDNN(POINTWISE, CMP_LT), {product, product}});
    return fw_cudnn_compute(e, (fw_cudnn_operation){FW_CUDNN(POINTWISE, ADD), {zero, source}});
}

static void prepare_after_product(emitter *e, value operands[3], fw_dim dims[FW_CUDNN_RANK]) {
    memcpy(dims, single, sizeof single);
    for (size_t i = 0; i < 3 && operands[i].id; i++)
        for (int axis = 0; axis < FW_CUDNN_RANK; axis++)
            if (operands[i].dims[axis] != 1) dims[axis] = operands[i].dims[axis];
    bool is_covered = has_dims(operands[0], dims) || has_dims(operands[1], dims);
    bool is_reached = !operands[2].follows_product || operands[0].follows_product || operands[1].follows_product;
    if (is_covered && is_reached) return;
    operands[0] = tie_to_product(e, operands[0]);
    memcpy(dims, operands[0].dims, sizeof single);
}

/* Gives the dims of the operation's result, and puts its operands into a form that cuDNN takes. It sees a column with
 * gaps as another layout than a packed one. Its pointwise engine reliably broadcasts only a second operand, or that of
 * a copy. */
static void prepare(emitter *e, fw_cudnn_operation *operation, fw_dim dims[FW_CUDNN_RANK]) {
    value *operands = operation->operands;
    for (size_t i = 0; i < FW_COUNT(operation->operands) && operands[1].id; i++)
        if (operands[i].has_gapped_column) operands[i] = copy_to(e, operands[i], operands[i].dims);
    if (e->fusion->product.node.id) {
        prepare_after_product(e, operands, dims);
        return;
    }
    memcpy(dims, e->fusion->dims, sizeof single);
    if (operation->mode.value != CUDNN_POINTWISE_IDENTITY) operands[0] = broadcast(e, operands[0], dims);
    if (operands[2].id) operands[2] = broadcast(e, operands[2], dims);
}

fw_cudnn_value fw_cudnn_compute(emitter *e, fw_cudnn_operation operation) {
    fw_dim dims[FW_CUDNN_RANK];
    prepare(e, &operation, dims);
    return write_operation(e, &operation, virtual_tensor(e, FW_F32, dims));
}

/* Reading */

/* GEN_INDEX takes its dims from an operand, whose values it ignores. */
static value count_along(emitter *e, const fw_cudnn_layout *layout) {
    int axis = 0;
    while (axis < FW_CUDNN_RANK && layout->dims[axis] == 1) axis++;
    if (axis == FW_CUDNN_RANK) return fw_cudnn_literal(e, 0);
    value shape = e->fusion->product.node.id ? product_of(e) : fw_cudnn_literal(e, 0);
    fw_cudnn_operation index = {
        FW_CUDNN(POINTWISE, GEN_INDEX), {broadcast(e, shape, e->fusion->dims)}, FW_CUDNN(ATTR, POINTWISE_AXIS), axis};
    return write_operation(e, &index, virtual_tensor(e, FW_I32, e->fusion->dims));
}

static value read_source(emitter *e, fw_tensor tensor) {
    const fw_cudnn_tensor *traced = &e->fusion->tensors[tensor.id];
    fw_dtype type = fw_cudnn_source_type(e->fusion, tensor);
    if (traced->origin == FW_CUDNN_LITERAL) return fw_cudnn_literal(e, traced->literal);
    if (traced->origin == FW_CUDNN_INDEX) return count_along(e, &traced->read.layout);
    if (traced->origin == FW_CUDNN_SCALAR) {
        value scalar = by_value_tensor(e);
        fw_cudnn_bind_scalar(e->writer, fw_unit_buffer(e->job, e->unit, traced->read.source), type,
                             fw_cudnn_label(e->fusion, traced->read.source));
        return scalar;
    }
    value loaded = input_tensor(e, &traced->read, traced->read.layout);
    return type == FW_BOOL ? fw_cudnn_compute(e, fw_cudnn_is_not_zero(e, loaded)) : loaded;
}

static value value_of(emitter *e, fw_tensor tensor) {
    if (!e->values[tensor.id].id) e->values[tensor.id] = read_source(e, tensor);
    return e->values[tensor.id];
}

static value operand_of(emitter *e, fw_node node, size_t position) {
    fw_tensor tensor = fw_node_input(e->body, node, position);
    bool is_compared = fw_op_has(fw_node_op(e->body, node), FW_COMPARES);
    if (!is_compared || !fw_tensor_is_literal(e->body, tensor, NULL)) return value_of(e, tensor);
    fw_scalar rounded = fw_literal_operand(e->body, node, position);
    return fw_cudnn_literal(e, fw_convert(rounded, fw_compute_type(e->body, node), FW_F64).real);
}

/* Nodes */

/* The output itself where the result fills it. A virtual integer stays in f32, which the numerics check allows. */
static value result_tensor(emitter *e, fw_tensor result, const fw_dim *dims, fw_dtype integer_type) {
    const fw_cudnn_view *written = &e->fusion->tensors[result.id].written;
    if (written->source.id && !memcmp(dims, e->fusion->dims, sizeof e->fusion->dims)) return output_tensor(e, written);
    fw_dtype type = fw_tensor_type(e->body, result);
    return virtual_tensor(e, fw_is_float(type) ? type : integer_type, dims);
}

static void finish_result(emitter *e, fw_tensor result, fw_cudnn_operation last) {
    fw_dim dims[FW_CUDNN_RANK];
    prepare(e, &last, dims);
    e->values[result.id] = write_operation(e, &last, result_tensor(e, result, dims, FW_F32));
}

static void emit_pointwise(emitter *e, fw_node node) {
    value operands[3] = {0};
    for (size_t i = 0; i < fw_node_inputs(e->body, node).count; i++) operands[i] = operand_of(e, node, i);
    fw_cudnn_operation last = fw_cudnn_expand(e, e->body, node, operands);
    fw_tensor result = fw_node_result(e->body, node, 0);
    fw_dtype type = fw_tensor_type(e->body, result);
    if (type == FW_BOOL && !last.gives_truth) last = fw_cudnn_is_not_zero(e, fw_cudnn_compute(e, last));
    if (fw_cudnn_is_fp8(type)) last = fw_cudnn_saturate(e, fw_cudnn_compute(e, last), type);
    finish_result(e, result, last);
}

/* An 8-bit operand beside a 16-bit one is widened on its way to the tensor cores. */
static value product_operand(emitter *e, size_t side) {
    const fw_cudnn_product *product = &e->fusion->product;
    fw_tensor operand = product->operands[side];
    value loaded = input_tensor(e, &e->fusion->tensors[operand.id].read, product->layouts[side]);
    if (fw_dtype_bits(fw_cudnn_source_type(e->fusion, operand)) == fw_dtype_bits(product->operand_type)) return loaded;
    value widened = begin_tensor(e, product->operand_type, product->layouts[side], FW_CUDNN_FULL_ALIGNMENT);
    fw_cudnn_set_flag(e->writer, FW_CUDNN(ATTR, TENSOR_IS_VIRTUAL));
    fw_cudnn_operation copy = fw_cudnn_copy(loaded);
    return write_operation(e, &copy, widened);
}

static void emit_product(emitter *e, const fw_cudnn_product *product) {
    value left = product_operand(e, 0);
    value right = product_operand(e, 1);
    fw_tensor result = fw_node_result(e->body, product->node, 0);
    fw_dtype type = fw_tensor_type(e->body, result);
    e->values[result.id] = fw_cudnn_is_fp8(type) ? virtual_tensor(e, product->compute_type, e->fusion->dims)
                                                 : result_tensor(e, result, e->fusion->dims, FW_I32);
    e->values[result.id].follows_product = true;
    fw_cudnn_id settings = fw_cudnn_begin(e->writer, FW_CUDNN_KIND(MATMUL));
    fw_cudnn_set_type(e->writer, FW_CUDNN(ATTR, MATMUL_COMP_TYPE), product->compute_type);
    begin_operation(e, FW_CUDNN_KIND(OPERATION_MATMUL));
    fw_cudnn_refer(e->writer, FW_CUDNN(ATTR, OPERATION_MATMUL_DESC), settings);
    fw_cudnn_refer(e->writer, FW_CUDNN(ATTR, OPERATION_MATMUL_ADESC), left.id);
    fw_cudnn_refer(e->writer, FW_CUDNN(ATTR, OPERATION_MATMUL_BDESC), right.id);
    fw_cudnn_refer(e->writer, FW_CUDNN(ATTR, OPERATION_MATMUL_CDESC), e->values[result.id].id);
    if (fw_cudnn_is_fp8(type)) finish_result(e, result, fw_cudnn_saturate(e, e->values[result.id], type));
}

/* Copies out a value that no operation has put in its output. */
static void finish_store(emitter *e, fw_tensor stored) {
    const fw_cudnn_tensor *traced = &e->fusion->tensors[stored.id];
    fw_cudnn_operation copy = fw_cudnn_copy(value_of(e, stored));
    if (traced->origin != FW_CUDNN_COMPUTED || !has_dims(copy.operands[0], e->fusion->dims))
        write_operation(e, &copy, output_tensor(e, &traced->written));
}

void fw_cudnn_emit(fw_job *job, const fw_unit *unit, const fw_cudnn_fusion *fusion, fw_cudnn_writer *writer) {
    emitter e = {job, unit, fusion, fusion->body, writer, FW_NEW(writer->arena, value, fusion->body->tensors.count)};
    if (fusion->product.node.id) emit_product(&e, &fusion->product);
    FW_EACH_NODE (node, e.body) {
        if (node.id != fusion->product.node.id && fw_cudnn_computes(fusion, node)) emit_pointwise(&e, node);
    }
    FW_EACH (stored, fusion->stored) finish_store(&e, *stored);
    fw_cudnn_begin(writer, FW_CUDNN_KIND(OPERATIONGRAPH));
    fw_cudnn_refer_to_all(writer, FW_CUDNN(ATTR, OPERATIONGRAPH_OPS), e.operations.items, e.operations.count);
}
