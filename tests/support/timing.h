/* Tests of speed that hold on a busy machine: they count the processor's time, and since a disturbance only ever adds
 * to that, the best of several attempts. */
#ifndef FW_TESTS_SUPPORT_TIMING_H
#define FW_TESTS_SUPPORT_TIMING_H

enum { TEST_TIMING_ATTEMPTS = 10 };

/* The processor time that this process has used. */
double test_seconds(void);

typedef struct {
    double (*seconds_for)(int kind, int size);
    int kind;
    int size;
    int factor; /* of the size */
} test_growth;

/* Asserts that `factor` times the size takes less than `limit` times as long. */
void test_assert_growth(test_growth growth, double limit);

#endif
