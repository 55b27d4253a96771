#include "frontend/cli/command.h"
#include "lower/json.h"

#include <inttypes.h>

typedef struct {
    cli_call *call;
    cli_workload workload;
    fw_text text;
    json_t *runs;
} verification;

static void free_report(void *report) { fw_report_free(report); }

static void describe_output(fw_text *text, const fw_output_report *output) {
    fw_text_printf(text, "  %s: %s", fw_printable(text->arena, output->name), output->agrees ? "agrees" : "DISAGREES");
    if (output->tolerance > 0)
        fw_text_printf(text, ", relative error %.1e of %.0e allowed", output->error, output->tolerance);
    else if (output->agrees)
        fw_text_add(text, " exactly");
    fw_text_printf(text, " (%" PRId64 " of %" PRId64 " elements compared", output->compared, output->elements);
    if (output->excused) fw_text_printf(text, ", %" PRId64 " excused as ill-conditioned", output->excused);
    fw_text_add(text, ")\n");
}

static void put_output(json_t *json, const fw_output_report *output) {
    fw_json_put_text(json, "name", output->name);
    fw_json_put_flag(json, "agrees", output->agrees);
    fw_json_put_real(json, "error", output->error);
    fw_json_put_real(json, "largest_error", output->largest_error);
    fw_json_put_real(json, "tolerance", output->tolerance);
    fw_json_put_integer(json, "elements", output->elements);
    fw_json_put_integer(json, "compared", output->compared);
    fw_json_put_integer(json, "excused", output->excused);
}

static fw_status describe_run(verification *v, const fw_report *report) {
    fw_size_values sizes = fw_report_sizes(report);
    if (sizes.count) fw_text_printf(&v->text, "at %s\n", fw_sizes_text(v->call->arena, sizes));
    json_t *run = fw_json_put_object(v->runs, NULL);
    fw_json_put_sizes(run, "sizes", sizes);
    json_t *outputs = fw_json_put_array(run, "outputs");
    for (size_t i = 0; i < fw_report_output_count(report); i++) {
        fw_output_report output = {.struct_size = sizeof output};
        FW_TRY(fw_report_output(report, i, &output));
        describe_output(&v->text, &output);
        put_output(fw_json_put_object(outputs, NULL), &output);
    }
    return FW_OK;
}

static fw_status verify_at(verification *v, fw_size_values sizes) {
    fw_arena *arena = v->call->arena;
    fw_verify_options options = {sizeof options, sizes, v->call->seed};
    fw_report *report = NULL;
    fw_status status = fw_verify(v->workload.graph, v->workload.plan, v->workload.device, &options, &report);
    if (report) {
        fw_arena_defer(arena, free_report, report);
        status = cli_first_error(status, describe_run(v, report));
    }
    return sizes.count ? fw_status_within(status, (fw_location){0}, "at %s", fw_sizes_text(arena, sizes)) : status;
}

static fw_status verify(cli_call *call) {
    json_t *json = fw_json_new(call->arena);
    verification v = {call, .text = {.arena = call->arena}};
    FW_TRY(cli_open_workload(call, NEEDS_GRAPH | NEEDS_PLAN, &v.workload));
    const fw_plan *plan = v.workload.plan;
    const char *device = fw_device_description(v.workload.device);
    cli_sweep sweep;
    bool is_slow_device = v.workload.is_emulated || !fw_plan_target(plan, 0);
    FW_TRY(cli_sweep_sizes(call->arena, plan, cli_sizes(call), is_slow_device, &sweep));

    fw_text_printf(&v.text, "%s: the %s backend on %s, against the reference\n",
                   fw_printable(call->arena, fw_plan_name(plan)), fw_plan_backend(plan), device);
    fw_json_put_text(json, "graph", fw_plan_name(plan));
    fw_json_put_text(json, "backend", fw_plan_backend(plan));
    fw_json_put_text(json, "target", fw_plan_target(plan, 0));
    fw_json_put_text(json, "device", device);
    v.runs = fw_json_put_array(json, "runs");

    fw_status status = FW_OK;
    for (size_t i = 0; i < sweep.count && !status; i++) status = verify_at(&v, sweep.items[i]);
    if (status && fw_status_code(status) != FW_MISMATCH) return status;
    fw_json_put_flag(json, "agrees", !status);
    const char *report = call->values[OPTION_JSON] ? fw_json_print_readably(call->arena, json) : v.text.data;
    return cli_first_error(status, cli_print(call->values[OPTION_OUTPUT], report));
}

const cli_command cli_verify = {
    "verify",
    "GRAPH",
    "run on seeded inputs and compare with the reference",
    "Compiles the graph once, runs it on random inputs, and compares each output with the reference, which computes "
    "in\n"
    "float64. Named sizes that --size does not give are tried at their least, at odd values and at moderate ones.",
    RUNNING_OPTIONS | TAKES(SEED) | TAKES(JSON) | TAKES(OUTPUT),
    verify,
};
