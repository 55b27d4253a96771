/* A draft as text: schema 1.0, with every key that cudnn-frontend 1.23 writes. */
#include "base/map.h"
#include "frontend/cudnn_json/export_draft.h"
#include "frontend/cudnn_json/spelling.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#define SCHEMA_VERSION "1.0"
#define BACKEND_VERSION "9.19.0"

enum { FRONTEND_VERSION = 12300, WHOLE_DEVICE = -1 };

static bool is_needed(const fw_draft_node *node) {
    FW_EACH (port, node->outputs)
        if (port->tensor->is_needed) return true;
    return false;
}

static void need(fw_draft_tensor *tensor) {
    tensor->is_needed = true;
    if (tensor->ragged_offsets) tensor->ragged_offsets->is_needed = true;
}

static void mark_needed(fw_draft *draft) {
    for (size_t i = draft->nodes.count; i-- > 0;) {
        const fw_draft_node *node = draft->nodes.items[i];
        if (!is_needed(node)) continue;
        assert(!node->refusal);
        FW_EACH (port, node->inputs) need(port->tensor);
        FW_EACH (port, node->outputs) need(port->tensor);
    }
}

/* Names and UIDs. The frontend's reader takes two tensors of one name for the same, whatever their UIDs. */

static bool claim(fw_arena *arena, fw_map *taken, const void *key, size_t size) {
    bool *is_taken = fw_map_insert(arena, taken, key, size, sizeof(bool));
    bool was_free = !*is_taken;
    *is_taken = true;
    return was_free;
}

static bool is_bound_by_caller(const fw_draft_tensor *tensor) {
    return tensor->role == FW_DRAFT_BUFFER || tensor->role == FW_DRAFT_SCALAR;
}

static void identify_tensors(fw_draft *draft) {
    fw_arena *arena = draft->arena;
    fw_map names = {0};
    fw_map uids = {0};
    FW_EACH (entry, draft->tensors) {
        if (!is_bound_by_caller(*entry)) continue;
        claim(arena, &names, (*entry)->name, strlen((*entry)->name));
        claim(arena, &uids, &(*entry)->uid, sizeof(int64_t));
    }
    int64_t uid = 1;
    FW_EACH (entry, draft->tensors) {
        fw_draft_tensor *tensor = *entry;
        if (!tensor->is_needed || is_bound_by_caller(tensor)) continue;
        while (!claim(arena, &uids, &uid, sizeof uid)) uid++;
        tensor->uid = uid;
        if (!tensor->name || !fw_json_accepts(tensor->name))
            tensor->name = fw_format(arena, "%s_%" PRId64, tensor->producer ? "virtual" : "literal", uid);
        while (!claim(arena, &names, tensor->name, strlen(tensor->name)))
            tensor->name = fw_format(arena, "%s_%" PRId64, tensor->name, uid);
    }
}

/* Text */

static void put_literal(fw_arena *arena, json_t *entry, const fw_draft_tensor *tensor) {
    static const int variants[FW_DTYPE_COUNT] = {[FW_I64] = 0, [FW_I32] = 1, [FW_F16] = 2,
                                                 [FW_F32] = 3, [FW_F64] = 4, [FW_BF16] = 5};
    fw_dtype type = tensor->type.dtype;
    json_t *literal = fw_json_put_object(entry, "pass_by_value");
    fw_json_put_integer(literal, "index", variants[type]);
    if (type == FW_F64)
        fw_json_put_real(literal, "value", tensor->value.real);
    else if (fw_is_float(type))
        fw_json_put_text(literal, "value", fw_spell_float(arena, (float)tensor->value.real));
    else
        fw_json_put_integer(literal, "value", tensor->value.integer);
}

static void put_layout(json_t *entry, const fw_draft_tensor *tensor) {
    fw_draft_put_list(entry, "dim", tensor->type.dims, tensor->type.rank);
    fw_draft_put_list(entry, "stride", tensor->strides, tensor->type.rank);
}

static void put_tensor(fw_arena *arena, json_t *table, const fw_draft_tensor *tensor) {
    const char *key = fw_format(arena, "%" PRId64, tensor->uid);
    if (json_object_get(table, key)) return;
    json_t *entry = fw_json_put_object(table, key);
    fw_json_put_text(entry, "name", tensor->name);
    fw_json_put_integer(entry, "uid", tensor->uid);
    fw_json_put_flag(entry, "uid_assigned", true);
    fw_json_put_text(entry, "data_type", fw_spell(fw_type_spellings, tensor->type.dtype));
    put_layout(entry, tensor);
    fw_json_put_text(entry, "reordering_type", "NONE");
    fw_json_put_flag(entry, "is_virtual", tensor->role == FW_DRAFT_VIRTUAL);
    fw_json_put_flag(entry, "is_pass_by_value", fw_draft_is_by_value(tensor));
    fw_draft_put_null(entry, "pass_by_value");
    if (tensor->role == FW_DRAFT_LITERAL) put_literal(arena, entry, tensor);
    if (!tensor->ragged_offsets) return;
    fw_json_put_text(entry, "ragged_offset_name", tensor->ragged_offsets->name);
    fw_json_put_integer(entry, "ragged_offset_uid", tensor->ragged_offsets->uid);
    put_tensor(arena, table, tensor->ragged_offsets); /* 1.23 leaves it out, and so loses its type */
}

static void put_ports(fw_arena *arena, json_t *entry, json_t *table, fw_draft_ports ports) {
    FW_EACH (port, ports) {
        fw_json_put_integer(entry, port->name, port->tensor->uid);
        put_tensor(arena, table, port->tensor);
    }
}

static void put_node(fw_arena *arena, json_t *nodes, json_t *table, const fw_draft_node *node) {
    const char *name = fw_format(arena, "%zu", json_array_size(nodes));
    json_t *entry = fw_json_put_object(nodes, NULL);
    if (json_object_update(entry, node->keys)) fw_unwind_out_of_memory();
    fw_json_put_text(entry, "tag", node->tag);
    fw_json_put_text(entry, "name", name);
    if (node->states_layout) put_layout(entry, node->outputs.items[0].tensor);
    put_ports(arena, fw_json_put_object(entry, "inputs"), table, node->inputs);
    put_ports(arena, fw_json_put_object(entry, "outputs"), table, node->outputs);
}

/* Every tensor states its type, so these defaults reach only what the frontend adds when it expands a node. */
static void put_context(json_t *file, const char *name) {
    json_t *context = fw_json_put_object(file, "context");
    fw_json_put_text(context, "name", name);
    fw_draft_put_null(context, "io_data_type");
    fw_json_put_text(context, "intermediate_data_type", "FLOAT");
    fw_json_put_text(context, "compute_data_type", "FLOAT");
    fw_json_put_integer(context, "sm_count", WHOLE_DEVICE);
    fw_json_put_flag(context, "is_dynamic_shape_enabled", false);
    fw_json_put_flag(context, "is_override_shape_enabled", false);
}

const char *fw_draft_print(fw_draft *draft, const char *name) {
    fw_arena *arena = draft->arena;
    mark_needed(draft);
    identify_tensors(draft);
    json_t *file = fw_json_new(arena);
    put_context(file, name);
    fw_json_put_text(file, "json_version", SCHEMA_VERSION);
    fw_json_put_text(file, "cudnn_backend_version", BACKEND_VERSION);
    fw_json_put_integer(file, "cudnn_frontend_version", FRONTEND_VERSION);
    json_t *nodes = fw_json_put_array(file, "nodes");
    json_t *table = fw_json_put_object(file, "tensors");
    FW_EACH (node, draft->nodes)
        if (is_needed(*node)) put_node(arena, nodes, table, *node);
    return fw_format(arena, "%s\n", fw_json_print(arena, file, JSON_INDENT(2) | JSON_SORT_KEYS));
}
