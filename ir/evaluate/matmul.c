/* Matrix products. */
#include "base/integer.h"
#include "ir/evaluate/primitives.h"
#include "ir/infer.h"

#include <math.h>

/* y[m,n] = a[m,k] times b[k,n], all row-major. */
typedef struct {
    const fw_scalar *a, *b;
    fw_scalar *y;
    int64_t m, n, k;
} product;

/* The rows of b are taken a few at a time, so that they stay in the cache while every row of a meets them. */
enum { CACHED_ELEMENTS = 1 << 15 };

static void multiply_reals(product p) {
    int64_t cached_rows = fw_divide_up(CACHED_ELEMENTS, p.n);
    for (int64_t first = 0; first < p.k; first += cached_rows)
        for (int64_t i = 0; i < p.m; i++)
            for (int64_t k = first; k < fw_lesser(first + cached_rows, p.k); k++) {
                double factor = p.a[i * p.k + k].real;
                for (int64_t j = 0; j < p.n; j++) p.y[i * p.n + j].real += factor * p.b[k * p.n + j].real;
            }
}

static void multiply_integers(product p) {
    for (int64_t i = 0; i < p.m; i++)
        for (int64_t k = 0; k < p.k; k++)
            for (int64_t j = 0; j < p.n; j++) {
                uint64_t term = (uint64_t)p.a[i * p.k + k].integer * (uint64_t)p.b[k * p.n + j].integer;
                p.y[i * p.n + j].integer = (int64_t)((uint64_t)p.y[i * p.n + j].integer + term);
            }
}

static double finite_square(fw_scalar x) { return isfinite(x.real) ? x.real * x.real : 0; }

/* The norms of a row and a column bound the total magnitude of their products, at far less cost than adding those. */
static void vary_sums(const fw_evaluation *evaluation, fw_dtype compute, product p) {
    double *columns = FW_NEW(evaluation->scratch, double, p.n);
    for (int64_t k = 0; k < p.k; k++)
        for (int64_t j = 0; j < p.n; j++) columns[j] += finite_square(p.b[k * p.n + j]);
    for (int64_t i = 0; i < p.m; i++) {
        double row = 0;
        for (int64_t k = 0; k < p.k; k++) row += finite_square(p.a[i * p.k + k]);
        for (int64_t j = 0; j < p.n; j++) {
            double *sum = &p.y[i * p.n + j].real;
            *sum = fw_vary_sum(evaluation->variation, compute, *sum, sqrt(row) * sqrt(columns[j]), p.k + 1);
        }
    }
}

void fw_evaluate_matmul(fw_evaluation *evaluation) {
    fw_dtype compute = fw_compute_type(evaluation->graph, evaluation->node);
    fw_array a = fw_array_as(evaluation->scratch, fw_operand(evaluation, 0), compute);
    fw_array b = fw_array_as(evaluation->scratch, fw_operand(evaluation, 1), compute);
    fw_array *y = fw_result(evaluation, 0);
    product p = {.m = y->dims[y->rank - 2], .n = y->dims[y->rank - 1], .k = a.dims[a.rank - 1]};
    fw_array batch = fw_array_shape(compute, y->rank - 2, y->dims);
    FW_EACH_INDEX (at, &batch) {
        p.a = a.values + fw_offset_at(&a, at.index, y->rank);
        p.b = b.values + fw_offset_at(&b, at.index, y->rank);
        p.y = y->values + at.offset * p.m * p.n;
        (compute == FW_I64 ? multiply_integers : multiply_reals)(p);
        if (compute != FW_I64 && evaluation->variation) vary_sums(evaluation, compute, p);
    }
    if (compute == FW_F32)
        for (int64_t i = 0; i < y->count; i++) y->values[i].real = (float)y->values[i].real;
    y->type = compute;
}

void fw_link_matmul(fw_evaluation *evaluation) {
    fw_array *a = &evaluation->operands[0];
    fw_array *b = &evaluation->operands[1];
    fw_link_aligned(evaluation, fw_result(evaluation, 0), ~0U);
    a->links[a->rank - 1] = b->links[b->rank - 2] = 0;
}
