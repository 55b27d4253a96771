#include "passes/decompose/decomposition.h"

#include <math.h>

static fw_tensor random_words(fw_decomposition *work, fw_type shape) {
    return fw_apply(work->graph, FW_OP_RANDOM_BITS, FW_TENSORS(operand(work, "seed"), operand(work, "offset")),
                    FW_ATTRS(shape_attr(&shape)));
}

/* The top `bits` bits of each word, as a fraction below 1. */
static fw_tensor fractions(fw_decomposition *work, fw_tensor words, int bits) {
    fw_graph *graph = work->graph;
    fw_tensor shifted = fw_shift_right(graph, words, fw_integer(graph, 32 - bits));
    fw_tensor top = fw_bitwise_and(graph, shifted, fw_integer(graph, (INT64_C(1) << bits) - 1));
    return times(work, top, fw_real(graph, ldexp(1, -bits)));
}

void fw_decompose_random_uniform(fw_decomposition *work) {
    fw_type y = result_type(work, 0);
    fw_give(work, "y", fractions(work, random_words(work, y), fw_uniform_bits(y.dtype)));
}

/* Box and Muller's transform, from two words for each element. */
void fw_decompose_random_normal(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_type pairs = {.rank = 2, .dims = {fw_count_along(graph, result_type(work, 0), ~0U), 2}};
    fw_tensor uniform = fractions(work, random_words(work, pairs), FW_RANDOM_FRACTION_BITS);
    fw_tensor first = fw_sliced(graph, uniform, 1, 0, 1);
    fw_tensor second = fw_sliced(graph, uniform, 1, 1, 2);
    fw_tensor logarithm = fw_log(graph, minus(work, fw_real(graph, 1), first));
    fw_tensor radius = fw_sqrt(graph, times(work, logarithm, fw_real(graph, -2)));
    fw_give(work, "y", times(work, radius, fw_cos(graph, times(work, second, fw_real(graph, 2 * M_PI)))));
}

void fw_decompose_random_bernoulli(fw_decomposition *work) {
    work->working = FW_F32;
    fw_tensor uniform = fractions(work, random_words(work, result_type(work, 0)), FW_RANDOM_FRACTION_BITS);
    fw_tensor probability = fw_converted(work->graph, operand(work, "probability"), FW_F32);
    fw_give(work, "y", fw_lt(work->graph, uniform, probability));
}
