#include "frontend/measure.h"
#include "tests/lower/fake_backends.h"
#include "tests/support/folder.h"
#include "tests/support/json.h"
#include "tests/support/kernel_test.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define NO_OPTIONS ((fw_compile_options){0})
#define FILE_NAME "tuning.json"

static fw_status tune_on(fw_testbed testbed, fw_request request, fw_output_format format, char **report) {
    fw_writeup writeup;
    FW_TRY(fw_writeup_start(test_arena(), format, report, &writeup));
    fw_status status = fw_tune_on(&testbed, &request, test_path(FILE_NAME), &writeup, report);
    fw_arena_defer(test_arena(), fw_free, *report);
    return status;
}

static json_t *tune(const char *body, fw_compile_options options) {
    char *report = NULL;
    ASSERT_OK(tune_on(fake_testbed(), fake_request(body, options), FW_AS_JSON, &report));
    return test_json(report);
}

/* What compiling with the tuning file gives, as "backend setting". */
static const char *compiled(const char *body, const char *knobs) {
    fw_request request = fake_request(body, (fw_compile_options){.tuning = test_path(FILE_NAME), .knobs = knobs});
    fw_choice choice;
    ASSERT_OK(fw_request_choose(&request, &choice));
    return fw_format(test_arena(), "%s %s", choice.job->backend->name,
                     fw_knob_setting(test_arena(), FW_LAST(choice.job->units)->knobs));
}

START_TEST(reports_every_candidate) {
    char *report = NULL;
    fw_testbed testbed = fake_testbed();
    testbed.options = (fw_measure_options){.sizes = test_sizes("M=9"), .threads = 3};
    ASSERT_OK(tune_on(testbed, fake_request("y = exp(x)", NO_OPTIONS), FW_AS_TEXT, &report));
    ck_assert_str_eq(report, fw_format(test_arena(),
                                       "f on the host's CPU, at M=9\n\n"
                                       "Unit exp_0, on first\n"
                                       "  40.0 us  tile=2  timed (the heuristic's)\n"
                                       "  90.0 us  tile=1  dropped early\n"
                                       "  20.0 us  tile=3  chosen\n"
                                       "           tile=4  does not fit: the tile is too large\n\n"
                                       "The whole graph\n"
                                       "  first   20.0 us\n"
                                       "  second  30.0 us\n\n"
                                       "Stored in %s\n",
                                       test_path(FILE_NAME)));
}
END_TEST

START_TEST(the_winner_serves_equal_units_in_any_graph_and_yields_to_pins) {
    json_t *report = tune("t = exp(x)\n u = neg(t)\n y = exp(u)", NO_OPTIONS);
    ck_assert_uint_eq(count_at(report, "units"), 1);
    ck_assert_double_eq(number_at(report, "backends.0.microseconds"), 20 + 10 + 20);
    ck_assert_str_eq(compiled("y = exp(x)", NULL), "first tile=3");
    ck_assert_str_eq(compiled("y = exp(x)", "tile=1"), "first tile=1");
    ck_assert_str_eq(compiled("y = sqrt(x)", NULL), "first tile=2");
}
END_TEST

START_TEST(auto_follows_the_measured_times_and_results_accumulate) {
    tune("y = exp(x)", NO_OPTIONS);
    ck_assert_str_eq(compiled("y = neg(x)", NULL), "first ");
    tune("y = neg(x)", NO_OPTIONS);
    ck_assert_str_eq(compiled("y = neg(x)", NULL), "second ");
    ck_assert_str_eq(compiled("y = exp(x)", NULL), "first tile=3");
}
END_TEST

START_TEST(knobs_are_timed_where_their_variant_runs) {
    char *report = NULL;
    fw_testbed testbed = fake_testbed();
    testbed.options.sizes = test_sizes(_i ? "M=9" : "M=8");
    ASSERT_OK(tune_on(testbed, fake_request("y = tanh(x)", NO_OPTIONS), FW_AS_JSON, &report));
    json_t *json = test_json(report);
    ck_assert_str_eq(text_at(json, "units.0.setting"), "tile=3");
    ck_assert_double_eq(number_at(json, "units.0.sizes.M"), _i ? 9 : 64);
    ck_assert_double_eq(number_at(json, "backends.0.microseconds"), _i ? 20 : 6);
}
END_TEST

START_TEST(gains_from_different_knobs_are_joined) {
    json_t *report = tune("y = erf(x)", NO_OPTIONS);
    ck_assert_uint_eq(count_at(report, "units.0.candidates"), 5);
    ck_assert_str_eq(compiled("y = erf(x)", NULL), "first left=2,right=1");
}
END_TEST

static int timings_left;

/* The settings differ only while the first contest lasts, as by noise. */
static fw_status read_fickle_clock(fw_arena *arena, const fw_program *program, const fw_execution *execution,
                                   fw_timing_options options, fw_timing *out) {
    FW_TRY(fake_testbed().time(arena, program, execution, options, out));
    if (timings_left-- <= 0) out->microseconds = 40;
    return FW_OK;
}

START_TEST(a_winner_that_cannot_win_again_is_not_taken) {
    char *report = NULL;
    fw_testbed testbed = fake_testbed();
    testbed.time = read_fickle_clock;
    timings_left = 3 * 3 + 2 * 6; /* nine rounds, of which the slowest setting has three */
    ASSERT_OK(tune_on(testbed, fake_request("y = exp(x)", NO_OPTIONS), FW_AS_TEXT, &report));
    ASSERT_HAS(report, "20.0 us  tile=3  timed");
    ck_assert_str_eq(compiled("y = exp(x)", NULL), "first tile=2");
}
END_TEST

/* The fastest setting draws so much power that the card slows down under it, given 50 ms. */
static fw_status read_throttled_clock(fw_arena *arena, const fw_program *program, const fw_execution *execution,
                                      fw_timing_options options, fw_timing *out) {
    FW_TRY(fake_testbed().time(arena, program, execution, options, out));
    if (out->microseconds == 20 && options.budget_microseconds >= 50000) out->microseconds = 44;
    return FW_OK;
}

START_TEST(a_winner_that_cannot_keep_its_pace_is_not_taken) {
    char *report = NULL;
    fw_testbed testbed = fake_testbed();
    testbed.time = read_throttled_clock;
    ASSERT_OK(tune_on(testbed, fake_request("y = exp(x)", NO_OPTIONS), FW_AS_TEXT, &report));
    ASSERT_HAS(report, "20.0 us  tile=3  timed");
    ASSERT_HAS(report, "40.0 us  tile=2  chosen");
}
END_TEST

/* The fastest setting of exp takes 20 us alone, and 30 with neg, but here it spoils what neg finds in the cache. */
static fw_status read_crowded_clock(fw_arena *arena, const fw_program *program, const fw_execution *execution,
                                    fw_timing_options options, fw_timing *out) {
    FW_TRY(fake_testbed().time(arena, program, execution, options, out));
    if (out->microseconds == 20 + 10) out->microseconds = 55;
    return FW_OK;
}

START_TEST(winners_that_slow_the_whole_graph_are_given_up) {
    char *text = NULL;
    fw_testbed testbed = fake_testbed();
    testbed.time = read_crowded_clock;
    ASSERT_OK(tune_on(testbed, fake_request("t = exp(x)\n y = neg(t)", NO_OPTIONS), FW_AS_JSON, &text));
    json_t *report = test_json(text);
    ck_assert_str_eq(text_at(report, "units.0.candidates.0.outcome"), "chosen");
    ck_assert_str_eq(text_at(report, "units.0.candidates.2.outcome"), "wins only alone");
    ck_assert_double_eq(number_at(report, "backends.0.microseconds"), 40 + 10);
    ck_assert_str_eq(compiled("y = exp(x)", NULL), "first tile=2");
}
END_TEST

START_TEST(a_pinned_knob_is_not_searched) {
    json_t *report = tune("y = exp(x)", (fw_compile_options){.knobs = "exp_0.tile=1"});
    ck_assert_uint_eq(count_at(report, "units.0.candidates"), 1);
    ck_assert_str_eq(text_at(report, "units.0.setting"), "tile=1");
    ck_assert_uint_eq(count_at(test_json(test_read(FILE_NAME).data), "graphs"), 0);
}
END_TEST

START_TEST(faulty_candidates_never_win_and_are_not_hushed_up) {
    char *text = NULL;
    ASSERT_FAILS(tune_on(fake_testbed(), fake_request("y = sqrt(x)", NO_OPTIONS), FW_AS_JSON, &text), FW_MISMATCH,
                 "without tile=5");
    json_t *report = test_json(text);
    ck_assert_str_eq(text_at(report, "units.0.candidates.4.outcome"), "faulty");
    ck_assert_ptr_nonnull(strstr(text_at(report, "units.0.candidates.5.error"), "crashed"));
    ck_assert_str_eq(compiled("y = sqrt(x)", NULL), "first tile=3");
}
END_TEST

START_TEST(refusals_are_reported_and_failures_stop_it) {
    json_t *report = tune("y = sin(x)", NO_OPTIONS);
    ck_assert_ptr_nonnull(strstr(text_at(report, "backends.0.error"), "no trigonometry"));
    ck_assert_double_eq(number_at(report, "backends.1.microseconds"), 30);
    char *text = NULL;
    ASSERT_FAILS(tune_on(fake_testbed(), fake_request("y = cos(x)", NO_OPTIONS), FW_AS_TEXT, &text), FW_UNSUPPORTED,
                 "no cosines");
    ASSERT_FAILS(tune_on(fake_testbed(), fake_request("y = log(x)", NO_OPTIONS), FW_AS_TEXT, &text), FW_INTERNAL,
                 "crashed");
}
END_TEST

static fw_status time_all_but_the_first(fw_arena *arena, const fw_program *program, const fw_execution *execution,
                                        fw_timing_options options, fw_timing *out) {
    FW_TRY(fake_testbed().time(arena, program, execution, options, out));
    return out->microseconds == 30 ? FW_OK : FW_FAIL(FW_UNAVAILABLE, "its library is missing");
}

START_TEST(a_backend_that_the_machine_lacks_is_passed_over) {
    char *text = NULL;
    fw_testbed testbed = fake_testbed();
    testbed.time = time_all_but_the_first;
    ASSERT_OK(tune_on(testbed, fake_request("y = exp(x)", NO_OPTIONS), FW_AS_JSON, &text));
    ck_assert_ptr_nonnull(strstr(text_at(test_json(text), "backends.0.error"), "library is missing"));
    ck_assert_double_eq(number_at(test_json(text), "backends.1.microseconds"), 30);
}
END_TEST

START_TEST(sizes_are_checked) {
    char *text = NULL;
    fw_testbed testbed = fake_testbed();
    testbed.options.sizes = test_sizes("N=1");
    ASSERT_FAILS(tune_on(testbed, fake_request("y = exp(x)", NO_OPTIONS), FW_AS_TEXT, &text), FW_INVALID, "\"N\"");
    testbed.options.sizes = test_sizes("M=65");
    ASSERT_FAILS(tune_on(testbed, fake_request("y = exp(x)", NO_OPTIONS), FW_AS_TEXT, &text), FW_INVALID, "1..64");
    ck_assert(!test_exists(FILE_NAME));
}
END_TEST

static const struct {
    const char *text, *error;
} damaged[] = {
    {"fusewright 1\n", "not a tuning file: bad JSON at line 1"},
    {"{\"name\": \"some other program's\"}", "not a tuning file"},
    {"{\"fusewright_tuning\": 2}", "has version 2"},
    {"{\"fusewright_tuning\": 1, \"units\": []}", "must be objects"},
    {"{\"fusewright_tuning\": 1, \"units\": {\"k\": {\"setting\": 3}}, \"graphs\": {}}", "unit k: \"setting\""},
    {"{\"fusewright_tuning\": 1, \"units\": {\"k\": {\"setting\": \"tile\"}}, \"graphs\": {}}", "unit k: "},
    {"{\"fusewright_tuning\": 1, \"units\": {}, \"graphs\": {\"k\": {\"microseconds\": {\"ptx\": -1}}}}", "graph k: "},
};

START_TEST(a_damaged_file_is_refused_and_left_alone) {
    char *text = NULL;
    test_write(FILE_NAME, damaged[_i].text);
    ASSERT_FAILS(tune_on(fake_testbed(), fake_request("y = exp(x)", NO_OPTIONS), FW_AS_TEXT, &text), FW_INVALID,
                 damaged[_i].error);
    ck_assert_str_eq(test_read(FILE_NAME).data, damaged[_i].text);
}
END_TEST

START_TEST(processes_that_share_a_file_lose_nothing) {
    enum { WRITERS = 4, ENTRIES = 10 };
    const char *path = test_path(FILE_NAME);
    pid_t writers[WRITERS];
    for (int writer = 0; writer < WRITERS; writer++) {
        writers[writer] = fork();
        if (writers[writer]) continue;
        for (int entry = 0; entry < ENTRIES; entry++) {
            fw_tuning *tuning = fw_tuning_new(test_arena());
            fw_tuning_set_unit(tuning, fw_format(test_arena(), "%d-%d", writer, entry), (fw_tuning_label){0}, "a=1", 1);
            if (fw_tuning_merge_into(test_arena(), tuning, path)) _exit(1);
        }
        _exit(0);
    }
    for (int writer = 0, status = 0; writer < WRITERS; writer++)
        ck_assert(waitpid(writers[writer], &status, 0) > 0 && status == 0);
    ck_assert_uint_eq(count_at(test_json(test_read(FILE_NAME).data), "units"), (size_t)WRITERS * ENTRIES);
}
END_TEST

TEST_SUITE(tuner, tests) {
    tcase_add_test(tests, reports_every_candidate);
    tcase_add_test(tests, the_winner_serves_equal_units_in_any_graph_and_yields_to_pins);
    tcase_add_test(tests, auto_follows_the_measured_times_and_results_accumulate);
    tcase_add_loop_test(tests, knobs_are_timed_where_their_variant_runs, 0, 2);
    tcase_add_test(tests, gains_from_different_knobs_are_joined);
    tcase_add_test(tests, a_winner_that_cannot_win_again_is_not_taken);
    tcase_add_test(tests, a_winner_that_cannot_keep_its_pace_is_not_taken);
    tcase_add_test(tests, winners_that_slow_the_whole_graph_are_given_up);
    tcase_add_test(tests, a_pinned_knob_is_not_searched);
    tcase_add_test(tests, faulty_candidates_never_win_and_are_not_hushed_up);
    tcase_add_test(tests, refusals_are_reported_and_failures_stop_it);
    tcase_add_test(tests, a_backend_that_the_machine_lacks_is_passed_over);
    tcase_add_test(tests, sizes_are_checked);
    tcase_add_loop_test(tests, a_damaged_file_is_refused_and_left_alone, 0, FW_COUNT(damaged));
    tcase_add_test(tests, processes_that_share_a_file_lose_nothing);
}
