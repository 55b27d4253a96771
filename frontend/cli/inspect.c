/* The commands that report on what is there: describe, cache and doctor. */
#include "frontend/cli/command.h"

static fw_status describe(cli_call *call) {
    fw_plan *plan = NULL;
    char *report = NULL;
    FW_TRY(cli_read_plan(call, &plan));
    FW_TRY(fw_plan_describe(plan, cli_format(call), &report));
    return cli_print_and_free(call->values[OPTION_OUTPUT], report);
}

const cli_command cli_describe = {
    "describe",
    "PLAN",
    "list a plan's sizes, tensors, targets and kernels",
    "Checks the plan, and lists its named sizes, its tensors with their strides, and its steps on each target.",
    TAKES(JSON) | TAKES(OUTPUT),
    describe,
};

static fw_status cache(cli_call *call) {
    char *report = NULL;
    if (call->values[OPTION_EXPORT]) FW_TRY(fw_cache_export_tuning(call->values[OPTION_EXPORT]));
    if (call->values[OPTION_CLEAR]) FW_TRY(fw_cache_clear());
    FW_TRY(fw_cache_describe(cli_format(call), &report));
    return cli_print_and_free(NULL, report);
}

const cli_command cli_cache = {
    "cache",
    NULL,
    "show, export or clear the cache of plans and tuning results",
    "The cache lies in $FUSEWRIGHT_CACHE, or else in fusewright/ under $XDG_CACHE_HOME or ~/.cache.\n"
    "FUSEWRIGHT_CACHE=off turns it off, and FUSEWRIGHT_CACHE_MB bounds it.",
    TAKES(EXPORT) | TAKES(CLEAR) | TAKES(JSON),
    cache,
};

static fw_status describe_device(cli_call *call) {
    fw_device *device = NULL;
    char *json = NULL;
    FW_TRY(fw_device_open(call->values[OPTION_DESCRIBE], &device));
    fw_status status = fw_describe_device(device, &json);
    fw_device_close(device);
    return status ? status : cli_print_and_free(call->values[OPTION_OUTPUT], json);
}

static fw_status doctor(cli_call *call) {
    if (call->values[OPTION_DESCRIBE]) return describe_device(call);
    char *report = NULL;
    FW_TRY(fw_doctor(cli_format(call), &report));
    return cli_print_and_free(call->values[OPTION_OUTPUT], report);
}

const cli_command cli_doctor = {
    "doctor",
    NULL,
    "report what this machine has",
    "Lists the outside parts that were found, with their versions, and what each missing one rules out.",
    TAKES(DESCRIBE) | TAKES(JSON) | TAKES(OUTPUT),
    doctor,
};
