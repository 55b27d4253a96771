/* An operation during one execution, and what each kind of operation provides. */
#ifndef FW_TESTS_CUDNN_FAKE_OPERATION_H
#define FW_TESTS_CUDNN_FAKE_OPERATION_H

#include "tests/cudnn/fake/require.h"
#include "tests/cudnn/fake/tensor.h"

typedef struct {
    schema schema;
    /* Checks the dims and fills the values of what is WRITTEN, which start as zeros. */
    void (*evaluate)(const operation *op, fw_arena *scratch);
    /* Hands lengths from one of the operation's tensors to another, and says whether any was new. May be NULL. */
    bool (*spread_lengths)(const operation *op);
    /* Whether a kernel has no more use for an input's element once it writes the output's in the same place. */
    bool works_in_place;
    bool keeps_what_it_skips; /* its result starts with what its memory holds */
} operation_kind;

struct operation {
    const operation_kind *kind;
    const descriptor *descriptor;
    tensor *tensors[MOST_ATTRIBUTES]; /* one for each field of the schema: NULL if not set, or not a tensor */
    bool is_in_attention;             /* which cuDNN runs as one kernel, with rules of its own */
};

#define INPUT(name, traits) NESTED(OPERATION_##name, tensor_schema, READ | (traits))
#define IN_MEMORY(name, traits) NESTED(OPERATION_##name, tensor_schema, PEEKED | (traits))
#define OUTPUT(name, traits) NESTED(OPERATION_##name, tensor_schema, WRITTEN | (traits))

/* NULL if the attribute is not set. */
tensor *find_tensor(const operation *op, cudnnBackendAttributeName_t name);
#define TENSOR(op, name) find_tensor((op), CUDNN_ATTR_OPERATION_##name)
#define SETTING(op, name) GET((op)->descriptor, OPERATION_##name)

/* Passes a tensor that is NULL. */
void require_shape(const operation *op, const tensor *t, const shape *expected);
void require_broadcast(const operation *op, const tensor *t, const shape *whole);

extern const operation_kind pointwise_kind, matmul_kind, grouped_matmul_kind, convolution_kind,
    convolution_data_gradient_kind, convolution_filter_gradient_kind, reduction_kind, resample_kind, norm_training_kind,
    norm_inference_kind, norm_gradient_kind, channel_sums_kind, finalize_statistics_kind, dequantize_kind, reshape_kind,
    random_kind, paged_load_kind;

#endif
