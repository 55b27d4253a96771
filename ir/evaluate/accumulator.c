/* The arithmetic of every reduction. */
#include "ir/evaluate/primitives.h"
#include "ir/infer.h"

#include <math.h>

static bool seeks_least(fw_op op) { return op == FW_OP_REDUCE_MIN || op == FW_OP_ARGMIN; }
static bool seeks_greatest(fw_op op) { return op == FW_OP_REDUCE_MAX || op == FW_OP_ARGMAX || op == FW_OP_REDUCE_AMAX; }
static bool multiplies(fw_op op) { return op == FW_OP_REDUCE_PROD || op == FW_OP_REDUCE_PROD_NONZERO; }
static bool takes_magnitudes(fw_op op) { return op == FW_OP_REDUCE_AMAX || op == FW_OP_REDUCE_NORM1; }

fw_accumulator fw_start_accumulating(const fw_evaluation *evaluation, fw_op op) {
    fw_dtype type = evaluation->operands[0].type;
    fw_dtype compute = fw_compute_type(evaluation->graph, evaluation->node);
    fw_accumulator accumulator = {.op = op, .compute = compute, .growth = 1, .shrinkage = 1};
    if (multiplies(op)) accumulator.value = fw_convert((fw_scalar){.integer = 1}, FW_I64, compute);
    if (seeks_least(op)) accumulator.value = fw_convert(fw_highest(type), type, compute);
    if (seeks_greatest(op) && !takes_magnitudes(op)) accumulator.value = fw_convert(fw_lowest(type), type, compute);
    return accumulator;
}

static void accumulate_integer(fw_accumulator *accumulator, int64_t term) {
    fw_op op = accumulator->op;
    int64_t *value = &accumulator->value.integer;
    if (takes_magnitudes(op) && term < 0) term = (int64_t)-(uint64_t)term;
    if (seeks_least(op) || seeks_greatest(op)) {
        if (seeks_least(op) ? term >= *value : term <= *value) return;
        *value = term;
        accumulator->position = accumulator->count;
    } else if (!multiplies(op)) {
        *value = (int64_t)((uint64_t)*value + (uint64_t)term);
    } else if (term != 0 || op == FW_OP_REDUCE_PROD) {
        *value = (int64_t)((uint64_t)*value * (uint64_t)term);
    }
}

static void multiply_by(fw_accumulator *accumulator, double factor) {
    if (factor != 0 || accumulator->op == FW_OP_REDUCE_PROD) accumulator->value.real *= factor;
    if (factor != 0 && isfinite(factor))
        *(fabs(factor) > 1 ? &accumulator->growth : &accumulator->shrinkage) *= fabs(factor);
}

static void accumulate_real(fw_accumulator *accumulator, double term) {
    fw_op op = accumulator->op;
    double *value = &accumulator->value.real;
    accumulator->has_nan |= isnan(term);
    if (takes_magnitudes(op)) term = fabs(term);
    if (seeks_least(op) || seeks_greatest(op)) {
        if (isnan(*value) || (seeks_least(op) ? term >= *value : term <= *value)) return;
        *value = term;
        accumulator->position = accumulator->count;
    } else if (multiplies(op)) {
        multiply_by(accumulator, term);
    } else {
        if (op == FW_OP_REDUCE_NORM2) term *= term;
        if (op == FW_OP_REDUCE_VARIANCE) { /* Welford's update */
            double distance = term - accumulator->mean;
            accumulator->mean += distance / (double)(accumulator->count + 1);
            term = distance * (term - accumulator->mean);
        }
        *value += term;
        if (isfinite(term)) accumulator->magnitude += fabs(term);
    }
}

void fw_add_term(fw_accumulator *accumulator, fw_scalar term) {
    if (accumulator->compute == FW_I64)
        accumulate_integer(accumulator, term.integer);
    else
        accumulate_real(accumulator, term.real);
    accumulator->count++;
}

static double vary_product(const fw_accumulator *accumulator, fw_variation *variation) {
    fw_dtype compute = accumulator->compute;
    double product = accumulator->value.real;
    if (accumulator->growth > fw_float_format_of(compute).largest || accumulator->shrinkage < fw_least_normal(compute))
        return fw_vary_overflow(variation, product);
    return fw_vary(variation, product, 2 * fw_epsilon(compute) * sqrt((double)accumulator->count) * fabs(product));
}

/* An error in the mean adds its square to a two-pass variance, and its product with the deviation to a running one. */
static double vary_squared_distances(const fw_accumulator *accumulator, fw_variation *variation, double sum) {
    double count = (double)accumulator->count;
    double mean = fabs(accumulator->mean);
    if (isfinite(mean) && fmax(count, mean) * mean > fw_float_format_of(accumulator->compute).largest)
        return fw_vary_overflow(variation, sum);
    double error = 2 * fw_epsilon(accumulator->compute) * mean;
    return fabs(fw_vary(variation, sum, count * error * (error * count + sqrt(sum / count))));
}

static double vary_total(const fw_accumulator *accumulator, fw_variation *variation) {
    fw_op op = accumulator->op;
    double total = accumulator->value.real;
    if (accumulator->has_nan || !accumulator->count || seeks_least(op) || seeks_greatest(op)) return total;
    if (multiplies(op)) return vary_product(accumulator, variation);
    if (op == FW_OP_REDUCE_VARIANCE) total = vary_squared_distances(accumulator, variation, total);
    /* Squaring or dividing by the count rounds as one more addition would. */
    int64_t steps = accumulator->count + (op != FW_OP_REDUCE_SUM && op != FW_OP_REDUCE_NORM1);
    total = fw_vary_sum(variation, accumulator->compute, total, accumulator->magnitude, steps);
    return fw_convert((fw_scalar){.real = total}, FW_F64, accumulator->compute).real;
}

fw_scalar fw_accumulated(const fw_accumulator *accumulator, fw_variation *variation) {
    if (accumulator->compute == FW_I64) return accumulator->value;
    double value = variation ? vary_total(accumulator, variation) : accumulator->value.real;
    if (accumulator->op == FW_OP_REDUCE_MEAN || accumulator->op == FW_OP_REDUCE_VARIANCE)
        value /= (double)accumulator->count;
    if (accumulator->op == FW_OP_REDUCE_NORM2) value = sqrt(value);
    return fw_convert((fw_scalar){.real = value}, FW_F64, accumulator->compute);
}
