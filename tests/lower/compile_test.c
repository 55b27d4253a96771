#include "tests/lower/fake_backends.h"
#include "tests/support/folder.h"
#include "tests/support/kernel_test.h"

#include <string.h>

#define OPTIONS(...) (&(fw_compile_options){.struct_size = sizeof(fw_compile_options), __VA_ARGS__})
#define NO_OPTIONS ((fw_compile_options){0})

static const char *chosen(fw_request request) {
    fw_choice choice;
    ASSERT_OK(fw_request_choose(&request, &choice));
    return choice.job->backend->name;
}

static fw_status failure_of(fw_request request) { return fw_request_choose(&request, &(fw_choice){0}); }

static fw_request with_times(fw_request request, double first, double second) {
    fw_tuning *tuning = fw_tuning_new(test_arena());
    const char *key = NULL;
    ASSERT_OK(fw_request_key(&request, &key));
    if (first) fw_tuning_set_time(tuning, key, (fw_tuning_label){0}, "first", first);
    if (second) fw_tuning_set_time(tuning, key, (fw_tuning_label){0}, "second", second);
    request.tuning = tuning;
    return request;
}

START_TEST(auto_takes_the_first_backend_that_takes_every_node) {
    ck_assert_str_eq(chosen(fake_request("y = exp(x)", NO_OPTIONS)), "first");
    ck_assert_str_eq(chosen(fake_request("t = exp(x)\n y = sin(t)", NO_OPTIONS)), "second");
}
END_TEST

START_TEST(every_refusal_is_reported) {
    fw_status status = failure_of(fake_request("y = cos(x)", NO_OPTIONS));
    ck_assert_ptr_nonnull(strstr(fw_status_message(status), "no trigonometry\n  second: "));
    ASSERT_FAILS(status, FW_UNSUPPORTED, "no cosines");
}
END_TEST

START_TEST(a_failure_is_never_a_fallback) {
    ASSERT_FAILS(failure_of(fake_request("y = log(x)", NO_OPTIONS)), FW_INTERNAL, "crashed");
}
END_TEST

START_TEST(auto_never_offers_the_reference) {
    fw_backends backends;
    ASSERT_OK(fw_find_backends(test_arena(), NULL, &backends));
    ck_assert_uint_eq(backends.count, 2);
    ck_assert_str_eq(backends.items[0]->name, "ptx");
    ck_assert_str_eq(backends.items[1]->name, "cudnn");
}
END_TEST

START_TEST(flags_rule_out_plans) {
    ck_assert_str_eq(chosen(fake_request("y = abs(x)", NO_OPTIONS)), "first");
    fw_request strict = fake_request("y = abs(x)", (fw_compile_options){.flags = FW_STRICT});
    fw_request deterministic = fake_request("y = abs(x)", (fw_compile_options){.flags = FW_DETERMINISTIC});
    ck_assert_str_eq(chosen(strict), "second");
    ck_assert_str_eq(chosen(deterministic), "second");
    strict.backends.count = deterministic.backends.count = 1;
    ASSERT_FAILS(failure_of(strict), FW_UNSUPPORTED, "abs rounds twice");
    ASSERT_FAILS(failure_of(deterministic), FW_UNSUPPORTED, "not bitwise repeatable");
}
END_TEST

START_TEST(measured_times_decide_when_there_are_two) {
    fw_request request = fake_request("y = exp(x)", NO_OPTIONS);
    ck_assert_str_eq(chosen(with_times(request, 40, 30)), "second");
    ck_assert_str_eq(chosen(with_times(request, 20, 30)), "first");
    ck_assert_str_eq(chosen(with_times(request, 0, 30)), "first");
    ck_assert_str_eq(chosen(with_times(fake_request("y = sin(x)", NO_OPTIONS), 20, 30)), "second");
}
END_TEST

START_TEST(measured_times_hold_only_for_what_was_measured) {
    const fw_tuning *tuning = with_times(fake_request("y = exp(x)", NO_OPTIONS), 40, 30).tuning;
    fw_request others[] = {
        fake_request("y = neg(x)", NO_OPTIONS),
        fake_request("y = exp(x)", (fw_compile_options){.knobs = "tile=3"}),
        fake_request("y = exp(x)", (fw_compile_options){.flags = FW_STRICT}),
        fake_request("y = exp(x)", (fw_compile_options){.sizes = test_sizes("M=8")}),
    };
    for (size_t i = 0; i < FW_COUNT(others); i++) {
        others[i].tuning = tuning;
        ck_assert_str_eq(chosen(others[i]), "first");
    }
}
END_TEST

static const char small_graph[] = "graph f(x: f32[8]) {\n unused = exp(x)\n y = neg(x)\n return y }";

START_TEST(bad_arguments_are_named) {
    fw_graph *graph = test_graph(small_graph);
    fw_plan *plan = NULL;
    char *text = NULL;
    ASSERT_FAILS(fw_compile(NULL, NULL, &plan), FW_INVALID, "graph is NULL");
    ASSERT_FAILS(fw_compile(graph, NULL, NULL), FW_INVALID, "`out` is NULL");
    ASSERT_FAILS(fw_compile(graph, OPTIONS(.backend = "metal"), &plan), FW_INVALID, "auto, ptx, cudnn and reference");
    ASSERT_FAILS(fw_compile(graph, OPTIONS(.flags = 1 << 20), &plan), FW_INVALID, "flags 0x100000");
    ASSERT_FAILS(fw_compile(graph, OPTIONS(.target = "sm_75"), &plan), FW_UNSUPPORTED, "too old");
    ASSERT_FAILS(fw_compile(graph, OPTIONS(.target = "sm_90", .tuning = test_path("absent")), &plan), FW_IO_ERROR,
                 "absent");
    ASSERT_FAILS(fw_emit(graph, OPTIONS(.target = "sm_90"), "sass", &text), FW_INVALID, "unknown form");
    ASSERT_FAILS(fw_emit(graph, OPTIONS(.backend = "reference"), "llvm", &text), FW_INVALID, "only the ptx backend");
    ck_assert(!plan && !text);
}
END_TEST

START_TEST(the_target_is_the_gpus_or_must_be_given) {
    fw_device *gpu = NULL;
    fw_plan *plan = NULL;
    fw_status_free(fw_device_open(NULL, &gpu));
    fw_status status = fw_compile(test_graph(small_graph), NULL, &plan);
    if (gpu) {
        ASSERT_OK(status);
        ck_assert_str_eq(fw_plan_target(plan, 0), fw_device_target(gpu));
    } else {
        ASSERT_FAILS(status, FW_UNAVAILABLE, "give a target");
    }
    fw_plan_free(plan);
    fw_device_close(gpu);
}
END_TEST

static size_t count_nodes(const fw_graph *graph) {
    size_t count = 0;
    FW_EACH_NODE (node, graph) count++;
    return count;
}

START_TEST(only_run_passes_changes_the_graph) {
    fw_graph *graph = test_graph(small_graph);
    char *text = NULL;
    ASSERT_OK(fw_emit(graph, OPTIONS(.backend = "reference", .passes = "dce"), "ir", &text));
    ck_assert(strstr(text, "neg(") && !strstr(text, "exp("));
    fw_free(text);
    ck_assert_uint_eq(count_nodes(graph), 2);
    ASSERT_OK(fw_run_passes(graph, OPTIONS(.passes = "dce")));
    ck_assert_uint_eq(count_nodes(graph), 1);
}
END_TEST

TEST_SUITE(compile, tests) {
    tcase_add_test(tests, auto_takes_the_first_backend_that_takes_every_node);
    tcase_add_test(tests, every_refusal_is_reported);
    tcase_add_test(tests, a_failure_is_never_a_fallback);
    tcase_add_test(tests, auto_never_offers_the_reference);
    tcase_add_test(tests, flags_rule_out_plans);
    tcase_add_test(tests, measured_times_decide_when_there_are_two);
    tcase_add_test(tests, measured_times_hold_only_for_what_was_measured);
    tcase_add_test(tests, bad_arguments_are_named);
    tcase_add_test(tests, the_target_is_the_gpus_or_must_be_given);
    tcase_add_test(tests, only_run_passes_changes_the_graph);
}
