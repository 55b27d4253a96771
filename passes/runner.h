/* Running pipelines of passes. */
#ifndef FW_PASSES_RUNNER_H
#define FW_PASSES_RUNNER_H

#include "base/map.h"
#include "ir/graph.h"
#include "passes/pipeline.h"

typedef struct {
    const char *pass;
    fw_location location;
    const char *node; /* as fw_node_label gives it */
    const char *text;
    size_t pass_number; /* from 1, in the order of running */
    bool is_of_edge;    /* an fw_unfused_edge says the same */
} fw_remark_data;

/* Why a fusion policy left two nodes of the graph apart. Either may be a fusion that the policy made. */
typedef struct {
    fw_node producer, reader;
    const char *reason;
    size_t pass_number;
} fw_unfused_edge;

typedef FW_VEC(fw_rule_use) fw_rule_uses;

struct fw_pass_context {
    fw_arena *arena;
    fw_arena *scratch; /* freed when the running pass ends */
    bool is_strict, checks_each_pass;
    fw_pipeline_words words;

    /* The backend's answers to fw_estimate_fusion and fw_time_groupings. Either may be NULL. */
    fw_status (*estimate)(void *backend, fw_graph *body, double *microseconds);
    fw_status (*time)(void *backend, fw_arena *scratch, fw_graph *const *graphs, size_t count, double *microseconds);
    void *backend;
    const char *backend_name;
    int64_t attention_workspace; /* the bytes that attention's gradients may hold weights in; 0 for 1 GiB */

    fw_pipeline_stage *stage; /* that is running */
    const char *running_pass; /* what remarks are laid to */
    size_t pass_number;       /* how many passes have begun */
    FW_VEC(fw_remark_data) remarks;
    FW_VEC(fw_unfused_edge) unfused_edges;
    fw_map known_remarks;
    fw_status (*after_pass)(void *context, const fw_pass_report *report);
    void *after_pass_context;
    fw_rule_uses rule_uses; /* of the running pass, if there is an `after_pass` to tell */
};

FW_MUST_USE fw_status fw_run_pipeline(fw_pass_context *context, fw_graph *graph, const char *pipeline);
/* What fw_trace would record, for a rule that may yet erase the node. Its `rule` is NULL if nothing is recorded. */
fw_rule_use fw_describe_rule_use(fw_pass_context *context, const fw_graph *graph, fw_node node, const char *rule);

/* Each built-in pass is defined in the file of its name. */
#define FW_PASS(function, name, summary) fw_status fw_pass_##function(fw_pass_context *context, fw_graph *graph);
#include "passes/passes.def"

/* A rule for a call or a fusion. */
bool fw_replace_by_body(fw_pass_context *context, fw_graph *graph, fw_node node);
/* FW_UNSUPPORTED if the backend cannot run as one unit a fusion that the graph states. */
FW_MUST_USE fw_status fw_check_written_fusions(fw_pass_context *context, fw_graph *graph);
/* The work of `cse`. */
void fw_number_values(fw_arena *scratch, fw_graph *graph);
/* A rule for a composite. */
bool fw_decompose_node(fw_pass_context *context, fw_graph *graph, fw_node node);

/* The axes of [N,C,..], outermost first. */
void fw_order_channels_last(int rank, int order[FW_MAX_RANK]);
/* Does nothing to a tensor whose layout is not the passes' to choose. */
void fw_put_channels_last(fw_graph *graph, fw_tensor tensor);
/* The same for a node's first result, if an operand lies so. */
void fw_inherit_channels_last(fw_graph *graph, fw_node node);

/* Whether the running pass is a registered one, whose mistakes are not ours. */
bool fw_runs_plug_in(const fw_pass_context *context);

#endif
