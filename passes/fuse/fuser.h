/* The two halves of a fusion policy: choosing groups of nodes, and making fusions of them. */
#ifndef FW_PASSES_FUSE_FUSER_H
#define FW_PASSES_FUSE_FUSER_H

#include "passes/fuse/groups.h"
#include "passes/runner.h"

typedef struct {
    fw_pass_context *context;
    fw_graph *graph;
    bool is_reluctant; /* merges only where the backend refuses a group alone */
    fw_arena *scratch; /* of one attempt */
    fw_partition partition;
    fw_map refusals; /* from a pair of groups' ids to why they stay apart */
    bool makes_prologues, has_put_off;
    bool changed;
} fw_fuser;

/* Needs only the first three fields. */
FW_MUST_USE fw_status fw_group_by_cost(fw_fuser *f);
FW_MUST_USE fw_status fw_fuse_groups(fw_fuser *f);

/* Why two groups stay apart, which becomes a remark on each edge between them. It holds NULL until they are tried. */
const char **fw_reason_apart(fw_fuser *f, const fw_group *a, const fw_group *b);
void fw_renew_scratch(fw_fuser *f);

#endif
