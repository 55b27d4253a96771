/* Custom ops inside generated kernels. A call would make ptxas serialise wgmma, so the function's instructions are
 * copied in, once for each element. */
#ifndef FW_LOWER_PTX_CUSTOM_SPLICE_H
#define FW_LOWER_PTX_CUSTOM_SPLICE_H

#include "ir/graph.h"
#include "lower/ptx/tile/kernel.h"

typedef struct {
    const char *block;        /* for kb_foreign_block */
    const char *declarations; /* for kb_foreign_declarations */
} fw_splice;

/* Fails unless the code compiles, and its result depends on nothing but its operands. */
FW_MUST_USE fw_status fw_make_splice(fw_arena *arena, const fw_graph *graph, fw_node node, const fw_target *target,
                                     fw_splice *out);

/* The operands and the result are in the compute type. It unwinds with any error of fw_make_splice. */
kb_value fw_emit_custom(fw_kernel *kernel, const fw_graph *graph, fw_node node, const kb_value *operands);

#endif
