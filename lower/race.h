/* Finding the fastest of several rivals on a clock that drifts and jitters.
 *
 * Rivals take turns, and only times from the same round are compared. The first rival is the incumbent: it runs in
 * every round, and loses only to one that beats it by more than the noise. */
#ifndef FW_LOWER_RACE_H
#define FW_LOWER_RACE_H

#include "base/arena.h"

/* Takes one positive time for a rival. */
typedef struct {
    fw_status (*time)(void *context, size_t rival, double *microseconds);
    void *context;
} fw_stopwatch;

typedef struct {
    double microseconds; /* the incumbent's median time, scaled by this rival's median ratio to it */
    int rounds;
    bool was_dropped, beats_incumbent;
} fw_standing;

typedef enum { FW_DROP_LOSERS, FW_TIME_ALL } fw_race_policy;

/* Fills a standing for each of `count` rivals. */
FW_MUST_USE fw_status fw_race(fw_arena *scratch, fw_stopwatch stopwatch, size_t count, int rounds,
                              fw_race_policy policy, fw_standing *standings);

#endif
