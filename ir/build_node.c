/* Adding nodes: operands and attributes are matched to the op table, and the op's rule gives the results. */
#include "ir/infer.h"
#include "ir/mutate.h"

#include <string.h>

static const char *kind_name(fw_attr_kind kind) {
    static const char *const names[] = {"nothing",         "an integer",       "a number", "true or false", "text",
                                        "a list of sizes", "a list of values", "a region", "a tensor"};
    return (size_t)kind < FW_COUNT(names) ? names[kind] : names[0];
}

static fw_status check_choice(fw_arena *scratch, const fw_attr_schema *schema, const char *word) {
    fw_text choices = {.arena = scratch};
    for (const char *const *choice = schema->choices; *choice; choice++) {
        if (!strcmp(*choice, word)) return FW_OK;
        fw_text_printf(&choices, "%s%s", choices.size ? ", " : "", *choice);
    }
    return FW_REJECT("%s is \"%s\", but must be one of: %s", schema->initial.name, word, fw_text_string(&choices));
}

/* Checks a value against its schema and copies what it points to. An integer serves as a real or a list of one. */
static fw_status adopt_attr(fw_arena *scratch, fw_graph *graph, const fw_attr_schema *schema, fw_attr given,
                            fw_attr *out) {
    const char *name = schema->initial.name;
    fw_attr_kind kind = schema->initial.kind;
    const fw_dim single = given.as.integer;
    if (given.kind == FW_ATTR_INT && kind == FW_ATTR_INTS) given = fw_ints_attr(name, (fw_dims){&single, 1});
    if (given.kind == FW_ATTR_INT && kind == FW_ATTR_REAL && fw_dim_is_number(single))
        given = fw_real_attr(name, (double)single);
    if (given.kind != kind || kind == FW_ATTR_REGION)
        return FW_REJECT("%s must be %s, not %s", name, kind_name(kind), kind_name(given.kind));
    bool points = kind == FW_ATTR_TEXT || ((kind == FW_ATTR_INTS || kind == FW_ATTR_DATA) && given.count);
    if (points && !given.as.data) return FW_REJECT("%s is NULL", name);

    *out = (fw_attr){name, kind, .as = given.as};
    if (kind == FW_ATTR_TEXT) {
        if (schema->choices) FW_TRY(check_choice(scratch, schema, given.as.text));
        out->as.text = fw_copy_string(graph->arena, given.as.text);
    } else if (kind == FW_ATTR_DATA) {
        if (!fw_is_dtype(given.data_type) || given.count > INT64_MAX / 8)
            return FW_REJECT("%s has no valid type or count", name);
        int64_t size = fw_packed_bytes(given.data_type, (int64_t)given.count);
        *out = fw_data_attr(name, given.data_type, FW_COPY(graph->arena, char, given.as.data, size), given.count);
    } else if (kind == FW_ATTR_INTS) {
        *out =
            fw_ints_attr(name, (fw_dims){FW_COPY(graph->arena, fw_dim, given.as.integers, given.count), given.count});
    }
    fw_dims sizes =
        kind == FW_ATTR_INTS ? (fw_dims){out->as.integers, out->count} : (fw_dims){&single, kind == FW_ATTR_INT};
    FW_EACH (size, sizes)
        if (!fw_size_is_valid(graph->sizes, *size))
            return FW_REJECT("%s is too large, or is no size of this graph", name);
    return FW_OK;
}

static fw_status set_attrs(fw_arena *scratch, fw_graph *graph, fw_node_data *node, fw_attrs attrs) {
    const fw_op_info *info = fw_op_info_of(node->op);
    for (const fw_attr_schema *schema = info->attrs; schema->initial.name; schema++)
        FW_PUSH(graph->arena, node->attrs, (fw_attr){schema->initial.name});
    FW_EACH (attr, attrs) {
        if (attr->kind == FW_ATTR_OPERAND || attr->kind == FW_ATTR_UNSET) continue;
        int position = fw_find_attr(info, attr->name);
        if (position < 0) return FW_REJECT("there is no attribute \"%s\"", attr->name);
        if (node->attrs.items[position].kind) return FW_REJECT("%s is given twice", attr->name);
        FW_TRY(adopt_attr(scratch, graph, &info->attrs[position], *attr, &node->attrs.items[position]));
    }
    for (size_t i = 0; i < node->attrs.count; i++)
        if (!node->attrs.items[i].kind && !info->attrs[i].required && !info->attrs[i].optional)
            node->attrs.items[i] = info->attrs[i].initial;
    return FW_OK;
}

static fw_status set_operands(fw_arena *scratch, fw_graph *graph, fw_node_data *node, fw_tensors given,
                              fw_attrs attrs) {
    const char *const *names = fw_op_info_of(node->op)->operands;
    fw_arity arity = fw_arity_of(names);
    if (given.count > arity.named && !arity.repeats)
        return FW_REJECT("it takes %s%zu operand%s, not %zu", arity.required < arity.named ? "at most " : "",
                         arity.named, arity.named == 1 ? "" : "s", given.count);
    node->operand_count = arity.repeats ? given.count : arity.named;
    fw_tensor *operands = FW_NEW(scratch, fw_tensor, node->operand_count);
    for (size_t i = 0; i < given.count; i++) operands[i] = given.items[i];
    FW_EACH (attr, attrs) {
        if (attr->kind != FW_ATTR_OPERAND) continue;
        int position = arity.repeats ? -1 : fw_find_port(names, attr->name);
        if (position < 0) return FW_REJECT("there is no operand \"%s\"", attr->name);
        if (operands[position].id) return FW_REJECT("%s is given twice", attr->name);
        operands[position] = attr->as.operand;
    }
    for (size_t i = 0; i < node->operand_count; i++) {
        const char *name = names[i < arity.named ? i : arity.named - 1];
        if (operands[i].id ? !fw_find_tensor(graph, operands[i]) : !fw_port_is_optional(name))
            return FW_REJECT("operand %.*s is %s", (int)fw_port_name_length(name), name,
                             operands[i].id ? "no tensor of this graph" : "missing");
        fw_append_input(graph, node, operands[i]);
    }
    return FW_OK;
}

static fw_status at_node(fw_status status, const fw_node_data *node) {
    return fw_status_within(status, node->location, "%s", fw_op_name(node->op));
}

fw_status fw_open_node(fw_arena *scratch, fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs,
                       fw_node_data **out) {
    if (!fw_op_name(op)) return FW_BUILD_FAIL(graph, "%d is not an op", (int)op);
    if ((operands.count && !operands.items) || (attrs.count && !attrs.items))
        return FW_BUILD_FAIL(graph, "%s: a list is NULL but its count is not 0", fw_op_name(op));
    FW_EACH (attr, attrs)
        if (!attr->name) return FW_BUILD_FAIL(graph, "%s: an attribute has no name", fw_op_name(op));
    if (graph->root->usage.nodes++ >= FW_MAX_NODES)
        return FW_BUILD_FAIL(graph, "there are more than the limit of %d nodes", FW_MAX_NODES);
    if (operands.count > FW_MAX_PORTS)
        return FW_BUILD_FAIL(graph, "%s: it has more than the limit of %d operands", fw_op_name(op), FW_MAX_PORTS);
    fw_node_data *node = *out = FW_NEW(graph->arena, fw_node_data, 1);
    *node = (fw_node_data){.self = {(uint32_t)graph->nodes.count}, .op = op, .location = graph->next_location};
    FW_PUSH(graph->arena, graph->nodes, node);
    FW_TRY(at_node(set_operands(scratch, graph, node, operands, attrs), node));
    return at_node(set_attrs(scratch, graph, node, attrs), node);
}

static fw_status add_results(fw_arena *scratch, fw_graph *graph, fw_node_data *node, size_t count) {
    const fw_op_info *info = fw_op_info_of(node->op);
    for (size_t i = 0; i < node->attrs.count; i++) {
        const fw_attr *attr = &node->attrs.items[i];
        if (info->attrs[i].required && !attr->kind) return FW_REJECT("%s is missing", attr->name);
        if (attr->kind == FW_ATTR_REGION && !attr->as.region->outputs.count)
            return FW_REJECT("%s yields nothing", attr->name);
    }
    fw_inference inference = {scratch, graph, graph->sizes, node, count};
    FW_TRY(info->infer(&inference));
    fw_arity arity = fw_arity_of(info->results);
    size_t least = arity.repeats ? inference.results.count : arity.required;
    if (count && (count < least || count > inference.results.count))
        return FW_REJECT("it gives %s%zu result%s, not %zu",
                         least == inference.results.count ? ""
                         : count < least                  ? "at least "
                                                          : "at most ",
                         count < least ? least : inference.results.count, inference.results.count == 1 ? "" : "s",
                         count);
    for (size_t i = 0; i < (count ? count : least); i++) {
        FW_TRY(fw_check_dims(scratch, graph, &inference.results.items[i]));
        fw_tensor_data *result = fw_make_tensor(graph, FW_TENSOR_RESULT, &inference.results.items[i]);
        result->producer = node->self;
        result->location = node->location;
        FW_PUSH(graph->arena, node->results, result->self);
    }
    return FW_OK;
}

fw_status fw_close_node(fw_arena *scratch, fw_graph *graph, fw_node_data *node, size_t result_count) {
    FW_TRY(at_node(add_results(scratch, graph, node, result_count), node));
    fw_link_node(graph, node, graph->insertion_point);
    node->is_finished = true;
    return FW_OK;
}

static fw_status add_node(fw_arena *scratch, fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs,
                          size_t result_count, fw_tensors *results) {
    fw_node_data *node = NULL;
    FW_TRY(fw_open_node(scratch, graph, op, operands, attrs, &node));
    FW_TRY(fw_close_node(scratch, graph, node, result_count));
    *results = fw_node_results(graph, node->self);
    return FW_OK;
}

fw_status fw_make_cast(fw_arena *scratch, fw_graph *graph, fw_tensor tensor, fw_dtype type, fw_tensor *out) {
    fw_tensors results = fw_empty_handles(1);
    FW_TRY(add_node(scratch, graph, FW_OP_CAST, FW_TENSORS(tensor), FW_NO_ATTRS, 1, &results));
    *out = results.items[0];
    if (type) fw_tensor_at(graph, *out)->type.dtype = type;
    return FW_OK;
}

fw_tensors fw_apply_many(fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs, size_t result_count) {
    fw_tensors results =
        fw_empty_handles(result_count ? result_count : fw_arity_of(fw_op_info_of(op)->results).required);
    FW_BUILD(graph, scratch, add_node(scratch, graph, op, operands, attrs, result_count, &results));
    return results;
}

fw_tensor fw_apply(fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs) {
    return fw_apply_many(graph, op, operands, attrs, 0).items[0];
}

fw_node fw_begin_node(fw_graph *graph, fw_op op, fw_tensors operands, fw_attrs attrs) {
    fw_node_data *node = NULL;
    FW_BUILD(graph, scratch, fw_open_node(scratch, graph, op, operands, attrs, &node));
    return node && !graph->root->error ? node->self : (fw_node){0};
}

static fw_status expect_open(const fw_graph *graph, fw_node node, const char *function) {
    const fw_node_data *data = fw_find_node(graph, node);
    if (data && !data->is_finished) return FW_OK;
    return FW_BUILD_FAIL(graph, "%s: the node is not between fw_begin_node and fw_finish_node", function);
}

fw_status fw_add_parameters(fw_arena *scratch, fw_graph *region, const fw_attr_schema *schema) {
    fw_node_data *node = fw_node_at(region->outer, region->owner);
    if (!schema->parameters) {
        for (size_t i = 0; i < node->operand_count; i++) fw_bind_region_input(region, i);
        return FW_OK;
    }
    fw_inference inference = {scratch, region->outer, region->sizes, node};
    FW_TRY(at_node(schema->parameters(&inference), node));
    for (size_t i = 0; i < inference.results.count; i++)
        fw_make_input(region, FW_TENSOR_INPUT, &inference.results.items[i], schema->choices[i]);
    return FW_OK;
}

static fw_status add_region(fw_arena *scratch, fw_graph *graph, fw_node node, const char *name, fw_graph **out) {
    FW_TRY(expect_open(graph, node, "fw_add_region"));
    fw_node_data *data = fw_node_at(graph, node);
    const fw_op_info *info = fw_op_info_of(data->op);
    int position = name ? fw_find_attr(info, name) : -1;
    if (position < 0 || info->attrs[position].initial.kind != FW_ATTR_REGION)
        return FW_BUILD_FAIL(graph, "%s: there is no region \"%s\"", info->name, name ? name : "");
    if (data->attrs.items[position].kind) return FW_BUILD_FAIL(graph, "%s: %s is given twice", info->name, name);
    fw_graph *region = NULL;
    FW_TRY(fw_open_region(graph, data, (size_t)position, &region));
    FW_TRY(fw_add_parameters(scratch, region, &info->attrs[position]));
    *out = region;
    return FW_OK;
}

fw_graph *fw_add_region(fw_graph *graph, fw_node node, const char *name) {
    fw_graph *region = NULL;
    FW_BUILD(graph, scratch, add_region(scratch, graph, node, name, &region));
    return region;
}

static fw_status capture(fw_graph *region, fw_tensor outer, fw_tensor *out) {
    if (!region->outer) return FW_BUILD_FAIL(region, "fw_capture: the graph is not a region");
    FW_TRY(fw_expect_tensor(region->outer, outer, "fw_capture"));
    const fw_tensor_data *data = fw_tensor_at(region->outer, outer);
    if (data->kind == FW_TENSOR_LITERAL) {
        *out = fw_make_literal(region, data->type.dtype, data->literal);
        return FW_OK;
    }
    fw_node_data *owner = fw_node_at(region->outer, region->owner);
    FW_EACH (input, region->inputs) {
        int position = fw_tensor_at(region, *input)->outer_position;
        *out = *input;
        if (position >= 0 && owner->inputs.items[position].id == outer.id) return FW_OK;
    }
    if (owner->inputs.count >= FW_MAX_PORTS)
        return FW_BUILD_FAIL(region, "%s: it reads more than the limit of %d tensors", fw_op_name(owner->op),
                             FW_MAX_PORTS);
    fw_append_input(region->outer, owner, outer);
    *out = fw_bind_region_input(region, owner->inputs.count - 1)->self;
    return FW_OK;
}

fw_tensor fw_capture(fw_graph *region, fw_tensor outer) {
    fw_tensor tensor = {0};
    FW_BUILD(region, scratch, capture(region, outer, &tensor));
    return tensor;
}

static fw_status finish_node(fw_arena *scratch, fw_graph *graph, fw_node node, size_t result_count,
                             fw_tensors *results) {
    FW_TRY(expect_open(graph, node, "fw_finish_node"));
    FW_TRY(fw_close_node(scratch, graph, fw_node_at(graph, node), result_count));
    *results = fw_node_results(graph, node);
    return FW_OK;
}

fw_tensors fw_finish_node(fw_graph *graph, fw_node node, size_t result_count) {
    fw_tensors results = fw_empty_handles(result_count ? result_count : 1);
    FW_BUILD(graph, scratch, finish_node(scratch, graph, node, result_count, &results));
    return results;
}

fw_tensor fw_matmul(fw_graph *graph, fw_tensor a, fw_tensor b) {
    return fw_apply(graph, FW_OP_MATMUL, FW_TENSORS(a, b), FW_NO_ATTRS);
}

fw_tensor fw_select(fw_graph *graph, fw_tensor condition, fw_tensor a, fw_tensor b) {
    return fw_apply(graph, FW_OP_SELECT, FW_TENSORS(condition, a, b), FW_NO_ATTRS);
}

#define FW_OP(...)
#define FW_UNARY(ID, name, ...)                                                                                        \
    fw_tensor fw_##name(fw_graph *graph, fw_tensor x) {                                                                \
        return fw_apply(graph, FW_OP_##ID, FW_TENSORS(x), FW_NO_ATTRS);                                                \
    }
#define FW_BINARY(ID, name, ...)                                                                                       \
    fw_tensor fw_##name(fw_graph *graph, fw_tensor a, fw_tensor b) {                                                   \
        return fw_apply(graph, FW_OP_##ID, FW_TENSORS(a, b), FW_NO_ATTRS);                                             \
    }
#include <fusewright/ops.def>
