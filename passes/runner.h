/* Running pipelines of passes. */
#ifndef FW_PASSES_RUNNER_H
#define FW_PASSES_RUNNER_H

#include "base/map.h"
#include "ir/graph.h"

typedef struct {
    const char *pass;
    fw_location location;
    const char *node; /* as fw_node_label gives it */
    const char *text;
} fw_remark_data;

struct fw_pass_context {
    fw_arena *arena;
    fw_arena *scratch; /* freed when the running pass ends */
    bool is_strict, checks_each_pass;
    /* The backend's answer to fw_estimate_fusion. */
    fw_status (*estimate)(void *backend, fw_arena *scratch, fw_graph *body, double *microseconds);
    void *backend;
    int64_t attention_workspace; /* the bytes that attention's gradients may hold weights in; 0 for 1 GiB */
    const char *running_pass;
    FW_VEC(fw_remark_data) remarks;
    fw_map known_remarks;
};

/* `pipeline` is pass names with commas between. */
FW_MUST_USE fw_status fw_run_pipeline(fw_pass_context *context, fw_graph *graph, const char *pipeline);

/* Each built-in pass is defined in the file of its name. */
#define FW_PASS(function, name, summary) fw_status fw_pass_##function(fw_pass_context *context, fw_graph *graph);
#include "passes/passes.def"

/* A rule for a call or a fusion. */
bool fw_replace_by_body(fw_pass_context *context, fw_graph *graph, fw_node node);
/* The same for a fusion that the backend refuses. */
bool fw_open_refused_fusion(fw_pass_context *context, fw_graph *graph, fw_node node);
/* A rule for a composite. */
bool fw_decompose_node(fw_pass_context *context, fw_graph *graph, fw_node node);

/* The axes of [N,C,..], outermost first. */
void fw_order_channels_last(int rank, int order[FW_MAX_RANK]);
/* Does nothing to a tensor whose layout is not the passes' to choose. */
void fw_put_channels_last(fw_graph *graph, fw_tensor tensor);
/* The same for a node's first result, if an operand lies so. */
void fw_inherit_channels_last(fw_graph *graph, fw_node node);

#endif
