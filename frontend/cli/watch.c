/* Watching the passes: --print-after, --verify-passes, --time-passes and --trace. */
#include "frontend/cli/command.h"

#include <stdio.h>
#include <string.h>

static size_t count_nodes(const fw_graph *graph) {
    size_t count = 0;
    FW_EACH_NODE (node, graph) count++;
    return count;
}

static void print_rule_use(fw_arena *arena, const char *pass, const fw_rule_use *use) {
    const char *place = use->file ? fw_format(arena, "%s:%u:%u: ", use->file, use->line, use->column) : "";
    (void)fprintf(stderr, "%s: %s on %s%s\n", pass, use->rule, fw_printable(arena, place),
                  fw_printable(arena, use->node));
}

static fw_status print_graph(const fw_pass_report *report) {
    char *text = NULL;
    FW_TRY(fw_graph_print(report->graph, &text));
    (void)fprintf(stderr, "# After %s, for the %s backend\n%s", report->pass, report->backend, text);
    fw_free(text);
    return FW_OK;
}

static fw_status keep_as_original(cli_call *call, const fw_graph *graph) {
    fw_graph_free(call->before_passes);
    call->before_passes = NULL;
    return fw_graph_copy(graph, &call->before_passes);
}

static fw_status begin(cli_call *call, const fw_pass_report *report) {
    if (call->values[OPTION_TIME_PASSES])
        (void)fprintf(stderr, "%-16s %10s %8s\n%-16s %10s %8zu\n", report->backend, "ms", "nodes", "(as written)", "",
                      count_nodes(report->graph));
    return call->values[OPTION_VERIFY_PASSES] ? keep_as_original(call, report->graph) : FW_OK;
}

static fw_status watch(fw_arena *scratch, cli_call *call, const fw_pass_report *report) {
    cli_end_progress();
    if (!report->pass) return begin(call, report);
    for (size_t i = 0; i < report->rule_use_count && call->values[OPTION_TRACE]; i++)
        print_rule_use(scratch, report->pass, &report->rule_uses[i]);
    if (call->values[OPTION_TIME_PASSES])
        (void)fprintf(stderr, "%-16s %10.2f %8zu\n", report->pass, report->microseconds / 1e3,
                      count_nodes(report->graph));
    const char *printed = call->values[OPTION_PRINT_AFTER];
    bool is_policy = !strncmp(report->pass, "fuse-", strlen("fuse-"));
    if (cli_lists(printed, "all") || cli_lists(printed, report->pass) || (is_policy && cli_lists(printed, "fuse")))
        FW_TRY(print_graph(report));
    if (!call->before_passes) return FW_OK;
    bool has_new_interface = fw_graph_outputs(call->before_passes).count != fw_graph_outputs(report->graph).count ||
                             fw_graph_inputs(call->before_passes).count != fw_graph_inputs(report->graph).count;
    fw_verify_options options = {sizeof options, cli_sizes(call), call->seed,
                                 FW_VERIFY_FIND_CAUSE | FW_VERIFY_SHARED_OUTPUTS};
    FW_TRY(fw_verify_rewrite(call->before_passes, report->graph, &options, NULL));
    return has_new_interface ? keep_as_original(call, report->graph) : FW_OK; /* so its new outputs are watched too */
}

fw_status cli_watch_pass(void *call, const fw_pass_report *report) {
    FW_RETURN_GUARDED(scratch, watch(scratch, call, report));
}
