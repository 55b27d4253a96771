/* What every suite uses. Suites run from the repository's root. */
#ifndef FW_TESTS_SUPPORT_TEST_H
#define FW_TESTS_SUPPORT_TEST_H

#include "base/arena.h"

#include <check.h>
#include <string.h>

/* Declares the file's suite, named as the file is without `_test.c`. The body adds tests to `tests`. */
#define TEST_SUITE(name, tests)                                                                                        \
    static void add_##name##_tests(TCase *(tests));                                                                    \
    __attribute__((constructor)) static void register_##name(void) { test_register(#name, add_##name##_tests); }       \
    static void add_##name##_tests(TCase *(tests))

void test_register(const char *name, void (*add_tests)(TCase *));

/* Check's two ways to add a test, made to leave out what belongs to other shards. */
#undef tcase_add_test
#undef tcase_add_loop_test
#define tcase_add_test(tests, test) test_add((tests), (test), 0, 1)
#define tcase_add_loop_test(tests, test, start, end) test_add((tests), (test), (start), (end))

void test_add(TCase *tests, const TTest *test, int start, int end);

/* Freed after each test. */
fw_arena *test_arena(void);

/* Counts the running test as skipped; the caller then returns. */
void test_skip(const char *reason);

/* FW_TEST_INSTRUMENTED says that a tool such as racecheck watches each launch. That may take it seconds, so times on a
 * GPU mean nothing, and what would be repeated `runs` times is done twice. */
bool test_is_instrumented(void);
static inline int test_repetitions(int runs) { return test_is_instrumented() ? 2 : runs; }

#define ASSERT_OK(status) test_assert_ok((status), __FILE__, __LINE__)
/* Also frees the status. */
#define ASSERT_FAILS(status, code, fragment) test_assert_fails((status), (code), (fragment), __FILE__, __LINE__)

#define ASSERT_HAS(text, fragment)                                                                                     \
    ck_assert_msg(strstr((text), (fragment)), "\"%s\" is not in: %.3000s", (fragment), (text))

void test_assert_ok(fw_status status, const char *file, int line);
void test_assert_fails(fw_status status, fw_code code, const char *fragment, const char *file, int line);

#endif
