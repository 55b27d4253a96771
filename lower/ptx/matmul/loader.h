/* The interchangeable ways in which a producer warpgroup fills an operand's tile in a stage. */
#ifndef FW_LOWER_PTX_MATMUL_LOADER_H
#define FW_LOWER_PTX_MATMUL_LOADER_H

#include "lower/ptx/matmul/shape.h"

typedef struct {
    const fw_operand_plan *operand;
    fw_mma_operand destination;
    kb_value map;
    /* Blocks that share the tile each load a slice of its rows for all. */
    int sharers;
    fw_dim slice;
    kb_value recipients;
} fw_operand_loader;

fw_operand_loader fw_start_loader(fw_kernel *kernel, const fw_product *product, const fw_matmul_shape *shape,
                                  int number, const fw_dim place[2]);
/* `origin` is on the operand's axes. By TMA one thread calls it; otherwise the whole team does. Past the end of K the
 * tile holds zeros. */
void fw_load_operand(fw_kernel *kernel, const fw_team *team, const fw_operand_loader *loader, const fw_point *origin,
                     kb_value buffer, kb_value barrier);

#endif
