/* One request to compile a graph: its options resolved, and the choice of the one backend that takes it whole. */
#ifndef FW_LOWER_COMPILE_H
#define FW_LOWER_COMPILE_H

#include "lower/job.h"
#include "lower/registry.h"
#include "lower/tuning.h"

typedef struct {
    fw_arena *arena;
    const fw_graph *graph;
    fw_compile_options options; /* of our struct size */
    fw_backends backends;       /* those that may take the graph, best first by the heuristic */
    const fw_target *target;    /* NULL if they need none */
    bool is_target_assumed;
    const fw_tuning *tuning; /* may be NULL */
    fw_listing *listing;     /* may be NULL */
    fw_circumstances circumstances;
} fw_request;

/* What to do when there is neither a target nor a GPU. */
typedef enum { FW_REQUIRE_TARGET, FW_ASSUME_TARGET } fw_target_policy;

/* Checks the graph and the options, which may be NULL, and gives those at our struct size. */
FW_MUST_USE fw_status fw_read_compile_options(const fw_graph *graph, const fw_compile_options *options,
                                              fw_compile_options *out);
/* The same, and finds the target and reads the tuning file. */
FW_MUST_USE fw_status fw_request_start(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                                       fw_target_policy policy, fw_request *out);

/* Takes the graph through one backend. FW_UNSUPPORTED if that refuses it, or if the flags rule out its plan. */
FW_MUST_USE fw_status fw_request_lower(const fw_request *request, const fw_backend *backend, fw_job **out);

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

/* What the tuning file keeps the times of this graph under. It covers the target, fixed sizes and numerics. */
FW_MUST_USE fw_status fw_request_key(const fw_request *request, const char **key);

/* The plan of a lowered job, by way of its bytes. The caller owns it. */
FW_MUST_USE fw_status fw_job_plan(const fw_job *job, fw_plan **out);

/* fw_emit for the forms that are stages of compilation. */
FW_MUST_USE fw_status fw_emit_stage(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *options,
                                    const char *form, char **text);

#endif
