/* What the tests of attention's edge cases share. Each loops over the routes. */
#ifndef FW_TESTS_KERNELS_ATTENTION_EDGES_H
#define FW_TESTS_KERNELS_ATTENTION_EDGES_H

#include "base/vec.h"
#include "tests/support/kernel_test.h"

enum { D = 64 };

static const struct {
    const char *backend, *target;
} routes[] = {{"reference"}, {"ptx", "sm_90"}, {"ptx", "sm_80"}};

enum { FIRST_KERNEL_ROUTE = 1 };

#define ON_ROUTE .backend = routes[_i].backend, .target = routes[_i].target
#define ASSERT_RIGHT(...) ASSERT_COMPUTES(ON_ROUTE, __VA_ARGS__)

/* Of an element in rows of D. */
double row_number(int64_t offset);
/* Rows of `width` elements, each filled with one of the values. */
test_tensor filled_rows(const char *name, size_t width, const double *values, size_t count);
#define ROWS(name, width, ...)                                                                                         \
    filled_rows(name, width, (const double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double))

/* "S=first;..;S=last". */
const char *every_length(int first, int last);
/* Compiles a deterministic plan, and expects the same bits of all its outputs in each run. */
void assert_graph_repeats(const char *text, fw_device *device, const char *target, int runs);

#endif
