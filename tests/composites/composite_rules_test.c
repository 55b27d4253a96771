/* The types that composites give, and the nodes that their rules refuse. */
#include "tests/composites/support.h"

typedef struct {
    const char *inputs, *node, *outcome;
} rule_case;

static const char *graph_text(const rule_case *test) {
    return fw_format(test_arena(), "size N in 1..64\ngraph f(%s) {\n%s\nreturn y\n}", test->inputs, test->node);
}

#define QKV "q: f16[2,4,N,8], k: f16[2,2,5,8], v: f16[2,1,5,3]"
#define BACKWARD QKV ", d: f16[2,4,N,3], l: f32[2,4,N,1]"
#define PACKED "q: f16[1,4,N,8], k: f16[1,2,5,8], v: f16[1,1,5,3], o: i32[4]"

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
    {"q: f8e4m3[2,1,N,8]", "y, l = attention(q, q, q)", "f32[2,1,N,8] f32[2,1,N,1]"},
    {PACKED, "y, l = attention(q, k, v, q_offsets=o, kv_offsets=o, longest_q=2)", "f16[1,4,N,3] f32[1,4,N,1]"},
    {"q: f64[2,4,N,8], k: f64[9,2,16,8], v: f64[7,2,16,3], t: i32[2,N], m: bool[16*N]",
     "y, l = attention(q, k, v, visible=m, pages=t)", "f64[2,4,N,3] f64[2,4,N,1]"},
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
    {QKV ", t: i32[2,3]", "y = attention(q, k, v, v_pages=t)", "v_pages needs pages"},
    {QKV, "y = attention(q, k, v, longest_q=3)", "longest_q needs q_offsets"},
    {QKV, "y = attention(q, k, v, longest_kv=3)", "longest_kv needs kv_offsets"},
    {QKV, "y = attention(q, k, v, dropout=0.5, offset=0)", "dropout needs seed"},
    {QKV, "y = attention(q, k, v, dropout=0.5, seed=0)", "dropout needs offset"},
    {QKV, "y = attention(q, k, v, seed=1)", "seed needs dropout"},
    {QKV, "y = attention(q, k, v, offset=1)", "offset needs dropout"},
    {QKV, "y = attention(q, k, v, block=[2,2])", "block needs visible or blocks"},
    {QKV ", o: i32[3], t: i32[2,3]", "y = attention(q, k, v, kv_offsets=o, pages=t)",
     "cannot be both paged and packed"},
    {QKV, "y = attention(q, k, v, sink=1.0, softmax=false)", "sink needs a softmax"},
    {QKV, "y = attention(q, k, v, keys_before=-1)", "keys_before must be a number from 0 to 2147483647, not -1"},
    {QKV, "y = attention(q, k, v, keys_after=N)", "keys_after must be a number from 0 to 2147483647, not N"},
    {QKV, "y = attention(q, k, v, keys_after=2147483648)", "not 2147483648"},
    {PACKED, "y = attention(q, k, v, q_offsets=o, kv_offsets=o, longest_q=N-2)", "longest_q must be a size from 0"},
    {PACKED, "y = attention(q, k, v, q_offsets=o, kv_offsets=o, longest_kv=-1)", "longest_kv must be a size from 0"},
    {QKV ", m: bool[5]", "y = attention(q, k, v, visible=m, block=[2])",
     "block must have 2 entries, for rows and keys, not 1"},
    {QKV ", m: bool[5]", "y = attention(q, k, v, visible=m, block=[1,0])", "block must hold numbers from 1"},
    {QKV ", n: f32[2]", "y = attention(q, k, v, q_lengths=n)", "q_lengths is f32"},
    {QKV ", n: i32[2,1]", "y = attention(q, k, v, kv_lengths=n)", "must have rank 1"},
    {QKV ", t: i32[2]", "y = attention(q, k, v, pages=t)", "must have rank 2"},
    {QKV ", l: i32[N,3]", "y = attention(q, k, v, blocks=l)", "must have rank 4"},
    {QKV ", e: f32[1,1,N,2]", "y = attention(q, k, v, intervals=e)", "intervals is f32"},
    {QKV ", n: i32[3]", "y = attention(q, k, v, q_lengths=n)", "q_lengths has 3 along axis 0, but 2 sequences need 2"},
    {QKV ", n: i32[N]", "y = attention(q, k, v, kv_lengths=n)",
     "kv_lengths has N along axis 0, but 2 sequences need 2"},
    {QKV ", t: i32[1,3]", "y = attention(q, k, v, pages=t)", "pages has 1 along axis 0, but 2 sequences need 2"},
    {QKV ", t: i32[2,3], u: i32[2,4]", "y = attention(q, k, v, pages=t, v_pages=u)",
     "v_pages must be [2,3], not [2,4]"},
    {QKV ", t: i32[2,500000000]", "y = attention(q, k, v, pages=t)", "their coordinates must fit i32"},
    {QKV ", o: i32[3]", "y = attention(q, k, v, q_offsets=o)", "q is packed, so its batch size must be 1, not 2"},
    {QKV ", o: i32[3]", "y = attention(q, k, v, kv_offsets=o)", "k is packed, so its batch size must be 1, not 2"},
    {PACKED, "y = attention(q, k, v, q_offsets=o)", "k has 1 along axis 0, but 3 sequences need 3"},
    {PACKED ", p: i32[3]", "y = attention(q, k, v, q_offsets=o, kv_offsets=p)",
     "kv_offsets has 3 along axis 0, but 3 sequences need 4"},
    {PACKED ", p: i32[0]", "y = attention(q, k, v, q_offsets=p, kv_offsets=p)", "q_offsets must not be empty"},
    {QKV ", m: i8[5]", "y = attention(q, k, v, visible=m)", "visible must be bool, not i8"},
    {QKV ", m: bool[4]", "y = attention(q, k, v, visible=m)", "visible is [4], which does not broadcast to [2,4,N,5]"},
    {QKV ", m: bool[5]", "y = attention(q, k, v, visible=m, block=[1,2])",
     "visible is [5], which does not broadcast to [2,4,N,3]"},
    {QKV ", l: i32[1,3,1,2]", "y = attention(q, k, v, blocks=l, block=[64,2])",
     "blocks is [1,3,1,2], which does not broadcast"},
    {QKV ", e: i32[1,1,N,3]", "y = attention(q, k, v, intervals=e)",
     "intervals must hold 1 to 16 pairs along its last axis, not 3 values"},
    {QKV ", e: i32[1,1,N,0]", "y = attention(q, k, v, intervals=e)", "not 0 values"},
    {QKV ", e: i32[1,1,N,34]", "y = attention(q, k, v, intervals=e)", "not 34 values"},
    {QKV ", e: i32[1,1,N,2*N]", "y = attention(q, k, v, intervals=e)", "not 2*N values"},
    {QKV ", e: i32[1,1,5,2]", "y = attention(q, k, v, intervals=e)",
     "intervals is [1,1,5,2], which does not broadcast to [2,4,N,2]"},
    {QKV ", b: i32[5]", "y = attention(q, k, v, bias=b)", "bias must have a float type, not i32"},
    {QKV ", b: f32[5,N]", "y = attention(q, k, v, bias=b)", "bias is [5,N], which does not broadcast to [2,4,N,5]"},
    {QKV ", z: bool[1]", "y = attention(q, k, v, sink=z)", "sink must have a float type, not bool"},
    {QKV ", z: f32[4]", "y = attention(q, k, v, sink=z)", "sink is [4], which does not broadcast to [2,4,N,1]"},
    {QKV ", p: f32[2]", "y = attention(q, k, v, dropout=p, seed=0, offset=0)", "dropout must be a single value"},
    {QKV ", s: i64[2]", "y = attention(q, k, v, dropout=0.5, seed=s, offset=0)", "seed must be a single value"},
    {QKV ", s: f32[]", "y = attention(q, k, v, dropout=0.5, seed=0, offset=s)", "offset is f32"},
    {QKV, "y, l = attention(q, k, v, softmax=false)", "without a softmax there is no lse"},
    {"q: f16[1,1,5,8], v: f16[1,1,4,8], t: i32[1,2]", "y = attention(q, q, v, pages=t)",
     "k and v differ in page size (5 and 4)"},
    {"q: bf16[1,1,5,8]", "y = attention(q, q, q, half_sums=both)", "half_sums needs f16 inputs, not bf16"},

    {"q: f8e4m3[1,1,5,8]", "y, b, c = attention_backward(q, q, q, q, softmax=false)", "it has no form for f8e4m3"},
    {"q: f32[1,1,5,8]", "y, b, c = attention_backward(q, q, q, q, softmax=false, half_sums=scores)",
     "half_sums needs f16 inputs, not f32"},
    {QKV ", d: f32[2,4,N,3]", "y, b, c = attention_backward(q, k, v, d, softmax=false)",
     "q and do differ in type (f16 and f32)"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, q, d, l)", "do must be [2,4,N,3], not [2,4,N,8]"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, q, l)", "o must be [2,4,N,3], not [2,4,N,8]"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, d, d)", "lse must be [2,4,N,1], not [2,4,N,3]"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, d, l, dlse=d)", "dlse must be [2,4,N,1], not [2,4,N,3]"},
    {BACKWARD ", i: i32[2,4,N,1]", "y, b, c = attention_backward(q, k, v, d, lse=l, delta=i)",
     "delta must have a float type, not i32"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, d)", "operand lse is missing"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, lse=l)", "it needs either o or delta"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, d, l, delta=l)", "it needs either o or delta"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, lse=l, delta=l, dlse=l)", "dlse needs o"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, d, softmax=false)", "o needs a softmax"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, delta=l, softmax=false)", "delta needs a softmax"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, d, l, dropout=0.5)", "dropout needs seed"},
    {BACKWARD, "y, b, c, e = attention_backward(q, k, v, d, d, l)", "3 results"},
    {BACKWARD, "y, b, c, e, g = attention_backward(q, k, v, d, d, l, sink=l)", "4 results"},
    {BACKWARD, "y, b, c = attention_backward(q, k, v, d, d, l) score(s, batch, head, row, col) { yield s }",
     "score and score_gradient must be given together"},
    {BACKWARD,
     "y, b, c = attention_backward(q, k, v, d, d, l) score_gradient(ds, s, batch, head, row, col) { yield ds }",
     "score and score_gradient must be given together"},
    {BACKWARD,
     "y, b, c = attention_backward(q, k, v, d, d, l) score(s, batch, head, row, col) { yield s }\n"
     "score_gradient(ds, s, batch, head, row, col) { yield row }",
     "score_gradient must yield a float type, not i32"},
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
