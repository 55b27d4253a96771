#include "ir/text/naming.h"

#include "base/map.h"
#include "ir/text/lexer.h"
#include "ir/text/text.h"

#include <string.h>

typedef struct {
    fw_arena *arena;
    const fw_graph *graph;
    const char **spellings;
    fw_map taken;       /* of spellings */
    fw_map last_number; /* that was tried after each stem, so that many tensors of one name cost linear time */
    FW_VEC(fw_tensor) waiting;
} naming;

static naming start_naming(fw_arena *arena, const fw_graph *graph) {
    naming names = {arena, graph, FW_NEW(arena, const char *, graph->tensors.count)};
    for (uint32_t id = 1; id < graph->tensors.count; id++) {
        const fw_tensor_data *tensor = graph->tensors.items[id];
        if (tensor->kind != FW_TENSOR_LITERAL) continue;
        fw_text text = {.arena = arena};
        fw_print_scalar(&text, tensor->type.dtype, tensor->literal);
        names.spellings[id] = fw_text_string(&text);
    }
    return names;
}

/* Returns whether nothing was spelled so before. */
static bool take(naming *names, const char *spelling) {
    bool *is_taken = fw_map_insert(names->arena, &names->taken, spelling, strlen(spelling), sizeof *is_taken);
    bool was_free = !*is_taken;
    *is_taken = true;
    return was_free;
}

static bool try_name(naming *names, fw_tensor tensor, const char *name) {
    const char *spelling = fw_spell_name(names->arena, name);
    if (take(names, spelling)) names->spellings[tensor.id] = spelling;
    return names->spellings[tensor.id];
}

static const char *own_name(const fw_graph *graph, fw_tensor tensor) {
    const char *name = fw_tensor_name(graph, tensor);
    return name && *name ? name : NULL;
}

static void claim(naming *names, fw_tensor tensor, const char *name) {
    if (names->spellings[tensor.id] || (name && try_name(names, tensor, name))) return;
    FW_PUSH(names->arena, names->waiting, tensor);
}

static void number_tensor(naming *names, fw_tensor tensor) {
    enum { LONGEST_SUFFIX = 12 };
    const char *name = own_name(names->graph, tensor);
    const char *stem =
        name && strlen(name) + LONGEST_SUFFIX <= FW_MAX_NAME_BYTES ? fw_format(names->arena, "%s_", name) : "t";
    size_t *number = fw_map_insert(names->arena, &names->last_number, stem, strlen(stem), sizeof *number);
    while (!names->spellings[tensor.id]) try_name(names, tensor, fw_format(names->arena, "%s%zu", stem, ++*number));
}

static const char **finish_naming(naming *names) {
    const fw_graph *graph = names->graph;
    FW_EACH (output, graph->outputs)
        if (own_name(graph, *output)) claim(names, *output, own_name(graph, *output));
    FW_EACH_NODE (node, graph)
        FW_EACH (result, fw_node_at(graph, node)->results) claim(names, *result, own_name(graph, *result));
    FW_EACH (tensor, names->waiting) number_tensor(names, *tensor);
    return names->spellings;
}

const char **fw_spell_tensors(fw_arena *arena, const fw_graph *graph) {
    naming names = start_naming(arena, graph);
    FW_EACH (input, graph->inputs) claim(&names, *input, own_name(graph, *input));
    return finish_naming(&names);
}

size_t fw_parameter_count(const fw_graph *region) {
    int operand_count = (int)fw_node_at(region->outer, region->owner)->operand_count;
    size_t count = 0;
    FW_EACH (input, region->inputs) count += fw_tensor_at(region, *input)->outer_position < operand_count;
    return count;
}

const char **fw_spell_region_tensors(fw_arena *arena, const fw_graph *region, const fw_attr_schema *schema,
                                     const char *const *outer_spellings) {
    naming names = start_naming(arena, region);
    size_t parameter_count = fw_parameter_count(region);
    for (size_t i = parameter_count; i < region->inputs.count; i++) {
        fw_tensor capture = region->inputs.items[i];
        size_t position = (size_t)fw_tensor_at(region, capture)->outer_position;
        names.spellings[capture.id] = outer_spellings[fw_node_input(region->outer, region->owner, position).id];
        take(&names, names.spellings[capture.id]);
    }
    for (size_t i = 0; i < parameter_count; i++) {
        const char *name = own_name(region, region->inputs.items[i]);
        claim(&names, region->inputs.items[i], name || !schema->choices ? name : schema->choices[i]);
    }
    return finish_naming(&names);
}
