/* The arithmetic of the pointwise modes, on one element. */
#ifndef FW_TESTS_CUDNN_FAKE_MODES_H
#define FW_TESTS_CUDNN_FAKE_MODES_H

#include "base/dtype.h"
#include "tests/cudnn/fake/schema.h"

typedef struct {
    cudnnPointwiseMode_t mode;
    fw_dtype precision;
    double lower_clip, upper_clip, slope, elu_alpha, softplus_beta, swish_beta;
} pointwise_function;

extern const schema pointwise_function_schema;

pointwise_function read_pointwise_function(const descriptor *d);
int operand_count(cudnnPointwiseMode_t mode);
bool is_gradient_mode(cudnnPointwiseMode_t mode);

/* `b` is dy for a gradient, and `t` the predicate of a selection. For GEN_INDEX, `x` is the index. */
double apply_pointwise(const pointwise_function *f, double x, double b, double t);

#endif
