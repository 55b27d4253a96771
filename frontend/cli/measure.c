/* The commands that keep time: bench, tune and compare. */
#include "frontend/cli/command.h"

#include <string.h>

static fw_measure_options measure_options(const cli_call *call) {
    return (fw_measure_options){.struct_size = sizeof(fw_measure_options),
                                .sizes = cli_sizes(call),
                                .seed = call->seed,
                                .threads = call->threads,
                                .progress = cli_show_progress};
}

typedef FW_VEC(const fw_plan *) plan_list;

/* `auto`'s plan, and with no pins or passes, which suit one backend only, that of every other that takes the graph. */
static fw_status compile_rivals(cli_call *call, const cli_workload *workload, plan_list *plans) {
    static const char *const backends[] = {"ptx", "cudnn"};
    FW_PUSH(call->arena, *plans, workload->plan);
    fw_compile_options options = workload->options;
    options.after_pass = NULL;
    bool is_auto = !options.backend || !strcmp(options.backend, "auto");
    if (!workload->graph || !is_auto || options.knobs || options.passes || options.fusion) return FW_OK;
    for (size_t i = 0; i < FW_COUNT(backends); i++) {
        options.backend = backends[i];
        if (!strcmp(options.backend, fw_plan_backend(workload->plan))) continue;
        fw_plan *plan = NULL;
        fw_status status = cli_compile_plan(call, workload->graph, &options, &plan);
        fw_code code = fw_status_code(status);
        if (status && code != FW_UNSUPPORTED && code != FW_UNAVAILABLE) return status;
        if (status)
            cli_note("%s", fw_keep_message(call->arena, status));
        else
            FW_PUSH(call->arena, *plans, plan);
    }
    return FW_OK;
}

static fw_status bench(cli_call *call) {
    cli_workload workload;
    FW_TRY(cli_open_workload(call, NEEDS_PLAN | NEEDS_GPU, &workload));
    plan_list plans = {0};
    FW_TRY(compile_rivals(call, &workload, &plans));
    fw_measure_options options = measure_options(call);
    char *report = NULL;
    FW_TRY(
        fw_benchmark(workload.graph, plans.items, plans.count, workload.device, &options, cli_format(call), &report));
    return cli_print_and_free(call->values[OPTION_OUTPUT], report);
}

const cli_command cli_bench = {
    "bench",
    "GRAPH|PLAN",
    "time each backend and each kernel on a GPU",
    "Reports time, TFLOP/s, TB/s and the share of the floor, for the plan and each of its kernels. Under `auto`, "
    "every\n"
    "backend that takes the graph is timed in turn. A named size that --size does not give takes a typical value.",
    RUNNING_OPTIONS | TAKES(SEED) | TAKES(JSON) | TAKES(OUTPUT),
    bench,
};

static fw_status tune(cli_call *call) {
    const char *output = call->values[OPTION_OUTPUT];
    const char *tuning = call->values[OPTION_TUNING];
    if (output && tuning) return cli_misuse(call, "-o and --tuning both name the tuning file: give one");
    if (cli_is(call, OPTION_OUTPUT, "-")) return cli_misuse(call, "the tuning file cannot be standard output");
    cli_workload workload;
    FW_TRY(cli_open_workload(call, NEEDS_GRAPH | NEEDS_GPU, &workload));
    if (!tuning) workload.options.tuning = output;
    fw_measure_options options = measure_options(call);
    char *report = NULL;
    fw_status status = fw_tune(workload.graph, &workload.options, workload.device, &options, cli_format(call), &report);
    return report ? cli_first_error(status, cli_print_and_free(NULL, report)) : status;
}

const cli_command cli_tune = {
    "tune",
    "GRAPH",
    "measure knob settings on a GPU and store the best",
    "Times each unit's candidate settings, then the whole graph on each backend, and adds the results to the cache,\n"
    "where later compilations find them. With --tuning or -o it adds them to that tuning file too.\n"
    "Kernels are compiled for the whole range of each named size, and timed at --size or at a typical value.",
    RUNNING_OPTIONS | TAKES(SEED) | TAKES(JSON) | TAKES(OUTPUT),
    tune,
};

static fw_status compare(cli_call *call) {
    static const char *const built_in[] = {"none", "default", "search"};
    cli_workload workload = {.options = cli_compile_options(call)};
    bool has_gpu = call->values[OPTION_DEVICE] || cli_has_gpu();
    FW_TRY(has_gpu ? cli_open_workload(call, NEEDS_GRAPH | NEEDS_GPU, &workload)
                   : cli_read_graph(call, &workload.graph));
    const char *const *policies = call->policies.count ? call->policies.items : built_in;
    size_t count = call->policies.count ? call->policies.count : FW_COUNT(built_in) - !has_gpu;
    fw_measure_options options = measure_options(call);
    char *report = NULL;
    FW_TRY(fw_compare_policies(workload.graph, &workload.options, policies, count, workload.device, &options,
                               cli_format(call), &report));
    return cli_print_and_free(call->values[OPTION_OUTPUT], report);
}

const cli_command cli_compare = {
    "compare",
    "GRAPH",
    "compare fusion policies by kernels, bytes, workspace and time",
    "Compiles the graph under each policy that --fusion names, which may be repeated, or else under the built-in "
    "ones.\n"
    "With a GPU it verifies each plan and times them in turn. A named size that --size does not give is typical.",
    RUNNING_OPTIONS | TAKES(SEED) | TAKES(JSON) | TAKES(OUTPUT),
    compare,
};
