/* A body with matmuls, as the kernel sees it: batches of M x N x K products of one A with one or more Bs, whose
 * operands are expressions, and an epilogue. A gated pair is two products whether it is written so or as slices of one.
 */
#ifndef FW_LOWER_PTX_MATMUL_PRODUCT_H
#define FW_LOWER_PTX_MATMUL_PRODUCT_H

#include "lower/ptx/family/tiling.h"
#include "lower/ptx/tile/mma.h"

/* The axes of an operand's set. Its outer axis is M or N, and the batch axes follow, innermost first. */
enum { FW_DEPTH, FW_OUTER, FW_FIRST_BATCH };

/* Each may need a tensor map, and parameters are limited to 4 KB. */
enum { FW_MOST_MATMUL_TENSORS = 24, FW_MOST_PRODUCTS = 4 };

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
    fw_dim batch_extents[FW_MAX_AXES], batches;
    int splits;                                     /* of K; if there are several, they are the outermost batch axis */
    int count;                                      /* of products */
    fw_operand_plan operands[1 + FW_MOST_PRODUCTS]; /* A, then each B */
    fw_mma_engine engine;

    fw_expressions *epilogue; /* its anchors are the products */
    fw_tiling result_axes;    /* N, M and the batch axes, each made of some of the epilogue's axes */

    fw_strided *outputs; /* for each of the epilogue's stores, if TMA can write it; their axes are result_axes' */
} fw_product;

/* `count` is 0 if no output needs any element of a product. */
FW_MUST_USE fw_status fw_find_product(fw_task *task, fw_product *product);
int fw_count_loaders(const fw_product *product, fw_loader loader);
/* Makes the product leave a partial sum in the workspace for each part of K. Returns the former epilogue, which now
 * adds those in a fixed order, for a sweep. */
fw_expressions *fw_split_product(fw_task *task, fw_product *product, int splits);
/* Finds the epilogue's stores that TMA can make. */
void fw_find_outputs(const fw_task *task, fw_product *product);

/* The set's first two axes are the matrix's. Either may be the contiguous one, or with `keeps_order` only the first. */
fw_strided fw_find_strided(const fw_expressions *set, const fw_source *source, fw_dim offset, bool keeps_order);
bool fw_suits_tma(const fw_task *task, const fw_strided *strided);
/* `box` covers that many elements of the first two axes. */
kb_value fw_strided_map(fw_kernel *kernel, const fw_strided *strided, int box_columns, int box_rows, int swizzle);
/* The map's coordinates of a point on the axes that `strided` names. */
void fw_map_coordinates(fw_kernel *kernel, const fw_strided *strided, const fw_point *point,
                        kb_value coordinates[FW_MAX_MAP_RANK]);

#endif
