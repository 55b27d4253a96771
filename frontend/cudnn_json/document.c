#include "frontend/cudnn_json/document.h"

#include "base/number.h"
#include "base/vec.h"
#include "frontend/cudnn_json/import.h"
#include "frontend/cudnn_json/ubjson.h"
#include "ir/text/lexer.h"

#include <string.h>

#define WHITE_SPACE " \t\r\n"

static const char log_prefix[] = "[cudnn_frontend]";

/* A place in a text, which need not end with a zero byte. */
typedef struct {
    const char *at, *end;
    fw_location location;
} cursor;

static cursor start_of(fw_bytes source, const char *name) {
    fw_lexer lexer = fw_lexer_start(source, name);
    return (cursor){lexer.cursor, lexer.end, lexer.location};
}

static size_t remaining(const cursor *text) { return (size_t)(text->end - text->at); }
static bool is_at(const cursor *text, const char *set) {
    return remaining(text) && *text->at && strchr(set, *text->at);
}

/* Columns count characters, as in graph files. */
static void advance(cursor *text, size_t bytes) {
    for (; bytes && remaining(text); bytes--) {
        char byte = *text->at++;
        if (byte == '\n') text->location = (fw_location){text->location.file, text->location.line + 1};
        text->location.column += (byte & 0xC0) != 0x80;
    }
}

static void skip(cursor *text, const char *set) {
    while (is_at(text, set)) advance(text, 1);
}

static bool accept(cursor *text, const char *word) {
    skip(text, WHITE_SPACE);
    if (remaining(text) < strlen(word) || memcmp(text->at, word, strlen(word)) != 0) return false;
    advance(text, strlen(word));
    return true;
}

/* Jansson keeps no places, but it keeps the order of keys. So text that it has accepted can be walked beside the tree,
 * a token for each key and each value. */
static fw_location pass_token(cursor *text) {
    skip(text, WHITE_SPACE ",:]}");
    fw_location location = text->location;
    if (accept(text, "\"")) {
        while (!is_at(text, "\"")) advance(text, is_at(text, "\\") ? 2 : 1);
    } else if (!is_at(text, "[{")) {
        while (!is_at(text, WHITE_SPACE ",]}")) advance(text, 1);
        return location;
    }
    advance(text, 1);
    return location;
}

static void note_place(fw_arena *arena, fw_document *document, const void *part, fw_location location) {
    *(fw_location *)fw_map_insert(arena, &document->places, (const void *)&part, sizeof part, sizeof location) =
        location;
}

static void note_places(fw_arena *arena, fw_document *document, json_t *value, cursor *text) {
    fw_location location = pass_token(text);
    if (json_is_object(value)) note_place(arena, document, value, location);
    for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member)) {
        note_place(arena, document, member, pass_token(text));
        note_places(arena, document, json_object_iter_value(member), text);
    }
    for (size_t i = 0; i < json_array_size(value); i++) note_places(arena, document, json_array_get(value, i), text);
}

fw_location fw_place_of(const fw_document *document, json_t *object, const char *key) {
    const void *member = key ? json_object_iter_at(object, key) : NULL;
    const void *part = member ? member : object;
    const fw_location *place = fw_map_find(&document->places, (const void *)&part, sizeof part);
    return place ? *place : (fw_location){document->file};
}

static void release(void *root) { json_decref(root); }

/* Reads the object at the cursor and moves past it. */
static fw_status parse_object(fw_arena *arena, cursor *text, json_t **out) {
    json_error_t error;
    *out = json_loadb(text->at, remaining(text), JSON_REJECT_DUPLICATES | JSON_DISABLE_EOF_CHECK, &error);
    if (!*out && json_error_code(&error) == json_error_out_of_memory) return fw_out_of_memory();
    advance(text, (size_t)error.position - (!*out && error.position));
    if (!*out) return FW_FAIL_AT(FW_INVALID, text->location, "bad JSON: %s", error.text);
    fw_arena_defer(arena, release, *out);

    /* A log may go on, but more JSON means that a stray brace has cut the graph short. */
    cursor rest = *text;
    skip(&rest, WHITE_SPACE);
    if (is_at(&rest, ",:]}\"")) return FW_FAIL_AT(FW_INVALID, rest.location, "bad JSON: the graph has already ended");
    return FW_OK;
}

/* The frontend sorts keys, so a graph in a log starts with this one. */
static bool is_at_graph(cursor text) {
    return is_at(&text, "{") && accept(&text, "{") && accept(&text, "\"context\"") && accept(&text, ":");
}

static bool seek_graph(cursor *text) {
    while (remaining(text) && !is_at_graph(*text)) advance(text, 1);
    return remaining(text);
}

bool fw_is_cudnn_dump(fw_bytes source) {
    fw_lexer lexer = fw_lexer_start(source, NULL);
    fw_token first = fw_next_token(&lexer);
    if (fw_token_is(first, "{")) return true;
    if (first.kind == FW_TOKEN_END || fw_token_is(first, "fusewright") || fw_token_is(first, "size") ||
        fw_token_is(first, "graph"))
        return false;
    cursor text = start_of(source, NULL);
    return seek_graph(&text) || memmem(source.data, source.size, log_prefix, strlen(log_prefix));
}

typedef FW_VEC(cursor) graph_starts;

static graph_starts find_graphs(fw_arena *arena, cursor text) {
    graph_starts starts = {0};
    skip(&text, WHITE_SPACE);
    for (bool is_found = is_at(&text, "{") || seek_graph(&text); is_found; is_found = seek_graph(&text)) {
        FW_PUSH(arena, starts, text);
        advance(&text, 1);
    }
    return starts;
}

static bool is_named(const json_t *root, const char *name) {
    const char *own = json_string_value(json_object_get(json_object_get(root, "context"), "name"));
    return own && !strcmp(own, name);
}

static fw_status no_such_graph(const char *file, const char *choice, size_t count) {
    return FW_FAIL_AT(FW_INVALID, (fw_location){file}, "no graph has the name or number \"%s\"; the file holds %zu",
                      choice, count);
}

/* Of several graphs with one name, the last. */
static fw_status choose(fw_arena *arena, graph_starts starts, const char *choice, cursor *out) {
    uint64_t number = starts.count;
    if (!choice || fw_read_number(choice, 1, starts.count, &number)) {
        *out = starts.items[number - 1];
        return FW_OK;
    }
    for (size_t i = starts.count; i--;) {
        fw_arena *trial = fw_arena_new(arena);
        json_t *root = NULL;
        cursor text = *out = starts.items[i];
        FW_TRY(parse_object(trial, &text, &root));
        bool is_chosen = is_named(root, choice);
        fw_arena_free(trial);
        if (is_chosen) return FW_OK;
    }
    return no_such_graph(out->location.file, choice, starts.count);
}

fw_status fw_find_document(fw_arena *arena, fw_bytes source, const char *name, const char *choice, fw_document *out) {
    *out = (fw_document){name};
    if (fw_is_ubjson(source)) {
        FW_TRY(fw_status_within(fw_parse_ubjson(arena, source, &out->root), (fw_location){name}, "bad UBJSON"));
        return !choice || !strcmp(choice, "1") || is_named(out->root, choice) ? FW_OK : no_such_graph(name, choice, 1);
    }
    graph_starts starts = find_graphs(arena, start_of(source, name));
    if (!starts.count)
        return FW_FAIL_AT(FW_INVALID, (fw_location){name},
                          "there is no cudnn-frontend graph in this file; a log gets one at each validate(), if "
                          "CUDNN_FRONTEND_LOG_INFO is 1");
    cursor start;
    FW_TRY(choose(arena, starts, choice, &start));
    cursor text = start;
    FW_TRY(parse_object(arena, &text, &out->root));
    note_places(arena, out, out->root, &start);
    return FW_OK;
}
