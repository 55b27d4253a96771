/* Units that run in different ways at different sizes: what the plan holds, and what `explain` says. */
#include "frontend/explain.h"
#include "tests/lower/fake_backends.h"
#include "tests/support/json.h"
#include "tests/support/kernel_test.h"

#include <string.h>

static const char body[] = "t = neg(x)\ny = tanh(t)";

static fw_writeup explained(void) {
    fw_request request = fake_request(body, (fw_compile_options){0});
    fw_writeup writeup;
    ASSERT_OK(fw_writeup_start(test_arena(), FW_AS_JSON, &(char *){NULL}, &writeup));
    ASSERT_OK(fw_explain_request(&request, &writeup));
    return writeup;
}

START_TEST(steps_and_scratch_take_their_variants_guard) {
    fw_request request = fake_request(body, (fw_compile_options){0});
    fw_choice choice;
    ASSERT_OK(fw_request_choose(&request, &choice));
    const fw_variant *plan = choice.job->plan.variants.items;
    const fw_step *steps = plan->steps.items;
    const fw_unit_variant *ways = FW_LAST(choice.job->units)->variants.items;
    ck_assert(ways[0].first_step == 1 && ways[0].step_count == 2 && ways[1].first_step == 3 && ways[1].step_count == 1);
    ck_assert(steps[1].guard == ways[0].guard && steps[2].guard == ways[0].guard && steps[3].guard == ways[1].guard);
    ck_assert(steps[1].bytes && !steps[2].bytes && steps[3].bytes == steps[1].bytes);
    ck_assert_int_eq(fw_size_evaluate(choice.job->plan.sizes, FW_LAST(plan->slots), (int64_t[]){8}), 1000);
    ck_assert_int_eq(fw_size_evaluate(choice.job->plan.sizes, FW_LAST(plan->slots), (int64_t[]){9}), 0);
}
END_TEST

START_TEST(kernels_are_those_of_the_typical_sizes) {
    json_t *report = explained().json;
    ck_assert(count_at(report, "kernels") == 2 && count_at(report, "kernels.0.variants") == 0);
    ck_assert_str_eq(text_at(report, "kernels.1.when"), "M > 8");
    ck_assert_uint_eq(count_at(report, "kernels.1.variants"), 1);
    ck_assert_str_eq(text_at(report, "kernels.1.variants.0.when"), "M <= 8");
    ck_assert_str_eq(text_at(report, "kernels.1.variants.0.method"), "twice over");
    ck_assert_uint_eq(count_at(report, "kernels.1.variants.0.kernels"), 2);
}
END_TEST

START_TEST(other_variants_stand_under_their_unit) {
    const char *text = explained().text.data;
    ck_assert_ptr_nonnull(strstr(text, "f: 2 library calls"));
    ck_assert_str_eq(strstr(text, "Unit tanh_1"), "Unit tanh_1\n"
                                                  "  computes: y = tanh\n"
                                                  "  where: M > 8\n"
                                                  "  method: in tiles\n"
                                                  "  call tanh_1\n"
                                                  "  knobs:\n"
                                                  "    tile=2  heuristic  1..6  stands for a tile's size\n"
                                                  "  instead, where M <= 8:\n"
                                                  "    method: twice over\n"
                                                  "    call tanh_1\n"
                                                  "    call tanh_1\n");
}
END_TEST

TEST_SUITE(variants, tests) {
    tcase_add_test(tests, steps_and_scratch_take_their_variants_guard);
    tcase_add_test(tests, kernels_are_those_of_the_typical_sizes);
    tcase_add_test(tests, other_variants_stand_under_their_unit);
}
