/* The running statistics of a batch norm, whether it is one operation or several. */
#ifndef FW_TESTS_CUDNN_FAKE_RUNNING_H
#define FW_TESTS_CUDNN_FAKE_RUNNING_H

#include "tests/cudnn/fake/operation.h"

typedef struct {
    const tensor *momentum, *previous_mean, *previous_variance, *next_mean, *next_variance;
} running_statistics;

/* Does nothing if there are none. `variance` is the biased one of `population` elements. */
void update_running_statistics(const operation *op, const running_statistics *r, const shape *channels,
                               const double *mean, const double *variance, double population);

#endif
