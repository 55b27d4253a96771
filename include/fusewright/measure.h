/* Timing plans on a GPU, and tuning knobs by those times. */
#ifndef FUSEWRIGHT_MEASURE_H
#define FUSEWRIGHT_MEASURE_H

#include <fusewright/explain.h>

FW_BEGIN_DECLARATIONS

/* Fields are only appended, and zero always means the default. */
typedef struct {
    size_t struct_size;
    fw_size_values sizes; /* to time at; one that is left out takes the value that heuristics plan for */
    uint64_t seed;        /* of the random inputs */
    size_t rounds;        /* how many turns each rival takes */
    size_t threads;       /* that compile the tuner's candidates; one for each core by default */
    /* Told what is about to be done, on the calling thread. May be NULL. */
    void (*progress)(void *context, const char *activity);
    void *progress_context;
} fw_measure_options;

/* Times plans of one graph in turn on the same inputs. Reports time, TFLOP/s, TB/s and the share of the floor, for each
 * plan and each of its kernels. A plan that the machine cannot run is reported so, unless it can run none of them.
 * `graph` lets index inputs get values in range. It and `options` may be NULL. `*report` is for fw_free. */
FW_API FW_MUST_USE fw_status fw_benchmark(const fw_graph *graph, const fw_plan *const *plans, size_t plan_count,
                                          fw_device *device, const fw_measure_options *options, fw_output_format format,
                                          char **report);

/* Compiles the graph under each of the fusion policies, which take the place of `compile->fusion`, and reports the
 * kernels, bytes and workspace of each. Given a GPU it also verifies the plans there, and times them in turn. `device`
 * and `options` may be NULL. `*report` is for fw_free. */
FW_API FW_MUST_USE fw_status fw_compare_policies(const fw_graph *graph, const fw_compile_options *compile,
                                                 const char *const *policies, size_t policy_count, fw_device *device,
                                                 const fw_measure_options *options, fw_output_format format,
                                                 char **report);

/* Times each unit's candidate settings, then the whole graph on each backend, and adds the results to the disk cache
 * and, if it is given, to the file `compile->tuning`, which need not exist. The target defaults to the device's.
 * `options` may be NULL.
 *
 * `*report`, for fw_free, has every candidate's time. A candidate that fails to compile or gives wrong results is a
 * fault in Fusewright: tuning finishes without it, the results and the report are written, and then that error is
 * returned. */
FW_API FW_MUST_USE fw_status fw_tune(const fw_graph *graph, const fw_compile_options *compile, fw_device *device,
                                     const fw_measure_options *options, fw_output_format format, char **report);

FW_END_DECLARATIONS
#endif
