/* Plans as objects: making them from bytes, and what they say of themselves. */
#include "runtime/loaded_plan.h"

#include "base/file.h"

#include <inttypes.h>
#include <string.h>

static const size_t largest_plan_file = (size_t)1 << 36;

/* False if the key is taken. */
static bool add_key(fw_plan *plan, fw_map *map, const void *key, size_t key_size, int position) {
    if (fw_map_find(map, key, key_size)) return false;
    *(int *)fw_map_insert(plan->arena, map, key, key_size, sizeof position) = position;
    return true;
}

/* The plan takes over `arena`, which holds `bytes`. */
static fw_status make_plan(fw_arena *arena, fw_bytes bytes, fw_plan **out) {
    fw_plan *plan = FW_NEW(arena, fw_plan, 1);
    plan->arena = arena;
    plan->bytes = bytes;
    atomic_init(&plan->owners, 1);
    FW_TRY(fw_plan_decode(plan));
    FW_EACH (tensor, plan->data.tensors) {
        int position = (int)(tensor - plan->data.tensors.items);
        if (!add_key(plan, &plan->names, tensor->name, strlen(tensor->name), position) ||
            !add_key(plan, &plan->uids, &tensor->uid, sizeof tensor->uid, position))
            return FW_FAIL(FW_INVALID, "the plan is not valid: the name or UID of %s is used twice", tensor->name);
    }
    fw_arena_detach(arena);
    *out = plan;
    return FW_OK;
}

static fw_status copy_plan(fw_arena *arena, const void *bytes, size_t size, fw_plan **out) {
    return make_plan(arena, (fw_bytes){FW_COPY(arena, char, bytes, size), size}, out);
}

fw_status fw_plan_from_bytes(const void *bytes, size_t size, fw_plan **out) {
    if (out) *out = NULL;
    if (!out || (!bytes && size)) return FW_FAIL(FW_INVALID, "fw_plan_from_bytes: an argument is NULL");
    FW_RETURN_GUARDED(scratch, copy_plan(fw_arena_new(scratch), bytes, size, out));
}

static fw_status read_plan(fw_arena *arena, const char *path, fw_plan **out) {
    fw_bytes bytes;
    FW_TRY(fw_read_file(arena, path, largest_plan_file, &bytes));
    return fw_status_within(make_plan(arena, bytes, out), (fw_location){0}, "%s", path);
}

fw_status fw_plan_read(const char *path, fw_plan **out) {
    if (!out) return FW_FAIL(FW_INVALID, "fw_plan_read: an argument is NULL");
    *out = NULL;
    FW_RETURN_GUARDED(scratch, read_plan(fw_arena_new(scratch), path, out));
}

fw_status fw_plan_write(const fw_plan *plan, const char *path) {
    if (!plan) return FW_FAIL(FW_INVALID, "fw_plan_write: the plan is NULL");
    return fw_write_file(path, plan->bytes);
}

const void *fw_plan_bytes(const fw_plan *plan, size_t *size) {
    if (size) *size = plan ? plan->bytes.size : 0;
    return plan ? plan->bytes.data : NULL;
}

fw_plan *fw_plan_share(const fw_plan *plan) {
    fw_plan *shared = (fw_plan *)plan;
    atomic_fetch_add(&shared->owners, 1);
    return shared;
}

void fw_plan_free(fw_plan *plan) {
    if (plan && atomic_fetch_sub(&plan->owners, 1) == 1) fw_arena_free(plan->arena);
}

const fw_plan_data *fw_plan_contents(const fw_plan *plan) { return &plan->data; }
const char *fw_plan_name(const fw_plan *plan) { return plan ? plan->data.name : NULL; }
const char *fw_plan_backend(const fw_plan *plan) { return plan ? plan->data.backend : NULL; }
bool fw_plan_is_repeatable(const fw_plan *plan) { return plan && plan->data.is_repeatable; }
size_t fw_plan_size_count(const fw_plan *plan) { return plan ? fw_size_variable_count(plan->data.sizes) : 0; }
size_t fw_plan_tensor_count(const fw_plan *plan) { return plan ? plan->data.tensors.count : 0; }

/* The variants of one target lie together. */
const char *fw_plan_target(const fw_plan *plan, size_t position) {
    const fw_target *latest = NULL;
    for (size_t i = 0; plan && i < plan->data.variants.count; i++) {
        const fw_target *target = plan->data.variants.items[i].target;
        if (target && target != latest && position-- == 0) return target->name;
        latest = target;
    }
    return NULL;
}

const char *fw_plan_note(const fw_plan *plan, size_t position) {
    return plan && position < plan->data.notes.count ? plan->data.notes.items[position] : NULL;
}

fw_status fw_plan_size(const fw_plan *plan, size_t position, fw_size_info *info) {
    if (!plan) return FW_FAIL(FW_INVALID, "fw_plan_size: the plan is NULL");
    if (position >= fw_plan_size_count(plan))
        return FW_FAIL(FW_INVALID, "%s has no size at position %zu", plan->data.name, position);
    const fw_size_variable *size = fw_size_variable_at(plan->data.sizes, position);
    fw_size_info ours = {sizeof ours, size->name, size->least, size->most, size->multiple_of};
    return fw_return_sized(info, &ours, sizeof ours, "fw_size_info");
}

static int64_t evaluate_or(const fw_plan *plan, fw_dim dim, const int64_t *values, int64_t unknown) {
    int64_t value = fw_size_evaluate(plan->data.sizes, dim, values);
    return value == FW_NO_SIZE ? unknown : value;
}

fw_status fw_plan_tensor(const fw_plan *plan, size_t position, fw_size_values sizes, fw_tensor_info *info) {
    if (!plan) return FW_FAIL(FW_INVALID, "fw_plan_tensor: the plan is NULL");
    if (position >= plan->data.tensors.count)
        return FW_FAIL(FW_INVALID, "%s has no tensor at position %zu", plan->data.name, position);
    int64_t values[FW_MAX_PLAN_SIZES];
    FW_TRY(fw_plan_take_sizes(plan, sizes, values));

    const fw_plan_tensor_data *tensors = plan->data.tensors.items, *tensor = &tensors[position];
    fw_tensor_info ours = {.name = tensor->name,
                           .uid = tensor->uid,
                           .type = tensor->type,
                           .role = tensor->role,
                           .rank = (size_t)tensor->rank,
                           .bytes = (size_t)evaluate_or(plan, tensor->bytes, values, 0),
                           .alignment = (size_t)tensor->alignment,
                           .overwrites = tensor->overwrites < 0 ? NULL : tensors[tensor->overwrites].name};
    for (int i = 0; i < tensor->rank; i++) {
        ours.dims[i] = evaluate_or(plan, tensor->dims[i], values, -1);
        ours.strides[i] = evaluate_or(plan, tensor->strides[i], values, -1);
    }
    return fw_return_sized(info, &ours, sizeof ours, "fw_tensor_info");
}

fw_status fw_plan_find_tensor(const fw_plan *plan, const char *name, int64_t uid, int *position) {
    const int *found =
        name ? fw_map_find(&plan->names, name, strlen(name)) : fw_map_find(&plan->uids, &uid, sizeof uid);
    if (!found && name) return FW_FAIL(FW_INVALID, "%s has no input or output named %s", plan->data.name, name);
    if (!found) return FW_FAIL(FW_INVALID, "%s has no input or output with UID %" PRId64, plan->data.name, uid);
    *position = *found;
    return FW_OK;
}
