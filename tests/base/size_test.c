#include "base/integer.h"
#include "base/map.h"
#include "base/size.h"
#include "tests/support/test.h"

#define ASSERT_PRINTS(dim, text) ck_assert_str_eq(fw_size_text(test_arena(), s, dim), text)

START_TEST(equal_forms_have_equal_handles) {
    fw_sizes *s = fw_sizes_new(test_arena());
    fw_dim m = fw_size_declare(s, "M", 1, 100, 1);
    fw_dim n = fw_size_declare(s, "N", 8, 800, 8);
    fw_dim square = fw_size_mul(s, fw_size_add(s, m, n), fw_size_sub(s, m, n));
    ck_assert_int_eq(square, fw_size_sub(s, fw_size_mul(s, m, m), fw_size_mul(s, n, n)));
    ck_assert_int_eq(fw_size_mul(s, fw_size_div(s, n, 4), 4), n);
    ck_assert_int_eq(fw_size_div(s, fw_size_mul(s, fw_size_add(s, m, 1), n), fw_size_add(s, m, 1)), n);
    ck_assert_int_eq(fw_size_ceil_div(s, n, 8), fw_size_div(s, n, 8));
    ASSERT_PRINTS(fw_size_div(s, n, 2), "N/2");
    ASSERT_PRINTS(fw_size_mul_add(s, 2, fw_size_ceil_div(s, m, 8), n), "N + 2*((M + 7)/8)");
}
END_TEST

START_TEST(an_index_taken_apart_joins_again) {
    fw_sizes *s = fw_sizes_new(test_arena());
    fw_dim n = fw_size_declare(s, "N", 1, 1000, 1);
    fw_dim flat = fw_size_mul_add(s, 8, fw_size_declare(s, "v", 0, 1 << 20, 1), 3);
    fw_dim rows = fw_size_div(s, flat, 24);
    fw_dim outer = fw_size_mul_add(s, fw_size_div(s, rows, n), n, fw_size_mod(s, rows, n));
    ck_assert_int_eq(fw_size_mul_add(s, outer, 24, fw_size_mod(s, flat, 24)), flat);
}
END_TEST

START_TEST(a_vector_shares_its_quotient_and_bound) {
    fw_sizes *s = fw_sizes_new(test_arena());
    fw_dim n = fw_size_declare(s, "N", 8, 800, 8);
    fw_dim first = fw_size_mul(s, 8, fw_size_declare(s, "v", 0, 4095, 1));
    fw_dim last = fw_size_add(s, first, 7);
    ck_assert_int_eq(fw_size_div(s, first, n), fw_size_div(s, last, n));
    ck_assert_int_eq(fw_size_less(s, first, n), fw_size_less(s, last, n));
    ck_assert_int_eq(fw_size_less(s, fw_size_mod(s, last, n), n), 1);
}
END_TEST

START_TEST(a_part_is_no_greater_than_the_whole) {
    fw_sizes *s = fw_sizes_new(test_arena());
    fw_dim n = fw_size_declare(s, "N", 0, 1000, 1);
    fw_dim half = fw_size_div(s, n, 2);
    ck_assert_int_eq(fw_size_at_least(s, n, half), 1);
    ck_assert_int_eq(fw_size_at_least(s, n, fw_size_ceil_div(s, n, 2)), 1);
    ck_assert_int_eq(fw_size_at_least(s, half, fw_size_div(s, n, 3)), 1);
    ck_assert(!fw_dim_is_number(fw_size_less(s, half, n)));
}
END_TEST

START_TEST(a_product_of_sizes_is_never_negative) {
    fw_sizes *s = fw_sizes_new(test_arena());
    fw_dim h = fw_size_declare(s, "H", 3, 64, 1);
    fw_dim w = fw_size_declare(s, "W", 4, 64, 1);
    fw_dim rows = fw_size_sub(s, h, 2);
    ck_assert_int_eq(fw_size_least(s, fw_size_mul(s, rows, fw_size_sub(s, w, 2))), 2);
    ck_assert_int_eq(fw_size_least(s, fw_size_mul(s, rows, rows)), 1);
    ck_assert_int_eq(fw_size_least(s, fw_size_product(s, (fw_dim[]){h, h, fw_size_sub(s, h, 3)}, 3)), 0);
    ck_assert_int_eq(fw_size_at_least(s, fw_size_mul(s, fw_size_sub(s, 64, h), w), 0), 1);
    ck_assert_int_eq(fw_size_at_least(s, fw_size_mul(s, fw_size_sub(s, h, fw_size_div(s, h, 2)), w), 0), 1);
    ck_assert(!fw_dim_is_number(fw_size_at_least(s, fw_size_mul(s, fw_size_sub(s, h, 4), fw_size_sub(s, w, 2)), 0)));
    ck_assert(!fw_dim_is_number(fw_size_at_least(s, fw_size_mul(s, fw_size_sub(s, h, 4), fw_size_sub(s, w, 5)), 0)));
}
END_TEST

/* As the slots of a workspace are, where many variants share them. */
START_TEST(maxima_of_long_sums_never_use_up_the_pool) {
    fw_sizes *s = fw_sizes_new(test_arena());
    fw_dim m = fw_size_declare(s, "M", 1, 99999, 1);
    fw_dim n = fw_size_declare(s, "N", 1, 99999, 1);
    for (int64_t round = 0; round < 200; round++) {
        fw_dim sums[2] = {0};
        for (int64_t i = 0; i < 20; i++) {
            fw_dim guard = fw_size_min(s, fw_size_at_least(s, m, 2 + i), fw_size_at_least(s, n, 2 + round));
            sums[i % 2] = fw_size_add(s, sums[i % 2], guard);
        }
        ck_assert_int_ne(fw_size_max(s, sums[0], sums[1]), FW_NO_SIZE);
    }
}
END_TEST

START_TEST(overflow_is_no_size) {
    fw_sizes *s = fw_sizes_new(test_arena());
    fw_dim huge = fw_size_mul(s, INT64_C(1) << 40, INT64_C(1) << 40);
    ck_assert_int_eq(huge, FW_NO_SIZE);
    ck_assert_int_eq(fw_size_div(s, fw_size_add(s, huge, 1), 2), FW_NO_SIZE);
}
END_TEST

enum { VARIABLES = 4, POINTS = 24 };

typedef struct {
    fw_dim dim;
    int64_t values[POINTS];
} sample;

static int64_t draw(uint64_t *state, int64_t count) {
    *state = fw_hash(state, sizeof *state);
    return (int64_t)(*state % (uint64_t)count);
}

static int64_t apply_directly(fw_size_op op, int64_t a, int64_t b) {
    switch (op) {
    case FW_SIZE_ADD: return a + b;
    case FW_SIZE_MUL: return a * b;
    case FW_SIZE_DIV: return fw_divide_down(a, b);
    case FW_SIZE_MOD: return fw_modulo(a, b);
    case FW_SIZE_MIN: return fw_lesser(a, b);
    case FW_SIZE_MAX: return fw_greater(a, b);
    default: return a >= b;
    }
}

/* One for each point, kept across expressions so that they come to share places. */
static fw_size_memo memos[POINTS];

static sample random_expression(fw_sizes *s, int64_t points[POINTS][VARIABLES], uint64_t *state, int depth) {
    static const int64_t numbers[] = {1, 2, 3, 4, 6, 8, 16, 24, -1, -8};
    static const fw_size_op ops[] = {FW_SIZE_ADD, FW_SIZE_ADD, FW_SIZE_ADD, FW_SIZE_MUL, FW_SIZE_MUL, FW_SIZE_DIV,
                                     FW_SIZE_DIV, FW_SIZE_MOD, FW_SIZE_MOD, FW_SIZE_MIN, FW_SIZE_MAX, FW_SIZE_AT_LEAST};
    sample result;
    if (depth <= 0) {
        int64_t variable = draw(state, 2 * (int64_t)VARIABLES);
        result.dim = variable < VARIABLES ? fw_size_variable_at(s, (size_t)variable)->value : numbers[draw(state, 10)];
        for (int i = 0; i < POINTS; i++) result.values[i] = variable < VARIABLES ? points[i][variable] : result.dim;
        return result;
    }
    fw_size_op op = ops[draw(state, 12)];
    sample a = random_expression(s, points, state, depth - 1);
    sample b = random_expression(s, points, state, op == FW_SIZE_ADD ? depth - 1 : (int)draw(state, 3) / 2);
    if ((op == FW_SIZE_DIV || op == FW_SIZE_MOD) && fw_size_least(s, b.dim) < 1) return a;
    result.dim = fw_size_apply(s, op, a.dim, b.dim);
    for (int i = 0; i < POINTS; i++) {
        result.values[i] = apply_directly(op, a.values[i], b.values[i]);
        int64_t value = result.values[i];
        int64_t divisor = fw_size_divisor(s, result.dim);
        bool is_right = fw_size_evaluate(s, result.dim, points[i]) == value && value >= fw_size_least(s, result.dim) &&
                        fw_size_recall(&memos[i], result.dim) == value && value <= fw_size_most(s, result.dim) &&
                        (divisor ? value % divisor : value) == 0 &&
                        fw_size_evaluate(s, fw_size_less(s, result.dim, b.dim), points[i]) == (value < b.values[i]);
        if (!is_right)
            ck_abort_msg("op %d of %s and %s gave %s", op, fw_size_text(test_arena(), s, a.dim),
                         fw_size_text(test_arena(), s, b.dim), fw_size_text(test_arena(), s, result.dim));
    }
    return result;
}

START_TEST(simplifying_keeps_values_and_bounds) {
    static const fw_size_variable variables[] = {{"a", 0, 7, 1}, {"b", 1, 40, 1}, {"c", 8, 64, 8}, {"d", 0, 300, 1}};
    fw_sizes *s = fw_sizes_new(test_arena());
    uint64_t state = 1;
    int64_t points[POINTS][VARIABLES];
    for (int v = 0; v < VARIABLES; v++) {
        const fw_size_variable *x = &variables[v];
        fw_size_declare(s, x->name, x->least, x->most, x->multiple_of);
        for (int i = 0; i < POINTS; i++) {
            int64_t inside = x->least + draw(&state, (x->most - x->least) / x->multiple_of + 1) * x->multiple_of;
            points[i][v] = i >= 16 ? inside : (i >> v) & 1 ? x->most : x->least;
        }
    }
    for (int i = 0; i < POINTS; i++) fw_size_memo_start(&memos[i], s, points[i]);
    for (int i = 0; i < 4000; i++) ck_assert_int_ne(random_expression(s, points, &state, 4).dim, FW_NO_SIZE);
}
END_TEST

TEST_SUITE(size, tests) {
    tcase_add_test(tests, equal_forms_have_equal_handles);
    tcase_add_test(tests, an_index_taken_apart_joins_again);
    tcase_add_test(tests, a_vector_shares_its_quotient_and_bound);
    tcase_add_test(tests, a_part_is_no_greater_than_the_whole);
    tcase_add_test(tests, a_product_of_sizes_is_never_negative);
    tcase_add_test(tests, maxima_of_long_sums_never_use_up_the_pool);
    tcase_add_test(tests, overflow_is_no_size);
    tcase_add_test(tests, simplifying_keeps_values_and_bounds);
}
