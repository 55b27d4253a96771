/* `fold` and `simplify` on graphs that are too large for the files under tests/files. */
#include "passes/runner.h"
#include "tests/support/test.h"
#include "tests/support/timing.h"

#include <string.h>

static fw_graph *new_graph(void) { return fw_graph_create(test_arena(), fw_sizes_new(test_arena()), "large"); }

static fw_pass_context run(fw_graph *graph, fw_tensor output, const char *pipeline) {
    fw_output(graph, output, "y");
    fw_pass_context context = {test_arena(), .checks_each_pass = true};
    ASSERT_OK(fw_run_pipeline(&context, graph, pipeline));
    return context;
}

static size_t node_count(const fw_graph *graph) {
    size_t count = 0;
    FW_EACH_NODE (node, graph) count++;
    return count;
}

/* i8[side,side], whose element at (i, j) is i % 100. */
static fw_tensor square_table(fw_graph *graph, int64_t side) {
    int8_t *values = FW_NEW(test_arena(), int8_t, side *side);
    for (int64_t i = 0; i < side * side; i++) values[i] = (int8_t)(i / side % 100);
    fw_attrs attrs = FW_ATTRS(fw_ints_attr("shape", FW_DIMS(side, side)),
                              fw_data_attr("values", FW_I8, values, (size_t)(side * side)));
    return fw_apply(graph, FW_OP_CONSTANT, FW_NO_TENSORS, attrs);
}

static fw_tensor transposed(fw_graph *graph, fw_tensor x) {
    return fw_apply(graph, FW_OP_TRANSPOSE, FW_TENSORS(x), FW_NO_ATTRS);
}

static void assert_kept(fw_graph *graph, fw_tensor output, const char *reason) {
    size_t before = node_count(graph);
    fw_pass_context context = run(graph, output, "fold");
    ck_assert_uint_eq(node_count(graph), before);
    ck_assert_uint_eq(context.remarks.count, 1);
    ck_assert_ptr_nonnull(strstr(context.remarks.items[0].text, reason));
}

START_TEST(a_table_folds_into_one_no_larger) {
    fw_graph *graph = new_graph();
    fw_tensor table = transposed(graph, square_table(graph, 64));
    run(graph, fw_add(graph, table, table), "fold");
    ck_assert_uint_eq(node_count(graph), 1);
    const int8_t *values = fw_node_attr(graph, fw_first_node(graph), "values").as.data;
    ck_assert_int_eq(values[5 * 64 + 9], 18);
}
END_TEST

START_TEST(a_table_is_not_widened) {
    fw_graph *graph = new_graph();
    assert_kept(graph, fw_mul(graph, square_table(graph, 64), fw_real(graph, 0.5)), "more memory");
}
END_TEST

START_TEST(a_shared_table_is_not_copied) {
    fw_graph *graph = new_graph();
    fw_tensor table = square_table(graph, 64);
    fw_output(graph, table, "table");
    assert_kept(graph, transposed(graph, table), "more memory");
}
END_TEST

START_TEST(long_work_is_left_to_the_device) {
    fw_graph *graph = new_graph();
    fw_tensor table = square_table(graph, 256);
    assert_kept(graph, fw_as(graph, fw_matmul(graph, table, table), FW_I8), "too much work");
    graph = new_graph();
    assert_kept(graph, transposed(graph, square_table(graph, 2048)), "too much work");
}
END_TEST

static fw_tensor grow_concat(fw_graph *graph, fw_tensor chain, fw_tensor x) {
    return fw_apply(graph, FW_OP_CONCAT, FW_TENSORS(chain, x), FW_NO_ATTRS);
}

static fw_tensor grow_views(fw_graph *graph, fw_tensor chain, fw_tensor x) {
    (void)x;
    return transposed(graph, chain);
}

static fw_tensor grow_identities(fw_graph *graph, fw_tensor chain, fw_tensor x) {
    (void)x;
    return fw_neg(graph, fw_mul(graph, fw_cast(graph, chain), fw_real(graph, 1)));
}

static fw_tensor (*const growers[])(fw_graph *, fw_tensor, fw_tensor) = {grow_concat, grow_views, grow_identities};

static double seconds_to_collapse(int kind, int length) {
    fw_graph *graph = new_graph();
    fw_tensor x = fw_input(graph, "x", FW_F32, FW_DIMS(2, 3));
    fw_tensor chain = x;
    for (int i = 0; i < length; i++) chain = growers[kind](graph, chain, x);
    double start = test_seconds();
    run(graph, chain, "simplify");
    ck_assert_uint_eq(node_count(graph), 1);
    return test_seconds() - start;
}

START_TEST(chains_collapse_in_linear_time) {
    /* Quadratic would be 400 times. */
    test_assert_growth((test_growth){seconds_to_collapse, _i, .size = 800, .factor = 20}, 100);
}
END_TEST

START_TEST(flattening_stops_at_the_most_operands_of_a_node) {
    fw_graph *graph = new_graph();
    fw_tensor x = fw_input(graph, "x", FW_F32, FW_DIMS(1));
    fw_tensor chain = x;
    for (int i = 0; i < FW_MAX_PORTS + 9; i++) chain = grow_concat(graph, chain, x);
    run(graph, chain, "simplify");
    ck_assert_uint_eq(node_count(graph), 11);
    ck_assert_int_eq(fw_tensor_dims(graph, fw_graph_outputs(graph).items[0]).items[0], FW_MAX_PORTS + 10);
}
END_TEST

TEST_SUITE(large_rewrites, tests) {
    tcase_add_test(tests, flattening_stops_at_the_most_operands_of_a_node);
    tcase_add_test(tests, a_table_folds_into_one_no_larger);
    tcase_add_test(tests, a_table_is_not_widened);
    tcase_add_test(tests, a_shared_table_is_not_copied);
    tcase_add_test(tests, long_work_is_left_to_the_device);
    tcase_add_loop_test(tests, chains_collapse_in_linear_time, 0, FW_COUNT(growers));
}
