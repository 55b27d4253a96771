/* Registered backends, the conformance suite, and finding the stage that is wrong. */
#include "base/vec.h"
#include "tests/cudnn/fake_gpu.h"
#include "tests/support/kernel_test.h"

#include <string.h>

/* A backend that negates a packed f32 tensor by way of its workspace, and has whichever fault a test gives it. */

static enum {
    NO_FAULT,
    WRONG_SIGN,
    STRAY_WRITE,
    VAGUE_REFUSAL,
    UNSTABLE_PLAN,
    NO_STEP,
    INNER_TENSOR,
    NO_THREADS
} fault;

static const char kernel_text[] =
    ".version 8.0\n.target sm_80\n.address_size 64\n// %d\n"
    ".visible .entry map(.param .u64 from, .param .u64 to) {\n"
    ".reg .b64 a, b, at; .reg .b32 i; .reg .f32 x;\n"
    "ld.param.u64 a, [from]; ld.param.u64 b, [to]; mov.u32 i, %%ctaid.x; mul.wide.u32 at, i, 4;\n"
    "add.u64 a, a, at; add.u64 b, b, at; ld.global.f32 x, [a]; %s.f32 x, x; st.global.f32 [b], x; %s ret;\n}\n";

static bool is_packed_f32(fw_graph *body, fw_tensor tensor) {
    fw_dims strides = fw_tensor_strides(body, tensor);
    return fw_tensor_type(body, tensor) == FW_F32 && strides.count == 1 && strides.items[0] == 1;
}

static fw_status add_map(fw_job *job, fw_unit *unit, const char *operation, fw_kernel_argument from,
                         fw_kernel_argument to) {
    static int compilations;
    fw_graph *body = fw_unit_body(unit);
    const char *ptx = fw_format(test_arena(), kernel_text, fault == UNSTABLE_PLAN ? compilations++ : 0, operation,
                                fault == STRAY_WRITE ? "st.global.f32 [a], x;" : "");
    return fw_unit_launch(job, unit,
                          &(fw_kernel_launch){sizeof(fw_kernel_launch), ptx, "map",
                                              .blocks = fw_element_count(body, fw_graph_inputs(body).items[0]),
                                              .threads = fault != NO_THREADS,
                                              .arguments = (fw_kernel_argument[]){from, to}, 2});
}

static fw_status lower(fw_job *job, fw_unit *unit) {
    static const fw_knob knob = {"detours", "", 0, 3, 1};
    fw_graph *body = fw_unit_body(unit);
    fw_node node = fw_last_node(body);
    fw_tensor x = fw_node_input(body, node, 0), y = fw_node_result(body, node, 0);
    if (fw_first_node(body).id != node.id || fw_node_op(body, node) != FW_OP_NEG || !is_packed_f32(body, x) ||
        !is_packed_f32(body, y))
        return fault == VAGUE_REFUSAL ? fw_status_new(FW_UNSUPPORTED, "no")
                                      : fw_refuse_node(body, node, "it only negates");
    if (fault == NO_STEP) return FW_OK;
    fw_kernel_argument between = {0};
    FW_TRY(fw_unit_knob(job, unit, &knob, &(int){1}));
    FW_TRY(fw_unit_workspace(job, unit, fw_dim_mul(body, fw_element_count(body, x), 4), &between.workspace));
    FW_TRY(add_map(job, unit, fault == WRONG_SIGN ? "abs" : "neg", (fw_kernel_argument){x}, between));
    return add_map(job, unit, "mov", between, (fw_kernel_argument){fault == INNER_TENSOR ? fw_real(body, 1) : y});
}

static const fw_compile_options negating = {sizeof negating, "negate", "sm_90"};

static void set_up(void) {
    fault = NO_FAULT;
    ASSERT_OK(fw_register_backend(&(fw_backend){sizeof(fw_backend), "negate", "inline,dce", .lower = lower}));
}

static const char twice[] = "size N in 0..99 graph f(x: f32[N]) {\n a = neg(x)\n y = neg(a)\n return y }";

START_TEST(a_registered_backend_makes_a_plan_of_its_own) {
    ASSERT_OK(
        fw_verify(test_graph(twice), test_plan(test_graph(twice), negating), test_device("emulator"), NULL, NULL));
    ck_assert_str_eq(fw_plan_backend(test_plan(test_graph(twice), negating)), "negate");
    ck_assert_str_eq(fw_plan_backend(test_plan(test_graph(twice), (fw_compile_options){.target = "sm_90"})), "ptx");
    ck_assert_int_eq(test_count_matches(test_listing(twice, negating, "ptx"), ".entry"), 2);
    ck_assert_ptr_nonnull(
        strstr(test_listing(twice, (fw_compile_options){.backend = "negate", .knobs = "detours=3"}, "explain"),
               "detours=3  pinned"));
    ASSERT_FAILS(
        fw_compile(test_graph("graph f(x: f32[4]) {\n y = exp(x)\n return y }"), &negating, &(fw_plan *){NULL}),
        FW_UNSUPPORTED, "the negate backend refuses the graph: test.fwg:3:6: y = exp: it only negates");
}
END_TEST

static const char *const complaints[] = {
    [WRONG_SIGN] = "where the reference has",
    [STRAY_WRITE] = "which is an input",
    [VAGUE_REFUSAL] = "the refusal does not say where the node is",
    [UNSTABLE_PLAN] = "compiling it twice gives different plans",
    [NO_STEP] = "the negate backend gave neg_0 no step",
    [INNER_TENSOR] = "a tensor that is no input or output",
    [NO_THREADS] = "a launch has 1 to 1024 threads",
};

START_TEST(the_conformance_suite_finds_each_fault) {
    fault = _i;
    char *report = NULL;
    fw_status status = fw_check_conformance(&negating, test_device("emulator"), FW_AS_TEXT, &report);
    fw_arena_defer(test_arena(), fw_free, report);
    if (fault == NO_FAULT) {
        ASSERT_OK(status);
        return;
    }
    ASSERT_FAILS(status, FW_MISMATCH, "the negate backend fails on ");
    ck_assert_msg(strstr(report, complaints[_i]), "%.2000s", report);
}
END_TEST

START_TEST(the_built_in_backends_conform) {
    static const char *const names[] = {"ptx", "reference", "cudnn"};
    fw_device *gpu = test_gpu();
    if (gpu && !test_gpu_for(names[_i])) return;
    fw_device *device = _i == 1 ? test_device("cpu") : gpu ? gpu : _i ? fake_gpu() : test_device("emulator");
    char *text = NULL;
    fw_compile_options options = {sizeof options, names[_i], gpu ? NULL : "sm_90", gpu ? 0 : FW_NO_ASSEMBLY};
    fw_status status = fw_check_conformance(&options, device, FW_AS_TEXT, &text);
    fw_arena_defer(test_arena(), fw_free, text);
    ck_assert_msg(!status, "%.3500s", text ? text : fw_status_message(status));
    if (_i != 2) ck_assert_ptr_nonnull(strstr(strstr(text, "  all "), " 0       0\n"));
}
END_TEST

/* Finding the cause */

static bool drop_negation(fw_pass_context *context, fw_graph *graph, fw_node node) {
    (void)context;
    fw_tensor wrong = fw_abs(graph, fw_node_input(graph, node, 0));
    fw_set_name(graph, wrong, fw_tensor_name(graph, fw_node_result(graph, node, 0)));
    fw_replace(graph, fw_node_result(graph, node, 0), wrong);
    return true;
}

static fw_status spoil(fw_pass_context *context, fw_graph *graph) {
    return fw_rewrite(context, graph, &(fw_rule){"drop-negation", FW_OP_NEG, drop_negation}, 1);
}

static const char long_way[] =
    "size N in 1..99 graph f(x: f32[N]) {\n a = sin(x)\n idle = neg(x)\n b = neg(a)\n c = exp(b)\n"
    " y = add(c, a)\n z = mul(idle, idle)\n return z, y }";

START_TEST(a_mismatch_is_laid_to_the_first_pass_and_tensor) {
    ASSERT_OK(fw_register_pass(&(fw_pass){"spoil", "", spoil}));
    fw_compile_options options = {sizeof options, "ptx", "sm_90", FW_NO_ASSEMBLY, .passes = "dce,spoil,default"};
    fw_device *device = test_device("emulator");
    ASSERT_FAILS(fw_verify_stages(test_graph(long_way), &options, device, NULL), FW_MISMATCH,
                 "after the pass spoil: y[");
    ASSERT_FAILS(fw_verify_stages(test_graph(long_way), &options, device, NULL), FW_MISMATCH,
                 "the first tensor to differ is b, which abs gives at test.fwg:5:6");
    options.passes = NULL;
    ASSERT_OK(fw_verify_stages(test_graph(long_way), &options, device, NULL));
}
END_TEST

START_TEST(or_else_to_the_first_unit) {
    fault = WRONG_SIGN;
    ASSERT_FAILS(fw_verify_stages(test_graph(twice), &negating, test_device("emulator"), NULL), FW_MISMATCH,
                 "test.fwg:3:6: every pass is right, but not the unit neg_0 (a = neg)");
}
END_TEST

START_TEST(the_cause_is_found_inside_fusions_and_calls) {
    const fw_graph *rewritten = test_graph(
        "size N in 1..99 graph inner(x: f32[N]) { a = sin(x) b = neg(a) c = exp2(b) y = add(c, a) return y }\n"
        "graph f(x: f32[N]) { y = inner(x) z = fusion(x) body(x) { z = mul(x, x) yield z } return z, y }");
    const fw_verify_options options = {sizeof options, .flags = FW_VERIFY_FIND_CAUSE};
    ASSERT_FAILS(fw_verify_rewrite(test_graph(long_way), rewritten, &options, NULL), FW_MISMATCH,
                 "differ is c, which exp2 gives");
    ASSERT_FAILS(fw_verify_rewrite(test_graph("graph f(a: f32[4], b: f32[4]) { y = sub(a, b) return y }"),
                                   test_graph("graph f(b: f32[4], a: f32[4]) { y = sub(a, b) return y }"), &options,
                                   NULL),
                 FW_INVALID, "the graphs list a at different places");
}
END_TEST

TEST_SUITE(backends, tests) {
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, a_registered_backend_makes_a_plan_of_its_own);
    tcase_add_loop_test(tests, the_conformance_suite_finds_each_fault, 0, FW_COUNT(complaints));
    tcase_add_loop_test(tests, the_built_in_backends_conform, 0, 3);
    tcase_add_test(tests, a_mismatch_is_laid_to_the_first_pass_and_tensor);
    tcase_add_test(tests, or_else_to_the_first_unit);
    tcase_add_test(tests, the_cause_is_found_inside_fusions_and_calls);
}
