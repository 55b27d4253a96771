/* Looking into JSON reports. A path is keys and positions with dots between, such as "kernels.0.name". */
#ifndef FW_TESTS_SUPPORT_JSON_H
#define FW_TESTS_SUPPORT_JSON_H

#include "lower/json.h"

/* Freed after the test. */
json_t *test_json(const char *text);
/* These fail the test if nothing of their kind is there. */
const char *text_at(json_t *json, const char *path);
double number_at(json_t *json, const char *path);
bool flag_at(json_t *json, const char *path);
/* Of an array or an object. */
size_t count_at(json_t *json, const char *path);

#endif
