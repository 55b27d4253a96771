/* The composites that reduce nothing: rope, random numbers, take, segment_broadcast and clamp. */
#include "ir/evaluate/composite.h"
#include "ir/evaluate/primitives.h"
#include "ir/infer.h"

#include <math.h>

void fw_evaluate_rope(fw_evaluation *evaluation) {
    const fw_array *x = fw_operand(evaluation, 0);
    const fw_array *cos = operand(evaluation, "cos");
    const fw_array *sin = operand(evaluation, "sin");
    fw_array *y = fw_result(evaluation, 0);
    int last = x->rank - 1;
    int64_t start = fw_int_value(evaluation, "start");
    int64_t pairs = cos->dims[cos->rank - 1];
    bool is_adjacent = fw_chose(evaluation, "pairs", "adjacent");
    int64_t distance = is_adjacent ? 1 : pairs;
    double direction = op_of(evaluation) == FW_OP_ROPE ? 1 : -1;
    FW_EACH_INDEX (at, x) {
        int64_t place = at.index[last] - start;
        double value = fw_real_at(x, at.offset);
        if (place >= 0 && place < 2 * pairs) {
            bool is_second = place / distance % 2;
            fw_array_cursor pair = at;
            pair.index[last] = is_adjacent ? place / 2 : place % pairs;
            int64_t angle = fw_offset_at(cos, pair.index, x->rank);
            double partner = is_second ? fw_real_at(x, at.offset - distance) : -fw_real_at(x, at.offset + distance);
            value = value * fw_real_at(cos, angle) + direction * partner * fw_real_at(sin, angle);
        }
        set_real(y, at.offset, value);
    }
}

void fw_link_rope(fw_evaluation *evaluation) {
    const fw_array *x = fw_operand(evaluation, 0);
    fw_link_aligned(evaluation, x, ~(1U << (x->rank - 1)));
}

/* The top `bits` bits of the word that random_bits has at `position`, as a fraction below 1. */
static double random_fraction(const fw_evaluation *evaluation, int64_t position, int bits) {
    uint64_t seed = (uint64_t)fw_operand(evaluation, 0)->values[0].integer;
    uint64_t offset = (uint64_t)fw_operand(evaluation, 1)->values[0].integer;
    return ldexp(fw_philox_word(seed, offset, (uint64_t)position) >> (32 - bits), -bits);
}

void fw_evaluate_random_uniform(fw_evaluation *evaluation) {
    fw_array *y = result(evaluation, "y");
    int bits = fw_uniform_bits(written_type(evaluation, "y"));
    FW_EACH_INDEX (at, y) set_real(y, at.offset, random_fraction(evaluation, fw_whole_offset(y, at.index), bits));
}

void fw_evaluate_random_normal(fw_evaluation *evaluation) {
    fw_array *y = result(evaluation, "y");
    FW_EACH_INDEX (at, y) {
        int64_t position = 2 * fw_whole_offset(y, at.index);
        double first = random_fraction(evaluation, position, FW_RANDOM_FRACTION_BITS);
        double second = random_fraction(evaluation, position + 1, FW_RANDOM_FRACTION_BITS);
        set_real(y, at.offset, sqrt(-2 * log(1 - first)) * cos(2 * M_PI * second));
    }
}

void fw_evaluate_random_bernoulli(fw_evaluation *evaluation) {
    const fw_array *probability = operand(evaluation, "probability");
    fw_array *y = result(evaluation, "y");
    FW_EACH_INDEX (at, y) {
        double limit = rounded_to(FW_F32, fw_real_at(probability, fw_offset_at(probability, at.index, y->rank)));
        double fraction = random_fraction(evaluation, fw_whole_offset(y, at.index), FW_RANDOM_FRACTION_BITS);
        set_real(y, at.offset, fraction < limit);
    }
}

void fw_evaluate_take(fw_evaluation *evaluation) {
    const fw_array *x = operand(evaluation, "x");
    const fw_array *indices = operand(evaluation, "indices");
    fw_array *y = result(evaluation, "y");
    int axis = (int)fw_int_value(evaluation, "axis");
    int64_t slice_size = fw_array_shape(x->type, x->rank - axis - 1, x->dims + axis + 1).count;
    fw_scalar zero = fw_convert((fw_scalar){0}, FW_I64, x->type);
    y->type = x->type;
    for (int64_t offset = 0; offset < y->count; offset++) {
        int64_t outer = offset / slice_size / indices->count;
        int64_t index = indices->values[offset / slice_size % indices->count].integer;
        bool is_inside = index >= 0 && index < x->dims[axis];
        y->values[offset] =
            is_inside ? x->values[(outer * x->dims[axis] + index) * slice_size + offset % slice_size] : zero;
    }
}

void fw_link_take(fw_evaluation *evaluation) {
    fw_array *x = &evaluation->operands[0];
    fw_array *indices = &evaluation->operands[1];
    fw_array *y = result(evaluation, "y");
    int axis = (int)fw_int_value(evaluation, "axis");
    for (int i = 0; i < y->rank; i++) y->links[i] = i + 1;
    for (int i = 0; i < indices->rank; i++) indices->links[i] = axis + i + 1;
    for (int i = 0; i < x->rank; i++)
        if (i != axis) x->links[i] = i < axis ? i + 1 : i + indices->rank;
}

void fw_evaluate_segment_broadcast(fw_evaluation *evaluation) {
    const fw_array *x = operand(evaluation, "x");
    fw_array *y = result(evaluation, "y");
    const int64_t *boundaries =
        fw_group_boundaries(evaluation->scratch, operand(evaluation, "offsets"), y->whole_dims[0]);
    int64_t columns = y->count / y->dims[0];
    int64_t segment = -1;
    y->type = x->type;
    FW_EACH_INDEX (at, y) {
        while (segment < x->dims[0] && boundaries[segment + 1] <= fw_position(y, 0, at.index[0])) segment++;
        bool is_inside = segment >= 0 && segment < x->dims[0];
        y->values[at.offset] = is_inside ? x->values[segment * columns + at.offset % columns] : fw_zero_of(x->type);
    }
}

static fw_scalar element_as(fw_dtype type, const fw_array *array, const fw_array_cursor *at, int rank) {
    return fw_convert(array->values[fw_offset_at(array, at->index, rank)], array->type, type);
}

/* The bound, if the value is beyond it in that direction or the bound is NaN. */
static fw_scalar bounded(fw_dtype type, fw_scalar value, fw_scalar bound, bool is_upper) {
    fw_scalar low = is_upper ? bound : value;
    fw_scalar high = is_upper ? value : bound;
    bool is_beyond = type == FW_I64 ? low.integer < high.integer : low.real < high.real || isnan(bound.real);
    return is_beyond ? bound : value;
}

void fw_evaluate_clamp(fw_evaluation *evaluation) {
    const fw_array *x = operand(evaluation, "x");
    const fw_array *min = operand(evaluation, "min");
    const fw_array *max = operand(evaluation, "max");
    fw_array *y = result(evaluation, "y");
    fw_dtype type = y->type = fw_compute_type(evaluation->graph, evaluation->node);
    FW_EACH_INDEX (at, y) {
        fw_scalar value = element_as(type, x, &at, y->rank);
        if (min) value = bounded(type, value, element_as(type, min, &at, y->rank), false);
        if (max) value = bounded(type, value, element_as(type, max, &at, y->rank), true);
        y->values[at.offset] = value;
    }
}
