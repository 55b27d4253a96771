/* The cuDNN backend. The fusion pass cuts the graph into units that one engine takes, and each becomes one call. */
#include "lower/cudnn/emit.h"
#include "lower/cudnn/engines.h"

#include <math.h>

enum { LAUNCH_MICROSECONDS = 5, SCATTERED_SLOWDOWN = 16 };

static fw_status analyse(const fw_job *job, fw_arena *arena, fw_graph *body, fw_cudnn_fusion *fusion) {
    *fusion = (fw_cudnn_fusion){arena, body, job->target, job->options.flags & FW_STRICT};
    FW_TRY(fw_cudnn_trace(fusion));
    FW_TRY(fw_cudnn_check_numerics(fusion));
    return fw_cudnn_fold(fusion);
}

static fw_status estimate(fw_job *job, fw_arena *scratch, fw_graph *body, double *microseconds) {
    fw_cudnn_fusion fusion;
    FW_TRY(analyse(job, scratch, body, &fusion));
    double moving = (double)fw_typical(body->sizes, fw_count_bytes(body)) / job->target->bytes_per_microsecond;
    double multiplying = (double)fw_typical(body->sizes, fw_count_flops(body)) / job->target->flops_per_microsecond;
    *microseconds = LAUNCH_MICROSECONDS + fmax(moving * (fusion.is_scattered ? SCATTERED_SLOWDOWN : 1), multiplying);
    return FW_OK;
}

static const char *describe_method(const fw_cudnn_fusion *fusion) {
    const char *dims = fw_size_list_text(fusion->arena, fusion->body->sizes, fusion->dims, FW_CUDNN_RANK);
    return fw_format(fusion->arena, "cuDNN %s over %s%s", fusion->product.node.id ? "matmul" : "pointwise", dims,
                     fusion->is_scattered ? ", the slow way: its tensors share no contiguous axis" : "");
}

/* cuDNN takes no empty tensor. */
static fw_dim has_elements(const fw_cudnn_fusion *fusion) {
    fw_sizes *sizes = fusion->body->sizes;
    fw_dim guard = 1;
    for (int i = 0; i < FW_CUDNN_RANK; i++)
        guard = fw_size_mul(sizes, guard, fw_size_at_least(sizes, fusion->dims[i], 1));
    return guard;
}

static fw_status lower(fw_job *job, fw_unit *unit) {
    fw_cudnn_fusion fusion;
    FW_TRY(analyse(job, job->arena, unit->body, &fusion));
    unit->method = describe_method(&fusion);
    FW_EACH (note, fusion.notes) FW_PUSH(job->arena, job->plan.notes, *note);

    fw_cudnn_writer writer = {job->arena, unit->body->sizes, .text.arena = job->arena};
    fw_cudnn_emit(job, unit, &fusion, &writer);
    return fw_cudnn_add_call(job, unit, &writer, (fw_cudnn_needs){fusion.product.node}, has_elements(&fusion));
}

const fw_backend fw_cudnn_backend = {
    .name = "cudnn", .pipeline = "inline,cse,dce,fuse", .needs_target = true, .estimate = estimate, .lower = lower};
