/* POINTWISE, REDUCTION, RNG and ROPE. */
#include "frontend/cudnn_json/tags.h"
#include "ir/attention.h"

#include <inttypes.h>

static const char *const pointwise_ports[] = {"IN_0", "IN_1", "IN_2"};

/* The IR would round a literal to the type of what it is compared with, where cuDNN compares in the compute type. */
static fw_tensor comparable_with(fw_graph *graph, fw_tensor x, fw_tensor other) {
    fw_scalar literal = {0};
    fw_dtype type = fw_tensor_type(graph, x);
    if (!fw_is_half_type(type) || !fw_tensor_is_literal(graph, other, &literal.real)) return x;
    return fw_convert(literal, FW_F64, type).real == literal.real ? x : fw_converted(graph, x, FW_F32);
}

static fw_tensor apply_pointwise(fw_dumped_node *node, fw_op op) {
    fw_graph *graph = node->graph;
    fw_tensor in[FW_COUNT(pointwise_ports)] = {0};
    size_t count = fw_arity_of(fw_op_info_of(op)->operands).required;
    for (size_t i = 0; i < count && i < FW_COUNT(in); i++) in[i] = fw_read_port(node, pointwise_ports[i]);
    for (size_t i = 0; i < 2; i++) in[i] = fw_entering_compute_type(node, in[i]);
    if (op == FW_OP_SELECT) return fw_select(graph, in[2], in[0], in[1]);
    if (fw_op_has(op, FW_COMPARES))
        for (size_t i = 0; i < 2; i++) in[i] = comparable_with(graph, in[i], in[1 - i]);

    FW_VEC(fw_attr) attrs = {0};
    for (const fw_pointwise_parameter *parameter = fw_pointwise_parameters; parameter->key; parameter++)
        if (fw_field(&node->keys, parameter->key) && (op == parameter->forward || op == parameter->backward))
            FW_PUSH(node->dump->reading.arena, attrs,
                    fw_real_attr(parameter->attribute, fw_real_field(&node->keys, parameter->key, 0)));
    if (op == FW_OP_POW && fw_is_float(node->compute) && !fw_is_float(fw_tensor_type(graph, in[0])))
        in[0] = fw_converted(graph, in[0], node->compute);
    if (op == FW_OP_DIV && fw_is_integer(node->compute)) op = FW_OP_TRUNC_DIV;
    fw_tensor y = fw_apply(graph, op, (fw_tensors){in, count}, (fw_attrs){attrs.items, attrs.count});

    /* Arithmetic on bytes is done in the compute type, and so does not wrap. */
    fw_dtype type = fw_tensor_type(graph, y);
    return op != FW_OP_CAST && (type == FW_I8 || type == FW_U8) ? fw_as(graph, y, FW_I32) : y;
}

static fw_tensor generate_index(fw_dumped_node *node) {
    const fw_dumped_tensor *x = fw_input_on(node, fw_required(&node->inputs, "IN_0"));
    if (!x) return FW_NO_TENSOR;
    int64_t axis = fw_integer_field(&node->keys, fw_required(&node->keys, "axis"), 0, FW_MAX_RANK - 1, 0);
    return fw_apply(node->graph, FW_OP_IOTA, FW_NO_TENSORS, FW_ATTRS(shape_attr(&x->type), fw_int_attr("axis", axis)));
}

/* The frontend copies the strides of an input with the result's dims, and its hash table yields the last port first.
 * Failing that, a virtual result follows the order of IN_0. */
static void lay_out_pointwise(fw_dumped_node *node, fw_dumped_tensor *y) {
    for (size_t i = FW_COUNT(pointwise_ports); i--;) {
        if (!json_object_get(node->inputs.json, pointwise_ports[i])) continue;
        const fw_dumped_tensor *x = fw_input_on(node, pointwise_ports[i]);
        if (x && ((!i && y->is_virtual) || fw_dims_equal(&x->type, &y->type))) fw_lay_out_like(y, x);
    }
}

void fw_import_pointwise(fw_dumped_node *node) {
    fw_record *keys = &node->keys;
    fw_op op = (fw_op)fw_word_field(keys, fw_required(keys, "mode"), fw_pointwise_spellings, FW_OP_CAST);
    fw_tensor y = op == FW_OP_IOTA ? generate_index(node) : apply_pointwise(node, op);
    /* A mode ignores the parameters of the others. */
    FW_IGNORE(keys, "axis");
    for (const fw_pointwise_parameter *parameter = fw_pointwise_parameters; parameter->key; parameter++)
        fw_real_field(keys, parameter->key, 0);
    fw_expect_no_other_fields(&node->inputs, "input");
    if (fw_has_failed(keys)) return;

    /* Scalars have rank 0 here, so their result lacks the declared unit axes. */
    fw_type declared = fw_declared_type(node, "OUT_0");
    if (!declared.rank) declared = fw_type_in(node, y);
    if (!declared.rank) declared = fw_input_on(node, "IN_0")->type;
    y = fw_leaving_compute_type(node, y, "OUT_0");
    y = fw_in_type_of_port(node, y, "OUT_0");
    fw_write_port(node, "OUT_0", fw_broadcasted(node->graph, y, declared));
    if (!fw_has_failed(keys)) lay_out_pointwise(node, fw_output_on(node, "OUT_0"));
}

void fw_import_reduction(fw_dumped_node *node) {
    fw_record *keys = &node->keys;
    fw_op op = (fw_op)fw_word_field(keys, fw_required(keys, "mode"), fw_reduction_spellings, FW_OP_REDUCE_SUM);
    fw_flag_field(keys, "is_deterministic");
    fw_tensor x = fw_entering_compute_type(node, fw_read_port(node, "X"));
    fw_type from = fw_type_in(node, x);
    fw_type to = fw_declared_type(node, "Y");
    if (to.rank != from.rank)
        fw_complain(keys, "outputs", "the dims of Y say what is reduced, so it needs %d of them, not %d", from.rank,
                    to.rank);
    unsigned axes = 0;
    for (int axis = 0; axis < from.rank; axis++) axes |= (unsigned)(to.dims[axis] == 1 && from.dims[axis] != 1) << axis;
    fw_write_port(node, "Y", fw_leaving_compute_type(node, fw_reduced(node->graph, op, x, axes, true), "Y"));
}

void fw_import_rng(fw_dumped_node *node) {
    static const fw_spelling distributions[] = {{"BERNOULLI", FW_OP_RANDOM_BERNOULLI},
                                                {"UNIFORM", FW_OP_RANDOM_UNIFORM},
                                                {"NORMAL", FW_OP_RANDOM_NORMAL},
                                                {NULL}};
    fw_graph *graph = node->graph;
    fw_record *keys = &node->keys;
    fw_op op = (fw_op)fw_word_field(keys, fw_required(keys, "distribution"), distributions, FW_OP_RANDOM_UNIFORM);
    bool is_bernoulli = op == FW_OP_RANDOM_BERNOULLI;
    if (is_bernoulli) fw_required(keys, "bernoulli_probability");
    double probability = fw_real_field(keys, "bernoulli_probability", 0);
    bool has_seed_port = fw_input_on(node, "Seed");
    int64_t seed = fw_integer_field(keys, has_seed_port ? "seed" : fw_required(keys, "seed"), INT64_MIN, INT64_MAX, 0);
    fw_tensor operands[3];
    operands[0] = has_seed_port ? fw_read_port(node, "Seed") : fw_integer(graph, seed);
    operands[1] = has_seed_port ? fw_read_port(node, "Offset") : fw_integer(graph, 0);
    operands[2] = fw_real(graph, probability);
    const fw_dumped_tensor *y = fw_output_shaped_by_keys(node, "Y");
    if (!y) return;
    fw_attrs attrs = FW_ATTRS(shape_attr(&y->type));
    fw_write_port(node, "Y", fw_apply(graph, op, (fw_tensors){operands, is_bernoulli ? 3 : 2}, attrs));
}

/* FREQS is [S,1,1,R] and holds each angle twice, in the two halves of its last axis. */
void fw_import_rope(fw_dumped_node *node) {
    fw_graph *graph = node->graph;
    const char *input = node->op == FW_OP_ROPE ? "INPUT" : "DY";
    fw_tensor x = fw_read_port(node, input);
    fw_tensor angles = fw_read_port(node, "FREQS");
    fw_expect_port_rank(node, input, x, FW_ATTENTION_RANK, FW_ATTENTION_RANK);
    if (!fw_expect_port_rank(node, "FREQS", angles, FW_ATTENTION_RANK, FW_ATTENTION_RANK)) return;
    fw_dim rows = fw_type_in(node, x).dims[FW_ROW_AXIS];
    fw_dim features = fw_type_in(node, x).dims[FW_FEATURE_AXIS];
    fw_dim rotated = fw_integer_field(&node->keys, "rope_dim", 0, features, 0);
    if (!rotated) rotated = features;
    fw_type table = fw_type_in(node, angles);
    if (rotated % 2) fw_complain(&node->keys, "rope_dim", "it cannot rotate an odd number of features");
    if (table.dims[0] < rows || table.dims[1] != 1 || table.dims[2] != 1 || table.dims[3] != rotated)
        fw_complain(&node->inputs, "FREQS", "FREQS is %s, but rotating %" PRId64 " features needs %s",
                    fw_shape_text(node, table), rotated, fw_shape_text(node, FW_SHAPE(rows, 1, 1, rotated)));
    angles = fw_sliced(graph, fw_sliced(graph, angles, 0, 0, rows), FW_FEATURE_AXIS, 0, rotated / 2);
    angles = fw_reshaped(graph, angles, FW_SHAPE(rows, rotated / 2));
    fw_tensor cosines = fw_as(graph, fw_cos(graph, angles), FW_F32);
    fw_tensor sines = fw_as(graph, fw_sin(graph, angles), FW_F32);
    fw_tensor y =
        fw_apply(graph, node->op, FW_TENSORS(x, cosines, sines), FW_ATTRS(fw_int_attr("start", features - rotated)));
    double scale = fw_real_field(&node->keys, "output_scale", 1);
    if (scale != 1) y = fw_scaled(graph, fw_as(graph, y, FW_F32), fw_real(graph, scale));
    fw_write_port(node, node->op == FW_OP_ROPE ? "OUTPUT" : "DX", y);
}
