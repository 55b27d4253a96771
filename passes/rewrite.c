/* The rule engine: a worklist of nodes whose surroundings changed. */
#include "passes/runner.h"

enum { STEPS_PER_NODE = 1000 };

typedef struct {
    fw_pass_context *context;
    fw_graph *graph;
    const fw_rule *rules;
    size_t rule_count;
    FW_VEC(fw_node) queue;
    FW_VEC(bool) is_queued;
} rewriter;

static void enqueue(rewriter *rw, fw_node node) {
    while (rw->is_queued.count <= node.id) FW_PUSH(rw->context->scratch, rw->is_queued, false);
    if (!node.id || rw->is_queued.items[node.id]) return;
    rw->is_queued.items[node.id] = true;
    FW_PUSH(rw->context->scratch, rw->queue, node);
}

static bool is_unused(const fw_graph *graph, fw_node node) {
    fw_tensors results = fw_node_results(graph, node);
    FW_EACH (result, results)
        if (fw_tensor_users(graph, *result).count || fw_tensor_is_output(graph, *result)) return false;
    return true;
}

static fw_status rewrite_graph(rewriter rw);

static fw_status rewrite_regions(const rewriter *rw, fw_node node) {
    if (fw_node_op(rw->graph, node) == FW_OP_FUSION) return FW_OK;
    fw_attrs attrs = fw_node_attrs(rw->graph, node);
    FW_EACH (attr, attrs)
        if (attr->kind == FW_ATTR_REGION)
            FW_TRY(rewrite_graph((rewriter){rw->context, attr->as.region, rw->rules, rw->rule_count}));
    return FW_OK;
}

/* The rule that changed the node, if any did. */
static const fw_rule *visit(rewriter *rw, fw_node node) {
    fw_graph *graph = rw->graph;
    FW_VEC(fw_node) neighbours = {0};
    fw_tensors inputs = fw_node_inputs(graph, node);
    FW_EACH (input, inputs) FW_PUSH(rw->context->scratch, neighbours, fw_tensor_producer(graph, *input));
    if (is_unused(graph, node)) {
        fw_erase(graph, node);
        FW_EACH (producer, neighbours) enqueue(rw, *producer);
        return NULL;
    }
    fw_tensors results = fw_node_results(graph, node);
    FW_EACH (result, results) {
        fw_nodes users = fw_tensor_users(graph, *result);
        FW_EACH (user, users) FW_PUSH(rw->context->scratch, neighbours, *user);
    }
    size_t first_new = fw_node_id_limit(graph);
    for (const fw_rule *rule = rw->rules; rule < rw->rules + rw->rule_count; rule++) {
        if (rule->op && rule->op != fw_node_op(graph, node)) continue;
        fw_insert_before(graph, node);
        fw_rule_use use = fw_describe_rule_use(rw->context, graph, node, rule->name);
        if (!rule->apply(rw->context, graph, node)) continue;
        if (use.rule) FW_PUSH(rw->context->scratch, rw->context->rule_uses, use);
        /* Erasing at once lets the next rule see true counts of uses. */
        if (fw_node_op(graph, node) && is_unused(graph, node)) fw_erase(graph, node);
        for (size_t id = first_new; id < fw_node_id_limit(graph); id++) enqueue(rw, (fw_node){(uint32_t)id});
        FW_EACH (neighbour, neighbours) enqueue(rw, *neighbour);
        enqueue(rw, node);
        return rule;
    }
    return NULL;
}

static fw_status rewrite_graph(rewriter rw) {
    size_t steps_left = STEPS_PER_NODE * fw_node_id_limit(rw.graph);
    FW_EACH_NODE (node, rw.graph) enqueue(&rw, node);
    for (size_t next = 0; next < rw.queue.count; next++) {
        fw_node node = rw.queue.items[next];
        rw.is_queued.items[node.id] = false;
        if (!fw_node_op(rw.graph, node)) continue;
        FW_TRY(rewrite_regions(&rw, node));
        const fw_rule *applied = visit(&rw, node);
        if (!applied) continue;
        FW_TRY(fw_status_within(fw_graph_status(rw.graph), (fw_location){0}, "in the rule %s", applied->name));
        if (!--steps_left)
            return FW_FAIL(fw_runs_plug_in(rw.context) ? FW_INVALID : FW_INTERNAL,
                           "the rules do not settle; the last to apply was %s", applied->name);
    }
    fw_insert_before(rw.graph, (fw_node){0});
    return fw_graph_status(rw.graph);
}

fw_status fw_rewrite(fw_pass_context *context, fw_graph *graph, const fw_rule *rules, size_t count) {
    if (!context || !graph || (count && !rules)) return FW_FAIL(FW_INVALID, "fw_rewrite: an argument is NULL");
    for (size_t i = 0; i < count; i++)
        if (!rules[i].name || !rules[i].apply)
            return FW_FAIL(FW_INVALID, "fw_rewrite: rule %zu lacks its name or function", i);
    FW_RETURN_GUARDED(scratch, rewrite_graph((rewriter){context, graph, rules, count}));
}
