/* Whole graphs as text. */
#include "ir/text/lexer.h"
#include "ir/text/naming.h"
#include "ir/text/text.h"

#include <inttypes.h>

enum { INDENT = 2 };

/* A graph or region that is being printed. */
typedef struct {
    fw_text *text;
    fw_sizes *sizes; /* an extension of the graph's, which must not change */
    const fw_graph *graph;
    const char **spellings;
    const int64_t *uids; /* of inputs and outputs, by id; NULL in a region */
    int indent;
    bool is_identity;
} printer;

static void print_block(const printer *p, const char *closing_word);

static void print_dims(const printer *p, const char *prefix, const fw_dim *dims, int rank) {
    fw_text_add(p->text, prefix);
    fw_text_add(p->text, fw_size_list_text(p->text->arena, p->sizes, dims, (size_t)rank));
}

static void print_typed_name(const printer *p, fw_tensor tensor) {
    const fw_type *type = fw_type_of(p->graph, tensor);
    fw_text_printf(p->text, "%s: ", p->spellings[tensor.id]);
    print_dims(p, fw_dtype_name(type->dtype), type->dims, type->rank);
}

static void print_declaration(const printer *p, fw_tensor handle) {
    const fw_tensor_data *tensor = fw_tensor_at(p->graph, handle);
    print_typed_name(p, handle);
    /* The stride of an axis of one element moves nothing, but a plan still reports it. */
    if (p->is_identity || !fw_is_row_major(p->sizes, tensor))
        print_dims(p, " strides", tensor->strides, tensor->type.rank);
    if (tensor->alignment != FW_DEFAULT_ALIGNMENT) fw_text_printf(p->text, " align %zu", tensor->alignment);
    if (tensor->kind == FW_TENSOR_SCALAR) fw_text_add(p->text, " by_value");
    if (tensor->overwrites.id) fw_text_printf(p->text, " over %s", p->spellings[tensor->overwrites.id]);
    if (tensor->has_uid)
        fw_text_printf(p->text, " uid %" PRId64, tensor->uid);
    else if (p->uids && p->uids[handle.id])
        fw_text_printf(p->text, " uid %" PRId64, p->uids[handle.id]);
}

static void print_name(const printer *p, fw_tensor tensor) { fw_text_add(p->text, p->spellings[tensor.id]); }

static void print_list(const printer *p, const fw_tensor *tensors, size_t count,
                       void (*print_item)(const printer *, fw_tensor)) {
    for (size_t i = 0; i < count; i++) {
        if (i) fw_text_add(p->text, ", ");
        print_item(p, tensors[i]);
    }
}

static bool is_attr_printed(const printer *p, const fw_node_data *node, const fw_attr_schema *schema,
                            const fw_attr *attr) {
    if (attr->kind == FW_ATTR_UNSET || attr->kind == FW_ATTR_REGION) return false;
    if (attr->kind == FW_ATTR_DATA && node->op == FW_OP_CONSTANT && !p->is_identity)
        return fw_node_attr(p->graph, node->self, "file").kind == FW_ATTR_UNSET;
    return schema->required || schema->optional || !fw_attrs_equal(attr, &schema->initial);
}

static void print_attr(const printer *p, const fw_attr_schema *schema, const fw_attr *attr) {
    if (attr->kind != FW_ATTR_DATA || !p->is_identity) {
        fw_print_attr(p->text, p->sizes, schema, attr);
        return;
    }
    fw_text_printf(p->text, "%s[%zu]", fw_dtype_name(attr->data_type), attr->count);
    fw_text_write(p->text, attr->as.data, (size_t)fw_packed_bytes(attr->data_type, (int64_t)attr->count));
}

/* Operands go by position up to the first optional one, and by name from there. */
static void print_arguments(const printer *p, const fw_node_data *node) {
    const fw_op_info *info = fw_op_info_of(node->op);
    size_t port_count = fw_arity_of(info->operands).named;
    const char *separator = "";
    bool is_by_name = false;
    for (size_t i = 0; i < node->operand_count; i++) {
        const char *port = info->operands[i < port_count ? i : port_count - 1];
        is_by_name |= fw_port_is_optional(port);
        if (!node->inputs.items[i].id) continue;
        fw_text_add(p->text, separator);
        if (is_by_name) fw_text_printf(p->text, "%.*s=", (int)fw_port_name_length(port), port);
        print_name(p, node->inputs.items[i]);
        separator = ", ";
    }
    for (size_t i = 0; i < node->attrs.count; i++) {
        if (!is_attr_printed(p, node, &info->attrs[i], &node->attrs.items[i])) continue;
        fw_text_printf(p->text, "%s%s=", separator, info->attrs[i].initial.name);
        print_attr(p, &info->attrs[i], &node->attrs.items[i]);
        separator = ", ";
    }
}

/* A body follows its call on the same line. A region whose parameters the op defines has its own, with their types. */
static void print_region(const printer *outer, const fw_attr_schema *schema, const fw_graph *region) {
    printer p = {outer->text, outer->sizes, region, .indent = outer->indent, .is_identity = outer->is_identity};
    p.spellings = fw_spell_region_tensors(p.text->arena, region, schema, outer->spellings);
    if (schema->parameters) {
        p.indent += INDENT;
        fw_text_printf(p.text, "\n%*s%s(", p.indent, "", schema->initial.name);
    } else {
        fw_text_printf(p.text, " %s(", schema->initial.name);
    }
    print_list(&p, region->inputs.items, fw_parameter_count(region),
               schema->parameters ? print_typed_name : print_name);
    print_block(&p, "yield");
}

static void print_node(const printer *p, const fw_node_data *node) {
    const fw_op_info *info = fw_op_info_of(node->op);
    fw_text_printf(p->text, "%*s", p->indent, "");
    print_list(p, node->results.items, node->results.count, print_declaration);
    fw_text_printf(p->text, " = %s(", info->name);
    print_arguments(p, node);
    fw_text_add(p->text, ")");
    for (size_t i = 0; i < node->attrs.count; i++)
        if (node->attrs.items[i].kind == FW_ATTR_REGION)
            print_region(p, &info->attrs[i], node->attrs.items[i].as.region);
    fw_text_add(p->text, "\n");
}

/* From the parenthesis that closes the inputs to the last brace. */
static void print_block(const printer *p, const char *closing_word) {
    const fw_graph *graph = p->graph;
    printer inner = *p;
    inner.indent += INDENT;
    fw_text_add(p->text, ") {\n");
    FW_EACH_NODE (node, graph) print_node(&inner, fw_node_at(graph, node));
    fw_text_printf(p->text, "%*s%s%s", inner.indent, "", closing_word, graph->outputs.count ? " " : "");
    print_list(p, graph->outputs.items, graph->outputs.count, print_name);
    fw_text_printf(p->text, "\n%*s}", p->indent, "");
}

static void print_graph(fw_text *text, const fw_graph *graph, bool is_identity) {
    fw_arena *arena = text->arena;
    printer p = {text,
                 fw_sizes_extend(arena, graph->sizes),
                 graph,
                 fw_spell_tensors(arena, graph),
                 fw_missing_uids(arena, graph),
                 .is_identity = is_identity};
    fw_text_printf(text, "fusewright %d\n", FW_TEXT_VERSION);
    for (size_t i = 0; i < fw_size_variable_count(p.sizes); i++)
        fw_text_printf(text, "size %s\n", fw_size_range_text(arena, fw_size_variable_at(p.sizes, i)));
    fw_text_printf(text, "graph %s(", fw_spell_name(arena, graph->name));
    print_list(&p, graph->inputs.items, graph->inputs.count, print_declaration);
    print_block(&p, "return");
    fw_text_add(text, "\n");
}

void fw_print_graph(fw_text *text, const fw_graph *graph) { print_graph(text, graph, false); }
void fw_print_identity(fw_text *text, const fw_graph *graph) { print_graph(text, graph, true); }

static fw_status hand_over_text(fw_arena *scratch, const fw_graph *graph, char **out) {
    FW_TRY(fw_graph_status(graph));
    fw_text text = {.arena = scratch};
    fw_print_graph(&text, graph);
    *out = fw_hand_over(text.data, text.size);
    return FW_OK;
}

fw_status fw_graph_print(const fw_graph *graph, char **text) {
    if (text) *text = NULL;
    if (!graph || !text) return FW_FAIL(FW_INVALID, "fw_graph_print: an argument is NULL");
    FW_RETURN_GUARDED(scratch, hand_over_text(scratch, graph, text));
}
