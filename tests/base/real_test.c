#include "base/real.h"
#include "base/vec.h"
#include "tests/support/test.h"

#include <float.h>
#include <math.h>
#include <string.h>

static double read_decimal(const char *text) { return fw_real_from_decimal(test_arena(), text, strlen(text)); }

static const struct {
    double value;
    const char *text;
} shortest[] = {
    {0, "0.0"},
    {-0.0, "-0.0"},
    {0.1, "0.1"},
    {-2.5, "-2.5"},
    {100, "100.0"},
    {1e15, "1000000000000000.0"},
    {1e16, "1e16"},
    {1e-4, "0.0001"},
    {1.5e-5, "1.5e-5"},
    {0.1 + 0.2, "0.30000000000000004"},
    {DBL_MAX, "1.7976931348623157e308"},
    {DBL_TRUE_MIN, "5e-324"},
    {-INFINITY, "-inf"},
    {-NAN, "nan"},
};

START_TEST(doubles_print_shortest_and_read_back) {
    fw_text text = {.arena = test_arena()};
    double value = shortest[_i].value;
    fw_print_double(&text, value);
    ck_assert_str_eq(text.data, shortest[_i].text);
    if (isfinite(value)) ck_assert(read_decimal(text.data + (signbit(value) != 0)) == fabs(value));
}
END_TEST

START_TEST(floats_need_fewer_digits) {
    fw_text text = {.arena = test_arena()};
    fw_print_float(&text, 0.1F);
    fw_print_float(&text, -FLT_MAX);
    ck_assert_str_eq(text.data, "0.1-3.4028235e38");
}
END_TEST

START_TEST(extreme_decimals_round_correctly) {
    ck_assert(read_decimal("9007199254740993") == 0x1p53);
    ck_assert(read_decimal("9007199254740993.00000000000000000000000000000000000001") == 0x1p53 + 2);
    ck_assert(read_decimal(".00125E+3") == 1.25);
    ck_assert(read_decimal("1e-99999999999999999999999") == 0);
    ck_assert(isinf(read_decimal("1e99999999999999999999999")));
}
END_TEST

TEST_SUITE(real, tests) {
    tcase_add_loop_test(tests, doubles_print_shortest_and_read_back, 0, FW_COUNT(shortest));
    tcase_add_test(tests, floats_need_fewer_digits);
    tcase_add_test(tests, extreme_decimals_round_correctly);
}
