#include "tests/support/json.h"

#include "tests/support/test.h"

#include <stdlib.h>
#include <string.h>

json_t *test_json(const char *text) {
    json_t *json = NULL;
    ASSERT_OK(fw_json_parse(test_arena(), (fw_bytes){text, strlen(text)}, &json));
    return json;
}

/* `kinds` has a bit for each json_type that will do. */
static json_t *find(json_t *root, const char *path, unsigned kinds) {
    json_t *json = root;
    char *rest = fw_copy_string(test_arena(), path);
    for (const char *step = NULL; (step = strsep(&rest, "."));)
        json = json_is_array(json) ? json_array_get(json, strtoul(step, NULL, 10)) : json_object_get(json, step);
    ck_assert_msg(json && (kinds & 1U << json_typeof(json)), "%s is missing or of the wrong kind in %.3000s", path,
                  fw_json_print(test_arena(), root, JSON_COMPACT));
    return json;
}

const char *text_at(json_t *json, const char *path) { return json_string_value(find(json, path, 1U << JSON_STRING)); }

double number_at(json_t *json, const char *path) {
    return json_number_value(find(json, path, 1U << JSON_INTEGER | 1U << JSON_REAL));
}

bool flag_at(json_t *json, const char *path) {
    return json_typeof(find(json, path, 1U << JSON_TRUE | 1U << JSON_FALSE)) == JSON_TRUE;
}

size_t count_at(json_t *json, const char *path) {
    const json_t *found = find(json, path, 1U << JSON_ARRAY | 1U << JSON_OBJECT);
    return json_array_size(found) + json_object_size(found);
}
