/* With each pair on an axis of its own, a rotation is x * cos + reverse(x) * (-sin, sin): one expression for all the
 * elements, which fuses better than two halves joined. */
#include "passes/decompose/decomposition.h"

#include <assert.h>

/* Where the pairs' axis would be one too many, the first two axes of x become one, and those of the tables with them.
 */
static fw_tensor with_room(fw_decomposition *work, fw_tensor x) {
    fw_type whole = type_of(work, fw_node_input(work->graph, work->node, 0));
    fw_type type = type_of(work, x);
    if (whole.rank < FW_MAX_RANK || type.rank < FW_MAX_RANK - 1) return x;
    if (type.rank < FW_MAX_RANK) type = fw_with_split_axis(type, 0, 1, type.dims[0]);
    if (type.dims[0] != 1 || type.dims[1] != 1) {
        type.dims[0] = whole.dims[0];
        type.dims[1] = whole.dims[1];
        x = fw_broadcasted(work->graph, x, type);
    }
    return fw_reshaped(work->graph, x, fw_with_merged_axes(work->graph, type, 0, 2));
}

/* Splits the last axis into that of the pairs and that of a pair's members, in the order that the node lays them out.
 */
static fw_tensor by_pairs(fw_decomposition *work, fw_tensor x, fw_dim pairs, fw_dim members) {
    x = with_room(work, x);
    fw_type type = type_of(work, x);
    if (!type.rank) return x;
    return fw_reshaped(work->graph, x,
                       chose(work, "pairs", "halves") ? fw_with_split_axis(type, type.rank - 1, members, pairs)
                                                      : fw_with_split_axis(type, type.rank - 1, pairs, members));
}

static fw_tensor rotate(fw_decomposition *work, fw_tensor part, fw_dim pairs) {
    fw_graph *graph = work->graph;
    int member_axis = chose(work, "pairs", "halves") ? 0 : 1; /* of the last two */
    fw_tensor x = by_pairs(work, part, pairs, 2);
    fw_tensor partners =
        fw_apply(graph, FW_OP_REVERSE, FW_TENSORS(x), FW_ATTRS(fw_ints_attr("axes", FW_DIMS(member_axis - 2))));
    fw_tensor sin = by_pairs(work, operand(work, "sin"), pairs, 1);
    fw_tensor negated = fw_neg(graph, sin);
    fw_tensor is_second = fw_positions_along(graph, 2, member_axis, 2);
    fw_tensor signed_sin = fw_node_op(graph, work->node) == FW_OP_ROPE ? fw_select(graph, is_second, sin, negated)
                                                                       : fw_select(graph, is_second, negated, sin);
    fw_tensor own_share = times(work, x, by_pairs(work, operand(work, "cos"), pairs, 1));
    return plus(work, own_share, times(work, partners, signed_sin));
}

void fw_decompose_rope(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_tensor x = fw_node_input(graph, work->node, 0);
    fw_type table = type_of(work, operand(work, "cos"));
    int last = type_of(work, x).rank - 1;
    assert(last >= 0 && table.rank > 0);
    fw_dim end = type_of(work, x).dims[last];
    fw_dim pairs = table.dims[table.rank - 1];
    fw_dim start = int_attr(work, "start");
    fw_dim tail = fw_dim_add(graph, start, fw_dim_mul(graph, pairs, 2));
    fw_tensor part = fw_sliced(graph, x, last, start, tail);
    work->results[0] = rotate(work, part, pairs);
    if (part.id == x.id) return;

    fw_tensor pieces[3];
    size_t count = 0;
    if (start != 0) pieces[count++] = fw_sliced(graph, x, last, 0, start);
    pieces[count++] = fw_reshaped(graph, work->results[0], type_of(work, part));
    if (tail != end) pieces[count++] = fw_sliced(graph, x, last, tail, end);
    for (size_t i = 0; i < count; i++) pieces[i] = fw_converted(graph, pieces[i], work->working);
    work->results[0] = fw_apply(graph, FW_OP_CONCAT, (fw_tensors){pieces, count}, FW_NO_ATTRS);
}
