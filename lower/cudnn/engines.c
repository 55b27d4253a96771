#include "lower/cudnn/engines.h"

enum { CONFIGURATIONS_TUNED = 8 };

static const fw_knob configuration_knob = {
    "configuration", "Which of the configurations that cuDNN offers is tried first; 0 is its own choice.", 0, 255, 1};

fw_status fw_cudnn_expose(fw_arena *scratch, const fw_graph *body, fw_node node, fw_cudnn_fault fault,
                          fw_cudnn_needs *needs) {
    if (fw_cudnn_always_has(fault))
        return FW_FAIL_AT(FW_UNSUPPORTED, fw_node_at(body, node)->location, "%s: cuDNN %s",
                          fw_node_label(scratch, body, node), fw_cudnn_fault_table[fault].reason);
    needs->faults |= (fw_cudnn_faults)1 << fault;
    return FW_OK;
}

static void avoid(fw_cudnn_writer *writer, fw_cudnn_constant note) {
    fw_cudnn_add_row(writer, FW_CUDNN_AVOID_NOTE, 0, note.value, 0);
    fw_text_printf(&writer->text, " %s", note.name);
}

fw_status fw_cudnn_add_call(fw_job *job, fw_unit *unit, fw_cudnn_writer *writer, fw_cudnn_needs needs, fw_dim guard) {
    int configuration = 0;
    FW_TRY(fw_choose_knob(unit->knobs, &configuration_knob, &configuration));
    for (int i = 1; i < CONFIGURATIONS_TUNED; i++) fw_suggest_knobs(unit->knobs, "%s=%d", configuration_knob.name, i);

    fw_text_add(&writer->text, "\n  avoid");
    if (needs.avoids_tensor_cores) avoid(writer, FW_CUDNN(NUMERICAL_NOTE, TENSOR_CORE));
    if (!needs.allows_tf32) avoid(writer, FW_CUDNN(NUMERICAL_NOTE, DOWN_CONVERT_INPUTS));
    avoid(writer, FW_CUDNN(NUMERICAL_NOTE, REDUCED_PRECISION_REDUCTION));
    avoid(writer, FW_CUDNN(NUMERICAL_NOTE, NONDETERMINISTIC));
    fw_cudnn_add_row(writer, FW_CUDNN_START_AT, 0, 0, configuration);
    fw_text_printf(&writer->text, "\n  start at configuration %d\n", configuration);
    job->plan.is_repeatable &= !needs.is_nondeterministic;

    fw_step *step = fw_unit_add_step(job, unit, FW_STEP_CALL, NULL);
    step->call = writer->call;
    step->call.code = (fw_bytes){writer->rows.items, writer->rows.count * sizeof(fw_cudnn_row)};
    step->guard = fw_size_mul(unit->body->sizes, step->guard, guard);
    if (fw_job_wants(job, "cudnn"))
        fw_text_printf(&job->listing->text, "call %s%s", step->name, fw_text_string(&writer->text));
    return FW_OK;
}
