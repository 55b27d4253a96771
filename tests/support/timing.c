#include "tests/support/timing.h"

#include <check.h>
#include <math.h>
#include <time.h>

double test_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

/* Lasts about as long as one large run, so that the two are disturbed alike. */
static double mean_of_small_runs(test_growth growth) {
    double total = 0;
    for (int run = 0; run < growth.factor; run++) total += growth.seconds_for(growth.kind, growth.size);
    return total / growth.factor;
}

void test_assert_growth(test_growth growth, double limit) {
    double small = INFINITY;
    double large = INFINITY;
    for (int attempt = 0; attempt < TEST_TIMING_ATTEMPTS && large >= limit * small; attempt++) {
        small = fmin(small, mean_of_small_runs(growth));
        large = fmin(large, growth.seconds_for(growth.kind, growth.factor * growth.size));
    }
    ck_assert_double_lt(large, limit * small);
}
