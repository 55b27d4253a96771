#include "frontend/cudnn_json/import.h"

#include "base/suggest.h"
#include "frontend/cudnn_json/tags.h"
#include "ir/text/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *tag;
    void (*import)(fw_dumped_node *node);
    fw_op op;
    fw_axis_order (*order)(int rank);
    const char *model_port;
} tag_info;

static const tag_info tags[] = {
#define ROW_MAJOR fw_row_major_order
#define COLUMN_MAJOR fw_column_major_order
#define CHANNELS_LAST fw_channels_last_order
#define LIKE(port) NULL, port
#define FW_TAG(tag, function, ...) {tag, fw_import_##function, __VA_ARGS__},
#include "frontend/cudnn_json/tags.def"
};

static const tag_info *find_tag(const fw_dumped_node *node) {
    fw_suggestion near = {.written = node->tag};
    for (size_t i = 0; i < FW_COUNT(tags); i++) {
        if (!strcmp(tags[i].tag, node->tag)) return &tags[i];
        fw_suggestion_consider(&near, tags[i].tag);
    }
    fw_complain(&node->keys, "tag", "unknown tag \"%s\"%s", node->tag,
                fw_suggestion_text(node->dump->reading.arena, &near));
    return NULL;
}

/* The layout of virtual tensors is the compiler's, but they too get strides here, for later nodes to infer from. */
static void lay_out_outputs(fw_dumped_node *node, const tag_info *info) {
    json_t *ports = node->outputs.json;
    for (void *member = json_object_iter(ports); member; member = json_object_iter_next(ports, member)) {
        const char *port = json_object_iter_key(member);
        fw_dumped_tensor *tensor = fw_output_on(node, port);
        if (!tensor) continue;
        if (!tensor->value.id && (!tensor->is_virtual || tensor->readers))
            fw_complain(&node->outputs, port, "with these inputs and keys there is no output %s", port);
        if (!tensor->value.id) continue;
        if (info->order)
            fw_lay_out(tensor, info->order(tensor->type.rank));
        else
            fw_lay_out_like(tensor, fw_input_on(node, info->model_port));
        if (!tensor->is_virtual) fw_place_in_memory(node->graph, tensor, tensor->value);
    }
}

static void import_node(fw_dumped_node *node) {
    const tag_info *info = find_tag(node);
    if (!info) return;
    node->op = info->op;
    node->first_id = fw_tensor_id_limit(node->graph);
    fw_build_for(&node->keys);
    info->import(node);
    fw_expect_no_other_fields(&node->keys, "key");
    fw_expect_no_other_fields(&node->inputs, "input");
    fw_expect_no_other_fields(&node->outputs, "output");
    if (!fw_has_failed(&node->keys)) lay_out_outputs(node, info);
    fw_label_build_error(&node->keys);
}

static int compare_bindings(const void *first, const void *second) {
    const fw_dumped_tensor *a = *(const fw_dumped_tensor *const *)first;
    const fw_dumped_tensor *b = *(const fw_dumped_tensor *const *)second;
    if (a->has_uid != b->has_uid) return b->has_uid - a->has_uid;
    return a->has_uid && a->uid != b->uid ? (a->uid > b->uid) - (a->uid < b->uid) : strcmp(a->name, b->name);
}

/* By UID and then by name, so that neither the schema nor the order of keys shows in the graph. */
static void order_bindings(fw_dump *dump) {
    fw_graph *graph = dump->reading.graph;
    qsort((void *)dump->tensors.items, dump->tensors.count, sizeof(void *), compare_bindings);
    /* Even an input that no result depends on is bound, as the frontend has it. */
    FW_EACH (tensor, dump->tensors)
        if (!(*tensor)->writer) fw_buffer_of(FW_LAST(dump->nodes), *tensor);
    graph->inputs.count = graph->outputs.count = 0;
    FW_EACH (entry, dump->tensors) {
        fw_dumped_tensor *tensor = *entry;
        fw_tensor value = tensor->value;
        if (tensor->is_virtual || !value.id || fw_tensor_is_literal(graph, value, NULL)) continue;
        if (tensor->writer)
            FW_PUSH(graph->arena, graph->outputs, value);
        else
            FW_PUSH(graph->arena, graph->inputs, value);
    }
}

static void free_graph(void *owner) { fw_graph_free(*(fw_graph **)owner); }

fw_status fw_import_cudnn_dump(fw_arena *scratch, fw_bytes source, const char *name, const char *choice,
                               fw_graph **out) {
    if (source.size > FW_MAX_TEXT_BYTES)
        return FW_FAIL_AT(FW_INVALID, (fw_location){name}, "it is larger than the limit of %d bytes",
                          FW_MAX_TEXT_BYTES);
    fw_dump *dump = FW_NEW(scratch, fw_dump, 1);
    fw_reading *reading = &dump->reading;
    reading->arena = scratch;
    FW_TRY(fw_find_document(scratch, source, name, choice, &reading->document));
    fw_arena_defer(scratch, free_graph, (void *)&reading->graph);
    FW_TRY(fw_graph_new(NULL, &reading->graph));
    fw_graph *graph = reading->graph;

    fw_read_dump(dump);
    FW_TRY(fw_graph_status(graph));
    fw_build_for(&dump->root);
    graph->location = graph->next_location;
    fw_undo_build(dump);
    fw_name_tensors(dump);
    FW_EACH (node, dump->nodes) {
        import_node(*node);
        FW_TRY(fw_graph_status(graph));
    }
    order_bindings(dump);
    FW_TRY(fw_graph_check(graph));
    *out = graph;
    reading->graph = NULL;
    return FW_OK;
}
