/* The norms, their gradients, and the parts of batch norm. */
#include "frontend/cudnn_json/tags.h"

/* An optional port ends in "?", as in the op table. */
static fw_tensors read_ports(fw_dumped_node *node, const char *const *ports) {
    fw_arena *arena = node->dump->reading.arena;
    FW_VEC(fw_tensor) operands = {0};
    for (; *ports; ports++) {
        const char *port = fw_copy_chars(arena, *ports, fw_port_name_length(*ports));
        FW_PUSH(arena, operands,
                fw_port_is_optional(*ports) ? fw_read_optional_port(node, port) : fw_read_port(node, port));
    }
    return (fw_tensors){operands.items, operands.count};
}

/* The attribute "axes", for the ops that have it. If none is in the mask, then x has no more than one element along
 * those that are meant. */
static fw_attrs axes_attr(fw_dumped_node *node, fw_type x, unsigned mask) {
    if (fw_find_attr(fw_op_info_of(node->op), "axes") < 0) return FW_NO_ATTRS;
    fw_arena *arena = node->dump->reading.arena;
    FW_VEC(fw_dim) axes = {0};
    for (int axis = 0; axis < x.rank; axis++)
        if (mask ? mask >> axis & 1 : x.dims[axis] == 1) FW_PUSH(arena, axes, axis);
    fw_attr attr = fw_ints_attr("axes", (fw_dims){axes.items, axes.count});
    return (fw_attrs){FW_COPY(arena, fw_attr, &attr, 1), 1};
}

/* No key gives the axes: they are those of `candidates` along which SCALE varies. */
static void import_norm(fw_dumped_node *node, unsigned candidates) {
    static const fw_spelling phases[] = {{"INFERENCE"}, {"TRAINING"}, {NULL}};
    fw_word_field(&node->keys, "forward_phase", phases, 0);
    fw_tensors operands = read_ports(node, FW_PORTS("X", "SCALE", "BIAS?", "EPSILON"));
    fw_type x = fw_type_in(node, operands.items[0]);
    fw_expect_port_rank(node, "SCALE", operands.items[1], x.rank, x.rank);
    fw_attrs attrs = axes_attr(node, x, fw_long_axes(fw_type_in(node, operands.items[1])) & candidates);
    fw_write_results(node, node->op, operands, attrs,
                     node->op == FW_OP_RMS_NORM ? FW_PORTS("Y", "INV_VARIANCE")
                                                : FW_PORTS("Y", "MEAN", "INV_VARIANCE"));
}

void fw_import_norm(fw_dumped_node *node) { import_norm(node, ~0U); }
/* Each sample has a scale of its own. */
void fw_import_adaptive_norm(fw_dumped_node *node) { import_norm(node, ~1U); }

static void expect_no_peers(fw_dumped_node *node) {
    const json_t *peers = fw_field(&node->keys, "peer_stats");
    if (peers && (!json_is_array(peers) || json_array_size(peers)))
        fw_complain(&node->keys, "peer_stats", "\"peer_stats\" must be empty, since a plan runs on one GPU");
}

void fw_import_norm_backward(fw_dumped_node *node) {
    if (node->op == FW_OP_BATCH_NORM_BACKWARD) expect_no_peers(node);
    fw_tensors operands =
        read_ports(node, node->op == FW_OP_RMS_NORM_BACKWARD ? FW_PORTS("DY", "X", "INV_VARIANCE", "SCALE")
                                                             : FW_PORTS("DY", "X", "MEAN", "INV_VARIANCE", "SCALE"));
    fw_type x = fw_type_in(node, operands.items[1]);
    fw_attrs attrs = axes_attr(node, x, fw_long_axes(x) & ~fw_long_axes(fw_type_in(node, operands.items[2])));
    fw_write_results(node, node->op, operands, attrs, FW_PORTS("DX", "DSCALE", "DBIAS"));
}

#define RUNNING_STATISTICS "PREV_RUNNING_MEAN?", "PREV_RUNNING_VAR?", "MOMENTUM?"
#define BATCH_STATISTICS "MEAN", "INV_VARIANCE", "NEXT_RUNNING_MEAN", "NEXT_RUNNING_VAR"

static void expect_momentum(fw_dumped_node *node) {
    if (fw_input_on(node, "PREV_RUNNING_MEAN")) fw_required(&node->inputs, "MOMENTUM");
}

void fw_import_batch_norm(fw_dumped_node *node) {
    expect_no_peers(node);
    expect_momentum(node);
    fw_tensors operands = read_ports(node, FW_PORTS("X", "SCALE", "BIAS", "EPSILON", RUNNING_STATISTICS));
    fw_write_results(node, FW_OP_BATCH_NORM, operands, FW_NO_ATTRS, FW_PORTS("Y", BATCH_STATISTICS));
}

void fw_import_batch_norm_inference(fw_dumped_node *node) {
    const fw_tensor *in = read_ports(node, FW_PORTS("X", "MEAN", "INV_VARIANCE", "SCALE", "BIAS")).items;
    fw_attrs named =
        FW_ATTRS(fw_operand_attr("inv_std", in[2]), fw_operand_attr("scale", in[3]), fw_operand_attr("bias", in[4]));
    fw_write_results(node, FW_OP_BATCH_NORM_INFERENCE, FW_TENSORS(in[0], in[1]), named, FW_PORTS("Y"));
}

void fw_import_genstats(fw_dumped_node *node) {
    fw_write_results(node, FW_OP_GENSTATS, read_ports(node, FW_PORTS("X")), FW_NO_ATTRS, FW_PORTS("SUM", "SQ_SUM"));
}

void fw_import_bn_finalize(fw_dumped_node *node) {
    expect_momentum(node);
    fw_tensors operands =
        read_ports(node, FW_PORTS("SUM", "SQ_SUM", "ACCUM_COUNT", "SCALE", "BIAS", "EPSILON", RUNNING_STATISTICS));
    fw_write_results(node, FW_OP_BN_FINALIZE, operands, FW_NO_ATTRS, FW_PORTS("EQ_SCALE", "EQ_BIAS", BATCH_STATISTICS));
}

void fw_import_dbn_weight(fw_dumped_node *node) {
    fw_tensors operands = read_ports(node, FW_PORTS("DY", "X", "MEAN", "INV_VARIANCE", "SCALE"));
    fw_write_results(node, FW_OP_DBN_WEIGHT, operands, FW_NO_ATTRS,
                     FW_PORTS("DSCALE", "DBIAS", "EQ_SCALE_DY", "EQ_SCALE_X", "EQ_BIAS"));
}
