/* Other ways to write a node, for a backend that refuses it. None changes a value or a rounding point. */
#ifndef FW_PASSES_LEGALIZE_REMEDIES_H
#define FW_PASSES_LEGALIZE_REMEDIES_H

#include "passes/runner.h"

/* What a remedy changes. The nodes that it makes may get only remedies of a lower kind, or more rewrites, each of which
 * leaves simpler ops. So the search ends. */
typedef enum { FW_NO_REMEDY, FW_COPY_REMEDY, FW_LAYOUT_REMEDY, FW_TYPE_REMEDY, FW_OP_REMEDY } fw_remedy_kind;

typedef struct {
    const char *what; /* finishes "it is ..." */
    fw_remedy_kind kind;
    /* Called with the insertion point before `node`, whose results it replaces. Returns whether it did. */
    bool (*apply)(fw_pass_context *context, fw_graph *graph, fw_node node);
} fw_remedy;

/* In the order in which they are tried. */
extern const fw_remedy fw_remedies[];
extern const size_t fw_remedy_count;

#endif
