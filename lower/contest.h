/* Timing several plans of one graph against each other, on the same buffers. */
#ifndef FW_LOWER_CONTEST_H
#define FW_LOWER_CONTEST_H

#include "lower/race.h"
#include "runtime/timing.h"

#include <fusewright/measure.h>

/* Where and how plans are timed. */
typedef struct fw_testbed {
    fw_device *device;
    fw_measure_options options; /* of our struct size */
    /* fw_time_program, unless a test stands in for the GPU's clock. */
    fw_status (*time)(fw_arena *arena, const fw_program *program, const fw_execution *execution,
                      fw_timing_options options, fw_timing *out);
} fw_testbed;

/* Fails unless the device is a real GPU. `options` may be NULL. */
FW_MUST_USE fw_status fw_testbed_start(fw_device *device, const fw_measure_options *options, fw_testbed *out);
FW_PRINTF(3, 4) void fw_testbed_announce(fw_arena *scratch, const fw_testbed *testbed, const char *format, ...);
/* A value for each named size: the one in the options, or else a typical one. */
FW_MUST_USE fw_status fw_testbed_sizes(fw_arena *arena, const fw_testbed *testbed, const fw_sizes *declared,
                                       fw_size_values *out);

typedef struct {
    const char *name;
    const fw_plan *plan;
    fw_code failure;    /* FW_SUCCESS while it is in the contest */
    const char *reason; /* of the failure */
    fw_standing standing;
    fw_timing steps; /* if they were asked for */
} fw_rival;

typedef FW_VEC(fw_rival) fw_rivals;

/* Whether an error means only that a backend is not for this graph or this machine. */
static inline bool fw_is_excuse(fw_code code) { return code == FW_UNSUPPORTED || code == FW_UNAVAILABLE; }

/* Consumes `status`. If it is an error, the rival is out of the contest. */
void fw_rival_record(fw_arena *arena, fw_rival *rival, fw_status status);
/* The first failure that is not an excuse. */
FW_MUST_USE fw_status fw_expect_only_excuses(fw_rivals rivals);

typedef struct {
    const fw_graph *graph; /* as fw_harness_options takes it */
    fw_size_values sizes;
    fw_race_policy policy;
    bool times_steps;
    /* In short turns all rivals run at one clock. In long ones, a card at its power limit slows down for the rival that
     * draws more, as it would in use. */
    bool has_long_turns;
} fw_contest;

/* Races the rivals that have not failed; the first of them is the incumbent. A plan that cannot be loaded gets that as
 * its failure, and under FW_DROP_LOSERS so does a challenger that cannot be queued. Fails if no rival is left, or if
 * one fails while it is timed. Reasons live in `arena`; programs, device memory and steps' times in `scratch`. */
FW_MUST_USE fw_status fw_hold_contest(fw_arena *arena, fw_arena *scratch, const fw_testbed *testbed, fw_contest contest,
                                      fw_rivals rivals);

#endif
