/* Replays the fuzzer's seeds and past findings: inputs/READER/accepted/NAME and inputs/READER/refused/NAME. */
#include "base/file.h"
#include "tests/fuzz/readers.h"
#include "tests/support/test.h"

#include <glob.h>
#include <string.h>

static const char folder[] = "tests/fuzz/inputs/";
static glob_t inputs;

START_TEST(an_input_is_accepted_or_refused_as_its_folder_says) {
    ck_assert_int_lt(_i, inputs.gl_pathc);
    const char *path = inputs.gl_pathv[_i], *name = path + strlen(folder);
    fuzz_reader *reader = fuzz_find_reader(fw_copy_chars(test_arena(), name, strcspn(name, "/")));
    ck_assert_msg(reader, "%s is for no reader", path);
    fw_bytes file;
    ASSERT_OK(fw_read_file(test_arena(), path, SIZE_MAX, &file));
    /* A copy with nothing after it, so that the sanitizer sees a read past the end. */
    fw_status status = fuzz_run(reader, (fw_bytes){FW_COPY(test_arena(), char, file.data, file.size), file.size});
    ck_assert_msg(strstr(name, "/accepted/") ? !status : fuzz_is_refusal(status), "%s: %.3000s", path,
                  fw_status_message(status));
    fw_status_free(status);
}
END_TEST

TEST_SUITE(fuzz_inputs, tests) {
    bool is_found = glob("tests/fuzz/inputs/*/*/*", 0, NULL, &inputs) == 0;
    tcase_add_loop_test(tests, an_input_is_accepted_or_refused_as_its_folder_says, 0,
                        is_found ? (int)inputs.gl_pathc : 1);
}
