/* That filling and comparing by runs and in threads misses nothing. */
#include "base/dtype.h"
#include "base/text.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

#include <inttypes.h>

enum { COUNT = (3 << 20) + 6 };

static double steps(int64_t offset) { return (double)(offset / 100003 % 4); }

START_TEST(one_wrong_element_is_found_wherever_it_is) {
    static const fw_dtype types[] = {FW_F16, FW_I8, FW_I4};
    const test_tensor *values = &TENSORS({"y", VALUES(2)}, {"y", VALUES(1, 1, 3)}, {"y", .formula = steps})[_i];
    fw_dtype type = types[_i];
    void *data = FW_NEW(test_arena(), char, fw_packed_bytes(type, COUNT));
    fw_host_tensor tensor = {"y", type, 1, {COUNT}, .data = data};
    test_fill(values, type, data, COUNT);
    ASSERT_OK(test_compare(&tensor, values, 0));
    const int64_t places[] = {COUNT - 1, 1 << 20, (1 << 20) - 1, 777, 0};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        fw_store_element(type, data, places[i], fw_convert((fw_scalar){.integer = 7}, FW_I64, type));
        ASSERT_FAILS(test_compare(&tensor, values, 0), FW_MISMATCH,
                     fw_format(test_arena(), "element %" PRId64 " of y is 7, not", places[i]));
    }
}
END_TEST

TEST_SUITE(values, tests) { tcase_add_loop_test(tests, one_wrong_element_is_found_wherever_it_is, 0, 3); }
