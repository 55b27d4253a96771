#include "passes/fuse/groups.h"

#include "base/map.h"

#include <stdlib.h>

/* Bounds the work of one merge, and so keeps the pass linear. Groups further apart than this stay apart. */
enum { MAX_GROUPS_BETWEEN = 512 };

static void assign(fw_partition *partition, fw_node node, fw_group *group) {
    while (partition->of_node.count <= node.id) FW_PUSH(partition->arena, partition->of_node, NULL);
    partition->of_node.items[node.id] = group;
}

fw_partition fw_partition_new(fw_arena *arena, fw_graph *graph) {
    fw_partition partition = {arena, graph};
    FW_EACH_NODE (node, graph) {
        fw_group *group = FW_NEW(arena, fw_group, 1);
        group->id = group->position = partition.next_id++;
        FW_PUSH(arena, group->nodes, node);
        FW_PUSH(arena, partition.all, group);
        assign(&partition, node, group);
    }
    partition.overwriter.count = fw_tensor_id_limit(graph);
    partition.overwriter.items = FW_NEW(arena, fw_tensor, partition.overwriter.count);
    fw_tensors outputs = fw_graph_outputs(graph);
    FW_EACH (output, outputs)
        if (fw_tensor_overwrites(graph, *output).id)
            partition.overwriter.items[fw_tensor_overwrites(graph, *output).id] = *output;
    return partition;
}

fw_group *fw_group_of(const fw_partition *partition, fw_node node) {
    return node.id < partition->of_node.count ? partition->of_node.items[node.id] : NULL;
}

static fw_group *maker_of(const fw_partition *partition, fw_tensor tensor) {
    return fw_group_of(partition, fw_tensor_producer(partition->graph, tensor));
}

static fw_group *overwriter_of(const fw_partition *partition, fw_tensor tensor) {
    return tensor.id < partition->overwriter.count ? maker_of(partition, partition->overwriter.items[tensor.id]) : NULL;
}

static void push_readers(const fw_partition *partition, fw_arena *arena, fw_tensor tensor, fw_groups *out) {
    fw_nodes users = fw_tensor_users(partition->graph, tensor);
    FW_EACH (user, users) FW_PUSH(arena, *out, fw_group_of(partition, *user));
}

/* The groups that must run directly after (or before) this one, with repeats, NULLs and itself among them. */
static fw_groups neighbours_of(const fw_partition *partition, fw_arena *arena, const fw_group *group, bool after) {
    fw_groups neighbours = {0};
    FW_EACH (node, group->nodes) {
        fw_tensors inputs = fw_node_inputs(partition->graph, *node);
        fw_tensors results = fw_node_results(partition->graph, *node);
        FW_EACH (input, inputs)
            FW_PUSH(arena, neighbours, after ? overwriter_of(partition, *input) : maker_of(partition, *input));
        FW_EACH (result, results)
            push_readers(partition, arena, after ? *result : fw_tensor_overwrites(partition->graph, *result),
                         &neighbours);
    }
    return neighbours;
}

static int by_position(const void *a, const void *b) {
    size_t first = (*(fw_group *const *)a)->position;
    size_t second = (*(fw_group *const *)b)->position;
    return (first > second) - (first < second);
}

static void sort_groups(fw_groups groups) {
    if (groups.count) qsort((void *)groups.items, groups.count, sizeof(fw_group *), by_position);
}

static size_t mark_all(fw_partition *partition, fw_groups groups) {
    partition->next_mark++;
    FW_EACH (group, groups) (*group)->mark = partition->next_mark;
    return partition->next_mark;
}

fw_groups fw_consumers_of(fw_partition *partition, fw_arena *arena, const fw_group *group) {
    fw_groups readers = {0};
    FW_EACH (node, group->nodes) {
        fw_tensors results = fw_node_results(partition->graph, *node);
        FW_EACH (result, results) push_readers(partition, arena, *result, &readers);
    }
    fw_groups consumers = {0};
    size_t seen = ++partition->next_mark;
    FW_EACH (reader, readers) {
        if (*reader != group && (*reader)->mark != seen) FW_PUSH(arena, consumers, *reader);
        (*reader)->mark = seen;
    }
    sort_groups(consumers);
    return consumers;
}

fw_nodes fw_nodes_of(fw_arena *arena, fw_groups groups) {
    sort_groups(groups);
    FW_VEC(fw_node) nodes = {0};
    FW_EACH (group, groups)
        FW_EACH (node, (*group)->nodes) FW_PUSH(arena, nodes, *node);
    return (fw_nodes){nodes.items, nodes.count};
}

fw_tensors fw_results_of(fw_partition *partition, fw_arena *arena, fw_groups groups) {
    size_t inside = mark_all(partition, groups);
    FW_VEC(fw_tensor) needed = {0};
    fw_nodes nodes = fw_nodes_of(arena, groups);
    FW_EACH (node, nodes) {
        fw_tensors results = fw_node_results(partition->graph, *node);
        FW_EACH (result, results) {
            bool is_needed = fw_tensor_is_output(partition->graph, *result);
            fw_nodes users = fw_tensor_users(partition->graph, *result);
            for (size_t i = 0; i < users.count && !is_needed; i++)
                is_needed = fw_group_of(partition, users.items[i])->mark != inside;
            if (is_needed) FW_PUSH(arena, needed, *result);
        }
    }
    return (fw_tensors){needed.items, needed.count};
}

/* Finds the other groups, placed between the first and last of `groups`, that depend on them (or that they depend
 * on). Fails if such a path leads back to one of them. */
static bool find_between(fw_partition *partition, fw_arena *scratch, fw_groups groups, bool after, fw_groups *found) {
    sort_groups(groups);
    size_t member = mark_all(partition, groups);
    size_t seen = ++partition->next_mark;
    for (size_t next = 0; next < groups.count + found->count; next++) {
        bool is_member = next < groups.count;
        fw_groups neighbours = neighbours_of(partition, scratch,
                                             is_member ? groups.items[next] : found->items[next - groups.count], after);
        FW_EACH (entry, neighbours) {
            fw_group *group = *entry;
            if (!group || group->mark == seen) continue;
            if (group->mark == member && !is_member) return false;
            if (group->mark == member || group->position < groups.items[0]->position ||
                group->position > FW_LAST(groups)->position)
                continue;
            if (found->count == MAX_GROUPS_BETWEEN) return false;
            group->mark = seen;
            FW_PUSH(scratch, *found, group);
        }
    }
    sort_groups(*found);
    return true;
}

bool fw_can_merge(fw_partition *partition, fw_arena *scratch, fw_groups groups) {
    return find_between(partition, scratch, groups, true, &(fw_groups){0}) &&
           find_between(partition, scratch, groups, false, &(fw_groups){0});
}

static void set_nodes(fw_partition *partition, fw_group *group, fw_nodes nodes) {
    group->id = partition->next_id++;
    group->nodes.count = 0;
    FW_EACH (node, nodes) {
        FW_PUSH(partition->arena, group->nodes, *node);
        assign(partition, *node, group);
    }
}

/* As Pearce and Kelly keep a topological order: the affected groups share out the positions that they held. */
fw_group *fw_merge_groups(fw_partition *partition, fw_arena *scratch, fw_groups groups) {
    fw_groups earlier = {0};
    fw_groups later = {0};
    find_between(partition, scratch, groups, false, &earlier);
    find_between(partition, scratch, groups, true, &later);
    fw_nodes nodes = fw_nodes_of(scratch, groups);

    fw_groups affected = {0};
    const fw_groups parts[] = {earlier, groups, later};
    for (size_t i = 0; i < FW_COUNT(parts); i++)
        FW_EACH (group, parts[i]) FW_PUSH(scratch, affected, *group);
    fw_groups by_old_position = {FW_COPY(scratch, fw_group *, (const void *)affected.items, affected.count),
                                 affected.count};
    sort_groups(by_old_position);
    size_t *positions = FW_NEW(scratch, size_t, affected.count);
    for (size_t i = 0; i < affected.count; i++) positions[i] = by_old_position.items[i]->position;
    for (size_t i = 0; i < affected.count; i++) affected.items[i]->position = positions[i];

    FW_EACH (group, groups) (*group)->nodes.count = 0;
    set_nodes(partition, groups.items[0], nodes);
    return groups.items[0];
}

bool fw_can_copy_into(const fw_partition *partition, const fw_group *producer, const fw_group *consumer) {
    FW_EACH (node, producer->nodes) {
        fw_tensors inputs = fw_node_inputs(partition->graph, *node);
        FW_EACH (input, inputs) {
            const fw_group *overwriter = overwriter_of(partition, *input);
            if (overwriter && overwriter->position < consumer->position) return false;
        }
    }
    return true;
}

void fw_copy_into(fw_partition *partition, fw_arena *scratch, const fw_group *producer, fw_group *consumer) {
    fw_graph *graph = partition->graph;
    fw_map copies = {0};
    FW_VEC(fw_node) nodes = {0};
    FW_EACH (node, producer->nodes) {
        fw_tensors inputs = fw_node_inputs(graph, *node);
        fw_tensor *copied_inputs = FW_COPY(scratch, fw_tensor, inputs.items, inputs.count);
        for (size_t i = 0; i < inputs.count; i++) {
            const fw_tensor *copy = fw_map_find(&copies, &inputs.items[i], sizeof(fw_tensor));
            if (copy) copied_inputs[i] = *copy;
        }
        fw_insert_before(graph, *node);
        fw_tensors results = fw_copy_node(graph, graph, *node, (fw_tensors){copied_inputs, inputs.count});
        for (size_t i = 0; i < results.count; i++) {
            fw_tensor original = fw_node_result(graph, *node, i);
            *(fw_tensor *)fw_map_insert(scratch, &copies, &original, sizeof original, sizeof original) =
                results.items[i];
        }
        FW_PUSH(scratch, nodes, fw_tensor_producer(graph, results.items[0]));
    }
    FW_EACH (node, consumer->nodes) {
        fw_tensors inputs = fw_node_inputs(graph, *node);
        for (size_t i = 0; i < inputs.count; i++) {
            const fw_tensor *copy = fw_map_find(&copies, &inputs.items[i], sizeof(fw_tensor));
            if (copy) fw_set_input(graph, *node, i, *copy);
        }
        FW_PUSH(scratch, nodes, *node);
    }
    set_nodes(partition, consumer, (fw_nodes){nodes.items, nodes.count});
}

void fw_drop_if_unused(fw_partition *partition, fw_arena *scratch, fw_group *group) {
    if (fw_results_of(partition, scratch, (fw_groups){&group, 1}).count) return;
    while (group->nodes.count) fw_erase(partition->graph, group->nodes.items[--group->nodes.count]);
}
