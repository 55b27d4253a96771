/* Writing backends. A backend names its passes, tells them what can run as one unit, and turns each unit into steps.
 * The built-in backends are values of the same struct. A plan of launches runs without the backend that made it. */
#ifndef FUSEWRIGHT_BACKEND_H
#define FUSEWRIGHT_BACKEND_H

#include <fusewright/explain.h>

FW_BEGIN_DECLARATIONS

/* One graph on its way through one backend. Several may be under way at once, on different threads. */
typedef struct fw_job fw_job;
/* One top-level node of the graph after the passes, which is usually a fusion. */
typedef struct fw_unit fw_unit;

/* Any of the functions may refuse, with FW_UNSUPPORTED and a message that names the node, its place and the reason.
 * Every other error is a failure. Fields are only appended. */
typedef struct {
    size_t struct_size;
    const char *name;
    const char *pipeline;
    /* The time of `body` as one unit, for the passes. It may add sizes to the body, but not change it. NULL if the
     * backend fuses nothing. */
    fw_status (*estimate)(fw_job *job, fw_graph *body, double *microseconds);
    /* Adds the unit's steps. Called for each unit in order. */
    fw_status (*lower)(fw_job *job, fw_unit *unit);
    /* After the last unit. May be NULL. */
    fw_status (*finish)(fw_job *job);
} fw_backend;

/* Those that `backend` in fw_compile_options can name. NULL past the last. */
FW_API const fw_backend *fw_backend_at(size_t position);

/* Such as "sm_90". */
FW_API const char *fw_job_target(const fw_job *job);
/* Of fw_compile_flag. */
FW_API uint64_t fw_job_flags(const fw_job *job);
/* The value that heuristics plan for. */
FW_API int64_t fw_dim_typical(const fw_graph *graph, fw_dim dim);
/* A refusal with the node's name and place in front of the reason. */
FW_API FW_MUST_USE fw_status fw_refuse_node(const fw_graph *graph, fw_node node, const char *reason);

/* An identifier that is unique in the plan. */
FW_API const char *fw_unit_name(const fw_unit *unit);
/* What it computes. Inputs and outputs are laid out as they lie in memory, and may have any strides. */
FW_API fw_graph *fw_unit_body(const fw_unit *unit);

/* A setting that `explain` lists, users can pin and the tuner can measure. */
typedef struct {
    const char *name, *summary;
    int least, most, step;    /* a step of 0 allows only powers of two */
    const char *const *words; /* if not NULL, what the values from `least` on are called */
} fw_knob;

/* Declares a knob, which must outlive the job. `*value` comes in as the backend's choice, and leaves as the one to use.
 */
FW_API FW_MUST_USE fw_status fw_unit_knob(fw_job *job, fw_unit *unit, const fw_knob *knob, int *value);
/* Gives the tuner a setting to measure, such as "threads=128". */
FW_API FW_MUST_USE fw_status fw_unit_suggest(fw_job *job, fw_unit *unit, const char *setting);
/* Workspace that lives until the unit's last step, aligned to 256 bytes. Numbers start at 1. */
FW_API FW_MUST_USE fw_status fw_unit_workspace(fw_job *job, fw_unit *unit, fw_dim bytes, uint32_t *number);

/* Every parameter of a kernel has 64 bits. The first of these that is set decides what it gets. */
typedef struct {
    fw_tensor tensor;   /* of the body's inputs and outputs: its address, or a by-value scalar's bits in the low end */
    uint32_t workspace; /* the address of that workspace */
    fw_dim size;        /* its value when the plan runs */
} fw_kernel_argument;

/* Fields are only appended, and zero always means the default. */
typedef struct {
    size_t struct_size;
    const char *ptx, *entry;
    const void *cubin; /* machine code for the same; without it the driver compiles the PTX */
    size_t cubin_size;
    fw_dim blocks; /* along x; a launch of none is skipped */
    int threads, shared_bytes;
    const fw_kernel_argument *arguments;
    size_t argument_count;
    bool may_vary;      /* its results are not bitwise repeatable */
    const char *method; /* one line for `explain` on how the unit runs */
} fw_kernel_launch;

/* Appends a launch to the unit's steps, with copies of all that it points to. */
FW_API FW_MUST_USE fw_status fw_unit_launch(fw_job *job, fw_unit *unit, const fw_kernel_launch *launch);

/* Runs the conformance suite: for each of its graphs, the backend of `options` must refuse properly or be right on the
 * device. FW_MISMATCH if a check fails. `*report`, for fw_free, is set then too. */
FW_API FW_MUST_USE fw_status fw_check_conformance(const fw_compile_options *options, fw_device *device,
                                                  fw_output_format format, char **report);

FW_END_DECLARATIONS
#endif
