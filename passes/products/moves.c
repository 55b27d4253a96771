#include "passes/products/moves.h"

#include "passes/decompose/decomposition.h"
#include "passes/match.h"

enum { MOST_MOVES = 16 };

bool fw_is_move(fw_op op) {
    return op == FW_OP_CAST || op == FW_OP_GATHER || (fw_op_has(op, FW_VIEW) && op != FW_OP_PAD && op != FW_OP_CONCAT);
}

bool fw_moves_exactly(const fw_graph *graph, fw_node move) {
    fw_dtype from = fw_tensor_type(graph, fw_node_input(graph, move, 0));
    bool needs_zero = fw_node_op(graph, move) == FW_OP_GATHER;
    return fw_holds_exactly(fw_tensor_type(graph, fw_node_result(graph, move, 0)), from) &&
           !(needs_zero && from == FW_F8E8M0);
}

/* Lists the exact moves that end in `*tensor`, last first, and leaves their source there. */
static int trace_moves(const fw_graph *graph, fw_tensor *tensor, fw_node moves[MOST_MOVES]) {
    int count = 0;
    while (count < MOST_MOVES) {
        fw_node node = fw_tensor_producer(graph, *tensor);
        if (!node.id || !fw_is_move(fw_node_op(graph, node)) || !fw_moves_exactly(graph, node)) break;
        moves[count++] = node;
        *tensor = fw_node_input(graph, node, 0);
    }
    return count;
}

fw_tensor fw_moved_source(const fw_graph *graph, fw_tensor tensor) {
    fw_node moves[MOST_MOVES];
    trace_moves(graph, &tensor, moves);
    return tensor;
}

fw_tensor fw_move_alike(fw_graph *graph, fw_node move, fw_tensor x) {
    fw_op op = fw_node_op(graph, move);
    if (op == FW_OP_CAST) return x;
    const fw_tensor operands[] = {x, fw_node_input(graph, move, 1)};
    return fw_apply(graph, op, (fw_tensors){operands, fw_node_inputs(graph, move).count}, fw_node_attrs(graph, move));
}

fw_tensor fw_moved_as(fw_graph *graph, fw_tensor tensor, fw_dtype type) {
    if (fw_tensor_type(graph, tensor) == type) return tensor;
    fw_node moves[MOST_MOVES];
    int count = trace_moves(graph, &tensor, moves);
    tensor = fw_converted(graph, tensor, type);
    while (count--) tensor = fw_move_alike(graph, moves[count], tensor);
    return tensor;
}
