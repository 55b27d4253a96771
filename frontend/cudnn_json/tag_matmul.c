/* MATMUL, MATMUL_FP8 and the grouped products of a mixture of experts. */
#include "frontend/cudnn_json/tags.h"

/* Whether each position along an axis of x, counted from its end, lies within the length that a port overrides it with.
 */
static fw_tensor is_within_override(fw_dumped_node *node, const char *port, fw_tensor x, int axis_from_end) {
    fw_tensor lengths = fw_read_optional_port(node, port);
    if (!lengths.id) return lengths;
    fw_type each = fw_type_in(node, lengths);
    for (int axis = each.rank - 1; axis >= 0 && axis >= each.rank - 2; axis--)
        if (each.dims[axis] != 1)
            fw_complain(&node->inputs, port, "%s is %s, but must hold one length for each matrix", port,
                        fw_shape_text(node, each));
    fw_type shape = fw_type_in(node, x);
    if (fw_has_failed(&node->keys)) return FW_NO_TENSOR;
    int axis = shape.rank - axis_from_end;
    return fw_lt(node->graph, fw_positions_along(node->graph, shape.rank, axis, shape.dims[axis]), lengths);
}

static fw_tensor multiply(fw_dumped_node *node, double padding) {
    fw_graph *graph = node->graph;
    fw_tensor a = fw_read_port(node, "A");
    fw_tensor b = fw_read_port(node, "B");
    fw_expect_port_rank(node, "A", a, 2, FW_MAX_RANK);
    fw_expect_port_rank(node, "B", b, 2, FW_MAX_RANK);
    fw_match_factors(node, "A", &a, "B", &b);
    a = fw_kept_where(graph, is_within_override(node, "K_override", a, 1), a, 0);
    b = fw_kept_where(graph, is_within_override(node, "K_override", b, 2), b, 0);
    fw_tensor c = fw_matmul(graph, a, b);
    fw_tensor is_live = is_within_override(node, "M_override", c, 2);
    is_live = fw_both(graph, is_live, is_within_override(node, "N_override", c, 1));
    fw_dtype type = fw_tensor_type(graph, c);
    if (is_live.id && fw_is_float(type)) c = fw_as(graph, c, fw_statistic_type(type));
    return fw_kept_where(graph, is_live, c, padding);
}

void fw_import_matmul(fw_dumped_node *node) {
    fw_tensor c = multiply(node, fw_real_field(&node->keys, "padding_value", 0));
    fw_write_port(node, "C", fw_leaving_compute_type(node, c, "C"));
}

void fw_import_fp8_matmul(fw_dumped_node *node) {
    fw_graph *graph = node->graph;
    fw_tensor c = fw_as(graph, multiply(node, 0), FW_F32);
    c = fw_scaled(graph, c, fw_read_port(node, "Descale_A"));
    c = fw_scaled(graph, c, fw_read_port(node, "Descale_B"));
    fw_write_amax(node, "Amax_C", c);
    fw_write_port(node, "C", fw_scaled(graph, c, fw_read_port(node, "Scale_C")));
}

/* A port of [1,rows,columns], as a matrix. */
static fw_tensor read_rows(fw_dumped_node *node, const char *port) {
    fw_tensor x = fw_read_port(node, port);
    fw_type shape = fw_type_in(node, x);
    if (shape.rank != 3 || shape.dims[0] != 1)
        fw_complain(&node->inputs, port, "%s is %s, but must have three axes, of which the first is 1", port,
                    fw_shape_text(node, shape));
    return fw_reshaped(node->graph, x, FW_SHAPE(shape.dims[1], shape.dims[2]));
}

/* The bounds of the groups. The port holds their starts, for a whole number of rounds through the experts; newer
 * releases may add the end of the last. `experts` is 0 if it is not known. */
static fw_tensor read_bounds(fw_dumped_node *node, fw_dim experts, fw_dim rows, fw_dim *rounds) {
    fw_graph *graph = node->graph;
    fw_tensor starts = fw_read_port(node, "FirstTokenOffset");
    if (!fw_expect_port_rank(node, "FirstTokenOffset", starts, 1, FW_MAX_RANK)) return FW_NO_TENSOR;
    fw_dim count = fw_element_count(graph, starts);
    if (!experts) experts = count;
    *rounds = count / experts;
    if (!*rounds || count % experts > 1)
        fw_complain(&node->inputs, "FirstTokenOffset", "FirstTokenOffset is %s, which does not fit the experts, %s",
                    fw_shape_text(node, fw_type_in(node, starts)), fw_shape_text(node, FW_SHAPE(experts)));
    starts = fw_reshaped(graph, starts, FW_SHAPE(count));
    if (count % experts) return starts;
    return fw_apply(graph, FW_OP_PAD, FW_TENSORS(starts, fw_integer(graph, rows)),
                    FW_ATTRS(fw_ints_attr("before", FW_DIMS(0)), fw_ints_attr("after", FW_DIMS(1))));
}

static fw_tensor scatter_rows(fw_dumped_node *node, fw_tensor rows) {
    fw_graph *graph = node->graph;
    fw_record *keys = &node->keys;
    fw_tensor top_k = fw_integer(graph, fw_integer_field(keys, fw_required(keys, "top_k"), 1, FW_MOST_COUNT, 1));
    fw_tensor firsts = fw_mul(graph, read_rows(node, "TokenIndex"), top_k);
    fw_tensor places = fw_add(graph, firsts, read_rows(node, "TokenKs"));
    return fw_apply(graph, FW_OP_SCATTER, FW_TENSORS(fw_zeros(graph, fw_type_in(node, rows)), places, rows),
                    FW_NO_ATTRS);
}

void fw_import_experts(fw_dumped_node *node) {
    enum { ROUTED, GATHER, SCATTER };
    static const fw_spelling modes[] = {{"NONE", ROUTED}, {"GATHER", GATHER}, {"SCATTER", SCATTER}, {NULL}};
    fw_graph *graph = node->graph;
    int mode = fw_word_field(&node->keys, fw_required(&node->keys, "mode"), modes, ROUTED);
    fw_integer_field(&node->keys, "top_k", 0, FW_MOST_COUNT, 0);
    fw_tensor tokens = read_rows(node, "Token");
    fw_tensor weights = fw_read_port(node, "Weight");
    if (!fw_expect_port_rank(node, "Weight", weights, 3, 3)) return;
    fw_match_factors(node, "Token", &tokens, "Weight", &weights);
    if (mode == GATHER) {
        fw_tensor indices = read_rows(node, "TokenIndex");
        indices = fw_reshaped(graph, indices, FW_SHAPE(fw_type_in(node, indices).dims[0]));
        tokens = fw_apply(graph, FW_OP_TAKE, FW_TENSORS(tokens, indices), FW_NO_ATTRS);
    }

    fw_type each = fw_type_in(node, weights);
    fw_dim rows = fw_type_in(node, tokens).dims[0];
    fw_dim rounds = 1;
    fw_tensor bounds = read_bounds(node, each.dims[0], rows, &rounds);
    if (rounds > 1) {
        weights = fw_broadcasted(graph, weights, fw_with_split_axis(each, 0, rounds, each.dims[0]));
        weights = fw_reshaped(graph, weights, FW_SHAPE(rounds * each.dims[0], each.dims[1], each.dims[2]));
    }
    fw_tensor y = fw_apply(graph, FW_OP_GROUPED_MATMUL, FW_TENSORS(tokens, weights, bounds), FW_NO_ATTRS);
    y = fw_in_type_of_port(node, y, "Output");
    if (mode == SCATTER) y = scatter_rows(node, y);
    fw_write_port(node, "Output", fw_reshaped(graph, y, FW_SHAPE(1, rows, each.dims[2])));
}

void fw_import_experts_backward(fw_dumped_node *node) {
    fw_graph *graph = node->graph;
    fw_tensor tokens = read_rows(node, "Token");
    fw_tensor dy = read_rows(node, "DOutput");
    fw_match_factors(node, "Token", &tokens, "DOutput", &dy);
    fw_dim experts = fw_declared_type(node, "DWeight").dims[0];
    fw_dim rounds = 1;
    fw_tensor bounds = read_bounds(node, experts, fw_type_in(node, tokens).dims[0], &rounds);
    fw_tensor columns = fw_permuted(graph, tokens, FW_ORDER(1, 0));
    fw_tensor dw = fw_apply(graph, FW_OP_GROUPED_MATMUL, FW_TENSORS(columns, dy, bounds), FW_NO_ATTRS);
    if (rounds > 1) {
        fw_type by_round = fw_with_split_axis(fw_type_in(node, dw), 0, rounds, experts);
        dw = fw_reduced(graph, FW_OP_REDUCE_SUM, fw_reshaped(graph, fw_as(graph, dw, FW_F32), by_round), 1, false);
    }
    fw_write_port(node, "DWeight", dw);
}
