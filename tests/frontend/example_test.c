/* docs/examples/linear_gelu.c, which checks its own results. */
#include "base/file.h"
#include "tests/support/kernel_test.h"
#include "tests/support/process.h"

#include <string.h>

static void assert_is_right(const char *arguments, const char *last_line) {
    test_outcome outcome = test_run_program(FW_TEST_EXAMPLE, arguments);
    ck_assert_msg(outcome.status == 0 && strstr(outcome.out, last_line), "`%s` exited with %d: %.1000s%.2000s",
                  arguments, outcome.status, outcome.out, outcome.err);
}

START_TEST(is_right_without_a_gpu) {
    assert_is_right("reference cpu 1 3", "M = 3: right");
    assert_is_right("ptx emulator 3", "M = 3: right");
}
END_TEST

START_TEST(is_right_on_a_gpu) {
    const char *backend = _i ? "cudnn" : "ptx";
    if (test_gpu_for(backend)) assert_is_right(backend, "M = 4096: right");
}
END_TEST

START_TEST(is_short) {
    fw_bytes source;
    ASSERT_OK(fw_read_file(test_arena(), "docs/examples/linear_gelu.c", 1 << 20, &source));
    int lines = 0;
    for (const char *c = source.data; *c; c++) lines += *c == '\n';
    ck_assert_int_lt(lines, 60);
}
END_TEST

TEST_SUITE(example, tests) {
    tcase_add_test(tests, is_right_without_a_gpu);
    tcase_add_loop_test(tests, is_right_on_a_gpu, 0, 2);
    tcase_add_test(tests, is_short);
}
