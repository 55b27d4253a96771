#include "lower/registry.h"

#include <string.h>

/* In the order that `auto` prefers them. Those that need no target come last, and it never takes them. */
static const fw_backend *const backends[] = {&fw_ptx_backend, &fw_cudnn_backend, &fw_reference_backend};

static const struct {
    const char *form, *backend;
} listings[] = {{"llvm", "ptx"}, {"ptx", "ptx"}, {"cudnn", "cudnn"}};

fw_status fw_find_backends(fw_arena *scratch, const char *name, fw_backends *out) {
    *out = (fw_backends){backends, 0};
    if (!name || !strcmp(name, "auto")) {
        while (out->count < FW_COUNT(backends) && backends[out->count]->needs_target) out->count++;
        return FW_OK;
    }
    fw_text names = {.arena = scratch};
    for (size_t i = 0; i < FW_COUNT(backends); i++) {
        *out = (fw_backends){&backends[i], 1};
        if (!strcmp(backends[i]->name, name)) return FW_OK;
        fw_text_printf(&names, "%s%s", i + 1 < FW_COUNT(backends) ? ", " : " and ", backends[i]->name);
    }
    return FW_FAIL(FW_INVALID, "unknown backend \"%s\"; the choices are auto%s", name, fw_text_string(&names));
}

const char *fw_backend_with_form(const char *form) {
    for (size_t i = 0; i < FW_COUNT(listings); i++)
        if (!strcmp(listings[i].form, form)) return listings[i].backend;
    return NULL;
}
