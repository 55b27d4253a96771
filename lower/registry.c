#include "lower/registry.h"

#include <string.h>

/* A backend that is not linked in is NULL here. */
#pragma weak fw_ptx_backend
#pragma weak fw_cudnn_backend
#pragma weak fw_reference_backend

/* In the order that `auto` prefers them. Those that need no target come last, and it never takes them. */
static const fw_backend *const backends[] = {&fw_ptx_backend, &fw_cudnn_backend, &fw_reference_backend};

static const struct {
    const char *form, *backend;
} listings[] = {{"llvm", "ptx"}, {"ptx", "ptx"}, {"cudnn", "cudnn"}};

fw_status fw_find_backends(fw_arena *scratch, const char *name, fw_backends *out) {
    bool is_auto = !name || !strcmp(name, "auto");
    FW_VEC(const fw_backend *) found = {0};
    for (size_t i = 0; i < FW_COUNT(backends); i++)
        if (backends[i] && (is_auto ? backends[i]->needs_target : !strcmp(backends[i]->name, name)))
            FW_PUSH(scratch, found, backends[i]);
    *out = (fw_backends){found.items, found.count};
    if (found.count) return FW_OK;
    return FW_FAIL(FW_INVALID, "unknown backend \"%s\"; the choices are auto, ptx, cudnn and reference",
                   name ? name : "auto");
}

const char *fw_backend_with_form(const char *form) {
    for (size_t i = 0; i < FW_COUNT(listings); i++)
        if (!strcmp(listings[i].form, form)) return listings[i].backend;
    return NULL;
}
