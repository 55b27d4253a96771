/* The pieces of a batch norm that is split up to fuse with the convolutions around it. */
#include "base/vec.h"
#include "tests/cudnn/fake/operation.h"
#include "tests/cudnn/fake/running.h"

#include <math.h>

static void sum_channels(const operation *op, fw_arena *scratch) {
    const tensor *x = TENSOR(op, GENSTATS_XDESC);
    const tensor *sum = TENSOR(op, GENSTATS_SUMDESC), *squares = TENSOR(op, GENSTATS_SQSUMDESC);
    shape channels = channels_of(&x->shape);
    require_shape(op, sum, &channels);
    require_shape(op, squares, &channels);
    const int64_t *channel = covering_indices(scratch, &channels, &x->shape);
    for (int64_t i = 0, count = element_count(&x->shape); i < count; i++) {
        sum->values[channel[i]] += x->values[i];
        squares->values[channel[i]] += x->values[i] * x->values[i];
    }
}

const operation_kind channel_sums_kind = {
    .schema = {SCHEMA_OF(OPERATION_GEN_STATS),
               {
                   FIELD(OPERATION_GENSTATS_MODE, GENSTATS_MODE, REQUIRED),
                   FIELD(OPERATION_GENSTATS_MATH_PREC, DATA_TYPE, REQUIRED),
                   INPUT(GENSTATS_XDESC, REQUIRED),
                   OUTPUT(GENSTATS_SUMDESC, REQUIRED),
                   OUTPUT(GENSTATS_SQSUMDESC, REQUIRED),
               }},
    .evaluate = sum_channels,
};

/* The norm becomes x * equivalent_scale + equivalent_bias. */
static void finalize_statistics(const operation *op, fw_arena *scratch) {
    REQUIRE(SETTING(op, BN_FINALIZE_STATS_MODE)->integer == CUDNN_BN_FINALIZE_STATISTICS_TRAINING,
            "statistics are finalized only for training");
    const tensor *sum = TENSOR(op, BN_FINALIZE_Y_SUM_DESC), *squares = TENSOR(op, BN_FINALIZE_Y_SQ_SUM_DESC);
    const tensor *scale = TENSOR(op, BN_FINALIZE_SCALE_DESC), *bias = TENSOR(op, BN_FINALIZE_BIAS_DESC);
    const tensor *equivalent_scale = TENSOR(op, BN_FINALIZE_EQ_SCALE_DESC);
    const tensor *equivalent_bias = TENSOR(op, BN_FINALIZE_EQ_BIAS_DESC);
    const tensor *saved_mean = TENSOR(op, BN_FINALIZE_SAVED_MEAN_DESC);
    const tensor *saved_inverse = TENSOR(op, BN_FINALIZE_SAVED_INV_STD_DESC);
    shape channels = channels_of(&sum->shape);
    const tensor *per_channel[] = {sum,        squares,      scale, bias, equivalent_scale, equivalent_bias,
                                   saved_mean, saved_inverse};
    for (size_t i = 0; i < FW_COUNT(per_channel); i++) require_shape(op, per_channel[i], &channels);
    int64_t count = element_count(&channels);
    double population = only_value(TENSOR(op, BN_FINALIZE_ACCUM_COUNT_DESC));
    double epsilon = only_value(TENSOR(op, BN_FINALIZE_EPSILON_DESC));
    double *mean = FW_NEW(scratch, double, count), *variance = FW_NEW(scratch, double, count);
    double *inverse = FW_NEW(scratch, double, count);
    for (int64_t c = 0; c < count; c++) {
        mean[c] = sum->values[c] / population;
        variance[c] = squares->values[c] / population - mean[c] * mean[c];
        inverse[c] = 1 / sqrt(variance[c] + epsilon);
        equivalent_scale->values[c] = scale->values[c] * inverse[c];
        equivalent_bias->values[c] = bias->values[c] - mean[c] * equivalent_scale->values[c];
    }
    set_values(saved_mean, mean);
    set_values(saved_inverse, inverse);
    running_statistics running = {
        .momentum = TENSOR(op, BN_FINALIZE_EXP_AVERATE_FACTOR_DESC),
        .previous_mean = TENSOR(op, BN_FINALIZE_PREV_RUNNING_MEAN_DESC),
        .previous_variance = TENSOR(op, BN_FINALIZE_PREV_RUNNING_VAR_DESC),
        .next_mean = TENSOR(op, BN_FINALIZE_UPDATED_RUNNING_MEAN_DESC),
        .next_variance = TENSOR(op, BN_FINALIZE_UPDATED_RUNNING_VAR_DESC),
    };
    update_running_statistics(op, &running, &channels, mean, variance, population);
}

const operation_kind finalize_statistics_kind = {
    .schema = {SCHEMA_OF(OPERATION_BN_FINALIZE_STATISTICS),
               {
                   FIELD(OPERATION_BN_FINALIZE_STATS_MODE, BN_FINALIZE_STATS_MODE, REQUIRED),
                   FIELD(OPERATION_BN_FINALIZE_MATH_PREC, DATA_TYPE, REQUIRED),
                   INPUT(BN_FINALIZE_Y_SUM_DESC, REQUIRED),
                   INPUT(BN_FINALIZE_Y_SQ_SUM_DESC, REQUIRED),
                   INPUT(BN_FINALIZE_SCALE_DESC, REQUIRED),
                   INPUT(BN_FINALIZE_BIAS_DESC, REQUIRED),
                   INPUT(BN_FINALIZE_ACCUM_COUNT_DESC, REQUIRED),
                   INPUT(BN_FINALIZE_EPSILON_DESC, REQUIRED),
                   INPUT(BN_FINALIZE_EXP_AVERATE_FACTOR_DESC, OPTIONAL),
                   INPUT(BN_FINALIZE_PREV_RUNNING_MEAN_DESC, OPTIONAL),
                   INPUT(BN_FINALIZE_PREV_RUNNING_VAR_DESC, OPTIONAL),
                   OUTPUT(BN_FINALIZE_EQ_SCALE_DESC, REQUIRED),
                   OUTPUT(BN_FINALIZE_EQ_BIAS_DESC, REQUIRED),
                   OUTPUT(BN_FINALIZE_SAVED_MEAN_DESC, OPTIONAL),
                   OUTPUT(BN_FINALIZE_SAVED_INV_STD_DESC, OPTIONAL),
                   OUTPUT(BN_FINALIZE_UPDATED_RUNNING_MEAN_DESC, OPTIONAL),
                   OUTPUT(BN_FINALIZE_UPDATED_RUNNING_VAR_DESC, OPTIONAL),
               }},
    .evaluate = finalize_statistics,
    .works_in_place = true,
};
