/* The graphs that cudnn-frontend wrote, with cuDNN's results, in the folder `shared` beside the checkout. */
#ifndef FW_TESTS_SUPPORT_CUDNN_CASES_H
#define FW_TESTS_SUPPORT_CUDNN_CASES_H

#include "tests/support/kernel_test.h"

enum { TEST_CUDNN_CASE_COUNT = 40 };

typedef struct {
    const char *name;
    bool has_expected;    /* files of inputs and results */
    bool is_run_by_cudnn; /* in the release that the results come from */
} cudnn_case;

/* The path of a file such as "quirks/scalar_encodings.json". NULL, and the test is skipped, if there is no such folder.
 */
const char *test_cudnn_path(const char *name);
/* Returns false, and skips the test, if there is no such folder. */
bool test_cudnn_case(int position, cudnn_case *out);
/* Freed after the test. */
fw_graph *test_read_graph(const char *path);
fw_graph *test_cudnn_case_graph(const cudnn_case *self);

/* Compiles the case for that backend and device, verifies it against the reference, and compares it with the expected
 * results if it has any, to the tolerances of that verification. A refusal is returned as it is. */
fw_status test_check_cudnn_case(const cudnn_case *self, const char *backend, fw_device *device);

#endif
