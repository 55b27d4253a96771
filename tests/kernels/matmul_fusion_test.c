/* What fuses round a product beyond pointwise work. Each case is written as one fusion, so that the test does not
 * depend on what the cost model thinks, and runs on both kinds of tensor core. */
#include "base/text.h"
#include "base/vec.h"
#include "tests/support/kernel_test.h"

typedef struct {
    const char *inputs, *operands, *body, *outputs;
    int launches;
    const char *method;
    const char *knobs;
} fusion_case;

static void check(const fusion_case *cases, int number) {
    const fusion_case *c = &cases[number / 2];
    const char *graph = fw_format(test_arena(), "%s { %s = fusion(%s) body(%s) { %s yield %s } return %s }", c->inputs,
                                  c->outputs, c->operands, c->operands, c->body, c->outputs, c->outputs);
    ASSERT_AGREES(.graph = graph, .target = number % 2 ? "sm_80" : "sm_90", .passes = "decompose,split",
                  .knobs = c->knobs, .launches = c->launches, .method = c->method, .seed = (uint64_t)number);
}

#define PLAIN "graph f(a: f16[150,72], b: f16[72,160])", "a, b"
#define SMALL_TILES "tile_m=64,tile_n=64,swap=0"

static const fusion_case reductions[] = {
    {PLAIN, "y = matmul(a, b) m = reduce_amax(y)", "y, m", 2, "reductions", SMALL_TILES},
    {"graph f(a: f16[50,72], b: f16[72,60])", "a, b", "y = matmul(a, b) m = reduce_amax(y)", "y, m", 1, "reductions",
     SMALL_TILES},
    {PLAIN, "p: f32 = matmul(a, b) s = reduce_sum(p, axes=[1])", "s", 2, "reductions", SMALL_TILES},
    {PLAIN, "p: f32 = matmul(a, b) s = reduce_sum(p, axes=[0]) t = mul(s, 0.5)", "p, t", 2, "reductions",
     "tile_m=128,tile_n=32,swap=0"},
    {PLAIN, "p: f32 = matmul(a, b) s = reduce_sum(p, axes=[0])", "p, s", 2, "transposed", "tile_m=64,tile_n=64,swap=1"},
    {PLAIN,
     "p: f32 = matmul(a, b) m = reduce_mean(p, axes=[0]) v = reduce_variance(p, axes=[0]) r = reduce_max(p, axes=[1])",
     "m, v, r", 2, "reductions", SMALL_TILES},
    {PLAIN, "p: f32 = matmul(a, b) i = argmax(p, axes=[1])", "i", 2, "reductions", SMALL_TILES},
    {"graph f(a: f16[3,70,40], b: f16[3,40,72])", "a, b", "p: f32 = matmul(a, b) s = reduce_norm2(p, axes=[0,1])", "s",
     2, "reductions", SMALL_TILES},
    {"graph f(a: f16[3,70,40], b: f16[40,72])", "a, b", "p: f32 = matmul(a, b) s = reduce_min(p, axes=[1])", "s", 2,
     "reductions", SMALL_TILES},
    /* Within a tile */
    {PLAIN, "p: f32 = matmul(a, b) y: f16 = layer_norm(p)", "y", 1, "reductions"},
    {"graph f(a: f16[150,72], b: f16[72,37] strides[1,72])", "a, b", "p: f32 = matmul(a, b) y = softmax(p)", "y", 1,
     "reductions"},
    {"graph f(a: f16[150,72], b: f16[72,192], g: f16[64])", "a, b, g",
     "p = matmul(a, b) h = reshape(p, shape=[150,3,64]) y = rms_norm(h, g)", "y", 1, "reductions"},
    {PLAIN, "p: f32 = matmul(a, b) y: f8e4m3, s: f8e8m0 = block_quantize(p, block=[32])", "y, s", 1, "reductions"},
    {PLAIN, "p: f32 = matmul(a, b) y: f4e2m1, s: f8e4m3 = block_quantize(p, block=[16])", "y, s", 1, "reductions"},
    {"graph f(a: f16[160,72], b: f16[72,72])", "a, b",
     "p: f32 = matmul(a, b) y: f8e4m3, s = block_quantize(p, block=[32,1])", "y, s", 1, "reductions"},
    {"graph f(a: f16[150,72], b: f16[72,128], c: f16[72,128])", "a, b, c",
     "g: f32 = matmul(a, b) u: f32 = matmul(a, c) h = mul(g, u) y: f8e4m3, s = block_quantize(h, block=[32])", "y, s",
     1, "of 2 products"},
};

START_TEST(epilogues_reduce) { check(reductions, _i); }
END_TEST

#define ADAPTED                                                                                                        \
    "graph f(x: f16[150,136], w: f16[136,72], t: f16[150,16], u: f16[16,72] strides[1,16], c: f32[72])", "x, w, t, "   \
                                                                                                         "u, c"

static const fusion_case sums[] = {
    {ADAPTED, "p: f32 = matmul(x, w) q: f32 = matmul(t, u) s = add(p, q) y: f16 = add(s, c)", "y", 1, "summing 2"},
    {ADAPTED, "p: f32 = matmul(x, w) q = matmul(t, u) r = mul(q, c) s = add(r, p) y: f16 = relu(s)", "y", 1,
     "summing 2", SMALL_TILES},
    {ADAPTED,
     "p: f32 = matmul(x, w) e = exp(t) q: f32 = matmul(e, u) s = add(p, q) r: f32 = matmul(t, u) v = mul(s, c) y = "
     "add(v, r)",
     "y", 1, "summing 3"},
};

START_TEST(sums_of_products_share_accumulators) { check(sums, _i); }
END_TEST

static const fusion_case prologues[] = {
    {"graph f(x: bf16[150,200], g: bf16[200], w: bf16[200,72])", "x, g, w", "n = rms_norm(x, g) y = matmul(n, w)", "y",
     1, "normalised in registers"},
    {"graph f(x: f16[3,50,72], g: f16[72], b: f32[72], w: f16[72,72])", "x, g, b, w",
     "n = layer_norm(x, g, b) y = matmul(n, w)", "y", 1, "normalised in registers", "tile_m=128,tile_n=32,swap=0"},
    {"graph f(x: f16[72,150] strides[152,1], w: f16[40,72])", "x, w", "n = rms_norm(x, axes=[0]) y = matmul(w, n)", "y",
     1, "normalised in registers"},
    {"graph f(x: f32[150,72], s: f32[150,1], w: bf16[72,72])", "x, s, w", "h: bf16 = mul(x, s) y = matmul(h, w)", "y",
     1, "computed in registers", "swap=0"},
    {"graph f(g: f16[150,72], u: f16[150,72] strides[1,152], w: f16[72,72])", "g, u, w",
     "h = mul(g, u) y = matmul(h, w)", "y", 1, "computed in registers", "swap=0"},
    /* Quantized weights */
    {"graph f(x: bf16[16,512], w: i4[512,136] strides[1,512], s: bf16[4,136])", "x, w, s",
     "d = block_dequantize(w, s, block=[128,1]) y = matmul(x, d)", "y", 0, "computed in registers", "swap=1"},
    {"graph f(x: f16[5,384], w: i4[384,128], s: f16[12,128] strides[1,12], z: i4[12,128])", "x, w, s, z",
     "d = block_dequantize(w, s, z, block=[32,1]) y = matmul(x, d)", "y", 0, "computed in registers", "swap=1"},
    {"graph f(x: f16[150,208], w: i8[208,80] strides[1,208], s: f16[80])", "x, w, s", "d = mul(w, s) y = matmul(x, d)",
     "y", 1, "computed in registers", "swap=1,tile_m=64,tile_n=96"},
    {"graph f(x: f16[9,200], w: u8[200,80], s: f16[2,80])", "x, w, s",
     "d = block_dequantize(w, s, block=[128,1]) y = matmul(x, d)", "y", 1, "computed in registers", "swap=1,splits=1"},
    {"graph f(x: f16[5,256], w: u8[256,64] strides[1,256], s: f16[64])", "x, w, s", "d = mul(w, s) y = matmul(x, d)",
     "y", 0, "computed in registers", "swap=1,tile_k=128"},
    {"graph f(x: bf16[5,256], w: i4[256,64] strides[1,256], s: bf16[2,64], z: i4[2,64])", "x, w, s, z",
     "d = block_dequantize(w, s, z, block=[128,1]) y = matmul(x, d)", "y", 0, "computed in registers",
     "swap=1,tile_k=128"},
    /* MXFP8 with scales in the tiled layout F8_128x4, and NVFP4 */
    {"graph f(a: f8e4m3[128,256], s: f8e8m0[1,2,32,4,4], b: f8e4m3[256,40] strides[1,256], t: f8e8m0[8,40])",
     "a, s, b, t",
     "o = transpose(s, order=[0,3,2,1,4]) r = reshape(o, shape=[128,8]) x: bf16 = block_dequantize(a, r, block=[32]) "
     "w: bf16 = block_dequantize(b, t, block=[32,1]) y: f32 = matmul(x, w)",
     "y", 1, "computed in registers"},
    {"graph f(a: f4e2m1[70,192], s: f8e4m3[70,12], b: f4e2m1[192,40] strides[1,192], t: f8e4m3[12,40] strides[1,12])",
     "a, s, b, t",
     "x: bf16 = block_dequantize(a, s, block=[16]) w: bf16 = block_dequantize(b, t, block=[16,1]) y: f32 = matmul(x, "
     "w)",
     "y", 1, "computed in registers"},
};

START_TEST(prologues_run_in_registers) { check(prologues, _i); }
END_TEST

#define SCALED "a, b, s, t", "y: f32 = matmul(a, b, s, t)", "y"

static const fusion_case scaled[] = {
    {"graph f(a: f8e4m3[150,384], b: f8e4m3[384,256] strides[1,384], s: f32[150,3], t: f32[3,256])", SCALED, 1,
     "scaled after each step"},
    {"graph f(a: f8e4m3[70,400], b: f8e5m2[400,72] strides[1,400], s: bf16[70,4] strides[1,70], t: f8e8m0[4,1])",
     SCALED, 2, "scaled after each step", "splits=3"},
    {"graph f(a: i8[2,70,272], b: i8[272,72] strides[1,272], s: f32[2,70,3], t: f64[1,72])", SCALED, 1,
     "scaled after each step"},
    {"graph f(a: bf16[9,256], b: i4[256,136] strides[1,256], s: f32[] by_value, t: f32[2,136])", SCALED, 0,
     "scaled after each step"},
    {"graph f(a: f32[20,130], b: f32[130,20], s: f32[20,2], t: f32[2,20])", SCALED, 1, "plain arithmetic"},
};

START_TEST(scales_apply_to_blocks_of_k) { check(scaled, _i); }
END_TEST

#define ALTERNATE_BLOCKS(width, b)                                                                                     \
    "graph f(a: f16[150,72], b: " b ")", "a, b",                                                                       \
        "r = reshape(b, shape=[72,-1,2*" width "]) e = slice(r, start=" width                                          \
        ") w = reshape(e, shape=[72,-1]) y = matmul(a, w)",                                                            \
        "y", 1, "B by TMA"
#define HEADS_SIDE_BY_SIDE                                                                                             \
    "graph f(o: f16[2,3,64,128], b: f16[384,40])", "o, b",                                                             \
        "t = transpose(o, order=[0,2,1,3]) a = reshape(t, shape=[2,64,384]) y = matmul(a, b)", "y", 1, "A by TMA"

static const fusion_case runs[] = {
    {ALTERNATE_BLOCKS("32", "f16[72,320] strides[1,72]"), "tile_n=128,swap=0,tile_m=64,cluster_m=2"},
    {ALTERNATE_BLOCKS("8", "f16[72,320] strides[1,72]"), "tile_n=48,swap=0"},
    {ALTERNATE_BLOCKS("128", "f16[72,512] strides[1,72]"), "tile_m=64,swap=1"},
    {ALTERNATE_BLOCKS("64", "f16[72,384]"), "tile_n=128,swap=0"},
    {HEADS_SIDE_BY_SIDE, "tile_k=64,swap=0"},
    {HEADS_SIDE_BY_SIDE, "tile_k=256,swap=0"},
};

START_TEST(tma_follows_an_operand_that_lies_in_runs) { check(runs, 2 * _i); }
END_TEST

START_TEST(dequantized_fp8_becomes_a_scaled_product) {
    ASSERT_AGREES(.graph =
                      "graph f(a: f8e4m3[150,256], s: f32[150,2], b: f8e4m3[256,200] strides[1,256], t: f32[2,2]) {"
                      "  x = block_dequantize(a, s, block=[128]) w = block_dequantize(b, t, block=[128,128])"
                      "  y: bf16 = matmul(x, w) return y }",
                  .launches = 1, .method = "wgmma; A by TMA, B by TMA; scaled after each step");
}
END_TEST

/* The emulator has few multiprocessors, so each team takes several tiles. */
START_TEST(teams_that_take_turns_reduce_and_sum_apart) {
    static const char *const graphs[] = {
        "graph f(a: f16[330,72], b: f16[72,264]) { y, s, m = fusion(a, b) body(a, b) {"
        "  y: f32 = matmul(a, b) s = reduce_sum(y, axes=[0]) m = reduce_amax(y) yield y, s, m } return y, s, m }",
        "graph f(x: f16[330,136], w: f16[136,264], t: f16[330,16], u: f16[16,264]) { y = fusion(x, w, t, u) body(x, w, "
        "t, u) {"
        "  n = rms_norm(x) p: f32 = matmul(n, w) q: f32 = matmul(t, u) y: f16 = add(p, q) yield y } return y }"};
    ASSERT_AGREES(.graph = graphs[_i % 2], .target = "sm_90", .seed = (uint64_t)_i,
                  .knobs = fw_format(test_arena(),
                                     "swap=0,tile_m=64,tile_n=32,pingpong=1,stages=2,cluster_m=%d,cluster_n=%d",
                                     1 + _i / 2, 1 + _i / 2));
}
END_TEST

START_TEST(a_reduction_of_named_sizes_ignores_padding) {
    ASSERT_AGREES(.graph = "size M in 1..300 size N in 8..200 multiple of 8 graph f(a: f16[M,40], b: f16[40,N]) {"
                           "  r, c = fusion(a, b) body(a, b) { p: f32 = matmul(a, b) e = add(p, 30.0)"
                           "  r = reduce_min(e, axes=[1]) c = reduce_mean(e, axes=[0]) yield r, c } return r, c }",
                  .sizes = "M=1,N=8;M=131,N=72;M=300,N=200", .target = _i ? "sm_80" : "sm_90", .method = "reductions");
}
END_TEST

/* The last kernel could hold two copies of p, one in the sum and one after it, but not one that serves both. */
START_TEST(copies_of_a_product_are_judged_as_one) {
    ASSERT_AGREES(.graph = "graph f(a: f32[128,74], b: f32[74,32], c: f32[128,1], d: f32[1,32], bias: f16[32]) {"
                           "  p = matmul(a, b, precision=tf32) r = matmul(c, d, precision=tf32) s: f16 = add(p, r)"
                           "  t = add(s, bias) u = relu(t) q: f8e4m3, scale: f8e8m0 = block_quantize(u, block=[32,1])"
                           "  y = add(q, p) return y }",
                  .target = "sm_90");
}
END_TEST

/* By TMA alone, with multicast, by copies, and by computing. */
START_TEST(a_gated_pair_takes_long_steps) {
    static const struct {
        const char *weights, *knobs, *method;
    } ways[] = {
        {"bf16[600,400] strides[1,600]", "tile_n=16,tile_k=512", "2 products in 64x16x512 tiles"},
        {"bf16[600,400] strides[1,600]", "tile_n=48,tile_k=128,cluster_m=2", "B by TMA"},
        {"bf16[600,400] strides[1,602]", "tile_n=32,tile_k=256", "B by cp.async"},
        {"bf16[600,400] strides[1,601]", "tile_n=32,tile_k=128", "B by computing"},
    };
    const char *graph =
        fw_format(test_arena(),
                  "graph f(x: bf16[70,600], w: %s) { y = fusion(x, w) body(x, w) { p: f32 = matmul(x, w)"
                  " g = slice(p, stop=200) u = slice(p, start=200) s = silu(g) y: bf16 = mul(s, u)"
                  " yield y } return y }",
                  ways[_i].weights);
    ASSERT_AGREES(.graph = graph, .target = "sm_90", .passes = "decompose,split", .method = ways[_i].method,
                  .knobs = fw_format(test_arena(), "tile_m=64,%s", ways[_i].knobs));
}
END_TEST

TEST_SUITE(matmul_fusion, tests) {
    tcase_add_loop_test(tests, a_gated_pair_takes_long_steps, 0, 4);
    tcase_add_test(tests, copies_of_a_product_are_judged_as_one);
    tcase_add_loop_test(tests, epilogues_reduce, 0, 2 * FW_COUNT(reductions));
    tcase_add_loop_test(tests, sums_of_products_share_accumulators, 0, 2 * FW_COUNT(sums));
    tcase_add_loop_test(tests, prologues_run_in_registers, 0, 2 * FW_COUNT(prologues));
    tcase_add_loop_test(tests, scales_apply_to_blocks_of_k, 0, 2 * FW_COUNT(scaled));
    tcase_add_loop_test(tests, tma_follows_an_operand_that_lies_in_runs, 0, FW_COUNT(runs));
    tcase_add_test(tests, dequantized_fp8_becomes_a_scaled_product);
    tcase_add_loop_test(tests, teams_that_take_turns_reduce_and_sum_apart, 0, 4);
    tcase_add_loop_test(tests, a_reduction_of_named_sizes_ignores_padding, 0, 2);
}
