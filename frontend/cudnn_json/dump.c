#include "frontend/cudnn_json/dump.h"

#include <string.h>

fw_dtype fw_type_field(fw_record *record, const char *key, fw_dtype otherwise) {
    fw_dtype type = (fw_dtype)fw_word_field(record, key, fw_type_spellings, (int)otherwise);
    const char *word = fw_text_field(record, key, NULL);
    if (word && !type) fw_complain(record, key, "Fusewright has no type for %s", word);
    return type;
}

static fw_dtype compute_type_of(fw_record *record, fw_dtype otherwise) {
    bool is_fast_float = !strcmp(fw_text_field(record, "compute_data_type", ""), "FAST_FLOAT_FOR_FP8");
    return is_fast_float ? FW_F32 : fw_type_field(record, "compute_data_type", otherwise);
}

static void read_context(fw_dump *dump) {
    fw_record *root = &dump->root;
    fw_record context = fw_open_record(root, "context", fw_field(root, "context"), "the context");
    const char *name = fw_text_field(&context, "name", "");
    fw_graph *graph = dump->reading.graph;
    fw_graph_fail(graph, fw_check_name(name, fw_place_of(&dump->reading.document, context.json, "name")));
    if (*name) graph->name = fw_copy_string(graph->arena, name);
    dump->io_type = fw_type_field(&context, "io_data_type", FW_NO_TYPE);
    dump->intermediate_type = fw_type_field(&context, "intermediate_data_type", FW_NO_TYPE);
    dump->compute_type = compute_type_of(&context, FW_F32);
}

fw_dumped_tensor *fw_tensor_on(const fw_dump *dump, fw_record *ports, const char *port) {
    const json_t *reference = fw_field(ports, port);
    if (!reference) return NULL;
    if (!json_is_string(reference) && !json_is_integer(reference)) {
        fw_complain(ports, port, "port %s holds neither a UID nor a name", port);
        return NULL;
    }
    const char *key = json_is_string(reference)
                          ? json_string_value(reference)
                          : fw_format(dump->reading.arena, "%" JSON_INTEGER_FORMAT, json_integer_value(reference));
    fw_dumped_tensor **entry = (fw_dumped_tensor **)fw_map_find(&dump->by_key, key, strlen(key));
    if (!entry) fw_complain(ports, port, "port %s refers to \"%s\", which is not among the tensors", port, key);
    return entry ? *entry : NULL;
}

/* The frontend keys tensors that have no UID by name, and silently merges those that share one. */
#define MERGED_TENSORS "; tensors without UIDs need names of their own, and so do the nodes that they are named after"

static void link_ports(fw_dumped_node *node, fw_record ports, bool writes) {
    ports.asked = (fw_map){0};
    for (void *member = json_object_iter(ports.json); member; member = json_object_iter_next(ports.json, member)) {
        const char *port = json_object_iter_key(member);
        fw_dumped_tensor *tensor = fw_tensor_on(node->dump, &ports, port);
        if (!tensor) continue;
        const char *label = tensor->keys.label;
        const char *hint = tensor->has_uid ? "" : MERGED_TENSORS;
        if (writes && tensor->writer)
            fw_complain(&ports, port, "%s is written a second time%s", label, hint);
        else if (writes && tensor->readers)
            fw_complain(&ports, port, "%s is written after it is read%s", label, hint);
        else if (!tensor->has_uid && !*tensor->name && tensor->readers)
            fw_complain(&ports, port, "the unnamed tensor is read twice, so it may stand for two%s", hint);
        if (writes) tensor->writer = node;
        tensor->readers += !writes;
        if (!tensor->offsets) continue;
        if (tensor->offsets->writer == node) fw_complain(&ports, port, "it writes the ragged offsets of %s", label);
        tensor->offsets->readers++;
    }
}

static void read_node(fw_dump *dump, json_t *json, size_t position) {
    fw_arena *arena = dump->reading.arena;
    fw_dumped_node *node = FW_NEW(arena, fw_dumped_node, 1);
    *node = (fw_dumped_node){.dump = dump, .graph = dump->reading.graph};
    fw_record *keys = &node->keys;
    *keys = fw_open_record(&dump->root, "nodes", json, fw_format(arena, "node %zu", position));
    const char *name = fw_text_field(keys, "name", "");
    if (*name) keys->label = fw_format(arena, "node \"%s\"", name);
    node->tag = fw_text_field(keys, fw_required(keys, "tag"), "");
    keys->label = fw_format(arena, "%s (%s)", keys->label, node->tag);
    node->compute = compute_type_of(keys, dump->compute_type);
    node->inputs = fw_open_record(keys, "inputs", fw_field(keys, "inputs"), keys->label);
    node->outputs = fw_open_record(keys, "outputs", fw_field(keys, fw_required(keys, "outputs")), keys->label);
    link_ports(node, node->inputs, false);
    link_ports(node, node->outputs, true);
    FW_PUSH(arena, dump->nodes, node);
}

/* The frontend lists only the tensors that it finds on ports, so one that is on none has lost its place to another. */
static void check_uses(const fw_dumped_tensor *tensor) {
    if (!tensor->writer && !tensor->readers)
        fw_complain(&tensor->keys, NULL,
                    "no node uses it, so the dump has lost a node or a port; the frontend writes a block mask over the "
                    "port Q, for one");
    if (!tensor->writer && tensor->is_virtual) fw_complain(&tensor->keys, NULL, "it is virtual, but no node writes it");
    if (!tensor->writer && !tensor->type.dtype)
        fw_complain(&tensor->keys, "data_type", "it has no data_type, and the context has no io_data_type");
    if (!tensor->writer && !tensor->is_by_value && (!tensor->type.rank || !tensor->stride_count))
        fw_complain(&tensor->keys, tensor->type.rank ? "stride" : "dim", "an input needs its dim and stride");
    if (tensor->writer && tensor->is_by_value) fw_complain(&tensor->keys, NULL, "it is by value, but a node writes it");
}

void fw_read_dump(fw_dump *dump) {
    static const fw_spelling versions[] = {{"1.0", 1}, {"2.0", 2}, {NULL}};
    fw_record *root = &dump->root;
    *root = (fw_record){&dump->reading, dump->reading.document.root, "the graph"};
    if (!fw_field(root, "context"))
        fw_complain(root, NULL, "\"context\" is missing, so this JSON is not a graph of cudnn-frontend's");
    int version = fw_word_field(root, "json_version", versions, 1);
    read_context(dump);
    fw_read_tensors(dump, version == 2);

    const json_t *nodes = fw_field(root, "nodes");
    if (!json_array_size(nodes)) fw_complain(root, "nodes", "\"nodes\" must be a list of at least one node");
    for (size_t i = 0; i < json_array_size(nodes) && !fw_has_failed(root); i++)
        read_node(dump, json_array_get(nodes, i), i);
    FW_EACH (tensor, dump->tensors) check_uses(*tensor);
}
