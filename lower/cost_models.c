/* The cost models: the built-in ones, then those that were registered. */
#include "base/registry.h"
#include "lower/registry.h"

#include <math.h>
#include <string.h>

static fw_status as_the_backend_says(const fw_unit_facts *unit, double *microseconds) {
    *microseconds = unit->microseconds;
    return FW_OK;
}

static fw_status at_the_roofline(const fw_unit_facts *unit, double *microseconds) {
    const double launch_microseconds = 2;
    *microseconds = launch_microseconds +
                    fmax(unit->flops / unit->flops_per_microsecond, unit->bytes / unit->bytes_per_microsecond);
    return FW_OK;
}

static const fw_cost_model built_in[] = {
    {"backend", "The backend's model of the kernel that it would make.", as_the_backend_says},
    {"roofline", "A launch, and the longer of the products and the memory traffic at full rate.", at_the_roofline},
};

static bool is_built_in(const char *name) {
    for (size_t i = 0; i < FW_COUNT(built_in); i++)
        if (!strcmp(built_in[i].name, name)) return true;
    return false;
}

static fw_registry registered = {"cost model", is_built_in};

fw_status fw_register_cost_model(const fw_cost_model *model) {
    if (!model || !model->summary || !model->estimate)
        return FW_FAIL(FW_INVALID, "fw_register_cost_model: the model, its summary or its function is NULL");
    return fw_registry_add(&registered, model->name, model, sizeof *model);
}

bool fw_has_registered_cost_models(void) { return fw_registry_at(&registered, 0); }

const fw_cost_model *fw_cost_model_at(size_t position) {
    return position < FW_COUNT(built_in) ? &built_in[position]
                                         : fw_registry_at(&registered, position - FW_COUNT(built_in));
}

fw_status fw_find_cost_model(fw_arena *scratch, const char *name, const fw_cost_model **out) {
    *out = NULL;
    if (!name) return FW_OK;
    fw_text names = {.arena = scratch};
    for (size_t i = 0; (*out = fw_cost_model_at(i)); i++) {
        if (!strcmp((*out)->name, name)) return FW_OK;
        fw_text_printf(&names, "%s%s", i ? ", " : "", (*out)->name);
    }
    return FW_FAIL(FW_INVALID, "there is no cost model \"%s\"; the models are %s", name, fw_text_string(&names));
}
