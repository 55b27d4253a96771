#include "tests/support/golden.h"

#include "base/file.h"
#include "tests/support/test.h"

#include <stdlib.h>
#include <string.h>

void assert_same_text(const char *label, const char *expected, const char *actual) {
    size_t line = 1;
    size_t line_start = 0;
    for (size_t i = 0; expected[i] == actual[i]; i++) {
        if (!expected[i]) return;
        if (expected[i] != '\n') continue;
        line++;
        line_start = i + 1;
    }
    ck_abort_msg("%s:%zu: the text differs.\nExpected:\n%.800s\nGot:\n%.800s", label, line, expected + line_start,
                 actual + line_start);
}

void assert_file_holds(const char *path, const char *text) {
    const char *bless = getenv("FW_BLESS");
    if (bless && !strcmp(bless, "1")) ASSERT_OK(fw_write_file(path, (fw_bytes){text, strlen(text)}));
    fw_bytes contents;
    ASSERT_OK(fw_read_file(test_arena(), path, SIZE_MAX, &contents));
    assert_same_text(fw_format(test_arena(), "(FW_BLESS=1 rewrites it) %s", path), contents.data, text);
}
