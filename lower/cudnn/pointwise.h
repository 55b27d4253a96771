/* The pointwise ops as operations of cuDNN. */
#ifndef FW_LOWER_CUDNN_POINTWISE_H
#define FW_LOWER_CUDNN_POINTWISE_H

#include "lower/cudnn/arithmetic.h"

#include <fusewright/pass.h>

typedef enum {
    FW_CUDNN_TAKEN = 1 << 0,
    FW_CUDNN_WHOLE = 1 << 1,       /* on whole numbers that f32 holds, f32 arithmetic gives the integer result */
    FW_CUDNN_STEPS = 1 << 2,       /* a small change in an operand can change the result by much */
    FW_CUDNN_APPROXIMATE = 1 << 3, /* cuDNN states no bound on its error */
    FW_CUDNN_BUILT = 1 << 4,       /* it takes several operations */
    FW_CUDNN_INACCURATE = 1 << 5,  /* its error is known to be too large */
    FW_CUDNN_UNFUSED = 1 << 6,     /* only the pointwise engine computes it rightly */
    FW_CUDNN_PERIODIC = 1 << 7,    /* an approximation's error grows with the operand */
} fw_cudnn_trait;

enum { FW_CUDNN_USUAL_EXPANSION = 4 };

unsigned fw_cudnn_traits(fw_op op);
/* About how many operations a built op takes. */
size_t fw_cudnn_expansion_length(fw_op op);

/* Writes all but the last operation of a node, whose result is the caller's to place. */
fw_cudnn_operation fw_cudnn_expand(fw_cudnn_graph *graph, const fw_graph *body, fw_node node,
                                   const fw_cudnn_value operands[3]);
/* Clamps to the finite range of an FP8 type, which cuDNN's own conversion does not. NaN passes. */
fw_cudnn_operation fw_cudnn_saturate(fw_cudnn_graph *graph, fw_cudnn_value number, fw_dtype type);
fw_cudnn_operation fw_cudnn_is_not_zero(fw_cudnn_graph *graph, fw_cudnn_value number);

#endif
