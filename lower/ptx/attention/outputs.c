/* Where each output of the body is written, given the place of the result's element that it comes from. */
#include "lower/ptx/attention/problem.h"
#include "lower/ptx/expression/space.h"

/* This only proposes an index. The expressions prove that the result is then read where it is computed. */
static const fw_subscript *carry_forward(fw_expressions *set, const fw_node_data *node, const fw_subscript **known) {
    const fw_type *to = fw_type_of(set->body, node->results.items[0]);
    fw_subscript *index = FW_NEW(set->arena, fw_subscript, 1);
    FW_EACH (input, node->inputs) {
        if (!known[input->id]) continue;
        const fw_type *from = fw_type_of(set->body, *input);
        if (fw_op_has(node->op, FW_POINTWISE) && fw_dims_equal(from, to)) return known[input->id];
        if (node->op == FW_OP_RESHAPE) *index = fw_reshaped_index(set->sizes, to, from, known[input->id]);
        for (int axis = 0; axis < to->rank && node->op == FW_OP_TRANSPOSE; axis++)
            index->at[axis] = known[input->id]->at[fw_node_ints(set->body, node->self, "order").items[axis]];
        if (node->op == FW_OP_RESHAPE || node->op == FW_OP_TRANSPOSE) return index;
    }
    return NULL;
}

/* By tensor, the index of each that follows from those that are known already. */
static void follow(const fw_attention *a, fw_expressions *set, const fw_subscript **known) {
    for (fw_node node = fw_next_node(a->graph, a->node); node.id; node = fw_next_node(a->graph, node))
        known[fw_node_result(a->graph, node, 0).id] = carry_forward(set, fw_node_at(a->graph, node), known);
}

static fw_expr *anchor(fw_expressions *set, fw_tensor tensor, const fw_subscript *coordinates,
                       const fw_subscript **known) {
    if (!tensor.id) return NULL;
    const fw_subscript own = fw_broadcast_index(fw_type_of(set->body, tensor), coordinates, FW_ATTENTION_RANK);
    known[tensor.id] = FW_COPY(set->arena, fw_subscript, &own, 1);
    return fw_add_anchor(set, tensor, &own, FW_F32, NULL)->result;
}

static fw_status find_stores(fw_task *task, const fw_attention *a, fw_attention_result *result) {
    fw_subscript coordinates;
    fw_expressions *set = result->set = fw_set_over(task, a->graph, &result->type, &coordinates);
    const fw_subscript **known = FW_NEW(task->arena, const fw_subscript *, fw_tensor_id_limit(a->graph));
    result->anchor = anchor(set, result->tensor, &coordinates, known);
    result->lse_anchor = anchor(set, fw_named_result(a->graph, a->node, "lse"), &coordinates, known);
    follow(a, set, known);
    FW_EACH (output, a->graph->outputs) {
        if (!known[output->id]) continue;
        if (fw_dtype_bits(fw_tensor_type(a->graph, *output)) < 8)
            return FW_FAIL(FW_UNSUPPORTED, "the attention kernel cannot write the four-bit %s",
                           fw_tensor_label(task->arena, a->graph, *output));
        fw_add_store(set, *output, known[output->id], fw_element(set, *output, known[output->id]));
    }
    fw_finish_expressions(set, NULL, task->is_strict);
    fw_forbid_overwritten_loads(set);
    return fw_refusal_of(set);
}

fw_status fw_find_attention_outputs(fw_task *task, fw_attention *a) {
    for (int i = 0; i < a->result_count; i++) FW_TRY(find_stores(task, a, &a->results[i]));
    return FW_OK;
}

static bool is_stored(const fw_attention *a, fw_tensor output) {
    for (int i = 0; i < a->result_count; i++)
        FW_EACH (store, a->results[i].set->stores)
            if (store->target->tensor.id == output.id) return true;
    return false;
}

fw_status fw_check_attention_outputs(const fw_task *task, const fw_attention *kernels, int count) {
    const fw_graph *graph = kernels->graph;
    FW_EACH (output, graph->outputs) {
        bool is_written = kernels->gradients && output->id == fw_gradient_for(graph, kernels->node, "bias").id;
        for (int i = 0; i < count; i++) is_written |= is_stored(&kernels[i], *output);
        if (!is_written)
            return FW_FAIL(FW_UNSUPPORTED, "%s does not follow attention element by element",
                           fw_tensor_label(task->arena, graph, *output));
    }
    return FW_OK;
}
