#include "passes/products/precision.h"

#include "ir/infer.h"
#include "passes/match.h"
#include "passes/products/moves.h"

#include <float.h>
#include <math.h>

enum { DEEPEST_ARITHMETIC = 8 };

static double greatest_magnitude(fw_precision precision) { return fmax(-precision.least, precision.most); }

/* All the multiples of `quantum` in a range. A power of two at its end takes no bit of its own. */
static fw_precision fixed_point(double least, double most, double quantum) {
    double steps = fmax(-least, most) / quantum;
    return (fw_precision){least, most, quantum, (int)fmin(ceil(log2(fmax(steps, 2))), DBL_MANT_DIG)};
}

static fw_precision of_type(fw_dtype type) {
    if (!fw_is_float(type)) return fixed_point((double)fw_lowest(type).integer, (double)fw_highest(type).integer, 1);
    fw_float_format format = fw_float_format_of(type);
    double least_positive = fw_decode(type, type == FW_F8E8M0 ? 0 : 1).real;
    return (fw_precision){-format.largest, format.largest, least_positive, format.mantissa_bits + 1};
}

static fw_precision of_value(double value) {
    if (value == 0 || !isfinite(value)) return fixed_point(0, 0, 1);
    int exponent = 0;
    uint64_t significand = (uint64_t)ldexp(frexp(fabs(value), &exponent), DBL_MANT_DIG);
    int bits = DBL_MANT_DIG - __builtin_ctzll(significand);
    return (fw_precision){value, value, ldexp(1, exponent - bits), bits};
}

static bool is_within(fw_precision inner, fw_precision outer) {
    return inner.bits <= outer.bits && inner.quantum >= outer.quantum && inner.least >= outer.least &&
           inner.most <= outer.most;
}

/* For values that are all finite. */
static fw_precision wrapped_to(fw_precision exact, fw_dtype type) {
    return is_within(exact, of_type(type)) ? exact : of_type(type);
}

/* Rounding to a float that overflows to infinity adds no bits. Saturating may. */
static fw_precision rounded_to(fw_precision exact, fw_dtype type) {
    fw_precision all = of_type(type);
    if (!fw_is_float(type) || fw_is_storage_type(type)) return all;
    if (is_within(exact, all)) return exact;
    all.bits = exact.bits < all.bits ? exact.bits : all.bits;
    all.quantum = fmax(exact.quantum, all.quantum);
    return all;
}

static fw_precision product(fw_precision a, fw_precision b) {
    double most = greatest_magnitude(a) * greatest_magnitude(b);
    /* A factor of one bit is a power of two. */
    return (fw_precision){-most, most, a.quantum * b.quantum, a.bits + b.bits - (a.bits == 1 || b.bits == 1)};
}

static fw_precision sum(fw_precision a, fw_precision b) {
    return fixed_point(a.least + b.least, a.most + b.most, fmin(a.quantum, b.quantum));
}

/* An operand that is never negative bounds a bitwise and. */
static fw_precision masked(fw_precision a, fw_precision b) {
    double most = fmin(a.least < 0 ? INFINITY : a.most, b.least < 0 ? INFINITY : b.most);
    return isinf(most) ? of_type(FW_I64) : fixed_point(0, most, 1);
}

static fw_precision negated(fw_precision x) { return (fw_precision){-x.most, -x.least, x.quantum, x.bits}; }

static fw_precision with_zero(fw_precision x) {
    return (fw_precision){fmin(x.least, 0), fmax(x.most, 0), x.quantum, x.bits};
}

static fw_precision of_tensor(const fw_graph *graph, fw_tensor tensor, int depth);

static fw_precision converted(fw_precision exact, fw_dtype from, fw_dtype to) {
    return fw_is_float(from) || fw_is_float(to) ? rounded_to(exact, to) : wrapped_to(exact, to);
}

static fw_precision of_operand(const fw_graph *graph, fw_node node, size_t position, fw_dtype type, int depth) {
    fw_tensor x = fw_node_input(graph, node, position);
    return converted(of_tensor(graph, x, depth), fw_tensor_type(graph, x), type);
}

static fw_precision of_arithmetic(const fw_graph *graph, fw_node node, fw_dtype type, int depth) {
    fw_dtype compute = fw_compute_type(graph, node);
    fw_precision a = of_operand(graph, node, 0, compute, depth);
    fw_precision b = of_operand(graph, node, 1, compute, depth);
    fw_op op = fw_node_op(graph, node);
    fw_precision exact = op == FW_OP_MUL           ? product(a, b)
                         : op == FW_OP_BITWISE_AND ? masked(a, b)
                                                   : sum(a, op == FW_OP_SUB ? negated(b) : b);
    return converted(converted(exact, compute, compute), compute, type);
}

static fw_precision of_tensor(const fw_graph *graph, fw_tensor tensor, int depth) {
    double value = 0;
    if (fw_is_uniform(graph, tensor, &value)) return of_value(value);
    fw_tensor source = fw_moved_source(graph, tensor);
    if (source.id != tensor.id && depth) return with_zero(of_tensor(graph, source, depth - 1)); /* as gathers give */
    fw_node node = fw_tensor_producer(graph, tensor);
    fw_op op = fw_node_op(graph, node);
    fw_dtype type = fw_tensor_type(graph, tensor);
    if (depth && (op == FW_OP_MUL || op == FW_OP_ADD || op == FW_OP_SUB || op == FW_OP_BITWISE_AND))
        return of_arithmetic(graph, node, type, depth - 1);
    if (depth && op == FW_OP_CAST) return of_operand(graph, node, 0, type, depth - 1);
    return of_type(type);
}

fw_precision fw_precision_of(const fw_graph *graph, fw_tensor tensor) {
    return of_tensor(graph, tensor, DEEPEST_ARITHMETIC);
}

fw_precision fw_precision_of_product(fw_precision a, fw_precision b, fw_dtype type) {
    return rounded_to(product(a, b), type);
}

fw_fit fw_fit_in(fw_precision precision, fw_dtype half) {
    fw_precision all = of_type(half);
    if (half == FW_F16) return is_within(precision, all) ? FW_FITS_EXACTLY : FW_FITS_NOT;
    /* bf16 has f32's exponents, so only bits can be lost. */
    if (precision.bits > all.bits) return FW_FITS_NOT;
    return precision.quantum >= all.quantum ? FW_FITS_EXACTLY : FW_FITS_IF_NORMAL;
}
