/* An output that is written over an input must come after every reader of that input. */
#include "passes/runner.h"

/* Leaves the value in a virtual tensor and writes the output by a copy, which reads no input and which nothing waits
 * for. Such a copy can always go last. */
static void write_through_copy(fw_pass_context *context, fw_graph *graph, fw_tensor output) {
    fw_nodes users = fw_tensor_users(graph, output);
    users.items = FW_COPY(context->scratch, fw_node, users.items, users.count);
    fw_insert_before(graph, fw_tensor_producer(graph, output));
    fw_insert_before(graph, (fw_node){0});
    fw_tensor copy = fw_cast(graph, output);
    fw_replace(graph, output, copy);
    FW_EACH (user, users)
        for (size_t i = 0; i < fw_node_inputs(graph, *user).count; i++)
            if (fw_node_input(graph, *user, i).id == copy.id) fw_set_input(graph, *user, i, output);
}

static fw_status avoid_own_hazard(fw_pass_context *context, fw_graph *graph, fw_tensor output) {
    fw_node writer = fw_tensor_producer(graph, output);
    fw_tensors inputs = fw_node_inputs(graph, writer);
    bool reads_it = false;
    FW_EACH (input, inputs) reads_it |= input->id == fw_tensor_overwrites(graph, output).id;
    if (!reads_it) return FW_OK;
    double microseconds = 0;
    fw_status refusal =
        fw_estimate_fusion(context, graph, (fw_nodes){&writer, 1}, fw_node_results(graph, writer), &microseconds);
    if (fw_status_code(refusal) != FW_UNSUPPORTED) return refusal;
    fw_remark(context, graph, writer, "written through a copy: %s", fw_status_message(refusal));
    fw_status_free(refusal);
    write_through_copy(context, graph, output);
    return FW_OK;
}

/* Lifts every write's claim on its input, then restores them one by one, so that only a write that closes a cycle is
 * copied. */
static void break_cycles(fw_pass_context *context, fw_graph *graph) {
    fw_tensors outputs = fw_graph_outputs(graph);
    fw_tensor *overwritten = FW_NEW(context->scratch, fw_tensor, outputs.count);
    for (size_t i = 0; i < outputs.count; i++) {
        overwritten[i] = fw_tensor_overwrites(graph, outputs.items[i]);
        fw_tensor_at(graph, outputs.items[i])->overwrites = (fw_tensor){0};
    }
    for (size_t i = 0; i < outputs.count; i++) {
        fw_tensor output = outputs.items[i];
        fw_tensor_at(graph, output)->overwrites = overwritten[i];
        if (!overwritten[i].id || fw_sort_nodes(graph)) continue;
        fw_remark(context, graph, fw_tensor_producer(graph, output),
                  "written through a copy: a reader of the old contents must come later");
        write_through_copy(context, graph, output);
    }
}

fw_status fw_pass_order_writes(fw_pass_context *context, fw_graph *graph) {
    fw_tensors outputs = fw_graph_outputs(graph);
    FW_EACH (output, outputs)
        if (fw_tensor_overwrites(graph, *output).id) FW_TRY(avoid_own_hazard(context, graph, *output));
    if (fw_sort_nodes(graph)) return FW_OK;
    break_cycles(context, graph);
    return fw_sort_nodes(graph) ? FW_OK : fw_graph_status(graph);
}
