/* One request to compile a graph: its options resolved, and the choice of the one backend that takes it whole. */
#ifndef FW_LOWER_COMPILE_H
#define FW_LOWER_COMPILE_H

#include "lower/job.h"
#include "lower/registry.h"
#include "lower/tuning.h"

typedef struct fw_cache fw_cache;

typedef struct {
    fw_arena *arena;
    const fw_graph *graph;
    fw_compile_options options; /* of our struct size */
    fw_backends backends;       /* those that may take the graph, best first by the heuristic */
    const fw_target *target;    /* NULL if they need none */
    fw_targets targets;         /* all that the plan is for, of which `target` is the first */
    bool is_target_assumed;
    const fw_cache *cache;   /* may be NULL */
    const fw_tuning *tuning; /* may be NULL */
    fw_listing *listing;     /* may be NULL */
    fw_circumstances circumstances;
} fw_request;

typedef enum {
    FW_REQUIRE_TARGET,  /* one, from the options or a GPU */
    FW_ASSUME_TARGET,   /* the same, or else sm_90 */
    FW_REQUIRE_TARGETS, /* one or more */
} fw_target_policy;

/* Checks the graph and the options, which may be NULL, and gives those at our struct size. */
FW_MUST_USE fw_status fw_read_compile_options(const fw_graph *graph, const fw_compile_options *options,
                                              fw_compile_options *out);
static inline bool fw_steers_passes(const fw_compile_options *options) {
    return options->passes || options->fusion || options->cost_model;
}
/* Options for compiling a graph just as it stands, in the course of a compilation with those. */
fw_compile_options fw_options_without_passes(fw_compile_options options);

/* Reads the options, and finds the target, the cache and the tuning results. */
FW_MUST_USE fw_status fw_request_start(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                                       fw_target_policy policy, fw_request *out);
/* A request for one unit of its job alone, with no passes left to run and the knobs that it has there. */
FW_MUST_USE fw_status fw_request_for_unit(fw_arena *arena, const fw_request *whole, const fw_job *job,
                                          const fw_unit *unit, fw_request *out);

/* Takes the graph through one backend. FW_UNSUPPORTED if that refuses it, or if the flags rule out its plan. */
FW_MUST_USE fw_status fw_request_lower(const fw_request *request, const fw_backend *backend, fw_job **out);
/* Takes it through again for the sizes of `job->detour`, which become the guard of its variant. NULL if there are none.
 */
FW_MUST_USE fw_status fw_request_lower_detour(fw_request request, const fw_job *job, fw_job **out);

typedef struct {
    const fw_backend *backend;
    double microseconds; /* from the tuning file; 0 if it has none */
    const char *refusal; /* NULL if it took the graph or was not asked */
} fw_answer;

typedef struct {
    FW_VEC(fw_answer) answers; /* in the order of asking */
    fw_job *job;               /* of the first that took the graph */
    bool is_by_time;           /* whether measured times gave the order */
} fw_choice;

/* Asks the request's backends in turn until one takes the graph. If all refuse, the error has every reason. */
FW_MUST_USE fw_status fw_request_choose(const fw_request *request, fw_choice *out);

/* The same, with a function of the caller's in place of fw_request_lower. */
typedef fw_status fw_attempt(const fw_request *request, const fw_backend *backend, void *context);
FW_MUST_USE fw_status fw_request_ask(const fw_request *request, fw_attempt *attempt, void *context, fw_choice *out);

/* What the tuning file keeps the times of this graph under. It covers the target, fixed sizes and numerics. */
FW_MUST_USE fw_status fw_request_key(const fw_request *request, const char **key);

/* The plan of a lowered job, by way of its bytes. The caller owns it. */
FW_MUST_USE fw_status fw_job_plan(const fw_job *job, fw_plan **out);

/* fw_emit for the forms that are stages of compilation. */
FW_MUST_USE fw_status fw_emit_stage(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *options,
                                    const char *form, char **text);

#endif
