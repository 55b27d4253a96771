/* How a tag is imported: a function that reads the node's keys and ports and writes its outputs, and a row in tags.def.
 * Whatever key or port it does not ask for is an error. */
#ifndef FW_FRONTEND_CUDNN_JSON_TAGS_H
#define FW_FRONTEND_CUDNN_JSON_TAGS_H

#include "frontend/cudnn_json/arithmetic.h"
#include "frontend/cudnn_json/layout.h"
#include "frontend/cudnn_json/ports.h"

/* NOLINTBEGIN(readability-redundant-declaration) */
#define FW_TAG(tag, function, ...) void fw_import_##function(fw_dumped_node *node);
#include "frontend/cudnn_json/tags.def"
/* NOLINTEND(readability-redundant-declaration) */

#endif
