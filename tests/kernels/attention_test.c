/* The fused attention kernel: each feature, on each path through the generator. */
#include "base/text.h"
#include "base/vec.h"
#include "tests/support/kernel_test.h"

#include <string.h>

#define QKV_OF(type, rows, keys, features)                                                                             \
    "q: " type "[2,4," rows "," features "], k: " type "[2,2," keys "," features "], v: " type "[2,2," keys            \
    "," features "]"
#define QKV QKV_OF("f16", "150", "333", "64")
#define SQUARE QKV_OF("bf16", "200", "200", "64")
#define FP8 QKV_OF("f8e4m3", "70", "300", "64")
#define PACKED                                                                                                         \
    "q: f16[1,4,300,32] strides[38400,32,128,1], k: f16[1,2,400,32], v: f16[1,2,400,32], qo: i32[5], ko: i64[5]"
#define POOL(type, page)                                                                                               \
    "q: " type "[3,4,5,64], k: " type "[20,2," page ",64], v: " type "[20,2," page ",64], t: i32[3,9], n: i32[3]"
#define SOFTCAP " score(s, b, h, r, c) { t = div(s, 5.0) u = tanh(t) y = mul(u, 5.0) yield y }"

typedef struct {
    const char *inputs;
    const char *call;   /* what follows "attention(q, k, v" */
    const char *method; /* on sm_90 */
    const char *sizes, *values;
} attention_case;

static const attention_case cases[] = {
    {QKV, ")", "K by TMA, V by TMA"},
    {SQUARE, ", causal=top_left)"},
    {QKV, ", causal=top_left)"},
    {QKV, ", causal=bottom_right, keys_before=70)"},
    {QKV_OF("bf16", "333", "100", "64"), ", causal=bottom_right)"},
    {QKV, ", keys_before=20, keys_after=45, scale=-0.2)"},
    /* Head sizes */
    {QKV_OF("bf16", "70", "130", "72"), ")"},
    {QKV_OF("f16", "70", "130", "256"), ", causal=top_left)"},
    {QKV_OF("f16", "70", "130", "21"), ")", "computing each element"},
    {"q: f16[1,2,70,192], k: f16[1,2,130,192], v: f16[1,1,130,40]", ")"},
    {"q: f16[1,2,70,1], k: f16[1,2,130,1], v: f16[1,2,130,1]", ")"},
    {QKV_OF("bf16", "70", "130", "320"), ", causal=top_left)"},
    {"q: f16[1,4,9,576], k: f16[1,1,200,576], v: f16[1,1,200,520]", ")", "through the workspace"},
    {QKV, ", half_sums=both)"},
    /* Strides */
    {"q: f16[1,2,72,64] strides[1,4608,1,72], k: f16[1,2,136,64] strides[1,8704,1,136], v: f16[1,2,136,64] "
     "strides[1,8704,1,136], n: i32[1]",
     ", kv_lengths=n)"},
    {"q: f16[1,4,70,64], k: f16[1,4,130,64] strides[0,0,64,1], v: f16[1,4,130,64] strides[0,0,68,1]", ")",
     "V by cp.async"},
    /* Decoding */
    {QKV_OF("bf16", "1", "700", "128"), ")", "2 heads share each tile"},
    {"q: f16[2,14,20,64], k: f16[2,2,300,64], v: f16[2,2,300,64], s: f32[14,1,1]", ", causal=bottom_right, sink=s)",
     "7 heads share"},
    /* Scores */
    {SQUARE, ", causal=top_left, keys_before=99)" SOFTCAP},
    {QKV ", b: f16[4,150,333], c: f32[]", ", bias=b, scale=c)"},
    {QKV ", c: f32[4,1,1]", ") score(s, b, h, r, j) { y = mul(s, c) yield y }"},
    {QKV ", slopes: f32[4,1,1]",
     ", causal=top_left) score(s, b, h, r, c) { d = sub(c, r) t = mul(slopes, d) y = add(s, t) yield y }"},
    {QKV ", table: f32[1,4,1,33]",
     ") score(s, b, h, r, c) { d = sub(r, c) t = gather(table, d, axis=3) y = add(s, t) yield y }"},
    {QKV ", s: i64[], f: i64[]", ", dropout=0.3, seed=s, offset=f)"},
    /* Masks */
    {QKV ", m: bool[2,1,150,333]", ", visible=m)", "survey"},
    {QKV ", m: bool[2,1,1,333]", ", visible=m, causal=bottom_right)"},
    {QKV ", m: bool[4,3,6]", ", visible=m, block=[64,64])"},
    {QKV ", m: i32[2,4,5,3]", ", blocks=m, block=[32,32])", "survey"},
    {QKV ", m: i32[2,1,150,4]", ", intervals=m)"},
    {QKV, ") mask(b, h, r, c) { d = sub(c, r) e = sub(d, h) f = abs(e) y = lt(f, 40) yield y }"},
    /* Sequences */
    {QKV ", a: i32[2], b: i32[2]", ", q_lengths=a, kv_lengths=b, causal=bottom_right)"},
    {PACKED, ", q_offsets=qo, kv_offsets=ko, causal=bottom_right)"},
    {PACKED ", a: i32[4], m: bool[4,1,90,120], s: f32[]",
     ", q_offsets=qo, kv_offsets=ko, q_lengths=a, longest_q=90, longest_kv=120, visible=m, sink=s)"},
    {POOL("bf16", "16"), ", pages=t, kv_lengths=n)", "K by paged TMA, V by paged TMA"},
    {POOL("f16", "256") ", u: i64[3,9]", ", pages=t, v_pages=u, kv_lengths=n, causal=bottom_right, keys_before=300)",
     "paged TMA"},
    {"q: f16[2,4,1,576], k: f16[9,1,64,576], v: f16[9,1,64,512], t: i32[2,4], n: i32[2]", ", pages=t, kv_lengths=n)",
     "V by paged TMA; features in chunks"},
    {POOL("f16", "7"), ", pages=t, kv_lengths=n)", "K by cp.async"},
    /* Types */
    {FP8, ", causal=bottom_right)", "transposed in shared memory"},
    {QKV_OF("f8e5m2", "70", "300", "80") ", n: i32[2]", ", kv_lengths=n)", "transposed in shared memory"},
    {POOL("f8e4m3", "32"), ", pages=t, kv_lengths=n)", "V by paged TMA and transposed"},
    {QKV_OF("f8e4m3", "70", "100", "40"), ")", "V by computing"},
    {QKV_OF("f8e4m3", "9", "N", "128"), ")", "added in f32", "size N in 1..99999", "N=300"},
    {QKV_OF("f8e4m3", "9", "N", "160"), ")", "V by TMA and converted", "size N in 1..99999", "N=200"},
    {QKV_OF("f32", "70", "130", "40") ", n: i32[2]", ", kv_lengths=n, causal=top_left)", "plain arithmetic"},
    /* Named and empty sizes */
    {"q: f16[B,4,M,64], k: f16[B,2,N,64], v: f16[B,2,N,64]", ", causal=bottom_right)", "as the sizes call for",
     "size B in 0..99 size M in 0..9999 size N in 0..9999",
     "B=1,M=1,N=500;B=2,M=140,N=150;B=1,M=3,N=0;B=0,M=5,N=5;B=70,M=2,N=20"},
    {"q: f16[1,H,70,D], k: f16[1,1,90,D], v: f16[1,1,90,D]", ")", NULL, "size H in 1..9 size D in 8..96 multiple of 8",
     "H=3,D=40"},
    {QKV_OF("f16", "5", "0", "16"), ")"},
};

/* Together they take every branch of the pipeline. Those that a case cannot take are left out for it. */
static const struct {
    const char *target, *knobs;
    uint64_t flags;
} settings[] = {
    {"sm_90"},
    {"sm_90", "tile_m=128,tile_n=64,splits=1,queue=1"},
    {"sm_90", "tile_m=128,tile_n=32,overlap=0,pingpong=1,splits=2"},
    {"sm_90", "tile_m=64,tile_n=96,splits=1", FW_STRICT},
    {"sm_90", "wide=1,tile_m=128,tile_n=96,slice=64,splits=1"},
    {"sm_89", "wide=1,splits=2"},
    {"sm_80", "splits=1"},
    {"sm_86"},
};

static const char *graph_of(const attention_case *c) {
    return fw_format(test_arena(), "%s graph f(%s) { o, lse = attention(q, k, v%s return o, lse }",
                     c->sizes ? c->sizes : "", c->inputs, c->call);
}

static bool has_large_heads(const attention_case *c) { return strstr(c->inputs, "320]") || strstr(c->inputs, "576]"); }

START_TEST(each_feature_agrees_on_each_path) {
    const attention_case *c = &cases[_i / FW_COUNT(settings)];
    size_t setting = _i % FW_COUNT(settings);
    const char *knobs = settings[setting].knobs;
    if (strstr(c->inputs, "q: f32") && knobs && strstr(knobs, "overlap")) knobs = "tile_m=128,tile_n=32,splits=2";
    if (has_large_heads(c) && knobs && !strstr(knobs, "wide")) knobs = "tile_m=64,tile_n=32,splits=1";
    ASSERT_AGREES(.graph = graph_of(c), .target = settings[setting].target, .knobs = knobs,
                  .flags = settings[setting].flags, .sizes = c->values,
                  .method = setting || !c->method ? "flash attention" : c->method, .seed = (uint64_t)_i);
}
END_TEST

static const struct {
    attention_case graph;
    const char *knobs;
} pipelines[] = {
    {{QKV, ")"}, "tile_m=192,tile_n=128,splits=1"},
    {{QKV, ", causal=bottom_right)"}, "tile_m=192,tile_n=48,splits=1,lazy=0,pack=1"},
    {{QKV_OF("bf16", "300", "400", "128"), ")"}, "tile_m=128,tile_n=176,cluster_m=2,splits=1"},
    {{QKV_OF("bf16", "300", "300", "256"), ")"}, "tile_m=128,tile_n=80,cluster_m=2,splits=1"},
    {{QKV ", n: i32[2]", ", kv_lengths=n, causal=top_left)"},
     "tile_m=64,tile_n=64,cluster_m=2,queue=1,section=4,splits=3"},
    {{QKV ", m: bool[150,333]", ", visible=m)"}, "tile_m=128,tile_n=64,cluster_m=2,pack=1"},
    {{PACKED, ", q_offsets=qo, kv_offsets=ko)"}, "tile_m=64,tile_n=32,cluster_m=2,queue=1,pack=1"},
    {{POOL("f16", "16"), ", pages=t, kv_lengths=n)"}, "tile_m=64,tile_n=48,cluster_m=2"},
    {{FP8, ")"}, "tile_m=128,tile_n=128,cluster_m=2,queue=1,splits=1"},
    {{QKV_OF("bf16", "200", "300", "512"), ", causal=bottom_right)"},
     "wide=1,tile_m=128,tile_n=256,slice=256,cluster_m=2,queue=1,splits=1"},
    {{QKV_OF("bf16", "130", "100", "320"), ")"}, "wide=0,tile_m=128,tile_n=48,splits=1"},
    {{FP8, ")"}, "tile_m=192,tile_n=64,holds_q=1,splits=1"},
    {{SQUARE, ", causal=top_left)"}, "tile_m=128,tile_n=64,holds_q=1,stages=2,splits=1"},
    {{SQUARE, ", causal=top_left)"}, "tile_m=128,tile_n=64,overlap=0,stages=1,splits=1"},
    {{QKV_OF("f8e4m3", "200", "1100", "128"), ")"}, "tile_m=192,tile_n=128,overlap=0,splits=1"},
    {{QKV_OF("bf16", "70", "300", "320"), ")"}, "wide=1,streams=1"},
};

START_TEST(each_pipeline_agrees) {
    ASSERT_AGREES(.graph = graph_of(&pipelines[_i].graph), .knobs = pipelines[_i].knobs, .target = "sm_90",
                  .method = "flash attention");
}
END_TEST

/* The PTX for this setting is right, and the machine code that ptxas makes of it is not. */
START_TEST(q_stays_in_registers_only_where_products_overlap) {
    const fw_compile_options options = {sizeof options, "ptx", "sm_90", .knobs = "tile_n=64,overlap=0,holds_q=1"};
    ASSERT_FAILS(fw_compile(test_graph(graph_of(&pipelines[0].graph)), &options, &(fw_plan *){NULL}), FW_INVALID,
                 "holds_q needs overlap");
}
END_TEST

START_TEST(a_product_too_wide_for_ptxas_is_refused) {
    const attention_case large_heads = {QKV_OF("bf16", "200", "200", "256"), ")"};
    const char *const knobs[] = {"tile_m=192,wide=0", "tile_m=192,tile_n=224,wide=1"};
    const fw_compile_options options = {sizeof options, "ptx", "sm_90", .knobs = knobs[_i]};
    ASSERT_FAILS(fw_compile(test_graph(graph_of(&large_heads)), &options, &(fw_plan *){NULL}), FW_INVALID,
                 "too many registers");
}
END_TEST

/* The emulator reports a read of what no block wrote. */
START_TEST(a_merge_passes_over_slices_that_a_short_head_leaves_empty) {
    ASSERT_AGREES(.graph = "size D in 8..256 multiple of 8 graph f(q: bf16[1,1,20,D], k: bf16[1,1,200,D],"
                           "  v: bf16[1,1,200,D]) { o, lse = attention(q, k, v) return o, lse }",
                  .sizes = "D=24;D=136", .target = "sm_90", .knobs = "wide=1,slice=64,splits=2");
}
END_TEST

static const char *const fusions[] = {
    /* Heads split from one projection, and joined again under a gate */
    "graph f(x: bf16[2,100,3,4,32], g: bf16[2,100,128]) { t = transpose(x, order=[2,0,3,1,4])"
    " a = slice(t, axis=0, stop=1) b = slice(t, axis=0, start=1, stop=2) c = slice(t, axis=0, start=2)"
    " q = reshape(a, shape=[2,4,100,32]) k = reshape(b, shape=[2,4,100,32]) v = reshape(c, shape=[2,4,100,32])"
    " o = attention(q, k, v, causal=top_left) u = transpose(o, order=[0,2,1,3]) r = reshape(u, shape=[2,100,128])"
    " s = sigmoid(g) y = mul(r, s) return y }",
    "graph f(" FP8 ", c: f32[]) { o = attention(q, k, v, scale=c) y: f8e4m3 = mul(o, 3.0) return y }",
    "graph f(" QKV ") { o, l = attention(q, k, v) w = exp(l) y: f32 = div(o, w) return o, y, w }",
    "graph f(" SQUARE ", n: i32[2]) { o = attention(q, k, v, causal=top_left, softmax=false, kv_lengths=n)"
    " score(s, b, h, r, c) { t = silu(s) y = div(t, 200.0) yield y } return o }",
};

START_TEST(views_and_epilogues_join_the_kernel) {
    bool splits = _i % 2;
    ASSERT_AGREES(.graph = fusions[_i / 2], .knobs = splits ? "splits=3" : "splits=1", .launches = 1 + splits,
                  .method = "flash attention");
}
END_TEST

static const struct {
    const char *graph, *reason;
} unfused[] = {
    {"graph f(" QKV_OF("f64", "9", "9", "8") ") { o = attention(q, k, v) return o }", "does not take f64"},
    {"graph f(" SQUARE ") { o = attention(q, k, v) score(s, b, h, r, c) { t = transpose(s) yield t } return o }",
     "other places"},
    {"graph f(" QKV_OF("f16", "3", "3", "4104") ") { o = attention(q, k, v) return o }", "head sizes from 1 to 4096"},
};

START_TEST(what_the_kernel_cannot_take_is_decomposed) {
    ASSERT_AGREES(.graph = unfused[_i].graph, .method = unfused[_i].reason);
}
END_TEST

static const char *const quantized_caches[] = {
    "graph f(q: bf16[3,8,1,128], k: f8e4m3[27,2,16,128], v: f8e5m2[27,2,16,128], a: f32[], b: f32[2,1,1], t: i32[3,9], "
    "n: i32[3]) {"
    " x: bf16 = mul(k, a) y: bf16 = mul(b, v) o = attention(q, x, y, pages=t, kv_lengths=n) return o }",
    "graph f(q: f16[2,4,3,80], k: i8[2,2,333,80], v: f8e4m3[2,2,333,80], a: f16[2,2,1,80]) {"
    " s: f32 = mul(k, a) x: f16 = mul(s, 0.01) y: f16 = cast(v) o = attention(q, x, y, causal=bottom_right) return o }",
};

START_TEST(a_quantized_cache_is_converted_on_chip) {
    ASSERT_AGREES(.graph = quantized_caches[_i / 2], .knobs = _i % 2 ? "tile_m=128,cluster_m=2,queue=1" : NULL,
                  .method = "TMA and converted in shared memory, V by");
}
END_TEST

/* The product is far too large for its rounding error to be let into an exponent. */
START_TEST(a_scaled_huge_score_cancels_against_its_peak) {
    static const char *const types[] = {"bf16", "f32"};
    const char *type = types[_i % 2];
    const char *region = " score(s, a, h, r, c) { x = mul(s, 0.7) yield x }";
    const char *graph =
        fw_format(test_arena(),
                  "graph f(q: %s[1,1,1,1], k: %s[1,1,2,1], v: %s[1,1,2,1], do: %s[1,1,1,1], b: f32[2], x: f32[2]) {"
                  " o, l = attention(q, k, v, bias=b)%s\n dq, dk, dv = attention_backward(q, k, v, do, o, l, bias=b)%s"
                  " score_gradient(d, s, a, h, r, c) { x = mul(d, 0.7) yield x }\n y = mul(x, 0.7) p = softmax(y) "
                  "return o, dv, p }",
                  type, type, type, type, region, region);
    ASSERT_COMPUTES(.graph = graph, .flags = _i / 2 ? FW_STRICT : 0,
                    .inputs = TENSORS({"q", VALUES(0)}, {"k", VALUES(0, 0)}, {"v", VALUES(3, 5)}, {"do", VALUES(1)},
                                      {"b", VALUES(-1e10, -3e38)}, {"x", VALUES(-1e10, -1e10)}),
                    .outputs = TENSORS({"o", VALUES(3)}, {"dv", VALUES(1, 0)}, {"p", VALUES(0.5, 0.5)}));
}
END_TEST

/* The later keys outweigh the earlier ones by just less than would make a lazy row take a new peak. */
START_TEST(sums_in_halves_never_meet_weights_above_one) {
    ASSERT_COMPUTES(
            .graph =
                "graph f(z: f16[]) { q = broadcast(z, shape=[1,1,1,8]) k = broadcast(z, shape=[1,1,1536,8])"
                " i = iota(shape=[1536]) late = ge(i, 768) b: f32 = mul(late, 5.5) c = add(z, 20.0)"
                " v = broadcast(c, shape=[1,1,1536,1]) o = attention(q, k, v, bias=b, half_sums=values) return o }",
            .target = "sm_89", .knobs = "tile_n=128,splits=1", .inputs = TENSORS({"z", VALUES(0)}),
            .outputs = TENSORS({"o", VALUES(20)}), .tolerance = 8e-3);
}
END_TEST

/* Only values of one sign show what the short accumulator drops. */
START_TEST(long_fp8_sums_lose_nothing) {
    ASSERT_AGREES(.graph = "graph f(q: f8e4m3[1,2,128,64], k: f8e4m3[1,2,16384,64], x: f32[1,2,16384,64]) {"
                           " y = abs(x) v: f8e4m3 = cast(y) o = attention(q, k, v, scale=0.01) return o, v }",
                  .knobs = "tile_n=128,splits=1", .method = "added in f32", .needs_gpu = true);
}
END_TEST

/* One term of 2^16 swallows 63 of 2^-8, on the emulator as on an H100. */
START_TEST(the_short_accumulator_cuts_small_terms_unless_strict) {
    ASSERT_COMPUTES(.graph = "graph f(z: f32[]) { i = iota(shape=[1,1,1,64], axis=3) is_first = eq(i, 0)"
                             " row = select(is_first, 256.0, z) q: f8e4m3 = cast(row)"
                             " o, l = attention(q, q, q, scale=1.0) excess = sub(l, 65536.0) is_cut = lt(excess, 0.125)"
                             " return is_cut }",
                    .target = "sm_90", .flags = _i ? FW_STRICT : 0, .inputs = TENSORS({"z", VALUES(0.0625)}),
                    .outputs = TENSORS({"is_cut", VALUES(!_i)}));
}
END_TEST

START_TEST(results_may_overwrite_the_queries) {
    ASSERT_AGREES(.graph = "graph f(" SQUARE ") { o: bf16 over q = attention(q, k, v) return o }",
                  .method = "flash attention");
}
END_TEST

TEST_SUITE(attention, tests) {
    tcase_add_loop_test(tests, each_feature_agrees_on_each_path, 0, FW_COUNT(cases) * FW_COUNT(settings));
    tcase_add_loop_test(tests, a_product_too_wide_for_ptxas_is_refused, 0, 2);
    tcase_add_test(tests, a_merge_passes_over_slices_that_a_short_head_leaves_empty);
    tcase_add_test(tests, q_stays_in_registers_only_where_products_overlap);
    tcase_add_loop_test(tests, each_pipeline_agrees, 0, FW_COUNT(pipelines));
    tcase_add_loop_test(tests, views_and_epilogues_join_the_kernel, 0, 2 * FW_COUNT(fusions));
    tcase_add_loop_test(tests, what_the_kernel_cannot_take_is_decomposed, 0, FW_COUNT(unfused));
    tcase_add_loop_test(tests, a_quantized_cache_is_converted_on_chip, 0, 2 * FW_COUNT(quantized_caches));
    tcase_add_loop_test(tests, a_scaled_huge_score_cancels_against_its_peak, 0, 4);
    tcase_add_test(tests, sums_in_halves_never_meet_weights_above_one);
    tcase_add_test(tests, long_fp8_sums_lose_nothing);
    tcase_add_loop_test(tests, the_short_accumulator_cuts_small_terms_unless_strict, 0, 2);
    tcase_add_test(tests, results_may_overwrite_the_queries);
}
