/* Where each output of the body is written, given the place of o's element that it comes from. */
#include "lower/ptx/attention/problem.h"
#include "lower/ptx/expression/space.h"

/* This only proposes an index. The expressions prove that o is then read where it is computed. */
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

fw_status fw_find_attention_outputs(fw_task *task, fw_attention *a) {
    fw_subscript coordinates;
    fw_expressions *set = a->results = fw_set_over(task, a->graph, &a->o, &coordinates);
    const fw_subscript **known = FW_NEW(task->arena, const fw_subscript *, fw_tensor_id_limit(a->graph));
    fw_tensors results = fw_node_results(a->graph, a->node);
    fw_subscript own[2];
    for (size_t i = 0; i < results.count; i++) {
        own[i] = fw_broadcast_index(fw_type_of(a->graph, results.items[i]), &coordinates, FW_ATTENTION_RANK);
        known[results.items[i].id] = &own[i];
        *(i ? &a->lse_anchor : &a->o_anchor) = fw_add_anchor(set, results.items[i], &own[i], FW_F32, NULL)->result;
    }
    for (fw_node node = fw_next_node(a->graph, a->node); node.id; node = fw_next_node(a->graph, node))
        known[fw_node_result(a->graph, node, 0).id] = carry_forward(set, fw_node_at(a->graph, node), known);

    FW_EACH (output, a->graph->outputs) {
        const char *label = fw_tensor_label(task->arena, a->graph, *output);
        if (!known[output->id])
            return FW_FAIL(FW_UNSUPPORTED, "%s does not follow attention element by element", label);
        if (fw_dtype_bits(fw_tensor_type(a->graph, *output)) < 8)
            return FW_FAIL(FW_UNSUPPORTED, "the attention kernel cannot write the four-bit %s", label);
        fw_add_store(set, *output, known[output->id], fw_element(set, *output, known[output->id]));
    }
    fw_finish_expressions(set, NULL, task->is_strict);
    fw_forbid_overwritten_loads(set);
    return fw_refusal_of(set);
}
