#include "passes/runner.h"

#include "ir/mutate.h"

#include <string.h>

typedef fw_status pass_function(fw_pass_context *context, fw_graph *graph);

/* The built-in passes take for granted that the nodes they make exist. */
static fw_status guard_pass(pass_function *pass, fw_pass_context *context, fw_graph *graph) {
    FW_RETURN_GUARDED(scratch, (fw_guard_take_all(), pass(context, graph)));
}

/* A built-in pass as a public function, since a caller can reach it through fw_pass_at. */
static fw_status enter_pass(pass_function *pass, const char *name, fw_pass_context *context, fw_graph *graph) {
    if (!context || !graph)
        return FW_FAIL(FW_INVALID, "the pass %s: an argument is NULL; run passes with fw_run_passes", name);
    FW_TRY(fw_graph_status(graph));
    fw_status status = guard_pass(pass, context, graph);
    if (status == fw_out_of_memory()) fw_graph_fail(graph, status); /* it may be half changed */
    return status;
}

#define FW_PASS(function, name, summary)                                                                               \
    static fw_status enter_##function(fw_pass_context *context, fw_graph *graph) {                                     \
        return enter_pass(fw_pass_##function, name, context, graph);                                                   \
    }
#include "passes/passes.def"

static const fw_pass built_in_passes[] = {
#define FW_PASS(function, name, summary) {name, summary, enter_##function},
#include "passes/passes.def"
};

const fw_pass *fw_pass_at(size_t position) {
    return position < FW_COUNT(built_in_passes) ? &built_in_passes[position] : NULL;
}

static fw_status find_pass(fw_arena *arena, const char *name, const fw_pass **out) {
    fw_text known = {.arena = arena};
    for (size_t i = 0; (*out = fw_pass_at(i)); i++) {
        if (!strcmp((*out)->name, name)) return FW_OK;
        fw_text_printf(&known, "%s%s", i ? ", " : "", (*out)->name);
    }
    return FW_FAIL(FW_INVALID, "there is no pass \"%s\"; the passes are %s", name, fw_text_string(&known));
}

static fw_status run_pass(fw_pass_context *context, fw_graph *graph, const fw_pass *pass) {
    context->running_pass = pass->name;
    FW_TRY(pass->run(context, graph));
    fw_insert_before(graph, (fw_node){0});
    fw_status status = fw_graph_status(graph);
    if (!status && !fw_sort_producers_first(context->scratch, graph))
        status = FW_FAIL(FW_INTERNAL, "the graph has a cycle");
    if (!status && context->checks_each_pass) status = fw_verify_ir(context->scratch, graph);
    return fw_status_within(status, (fw_location){0}, "after the pass %s", pass->name);
}

fw_status fw_run_pipeline(fw_pass_context *context, fw_graph *graph, const char *pipeline) {
    static const char separators[] = ", \t\n";
    FW_VEC(const fw_pass *) passes = {0};
    for (const char *cursor = pipeline; *(cursor += strspn(cursor, separators));) {
        size_t length = strcspn(cursor, separators);
        const fw_pass *pass = NULL;
        FW_TRY(find_pass(context->arena, fw_copy_chars(context->arena, cursor, length), &pass));
        FW_PUSH(context->arena, passes, pass);
        cursor += length;
    }
    FW_EACH (pass, passes) {
        context->scratch = fw_arena_new(context->arena);
        fw_status status = run_pass(context, graph, *pass);
        fw_arena_free(context->scratch);
        context->scratch = NULL;
        FW_TRY(status);
    }
    return FW_OK;
}

bool fw_pass_is_strict(const fw_pass_context *context) { return context && context->is_strict; }

FW_PRINTF(5, 0)
static fw_status add_remark(fw_arena *scratch, fw_pass_context *context, const fw_graph *graph, fw_node node,
                            const char *format, va_list arguments) {
    if (!fw_node_op(graph, node)) return FW_OK;
    fw_remark_data remark = {context->running_pass, fw_node_at(graph, node)->location,
                             fw_node_label(context->arena, graph, node),
                             fw_format_v(context->arena, format, arguments)};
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

static fw_status estimate(fw_arena *scratch, fw_pass_context *context, fw_graph *graph, fw_nodes nodes,
                          fw_tensors outputs, double *microseconds) {
    if (!context || !microseconds || (nodes.count && !nodes.items) || (outputs.count && !outputs.items))
        return FW_FAIL(FW_INVALID, "fw_estimate_fusion: an argument is NULL");
    FW_TRY(fw_graph_status(graph));
    FW_EACH (node, nodes) FW_TRY(fw_expect_node(graph, *node, "fw_estimate_fusion"));
    FW_EACH (output, outputs) FW_TRY(fw_expect_tensor(graph, *output, "fw_estimate_fusion"));
    if (!context->estimate) return FW_FAIL(FW_UNSUPPORTED, "the backend does not fuse");
    fw_graph *body = fw_graph_extract(scratch, graph, nodes, outputs, NULL);
    FW_TRY(fw_graph_status(body));
    return context->estimate(context->backend, scratch, body, microseconds);
}

fw_status fw_estimate_fusion(fw_pass_context *context, fw_graph *graph, fw_nodes nodes, fw_tensors outputs,
                             double *microseconds) {
    FW_RETURN_GUARDED(scratch, estimate(scratch, context, graph, nodes, outputs, microseconds));
}
