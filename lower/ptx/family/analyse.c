/* Each body goes to the family that its chief op picks. */
#include "lower/ptx/family/family.h"

/* Bounds the time that one estimate, and one kernel, takes to make. */
enum { MAX_FUSED_NODES = 96 };

static const fw_family *const families[] = {&fw_matmul_family,
                                            &fw_scan_family,
                                            &fw_top_k_family,
                                            &fw_scatter_family,
                                            &fw_segment_family,
                                            &fw_attention_family,
                                            &fw_attention_backward_family};

static const fw_family *family_of(fw_op op) {
    for (size_t i = 0; i < FW_COUNT(families); i++)
        if (families[i]->op == (fw_op_has(op, FW_PRODUCT) ? FW_OP_MATMUL : op)) return families[i];
    return NULL;
}

/* Products may join each other, or a scatter whose updates they compute. */
static fw_status admit_chief(fw_task *task, fw_node node, const fw_family *family) {
    bool follows_products =
        task->family == &fw_matmul_family && (family == task->family || family == &fw_scatter_family);
    if (task->chief.id && !follows_products)
        return FW_FAIL(FW_UNSUPPORTED, "%s and %s each need a kernel of their own",
                       fw_node_label(task->arena, task->body, task->chief),
                       fw_node_label(task->arena, task->body, node));
    task->chief = node;
    task->family = family;
    return FW_OK;
}

static fw_status find_family(fw_task *task) {
    fw_graph *body = task->body;
    size_t count = 0;
    bool reduces = false;
    task->family = &fw_sweep_family;
    FW_EACH_NODE (node, body) {
        fw_op op = fw_node_op(body, node);
        if (++count > MAX_FUSED_NODES)
            return FW_FAIL(FW_UNSUPPORTED, "a kernel holds at most %d nodes", MAX_FUSED_NODES);
        if ((fw_op_has(op, FW_COMPOSITE) && !family_of(op)) || op == FW_OP_CALL)
            return FW_FAIL(FW_UNSUPPORTED, "%s needs the pass %s first", fw_node_label(task->arena, body, node),
                           op == FW_OP_CALL ? "inline" : "decompose");
        if (family_of(op)) FW_TRY(admit_chief(task, node, family_of(op)));
        reduces |= fw_op_has(op, FW_REDUCTION);
    }
    if (reduces && task->chief.id && task->family != &fw_matmul_family)
        return FW_FAIL(FW_UNSUPPORTED, "the kernel of %s cannot also reduce",
                       fw_op_name(fw_node_op(body, task->chief)));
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

fw_status fw_analyse_body(fw_arena *arena, fw_job *job, fw_graph *body, fw_unit *unit, fw_task *task) {
    *task = new_task(arena, job, body, unit);
    FW_TRY(find_family(task));
    return task->family->analyse(task);
}
