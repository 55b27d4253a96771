/* A body with a matmul, as the kernel sees it: batches of an M x N x K product, two operands that are expressions, and
 * an epilogue. */
#ifndef FW_LOWER_PTX_MATMUL_PRODUCT_H
#define FW_LOWER_PTX_MATMUL_PRODUCT_H

#include "lower/ptx/family/tiling.h"
#include "lower/ptx/tile/mma.h"

/* The axes of an operand's set. Its outer axis is M or N, and the batch axes follow, innermost first. */
enum { FW_DEPTH, FW_OUTER, FW_FIRST_BATCH };

/* Each may need a tensor map, and parameters are limited to 4 KB. */
enum { FW_MOST_MATMUL_TENSORS = 24 };

/* A matrix in global memory with a contiguous axis and strides that a tensor map or a vector copy can follow. */
typedef struct {
    const fw_source *source; /* NULL if the tensor is not of that kind */
    fw_dim base;             /* in elements, as the strides */
    int rank;
    int axes[FW_MAX_AXES]; /* of the set: the contiguous one, the other, then the batch axes that it steps along */
    fw_dim extents[FW_MAX_AXES], strides[FW_MAX_AXES];
    int alignment; /* of every row, in bytes */
} fw_strided;

typedef enum {
    FW_LOAD_BY_TMA,
    FW_LOAD_BY_COPY,     /* cp.async */
    FW_LOAD_BY_COMPUTING /* the fused-expression emitter, through registers: any strides, types and prologue */
} fw_loader;

typedef struct {
    fw_expressions *set;
    fw_expr *value; /* in the type that is multiplied */
    fw_strided strided;
    fw_loader loader;
    bool runs_along_outer; /* in global memory */
    bool is_transposed;    /* in shared memory */
} fw_operand_plan;

typedef struct {
    fw_dim m, n, k;
    int batch_rank;
    fw_dim batch_extents[FW_MAX_RANK], batches;
    fw_operand_plan operands[2];
    fw_mma_engine engine;

    fw_expressions *epilogue;
    fw_tiling result_axes; /* N, M and the batch axes, each made of some of the epilogue's axes */
    const fw_expr *accumulator;
    fw_strided *outputs; /* for each of the epilogue's stores, if TMA can write it; their axes are result_axes' */
} fw_product;

FW_MUST_USE fw_status fw_find_product(fw_task *task, fw_product *product);
/* `box` covers that many elements of the first two axes. */
kb_value fw_strided_map(fw_kernel *kernel, const fw_strided *strided, int box_columns, int box_rows, int swizzle);
/* The map's coordinates of a point on the axes that `strided` names. */
void fw_map_coordinates(fw_kernel *kernel, const fw_strided *strided, const fw_point *point,
                        kb_value coordinates[FW_MAX_MAP_RANK]);

#endif
