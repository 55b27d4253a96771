#include "lower/ptx/modules.h"

#include "lower/parallel.h"
#include "lower/ptx/custom/function.h"
#include "lower/ptx/state.h"
#include "lower/ptx/toolkit.h"

#include <pthread.h>

enum { TOLERATED_SPILL_BYTES = 16 };

/* Only the thread that compiles it touches it, or its two arenas. */
typedef struct {
    const char *name;
    int least_blocks;
    kb *builder;
    fw_arena *builder_arena, *results;
    fw_status status;
    fw_module module;
    const char *llvm;
} distinct_kernel;

typedef struct fw_kernel_batch {
    const fw_job *job;
    fw_map positions; /* from a fingerprint to the kernel's position, as an int */
    FW_VEC(distinct_kernel) kernels;
    const char *ptxas; /* NULL leaves assembly to the driver */
    pthread_t caller;
} kernel_batch;

fw_status fw_add_kernel(fw_job *job, fw_kernel *kernel, fw_step *step) {
    fw_ptx_state *state = fw_ptx_state_of(job);
    if (!state->kernels) state->kernels = FW_COPY(job->arena, kernel_batch, &(kernel_batch){job}, 1);
    kernel_batch *batch = state->kernels;
    fw_bytes fingerprint;
    FW_TRY(fw_status_within(kb_seal(kernel->k, (kb_entry){step->launch.threads, kernel->least_blocks}, &fingerprint),
                            (fw_location){0}, "%s", step->name));
    int *position = fw_map_insert(job->arena, &batch->positions, fingerprint.data, fingerprint.size, sizeof *position);
    if (batch->positions.count > batch->kernels.count) {
        *position = (int)batch->kernels.count;
        fw_arena *results = fw_arena_new(job->arena);
        FW_PUSH(job->arena, batch->kernels,
                (distinct_kernel){step->name, kernel->least_blocks, kernel->k, fw_arena_new(results), results});
        kb_move(kernel->k, FW_LAST(batch->kernels).builder_arena);
    }
    step->launch.module = *position;
    step->launch.entry = batch->kernels.items[*position].name;
    return FW_OK;
}

static fw_status assemble(const kernel_batch *batch, distinct_kernel *kernel) {
    fw_assembly assembly = {0};
    FW_TRY(fw_assemble(kernel->results, batch->ptxas, batch->job->target, kernel->module.ptx, &assembly));
    kernel->module.cubin = assembly.cubin;
    if (assembly.spilled_bytes <= TOLERATED_SPILL_BYTES || kernel->least_blocks <= 1) return FW_OK;
    /* Spilling costs far more than fitting fewer blocks does. */
    kernel->module.ptx = kb_with_least_blocks(kernel->results, kernel->module.ptx, --kernel->least_blocks);
    return assemble(batch, kernel);
}

static fw_status compile_in(fw_arena *scratch, const kernel_batch *batch, distinct_kernel *kernel) {
    fw_arena_adopt(scratch, kernel->builder_arena);
    FW_TRY(kb_translate(kernel->builder, kernel->name, kernel->results, &kernel->module.ptx,
                        fw_job_wants(batch->job, "llvm") ? &kernel->llvm : NULL));
    return batch->ptxas ? assemble(batch, kernel) : FW_OK;
}

static fw_status compile_guarded(const kernel_batch *batch, distinct_kernel *kernel) {
    FW_RETURN_GUARDED(scratch, compile_in(scratch, batch, kernel));
}

static void compile_kernel(void *context, size_t position) {
    const kernel_batch *batch = context;
    distinct_kernel *kernel = &batch->kernels.items[position];
    if (pthread_equal(pthread_self(), batch->caller))
        fw_job_announce(batch->job, "compiling kernel %zu of %zu", position + 1, batch->kernels.count);
    kernel->status = fw_status_within(compile_guarded(batch, kernel), (fw_location){0}, "%s", kernel->name);
}

/* Frees the others. */
static fw_status first_error(const kernel_batch *batch) {
    fw_status first = FW_OK;
    FW_EACH (kernel, batch->kernels) {
        if (first)
            fw_status_free(kernel->status);
        else
            first = kernel->status;
    }
    return first;
}

fw_status fw_compile_kernels(fw_job *job) {
    kernel_batch *batch = fw_ptx_state_of(job)->kernels;
    if (!batch) return FW_OK;
    batch->ptxas = job->options.flags & FW_NO_ASSEMBLY ? NULL : fw_find_ptxas(job->arena);
    batch->caller = pthread_self();
    fw_run_in_parallel(job->options.threads, batch->kernels.count, compile_kernel, batch);
    FW_TRY(fw_blame_inline_assembly(first_error(batch), job->arena, job->graph));
    FW_EACH (kernel, batch->kernels) {
        FW_PUSH(job->arena, job->plan.modules, kernel->module);
        if (kernel->llvm || fw_job_wants(job, "ptx"))
            fw_text_add(&job->listing->text, kernel->llvm ? kernel->llvm : kernel->module.ptx);
    }
    return FW_OK;
}
