/* Changing a graph through the pass API. */
#include "passes/runner.h"
#include "tests/ir/graphs.h"

#include <string.h>

#define NODES(...) FW_LIST_(fw_nodes, fw_node, __VA_ARGS__)
#define ASSERT_GRAPH(ops) (ASSERT_OK(fw_graph_check(g)), assert_ops(ops))
#define ASSERT_BROKEN(fragment) ASSERT_FAILS(fw_graph_check(g), FW_INVALID, fragment)

static fw_graph *g;

static void assert_ops(const char *ops) { ck_assert_str_eq(test_list_ops(g), ops); }

static void start_with_chain(void) {
    g = test_parse_graph("graph f(x: f32[4,8]) {"
                         "a = exp(x) b = neg(a) y: f32 strides[1,4] uid 9 = add(a, b) return y }",
                         NULL);
}

static fw_tensor tensor(const char *name) {
    fw_tensor found = {(uint32_t)fw_tensor_id_limit(g)};
    while (--found.id && (!fw_tensor_name(g, found) || strcmp(fw_tensor_name(g, found), name) != 0)) continue;
    ck_assert_msg(found.id, "no tensor is named %s", name);
    return found;
}

static fw_node node(const char *result) { return fw_tensor_producer(g, tensor(result)); }

START_TEST(replacing_moves_every_use) {
    start_with_chain();
    fw_tensor a = tensor("a");
    fw_node old = node("a");
    fw_insert_before(g, old);
    fw_tensor sine = fw_sin(g, tensor("x"));
    fw_replace(g, a, sine);
    ck_assert(!fw_tensor_users(g, a).count && fw_tensor_users(g, sine).count == 2);
    fw_erase(g, old);
    ASSERT_GRAPH("sin neg add");
    ck_assert(!fw_node_op(g, old) && !fw_tensor_type(g, a));
    ck_assert_uint_eq(fw_next_node(g, old).id, node("b").id);
    ck_assert_uint_eq(fw_tensor_users(g, tensor("x")).count, 1);
}
END_TEST

START_TEST(a_replacement_may_read_what_it_replaces) {
    start_with_chain();
    fw_tensor a = tensor("a");
    fw_insert_before(g, node("b"));
    fw_replace(g, a, fw_abs(g, a));
    ASSERT_GRAPH("exp abs neg add");
    ck_assert_uint_eq(fw_tensor_users(g, a).count, 1);
}
END_TEST

START_TEST(a_replaced_output_keeps_its_name_uid_and_strides) {
    start_with_chain();
    fw_node old = node("y");
    fw_replace(g, tensor("y"), tensor("x"));
    fw_erase(g, old);
    ASSERT_GRAPH("exp neg cast");
    ck_assert_ptr_nonnull(strstr(test_print_graph(g), "y: f32[4,8] strides[1,4] uid 9 = cast(x)"));
}
END_TEST

/* The call, made on a fresh chain, leaves the graph with this error. */
#define ASSERT_REFUSED(call, fragment) (start_with_chain(), (void)(call), ASSERT_BROKEN(fragment))

START_TEST(bad_changes_are_refused) {
    ASSERT_REFUSED(fw_replace(g, tensor("a"), fw_real(g, 1)), "a is f32[4,8], so f64[] cannot replace it");
    ASSERT_REFUSED(fw_replace(g, tensor("a"), (fw_tensor){99}), "fw_replace: handle 99 is no tensor");
    ASSERT_REFUSED(fw_erase(g, node("a")), "a is still used");
    ASSERT_REFUSED(fw_erase(g, node("y")), "y is still used");
    ASSERT_REFUSED(fw_insert_before(g, (fw_node){99}), "handle 99 is no finished node");
    ASSERT_REFUSED(fw_set_input(g, node("a"), 1, tensor("x")), "exp has no input 1");
    ASSERT_REFUSED(fw_copy_node(g, g, node("a"), FW_NO_TENSORS), "and all its inputs");
    ASSERT_REFUSED(fw_inline_region(g, node("a"), "body", FW_NO_TENSORS), "no such region");
}
END_TEST

START_TEST(an_optional_operand_that_is_made_too_late_is_not_dropped) {
    g = test_parse_graph("graph f(x: f32[8]) { y = clamp(x, x) late = neg(x) return y }", NULL);
    fw_set_input(g, node("y"), 1, tensor("late"));
    ASSERT_BROKEN("clamp: it reads a tensor that is not made before it");
    ck_assert(fw_sort_nodes(g));
    ASSERT_GRAPH("neg clamp");
}
END_TEST

START_TEST(sorting_puts_readers_before_the_overwriter_and_leaves_a_cycle) {
    g = test_parse_graph("graph f(x: f32[8]) { y: f32 over x = neg(x) z = exp(x) return y, z }", NULL);
    ck_assert(fw_sort_nodes(g));
    ASSERT_GRAPH("exp neg");

    start_with_chain();
    fw_set_input(g, node("a"), 0, tensor("b"));
    ck_assert(!fw_sort_nodes(g));
    assert_ops("exp neg add");
}
END_TEST

START_TEST(fusions_yield_what_is_read_outside_and_merge) {
    start_with_chain();
    fw_node first = fw_fuse(g, NODES(node("a"), node("b")));
    ASSERT_GRAPH("fusion{exp neg} add");
    ck_assert(fw_node_inputs(g, first).count == 1 && fw_node_results(g, first).count == 2);

    fw_node whole = fw_fuse(g, NODES(first, node("y")));
    ASSERT_GRAPH("fusion{exp neg add}");
    ck_assert_uint_eq(fw_node_results(g, whole).count, 1);
    ck_assert_ptr_nonnull(strstr(test_print_graph(g), "y: f32[4,8] strides[1,4] uid 9 = fusion(x)"));

    fw_insert_before(g, whole);
    fw_replace(g, fw_node_result(g, whole, 0), fw_inline_region(g, whole, "body", FW_NO_TENSORS).items[0]);
    fw_erase(g, whole);
    ASSERT_GRAPH("exp neg add");
}
END_TEST

START_TEST(bad_fusions_are_refused) {
    ASSERT_REFUSED(fw_fuse(g, (fw_nodes){0}), "no nodes are given");
    ASSERT_REFUSED(fw_fuse(g, NODES({99})), "fw_fuse: handle 99 is no finished node");
    ASSERT_REFUSED(fw_fuse(g, NODES(node("a"), node("a"))), "given twice");
    ASSERT_REFUSED(fw_fuse(g, NODES(node("b"), node("a"))), "not given producers first");
    ASSERT_REFUSED(fw_fuse(g, NODES(node("a"), node("y"))), "not made before it");
}
END_TEST

START_TEST(a_copied_node_keeps_its_attributes_and_type) {
    g = test_parse_graph("graph f(x: f32[8], w: f32[2]) { y: f16 = relu(x, upper=6) return y }", NULL);
    fw_tensor copy = fw_copy_node(g, g, node("y"), FW_TENSORS(tensor("w"))).items[0];
    ck_assert(fw_tensor_type(g, copy) == FW_F16 && fw_tensor_dims(g, copy).items[0] == 2);
    ck_assert(fw_node_attr(g, fw_tensor_producer(g, copy), "upper").as.real == 6);
}
END_TEST

static bool make_absolute(fw_pass_context *context, fw_graph *graph, fw_node old) {
    (void)context;
    fw_replace(graph, fw_node_result(graph, old, 0), fw_abs(graph, fw_node_input(graph, old, 0)));
    return true;
}

static fw_status rewrite(fw_op op) {
    fw_pass_context context = {test_arena(), test_arena()};
    return fw_rewrite(&context, g, &(fw_rule){"make-absolute", op, make_absolute}, 1);
}

START_TEST(rules_apply_until_they_settle) {
    start_with_chain();
    ASSERT_OK(rewrite(FW_OP_ADD));
    ASSERT_GRAPH("exp abs");
    ASSERT_FAILS(rewrite(FW_OP_ABS), FW_INTERNAL, "the last to apply was make-absolute");

    g = test_parse_graph("graph f(x: f32[8]) { y = reduce_sum(x) return y }", NULL);
    ASSERT_FAILS(rewrite(FW_OP_REDUCE_SUM), FW_INVALID, "in the rule make-absolute");
}
END_TEST

START_TEST(no_context_is_an_error) {
    start_with_chain();
    double microseconds = 0;
    ASSERT_FAILS(fw_rewrite(NULL, g, NULL, 0), FW_INVALID, "an argument is NULL");
    ASSERT_FAILS(fw_estimate_fusion(NULL, g, NODES(node("a")), FW_TENSORS(tensor("a")), &microseconds), FW_INVALID,
                 "an argument is NULL");
    fw_remark(NULL, g, node("a"), "unheard");
    ck_assert(!fw_pass_is_strict(NULL));
}
END_TEST

TEST_SUITE(mutate, tests) {
    tcase_add_test(tests, replacing_moves_every_use);
    tcase_add_test(tests, a_replacement_may_read_what_it_replaces);
    tcase_add_test(tests, a_replaced_output_keeps_its_name_uid_and_strides);
    tcase_add_test(tests, bad_changes_are_refused);
    tcase_add_test(tests, an_optional_operand_that_is_made_too_late_is_not_dropped);
    tcase_add_test(tests, sorting_puts_readers_before_the_overwriter_and_leaves_a_cycle);
    tcase_add_test(tests, fusions_yield_what_is_read_outside_and_merge);
    tcase_add_test(tests, bad_fusions_are_refused);
    tcase_add_test(tests, a_copied_node_keeps_its_attributes_and_type);
    tcase_add_test(tests, rules_apply_until_they_settle);
    tcase_add_test(tests, no_context_is_an_error);
}
