/* Timing alternative fusions for a pass. */
#include "base/owned.h"
#include "lower/compile.h"
#include "lower/contest.h"
#include "lower/parallel.h"

#include <assert.h>
#include <math.h>

typedef struct {
    const fw_graph *graph;
    /* Set by whichever thread compiles it. */
    fw_status status;
    fw_plan *plan;
} alternative;

typedef struct {
    const fw_job *job;
    fw_circumstances circumstances;
    FW_VEC(alternative) alternatives;
} batch;

static void release_batch(void *resource) {
    const batch *b = resource;
    FW_EACH (a, b->alternatives) {
        fw_status_free(a->status);
        fw_plan_free(a->plan);
    }
}

static fw_status compile_in(fw_arena *scratch, const batch *b, alternative *a) {
    const fw_job *outer = b->job;
    fw_request request = {scratch,
                          a->graph,
                          fw_options_without_passes(outer->options),
                          .target = outer->target,
                          .tuning = outer->tuning,
                          .circumstances = b->circumstances};
    fw_job *job = NULL;
    FW_TRY(fw_request_lower(&request, outer->backend, &job));
    return fw_job_plan(job, &a->plan);
}

static fw_status compile_guarded(const batch *b, alternative *a) {
    FW_RETURN_GUARDED(scratch, compile_in(scratch, b, a));
}

static void compile_alternative(void *context, size_t position) {
    const batch *b = context;
    b->alternatives.items[position].status = compile_guarded(b, &b->alternatives.items[position]);
}

static fw_status open_testbed(fw_job *job) {
    if (job->circumstances.testbed) return FW_OK;
    fw_device *device = job->options.device;
    if (!device) {
        FW_TRY(fw_status_within(fw_device_open(NULL, &device), (fw_location){0}, "timing fusions needs a GPU"));
        fw_own_device(job->arena, device);
    }
    fw_testbed *testbed = FW_NEW(job->arena, fw_testbed, 1);
    FW_TRY(fw_testbed_start(device, NULL, testbed));
    job->circumstances.testbed = testbed;
    return FW_OK;
}

fw_status fw_time_graphs(void *self, fw_arena *scratch, fw_graph *const *graphs, size_t count, double *microseconds) {
    fw_job *job = self;
    FW_TRY(open_testbed(job));
    batch *b = FW_COPY(scratch, batch, &((batch){job, fw_trial_circumstances(job)}), 1);
    fw_arena_defer(scratch, release_batch, b);
    for (size_t i = 0; i < count; i++) FW_PUSH(scratch, b->alternatives, (alternative){graphs[i]});
    fw_run_in_parallel(job->options.threads, count, compile_alternative, b);
    FW_TRY(fw_status_copy(b->alternatives.items[0].status));

    fw_rivals rivals = {0};
    FW_EACH (a, b->alternatives) {
        FW_PUSH(scratch, rivals, (fw_rival){fw_format(scratch, "grouping %zu", rivals.count), a->plan});
        fw_rival_record(scratch, &FW_LAST(rivals), fw_status_copy(a->status));
    }
    fw_contest contest = {graphs[0], fw_typical_values(scratch, graphs[0]->sizes), FW_DROP_LOSERS};
    FW_TRY(fw_hold_contest(scratch, fw_arena_new(scratch), job->circumstances.testbed, contest, rivals));
    assert(rivals.items && "there is at least one grouping");
    if (rivals.items[0].failure) return FW_FAIL(rivals.items[0].failure, "%s", rivals.items[0].reason);
    FW_TRY(fw_expect_only_excuses(rivals));
    for (size_t i = 0; i < count; i++) {
        const fw_rival *rival = &rivals.items[i];
        double least = rival->standing.beats_incumbent ? 0 : rivals.items[0].standing.microseconds;
        microseconds[i] = rival->failure ? INFINITY : fmax(rival->standing.microseconds, least);
    }
    return FW_OK;
}
