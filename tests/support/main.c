/* `fusewright_tests [SUITE...]` runs the named suites, or all of them. FW_TEST_SHARD=i/n runs only every nth of their
 * tests, starting at number i, which counts from 0. */
#include "base/vec.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_SUITES = 256, TIMEOUT_SECONDS = 300 };

static struct {
    const char *name;
    void (*add_tests)(TCase *);
} suites[MAX_SUITES];
static size_t suite_count;
static fw_arena *arena;
static bool is_skipped;
static struct {
    long index, count;
    long tests_seen;
} shard = {0, 1};

/* Shared with the processes that Check forks for each test. */
static struct {
    int count;
    char last_reason[200];
} *skips;

void test_register(const char *name, void (*add_tests)(TCase *)) {
    if (suite_count == FW_COUNT(suites)) abort();
    suites[suite_count].name = name;
    suites[suite_count++].add_tests = add_tests;
}

void test_add(TCase *tests, const TTest *test, int start, int end) {
    for (int i = start; i < end; i++)
        if (shard.tests_seen++ % shard.count == shard.index) _tcase_add_test(tests, test, 0, 0, i, i + 1);
}

static bool read_shard(void) {
    const char *text = getenv("FW_TEST_SHARD");
    if (!text || !*text) return true;
    char *rest = NULL;
    shard.index = strtol(text, &rest, 10);
    shard.count = rest != text && *rest == '/' ? strtol(rest + 1, &rest, 10) : 0;
    if (!*rest && shard.index >= 0 && shard.index < shard.count) return true;
    (void)fprintf(stderr, "FW_TEST_SHARD is %s, and must be i/n with 0 <= i < n\n", text);
    return false;
}

fw_arena *test_arena(void) { return arena; }
static void open_arena(void) {
    arena = fw_arena_new(NULL);
    is_skipped = false;
}
static void close_arena(void) { fw_arena_free(arena); }

void test_skip(const char *reason) {
    skips->count += !is_skipped;
    is_skipped = true;
    (void)snprintf(skips->last_reason, sizeof skips->last_reason, "%s", reason);
}

bool test_is_instrumented(void) { return getenv("FW_TEST_INSTRUMENTED"); }

void test_assert_ok(fw_status status, const char *file, int line) {
    ck_assert_msg(!status, "%s:%d: %.3000s (%s)", file, line, fw_status_message(status), fw_status_origin(status));
}

void test_assert_fails(fw_status status, fw_code code, const char *fragment, const char *file, int line) {
    const char *message = fw_status_message(status);
    ck_assert_msg(fw_status_code(status) == code && strstr(message, fragment),
                  "%s:%d: expected code %d with \"%s\", got code %d: %.3000s", file, line, code, fragment,
                  fw_status_code(status), message);
    fw_status_free(status);
}

static bool add_suites(SRunner *runner, const char *wanted) {
    bool found = false;
    for (size_t i = 0; i < suite_count; i++) {
        if (wanted && strcmp(wanted, suites[i].name) != 0) continue;
        TCase *tests = tcase_create(suites[i].name);
        tcase_add_checked_fixture(tests, open_arena, close_arena);
        tcase_set_timeout(tests, TIMEOUT_SECONDS);
        suites[i].add_tests(tests);
        Suite *suite = suite_create(suites[i].name);
        suite_add_tcase(suite, tests);
        srunner_add_suite(runner, suite);
        found = true;
    }
    if (!found) (void)fprintf(stderr, "no suite is named %s\n", wanted ? wanted : "anything");
    return found;
}

int main(int argc, char **argv) {
    if (!read_shard()) return EXIT_FAILURE;
    setenv("FUSEWRIGHT_CACHE", "off", true); /* tests neither depend on the user's cache nor fill it */
    skips = mmap(NULL, sizeof *skips, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (skips == MAP_FAILED) return EXIT_FAILURE;

    SRunner *runner = srunner_create(NULL);
    bool known = argc > 1 || add_suites(runner, NULL);
    for (int i = 1; i < argc; i++) known &= add_suites(runner, argv[i]);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    int passed = srunner_ntests_run(runner) - failed - skips->count;
    srunner_free(runner);

    if (skips->count) printf("Skipped because %s\n", skips->last_reason);
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skips->count);
    return known && !failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
