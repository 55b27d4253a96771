#include "lower/race.h"

#include "base/number.h"

#include <math.h>

/* After two rounds, a rival is dropped if its best round was this much slower than the leader's median. The allowance
 * shrinks with the number of rounds. */
#define LOSING_MARGIN 0.24
/* The least gain for which the incumbent is replaced, and how many standard errors it must also exceed. */
#define LEAST_GAIN 0.01
#define STANDARD_ERRORS 2.0

typedef struct {
    fw_arena *scratch;
    size_t count;
    double **times; /* by rival, then round */
    fw_standing *standings;
} race;

/* A rival's times over the incumbent's. */
typedef struct {
    double least, median, standard_error;
} ratios;

static ratios ratios_of(const race *r, size_t rival) {
    /* For normal noise, the median's standard error is this many median absolute deviations over the root of n. */
    const double deviations_per_error = 1.4826 * 1.2533;
    int rounds = r->standings[rival].rounds;
    double *values = FW_NEW(r->scratch, double, rounds);
    for (int round = 0; round < rounds; round++) values[round] = r->times[rival][round] / r->times[0][round];
    ratios result = {.median = fw_median(values, (size_t)rounds)};
    result.least = values[0];
    for (int round = 0; round < rounds; round++) values[round] = fabs(values[round] - result.median);
    result.standard_error = deviations_per_error * fw_median(values, (size_t)rounds) / sqrt(rounds);
    return result;
}

static void drop_losers(const race *r, int rounds_run) {
    double leader = 1;
    for (size_t rival = 1; rival < r->count; rival++)
        if (!r->standings[rival].was_dropped) leader = fmin(leader, ratios_of(r, rival).median);
    for (size_t rival = 1; rival < r->count; rival++)
        r->standings[rival].was_dropped |= ratios_of(r, rival).least > leader * (1 + LOSING_MARGIN / rounds_run);
}

/* Odd rounds run backwards, so that a steady drift favours no one. */
static fw_status run_round(race *r, fw_stopwatch stopwatch, int round) {
    for (size_t turn = 0; turn < r->count; turn++) {
        size_t rival = round % 2 ? r->count - 1 - turn : turn;
        if (r->standings[rival].was_dropped) continue;
        FW_TRY(stopwatch.time(stopwatch.context, rival, &r->times[rival][round]));
        r->standings[rival].rounds++;
    }
    return FW_OK;
}

fw_status fw_race(fw_arena *scratch, fw_stopwatch stopwatch, size_t count, int rounds, fw_race_policy policy,
                  fw_standing *standings) {
    race r = {scratch, count, FW_NEW(scratch, double *, count), standings};
    for (size_t rival = 0; rival < count; rival++) {
        r.times[rival] = FW_NEW(scratch, double, rounds);
        standings[rival] = (fw_standing){0};
    }
    for (int round = 0; round < rounds; round++) {
        if (policy == FW_DROP_LOSERS && round >= 2) drop_losers(&r, round);
        FW_TRY(run_round(&r, stopwatch, round));
    }

    double incumbent = fw_median(FW_COPY(scratch, double, r.times[0], rounds), (size_t)rounds);
    for (size_t rival = 0; rival < count; rival++) {
        ratios ratio = ratios_of(&r, rival);
        standings[rival].microseconds = incumbent * ratio.median;
        standings[rival].beats_incumbent = !standings[rival].was_dropped &&
                                           1 - ratio.median > fmax(LEAST_GAIN, STANDARD_ERRORS * ratio.standard_error);
    }
    return FW_OK;
}
