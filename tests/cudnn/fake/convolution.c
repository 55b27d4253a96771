/* A convolution and its two gradients: the same products, added up into a different one of the three tensors. */
#include "tests/cudnn/fake/operation.h"

enum { FIRST_SPATIAL_AXIS = 2, MOST_SPATIAL_AXES = 3 };

typedef struct {
    const tensor *x, *w, *y;
    shape x_space, taps, y_space;
    const attribute_element *strides, *dilations, *pre_paddings, *post_paddings;
    bool flips_taps;
} convolution;

/* The places in an image of x and an image of y that one tap of the filter joins. */
typedef struct {
    int64_t *x, *y, count;
} pairing;

static const schema convolution_schema = {
    SCHEMA_OF(CONVOLUTION),
    {
        FIELD(CONVOLUTION_COMP_TYPE, DATA_TYPE, REQUIRED),
        FIELD(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, REQUIRED),
        FIELD(CONVOLUTION_SPATIAL_DIMS, INT64, REQUIRED),
        FIELD(CONVOLUTION_FILTER_STRIDES, INT64, REQUIRED | LIST),
        FIELD(CONVOLUTION_DILATIONS, INT64, REQUIRED | LIST),
        FIELD(CONVOLUTION_PRE_PADDINGS, INT64, REQUIRED | LIST),
        FIELD(CONVOLUTION_POST_PADDINGS, INT64, REQUIRED | LIST),
    },
};

static shape space_of(const tensor *t) {
    shape space = {t->shape.rank - FIRST_SPATIAL_AXIS};
    for (int axis = 0; axis < space.rank; axis++) space.dims[axis] = t->shape.dims[FIRST_SPATIAL_AXIS + axis];
    return space;
}

static convolution read_convolution(const descriptor *d, const tensor *x, const tensor *w, const tensor *y) {
    int64_t axes = GET(d, CONVOLUTION_SPATIAL_DIMS)->integer, rank = FIRST_SPATIAL_AXIS + axes;
    REQUIRE(axes >= 1 && axes <= MOST_SPATIAL_AXES && x->shape.rank == rank && w->shape.rank == rank &&
                y->shape.rank == rank,
            "a convolution has 1 to 3 spatial axes, and its tensors two axes more");
    REQUIRE(COUNT(d, CONVOLUTION_FILTER_STRIDES) == axes && COUNT(d, CONVOLUTION_DILATIONS) == axes &&
                COUNT(d, CONVOLUTION_PRE_PADDINGS) == axes && COUNT(d, CONVOLUTION_POST_PADDINGS) == axes,
            "a convolution needs a stride, a dilation and paddings for each spatial axis");
    REQUIRE(x->shape.dims[1] % w->shape.dims[1] == 0 && w->shape.dims[0] % (x->shape.dims[1] / w->shape.dims[1]) == 0,
            "the channels of tensors %lld and %lld do not divide into groups", x->uid, w->uid);
    return (convolution){
        x,
        w,
        y,
        space_of(x),
        space_of(w),
        space_of(y),
        .strides = GET(d, CONVOLUTION_FILTER_STRIDES),
        .dilations = GET(d, CONVOLUTION_DILATIONS),
        .pre_paddings = GET(d, CONVOLUTION_PRE_PADDINGS),
        .post_paddings = GET(d, CONVOLUTION_POST_PADDINGS),
        .flips_taps = GET(d, CONVOLUTION_CONV_MODE)->integer == CUDNN_CONVOLUTION,
    };
}

static shape result_shape(const convolution *c) {
    shape y = {c->x->shape.rank, {c->x->shape.dims[0], c->w->shape.dims[0]}};
    for (int axis = 0; axis < c->taps.rank; axis++) {
        int64_t pre = c->pre_paddings[axis].integer, post = c->post_paddings[axis].integer;
        int64_t stride = c->strides[axis].integer, dilation = c->dilations[axis].integer;
        int64_t travel = pre + c->x_space.dims[axis] + post - (dilation * (c->taps.dims[axis] - 1) + 1);
        REQUIRE(pre >= 0 && post >= 0 && stride > 0 && dilation > 0 && travel >= 0,
                "the filter does not fit spatial axis %d", axis);
        y.dims[FIRST_SPATIAL_AXIS + axis] = 1 + travel / stride;
    }
    return y;
}

static void pair_up(const convolution *c, const position *tap, pairing *pairs) {
    pairs->count = 0;
    position p = {0};
    for (int64_t i = 0, count = element_count(&c->y_space); i < count; i++, advance(&c->y_space, &p)) {
        int64_t source = 0;
        bool is_inside = true;
        for (int axis = 0; axis < c->taps.rank; axis++) {
            int64_t step = c->flips_taps ? c->taps.dims[axis] - 1 - tap->at[axis] : tap->at[axis];
            int64_t at = p.at[axis] * c->strides[axis].integer + step * c->dilations[axis].integer -
                         c->pre_paddings[axis].integer;
            is_inside &= at >= 0 && at < c->x_space.dims[axis];
            source = source * c->x_space.dims[axis] + at;
        }
        if (!is_inside) continue;
        pairs->x[pairs->count] = source;
        pairs->y[pairs->count++] = i;
    }
}

static void accumulate(const convolution *c, const tensor *result, const pairing *pairs, double *x, double *w,
                       double *y) {
    double weight = *w;
    if (result == c->y) {
        for (int64_t i = 0; i < pairs->count; i++) y[pairs->y[i]] += weight * x[pairs->x[i]];
    } else if (result == c->x) {
        for (int64_t i = 0; i < pairs->count; i++) x[pairs->x[i]] += weight * y[pairs->y[i]];
    } else {
        for (int64_t i = 0; i < pairs->count; i++) weight += x[pairs->x[i]] * y[pairs->y[i]];
        *w = weight;
    }
}

static void convolve(const operation *op, fw_arena *scratch, convolution c, const tensor *result) {
    shape expected = result_shape(&c);
    require_shape(op, c.y, &expected);
    int64_t x_size = element_count(&c.x_space), y_size = element_count(&c.y_space), tap_count = element_count(&c.taps);
    int64_t channels = c.x->shape.dims[1], filters = c.w->shape.dims[0], group_channels = c.w->shape.dims[1];
    int64_t group_filters = filters / (channels / group_channels);
    pairing pairs = {FW_NEW(scratch, int64_t, y_size), FW_NEW(scratch, int64_t, y_size)};
    position tap = {0};
    for (int64_t t = 0; t < tap_count; t++, advance(&c.taps, &tap)) {
        pair_up(&c, &tap, &pairs);
        for (int64_t image = 0; image < expected.dims[0] * filters; image++) {
            int64_t filter = image % filters,
                    first = image / filters * channels + filter / group_filters * group_channels;
            for (int64_t channel = 0; channel < group_channels; channel++)
                accumulate(&c, result, &pairs, &c.x->values[(first + channel) * x_size],
                           &c.w->values[(filter * group_channels + channel) * tap_count + t],
                           &c.y->values[image * y_size]);
        }
    }
}

static void forward(const operation *op, fw_arena *scratch) {
    convolution c =
        read_convolution(SETTING(op, CONVOLUTION_FORWARD_CONV_DESC)->other, TENSOR(op, CONVOLUTION_FORWARD_X),
                         TENSOR(op, CONVOLUTION_FORWARD_W), TENSOR(op, CONVOLUTION_FORWARD_Y));
    convolve(op, scratch, c, c.y);
}

static void data_gradient(const operation *op, fw_arena *scratch) {
    convolution c =
        read_convolution(SETTING(op, CONVOLUTION_BWD_DATA_CONV_DESC)->other, TENSOR(op, CONVOLUTION_BWD_DATA_DX),
                         TENSOR(op, CONVOLUTION_BWD_DATA_W), TENSOR(op, CONVOLUTION_BWD_DATA_DY));
    convolve(op, scratch, c, c.x);
}

static void filter_gradient(const operation *op, fw_arena *scratch) {
    convolution c =
        read_convolution(SETTING(op, CONVOLUTION_BWD_FILTER_CONV_DESC)->other, TENSOR(op, CONVOLUTION_BWD_FILTER_X),
                         TENSOR(op, CONVOLUTION_BWD_FILTER_DW), TENSOR(op, CONVOLUTION_BWD_FILTER_DY));
    convolve(op, scratch, c, c.w);
}

const operation_kind convolution_kind = {
    .schema = {SCHEMA_OF(OPERATION_CONVOLUTION_FORWARD),
               {
                   NESTED(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution_schema, REQUIRED),
                   FIELD(OPERATION_CONVOLUTION_FORWARD_ALPHA, DOUBLE, OR_FLOAT | ALPHA),
                   FIELD(OPERATION_CONVOLUTION_FORWARD_BETA, DOUBLE, OR_FLOAT | BETA),
                   INPUT(CONVOLUTION_FORWARD_X, REQUIRED),
                   INPUT(CONVOLUTION_FORWARD_W, REQUIRED),
                   OUTPUT(CONVOLUTION_FORWARD_Y, REQUIRED),
               }},
    .evaluate = forward,
};

const operation_kind convolution_data_gradient_kind = {
    .schema = {SCHEMA_OF(OPERATION_CONVOLUTION_BACKWARD_DATA),
               {
                   NESTED(OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, convolution_schema, REQUIRED),
                   FIELD(OPERATION_CONVOLUTION_BWD_DATA_ALPHA, DOUBLE, OR_FLOAT | ALPHA),
                   FIELD(OPERATION_CONVOLUTION_BWD_DATA_BETA, DOUBLE, OR_FLOAT | BETA),
                   INPUT(CONVOLUTION_BWD_DATA_DY, REQUIRED),
                   INPUT(CONVOLUTION_BWD_DATA_W, REQUIRED),
                   OUTPUT(CONVOLUTION_BWD_DATA_DX, REQUIRED),
               }},
    .evaluate = data_gradient,
};

const operation_kind convolution_filter_gradient_kind = {
    .schema = {SCHEMA_OF(OPERATION_CONVOLUTION_BACKWARD_FILTER),
               {
                   NESTED(OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, convolution_schema, REQUIRED),
                   FIELD(OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, DOUBLE, OR_FLOAT | ALPHA),
                   FIELD(OPERATION_CONVOLUTION_BWD_FILTER_BETA, DOUBLE, OR_FLOAT | BETA),
                   INPUT(CONVOLUTION_BWD_FILTER_DY, REQUIRED),
                   INPUT(CONVOLUTION_BWD_FILTER_X, REQUIRED),
                   OUTPUT(CONVOLUTION_BWD_FILTER_DW, REQUIRED),
               }},
    .evaluate = filter_gradient,
};
