/* Where cuDNN promises nothing, a mode does the worst that an engine might: MIN, MAX and RELU drop a NaN, and SOFTPLUS
 * overflows. */
#include "tests/cudnn/fake/modes.h"

#include "base/integer.h"
#include "tests/cudnn/fake/require.h"
#include "tests/cudnn/fake/tensor.h"

#include <float.h>
#include <math.h>

static const double gelu_cubic = 0.044715;

const schema pointwise_function_schema = {
    SCHEMA_OF(POINTWISE),
    {
        FIELD(POINTWISE_MODE, POINTWISE_MODE, REQUIRED),
        FIELD(POINTWISE_MATH_PREC, DATA_TYPE, REQUIRED),
        FIELD(POINTWISE_NAN_PROPAGATION, NAN_PROPOGATION, OPTIONAL),
        FIELD(POINTWISE_RELU_LOWER_CLIP, DOUBLE, OR_FLOAT),
        FIELD(POINTWISE_RELU_UPPER_CLIP, DOUBLE, OR_FLOAT),
        FIELD(POINTWISE_RELU_LOWER_CLIP_SLOPE, DOUBLE, OR_FLOAT),
        FIELD(POINTWISE_ELU_ALPHA, DOUBLE, OR_FLOAT),
        FIELD(POINTWISE_SOFTPLUS_BETA, DOUBLE, OR_FLOAT),
        FIELD(POINTWISE_SWISH_BETA, DOUBLE, OR_FLOAT),
        FIELD(POINTWISE_AXIS, INT64, OPTIONAL),
    },
};

pointwise_function read_pointwise_function(const descriptor *d) {
    double upper_clip = REAL_OR(d, POINTWISE_RELU_UPPER_CLIP, FLT_MAX);
    return (pointwise_function){
        .mode = (cudnnPointwiseMode_t)GET(d, POINTWISE_MODE)->integer,
        .precision = dtype_of(GET(d, POINTWISE_MATH_PREC)->integer),
        .lower_clip = REAL_OR(d, POINTWISE_RELU_LOWER_CLIP, 0),
        .upper_clip = upper_clip < FLT_MAX ? upper_clip : INFINITY, /* the largest float asks for no clip */
        .slope = REAL_OR(d, POINTWISE_RELU_LOWER_CLIP_SLOPE, 0),
        .elu_alpha = REAL_OR(d, POINTWISE_ELU_ALPHA, 1),
        .softplus_beta = REAL_OR(d, POINTWISE_SOFTPLUS_BETA, 1),
        .swish_beta = REAL_OR(d, POINTWISE_SWISH_BETA, 1),
    };
}

bool is_gradient_mode(cudnnPointwiseMode_t mode) {
    return mode >= CUDNN_POINTWISE_RELU_BWD && mode <= CUDNN_POINTWISE_GELU_APPROX_TANH_BWD;
}

static bool gives_truth(cudnnPointwiseMode_t mode) {
    return mode >= CUDNN_POINTWISE_CMP_EQ && mode <= CUDNN_POINTWISE_LOGICAL_NOT;
}

int operand_count(cudnnPointwiseMode_t mode) {
    switch (mode) {
    case CUDNN_POINTWISE_BINARY_SELECT: return 3;
    case CUDNN_POINTWISE_ADD:
    case CUDNN_POINTWISE_ADD_SQUARE:
    case CUDNN_POINTWISE_SUB:
    case CUDNN_POINTWISE_MUL:
    case CUDNN_POINTWISE_DIV:
    case CUDNN_POINTWISE_MOD:
    case CUDNN_POINTWISE_POW:
    case CUDNN_POINTWISE_MIN:
    case CUDNN_POINTWISE_MAX:
    case CUDNN_POINTWISE_ATAN2: return 2;
    case CUDNN_POINTWISE_LOGICAL_NOT: return 1;
    default: return is_gradient_mode(mode) || gives_truth(mode) ? 2 : 1;
    }
}

static bool truth_of(cudnnPointwiseMode_t mode, double x, double b) {
    switch (mode) {
    case CUDNN_POINTWISE_CMP_EQ: return x == b;
    case CUDNN_POINTWISE_CMP_NEQ: return x != b;
    case CUDNN_POINTWISE_CMP_GT: return x > b;
    case CUDNN_POINTWISE_CMP_GE: return x >= b;
    case CUDNN_POINTWISE_CMP_LT: return x < b;
    case CUDNN_POINTWISE_CMP_LE: return x <= b;
    case CUDNN_POINTWISE_LOGICAL_AND: return x != 0 && b != 0;
    case CUDNN_POINTWISE_LOGICAL_OR: return x != 0 || b != 0;
    default: return x == 0;
    }
}

/* The operands have at most 32 bits, so nothing overflows here. A division by zero gives what the GPU's does. */
static int64_t integer_result(cudnnPointwiseMode_t mode, int64_t x, int64_t b) {
    switch (mode) {
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_ADD_SQUARE: return x + b * b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return b ? x / b : -1;
    case CUDNN_POINTWISE_MOD: return b ? x % b : -1;
    case CUDNN_POINTWISE_MIN: return fw_lesser(x, b);
    case CUDNN_POINTWISE_MAX: return fw_greater(x, b);
    case CUDNN_POINTWISE_ABS: return x < 0 ? -x : x;
    case CUDNN_POINTWISE_NEG: return -x;
    default: REFUSE("pointwise mode %d has no integer form", mode);
    }
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double normal_below(double x) { return erfc(-x * M_SQRT1_2) / 2; }
static double gelu_argument(double x) { return sqrt(M_2_PI) * (x + gelu_cubic * x * x * x); }
static double tanh_slope(double x) { return 1 / (cosh(x) * cosh(x)); }

/* The sloped line is a floor, as in cuDNN's kernels: with a slope above 1 it takes over above the clip, not below. */
static double relu(const pointwise_function *f, double x) {
    double least = f->slope != 0 ? f->lower_clip + f->slope * (x - f->lower_clip) : f->lower_clip;
    return isnan(x) ? f->lower_clip : fmax(fmin(x, f->upper_clip), least);
}

static double gradient(const pointwise_function *f, double x, double dy) {
    switch (f->mode) {
    case CUDNN_POINTWISE_RELU_BWD:
        if (x > f->lower_clip) return x < f->upper_clip || isinf(f->upper_clip) ? dy : 0;
        return f->slope != 0 ? dy * f->slope : 0;
    case CUDNN_POINTWISE_TANH_BWD: return dy * tanh_slope(x);
    case CUDNN_POINTWISE_SIGMOID_BWD: return dy * sigmoid(x) * sigmoid(-x);
    case CUDNN_POINTWISE_ELU_BWD: return x > 0 ? dy : dy * f->elu_alpha * exp(x);
    case CUDNN_POINTWISE_GELU_BWD: return dy * (normal_below(x) + x * exp(-x * x / 2) / sqrt(2 * M_PI));
    case CUDNN_POINTWISE_SOFTPLUS_BWD: return dy * sigmoid(f->softplus_beta * x);
    case CUDNN_POINTWISE_SWISH_BWD:
        return dy * sigmoid(f->swish_beta * x) * (1 + f->swish_beta * x * sigmoid(-f->swish_beta * x));
    default: {
        double u = gelu_argument(x), du = sqrt(M_2_PI) * (1 + 3 * gelu_cubic * x * x);
        return dy * (1 + tanh(u) + x * tanh_slope(u) * du) / 2;
    }
    }
}

static double real_result(const pointwise_function *f, double x, double b) {
    switch (f->mode) {
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_ADD_SQUARE: return x + b * b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_MOD: return fmod(x, b);
    case CUDNN_POINTWISE_POW: return pow(x, b);
    case CUDNN_POINTWISE_MIN: return fmin(x, b);
    case CUDNN_POINTWISE_MAX: return fmax(x, b);
    case CUDNN_POINTWISE_ATAN2: return atan2(x, b);
    case CUDNN_POINTWISE_ABS: return fabs(x);
    case CUDNN_POINTWISE_NEG: return -x;
    case CUDNN_POINTWISE_CEIL: return ceil(x);
    case CUDNN_POINTWISE_FLOOR: return floor(x);
    case CUDNN_POINTWISE_SQRT: return sqrt(x);
    case CUDNN_POINTWISE_RSQRT: return 1 / sqrt(x);
    case CUDNN_POINTWISE_RECIPROCAL: return 1 / x;
    case CUDNN_POINTWISE_EXP: return exp(x);
    case CUDNN_POINTWISE_LOG: return log(x);
    case CUDNN_POINTWISE_SIN: return sin(x);
    case CUDNN_POINTWISE_COS: return cos(x);
    case CUDNN_POINTWISE_TAN: return tan(x);
    case CUDNN_POINTWISE_ERF: return erf(x);
    case CUDNN_POINTWISE_RELU_FWD: return relu(f, x);
    case CUDNN_POINTWISE_TANH_FWD: return tanh(x);
    case CUDNN_POINTWISE_SIGMOID_FWD: return sigmoid(x);
    case CUDNN_POINTWISE_ELU_FWD: return x < 0 ? f->elu_alpha * expm1(x) : x;
    case CUDNN_POINTWISE_GELU_FWD: return x * normal_below(x);
    case CUDNN_POINTWISE_GELU_APPROX_TANH_FWD: return x * (1 + tanh(gelu_argument(x))) / 2;
    case CUDNN_POINTWISE_SOFTPLUS_FWD: return log1pf(expf((float)(f->softplus_beta * x))) / f->softplus_beta;
    case CUDNN_POINTWISE_SWISH_FWD: return x * sigmoid(f->swish_beta * x);
    default: REQUIRE(is_gradient_mode(f->mode), "pointwise mode %d is not known", f->mode); return gradient(f, x, b);
    }
}

/* BOOLEAN math names only the result: attention compares its indices with it. */
static double in_precision(const pointwise_function *f, double value) {
    if (f->precision == FW_F32) return (float)value;
    if (f->precision == FW_BOOL) return value;
    return fw_convert(fw_convert((fw_scalar){value}, FW_F64, f->precision), f->precision, FW_F64).real;
}

double apply_pointwise(const pointwise_function *f, double x, double b, double t) {
    x = in_precision(f, x);
    b = in_precision(f, b);
    if (gives_truth(f->mode)) return truth_of(f->mode, x, b);
    if (f->mode == CUDNN_POINTWISE_BINARY_SELECT) return t != 0 ? x : b;
    if (f->mode == CUDNN_POINTWISE_IDENTITY || f->mode == CUDNN_POINTWISE_GEN_INDEX) return x;
    if (fw_is_float(f->precision)) return in_precision(f, real_result(f, x, b));
    REQUIRE(f->precision == FW_I32, "pointwise mode %d has no %s form", f->mode, fw_dtype_name(f->precision));
    return (double)fw_decode(FW_I32, (uint64_t)integer_result(f->mode, (int64_t)x, (int64_t)b)).integer;
}
