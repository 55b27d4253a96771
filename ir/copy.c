/* Copying nodes within and between graphs: cloning, inlining, calling, extracting and fusing. */
#include "base/map.h"
#include "ir/mutate.h"

#include <inttypes.h>
#include <string.h>

/* One graph's nodes on their way into another. Results are inferred again, so sizes may change. */
typedef struct {
    fw_arena *scratch;
    const fw_graph *from;
    fw_graph *to;
    const fw_dim *size_values; /* what each of `from`'s named sizes becomes; NULL if the two share their sizes */
    bool merges_fusions;
    bool keeps_layout; /* of virtual tensors, with their UIDs */
    fw_map tensors;
} copier;

static fw_dim copied_size(const copier *c, fw_dim dim) {
    return c->size_values ? fw_size_substitute(c->to->sizes, c->from->sizes, dim, c->size_values) : dim;
}

static fw_type copied_type(const copier *c, const fw_type *type) {
    fw_type copy = *type;
    for (int axis = 0; axis < type->rank; axis++) copy.dims[axis] = copied_size(c, type->dims[axis]);
    return copy;
}

static void copy_layout(const copier *c, fw_tensor_data *to, const fw_tensor_data *from) {
    fw_copy_interface(to, from);
    for (int axis = 0; axis < from->type.rank; axis++) to->strides[axis] = copied_size(c, from->strides[axis]);
}

static fw_tensor *counterpart(copier *c, fw_tensor tensor) {
    return fw_map_insert(c->scratch, &c->tensors, &tensor, sizeof tensor, sizeof tensor);
}

static fw_tensor copied_tensor(copier *c, fw_tensor tensor) {
    fw_tensor *copy = counterpart(c, tensor);
    const fw_tensor_data *data = fw_tensor_at(c->from, tensor);
    if (!copy->id && data && data->kind == FW_TENSOR_LITERAL)
        *copy = fw_make_literal(c->to, data->type.dtype, data->literal);
    return *copy;
}

static fw_attrs copied_attrs(const copier *c, const fw_node_data *node) {
    fw_attr *attrs = FW_COPY(c->scratch, fw_attr, node->attrs.items, node->attrs.count);
    for (fw_attr *attr = attrs; attr < attrs + node->attrs.count; attr++) {
        if (attr->kind == FW_ATTR_REGION) attr->kind = FW_ATTR_UNSET;
        if (attr->kind == FW_ATTR_INT) attr->as.integer = copied_size(c, attr->as.integer);
        if (attr->kind != FW_ATTR_INTS) continue;
        fw_dim *integers = FW_NEW(c->scratch, fw_dim, attr->count);
        for (size_t i = 0; i < attr->count; i++) integers[i] = copied_size(c, attr->as.integers[i]);
        attr->as.integers = integers;
    }
    return (fw_attrs){attrs, node->attrs.count};
}

static fw_status copy_node(copier *c, const fw_node_data *node);

static fw_status copy_nodes(copier *c) {
    FW_EACH_NODE (node, c->from) FW_TRY(copy_node(c, fw_node_at(c->from, node)));
    return FW_OK;
}

/* Fills the new region `c->to` from the graph `c->from`, whose first inputs are the parameters. */
static fw_status copy_region(copier *c, const fw_attr_schema *schema) {
    FW_TRY(fw_add_parameters(c->scratch, c->to, schema));
    for (size_t i = 0; i < c->from->inputs.count; i++) {
        const fw_tensor_data *input = fw_tensor_at(c->from, c->from->inputs.items[i]);
        if (i == c->to->inputs.count) fw_bind_region_input(c->to, (size_t)input->outer_position);
        *counterpart(c, input->self) = c->to->inputs.items[i];
        fw_tensor_at(c->to, c->to->inputs.items[i])->name = fw_copy_string(c->to->arena, input->name);
    }
    FW_TRY(copy_nodes(c));
    FW_EACH (output, c->from->outputs) fw_append_output(c->to, copied_tensor(c, *output));
    return FW_OK;
}

/* Copies a region's nodes into `c->to`, on its owner's copied inputs, and lists what it yields. */
static fw_status inline_region(const copier *c, const fw_graph *region, const fw_tensor *inputs, fw_tensors parameters,
                               fw_tensor *yielded) {
    copier inner = {c->scratch, region, c->to, c->size_values, c->merges_fusions};
    for (size_t i = 0; i < region->inputs.count; i++) {
        const fw_tensor_data *input = fw_tensor_at(region, region->inputs.items[i]);
        bool is_given = parameters.items && i < parameters.count && fw_find_tensor(c->to, parameters.items[i]);
        if (input->outer_position < 0 && !is_given)
            return FW_BUILD_FAIL(c->to, "no tensor is given for parameter %zu of the region %s", i, region->name);
        *counterpart(&inner, input->self) =
            input->outer_position < 0 ? parameters.items[i] : inputs[input->outer_position];
    }
    FW_TRY(copy_nodes(&inner));
    for (size_t i = 0; i < region->outputs.count; i++) yielded[i] = copied_tensor(&inner, region->outputs.items[i]);
    return FW_OK;
}

static fw_status copy_node_on(copier *c, const fw_node_data *node, const fw_tensor *inputs, size_t result_count,
                              fw_node_data **out) {
    c->to->next_location = fw_own_location(c->to, node->location);
    FW_TRY(fw_open_node(c->scratch, c->to, node->op, (fw_tensors){inputs, node->operand_count}, copied_attrs(c, node),
                        out));
    fw_node_data *copy = *out;
    for (size_t i = node->operand_count; i < node->inputs.count; i++) fw_append_input(c->to, copy, inputs[i]);
    for (size_t i = 0; i < node->attrs.count; i++) {
        if (node->attrs.items[i].kind != FW_ATTR_REGION) continue;
        copier inner = {c->scratch, node->attrs.items[i].as.region, .size_values = c->size_values};
        FW_TRY(fw_open_region(c->to, copy, i, &inner.to));
        FW_TRY(copy_region(&inner, &fw_op_info_of(node->op)->attrs[i]));
    }
    FW_TRY(fw_close_node(c->scratch, c->to, copy, result_count));
    for (size_t i = 0; i < result_count; i++) {
        const fw_tensor_data *result = fw_tensor_at(c->from, node->results.items[i]);
        fw_tensor_data *twin = fw_tensor_at(c->to, copy->results.items[i]);
        twin->type.dtype = result->type.dtype;
        twin->name = fw_copy_string(c->to->arena, result->name);
        if (c->keeps_layout) copy_layout(c, twin, result);
    }
    return FW_OK;
}

static fw_status repeat_node(fw_arena *scratch, fw_graph *graph, const fw_node_data *node, const fw_tensor *operands,
                             size_t result_count, fw_node *out) {
    fw_tensor *inputs = FW_COPY(scratch, fw_tensor, node->inputs.items, node->inputs.count);
    memcpy(inputs, operands, node->operand_count * sizeof *inputs);
    fw_node_data *copy = NULL;
    FW_TRY(copy_node_on(&(copier){scratch, graph, graph}, node, inputs, result_count, &copy));
    FW_EACH (result, copy->results) fw_tensor_at(graph, *result)->name = NULL;
    *out = copy->self;
    return FW_OK;
}

fw_node fw_repeat_node(fw_graph *graph, fw_node node, const fw_tensor *operands, size_t result_count) {
    fw_node copy = {0};
    FW_BUILD(graph, scratch, repeat_node(scratch, graph, fw_node_at(graph, node), operands, result_count, &copy));
    return copy;
}

static fw_status copy_node(copier *c, const fw_node_data *node) {
    fw_tensor *inputs = FW_NEW(c->scratch, fw_tensor, node->inputs.count);
    for (size_t i = 0; i < node->inputs.count; i++) {
        inputs[i] = copied_tensor(c, node->inputs.items[i]);
        if (node->inputs.items[i].id && !inputs[i].id)
            return FW_FAIL_AT(FW_INVALID, node->location, "%s: it reads a tensor that is not made before it",
                              fw_op_name(node->op));
    }
    fw_tensor *results = FW_NEW(c->scratch, fw_tensor, node->results.count);
    if (node->op == FW_OP_FUSION && c->merges_fusions) {
        FW_TRY(inline_region(c, fw_node_attr(c->from, node->self, "body").as.region, inputs, FW_NO_TENSORS, results));
    } else {
        fw_node_data *copy = NULL;
        FW_TRY(copy_node_on(c, node, inputs, node->results.count, &copy));
        results = copy->results.items;
    }
    for (size_t i = 0; i < node->results.count; i++) *counterpart(c, node->results.items[i]) = results[i];
    return FW_OK;
}

static void copy_input(copier *c, const fw_tensor_data *input) {
    fw_type type = copied_type(c, &input->type);
    c->to->next_location = fw_own_location(c->to, input->location);
    fw_tensor_kind kind = input->kind == FW_TENSOR_SCALAR ? FW_TENSOR_SCALAR : FW_TENSOR_INPUT;
    fw_tensor_data *twin = fw_make_input(c->to, kind, &type, input->name);
    copy_layout(c, twin, input);
    *counterpart(c, input->self) = twin->self;
}

static fw_status copy_output(copier *c, const fw_tensor_data *output) {
    fw_tensor tensor = copied_tensor(c, output->self);
    if (!fw_tensor_producer(c->to, tensor).id || fw_tensor_is_output(c->to, tensor))
        FW_TRY(fw_make_cast(c->scratch, c->to, tensor, output->type.dtype, &tensor));
    fw_tensor_data *twin = fw_tensor_at(c->to, tensor);
    copy_layout(c, twin, output);
    twin->name = fw_copy_string(c->to->arena, output->name);
    twin->overwrites = copied_tensor(c, output->overwrites);
    fw_append_output(c->to, tensor);
    return FW_OK;
}

static fw_status check_size_value(const fw_size_variable *size, fw_arena *scratch, fw_sizes *sizes, fw_dim value) {
    if (fw_size_least(sizes, value) >= size->least && fw_size_most(sizes, value) <= size->most &&
        fw_size_divisor(sizes, value) % size->multiple_of == 0)
        return FW_OK;
    const char *multiple =
        size->multiple_of > 1 ? fw_format(scratch, " and a multiple of %" PRId64, size->multiple_of) : "";
    return FW_FAIL(FW_INVALID, "size %s is %s, but must be in %" PRId64 "..%" PRId64 "%s", size->name,
                   fw_size_text(scratch, sizes, value), size->least, size->most, multiple);
}

/* Declares the source's named sizes in a new pool, the fixed ones with one value. */
static fw_status fix_sizes(fw_arena *scratch, const fw_sizes *source, fw_size_values fixed, fw_sizes *sizes,
                           fw_dim *values) {
    size_t count = fw_size_variable_count(source);
    for (size_t i = 0; i < count; i++) values[i] = FW_NO_SIZE;
    if (fixed.count && !fixed.items) return FW_FAIL(FW_INVALID, "the list of sizes is NULL");
    FW_EACH (given, fixed) {
        int number = fw_size_find(source, given->name);
        if (number < 0)
            return FW_FAIL(FW_INVALID, "the graph has no size named %s", given->name ? given->name : "NULL");
        if (values[number] != FW_NO_SIZE) return FW_FAIL(FW_INVALID, "size %s is given twice", given->name);
        values[number] = fw_dim_is_number(given->value) ? given->value : -1;
        FW_TRY(check_size_value(fw_size_variable_at(source, (size_t)number), scratch, sizes, values[number]));
    }
    for (size_t i = 0; i < count; i++) {
        fw_size_variable size = *fw_size_variable_at(source, i);
        bool is_fixed = values[i] != FW_NO_SIZE;
        if (is_fixed) size.least = size.most = values[i];
        fw_dim declared = fw_size_declare(sizes, size.name, size.least, size.most, size.multiple_of);
        fw_size_set_typical(sizes, i, size.typical);
        if (!is_fixed) values[i] = declared;
    }
    return FW_OK;
}

static fw_status expect_whole(const fw_graph *graph) {
    if (!graph) return FW_FAIL(FW_INVALID, "the graph is NULL");
    FW_TRY(fw_graph_status(graph));
    if (graph->outer) return FW_FAIL(FW_INVALID, "%s is a region; give the graph around it", graph->name);
    FW_EACH (entry, graph->nodes) {
        const fw_node_data *node = *entry;
        if (node && node->op && !node->is_finished)
            return FW_FAIL_AT(FW_INVALID, node->location, "%s: the node was begun but not finished",
                              fw_op_name(node->op));
    }
    return FW_OK;
}

/* Rebuilding an expression can overflow, or take more steps than building it did. */
static fw_status check_sizes_survived(fw_arena *scratch, const fw_graph *graph, fw_tensor tensor) {
    const fw_tensor_data *data = fw_tensor_at(graph, tensor);
    for (int axis = 0; axis < data->type.rank; axis++)
        if (data->type.dims[axis] == FW_NO_SIZE || data->strides[axis] == FW_NO_SIZE)
            return FW_FAIL_AT(FW_INVALID, data->location, "%s: a dim or stride is too large or too complex",
                              fw_tensor_label(scratch, graph, tensor));
    return FW_OK;
}

fw_status fw_graph_clone_into(fw_arena *arena, const fw_graph *source, fw_sizes *sizes, const fw_dim *values,
                              fw_graph **out) {
    fw_arena *scratch = fw_arena_new(arena);
    fw_graph *graph = fw_graph_create(arena, sizes, source->name);
    graph->location = graph->next_location = fw_own_location(graph, source->location);
    copier c = {scratch, source, graph, values, .keeps_layout = true};
    FW_EACH (input, source->inputs) copy_input(&c, fw_tensor_at(source, *input));
    FW_EACH (input, graph->inputs) FW_TRY(check_sizes_survived(scratch, graph, *input));
    FW_TRY(copy_nodes(&c));
    FW_EACH (output, source->outputs) FW_TRY(copy_output(&c, fw_tensor_at(source, *output)));
    FW_EACH (output, graph->outputs) FW_TRY(check_sizes_survived(scratch, graph, *output));
    for (uint32_t id = 1; id < source->tensors.count; id++) {
        const fw_tensor_data *tensor = fw_find_tensor(source, (fw_tensor){id});
        if (tensor && tensor->overwrites.id)
            fw_tensor_at(graph, copied_tensor(&c, tensor->self))->overwrites = copied_tensor(&c, tensor->overwrites);
    }
    fw_assign_uids(graph);
    graph->next_location = (fw_location){0};
    fw_arena_free(scratch);
    *out = graph;
    return FW_OK;
}

fw_status fw_graph_clone(fw_arena *arena, const fw_graph *source, fw_size_values fixed, fw_graph **out) {
    FW_TRY(expect_whole(source));
    fw_sizes *sizes = fw_sizes_new(arena);
    fw_dim values[FW_MAX_NAMED_SIZES];
    FW_TRY(fix_sizes(arena, source->sizes, fixed, sizes, values));
    return fw_graph_clone_into(arena, source, sizes, values, out);
}

static fw_status copy_graph(fw_arena *scratch, const fw_graph *graph, fw_graph **out) {
    fw_arena *arena = fw_arena_new(scratch);
    FW_TRY(fw_graph_clone(arena, graph, (fw_size_values){0}, out));
    fw_arena_detach(arena);
    return FW_OK;
}

fw_status fw_graph_copy(const fw_graph *graph, fw_graph **out) {
    if (!out) return FW_FAIL(FW_INVALID, "fw_graph_copy: `out` is NULL");
    *out = NULL;
    FW_RETURN_GUARDED(scratch, copy_graph(scratch, graph, out));
}

typedef FW_VEC(fw_tensor) tensor_list;

/* The tensors that `nodes` read and do not make, in the order of first use. */
static fw_tensors outside_inputs(fw_arena *arena, const fw_graph *graph, fw_nodes nodes) {
    fw_map seen = {0};
    tensor_list inputs = {0};
    FW_EACH (node, nodes) {
        const fw_node_data *data = fw_node_at(graph, *node);
        FW_EACH (input, data->inputs) {
            if (!input->id || fw_tensor_is_literal(graph, *input, NULL) || fw_map_find(&seen, input, sizeof *input))
                continue;
            fw_map_insert(arena, &seen, input, sizeof *input, 0);
            FW_PUSH(arena, inputs, *input);
        }
        FW_EACH (result, data->results) fw_map_insert(arena, &seen, result, sizeof *result, 0);
    }
    return (fw_tensors){inputs.items, inputs.count};
}

static fw_status extract(copier *c, fw_nodes nodes, fw_tensors inputs, fw_tensors outputs) {
    FW_EACH (input, inputs) copy_input(c, fw_tensor_at(c->from, *input));
    FW_EACH (node, nodes) FW_TRY(copy_node(c, fw_node_at(c->from, *node)));
    FW_EACH (output, outputs) {
        if (!copied_tensor(c, *output).id)
            return FW_FAIL(FW_INVALID, "an output of a fusion is made by none of its nodes");
        FW_TRY(copy_output(c, fw_tensor_at(c->from, *output)));
    }
    return FW_OK;
}

fw_graph *fw_graph_extract(fw_arena *arena, fw_graph *source, fw_nodes nodes, fw_tensors outputs, fw_tensors *inputs) {
    fw_graph *graph = fw_graph_create(arena, source->sizes, source->name);
    graph->location = graph->next_location = source->location;
    fw_tensors read = outside_inputs(arena, source, nodes);
    if (inputs) *inputs = read;
    copier c = {arena, source, graph, .merges_fusions = true};
    fw_graph_fail(graph, extract(&c, nodes, read, outputs));
    return graph;
}

fw_graph *fw_graph_duplicate(fw_arena *arena, const fw_graph *source) {
    fw_graph *graph = fw_graph_create(arena, source->sizes, source->name);
    FW_VEC(fw_node) nodes = {0};
    FW_EACH_NODE (node, source) FW_PUSH(arena, nodes, node);
    fw_graph_fail(graph, extract(&(copier){arena, source, graph}, (fw_nodes){nodes.items, nodes.count},
                                 fw_graph_inputs(source), fw_graph_outputs(source)));
    return graph;
}

fw_tensors fw_outputs_of(fw_arena *arena, const fw_graph *graph, fw_nodes nodes) {
    fw_map members = {0};
    FW_EACH (node, nodes) fw_map_insert(arena, &members, node, sizeof *node, 1);
    tensor_list outputs = {0};
    FW_EACH (node, nodes) {
        FW_EACH (result, fw_node_at(graph, *node)->results) {
            const fw_tensor_data *data = fw_tensor_at(graph, *result);
            bool is_read_outside = data->is_output;
            FW_EACH (user, data->users) is_read_outside |= !fw_map_find(&members, user, sizeof *user);
            if (is_read_outside) FW_PUSH(arena, outputs, *result);
        }
    }
    return (fw_tensors){outputs.items, outputs.count};
}

fw_status fw_check_members(fw_arena *scratch, fw_graph *graph, fw_nodes nodes, const char *function) {
    fw_map members = {0};
    FW_EACH (node, nodes) {
        FW_TRY(fw_expect_node(graph, *node, function));
        bool *is_member = fw_map_insert(scratch, &members, node, sizeof *node, sizeof(bool));
        if (*is_member)
            return FW_FAIL_AT(FW_INVALID, fw_node_at(graph, *node)->location, "%s: %s is given twice", function,
                              fw_node_label(scratch, graph, *node));
        *is_member = true;
    }
    const fw_tensors inputs = outside_inputs(scratch, graph, nodes);
    FW_EACH (input, inputs) {
        fw_node producer = fw_tensor_at(graph, *input)->producer;
        if (fw_map_find(&members, &producer, sizeof producer))
            return FW_FAIL_AT(FW_INVALID, fw_node_at(graph, producer)->location,
                              "%s: the nodes are not given producers first: %s follows a reader", function,
                              fw_node_label(scratch, graph, producer));
    }
    return FW_OK;
}

static fw_status fuse(fw_arena *scratch, fw_graph *graph, fw_nodes nodes, fw_node *out) {
    if (!nodes.count || !nodes.items) return FW_BUILD_FAIL(graph, "fw_fuse: no nodes are given");
    FW_TRY(fw_check_members(scratch, graph, nodes, "fw_fuse"));
    fw_tensors inputs = outside_inputs(scratch, graph, nodes);
    fw_tensors outputs = fw_outputs_of(scratch, graph, nodes);
    fw_node saved = graph->insertion_point;
    fw_insert_before(graph, nodes.items[nodes.count - 1]);

    fw_node_data *fusion = NULL;
    FW_TRY(fw_open_node(scratch, graph, FW_OP_FUSION, inputs, FW_NO_ATTRS, &fusion));
    copier c = {scratch, graph, .merges_fusions = true};
    FW_TRY(fw_open_region(graph, fusion, 0, &c.to));
    for (size_t i = 0; i < inputs.count; i++) *counterpart(&c, inputs.items[i]) = fw_bind_region_input(c.to, i)->self;
    FW_EACH (node, nodes) FW_TRY(copy_node(&c, fw_node_at(graph, *node)));
    FW_EACH (output, outputs) fw_append_output(c.to, copied_tensor(&c, *output));
    FW_TRY(fw_close_node(scratch, graph, fusion, outputs.count));
    graph->insertion_point = saved;

    for (size_t i = 0; i < outputs.count; i++) {
        fw_copy_interface(fw_tensor_at(graph, fusion->results.items[i]), fw_tensor_at(graph, outputs.items[i]));
        FW_TRY(fw_replace_tensor(scratch, graph, outputs.items[i], fusion->results.items[i]));
    }
    FW_EACH (node, nodes) fw_remove_node(graph, fw_node_at(graph, *node));
    *out = fusion->self;
    return FW_OK;
}

fw_node fw_fuse(fw_graph *graph, fw_nodes nodes) {
    fw_node fusion = {0};
    FW_BUILD(graph, scratch, fuse(scratch, graph, nodes, &fusion));
    return fusion;
}

static fw_status copy_one(fw_arena *scratch, fw_graph *graph, const fw_graph *source, fw_node node, fw_tensors inputs,
                          fw_tensors *results) {
    const fw_node_data *data = fw_find_node(source, node);
    if (!data || !data->is_finished || source->sizes != graph->sizes || inputs.count != data->inputs.count ||
        (inputs.count && !inputs.items))
        return FW_BUILD_FAIL(graph, "fw_copy_node: it needs a node of a graph with the same sizes, and all its inputs");
    for (size_t i = data->operand_count; i < inputs.count; i++)
        FW_TRY(fw_expect_tensor(graph, inputs.items[i], "fw_copy_node"));
    fw_node_data *copy = NULL;
    FW_TRY(copy_node_on(&(copier){scratch, source, graph}, data, inputs.items, data->results.count, &copy));
    *results = fw_node_results(graph, copy->self);
    return FW_OK;
}

fw_tensors fw_copy_node(fw_graph *graph, const fw_graph *source, fw_node node, fw_tensors inputs) {
    fw_tensors results = fw_empty_handles(fw_node_results(source, node).count);
    FW_BUILD(graph, scratch, copy_one(scratch, graph, source, node, inputs, &results));
    return results;
}

static fw_status inline_attr(fw_arena *scratch, fw_graph *graph, fw_node node, fw_attr attr, fw_tensors parameters,
                             fw_tensors *results) {
    if (attr.kind != FW_ATTR_REGION) return FW_BUILD_FAIL(graph, "fw_inline_region: the node has no such region");
    fw_location saved = graph->next_location;
    fw_tensor *yielded = FW_NEW(graph->arena, fw_tensor, results->count);
    copier c = {scratch, graph, graph};
    FW_TRY(inline_region(&c, attr.as.region, fw_node_inputs(graph, node).items, parameters, yielded));
    graph->next_location = saved;
    results->items = yielded;
    return FW_OK;
}

fw_tensors fw_inline_region(fw_graph *graph, fw_node node, const char *name, fw_tensors parameters) {
    fw_attr attr = fw_node_attr(graph, node, name);
    size_t count = attr.kind == FW_ATTR_REGION ? attr.as.region->outputs.count : 1;
    fw_tensors results = {NULL, count};
    FW_BUILD(graph, scratch, inline_attr(scratch, graph, node, attr, parameters, &results));
    return results.items ? results : fw_empty_handles(count);
}

/* Solves `written` = `actual` for the one named size in it that has no value yet, if it is linear in that. */
static bool solve_size(copier *c, fw_dim *values, fw_dim written, fw_dim actual) {
    if (copied_size(c, written) != FW_NO_SIZE) return false;
    fw_sizes *sizes = c->to->sizes;
    for (size_t i = 0; i < fw_size_variable_count(c->from->sizes); i++) {
        if (values[i] != FW_NO_SIZE) continue;
        int64_t multiple = fw_size_variable_at(c->from->sizes, i)->multiple_of;
        values[i] = 0;
        fw_dim at_zero = copied_size(c, written);
        values[i] = multiple;
        fw_dim slope = fw_size_sub(sizes, copied_size(c, written), at_zero);
        fw_dim scaled = fw_size_mul(sizes, multiple, fw_size_sub(sizes, actual, at_zero));
        values[i] = slope == 0 ? FW_NO_SIZE : fw_size_div(sizes, scaled, slope);
        if (values[i] != FW_NO_SIZE) return true;
    }
    return false;
}

static fw_status match_operands(copier *c, fw_dim *values, fw_tensor *operands) {
    const fw_graph *callee = c->from;
    for (bool progressed = true; progressed;) {
        progressed = false;
        for (size_t i = 0; i < callee->inputs.count; i++) {
            const fw_type *written = fw_type_of(callee, callee->inputs.items[i]);
            const fw_type *actual = fw_type_of(c->to, operands[i]);
            for (int axis = 0; axis < written->rank && written->rank == actual->rank; axis++)
                progressed |= solve_size(c, values, written->dims[axis], actual->dims[axis]);
        }
    }
    for (size_t i = 0; i < fw_size_variable_count(callee->sizes); i++) {
        const fw_size_variable *size = fw_size_variable_at(callee->sizes, i);
        int namesake = fw_size_find(c->to->sizes, size->name);
        if (values[i] != FW_NO_SIZE)
            FW_TRY(check_size_value(size, c->scratch, c->to->sizes, values[i]));
        else if (namesake >= 0)
            values[i] = fw_size_variable_at(c->to->sizes, (size_t)namesake)->value;
    }
    for (size_t i = 0; i < callee->inputs.count; i++) {
        const fw_tensor_data *input = fw_tensor_at(callee, callee->inputs.items[i]);
        if (fw_tensor_is_literal(c->to, operands[i], NULL))
            FW_TRY(fw_make_cast(c->scratch, c->to, operands[i], input->type.dtype, &operands[i]));
        fw_type expected = copied_type(c, &input->type);
        if (!fw_types_equal(&expected, fw_type_of(c->to, operands[i])))
            return FW_FAIL(FW_INVALID, "its input %s is %s, but the operand is %s", input->name,
                           fw_type_text(c->scratch, callee->sizes, &input->type),
                           fw_type_text(c->scratch, c->to->sizes, fw_type_of(c->to, operands[i])));
    }
    return FW_OK;
}

static fw_status add_call(fw_arena *scratch, fw_graph *graph, const fw_graph *callee, fw_tensors given,
                          fw_tensors *results) {
    FW_TRY(expect_whole(callee));
    if (callee == graph->root) return FW_BUILD_FAIL(graph, "a graph cannot call itself");
    if (graph->root->usage.called_bytes > FW_MAX_CALLED_BYTES)
        return FW_BUILD_FAIL(graph,
                             "%s: each call copies its callee, and the copies have passed the limit of %d MiB; call "
                             "less, or pass large constants as operands",
                             callee->name, FW_MAX_CALLED_BYTES >> 20);
    size_t bytes_before = fw_arena_bytes_used(graph->arena);
    if (given.count != callee->inputs.count || (given.count && !given.items))
        return FW_BUILD_FAIL(graph, "%s takes %zu operands, not %zu", callee->name, callee->inputs.count, given.count);
    FW_EACH (operand, given) FW_TRY(fw_expect_tensor(graph, *operand, callee->name));
    fw_tensor *operands = FW_COPY(scratch, fw_tensor, given.items, given.count);
    fw_dim values[FW_MAX_NAMED_SIZES];
    for (size_t i = 0; i < FW_COUNT(values); i++) values[i] = FW_NO_SIZE;
    fw_location place = graph->next_location;
    FW_TRY(fw_status_within(match_operands(&(copier){scratch, callee, graph, values}, values, operands), place, "%s",
                            callee->name));

    fw_node_data *call = NULL;
    FW_TRY(fw_open_node(scratch, graph, FW_OP_CALL, (fw_tensors){operands, given.count},
                        FW_ATTRS(fw_text_attr("graph", callee->name)), &call));
    const fw_op_info *info = fw_op_info_of(FW_OP_CALL);
    int body = fw_find_attr(info, "body");
    copier c = {scratch, callee, .size_values = values};
    FW_TRY(fw_open_region(graph, call, (size_t)body, &c.to));
    FW_TRY(fw_status_within(copy_region(&c, &info->attrs[body]), place, "in the call of %s", callee->name));
    FW_TRY(fw_close_node(scratch, graph, call, 0));
    graph->root->usage.called_bytes += fw_arena_bytes_used(graph->arena) - bytes_before;
    *results = fw_node_results(graph, call->self);
    return FW_OK;
}

fw_tensors fw_call(fw_graph *graph, const fw_graph *callee, fw_tensors operands) {
    fw_tensors results = fw_empty_handles(callee && callee->outputs.count ? callee->outputs.count : 1);
    FW_BUILD(graph, scratch, add_call(scratch, graph, callee, operands, &results));
    return results;
}
