/* A product of two shared tiles, accumulated in a register tile. One interface covers wgmma, mma.sync, and plain
 * arithmetic for the types that tensor cores do not take. */
#ifndef FW_LOWER_PTX_TILE_MMA_H
#define FW_LOWER_PTX_TILE_MMA_H

#include "lower/ptx/tile/layout.h"
#include "lower/ptx/tile/shared.h"

enum { FW_ROW, FW_COLUMN }; /* the axes of the accumulators' layout */

typedef enum { FW_MMA_WARPGROUP, FW_MMA_WARP, FW_MMA_SCALAR } fw_mma_engine;

/* Rows of the tile run along M or N and columns along K; if it is transposed, the reverse. */
typedef struct {
    fw_shared_tile tile;
    bool is_transposed;
    int first_row;    /* of the tile that wgmma reads as A's first */
    int filled_depth; /* if not 0, A has only zeros from this far along K, which wgmma passes over */
    /* A may be computed in registers instead, and then its tile gives only the depth. This is asked for the four words
     * of each fragment, which fw_mma_fragment_layout describes, and is given the first register's number there. */
    void (*compute)(void *context, int first_register, kb_value words[4]);
    void *context;
    const kb_value *fragments; /* or it is held in registers already: those words, fragment after fragment */
} fw_mma_operand;

typedef struct {
    fw_mma_engine engine;
    ptx_mma_kind kind;
    fw_team team;
    fw_layout layout;
    int groups;                    /* of accumulators with that layout, one for each B */
    int row_blocks, column_blocks; /* of 16 rows and 8 columns, in each warp */
    kb_type type;                  /* of the accumulators */
    kb_variable *accumulators;
    bool may_sum_in_halves; /* each product of f16 tiles, before it is added to the accumulators; only mma.sync gains by
                               it */
} fw_mma;

fw_mma_engine fw_mma_engine_for(const fw_target *target, fw_dtype operand, bool allows_tf32);
/* The type that products of these operands accumulate in. */
fw_dtype fw_accumulator_type(fw_dtype operand);
/* Whether the engine reads transposed tiles of that type. */
bool fw_mma_can_transpose(fw_dtype operand);

/* Within a thread, registers run through a block's 2x2, then the column blocks, the groups and the row blocks. The rows
 * must be a multiple of 64 for each warpgroup, and the columns a multiple of 8. Without wgmma the columns must be a
 * multiple of 32, or of 16 if there are 16 rows for each warp. This only lays the product out. */
fw_mma fw_mma_plan(fw_mma_engine engine, const fw_dtype types[2], int threads, const int tile[2], int groups);
/* The same for one warpgroup, with whole rows in each warp. The columns must be a multiple of 16. */
fw_mma fw_mma_plan_by_rows(fw_mma_engine engine, const fw_dtype types[2], const int tile[2]);
void fw_mma_start(fw_kernel *kernel, fw_mma *mma, const fw_team *team);
/* Of A's fragments over `depth` columns. Each fragment's registers lie together, in the order that they are packed. */
fw_layout fw_mma_fragment_layout(const fw_mma *mma, int depth);
/* Reads the fragment that starts at a register of that layout, from a tile whose elements are as wide as those
 * multiplied. */
void fw_mma_load_fragment(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *a, int first_register,
                          kb_value words[4]);
/* Writes all the fragments of an A with one block of rows to the tile that they would be read from. */
void fw_mma_store_fragments(fw_kernel *kernel, const fw_mma *mma, const fw_shared_tile *tile, const kb_value *words);

/* Rounds another product's results, which lie as this one's rows do, into the fragments of its A. That takes no
 * shuffle, but with 8-bit elements it puts column fw_column_in_slot(i) at place i along K, and B's rows must follow. */
kb_value *fw_mma_pack_fragments(fw_kernel *kernel, fw_dtype type, const kb_value *values, int count);
fw_dim fw_column_in_slot(fw_sizes *sizes, fw_dim slot);

/* With `will_overwrite`, the first product promises not to accumulate, which spares wgmma the zeros. */
void fw_mma_clear(fw_kernel *kernel, const fw_mma *mma, bool will_overwrite);
/* `values` are ordered as fw_mma_result gives them. */
void fw_mma_assign(fw_kernel *kernel, const fw_mma *mma, const kb_value *values);
/* `b` has a tile for each group. Their rows lie one after another, so that wgmma takes them as one. */
void fw_mma_issue(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *a, const fw_mma_operand *b,
                  kb_value accumulates);
/* The same without waiting for the product before, so that several may be in flight. */
void fw_mma_launch(fw_kernel *kernel, const fw_mma *mma, const fw_mma_operand *a, const fw_mma_operand *b,
                   kb_value accumulates);
/* Whether a product may still read its operands after fw_mma_issue, until the next is issued or the result is taken.
 * One whose A is computed does not, since the next would overwrite its registers. */
static inline bool fw_mma_lags(const fw_mma *mma, const fw_mma_operand *a) {
    return mma->engine == FW_MMA_WARPGROUP && !a->compute;
}
/* Each group's values in the layout's order, group after group. */
const kb_value *fw_mma_result(fw_kernel *kernel, const fw_mma *mma);
/* The same, while that many products launched since stay in flight. */
kb_value *fw_mma_result_ahead_of(fw_kernel *kernel, const fw_mma *mma, int later);
/* The same, when none of its products is in flight. */
kb_value *fw_mma_values(fw_kernel *kernel, const fw_mma *mma);

#endif
