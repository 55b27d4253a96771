/* Verifying a compilation stage by stage, to find the first that is wrong. */
#include "base/owned.h"
#include "lower/compile.h"

#include <fusewright/verify.h>

typedef struct {
    const fw_graph *original;
    fw_verify_options options;
} pass_checker;

static fw_status check_pass(void *context, const fw_pass_report *report) {
    const pass_checker *checker = context;
    return report->pass ? fw_verify_rewrite(checker->original, report->graph, &checker->options, NULL) : FW_OK;
}

static fw_status check_unit(fw_arena *scratch, const fw_request *whole, const fw_job *job, const fw_unit *unit,
                            fw_device *device, const fw_verify_options *options) {
    fw_request request;
    FW_TRY(fw_request_for_unit(scratch, whole, job, unit, &request));
    fw_job *trial = NULL;
    fw_plan *plan = NULL;
    FW_TRY(fw_request_lower(&request, job->backend, &trial));
    FW_TRY(fw_job_plan(trial, &plan));
    fw_own_plan(scratch, plan);
    return fw_verify(request.graph, plan, device, options, NULL);
}

static fw_status verify_stages(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *compile,
                               fw_device *device, const fw_verify_options *options) {
    if (!device) return FW_FAIL(FW_INVALID, "fw_verify_stages: the device is NULL");
    pass_checker checker = {graph};
    FW_TRY(fw_copy_sized(&checker.options, sizeof checker.options, options, "fw_verify_options"));
    checker.options.flags |= FW_VERIFY_FIND_CAUSE | FW_VERIFY_SHARED_OUTPUTS;
    fw_compile_options given;
    FW_TRY(fw_read_compile_options(graph, compile, &given));
    if (!given.device) given.device = device;
    given.after_pass = check_pass;
    given.after_pass_context = &checker;

    fw_request request;
    fw_choice choice;
    FW_TRY(fw_request_start(scratch, graph, &given, FW_REQUIRE_TARGET, &request));
    FW_TRY(fw_request_choose(&request, &choice));
    const fw_job *job = choice.job;
    FW_EACH (unit, job->units) {
        fw_arena *arena = fw_arena_new(scratch);
        fw_status status = check_unit(arena, &request, job, *unit, device, &checker.options);
        fw_arena_free(arena);
        FW_TRY(fw_status_within(status, fw_node_at(job->graph, (*unit)->node)->location,
                                "every pass is right, but not the unit %s (%s)", (*unit)->name,
                                fw_node_label(scratch, job->graph, (*unit)->node)));
    }
    return FW_OK;
}

fw_status fw_verify_stages(const fw_graph *graph, const fw_compile_options *compile, fw_device *device,
                           const fw_verify_options *options) {
    FW_RETURN_GUARDED(scratch, verify_stages(scratch, graph, compile, device, options));
}
