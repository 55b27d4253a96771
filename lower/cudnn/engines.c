#include "lower/cudnn/engines.h"

#include "lower/cudnn/consult.h"
#include "lower/cudnn/engine_knobs.h"

#include <inttypes.h>

static fw_status refuse(fw_arena *scratch, const fw_graph *body, fw_node node, const char *reason) {
    return FW_FAIL_AT(FW_UNSUPPORTED, fw_node_at(body, node)->location, "%s: cuDNN %s",
                      fw_node_label(scratch, body, node), reason);
}

fw_status fw_cudnn_expose(fw_arena *scratch, const fw_graph *body, fw_node node, fw_cudnn_fault fault,
                          fw_cudnn_needs *needs) {
    if (fw_cudnn_always_refuses(fault)) return refuse(scratch, body, node, fw_cudnn_fault_table[fault].reason);
    needs->faults |= (fw_cudnn_faults)1 << fault;
    return FW_OK;
}

/* Which engines are admitted */

static bool is_only_pointwise(const fw_cudnn_writer *writer) {
    FW_EACH (row, writer->rows) {
        if (row->kind != FW_CUDNN_DESCRIPTOR) continue;
        switch (row->key) {
        case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
        case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
        case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: break;
        default: return false;
        }
    }
    return true;
}

/* The cache needs cuDNN's dynamic shapes, which its pooling accepts and then gives wrong results with. */
static bool may_cache_kernels(const fw_cudnn_writer *writer) {
    FW_EACH (row, writer->rows)
        if (row->kind == FW_CUDNN_DESCRIPTOR && (row->key == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR ||
                                                 row->key == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ||
                                                 row->key == CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR))
            return writer->call.sizes.count;
    return false;
}

static fw_cudnn_latitude latitude_of(const fw_job *job, const fw_cudnn_writer *writer, fw_cudnn_needs needs) {
    /* Sums are never narrower than f32, and no tensor is ever reordered for an engine. */
    fw_cudnn_notes barred = FW_CUDNN_NUMERICAL(REDUCED_PRECISION_REDUCTION) |
                            FW_CUDNN_BEHAVIOR(REQUIRES_FILTER_INT8x32_REORDER) |
                            FW_CUDNN_BEHAVIOR(REQUIRES_BIAS_INT8x32_REORDER);
    /* These round transforms of the operands, and spread a NaN or an infinity to results that do not depend on it. */
    fw_cudnn_notes doubtful = FW_CUDNN_NUMERICAL(FFT) | FW_CUDNN_NUMERICAL(WINOGRAD);
    /* Engines that multiply in TF32 do not have this note. Those that do copy f32 to 16 bits, and lose its range. */
    *(needs.allows_tf32 ? &doubtful : &barred) |= FW_CUDNN_NUMERICAL(DOWN_CONVERT_INPUTS);
    if (needs.avoids_tensor_cores) barred |= FW_CUDNN_NUMERICAL(TENSOR_CORE);
    if (needs.avoids_cublaslt) barred |= FW_CUDNN_BEHAVIOR(CUBLASLT_DEPENDENCY);
    if (job->options.flags & FW_DETERMINISTIC) barred |= FW_CUDNN_NUMERICAL(NONDETERMINISTIC);
    return (fw_cudnn_latitude){.barred = barred, .doubtful = doubtful, .may_cache_kernels = may_cache_kernels(writer)};
}

/* Writing the choice */

static void write_notes(fw_cudnn_writer *writer, fw_cudnn_row_kind kind, const char *verb, fw_cudnn_notes notes) {
    if (!notes) return;
    fw_cudnn_add_row(writer, kind, 0, 0, (int64_t)notes);
    fw_text_printf(&writer->text, "\n  %s %s", verb, fw_cudnn_notes_text(writer->arena, notes));
}

static void write_limit(fw_cudnn_writer *writer, fw_cudnn_row_kind kind, const char *what, int64_t bytes) {
    if (bytes == FW_CUDNN_NO_LIMIT) return;
    fw_cudnn_add_row(writer, kind, 0, 0, bytes);
    fw_text_printf(&writer->text, "\n  allow %" PRId64 " bytes of %s", bytes, what);
}

static void write_configuration(fw_cudnn_writer *writer, const fw_cudnn_configuration *stored,
                                const fw_cudnn_configuration *pinned) {
    if (stored->engine == FW_CUDNN_ANY_ENGINE) return;
    bool is_pinned = pinned->engine != FW_CUDNN_ANY_ENGINE;
    fw_cudnn_add_row(writer, FW_CUDNN_ENGINE, is_pinned, 0, stored->engine);
    for (int type = 0; type < FW_CUDNN_KNOB_TYPES; type++)
        if (fw_cudnn_has_bit(stored->knobs, type))
            fw_cudnn_add_row(writer, FW_CUDNN_KNOB, fw_cudnn_has_bit(pinned->knobs, type), type, stored->values[type]);
    if (!fw_cudnn_are_equal(stored, pinned))
        fw_text_printf(&writer->text, "\n  prefer %s", fw_cudnn_configuration_text(writer->arena, stored, ""));
    if (is_pinned) fw_text_printf(&writer->text, "\n  pin %s", fw_cudnn_configuration_text(writer->arena, pinned, ""));
}

static void write_choice(fw_cudnn_writer *writer, const fw_cudnn_choice *choice) {
    write_configuration(writer, &choice->stored, &choice->pinned);
    fw_cudnn_add_row(writer, FW_CUDNN_HEURISTICS, 0, 0, choice->heuristics);
    fw_cudnn_add_row(writer, FW_CUDNN_CACHES_KERNELS, 0, 0, choice->caches_kernels);
    fw_text_printf(&writer->text, "\n  heuristics %s%s", fw_cudnn_heuristics_words[choice->heuristics],
                   choice->caches_kernels ? ", with a kernel cache" : "");
    write_notes(writer, FW_CUDNN_AVOIDED_NOTES, "avoid", choice->avoided);
    write_notes(writer, FW_CUDNN_REQUIRED_NOTES, "require", choice->required);
    write_limit(writer, FW_CUDNN_MOST_WORKSPACE, "workspace", choice->most_workspace);
    write_limit(writer, FW_CUDNN_MOST_SHARED, "shared memory", choice->most_shared);
}

static void write_faults(fw_cudnn_writer *writer, fw_cudnn_faults faults) {
    if (!faults) return;
    fw_cudnn_add_row(writer, FW_CUDNN_FAULTS, 0, 0, (int64_t)faults);
    fw_text_add(&writer->text, "\n  exposed to");
    for (int fault = 0; fault < FW_CUDNN_FAULT_COUNT; fault++)
        if (fw_cudnn_has_bit(faults, fault)) fw_text_printf(&writer->text, " %s", fw_cudnn_fault_table[fault].name);
}

/* The step */

/* NULL for the unit's first call, then "call2" and so on. */
static const char *name_call(const fw_job *job, const fw_unit *unit) {
    const fw_step *steps = FW_LAST(job->plan.variants).steps.items;
    int number = 1;
    for (size_t i = 0; i < unit->step_count; i++) number += steps[unit->first_step + i].kind == FW_STEP_CALL;
    return number > 1 ? fw_format(job->arena, "call%d", number) : NULL;
}

fw_status fw_cudnn_add_call(fw_job *job, fw_unit *unit, fw_cudnn_writer *writer, fw_cudnn_needs needs, fw_dim guard) {
    fw_node node = needs.node.id ? needs.node : fw_last_node(unit->body);
    if (needs.is_nondeterministic && job->options.flags & FW_DETERMINISTIC)
        return refuse(job->arena, unit->body, node, "sums this in an order that varies, which `deterministic` forbids");

    const char *name = name_call(job, unit);
    fw_cudnn_latitude latitude = latitude_of(job, writer, needs);
    latitude.prefix = name ? fw_format(job->arena, "%s_", name) : "";
    fw_cudnn_choice choice;
    FW_TRY(fw_cudnn_read_knobs(job, unit->knobs, latitude, &choice));
    /* With no sum to reorder this loses no engine, and lets the plan say that it is repeatable. */
    if (is_only_pointwise(writer)) choice.avoided |= FW_CUDNN_NUMERICAL(NONDETERMINISTIC);
    if (needs.is_nondeterministic || !(choice.avoided & FW_CUDNN_NUMERICAL(NONDETERMINISTIC)))
        job->plan.is_repeatable = false;
    write_choice(writer, &choice);
    write_faults(writer, needs.faults);

    fw_step *step = fw_unit_add_step(job, unit, FW_STEP_CALL, name);
    step->call = writer->call;
    step->call.code = (fw_bytes){writer->rows.items, writer->rows.count * sizeof(fw_cudnn_row)};
    step->guard = fw_size_mul(unit->body->sizes, step->guard, guard);
    if (fw_job_wants(job, "cudnn"))
        fw_text_printf(&job->listing->text, "call %s%s\n", step->name, fw_text_string(&writer->text));
    return fw_cudnn_consult(job, unit, node, latitude.prefix);
}
