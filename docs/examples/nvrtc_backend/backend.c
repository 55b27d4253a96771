/* A backend that lowers pointwise graphs to CUDA C, and compiles that with NVRTC. */
#include "source.h"

#include <fusewright/plugin.h>

#include <nvrtc.h>
#include <stdlib.h>

/* It counts elements, which is enough to make every fusion that is possible a gain. */
static fw_status estimate(fw_job *job, fw_graph *body, double *microseconds) {
    (void)job;
    const double launch_microseconds = 2, elements_per_microsecond = 5e5;
    const fw_tensors sides[] = {fw_graph_inputs(body), fw_graph_outputs(body)};
    *microseconds = launch_microseconds;
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < sides[side].count; i++)
            *microseconds +=
                (double)fw_dim_typical(body, fw_element_count(body, sides[side].items[i])) / elements_per_microsecond;
    return check_body(body);
}

/* For free. NULL if memory runs out. */
static char *make_source(fw_graph *body, argument_list *arguments) {
    char *statements = NULL, *source = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&statements, &size);
    if (!out) return NULL;
    write_statements(out, body, arguments);
    out = fclose(out) ? NULL : open_memstream(&source, &size);
    if (out) {
        write_heading(out, arguments);
        (void)fprintf(out, " {\n%s}\n", statements);
        if (fclose(out)) free(source), source = NULL;
    }
    free(statements);
    return source;
}

/* One of the program's results, for free; or NULL. */
static char *fetch(nvrtcProgram program, nvrtcResult (*measure)(nvrtcProgram, size_t *),
                   nvrtcResult (*copy)(nvrtcProgram, char *), size_t *size) {
    char *bytes = measure(program, size) == NVRTC_SUCCESS ? calloc(*size + 1, 1) : NULL;
    if (bytes && copy(program, bytes) != NVRTC_SUCCESS) free(bytes), bytes = NULL;
    return bytes;
}

static fw_status compile_and_launch(fw_job *job, fw_unit *unit, nvrtcProgram program, fw_kernel_launch launch) {
    char architecture[64];
    (void)snprintf(architecture, sizeof architecture, "--gpu-architecture=%s", fw_job_target(job));
    /* A contraction into an FMA would skip a rounding that `strict` keeps. */
    const char *const options[] = {architecture, "--device-as-default-execution-space",
                                   fw_job_flags(job) & FW_STRICT ? "--fmad=false" : "--fmad=true"};
    size_t size = 0;
    if (nvrtcCompileProgram(program, sizeof options / sizeof *options, options) != NVRTC_SUCCESS) {
        char *log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog, &size);
        fw_status failure = fw_status_new(FW_INTERNAL, log);
        free(log);
        return failure;
    }
    char *ptx = fetch(program, nvrtcGetPTXSize, nvrtcGetPTX, &size);
    char *cubin = fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN, &launch.cubin_size);
    launch.ptx = ptx;
    launch.cubin = cubin;
    fw_status status = fw_unit_launch(job, unit, &launch);
    free(ptx);
    free(cubin);
    return status;
}

static fw_status choose_threads(fw_job *job, fw_unit *unit, int *threads) {
    static const fw_knob knob = {"threads", "Threads in a block.", 32, 1024, 0, NULL};
    *threads = 256;
    fw_status status = fw_unit_knob(job, unit, &knob, threads);
    if (!status) status = fw_unit_suggest(job, unit, "threads=128");
    return status ? status : fw_unit_suggest(job, unit, "threads=512");
}

static fw_status lower(fw_job *job, fw_unit *unit) {
    fw_graph *body = fw_unit_body(unit);
    argument_list arguments = {.count = 0};
    fw_kernel_launch launch = {.struct_size = sizeof launch,
                               .entry = "kernel",
                               .arguments = arguments.items,
                               .method = "CUDA C, with a thread for each element"};
    fw_status status = check_body(body);
    if (!status) status = choose_threads(job, unit, &launch.threads);
    if (status) return status;
    launch.blocks = fw_dim_ceil_div(body, fw_element_count(body, fw_graph_outputs(body).items[0]), launch.threads);

    char *source = make_source(body, &arguments);
    launch.argument_count = arguments.count;
    nvrtcProgram program = NULL;
    bool is_made = source && nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL) == NVRTC_SUCCESS;
    free(source);
    if (!is_made) return fw_status_new(FW_OUT_OF_MEMORY, "no memory for a kernel's source");
    status = compile_and_launch(job, unit, program, launch);
    nvrtcDestroyProgram(&program);
    return status;
}

FW_PLUGIN {
    static const fw_backend backend = {.struct_size = sizeof backend,
                                       .name = "nvrtc",
                                       .pipeline = "inline,decompose,cse,dce,fuse",
                                       .estimate = estimate,
                                       .lower = lower};
    return fw_register_backend(&backend);
}
