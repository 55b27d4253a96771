/* A dump's table of tensors. */
#include "frontend/cudnn_json/dump.h"

#include <inttypes.h>
#include <string.h>

static fw_dumped_tensor **entry_for(fw_dump *dump, const char *key) {
    return (fw_dumped_tensor **)fw_map_insert(dump->reading.arena, &dump->by_key, key, strlen(key), sizeof(void *));
}

static const char *uid_key(fw_dump *dump, int64_t uid) { return fw_format(dump->reading.arena, "%" PRId64, uid); }

void fw_read_shape(fw_record *keys, fw_dumped_tensor *tensor) {
    fw_dims dims = fw_list_field(keys, "dim", 1, FW_MOST_EXTENT);
    fw_dims strides = fw_list_field(keys, "stride", 0, FW_MOST_EXTENT);
    tensor->type.rank = (int)dims.count;
    tensor->stride_count = (int)strides.count;
    for (size_t axis = 0; axis < dims.count; axis++) tensor->type.dims[axis] = dims.items[axis];
    for (size_t axis = 0; axis < strides.count; axis++) tensor->strides[axis] = strides.items[axis];
    if (dims.count && strides.count && dims.count != strides.count)
        fw_complain(keys, "stride", "it has %zu dims but %zu strides", dims.count, strides.count);

    fw_dim count = fw_size_product(keys->reading->graph->sizes, dims.items, dims.count);
    if (count == FW_NO_SIZE || count > FW_MOST_EXTENT) fw_complain(keys, "dim", "it has too many elements");
    if (tensor->is_by_value && count != 1) fw_complain(keys, "dim", "it is by value, so it must have one element");
}

/* `key` is NULL in schema 2.0, whose table is a list. */
static void read_tensor(fw_dump *dump, const fw_record *table, const char *key, json_t *json) {
    static const fw_spelling reorderings[] = {{"NONE", FW_NOT_REORDERED},
                                              {"F8_128x4", FW_IN_SCALE_TILES},
                                              {"INT8x32", FW_OTHERWISE_REORDERED},
                                              {"F16x16", FW_OTHERWISE_REORDERED},
                                              {NULL}};
    fw_arena *arena = dump->reading.arena;
    fw_dumped_tensor *tensor = FW_NEW(arena, fw_dumped_tensor, 1);
    fw_record *keys = &tensor->keys;
    *keys = fw_open_record(table, key ? key : "tensors", json,
                           key ? fw_format(arena, "tensor \"%s\"", key)
                               : fw_format(arena, "entry %zu of the tensors", dump->tensors.count));
    tensor->name = fw_text_field(keys, "name", "");
    if (*tensor->name) keys->label = fw_format(arena, "tensor \"%s\"", tensor->name);
    tensor->has_uid = fw_flag_field(keys, "uid_assigned") || !key;
    tensor->uid = fw_integer_field(keys, tensor->has_uid ? fw_required(keys, "uid") : "uid", INT64_MIN, INT64_MAX, 0);
    if (!*tensor->name && tensor->has_uid) keys->label = fw_format(arena, "tensor %" PRId64, tensor->uid);

    tensor->is_virtual = fw_flag_field(keys, fw_required(keys, "is_virtual"));
    tensor->is_by_value = fw_flag_field(keys, "is_pass_by_value");
    if (fw_field(keys, "pass_by_value") && !tensor->is_by_value)
        fw_complain(keys, "pass_by_value", "it has a value, but is_pass_by_value is false");
    tensor->type.dtype = fw_type_field(keys, "data_type", tensor->is_virtual ? dump->intermediate_type : dump->io_type);
    fw_read_shape(keys, tensor);
    tensor->alignment = (size_t)fw_integer_field(keys, "alignment", 1, FW_MOST_COUNT, FW_DEFAULT_ALIGNMENT);
    tensor->reordering = (fw_reordering)fw_word_field(keys, "reordering_type", reorderings, FW_NOT_REORDERED);

    const char *own_key = uid_key(dump, tensor->uid);
    if (key && strcmp(key, tensor->name) != 0 && (!tensor->has_uid || strcmp(key, own_key) != 0))
        fw_complain(keys, NULL, "its key \"%s\" is neither its name nor its UID", key);
    fw_dumped_tensor **entry = entry_for(dump, key ? key : own_key);
    if (*entry) fw_complain(keys, "uid", "%s has the same UID", (*entry)->keys.label);
    *entry = tensor;
    FW_PUSH(arena, dump->tensors, tensor);
}

/* Schema 1.0 leaves the offsets out of the table, and does not say whether they have 32 bits or 64. */
static fw_dumped_tensor *assume_offsets(fw_dump *dump, const fw_dumped_tensor *ragged, int64_t uid, const char *name) {
    fw_arena *arena = dump->reading.arena;
    fw_dim count = fw_size_product(dump->reading.graph->sizes, ragged->type.dims, (size_t)ragged->type.rank);
    fw_dumped_tensor *offsets = FW_NEW(arena, fw_dumped_tensor, 1);
    *offsets = (fw_dumped_tensor){
        .keys = {&dump->reading, ragged->keys.json, fw_format(arena, "the offsets of %s", ragged->keys.label)},
        .name = name,
        .uid = uid,
        .has_uid = uid != 0,
        .type = {count > INT32_MAX ? FW_I64 : FW_I32, 4, {ragged->type.dims[0] + 1, 1, 1, 1}},
        .stride_count = 4,
        .strides = {1, 1, 1, 1},
        .alignment = FW_DEFAULT_ALIGNMENT,
    };
    FW_PUSH(arena, dump->tensors, offsets);
    return offsets;
}

/* In schema 1.0 a UID of 0 usually means that the offsets have none. */
static bool is_name_of_uid_zero(fw_dump *dump, const char *name) {
    fw_dumped_tensor **entry = (fw_dumped_tensor **)fw_map_find(&dump->by_key, "0", 1);
    return entry && *entry && !strcmp((*entry)->name, name);
}

static void link_offsets(fw_dump *dump, fw_dumped_tensor *tensor, bool is_keyed_by_uid) {
    fw_record *keys = &tensor->keys;
    tensor->offset_unit = fw_integer_field(keys, "ragged_offset_multiplier", 1, FW_MOST_COUNT, 1);
    const char *name = fw_text_field(keys, "ragged_offset_name", NULL);
    if (!fw_field(keys, "ragged_offset_uid") && !name) return;
    int64_t uid = fw_integer_field(keys, fw_required(keys, "ragged_offset_uid"), INT64_MIN, INT64_MAX, 0);
    if (!uid && (!name || !*name)) name = fw_format(dump->reading.arena, "%s_offsets", tensor->name);
    bool has_uid = uid || is_keyed_by_uid || is_name_of_uid_zero(dump, name);
    fw_dumped_tensor **entry = entry_for(dump, has_uid ? uid_key(dump, uid) : name);
    if (!*entry && is_keyed_by_uid)
        fw_complain(keys, "ragged_offset_uid", "its ragged offsets, UID %" PRId64 ", are not among the tensors", uid);
    if (!tensor->type.rank) fw_complain(keys, "dim", "a ragged tensor needs its dim and stride");
    if (!*entry) *entry = assume_offsets(dump, tensor, uid, name ? name : "");
    tensor->offsets = *entry;
}

void fw_read_tensors(fw_dump *dump, bool is_keyed_by_uid) {
    fw_record *root = &dump->root;
    json_t *json = fw_field(root, "tensors");
    if (is_keyed_by_uid) {
        if (json && !json_is_array(json)) fw_complain(root, "tensors", "in schema 2.0, \"tensors\" must be a list");
        for (size_t i = 0; i < json_array_size(json); i++) read_tensor(dump, root, NULL, json_array_get(json, i));
    } else {
        fw_record table = fw_open_record(root, "tensors", json, "the tensors");
        for (void *member = json_object_iter(json); member; member = json_object_iter_next(json, member))
            read_tensor(dump, &table, json_object_iter_key(member), json_object_iter_value(member));
    }
    for (size_t i = 0, listed = dump->tensors.count; i < listed && !fw_has_failed(root); i++) {
        fw_dumped_tensor *tensor = dump->tensors.items[i];
        link_offsets(dump, tensor, is_keyed_by_uid);
        fw_expect_no_other_fields(&tensor->keys, "key");
    }
}

static size_t *holders_of(fw_dump *dump, fw_map *names, const char *name) {
    return fw_map_insert(dump->reading.arena, names, name, strlen(name), sizeof(size_t));
}

static bool is_bound(fw_dumped_tensor *tensor) {
    return !tensor->is_virtual && !(tensor->is_by_value && fw_field(&tensor->keys, "pass_by_value"));
}

void fw_name_tensors(fw_dump *dump) {
    fw_map names = {0};
    FW_EACH (tensor, dump->tensors) *holders_of(dump, &names, (*tensor)->name) += is_bound(*tensor);
    FW_EACH (entry, dump->tensors) {
        fw_dumped_tensor *tensor = *entry;
        bool needs_uid = !*tensor->name || *holders_of(dump, &names, tensor->name) > 1;
        if (!is_bound(tensor) || !needs_uid) continue;
        const char *stem = *tensor->name ? tensor->name : "tensor";
        tensor->name = tensor->has_uid ? fw_format(dump->reading.arena, "%s_%" PRId64, stem, tensor->uid) : stem;
    }
}
