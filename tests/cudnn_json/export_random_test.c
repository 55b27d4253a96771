/* Every seeded random graph either survives a round trip through cudnn-frontend JSON, or is refused with a place. */
#include "tests/cudnn_json/round_trip.h"
#include "tests/random/runner.h"
#include "tests/support/test.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Each output of a recipe is tried alone, since one op that the format lacks would otherwise refuse them all. */
static bool keep_only_output(recipe *test, const recipe *whole, size_t kept) {
    size_t seen = 0;
    for (size_t i = 0; i < test->statements.count; i++)
        for (size_t j = 0; j < test->statements.items[i].result_count; j++)
            test->statements.items[i].results[j].is_output =
                whole->statements.items[i].results[j].is_output && seen++ == kept;
    return kept < seen;
}

typedef struct {
    uint64_t survived, refused, failed;
} tally;

static void check_recipe(fw_arena *arena, const recipe *test, tally *counts) {
    fw_graph *graph = NULL;
    fw_status status = recipe_graph(arena, test, &graph);
    if (status) { /* a result that is written in place must stay an output */
        fw_status_free(status);
        return;
    }
    fw_verify_options options = {sizeof options, recipe_sizes(arena, test, graph, 1), test->seed, test->verify_flags};
    const char *json = NULL;
    status = export_json(arena, graph, options.sizes, &json);
    if (fw_status_code(status) == FW_UNSUPPORTED && strstr(fw_status_message(status), ".fwg:")) {
        fw_status_free(status);
        counts->refused++;
        return;
    }
    if (!status) status = check_round_trip(arena, graph, json, &options);
    if (!status) {
        counts->survived++;
        return;
    }
    counts->failed++;
    printf("seed %" PRIu64 ": %s\n%s\n", test->seed, fw_keep_message(arena, status), recipe_text(arena, test));
    (void)fflush(stdout);
}

/* The least shares keep the test from passing by refusals alone. */
static const struct {
    recipe_focus focus;
    uint64_t graphs, least_percent_exported;
} batches[] = {{FOCUS_NONE, 400, 30}, {FOCUS_PRODUCT, 60, 30}, {FOCUS_CONVOLUTION, 60, 50}, {FOCUS_ATTENTION, 100, 10}};

START_TEST(random_graphs_survive_or_are_refused) {
    tally counts = {0};
    uint64_t first = random_setting("FW_RANDOM_SEED", 1);
    uint64_t graphs = random_setting("FW_RANDOM_COUNT", batches[_i].graphs);
    for (uint64_t seed = first; seed < first + graphs; seed++) {
        fw_arena *arena = fw_arena_new(test_arena());
        const recipe whole = generate_recipe(arena, seed, batches[_i].focus);
        recipe part = whole;
        part.statements.items = FW_COPY(arena, recipe_statement, whole.statements.items, whole.statements.count);
        for (size_t output = 0; keep_only_output(&part, &whole, output); output++) check_recipe(arena, &part, &counts);
        fw_arena_free(arena);
    }
    printf("%" PRIu64 " random graphs survived, and %" PRIu64 " were refused\n", counts.survived, counts.refused);
    (void)fflush(stdout);
    ck_assert_uint_eq(counts.failed, 0);
    if (graphs >= batches[_i].graphs)
        ck_assert_uint_ge(100 * counts.survived,
                          batches[_i].least_percent_exported * (counts.survived + counts.refused));
}
END_TEST

TEST_SUITE(export_random, tests) {
    tcase_set_timeout(tests, 0);
    tcase_add_loop_test(tests, random_graphs_survive_or_are_refused, 0, FW_COUNT(batches));
}
