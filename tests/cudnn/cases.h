/* Graphs that the cudnn backend takes. The suites check how they are cut, what their descriptors compute, that cuDNN
 * has engines for them, and their results on a GPU. */
#ifndef FW_TESTS_CUDNN_CASES_H
#define FW_TESTS_CUDNN_CASES_H

#include "tests/support/kernel_test.h"

typedef struct {
    const char *graph;
    size_t steps;            /* calls and fills */
    const char *sizes;       /* as in kernel_test */
    const char *large_sizes; /* more of them, which only a GPU runs */
} cudnn_lowering_case;

extern const cudnn_lowering_case cudnn_cases[];
extern const int cudnn_case_count;
const char *cudnn_case_named(const char *name);

/* Pointwise ops on `a` and `b`, such as "elu(a, alpha=0.5)". */
extern const char *const cudnn_ops[];
extern const int cudnn_op_count;
/* A graph of one of them in f32, alone or after a product that gives `a`. */
const char *cudnn_op_graph(const char *op, bool follows_product);

const char *cudnn_all_sizes(const cudnn_lowering_case *c);
fw_plan *cudnn_plan(const char *graph);
/* Prints and frees a failure, so that one does not hide the next, and returns whether there was one. */
bool cudnn_report(fw_status status, const char *graph);

/* That one of cudnn-frontend's graphs gives its results, if cuDNN runs it. */
void cudnn_assert_frontend_case(int position, fw_device *device);

#endif
