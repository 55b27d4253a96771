/* Writing a graph as cudnn-frontend JSON. docs/cudnn-export.md says what each op becomes. */
#ifndef FW_FRONTEND_CUDNN_JSON_EXPORT_H
#define FW_FRONTEND_CUDNN_JSON_EXPORT_H

#include "base/arena.h"

#include <fusewright/compile.h>

/* Reads the options' sizes and FW_DETERMINISTIC. FW_UNSUPPORTED for what the format cannot hold. The text lives in
 * `arena`. */
FW_MUST_USE fw_status fw_export_cudnn_json(fw_arena *arena, const fw_graph *graph, const fw_compile_options *options,
                                           const char **text);

#endif
