/* Building graphs in C, and the rules of a whole graph. */
#include "tests/ir/graphs.h"

#include <fusewright/compile.h>

#include <string.h>

#define ASSERT_BROKEN(graph, fragment) ASSERT_FAILS(fw_graph_check(graph), FW_INVALID, fragment)

static fw_graph *g;
static fw_tensor x;

/* Starts afresh with the one input x: f32[4,8]. */
static void start(void) {
    g = test_new_graph("f");
    x = fw_input(g, "x", FW_F32, FW_DIMS(4, 8));
}

START_TEST(results_get_types_dims_and_strides) {
    fw_graph *graph = test_new_graph(NULL);
    fw_dim m = fw_named_size(graph, "M", 8, 64, 8);
    fw_tensor a = fw_input(graph, "a", FW_BF16, FW_DIMS(m, 16));
    fw_tensor product = fw_matmul(graph, a, fw_input(graph, "b", FW_BF16, FW_DIMS(16, 4)));
    ck_assert_int_eq(fw_tensor_type(graph, fw_mul(graph, product, fw_real(graph, 0.5))), FW_BF16);
    fw_tensor wide = fw_as(graph, fw_exp(graph, product), FW_F32);
    fw_tensor y = fw_apply(graph, FW_OP_RESHAPE, FW_TENSORS(wide), FW_ATTRS(fw_ints_attr("shape", FW_DIMS(8, -1))));
    fw_output(graph, y, "y");
    ASSERT_OK(fw_graph_check(graph));

    fw_dim half = fw_dim_div(graph, m, 2);
    ck_assert_str_eq(fw_graph_name(graph), "main");
    ck_assert_int_eq(fw_tensor_type(graph, y), FW_F32);
    ck_assert_int_eq(fw_tensor_dims(graph, y).items[1], half);
    ck_assert_int_eq(fw_tensor_strides(graph, y).items[0], half);
    ck_assert(fw_dim_least(graph, half) == 4 && fw_dim_most(graph, half) == 32);
    ck_assert_int_eq(fw_element_count(graph, y), fw_dim_mul(graph, 4, m));
}
END_TEST

START_TEST(optional_operands_and_results_are_there_when_asked_for) {
    start();
    fw_tensor bias = fw_input(g, "bias", FW_F32, FW_DIMS(8));
    ck_assert_uint_eq(fw_apply_many(g, FW_OP_LAYER_NORM, FW_TENSORS(x), FW_NO_ATTRS, 0).count, 1);
    fw_tensors results = fw_apply_many(g, FW_OP_LAYER_NORM, FW_TENSORS(x), FW_ATTRS(fw_operand_attr("bias", bias)), 3);
    ck_assert_uint_eq(results.count, 3);
    fw_node node = fw_tensor_producer(g, results.items[2]);
    ck_assert(!fw_node_input(g, node, 1).id && fw_node_input(g, node, 2).id == bias.id);
    ck_assert_uint_eq(fw_axes_mask(g, node), 2);
}
END_TEST

START_TEST(a_node_copies_its_attributes) {
    start();
    fw_dim shape[] = {2, 16};
    fw_tensor y = fw_apply(g, FW_OP_RESHAPE, FW_TENSORS(x), FW_ATTRS(fw_ints_attr("shape", (fw_dims){shape, 2})));
    memset(shape, 0, sizeof shape);
    ck_assert_int_eq(fw_node_ints(g, fw_tensor_producer(g, y), "shape").items[1], 16);
}
END_TEST

START_TEST(the_first_error_stays_and_later_calls_do_nothing) {
    start();
    fw_set_location(g, "model.c", 12, 3);
    ck_assert_uint_eq(fw_matmul(g, x, x).id, 0);
    ck_assert_uint_eq(fw_exp(g, x).id, 0);
    ck_assert_uint_eq(fw_input(g, NULL, FW_F32, FW_NO_DIMS).id, 0);
    fw_tensors results = fw_apply_many(g, FW_OP_LAYER_NORM, FW_TENSORS(x), FW_NO_ATTRS, 3);
    ck_assert(results.count == 3 && !results.items[2].id);
    ck_assert_str_eq(test_list_ops(g), "");

    const char *message = "model.c:12:3: matmul: inner sizes differ";
    fw_graph *copy = g;
    fw_plan *plan = NULL;
    ASSERT_FAILS(fw_graph_status(g), FW_INVALID, message);
    ASSERT_FAILS(fw_graph_copy(g, &copy), FW_INVALID, message);
    ASSERT_FAILS(fw_compile(g, &(fw_compile_options){sizeof(fw_compile_options), "reference"}, &plan), FW_INVALID,
                 message);
    ck_assert(!copy && !plan);
}
END_TEST

/* The call, made on a fresh graph, leaves this error in it. */
#define ASSERT_REFUSED(call, fragment) (start(), (void)(call), ASSERT_FAILS(fw_graph_status(g), FW_INVALID, fragment))

START_TEST(bad_sizes_and_tensors_are_refused) {
    ASSERT_REFUSED(fw_named_size(g, "2x", 1, 2, 1), "a size's name");
    ASSERT_REFUSED(fw_named_size(g, "M", 3, 2, 1), "must ascend");
    ASSERT_REFUSED(fw_named_size(g, "M", 1, 7, 8), "no multiple of 8");
    ASSERT_REFUSED(fw_dim_div(g, 4, 0), "not positive");
    ASSERT_REFUSED(fw_dim_mul(g, INT64_C(1) << 40, INT64_C(1) << 40), "too large");
    ASSERT_REFUSED(fw_input(g, "w", FW_F32, FW_DIMS(INT64_MIN + 77)), "no size of this graph");
    ASSERT_REFUSED(fw_input(g, "w", FW_F32, FW_DIMS(-1)), "negative");
    ASSERT_REFUSED(fw_input(g, "w", FW_F32, FW_DIMS(1, 1, 1, 1, 1, 1, 1, 1, 1)), "rank 9");
    ASSERT_REFUSED(fw_input(g, "w", FW_NO_TYPE, FW_NO_DIMS), "not an element type");
    ASSERT_REFUSED(fw_set_strides(g, x, FW_DIMS(1)), "rank 2 but 1 strides");
    ASSERT_REFUSED(fw_set_alignment(g, x, 24), "not a power of two");
    ASSERT_REFUSED(fw_as(g, x, FW_F16), "convert it with cast");
    ASSERT_REFUSED(fw_output(g, x, "y"), "already an input");
    ASSERT_REFUSED(fw_set_in_place(g, fw_lt(g, x, x), x), "cannot be written over x");
}
END_TEST

START_TEST(bad_nodes_are_refused) {
    ASSERT_REFUSED(fw_apply(g, FW_NO_OP, FW_NO_TENSORS, FW_NO_ATTRS), "0 is not an op");
    ASSERT_REFUSED(fw_exp(g, (fw_tensor){99}), "operand x is no tensor of this graph");
    ASSERT_REFUSED(fw_add(g, x, FW_NO_TENSOR), "operand b is missing");
    ASSERT_REFUSED(fw_apply(g, FW_OP_EXP, FW_TENSORS(x, x), FW_NO_ATTRS), "takes 1 operand, not 2");
    ASSERT_REFUSED(fw_apply(g, FW_OP_EXP, (fw_tensors){NULL, 1}, FW_NO_ATTRS), "a list is NULL");
    ASSERT_REFUSED(fw_apply(g, FW_OP_RELU, FW_TENSORS(x), FW_ATTRS(fw_real_attr("top", 1))), "no attribute \"top\"");
    ASSERT_REFUSED(fw_apply(g, FW_OP_RELU, FW_TENSORS(x), FW_ATTRS(fw_flag_attr("upper", 1))), "must be a number");
    ASSERT_REFUSED(fw_apply(g, FW_OP_SCAN, FW_TENSORS(x), FW_ATTRS(fw_text_attr("mode", NULL))), "mode is NULL");
    ASSERT_REFUSED(fw_apply_many(g, FW_OP_EXP, FW_TENSORS(x), FW_NO_ATTRS, 2), "gives 1 result, not 2");
}
END_TEST

START_TEST(no_graph_and_no_handle_give_empty_answers) {
    start();
    ck_assert(!fw_exp(NULL, x).id && !fw_graph_inputs(NULL).count && !fw_first_node(NULL).id);
    ck_assert(!fw_tensor_name(g, (fw_tensor){99}) && !fw_tensor_dims(g, FW_NO_TENSOR).count);
    ck_assert(!fw_node_op(g, (fw_node){99}) && !fw_next_node(g, (fw_node){99}).id);
    ASSERT_OK(fw_graph_status(g));
    ASSERT_BROKEN(NULL, "the graph is NULL");
}
END_TEST

START_TEST(a_struct_size_never_ends_inside_a_field) {
    start();
    fw_plan *plan = NULL;
    fw_compile_options options = {offsetof(fw_compile_options, target) + 4, "reference", "sm_90"};
    ASSERT_FAILS(fw_compile(g, &options, &plan), FW_INVALID, "struct_size is 20");
}
END_TEST

/* Starts afresh with the output y = exp(x). */
static fw_tensor start_with_output(void) {
    start();
    return fw_output(g, fw_exp(g, x), "y");
}

START_TEST(inputs_and_outputs_are_told_apart) {
    start();
    ASSERT_BROKEN(g, "graph f has no outputs");
    fw_output(g, fw_exp(g, x), "");
    ASSERT_BROKEN(g, "needs a name");

    fw_tensor y = start_with_output();
    fw_set_name(g, y, "x");
    ASSERT_BROKEN(g, "two inputs or outputs are named x");
    fw_set_name(g, y, "y");
    ASSERT_OK(fw_graph_check(g));
    fw_set_uid(g, x, 7);
    fw_set_uid(g, y, 7);
    ASSERT_BROKEN(g, "x and y both have UID 7");
}
END_TEST

START_TEST(written_elements_have_places_of_their_own) {
    fw_tensor y = start_with_output();
    fw_set_strides(g, x, FW_DIMS(0, 1));
    fw_set_strides(g, y, FW_DIMS(1, 5));
    ASSERT_OK(fw_graph_check(g));
    fw_set_strides(g, y, FW_DIMS(7, 1));
    ASSERT_BROKEN(g, "its elements may overlap");
    fw_set_strides(g, y, FW_DIMS(9, 1));
    fw_as(g, y, FW_I4);
    ASSERT_BROKEN(g, "four-bit elements");
    fw_set_alignment(g, x, 2);
    ASSERT_BROKEN(g, "alignment 2 is less than the size of one f32");
}
END_TEST

START_TEST(one_output_is_written_over_an_input_in_its_layout) {
    fw_tensor y = start_with_output();
    fw_set_in_place(g, y, x);
    ASSERT_OK(fw_graph_check(g));
    fw_tensor z = fw_neg(g, x);
    fw_set_in_place(g, z, x);
    ASSERT_BROKEN(g, "is not an output");
    fw_output(g, z, "z");
    ASSERT_BROKEN(g, "y and z are both written over x");
    fw_set_strides(g, x, FW_DIMS(1, 4));
    ASSERT_BROKEN(g, "must have the same strides");
}
END_TEST

START_TEST(a_region_has_its_parameters_and_captures) {
    g = test_new_graph("f");
    fw_tensor q = fw_input(g, "q", FW_F16, FW_DIMS(1, 2, 8, 16));
    fw_tensor cap = fw_scalar_input(g, "cap", FW_F32);
    fw_node node = fw_begin_node(g, FW_OP_ATTENTION, FW_TENSORS(q, q, q), FW_NO_ATTRS);
    fw_graph *score = fw_add_region(g, node, "score");
    ck_assert_uint_eq(fw_graph_inputs(score).count, 5);
    fw_tensor inner_cap = fw_capture(score, cap);
    ck_assert_uint_eq(fw_capture(score, cap).id, inner_cap.id);
    fw_output(score, fw_min(score, fw_graph_inputs(score).items[0], inner_cap), NULL);
    ASSERT_BROKEN(g, "begun but not finished");

    fw_output(g, fw_finish_node(g, node, 0).items[0], "o");
    ASSERT_OK(fw_graph_check(g));
    ck_assert_str_eq(test_list_ops(g), "attention{min}");
    ck_assert_uint_eq(fw_tensor_users(g, cap).items[0].id, node.id);
    ASSERT_BROKEN(score, "score is a region");
}
END_TEST

static fw_node begin_fusion(void) { return fw_begin_node(g, FW_OP_FUSION, FW_TENSORS(x), FW_NO_ATTRS); }

START_TEST(regions_are_built_in_three_steps) {
    ASSERT_REFUSED(fw_finish_node(g, begin_fusion(), 0), "body is missing");
    ASSERT_REFUSED(fw_add_region(g, begin_fusion(), "mask"), "there is no region \"mask\"");
    ASSERT_REFUSED(fw_add_region(g, fw_tensor_producer(g, fw_exp(g, x)), "body"), "not between fw_begin_node and");
    ASSERT_REFUSED(fw_capture(g, x), "not a region");
    ASSERT_REFUSED(fw_input(fw_add_region(g, begin_fusion(), "body"), "w", FW_F32, FW_NO_DIMS), "a region's inputs");
}
END_TEST

/* Starts afresh with a fusion that yields exp(x), and returns its body. */
static fw_graph *start_with_fusion(void) {
    start();
    fw_node node = begin_fusion();
    fw_graph *body = fw_add_region(g, node, "body");
    fw_output(body, fw_exp(body, fw_graph_inputs(body).items[0]), NULL);
    fw_output(g, fw_finish_node(g, node, 0).items[0], "y");
    ASSERT_OK(fw_graph_check(g));
    return body;
}

START_TEST(a_finished_region_must_still_fit_its_node) {
    fw_graph *body = start_with_fusion();
    fw_capture(body, fw_neg(g, x));
    ASSERT_BROKEN(g, "fusion: it reads a tensor that is not made before it");

    body = start_with_fusion();
    fw_as(body, fw_graph_outputs(body).items[0], FW_F16);
    ASSERT_BROKEN(g, "result 0 no longer has the type that its body gives");
}
END_TEST

START_TEST(a_call_reads_sizes_off_its_operands) {
    const fw_graph *callee = test_parse_graph("size R in 1..4 graph twice(a: f32[R,8]) {"
                                              "b = concat(a, a, axis=0) c = neg(a) return b, c }",
                                              NULL);
    start();
    fw_tensors results = fw_call(g, callee, FW_TENSORS(x));
    ck_assert_uint_eq(results.count, 2);
    ck_assert_int_eq(fw_tensor_dims(g, results.items[0]).items[0], 8);
    ck_assert_str_eq(test_list_ops(g), "call{concat neg}");
    ck_assert_uint_eq(fw_call(g, callee, FW_TENSORS(results.items[0])).count, 2);
    ASSERT_FAILS(fw_graph_status(g), FW_INVALID, "twice: size R is 8, but must be in 1..4");

    ASSERT_REFUSED(fw_call(g, callee, FW_TENSORS(x, x)), "twice takes 1 operands, not 2");
    ASSERT_REFUSED(fw_call(g, callee, FW_TENSORS(fw_lt(g, x, x))), "but the operand is bool[4,8]");
    ASSERT_REFUSED(fw_call(g, g, FW_TENSORS(x)), "cannot call itself");
    ASSERT_REFUSED(fw_call(g, NULL, FW_TENSORS(x)), "the graph is NULL");
}
END_TEST

TEST_SUITE(build, tests) {
    tcase_add_test(tests, results_get_types_dims_and_strides);
    tcase_add_test(tests, optional_operands_and_results_are_there_when_asked_for);
    tcase_add_test(tests, a_node_copies_its_attributes);
    tcase_add_test(tests, the_first_error_stays_and_later_calls_do_nothing);
    tcase_add_test(tests, bad_sizes_and_tensors_are_refused);
    tcase_add_test(tests, bad_nodes_are_refused);
    tcase_add_test(tests, no_graph_and_no_handle_give_empty_answers);
    tcase_add_test(tests, a_struct_size_never_ends_inside_a_field);
    tcase_add_test(tests, inputs_and_outputs_are_told_apart);
    tcase_add_test(tests, written_elements_have_places_of_their_own);
    tcase_add_test(tests, one_output_is_written_over_an_input_in_its_layout);
    tcase_add_test(tests, a_region_has_its_parameters_and_captures);
    tcase_add_test(tests, regions_are_built_in_three_steps);
    tcase_add_test(tests, a_finished_region_must_still_fit_its_node);
    tcase_add_test(tests, a_call_reads_sizes_off_its_operands);
}
