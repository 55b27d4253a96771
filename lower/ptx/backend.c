/* The PTX backend: each unit goes to the family that its chief op picks. */
#include "lower/ptx/family/family.h"

/* Bounds the time that one estimate, and one kernel, takes to make. */
enum { MAX_FUSED_NODES = 96 };

static const fw_family *const families[] = {&fw_matmul_family, &fw_scan_family, &fw_top_k_family, &fw_scatter_family,
                                            &fw_segment_family};

static fw_status find_family(fw_task *task) {
    fw_graph *body = task->body;
    size_t count = 0;
    task->family = &fw_sweep_family;
    FW_EACH_NODE (node, body) {
        fw_op op = fw_node_op(body, node);
        if (++count > MAX_FUSED_NODES)
            return FW_FAIL(FW_UNSUPPORTED, "a kernel holds at most %d nodes", MAX_FUSED_NODES);
        if (fw_op_has(op, FW_COMPOSITE) || op == FW_OP_CALL)
            return FW_FAIL(FW_UNSUPPORTED, "%s needs the pass %s first", fw_node_label(task->arena, body, node),
                           op == FW_OP_CALL ? "inline" : "decompose");
        for (size_t i = 0; i < FW_COUNT(families); i++) {
            if (families[i]->op != op) continue;
            if (task->chief.id && (op != FW_OP_MATMUL || task->family != families[i]))
                return FW_FAIL(FW_UNSUPPORTED, "%s and %s each need a kernel of their own",
                               fw_node_label(task->arena, body, task->chief), fw_node_label(task->arena, body, node));
            task->chief = node;
            task->family = families[i];
        }
    }
    FW_EACH_NODE (node, body)
        if (task->chief.id && fw_op_has(fw_node_op(body, node), FW_REDUCTION))
            return FW_FAIL(FW_UNSUPPORTED, "a %s kernel cannot also reduce", fw_op_name(fw_node_op(body, task->chief)));
    return FW_OK;
}

static fw_task new_task(fw_arena *arena, fw_job *job, fw_graph *body, fw_unit *unit) {
    return (fw_task){arena,
                     job,
                     body,
                     unit,
                     .sizes = fw_sizes_extend(arena, body->sizes),
                     .target = job->target,
                     .is_strict = job->options.flags & FW_STRICT};
}

static fw_status estimate(fw_job *job, fw_arena *scratch, fw_graph *body, double *microseconds) {
    fw_task task = new_task(scratch, job, body, NULL);
    FW_TRY(find_family(&task));
    FW_TRY(task.family->analyse(&task));
    *microseconds = task.microseconds;
    return FW_OK;
}

static fw_status lower_task(fw_task *task) {
    FW_TRY(find_family(task));
    FW_TRY(task->family->analyse(task));
    return task->family->emit(task);
}

static fw_status lower(fw_job *job, fw_unit *unit) {
    fw_arena *scratch = fw_arena_new(job->arena);
    fw_task task = new_task(scratch, job, unit->body, unit);
    fw_status status = lower_task(&task);
    fw_arena_free(scratch);
    if (fw_status_code(status) != FW_UNSUPPORTED) return status;
    /* The passes accepted this unit under the heuristic's knobs, so the fault is the setting's and not the graph's. */
    FW_EACH (value, unit->knobs->values) {
        if (!value->is_pinned) continue;
        fw_status misfit = FW_FAIL(FW_INVALID, "%s: with these knobs, %s", unit->name, fw_status_message(status));
        fw_status_free(status);
        return misfit;
    }
    return fw_status_within(status, fw_node_at(job->graph, unit->node)->location, "%s",
                            fw_node_label(job->arena, job->graph, unit->node));
}

const fw_backend fw_ptx_backend = {
    .name = "ptx",
    .pipeline = "inline,decompose,cse,fold,simplify,cse,split,fuse,layout",
    .needs_target = true,
    .estimate = estimate,
    .lower = lower,
};
