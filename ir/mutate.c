/* The public functions that change a built graph. */
#include "ir/mutate.h"

fw_status fw_expect_node(const fw_graph *graph, fw_node node, const char *function) {
    const fw_node_data *data = fw_find_node(graph, node);
    if (data && data->is_finished) return FW_OK;
    return FW_BUILD_FAIL(graph, "%s: handle %u is no finished node of this graph", function, node.id);
}

static fw_status move_insertion_point(fw_graph *graph, fw_node node) {
    if (node.id) {
        FW_TRY(fw_expect_node(graph, node, "fw_insert_before"));
        graph->next_location = fw_node_at(graph, node)->location;
    }
    graph->insertion_point = node;
    return FW_OK;
}

void fw_insert_before(fw_graph *graph, fw_node node) { FW_BUILD(graph, scratch, move_insertion_point(graph, node)); }

static fw_status expect_same_type(fw_arena *scratch, const fw_graph *graph, fw_tensor old, fw_tensor replacement) {
    if (fw_types_equal(fw_type_of(graph, old), fw_type_of(graph, replacement))) return FW_OK;
    return FW_FAIL_AT(FW_INVALID, fw_tensor_at(graph, old)->location, "%s is %s, so %s cannot replace it",
                      fw_tensor_label(scratch, graph, old), fw_type_text(scratch, graph->sizes, fw_type_of(graph, old)),
                      fw_type_text(scratch, graph->sizes, fw_type_of(graph, replacement)));
}

/* A copy of `tensor`, made where `place` is. */
static fw_status copy_at(fw_arena *scratch, fw_graph *graph, fw_node place, fw_tensor *tensor) {
    fw_node saved = graph->insertion_point;
    fw_node producer = fw_tensor_at(graph, *tensor)->producer;
    graph->insertion_point = producer.id ? fw_next_node(graph, producer) : place.id ? place : graph->first;
    fw_status status = fw_make_cast(scratch, graph, *tensor, fw_type_of(graph, *tensor)->dtype, tensor);
    graph->insertion_point = saved;
    return status;
}

static fw_status hand_over_output(fw_arena *scratch, fw_graph *graph, fw_tensor_data *old, fw_tensor heir) {
    const fw_tensor_data *candidate = fw_tensor_at(graph, heir);
    if (!graph->outer && (!candidate->producer.id || candidate->is_output))
        FW_TRY(copy_at(scratch, graph, old->producer, &heir));
    fw_tensor_data *output = fw_tensor_at(graph, heir);
    if (!graph->outer) {
        fw_copy_interface(output, old);
        output->name = old->name;
        output->overwrites = old->overwrites;
    }
    FW_EACH (entry, graph->outputs)
        if (entry->id == old->self.id) *entry = heir;
    output->is_output = true;
    old->is_output = old->has_uid = false;
    old->overwrites = FW_NO_TENSOR;
    return FW_OK;
}

fw_status fw_replace_tensor(fw_arena *scratch, fw_graph *graph, fw_tensor old, fw_tensor replacement) {
    FW_TRY(fw_expect_tensor(graph, old, "fw_replace"));
    FW_TRY(fw_expect_tensor(graph, replacement, "fw_replace"));
    FW_TRY(expect_same_type(scratch, graph, old, replacement));
    if (old.id == replacement.id) return FW_OK;
    fw_tensor_data *data = fw_tensor_at(graph, old);
    /* A literal would promote differently from the tensor it replaces. */
    if (fw_tensor_is_literal(graph, replacement, NULL)) FW_TRY(copy_at(scratch, graph, data->producer, &replacement));
    fw_tensor_data *heir = fw_tensor_at(graph, replacement);
    if (!heir->name) heir->name = data->name;

    /* The replacement's own producer may read the old tensor, and goes on doing so. */
    for (size_t use = data->users.count; use-- > 0;) {
        if (use >= data->users.count || data->users.items[use].id == heir->producer.id) continue;
        fw_node_data *user = fw_node_at(graph, data->users.items[use]);
        for (size_t i = 0; i < user->inputs.count; i++)
            if (user->inputs.items[i].id == old.id) fw_change_input(graph, user, i, replacement);
    }
    return data->is_output ? hand_over_output(scratch, graph, data, replacement) : FW_OK;
}

void fw_replace(fw_graph *graph, fw_tensor old, fw_tensor replacement) {
    FW_BUILD(graph, scratch, fw_replace_tensor(scratch, graph, old, replacement));
}

static fw_status set_input(fw_graph *graph, fw_node node, size_t position, fw_tensor tensor) {
    FW_TRY(fw_expect_node(graph, node, "fw_set_input"));
    FW_TRY(fw_expect_tensor(graph, tensor, "fw_set_input"));
    fw_node_data *data = fw_node_at(graph, node);
    if (position >= data->inputs.count)
        return FW_FAIL_AT(FW_INVALID, data->location, "fw_set_input: %s has no input %zu", fw_op_name(data->op),
                          position);
    fw_change_input(graph, data, position, tensor);
    return FW_OK;
}

void fw_set_input(fw_graph *graph, fw_node node, size_t position, fw_tensor tensor) {
    FW_BUILD(graph, scratch, set_input(graph, node, position, tensor));
}

static fw_status erase(fw_arena *scratch, fw_graph *graph, fw_node node) {
    FW_TRY(fw_expect_node(graph, node, "fw_erase"));
    fw_node_data *data = fw_node_at(graph, node);
    FW_EACH (result, data->results)
        if (fw_tensor_at(graph, *result)->users.count || fw_tensor_is_output(graph, *result))
            return FW_FAIL_AT(FW_INVALID, data->location, "fw_erase: %s is still used",
                              fw_tensor_label(scratch, graph, *result));
    fw_remove_node(graph, data);
    return FW_OK;
}

void fw_erase(fw_graph *graph, fw_node node) { FW_BUILD(graph, scratch, erase(scratch, graph, node)); }

typedef FW_VEC(fw_node) node_list;

static void push_predecessors(fw_arena *scratch, const fw_graph *graph, fw_node node, bool orders_writes,
                              node_list *stack) {
    const fw_node_data *data = fw_node_at(graph, node);
    for (size_t i = data->inputs.count; i-- > 0;)
        FW_PUSH(scratch, *stack, fw_tensor_producer(graph, data->inputs.items[i]));
    if (!orders_writes) return;
    FW_EACH (result, data->results) {
        fw_nodes readers = fw_tensor_users(graph, fw_tensor_overwrites(graph, *result));
        FW_EACH (reader, readers)
            if (reader->id != node.id) FW_PUSH(scratch, *stack, *reader);
    }
}

/* A depth-first walk, with a stack of its own because chains are long. */
static bool sort(fw_arena *scratch, fw_graph *graph, bool orders_writes) {
    enum { UNSEEN, OPEN, PLACED };
    char *state = FW_NEW(scratch, char, graph->nodes.count);
    state[0] = PLACED;
    node_list stack = {0};
    node_list order = {0};
    FW_EACH_NODE (root, graph) {
        FW_PUSH(scratch, stack, root);
        while (stack.count) {
            fw_node node = FW_LAST(stack);
            if (state[node.id] != UNSEEN) {
                if (state[node.id] == OPEN) FW_PUSH(scratch, order, node);
                state[node.id] = PLACED;
                stack.count--;
                continue;
            }
            state[node.id] = OPEN;
            size_t first = stack.count;
            push_predecessors(scratch, graph, node, orders_writes, &stack);
            for (size_t i = first; i < stack.count; i++)
                if (state[stack.items[i].id] == OPEN) return false;
        }
    }
    graph->first = graph->last = (fw_node){0};
    FW_EACH (node, order) fw_link_node(graph, fw_node_at(graph, *node), (fw_node){0});
    return true;
}

bool fw_sort_producers_first(fw_arena *scratch, fw_graph *graph) { return sort(scratch, graph, false); }

bool fw_sort_nodes(fw_graph *graph) {
    bool is_sorted = false;
    FW_BUILD(graph, scratch, (is_sorted = sort(scratch, graph, true), FW_OK));
    return is_sorted;
}
