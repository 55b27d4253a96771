/* Named things that plug-ins add to the process. Entries are never removed, so reading takes no lock. */
#ifndef FW_BASE_REGISTRY_H
#define FW_BASE_REGISTRY_H

#include "base/status.h"

#include <stdatomic.h>
#include <stdbool.h>

enum { FW_MAX_REGISTERED = 256, FW_MAX_REGISTERED_NAME = 64 };

typedef struct {
    const char *kind; /* for messages: "pass" */
    bool (*is_built_in)(const char *name);
    atomic_size_t count;
    const char *names[FW_MAX_REGISTERED];
    const void *items[FW_MAX_REGISTERED];
} fw_registry;

/* Keeps a copy of the item's bytes. Adding the same item again does nothing. */
FW_MUST_USE fw_status fw_registry_add(fw_registry *registry, const char *name, const void *item, size_t size);
/* NULL past the last. */
const void *fw_registry_at(const fw_registry *registry, size_t position);

#endif
