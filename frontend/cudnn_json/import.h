/* Reading the graphs that cudnn-frontend writes, as docs/cudnn-json.md describes. */
#ifndef FW_FRONTEND_CUDNN_JSON_IMPORT_H
#define FW_FRONTEND_CUDNN_JSON_IMPORT_H

#include "base/text.h"

#include <fusewright/graph.h>

/* Whether the source is JSON, a plan's UBJSON or a log of the frontend's, rather than a graph file. */
bool fw_is_cudnn_dump(fw_bytes source);

/* Gives a checked graph, for fw_graph_free. `choice` is its name or its number from 1; NULL takes the last. Errors call
 * the source `name`. */
FW_MUST_USE fw_status fw_import_cudnn_dump(fw_arena *scratch, fw_bytes source, const char *name, const char *choice,
                                           fw_graph **out);

#endif
