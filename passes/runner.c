#include "passes/runner.h"

#include <time.h>

static double microseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static fw_status report(const fw_pass_context *context, const fw_graph *graph, const char *pass, double microseconds) {
    if (!context->after_pass) return FW_OK;
    const fw_pass_report report = {context->backend_name,   pass, graph, microseconds, context->rule_uses.items,
                                   context->rule_uses.count};
    return context->after_pass(context->after_pass_context, &report);
}

/* Only a built-in pass can be trusted to leave a sound graph. */
static fw_status restore_order(const fw_pass_context *context, fw_graph *graph, const fw_pass *pass) {
    fw_insert_before(graph, (fw_node){0});
    FW_TRY(fw_graph_status(graph));
    bool is_built_in = fw_is_built_in_pass(pass);
    if (!fw_sort_producers_first(context->scratch, graph))
        return FW_FAIL(is_built_in ? FW_INTERNAL : FW_INVALID, "the graph has a cycle");
    return context->checks_each_pass || !is_built_in ? fw_verify_ir(context->scratch, graph) : FW_OK;
}

static fw_status run_stage(fw_pass_context *context, fw_graph *graph) {
    const fw_pass *pass = context->stage->pass;
    double start = microseconds_now();
    fw_status status = pass->run(context, graph);
    if (status)
        return fw_is_built_in_pass(pass) ? status : fw_status_within(status, (fw_location){0}, "%s", pass->name);
    double microseconds = microseconds_now() - start;
    FW_EACH (option, context->stage->options)
        if (!option->was_read)
            return FW_FAIL(FW_INVALID, "the pass %s has no option \"%s\"", pass->name,
                           fw_printable(context->scratch, option->name));
    status = restore_order(context, graph, pass);
    if (!status) status = report(context, graph, pass->name, microseconds);
    return fw_status_within(status, (fw_location){0}, "after the pass %s", pass->name);
}

fw_status fw_run_pipeline(fw_pass_context *context, fw_graph *graph, const char *pipeline) {
    fw_pipeline stages;
    FW_TRY(fw_parse_pipeline(context->arena, pipeline, context->words, &stages));
    FW_TRY(report(context, graph, NULL, 0));
    FW_EACH (stage, stages) {
        context->stage = stage;
        context->running_pass = stage->pass->name;
        context->pass_number++;
        context->scratch = fw_arena_new(context->arena);
        fw_status status = run_stage(context, graph);
        fw_arena_free(context->scratch);
        context->scratch = NULL;
        context->rule_uses = (fw_rule_uses){0};
        FW_TRY(status);
    }
    return FW_OK;
}
