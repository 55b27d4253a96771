#include "passes/runner.h"

/* The rewriter erases unused nodes as it goes. */
fw_status fw_pass_dead_code(fw_pass_context *context, fw_graph *graph) { return fw_rewrite(context, graph, NULL, 0); }
