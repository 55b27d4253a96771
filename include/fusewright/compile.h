/* Compiling graphs to plans. Nothing here needs a GPU once a target is given. */
#ifndef FUSEWRIGHT_COMPILE_H
#define FUSEWRIGHT_COMPILE_H

#include <fusewright/pass.h>
#include <fusewright/runtime.h>

FW_BEGIN_DECLARATIONS

typedef enum {
    FW_STRICT = 1 << 0,        /* no approximate instructions, and no rewrite that moves a rounding point */
    FW_DETERMINISTIC = 1 << 1, /* only bitwise repeatable plans */
    FW_NO_ASSEMBLY = 1 << 2,   /* leave PTX to the driver or the emulator, without running ptxas */
    FW_CHECK_PASSES = 1 << 3,  /* check the graph after every pass */
    FW_NO_CACHE = 1 << 4,      /* neither read nor write the disk cache of plans and tuning results */
} fw_compile_flag;

/* Fields are only appended, and zero always means the default. */
typedef struct {
    size_t struct_size;
    const char *backend;  /* "auto" (the default), "ptx", "cudnn", "reference" or a plug-in's */
    const char *target;   /* "sm_90", or for fw_compile "sm_80,sm_90"; NULL asks `device_properties` or `device` */
    uint64_t flags;       /* of fw_compile_flag */
    fw_size_values sizes; /* fixes these named sizes: the plan then serves only those values */
    const char *knobs;    /* pins knobs: "tile_n=128" wherever it applies, or "KERNEL.tile_n=128"; commas between */
    const char *tuning;   /* the path of a tuning file, used in place of the results in the disk cache */
    const char *passes;   /* replaces the backend's pipeline, which it may name: "my-pass,default" */
    /* Given one of these, the cudnn backend asks cuDNN about each call, and refuses what it has no engine for. A plan's
     * bytes never depend on the answer. With neither, and no target, the device is the current one. */
    fw_device *device;             /* the GPU that the plan is for */
    const char *device_properties; /* the path of a file from fw_describe_device, which takes the place of the GPU */
    size_t threads;                /* that compile kernels; one for each core by default. The plan is the same. */
    /* Told what is about to be done, on the calling thread. May be NULL. */
    void (*progress)(void *context, const char *activity);
    void *progress_context;
    const char *fusion;     /* runs in the place of the pass `fuse`: "none", "default", "search", or any pipeline */
    const char *cost_model; /* by which passes judge fusions; "backend" by default */
    /* Told of the graph before a backend's first pass, and after each. An error ends the compilation. May be NULL. */
    fw_status (*after_pass)(void *context, const fw_pass_report *report);
    void *after_pass_context;
} fw_compile_options;

/* Lowers the whole graph to one backend; FW_UNSUPPORTED if that refuses it. Leaves `graph` unchanged, and is safe from
 * several threads. `options` may be NULL. */
FW_API FW_MUST_USE fw_status fw_compile(const fw_graph *graph, const fw_compile_options *options, fw_plan **out);

/* A stage of compilation as text, for fw_free. `form` is "ir" (the graph after the passes), "llvm", "ptx" or "cudnn".
 * The form "json" is the graph itself as cudnn-frontend JSON. It needs no target, but `options->sizes` must fix every
 * named size; FW_UNSUPPORTED names what the format cannot hold. */
FW_API FW_MUST_USE fw_status fw_emit(const fw_graph *graph, const fw_compile_options *options, const char *form,
                                     char **text);

/* Writes NAME.h and NAME.c, which hold the plan and typed functions to run it, and need only libfusewright_rt. `path`
 * is NAME with either ending or none. Its last part begins the names in C. Both files are written, or neither. */
FW_API FW_MUST_USE fw_status fw_plan_write_c(const fw_plan *plan, const char *path);

/* Runs `options->passes`, or else the backend's pipeline, on the graph itself. With no backend, target or GPU, passes
 * ask their questions of the PTX backend for sm_90. */
FW_API FW_MUST_USE fw_status fw_run_passes(fw_graph *graph, const fw_compile_options *options);

FW_END_DECLARATIONS
#endif
