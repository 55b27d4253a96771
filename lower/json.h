/* Jansson under the arena's rules: a document is freed with its arena, and running out of memory unwinds. */
#ifndef FW_LOWER_JSON_H
#define FW_LOWER_JSON_H

#include "base/cursor.h"
#include "base/map.h"

#include <fusewright/types.h>

#include <jansson.h>

enum { FW_MAX_JSON_DEPTH = 64, FW_MAX_JSON_CONTAINERS = 1 << 21 };

/* Reads the object or array at the cursor and moves past it, or else to the place of the error. Repeated keys are
 * refused. `places`, unless NULL, gets an fw_location by the address of each object, and by each member's iterator. */
FW_MUST_USE fw_status fw_json_read(fw_arena *arena, fw_cursor *text, fw_map *places, json_t **out);
/* The same for a whole text. The error gives the line and column within it. */
FW_MUST_USE fw_status fw_json_parse(fw_arena *arena, fw_bytes text, json_t **out);
/* For a reader about to fill one more object or array: counts it, and fails past the limits. */
FW_MUST_USE fw_status fw_json_admit_container(int depth, size_t *count);
/* `flags` are those of json_dumps. */
const char *fw_json_print(fw_arena *arena, const json_t *document, size_t flags);
/* Indented, with reals to six digits and a final newline. */
const char *fw_json_print_readably(fw_arena *arena, const json_t *document);

/* An empty object. */
json_t *fw_json_new(fw_arena *arena);

/* Each of these sets `key` in an object, or appends to an array if `key` is NULL. In a key or text that is not UTF-8,
 * as some paths are not, every byte outside ASCII becomes '?'. */
json_t *fw_json_put_object(json_t *parent, const char *key);
json_t *fw_json_put_array(json_t *parent, const char *key);
/* NULL becomes null. */
void fw_json_put_text(json_t *parent, const char *key, const char *text);
void fw_json_put_integer(json_t *parent, const char *key, int64_t value);
/* What is not finite becomes null. */
void fw_json_put_real(json_t *parent, const char *key, double value);
void fw_json_put_flag(json_t *parent, const char *key, bool value);
/* As an object from names to values. */
void fw_json_put_sizes(json_t *parent, const char *key, fw_size_values sizes);

/* Whether the text is UTF-8. */
bool fw_json_accepts(const char *text);

#endif
