/* A graph as text in one of its forms: a stage of compilation, or cudnn-frontend JSON. */
#include "frontend/cudnn_json/export.h"
#include "lower/compile.h"

#include <string.h>

/* No backend runs, so an option that steers one could only be a mistake. */
static fw_status emit_json(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *given, char **text) {
    fw_compile_options options;
    FW_TRY(fw_read_compile_options(graph, given, &options));
    const char *unused = fw_steers_passes(&options) ? "passes"
                         : options.knobs            ? "knobs"
                         : options.tuning           ? "tuning file"
                                                    : NULL;
    if (unused) return FW_FAIL(FW_INVALID, "the form \"json\" is of the graph as written, and takes no %s", unused);
    if (options.flags & FW_STRICT)
        return FW_FAIL(FW_INVALID, "the form \"json\" cannot be strict, since the format has no way to ask for that");
    if (options.backend && strcmp(options.backend, "auto") != 0 && strcmp(options.backend, "cudnn") != 0)
        return FW_FAIL(FW_INVALID, "the form \"json\" is cuDNN's, not that of the backend %s", options.backend);
    const char *json = NULL;
    FW_TRY(fw_export_cudnn_json(scratch, graph, &options, &json));
    *text = fw_hand_over(json, strlen(json));
    return FW_OK;
}

fw_status fw_emit(const fw_graph *graph, const fw_compile_options *options, const char *form, char **text) {
    if (text) *text = NULL;
    if (!form || !text) return FW_FAIL(FW_INVALID, "fw_emit: `%s` is NULL", form ? "text" : "form");
    FW_RETURN_GUARDED(scratch, strcmp(form, "json") ? fw_emit_stage(scratch, graph, options, form, text)
                                                    : emit_json(scratch, graph, options, text));
}
