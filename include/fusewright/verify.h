/* Running plans from host memory, and checking them against the reference. */
#ifndef FUSEWRIGHT_VERIFY_H
#define FUSEWRIGHT_VERIFY_H

#include <fusewright/compile.h>

FW_BEGIN_DECLARATIONS

/* A tensor in host memory: packed in logical row-major order, whatever strides the plan gives it. */
typedef struct {
    const char *name;
    fw_dtype type;
    size_t rank;
    int64_t dims[FW_MAX_RANK];
    const void *data;
    size_t bytes;
} fw_host_tensor;

typedef struct {
    size_t struct_size;
    const fw_host_tensor *inputs; /* by-value scalars too, in any order; those that the plan lacks are ignored */
    size_t input_count;
    fw_size_values sizes; /* any that the inputs' dims do not decide */
} fw_run_options;

/* Copies the inputs to the device, runs the plan and waits. `*outputs` is one block for fw_free, which holds the plan's
 * outputs in order, with their names and data. */
FW_API FW_MUST_USE fw_status fw_run(const fw_plan *plan, fw_device *device, const fw_run_options *options,
                                    fw_host_tensor **outputs, size_t *output_count);

typedef enum {
    FW_VERIFY_SPECIAL_VALUES = 1 << 0, /* sprinkle NaN, infinities, zeros and extreme integers over the inputs */
    FW_VERIFY_EVERY_ELEMENT = 1 << 1,  /* never sample, however long it takes */
    FW_VERIFY_FIND_CAUSE = 1 << 2,     /* between two graphs: name the first tensor of one name in both that differs */
    FW_VERIFY_SHARED_OUTPUTS = 1 << 3, /* between two graphs: leave out the inputs and outputs that only one names */
} fw_verify_flag;

/* Fields are only appended, and zero always means the default. */
typedef struct {
    size_t struct_size;
    fw_size_values sizes; /* one that is left out takes a modest value in its range that fills no tile exactly */
    uint64_t seed;
    uint64_t flags; /* of fw_verify_flag */
} fw_verify_options;

typedef struct fw_report fw_report;

/* Runs `plan`, which was compiled from `graph`, on seeded inputs, and compares its outputs with the reference as
 * docs/numerics.md defines. FW_MISMATCH names the output, the index and both values; a write outside the outputs is one
 * too. `options` and `report` may be NULL. `*report` is set on FW_OK and on FW_MISMATCH, and is NULL otherwise. */
FW_API FW_MUST_USE fw_status fw_verify(const fw_graph *graph, const fw_plan *plan, fw_device *device,
                                       const fw_verify_options *options, fw_report **report);
/* The same for a graph that was rewritten from `original`, with both on the reference. */
FW_API FW_MUST_USE fw_status fw_verify_rewrite(const fw_graph *original, const fw_graph *rewritten,
                                               const fw_verify_options *options, fw_report **report);
/* Looks for the cause of a mismatch. Compiles the graph again, verifying it after each pass, and then each unit alone
 * on the device. FW_MISMATCH names the first pass and tensor, or else the first unit, that is wrong; FW_OK if none is.
 */
FW_API FW_MUST_USE fw_status fw_verify_stages(const fw_graph *graph, const fw_compile_options *compile,
                                              fw_device *device, const fw_verify_options *options);

typedef struct {
    size_t struct_size;
    const char *name; /* lives as the report does */
    int64_t elements, compared;
    double tolerance;     /* 0 if it must match exactly */
    double error;         /* relative L2 */
    double largest_error; /* of one element, relative to the largest element */
    /* Elements beyond the bound, but no further off than the reference itself moves: near-ties and cancellation. */
    int64_t excused;
    bool agrees;
} fw_output_report;

/* The values that the named sizes had. They live as the report does. */
FW_API fw_size_values fw_report_sizes(const fw_report *report);
FW_API size_t fw_report_output_count(const fw_report *report);
FW_API FW_MUST_USE fw_status fw_report_output(const fw_report *report, size_t position, fw_output_report *output);
FW_API void fw_report_free(fw_report *report);

FW_END_DECLARATIONS
#endif
