/* A drawing as one page: the files of page/, which the build embeds, round the stages as JSON. Users' names appear
 * only in the JSON, and the scripts only ever set them as text. */
#include "frontend/draw/drawing.h"
#include "lower/json.h"

#include <assert.h>
#include <string.h>

extern const unsigned char fw_page_html[], fw_page_css[], fw_layout_js[], fw_scene_js[], fw_panels_js[], fw_viewer_js[];

static const char *const changes[] = {[FW_ALTERED] = "altered", [FW_ADDED] = "added"};

/* What is absent is left out, which halves the page. */
static void put_text(json_t *json, const char *key, const char *text) {
    if (text) fw_json_put_text(json, key, text);
}

static void put_part(json_t *json, const char *key, int position) {
    if (position != FW_NO_PART) fw_json_put_integer(json, key, position);
}

static void put_unit(json_t *json, const fw_drawn_unit *unit) {
    put_text(json, "method", unit->method);
    put_text(json, "kernels", unit->kernels);
    put_text(json, "knobs", unit->knobs);
    fw_json_put_integer(json, "flops", unit->flops);
    fw_json_put_integer(json, "bytes", unit->bytes);
    fw_json_put_real(json, "microseconds", unit->microseconds);
}

static void put_box(json_t *json, const fw_drawn_box *box) {
    static const char *const kinds[] = {
        [FW_BOX_FUSION] = "fusion", [FW_BOX_CALL] = "call", [FW_BOX_REGION] = "region", [FW_BOX_UNIT] = "unit"};
    put_text(json, "kind", kinds[box->kind]);
    put_text(json, "title", box->title);
    put_part(json, "box", box->parent);
    put_text(json, "change", changes[box->change]);
    if (box->unit) put_unit(fw_json_put_object(json, "unit"), box->unit);
}

static void put_node(json_t *json, const fw_drawn_node *node) {
    static const char *const kinds[] = {
        [FW_DRAWN_INPUT] = "input", [FW_DRAWN_OUTPUT] = "output", [FW_DRAWN_PARAMETER] = "parameter"};
    put_text(json, "kind", kinds[node->kind]);
    put_text(json, "op", node->op);
    put_text(json, "label", node->label);
    put_text(json, "detail", node->detail);
    put_text(json, "place", node->place);
    put_part(json, "box", node->box);
    put_text(json, "change", changes[node->change]);
}

static void put_tensor(json_t *json, const fw_drawn_tensor *tensor) {
    put_part(json, "node", tensor->node);
    put_text(json, "name", tensor->name);
    put_text(json, "type", tensor->type);
    put_text(json, "strides", tensor->strides);
    if (tensor->bytes >= 0) fw_json_put_integer(json, "bytes", tensor->bytes);
}

static void put_edge(json_t *json, const fw_picture *picture, const fw_drawn_edge *edge) {
    put_part(json, "tensor", edge->tensor);
    put_part(json, "reader", edge->reader);
    put_text(json, "port", edge->port);
    put_text(json, "reason", edge->reason);
    if (fw_is_through_memory(picture, edge)) fw_json_put_flag(json, "memory", true);
}

static void put_picture(json_t *json, const fw_picture *picture) {
    json_t *boxes = fw_json_put_array(json, "boxes"), *nodes = fw_json_put_array(json, "nodes");
    json_t *tensors = fw_json_put_array(json, "tensors"), *edges = fw_json_put_array(json, "edges");
    FW_EACH (box, picture->boxes) put_box(fw_json_put_object(boxes, NULL), box);
    FW_EACH (node, picture->nodes) put_node(fw_json_put_object(nodes, NULL), node);
    FW_EACH (tensor, picture->tensors) put_tensor(fw_json_put_object(tensors, NULL), tensor);
    FW_EACH (edge, picture->edges) put_edge(fw_json_put_object(edges, NULL), picture, edge);
    fw_json_put_real(json, "bytes", picture->bytes);
}

static void put_mentions(json_t *parent, const char *key, fw_mentions mentions) {
    json_t *list = fw_json_put_array(parent, key);
    FW_EACH (mention, mentions) {
        json_t *json = fw_json_put_object(list, NULL);
        put_text(json, "text", mention->text);
        put_text(json, "label", mention->label);
        put_text(json, "place", mention->place);
        put_part(json, "node", mention->node);
    }
}

static size_t count_reasons(const fw_stage *stage) {
    size_t count = 0;
    FW_EACH (edge, stage->picture.edges) count += edge->reason != NULL;
    return count;
}

/* A stage that has no picture shares the one before. */
static void put_stage(json_t *json, const fw_drawing *drawing, const fw_stage *stage) {
    bool is_pass = stage != drawing->stages.items && stage != &FW_LAST(drawing->stages);
    put_text(json, "name", stage->name);
    if (is_pass) fw_json_put_real(json, "microseconds", stage->microseconds);
    fw_json_put_flag(json, "changed", stage->is_changed);
    put_mentions(json, "rules", stage->rules);
    put_mentions(json, "remarks", stage->remarks);
    put_mentions(json, "removed", stage->removed);
    if (!is_pass || stage->is_changed || count_reasons(stage) != count_reasons(stage - 1))
        put_picture(fw_json_put_object(json, "picture"), &stage->picture);
}

/* With no '<' in it, nothing in the JSON can end its element or open a comment. */
static void add_json(fw_text *page, const fw_drawing *drawing) {
    json_t *json = fw_json_new(page->arena);
    put_text(json, "graph", drawing->graph);
    put_text(json, "setting", drawing->setting);
    put_text(json, "device", drawing->device);
    if (drawing->device) fw_json_put_real(json, "microseconds", drawing->microseconds);
    put_part(json, "chosen", (int)drawing->chosen);
    json_t *stages = fw_json_put_array(json, "stages");
    FW_EACH (stage, drawing->stages) put_stage(fw_json_put_object(stages, NULL), drawing, stage);

    const char *rest = fw_json_print(page->arena, json, JSON_COMPACT | JSON_REAL_PRECISION(6));
    for (const char *bracket = NULL; (bracket = strchr(rest, '<')); rest = bracket + 1) {
        fw_text_write(page, rest, (size_t)(bracket - rest));
        fw_text_add(page, "\\u003c");
    }
    fw_text_add(page, rest);
}

/* Copies the template up to the marker, and returns what follows that. */
static const char *copy_until(fw_text *page, const char *template, const char *marker) {
    const char *found = strstr(template, marker);
    assert(found);
    fw_text_write(page, template, (size_t)(found - template));
    return found + strlen(marker);
}

const char *fw_drawing_as_html(const fw_drawing *drawing) {
    static const unsigned char *const scripts[] = {fw_layout_js, fw_scene_js, fw_panels_js, fw_viewer_js};
    fw_text page = {.arena = drawing->arena};
    const char *rest = copy_until(&page, (const char *)fw_page_html, "/* style */");
    fw_text_add(&page, (const char *)fw_page_css);
    rest = copy_until(&page, rest, "/* drawing */");
    add_json(&page, drawing);
    rest = copy_until(&page, rest, "/* scripts */");
    for (size_t i = 0; i < FW_COUNT(scripts); i++) fw_text_add(&page, (const char *)scripts[i]);
    fw_text_add(&page, rest);
    return fw_text_string(&page);
}
