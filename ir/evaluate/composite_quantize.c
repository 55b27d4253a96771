#include "ir/evaluate/composite.h"

#include <math.h>

typedef struct {
    int rank;
    int64_t dims[FW_MAX_RANK];
} block_shape;

static block_shape block_of(const fw_evaluation *evaluation) {
    fw_dims given = fw_node_ints(evaluation->graph, evaluation->node, "block");
    block_shape block = {.rank = operand(evaluation, "x")->rank};
    int first = block.rank - (int)given.count;
    for (int axis = 0; axis < block.rank; axis++) block.dims[axis] = axis < first ? 1 : given.items[axis - first];
    return block;
}

/* The offset, among the scales, of the block that holds an element. */
static int64_t block_at(const block_shape *block, const fw_array *scale, const fw_array_cursor *at) {
    int64_t index[FW_MAX_RANK];
    for (int axis = 0; axis < block->rank; axis++) index[axis] = at->index[axis] / block->dims[axis];
    return fw_offset_at(scale, index, block->rank);
}

void fw_link_blocks(fw_evaluation *evaluation) {
    block_shape block = block_of(evaluation);
    unsigned uncut = 0;
    for (int axis = 0; axis < block.rank; axis++) uncut |= (unsigned)(block.dims[axis] == 1) << axis;
    fw_link_aligned(evaluation, operand(evaluation, "x"), uncut);
}

/* NaN stays NaN. */
static double clamped(double value, double least, double most) {
    if (value < least) return least;
    return value > most ? most : value;
}

static double choose_scale(double amax, fw_quantization aim, fw_dtype type) {
    double scale = rounded_to(type, clamped(amax / aim.largest_element, aim.least_scale, aim.largest_scale));
    if (!aim.rounds_up || scale == aim.largest_scale || !(scale * aim.largest_element < amax)) return scale;
    return fw_decode(type, fw_encode(type, (fw_scalar){.real = scale}) + 1).real;
}

void fw_evaluate_block_quantize(fw_evaluation *evaluation) {
    const fw_array *x = operand(evaluation, "x");
    fw_array *y = result(evaluation, "y");
    fw_array *scale = result(evaluation, "scale");
    block_shape block = block_of(evaluation);
    fw_quantization aim = fw_quantization_of(evaluation->graph, evaluation->node);
    fw_dtype scale_type = written_type(evaluation, "scale");
    bool is_integer = fw_is_integer(written_type(evaluation, "y"));

    double *amax = FW_NEW(evaluation->scratch, double, scale->count);
    FW_EACH_INDEX (at, x) {
        double magnitude = fabs(fw_real_at(x, at.offset));
        double *greatest = &amax[block_at(&block, scale, &at)];
        if (magnitude > *greatest || isnan(magnitude)) *greatest = magnitude;
    }
    for (int64_t i = 0; i < scale->count; i++) set_real(scale, i, choose_scale(amax[i], aim, scale_type));
    FW_EACH_INDEX (at, x) {
        double quotient =
            rounded_to(FW_F32, fw_real_at(x, at.offset) / fw_real_at(scale, block_at(&block, scale, &at)));
        set_real(y, at.offset,
                 is_integer ? clamped(nearbyint(quotient), -aim.largest_element, aim.largest_element) : quotient);
    }
}

void fw_evaluate_block_dequantize(fw_evaluation *evaluation) {
    const fw_array *x = operand(evaluation, "x");
    const fw_array *scale = operand(evaluation, "scale");
    const fw_array *zero_point = operand(evaluation, "zero_point");
    fw_array *y = result(evaluation, "y");
    block_shape block = block_of(evaluation);
    FW_EACH_INDEX (at, x) {
        int64_t i = block_at(&block, scale, &at);
        set_real(y, at.offset, (fw_real_at(x, at.offset) - real_or(zero_point, i, 0)) * fw_real_at(scale, i));
    }
}
