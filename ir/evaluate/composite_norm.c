/* The norms differ only in which statistic, and which scale and bias, belong to an element. */
#include "ir/evaluate/composite.h"

#include <math.h>

typedef struct {
    fw_norm kind;
    const fw_array *x, *scale, *bias;
    fw_array statistics; /* their shape, unless the channels are in groups */
    int64_t count;       /* of statistics */
    double length;       /* the elements that one covers */
    double *mean, *inv_std;
} norm;

static double *zeros(const fw_evaluation *evaluation, const norm *self) {
    return FW_NEW(evaluation->scratch, double, self->count);
}

static fw_array with_unit_axes(const fw_array *x, unsigned axes) {
    int64_t dims[FW_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++) dims[axis] = axes >> axis & 1 ? 1 : x->dims[axis];
    return fw_array_shape(FW_F64, x->rank, dims);
}

/* Takes the statistics from the operands that hold them; the others are zero. */
static norm norm_of(const fw_evaluation *evaluation) {
    const fw_array *x = operand(evaluation, "x");
    norm self = {fw_norm_of(evaluation->graph, evaluation->node), x, operand(evaluation, "scale"),
                 operand(evaluation, "bias")};
    self.statistics = with_unit_axes(x, self.kind.axes);
    self.count = self.kind.groups ? x->dims[0] * self.kind.groups : self.statistics.count;
    self.length = (double)x->count / (double)self.count;
    self.mean = zeros(evaluation, &self);
    self.inv_std = zeros(evaluation, &self);
    const fw_array *mean = operand(evaluation, "mean");
    const fw_array *inv_std = operand(evaluation, "inv_std");
    for (int64_t i = 0; i < self.count; i++) {
        self.mean[i] = real_or(mean, i, 0);
        self.inv_std[i] = real_or(inv_std, i, 0);
    }
    return self;
}

static int64_t statistic_at(const norm *self, const fw_array_cursor *at) {
    if (!self->kind.groups) return fw_offset_at(&self->statistics, at->index, self->x->rank);
    int64_t group_size = self->x->dims[FW_CHANNEL_AXIS] / self->kind.groups;
    return at->index[0] * self->kind.groups + at->index[FW_CHANNEL_AXIS] / group_size;
}

static int64_t parameter_at(const norm *self, const fw_array *parameter, const fw_array_cursor *at) {
    if (!parameter) return 0;
    return self->kind.by_channel ? at->index[FW_CHANNEL_AXIS] : fw_offset_at(parameter, at->index, self->x->rank);
}

static double scale_at(const norm *self, const fw_array_cursor *at) {
    return real_or(self->scale, parameter_at(self, self->scale, at), 1);
}

static double normalized_at(const norm *self, const fw_array_cursor *at) {
    int64_t statistic = statistic_at(self, at);
    return (fw_real_at(self->x, at->offset) - self->mean[statistic]) * self->inv_std[statistic];
}

static double inverse_deviation(const fw_evaluation *evaluation, double variance) {
    double epsilon =
        real_or(operand(evaluation, "epsilon"), 0, fw_default_epsilon(evaluation->graph, evaluation->node));
    return 1 / sqrt(variance + epsilon);
}

static void write_normalized(const norm *self, fw_array *y) {
    FW_EACH_INDEX (at, self->x) {
        double bias = real_or(self->bias, parameter_at(self, self->bias, &at), 0);
        set_real(y, at.offset, normalized_at(self, &at) * scale_at(self, &at) + bias);
    }
}

/* Writes entry `i` of whichever statistics the node has among its results. */
static void write_statistics(const fw_evaluation *evaluation, int64_t i, double mean, double variance, double count) {
    set_real(result(evaluation, "mean"), i, mean);
    set_real(result(evaluation, "inv_std"), i, inverse_deviation(evaluation, variance));
    if (!operand(evaluation, "running_mean")) return;
    double momentum = real_or(operand(evaluation, "momentum"), 0, FW_DEFAULT_MOMENTUM);
    double unbiased = variance * (count / (count - 1));
    set_real(result(evaluation, "next_mean"), i,
             (1 - momentum) * fw_real_at(operand(evaluation, "running_mean"), i) + momentum * mean);
    set_real(result(evaluation, "next_var"), i,
             (1 - momentum) * fw_real_at(operand(evaluation, "running_var"), i) + momentum * unbiased);
}

void fw_evaluate_norm(fw_evaluation *evaluation) {
    norm self = norm_of(evaluation);
    double *squares = zeros(evaluation, &self);
    if (self.kind.centers) {
        FW_EACH_INDEX (at, self.x) self.mean[statistic_at(&self, &at)] += fw_real_at(self.x, at.offset);
        for (int64_t i = 0; i < self.count; i++) self.mean[i] /= self.length;
    }
    FW_EACH_INDEX (at, self.x) {
        int64_t statistic = statistic_at(&self, &at);
        double distance = fw_real_at(self.x, at.offset) - self.mean[statistic];
        squares[statistic] += distance * distance;
    }
    for (int64_t i = 0; i < self.count; i++) {
        self.inv_std[i] = inverse_deviation(evaluation, squares[i] / self.length);
        write_statistics(evaluation, i, self.mean[i], squares[i] / self.length, self.length);
    }
    write_normalized(&self, result(evaluation, "y"));
}

void fw_evaluate_batch_norm_inference(fw_evaluation *evaluation) {
    norm self = norm_of(evaluation);
    const fw_array *variance = operand(evaluation, "variance");
    for (int64_t i = 0; variance && i < self.count; i++)
        self.inv_std[i] = inverse_deviation(evaluation, fw_real_at(variance, i));
    write_normalized(&self, result(evaluation, "y"));
}

void fw_evaluate_genstats(fw_evaluation *evaluation) {
    const fw_array *x = operand(evaluation, "x");
    fw_array *sum = result(evaluation, "sum");
    fw_array *square_sum = result(evaluation, "square_sum");
    FW_EACH_INDEX (at, x) {
        double value = fw_real_at(x, at.offset);
        sum->values[at.index[FW_CHANNEL_AXIS]].real += value;
        square_sum->values[at.index[FW_CHANNEL_AXIS]].real += value * value;
    }
}

void fw_evaluate_bn_finalize(fw_evaluation *evaluation) {
    const fw_array *sum = operand(evaluation, "sum");
    double count = fw_real_at(operand(evaluation, "count"), 0);
    for (int64_t i = 0; i < sum->count; i++) {
        double mean = fw_real_at(sum, i) / count;
        double variance = fw_real_at(operand(evaluation, "square_sum"), i) / count - mean * mean;
        if (variance < 0) variance = 0;
        double eq_scale = real_or(operand(evaluation, "scale"), i, 1) * inverse_deviation(evaluation, variance);
        set_real(result(evaluation, "eq_scale"), i, eq_scale);
        set_real(result(evaluation, "eq_bias"), i, real_or(operand(evaluation, "bias"), i, 0) - mean * eq_scale);
        write_statistics(evaluation, i, mean, variance, count);
    }
}

/* The line in the normalized values that best fits scale * dy, for each statistic. The statistics absorb that much of
 * the gradient. */
typedef struct {
    double *intercept, *slope;
} fit;

/* The axes along which elements share both their statistic and their scale. */
static unsigned shared_axes(const norm *self) {
    unsigned axes = self->kind.axes;
    if (self->kind.by_channel || !self->scale) return axes;
    for (int axis = 0; axis < self->scale->rank; axis++)
        if (self->scale->dims[axis] != 1) axes &= ~(1U << (self->x->rank - self->scale->rank + axis));
    return axes;
}

/* Also writes dscale and dbias. Elements that share a scale are summed before it multiplies them, which matters if it
 * is infinite. */
static fit sum_gradients(const fw_evaluation *evaluation, const norm *self) {
    const fw_array *dy = operand(evaluation, "dy");
    fw_array *dscale = result(evaluation, "dscale");
    fw_array *dbias = result(evaluation, "dbias");
    fit line = {zeros(evaluation, self), zeros(evaluation, self)};
    unsigned shared = shared_axes(self);
    fw_array cells = with_unit_axes(self->x, shared);
    fw_array members = with_unit_axes(self->x, ~shared);
    FW_EACH_INDEX (cell, &cells) {
        double dy_sum = 0;
        double product_sum = 0;
        FW_EACH_INDEX (member, &members) {
            fw_array_cursor at = cell;
            for (int axis = 0; axis < dy->rank; axis++) at.index[axis] += member.index[axis];
            at.offset = fw_offset_at(dy, at.index, dy->rank);
            dy_sum += fw_real_at(dy, at.offset);
            product_sum += fw_real_at(dy, at.offset) * normalized_at(self, &at);
        }
        int64_t statistic = statistic_at(self, &cell);
        int64_t parameter = parameter_at(self, self->scale, &cell);
        line.intercept[statistic] += scale_at(self, &cell) * dy_sum;
        line.slope[statistic] += scale_at(self, &cell) * product_sum;
        if (dscale) dscale->values[parameter].real += product_sum;
        if (dbias) dbias->values[parameter].real += dy_sum;
    }
    for (int64_t i = 0; i < self->count; i++) {
        line.intercept[i] = self->kind.centers ? line.intercept[i] / self->length : 0;
        line.slope[i] /= self->length;
    }
    return line;
}

void fw_evaluate_norm_backward(fw_evaluation *evaluation) {
    norm self = norm_of(evaluation);
    fit line = sum_gradients(evaluation, &self);
    bool is_training = op_of(evaluation) != FW_OP_BATCH_NORM_BACKWARD || fw_flag_value(evaluation, "training");
    const fw_array *dy = operand(evaluation, "dy");
    fw_array *dx = result(evaluation, "dx");
    FW_EACH_INDEX (at, self.x) {
        int64_t i = statistic_at(&self, &at);
        double absorbed = is_training ? line.intercept[i] + line.slope[i] * normalized_at(&self, &at) : 0;
        set_real(dx, at.offset, (scale_at(&self, &at) * fw_real_at(dy, at.offset) - absorbed) * self.inv_std[i]);
    }
}

void fw_evaluate_dbn_weight(fw_evaluation *evaluation) {
    norm self = norm_of(evaluation);
    fit line = sum_gradients(evaluation, &self);
    for (int64_t i = 0; i < self.count; i++) {
        double eq_scale_x = -line.slope[i] * self.inv_std[i] * self.inv_std[i];
        set_real(result(evaluation, "eq_scale_dy"), i, fw_real_at(self.scale, i) * self.inv_std[i]);
        set_real(result(evaluation, "eq_scale_x"), i, eq_scale_x);
        set_real(result(evaluation, "eq_bias"), i, -eq_scale_x * self.mean[i] - line.intercept[i] * self.inv_std[i]);
    }
}

/* An array of rank 1 has the channels as its only axis. */
static void link_channel_array(fw_array *array, const fw_array *x, int x_axis) {
    int axis = array->rank == 1 ? x_axis - FW_CHANNEL_AXIS : x_axis;
    if (axis >= 0 && axis < array->rank && array->dims[axis] == x->dims[x_axis]) array->links[axis] = x_axis + 1;
}

static void link_channel_norm(fw_evaluation *evaluation, const fw_array *x, int axis) {
    if (x->dims[axis] == 1) return;
    for (size_t i = 0; i < evaluation->operand_count; i++) link_channel_array(&evaluation->operands[i], x, axis);
    for (size_t i = 0; i < evaluation->result_count; i++) link_channel_array(&evaluation->results[i], x, axis);
}

void fw_link_norm(fw_evaluation *evaluation) {
    fw_norm kind = fw_norm_of(evaluation->graph, evaluation->node);
    const fw_array *x = operand(evaluation, "x");
    bool sums_over_samples = result(evaluation, "dscale");
    if (!kind.by_channel) {
        if (!sums_over_samples) fw_link_aligned(evaluation, x, ~kind.axes);
        return;
    }
    if (!kind.groups) link_channel_norm(evaluation, x, FW_CHANNEL_AXIS);
    if (!(kind.axes & 1) && !sums_over_samples) link_channel_norm(evaluation, x, 0);
}
