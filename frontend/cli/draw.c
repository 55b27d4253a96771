/* The command that draws a graph. */
#include "frontend/cli/command.h"

#include <string.h>
#include <strings.h>

static fw_status choose_format(cli_call *call, fw_drawing_format *format) {
    static const struct {
        const char *ending;
        fw_drawing_format format;
    } endings[] = {{".html", FW_AS_HTML}, {".htm", FW_AS_HTML}, {".dot", FW_AS_DOT}, {".gv", FW_AS_DOT}};
    const char *path = call->values[OPTION_OUTPUT];
    if (!path) return cli_misuse(call, "draw needs -o FILE, which ends in .html or .dot");
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < FW_COUNT(endings); i++) {
        *format = endings[i].format;
        if (!strcasecmp(ending, endings[i].ending)) return FW_OK;
    }
    return cli_misuse(call, "the file of -o ends in .html or .dot, which chooses the format; \"%s\" does not", path);
}

static fw_status check_timing_options(cli_call *call) {
    if (call->values[OPTION_DEVICE] && !call->values[OPTION_MEASURE])
        return cli_misuse(call, "--device needs --measure");
    if (call->values[OPTION_MEASURE] && cli_is(call, OPTION_BACKEND, "reference"))
        return cli_misuse(call, "--measure times a GPU, and the reference backend uses none");
    return FW_OK;
}

static fw_status draw(cli_call *call) {
    fw_drawing_format format = FW_AS_HTML;
    FW_TRY(choose_format(call, &format));
    FW_TRY(check_timing_options(call));
    cli_workload workload = {.options = cli_compile_options(call)};
    FW_TRY(call->values[OPTION_MEASURE] ? cli_open_workload(call, NEEDS_GRAPH | NEEDS_GPU, &workload)
                                        : cli_read_graph(call, &workload.graph));
    const fw_draw_options options = {sizeof options, call->values[OPTION_STAGE], workload.device, call->seed};
    char *drawing = NULL;
    FW_TRY(fw_draw(workload.graph, &workload.options, &options, format, &drawing));
    return cli_print_and_free(call->values[OPTION_OUTPUT], drawing);
}

const cli_command cli_draw = {
    "draw",
    "GRAPH",
    "draw the graph, its passes and its fusions, as HTML or DOT",
    "Draws what `compile` would do with the same options. With -o FILE.html it writes one page that has the graph as\n"
    "written, after each pass, and as the plan's units. With -o FILE.dot it writes one of those stages for Graphviz.\n"
    "With no --target and no GPU the target is sm_90.",
    COMPILING_OPTIONS | TAKES(BACKEND) | TAKES(TARGET) | TAKES(PROPERTIES) | TAKES(SIZE) | TAKES(STAGE) |
        TAKES(MEASURE) | TAKES(DEVICE) | TAKES(SEED) | TAKES(OUTPUT),
    draw,
};
