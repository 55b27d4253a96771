/* What the files of the evaluator share among themselves. */
#ifndef FW_IR_EVALUATE_PRIMITIVES_H
#define FW_IR_EVALUATE_PRIMITIVES_H

#include "ir/evaluate/evaluator.h"
#include "ir/evaluate/variation.h"

void fw_evaluate_pointwise(fw_evaluation *evaluation);
void fw_link_pointwise(fw_evaluation *evaluation);
void fw_evaluate_reduction(fw_evaluation *evaluation);
void fw_link_reduction(fw_evaluation *evaluation);
/* A view reads its operands by position, so they may hold more than it needs. */
void fw_evaluate_view(fw_evaluation *evaluation);
/* Narrows the operands, which are whole shapes, to the positions that the result reads. */
void fw_narrow_view_operands(fw_evaluation *evaluation);
/* The same for a convolution in any direction, which gets exactly those parts. */
void fw_narrow_convolution_operands(fw_evaluation *evaluation);

/* For a view on whole shapes: raises the flag of each operand's element that a flagged element of the result comes
 * from. An operand may have NULL for its flags. */
void fw_flag_view_sources(const fw_evaluation *evaluation, const bool *result, bool *const *operands);

/* One of a product's two factors in its compute type. A varied run moves it as far as rounding to TF32 may. */
fw_array fw_product_operand(const fw_evaluation *evaluation, size_t position);
/* The offsets clamped to 0..rows, and each raised to the one before it. */
const int64_t *fw_group_boundaries(fw_arena *arena, const fw_array *offsets, int64_t rows);

fw_evaluator fw_evaluator_of(fw_op op);
/* Evaluates into results that have their real types and zeroed values, and rounds them. */
void fw_evaluate_and_round(fw_evaluation *evaluation);
/* The tensor's shape at the given sizes, with its value if it is a literal. A dim that overflows is negative. */
fw_array fw_shape_of(const fw_graph *graph, fw_tensor tensor, const int64_t *sizes);

/* Element `position` of random_bits. */
uint32_t fw_philox_word(uint64_t seed, uint64_t offset, uint64_t position);

/* A pointwise op in its compute type. */
typedef struct {
    fw_op op;
    fw_dtype compute;
    double lower, upper, slope, alpha, beta;
} fw_pointwise_op;

double fw_pointwise_real(const fw_pointwise_op *op, double a, double b);
int64_t fw_pointwise_integer(const fw_pointwise_op *op, int64_t a, int64_t b);
/* What a backend may give in place of `y`, the value of fw_pointwise_real. */
double fw_vary_pointwise(fw_variation *variation, const fw_pointwise_op *op, double a, double b, double y);

/* A reduction under way, of which scans, segments and scatters are made too. */
typedef struct {
    fw_op op;
    fw_dtype compute;
    int64_t count;
    fw_scalar value;
    int64_t position; /* of the extreme */
    double mean;
    /* For varied runs: of the finite terms, the total magnitude, and the products of those above and below 1. */
    double magnitude, growth, shrinkage;
    bool has_nan;
} fw_accumulator;

/* `op` is a reduction, and its terms have the type of the node's first operand. */
fw_accumulator fw_start_accumulating(const fw_evaluation *evaluation, fw_op op);
/* `term` is in the compute type. */
void fw_add_term(fw_accumulator *accumulator, fw_scalar term);
/* In the compute type; for argmax and argmin, the extreme itself. */
fw_scalar fw_accumulated(const fw_accumulator *accumulator, fw_variation *variation);

#endif
