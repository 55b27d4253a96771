/* Graphs that cudnn-frontend really wrote, against the results that cuDNN really gave. */
#include "tests/support/cudnn_cases.h"

START_TEST(a_case_matches_on_the_reference) {
    cudnn_case self;
    if (test_cudnn_case(_i, &self)) ASSERT_OK(test_check_cudnn_case(&self, "reference", test_device("cpu")));
}
END_TEST

START_TEST(a_case_matches_on_ptx) {
    cudnn_case self;
    if (!test_cudnn_case(_i, &self)) return;
    fw_device *gpu = test_gpu();
    ASSERT_OK(test_check_cudnn_case(&self, "ptx", gpu ? gpu : test_device("emulator,target=sm_90")));
}
END_TEST

TEST_SUITE(cudnn_cases, tests) {
    tcase_add_loop_test(tests, a_case_matches_on_the_reference, 0, TEST_CUDNN_CASE_COUNT);
    tcase_add_loop_test(tests, a_case_matches_on_ptx, 0, TEST_CUDNN_CASE_COUNT);
}
