#include "lower/contest.h"

#include "base/owned.h"
#include "lower/backend.h"
#include "lower/harness.h"
#include "runtime/device.h"

#include <math.h>

enum { DEFAULT_ROUNDS = 9, MOST_ROUNDS = 10000, TURN_MICROSECONDS = 10000, LONG_TURN_MICROSECONDS = 100000 };
#define CLOCK_TICK_MICROSECONDS 0.001

fw_status fw_testbed_start(fw_device *device, const fw_measure_options *options, fw_testbed *out) {
    *out = (fw_testbed){.device = device, .time = fw_time_program};
    FW_TRY(fw_copy_sized(&out->options, sizeof out->options, options, "fw_measure_options"));
    if (out->options.rounds > MOST_ROUNDS)
        return FW_FAIL(FW_INVALID, "fw_measure_options: at most %d rounds are allowed", MOST_ROUNDS);
    if (!device) return FW_FAIL(FW_INVALID, "the device is NULL");
    if (device->kind != FW_DEVICE_CUDA)
        return FW_FAIL(FW_INVALID, "timing needs a real GPU, and the device is %s", device->description);
    return FW_OK;
}

void fw_testbed_announce(fw_arena *scratch, const fw_testbed *testbed, const char *format, ...) {
    if (!testbed->options.progress) return;
    va_list arguments;
    va_start(arguments, format);
    const char *activity = fw_format_v(scratch, format, arguments);
    va_end(arguments);
    testbed->options.progress(testbed->options.progress_context, activity);
}

fw_status fw_testbed_sizes(fw_arena *arena, const fw_testbed *testbed, const fw_sizes *declared, fw_size_values *out) {
    fw_size_values typical = fw_typical_values(arena, declared);
    fw_size_value *values = FW_COPY(arena, fw_size_value, typical.items, typical.count);
    FW_EACH (given, testbed->options.sizes) {
        int number = given->name ? fw_size_find(declared, given->name) : -1;
        if (number < 0) return FW_FAIL(FW_INVALID, "no size is named \"%s\"", given->name ? given->name : "");
        values[number].value = given->value;
    }
    *out = (fw_size_values){values, typical.count};
    return FW_OK;
}

void fw_rival_record(fw_arena *arena, fw_rival *rival, fw_status status) {
    if (!status) return;
    rival->failure = fw_status_code(status);
    rival->reason = fw_keep_message(arena, status);
}

fw_status fw_expect_only_excuses(fw_rivals rivals) {
    FW_EACH (rival, rivals)
        if (rival->failure && !fw_is_excuse(rival->failure))
            return FW_FAIL(rival->failure, "%s: %s", rival->name, rival->reason);
    return FW_OK;
}

typedef struct {
    fw_rival *rival;
    fw_program *program;
} entrant;

typedef struct {
    fw_arena *arena, *scratch;
    const fw_testbed *testbed;
    fw_contest contest;
    FW_VEC(entrant) entrants;
    fw_execution execution;
} venue;

static fw_status enter(venue *v, fw_rival *rival) {
    fw_program *program = NULL;
    size_t workspace_size = 0;
    FW_TRY(fw_program_load(rival->plan, v->testbed->device, &program));
    fw_own_program(v->scratch, program);
    FW_TRY(fw_workspace_size(program, v->contest.sizes, &workspace_size));
    if (workspace_size > v->execution.workspace_size) v->execution.workspace_size = workspace_size;
    FW_PUSH(v->scratch, v->entrants, (entrant){rival, program});
    return FW_OK;
}

static fw_status prepare_buffers(venue *v) {
    fw_harness_options options = {v->contest.sizes, v->testbed->options.seed, v->contest.graph};
    fw_harness *harness = NULL;
    FW_TRY(fw_harness_new(v->scratch, v->entrants.items[0].rival->plan, v->testbed->device, &options, &harness));
    size_t workspace_size = v->execution.workspace_size;
    v->execution = harness->execution;
    if (workspace_size <= v->execution.workspace_size) return FW_OK;
    v->execution.workspace_size = workspace_size;
    return fw_device_allocate_in(v->scratch, v->testbed->device, workspace_size, &v->execution.workspace);
}

/* A library may fail to run a configuration that it has built. That puts out the one challenger, not all. */
static void rehearse_challengers(venue *v) {
    size_t kept = 1;
    for (size_t i = 1; i < v->entrants.count; i++) {
        entrant e = v->entrants.items[i];
        fw_rival_record(v->arena, e.rival, fw_execute(e.program, &v->execution));
        if (!e.rival->failure) v->entrants.items[kept++] = e;
    }
    v->entrants.count = kept;
}

static fw_status time_entrant(const venue *v, const entrant *e, fw_timing_options options, fw_timing *timing) {
    fw_status status = v->testbed->time(v->scratch, e->program, &v->execution, options, timing);
    return fw_status_within(status, (fw_location){0}, "while timing %s", e->rival->name);
}

static fw_status take_turn(void *context, size_t position, double *microseconds) {
    const venue *v = context;
    fw_timing timing;
    const fw_timing_options turn = {.budget_microseconds =
                                        v->contest.has_long_turns ? LONG_TURN_MICROSECONDS : TURN_MICROSECONDS};
    FW_TRY(time_entrant(v, &v->entrants.items[position], turn, &timing));
    *microseconds = fmax(timing.microseconds, CLOCK_TICK_MICROSECONDS);
    return FW_OK;
}

fw_status fw_hold_contest(fw_arena *arena, fw_arena *scratch, const fw_testbed *testbed, fw_contest contest,
                          fw_rivals rivals) {
    venue *v = &(venue){arena, scratch, testbed, contest};
    FW_EACH (rival, rivals)
        if (!rival->failure) fw_rival_record(v->arena, rival, enter(v, rival));
    if (!v->entrants.count) return FW_FAIL(rivals.items[0].failure, "%s", rivals.items[0].reason);
    FW_TRY(prepare_buffers(v));
    if (contest.policy == FW_DROP_LOSERS) rehearse_challengers(v);

    fw_standing *standings = FW_NEW(v->scratch, fw_standing, v->entrants.count);
    int rounds = v->testbed->options.rounds ? (int)v->testbed->options.rounds : DEFAULT_ROUNDS;
    FW_TRY(fw_race(v->scratch, (fw_stopwatch){take_turn, v}, v->entrants.count, rounds, v->contest.policy, standings));
    for (size_t i = 0; i < v->entrants.count; i++) {
        const entrant *e = &v->entrants.items[i];
        e->rival->standing = standings[i];
        if (contest.times_steps) FW_TRY(time_entrant(v, e, (fw_timing_options){.times_steps = true}, &e->rival->steps));
    }
    return FW_OK;
}
