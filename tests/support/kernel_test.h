/* Checking a backend's results from one test source on every device there is: the emulator, and a GPU if there is one.
 * FW_TEST_DEVICE=emulator or FW_TEST_DEVICE=cuda:0 keeps to one. A check that finds no device skips the test.
 *
 *   ASSERT_AGREES(.graph = "size M in 1..99\n graph f(x: f16[M]) { y = exp(x)\n return y }", .sizes = "M=1;M=37");
 *   ASSERT_COMPUTES(.graph = "graph f(x: f32[2]) { y = neg(x)\n return y }",
 *                   .inputs = TENSORS({"x", VALUES(1, 2)}), .outputs = TENSORS({"y", VALUES(-1, -2)})); */
#ifndef FW_TESTS_SUPPORT_KERNEL_TEST_H
#define FW_TESTS_SUPPORT_KERNEL_TEST_H

#include "runtime/cudnn/loader.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

#include <fusewright/fusewright.h>

typedef struct {
    const char *graph;   /* its text, to which the "fusewright 1" line is added if it is missing */
    const char *backend; /* "ptx" by default; "reference" runs on the CPU, and "cudnn" only on a GPU */
    const char *target;  /* "sm_90" on the emulator by default, and a GPU's own; a GPU that cannot run it is left out */
    const char *knobs, *passes;
    uint64_t flags;    /* of fw_compile_flag */
    const char *sizes; /* "M=1,N=8;M=100,N=8" runs one plan twice */
    bool needs_gpu;    /* too large for the emulator */

    /* That the test reaches the code it is meant for. Checked only for `target`, or for sm_90 if there is none. */
    int launches;       /* that run at the typical sizes; 0 for any number */
    const char *method; /* a part of what `explain` says */

    /* For ASSERT_AGREES */
    uint64_t seed;
    bool special_values;

    /* For ASSERT_COMPUTES. Outputs that are left out are not checked. */
    const test_tensor *inputs, *outputs;
    double tolerance; /* for each element, relative to its expected value; 0 asks for that value rounded to its type */
} kernel_test;

/* Compiles the graph and verifies it against the reference. */
#define ASSERT_AGREES(...) test_assert_agrees(&(kernel_test){__VA_ARGS__}, __FILE__, __LINE__)
/* Compiles the graph, runs it on `inputs` and expects `outputs`. */
#define ASSERT_COMPUTES(...) test_assert_computes(&(kernel_test){__VA_ARGS__}, __FILE__, __LINE__)

void test_assert_agrees(const kernel_test *test, const char *file, int line);
void test_assert_computes(const kernel_test *test, const char *file, int line);
/* The check of ASSERT_COMPUTES for a given plan and device, at one set of sizes. */
fw_status test_check_plan(const fw_plan *plan, fw_device *device, const kernel_test *test);

/* The graph of that text, freed after the test. */
fw_graph *test_graph(const char *text);
/* From text such as "M=1,N=8". NULL gives none. */
fw_size_values test_sizes(const char *text);
/* Freed or closed after the test. The options need no `struct_size`. */
fw_plan *test_plan(const fw_graph *graph, fw_compile_options options);
/* What fw_emit gives in that form, or with "explain" what fw_explain says. The backend is "ptx" by default, the target
 * "sm_90", and nothing is assembled. */
const char *test_listing(const char *graph, fw_compile_options options, const char *form);
int test_count_launches(const fw_plan *plan);
int test_count_matches(const char *text, const char *fragment);
fw_device *test_device(const char *name);
/* The first GPU, closed after the test. NULL if there is none or FW_TEST_DEVICE rules it out. */
fw_device *test_gpu(void);
/* The same if the backend can run there. Otherwise the test is skipped. */
fw_device *test_gpu_for(const char *backend);
/* Or NULL. It leaks, so from here on the test looks for no leaks; cudnn_host does that. */
const fw_cudnn_library *test_real_cudnn(void);

#endif
