/* The backends that Fusewright has. */
#ifndef FW_LOWER_REGISTRY_H
#define FW_LOWER_REGISTRY_H

#include "lower/backend.h"

typedef struct {
    const fw_backend *const *items;
    size_t count;
} fw_backends;

/* The backends that `name` stands for: that one, or for "auto" and NULL the GPU backends, best first. */
FW_MUST_USE fw_status fw_find_backends(fw_arena *scratch, const char *name, fw_backends *out);
/* The name of the backend that has a listing of this form, or NULL. */
const char *fw_backend_with_form(const char *form);

#endif
