/* The passes that pipelines can name: the built-in ones, then those that were registered. */
#include "base/registry.h"
#include "passes/runner.h"

#include <fusewright/plugin.h>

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

static bool is_built_in(const char *name) {
    for (size_t i = 0; i < FW_COUNT(built_in_passes); i++)
        if (!strcmp(built_in_passes[i].name, name)) return true;
    return !strcmp(name, "default");
}

static fw_registry registered = {"pass", is_built_in};

fw_status fw_register_pass(const fw_pass *pass) {
    if (!pass || !pass->summary || !pass->run)
        return FW_FAIL(FW_INVALID, "fw_register_pass: the pass, its summary or its function is NULL");
    return fw_registry_add(&registered, pass->name, pass, sizeof *pass);
}

bool fw_is_built_in_pass(const fw_pass *pass) { return is_built_in(pass->name); }
bool fw_has_registered_passes(void) { return fw_registry_at(&registered, 0); }

const fw_pass *fw_pass_at(size_t position) {
    return position < FW_COUNT(built_in_passes) ? &built_in_passes[position]
                                                : fw_registry_at(&registered, position - FW_COUNT(built_in_passes));
}

const fw_pass *fw_find_pass(const char *name) {
    const fw_pass *pass = NULL;
    for (size_t i = 0; (pass = fw_pass_at(i)) && strcmp(pass->name, name) != 0;) i++;
    return pass;
}
