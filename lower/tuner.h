/* The tuner: each distinct unit's candidate settings are compiled alone and raced. Then the whole graph is raced
 * with the winners and without, and at last on each backend. */
#ifndef FW_LOWER_TUNER_H
#define FW_LOWER_TUNER_H

#include "lower/compile.h"
#include "lower/contest.h"

typedef struct {
    const char *name, *key, *backend;
    fw_rivals trials; /* named by their settings; the heuristic's comes first */
    size_t winner;
    size_t overruled;     /* a trial that won alone but was given up for the whole graph's sake, or 0 */
    fw_size_values sizes; /* at which they were timed */
} fw_tuned_unit;

typedef struct {
    fw_size_values sizes; /* at which the whole graph was timed */
    FW_VEC(fw_tuned_unit) units;
    fw_rivals backends; /* the whole graph, with the winning settings */
    fw_tuning *tuning;  /* the entries for the file */
} fw_tuner_results;

/* The request's own tuning is ignored. The results live in its arena. */
FW_MUST_USE fw_status fw_run_tuner(const fw_request *request, const fw_testbed *testbed, fw_tuner_results *out);

/* Whether a trial failed by Fusewright's fault, rather than because its setting does not fit. */
bool fw_trial_is_faulty(const fw_rival *trial);

#endif
