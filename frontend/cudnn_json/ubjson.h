/* Universal Binary JSON, in which the frontend stores a built plan around its graph. */
#ifndef FW_FRONTEND_CUDNN_JSON_UBJSON_H
#define FW_FRONTEND_CUDNN_JSON_UBJSON_H

#include "lower/json.h"

/* Whether it starts as an object in UBJSON does, and as none in JSON can. */
bool fw_is_ubjson(fw_bytes source);
/* Reads such a source. Containers have end markers, as the frontend writes them, and not counts. */
FW_MUST_USE fw_status fw_parse_ubjson(fw_arena *arena, fw_bytes source, json_t **out);

#endif
