/* Fuses neighbouring units even if they share no tensor, which saves a launch for each. */
#include <fusewright/plugin.h>

#include <math.h>

/* What those nodes would take as one unit: forever, if the backend cannot run them so. */
static fw_status time_of(fw_pass_context *context, fw_graph *graph, fw_nodes nodes, double *microseconds) {
    fw_status status = fw_estimate_fusion(context, graph, nodes, FW_NO_TENSORS, microseconds);
    if (fw_status_code(status) != FW_UNSUPPORTED) return status;
    fw_remark(context, graph, nodes.items[nodes.count - 1], "starts a new unit: %s", fw_status_message(status));
    fw_status_free(status);
    *microseconds = INFINITY;
    return FW_OK;
}

static fw_status run(fw_pass_context *context, fw_graph *graph) {
    fw_node previous = {0};
    double previous_time = 0;
    FW_EACH_NODE (node, graph) {
        /* Nothing runs between two neighbours, so fusing them cannot make a cycle. */
        const fw_nodes pair = {(fw_node[]){previous, node}, 2};
        double alone = 0, together = INFINITY;
        fw_status status = time_of(context, graph, (fw_nodes){&node, 1}, &alone);
        if (!status && previous.id) status = time_of(context, graph, pair, &together);
        if (status) return status;

        bool gains = together < previous_time + alone;
        if (gains) fw_trace(context, graph, node, "join-neighbour");
        previous = gains ? fw_fuse(graph, pair) : node;
        previous_time = gains ? together : alone;
    }
    return FW_OK;
}

FW_PLUGIN {
    static const fw_pass pass = {"side-by-side", "Fuses neighbouring units that share no tensor.", run};
    return fw_register_pass(&pass);
}
