#include "frontend/cudnn_json/record.h"

#include "base/suggest.h"

#include <inttypes.h>
#include <string.h>

void fw_complain(const fw_record *record, const char *key, const char *format, ...) {
    if (fw_has_failed(record)) return;
    fw_reading *reading = record->reading;
    va_list arguments;
    va_start(arguments, format);
    fw_status problem = fw_error_new_v(FW_INVALID, (fw_location){0}, FW_ORIGIN, format, arguments);
    va_end(arguments);
    fw_location place = fw_place_of(&reading->document, record->json, key);
    fw_graph_fail(reading->graph, fw_status_within(problem, place, "%s", record->label));
    reading->has_complained = true;
}

void fw_build_for(const fw_record *record) {
    fw_location place = fw_place_of(&record->reading->document, record->json, NULL);
    fw_set_location(record->reading->graph, place.file, place.line, place.column);
}

void fw_label_build_error(const fw_record *record) {
    fw_reading *reading = record->reading;
    fw_graph *graph = reading->graph;
    if (fw_status_code(graph->error) != FW_INVALID || reading->has_complained) return;
    const char *place = fw_keep_message(reading->arena, FW_FAIL_AT(FW_INVALID, graph->next_location, "%s", ""));
    const char *message = fw_copy_string(reading->arena, fw_status_message(graph->error));
    fw_status_free(graph->error);
    graph->error = FW_OK;
    fw_complain(record, NULL, "%s", strncmp(message, place, strlen(place)) ? message : message + strlen(place));
}

static void complain_of_value(const fw_record *record, const char *key, const json_t *value, const char *expected) {
    enum { LONGEST = 60 };
    const char *text = fw_json_print(record->reading->arena, value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_ENSURE_ASCII);
    fw_complain(record, key, "\"%s\" has %.*s%s where %s is expected", key, LONGEST, text,
                strlen(text) > LONGEST ? "..." : "", expected);
}

fw_record fw_open_record(const fw_record *parent, const char *key, json_t *json, const char *label) {
    if (json && !json_is_object(json) && !json_is_null(json)) complain_of_value(parent, key, json, "an object");
    return (fw_record){parent->reading, json_is_object(json) ? json : NULL, label};
}

json_t *fw_field(fw_record *record, const char *key) {
    json_t *value = json_object_get(record->json, key);
    if (value) fw_map_insert(record->reading->arena, &record->asked, key, strlen(key), 1);
    return json_is_null(value) ? NULL : value;
}

const char *fw_required(fw_record *record, const char *key) {
    if (!fw_field(record, key)) fw_complain(record, key, "\"%s\" is missing", key);
    return key;
}

bool fw_flag_field(fw_record *record, const char *key) {
    const json_t *value = fw_field(record, key);
    if (value && !json_is_boolean(value)) complain_of_value(record, key, value, "true or false");
    return json_is_true(value);
}

const char *fw_text_field(fw_record *record, const char *key, const char *otherwise) {
    const json_t *value = fw_field(record, key);
    if (value && !json_is_string(value)) complain_of_value(record, key, value, "a string");
    return json_is_string(value) ? json_string_value(value) : otherwise;
}

static int64_t integer_within(fw_record *record, const char *key, const json_t *value, int64_t least, int64_t most) {
    int64_t integer = json_integer_value(value);
    if (json_is_integer(value) && integer >= least && integer <= most) return integer;
    fw_arena *arena = record->reading->arena;
    const char *range = json_is_integer(value) ? fw_format(arena, " from %" PRId64 " to %" PRId64, least, most) : "";
    complain_of_value(record, key, value, fw_format(arena, "an integer%s", range));
    return least;
}

int64_t fw_integer_field(fw_record *record, const char *key, int64_t least, int64_t most, int64_t otherwise) {
    const json_t *value = fw_field(record, key);
    return value ? integer_within(record, key, value, least, most) : otherwise;
}

double fw_real_field(fw_record *record, const char *key, double otherwise) {
    const json_t *value = fw_field(record, key);
    float spelt = 0;
    if (json_is_number(value)) return json_number_value(value);
    if (json_is_string(value) && fw_read_spelt_float(json_string_value(value), &spelt)) return spelt;
    if (value) complain_of_value(record, key, value, "a number or the eight hex digits of a float");
    return otherwise;
}

int fw_word_field(fw_record *record, const char *key, const fw_spelling *table, int otherwise) {
    const char *word = fw_text_field(record, key, NULL);
    if (!word) return otherwise;
    const fw_spelling *found = fw_find_spelling(table, word);
    if (found) return found->meaning;
    fw_suggestion near = {.written = word};
    for (; table->word; table++) fw_suggestion_consider(&near, table->word);
    fw_complain(record, key, "unknown %s \"%s\"%s", key, word, fw_suggestion_text(record->reading->arena, &near));
    return otherwise;
}

fw_dims fw_list_within(fw_record *record, const char *key, const json_t *list, int64_t least, int64_t most) {
    size_t count = json_array_size(list);
    if (!json_is_array(list) || count > FW_MAX_RANK) {
        complain_of_value(record, key, list,
                          fw_format(record->reading->arena, "a list of up to %d integers", FW_MAX_RANK));
        return FW_NO_DIMS;
    }
    fw_dim *items = FW_NEW(record->reading->arena, fw_dim, count);
    for (size_t i = 0; i < count; i++) items[i] = integer_within(record, key, json_array_get(list, i), least, most);
    return (fw_dims){items, count};
}

fw_dims fw_list_field(fw_record *record, const char *key, int64_t least, int64_t most) {
    const json_t *list = fw_field(record, key);
    return list ? fw_list_within(record, key, list, least, most) : FW_NO_DIMS;
}

void fw_ignore_fields(fw_record *record, const char *const *keys) {
    for (; *keys; keys++) fw_field(record, *keys);
}

static bool is_unset(const json_t *value) {
    return json_is_null(value) || json_is_false(value) || (json_is_array(value) && !json_array_size(value));
}

void fw_expect_no_other_fields(const fw_record *record, const char *kind) {
    json_t *object = record->json;
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member)) {
        const char *key = json_object_iter_key(member);
        if (!is_unset(json_object_iter_value(member)) && !fw_map_find(&record->asked, key, strlen(key)))
            fw_complain(record, key, "unexpected %s \"%s\"", kind, key);
    }
}
