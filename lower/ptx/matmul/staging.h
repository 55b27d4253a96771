/* Results on their way out through shared memory, to TMA or to stores of whole vectors. Each warp stages and stores its
 * own rows, so warps never wait for each other. */
#ifndef FW_LOWER_PTX_MATMUL_STAGING_H
#define FW_LOWER_PTX_MATMUL_STAGING_H

#include "lower/ptx/matmul/shape.h"

enum { FW_BLOCK_ROWS = 16, FW_BLOCK_COLUMNS = 8, FW_BLOCK_REGISTERS = 4, FW_SLICE_COLUMNS = 64 };

typedef struct {
    fw_kernel *kernel;
    const fw_product *product;
    const fw_matmul_shape *shape;
    const fw_mma *mma;
    kb_value *maps;     /* for each store that goes this way */
    kb_value buffers;   /* this warp's */
    kb_variable buffer; /* the one to fill next */
    kb_value is_elected;
} fw_staging;

/* `warp` numbers this warp among the block's consumers. */
fw_staging fw_start_staging(fw_kernel *kernel, const fw_product *product, const fw_matmul_shape *shape,
                            const fw_mma *mma, fw_dim warp);
/* Stores a slice of one block of rows. `corner` is its first point on the result's axes, and `rounds` is as for
 * fw_pack. */
void fw_stage_slice(const fw_staging *staging, size_t store, fw_point corner, const kb_value *values, int count,
                    bool rounds);
/* Whether the store goes by whole vectors instead. */
bool fw_stages_vectors(const fw_staging *staging, size_t store);
/* Where each of this thread's vectors of a slice starts, on the result's axes. Returns how many there are. */
int fw_find_vectors(const fw_staging *staging, size_t store, const fw_point *corner, int count, fw_point **starts);
/* Stores the slice, given the places of those vectors. */
void fw_store_vectors(const fw_staging *staging, size_t store, const fw_place *places, const kb_value *values,
                      int count, bool rounds);
/* Shared memory must outlive the stores that read it. */
void fw_end_staging(const fw_staging *staging);

#endif
