/* The inside of a pool of size expressions, for the files that implement size.h. */
#ifndef FW_BASE_SIZE_POOL_H
#define FW_BASE_SIZE_POOL_H

#include "base/size.h"

enum { FW_MAX_TERMS = 48, FW_MAX_FACTORS = 24 };

/* `coefficient` times `monomial`, which is 1, an irreducible expression, or a product of those. */
typedef struct {
    int64_t coefficient;
    fw_dim monomial;
} fw_term;

/* Terms in canonical order, the constant first, none of them zero. */
typedef struct {
    int count;
    bool overflowed;
    fw_term terms[FW_MAX_TERMS];
} fw_polynomial;

/* Operations call each other on their operands' parts, which can take exponential time. So each runs between these two,
 * and the outermost gives FW_NO_SIZE once they have taken too many steps together. The second is called even if the
 * first says to give up. */
bool fw_size_begin_operation(fw_sizes *sizes);
fw_dim fw_size_end_operation(fw_sizes *sizes, fw_dim result);

/* The handle of a node that is already in normal form. */
fw_dim fw_size_intern(fw_sizes *sizes, fw_size_op op, fw_dim a, fw_dim b);
/* A total order that does not depend on the order in which expressions were made. */
int fw_size_compare(const fw_sizes *sizes, fw_dim a, fw_dim b);
bool fw_size_is(const fw_sizes *sizes, fw_dim dim, fw_size_op op);

/* FW_NO_SIZE if it is too large to be a number. */
fw_dim fw_checked_product(int64_t a, int64_t b);
void fw_polynomial_of(const fw_sizes *sizes, fw_dim dim, fw_polynomial *out);
void fw_polynomial_add(const fw_sizes *sizes, fw_polynomial *sum, fw_term term);
fw_dim fw_polynomial_intern(fw_sizes *sizes, const fw_polynomial *sum);
/* Lists a monomial's factors and returns their number. */
int fw_factors_of(const fw_sizes *sizes, fw_dim monomial, fw_dim factors[FW_MAX_FACTORS]);
/* FW_NO_SIZE if `divisor` is not a factor. */
fw_dim fw_monomial_quotient(fw_sizes *sizes, fw_dim monomial, fw_dim divisor);

/* The least of head + rest, if that plainly rises with each of its factors; or INT64_MIN. The bounds of its terms do
 * not show that (H - 2) * (W - 2) is positive, once it has been multiplied out. */
int64_t fw_least_of_rising_sum(const fw_sizes *sizes, fw_dim head, fw_dim rest);
/* It gives up before it could use up the steps of the operation that wants it. */
bool fw_proves_at_least(fw_sizes *sizes, fw_dim a, fw_dim b);

#endif
