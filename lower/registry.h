/* The backends and cost models that options can name. */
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
bool fw_is_plug_in(const fw_backend *backend);

/* Whether its plans are kept in the disk cache. Others are quick to make, or depend on code that the key cannot see. */
bool fw_has_cached_plans(const fw_backend *backend);
/* Appends whatever outside the library decides those plans. */
void fw_describe_tools(fw_text *text);

/* NULL for the backend's own estimates. */
FW_MUST_USE fw_status fw_find_cost_model(fw_arena *scratch, const char *name, const fw_cost_model **out);
bool fw_has_registered_cost_models(void);

#endif
