/* The composites at ranks that leave their decompositions no axis to spare. */
#include "tests/composites/support.h"
#include "tests/support/kernel_test.h"

#include <fusewright/verify.h>

#define X "x: f32[2,4,1,N,2,1,3,6]"
#define DY "dy: f32[2,4,1,N,2,1,3,6], "

/* The inputs, then one node, then its results. */
static const char *const cases[][3] = {
    {X, "y = softmax(x, axis=3)", "y"},
    {X ", g: f32[3,6]", "y, m, s = layer_norm(x, g, axes=[1,7])", "y, m, s"},
    {X ", g: f32[4]", "y, m, s = instance_norm(x, g)", "y, m, s"},
    {X ", g: f32[4]", "y, m, s = batch_norm(x, g)", "y, m, s"},
    {X, "s, q = genstats(x)", "s, q"},
    {X ", g: f32[4], b: f32[1,4,1,1,1,1,1,1]", "y, m, s = group_norm(x, g, b, groups=2)", "y, m, s"},
    {DY X ", m: f32[2,2], s: f32[2,2], g: f32[4]", "dx, dg, db = group_norm_backward(dy, x, m, s, g, groups=2)",
     "dx, dg, db"},
    {DY X ", m: f32[2,4], s: f32[2,4], g: f32[1,4,1,1,1,1,1,1]",
     "dx, dg, db = group_norm_backward(dy, x, m, s, g, groups=4)", "dx, dg, db"},

    {X ", c: f32[3], s: f32[3]", "y = rope(x, c, s)", "y"},
    {X ", c: f32[4,1,N,1,1,1,3], s: f32[4,1,N,1,1,1,3]", "y = rope(x, c, s, pairs=adjacent)", "y"},
    {X ", c: f32[1,1,1,2,1,3,3], s: f32[1,1,1,2,1,3,3]", "y = rope_backward(x, c, s)", "y"},
    {X ", c: f32[2,1,1,N,1,1,3,2], s: f32[2,1,1,N,1,1,3,2]", "y = rope_backward(x, c, s, start=1)", "y"},

    {X, "y, i = max_pool(x, window=[2])", "y, i"},
    {"x: f16[2,2,N,4,5,6]", "y, i = max_pool(x, window=[2,3,2], stride=[1,2,3], padding=[1,0,2], dilation=[2,1,1])",
     "y, i"},
    {X, "y, i = max_pool(x, window=[2,2,1,2,1,1,2,3], padding=[0,0,0,1,0,0,1,0])", "y, i"},
    {"x: i8[2,1,2,1,N,4,5]", "y = max_pool(x, window=[2,2], padding=[2,1])", "y"},
    {X, "y = avg_pool(x, window=[2,3], stride=[1,2])", "y"},
    {X, "y = avg_pool(x, window=[2,2,1,2,3], padding=[1,1,0,1,2], include_padding=false)", "y"},
    {X, "y = resample(x, size=[3,2,2,5,1,2,2,4], mode=nearest_exact)", "y"},
    {X, "y = resample(x, size=[5,4], mode=linear)", "y"},

    {X, "y: f8e4m3, s: f8e8m0 = block_quantize(x, block=[3])", "y, s"},
    {X, "y: i8, s = block_quantize(x, block=[2,3,1,2,2,1,2,4])", "y, s"},
    {"x: bf16[2,1,2,1,N,4,6]", "y: i8, s: f16 = block_quantize(x, block=[2,3])", "y, s"},
    {"x: i8[2,4,1,N,2,1,3,6], s: f32[2,4,1,N,2,1,1,2], z: i8[2,4,1,N,2,1,1,2]",
     "y = block_dequantize(x, s, z, block=[3,4])", "y"},

    {X ", i: i32[5]", "y = take(x, i, axis=3)", "y"},
    {X ", i: i32[]", "y = take(x, i, axis=7)", "y"},
    {"x: f32[N], i: i32[2,1,2,1,2,1,2,3]", "y = take(x, i)", "y"},
    {X ", o: i32[3]", "y = segment_broadcast(x, o, rows=5)", "y"},
    {X, "y = clamp(x, -0.5, 0.5)", "y"},
    {"seed: i64[]", "y = random_normal(seed, 0, shape=[2,4,1,N,2,1,3,6])", "y"},
};

static const char *graph_text(const char *const *parts) {
    return fw_format(test_arena(), "size N in 1..9\ngraph f(%s) {\n%s\nreturn %s\n}", parts[0], parts[1], parts[2]);
}

START_TEST(decomposes) {
    fw_graph *graph = composites_parse(graph_text(cases[_i]));
    fw_graph *decomposed = composites_decomposed(graph);
    for (int64_t n = 1; n <= 4; n++) {
        fw_verify_options options = {
            sizeof options, {&(fw_size_value){"N", n}, 1}, .flags = n % 2 ? 0 : FW_VERIFY_SPECIAL_VALUES};
        ASSERT_OK(fw_verify_rewrite(graph, decomposed, &options, NULL));
    }
}
END_TEST

START_TEST(runs) { ASSERT_AGREES(.graph = graph_text(cases[_i]), .sizes = "N=1;N=3"); }
END_TEST

TEST_SUITE(high_ranks, tests) {
    tcase_add_loop_test(tests, decomposes, 0, FW_COUNT(cases));
    tcase_add_loop_test(tests, runs, 0, FW_COUNT(cases));
}
