/* Writing a fusion as tensors and operations of cuDNN. Nothing here can refuse. */
#ifndef FW_LOWER_CUDNN_EMIT_H
#define FW_LOWER_CUDNN_EMIT_H

#include "lower/cudnn/fusion.h"
#include "lower/cudnn/writer.h"

/* A tensor that has been written. Arithmetic is all f32, so truth values are the numbers 0 and 1. */
typedef struct {
    fw_cudnn_id id;
    fw_dim dims[FW_CUDNN_RANK];
    bool is_truth, follows_product;
    bool has_gapped_column; /* it can be a single column whose elements lie apart */
    bool is_number;         /* a literal that is not NaN */
} fw_cudnn_value;

/* A pointwise operation that has no result yet. */
typedef struct {
    fw_cudnn_constant mode;
    fw_cudnn_value operands[3]; /* in the order of cuDNN's ports; those past the last have no id */
    fw_cudnn_constant parameter;
    double parameter_value;
    bool is_gradient, gives_truth;
} fw_cudnn_operation;

typedef struct fw_cudnn_emitter fw_cudnn_emitter;

/* Writes the unit's descriptors, ending in the operation graph. */
void fw_cudnn_emit(fw_job *job, const fw_unit *unit, const fw_cudnn_fusion *fusion, fw_cudnn_writer *writer);

fw_cudnn_value fw_cudnn_literal(fw_cudnn_emitter *e, double number);
/* Writes the operation with a virtual f32 result. */
fw_cudnn_value fw_cudnn_compute(fw_cudnn_emitter *e, fw_cudnn_operation operation);

#endif
