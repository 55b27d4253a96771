#include "lower/registry.h"

#include "base/registry.h"
#include "lower/ptx/toolkit.h"

#include <string.h>

/* In the order that `auto` prefers them. It never takes the last, nor a plug-in's. */
static const fw_backend *const built_in[] = {&fw_ptx_backend, &fw_cudnn_backend, &fw_reference_backend};

static const struct {
    const char *form, *backend;
} listings[] = {{"llvm", "ptx"}, {"ptx", "ptx"}, {"cudnn", "cudnn"}};

static bool is_built_in(const char *name) {
    for (size_t i = 0; i < FW_COUNT(built_in); i++)
        if (!strcmp(built_in[i]->name, name)) return true;
    return !strcmp(name, "auto");
}

static fw_registry registered = {"backend", is_built_in};

fw_status fw_register_backend(const fw_backend *given) {
    fw_backend backend;
    FW_TRY(fw_copy_sized(&backend, sizeof backend, given, "fw_backend"));
    if (!backend.pipeline || !backend.lower)
        return FW_FAIL(FW_INVALID, "fw_register_backend: the backend, its pipeline or its `lower` is NULL");
    return fw_registry_add(&registered, backend.name, &backend, sizeof backend);
}

const fw_backend *fw_backend_at(size_t position) {
    return position < FW_COUNT(built_in) ? built_in[position]
                                         : fw_registry_at(&registered, position - FW_COUNT(built_in));
}

bool fw_is_plug_in(const fw_backend *backend) {
    for (size_t i = 0; fw_registry_at(&registered, i); i++)
        if (fw_registry_at(&registered, i) == backend) return true;
    return false;
}

fw_status fw_find_backends(fw_arena *scratch, const char *name, fw_backends *out) {
    *out = (fw_backends){built_in, FW_COUNT(built_in) - 1};
    if (!name || !strcmp(name, "auto")) return FW_OK;
    fw_text names = {.arena = scratch};
    const fw_backend *backend = NULL;
    for (size_t i = 0; (backend = fw_backend_at(i)); i++) {
        fw_text_printf(&names, "%s%s", fw_backend_at(i + 1) ? ", " : " and ", backend->name);
        if (strcmp(backend->name, name) != 0) continue;
        *out = (fw_backends){FW_COPY(scratch, const fw_backend *, (const void *)&backend, 1), 1};
        return FW_OK;
    }
    return FW_FAIL(FW_INVALID, "unknown backend \"%s\"; the choices are auto%s", name, fw_text_string(&names));
}

bool fw_has_cached_plans(const fw_backend *backend) { return backend == &fw_ptx_backend; }
void fw_describe_tools(fw_text *text) { fw_describe_toolkit(text); }

const char *fw_backend_with_form(const char *form) {
    for (size_t i = 0; i < FW_COUNT(listings); i++)
        if (!strcmp(listings[i].form, form)) return listings[i].backend;
    return NULL;
}
