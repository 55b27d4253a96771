/* A matmul and the sweep after it. A second product may share its left operand, as in a gated pair, and an operand may
 * be dequantized on its way to the tensor cores. */
#include "ir/composite.h"
#include "lower/cudnn/arithmetic.h"
#include "lower/cudnn/product.h"
#include "lower/cudnn/space.h"

#include <assert.h>

/* The operands come first among the accesses. Each has stride 0 along the other side's own axis. */
enum { LEFT, RIGHT, SECOND_RIGHT, MOST_OPERANDS };

typedef struct {
    fw_tensor tensor;    /* in memory */
    fw_node dequantizer; /* if the product reads it through one */
    fw_dim depth_stride;
} operand;

typedef struct {
    const fw_cudnn_fusion *fusion;
    fw_node products[2];
    fw_cudnn_product_types types;
    operand operands[MOST_OPERANDS];
    size_t operand_count;
    fw_dim depth;
    fw_cudnn_space space;
} matmul;

static void add_operand(matmul *m, fw_node product, size_t side) {
    const fw_graph *body = m->fusion->body;
    operand *added = &m->operands[m->operand_count++];
    *added = (operand){fw_node_input(body, product, side)};
    if (fw_node_op(body, fw_tensor_producer(body, added->tensor)) != FW_OP_BLOCK_DEQUANTIZE) return;
    added->dequantizer = fw_tensor_producer(body, added->tensor);
    added->tensor = fw_node_input(body, added->dequantizer, 0);
}

static bool is_twin(const matmul *m, fw_node other) {
    const fw_cudnn_fusion *fusion = m->fusion;
    const fw_graph *body = fusion->body;
    const fw_cudnn_tensor *left = fw_cudnn_traced(fusion, fw_node_input(body, m->products[0], LEFT));
    const fw_cudnn_tensor *own_left = fw_cudnn_traced(fusion, fw_node_input(body, other, LEFT));
    fw_tensor right = fw_node_input(body, m->products[0], RIGHT), own_right = fw_node_input(body, other, RIGHT);
    return left->origin == FW_CUDNN_MEMORY && own_left->origin == FW_CUDNN_MEMORY &&
           fw_types_equal(&left->type, &own_left->type) &&
           fw_cudnn_same_view(&left->read, &own_left->read, left->type.rank) &&
           fw_types_equal(fw_type_of(body, right), fw_type_of(body, own_right)) &&
           fw_cudnn_stored_type(fusion, right) == fw_cudnn_stored_type(fusion, own_right);
}

static fw_status find_products(matmul *m) {
    const fw_cudnn_fusion *fusion = m->fusion;
    m->products[0] = fusion->anchor;
    add_operand(m, fusion->anchor, LEFT);
    add_operand(m, fusion->anchor, RIGHT);
    FW_EACH_NODE (node, fusion->body) {
        if (fw_node_op(fusion->body, node) != FW_OP_MATMUL) continue;
        FW_TRY(fw_cudnn_type_product(fusion, node, &m->types));
        if (node.id == fusion->anchor.id) continue;
        if (m->products[1].id || !is_twin(m, node))
            return fw_cudnn_refuse(fusion, node,
                                   "cuDNN fuses only two products, of one left operand and alike right ones");
        m->products[1] = node;
        fusion->is_taken[node.id] = true;
        add_operand(m, node, RIGHT);
    }
    fw_cudnn_expect(fusion, !fusion->lowering->needs.avoids_tensor_cores,
                    "cuDNN would round f32 operands to TF32; write precision=tf32, or cast them to f16 or bf16");
    return FW_OK;
}

static bool cublaslt_gives(fw_cudnn_product_types types, fw_dtype result) {
    if (result == types.compute) return true;
    return fw_cudnn_is_half(result) && (result == types.operands || fw_cudnn_is_fp8(types.operands));
}

static void keep_from_cublaslt(const matmul *m) {
    const fw_cudnn_fusion *fusion = m->fusion;
    FW_EACH (stored, fusion->stored)
        fusion->lowering->needs.avoids_cublaslt |= !cublaslt_gives(m->types, fw_tensor_type(fusion->body, *stored));
}

/* Folding */

static void gather_space(matmul *m, fw_cudnn_accesses accesses) {
    fw_cudnn_space *space = &m->space;
    *space = fw_cudnn_gather_space(m->fusion, accesses);
    assert(space->rank >= 2);
    for (size_t i = 0; i < m->operand_count; i++) {
        fw_dim *stride = &space->axes[space->rank - (i == LEFT ? 1 : 2)].strides[i];
        m->operands[i].depth_stride = *stride;
        *stride = 0;
    }
    const fw_type *left = fw_type_of(m->fusion->body, m->operands[LEFT].tensor);
    m->depth = left->dims[left->rank - 1];
}

#define SWAP_SIDES(type, pair)                                                                                         \
    do {                                                                                                               \
        type held_ = (pair)[LEFT];                                                                                     \
        (pair)[LEFT] = (pair)[RIGHT];                                                                                  \
        (pair)[RIGHT] = held_;                                                                                         \
    } while (0)

/* A result stored by columns is the product of the transposed operands in the other order, stored by rows. */
static void transpose(matmul *m) {
    fw_cudnn_space *space = &m->space;
    if (m->products[1].id || m->operands[LEFT].dequantizer.id || m->operands[RIGHT].dequantizer.id) return;
    fw_cudnn_swap_axes(space, space->rank - 2);
    for (int i = 0; i < space->rank; i++) SWAP_SIDES(fw_dim, space->axes[i].strides);
    SWAP_SIDES(operand, m->operands);
    SWAP_SIDES(fw_cudnn_access, space->accesses.items);
}

/* Batch axes that the right operand does not have merge into the rows. A product that cuBLASLt can store at once needs
 * no fusion engine, and takes any batch. */
static fw_status fold(matmul *m) {
    const fw_cudnn_fusion *fusion = m->fusion;
    fw_cudnn_space *space = &m->space;
    if (fw_cudnn_find_scattered(space, space->rank - 1) && !fw_cudnn_find_scattered(space, space->rank - 2))
        transpose(m);
    const fw_cudnn_access *scattered = fw_cudnn_find_scattered(space, space->rank - 1);
    if (scattered)
        return fw_cudnn_refuse(fusion, fw_cudnn_node_at(fusion, scattered->view->source),
                               "cuDNN needs the rows of %s to be contiguous",
                               fw_cudnn_label(fusion, scattered->view->source));
    fw_cudnn_drop_unit_axes(space, 1);
    double rows = 1;
    for (int i = 0; i < space->rank - 1; i++) rows *= (double)fw_size_least(space->sizes, space->axes[i].dim);
    fw_cudnn_merge_outer_axes(space, rows > INT32_MAX ? INT32_MAX : INT64_MAX);
    bool right_moves = false;
    for (size_t i = RIGHT; i < m->operand_count && space->rank >= 2; i++)
        right_moves |= space->axes[space->rank - 2].strides[i] != 0;
    if (space->rank < 2 || right_moves) fw_cudnn_insert_axis(space, space->rank - 1, 1);
    bool is_plain = !fw_cudnn_has_sweep(fusion) && !m->products[1].id && !fusion->lowering->needs.avoids_cublaslt;
    return fw_cudnn_settle_space(space, is_plain ? 0 : FW_CUDNN_BATCH + 1);
}

/* cuDNN tells layouts apart by their strides, so even an axis of one element needs a fitting one. */
static void complete_strides(fw_sizes *sizes, fw_cudnn_layout *layout) {
    fw_dim *dims = layout->dims, *strides = layout->strides;
    if (dims[FW_CUDNN_COLUMNS] == 1) strides[FW_CUDNN_COLUMNS] = 1;
    if (dims[FW_CUDNN_ROWS] == 1) strides[FW_CUDNN_ROWS] = strides[FW_CUDNN_COLUMNS] == 1 ? dims[FW_CUDNN_COLUMNS] : 1;
    int slow = strides[FW_CUDNN_COLUMNS] == 1 ? FW_CUDNN_ROWS : FW_CUDNN_COLUMNS;
    if (dims[FW_CUDNN_BATCH] == 1) strides[FW_CUDNN_BATCH] = fw_size_mul(sizes, dims[slow], strides[slow]);
}

static void expect_matrix(const fw_cudnn_fusion *fusion, fw_tensor tensor, const fw_cudnn_layout *layout) {
    fw_dim row_stride = layout->strides[FW_CUDNN_ROWS], column_stride = layout->strides[FW_CUDNN_COLUMNS];
    fw_cudnn_expect(fusion, row_stride && column_stride && (row_stride == 1 || column_stride == 1),
                    "cuDNN needs %s to have contiguous rows or columns, none repeated", fw_cudnn_label(fusion, tensor));
}

static void lay_out_operand(const matmul *m, size_t position) {
    int own_place = position == LEFT ? FW_CUDNN_ROWS : FW_CUDNN_COLUMNS;
    int depth_place = position == LEFT ? FW_CUDNN_COLUMNS : FW_CUDNN_ROWS;
    const fw_cudnn_axis *batch = &m->space.axes[FW_CUDNN_BATCH], *own = &m->space.axes[own_place];
    fw_cudnn_layout layout = {{batch->strides[position] == 0 ? 1 : batch->dim}, {batch->strides[position]}};
    layout.dims[own_place] = own->dim;
    layout.strides[own_place] = own->strides[position];
    layout.dims[depth_place] = m->depth;
    layout.strides[depth_place] = m->operands[position].depth_stride;
    complete_strides(m->space.sizes, &layout);
    m->space.accesses.items[position].view->layout = layout;
    expect_matrix(m->fusion, m->operands[position].tensor, &layout);
    fw_cudnn_expect(m->fusion, position == LEFT || batch->dim == 1 || batch->strides[LEFT] || batch->strides[position],
                    "cuDNN does not repeat both operands along the batch");
}

/* cuDNN may hand a product to cuBLASLt, which fails at the launch on a pointer that is less aligned than its rows. */
static void expect_alignment(const matmul *m) {
    const fw_cudnn_fusion *fusion = m->fusion;
    FW_EACH (access, m->space.accesses)
        if (fw_cudnn_traced(fusion, access->tensor)->origin != FW_CUDNN_INDEX)
            fw_cudnn_expect_alignment(fusion, access->view);
}

/* Writing */

/* One matrix of 4 or 8 bits, with a scale for each whole block along K. */
static fw_cudnn_value dequantize(const matmul *m, size_t position, fw_cudnn_value x, fw_cudnn_layout layout) {
    const fw_cudnn_fusion *fusion = m->fusion;
    fw_cudnn_graph *graph = fusion->graph;
    fw_node node = m->operands[position].dequantizer;
    fw_tensor scale = fw_named_operand(fusion->body, node, "scale"), result = fw_node_result(fusion->body, node, 0);
    const fw_type *type = fw_type_of(fusion->body, result);
    fw_dims written = fw_node_ints(fusion->body, node, "block");
    const int64_t block[] = {written.count > 1 ? written.items[written.count - 2] : 1,
                             written.items[written.count - 1]};
    int64_t along_depth = block[position == LEFT], across = block[position != LEFT];
    fw_dim depth_stride = layout.strides[position == LEFT ? FW_CUDNN_COLUMNS : FW_CUDNN_ROWS];
    fw_dtype scale_type = fw_cudnn_stored_type(fusion, scale);
    bool is_one_matrix =
        fw_size_product(graph->sizes, type->dims, (size_t)type->rank - 2) == 1 && layout.dims[FW_CUDNN_BATCH] == 1 &&
        fw_size_least(graph->sizes, layout.dims[position == LEFT ? FW_CUDNN_ROWS : FW_CUDNN_COLUMNS]) > 1;
    const fw_cudnn_view *view = fw_cudnn_expect_view(fusion, scale);
    bool fits = fw_cudnn_expect(fusion,
                                is_one_matrix && across == 1 && along_depth % FW_CUDNN_FULL_ALIGNMENT == 0 &&
                                    fw_size_divisor(graph->sizes, m->depth) % along_depth == 0 && depth_stride == 1 &&
                                    !fw_named_operand(fusion->body, node, "zero_point").id,
                                "cuDNN dequantizes one matrix that is contiguous along K, by whole blocks of a "
                                "multiple of 16 along K, with no zero point");
    fits &= fw_cudnn_expect(fusion,
                            (x.type == FW_I4 || x.type == FW_I8 || fw_cudnn_is_fp8(x.type)) &&
                                fw_cudnn_is_half(type->dtype) && (scale_type == type->dtype || scale_type == FW_F32) &&
                                !fw_tensor_is_output(fusion->body, result) &&
                                !fw_cudnn_traced(fusion, result)->written.source.id,
                            "cuDNN dequantizes only i4, i8 and FP8, into 16 bits that only the product reads, by "
                            "scales of that type or f32");
    if (!view || !fits) return x;
    fw_cudnn_note(fusion, "cuDNN may scale each block's sum, without rounding %s to %s first or letting it overflow",
                  fw_cudnn_label(fusion, result), fw_dtype_name(type->dtype));

    const fw_type *scales = fw_type_of(fusion->body, scale);
    fw_cudnn_layout of_scales = {{1, scales->dims[scales->rank - 2], scales->dims[scales->rank - 1]},
                                 {0, view->strides[scales->rank - 2], view->strides[scales->rank - 1]}};
    complete_strides(graph->sizes, &of_scales);
    expect_matrix(fusion, scale, &of_scales);
    fw_cudnn_value factors = fw_cudnn_in_memory(graph, fw_cudnn_place_of(fusion, view), of_scales);
    fw_cudnn_value y = fw_cudnn_virtual_as(graph, type->dtype, layout);
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(BLOCK_SCALE_DEQUANTIZE_XDESC, x.id),
                                   FW_CUDNN_PORT(BLOCK_SCALE_DEQUANTIZE_SCALE_DESC, factors.id),
                                   FW_CUDNN_PORT(BLOCK_SCALE_DEQUANTIZE_YDESC, y.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_BLOCK_SCALE_DEQUANTIZE), ports, FW_COUNT(ports));
    fw_cudnn_set_type(&graph->writer, FW_CUDNN(ATTR, OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC), FW_F32);
    fw_cudnn_set_short_integers(&graph->writer, FW_CUDNN(ATTR, OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE), block,
                                FW_COUNT(block));
    fusion->is_taken[node.id] = true;
    return y;
}

static fw_cudnn_value read_operand(const matmul *m, size_t position) {
    fw_cudnn_graph *graph = m->fusion->graph;
    const fw_cudnn_view *view = m->space.accesses.items[position].view;
    fw_cudnn_value loaded = fw_cudnn_in_memory(graph, fw_cudnn_place_of(m->fusion, view), view->layout);
    if (m->operands[position].dequantizer.id) return dequantize(m, position, loaded, view->layout);
    if (fw_dtype_bits(loaded.type) == fw_dtype_bits(m->types.operands)) return loaded;
    return fw_cudnn_pointwise(graph, fw_cudnn_copy(loaded), FW_F32,
                              fw_cudnn_virtual_as(graph, m->types.operands, view->layout));
}

static void write_products(const matmul *m) {
    const fw_cudnn_fusion *fusion = m->fusion;
    fw_cudnn_matmul product = {read_operand(m, LEFT), .compute_type = m->types.compute};
    for (size_t i = RIGHT; i < m->operand_count; i++) {
        fw_tensor result = fw_node_result(fusion->body, m->products[i - RIGHT], 0);
        product.b = read_operand(m, i);
        fw_cudnn_value sum = fw_cudnn_begin_result(fusion, result, product.compute_type);
        fw_cudnn_end_result(fusion, result, fw_cudnn_multiply(fusion->graph, product, sum));
    }
}

/* The engine takes a pair only where the two meet, and stores nothing of either before that. */
static void expect_pair_to_meet(const matmul *m) {
    const fw_graph *body = m->fusion->body;
    unsigned *sources = FW_NEW(m->fusion->arena, unsigned, body->tensors.count);
    FW_EACH_NODE (node, body) {
        fw_tensors inputs = fw_node_inputs(body, node), results = fw_node_results(body, node);
        unsigned reached = (node.id == m->products[0].id) | (unsigned)(node.id == m->products[1].id) << 1;
        FW_EACH (input, inputs) reached |= sources[input->id];
        FW_EACH (result, results) sources[result->id] = reached;
    }
    FW_EACH (output, body->outputs)
        fw_cudnn_expect(m->fusion, sources[output->id] == 3,
                        "cuDNN fuses two products only for results that need both");
}

fw_status fw_cudnn_lower_matmul(fw_cudnn_fusion *fusion) {
    matmul m = {fusion};
    fusion->graph->engine = FW_CUDNN_PRODUCT_ENGINE;
    FW_TRY(find_products(&m));
    if (m.products[1].id) expect_pair_to_meet(&m);
    keep_from_cublaslt(&m);
    /* One tensor may be an operand twice, or be swept too, each time under another layout. */
    fw_cudnn_view views[MOST_OPERANDS];
    fw_cudnn_accesses accesses = {0};
    for (size_t i = 0; i < m.operand_count; i++) {
        const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, m.operands[i].tensor);
        fw_cudnn_expect(fusion, traced->origin == FW_CUDNN_MEMORY, "cuDNN needs %s to be in memory",
                        fw_cudnn_label(fusion, m.operands[i].tensor));
        views[i] = traced->read;
        FW_PUSH(fusion->arena, accesses, (fw_cudnn_access){m.operands[i].tensor, &views[i]});
    }
    FW_TRY(fw_cudnn_check_sweep(fusion));
    gather_space(&m, accesses);
    FW_TRY(fold(&m));
    fw_cudnn_expect(fusion, fw_size_least(m.space.sizes, m.depth) <= INT32_MAX, "cuDNN takes no axis longer than %d",
                    INT32_MAX);
    expect_alignment(&m);
    for (size_t i = 0; i < m.operand_count; i++) lay_out_operand(&m, i);
    FW_TRY(fw_cudnn_check_expectations(fusion));
    FW_TRY(fw_cudnn_lay_out_sweep(&m.space));
    write_products(&m);
    fw_cudnn_write_sweep(fusion);
    return fw_cudnn_end_call(fusion, m.products[1].id ? "pair of matmuls" : "matmul");
}
