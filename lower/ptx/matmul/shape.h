/* A matmul kernel's knobs, and the model that picks them. */
#ifndef FW_LOWER_PTX_MATMUL_SHAPE_H
#define FW_LOWER_PTX_MATMUL_SHAPE_H

#include "lower/ptx/matmul/product.h"

enum { FW_STAGING_BYTES = 2048 }; /* of one buffer, in which a warp gathers results for a TMA store */

typedef struct {
    int tile[2];    /* along M and N */
    int cluster[2]; /* blocks along M, which share B, and along N, which share A */
    int pingpong; /* each consumer warpgroup takes whole tiles in turn, so that its epilogue hides under the other's */
    int splits;   /* blocks that share one tile, each taking a part of K */
    int stages;
    int band; /* tiles are walked in bands this many clusters tall, to reuse L2 */

    /* These follow from the knobs. */
    int depth;           /* of K in one stage */
    int consumers;       /* warpgroups */
    int team_threads;    /* that share one tile */
    int staging_buffers; /* for each consumer warp */
    int producer_registers, consumer_registers;
    double microseconds;
} fw_matmul_shape;

FW_MUST_USE fw_status fw_choose_matmul_shape(fw_task *task, const fw_product *product, fw_matmul_shape *shape);
/* An operand's tile, without its address, and where it lies in a stage. */
int fw_operand_offset(const fw_product *product, const fw_matmul_shape *shape, int number);
fw_mma_operand fw_operand_tile(const fw_product *product, const fw_matmul_shape *shape, int number);
static inline int fw_stage_bytes(const fw_product *product, const fw_matmul_shape *shape) {
    return fw_operand_offset(product, shape, 1 + product->count);
}
int fw_accumulator_registers(const fw_product *product, const fw_matmul_shape *shape);

#endif
