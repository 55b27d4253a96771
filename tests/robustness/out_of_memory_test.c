/* Running out of memory at each allocation in turn. */
#include "tests/support/allocations.h"
#include "tests/support/kernel_test.h"

#include <jansson.h>

START_TEST(the_watch_sees_allocations_and_leaks) {
    fw_graph *graph = NULL;
    test_watch_allocations(TEST_FAIL_NONE);
    json_decref(json_array());
    fw_status status = fw_graph_new("kept", &graph);
    test_allocations seen = test_stop_watching();
    ASSERT_OK(status);
    ck_assert(seen.unfreed > 0 && seen.failable >= seen.unfreed + 2 && seen.count == seen.failable);
    fw_graph_free(graph);

    test_watch_allocations(1);
    status = fw_graph_new("lost", &graph);
    ck_assert_uint_eq(test_stop_watching().unfreed, 0);
    ASSERT_FAILS(status, FW_OUT_OF_MEMORY, "out of host memory");
}
END_TEST

TEST_SUITE(out_of_memory, tests) { tcase_add_test(tests, the_watch_sees_allocations_and_leaks); }
