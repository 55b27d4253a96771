/* Random graphs, less the statements that the cudnn backend refuses. */
#include "base/owned.h"
#include "tests/cudnn/cases.h"
#include "tests/cudnn/described.h"
#include "tests/cudnn/fake_gpu.h"
#include "tests/random/runner.h"

#include <stdlib.h>
#include <string.h>

enum { FOCUS_COUNT = FOCUS_ATTENTION + 1, COUNT = 150 };

static fw_status compile(fw_arena *arena, const recipe *test, const fw_graph *graph, fw_plan **out) {
    fw_compile_options options = {sizeof options, "cudnn", "sm_90", test->compile_flags | FW_CHECK_PASSES};
    FW_TRY(fw_compile(graph, &options, out));
    fw_own_plan(arena, *out);
    return FW_OK;
}

/* The one that the refusal names, or else the last. */
static size_t find_refused(const recipe *test, const char *refusal) {
    size_t last = 0;
    for (size_t i = 0; i < test->statements.count; i++) {
        const recipe_statement *statement = &test->statements.items[i];
        if (!statement->call) continue;
        if (strstr(refusal, fw_format(test_arena(), ": %s = ", statement->results[0].name))) return i;
        last = i;
    }
    return last;
}

static recipe drop_what_is_refused(fw_arena *arena, recipe test) {
    for (recipe rest = test;;) {
        fw_graph *graph = NULL;
        fw_status status = recipe_graph(arena, &rest, &graph);
        if (!status) {
            test = rest;
            status = compile(arena, &test, graph, &(fw_plan *){NULL});
        }
        bool is_refused = fw_status_code(status) == FW_UNSUPPORTED;
        if (is_refused) rest = without_statement(arena, test, find_refused(&test, fw_status_message(status)));
        fw_status_free(status);
        if (!is_refused) return test;
    }
}

static bool has_note(const fw_plan *plan, const char *fragment) {
    for (size_t i = 0; fw_plan_note(plan, i); i++)
        if (strstr(fw_plan_note(plan, i), fragment)) return true;
    return false;
}

static bool warns_of_it(const fw_plan *plan, const recipe *test) {
    for (size_t i = 0; fw_plan_note(plan, i); i++) {
        const char *note = fw_plan_note(plan, i);
        bool needs_special_values = strstr(note, "NaN for an infinity") || strstr(note, "spread a NaN");
        if (needs_special_values ? test->verify_flags & FW_VERIFY_SPECIAL_VALUES : !!strstr(note, "results may differ"))
            return true;
    }
    return false;
}

static fw_device *device;
static fw_cudnn_builder builder;

/* On the device, or without one for engines. A refusal passes, and so does a mismatch that the plan warns of. A skipped
 * rounding can grow into one, so such a graph must then agree under `strict`, which skips none. */
static fw_status check_here(fw_arena *arena, const recipe *test, const fw_graph *graph) {
    fw_plan *plan = NULL;
    builder.arena = arena;
    fw_status status = compile(arena, test, graph, &plan);
    for (int run = 0; run < RUN_COUNT && !status; run++) {
        fw_verify_options options = {sizeof options, recipe_sizes(arena, test, graph, run), test->seed,
                                     test->verify_flags};
        if (run && !options.sizes.count) break;
        status = device ? fw_verify(graph, plan, device, &options, NULL)
                        : cudnn_find_engines(&builder, plan, options.sizes, false);
    }
    bool differs = fw_status_code(status) == FW_MISMATCH;
    bool is_excused = plan ? differs && warns_of_it(plan, test) : fw_status_code(status) == FW_UNSUPPORTED;
    if (!is_excused && !(differs && has_note(plan, "without rounding"))) return status;
    fw_status_free(status);
    recipe strict = *test;
    strict.compile_flags |= FW_STRICT;
    return is_excused ? FW_OK : check_here(arena, &strict, graph);
}

/* A GPU's context does not survive a fork, so each child opens its own. */
static fw_status check_on_gpu(fw_arena *arena, const recipe *test, const fw_graph *graph) {
    if (!device) FW_TRY(fw_device_open("cuda:0", &device));
    return check_here(arena, test, graph);
}

START_TEST(the_descriptors_compute_the_graph) {
    device = fake_gpu();
    assert_random_graphs_suit(&(random_subject){"cuDNN's stand-in", drop_what_is_refused, check_here}, (recipe_focus)_i,
                              COUNT);
}
END_TEST

START_TEST(every_call_has_an_engine) {
    device = NULL;
    if (cudnn_describe_h100(&builder))
        assert_random_graphs_suit(&(random_subject){"a described H100", drop_what_is_refused, check_here},
                                  (recipe_focus)_i, COUNT);
}
END_TEST

START_TEST(cudnn_agrees_with_the_reference) {
    const char *asked = getenv("FW_TEST_DEVICE");
    device = NULL;
    if (asked && !strncmp(asked, "cuda", strlen("cuda")))
        assert_random_graphs_suit(&(random_subject){"cuDNN", drop_what_is_refused, check_on_gpu}, (recipe_focus)_i,
                                  COUNT);
    else
        test_skip("FW_TEST_DEVICE names no GPU");
}
END_TEST

START_TEST(most_graphs_leave_something_that_is_taken) {
    int taken = 0;
    for (uint64_t seed = 1; seed <= COUNT; seed++) {
        fw_arena *arena = fw_arena_new(test_arena());
        recipe test = drop_what_is_refused(arena, generate_recipe(arena, seed, FOCUS_NONE));
        fw_graph *graph = NULL;
        ASSERT_OK(recipe_graph(arena, &test, &graph));
        fw_status status = compile(arena, &test, graph, &(fw_plan *){NULL});
        taken += !status;
        fw_status_free(status);
        fw_arena_free(arena);
    }
    ck_assert_int_gt(taken, COUNT / 2);
}
END_TEST

TEST_SUITE(cudnn_random, tests) {
    tcase_set_timeout(tests, 0); /* each check has its own */
    tcase_add_loop_test(tests, the_descriptors_compute_the_graph, 0, FOCUS_COUNT);
    tcase_add_loop_test(tests, every_call_has_an_engine, 0, FOCUS_COUNT);
    tcase_add_loop_test(tests, cudnn_agrees_with_the_reference, 0, FOCUS_COUNT);
    tcase_add_test(tests, most_graphs_leave_something_that_is_taken);
}
