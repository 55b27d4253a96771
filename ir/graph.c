/* Graphs' storage: making tensors, and keeping uses and the order of nodes. */
#include "ir/graph.h"

#include "base/map.h"
#include "ir/mutate.h"

#include <assert.h>
#include <string.h>

static void free_error(void *graph) { fw_status_free(((fw_graph *)graph)->error); }

static fw_graph *make_graph(fw_arena *arena, fw_sizes *sizes, const char *name) {
    fw_graph *graph = FW_NEW(arena, fw_graph, 1);
    *graph = (fw_graph){.arena = arena, .sizes = sizes, .name = fw_copy_string(arena, name), .root = graph};
    FW_PUSH(arena, graph->tensors, NULL);
    FW_PUSH(arena, graph->nodes, NULL);
    return graph;
}

fw_graph *fw_graph_create(fw_arena *arena, fw_sizes *sizes, const char *name) {
    fw_graph *graph = make_graph(arena, sizes, name);
    fw_arena_defer(arena, free_error, graph);
    return graph;
}

fw_status fw_open_region(fw_graph *graph, fw_node_data *node, size_t position, fw_graph **out) {
    if (graph->depth == FW_MAX_REGION_DEPTH)
        return FW_FAIL_AT(FW_INVALID, node->location, "regions nest more than %d deep", FW_MAX_REGION_DEPTH);
    fw_attr *attr = &node->attrs.items[position];
    fw_graph *region = make_graph(graph->arena, graph->sizes, attr->name);
    region->root = graph->root;
    region->outer = graph;
    region->owner = node->self;
    region->depth = graph->depth + 1;
    region->location = region->next_location = node->location;
    attr->kind = FW_ATTR_REGION;
    *out = attr->as.region = region;
    return FW_OK;
}

fw_status fw_check_name(const char *name, fw_location where) {
    if (!name || strnlen(name, FW_MAX_NAME_BYTES + 1) <= FW_MAX_NAME_BYTES) return FW_OK;
    int shown = 40;
    while (shown && (name[shown] & 0xC0) == 0x80) shown--;
    return FW_FAIL_AT(FW_INVALID, where, "the name %.*s... is longer than the limit of %d bytes", shown, name,
                      FW_MAX_NAME_BYTES);
}

static fw_status new_graph(fw_arena *scratch, const char *name, fw_graph **out) {
    FW_TRY(fw_check_name(name, (fw_location){0}));
    fw_arena *arena = fw_arena_new(scratch);
    *out = fw_graph_create(arena, fw_sizes_new(arena), name && *name ? name : "main");
    fw_arena_detach(arena);
    return FW_OK;
}

fw_status fw_graph_new(const char *name, fw_graph **out) {
    if (!out) return FW_FAIL(FW_INVALID, "fw_graph_new: `out` is NULL");
    *out = NULL;
    FW_RETURN_GUARDED(scratch, new_graph(scratch, name, out));
}

void fw_graph_free(fw_graph *graph) {
    if (graph && !graph->outer) fw_arena_free(graph->arena);
}

void fw_graph_fail(fw_graph *graph, fw_status status) {
    if (graph->root->error)
        fw_status_free(status);
    else
        graph->root->error = status;
}

fw_status fw_graph_status(const fw_graph *graph) {
    return graph ? fw_status_copy(graph->root->error) : FW_FAIL(FW_INVALID, "the graph is NULL");
}

fw_node_data *fw_find_node(const fw_graph *graph, fw_node node) {
    fw_node_data *data = graph && node.id < graph->nodes.count ? fw_node_at(graph, node) : NULL;
    return data && data->op ? data : NULL;
}

fw_tensor_data *fw_find_tensor(const fw_graph *graph, fw_tensor tensor) {
    fw_tensor_data *data = graph && tensor.id < graph->tensors.count ? fw_tensor_at(graph, tensor) : NULL;
    return data && (!data->producer.id || fw_find_node(graph, data->producer)) ? data : NULL;
}

fw_status fw_expect_tensor(const fw_graph *graph, fw_tensor tensor, const char *function) {
    if (fw_find_tensor(graph, tensor)) return FW_OK;
    return FW_BUILD_FAIL(graph, "%s: handle %u is no tensor of this graph", function, tensor.id);
}

fw_location fw_own_location(fw_graph *graph, fw_location location) {
    const char *known = graph->next_location.file;
    bool is_known = location.file && known && !strcmp(location.file, known);
    location.file = is_known ? known : fw_copy_string(graph->arena, location.file);
    return location;
}

fw_tensor_data *fw_make_tensor(fw_graph *graph, fw_tensor_kind kind, const fw_type *type) {
    if (graph->root->usage.tensors++ >= FW_MAX_TENSORS)
        fw_graph_fail(graph,
                      FW_BUILD_FAIL(graph, "there are more than the limit of %d tensors and literals", FW_MAX_TENSORS));
    fw_tensor_data *tensor = FW_NEW(graph->arena, fw_tensor_data, 1);
    tensor->self.id = (uint32_t)graph->tensors.count;
    tensor->kind = kind;
    tensor->location = graph->next_location;
    tensor->type.dtype = type->dtype;
    tensor->type.rank = type->rank;
    memcpy(tensor->type.dims, type->dims, (size_t)type->rank * sizeof(fw_dim));
    tensor->alignment = FW_DEFAULT_ALIGNMENT;
    tensor->outer_position = -1;
    fw_row_major_strides(graph->sizes, type, tensor->strides);
    FW_PUSH(graph->arena, graph->tensors, tensor);
    return tensor;
}

fw_tensor_data *fw_make_input(fw_graph *graph, fw_tensor_kind kind, const fw_type *type, const char *name) {
    fw_tensor_data *tensor = fw_make_tensor(graph, kind, type);
    tensor->name = fw_copy_string(graph->arena, name);
    FW_PUSH(graph->arena, graph->inputs, tensor->self);
    return tensor;
}

fw_tensor_data *fw_bind_region_input(fw_graph *region, size_t position) {
    const fw_node_data *owner = fw_node_at(region->outer, region->owner);
    const fw_tensor_data *outer = fw_tensor_at(region->outer, owner->inputs.items[position]);
    fw_tensor_data *input = fw_make_input(region, FW_TENSOR_INPUT, &outer->type, outer->name);
    input->outer_position = (int)position;
    return input;
}

fw_tensor fw_make_literal(fw_graph *graph, fw_dtype type, fw_scalar value) {
    fw_tensor_data *tensor = fw_make_tensor(graph, FW_TENSOR_LITERAL, &(fw_type){type});
    tensor->literal = value;
    return tensor->self;
}

void fw_drop_output(fw_graph *graph, size_t position) {
    fw_tensor_data *output = fw_tensor_at(graph, graph->outputs.items[position]);
    output->is_output = output->has_uid = false;
    output->overwrites = FW_NO_TENSOR;
    output->alignment = FW_DEFAULT_ALIGNMENT;
    fw_row_major_strides(graph->sizes, &output->type, output->strides);
    graph->outputs.count--;
    for (size_t i = position; i < graph->outputs.count; i++) graph->outputs.items[i] = graph->outputs.items[i + 1];
}

void fw_append_output(fw_graph *graph, fw_tensor tensor) {
    FW_PUSH(graph->arena, graph->outputs, tensor);
    fw_tensor_at(graph, tensor)->is_output = true;
}

void fw_copy_interface(fw_tensor_data *to, const fw_tensor_data *from) {
    memcpy(to->strides, from->strides, sizeof to->strides);
    to->alignment = from->alignment;
    to->uid = from->uid;
    to->has_uid = from->has_uid;
}

void fw_append_input(fw_graph *graph, fw_node_data *node, fw_tensor tensor) {
    FW_PUSH(graph->arena, node->inputs, FW_NO_TENSOR);
    FW_PUSH(graph->arena, node->use_slots, 0);
    fw_change_input(graph, node, node->inputs.count - 1, tensor);
}

/* The last use takes the slot. */
static void remove_use(fw_graph *graph, fw_tensor_data *tensor, uint32_t slot) {
    fw_node moved = tensor->users.items[slot] = tensor->users.items[--tensor->users.count];
    uint32_t position = tensor->user_positions.items[slot] =
        tensor->user_positions.items[--tensor->user_positions.count];
    fw_node_at(graph, moved)->use_slots.items[position] = slot;
}

void fw_change_input(fw_graph *graph, fw_node_data *node, size_t position, fw_tensor tensor) {
    fw_tensor_data *old = fw_tensor_at(graph, node->inputs.items[position]);
    if (old) remove_use(graph, old, node->use_slots.items[position]);
    node->inputs.items[position] = tensor;
    fw_tensor_data *read = fw_tensor_at(graph, tensor);
    if (!read) return;
    node->use_slots.items[position] = (uint32_t)read->users.count;
    FW_PUSH(graph->arena, read->users, node->self);
    FW_PUSH(graph->arena, read->user_positions, (uint32_t)position);
}

void fw_link_node(fw_graph *graph, fw_node_data *node, fw_node before) {
    fw_node *backward = before.id ? &fw_node_at(graph, before)->previous : &graph->last;
    node->previous = *backward;
    node->next = before;
    *(node->previous.id ? &fw_node_at(graph, node->previous)->next : &graph->first) = node->self;
    *backward = node->self;
}

void fw_remove_node(fw_graph *graph, fw_node_data *node) {
    for (size_t i = 0; i < node->inputs.count; i++) fw_change_input(graph, node, i, FW_NO_TENSOR);
    *(node->previous.id ? &fw_node_at(graph, node->previous)->next : &graph->first) = node->next;
    *(node->next.id ? &fw_node_at(graph, node->next)->previous : &graph->last) = node->previous;
    if (graph->insertion_point.id == node->self.id) graph->insertion_point = node->next;
    node->op = FW_NO_OP;
}

const int64_t *fw_missing_uids(fw_arena *arena, const fw_graph *graph) {
    fw_map taken = {0};
    for (uint32_t id = 1; id < graph->tensors.count; id++) {
        const fw_tensor_data *tensor = fw_find_tensor(graph, (fw_tensor){id});
        if (tensor && tensor->has_uid) fw_map_insert(arena, &taken, &tensor->uid, sizeof tensor->uid, 0);
    }
    int64_t *uids = FW_NEW(arena, int64_t, graph->tensors.count);
    int64_t uid = 1;
    for (size_t i = 0; i < graph->inputs.count + graph->outputs.count; i++) {
        bool is_input = i < graph->inputs.count;
        fw_tensor tensor = is_input ? graph->inputs.items[i] : graph->outputs.items[i - graph->inputs.count];
        if (fw_tensor_at(graph, tensor)->has_uid) continue;
        while (fw_map_find(&taken, &uid, sizeof uid)) uid++;
        uids[tensor.id] = uid++;
    }
    return uids;
}

void fw_assign_uids(fw_graph *graph) {
    fw_arena *scratch = fw_arena_new(graph->arena);
    const int64_t *uids = fw_missing_uids(scratch, graph);
    for (size_t id = 1; id < graph->tensors.count; id++) {
        if (!uids[id]) continue;
        graph->tensors.items[id]->uid = uids[id];
        graph->tensors.items[id]->has_uid = true;
    }
    fw_arena_free(scratch);
}

fw_tensors fw_empty_handles(size_t count) {
    static const fw_tensor none[256];
    return (fw_tensors){none, count < FW_COUNT(none) ? count : FW_COUNT(none)};
}
