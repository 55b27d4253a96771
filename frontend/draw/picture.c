/* From a graph to its picture. */
#include "frontend/draw/drawing.h"
#include "ir/text/text.h"

enum { MOST_VALUES_SHOWN = 8 };

typedef struct {
    fw_arena *arena, *scratch;
    fw_sizes *sizes; /* an extension of the graph's, which must not change */
    fw_picture picture;
    fw_node owner;
} painter;

/* A graph or region that is being drawn. */
typedef struct {
    const fw_graph *graph;
    int *tensors; /* the drawn one by id; FW_NO_PART for literals */
    int box;
} scope;

const char *fw_place_text(fw_arena *arena, fw_location where) {
    if (!where.file) return NULL;
    const char *file = fw_printable(arena, where.file);
    return where.line ? fw_format(arena, "%s:%u:%u", file, where.line, where.column) : fw_copy_string(arena, file);
}

bool fw_is_through_memory(const fw_picture *picture, const fw_drawn_edge *edge) {
    const fw_drawn_tensor *tensor = &picture->tensors.items[edge->tensor];
    fw_node from = picture->nodes.items[tensor->node].owner, to = picture->nodes.items[edge->reader].owner;
    return tensor->bytes >= 0 && (from.id != to.id || !from.id);
}

static scope open_scope(const painter *p, const fw_graph *graph, int box) {
    scope s = {graph, FW_NEW(p->scratch, int, graph->tensors.count), box};
    for (size_t id = 0; id < graph->tensors.count; id++) s.tensors[id] = FW_NO_PART;
    return s;
}

static const char *shown_name(const painter *p, const char *name) {
    return name ? fw_copy_string(p->arena, fw_printable(p->scratch, name)) : NULL;
}

static int add_box(painter *p, fw_box_kind kind, const char *title, int parent) {
    FW_PUSH(p->arena, p->picture.boxes, (fw_drawn_box){kind, shown_name(p, title), parent, p->owner});
    return (int)p->picture.boxes.count - 1;
}

static int add_node(painter *p, const scope *s, fw_drawn_node node, fw_location where) {
    node.place = fw_place_text(p->arena, where);
    node.box = s->box;
    node.owner = p->owner;
    FW_PUSH(p->arena, p->picture.nodes, node);
    return (int)p->picture.nodes.count - 1;
}

static void add_edge(painter *p, int tensor, int reader, const char *port) {
    if (tensor != FW_NO_PART) FW_PUSH(p->arena, p->picture.edges, (fw_drawn_edge){tensor, reader, port});
}

static int64_t bytes_of(const painter *p, const fw_graph *graph, const fw_tensor_data *tensor) {
    if (graph->outer || tensor->kind == FW_TENSOR_SCALAR) return -1;
    fw_dim bytes = fw_count_tensor_bytes(p->sizes, tensor);
    return bytes == FW_NO_SIZE ? -1 : fw_typical(p->sizes, bytes);
}

static fw_drawn_tensor describe_tensor(const painter *p, const fw_graph *graph, fw_tensor handle, int node) {
    const fw_tensor_data *tensor = fw_tensor_at(graph, handle);
    const char *strides = graph->outer || fw_is_row_major(p->sizes, tensor)
                              ? NULL
                              : fw_size_list_text(p->scratch, p->sizes, tensor->strides, (size_t)tensor->type.rank);
    return (fw_drawn_tensor){node, shown_name(p, tensor->name),
                             fw_copy_string(p->arena, fw_type_text(p->scratch, p->sizes, &tensor->type)),
                             fw_copy_string(p->arena, strides), bytes_of(p, graph, tensor)};
}

static void add_tensor(painter *p, const scope *s, fw_tensor tensor, int node) {
    s->tensors[tensor.id] = (int)p->picture.tensors.count;
    FW_PUSH(p->arena, p->picture.tensors, describe_tensor(p, s->graph, tensor, node));
}

/* Nodes */

static const char *port_name(const painter *p, fw_op op, size_t position) {
    const char *const *ports = fw_op_info_of(op)->operands;
    size_t count = fw_arity_of(ports).named;
    const char *port = ports[position < count ? position : count - 1];
    return fw_copy_chars(p->arena, port, fw_port_name_length(port));
}

static void print_attr(fw_text *text, const fw_sizes *sizes, const fw_attr_schema *schema, const fw_attr *attr) {
    if (attr->kind == FW_ATTR_UNSET || attr->kind == FW_ATTR_REGION) return;
    if (!schema->required && !schema->optional && fw_attrs_equal(attr, &schema->initial)) return;
    fw_text_printf(text, "%s%s=", text->size ? ", " : "", schema->initial.name);
    if (attr->kind == FW_ATTR_DATA && attr->count > MOST_VALUES_SHOWN)
        fw_text_printf(text, "(%zu of them)", attr->count);
    else
        fw_print_attr(text, sizes, schema, attr);
}

static const char *detail_of(const painter *p, const fw_graph *graph, const fw_node_data *node) {
    fw_text text = {.arena = p->scratch};
    for (size_t i = 0; i < node->operand_count; i++) {
        if (!fw_tensor_is_literal(graph, node->inputs.items[i], NULL)) continue;
        const fw_tensor_data *literal = fw_tensor_at(graph, node->inputs.items[i]);
        fw_text_printf(&text, "%s%s=", text.size ? ", " : "", port_name(p, node->op, i));
        fw_print_scalar(&text, literal->type.dtype, literal->literal);
    }
    for (size_t i = 0; i < node->attrs.count; i++)
        print_attr(&text, p->sizes, &fw_op_info_of(node->op)->attrs[i], &node->attrs.items[i]);
    return fw_copy_string(p->arena, text.data);
}

static void draw_node(painter *p, const scope *s, const fw_node_data *node);

/* A region's input is the owner's own tensor, unless the op defines it. Those that nothing reads are left out. */
static scope draw_region(painter *p, const scope *outer, const fw_node_data *owner, size_t attr, int box) {
    const fw_graph *region = owner->attrs.items[attr].as.region;
    const char *const *names = fw_op_info_of(owner->op)->attrs[attr].choices;
    scope s = open_scope(p, region, box);
    for (size_t i = 0; i < region->inputs.count; i++) {
        const fw_tensor_data *input = fw_tensor_at(region, region->inputs.items[i]);
        if (input->outer_position >= 0) {
            s.tensors[input->self.id] = outer->tensors[owner->inputs.items[input->outer_position].id];
        } else if (input->users.count || input->is_output) {
            fw_drawn_node drawn = {FW_DRAWN_PARAMETER, .label = shown_name(p, input->name ? input->name : names[i])};
            add_tensor(p, &s, input->self, add_node(p, &s, drawn, owner->location));
        }
    }
    FW_EACH_NODE (node, region) draw_node(p, &s, fw_node_at(region, node));
    return s;
}

/* A fusion or a call is only the box round its body. */
static void draw_body(painter *p, const scope *s, const fw_node_data *node) {
    bool is_call = node->op == FW_OP_CALL;
    fw_attr callee = is_call ? fw_node_attr(s->graph, node->self, "graph") : (fw_attr){0};
    const char *title =
        callee.kind == FW_ATTR_TEXT ? fw_format(p->scratch, "call %s", callee.as.text) : fw_op_name(node->op);
    int first_own = (int)p->picture.tensors.count;
    scope body = draw_region(p, s, node, (size_t)fw_find_attr(fw_op_info_of(node->op), "body"),
                             add_box(p, is_call ? FW_BOX_CALL : FW_BOX_FUSION, title, s->box));
    for (size_t i = 0; i < node->results.count; i++) {
        int yielded = body.tensors[body.graph->outputs.items[i].id];
        s->tensors[node->results.items[i].id] = yielded;
        if (yielded < first_own) continue;
        /* Only the tensor outside has a layout and a place in memory. */
        fw_drawn_tensor *tensor = &p->picture.tensors.items[yielded];
        *tensor = describe_tensor(p, s->graph, node->results.items[i], tensor->node);
    }
}

static void draw_op(painter *p, const scope *s, const fw_node_data *node) {
    const fw_attr_schema *schemas = fw_op_info_of(node->op)->attrs;
    FW_VEC(fw_drawn_edge) yields = {0};
    for (size_t i = 0; i < node->attrs.count; i++) {
        if (node->attrs.items[i].kind != FW_ATTR_REGION) continue;
        const char *name = schemas[i].initial.name;
        scope region = draw_region(p, s, node, i, add_box(p, FW_BOX_REGION, name, s->box));
        FW_EACH (output, region.graph->outputs)
            FW_PUSH(p->scratch, yields, (fw_drawn_edge){region.tensors[output->id], .port = name});
    }
    fw_drawn_node drawn = {FW_DRAWN_OP, fw_op_name(node->op), fw_node_label(p->arena, s->graph, node->self),
                           detail_of(p, s->graph, node)};
    int self = add_node(p, s, drawn, node->location);
    for (size_t i = 0; i < node->operand_count; i++)
        add_edge(p, s->tensors[node->inputs.items[i].id], self, port_name(p, node->op, i));
    FW_EACH (yield, yields) add_edge(p, yield->tensor, self, yield->port);
    FW_EACH (result, node->results) add_tensor(p, s, *result, self);
}

static void draw_node(painter *p, const scope *s, const fw_node_data *node) {
    if (node->op == FW_OP_FUSION || node->op == FW_OP_CALL)
        draw_body(p, s, node);
    else
        draw_op(p, s, node);
}

/* The whole graph */

static void draw_input(painter *p, const scope *s, const fw_tensor_data *input) {
    fw_drawn_node drawn = {FW_DRAWN_INPUT, .label = shown_name(p, fw_tensor_label(p->scratch, s->graph, input->self)),
                           .detail = input->kind == FW_TENSOR_SCALAR ? "by value" : NULL};
    add_tensor(p, s, input->self, add_node(p, s, drawn, input->location));
}

static void draw_output(painter *p, const scope *s, const fw_tensor_data *output) {
    fw_drawn_node drawn = {FW_DRAWN_OUTPUT,
                           .label = shown_name(p, fw_tensor_label(p->scratch, s->graph, output->self))};
    if (output->overwrites.id)
        drawn.detail = fw_format(p->arena, "over %s", fw_tensor_label(p->scratch, s->graph, output->overwrites));
    add_edge(p, s->tensors[output->self.id], add_node(p, s, drawn, (fw_location){0}), NULL);
}

/* `counted_by` holds the last node that counted each tensor, so that reading one twice counts once. */
static void count_bytes(painter *p, const scope *s, fw_tensors tensors, fw_node *counted_by) {
    FW_EACH (tensor, tensors) {
        int drawn = s->tensors[tensor->id];
        if (drawn == FW_NO_PART || counted_by[tensor->id].id == p->owner.id) continue;
        counted_by[tensor->id] = p->owner;
        int64_t bytes = p->picture.tensors.items[drawn].bytes;
        if (bytes > 0) p->picture.bytes += (double)bytes;
    }
}

fw_picture fw_picture_of(fw_arena *arena, const fw_graph *graph, const fw_job *lowered) {
    fw_arena *scratch = fw_arena_new(arena);
    painter p = {arena, scratch, fw_sizes_extend(scratch, graph->sizes)};
    scope top = open_scope(&p, graph, FW_NO_PART);
    fw_node *counted_by = FW_NEW(scratch, fw_node, graph->tensors.count);
    bool *is_unit = FW_NEW(scratch, bool, graph->nodes.count);
    if (lowered)
        FW_EACH (unit, lowered->units) is_unit[(*unit)->node.id] = true;

    FW_EACH (input, graph->inputs) draw_input(&p, &top, fw_tensor_at(graph, *input));
    FW_EACH_NODE (node, graph) {
        const fw_node_data *data = fw_node_at(graph, node);
        scope s = top;
        p.owner = node;
        if (is_unit[node.id] && data->op != FW_OP_FUSION) s.box = add_box(&p, FW_BOX_UNIT, "unit", FW_NO_PART);
        draw_node(&p, &s, data);
        if (lowered && !is_unit[node.id]) continue;
        count_bytes(&p, &top, fw_node_inputs(graph, node), counted_by);
        count_bytes(&p, &top, fw_node_results(graph, node), counted_by);
    }
    p.owner = (fw_node){0};
    FW_EACH (output, graph->outputs) draw_output(&p, &top, fw_tensor_at(graph, *output));
    fw_arena_free(scratch);
    return p.picture;
}
