/* Pooling and bilinear resampling. Each is separable, so it is done along one spatial axis after another. */
#include "tests/cudnn/fake/operation.h"

#include <math.h>

enum { FIRST_SPATIAL_AXIS = 2, MOST_SPATIAL_AXES = 3 };

/* Along one axis. */
typedef struct {
    int64_t mode, padding_mode;
    bool propagates_nan;
    double window, stride, pre_padding, post_padding;
} resampling;

typedef struct {
    const double *first;
    int64_t count, step;
} line;

static const schema resample_schema = {
    SCHEMA_OF(RESAMPLE),
    {
        FIELD(RESAMPLE_MODE, RESAMPLE_MODE, REQUIRED),
        FIELD(RESAMPLE_COMP_TYPE, DATA_TYPE, OPTIONAL),
        FIELD(RESAMPLE_NAN_PROPAGATION, NAN_PROPOGATION, OPTIONAL),
        FIELD(RESAMPLE_PADDING_MODE, PADDING_MODE, OPTIONAL),
        FIELD(RESAMPLE_SPATIAL_DIMS, INT64, REQUIRED),
        FIELD(RESAMPLE_WINDOW_DIMS, FRACTION, REQUIRED | LIST),
        FIELD(RESAMPLE_STRIDES, FRACTION, REQUIRED | LIST),
        FIELD(RESAMPLE_PRE_PADDINGS, FRACTION, REQUIRED | LIST),
        FIELD(RESAMPLE_POST_PADDINGS, FRACTION, REQUIRED | LIST),
    },
};

static double fraction_at(const descriptor *d, cudnnBackendAttributeName_t name, int axis) {
    const attribute *list = find_attribute(d, name);
    REQUIRE(list->count == GET(d, RESAMPLE_SPATIAL_DIMS)->integer, "attribute %d needs a fraction for each axis", name);
    cudnnFraction_t fraction = list->elements[axis].fraction;
    REQUIRE(fraction.numerator >= 0 && fraction.denominator > 0, "attribute %d has a bad fraction", name);
    REQUIRE(fraction.numerator % fraction.denominator == 0 || GET(d, RESAMPLE_MODE)->integer == CUDNN_RESAMPLE_BILINEAR,
            "pooling takes only whole numbers");
    return (double)fraction.numerator / (double)fraction.denominator;
}

static resampling read_resampling(const descriptor *d, int axis) {
    resampling r = {
        .mode = GET(d, RESAMPLE_MODE)->integer,
        .padding_mode = GET(d, RESAMPLE_PADDING_MODE)->integer,
        .propagates_nan = GET(d, RESAMPLE_NAN_PROPAGATION)->integer == CUDNN_PROPAGATE_NAN,
        .window = fraction_at(d, CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, axis),
        .stride = fraction_at(d, CUDNN_ATTR_RESAMPLE_STRIDES, axis),
        .pre_padding = fraction_at(d, CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, axis),
        .post_padding = fraction_at(d, CUDNN_ATTR_RESAMPLE_POST_PADDINGS, axis),
    };
    REQUIRE(r.mode != CUDNN_RESAMPLE_NEAREST, "no engine takes NEAREST");
    REQUIRE(r.window > 0 && r.stride > 0, "a window and a stride must be positive");
    REQUIRE(r.mode != CUDNN_RESAMPLE_BILINEAR || r.window == 2, "a bilinear window has two elements");
    return r;
}

/* The margin keeps a stride such as 1/3 from rounding a whole quotient down. */
static int64_t result_extent(const resampling *r, int64_t extent) {
    return 1 + (int64_t)floor((r->pre_padding + (double)extent + r->post_padding - r->window) / r->stride + 1e-9);
}

static double padded_value(const resampling *r, line x, int64_t at) {
    int64_t nearest = at < 0 ? 0 : at < x.count ? at : x.count - 1;
    if (at == nearest || r->padding_mode == CUDNN_EDGE_VAL_PAD) return x.first[nearest * x.step];
    return r->padding_mode == CUDNN_NEG_INF_PAD ? -INFINITY : 0;
}

static double pool(const resampling *r, line x, int64_t index) {
    int64_t first = (int64_t)((double)index * r->stride - r->pre_padding), count = 0;
    double largest = -INFINITY, sum = 0;
    for (int64_t at = first; at < first + (int64_t)r->window; at++) {
        if (r->mode == CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING && (at < 0 || at >= x.count)) continue;
        double value = padded_value(r, x, at);
        if (value > largest || (isnan(value) && r->propagates_nan)) largest = value;
        sum += value;
        count++;
    }
    return r->mode == CUDNN_RESAMPLE_MAXPOOL ? largest : sum / (double)count;
}

/* cuDNN does not document where it samples. This takes the centre of the result's element, so that the one form with an
 * engine (a stride and a padding before of 1/2) doubles an image without aligning its corners. */
/* As seen on an H100: the padding does not move the positions. */
static double interpolate(const resampling *r, line x, int64_t index) {
    double centre = (double)index * r->stride, weight = centre - floor(centre);
    int64_t before = (int64_t)floor(centre);
    return (1 - weight) * padded_value(r, x, before) + weight * padded_value(r, x, before + 1);
}

/* Updates `s` to the dims of what it returns. */
static const double *resample_axis(fw_arena *scratch, const resampling *r, const double *x, shape *s, int axis) {
    int64_t outer = count_between(s, 0, axis), inner = count_between(s, axis + 1, s->rank);
    int64_t from = s->dims[axis], to = s->dims[axis] = result_extent(r, from);
    REQUIRE(to > 0, "the window does not fit axis %d", axis);
    double *y = FW_NEW(scratch, double, element_count(s));
    for (int64_t i = 0; i < outer * to; i++) {
        for (int64_t j = 0; j < inner; j++) {
            line source = {&x[i / to * from * inner + j], from, inner};
            y[i * inner + j] = (r->mode == CUDNN_RESAMPLE_BILINEAR ? interpolate : pool)(r, source, i % to);
        }
    }
    return y;
}

static void resample(const operation *op, fw_arena *scratch) {
    const descriptor *settings = SETTING(op, RESAMPLE_FWD_DESC)->other;
    const tensor *x = TENSOR(op, RESAMPLE_FWD_XDESC), *y = TENSOR(op, RESAMPLE_FWD_YDESC);
    int64_t axes = GET(settings, RESAMPLE_SPATIAL_DIMS)->integer;
    REQUIRE(axes >= 1 && axes <= MOST_SPATIAL_AXES && x->shape.rank == FIRST_SPATIAL_AXIS + axes,
            "resampling has 1 to 3 spatial axes, and its tensors two axes more");
    shape s = x->shape;
    const double *values = x->values;
    for (int axis = 0; axis < axes; axis++) {
        resampling r = read_resampling(settings, axis);
        values = resample_axis(scratch, &r, values, &s, FIRST_SPATIAL_AXIS + axis);
    }
    require_shape(op, y, &s);
    set_values(y, values);
}

const operation_kind resample_kind = {
    .schema = {SCHEMA_OF(OPERATION_RESAMPLE_FWD),
               {
                   NESTED(OPERATION_RESAMPLE_FWD_DESC, resample_schema, REQUIRED),
                   FIELD(OPERATION_RESAMPLE_FWD_ALPHA, DOUBLE, OR_FLOAT | ALPHA),
                   FIELD(OPERATION_RESAMPLE_FWD_BETA, DOUBLE, OR_FLOAT | BETA),
                   INPUT(RESAMPLE_FWD_XDESC, REQUIRED),
                   OUTPUT(RESAMPLE_FWD_YDESC, REQUIRED),
               }},
    .evaluate = resample,
};
