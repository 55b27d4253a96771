/* A partition of a graph's nodes into groups, with an order among the groups that merging keeps valid. */
#ifndef FW_PASSES_FUSE_GROUPS_H
#define FW_PASSES_FUSE_GROUPS_H

#include "base/vec.h"

#include <fusewright/pass.h>

typedef struct {
    FW_VEC(fw_node) nodes; /* producers first; empty once the group is merged away */
    size_t id;             /* changes whenever the nodes do */
    size_t position;
    double microseconds;
    bool is_closed; /* takes part in no merge */
    size_t cut;     /* if not 0, it becomes two fusions, and the second begins with that node */
    size_t mark;
} fw_group;

typedef FW_VEC(fw_group *) fw_groups;

typedef struct {
    fw_arena *arena;
    fw_graph *graph;
    fw_groups all;
    fw_groups of_node;
    FW_VEC(fw_tensor) overwriter; /* by tensor id: the output that is written over it */
    size_t next_id, next_mark;
} fw_partition;

/* A group for each node, in the graph's order, which must put readers before overwriters. */
fw_partition fw_partition_new(fw_arena *arena, fw_graph *graph);
/* NULL for an empty handle. */
fw_group *fw_group_of(const fw_partition *partition, fw_node node);
/* The other groups that read a group's results, in order. */
fw_groups fw_consumers_of(fw_partition *partition, fw_arena *arena, const fw_group *group);

/* The groups' nodes, producers first. Sorts `groups`. */
fw_nodes fw_nodes_of(fw_arena *arena, fw_groups groups);
/* The results of those groups that are outputs or that other groups read. */
fw_tensors fw_results_of(fw_partition *partition, fw_arena *arena, fw_groups groups);

/* False if another group would have to run both before and after the merged one. */
bool fw_can_merge(fw_partition *partition, fw_arena *scratch, fw_groups groups);
fw_group *fw_merge_groups(fw_partition *partition, fw_arena *scratch, fw_groups groups);
/* False if something that `producer` reads may be overwritten before `consumer` runs. */
bool fw_can_copy_into(const fw_partition *partition, const fw_group *producer, const fw_group *consumer);
/* Gives `consumer` its own copy of `producer`'s nodes. */
void fw_copy_into(fw_partition *partition, fw_arena *scratch, const fw_group *producer, fw_group *consumer);
/* Erases the group's nodes if nothing else uses them. */
void fw_drop_if_unused(fw_partition *partition, fw_arena *scratch, fw_group *group);

#endif
