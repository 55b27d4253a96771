/* Sums and products of size expressions: the polynomial half of the normal form. */
#include "base/size_pool.h"

#include <string.h>

/* Numbers stay within 2^62 of zero, clear of the handles and safe to negate. */
static bool is_in_range(int64_t number) { return fw_dim_is_number(number) && fw_dim_is_number(-number); }

fw_dim fw_checked_product(int64_t a, int64_t b) {
    int64_t product = 0;
    return __builtin_mul_overflow(a, b, &product) || !is_in_range(product) ? FW_NO_SIZE : product;
}

static fw_dim checked_sum(int64_t a, int64_t b) {
    int64_t sum = 0;
    return __builtin_add_overflow(a, b, &sum) || !is_in_range(sum) ? FW_NO_SIZE : sum;
}

static fw_term term_of(const fw_sizes *sizes, fw_dim dim) {
    if (fw_dim_is_number(dim)) return (fw_term){dim, 1};
    fw_size_node node = fw_size_inspect(sizes, dim);
    return node.op == FW_SIZE_MUL && fw_dim_is_number(node.a) ? (fw_term){node.a, node.b} : (fw_term){1, dim};
}

void fw_polynomial_of(const fw_sizes *sizes, fw_dim dim, fw_polynomial *out) {
    out->count = 0;
    out->overflowed = dim == FW_NO_SIZE || (fw_dim_is_number(dim) && !is_in_range(dim));
    if (out->overflowed || dim == 0) return;
    for (; fw_size_is(sizes, dim, FW_SIZE_ADD); dim = fw_size_inspect(sizes, dim).b)
        out->terms[out->count++] = term_of(sizes, fw_size_inspect(sizes, dim).a);
    out->terms[out->count++] = term_of(sizes, dim);
}

void fw_polynomial_add(const fw_sizes *sizes, fw_polynomial *sum, fw_term term) {
    sum->overflowed |= term.coefficient == FW_NO_SIZE || term.monomial == FW_NO_SIZE;
    if (sum->overflowed || !term.coefficient) return;
    int at = 0;
    while (at < sum->count && fw_size_compare(sizes, sum->terms[at].monomial, term.monomial) < 0) at++;
    fw_term *place = &sum->terms[at];
    if (at < sum->count && place->monomial == term.monomial) {
        place->coefficient = checked_sum(place->coefficient, term.coefficient);
        sum->overflowed = place->coefficient == FW_NO_SIZE;
        if (!place->coefficient) memmove(place, place + 1, (size_t)(--sum->count - at) * sizeof *place);
    } else if (sum->count == FW_MAX_TERMS) {
        sum->overflowed = true;
    } else {
        memmove(place + 1, place, (size_t)(sum->count++ - at) * sizeof *place);
        *place = term;
    }
}

fw_dim fw_polynomial_intern(fw_sizes *sizes, const fw_polynomial *sum) {
    if (sum->overflowed) return FW_NO_SIZE;
    fw_dim rest = 0;
    for (int i = sum->count - 1; i >= 0; i--) {
        fw_term term = sum->terms[i];
        fw_dim head = term.monomial == 1      ? term.coefficient
                      : term.coefficient == 1 ? term.monomial
                                              : fw_size_intern(sizes, FW_SIZE_MUL, term.coefficient, term.monomial);
        rest = rest ? fw_size_intern(sizes, FW_SIZE_ADD, head, rest) : head;
    }
    return rest;
}

int fw_factors_of(const fw_sizes *sizes, fw_dim monomial, fw_dim factors[FW_MAX_FACTORS]) {
    int count = 0;
    for (; fw_size_is(sizes, monomial, FW_SIZE_MUL); monomial = fw_size_inspect(sizes, monomial).b)
        factors[count++] = fw_size_inspect(sizes, monomial).a;
    if (monomial != 1) factors[count++] = monomial;
    return count;
}

static fw_dim monomial_of(fw_sizes *sizes, const fw_dim *factors, int count) {
    fw_dim rest = count ? factors[count - 1] : 1;
    for (int i = count - 2; i >= 0; i--) rest = fw_size_intern(sizes, FW_SIZE_MUL, factors[i], rest);
    return rest;
}

static fw_dim monomial_product(fw_sizes *sizes, fw_dim a, fw_dim b) {
    if (a == FW_NO_SIZE || b == FW_NO_SIZE) return FW_NO_SIZE;
    if (a == 1 || b == 1) return a == 1 ? b : a;
    fw_dim factors[FW_MAX_FACTORS];
    fw_dim others[FW_MAX_FACTORS];
    int count = fw_factors_of(sizes, a, factors);
    int other_count = fw_factors_of(sizes, b, others);
    for (int i = 0; i < other_count; i++) {
        int at = 0;
        while (at < count && fw_size_compare(sizes, factors[at], others[i]) < 0) at++;
        bool is_own_square = fw_size_least(sizes, others[i]) >= 0 && fw_size_most(sizes, others[i]) <= 1;
        if (at < count && factors[at] == others[i] && is_own_square) continue;
        if (count == FW_MAX_FACTORS) return FW_NO_SIZE;
        memmove(&factors[at + 1], &factors[at], (size_t)(count++ - at) * sizeof *factors);
        factors[at] = others[i];
    }
    return monomial_of(sizes, factors, count);
}

fw_dim fw_monomial_quotient(fw_sizes *sizes, fw_dim monomial, fw_dim divisor) {
    if (divisor == 1) return monomial;
    fw_dim factors[FW_MAX_FACTORS];
    fw_dim divisors[FW_MAX_FACTORS];
    int count = fw_factors_of(sizes, monomial, factors);
    int divisor_count = fw_factors_of(sizes, divisor, divisors);
    int kept = 0;
    int cancelled = 0;
    for (int i = 0; i < count; i++) {
        if (cancelled < divisor_count && factors[i] == divisors[cancelled])
            cancelled++;
        else
            factors[kept++] = factors[i];
    }
    return cancelled == divisor_count ? monomial_of(sizes, factors, kept) : FW_NO_SIZE;
}

static void add_product(fw_sizes *sizes, fw_polynomial *sum, fw_term term, fw_dim dim) {
    fw_polynomial factor;
    fw_polynomial_of(sizes, dim, &factor);
    sum->overflowed |= factor.overflowed;
    for (int i = 0; i < factor.count; i++) {
        int64_t coefficient = fw_checked_product(term.coefficient, factor.terms[i].coefficient);
        fw_dim monomial = monomial_product(sizes, term.monomial, factor.terms[i].monomial);
        fw_polynomial_add(sizes, sum, (fw_term){coefficient, monomial});
    }
}

static bool holds_term(const fw_polynomial *sum, fw_term term) {
    for (int i = 0; i < sum->count; i++)
        if (sum->terms[i].monomial == term.monomial) return sum->terms[i].coefficient / term.coefficient >= 1;
    return false;
}

/* Rewrites c*(x % b) + c*b*(x / b) as c*x where b is a sum, so that the second part is several terms. */
static bool rejoin_over_sum(fw_sizes *sizes, fw_polynomial *sum, fw_term low, fw_term scale, fw_size_node remainder) {
    fw_dim quotient = fw_size_div(sizes, remainder.a, remainder.b);
    if (!fw_size_is(sizes, quotient, FW_SIZE_DIV)) return false;
    fw_polynomial high = {0};
    add_product(sizes, &high, (fw_term){scale.coefficient, monomial_product(sizes, scale.monomial, quotient)},
                remainder.b);
    if (high.overflowed) return false;
    for (int i = 0; i < high.count; i++)
        if (!holds_term(sum, high.terms[i])) return false;
    fw_polynomial_add(sizes, sum, (fw_term){-low.coefficient, low.monomial});
    for (int i = 0; i < high.count; i++)
        fw_polynomial_add(sizes, sum, (fw_term){-high.terms[i].coefficient, high.terms[i].monomial});
    add_product(sizes, sum, scale, remainder.a);
    return true;
}

/* Rewrites c*(x % b) + c*b*(x / b) as c*x, and c*(x % b) + c*b*(x / b % n) as c*(x % (b*n)). This is what makes the
 * address of a contiguous tensor plain again after its index was taken apart. */
static bool rejoin(fw_sizes *sizes, fw_polynomial *sum, fw_term low, fw_dim remainder) {
    fw_size_node node = fw_size_inspect(sizes, remainder);
    fw_term scale = {low.coefficient, fw_monomial_quotient(sizes, low.monomial, remainder)};
    if (fw_size_is(sizes, node.b, FW_SIZE_ADD)) return rejoin_over_sum(sizes, sum, low, scale, node);
    fw_term base = term_of(sizes, node.b);
    int64_t high_coefficient = fw_checked_product(scale.coefficient, base.coefficient);
    for (int i = 0; i < sum->count; i++) {
        fw_term high = sum->terms[i];
        if (high.coefficient != high_coefficient || high.monomial == low.monomial) continue;
        fw_dim high_scale = monomial_product(sizes, scale.monomial, base.monomial);
        fw_dim digit = high_scale == FW_NO_SIZE ? FW_NO_SIZE : fw_monomial_quotient(sizes, high.monomial, high_scale);
        fw_dim whole = node.a;
        if (fw_size_is(sizes, digit, FW_SIZE_MOD)) {
            fw_size_node upper = fw_size_inspect(sizes, digit);
            if (upper.a != fw_size_div(sizes, node.a, node.b)) continue;
            whole = fw_size_mod(sizes, node.a, fw_size_mul(sizes, node.b, upper.b));
        } else if (!fw_size_is(sizes, digit, FW_SIZE_DIV) || digit != fw_size_div(sizes, node.a, node.b)) {
            continue;
        }
        fw_polynomial_add(sizes, sum, (fw_term){-low.coefficient, low.monomial});
        fw_polynomial_add(sizes, sum, (fw_term){-high.coefficient, high.monomial});
        add_product(sizes, sum, scale, whole);
        return true;
    }
    return false;
}

static bool rejoin_any(fw_sizes *sizes, fw_polynomial *sum) {
    for (int i = 0; i < sum->count && !sum->overflowed; i++) {
        fw_dim factors[FW_MAX_FACTORS];
        int count = fw_factors_of(sizes, sum->terms[i].monomial, factors);
        for (int f = 0; f < count; f++)
            if (fw_size_is(sizes, factors[f], FW_SIZE_MOD) && rejoin(sizes, sum, sum->terms[i], factors[f]))
                return true;
    }
    return false;
}

fw_dim fw_size_split(const fw_sizes *sizes, fw_dim dim, int64_t *constant) {
    *constant = fw_dim_is_number(dim) ? dim : 0;
    if (fw_dim_is_number(dim)) return 0;
    if (!fw_size_is(sizes, dim, FW_SIZE_ADD) || !fw_dim_is_number(fw_size_inspect(sizes, dim).a)) return dim;
    *constant = fw_size_inspect(sizes, dim).a;
    return fw_size_inspect(sizes, dim).b;
}

static fw_dim multiply_add(fw_sizes *sizes, fw_dim a, fw_dim b, fw_dim c) {
    fw_polynomial sum;
    fw_polynomial left;
    fw_polynomial_of(sizes, c, &sum);
    fw_polynomial_of(sizes, a, &left);
    for (int i = 0; i < left.count; i++) add_product(sizes, &sum, left.terms[i], b);
    while (sum.count > 1 && rejoin_any(sizes, &sum)) continue;
    return fw_polynomial_intern(sizes, &sum);
}

fw_dim fw_size_mul_add(fw_sizes *sizes, fw_dim a, fw_dim b, fw_dim c) {
    if (a == FW_NO_SIZE || b == FW_NO_SIZE || c == FW_NO_SIZE) return FW_NO_SIZE;
    if (a == 0 || b == 0) return c;
    if (c == 0 && (a == 1 || b == 1)) return a == 1 ? b : a;
    return fw_size_end_operation(sizes, fw_size_begin_operation(sizes) ? multiply_add(sizes, a, b, c) : FW_NO_SIZE);
}

fw_dim fw_size_add(fw_sizes *sizes, fw_dim a, fw_dim b) { return fw_size_mul_add(sizes, 1, a, b); }
fw_dim fw_size_sub(fw_sizes *sizes, fw_dim a, fw_dim b) { return fw_size_mul_add(sizes, -1, b, a); }
fw_dim fw_size_mul(fw_sizes *sizes, fw_dim a, fw_dim b) { return fw_size_mul_add(sizes, a, b, 0); }

fw_dim fw_size_product(fw_sizes *sizes, const fw_dim *factors, size_t count) {
    fw_dim product = 1;
    for (size_t i = 0; i < count; i++) product = fw_size_mul(sizes, product, factors[i]);
    return product;
}
