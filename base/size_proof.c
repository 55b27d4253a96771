/* What can be proved of a sum beyond what the bounds of its terms say. */
#include "base/integer.h"
#include "base/size_pool.h"

/* A monomial in the factors' excesses over their least values is a number with one digit for each exponent. */
enum { DIGIT_BITS = 4, MOST_DIGITS = 15 };

typedef struct {
    fw_dim factors[MOST_DIGITS];
    int count;
} digits;

/* The monomial of the factor's excess; FW_NO_SIZE if the digits have run out. */
static fw_dim excess_of(digits *known, fw_dim factor) {
    int digit = 0;
    while (digit < known->count && known->factors[digit] != factor) digit++;
    if (digit == MOST_DIGITS) return FW_NO_SIZE;
    if (digit == known->count) known->factors[known->count++] = factor;
    return INT64_C(1) << digit * DIGIT_BITS;
}

/* Adds the term, multiplied out with each factor written as its least value plus its excess. */
static void add_shifted(const fw_sizes *sizes, fw_term term, digits *known, fw_polynomial *sum) {
    fw_dim factors[FW_MAX_FACTORS];
    int count = fw_factors_of(sizes, term.monomial, factors);
    fw_polynomial product = {1, count >= 1 << DIGIT_BITS, {{term.coefficient, 0}}};
    for (int f = 0; f < count && !product.overflowed; f++) {
        fw_dim excess = excess_of(known, factors[f]);
        int64_t least = fw_size_least(sizes, factors[f]);
        fw_polynomial next = {.overflowed = excess == FW_NO_SIZE};
        for (const fw_term *part = product.terms; part < product.terms + product.count && !next.overflowed; part++) {
            fw_polynomial_add(sizes, &next, (fw_term){fw_checked_product(part->coefficient, least), part->monomial});
            fw_polynomial_add(sizes, &next, (fw_term){part->coefficient, part->monomial + excess});
        }
        product = next;
    }
    sum->overflowed |= product.overflowed;
    for (int i = 0; i < product.count; i++) fw_polynomial_add(sizes, sum, product.terms[i]);
}

int64_t fw_least_of_rising_sum(const fw_sizes *sizes, fw_dim head, fw_dim rest) {
    fw_polynomial parts[2];
    fw_polynomial_of(sizes, head, &parts[0]);
    fw_polynomial_of(sizes, rest, &parts[1]);
    bool has_product = false;
    for (const fw_polynomial *part = parts; part < parts + 2; part++)
        for (int i = 0; i < part->count; i++) has_product |= fw_size_is(sizes, part->terms[i].monomial, FW_SIZE_MUL);
    if (!has_product) return INT64_MIN;
    digits known = {0};
    fw_polynomial shifted = {0};
    for (const fw_polynomial *part = parts; part < parts + 2; part++)
        for (int i = 0; i < part->count && !shifted.overflowed; i++)
            add_shifted(sizes, part->terms[i], &known, &shifted);
    if (shifted.overflowed) return INT64_MIN;
    int64_t constant = 0;
    for (const fw_term *term = shifted.terms; term < shifted.terms + shifted.count; term++) {
        if (!term->monomial) constant = term->coefficient;
        if (term->monomial && term->coefficient < 0) return INT64_MIN;
    }
    return constant;
}

/* An expression no greater than `term`, got by undoing its outermost operation; FW_NO_SIZE if there is none.
 * A minimum or maximum has two, which `choice` picks between. */
static fw_dim lower_bound(fw_sizes *sizes, fw_term term, int choice) {
    if (fw_dim_is_number(term.monomial)) return FW_NO_SIZE;
    fw_size_node node = fw_size_inspect(sizes, term.monomial);
    bool is_negative = term.coefficient < 0;
    if (node.op == (is_negative ? FW_SIZE_MIN : FW_SIZE_MAX))
        return fw_size_mul(sizes, term.coefficient, choice ? node.b : node.a);
    if (choice) return FW_NO_SIZE;
    if (node.op == FW_SIZE_MOD && is_negative && !fw_dim_is_number(node.b) && fw_size_least(sizes, node.b) > 0)
        return fw_size_mul(sizes, term.coefficient, fw_size_sub(sizes, node.b, 1));
    if (node.op == FW_SIZE_DIV && fw_dim_is_number(node.b) && term.coefficient % node.b == 0)
        return fw_size_mul(sizes, term.coefficient / node.b, fw_size_sub(sizes, node.a, is_negative ? 0 : node.b - 1));
    return FW_NO_SIZE;
}

/* What a term must be multiplied by to clear its division by a number. */
static int64_t denominator_of(const fw_sizes *sizes, fw_term term) {
    if (!fw_size_is(sizes, term.monomial, FW_SIZE_DIV)) return 1;
    fw_dim divisor = fw_size_inspect(sizes, term.monomial).b;
    return fw_dim_is_number(divisor) ? divisor / fw_gcd(divisor, term.coefficient) : 1;
}

/* The sum over a factor that all its terms share and that is never negative; FW_NO_SIZE if there is none. */
static fw_dim without_common_factor(fw_sizes *sizes, const fw_polynomial *sum) {
    fw_dim factors[FW_MAX_FACTORS];
    int count = sum->count > 1 ? fw_factors_of(sizes, sum->terms[0].monomial, factors) : 0;
    for (int f = 0; f < count; f++) {
        fw_polynomial quotient = {.overflowed = fw_size_least(sizes, factors[f]) < 0};
        for (const fw_term *term = sum->terms; term < sum->terms + sum->count && !quotient.overflowed; term++)
            fw_polynomial_add(sizes, &quotient,
                              (fw_term){term->coefficient, fw_monomial_quotient(sizes, term->monomial, factors[f])});
        if (!quotient.overflowed) return fw_polynomial_intern(sizes, &quotient);
    }
    return FW_NO_SIZE;
}

/* Each try costs `effort` as much as the sum has terms. */
static bool proves_not_negative(fw_sizes *sizes, fw_dim dim, int steps_left, int *effort) {
    if (fw_size_least(sizes, dim) >= 0) return true;
    if (!steps_left || fw_size_most(sizes, dim) < 0) return false;
    fw_polynomial sum;
    fw_polynomial_of(sizes, dim, &sum);
    fw_dim cofactor = without_common_factor(sizes, &sum);
    if (cofactor != FW_NO_SIZE) {
        *effort -= sum.count;
        if (*effort >= 0 && proves_not_negative(sizes, cofactor, steps_left, effort)) return true;
    }
    for (int i = 0; i < 2 * sum.count; i++) {
        fw_term term = sum.terms[i / 2];
        int64_t scale = denominator_of(sizes, term);
        fw_term scaled = {fw_size_mul(sizes, scale, term.coefficient), term.monomial};
        fw_dim bound = scaled.coefficient == FW_NO_SIZE ? FW_NO_SIZE : lower_bound(sizes, scaled, i % 2);
        if (bound == FW_NO_SIZE) continue;
        *effort -= sum.count;
        if (*effort < 0) return false;
        /* An integer is not negative if `scale` times it is above -scale. */
        fw_dim rest = fw_size_mul_add(sizes, -term.coefficient, term.monomial, dim);
        fw_dim least = fw_size_mul_add(sizes, scale, rest, fw_size_add(sizes, bound, scale - 1));
        if (proves_not_negative(sizes, least, steps_left - 1, effort)) return true;
    }
    return false;
}

bool fw_proves_at_least(fw_sizes *sizes, fw_dim a, fw_dim b) {
    int effort = 96;
    return proves_not_negative(sizes, fw_size_sub(sizes, a, b), 2, &effort);
}
