#include "lower/json.h"

#include "base/heap.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void release(void *document) { json_decref(document); }

fw_status fw_json_parse(fw_arena *arena, fw_bytes text, json_t **out) {
    json_error_t error;
    *out = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES, &error);
    if (!*out && json_error_code(&error) == json_error_out_of_memory) return fw_out_of_memory();
    if (!*out) return FW_FAIL(FW_INVALID, "bad JSON at line %d, column %d: %s", error.line, error.column, error.text);
    fw_arena_defer(arena, release, *out);
    return FW_OK;
}

const char *fw_json_print(fw_arena *arena, const json_t *document, size_t flags) {
    size_t size = json_dumpb(document, NULL, 0, flags);
    char *text = FW_NEW(arena, char, size + 1);
    if (!size || json_dumpb(document, text, size, flags) != size) fw_unwind_out_of_memory();
    return text;
}

const char *fw_json_print_readably(fw_arena *arena, const json_t *document) {
    return fw_format(arena, "%s\n", fw_json_print(arena, document, JSON_INDENT(2) | JSON_REAL_PRECISION(6)));
}

json_t *fw_json_new(fw_arena *arena) {
    json_t *document = json_object();
    if (!document) fw_unwind_out_of_memory();
    fw_arena_defer(arena, release, document);
    return document;
}

bool fw_json_accepts(const char *text) {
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
