#include "lower/json.h"

#include "base/heap.h"
#include "base/json_scan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void release(void *document) { json_decref(document); }

const char *fw_json_print(fw_arena *arena, const json_t *document, size_t flags) {
    size_t size = json_dumpb(document, NULL, 0, flags);
    char *text = FW_NEW(arena, char, size + 1);
    if (!size || json_dumpb(document, text, size, flags) != size) fw_unwind_out_of_memory();
    return text;
}

const char *fw_json_print_readably(fw_arena *arena, const json_t *document) {
    return fw_format(arena, "%s\n", fw_json_print(arena, document, JSON_INDENT(2) | JSON_REAL_PRECISION(6)));
}

static json_t *adopt(fw_arena *arena, json_t *document) {
    if (!document) fw_unwind_out_of_memory();
    fw_arena_defer(arena, release, document);
    return document;
}

json_t *fw_json_new(fw_arena *arena) { return adopt(arena, json_object()); }

bool fw_json_accepts(const char *text) {
    while (*text && !(*text & 0x80)) text++;
    if (!*text) return true;
    json_error_t error;
    json_t *string = json_pack_ex(&error, 0, "s", text);
    bool is_accepted = string || json_error_code(&error) != json_error_invalid_utf8;
    json_decref(string);
    return is_accepted;
}

/* NULL if memory runs out. */
static json_t *string_of(const char *text) {
    if (fw_json_accepts(text)) return json_string(text);
    char *ascii = fw_heap_allocate(strlen(text) + 1);
    for (size_t i = 0; ascii && text[i]; i++) ascii[i] = (char)(text[i] & 0x80 ? '?' : text[i]);
    json_t *string = json_string(ascii);
    free(ascii);
    return string;
}

/* Jansson takes the value even when it fails, and fails on a NULL key or value. */
static json_t *put(json_t *parent, const char *key, json_t *value) {
    json_t *name = key ? string_of(key) : NULL;
    int failed =
        key ? json_object_set_new(parent, json_string_value(name), value) : json_array_append_new(parent, value);
    json_decref(name);
    if (failed) fw_unwind_out_of_memory();
    return value;
}

json_t *fw_json_put_object(json_t *parent, const char *key) { return put(parent, key, json_object()); }
json_t *fw_json_put_array(json_t *parent, const char *key) { return put(parent, key, json_array()); }
void fw_json_put_integer(json_t *parent, const char *key, int64_t value) { put(parent, key, json_integer(value)); }
void fw_json_put_flag(json_t *parent, const char *key, bool value) { put(parent, key, json_boolean(value)); }

void fw_json_put_real(json_t *parent, const char *key, double value) {
    put(parent, key, isfinite(value) ? json_real(value) : json_null());
}

void fw_json_put_text(json_t *parent, const char *key, const char *text) {
    put(parent, key, text ? string_of(text) : json_null());
}

void fw_json_put_sizes(json_t *parent, const char *key, fw_size_values sizes) {
    json_t *object = fw_json_put_object(parent, key);
    for (size_t i = 0; i < sizes.count; i++) fw_json_put_integer(object, sizes.items[i].name, sizes.items[i].value);
}

/* Jansson's own parser is not used: where memory runs out inside a token, that of 2.14 drops a character or crashes. */
typedef struct {
    fw_arena *arena, *scratch;
    fw_cursor *text;
    fw_map *places;
    fw_text key, string;
    size_t container_count;
} parser;

fw_status fw_json_admit_container(int depth, size_t *count) {
    if (depth > FW_MAX_JSON_DEPTH)
        return FW_FAIL(FW_INVALID, "objects and arrays nest more than %d deep", FW_MAX_JSON_DEPTH);
    if (++*count <= FW_MAX_JSON_CONTAINERS) return FW_OK;
    return FW_FAIL(FW_INVALID, "there are more than %d objects and arrays", FW_MAX_JSON_CONTAINERS);
}

static bool accept(parser *p, const char *word) {
    fw_cursor_skip(p->text, FW_WHITE_SPACE);
    return fw_cursor_accept(p->text, word);
}

static void note_place(parser *p, const void *part, fw_location place) {
    if (p->places)
        *(fw_location *)fw_map_insert(p->arena, p->places, (const void *)&part, sizeof part, sizeof place) = place;
}

/* A key if `object` is given. */
static fw_status read_string(parser *p, const json_t *object, fw_text *out) {
    fw_cursor start = *p->text;
    FW_TRY(fw_scan_json_string(p->text, out));
    bool is_utf8 = fw_json_accepts(fw_text_string(out));
    if (is_utf8 && !json_object_get(object, fw_text_string(out))) return FW_OK;
    *p->text = start;
    return is_utf8 ? FW_FAIL(FW_INVALID, "duplicate object key") : FW_FAIL(FW_INVALID, "the string is not UTF-8");
}

/* Puts it in the parent. An object or array is left empty, with the cursor at its start. */
static fw_status begin_value(parser *p, json_t *parent, const char *key, json_t **out) {
    fw_cursor_skip(p->text, FW_WHITE_SPACE);
    json_t *value = NULL;
    if (fw_cursor_is_at(p->text, "{[")) {
        value = *p->text->at == '{' ? json_object() : json_array();
    } else if (fw_cursor_is_at(p->text, "\"")) {
        FW_TRY(read_string(p, NULL, &p->string));
        value = json_string(fw_text_string(&p->string));
    } else if (accept(p, "true")) {
        value = json_true();
    } else if (accept(p, "false")) {
        value = json_false();
    } else if (accept(p, "null")) {
        value = json_null();
    } else {
        fw_json_number number;
        FW_TRY(fw_scan_json_number(p->scratch, p->text, &number));
        value = number.is_integer ? json_integer(number.integer) : json_real(number.real);
    }
    *out = put(parent, key, value);
    return FW_OK;
}

static fw_status begin_member(parser *p, json_t *object, json_t **out) {
    fw_cursor_skip(p->text, FW_WHITE_SPACE);
    fw_location place = p->text->location;
    FW_TRY(read_string(p, object, &p->key));
    if (!accept(p, ":")) return fw_json_expected(p->text, "':'");
    FW_TRY(begin_value(p, object, fw_text_string(&p->key), out));
    note_place(p, json_object_iter_at(object, fw_text_string(&p->key)), place);
    return FW_OK;
}

static fw_status fill(parser *p, json_t *container, int depth) {
    FW_TRY(fw_json_admit_container(depth, &p->container_count));
    bool is_object = json_is_object(container);
    const char *closer = is_object ? "}" : "]";
    if (is_object) note_place(p, container, p->text->location);
    fw_cursor_advance(p->text, 1);
    if (accept(p, closer)) return FW_OK;
    do {
        json_t *value = NULL;
        FW_TRY(is_object ? begin_member(p, container, &value) : begin_value(p, container, NULL, &value));
        if (json_is_object(value) || json_is_array(value)) FW_TRY(fill(p, value, depth + 1));
    } while (accept(p, ","));
    return accept(p, closer) ? FW_OK : fw_json_expected(p->text, is_object ? "',' or '}'" : "',' or ']'");
}

fw_status fw_json_read(fw_arena *arena, fw_cursor *text, fw_map *places, json_t **out) {
    fw_cursor_skip(text, FW_WHITE_SPACE);
    if (!fw_cursor_is_at(text, "{[")) return fw_json_expected(text, "'{' or '['");
    json_t *document = adopt(arena, *text->at == '{' ? json_object() : json_array());
    fw_arena *scratch = fw_arena_new(arena);
    fw_status status = fill(&(parser){arena, scratch, text, places, {scratch}, {scratch}}, document, 1);
    fw_arena_free(scratch);
    *out = status ? NULL : document;
    return status;
}

fw_status fw_json_parse(fw_arena *arena, fw_bytes text, json_t **out) {
    fw_cursor cursor = fw_cursor_start(text, NULL);
    fw_status status = fw_json_read(arena, &cursor, NULL, out);
    if (!status) fw_cursor_skip(&cursor, FW_WHITE_SPACE);
    if (!status && fw_cursor_left(&cursor)) status = fw_json_expected(&cursor, "the end of the text");
    return fw_status_within(status, (fw_location){0}, "bad JSON at line %u, column %u", cursor.location.line,
                            cursor.location.column);
}
