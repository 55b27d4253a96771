/* Seeded random graphs of every op, and what their generator and shrinker must be able to do. */
#include "ir/graph.h"
#include "tests/random/runner.h"
#include "tests/support/test.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_COUNT = 300 };

static recipe_focus chosen_focus(void) {
    const char *text = getenv("FW_RANDOM_FOCUS");
    if (!text || !*text) return FOCUS_NONE;
    if (!strcmp(text, "product")) return FOCUS_PRODUCT;
    ck_assert_msg(!strcmp(text, "convolution"), "FW_RANDOM_FOCUS is \"%s\", not product or convolution", text);
    return FOCUS_CONVOLUTION;
}

START_TEST(random_graphs_agree_with_the_reference) { assert_random_graphs_agree(chosen_focus(), DEFAULT_COUNT); }
END_TEST

typedef struct {
    bool ops[FW_OP_COUNT], types[FW_DTYPE_COUNT], ranks[FW_MAX_RANK + 1];
    bool by_value, in_place, empty, named;
} coverage;

static void note_coverage(coverage *seen, const fw_graph *graph) {
    FW_EACH_NODE (node, graph) seen->ops[fw_node_op(graph, node)] = true;
    FW_EACH (output, graph->outputs) seen->in_place |= fw_tensor_overwrites(graph, *output).id != 0;
    FW_EACH (input, graph->inputs) {
        const fw_tensor_data *tensor = fw_tensor_at(graph, *input);
        seen->types[tensor->type.dtype] = seen->ranks[tensor->type.rank] = true;
        seen->by_value |= tensor->kind == FW_TENSOR_SCALAR;
        seen->empty |= tensor->type.rank && tensor->type.dims[0] == 0;
        seen->named |= !fw_dim_is_number(tensor->type.dims[0]);
    }
}

START_TEST(the_generator_reaches_every_op_type_and_rank) {
    coverage seen = {0};
    for (uint64_t seed = 1; seed <= 1500; seed++) {
        fw_arena *arena = fw_arena_new(test_arena());
        recipe test = generate_recipe(arena, seed, FOCUS_NONE);
        fw_graph *graph = NULL;
        ASSERT_OK(recipe_graph(arena, &test, &graph));
        note_coverage(&seen, graph);
        fw_arena_free(arena);
    }
    for (int op = FW_OP_CALL; op < FW_OP_COUNT; op++)
        ck_assert_msg(seen.ops[op] || op == FW_OP_CUSTOM, "no random graph has %s", fw_op_name((fw_op)op));
    for (int type = FW_F64; type < FW_DTYPE_COUNT; type++) ck_assert(seen.types[type]);
    for (int rank = 0; rank <= FW_MAX_RANK; rank++) ck_assert(seen.ranks[rank]);
    ck_assert(seen.by_value && seen.in_place && seen.empty && seen.named);
}
END_TEST

/* Text that marks each part of the patterns. */
static const struct {
    recipe_focus focus;
    const char *marks;
} patterns[] = {
    {FOCUS_PRODUCT,
     "precision=tf32|a_scale=|b_scale=|: i4[|: f4e2m1[|order=[0,3,2,1,4]|step=2|= rms_norm(|= reduce_sum(|"
     "= block_quantize(|= grouped_matmul(|= take(|= scatter(|= concat(|= segment_broadcast(|"
     "= segment_reduce(|= scan("},
    {FOCUS_CONVOLUTION, "= convolution(|_backward_data(|_backward_weight(|precision=tf32|flip=true|padding_after=|"
                        "groups=64|stride=[2]|stride=[1,1,1]|dilation=[2,2]|= genstats(|size M in"},
};

START_TEST(a_focus_reaches_every_part_of_its_patterns) {
    assert_focus_reaches(patterns[_i].focus, 200, patterns[_i].marks);
}
END_TEST

static bool has_a_product(const recipe *test, void *arena) { return strstr(recipe_text(arena, test), "= matmul("); }

START_TEST(shrinking_leaves_only_what_fails) {
    fw_arena *arena = test_arena();
    recipe test = generate_recipe(arena, 1, FOCUS_NONE);
    while (test.statements.count < 12 || !has_a_product(&test, arena))
        test = generate_recipe(arena, test.seed + 1, FOCUS_NONE);
    test = shrink_recipe(arena, test, DEFAULT_SHRINK_SECONDS, has_a_product, arena);
    fw_graph *graph = NULL;
    ASSERT_OK(recipe_graph(arena, &test, &graph));
    ck_assert_uint_eq(graph->first.id, graph->last.id);
    ck_assert_int_le(fw_element_count(graph, graph->outputs.items[0]), 8);
}
END_TEST

TEST_SUITE(random, tests) {
    tcase_set_timeout(tests, 0); /* each check has its own */
    tcase_add_test(tests, random_graphs_agree_with_the_reference);
    tcase_add_test(tests, the_generator_reaches_every_op_type_and_rank);
    tcase_add_loop_test(tests, a_focus_reaches_every_part_of_its_patterns, 0, FW_COUNT(patterns));
    tcase_add_test(tests, shrinking_leaves_only_what_fails);
}
