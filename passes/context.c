/* What a running pass can ask of its context, and tell it. */
#include "ir/mutate.h"
#include "passes/isolate.h"
#include "passes/runner.h"

#include <string.h>

const char *fw_pass_option(fw_pass_context *context, const char *name) {
    if (!context || !context->stage || !name) return NULL;
    FW_EACH (option, context->stage->options) {
        if (strcmp(option->name, name) != 0) continue;
        option->was_read = true;
        return option->value;
    }
    return NULL;
}

bool fw_pass_is_strict(const fw_pass_context *context) { return context && context->is_strict; }

FW_PRINTF(5, 0)
static fw_status add_remark(fw_arena *scratch, fw_pass_context *context, const fw_graph *graph, fw_node node,
                            const char *format, va_list arguments) {
    if (!fw_node_op(graph, node)) return FW_OK;
    fw_remark_data remark = {context->running_pass, fw_node_at(graph, node)->location,
                             fw_node_label(context->arena, graph, node), fw_format_v(context->arena, format, arguments),
                             context->pass_number};
    /* A rule may be tried on one node many times. */
    const char *key =
        fw_format(scratch, "%u:%u:%s:%s", remark.location.line, remark.location.column, remark.node, remark.text);
    bool *is_known = fw_map_insert(context->arena, &context->known_remarks, key, strlen(key), sizeof(bool));
    if (!*is_known) FW_PUSH(context->arena, context->remarks, remark);
    *is_known = true;
    return FW_OK;
}

void fw_remark(fw_pass_context *context, const fw_graph *graph, fw_node node, const char *format, ...) {
    if (!context || !graph || !format) return;
    va_list arguments;
    va_start(arguments, format);
    FW_BUILD(graph->root, scratch, add_remark(scratch, context, graph, node, format, arguments));
    va_end(arguments);
}

fw_rule_use fw_describe_rule_use(fw_pass_context *context, const fw_graph *graph, fw_node node, const char *rule) {
    if (!context->after_pass) return (fw_rule_use){0};
    fw_location where = fw_node_at(graph, node)->location;
    return (fw_rule_use){fw_copy_string(context->scratch, rule), fw_node_label(context->scratch, graph, node),
                         fw_copy_string(context->scratch, where.file), where.line, where.column};
}

static fw_status add_rule_use(fw_pass_context *context, const fw_graph *graph, fw_node node, const char *rule) {
    FW_PUSH(context->scratch, context->rule_uses, fw_describe_rule_use(context, graph, node, rule));
    return FW_OK;
}

void fw_trace(fw_pass_context *context, const fw_graph *graph, fw_node node, const char *rule) {
    if (context && context->after_pass && rule && fw_node_op(graph, node))
        FW_BUILD(graph->root, scratch, add_rule_use(context, graph, node, rule));
}

static fw_status check_nodes(const fw_graph *graph, fw_nodes nodes, const char *function) {
    FW_TRY(fw_graph_status(graph));
    if (nodes.count && !nodes.items) return FW_FAIL(FW_INVALID, "%s: a list of nodes is NULL", function);
    FW_EACH (node, nodes) FW_TRY(fw_expect_node(graph, *node, function));
    return FW_OK;
}

bool fw_runs_plug_in(const fw_pass_context *context) {
    return context->stage && !fw_is_built_in_pass(context->stage->pass);
}

/* Refuses a set that a path leaves and enters again. This walks all that follows the set, so the built-in passes keep
 * their own account of it. */
static fw_status check_convex(fw_arena *scratch, const fw_graph *graph, fw_nodes nodes) {
    enum { UNSEEN, MEMBER, FOLLOWS };
    char *states = FW_NEW(scratch, char, fw_node_id_limit(graph));
    FW_VEC(fw_node) reached = {0};
    FW_EACH (node, nodes) {
        states[node->id] = MEMBER;
        FW_PUSH(scratch, reached, *node);
    }
    for (size_t i = 0; i < reached.count; i++) {
        const fw_node_data *node = fw_node_at(graph, reached.items[i]);
        FW_EACH (result, node->results)
            FW_EACH (user, fw_tensor_at(graph, *result)->users) {
                if (states[user->id] == MEMBER && i >= nodes.count)
                    return FW_FAIL(FW_UNSUPPORTED, "%s must run between them",
                                   fw_node_label(scratch, graph, node->self));
                if (states[user->id] != UNSEEN) continue;
                states[user->id] = FOLLOWS;
                FW_PUSH(scratch, reached, *user);
            }
    }
    return FW_OK;
}

static fw_status estimate(fw_arena *scratch, fw_pass_context *context, fw_graph *graph, fw_nodes nodes,
                          fw_tensors outputs, double *microseconds) {
    if (!nodes.count) return FW_FAIL(FW_INVALID, "fw_estimate_fusion: no nodes are given");
    if (!context || !microseconds || (outputs.count && !outputs.items))
        return FW_FAIL(FW_INVALID, "fw_estimate_fusion: an argument is NULL");
    FW_TRY(check_nodes(graph, nodes, "fw_estimate_fusion"));
    if (fw_runs_plug_in(context) && nodes.count > 1) {
        FW_TRY(fw_check_members(scratch, graph, nodes, "fw_estimate_fusion"));
        FW_TRY(check_convex(scratch, graph, nodes));
    }
    if (!outputs.count) outputs = fw_outputs_of(scratch, graph, nodes);
    if (!outputs.count && nodes.count) outputs = fw_node_results(graph, FW_LAST(nodes)); /* nothing reads them */
    FW_EACH (output, outputs) FW_TRY(fw_expect_tensor(graph, *output, "fw_estimate_fusion"));
    if (!context->estimate) return FW_FAIL(FW_UNSUPPORTED, "the backend does not fuse");
    fw_graph *body = fw_graph_extract(scratch, graph, nodes, outputs, NULL);
    /* The built-in policies merge the copies that meet in a body, and the backend must judge what it will be given. */
    if (!fw_runs_plug_in(context) && nodes.count > 1) fw_number_values(scratch, body);
    FW_TRY(fw_graph_status(body));
    return context->estimate(context->backend, body, microseconds);
}

fw_status fw_estimate_fusion(fw_pass_context *context, fw_graph *graph, fw_nodes nodes, fw_tensors outputs,
                             double *microseconds) {
    FW_RETURN_GUARDED(scratch, estimate(scratch, context, graph, nodes, outputs, microseconds));
}

static fw_status time_groupings(fw_arena *scratch, fw_pass_context *context, fw_graph *graph,
                                const fw_grouping *groupings, size_t count, double *microseconds) {
    if (!context || !groupings || !count || !microseconds)
        return FW_FAIL(FW_INVALID, "fw_time_groupings: an argument is NULL, or there is no grouping");
    if (!context->time) return FW_FAIL(FW_UNAVAILABLE, "no backend is there to time fusions");
    for (size_t i = 0; i < count; i++) {
        if (!groupings[i].count || !groupings[i].items)
            return FW_FAIL(FW_INVALID, "fw_time_groupings: grouping %zu is empty", i);
        FW_EACH (group, groupings[i]) FW_TRY(check_nodes(graph, *group, "fw_time_groupings"));
    }
    fw_graph **graphs = (fw_graph **)FW_NEW(scratch, fw_graph *, count);
    FW_TRY(fw_extract_groupings(scratch, graph, groupings, count, graphs));
    return context->time(context->backend, scratch, graphs, count, microseconds);
}

fw_status fw_time_groupings(fw_pass_context *context, fw_graph *graph, const fw_grouping *groupings, size_t count,
                            double *microseconds) {
    FW_RETURN_GUARDED(scratch, time_groupings(scratch, context, graph, groupings, count, microseconds));
}
