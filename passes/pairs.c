/* A gated layer often keeps both its weights in one matrix, and slices the product in halves. This slices the weights
 * instead, for a backend that fuses two products but no view of one. */
#include "ir/mutate.h"
#include "ir/product.h"
#include "passes/decompose/decomposition.h"
#include "passes/runner.h"

/* So that the second half starts on 16 bytes in any type. */
enum { COLUMN_MULTIPLE = 32 };

/* Which half of the columns the node takes: 0, 1, or -1 for neither. */
static int half_taken(const fw_graph *graph, fw_node reader, const fw_type *whole, fw_dim half) {
    if (fw_node_op(graph, reader) != FW_OP_SLICE) return -1;
    const fw_type *part = fw_type_of(graph, fw_node_result(graph, reader, 0));
    fw_dim start = fw_node_attr(graph, reader, "start").as.integer;
    bool is_half = part->dtype == whole->dtype && part->dims[whole->rank - 1] == half &&
                   fw_node_attr(graph, reader, "step").as.integer == 1;
    return !is_half ? -1 : start == 0 ? 0 : start == half ? 1 : -1;
}

static bool slice_weights(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_tensor product = fw_node_result(graph, node, 0), weights = fw_node_input(graph, node, 1);
    const fw_type whole = *fw_type_of(graph, product);
    fw_nodes readers = fw_tensor_users(graph, product);
    fw_dim columns = whole.dims[whole.rank - 1], half = fw_size_div(graph->sizes, columns, 2);
    if (readers.count != 2 || fw_tensor_is_output(graph, product) || fw_has_scales(graph, node) ||
        fw_size_divisor(graph->sizes, columns) % (2 * (int64_t)COLUMN_MULTIPLE) != 0)
        return false;
    if (fw_op_has(fw_node_op(graph, fw_tensor_producer(graph, weights)), FW_COMPOSITE))
        return false; /* it may fuse whole */
    const fw_node slices[] = {readers.items[0], readers.items[1]};
    const int halves[] = {half_taken(graph, slices[0], &whole, half), half_taken(graph, slices[1], &whole, half)};
    if (halves[0] + halves[1] != 1) return false;
    for (size_t i = 0; i < FW_COUNT(slices); i++) {
        fw_tensor *operands = fw_copy_operands(context->scratch, graph, node);
        operands[1] = fw_sliced(graph, weights, fw_type_of(graph, weights)->rank - 1, halves[i] ? half : 0,
                                halves[i] ? columns : half);
        fw_replace(graph, fw_node_result(graph, slices[i], 0),
                   fw_node_result(graph, fw_repeat_node(graph, node, operands, 1), 0));
        fw_erase(graph, slices[i]);
    }
    return true;
}

fw_status fw_pass_pairs(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rule = {"slice-weights", FW_OP_MATMUL, slice_weights};
    return fw_rewrite(context, graph, &rule, 1);
}
