/* The report on a compiled plan: what it takes, and what it runs on each target. */
#include "frontend/plan_facts.h"

#include <inttypes.h>

static void write_header(fw_writeup *out, const fw_plan *plan) {
    const fw_plan_data *data = fw_plan_contents(plan);
    size_t bytes = 0, constant_bytes = 0;
    fw_plan_bytes(plan, &bytes);
    FW_EACH (constant, data->constants) constant_bytes += constant->size;
    fw_text_printf(&out->text,
                   "%s: a plan of the %s backend, made by Fusewright %s\n  %zu bytes, %zu of them constants\n",
                   fw_printable(out->arena, data->name), data->backend, data->compiler_version, bytes, constant_bytes);
    fw_json_put_text(out->json, "graph", data->name);
    fw_json_put_text(out->json, "backend", data->backend);
    fw_json_put_text(out->json, "compiler_version", data->compiler_version);
    fw_json_put_integer(out->json, "bytes", (int64_t)bytes);
    fw_json_put_integer(out->json, "constant_bytes", (int64_t)constant_bytes);
    fw_write_numerics(out, data);
}

static void write_sizes(fw_writeup *out, const fw_sizes *sizes) {
    json_t *list = fw_json_put_array(out->json, "sizes");
    if (fw_size_variable_count(sizes)) fw_text_add(&out->text, "\nSizes\n");
    for (size_t i = 0; i < fw_size_variable_count(sizes); i++) {
        const fw_size_variable *size = fw_size_variable_at(sizes, i);
        json_t *json = fw_json_put_object(list, NULL);
        fw_json_put_text(json, "name", size->name);
        fw_json_put_integer(json, "least", size->least);
        fw_json_put_integer(json, "most", size->most);
        fw_json_put_integer(json, "multiple_of", size->multiple_of);
        fw_text_printf(&out->text, "  %s\n", fw_size_range_text(out->arena, size));
    }
}

static void put_dims(fw_arena *arena, const fw_sizes *sizes, json_t *list, const fw_dim *dims, int rank) {
    for (int axis = 0; axis < rank; axis++) fw_put_size(arena, sizes, list, NULL, dims[axis]);
}

static void write_tensors(fw_writeup *out, const fw_plan_data *plan) {
    static const char *const roles[] = {
        [FW_ROLE_INPUT] = "input", [FW_ROLE_SCALAR] = "scalar", [FW_ROLE_OUTPUT] = "output"};
    json_t *list = fw_json_put_array(out->json, "tensors");
    fw_table table = {out->arena, "llll"};
    FW_EACH (tensor, plan->tensors) {
        json_t *json = fw_json_put_object(list, NULL);
        fw_json_put_text(json, "name", tensor->name);
        fw_json_put_integer(json, "uid", tensor->uid);
        fw_json_put_text(json, "role", roles[tensor->role]);
        fw_json_put_text(json, "type", fw_dtype_name(tensor->type));
        put_dims(out->arena, plan->sizes, fw_json_put_array(json, "dims"), tensor->dims, tensor->rank);
        put_dims(out->arena, plan->sizes, fw_json_put_array(json, "strides"), tensor->strides, tensor->rank);
        fw_json_put_integer(json, "alignment", tensor->alignment);
        fw_json_put_text(json, "overwrites",
                         tensor->overwrites < 0 ? NULL : plan->tensors.items[tensor->overwrites].name);
        FW_ROW(&table, roles[tensor->role], fw_printable(out->arena, tensor->name),
               fw_format(out->arena, "uid %" PRId64, tensor->uid), fw_plan_tensor_text(out->arena, plan, tensor));
    }
    fw_text_add(&out->text, "\nTensors\n");
    fw_table_print(&out->text, &table, 2);
}

static void write_code(fw_writeup *out, json_t *json, const fw_plan_data *plan, const fw_variant *variant) {
    bool *is_counted = FW_NEW(out->arena, bool, plan->modules.count);
    size_t modules = 0, assembled = 0;
    FW_EACH (step, variant->steps) {
        if (step->kind != FW_STEP_LAUNCH || is_counted[step->launch.module]) continue;
        is_counted[step->launch.module] = true;
        modules++;
        assembled += plan->modules.items[step->launch.module].cubin.size > 0;
    }
    fw_json_put_integer(json, "modules", (int64_t)modules);
    fw_json_put_integer(json, "assembled_modules", (int64_t)assembled);
    if (!modules) return;
    fw_text_printf(&out->text, "  code: %s as PTX%s\n", fw_counted(out->arena, modules, "distinct kernel"),
                   assembled == modules ? " and as machine code" : ", which the driver compiles at load");
}

static void write_variant(fw_writeup *out, json_t *json, const fw_plan_data *plan, const fw_variant *variant) {
    const fw_target *target = variant->target;
    const fw_sizes *sizes = plan->sizes;
    fw_text_printf(&out->text, "\nOn %s%s", target ? target->name : "the CPU",
                   target && !target->has_wgmma ? " or newer" : "");
    if (variant->guard != 1) fw_text_printf(&out->text, ", if %s", fw_size_text(out->arena, sizes, variant->guard));
    fw_text_add(&out->text, "\n");
    fw_json_put_text(json, "target", target ? target->name : NULL);
    fw_put_size(out->arena, sizes, json, "guard", variant->guard);
    fw_write_workspace(out, json, plan, variant);
    write_code(out, json, plan, variant);
    json_t *steps = fw_json_put_array(json, "steps");
    FW_EACH (step, variant->steps) {
        fw_put_step(out->arena, sizes, steps, step);
        fw_print_step(&out->text, sizes, step, 1, "  ");
    }
}

static fw_status describe(fw_arena *scratch, const fw_plan *plan, fw_output_format format, char **report) {
    fw_writeup out;
    FW_TRY(fw_writeup_start(scratch, format, report, &out));
    if (!plan) return FW_FAIL(FW_INVALID, "fw_plan_describe: the plan is NULL");
    const fw_plan_data *data = fw_plan_contents(plan);
    write_header(&out, plan);
    write_sizes(&out, data->sizes);
    write_tensors(&out, data);
    json_t *variants = fw_json_put_array(out.json, "variants");
    FW_EACH (variant, data->variants) write_variant(&out, fw_json_put_object(variants, NULL), data, variant);
    *report = fw_writeup_finish(&out);
    return FW_OK;
}

fw_status fw_plan_describe(const fw_plan *plan, fw_output_format format, char **report) {
    FW_RETURN_GUARDED(scratch, describe(scratch, plan, format, report));
}
