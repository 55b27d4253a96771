/* Division, remainders and comparisons of size expressions: the half of the normal form that depends on bounds. */
#include "base/integer.h"
#include "base/size_pool.h"

typedef struct {
    fw_dim quotient, remainder;
} division;

/* a = quotient * b + remainder, where the quotient takes every term that b divides and the constant is reduced. */
static division split_by_number(fw_sizes *sizes, fw_dim a, int64_t b) {
    fw_polynomial all;
    fw_polynomial_of(sizes, a, &all);
    fw_polynomial quotient;
    fw_polynomial remainder;
    quotient.count = remainder.count = 0; /* clearing all their terms would cost more than the division */
    quotient.overflowed = remainder.overflowed = all.overflowed;
    for (int i = 0; i < all.count; i++) {
        fw_term term = all.terms[i];
        int64_t whole = term.monomial == 1 || term.coefficient % b == 0 ? fw_divide_down(term.coefficient, b) : 0;
        fw_polynomial_add(sizes, &quotient, (fw_term){whole, term.monomial});
        fw_polynomial_add(sizes, &remainder, (fw_term){term.coefficient - whole * b, term.monomial});
    }
    return (division){fw_polynomial_intern(sizes, &quotient), fw_polynomial_intern(sizes, &remainder)};
}

static int term_count(const fw_sizes *sizes, fw_dim dim) {
    fw_polynomial sum;
    fw_polynomial_of(sizes, dim, &sum);
    return sum.overflowed ? FW_MAX_TERMS : sum.count;
}

/* The same for any b, by long division that goes on while it shortens the remainder. */
static division split(fw_sizes *sizes, fw_dim a, fw_dim b) {
    if (fw_dim_is_number(b)) return split_by_number(sizes, a, b);
    fw_polynomial divisor;
    fw_polynomial rest;
    fw_polynomial_of(sizes, b, &divisor);
    fw_polynomial_of(sizes, a, &rest);
    fw_term leading = divisor.terms[divisor.count - 1];
    division result = {0, a};
    for (int i = rest.count - 1; i >= 0; i--) {
        if (rest.terms[i].coefficient % leading.coefficient) continue;
        fw_dim part = fw_size_mul(sizes, rest.terms[i].coefficient / leading.coefficient,
                                  fw_monomial_quotient(sizes, rest.terms[i].monomial, leading.monomial));
        fw_dim left = fw_size_sub(sizes, result.remainder, fw_size_mul(sizes, part, b));
        if (term_count(sizes, left) >= rest.count) continue;
        result = (division){fw_size_add(sizes, result.quotient, part), left};
        fw_polynomial_of(sizes, left, &rest);
        i = rest.count;
    }
    return result;
}

/* Whether a / b is one number, whatever the variables are. */
static bool has_fixed_quotient(fw_sizes *sizes, fw_dim a, fw_dim b, int64_t *quotient) {
    *quotient = 0;
    if (!fw_dim_is_number(b))
        return fw_proves_at_least(sizes, a, 0) && fw_proves_at_least(sizes, fw_size_sub(sizes, b, 1), a);
    int64_t least = fw_size_least(sizes, a);
    int64_t most = fw_size_most(sizes, a);
    *quotient = fw_divide_down(least, b);
    return least != INT64_MIN && most != INT64_MAX && *quotient == fw_divide_down(most, b);
}

/* The greatest factor g of b for which a = g * coarse + fine with 0 <= fine < g; 1 if there is none. Then
 * a / b = coarse / (b / g), which is how the elements of one vector come to share a quotient. */
static int64_t find_common_factor(fw_sizes *sizes, fw_dim a, fw_dim b, division *parts) {
    fw_polynomial sum;
    fw_polynomial_of(sizes, b, &sum);
    int64_t content = 0;
    for (int i = 0; i < sum.count; i++) content = fw_gcd(content, sum.terms[i].coefficient);
    fw_polynomial_of(sizes, a, &sum);
    int64_t best = 1;
    for (int i = 0; i < sum.count; i++) {
        int64_t factor = content;
        for (int j = 0; j < sum.count; j++)
            if (sum.terms[j].monomial != 1 &&
                fw_gcd(sum.terms[j].coefficient, 0) >= fw_gcd(sum.terms[i].coefficient, 0))
                factor = fw_gcd(factor, sum.terms[j].coefficient);
        if (factor <= best || factor == b) continue;
        division candidate = split_by_number(sizes, a, factor);
        if (fw_size_least(sizes, candidate.remainder) < 0 || fw_size_most(sizes, candidate.remainder) >= factor)
            continue;
        best = factor;
        *parts = candidate;
    }
    return best;
}

/* Whether a is x % (b * n), for some n. */
static bool is_wider_remainder(fw_sizes *sizes, fw_dim a, fw_dim b, fw_dim *x, fw_dim *n) {
    if (!fw_size_is(sizes, a, FW_SIZE_MOD)) return false;
    division modulus = split(sizes, fw_size_inspect(sizes, a).b, b);
    *x = fw_size_inspect(sizes, a).a;
    *n = modulus.quotient;
    return modulus.remainder == 0;
}

/* a / b where `split` found nothing more to take out. */
static fw_dim divide_remainder(fw_sizes *sizes, fw_dim a, fw_dim b) {
    int64_t fixed = 0;
    if (has_fixed_quotient(sizes, a, b, &fixed)) return fixed;
    division parts = {0};
    int64_t factor = find_common_factor(sizes, a, b, &parts);
    if (factor > 1) return fw_size_div(sizes, parts.quotient, fw_size_div(sizes, b, factor));
    fw_dim x = 0;
    fw_dim n = 0;
    if (is_wider_remainder(sizes, a, b, &x, &n)) return fw_size_mod(sizes, fw_size_div(sizes, x, b), n);
    int64_t constant = 0;
    fw_dim inner = fw_size_split(sizes, a, &constant);
    if (fw_size_is(sizes, inner, FW_SIZE_DIV)) {
        fw_size_node node = fw_size_inspect(sizes, inner);
        fw_dim both = fw_size_mul(sizes, node.b, b);
        if (both != FW_NO_SIZE) return fw_size_div(sizes, fw_size_mul_add(sizes, constant, node.b, node.a), both);
    }
    return fw_size_intern(sizes, FW_SIZE_DIV, a, b);
}

static bool is_bad_division(const fw_sizes *sizes, fw_dim a, fw_dim b) {
    bool is_huge = b > 0 && !fw_dim_is_number(-b);
    return a == FW_NO_SIZE || b == FW_NO_SIZE || is_huge || fw_size_most(sizes, b) < 0;
}

static fw_dim divide(fw_sizes *sizes, fw_dim a, fw_dim b) {
    if (is_bad_division(sizes, a, b)) return FW_NO_SIZE;
    if (b == 0 || b == 1) return b ? a : 0;
    division parts = split(sizes, a, b);
    if (parts.remainder == 0 || parts.remainder == FW_NO_SIZE) return parts.remainder ? FW_NO_SIZE : parts.quotient;
    return fw_size_add(sizes, parts.quotient, divide_remainder(sizes, parts.remainder, b));
}

fw_dim fw_size_ceil_div(fw_sizes *sizes, fw_dim a, fw_dim b) {
    if (is_bad_division(sizes, a, b)) return FW_NO_SIZE;
    if (b != 0 && fw_size_mod(sizes, a, b) == 0) return fw_size_div(sizes, a, b);
    return fw_size_div(sizes, fw_size_add(sizes, a, fw_size_sub(sizes, b, 1)), b);
}

static fw_dim take_remainder(fw_sizes *sizes, fw_dim a, fw_dim b) {
    if (is_bad_division(sizes, a, b)) return FW_NO_SIZE;
    if (b == 0 || b == 1) return 0;
    a = split(sizes, a, b).remainder;
    if (a == 0 || a == FW_NO_SIZE) return a;
    int64_t fixed = 0;
    if (has_fixed_quotient(sizes, a, b, &fixed)) return fw_size_mul_add(sizes, -fixed, b, a);
    division parts = {0};
    int64_t factor = find_common_factor(sizes, a, b, &parts);
    if (factor > 1) {
        fw_dim coarse = fw_size_mod(sizes, parts.quotient, fw_size_div(sizes, b, factor));
        return fw_size_mul_add(sizes, factor, coarse, parts.remainder);
    }
    fw_dim x = 0;
    fw_dim n = 0;
    if (is_wider_remainder(sizes, a, b, &x, &n)) return fw_size_mod(sizes, x, b);
    return fw_size_intern(sizes, FW_SIZE_MOD, a, b);
}

static fw_dim extreme(fw_sizes *sizes, fw_size_op op, fw_dim a, fw_dim b) {
    if (a == FW_NO_SIZE || b == FW_NO_SIZE) return FW_NO_SIZE;
    if (fw_proves_at_least(sizes, a, b)) return op == FW_SIZE_MAX ? a : b;
    if (fw_proves_at_least(sizes, b, a)) return op == FW_SIZE_MAX ? b : a;
    return fw_size_compare(sizes, a, b) > 0 ? fw_size_intern(sizes, op, a, b) : fw_size_intern(sizes, op, b, a);
}

/* Dividing through by the coefficients' common factor gives the elements of one vector the same predicate. */
static fw_dim compare(fw_sizes *sizes, fw_dim a, fw_dim b) {
    if (fw_size_least(sizes, a) >= fw_size_most(sizes, b)) return 1;
    fw_dim difference = fw_size_sub(sizes, a, b);
    if (difference == FW_NO_SIZE) return FW_NO_SIZE;
    if (fw_proves_at_least(sizes, difference, 0)) return 1;
    if (fw_proves_at_least(sizes, -1, difference)) return 0;
    int64_t constant = 0;
    fw_polynomial sum;
    fw_polynomial_of(sizes, fw_size_split(sizes, difference, &constant), &sum);
    int64_t content = 0;
    for (int i = 0; i < sum.count; i++) content = fw_gcd(content, sum.terms[i].coefficient);
    if (!content) return constant >= 0;
    for (int i = 0; i < sum.count; i++) sum.terms[i].coefficient /= content;
    return fw_size_intern(sizes, FW_SIZE_AT_LEAST, fw_polynomial_intern(sizes, &sum), fw_divide_up(-constant, content));
}

fw_dim fw_size_less(fw_sizes *sizes, fw_dim a, fw_dim b) {
    if (fw_size_most(sizes, a) < fw_size_least(sizes, b)) return 1;
    if (fw_size_is(sizes, a, FW_SIZE_DIV) && fw_size_least(sizes, fw_size_inspect(sizes, a).b) > 0) {
        fw_size_node node = fw_size_inspect(sizes, a);
        fw_dim limit = fw_size_mul(sizes, b, node.b);
        if (limit != FW_NO_SIZE) return fw_size_less(sizes, node.a, limit);
    }
    return fw_size_at_least(sizes, fw_size_sub(sizes, b, 1), a);
}

static fw_dim apply(fw_sizes *sizes, fw_size_op op, fw_dim a, fw_dim b) {
    switch (op) {
    case FW_SIZE_ADD: return fw_size_add(sizes, a, b);
    case FW_SIZE_MUL: return fw_size_mul(sizes, a, b);
    case FW_SIZE_DIV: return divide(sizes, a, b);
    case FW_SIZE_MOD: return take_remainder(sizes, a, b);
    case FW_SIZE_MIN:
    case FW_SIZE_MAX: return extreme(sizes, op, a, b);
    case FW_SIZE_AT_LEAST: return compare(sizes, a, b);
    default: return FW_NO_SIZE;
    }
}

fw_dim fw_size_apply(fw_sizes *sizes, fw_size_op op, fw_dim a, fw_dim b) {
    return fw_size_end_operation(sizes, fw_size_begin_operation(sizes) ? apply(sizes, op, a, b) : FW_NO_SIZE);
}

fw_dim fw_size_div(fw_sizes *sizes, fw_dim a, fw_dim b) { return fw_size_apply(sizes, FW_SIZE_DIV, a, b); }
fw_dim fw_size_mod(fw_sizes *sizes, fw_dim a, fw_dim b) { return fw_size_apply(sizes, FW_SIZE_MOD, a, b); }
fw_dim fw_size_min(fw_sizes *sizes, fw_dim a, fw_dim b) { return fw_size_apply(sizes, FW_SIZE_MIN, a, b); }
fw_dim fw_size_max(fw_sizes *sizes, fw_dim a, fw_dim b) { return fw_size_apply(sizes, FW_SIZE_MAX, a, b); }
fw_dim fw_size_at_least(fw_sizes *sizes, fw_dim a, fw_dim b) { return fw_size_apply(sizes, FW_SIZE_AT_LEAST, a, b); }
