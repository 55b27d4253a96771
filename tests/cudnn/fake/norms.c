/* The norms and their gradients. They differ only in the axes that their statistics are taken over. */
#include "tests/cudnn/fake/operation.h"
#include "tests/cudnn/fake/running.h"

#include <math.h>

typedef struct {
    int64_t mode;
    const tensor *x, *scale;
    shape statistics;
    int64_t count;                 /* of the elements of x */
    double population;             /* the elements that share a statistic */
    const int64_t *group, *weight; /* for each element, the index of its statistic and of its scale */
} norm;

/* A layer norm's axes are those of its scale or, failing that, those that its statistics lack. With neither, cuDNN does
 * not say which it takes, so only a matrix is accepted. */
static bool is_normalized(const norm *n, const tensor *inverse, int axis) {
    if (n->mode == CUDNN_INSTANCE_NORM) return axis > 1;
    if (n->mode == CUDNN_BATCH_NORM) return axis != 1;
    REQUIRE(n->mode != CUDNN_GROUP_NORM, "no engine takes a group norm");
    if (n->mode == CUDNN_ADA_LAYER_NORM && axis == 0) return false;
    if (n->scale) return n->scale->shape.dims[axis] != 1;
    if (inverse) return inverse->shape.dims[axis] == 1;
    const int64_t *dims = n->x->shape.dims;
    REQUIRE(axis == 0 || dims[axis] == 1 || dims[0] * dims[axis] == n->count,
            "nothing says over which axes tensor %lld is normalized", n->x->uid);
    return axis > 0;
}

static norm read_norm(const operation *op, fw_arena *scratch, int64_t mode, const tensor *x, const tensor *scale,
                      const tensor *inverse) {
    norm n = {mode, x, scale, x->shape, element_count(&x->shape)};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (is_normalized(&n, inverse, axis)) n.statistics.dims[axis] = 1;
    n.population = (double)n.count / (double)element_count(&n.statistics);
    n.group = covering_indices(scratch, &n.statistics, &x->shape);
    if (!scale) return n;
    require_broadcast(op, scale, &x->shape);
    shape channels = channels_of(&x->shape);
    if (mode == CUDNN_INSTANCE_NORM || mode == CUDNN_BATCH_NORM) require_shape(op, scale, &channels);
    n.weight = covering_indices(scratch, &scale->shape, &x->shape);
    return n;
}

static double scale_at(const norm *n, int64_t index) { return n->scale ? n->scale->values[n->weight[index]] : 1; }

static void require_like_scale(const operation *op, const norm *n, const tensor *t) {
    if (!t) return;
    REQUIRE(n->scale, "tensor %lld needs the norm to have a scale", t->uid);
    require_shape(op, t, &n->scale->shape);
}

static double *new_statistic(fw_arena *scratch, const norm *n) {
    return FW_NEW(scratch, double, element_count(&n->statistics));
}

static void check_statistics(const operation *op, const norm *n, const tensor *mean, const tensor *inverse) {
    REQUIRE(inverse && !mean == (n->mode == CUDNN_RMS_NORM),
            "this norm needs an inverse deviation and, unless it is an RMS norm, a mean");
    require_shape(op, mean, &n->statistics);
    require_shape(op, inverse, &n->statistics);
}

static norm read_forward_norm(const operation *op, fw_arena *scratch) {
    norm n = read_norm(op, scratch, SETTING(op, NORM_FWD_MODE)->integer, TENSOR(op, NORM_FWD_XDESC),
                       TENSOR(op, NORM_FWD_SCALE_DESC), TENSOR(op, NORM_FWD_INV_VARIANCE_DESC));
    require_like_scale(op, &n, TENSOR(op, NORM_FWD_BIAS_DESC));
    require_shape(op, TENSOR(op, NORM_FWD_YDESC), &n.x->shape);
    return n;
}

static void normalize(const operation *op, const norm *n, const double *mean, const double *inverse) {
    const tensor *bias = TENSOR(op, NORM_FWD_BIAS_DESC), *y = TENSOR(op, NORM_FWD_YDESC);
    for (int64_t i = 0; i < n->count; i++) {
        double standard = (n->x->values[i] - mean[n->group[i]]) * inverse[n->group[i]];
        y->values[i] = standard * scale_at(n, i) + (bias ? bias->values[n->weight[i]] : 0);
    }
}

typedef struct {
    double *mean, *variance, *inverse;
} moments;

/* An RMS norm takes its mean to be 0. */
static moments measure(const operation *op, fw_arena *scratch, const norm *n) {
    const tensor *epsilon = TENSOR(op, NORM_FWD_EPSILON_DESC);
    REQUIRE(epsilon && epsilon->is_by_value, "a norm needs an epsilon that is passed by value");
    moments m = {new_statistic(scratch, n), new_statistic(scratch, n), new_statistic(scratch, n)};
    int64_t groups = element_count(&n->statistics);
    for (int64_t i = 0; i < n->count && n->mode != CUDNN_RMS_NORM; i++) m.mean[n->group[i]] += n->x->values[i];
    for (int64_t g = 0; g < groups; g++) m.mean[g] /= n->population;
    for (int64_t i = 0; i < n->count; i++) {
        double deviation = n->x->values[i] - m.mean[n->group[i]];
        m.variance[n->group[i]] += deviation * deviation / n->population;
    }
    for (int64_t g = 0; g < groups; g++) m.inverse[g] = 1 / sqrt(m.variance[g] + only_value(epsilon));
    return m;
}

static void train(const operation *op, fw_arena *scratch) {
    norm n = read_forward_norm(op, scratch);
    const tensor *mean = TENSOR(op, NORM_FWD_MEAN_DESC), *inverse = TENSOR(op, NORM_FWD_INV_VARIANCE_DESC);
    check_statistics(op, &n, mean, inverse);
    moments m = measure(op, scratch, &n);
    normalize(op, &n, m.mean, m.inverse);
    set_values(mean, m.mean);
    set_values(inverse, m.inverse);
    running_statistics running = {
        .momentum = TENSOR(op, NORM_FWD_EXP_AVG_FACTOR_DESC),
        .previous_mean = TENSOR(op, NORM_FWD_INPUT_RUNNING_MEAN_DESC),
        .previous_variance = TENSOR(op, NORM_FWD_INPUT_RUNNING_VAR_DESC),
        .next_mean = TENSOR(op, NORM_FWD_OUTPUT_RUNNING_MEAN_DESC),
        .next_variance = TENSOR(op, NORM_FWD_OUTPUT_RUNNING_VAR_DESC),
    };
    REQUIRE(!running.next_mean || n.mode == CUDNN_BATCH_NORM, "only a batch norm keeps running statistics");
    update_running_statistics(op, &running, &n.statistics, m.mean, m.variance, n.population);
}

/* A batch norm is given its statistics, and the others still measure theirs. */
static void infer(const operation *op, fw_arena *scratch) {
    norm n = read_forward_norm(op, scratch);
    const tensor *mean = TENSOR(op, NORM_FWD_MEAN_DESC), *inverse = TENSOR(op, NORM_FWD_INV_VARIANCE_DESC);
    if (n.mode == CUDNN_BATCH_NORM) {
        check_statistics(op, &n, mean, inverse);
        normalize(op, &n, mean->values, inverse->values);
    } else {
        REQUIRE(!mean && !inverse, "this norm has no statistics in inference");
        moments m = measure(op, scratch, &n);
        normalize(op, &n, m.mean, m.inverse);
    }
}

/* With z the standardized x and g = dy * scale: dx = inverse * (g - mean(g) - z * mean(g * z)). */
static void differentiate(const operation *op, fw_arena *scratch) {
    norm n = read_norm(op, scratch, SETTING(op, NORM_BWD_MODE)->integer, TENSOR(op, NORM_BWD_XDESC),
                       TENSOR(op, NORM_BWD_SCALE_DESC), TENSOR(op, NORM_BWD_INV_VARIANCE_DESC));
    const tensor *mean = TENSOR(op, NORM_BWD_MEAN_DESC), *inverse = TENSOR(op, NORM_BWD_INV_VARIANCE_DESC);
    const tensor *dy = TENSOR(op, NORM_BWD_DYDESC), *dx = TENSOR(op, NORM_BWD_DXDESC);
    const tensor *dscale = TENSOR(op, NORM_BWD_DSCALE_DESC), *dbias = TENSOR(op, NORM_BWD_DBIAS_DESC);
    check_statistics(op, &n, mean, inverse);
    require_shape(op, dy, &n.x->shape);
    require_shape(op, dx, &n.x->shape);
    REQUIRE(dscale || !n.scale, "the gradient of a norm's scale must be asked for");
    require_like_scale(op, &n, dscale);
    require_like_scale(op, &n, dbias);
    double *z = FW_NEW(scratch, double, n.count), *g = FW_NEW(scratch, double, n.count);
    double *mean_g = new_statistic(scratch, &n), *mean_gz = new_statistic(scratch, &n);
    for (int64_t i = 0; i < n.count; i++) {
        z[i] = (n.x->values[i] - (mean ? mean->values[n.group[i]] : 0)) * inverse->values[n.group[i]];
        g[i] = dy->values[i] * scale_at(&n, i);
        if (mean) mean_g[n.group[i]] += g[i] / n.population;
        mean_gz[n.group[i]] += g[i] * z[i] / n.population;
        if (dscale) dscale->values[n.weight[i]] += dy->values[i] * z[i];
        if (dbias) dbias->values[n.weight[i]] += dy->values[i];
    }
    for (int64_t i = 0; i < n.count; i++)
        dx->values[i] = inverse->values[n.group[i]] * (g[i] - mean_g[n.group[i]] - z[i] * mean_gz[n.group[i]]);
}

const operation_kind norm_training_kind = {
    .schema = {SCHEMA_OF(OPERATION_NORM_FORWARD),
               {
                   FIELD(OPERATION_NORM_FWD_MODE, NORM_MODE, REQUIRED),
                   FIELD(OPERATION_NORM_FWD_PHASE, NORM_FWD_PHASE, REQUIRED),
                   INPUT(NORM_FWD_XDESC, REQUIRED),
                   INPUT(NORM_FWD_SCALE_DESC, OPTIONAL),
                   INPUT(NORM_FWD_BIAS_DESC, OPTIONAL),
                   INPUT(NORM_FWD_EPSILON_DESC, REQUIRED),
                   INPUT(NORM_FWD_EXP_AVG_FACTOR_DESC, OPTIONAL),
                   INPUT(NORM_FWD_INPUT_RUNNING_MEAN_DESC, OPTIONAL),
                   INPUT(NORM_FWD_INPUT_RUNNING_VAR_DESC, OPTIONAL),
                   OUTPUT(NORM_FWD_YDESC, REQUIRED),
                   OUTPUT(NORM_FWD_MEAN_DESC, OPTIONAL),
                   OUTPUT(NORM_FWD_INV_VARIANCE_DESC, REQUIRED),
                   OUTPUT(NORM_FWD_OUTPUT_RUNNING_MEAN_DESC, OPTIONAL),
                   OUTPUT(NORM_FWD_OUTPUT_RUNNING_VAR_DESC, OPTIONAL),
               }},
    .evaluate = train,
    .works_in_place = true,
};

const operation_kind norm_inference_kind = {
    .schema = {SCHEMA_OF(OPERATION_NORM_FORWARD),
               {
                   FIELD(OPERATION_NORM_FWD_MODE, NORM_MODE, REQUIRED),
                   FIELD(OPERATION_NORM_FWD_PHASE, NORM_FWD_PHASE, REQUIRED),
                   INPUT(NORM_FWD_XDESC, REQUIRED),
                   INPUT(NORM_FWD_SCALE_DESC, OPTIONAL),
                   INPUT(NORM_FWD_BIAS_DESC, OPTIONAL),
                   INPUT(NORM_FWD_EPSILON_DESC, OPTIONAL),
                   INPUT(NORM_FWD_MEAN_DESC, OPTIONAL),
                   INPUT(NORM_FWD_INV_VARIANCE_DESC, OPTIONAL),
                   OUTPUT(NORM_FWD_YDESC, REQUIRED),
               }},
    .evaluate = infer,
    .works_in_place = true,
};

const operation_kind norm_gradient_kind = {
    .schema = {SCHEMA_OF(OPERATION_NORM_BACKWARD),
               {
                   FIELD(OPERATION_NORM_BWD_MODE, NORM_MODE, REQUIRED),
                   INPUT(NORM_BWD_XDESC, REQUIRED),
                   INPUT(NORM_BWD_DYDESC, REQUIRED),
                   INPUT(NORM_BWD_SCALE_DESC, OPTIONAL),
                   INPUT(NORM_BWD_MEAN_DESC, OPTIONAL),
                   INPUT(NORM_BWD_INV_VARIANCE_DESC, REQUIRED),
                   INPUT(NORM_BWD_EPSILON_DESC, OPTIONAL),
                   OUTPUT(NORM_BWD_DXDESC, REQUIRED),
                   OUTPUT(NORM_BWD_DSCALE_DESC, OPTIONAL),
                   OUTPUT(NORM_BWD_DBIAS_DESC, OPTIONAL),
               }},
    .evaluate = differentiate,
};
