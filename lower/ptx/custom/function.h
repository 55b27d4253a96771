/* A custom op's function, compiled inside a kernel that calls it. */
#ifndef FW_LOWER_PTX_CUSTOM_FUNCTION_H
#define FW_LOWER_PTX_CUSTOM_FUNCTION_H

#include "base/target.h"
#include "ir/custom.h"

#define FW_CUSTOM_ENTRY "fw_custom_entry"

/* The kernel's parts, in CUDA C in which fw_value is the node's compute type. Each has one line. */
typedef struct {
    const char *parameters;
    const char *before; /* sets fw_x[i] to each operand */
    const char *after;  /* uses fw_y */
} fw_custom_caller;

FW_MUST_USE fw_status fw_compile_custom(fw_arena *arena, const fw_graph *graph, fw_node node, fw_custom_caller caller,
                                        const fw_target *target, const char **ptx);
/* Consumes `status`, and puts the node's place and name in front. */
FW_MUST_USE fw_status fw_within_custom(fw_status status, fw_arena *scratch, const fw_graph *graph, fw_node node);

/* NVRTC passes inline assembly on unread. So where a graph has any, an internal error from assembling is laid to it. */
FW_MUST_USE fw_status fw_blame_inline_assembly(fw_status status, fw_arena *scratch, const fw_graph *graph);

#endif
