/* The types that composites give, and the nodes that their rules refuse. */
#include "tests/composites/support.h"

typedef struct {
    const char *inputs, *node, *outcome;
} rule_case;

static const char *graph_text(const rule_case *test) {
    return fw_format(test_arena(), "size N in 1..64\ngraph f(%s) {\n%s\nreturn y\n}", test->inputs, test->node);
}

#define QKV "q: f16[2,4,N,8], k: f16[2,2,5,8], v: f16[2,1,5,3]"

static const rule_case accepted[] = {
    {"x: f8e4m3[N,3]", "y = softmax(x)", "f32[N,3]"},
    {"x: bf16[N,3,4]", "y, m, s = layer_norm(x)", "bf16[N,3,4] f32[N,3,1] f32[N,3,1]"},
    {"x: f64[N,3,4]", "y, s = rms_norm(x, axes=[-1,0])", "f64[N,3,4] f64[1,3,1]"},
    {"x: f16[N,6,4]", "y, m = group_norm(x, groups=3)", "f16[N,6,4] f32[N,3]"},
    {"x: f16[N,6,4]", "y, m = instance_norm(x)", "f16[N,6,4] f32[N,6,1]"},
    {"x: f16[N,6], r: bf16[6], v: f32[1,6]", "y, m, s, a, b = batch_norm(x, running_mean=r, running_var=v)",
     "f16[N,6] f32[1,6] f32[1,6] bf16[6] f32[1,6]"},
    {"x: f16[N,6], s: f32[N,1], g: bf16[6]", "y, a, b = rms_norm_backward(x, x, s, g)", "f16[N,6] bf16[6] bf16[6]"},
    {"x: f16[N,6], s: f32[N,1]", "y, a = rms_norm_backward(x, x, s, 2.0)", "f16[N,6] f32[]"},
    {"x: f16[N,6,2]", "y, q = genstats(x)", "f32[1,6,1] f32[1,6,1]"},
    {"x: i8[3,2*N,9]", "y, i = max_pool(x, window=[2,3], dilation=[1,2])", "i8[3,N,2] i64[3,N,2]"},
    {"x: i8[3,9]", "y = avg_pool(x, window=[3], stride=[1], padding=[1], padding_after=[2])", "f32[3,10]"},
    {"x: u8[3,N]", "y = resample(x, size=[2*N])", "u8[3,2*N]"},
    {"x: u8[3,N]", "y = resample(x, size=[4,4], mode=linear)", "f32[4,4]"},
    {"x: bf16[N,70]", "y, s = block_quantize(x, block=[32])", "f8e4m3[N,70] f32[N,3]"},
    {"x: i4[8,N], s: f16[2,N]", "y = block_dequantize(x, s, block=[4,1])", "f16[8,N]"},
    {"s: i64[1]", "y = random_bernoulli(s, 0, 0.5, shape=[N])", "bool[N]"},
    {"x: i4[3,9,2], i: i32[N,5]", "y = take(x, i, axis=1)", "i4[3,N,5,2]"},
    {"x: i8[3], high: f16[N,1]", "y = clamp(x, 0, high)", "f16[N,3]"},
    {QKV, "y, l = attention(q, k, v)", "f16[2,4,N,3] f32[2,4,N,1]"},
};

START_TEST(gives_these_types) {
    fw_graph *graph = composites_parse(graph_text(&accepted[_i]));
    fw_text types = {.arena = test_arena()};
    fw_tensors results = fw_node_results(graph, fw_last_node(graph));
    FW_EACH (result, results)
        fw_text_printf(&types, "%s%s", types.size ? " " : "",
                       fw_type_text(test_arena(), graph->sizes, fw_type_of(graph, *result)));
    ck_assert_str_eq(fw_text_string(&types), accepted[_i].outcome);
}
END_TEST

static const rule_case refused[] = {
    {"x: i32[3]", "y = softmax(x)", "softmax: x must have a float type, not i32"},
    {"x: f32[3]", "y = log_softmax(x, axis=1)", "no axis 1"},
    {"a: f32[3], b: f32[1]", "y = softmax_backward(a, b)", "y must be [3], not [1]"},

    {"x: f32[]", "y = layer_norm(x)", "rank at least 1"},
    {"x: f32[2,3]", "y = layer_norm(x, axes=[])", "no axis to normalize over"},
    {"x: f32[2,3], g: f32[2]", "y = layer_norm(x, g)", "scale is [2], which does not broadcast to [2,3]"},
    {"x: f32[2,3], e: f32[3]", "y = rms_norm(x, epsilon=e)", "epsilon must be a single value, not [3]"},
    {"x: f32[2,3], s: f32[2]", "y = rms_norm_backward(x, x, s)", "inv_std must be [2,1], not [2]"},
    {"x: f32[2,3], s: f32[2,1]", "y = rms_norm_backward(s, x, s)", "dy must be [2,3], not [2,1]"},
    {"x: f32[2,3], s: f32[2,1]", "y, g = layer_norm_backward(x, x, s, s)", "dims of scale, which is not given"},
    {"x: f32[2,6]", "y = group_norm(x, groups=4)", "6 channels do not divide into 4 groups"},
    {"x: f32[2,N]", "y = group_norm(x, groups=2)", "N channels do not divide into 2 groups"},
    {"x: f32[2,6]", "y = group_norm(x, groups=0)", "groups must be a positive number"},
    {"x: f32[2,6]", "y = instance_norm(x)", "no axis to normalize over"},
    {"x: f32[2,6,4], b: f32[4]", "y = batch_norm(x, bias=b)", "bias must be [6] or [1,6,1], not [4]"},
    {"x: f32[2,6], m: f32[6]", "y = batch_norm(x, running_mean=m)", "must be given together"},
    {"x: f32[2,6]", "y, m, s, n = batch_norm(x)", "need running_mean and running_var"},
    {"x: f32[2,6], m: f32[6]", "y = batch_norm_inference(x, m)", "exactly one of variance and inv_std"},
    {"x: f32[2,6], m: f32[6]", "y = batch_norm_inference(x, m, m, inv_std=m)", "exactly one of variance and inv_std"},
    {"x: f32[2,6], m: f32[6]", "y = batch_norm_inference(x, m, inv_std=m, epsilon=1)", "epsilon goes with variance"},
    {"x: f32[6]", "y, q = genstats(x)", "rank at least 2"},
    {"s: f32[6], q: f32[5]", "y, b = bn_finalize(s, q, 8)", "square_sum must be [6], not [5]"},
    {"s: f32[6]", "y, b = bn_finalize(s, s, s)", "count must be a single value"},
    {"x: f32[2,6], m: f32[6]", "y, b = dbn_weight(x, x, m, x, m)", "inv_std must be [6] or [1,6], not [2,6]"},

    {"x: f32[4]", "y = max_pool(x, window=[])", "window is empty"},
    {"x: f32[4]", "y = max_pool(x, window=[2,2])", "window has 2 entries, but x has rank 1"},
    {"x: f32[4,4]", "y = max_pool(x, window=[2,2], stride=[1])", "stride has 1 entries, but window has 2"},
    {"x: f32[4]", "y = avg_pool(x, window=[2], stride=[0])", "stride must hold numbers from 1"},
    {"x: f32[4]", "y = avg_pool(x, window=[2], padding=[-1])", "padding must hold numbers from 0"},
    {"x: f32[N]", "y = avg_pool(x, window=[N])", "not N"},
    {"x: f32[4]", "y = max_pool(x, window=[3], dilation=[2])", "spans 5 does not fit axis 0, which has 4"},
    {"x: f32[N]", "y = max_pool(x, window=[2])", "spans 2 does not fit axis 0, which has N"},
    {"x: f32[4]", "y = resample(x, size=[0])", "size must be positive"},
    {"x: f32[0]", "y = resample(x, size=[2])", "must not be empty"},
    {"x: f32[4]", "y = resample(x, size=[2], align_corners=true)", "align_corners needs mode=linear"},
    {"x: f32[4000000000]", "y = resample(x, size=[4000000000])", "too long to resample"},

    {"x: f32[8]", "y, s = block_quantize(x, block=[0])", "block must hold numbers from 1"},
    {"x: f32[8]", "y: f16, s = block_quantize(x, block=[4])", "y must be f8e4m3, f8e5m2, f4e2m1, i8 or i4, not f16"},
    {"x: f32[8]", "y, s: i8 = block_quantize(x, block=[4])", "scale must be f32, f16, bf16, f8e4m3 or f8e8m0, not i8"},
    {"x: i8[9], s: f32[2]", "y = block_dequantize(x, s, block=[4])", "scale must be [3], not [2]"},
    {"x: i8[8], s: f32[2]", "y = block_dequantize(x, s, x, block=[4])", "zero_point must be [2], not [8]"},

    {"x: f32[2,6], c: f32[4]", "y = rope(x, c, c)", "4 pairs, from 0 on, do not fit a last axis of 6"},
    {"x: f32[2,6], c: f32[2]", "y = rope(x, c, c, start=-3)", "from -3 on"},
    {"x: f32[2,6], c: f32[2]", "y = rope(x, c, c, start=-7)", "from -7 on"},
    {"x: f32[2,6], c: f32[3,3]", "y = rope(x, c, c)", "cos is [3,3], which does not broadcast to [2,3]"},
    {"x: f32[2,6], c: f32[3], s: f32[2,3]", "y = rope_backward(x, c, s)", "sin must be [3], not [2,3]"},
    {"s: f32[1]", "y = random_uniform(s, 0, shape=[2])", "seed is f32"},
    {"p: f32[3]", "y = random_bernoulli(0, 0, p, shape=[2])", "probability is [3]"},
    {"x: f32[3]", "y = take(x, x)", "indices is f32"},
    {"x: i32[1,1,1,1,1]", "y = take(x, x)", "rank 9"},
    {"x: f32[3]", "y = clamp(x)", "min, max or both"},
    {"x: f32[3], m: f32[2]", "y = clamp(x, max=m)", "do not broadcast"},

    {"q: f16[4,5,8]", "y = attention(q, q, q)", "must have rank 4"},
    {"q: f16[1,1,5,8], k: bf16[1,1,5,8]", "y = attention(q, k, q)", "q and k differ in type (f16 and bf16)"},
    {"q: f16[1,4,5,8], v: f16[1,3,5,8]", "y = attention(q, q, v)", "the heads of v (3) must divide those of q (4)"},
    {"q: f16[1,4,5,8], k: f16[1,0,5,8]", "y = attention(q, k, k)", "the heads of k (0) must divide"},
    {"q: f16[2,1,5,8], k: f16[1,1,5,8]", "y = attention(q, k, k)", "q and k differ in batch size (2 and 1)"},
    {"q: f16[1,1,5,8], k: f16[1,1,5,4]", "y = attention(q, k, k)", "q and k differ in head size (8 and 4)"},
    {"q: f16[1,1,5,8], v: f16[1,1,N,8]", "y = attention(q, q, v)", "k and v differ in length (5 and N)"},
    {QKV, "y = attention(q, k, v, scale=q)", "scale must be a single value"},
    {QKV, "y = attention(q, k, v) mask(b, h, r, c) {\n yield r\n }", "mask must yield bool, not i32"},
    {QKV, "y = attention(q, k, v) score(s, b, h, r, c) {\n yield r\n }", "score must yield a float type, not i32"},
    {QKV, "y = attention(q, k, v) score(s, b, h, r, c) {\n t = neg(s)\n yield s, t\n }", "must yield one tensor"},
    {QKV, "y = attention(q, k, v) score(s, b, h, r, c) {\n t = transpose(s)\n yield t\n }",
     "score yields [2,4,5,N], which does not broadcast to the scores' [2,4,N,5]"},
};

START_TEST(refuses_these_nodes) {
    fw_graph *graph = NULL;
    ASSERT_FAILS(composites_try_parse(graph_text(&refused[_i]), &graph), FW_INVALID, refused[_i].outcome);
}
END_TEST

TEST_SUITE(composite_rules, tests) {
    tcase_add_loop_test(tests, gives_these_types, 0, FW_COUNT(accepted));
    tcase_add_loop_test(tests, refuses_these_nodes, 0, FW_COUNT(refused));
}
