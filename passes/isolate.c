#include "passes/isolate.h"

#include "base/map.h"

typedef FW_VEC(fw_node) node_list;

/* From a node's id to its position in the list. */
static fw_map index_nodes(fw_arena *arena, fw_nodes nodes) {
    fw_map positions = {0};
    for (size_t i = 0; i < nodes.count; i++)
        *(size_t *)fw_map_insert(arena, &positions, &nodes.items[i], sizeof(fw_node), sizeof(size_t)) = i;
    return positions;
}

static void renumber(fw_graph *graph, fw_tensors tensors) {
    FW_EACH (tensor, tensors) {
        fw_tensor_data *data = fw_tensor_at(graph, *tensor);
        data->name = fw_format(graph->arena, "%s_%u", data->name ? data->name : "tensor", tensor->id);
        data->has_uid = false;
    }
}

fw_status fw_isolate(fw_arena *arena, const fw_graph *body, fw_graph **out) {
    FW_TRY(fw_graph_clone(arena, body, (fw_size_values){0}, out));
    renumber(*out, fw_graph_inputs(*out));
    renumber(*out, fw_graph_outputs(*out));
    return FW_OK;
}

static node_list list_nodes(fw_arena *arena, const fw_graph *graph) {
    node_list nodes = {0};
    FW_EACH_NODE (node, graph) FW_PUSH(arena, nodes, node);
    return nodes;
}

void fw_fuse_all(fw_arena *arena, fw_graph *graph) {
    node_list nodes = list_nodes(arena, graph);
    fw_fuse(graph, (fw_nodes){nodes.items, nodes.count});
}

/* `graph` begins with copies of the nodes that `positions` indexes, in their order. */
static fw_status regroup(fw_arena *arena, fw_graph *graph, const fw_map *positions, fw_grouping grouping) {
    const node_list copies = list_nodes(arena, graph);
    size_t covered = 0;
    FW_EACH (group, grouping) {
        node_list members = {0};
        FW_EACH (node, *group) {
            const size_t *position = fw_map_find(positions, node, sizeof *node);
            if (!position || *position >= copies.count)
                return FW_FAIL(FW_INVALID, "it has a node that the first has not");
            FW_PUSH(arena, members, copies.items[*position]);
        }
        if (members.count > 1) fw_fuse(graph, (fw_nodes){members.items, members.count});
        covered += members.count;
    }
    FW_TRY(fw_graph_status(graph));
    if (covered != positions->count) return FW_FAIL(FW_INVALID, "it must have each node of the first once");
    return fw_sort_nodes(graph) ? FW_OK : FW_FAIL(FW_INVALID, "its groups depend on each other in a circle");
}

fw_status fw_extract_groupings(fw_arena *arena, fw_graph *graph, const fw_grouping *groupings, size_t count,
                               fw_graph **out) {
    node_list all = {0};
    FW_EACH (group, groupings[0])
        FW_EACH (node, *group) {
            if (fw_node_op(graph, *node) == FW_OP_FUSION)
                return FW_FAIL(FW_INVALID, "a grouping is of plain nodes, and %s is a fusion already",
                               fw_node_label(arena, graph, *node));
            FW_PUSH(arena, all, *node);
        }
    const fw_nodes nodes = {all.items, all.count};
    const fw_map positions = index_nodes(arena, nodes);
    if (positions.count != nodes.count) return FW_FAIL(FW_INVALID, "grouping 0: it has a node twice");
    const fw_graph *body = fw_graph_extract(arena, graph, nodes, fw_outputs_of(arena, graph, nodes), NULL);
    FW_TRY(fw_graph_status(body));
    for (size_t i = 0; i < count; i++) {
        FW_TRY(fw_isolate(arena, body, &out[i]));
        FW_TRY(fw_status_within(regroup(arena, out[i], &positions, groupings[i]), (fw_location){0}, "grouping %zu", i));
    }
    return FW_OK;
}
