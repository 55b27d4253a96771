/* The inside of the jobs and units of fusewright/backend.h, which the built-in backends reach into. */
#ifndef FW_LOWER_BACKEND_H
#define FW_LOWER_BACKEND_H

#include "base/map.h"
#include "ir/graph.h"
#include "lower/knobs.h"
#include "lower/tuning.h"
#include "passes/runner.h"
#include "runtime/plan.h"

#include <fusewright/plugin.h>

/* One of the ways in which a unit runs. At any sizes, the guard of exactly one is 1, and those of the others are 0. */
typedef struct {
    fw_dim guard;
    const char *when; /* the guard for people, such as "M <= 64" */
    const char *method;
    size_t first_step, step_count; /* of the plan's steps, as the unit's are */
} fw_unit_variant;

/* What a backend has to say of one step, for `explain`. */
typedef struct {
    size_t step;
    const char *text;    /* whole lines */
    struct json_t *json; /* members for the step's object */
} fw_step_report;

/* One top-level node of the graph after the passes, which is usually a fusion, and the steps it became. */
struct fw_unit {
    const char *name; /* unique in the plan, and an identifier: what knobs are pinned by and kernels are named after */
    fw_node node;
    fw_graph *body;     /* what it computes, with inputs and outputs laid out as the node's are */
    const char *key;    /* the same for units that compute the same thing on the same target and backend */
    fw_knobs *knobs;    /* the backend declares and reads them here */
    const char *method; /* the backend's one line on how it runs, which says so if that is a slow, general way */
    size_t first_step, step_count;
    /* Empty if there is only one way. Otherwise `knobs` and `method` are those of the variant for the typical sizes. */
    FW_VEC(fw_unit_variant) variants;
    FW_VEC(fw_step_report) reports;
    bool is_being_lowered;
    FW_VEC(fw_buffer) workspaces; /* from fw_unit_workspace */
};

extern const fw_backend fw_ptx_backend, fw_cudnn_backend, fw_reference_backend;

typedef struct {
    const char *form; /* as fw_emit takes it */
    fw_text text;
} fw_listing;

typedef enum {
    FW_FOR_RUNNING,
    FW_FOR_SURVEY, /* by `explain` or the tuner, which want the candidates even where finding them takes time */
    FW_FOR_TRIAL,  /* of one of those candidates */
} fw_purpose;

/* What a job knows beyond its options. */
typedef struct {
    fw_purpose purpose;
    fw_size_values timed_sizes;       /* in the tuner's survey: a value for each named size, in order */
    int64_t whole_graph_bytes;        /* in a trial of a part: those of the graph that it was cut from */
    fw_bytes device_properties;       /* the contents of the options' file */
    bool is_detour;                   /* the job is for the sizes of another's `detour`, and assumes no alignment */
    const struct fw_testbed *testbed; /* on which passes time fusions; NULL for the options' GPU */
} fw_circumstances;

/* One graph on its way through one backend. */
struct fw_job {
    fw_arena *arena;
    const fw_backend *backend;
    const fw_target *target;
    fw_compile_options options;
    fw_circumstances circumstances;
    fw_graph *graph; /* the job's own copy; the plan shares its pool of sizes */
    fw_pass_context *passes;
    const fw_cost_model *cost_model;
    fw_plan_data plan;
    FW_VEC(fw_unit *) units;
    /* A guard for sizes at which the plan is right but slow, since the passes counted on alignment; or 0. The finished
     * plan then holds a second lowering of the graph for them. */
    fw_dim detour;
    fw_listing *listing;     /* if not NULL, the backend appends that form if it has it */
    const fw_tuning *tuning; /* may be NULL */
    struct fw_memory *memory;
    void *backend_state;
};

/* Where an input or output of the current unit's body lies. */
fw_buffer fw_unit_buffer(fw_job *job, const fw_unit *unit, fw_tensor tensor);
/* Workspace that lives until the current unit's last step. */
fw_buffer fw_unit_scratch(fw_job *job, fw_dim bytes);
/* Embeds a copy of the bytes in the plan. Equal constants are stored once. */
fw_buffer fw_job_constant(fw_job *job, fw_bytes contents);
/* Embeds the values of a constant node of the graph, in row-major order and in its result's type. */
fw_buffer fw_job_table(fw_job *job, const fw_graph *graph, fw_node constant);
/* Appends a variant, whose `method` the backend fills in. The steps and scratch that the unit gets from now on are that
 * variant's, and cost nothing where the guard is 0. The pointer dies at the next call. */
fw_unit_variant *fw_unit_begin_variant(fw_job *job, fw_unit *unit, fw_dim guard, const char *when);
/* Appends a step named after the unit, with `suffix` if that is not NULL, and the current variant's guard or else 1.
 * The first step of a unit, and of each variant, carries the unit's flops and bytes. The pointer dies at the next call.
 */
fw_step *fw_unit_add_step(fw_job *job, fw_unit *unit, fw_step_kind kind, const char *suffix);
/* Tells the caller's `progress`, if there is one. Only on the thread that started the job. */
FW_PRINTF(2, 3) void fw_job_announce(const fw_job *job, const char *format, ...);
bool fw_job_wants(const fw_job *job, const char *form);
/* The typical bytes of the graph's inputs and outputs. It is the same for a part that is on trial. */
int64_t fw_whole_graph_bytes(const fw_job *job);

/* The arithmetic of a graph's products, and the bytes of its inputs and outputs. */
fw_dim fw_count_flops(fw_graph *graph);
fw_dim fw_count_bytes(fw_graph *graph);
fw_dim fw_count_tensor_bytes(fw_sizes *sizes, const fw_tensor_data *tensor);
/* Whether `dim` holds the named size of that number. */
bool fw_depends_on(const fw_sizes *sizes, fw_dim dim, size_t number);
/* The value that heuristics plan for when a size is named. */
int64_t fw_typical(const fw_sizes *sizes, fw_dim dim);
/* That of each named size, in order. */
fw_size_values fw_typical_values(fw_arena *arena, const fw_sizes *sizes);
/* Whether the step does anything at those values. */
bool fw_runs_typically(const fw_sizes *sizes, const fw_step *step);
/* Raises the typical value, within its range, for a size whose tensors would otherwise be too small to fill a card. */
void fw_note_typical_sizes(fw_graph *graph);

#endif
