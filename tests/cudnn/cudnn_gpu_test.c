/* The cudnn backend's results, on a GPU. */
#include "tests/cudnn/cases.h"
#include "tests/support/cudnn_cases.h"
#include "tests/support/json.h"

#include <math.h>
#include <string.h>

static fw_status verify(fw_device *gpu, const char *text, const char *knobs) {
    const fw_graph *graph = test_graph(text);
    fw_compile_options options = {.backend = "cudnn", .target = fw_device_target(gpu), .knobs = knobs};
    return fw_verify(graph, test_plan(graph, options), gpu, NULL, NULL);
}

START_TEST(a_case_agrees_with_the_reference) {
    if (!test_gpu_for("cudnn")) return;
    ASSERT_AGREES(.graph = cudnn_cases[_i].graph, .backend = "cudnn", .sizes = cudnn_all_sizes(&cudnn_cases[_i]));
}
END_TEST

START_TEST(every_op_agrees_with_the_reference) {
    fw_device *gpu = test_gpu_for("cudnn");
    if (!gpu) return;
    int failures = 0;
    for (int i = 0; i < cudnn_op_count; i++) {
        const char *graph = cudnn_op_graph(cudnn_ops[i], _i);
        failures += cudnn_report(verify(gpu, graph, NULL), graph);
    }
    ck_assert_int_eq(failures, 0);
}
END_TEST

START_TEST(every_configuration_agrees_with_the_reference) {
    fw_device *gpu = test_gpu_for("cudnn");
    if (!gpu) return;
    int failures = 0;
    const char *graph = _i == 0 ? cudnn_op_graph("add(a, b)", true)
                                : cudnn_case_named(_i == 1 ? "narrow_data_gradient" : "narrow_weight_gradient");
    fw_compile_options options = {sizeof options, "cudnn", .device = gpu};
    char *text = NULL;
    ASSERT_OK(fw_explain(test_graph(graph), &options, FW_AS_JSON, &text));
    json_t *report = test_json(text);
    fw_free(text);
    size_t count = count_at(report, "kernels.0.candidates");
    ck_assert_uint_gt(count, 0);
    for (size_t i = 0; i < count; i++) {
        const char *knobs = text_at(report, fw_format(test_arena(), "kernels.0.candidates.%zu", i));
        fw_status status = verify(gpu, graph, knobs);
        if (status && strstr(fw_status_message(status), "does not build")) /* which an unpinned call walks past */
            fw_status_free(status);
        else
            failures += cudnn_report(status, knobs);
    }
    ck_assert_int_eq(failures, 0);
}
END_TEST

/* The product of x and a 1 is x. */
START_TEST(nan_and_infinity_pass_through_clipping) {
    if (!test_gpu_for("cudnn")) return;
    const char *graph = fw_format(test_arena(),
                                  "graph f(x: f16[8,1], one: f16[1,1]) {\n a: f32 = %s\n r = relu(a)\n"
                                  "c = relu(a, upper=6.0)\n high = max(a, one)\n low = min(one, a)\n"
                                  "return r, c, high, low }",
                                  _i ? "matmul(x, one)" : "cast(x)");
    ASSERT_COMPUTES(.graph = graph, .backend = "cudnn",
                    .inputs = TENSORS({"x", VALUES(NAN, INFINITY, -INFINITY, 7)}, {"one", VALUES(1)}),
                    .outputs = TENSORS({"r", VALUES(NAN, INFINITY, 0, 7)}, {"c", VALUES(NAN, 6, 0, 6)},
                                       {"high", VALUES(NAN, INFINITY, 1, 7)}, {"low", VALUES(NAN, 1, -INFINITY, 1)}));
}
END_TEST

START_TEST(a_convolution_keeps_minus_infinity) {
    if (!test_gpu_for("cudnn")) return;
    const test_tensor x = {"x", VALUES(-INFINITY)}, w = {"w", VALUES(1)}, b = {"b", VALUES(2)};
    ASSERT_COMPUTES(.graph = cudnn_case_named(_i ? "biased_first_layer" : "first_layer"), .backend = "cudnn",
                    .inputs = _i ? TENSORS(x, w, b) : TENSORS(x, w), .outputs = TENSORS({"y", VALUES(-INFINITY)}));
}
END_TEST

START_TEST(a_rounding_is_kept) {
    if (!test_gpu_for("cudnn")) return;
    ASSERT_COMPUTES(.graph = "graph f(x: f32[8]) { n: bf16 = cast(x)\n y: f32 = cast(n)\n return y }",
                    .backend = "cudnn", .inputs = TENSORS({"x", VALUES(1 + 0x1p-10)}),
                    .outputs = TENSORS({"y", VALUES(1)}));
}
END_TEST

START_TEST(fp8_saturates) {
    if (!test_gpu_for("cudnn")) return;
    const char *type = _i % 2 ? "f8e5m2" : "f8e4m3";
    double largest = _i % 2 ? 57344 : 448;
    const char *graph = fw_format(test_arena(), "graph f(x: %s[16,1], one: bf16[1,1]) { y: %s = %s\n return y }",
                                  _i / 2 ? "bf16" : "f32", type, _i / 2 ? "matmul(x, one)" : "cast(x)");
    ASSERT_COMPUTES(.graph = graph, .backend = "cudnn",
                    .inputs = TENSORS({"x", VALUES(1e5, -INFINITY, NAN, 17)}, {"one", VALUES(1)}),
                    .outputs = TENSORS({"y", VALUES(largest, -largest, NAN, 16)}));
}
END_TEST

START_TEST(softplus_does_not_overflow) {
    if (!test_gpu_for("cudnn")) return;
    ASSERT_COMPUTES(.graph = "graph f(x: f32[8]) { y = softplus(x)\n return y }", .backend = "cudnn",
                    .inputs = TENSORS({"x", VALUES(100, 1e30)}), .outputs = TENSORS({"y", VALUES(100, 1e30)}));
}
END_TEST

START_TEST(a_small_softplus_keeps_its_bits) {
    if (!test_gpu_for("cudnn")) return;
    ASSERT_AGREES(.graph = "graph f(x: f32[64]) { far = add(x, 9.0)\n y = softplus(far, beta=-1)\n return y }",
                  .backend = "cudnn");
}
END_TEST

START_TEST(the_slope_of_tanh_keeps_its_bits) {
    if (!test_gpu_for("cudnn")) return;
    ASSERT_COMPUTES(.graph = "graph f(x: f32[4]) { y = tanh_backward(1.0, x)\n return y }", .backend = "cudnn",
                    .inputs = TENSORS({"x", VALUES(0, 1, -3, INFINITY)}),
                    .outputs = TENSORS({"y", VALUES(1, 0.41997434, 0.00986604, 0)}), .tolerance = 1e-5);
}
END_TEST

START_TEST(what_cudnn_frontend_ran_gives_its_results) {
    fw_device *gpu = test_gpu_for("cudnn");
    if (!gpu) return;
    cudnn_assert_frontend_case(_i, gpu);
}
END_TEST

TEST_SUITE(cudnn_gpu, tests) {
    tcase_add_loop_test(tests, a_case_agrees_with_the_reference, 0, cudnn_case_count);
    tcase_add_loop_test(tests, what_cudnn_frontend_ran_gives_its_results, 0, TEST_CUDNN_CASE_COUNT);
    tcase_add_loop_test(tests, every_op_agrees_with_the_reference, 0, 2);
    tcase_add_loop_test(tests, every_configuration_agrees_with_the_reference, 0, 3);
    tcase_add_loop_test(tests, nan_and_infinity_pass_through_clipping, 0, 2);
    tcase_add_loop_test(tests, a_convolution_keeps_minus_infinity, 0, 2);
    tcase_add_test(tests, a_rounding_is_kept);
    tcase_add_loop_test(tests, fp8_saturates, 0, 4);
    tcase_add_test(tests, softplus_does_not_overflow);
    tcase_add_test(tests, a_small_softplus_keeps_its_bits);
    tcase_add_test(tests, the_slope_of_tanh_keeps_its_bits);
}
