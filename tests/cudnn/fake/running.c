#include "tests/cudnn/fake/running.h"

void update_running_statistics(const operation *op, const running_statistics *r, const shape *channels,
                               const double *mean, const double *variance, double population) {
    if (!r->previous_mean && !r->previous_variance && !r->next_mean && !r->next_variance) return;
    REQUIRE(r->momentum && r->previous_mean && r->previous_variance && r->next_mean && r->next_variance,
            "running statistics need a momentum, and the mean and the variance both before and after");
    require_shape(op, r->previous_mean, channels);
    require_shape(op, r->previous_variance, channels);
    require_shape(op, r->next_mean, channels);
    require_shape(op, r->next_variance, channels);
    double momentum = only_value(r->momentum);
    for (int64_t c = 0; c < element_count(channels); c++) {
        double unbiased = variance[c] * population / (population - 1);
        r->next_mean->values[c] = (1 - momentum) * r->previous_mean->values[c] + momentum * mean[c];
        r->next_variance->values[c] = (1 - momentum) * r->previous_variance->values[c] + momentum * unbiased;
    }
}
