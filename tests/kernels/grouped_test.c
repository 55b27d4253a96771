/* Grouped matmul, and the pieces of a mixture-of-experts layer round it. */
#include "base/text.h"
#include "base/vec.h"
#include "tests/support/kernel_test.h"

#include <math.h>

static const char *target_of(int number) { return number % 2 ? "sm_80" : "sm_90"; }

#define EXPERTS "x: f16[300,72], w: f16[5,72,80], o: i32[6]"

static const struct {
    const char *graph, *method;
    int launches;
    const char *knobs;
} graphs[] = {
    {"graph f(" EXPERTS ") { y = grouped_matmul(x, w, o) return y }", "grouped matmul", 2},
    {"graph f(x: f32[70,9], w: f32[40,9,7], o: i64[41]) { y = grouped_matmul(x, w, o) return y }", "plain arithmetic"},
    {"graph f(x: bf16[20,136], w: bf16[9,136,136] strides[18496,1,136], o: i32[10]) { y = grouped_matmul(x, w, o) "
     "return y }",
     "transposed"},
    {"graph f(x: f16[1,8], w: f16[1,8,8], o: i32[2]) { y = grouped_matmul(x, w, o) return y }"},
    {"graph f(x: f16[9,8], w: f16[0,8,8], o: i32[1]) { y = grouped_matmul(x, w, o) return y }"},
    /* PyTorch's ends, and a gated pair */
    {"graph f(x: f16[300,72], w: f16[5,72,128], e: i32[5]) { o = pad(e, before=[1], after=[0]) p: f32 = "
     "grouped_matmul(x, w, o)"
     " g = slice(p, stop=64) u = slice(p, start=64) s = silu(g) y: f16 = mul(s, u) return y }",
     "of 2 products", 2},
    /* Gathered rows and scattered results */
    {"graph f(t: f16[99,72], i: i32[300], w: f16[5,72,80], o: i32[6]) { y = fusion(t, i, w, o) body(t, i, w, o) {"
     " x = take(t, i) y = grouped_matmul(x, w, o) yield y } return y }",
     " by cp.async", 2},
    {"graph f(" EXPERTS ", z: f16[320,80], i: i32[300,1]) { y = fusion(x, w, o, z, i) body(x, w, o, z, i) {"
     " p = grouped_matmul(x, w, o) y = scatter(z, i, p) yield y } return y }",
     "from the epilogue of a grouped matmul"},
    {"graph f(" EXPERTS
     ", z: f32[90,80], i: i32[300,1], g: f32[300,1]) { y = fusion(x, w, o, z, i, g) body(x, w, o, z, i, g) {"
     " p: f32 = grouped_matmul(x, w, o) s = mul(p, g) y = scatter(z, i, s, mode=add) yield y } return y }",
     "from the epilogue of a grouped matmul"},
    /* Scales and amax for each expert */
    {"graph f(" EXPERTS ", a: f32[5,1]) { p: f32 = grouped_matmul(x, w, o) s = segment_broadcast(a, o, rows=300)"
     " y: f16 = mul(p, s) r = reduce_amax(y, axes=[1]) m = segment_reduce(r, o, mode=max) return y, m }"},
    {"graph f(" EXPERTS
     ") { y, m, c = fusion(x, w, o) body(x, w, o) { y: f32 = grouped_matmul(x, w, o) m = reduce_amax(y)"
     " c = reduce_sum(y, axes=[0]) yield y, m, c } return y, m, c }",
     "reductions", 3},
    {"graph f(x: f8e4m3[300,256], w: f8e4m3[3,256,128] strides[32768,1,256], o: i32[4], s: f32[300,2], t: f32[3,2,1]) {"
     " y: bf16 = grouped_matmul(x, w, o, s, t) return y }",
     "scaled after each step"},
    {"graph f(x: f16[40,256], q: i4[3,256,128] strides[32768,1,256], s: f16[3,2,128], o: i32[4]) { y = fusion(x, q, s, "
     "o) body(x, q, s, o) {"
     " w = block_dequantize(q, s, block=[128,1]) y = grouped_matmul(x, w, o) yield y } return y }",
     "computed in registers", 2, "swap=1"},
    /* Gradients */
    {"graph f(d: f16[300,80], w: f16[5,72,80], o: i32[6]) { t = transpose(w) y = grouped_matmul(d, t, o) return y }",
     "grouped matmul", 2},
    {"graph f(x: f16[300,72], d: f16[300,80], o: i32[6]) { t = transpose(x) y: f32 = grouped_matmul(t, d, o) return y "
     "}",
     "grouped matmul", 2},
    {"graph f(x: f16[70,300], d: f16[300,37], o: i32[4]) { y = grouped_matmul(x, d, o) return y }"},
    {"graph f(t: f16[99,72], i: i32[300], d: f16[300,80], o: i32[6], s: f32[5,1,1]) { x = take(t, i) u = transpose(x)"
     " p: f32 = grouped_matmul(u, d, o) y = mul(p, s) return y }"},
};

START_TEST(grouped_products_agree) {
    ASSERT_AGREES(.graph = graphs[_i / 2].graph, .target = target_of(_i), .method = graphs[_i / 2].method,
                  .launches = graphs[_i / 2].launches, .knobs = graphs[_i / 2].knobs, .seed = (uint64_t)_i);
}
END_TEST

static const char *const settings[] = {"swap=0,tile_m=128,tile_n=32,pingpong=0,stages=2",
                                       "swap=0,tile_m=64,tile_n=32,pingpong=1,stages=2",
                                       "swap=0,tile_m=64,tile_n=32,cluster_m=2,cluster_n=2",
                                       "swap=1,tile_m=64,tile_n=48,pingpong=1,cluster_m=1,cluster_n=1",
                                       "swap=0,tile_m=64,tile_n=16,queue=1,cluster_m=1,cluster_n=1",
                                       "swap=0,tile_m=128,tile_n=16,queue=1,cluster_m=2,cluster_n=1,lookahead=1",
                                       "swap=0,tile_m=64,tile_n=32,pingpong=0,queue=0"};

START_TEST(every_setting_agrees) {
    ASSERT_AGREES(.graph = _i % 2 ? graphs[0].graph
                                  : "graph f(x: f16[72,300] strides[1,72], d: f16[300,80], o: i32[6]) { y = "
                                    "grouped_matmul(x, d, o) return y }",
                  .target = "sm_90", .knobs = settings[_i / 2], .seed = (uint64_t)_i);
}
END_TEST

/* Each row must count once in the sums, whichever block of a pair takes it. */
START_TEST(a_pair_of_blocks_shares_a_short_tail) {
    ASSERT_AGREES(.graph =
                      "graph f(x: f16[700,72], w: f16[5,72,80], o: i32[6]) { y, c = fusion(x, w, o) body(x, w, o) {"
                      " y: f32 = grouped_matmul(x, w, o) c = reduce_sum(y, axes=[0]) yield y, c } return y, c }",
                  .target = "sm_90", .knobs = "swap=0,tile_m=128,tile_n=32,queue=1,cluster_m=2", .seed = (uint64_t)_i);
}
END_TEST

START_TEST(rows_and_groups_may_be_named) {
    ASSERT_AGREES(.graph =
                      "size T in 0..400 size G in 1..70 graph f(x: f16[T,40], w: f16[G,40,24], o: i32[G + 1]) {"
                      " y = grouped_matmul(x, w, o) t = transpose(x) d: f32 = grouped_matmul(t, y, o) return y, d }",
                  .sizes = "T=0,G=2;T=1,G=1;T=200,G=3;T=90,G=67", .target = target_of(_i));
}
END_TEST

START_TEST(experts_may_be_a_list_of_buffers) {
    enum { BUFFERS = 40 };
    fw_text inputs = {.arena = test_arena()};
    fw_text names = {.arena = test_arena()};
    for (int i = 0; i < BUFFERS; i++) {
        fw_text_printf(&inputs, ", w%d: f16[1,72,80] strides[5760,1,72]", i);
        fw_text_printf(&names, "%sw%d", i ? ", " : "", i);
    }
    ASSERT_AGREES(
            .graph = fw_format(
                test_arena(),
                "graph f(x: f16[200,72], o: i32[%d]%s) { w = concat(%s, axis=0) y = grouped_matmul(x, w, o) return y }",
                BUFFERS + 1, inputs.data, names.data),
            .target = target_of(_i), .launches = 2);
}
END_TEST

/* The offsets fall, repeat and leave their range. Rows 0 and 5 are in no group. */
START_TEST(what_lies_outside_a_group_never_reaches_a_result) {
    ASSERT_COMPUTES(.graph = "graph f(x: f16[6,1], w: f16[4,1,1], o: i32[5]) { y = grouped_matmul(x, w, o) return y }",
                    .target = target_of(_i),
                    .inputs = TENSORS({"x", VALUES(NAN, 1, 2, 3, 4, NAN)}, {"w", VALUES(10, NAN, NAN, 100)},
                                      {"o", VALUES(1, 3, 3, -7, 5)}),
                    .outputs = TENSORS({"y", VALUES(0, 10, 20, 300, 400, 0)}));
    ASSERT_COMPUTES(.graph = "graph f(x: f16[4,1], o: i32[4]) { r = broadcast(x, shape=[4,8]) h: f16 = cast(r) t = "
                             "transpose(h) p = grouped_matmul(t, h, o)"
                             " y = reduce_max(p, axes=[1,2], keep_dims=false) return y, h }",
                    .target = target_of(_i), .inputs = TENSORS({"x", VALUES(NAN, 2, 3, 4)}, {"o", VALUES(1, 3, 3, 99)}),
                    .outputs = TENSORS({"y", VALUES(13, 0, 16)}));
}
END_TEST

TEST_SUITE(grouped, tests) {
    tcase_add_loop_test(tests, grouped_products_agree, 0, 2 * FW_COUNT(graphs));
    tcase_add_loop_test(tests, every_setting_agrees, 0, 2 * FW_COUNT(settings));
    tcase_add_loop_test(tests, a_pair_of_blocks_shares_a_short_tail, 0, 3);
    tcase_add_loop_test(tests, rows_and_groups_may_be_named, 0, 2);
    tcase_add_loop_test(tests, experts_may_be_a_list_of_buffers, 0, 2);
    tcase_add_loop_test(tests, what_lies_outside_a_group_never_reaches_a_result, 0, 2);
}
