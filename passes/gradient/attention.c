/* Attention: attention_backward, with a score_gradient region that is the gradient of the score region. */
#include "ir/attention.h"

#include "ir/mutate.h"
#include "passes/gradient/rule.h"

#include <math.h>

/* Those that attention_backward has a gradient for, in the order of its results. */
static const char *const served[] = {"q", "k", "v", "bias", "sink", NULL};
enum { Q, K, V, BIAS, SINK };

/* Regions */

static const fw_graph *region_of(const fw_decomposition *work, const char *name) {
    fw_attr attr = fw_node_attr(work->graph, work->node, name);
    return attr.kind == FW_ATTR_REGION ? attr.as.region : NULL;
}

static fw_tensor copied(const fw_graph *from, fw_graph *to, const fw_tensor *copies, fw_tensor tensor) {
    if (!fw_tensor_is_literal(from, tensor, NULL)) return copies[tensor.id];
    return fw_make_literal(to, fw_tensor_type(from, tensor), fw_tensor_at(from, tensor)->literal);
}

/* Copies a region of the forward node into one of the backward node, whose first `extra` parameters it lacks, and
 * returns the copy of what it yields. */
static fw_tensor copy_region(fw_arena *scratch, const fw_graph *from, fw_graph *to, size_t extra) {
    if (!to) return FW_NO_TENSOR;
    fw_tensor *copies = FW_NEW(scratch, fw_tensor, fw_tensor_id_limit(from));
    for (size_t i = 0; i < from->inputs.count; i++) {
        int outer = fw_tensor_at(from, from->inputs.items[i])->outer_position;
        copies[from->inputs.items[i].id] = outer < 0
                                               ? to->inputs.items[extra + i]
                                               : fw_capture(to, fw_node_input(from->outer, from->owner, (size_t)outer));
    }
    FW_EACH_NODE (node, from) {
        const fw_node_data *data = fw_node_at(from, node);
        fw_tensor *inputs = FW_NEW(scratch, fw_tensor, data->inputs.count);
        for (size_t i = 0; i < data->inputs.count; i++) inputs[i] = copied(from, to, copies, data->inputs.items[i]);
        fw_tensors results = fw_copy_node(to, from, node, (fw_tensors){inputs, data->inputs.count});
        for (size_t i = 0; i < results.count; i++) copies[data->results.items[i].id] = results.items[i];
    }
    return copied(from, to, copies, from->outputs.items[0]);
}

static void derive_score_gradient(fw_arena *scratch, const fw_graph *score, fw_graph *region) {
    fw_tensor modified = copy_region(scratch, score, region, 1);
    if (!modified.id) return;
    fw_tensor ds = region->inputs.items[0];
    fw_tensor dx = FW_NO_TENSOR;
    fw_differentiate(scratch, region, FW_TENSORS(modified), &ds, FW_TENSORS(region->inputs.items[1]), &dx);
    fw_output(region, dx, NULL);
    fw_erase_unread(scratch, region, 0, FW_NO_TENSORS);
}

static void add_regions(fw_decomposition *work, fw_arena *scratch, fw_node backward) {
    for (const char *const *name = (const char *const[]){"score", "mask", NULL}; *name; name++) {
        if (!region_of(work, *name)) continue;
        fw_graph *region = fw_add_region(work->graph, backward, *name);
        fw_output(region, copy_region(scratch, region_of(work, *name), region, 0), NULL);
    }
    if (region_of(work, "score"))
        derive_score_gradient(scratch, region_of(work, "score"),
                              fw_add_region(work->graph, backward, "score_gradient"));
}

/* The backward node */

static size_t backward_port(const char *name) {
    return (size_t)fw_find_port(fw_op_info_of(FW_OP_ATTENTION_BACKWARD)->operands, name);
}

static fw_tensors backward_operands(fw_decomposition *work, fw_joint_query step) {
    fw_graph *graph = work->graph;
    const fw_node_data *forward = fw_node_at(graph, work->node);
    size_t count = fw_arity_of(fw_op_info_of(FW_OP_ATTENTION_BACKWARD)->operands).named;
    fw_tensor *operands = FW_NEW(step.tape->scratch, fw_tensor, count);
    /* The backward op takes no storage type, and bf16 holds all their values. */
    fw_dtype type = type_of(work, operand(work, "q")).dtype;
    if (fw_is_storage_type(type)) type = FW_BF16;
    for (size_t i = Q; i <= V; i++) operands[i] = fw_converted(graph, input_at(work, i), type);
    for (size_t i = V + 1, to = backward_port("scale"); i < forward->operand_count; i++)
        operands[to++] = input_at(work, i);
    operands[backward_port("do")] = step.gradients[0].id ? fw_converted(graph, step.gradients[0], type)
                                                         : fw_filled(graph, type, result_type(work, 0), 0);
    if (flag_attr(work, "softmax")) {
        operands[backward_port("lse")] = fw_saved_result(work, "lse");
        operands[backward_port("o")] = fw_saved_result(work, "o");
        operands[backward_port("dlse")] = step.gradients[1];
    }
    return (fw_tensors){operands, count};
}

static void through_backward_op(fw_decomposition *work, fw_joint_query step) {
    fw_graph *graph = work->graph;
    fw_tensor targets[SINK + 1];
    size_t given = 0;
    size_t wanted = 0;
    for (const char *const *name = served; *name; name++) {
        if (!operand(work, *name).id) continue;
        targets[given++] = operand(work, *name);
        if (fw_varies(step.tape, operand(work, *name))) wanted = given;
    }
    if (!wanted) return;
    const fw_attrs own = fw_node_attrs(graph, work->node);
    fw_attr *attrs = FW_COPY(step.tape->scratch, fw_attr, own.items, own.count);
    for (size_t i = 0; i < own.count; i++)
        if (attrs[i].kind == FW_ATTR_REGION) attrs[i].kind = FW_ATTR_UNSET;
    fw_node node =
        fw_begin_node(graph, FW_OP_ATTENTION_BACKWARD, backward_operands(work, step), (fw_attrs){attrs, own.count});
    add_regions(work, step.tape->scratch, node);
    fw_tensors terms = fw_finish_node(graph, node, wanted > V ? wanted : V + 1);
    for (size_t i = 0; i < wanted; i++) fw_add_term_to(step.tape, targets[i], terms.items[i]);
}

/* The scale, the dropout and what the score region captures get their gradients from the decomposition. */
void fw_joint_attention(fw_decomposition *work, fw_joint_query step) {
    through_backward_op(work, step);
    fw_tensor gradients[] = {step.gradients[0], step.gradients[1]};
    /* A row without weights passes nothing back, as in attention_backward. */
    if (gradients[1].id) {
        fw_tensor is_empty = fw_eq(work->graph, fw_saved_result(work, "lse"), number(work, -INFINITY));
        gradients[1] = zero_where(work, is_empty, gradients[1]);
    }
    fw_through_decomposition(work, (fw_joint_query){step.tape, gradients}, served);
}
