#include "frontend/cli/command.h"
#include "frontend/safetensors.h"

#include <string.h>
#include <unistd.h>

typedef FW_VEC(fw_host_tensor) host_tensors;

static fw_status read_inputs(cli_call *call, const fw_plan *plan, host_tensors *inputs) {
    const char *path = call->values[OPTION_INPUTS];
    fw_safetensors file = {0};
    if (path) FW_TRY(fw_safetensors_read(call->arena, strcmp(path, "-") ? path : "/dev/stdin", &file));
    for (size_t i = 0; i < fw_plan_tensor_count(plan); i++) {
        fw_tensor_info info = {.struct_size = sizeof info};
        FW_TRY(fw_plan_tensor(plan, i, (fw_size_values){0}, &info));
        if (info.role == FW_ROLE_OUTPUT) continue;
        if (!path) return cli_misuse(call, "run needs --inputs FILE, since %s has inputs", fw_plan_name(plan));
        fw_stored_tensor stored;
        FW_TRY(fw_safetensors_fetch(call->arena, &file, info.name, info.type, &stored));
        fw_host_tensor input = {stored.name, stored.type, (size_t)stored.rank, {0}, stored.data.data, stored.data.size};
        memcpy(input.dims, stored.dims, sizeof input.dims);
        FW_PUSH(call->arena, *inputs, input);
    }
    return FW_OK;
}

static fw_status write_outputs(cli_call *call, const fw_host_tensor *outputs, size_t count) {
    fw_stored_tensor *stored = FW_NEW(call->arena, fw_stored_tensor, count);
    for (size_t i = 0; i < count; i++) {
        const fw_host_tensor *output = &outputs[i];
        stored[i] =
            (fw_stored_tensor){output->name, output->type, (int)output->rank, {0}, {output->data, output->bytes}};
        memcpy(stored[i].dims, output->dims, sizeof output->dims);
    }
    fw_bytes contents;
    FW_TRY(fw_safetensors_encode(call->arena, stored, count, &contents));
    return cli_write(call->values[OPTION_OUTPUTS], contents);
}

static fw_status run(cli_call *call) {
    if (!call->values[OPTION_OUTPUTS]) return cli_misuse(call, "run needs --outputs FILE");
    cli_workload workload;
    FW_TRY(cli_open_workload(call, NEEDS_PLAN, &workload));
    host_tensors inputs = {0};
    FW_TRY(read_inputs(call, workload.plan, &inputs));

    fw_run_options options = {sizeof options, inputs.items, inputs.count, cli_sizes(call)};
    fw_host_tensor *outputs = NULL;
    size_t output_count = 0;
    FW_TRY(fw_run(workload.plan, workload.device, &options, &outputs, &output_count));
    fw_arena_defer(call->arena, fw_free, outputs);
    return write_outputs(call, outputs, output_count);
}

const cli_command cli_run = {
    "run",
    "GRAPH|PLAN",
    "run on the tensors of a safetensors file",
    "Runs on the tensors of --inputs and writes the outputs to --outputs, whole or not at all. In both files a tensor "
    "is\n"
    "keyed by its name and stored in row-major order, whatever its strides. Named sizes are read off the inputs, and\n"
    "--size gives any that they do not decide.",
    RUNNING_OPTIONS | TAKES(INPUTS) | TAKES(OUTPUTS),
    run,
};
