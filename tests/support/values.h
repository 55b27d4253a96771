/* Tensors whose values a test writes out. Large ones are filled and compared by several threads. */
#ifndef FW_TESTS_SUPPORT_VALUES_H
#define FW_TESTS_SUPPORT_VALUES_H

#include <fusewright/fusewright.h>

/* Values in logical row-major order: a list, which repeats if it is short, or a pure function of the offset. */
typedef struct {
    const char *name;
    const double *values;
    size_t count;
    double (*formula)(int64_t offset);
} test_tensor;

#define VALUES(...) .values = (const double[]){__VA_ARGS__}, .count = sizeof((double[]){__VA_ARGS__}) / sizeof(double)
#define TENSORS(...) ((const test_tensor[]){__VA_ARGS__, {0}})

void test_fill(const test_tensor *values, fw_dtype type, void *data, int64_t count);
/* FW_MISMATCH for the first element that differs. The tolerance is as in kernel_test. */
fw_status test_compare(const fw_host_tensor *output, const test_tensor *expected, double tolerance);

#endif
