/* Convolution and its gradients. The same elements of x, w and y meet in all three: x[n,c,i], w[k,c',r] and y[n,k,p],
 * where c is channel c' of k's group and i is p * stride + r * dilation - before. Each op fixes the index of one of
 * them, and sums the products of the other two. */
#include "base/integer.h"
#include "ir/evaluate/composite.h"
#include "ir/evaluate/primitives.h"
#include "ir/product.h"

#include <math.h>

/* Positions along an axis of each operand, or offsets in them. */
typedef struct {
    int64_t of[2];
} pair;

typedef FW_VEC(pair) pairs;

typedef struct {
    fw_op op;
    fw_convolution form;
    const fw_array *operands, *result;
    int64_t inputs, outputs; /* the channels of one group */
    /* The operand whose every spatial position would meet each element, if the other had zeros where it has none. */
    size_t dense;
} convolution;

static convolution convolution_of(const fw_evaluation *evaluation) {
    convolution c = {op_of(evaluation), fw_convolution_of(evaluation->graph, evaluation->node), evaluation->operands,
                     evaluation->results};
    c.dense = c.op != FW_OP_CONVOLUTION_BACKWARD_WEIGHT;
    const fw_array *w = c.dense ? &c.operands[1] : c.result;
    c.outputs = w->whole_dims[0] / fw_int_value(evaluation, "groups");
    c.inputs = w->whole_dims[1];
    return c;
}

/* The positions of the operands that meet at a position of the result, along a spatial axis. */
static pairs meetings_at(fw_arena *arena, const convolution *c, int axis, int64_t position) {
    fw_window window = c->form.windows[axis - FW_FIRST_SPATIAL_AXIS];
    size_t sparse = !c->dense;
    pairs found = {0};
    for (int64_t own = 0; own < c->operands[c->dense].whole_dims[axis]; own++) {
        int64_t tap = c->op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT ? position : own;
        int64_t shift = (c->form.flips ? window.size - 1 - tap : tap) * window.dilation - window.before;
        int64_t other = (c->op == FW_OP_CONVOLUTION ? position : own) * window.stride + shift;
        if (c->op == FW_OP_CONVOLUTION_BACKWARD_DATA) {
            if ((position - shift) % window.stride) continue;
            other = (position - shift) / window.stride;
        }
        if (other < 0 || other >= c->operands[sparse].whole_dims[axis]) continue;
        pair meeting;
        meeting.of[c->dense] = own;
        meeting.of[sparse] = other;
        FW_PUSH(arena, found, meeting);
    }
    return found;
}

/* Neighbours along one of an operand's first two axes: a group's channels, or the batch. */
typedef struct {
    int64_t first[2];
    int axis;
} line;

/* Those that the result's elements at [outer, inner] sum over, in each operand. Returns their length. */
static int64_t lines_at(const convolution *c, int64_t outer, int64_t inner, line lines[2]) {
    switch (c->op) {
    case FW_OP_CONVOLUTION:
        lines[0] = (line){{outer, inner / c->outputs * c->inputs}, 1};
        lines[1] = (line){{inner, 0}, 1};
        return c->inputs;
    case FW_OP_CONVOLUTION_BACKWARD_DATA:
        lines[0] = (line){{outer, inner / c->inputs * c->outputs}, 1};
        lines[1] = (line){{inner / c->inputs * c->outputs, inner % c->inputs}, 0};
        return c->outputs;
    default:
        lines[0] = (line){{0, outer}, 0};
        lines[1] = (line){{0, outer / c->outputs * c->inputs + inner}, 0};
        return c->operands[0].whole_dims[0];
    }
}

/* Sampling */

static void keep_marked(fw_arena *arena, fw_array *shape, int axis, const bool *marks) {
    FW_VEC(int64_t) positions = {0};
    for (int64_t i = 0; i < shape->whole_dims[axis]; i++)
        if (marks[i]) FW_PUSH(arena, positions, i);
    fw_select_positions(shape, axis, positions.items, (int64_t)positions.count);
}

static void narrow_leading_axes(fw_arena *arena, const convolution *c, size_t side, fw_array *shape) {
    bool *marks[] = {FW_NEW(arena, bool, shape->whole_dims[0]), FW_NEW(arena, bool, shape->whole_dims[1])};
    fw_array leading = fw_array_shape(c->result->type, FW_FIRST_SPATIAL_AXIS, c->result->dims);
    FW_EACH_INDEX (at, &leading) {
        line lines[2];
        int64_t length =
            lines_at(c, fw_position(c->result, 0, at.index[0]), fw_position(c->result, 1, at.index[1]), lines);
        line read = lines[side];
        marks[!read.axis][read.first[!read.axis]] = true;
        if (length && !marks[read.axis][read.first[read.axis]]) /* lines along an axis are the same or apart */
            for (int64_t i = 0; i < length; i++) marks[read.axis][read.first[read.axis] + i] = true;
    }
    for (int axis = 0; axis < FW_FIRST_SPATIAL_AXIS; axis++) keep_marked(arena, shape, axis, marks[axis]);
}

void fw_narrow_convolution_operands(fw_evaluation *evaluation) {
    fw_arena *arena = evaluation->scratch;
    convolution c = convolution_of(evaluation);
    if (!c.operands[0].count || !c.operands[1].count) return;
    for (size_t side = 0; side < 2; side++) narrow_leading_axes(arena, &c, side, &evaluation->operands[side]);
    fw_array *sparse = &evaluation->operands[!c.dense];
    for (int axis = FW_FIRST_SPATIAL_AXIS; axis < c.result->rank; axis++) {
        if (!c.result->positions[axis]) continue;
        bool *marks = FW_NEW(arena, bool, sparse->whole_dims[axis]);
        for (int64_t i = 0; i < c.result->dims[axis]; i++) {
            pairs meetings = meetings_at(arena, &c, axis, fw_position(c.result, axis, i));
            FW_EACH (meeting, meetings) marks[meeting->of[!c.dense]] = true;
        }
        keep_marked(arena, sparse, axis, marks);
    }
}

/* Evaluating */

static int64_t plane_size(const fw_array *array) {
    return fw_array_shape(array->type, array->rank - FW_FIRST_SPATIAL_AXIS, array->dims + FW_FIRST_SPATIAL_AXIS).count;
}

/* The offsets, within one image or filter of each operand, of all that meets at a spatial index of the result. */
static pairs offsets_at(fw_arena *arena, const convolution *c, const int64_t *index) {
    pairs offsets = {0};
    FW_PUSH(arena, offsets, (pair){0});
    for (int axis = FW_FIRST_SPATIAL_AXIS; axis < c->result->rank; axis++) {
        pairs meetings = meetings_at(arena, c, axis, fw_position(c->result, axis, index[axis - FW_FIRST_SPATIAL_AXIS]));
        pairs outer = offsets;
        offsets = (pairs){0};
        FW_EACH (start, outer)
            FW_EACH (meeting, meetings) {
                pair offset;
                for (size_t side = 0; side < 2; side++) {
                    const fw_array *array = &c->operands[side];
                    offset.of[side] = start->of[side] * array->dims[axis] + fw_index_of(array, axis, meeting->of[side]);
                }
                FW_PUSH(arena, offsets, offset);
            }
    }
    return offsets;
}

/* The images or filters along a line. */
typedef struct {
    const fw_scalar *first;
    int64_t size, step;
} planes;

/* The products that one element sums: at each of `offsets`, in each of `length` planes. */
typedef struct {
    planes of[2];
    int64_t length;
    pairs offsets;
} terms;

static planes planes_along(const fw_array *array, int64_t size, line along) {
    int64_t first = fw_index_of(array, 0, along.first[0]) * array->dims[1] + fw_index_of(array, 1, along.first[1]);
    return (planes){array->values + first * size, size, along.axis ? size : array->dims[1] * size};
}

static fw_scalar factor(const terms *sum, size_t side, int64_t plane, const pair *offset) {
    return sum->of[side].first[plane * sum->of[side].step + offset->of[side]];
}

static int64_t add_integers(const terms *sum) {
    uint64_t total = 0;
    for (int64_t plane = 0; plane < sum->length; plane++)
        FW_EACH (at, sum->offsets)
            total += (uint64_t)factor(sum, 0, plane, at).integer * (uint64_t)factor(sum, 1, plane, at).integer;
    return (int64_t)total;
}

static double add_reals(const terms *sum) {
    double total = 0;
    for (int64_t plane = 0; plane < sum->length; plane++)
        FW_EACH (at, sum->offsets) total += factor(sum, 0, plane, at).real * factor(sum, 1, plane, at).real;
    return total;
}

static double add_finite_magnitudes(const terms *sum) {
    double total = 0;
    for (int64_t plane = 0; plane < sum->length; plane++)
        FW_EACH (at, sum->offsets) {
            double a = factor(sum, 0, plane, at).real;
            double b = factor(sum, 1, plane, at).real;
            if (isfinite(a) && isfinite(b)) total += fabs(a * b);
        }
    return total;
}

/* Whether a backend that multiplies by zeros where the sum leaves terms out could get NaN from them. */
static bool zeros_may_show(const terms *sum, size_t dense) {
    planes all = sum->of[dense];
    if ((int64_t)sum->offsets.count == all.size) return false;
    for (int64_t plane = 0; plane < sum->length; plane++)
        for (int64_t i = 0; i < all.size; i++)
            if (!isfinite(all.first[plane * all.step + i].real)) return true;
    return false;
}

static fw_scalar add_terms(const terms *sum, fw_dtype compute, size_t dense, fw_variation *variation) {
    if (compute == FW_I64) return (fw_scalar){.integer = add_integers(sum)};
    double total = add_reals(sum);
    if (variation) {
        int64_t count = sum->length * (int64_t)sum->offsets.count;
        total = fw_vary_sum(variation, compute, total, add_finite_magnitudes(sum), count + 1);
        if (zeros_may_show(sum, dense)) total = fw_vary_to_nan(variation, total);
    }
    return (fw_scalar){.real = rounded_to(compute, total)};
}

void fw_evaluate_convolution(fw_evaluation *evaluation) {
    convolution c = convolution_of(evaluation);
    fw_array operands[2];
    for (size_t side = 0; side < 2; side++) operands[side] = fw_product_operand(evaluation, side);
    const int64_t sizes[] = {plane_size(&operands[0]), plane_size(&operands[1])};
    fw_array *result = fw_result(evaluation, 0);
    result->type = operands[0].type;
    fw_array leading = fw_array_shape(result->type, FW_FIRST_SPATIAL_AXIS, result->dims);
    fw_array spatial = fw_array_shape(result->type, c.form.axes, result->dims + FW_FIRST_SPATIAL_AXIS);
    FW_EACH_INDEX (place, &spatial) {
        fw_arena *scratch = fw_arena_new(evaluation->scratch);
        terms sum = {.offsets = offsets_at(scratch, &c, place.index)};
        FW_EACH_INDEX (at, &leading) {
            line lines[2];
            sum.length = lines_at(&c, fw_position(result, 0, at.index[0]), fw_position(result, 1, at.index[1]), lines);
            for (size_t side = 0; side < 2; side++)
                sum.of[side] = planes_along(&operands[side], sizes[side], lines[side]);
            result->values[at.offset * spatial.count + place.offset] =
                add_terms(&sum, result->type, c.dense, evaluation->variation);
        }
        fw_arena_free(scratch);
    }
}
