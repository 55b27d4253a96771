#include "base/registry.h"

#include "base/heap.h"

#include <pthread.h>
#include <string.h>

static bool is_plain_name(const char *name) {
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");
    return *name >= 'a' && !name[length] && length <= FW_MAX_REGISTERED_NAME;
}

static fw_status append(fw_registry *registry, const char *name, const void *item, size_t size) {
    size_t count = registry->count;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(registry->names[i], name) != 0) continue;
        if (!memcmp(registry->items[i], item, size)) return FW_OK;
        return FW_FAIL(FW_INVALID, "another %s is already named %s", registry->kind, name);
    }
    if (count == FW_MAX_REGISTERED)
        return FW_FAIL(FW_INVALID, "no %s can be added after the first %d", registry->kind, FW_MAX_REGISTERED);
    void *copy = fw_heap_allocate(size);
    if (!copy) return fw_out_of_memory();
    registry->names[count] = name;
    registry->items[count] = memcpy(copy, item, size);
    registry->count = count + 1;
    return FW_OK;
}

fw_status fw_registry_add(fw_registry *registry, const char *name, const void *item, size_t size) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!name || !is_plain_name(name))
        return FW_FAIL(FW_INVALID, "the name of a %s is a small letter, then up to %d more, or digits, - and _",
                       registry->kind, FW_MAX_REGISTERED_NAME - 1);
    if (registry->is_built_in(name))
        return FW_FAIL(FW_INVALID, "%s is the name of a built-in %s", name, registry->kind);
    pthread_mutex_lock(&lock);
    fw_status status = append(registry, name, item, size);
    pthread_mutex_unlock(&lock);
    return status;
}

const void *fw_registry_at(const fw_registry *registry, size_t position) {
    return position < registry->count ? registry->items[position] : NULL;
}
