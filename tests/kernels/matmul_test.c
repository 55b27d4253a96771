/* The matmul family against the reference. The emulator has few multiprocessors, so persistent blocks loop even here.
 */
#include "base/text.h"
#include "base/vec.h"
#include "tests/support/kernel_test.h"

static const char *const targets[] = {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"};
static const char *const engine_targets[] = {"sm_90", "sm_80"};

static const char *product(const char *a, const char *b, const char *result) {
    return fw_format(test_arena(), "graph f(a: %s, b: %s) { y: %s = matmul(a, b) return y }", a, b, result);
}

/* Shapes */

START_TEST(halves_multiply_in_all_four_layouts) {
    const char *type = _i & 4 ? "bf16" : "f16";
    const char *a = fw_format(test_arena(), "%s[136,200] %s", type, _i & 1 ? "strides[1,136]" : "");
    const char *b = fw_format(test_arena(), "%s[200,72] %s", type, _i & 2 ? "strides[1,200]" : "");
    ASSERT_AGREES(.graph = product(a, b, type), .launches = 1, .method = "wgmma; A by TMA, B by TMA");
    ASSERT_AGREES(.graph = product(a, b, type), .target = "sm_80", .launches = 1,
                  .method = "mma.sync; A by cp.async, B by cp.async");
}
END_TEST

START_TEST(every_target_multiplies) {
    ASSERT_AGREES(.graph = product("bf16[130,136]", "bf16[136,72]", "bf16"), .target = targets[_i], .launches = 1);
    ASSERT_AGREES(.graph = product("f8e4m3[70,144]", "f8e5m2[144,40] strides[1,144]", "f32"), .target = targets[_i]);
}
END_TEST

static const int edge_shapes[][3] = {{1, 1, 1},   {1, 72, 64}, {72, 1, 64}, {72, 64, 1},   {0, 16, 16},
                                     {16, 0, 16}, {16, 16, 0}, {65, 17, 9}, {63, 129, 65}, {1, 1, 300}};

START_TEST(dims_may_be_ragged_one_or_zero) {
    const int *shape = edge_shapes[_i / 2];
    const char *graph = fw_format(test_arena(),
                                  "graph f(a: f16[%d,%d], b: f16[%d,%d], c: f16[%d]) {"
                                  "  p: f32 = matmul(a, b) y: f16 = add(p, c) return y }",
                                  shape[0], shape[2], shape[2], shape[1], shape[1]);
    ASSERT_AGREES(.graph = graph, .target = engine_targets[_i % 2]);
}
END_TEST

/* A step is four instructions deep. One that K cuts short stands after the loop, unless it needs all four too. */
static const struct {
    const char *type;
    int k, instructions;
} last_steps[] = {{"f16", 8, 1},   {"f16", 48, 3},  {"f16", 56, 4},  {"f16", 128, 4}, {"f16", 136, 5}, {"f16", 144, 5},
                  {"f16", 152, 6}, {"f16", 176, 7}, {"f16", 184, 4}, {"i8", 160, 5},  {"i8", 176, 6}};

static void assert_multiplies_in(int instructions, const char *graph, const char *knobs) {
    const char *listing = test_listing(graph, (fw_compile_options){.knobs = knobs}, "ptx");
    ck_assert_int_eq(test_count_matches(listing, "wgmma.mma_async"), instructions);
    ASSERT_AGREES(.graph = graph, .target = "sm_90", .knobs = knobs);
}

START_TEST(a_short_last_step_multiplies_only_what_k_fills) {
    const char *type = last_steps[_i / 2].type;
    int k = last_steps[_i / 2].k;
    assert_multiplies_in(last_steps[_i / 2].instructions,
                         product(fw_format(test_arena(), "%s[600,%d]", type, k),
                                 fw_format(test_arena(), "%s[%d,128] strides[1,%d]", type, k, k), "f32"),
                         fw_format(test_arena(),
                                   "swap=0,tile_m=64,tile_n=32,tile_k=%d,splits=1,cluster_k=1,pingpong=%d",
                                   *type == 'f' ? 64 : 128, _i % 2));
}
END_TEST

START_TEST(each_term_and_each_shift_of_a_halo_has_a_short_step) {
    assert_multiplies_in(5 + 2,
                         "graph f(x: f16[200,72], w: f16[72,64], z: f16[200,24], v: f16[24,64]) {"
                         " p: f32 = matmul(x, w) q: f32 = matmul(z, v) y = add(p, q) return y }",
                         "swap=0,tile_m=64,tile_n=32,tile_k=64");
    assert_multiplies_in(3 * 3,
                         "graph f(x: f16[2,40,300] strides[12000,1,40], w: f16[32,40,3] strides[120,1,40]) {"
                         " y = convolution(x, w, padding=[1]) return y }",
                         "halo=1,tile_m=64,tile_n=32");
}
END_TEST

START_TEST(one_plan_serves_every_size) {
    ASSERT_AGREES(.graph = "size M in 0..300 size N in 0..300 size K in 0..300 "
                           "graph f(a: f16[M,K], b: f16[K,N]) { y = matmul(a, b) return y }",
                  .sizes = "M=1,N=1,K=1;M=70,N=33,K=131;M=0,N=5,K=5;M=5,N=0,K=5;M=5,N=5,K=0",
                  .target = engine_targets[_i]);
    ASSERT_AGREES(.graph = "size B in 0..9 size M in 1..300 size N in 8..304 multiple of 8 "
                           "size K in 0..304 multiple of 8 "
                           "graph f(a: bf16[B,M,K], b: bf16[B,K,N]) { y = matmul(a, b) return y }",
                  .sizes = "B=1,M=1,N=8,K=8;B=3,M=70,N=40,K=136;B=0,M=1,N=8,K=8;B=2,M=3,N=8,K=0",
                  .target = engine_targets[_i]);
}
END_TEST

/* TMA takes these rows, but must stop short of their ends: it would overwrite the padding, or the next buffer. */
START_TEST(rows_may_end_within_a_vector) {
    ASSERT_AGREES(.graph = "graph f(a: bf16[70,75] strides[80,1], b: bf16[75,131] strides[136,1]) {"
                           "  y: bf16 strides[136,1] = matmul(a, b) z: f32 strides[132,1] = exp(y) return y, z }");
    ASSERT_AGREES(
            .graph = "size N in 8..200 graph f(a: f16[1,64], b: f16[64,N] strides[1,64]) { y = matmul(a, b) return y }",
            .sizes = "N=8;N=9;N=121");
}
END_TEST

static const char *const split_graphs[] = {
    "graph f(a: bf16[5,1000], b: bf16[1000,131] strides[1,1000], c: bf16[131]) { p: f32 = matmul(a, b) y: bf16 = "
    "add(p, c) return y }",
    "graph f(a: f16[2,70,200], b: f16[2,200,96], r: f16[2,70,96]) { p = matmul(a, b) y: f16 over r = add(p, r) return "
    "y }",
    "graph f(a: i8[9,700], b: i8[700,40] strides[1,700]) { y = matmul(a, b) return y }",
    "graph f(a: f64[1,99], b: f64[99,1]) { y = matmul(a, b) return y }",
    "graph f(a: f16[8,512], b: f16[512,128]) { p: f32 = matmul(a, b) g = slice(p, stop=64) u = slice(p, start=64) y: "
    "f16 = mul(g, u) return y }",
};

START_TEST(k_may_be_split) {
    ASSERT_AGREES(.graph = split_graphs[_i / 2], .target = engine_targets[_i % 2], .knobs = "splits=3", .launches = 2);
}
END_TEST

START_TEST(k_may_be_split_within_a_cluster) {
    ASSERT_AGREES(.graph = split_graphs[_i / 2], .target = "sm_90",
                  .knobs = _i % 2 ? "splits=1,cluster_k=4" : "splits=1,cluster_k=2", .launches = 1);
}
END_TEST

START_TEST(few_tiles_of_a_long_product_are_split) {
    ASSERT_AGREES(.graph = "graph f(a: f16[16,16384], b: f16[16384,64]) { y = matmul(a, b) return y }",
                  .method = "K split");
}
END_TEST

static const char linear_gelu[] =
    "size M in 1..65536 graph linear_gelu(x: bf16[M,768], w: bf16[768,3072] strides[1,768], b: bf16[3072]) {"
    "  p: f32 = matmul(x, w) s = add(p, b) y: bf16 = gelu_tanh(s) return y }";

START_TEST(linear_gelu_is_one_kernel) { ASSERT_AGREES(.graph = linear_gelu, .sizes = "M=1;M=100", .launches = 1); }
END_TEST

START_TEST(linear_gelu_fills_a_gpu) {
    ASSERT_AGREES(.graph = linear_gelu, .sizes = "M=1;M=100;M=4096", .launches = 1, .needs_gpu = true);
}
END_TEST

START_TEST(a_wide_range_gets_a_kernel_for_each_part) {
    const char *graph =
        "size M in 1..16384 graph f(a: bf16[M,4096], b: bf16[4096,4096] strides[1,4096]) { y = matmul(a, b) return y }";
    const char *listing = test_listing(graph, (fw_compile_options){0}, "ptx");
    ck_assert_int_gt(test_count_matches(listing, ".entry"), 3);
    ck_assert_int_eq(
        test_count_matches(test_listing(graph, (fw_compile_options){.knobs = "tile_m=128"}, "ptx"), ".entry"), 1);
    ASSERT_AGREES(.graph = graph, .sizes = "M=1;M=16;M=17;M=64;M=65;M=300;M=513;M=1100;M=16384", .needs_gpu = true);
    ASSERT_AGREES(.graph = "size M in 1..16384 graph f(a: f16[M,2048], b: f16[2048,128]) { y = matmul(a, b) return y }",
                  .sizes = "M=1;M=16;M=17;M=64;M=65;M=300");
}
END_TEST

static const char *const batched[][2] = {
    {"f16[3,40,64]", "f16[3,64,24]"},
    {"f16[3,40,64]", "f16[64,24]"},                    /* folds into M */
    {"f16[3,40,64] strides[64,192,1]", "f16[64,24]"},  /* must not */
    {"f16[3,40,64] strides[2560,1,40]", "f16[64,24]"}, /* nor this */
    {"f16[40,64]", "f16[3,64,24]"},
    {"f16[2,1,40,64]", "f16[1,3,64,24]"},
    {"f16[2,3,40,64]", "f16[2,1,64,24]"}, /* only the inner batch folds */
    {"f16[5,1,64]", "f16[64,24]"},
    {"f16[3,8,16] strides[0,16,1]", "f16[3,16,8] strides[0,8,1]"},
    {"f16[2,2,2,2,8,16]", "f16[2,2,2,2,16,8]"}, /* more axes than a tensor map has */
    {"f32[3,5,7]", "f32[7,9]"},
};

START_TEST(batches_broadcast_and_fold) {
    ASSERT_AGREES(.graph = product(batched[_i / 2][0], batched[_i / 2][1], "f32"), .target = engine_targets[_i % 2],
                  .launches = 1);
}
END_TEST

/* Loaders */

static const struct {
    const char *a, *b, *method;
} loaded[] = {
    {"f16[70,75] strides[80,1]", "f16[75,37] strides[40,1]", "A by TMA, B by TMA"},
    {"f16[70,76]", "f16[76,38]", "A by cp.async, B by cp.async"},
    {"f16[70,75] strides[1,76]", "f16[75,37] strides[1,78]", "A by cp.async, B by cp.async"},
    {"f16[70,80] align 8", "f16[80,40]", "A by cp.async, B by TMA"},
    {"f16[70,80]", "f16[80,40] align 4", "A by TMA, B by cp.async"},
    {"f16[70,80] align 2", "f16[80,40]", "(the general way), B by TMA"},
    {"f16[70,80]", "f16[80,37]", "A by TMA, B by computing"},
    {"f16[70,76]", "f16[76,40] strides[80,2]", "A by cp.async, B by computing"},
    {"f16[70,75] strides[1,71]", "f16[75,37] strides[1,75]", "(the general way), B by computing"},
    {"f16[70,80] strides[0,1]", "f16[80,40] strides[1,0]", "A by cp.async, B by cp.async"},
    {"i8[70,144] strides[1,80]", "i8[144,48]", "computed in registers, B by computing"},
};

/* Without the layout pass, which might convert an operand for a faster loader. */
START_TEST(strides_and_alignment_pick_the_loader) {
    const char *graph = product(loaded[_i].a, loaded[_i].b, "f32");
    ASSERT_AGREES(.graph = graph, .passes = "fuse", .knobs = "swap=0", .method = loaded[_i].method,
                  .seed = (uint64_t)_i);
    ASSERT_AGREES(.graph = graph, .passes = "fuse", .target = "sm_80", .seed = (uint64_t)_i);
}
END_TEST

/* Types */

static const char *const typed[][3] = {
    {"f32", "f32", "f32"},       {"f64", "f64", "f64"},       {"i8", "i8", "i32"},      {"u8", "i8", "i32"},
    {"u8", "u8", "i64"},         {"i8", "i8", "f32"},         {"i32", "i32", "i32"},    {"i64", "i32", "i64"},
    {"f8e4m3", "f8e4m3", "f32"}, {"f8e5m2", "f8e4m3", "f16"}, {"f16", "bf16", "f32"},   {"bf16", "i8", "bf16"},
    {"f16", "i4", "f16"},        {"f4e2m1", "f4e2m1", "f32"}, {"f8e4m3", "f16", "f16"}, {"f32", "f16", "f32"},
    {"f16", "f16", "f64"},       {"f16", "f16", "f8e4m3"},    {"f16", "f16", "f4e2m1"}, {"i32", "f16", "f32"},
};

START_TEST(every_type_multiplies) {
    const char *const *types = typed[_i / 2];
    const char *a = fw_format(test_arena(), "%s[35,144]", types[0]);
    const char *b = fw_format(test_arena(), "%s[144,24] strides[1,144]", types[1]);
    ASSERT_AGREES(.graph = product(a, b, types[2]), .target = engine_targets[_i % 2]);
}
END_TEST

static const char *const tf32_layouts[][2] = {{"f32[70,100]", "f32[100,72] strides[1,100]"},
                                              {"f32[70,100]", "f32[100,72]"},
                                              {"f32[70,99]", "f32[99,72] strides[1,99]"},
                                              {"f32[70,100] strides[1,72]", "bf16[100,72]"}};

START_TEST(tf32_is_used_only_where_asked_for) {
    const char *const *types = tf32_layouts[_i / 2];
    ASSERT_AGREES(.graph =
                      fw_format(test_arena(), "graph f(a: %s, b: %s) { y = matmul(a, b, precision=tf32) return y }",
                                types[0], types[1]),
                  .target = engine_targets[_i % 2], .passes = "fuse", .method = _i % 2 ? "mma.sync" : "wgmma");
    ASSERT_AGREES(.graph = product(types[0], types[1], "f32"), .target = engine_targets[_i % 2],
                  .method = "plain arithmetic");
}
END_TEST

/* 1 + 3/4096 lies nearer to the TF32 value above it than to 1. */
START_TEST(tf32_operands_are_rounded_not_truncated) {
    const double x = 1 + 3.0 / 4096;
    ASSERT_COMPUTES(.graph = "graph f(a: f32[1,4], b: f32[4,1]) { y = matmul(a, b, precision=tf32) return y }",
                    .target = engine_targets[_i],
                    .inputs = TENSORS({"a", VALUES(x, 1, 0, 0)}, {"b", VALUES(1, x, 0, 0)}),
                    .outputs = TENSORS({"y", VALUES(2 + 2.0 / 1024)}));
}
END_TEST

START_TEST(nan_and_infinity_stay_in_their_rows_and_columns) {
    ASSERT_AGREES(.graph = product("f16[70,9] strides[16,1]", "f16[9,40]", "f32"), .target = engine_targets[_i],
                  .special_values = true);
    ASSERT_AGREES(.graph = product("f32[37,5]", "f32[5,21]", "f32"), .target = engine_targets[_i],
                  .special_values = true);
}
END_TEST

/* Fusion. Each is written as one, so that the test does not depend on what the cost model thinks. */

static const struct {
    const char *inputs, *body, *outputs;
} fused[] = {
    /* Prologues. The first is not zero where K is padded. */
    {"", "e = exp(a) y = matmul(e, b)", "y"},
    {", c: f16[72]", "s = mul(a, c) r = reciprocal(b) y = matmul(s, r)", "y"},
    {", c: i4[72,48]", "w: f16 = mul(c, 0.25) s = add(w, b) y = matmul(a, s)", "y"},
    {", c: i32[30,1]", "g = gather(a, c) y = matmul(g, b)", "y"},
    {"", "s = slice(a, start=8) t = slice(b, axis=0, stop=64) y = matmul(s, t)", "y"},
    {"", "s = slice(a, start=1) t = slice(b, axis=0, start=1) y = matmul(s, t)", "y"},
    {"", "s = reverse(a, axes=[0]) t = reverse(b, axes=[1]) y = matmul(s, t)", "y"},
    {"", "s = pad(a, before=[3,0], after=[2,0]) t = concat(b, b) y = matmul(s, t)", "y"},
    {"", "s = transpose(a) t = transpose(b) y = matmul(t, s)", "y"},
    /* Epilogues */
    {", c: f16[70,48]", "p: f32 = matmul(a, b) y: f16 = add(p, c)", "y"},
    {", c: f32[70,48] strides[1,70]", "p: f32 = matmul(a, b) y = mul(p, c)", "y"},
    {", c: f32[70,1]", "p = matmul(a, b) s = mul(p, c) y: bf16 = silu(s)", "y"},
    {", c: f32[] by_value", "p: f32 = matmul(a, b) y: f8e4m3 = mul(p, c)", "y"},
    {"", "p: f32 = matmul(a, b) i = iota(shape=[70,1], axis=0) m = lt(i, 33) y = select(m, p, -inf)", "y"},
    {"", "p: f32 = matmul(a, b) h: f16 = relu(p) d: f64 = neg(p) m = gt(p, 0.0)", "p, h, d, m"},
    {", c: f16[48]", "p = matmul(a, b) e = exp(c) y = add(p, e)", "y, e"},
    {"", "p = matmul(a, b) y = transpose(p)", "y"},
    {"", "p = matmul(a, b) r = reshape(p, shape=[2,35,3,16]) y = transpose(r, order=[0,2,1,3])", "y"},
    {"", "p = matmul(a, b) y = reshape(p, shape=[-1])", "y"},
    {"", "p = matmul(a, b) r = slice(p, axis=0, start=3, step=2) y = slice(r, start=8, stop=40)", "y"},
    {", c: f16[3,1,1]", "p = matmul(a, b) y = mul(p, c)", "y"},
    /* Several products of one A */
    {"", "p: f32 = matmul(a, b) g = slice(p, stop=24) u = slice(p, start=24) s = silu(g) y: f16 = mul(s, u)", "y"},
    {"", "p = matmul(a, b) g = slice(p, step=2) u = slice(p, start=1, step=2) y = mul(g, u)", "y"},
    {", c: f16[72,48]", "g = matmul(a, b) u = matmul(a, c) s = gelu(g) y = mul(s, u)", "y, u"},
    {", c: f16[72,144] strides[1,72]",
     "p = matmul(a, c) q = slice(p, stop=48) k = slice(p, start=48, stop=96) v = slice(p, start=96)", "q, k, v"},
};

START_TEST(prologues_and_epilogues_run_in_the_kernel) {
    const char *operands = *fused[_i / 2].inputs ? "a, b, c" : "a, b";
    const char *outputs = fused[_i / 2].outputs;
    const char *graph = fw_format(
        test_arena(), "graph f(a: f16[70,72], b: f16[72,48]%s) { %s = fusion(%s) body(%s) { %s yield %s } return %s }",
        fused[_i / 2].inputs, outputs, operands, operands, fused[_i / 2].body, outputs, outputs);
    ASSERT_AGREES(.graph = graph, .target = engine_targets[_i % 2], .launches = 1);
}
END_TEST

static const char *const written[] = {
    "y: f16 strides[1,70] = matmul(a, b) return y",
    "y: f16 strides[49,1] = matmul(a, b) return y",
    "y: f16 strides[56,1] = matmul(a, b) return y",
    "y: f32 align 4 = matmul(a, b) return y",
    "p = matmul(a, b) y = slice(p, stop=16) z = slice(p, start=16) return y, z",
    "p = matmul(a, b) g = slice(p, step=2) u = slice(p, start=1, step=2) y = mul(g, u) return y",
    "p: f32 = matmul(a, b) y: f16 over c = add(p, c) return y",
    "p: f32 = matmul(a, b) r = reverse(c, axes=[0]) y: f16 over c = add(p, r) return y",
    "t = transpose(b) y: f16 over a = matmul(c, t) z = neg(a) return y, z",
    "w = slice(b, axis=0, stop=48) y: f16 over c = matmul(c, w) return y",
};

START_TEST(outputs_may_be_strided_split_or_in_place) {
    ASSERT_AGREES(.graph = fw_format(test_arena(), "graph f(a: f16[70,72], b: f16[72,48], c: f16[70,48]) { %s }",
                                     written[_i / 2]),
                  .target = engine_targets[_i % 2]);
}
END_TEST

START_TEST(one_product_feeds_the_next) {
    ASSERT_AGREES(.graph = "size M in 1..200 graph f(x: f16[M,40], u: f16[40,77], v: f16[77,24]) {"
                           "  p = matmul(x, u) h = relu(p) y = matmul(h, v) return y }",
                  .sizes = "M=1;M=131", .target = engine_targets[_i], .seed = 3);
}
END_TEST

/* Knobs */

static const struct {
    const char *target, *knobs;
} settings[] = {
    {"sm_90", "tile_m=64,tile_n=16,pingpong=0,stages=2"},
    {"sm_90", "tile_m=64,tile_n=256,pingpong=1,stages=3"},
    {"sm_90", "tile_m=128,tile_n=48,pingpong=1,stages=2,band=2"},
    {"sm_90", "tile_m=128,tile_n=256,pingpong=0"},
    {"sm_90", "tile_m=192,tile_n=80,pingpong=0"},
    {"sm_90", "tile_m=256,tile_n=112,pingpong=0"},
    {"sm_90", "tile_m=64,tile_n=32,cluster_m=2,cluster_n=1,pingpong=1,band=2"},
    {"sm_90", "tile_m=128,tile_n=64,cluster_m=1,cluster_n=2,pingpong=0,stages=2"},
    {"sm_90", "tile_m=64,tile_n=64,cluster_m=2,cluster_n=2,pingpong=1,stages=2"},
    {"sm_90", "tile_m=64,tile_n=64,cluster_m=4,cluster_n=1,band=1"},
    {"sm_90", "tile_m=64,tile_n=32,cluster_m=1,cluster_n=4,band=3,stages=16"},
    {"sm_90", "cluster_m=4"},
    {"sm_90", "swap=1,tile_m=64,tile_n=16,tile_k=256"},
    {"sm_90", "swap=1,tile_m=128,tile_n=144,cluster_m=1,cluster_n=2"},
    {"sm_90", "swap=1,tile_m=128,tile_n=32,tile_k=128,splits=2"},
    {"sm_80", "swap=1,tile_m=128,tile_n=16,tile_k=128"},
    {"sm_80", "tile_m=64,tile_n=32,stages=2,band=3"},
    {"sm_80", "tile_m=128,tile_n=128,stages=4"},
    {"sm_80", "tile_m=192,tile_n=96"},
    {"sm_80", "tile_m=256,tile_n=64"},
};

START_TEST(every_setting_agrees) {
    const char *b = _i % 2 ? "f16[136,168]" : "f16[136,168] strides[1,136]";
    ASSERT_AGREES(.graph = product("f16[264,136]", b, "f16"), .target = settings[_i].target,
                  .knobs = settings[_i].knobs, .seed = (uint64_t)_i);
}
END_TEST

/* A seed also orders the emulator's warps and times its asynchronous work. */
START_TEST(pipelines_hold_under_any_schedule) {
    const uint64_t seed = 100 + (uint64_t)_i;
    const char *tile = "tile_m=64,tile_n=32,stages=2";
    const char *in_turns = fw_format(test_arena(), "%s,pingpong=1", tile);
    ASSERT_AGREES(.graph = product("f16[200,136]", "f16[136,136]", "f16"), .seed = seed, .target = "sm_90",
                  .knobs = fw_format(test_arena(), "%s,cluster_m=2", in_turns));
    ASSERT_AGREES(.graph = product("f16[130,132]", "f16[132,131]", "f32"), .seed = seed, .target = "sm_90",
                  .passes = "fuse", .knobs = in_turns);
    ASSERT_AGREES(.graph = product("f16[130,136]", "f16[136,72]", "f16"), .seed = seed, .target = "sm_80",
                  .knobs = tile);
}
END_TEST

static const struct {
    const char *target, *knobs, *complaint;
} misfits[] = {
    {"sm_90", "tile_m=256,tile_n=256", "too many registers"},
    {"sm_90", "tile_m=128,tile_n=256,stages=16", "shared memory"},
    {"sm_90", "cluster_m=4,cluster_n=2", "at most 4 blocks"},
    {"sm_90", "tile_n=16,cluster_m=4", "in eights"},
    {"sm_90", "tile_m=100", "tile_m"},
    {"sm_90", "cluster_m=3", "cluster_m"},
    {"sm_80", "tile_n=48", "multiple of 32"},
    {"sm_80", "pingpong=1", "pingpong"},
    {"sm_86", "tile_m=128,tile_n=128,stages=4", "shared memory"},
};

START_TEST(a_swap_that_does_not_fit_blames_the_knob) {
    fw_compile_options options = {sizeof options, "ptx", "sm_90", .knobs = "swap=1"};
    const fw_graph *graph = test_graph("graph f(x: f16[64,64], w: f16[64,64]) { y = fusion(x, w) body(x, w) {"
                                       "  n = layer_norm(x) y = matmul(n, w) yield y } return y }");
    fw_plan *plan = NULL;
    ASSERT_FAILS(fw_compile(graph, &options, &plan), FW_INVALID, "with these knobs, its operand needs a reduction");
}
END_TEST

START_TEST(knobs_that_do_not_fit_are_errors) {
    fw_compile_options options = {sizeof options, "ptx", misfits[_i].target, .knobs = misfits[_i].knobs};
    fw_plan *plan = NULL;
    ASSERT_FAILS(fw_compile(test_graph(product("f16[512,512]", "f16[512,512] strides[1,512]", "f16")), &options, &plan),
                 FW_INVALID, misfits[_i].complaint);
}
END_TEST

START_TEST(a_square_cluster_must_share_a_load) {
    const char *b = "bf16[256,16] strides[1,258]";
    const char *knobs =
        "splits=1,cluster_k=1,tile_k=64,pingpong=0,tile_m=64,tile_n=32,swap=0,stages=2,cluster_m=2,cluster_n=2";
    fw_compile_options options = {sizeof options, "ptx", "sm_90", .knobs = knobs};
    fw_plan *plan = NULL;
    ASSERT_FAILS(fw_compile(test_graph(product("bf16[900,256] strides[258,1]", b, "f32")), &options, &plan), FW_INVALID,
                 "needs an operand that TMA loads");
    ASSERT_AGREES(.graph = product("bf16[900,256]", b, "f32"), .target = "sm_90", .knobs = knobs,
                  .method = "A by TMA, B by cp.async");
}
END_TEST

START_TEST(a_band_spans_an_operand_that_stays_in_l2) {
    const fw_compile_options options = {.knobs = "swap=0,tile_m=128,tile_n=256,cluster_m=2"};
    const char *b = "f16[512,65536] strides[1,512]";
    ck_assert_ptr_nonnull(strstr(test_listing(product("f16[6144,512]", b, "f16"), options, "explain"), "band=24 "));
    ck_assert_ptr_nonnull(strstr(test_listing(product("f16[61440,512]", b, "f16"), options, "explain"), "band=8 "));
}
END_TEST

START_TEST(weights_leave_l2_first_unless_their_stream_is_long) {
    static const struct {
        const char *b, *knobs, *streams;
    } weights[] = {
        {"f16[4096,14336] strides[1,4096]", "swap=1,tile_m=128,tile_k=64", "streams=1 "},
        {"f16[4096,28672] strides[1,4096]", "swap=1,tile_m=128,tile_k=64", "streams=0 "},
        {"f16[4096,28672] strides[1,4096]", "swap=1,tile_m=64,tile_k=128", "streams=1 "},
        {"f16[4096,57344] strides[1,4096]", "swap=1,tile_m=64,tile_k=128", "streams=0 "},
    };
    const char *text = test_listing(product("f16[1,4096]", weights[_i].b, "f16"),
                                    (fw_compile_options){.knobs = weights[_i].knobs}, "explain");
    ck_assert_ptr_nonnull(strstr(text, weights[_i].streams));
}
END_TEST

/* Or racecheck would report the reads of the other lanes. There are eight consuming warps. */
START_TEST(every_lane_releases_the_copies_that_it_has_read) {
    const fw_compile_options options = {.target = "sm_80", .knobs = "stages=3,splits=1"};
    const char *ptx = test_listing(product("f16[512,512]", "f16[512,512]", "f16"), options, "ptx");
    ck_assert_int_eq(test_count_matches(ptx, "], 256;"), 3);
}
END_TEST

TEST_SUITE(matmul, tests) {
    const int engines = FW_COUNT(engine_targets);
    tcase_add_loop_test(tests, halves_multiply_in_all_four_layouts, 0, 8);
    tcase_add_loop_test(tests, every_target_multiplies, 0, FW_COUNT(targets));
    tcase_add_loop_test(tests, dims_may_be_ragged_one_or_zero, 0, engines * FW_COUNT(edge_shapes));
    tcase_add_loop_test(tests, a_short_last_step_multiplies_only_what_k_fills, 0, 2 * FW_COUNT(last_steps));
    tcase_add_test(tests, each_term_and_each_shift_of_a_halo_has_a_short_step);
    tcase_add_loop_test(tests, one_plan_serves_every_size, 0, engines);
    tcase_add_test(tests, rows_may_end_within_a_vector);
    tcase_add_loop_test(tests, k_may_be_split, 0, 2 * FW_COUNT(split_graphs));
    tcase_add_loop_test(tests, k_may_be_split_within_a_cluster, 0, 4);
    tcase_add_test(tests, few_tiles_of_a_long_product_are_split);
    tcase_add_test(tests, linear_gelu_is_one_kernel);
    tcase_add_test(tests, linear_gelu_fills_a_gpu);
    tcase_add_test(tests, a_wide_range_gets_a_kernel_for_each_part);
    tcase_add_loop_test(tests, batches_broadcast_and_fold, 0, engines * FW_COUNT(batched));
    tcase_add_loop_test(tests, strides_and_alignment_pick_the_loader, 0, FW_COUNT(loaded));
    tcase_add_loop_test(tests, every_type_multiplies, 0, engines * FW_COUNT(typed));
    tcase_add_loop_test(tests, tf32_is_used_only_where_asked_for, 0, engines * FW_COUNT(tf32_layouts));
    tcase_add_loop_test(tests, tf32_operands_are_rounded_not_truncated, 0, engines);
    tcase_add_loop_test(tests, nan_and_infinity_stay_in_their_rows_and_columns, 0, engines);
    tcase_add_loop_test(tests, prologues_and_epilogues_run_in_the_kernel, 0, engines * FW_COUNT(fused));
    tcase_add_loop_test(tests, outputs_may_be_strided_split_or_in_place, 0, engines * FW_COUNT(written));
    tcase_add_loop_test(tests, one_product_feeds_the_next, 0, engines);
    tcase_add_loop_test(tests, every_setting_agrees, 0, FW_COUNT(settings));
    tcase_add_loop_test(tests, pipelines_hold_under_any_schedule, 0, 4);
    tcase_add_loop_test(tests, weights_leave_l2_first_unless_their_stream_is_long, 0, 4);
    tcase_add_test(tests, a_square_cluster_must_share_a_load);
    tcase_add_test(tests, a_band_spans_an_operand_that_stays_in_l2);
    tcase_add_test(tests, every_lane_releases_the_copies_that_it_has_read);
    tcase_add_test(tests, a_swap_that_does_not_fit_blames_the_knob);
    tcase_add_loop_test(tests, knobs_that_do_not_fit_are_errors, 0, FW_COUNT(misfits));
}
