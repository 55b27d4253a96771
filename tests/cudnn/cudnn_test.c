/* Lowering to cuDNN, which needs neither cuDNN nor a GPU. */
#include "runtime/cudnn/script.h"
#include "tests/cudnn/cases.h"
#include "tests/support/golden.h"

#include <string.h>

static const fw_variant *variant_of(const fw_plan *plan) { return &fw_plan_contents(plan)->variants.items[0]; }

static fw_status try_compiling(const char *graph, fw_compile_options options) {
    options.struct_size = sizeof options;
    options.backend = "cudnn";
    options.target = options.target ? options.target : "sm_90";
    fw_plan *plan = NULL;
    fw_status status = fw_compile(test_graph(graph), &options, &plan);
    fw_plan_free(plan);
    return status;
}

START_TEST(graphs_are_cut_into_calls_and_nothing_else) {
    const fw_plan *plan = cudnn_plan(cudnn_cases[_i].graph);
    const fw_variant *variant = variant_of(plan);
    ck_assert_msg(variant->steps.count == cudnn_cases[_i].steps, "%s has %zu steps", fw_plan_name(plan),
                  variant->steps.count);
    ck_assert(fw_plan_contents(plan)->modules.count == 0);
    FW_EACH (step, variant->steps) {
        fw_cudnn_script script;
        if (step->kind == FW_STEP_FILL) continue;
        ck_assert_int_eq(step->kind, FW_STEP_CALL);
        ASSERT_OK(fw_cudnn_read_script(&step->call, &script));
    }
}
END_TEST

START_TEST(the_listing_is_as_expected) {
    static const char *const names[] = {"linear_gelu",   "by_columns", "shared_right", "batch_bias",
                                        "mixed",         "viewed",     "heads",        "transposed",
                                        "channels_last", "repeated",   "masked",       "accumulate"};
    fw_compile_options options = {sizeof options, "cudnn", "sm_90"};
    fw_text listings = {.arena = test_arena()};
    for (size_t i = 0; i < FW_COUNT(names); i++) {
        char *text = NULL;
        ASSERT_OK(fw_emit(test_graph(cudnn_case_named(names[i])), &options, "cudnn", &text));
        fw_text_printf(&listings, "# %s\n%s", names[i], text);
        fw_free(text);
    }
    assert_file_holds("tests/cudnn/listings.txt", fw_text_string(&listings));
}
END_TEST

static const struct {
    const char *inputs, *body, *refusal;
} refusals[] = {
    {"x: f32[8,8]", "y = scan(x)", "test.fwg:3:5: y = scan: cuDNN has no engine for it"},
    {"x: f32[8,8]", "y = exp2(x)", "y = exp2: cuDNN has no such operation"},
    {"x: f32[8,8]", "y = matmul(x, x)", "y = matmul: cuDNN would round f32 operands to TF32"},
    {"x: f16[8,256], w: f16[256,8], s: f32[2,8]", "y = matmul(x, w, b_scale=s)",
     "cuDNN has no scales for blocks of a sum"},
    {"x: f16[8,8], o: i32[3]", "y = grouped_matmul(x, x, o)", "y = grouped_matmul: cuDNN has no groups along K"},
    {"x: f16[2,8], o: i32[3]", "y = segment_broadcast(x, o, rows=9)",
     "y = segment_broadcast: cuDNN has no engine for it"},
    {"x: f16[2,8,9,9]", "y = max_pool(x, window=[2,2], dilation=[2,2])", "cuDNN pools only without dilation"},
    {"x: f32[2,8,9,9]", "y = resample(x, size=[27,27], mode=linear_asymmetric)", "cuDNN only doubles two axes"},
    {"x: f16[1,2,16,32]", "y: f32 = attention(x, x, x)", "16-bit values into an f32 result"},
    {"x: f16[1,2,16,32]", "y = attention(x, x, x, scale=-0.5)", "scale is 0 or negative"},
    {"x: f16[1,2,16,32]", "y = attention(x, x, x, scale=0.0)", "scale is 0 or negative"},
    {"x: f32[2,8,9,9]", "y = resample(x, size=[18,18], mode=linear)", "with mode=linear_asymmetric"},
    {"a: f16[200,8], w: f16[2,8,8] strides[64,1,8], s: i32[2]",
     "f: i8 = pad(s, 200, before=[0], after=[1])\n y = grouped_matmul(a, w, f)", "f = pad"},
    {"q: f16[1,2,8,64], l: f32[1,2,8,1], b: f32[1,2,8,8]",
     "dq, dk, dv, y = attention_backward(q, q, q, q, q, l, bias=b)", "a bias's gradient only in 16 bits"},
    {"q: f16[1,2,8,64], l: f32[1,2,8,1], b: f16[1,2,8,8], s: f32[]",
     "dq, dk, dv, y = attention_backward(q, q, q, q, q, l, bias=b, scale=s)", "`scale` is a literal or by value"},
    {"q: f32[1,2,8,64]", "y = attention(q, q, q)", "y = attention: cuDNN has no attention in f32"},
    {"q: f16[1,2,8,60]", "y = attention(q, q, q)", "a head size that is a multiple of 8"},
    {"q: f16[1,2,8,64], m: bool[8,8]", "y = attention(q, q, q, visible=m)", "cuDNN has nothing like `visible`"},
    {"q: f8e4m3[1,2,8,64]", "y: bf16 = attention(q, q, q)", "from f8e4m3, cuDNN does not give it as bf16"},
    {"q: f16[1,2,1,64], l: f32[1,2,1,1]", "y, dk, dv = attention_backward(q, q, q, q, q, l)", "gradients with one key"},
    {"a: f16[8,8], b: bf16[8,8]", "y = matmul(a, b)", "does not multiply f16 by bf16"},
    {"x: f16[8,8]", "y: i32 = matmul(x, x)", "does not give this product as i32"},
    {"a: i8[8,200000], b: i8[200000,8]", "y: f32 = matmul(a, b)", "could overflow"},
    {"a: f16[8,0], b: f16[0,8]", "y = matmul(a, b)", "a can be empty when y is not"},
    {"a: f16[2,1,5,8,8], b: f16[3,1,8,8]", "y = matmul(a, b)",
     "takes three axes, and these strides and broadcasts need 4"},
    {"a: f32[33,1], b: f32[20]", "y = add(a, b)", "broadcasts only a row, not a as [1,33,1] over [1,33,20]"},
    {"x: f32[4,9,20], c: f32[9,20], d: f32[4,1,20]", "y = select(x, c, d)", "broadcasts only a row"},
    {"x: f32[70000,3,8], c: f32[3,1]", "y = add(x, c)", "over an axis longer than 65535, and one is 70000"},
    {"x: f16[65537]", "y = neg(x)", "over an axis longer than 65535, and one is 65537"},
    {"x: f32[40,24]", "y = tan(x)", "y = tan: cuDNN computes it too inaccurately"},
    {"x: f32[8,8], c: u8[8]", "y = add(x, c)", "to broadcast c, which is u8"},
    {"a: f16[3000000000,8], b: f16[8,8]", "y = matmul(a, b)", "no axis longer than"},
    {"x: f64[8]", "y = neg(x)", "x is f64"},
    {"x: i32[8]", "y = add(x, 1)", "not exact for these integers"},
    {"x: i32[8,8]", "y = transpose(x)", "copies through f32"},
    {"x: i8[8]", "y = add(x, x)", "saturates where i8 should wrap"},
    {"x: f32[8]", "y: i32 = cast(x)", "should truncate"},
    {"d: f16[1,8,9], x: f16[1,8,9]",
     "y = convolution_backward_weight(d, x, window=[2], padding=[0], padding_after=[1])",
     "wrong weight gradient where `padding_after` differs"},
    {"", "y = iota(shape=[20000000])", "counts exactly only up to 2^24"},
};

START_TEST(a_refusal_names_the_node_and_the_reason) {
    const char *graph =
        fw_format(test_arena(), "graph f(%s) {\n%s\nreturn y }", refusals[_i].inputs, refusals[_i].body);
    ASSERT_FAILS(try_compiling(graph, (fw_compile_options){0}), FW_UNSUPPORTED, refusals[_i].refusal);
}
END_TEST

START_TEST(a_named_size_is_held_to_the_grid_by_its_range) {
    ASSERT_FAILS(try_compiling("size N in 0..100000000\n graph f(x: f16[N]) { y = add(x, 1)\n return y }",
                               (fw_compile_options){0}),
                 FW_UNSUPPORTED, "y = add: cuDNN may not launch over an axis longer than 65535, and one is N");
}
END_TEST

START_TEST(fp8_needs_a_card_that_has_it) {
    ASSERT_FAILS(try_compiling(cudnn_case_named("eight_bit_floats"), (fw_compile_options){.target = "sm_80"}),
                 FW_UNSUPPORTED, "does not take on sm_80");
}
END_TEST

START_TEST(some_gradients_of_attention_need_hopper) {
    const char *wide = "graph f(q: f16[1,2,8,256], l: f32[1,2,8,1]) {\n dq, dk, dv = attention_backward(q, q, q, q, q, "
                       "l)\n return dq }";
    ASSERT_OK(try_compiling(wide, (fw_compile_options){0}));
    ASSERT_FAILS(try_compiling(wide, (fw_compile_options){.target = "sm_80"}), FW_UNSUPPORTED, "up to 128");
    ASSERT_FAILS(try_compiling(cudnn_case_named("train_packed"), (fw_compile_options){.target = "sm_80"}),
                 FW_UNSUPPORTED, "no packed `lse` on sm_80");
}
END_TEST

START_TEST(scores_that_can_be_empty_beside_a_result_are_refused) {
    const char *graph = "size L in 0..8\n size T in 0..8\n graph f(q: f16[1,2,T,16], at: i32[3]) {\n"
                        "o = attention(q, q, q, q_offsets=at, kv_offsets=at, longest_q=L)\n return o }";
    ASSERT_FAILS(try_compiling(graph, (fw_compile_options){0}), FW_UNSUPPORTED, "no empty scores");
}
END_TEST

START_TEST(what_may_differ_is_taken_only_by_name) {
    ck_assert_str_eq(fw_plan_note(cudnn_plan("graph f(x: f32[8,8]) { y = reduce_max(x)\n return y }"), 0),
                     "results may differ: cuDNN may leave NaN out of y");
    const char *answers = test_listing("graph f(x: f32[8,8]) { y = reduce_max(x)\n return y }",
                                       (fw_compile_options){.backend = "auto"}, "explain");
    ck_assert_ptr_nonnull(strstr(answers, "cuDNN may leave NaN out of y, so `auto` does not choose it"));
}
END_TEST

START_TEST(doubtful_numerics_are_noted_and_strict_avoids_them) {
    ck_assert_ptr_null(fw_plan_note(cudnn_plan(cudnn_case_named("linear_gelu")), 0));
    ck_assert_str_eq(fw_plan_note(cudnn_plan(cudnn_case_named("residual")), 0),
                     "cuDNN may compute y without rounding p to bf16 first");
    ck_assert_str_eq(fw_plan_note(cudnn_plan(cudnn_op_graph("tanh(a)", false)), 0),
                     "cuDNN may approximate tanh, and no rounding to 16 bits hides that in y");
    ck_assert_str_eq(fw_plan_note(cudnn_plan(cudnn_case_named("nibbles")), 0),
                     "cuDNN may scale each block's sum, without rounding b to f16 first or letting it overflow");

    fw_compile_options strict = {.backend = "cudnn", .target = "sm_90", .flags = FW_STRICT};
    const fw_plan *cut = test_plan(test_graph(cudnn_case_named("residual")), strict);
    ck_assert(variant_of(cut)->steps.count == 2 && !fw_plan_note(cut, 0));
    ASSERT_FAILS(try_compiling(cudnn_case_named("linear_gelu"), strict), FW_UNSUPPORTED, "which strict forbids");
    ASSERT_FAILS(try_compiling(cudnn_case_named("nibbles"), strict), FW_UNSUPPORTED, "b = block_dequantize");
}
END_TEST

START_TEST(a_sine_is_not_trusted_far_from_zero) {
    ck_assert_str_eq(fw_plan_note(cudnn_plan("graph f(x: f16[8]) { y = sin(x)\n return y }"), 0),
                     "results may differ: cuDNN may lose accuracy in y where its operand is far from 0");
    ASSERT_FAILS(try_compiling("graph f(x: i32[8]) { y = cos(x)\n return y }",
                               (fw_compile_options){.backend = "cudnn", .target = "sm_90"}),
                 FW_UNSUPPORTED, "loses all accuracy");
}
END_TEST

static const struct {
    const char *inputs, *call;
    bool spreads;
} convolutions[] = {
    {"a: f16[1,8,9], b: f16[8,8,3]", "convolution(a, b, stride=[2], dilation=[2], padding=[1])", false},
    {"a: f16[1,8,9], b: f16[8,4,3]", "convolution(a, b, groups=2)", true},
    {"a: f16[1,8,9], b: f16[8,8,3]", "convolution_backward_data(a, b, padding=[1])", false},
    {"a: f16[1,8,9], b: f16[8,8,3]", "convolution_backward_data(a, b, stride=[2])", true},
    {"a: f16[1,8,9], b: f16[8,8,3]", "convolution_backward_data(a, b, dilation=[2])", true},
    {"a: f16[1,8,7], b: f16[1,8,9]", "convolution_backward_weight(a, b, window=[3])", true},
};

START_TEST(a_convolution_that_may_spread_nan_says_so) {
    const char *note = fw_plan_note(cudnn_plan(fw_format(test_arena(), "graph f(%s) { y = %s\n return y }",
                                                         convolutions[_i].inputs, convolutions[_i].call)),
                                    0);
    ck_assert_pstr_eq(note, convolutions[_i].spreads
                                ? "results may differ: cuDNN may spread a NaN or an infinity to its neighbours in y"
                                : NULL);
}
END_TEST

static const struct {
    const char *name, *fragment;
    int count;
} listed[] = {
    {"pooled_rows", "kernel cache", 0},
    {"block", "kernel cache", 1},
    {"counted_batch", "DIMENSIONS=[40,8,128]", 0}, /* but as images */
    {"counted_batch", "AXIS=0", 1},
    {"narrow_data_gradient", "exposed to WRONG_DATA_GRADIENT", 1},
    {"narrow_weight_gradient", "exposed to WRONG_WEIGHT_GRADIENT INEXACT_WEIGHT_GRADIENT", 1},
};

START_TEST(faulty_forms_are_not_listed) {
    const char *listing =
        test_listing(cudnn_case_named(listed[_i].name), (fw_compile_options){.backend = "cudnn"}, "cudnn");
    ck_assert_int_eq(test_count_matches(listing, listed[_i].fragment), listed[_i].count);
}
END_TEST

START_TEST(cublaslt_gets_only_the_result_types_that_it_has) {
    static const char *const names[] = {"plain",         "odd",        "tf32",           "integers",
                                        "tf32_narrowed", "other_half", "bytes_to_floats"};
    const char *listing = test_listing(cudnn_case_named(names[_i]), (fw_compile_options){.backend = "cudnn"}, "cudnn");
    ck_assert_int_eq(test_count_matches(listing, "cublaslt_dependency"), _i >= 4);
}
END_TEST

START_TEST(a_rounding_that_a_comparison_sees_goes_through_memory) {
    const fw_plan *plan = cudnn_plan("graph f(x: bf16[64]) { t = div(x, 3)\n y = eq(t, 0.333)\n return y }");
    ck_assert_uint_eq(variant_of(plan)->steps.count, 2);
}
END_TEST

START_TEST(a_long_expansion_counts_in_full) {
    const char *graph = "graph f(x: f32[64]) { a = softplus(x) b = softplus(a) c = softplus(b) d = softplus(c)"
                        " y = softplus(d) return y }";
    ck_assert_uint_eq(variant_of(cudnn_plan(graph))->steps.count, 2);
}
END_TEST

START_TEST(a_long_chain_is_cut) {
    fw_text graph = {.arena = test_arena()};
    fw_text_add(&graph, "graph f(t0: f32[64]) {\n");
    for (int i = 0; i < 100; i++) fw_text_printf(&graph, "t%d = add(t%d, 1)\n", i + 1, i);
    fw_text_add(&graph, "return t100 }");
    ck_assert_uint_eq(variant_of(cudnn_plan(fw_text_string(&graph)))->steps.count, 3);
}
END_TEST

TEST_SUITE(cudnn, tests) {
    tcase_add_loop_test(tests, graphs_are_cut_into_calls_and_nothing_else, 0, cudnn_case_count);
    tcase_add_test(tests, the_listing_is_as_expected);
    tcase_add_loop_test(tests, a_refusal_names_the_node_and_the_reason, 0, FW_COUNT(refusals));
    tcase_add_test(tests, a_named_size_is_held_to_the_grid_by_its_range);
    tcase_add_test(tests, fp8_needs_a_card_that_has_it);
    tcase_add_test(tests, some_gradients_of_attention_need_hopper);
    tcase_add_test(tests, scores_that_can_be_empty_beside_a_result_are_refused);
    tcase_add_test(tests, what_may_differ_is_taken_only_by_name);
    tcase_add_test(tests, doubtful_numerics_are_noted_and_strict_avoids_them);
    tcase_add_test(tests, a_sine_is_not_trusted_far_from_zero);
    tcase_add_loop_test(tests, a_convolution_that_may_spread_nan_says_so, 0, FW_COUNT(convolutions));
    tcase_add_loop_test(tests, faulty_forms_are_not_listed, 0, FW_COUNT(listed));
    tcase_add_loop_test(tests, cublaslt_gets_only_the_result_types_that_it_has, 0, 7);
    tcase_add_test(tests, a_rounding_that_a_comparison_sees_goes_through_memory);
    tcase_add_test(tests, a_long_expansion_counts_in_full);
    tcase_add_test(tests, a_long_chain_is_cut);
}
