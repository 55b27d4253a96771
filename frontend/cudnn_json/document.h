/* One graph's JSON, found in a file of any of the frontend's kinds, and where its parts lie in that file. */
#ifndef FW_FRONTEND_CUDNN_JSON_DOCUMENT_H
#define FW_FRONTEND_CUDNN_JSON_DOCUMENT_H

#include "base/map.h"
#include "lower/json.h"

typedef struct {
    const char *file;
    json_t *root;
    fw_map places; /* by the address of an object, or of one of its members */
} fw_document;

/* The arguments are those of fw_import_cudnn_dump. */
FW_MUST_USE fw_status fw_find_document(fw_arena *arena, fw_bytes source, const char *name, const char *choice,
                                       fw_document *out);

/* Of the key, or of the object if the key is NULL or missing. A binary file has no lines, so this names only the file.
 */
fw_location fw_place_of(const fw_document *document, json_t *object, const char *key);

#endif
