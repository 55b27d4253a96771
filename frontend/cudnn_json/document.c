#include "frontend/cudnn_json/document.h"

#include "base/number.h"
#include "base/vec.h"
#include "frontend/cudnn_json/import.h"
#include "frontend/cudnn_json/ubjson.h"
#include "ir/text/lexer.h"

#include <string.h>

static const char log_prefix[] = "[cudnn_frontend]";

fw_location fw_place_of(const fw_document *document, json_t *object, const char *key) {
    const void *member = key ? json_object_iter_at(object, key) : NULL;
    const void *part = member ? member : object;
    const fw_location *place = fw_map_find(&document->places, (const void *)&part, sizeof part);
    return place ? *place : (fw_location){document->file};
}

/* `places` may be NULL. */
static fw_status parse_object(fw_arena *arena, fw_cursor text, fw_map *places, json_t **out) {
    fw_status status = fw_json_read(arena, &text, places, out);
    if (status) return fw_status_within(status, text.location, "bad JSON");

    /* A log may go on, but more JSON means that a stray brace has cut the graph short. */
    fw_cursor_skip(&text, FW_WHITE_SPACE);
    if (!fw_cursor_is_at(&text, ",:]}\"")) return FW_OK;
    return FW_FAIL_AT(FW_INVALID, text.location, "bad JSON: the graph has already ended");
}

static bool accept(fw_cursor *text, const char *word) {
    fw_cursor_skip(text, FW_WHITE_SPACE);
    return fw_cursor_accept(text, word);
}

/* The frontend sorts keys, so a graph in a log starts with this one. */
static bool is_at_graph(fw_cursor text) {
    return fw_cursor_accept(&text, "{") && accept(&text, "\"context\"") && accept(&text, ":");
}

static bool seek_graph(fw_cursor *text) {
    while (fw_cursor_left(text) && !is_at_graph(*text)) fw_cursor_advance(text, 1);
    return fw_cursor_left(text);
}

bool fw_is_cudnn_dump(fw_bytes source) {
    fw_lexer lexer = fw_cursor_start(source, NULL);
    fw_token first = fw_next_token(&lexer);
    if (fw_token_is(first, "{")) return true;
    if (first.kind == FW_TOKEN_END || fw_token_is(first, "fusewright") || fw_token_is(first, "size") ||
        fw_token_is(first, "graph"))
        return false;
    fw_cursor text = fw_cursor_start(source, NULL);
    return seek_graph(&text) || memmem(source.data, source.size, log_prefix, strlen(log_prefix));
}

typedef FW_VEC(fw_cursor) graph_starts;

static graph_starts find_graphs(fw_arena *arena, fw_cursor text) {
    graph_starts starts = {0};
    fw_cursor_skip(&text, FW_WHITE_SPACE);
    for (bool is_found = fw_cursor_is_at(&text, "{") || seek_graph(&text); is_found; is_found = seek_graph(&text)) {
        FW_PUSH(arena, starts, text);
        fw_cursor_advance(&text, 1);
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
static fw_status choose(fw_arena *arena, graph_starts starts, const char *choice, fw_cursor *out) {
    uint64_t number = starts.count;
    if (!choice || fw_read_number(choice, 1, starts.count, &number)) {
        *out = starts.items[number - 1];
        return FW_OK;
    }
    for (size_t i = starts.count; i--;) {
        fw_arena *trial = fw_arena_new(arena);
        json_t *root = NULL;
        *out = starts.items[i];
        FW_TRY(parse_object(trial, *out, NULL, &root));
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
    graph_starts starts = find_graphs(arena, fw_cursor_start(source, name));
    if (!starts.count)
        return FW_FAIL_AT(FW_INVALID, (fw_location){name},
                          "there is no cudnn-frontend graph in this file; a log gets one at each validate(), if "
                          "CUDNN_FRONTEND_LOG_INFO is 1");
    fw_cursor start;
    FW_TRY(choose(arena, starts, choice, &start));
    return parse_object(arena, start, &out->places, &out->root);
}
