/* What fusion, layout and workspace planning make of whole graphs, as the plan shows it. */
#include "base/text.h"
#include "ir/graph.h"
#include "runtime/plan.h"
#include "tests/support/kernel_test.h"
#include "tests/support/timing.h"

static const fw_compile_options for_sm_90 = {sizeof for_sm_90, "ptx", "sm_90", FW_NO_ASSEMBLY};

static const fw_variant *variant_of(const char *graph, const char *passes) {
    fw_compile_options options = for_sm_90;
    options.passes = passes;
    return fw_plan_contents(test_plan(test_graph(graph), options))->variants.items;
}

static const char *const norms[] = {
    "s: f32 = mul(x, x) m = reduce_mean(s, axes=[1]) e = add(m, 1e-5) r = rsqrt(e) y: f16 = mul(x, r)",
    ("m: f32 = reduce_mean(x, axes=[1]) d = sub(x, m) s = mul(d, d) v = reduce_mean(s, axes=[1]) e = add(v, 1e-5)"
     " r = sqrt(e) y: f16 = div(d, r)"),
    "m = reduce_max(x, axes=[1]) d: f32 = sub(x, m) e = exp(d) s = reduce_sum(e, axes=[1]) y: f16 = div(e, s)",
    "g = reshape(x, shape=[M,8,128]) a = reduce_amax(g, axes=[2]) q = div(g, a) y = reshape(q, shape=[M,1024])",
};

/* With input and output of one size, a kernel that loads no more than it stores loads each element once. */
START_TEST(a_norm_in_primitives_is_one_kernel_that_loads_its_input_once) {
    const char *graph =
        fw_format(test_arena(), "size M in 1..65536 graph f(x: f16[M,1024]) { %s return y }", norms[_i]);
    ASSERT_AGREES(.graph = graph, .sizes = "M=5", .launches = 1);
    const char *ptx = test_listing(graph, for_sm_90, "ptx");
    ck_assert_int_gt(test_count_matches(ptx, "ld.global"), 0);
    ck_assert_int_eq(test_count_matches(ptx, "ld.global"), test_count_matches(ptx, "st.global"));
}
END_TEST

static const struct {
    int launches;
    const char *graph;
} counted[] = {
    {1, "graph f(x: f32[64,256]) { a = exp(x) b: f16 = neg(x) c = argmax(x, axes=[1]) return a, b, c }"},
    {1, "graph f(x: f16[9,512], r: f16[9,512]) { s = add(x, r) y, inv = rms_norm(s) return s, y, inv }"},
    {1, "graph f(x: f16[9,512]) { n: f32 = rms_norm(x) q: f8e4m3, s: f32 = block_quantize(n, block=[128])"
        " return q, s }"},
    {1, "graph f(x: f32[9,300], t: i32[9,1]) { l = log_softmax(x) g = gather(l, t, axis=1) y = neg(g) return y }"},
    {1, "graph f(x: f16[9,4,64], c: f32[9,1,32], s: f32[9,1,32]) { n = rms_norm(x) y = rope(n, c, s) return y }"},
    {1, "graph f(x: f32[9,40]) { e = exp(x) y = scan(e) return y }"},
    {2, "graph f(x: f32[64], z: f32[32]) { a = exp(x) b = exp(z) return a, b }"},
    {2, "graph f(x: f16[32,64], u: f16[64,64]) { p = matmul(x, u) h = relu(p) q = matmul(h, u) y = add(q, x)"
        " return y }"},
    {2, "graph f(x: f32[64]) { e = fusion(x) body(x) { e = exp(x) yield e } y = neg(e) return y }"},
};

START_TEST(graphs_take_as_few_kernels_as_they_need) {
    ASSERT_AGREES(.graph = counted[_i].graph, .launches = counted[_i].launches);
}
END_TEST

static const char *const impossible[][2] = {
    {"p = matmul(x, x) y = matmul(p, x)", "needed at other places"},
    {"s = reduce_sum(x, axes=[1]) y = scan(s, axis=0)", "cannot also reduce"},
    {"s = softmax(x) y = scan(s)", "needs the pass decompose"},
    {"s = scan(x) y = exp(s)", "writes only its own results"},
    {"m = reduce_sum(x, axes=[1]) t = transpose(m) y = add(m, t)", "y = fusion"},
};

START_TEST(a_written_fusion_that_cannot_be_one_kernel_is_refused) {
    const char *graph = fw_format(
        test_arena(), "graph f(x: f16[16,16]) { y = fusion(x) body(x) { %s yield y } return y }", impossible[_i][0]);
    ASSERT_AGREES(.graph = graph, .passes = "unfuse,default");
    fw_plan *plan = NULL;
    ASSERT_FAILS(fw_compile(test_graph(graph), &for_sm_90, &plan), FW_UNSUPPORTED,
                 "y = fusion cannot run as one unit: ");
    fw_compile_options without_split = for_sm_90;
    without_split.passes = "fuse";
    ASSERT_FAILS(fw_compile(test_graph(graph), &without_split, &plan), FW_UNSUPPORTED, impossible[_i][1]);
}
END_TEST

START_TEST(a_running_statistic_is_updated_in_place_by_its_reduction) {
    const char *graph = "graph f(x: f32[700,24], r: f32[1,24]) { m = reduce_mean(x, axes=[0]) s = mul(r, 0.9)"
                        " y: f32 over r = add(s, m) return y }";
    ASSERT_AGREES(.graph = graph, .knobs = "row_threads=4,splits=1", .launches = 1);
    ASSERT_AGREES(.graph = graph, .knobs = "row_threads=4,splits=3", .launches = 2);
}
END_TEST

START_TEST(a_statistic_that_every_row_reads_is_overwritten_later) {
    ASSERT_AGREES(.graph = "graph f(x: f32[700,24], r: f32[24]) { z = add(x, r) y: f32 over r = neg(r) return y, z }",
                  .launches = 2);
}
END_TEST

START_TEST(an_awkward_input_is_converted_once_for_all_its_readers) {
    const char *graph = "graph f(a: i8[4096,2048], b: i8[4096,2048], w: i8[2048,2048]) {"
                        " y = matmul(a, w) z = matmul(b, w) return y, z }";
    const char *report = test_listing(graph, for_sm_90, "explain");
    ck_assert_int_eq(test_count_matches(report, "reads a copy of w"), 1);
    ck_assert_int_eq(test_count_matches(report, "B by TMA"), 2);
    ck_assert_uint_eq(variant_of(graph, NULL)->steps.count, 3);
}
END_TEST

/* Rows of 840 halves start within L2's sectors, and those of 848 do not. */
START_TEST(a_small_operand_that_splits_sectors_is_copied_into_whole_lines) {
    int depth = _i ? 848 : 840;
    const char *graph = fw_format(
        test_arena(), "graph f(w: f16[%d,45000] strides[1,%d], x: f16[3500,%d]) { y = matmul(x, w) return y }", depth,
        depth, depth);
    const char *report = test_listing(graph, for_sm_90, "explain");
    ck_assert_int_eq(test_count_matches(report, "reads a copy of x"), !_i);
    ck_assert_int_eq(test_count_matches(report, "reads a copy of w"), 0);
}
END_TEST

static const char *const not_worth_a_copy[] = {
    "size M in 1..65536 graph f(w: f16[840,45000] strides[1,840], x: f16[M,840]) { y = matmul(x, w) return y }",
    "graph f(w: f16[1032,1024] strides[1,1032], x: f16[16384,1032]) { y = matmul(x, w) return y }",
    "graph f(w: f16[200,45000] strides[1,200], x: f16[3496,200]) { y = matmul(x, w) return y }",
    "graph f(w: f16[64,840,3000] strides[0,1,840], x: f16[64,8192,840]) { y = matmul(x, w) return y }",
    "graph f(w: f16[16392,16392] strides[1,16392], x: f16[16384,16392]) { y = matmul(x, w) return y }",
};

START_TEST(a_slight_or_doubtful_gain_buys_no_copy) {
    ck_assert_int_eq(test_count_matches(test_listing(not_worth_a_copy[_i], for_sm_90, "explain"), "reads a copy"), 0);
}
END_TEST

/* Workspace. Without fusion every tensor reaches memory. */

START_TEST(a_chain_takes_turns_in_two_slots) {
    const char *graph =
        "size N in 1..999 graph f(x: f32[N]) {"
        " a = exp(x) b: f16 = neg(a) c: f64 = mul(b, b) d: f32 = sqrt(c) e = abs(d) y = neg(e) return y }";
    ck_assert_uint_eq(variant_of(graph, "dce")->slots.count, 2);
    ASSERT_AGREES(.graph = graph, .passes = "dce", .sizes = "N=1;N=999");
}
END_TEST

START_TEST(a_slot_lives_until_its_last_reader) {
    const char *graph =
        "graph f(x: f32[99]) { a = tanh(x) b = mul(a, a) c = neg(b) d = exp(c) y = add(a, d) return y }";
    ck_assert_uint_eq(variant_of(graph, "dce")->slots.count, 3);
    ASSERT_AGREES(.graph = graph, .passes = "dce");
}
END_TEST

/* Scaling */

static fw_tensor next_in_chain(fw_graph *graph, const fw_tensor *made, int count) {
    return count % 2 ? fw_tanh(graph, made[count - 1]) : fw_exp(graph, made[count - 1]);
}

static fw_tensor next_reusing_two(fw_graph *graph, const fw_tensor *made, int count) {
    return (count % 2 ? fw_add : fw_mul)(graph, made[count - 1], made[count - 2]);
}

static fw_tensor next_reusing_the_first(fw_graph *graph, const fw_tensor *made, int count) {
    return (count % 2 ? fw_add : fw_mul)(graph, made[count - 1], made[1]);
}

static fw_tensor next_in_fan(fw_graph *graph, const fw_tensor *made, int count) {
    return fw_mul(graph, made[1], fw_real(graph, count));
}

static fw_tensor next_in_gathering_fan(fw_graph *graph, const fw_tensor *made, int count) {
    return count % 2 ? fw_add(graph, made[count - 1], made[count - 2]) : next_in_fan(graph, made, count);
}

static fw_tensor (*const growers[])(fw_graph *, const fw_tensor *, int) = {
    next_in_chain, next_reusing_two, next_reusing_the_first, next_in_fan, next_in_gathering_fan};

/* Of the processor, for all the passes. */
static double seconds_for(int kind, int nodes) {
    fw_graph *graph = fw_graph_create(test_arena(), fw_sizes_new(test_arena()), "large");
    fw_tensor *made = FW_NEW(test_arena(), fw_tensor, nodes);
    made[0] = fw_input(graph, "x", FW_F32, FW_DIMS(64, 256));
    made[1] = fw_neg(graph, made[0]);
    for (int i = 2; i < nodes; i++) made[i] = growers[kind](graph, made, i);
    for (int i = 2; i < nodes; i++)
        if (!fw_tensor_users(graph, made[i]).count) fw_output(graph, made[i], fw_format(test_arena(), "y%d", i));
    double start = test_seconds();
    ASSERT_OK(fw_run_passes(graph, &for_sm_90));
    return test_seconds() - start;
}

START_TEST(ten_times_the_nodes_take_at_most_fifteen_times_as_long) {
    test_assert_growth((test_growth){seconds_for, _i, .size = 500, .factor = 10}, 15);
}
END_TEST

TEST_SUITE(fusion, tests) {
    tcase_add_loop_test(tests, a_norm_in_primitives_is_one_kernel_that_loads_its_input_once, 0, FW_COUNT(norms));
    tcase_add_loop_test(tests, graphs_take_as_few_kernels_as_they_need, 0, FW_COUNT(counted));
    tcase_add_loop_test(tests, a_written_fusion_that_cannot_be_one_kernel_is_refused, 0, FW_COUNT(impossible));
    tcase_add_test(tests, a_running_statistic_is_updated_in_place_by_its_reduction);
    tcase_add_test(tests, a_statistic_that_every_row_reads_is_overwritten_later);
    tcase_add_test(tests, an_awkward_input_is_converted_once_for_all_its_readers);
    tcase_add_loop_test(tests, a_small_operand_that_splits_sectors_is_copied_into_whole_lines, 0, 2);
    tcase_add_loop_test(tests, a_slight_or_doubtful_gain_buys_no_copy, 0, FW_COUNT(not_worth_a_copy));
    tcase_add_test(tests, a_chain_takes_turns_in_two_slots);
    tcase_add_test(tests, a_slot_lives_until_its_last_reader);
    tcase_add_loop_test(tests, ten_times_the_nodes_take_at_most_fifteen_times_as_long, 0, FW_COUNT(growers));
}
