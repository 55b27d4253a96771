#include "base/dtype.h"
#include "tests/support/test.h"

#include <math.h>

static uint64_t e8m0_bits(double value) {
    return fw_encode(FW_F8E8M0, fw_convert((fw_scalar){.real = value}, FW_F64, FW_F8E8M0));
}

START_TEST(e8m0_takes_the_nearest_power_of_two_with_ties_up) {
    for (int bits = 0; bits < 254; bits++) {
        double power = ldexp(1, bits - 127);
        ck_assert(fw_decode(FW_F8E8M0, (uint64_t)bits).real == power);
        ck_assert_uint_eq(e8m0_bits(power), bits);
        ck_assert_uint_eq(e8m0_bits(-1.499 * power), bits);
        ck_assert_uint_eq(e8m0_bits(1.5 * power), bits + 1);
    }
}
END_TEST

START_TEST(e8m0_saturates_and_keeps_nan) {
    ck_assert_uint_eq(e8m0_bits(0), 0);
    ck_assert_uint_eq(e8m0_bits(INFINITY), 254);
    ck_assert_uint_eq(e8m0_bits(NAN), 255);
}
END_TEST

TEST_SUITE(dtype, tests) {
    tcase_add_test(tests, e8m0_takes_the_nearest_power_of_two_with_ties_up);
    tcase_add_test(tests, e8m0_saturates_and_keeps_nan);
}
