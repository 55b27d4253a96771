/* Counting allocations, and making one of them fail. The linker sends the test program's calls here, as
 * allocations.link asks. What a shared library allocates for itself is not seen, except for Jansson.
 *
 *   test_watch_allocations(TEST_FAIL_NONE);
 *   fw_status status = fw_execute(program, &execution);
 *   ck_assert_uint_eq(test_stop_watching().count, 0); */
#ifndef FW_TESTS_SUPPORT_ALLOCATIONS_H
#define FW_TESTS_SUPPORT_ALLOCATIONS_H

#include <stddef.h>

enum { TEST_FAIL_NONE = 0 };

typedef struct {
    size_t count;    /* of all allocations, on any thread */
    size_t failable; /* those of Fusewright and Jansson; LLVM ends the process when one of its own fails */
    size_t unfreed;  /* of the failable ones */
} test_allocations;

/* `failing` is the number of the one failable allocation that will fail, from 1. Check's assertions allocate, so keep
 * them outside the watch. */
void test_watch_allocations(size_t failing);
test_allocations test_stop_watching(void);

#endif
