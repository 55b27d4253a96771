#include "lower/cudnn/sweep.h"

#include "ir/infer.h"
#include "lower/cudnn/pointwise.h"

#include <math.h>
#include <string.h>

/* cuDNN takes more, but can then spend minutes on compiling a kernel. Beside an anchor the first two are halved. */
enum { MOST_OPERATIONS = 48, MOST_LOADS = 10, MOST_STORES = 4 };

typedef fw_cudnn_value value;

static bool is_swept(const fw_cudnn_fusion *fusion, fw_node node) {
    return fw_cudnn_computes(fusion, node) && fw_cudnn_sweeps(fw_node_op(fusion->body, node));
}

bool fw_cudnn_has_sweep(const fw_cudnn_fusion *fusion) {
    FW_EACH_NODE (node, fusion->body)
        if (is_swept(fusion, node)) return true;
    return false;
}

/* A result of the anchor with other dims than its first, which its family stores. */
static bool is_statistic(const fw_cudnn_fusion *fusion, fw_tensor tensor) {
    return fusion->anchor.id && fw_tensor_producer(fusion->body, tensor).id == fusion->anchor.id &&
           tensor.id != fw_node_result(fusion->body, fusion->anchor, 0).id;
}

/* The stored value itself, or what it is reduced from. */
static fw_tensor swept_for(const fw_cudnn_fusion *fusion, fw_tensor stored) {
    const fw_graph *body = fusion->body;
    return fw_cudnn_traced(fusion, stored)->is_reduced ? fw_node_input(body, fw_tensor_producer(body, stored), 0)
                                                       : stored;
}

fw_tensor fw_cudnn_space_of(const fw_cudnn_fusion *fusion) {
    return fusion->anchor.id ? fw_node_result(fusion->body, fusion->anchor, 0)
                             : swept_for(fusion, fusion->stored.items[0]);
}

/* Checking */

static fw_status check_store(const fw_cudnn_fusion *fusion, fw_tensor stored) {
    const fw_graph *body = fusion->body;
    const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, stored);
    fw_node writer = fw_cudnn_node_at(fusion, traced->written.source);
    fw_tensor space = fw_cudnn_space_of(fusion);
    if (fw_op_has(fw_node_op(body, fusion->anchor), FW_PRODUCT) && !traced->follows_anchor)
        return fw_cudnn_refuse(fusion, writer, "cuDNN stores only what follows from the product");
    if (is_statistic(fusion, stored) ||
        fw_dims_equal(fw_type_of(body, swept_for(fusion, stored)), fw_type_of(body, space)))
        return FW_OK;
    return fw_cudnn_refuse(fusion, writer, "cuDNN needs it to have the dims of %s", fw_cudnn_label(fusion, space));
}

static fw_status check_node(const fw_cudnn_fusion *fusion, fw_node node, size_t *operations) {
    const fw_graph *body = fusion->body;
    fw_tensors inputs = fw_node_inputs(body, node), results = fw_node_results(body, node);
    FW_EACH (input, inputs) {
        fw_node maker = fw_tensor_producer(body, *input);
        bool is_foreign = maker.id && fw_cudnn_computes(fusion, maker) && !is_swept(fusion, maker) &&
                          fw_node_op(body, maker) != fw_node_op(body, fusion->anchor);
        if (is_foreign || is_statistic(fusion, *input))
            return fw_cudnn_refuse(fusion, node, "cuDNN needs %s to be in memory", fw_cudnn_label(fusion, *input));
    }
    FW_EACH (result, results)
        *operations += fw_cudnn_is_fp8(fw_tensor_type(body, *result)) ? FW_CUDNN_USUAL_EXPANSION : 0;
    fw_op op = fw_node_op(body, node);
    *operations += fw_cudnn_traits(op) & FW_CUDNN_BUILT ? fw_cudnn_expansion_length(op) : results.count;
    return FW_OK;
}

fw_status fw_cudnn_check_sweep(const fw_cudnn_fusion *fusion) {
    size_t operations = 0, loads = 0, stores = 0, share = fusion->anchor.id ? 2 : 1;
    FW_TRY(fw_cudnn_check_expectations(fusion));
    FW_EACH_NODE (node, fusion->body)
        if (is_swept(fusion, node)) FW_TRY(check_node(fusion, node, &operations));
    FW_EACH (stored, fusion->stored) {
        FW_TRY(check_store(fusion, *stored));
        stores += !is_statistic(fusion, *stored);
    }
    for (size_t id = 1; id < fusion->body->tensors.count; id++)
        loads += fusion->tensors[id].is_loaded && fusion->tensors[id].origin != FW_CUDNN_LITERAL;
    if (operations > MOST_OPERATIONS / share || loads > MOST_LOADS / share || stores > MOST_STORES)
        return fw_cudnn_refuse(fusion, fusion->body->last,
                               "one cuDNN call is kept to about %zu operations, %zu pointwise inputs and %d outputs",
                               MOST_OPERATIONS / share, MOST_LOADS / share, MOST_STORES);
    return fw_cudnn_check_numerics(fusion);
}

fw_cudnn_accesses fw_cudnn_accesses_of(const fw_cudnn_fusion *fusion) {
    fw_cudnn_accesses accesses = {0};
    FW_EACH (stored, fusion->stored)
        if (!is_statistic(fusion, *stored))
            FW_PUSH(fusion->arena, accesses, (fw_cudnn_access){*stored, &fw_cudnn_traced(fusion, *stored)->written});
    for (fw_tensor tensor = {1}; tensor.id < fusion->body->tensors.count; tensor.id++) {
        fw_cudnn_tensor *loaded = fw_cudnn_traced(fusion, tensor);
        if (loaded->is_loaded && (loaded->origin == FW_CUDNN_MEMORY || loaded->origin == FW_CUDNN_INDEX))
            FW_PUSH(fusion->arena, accesses, (fw_cudnn_access){tensor, &loaded->read});
    }
    return accesses;
}

fw_status fw_cudnn_check_indices(const fw_cudnn_fusion *fusion) {
    for (fw_tensor tensor = {1}; tensor.id < fusion->body->tensors.count; tensor.id++) {
        const fw_cudnn_tensor *index = fw_cudnn_traced(fusion, tensor);
        if (index->origin != FW_CUDNN_INDEX || !index->is_loaded) continue;
        bool counts_one_axis = index->read.offset == 0;
        for (int i = 0, axes = 0; i < fusion->graph->rank; i++)
            if (index->read.layout.dims[i] != 1) counts_one_axis &= !axes++ && index->read.layout.strides[i] == 1;
        if (!counts_one_axis)
            return fw_cudnn_refuse(fusion, fw_cudnn_node_at(fusion, tensor), "cuDNN counts only along a whole axis");
    }
    return FW_OK;
}

/* Reading */

static value in_memory(const fw_cudnn_fusion *fusion, const fw_cudnn_view *view) {
    return fw_cudnn_in_memory(fusion->graph, fw_cudnn_place_of(fusion, view), view->layout);
}

static value read_index(fw_cudnn_graph *graph, const fw_cudnn_layout *layout) {
    for (int axis = 0; axis < graph->rank; axis++)
        if (layout->dims[axis] != 1) return fw_cudnn_count_along(graph, axis);
    return fw_cudnn_literal(graph, 0);
}

static value read_source(const fw_cudnn_fusion *fusion, fw_tensor tensor) {
    const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, tensor);
    if (traced->origin == FW_CUDNN_INDEX) return read_index(fusion->graph, &traced->read.layout);
    if (traced->origin != FW_CUDNN_MEMORY) return fw_cudnn_by_value(fusion, tensor, FW_F32, 0);
    value loaded = in_memory(fusion, &traced->read);
    return loaded.type == FW_BOOL ? fw_cudnn_compute(fusion->graph, fw_cudnn_is_not_zero(fusion->graph, loaded))
                                  : loaded;
}

static value operand_of(const fw_cudnn_fusion *fusion, fw_node node, size_t position) {
    const fw_graph *body = fusion->body;
    fw_tensor tensor = fw_node_input(body, node, position);
    bool is_compared = fw_op_has(fw_node_op(body, node), FW_COMPARES);
    if (!is_compared || !fw_tensor_is_literal(body, tensor, NULL)) return fw_cudnn_value_of(fusion, tensor);
    fw_scalar rounded = fw_literal_operand(body, node, position);
    return fw_cudnn_literal(fusion->graph, fw_convert(rounded, fw_compute_type(body, node), FW_F64).real);
}

/* Writing */

/* The output itself where the result fills it. A virtual integer stays in f32, which the numerics check allows. */
static value result_tensor(const fw_cudnn_fusion *fusion, fw_tensor result, const fw_dim *dims, fw_dtype integer_type) {
    const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, result);
    if (traced->written.source.id && fw_cudnn_same_dims(fusion->graph, dims, fusion->graph->dims))
        return in_memory(fusion, &traced->written);
    return fw_cudnn_virtual(fusion->graph, fw_is_float(traced->type.dtype) ? traced->type.dtype : integer_type, dims);
}

static void finish_result(const fw_cudnn_fusion *fusion, fw_tensor result, fw_cudnn_operation last) {
    fw_dim dims[FW_CUDNN_MAX_RANK];
    fw_cudnn_prepare(fusion->graph, &last, dims);
    fw_cudnn_traced(fusion, result)->value =
        fw_cudnn_pointwise(fusion->graph, last, FW_F32, result_tensor(fusion, result, dims, FW_F32));
}

/* cuDNN's precompiled kernels for a convolution with a bias take no other form of it. */
static bool takes_native_relu(const fw_cudnn_fusion *fusion, fw_node node) {
    const fw_graph *body = fusion->body;
    if (!fusion->lowering->has_native_relu || fw_node_op(body, node) != FW_OP_RELU ||
        fw_node_attr(body, node, "lower").as.real != 0 || fw_node_attr(body, node, "slope").as.real != 0 ||
        fw_node_attr(body, node, "upper").as.real != INFINITY)
        return false;
    fw_cudnn_deviate(fusion, "with native_relu, cuDNN may give 0 for NaN in %s",
                     fw_cudnn_label(fusion, fw_node_result(body, node, 0)));
    return true;
}

static void write_pointwise(const fw_cudnn_fusion *fusion, fw_node node) {
    fw_cudnn_graph *graph = fusion->graph;
    value operands[3] = {0};
    for (size_t i = 0; i < fw_node_inputs(fusion->body, node).count; i++) operands[i] = operand_of(fusion, node, i);
    fw_cudnn_operation last = takes_native_relu(fusion, node) ? FW_CUDNN_OPERATION(RELU_FWD, operands[0])
                                                              : fw_cudnn_expand(graph, fusion->body, node, operands);
    fw_tensor result = fw_node_result(fusion->body, node, 0);
    fw_dtype type = fw_tensor_type(fusion->body, result);
    if (type == FW_BOOL && !last.gives_truth) last = fw_cudnn_is_not_zero(graph, fw_cudnn_compute(graph, last));
    if (fw_cudnn_is_fp8(type)) last = fw_cudnn_saturate(graph, fw_cudnn_compute(graph, last), type);
    finish_result(fusion, result, last);
}

static void reduce_into(const fw_cudnn_fusion *fusion, fw_cudnn_constant how, value x, fw_tensor result) {
    fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, result);
    traced->value = fw_cudnn_reduce(fusion->graph, how, x, in_memory(fusion, &traced->written));
}

/* cuDNN has the operation only after a convolution. */
static void write_genstats(const fw_cudnn_fusion *fusion, fw_node node, value x) {
    fw_cudnn_graph *graph = fusion->graph;
    fw_tensor sum = fw_node_result(fusion->body, node, 0), square_sum = fw_node_result(fusion->body, node, 1);
    fw_cudnn_tensor *sums = fw_cudnn_traced(fusion, sum), *squares = fw_cudnn_traced(fusion, square_sum);
    if (fw_node_op(fusion->body, fusion->anchor) != FW_OP_CONVOLUTION || !sums->written.source.id ||
        !squares->written.source.id) {
        if (sums->written.source.id) reduce_into(fusion, FW_CUDNN(REDUCE_TENSOR, ADD), x, sum);
        if (squares->written.source.id)
            reduce_into(fusion, FW_CUDNN(REDUCE_TENSOR, ADD), fw_cudnn_compute(graph, FW_CUDNN_OPERATION(MUL, x, x)),
                        square_sum);
        return;
    }
    sums->value = in_memory(fusion, &sums->written);
    squares->value = in_memory(fusion, &squares->written);
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(GENSTATS_XDESC, x.id), FW_CUDNN_PORT(GENSTATS_SUMDESC, sums->value.id),
                                   FW_CUDNN_PORT(GENSTATS_SQSUMDESC, squares->value.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_GEN_STATS), ports, FW_COUNT(ports));
    fw_cudnn_set_enum(&graph->writer, FW_CUDNN(ATTR, OPERATION_GENSTATS_MODE), CUDNN_TYPE_GENSTATS_MODE,
                      FW_CUDNN(GENSTATS, SUM_SQSUM));
    fw_cudnn_set_type(&graph->writer, FW_CUDNN(ATTR, OPERATION_GENSTATS_MATH_PREC), FW_F32);
}

/* Blocks combine their parts by atomics. */
static void write_reduction(const fw_cudnn_fusion *fusion, fw_node node) {
    static const fw_cudnn_constant ways[FW_OP_COUNT] = {[FW_OP_REDUCE_SUM] = FW_CUDNN_ENTRY(REDUCE_TENSOR, ADD),
                                                        [FW_OP_REDUCE_MIN] = FW_CUDNN_ENTRY(REDUCE_TENSOR, MIN),
                                                        [FW_OP_REDUCE_MAX] = FW_CUDNN_ENTRY(REDUCE_TENSOR, MAX),
                                                        [FW_OP_REDUCE_AMAX] = FW_CUDNN_ENTRY(REDUCE_TENSOR, AMAX)};
    fw_op op = fw_node_op(fusion->body, node);
    value x = fw_cudnn_spread(fusion->graph, operand_of(fusion, node, 0));
    fusion->lowering->needs.is_nondeterministic |= op == FW_OP_REDUCE_SUM || op == FW_OP_GENSTATS;
    if (op == FW_OP_GENSTATS)
        write_genstats(fusion, node, x);
    else
        reduce_into(fusion, ways[op], x, fw_node_result(fusion->body, node, 0));
}

static void write_node(const fw_cudnn_fusion *fusion, fw_node node) {
    if (fusion->is_taken[node.id] || !is_swept(fusion, node)) return;
    fusion->is_taken[node.id] = true;
    if (fw_op_has(fw_node_op(fusion->body, node), FW_POINTWISE))
        write_pointwise(fusion, node);
    else
        write_reduction(fusion, node);
}

value fw_cudnn_value_of(const fw_cudnn_fusion *fusion, fw_tensor tensor) {
    fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, tensor);
    if (traced->value.id) return traced->value;
    if (fw_cudnn_is_source(traced))
        traced->value = read_source(fusion, tensor);
    else
        write_node(fusion, fw_tensor_producer(fusion->body, tensor));
    return traced->value;
}

value fw_cudnn_factor_in_memory(const fw_cudnn_fusion *fusion, fw_tensor tensor) {
    const fw_graph *body = fusion->body;
    const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, tensor);
    if (traced->origin == FW_CUDNN_LITERAL)
        return fw_cudnn_embedded(fusion, FW_F32, (fw_scalar){.real = (float)traced->number});
    if (traced->origin == FW_CUDNN_MEMORY && fw_cudnn_stored_type(fusion, tensor) == FW_F32)
        return fw_cudnn_one_element(fusion, tensor, FW_F32);

    fw_cudnn_fusion side = *fusion;
    side.graph = fw_cudnn_side_call(fusion, 1, 1);
    side.tensors = FW_COPY(fusion->arena, fw_cudnn_tensor, fusion->tensors, body->tensors.count);
    side.is_taken = FW_NEW(fusion->arena, bool, body->nodes.count);
    for (size_t id = 1; id < body->tensors.count; id++)
        side.tensors[id].read.layout = side.tensors[id].written.layout = fw_cudnn_single(side.graph);
    value number = fw_cudnn_value_of(&side, tensor);
    for (size_t id = 1; id < body->nodes.count; id++) fusion->is_taken[id] |= side.is_taken[id];
    return fw_cudnn_hand_over(fusion, side.graph, number, FW_F32, fw_cudnn_single(fusion->graph).dims,
                              fw_cudnn_label(fusion, tensor));
}

value fw_cudnn_begin_result(const fw_cudnn_fusion *fusion, fw_tensor result, fw_dtype compute_type) {
    const fw_dim *dims = fusion->graph->dims;
    if (fw_cudnn_is_fp8(fw_tensor_type(fusion->body, result)))
        return fw_cudnn_virtual(fusion->graph, compute_type, dims);
    return result_tensor(fusion, result, dims, compute_type);
}

void fw_cudnn_end_result(const fw_cudnn_fusion *fusion, fw_tensor result, value given) {
    fw_cudnn_graph *graph = fusion->graph;
    fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, result);
    given.follows_anchor = true;
    traced->value = given;
    if (!graph->anchor.id) graph->anchor = given;
    if (fw_cudnn_is_fp8(traced->type.dtype))
        finish_result(fusion, result, fw_cudnn_saturate(graph, given, traced->type.dtype));
    else if (given.is_virtual && traced->written.source.id)
        finish_result(fusion, result, fw_cudnn_copy(given));
}

/* Copies out a value that no operation has put in its output. */
static void finish_store(const fw_cudnn_fusion *fusion, fw_tensor stored) {
    const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, stored);
    if (traced->is_reduced || is_statistic(fusion, stored)) return;
    value source = fw_cudnn_value_of(fusion, stored);
    if (traced->origin != FW_CUDNN_COMPUTED || source.is_virtual)
        fw_cudnn_pointwise(fusion->graph, fw_cudnn_copy(source), FW_F32, in_memory(fusion, &traced->written));
}

void fw_cudnn_write_sweep(const fw_cudnn_fusion *fusion) {
    FW_EACH_NODE (node, fusion->body) write_node(fusion, node);
    FW_EACH (stored, fusion->stored) finish_store(fusion, *stored);
}
