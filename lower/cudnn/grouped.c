/* A matmul whose groups lie along its rows, as in a mixture of experts. */
#include "ir/product.h"
#include "lower/cudnn/packed.h"
#include "lower/cudnn/product.h"

enum { RANK = 3, ELEMENT_MULTIPLE = 8 };

/* cuDNN takes only where each group starts, so an end that a pad appends is left out. */
static fw_tensor offsets_in_memory(const fw_cudnn_fusion *fusion, fw_dim rows) {
    const fw_graph *body = fusion->body;
    fw_tensor offsets = fw_cudnn_named(fusion, "offsets");
    fw_node pad = fw_tensor_producer(body, offsets);
    if (fw_node_op(body, pad) != FW_OP_PAD || fw_cudnn_traced(fusion, offsets)->written.source.id) return offsets;
    double end = 0;
    fw_tensor_is_literal(body, fw_named_operand(body, pad, "value"), &end);
    if (fw_node_ints(body, pad, "before").items[0] != 0 || fw_node_ints(body, pad, "after").items[0] != 1 ||
        !fw_node_chose(body, pad, "mode", "constant") || end < (double)fw_dim_most(body, rows))
        return offsets;
    fusion->is_taken[pad.id] = true;
    return fw_node_input(body, pad, 0);
}

static fw_cudnn_value read_starts(const fw_cudnn_fusion *fusion, fw_dim groups, fw_dim rows) {
    fw_tensor offsets = offsets_in_memory(fusion, rows);
    const fw_cudnn_view *view = fw_cudnn_expect_view(fusion, offsets);
    if (!view) return (fw_cudnn_value){0};
    fw_cudnn_expect(fusion, fw_cudnn_stored_type(fusion, offsets) == FW_I32 && view->strides[0] == 1,
                    "cuDNN needs its offsets to be i32 without gaps");
    fw_cudnn_deviate(fusion, "cuDNN relies on %s to rise from 0 to the number of rows",
                     fw_cudnn_label(fusion, view->source));
    return fw_cudnn_in_memory(fusion->graph, fw_cudnn_place_of(fusion, view),
                              fw_cudnn_packed(fusion->graph, (const fw_dim[]){groups, 1, 1}));
}

static fw_cudnn_value read_weights(const fw_cudnn_fusion *fusion, fw_tensor b) {
    fw_sizes *sizes = fusion->graph->sizes;
    const fw_dim *dims = fw_type_of(fusion->body, b)->dims;
    const fw_cudnn_layout by_columns = {{dims[0], dims[1], dims[2]},
                                        {fw_size_mul(sizes, dims[1], dims[2]), 1, dims[1]}};
    const fw_cudnn_view *view = fw_cudnn_expect_view(fusion, b);
    if (!view) return (fw_cudnn_value){0};
    for (int axis = 0; axis < RANK; axis++)
        fw_cudnn_expect(fusion, dims[axis] == 1 || view->strides[axis] == by_columns.strides[axis],
                        "cuDNN needs %s to be packed by columns", fw_cudnn_label(fusion, b));
    fw_cudnn_expect_alignment(fusion, view);
    return fw_cudnn_in_memory(fusion->graph, fw_cudnn_place_of(fusion, view), by_columns);
}

fw_status fw_cudnn_lower_grouped_matmul(fw_cudnn_fusion *fusion) {
    fw_cudnn_graph *graph = fusion->graph;
    fw_tensor a = fw_cudnn_named(fusion, "a"), b = fw_cudnn_named(fusion, "b"), y = fw_cudnn_named(fusion, "y");
    fw_cudnn_product_types types;
    FW_TRY(fw_cudnn_type_product(fusion, fusion->anchor, &types));
    if (fw_groups_depth(fusion->body, fusion->anchor))
        return fw_cudnn_refuse(fusion, fusion->anchor, "cuDNN has no groups along K");
    const fw_dim *of_weights = fw_type_of(fusion->body, b)->dims;
    const fw_cudnn_folding folding = {RANK, {1, 2}};
    fw_cudnn_fold_space(fusion, folding, fw_type_of(fusion->body, y));
    fw_cudnn_value tokens = fw_cudnn_packed_tensor(fusion, folding, a);
    fw_cudnn_value weights = read_weights(fusion, b);
    fw_cudnn_value starts = read_starts(fusion, of_weights[0], graph->dims[1]);
    fw_cudnn_value result = fw_cudnn_packed_tensor(fusion, folding, y);
    fw_cudnn_expect(fusion,
                    fw_cudnn_is_half(tokens.type) && weights.type == tokens.type && fw_cudnn_is_real(result.type),
                    "cuDNN multiplies groups only of f16 or bf16, into those or f32");
    for (int axis = 1; axis < RANK; axis++)
        fw_cudnn_expect(fusion, fw_size_divisor(graph->sizes, of_weights[axis]) % ELEMENT_MULTIPLE == 0,
                        "cuDNN needs K and N to be multiples of %d", ELEMENT_MULTIPLE);
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(MOE_GROUPED_MATMUL_TOKEN_DESC, tokens.id),
                                   FW_CUDNN_PORT(MOE_GROUPED_MATMUL_WEIGHT_DESC, weights.id),
                                   FW_CUDNN_PORT(MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC, starts.id),
                                   FW_CUDNN_PORT(MOE_GROUPED_MATMUL_OUTPUT_DESC, result.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_MOE_GROUPED_MATMUL), ports, FW_COUNT(ports));
    fw_cudnn_set_enum(&graph->writer, FW_CUDNN(ATTR, OPERATION_MOE_GROUPED_MATMUL_MODE),
                      CUDNN_TYPE_MOE_GROUPED_MATMUL_MODE, FW_CUDNN(MOE_GROUPED_MATMUL_MODE, NONE));
    fw_cudnn_set_type(&graph->writer, FW_CUDNN(ATTR, OPERATION_MOE_GROUPED_MATMUL_MATH_PREC), types.compute);
    return fw_cudnn_end_call(fusion, "grouped matmul");
}
