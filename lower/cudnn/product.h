/* What matmul, grouped matmul and convolution share: the types that cuDNN's tensor cores take. */
#ifndef FW_LOWER_CUDNN_PRODUCT_H
#define FW_LOWER_CUDNN_PRODUCT_H

#include "lower/cudnn/sweep.h"

typedef struct {
    fw_dtype operands; /* of which an 8-bit one is widened if this has 16 */
    fw_dtype compute;
} fw_cudnn_product_types;

/* Refuses other types. f32 operands are taken here, and the call's needs then say whether TF32 is allowed. */
FW_MUST_USE fw_status fw_cudnn_type_product(const fw_cudnn_fusion *fusion, fw_node product,
                                            fw_cudnn_product_types *out);

#endif
