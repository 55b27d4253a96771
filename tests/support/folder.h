/* Files in a temporary folder of the running test, which is removed after it. */
#ifndef FW_TESTS_SUPPORT_FOLDER_H
#define FW_TESTS_SUPPORT_FOLDER_H

#include "base/text.h"

/* Where a file of that name goes. */
const char *test_path(const char *name);
/* Returns the file's path. */
const char *test_write(const char *name, const char *text);
/* The contents are followed by a zero byte. */
fw_bytes test_read(const char *name);
bool test_exists(const char *name);

#endif
