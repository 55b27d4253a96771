/* Pointwise ops in CUDA C. */
#include "lower/ptx/custom/nvrtc.h"
#include "lower/ptx/toolkit.h"
#include "runtime/plan.h"
#include "tests/support/folder.h"
#include "tests/support/kernel_test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define CODE(text) "function=\"f\", code=\"" text "\""
#define SOFTSIGN CODE("template <class T> T f(T x) { return x / (1 + fabs(x)); }")

static const fw_compile_options for_sm_90 = {sizeof for_sm_90, "ptx", "sm_90"};

static bool has_nvrtc(void) {
    fw_status status = fw_describe_nvrtc(test_arena(), &(const char *){NULL}, &(const char *){NULL});
    if (status) test_skip("there is no NVRTC");
    fw_status_free(status);
    return !status;
}

static const struct {
    const char *graph;
    double y[4];
} values[] = {
    {"graph g(x: f32[4]) { y = custom(x, " SOFTSIGN ") return y }", {-0.75, 0, 0.5, 0.875}},
    {"graph g(x: f32[4]) { y = custom(x, " CODE(
         "float f(float x) { return x < 0 ? -INFINITY : x > 1 ? NAN : floor(M_PI) + x; }") ") return y }",
     {-INFINITY, 3, 4, NAN}},
    {"graph g(x: bf16[4]) { y: f64 = custom(x, " CODE("double f(double x) { return x + 1e-12; }") ") return y }",
     {-3 + 1e-12, 1e-12, 1 + 1e-12, 7 + 1e-12}},
    {"graph g(x: i32[4]) { y = custom(x, 40, " CODE(
         "long long f(long long x, long long n) { return x << n >> 39; }") ") return y }",
     {-6, 0, 2, 14}},
    {"graph g(x: f32[4]) { y = custom(x, 1, 2, 3, 4, x, " CODE(
         "float f(float a, float b, float c, float d, float e, float g) { return a * b + c * d - e * g; }") ") return "
                                                                                                            "y }",
     {15, 6, 3, -15}},
    {"graph g(x: i8[4]) { y: f32 = custom(x, " CODE(
         "const int t[] = {5, 6, 7, 8}; int f(int x) { return x < 0 ? -1 : t[x % 4]; }") ") return y }",
     {-1, 5, 6, 8}},
    {"graph g(x: i32[4]) { y = custom(x, " CODE("int f(int x) { return __sad(x, 2, 100) + __dp2a_lo(x, 0x0302, 0) + "
                                                "__dp2a_hi(x, 0x10000, 0); }") ") return y }",
     {105 - 9 - 3, 102, 101 + 2 + 1, 105 + 14 + 7}},
};

START_TEST(it_computes_what_its_code_says) {
    if (!has_nvrtc()) return;
    const double *y = values[_i / 2].y;
    ASSERT_COMPUTES(.graph = values[_i / 2].graph, .backend = _i % 2 ? "reference" : "ptx",
                    .inputs = TENSORS({"x", VALUES(-3, 0, 1, 7)}),
                    .outputs = TENSORS({"y", VALUES(y[0], y[1], y[2], y[3])}));
}
END_TEST

static const struct {
    const char *graph, *sizes;
} fused[] = {
    {"size M in 1..999 graph g(x: f16[M,40], b: f32[40]) { s = add(x, b) c = custom(s, b, " CODE(
         "float f(float a, float b) { return a > b ? sinf(a * 1e6f) : b; }") ") y: f16 = neg(c) return y }",
     "M=1;M=77"},
    {"graph g(a: bf16[130,64], b: bf16[64,72]) { p: f32 = matmul(a, b) y: bf16 = custom(p, " SOFTSIGN ") return y }"},
    {"graph g(x: f32[9,300]) { c = custom(x, " SOFTSIGN ") y = softmax(c) return y }"},
    {"graph g(q: f16[1,2,70,32], k: f16[1,2,70,32], v: f16[1,2,70,32]) { y = attention(q, k, v)"
     " score(s, batch, head, row, col) { c = custom(s, " SOFTSIGN ") yield c } return y }"},
    /* Two ops with tables and helpers of the same names, beside libdevice's own. */
    {"graph g(x: f64[99]) { a = custom(x, " CODE(
        "const double t[] = {1, 2}; double f(double x) { return pow(t[x > 0], "
        "x) + sin(x); }") ") b = custom(a, " CODE("const double t[] = {3, 4}; double f(double x) { return pow(t[x > "
                                                  "1], x); }") ") y = sin(b) return y }"},
    {"graph g(x: f32[4]) { c = constant(shape=[4], values=[2.0]) k = custom(c, " SOFTSIGN ") y = mul(x, k) return y }"},
};

START_TEST(it_fuses_like_any_pointwise_op) {
    if (!has_nvrtc()) return;
    ASSERT_AGREES(.graph = fused[_i].graph, .sizes = fused[_i].sizes, .launches = 1);
    ASSERT_AGREES(.graph = fused[_i].graph, .sizes = fused[_i].sizes, .target = "sm_80");
}
END_TEST

START_TEST(in_an_epilogue_it_leaves_wgmma_in_full_flow) {
    const char *ptxas = fw_find_ptxas(test_arena());
    if (!has_nvrtc() || !ptxas) return;
    fw_graph *graph = NULL;
    ASSERT_OK(fw_graph_read("docs/examples/linear_mish.fwg", &graph));
    const fw_plan_data *plan = fw_plan_contents(
        test_plan(graph, (fw_compile_options){.backend = "ptx", "sm_90", FW_NO_ASSEMBLY, test_sizes("M=4096")}));
    fw_graph_free(graph);
    fw_assembly assembly;
    ck_assert_uint_eq(plan->modules.count, 1);
    ASSERT_OK(fw_assemble(test_arena(), ptxas, plan->variants.items[0].target, plan->modules.items[0].ptx, &assembly));
    ck_assert_ptr_nonnull(strstr(plan->modules.items[0].ptx, "wgmma.mma_async"));
    ck_assert_msg(!assembly.warning && !assembly.spilled_bytes, "%d bytes spill; %s", assembly.spilled_bytes,
                  assembly.warning);
}
END_TEST

static fw_status differentiate(const char *gradients, const char **text) {
    fw_graph *graph =
        test_graph(fw_format(test_arena(),
                             "graph g(a: f32[2,2], b: f32[2], c: f32[2]) {\n y = custom(a, b, c, %s " CODE(
                                 "float f(float a, float b, float c) { return a * a * b + floorf(c); }"
                                 "float da(float dy, float a, float b, float) { return 2 * dy * a * b; }"
                                 "float db(float dy, float a, float, float) { return dy * a * a; }") ") return y }",
                             gradients));
    FW_TRY(fw_run_passes(graph, &(fw_compile_options){sizeof(fw_compile_options), "reference", .passes = "gradient"}));
    char *printed = NULL;
    FW_TRY(fw_graph_print(graph, &printed));
    fw_arena_defer(test_arena(), fw_free, printed);
    *text = printed;
    return FW_OK;
}

START_TEST(its_gradients_are_the_functions_that_it_names) {
    const char *graph = NULL;
    ASSERT_FAILS(differentiate("", &graph), FW_INVALID, "the gradient of y = custom: name the functions");
    ASSERT_OK(differentiate("gradients=\"da, db, _\",", &graph));
    if (!has_nvrtc()) return;
    ASSERT_COMPUTES(.graph = graph,
                    .inputs = TENSORS({"a", VALUES(1, 2, 3, 4)}, {"b", VALUES(10, 20)}, {"c", VALUES(1)},
                                      {"d_y", VALUES(0.5)}),
                    .outputs = TENSORS({"d_a", VALUES(10, 40, 30, 80)}, {"d_b", VALUES(5, 10)}, {"d_c", VALUES(0)}));
}
END_TEST

static const fw_graph *graph_with_file(const char *code) {
    test_write("ops.cu", code);
    fw_graph *graph = NULL;
    ASSERT_OK(fw_graph_read(test_write("g.fwg", "fusewright 1\ngraph g(x: f32[4]) {\n"
                                                "  y = custom(x, file=\"ops.cu\", function=\"f\")\n  return y\n}"),
                            &graph));
    char *text = NULL;
    ASSERT_OK(fw_graph_print(graph, &text));
    fw_graph_free(graph);
    fw_arena_defer(test_arena(), fw_free, text);
    ck_assert_ptr_null(strstr(text, "file="));
    return test_graph(text);
}

static const char *const faults[][2] = {
    {"// first\nfloat f(float x) {\n  return x + z;\n}\n", "ops.cu(3): error: identifier \"z\" is undefined"},
    {"\xEF\xBB\xBF// first\r\nfloat f(float x) { return x +; }\r\n", "ops.cu(2): error"},
    {"float other(float x) { return x; }", "identifier \"f\" is undefined"},
    {"float f(float x, float y) { return x; }", "the call of f with 1 float operand (1): error: too few"},
    {"float f(float x) { printf(\"%f\", x); return x; }", "that it does not define"},
    {"float f(float x) { return threadIdx.x; }", "asks where or when it runs (%tid.x)"},
    {"float f(float x) { return __shfl_xor_sync(~0u, x, 1); }", "works together with other threads"},
    {"__device__ float last; float f(float x) { return last = x; }", "has an effect beside its result"},
    {"extern \"C\" __global__ void k() {} float f(float x) { return x; }", "defines a __global__ function"},
};

START_TEST(an_error_points_at_the_node_and_at_the_line_of_its_code) {
    if (!has_nvrtc()) return;
    const fw_graph *graph = graph_with_file(faults[_i][0]);
    ASSERT_FAILS(fw_compile(graph, &for_sm_90, &(fw_plan *){NULL}), FW_INVALID, faults[_i][1]);
    ASSERT_FAILS(fw_verify_rewrite(graph, graph, NULL, NULL), FW_INVALID, faults[_i][1]);
    ASSERT_FAILS(fw_verify_rewrite(graph, graph, NULL, NULL), FW_INVALID, "test.fwg:");
}
END_TEST

START_TEST(assembly_that_ptxas_refuses_is_laid_to_its_op) {
    if (!has_nvrtc() || !fw_find_ptxas(test_arena())) return;
    const fw_graph *graph = graph_with_file("float f(float x) { asm(\"bogus.f32 %0, %0;\" : \"+f\"(x)); return x; }");
    const fw_compile_options options = {sizeof options, "ptx", "sm_90"};
    ASSERT_FAILS(fw_compile(graph, &options, &(fw_plan *){NULL}), FW_INVALID, "y = custom: its inline assembly");
}
END_TEST

START_TEST(the_reference_reports_a_stray_read) {
    if (!has_nvrtc()) return;
    const fw_graph *graph =
        graph_with_file("const float t[2] = {1, 2}; float f(float x) { return t[100000 + (x > 0)]; }");
    ASSERT_FAILS(fw_verify_rewrite(graph, graph, NULL, NULL), FW_DEVICE_ERROR, "y = custom: ");
}
END_TEST

static const char *const mistakes[][2] = {
    {"custom(x, function=\"f\")", "code"},
    {"custom(x, function=\"f(1); g\", code=\"\")", "`function` must be the name of a function"},
    {"custom(x, x, x, x, x, x, x, function=\"f\", code=\"\")", "it takes 1 to 6 operands, not 7"},
    {"custom(x, x, function=\"f\", code=\"\", gradients=\"da\")", "for each of its 2 operands"},
    {"custom(x, function=\"f\", code=\"\", gradients=\"da, db\")", "for each of its 1 operands"},
    {"custom(x, function=\"f\", code=\"\", file=\"a.cu\")", "give 'code' or 'file', once"},
    {"custom(x, function=\"f\", file=\"/dev/zero\")", "it is not a regular file"},
};

START_TEST(a_badly_written_node_is_refused) {
    const char *text = fw_format(test_arena(), "fusewright 1 graph g(x: f32[4]) { y = %s return y }", mistakes[_i][0]);
    ASSERT_FAILS(fw_graph_parse(text, strlen(text), "g.fwg", &(fw_graph *){NULL}), FW_INVALID, mistakes[_i][1]);
}
END_TEST

START_TEST(without_nvrtc_the_error_says_what_is_missing) {
    const fw_graph *graph =
        test_graph("graph g(x: f32[4]) { y = custom(x, " CODE("float f(float x) { return 77 * x; }") ") return y }");
    setenv("FUSEWRIGHT_NVRTC", "/nonexistent", true);
    fw_status status = fw_compile(graph, &for_sm_90, &(fw_plan *){NULL});
    unsetenv("FUSEWRIGHT_NVRTC");
    ASSERT_FAILS(status, FW_UNAVAILABLE, "y = custom: libnvrtc.so.13 was not found; set CUDA_HOME");
    ASSERT_FAILS(
        fw_compile(graph, &(fw_compile_options){sizeof(fw_compile_options), "cudnn", "sm_90"}, &(fw_plan *){NULL}),
        FW_UNSUPPORTED, "y = custom: cuDNN has no such operation");
}
END_TEST

TEST_SUITE(custom, tests) {
    tcase_add_loop_test(tests, it_computes_what_its_code_says, 0, 2 * FW_COUNT(values));
    tcase_add_loop_test(tests, it_fuses_like_any_pointwise_op, 0, FW_COUNT(fused));
    tcase_add_test(tests, in_an_epilogue_it_leaves_wgmma_in_full_flow);
    tcase_add_loop_test(tests, an_error_points_at_the_node_and_at_the_line_of_its_code, 0, FW_COUNT(faults));
    tcase_add_test(tests, its_gradients_are_the_functions_that_it_names);
    tcase_add_test(tests, assembly_that_ptxas_refuses_is_laid_to_its_op);
    tcase_add_test(tests, the_reference_reports_a_stray_read);
    tcase_add_loop_test(tests, a_badly_written_node_is_refused, 0, FW_COUNT(mistakes));
    tcase_add_test(tests, without_nvrtc_the_error_says_what_is_missing);
}
