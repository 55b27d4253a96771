/* Maps and reductions against the reference, through each way that a sweep can be laid out. */
#include "base/dtype.h"
#include "base/text.h"
#include "base/vec.h"
#include "tests/support/kernel_test.h"

#include <math.h>

/* Maps */

static const char *const maps[] = {
    "graph f(x: f16[64,128], z: f16[64,128]) { y = add(x, z) return y }",
    "graph f(x: bf16[37,131]) { y = gelu(x) return y }",
    "graph f(x: f32[37,131] strides[132,1]) { y: f16 strides[136,1] = tanh(x) return y }",
    "graph f(x: f32[3,4099] strides[4100,1]) { y: f32 strides[4104,1] = neg(x) return y }",
    "graph f(x: f16[5,1,72], z: f16[9,1], s: f32[]) { t = mul(x, z) y = add(t, s) return y }",
    "graph f(x: f16[1003] align 2, z: u8[1003] align 1) { y: f32 align 4 = sub(x, z) return y }",
    "graph f(x: f64[]) { y = exp(x) return y }",
    "graph f(x: i8[2,3,2,3,2,3,2,3]) { y = transpose(x, order=[7,5,3,1,6,4,2,0]) return y }",
    "graph f(x: f16[8,264]) { a = slice(x, start=1, stop=257) b = slice(x, start=8) y = sub(a, b) return y }",
    "graph f(x: f16[8,256]) { r = reverse(x, axes=[1]) y = mul(x, r) return y }",
    "graph f(x: f16[8,64], z: f16[8,37]) { c = concat(x, z, x) y = pad(c, 2.0, before=[1,3], after=[2,8]) return y }",
    "graph f(x: f32[9,40]) { y = pad(x, before=[2,4], after=[1,4], mode=edge) return y }",
    "graph f(x: f32[40,96]) { y: f32 over x = sigmoid(x) m = gt(x, 0.0) return y, m }",
};

START_TEST(maps_are_one_kernel) { ASSERT_AGREES(.graph = maps[_i], .launches = 1); }
END_TEST

START_TEST(one_map_serves_every_size) {
    ASSERT_AGREES(.graph = "size M in 0..100 size N in 0..5000 "
                           "graph f(x: f16[M,N], b: f16[N]) { y = add(x, b) e = exp(b) return y, e }",
                  .sizes = "M=1,N=1;M=3,N=4099;M=0,N=7;M=7,N=0;M=100,N=24");
}
END_TEST

START_TEST(sizes_may_multiply_past_64_bits_at_their_largest) {
    ASSERT_AGREES(.graph = "size M in 3..16777216 size K in 3..4096 graph f(x: f32[M,3,3,M,3,K,3,2]) {"
                           " y = reduce_mean(x, axes=[0,1,2,3,4,5,7]) return y }",
                  .sizes = "M=3,K=4");
}
END_TEST

START_TEST(indices_stay_short_through_many_reshapes) {
    static const char *const shapes[] = {"[2*M,3*N]", "[3*M,2*N]", "[N,6*M]"};
    fw_text graph = {.arena = test_arena()};
    fw_text_add(&graph, "size M in 1..50 size N in 1..50 graph f(t0: f32[M,N,6]) {");
    for (int i = 0; i < 30; i++)
        fw_text_printf(&graph, " r%d = reshape(t%d, shape=%s) t%d = transpose(r%d)", i, i, shapes[i % 3], i + 1, i);
    fw_text_add(&graph, " y = pad(t30, before=[1,2], after=[2,1]) return y }");
    ASSERT_AGREES(.graph = fw_text_string(&graph), .sizes = "M=5,N=7", .launches = 1);
}
END_TEST

START_TEST(offsets_stay_short_when_many_dims_are_sums) {
    const char *graph = fw_format(test_arena(),
                                  "size A in 1..4 size B in 1..4 size C in 1..4 size D in 1..4 size E in 1..4"
                                  " graph f(x: f32[2,A,B,C,D,E]) {"
                                  " y = pad(x, before=[1,1,1,1,1], after=[1,0,2,1,1], mode=%s) return y }",
                                  _i ? "edge" : "constant");
    ASSERT_AGREES(.graph = graph, .sizes = "A=1,B=2,C=3,D=4,E=3");
}
END_TEST

static const char *const turned[] = {
    "graph f(x: f16[96,160]) { y = transpose(x) return y }",
    "graph f(x: f32[67,131]) { y = transpose(x) return y }",
    "graph f(x: u8[3,80,144]) { y = transpose(x) return y }",
    "graph f(x: f64[70,66], z: i32[70,66], w: f16[66,70]) { s = add(x, z) t = transpose(s) y = mul(t, w) return y }",
    "graph f(x: bf16[2,24,9,16]) { y = transpose(x, order=[0,2,3,1]) return y }",
    "graph f(x: f16[96,160] strides[1,96]) { y: f4e2m1 = cast(x) return y }",
};

START_TEST(transposes_go_through_shared_memory) {
    ASSERT_AGREES(.graph = turned[_i], .launches = 1, .method = "through shared memory", .seed = (uint64_t)_i);
}
END_TEST

static const char *const nibbles[] = {
    "graph f(x: f32[7,33]) { y: i4 = mul(x, 3.0) return y }",
    "graph f(x: f16[7,33]) { y: f4e2m1 strides[34,1] = cast(x) return y }",
    "graph f(x: f16[7,33]) { y: f4e2m1 strides[1,7] = cast(x) return y }",
    "graph f(x: i4[7,33]) { y = transpose(x) return y }",
    "graph f(x: i4[7,33]) { y = slice(x, start=1, step=3) return y }",
    "graph f(x: f32[7,33]) { y: f4e2m1 = reduce_max(x, axes=[1]) return y }",
    "graph f(x: f32[7,33]) { m = reduce_amax(x, axes=[1]) y: f4e2m1 = div(x, m) return y }",
    "graph f(x: i4[7,33]) { y: i4 = scan(x) return y }",
    "graph f(x: f32[0,1,5]) { y: i4 = cast(x) return y }",
    "size N in 8..40 graph f(x: f32[0,N + 2]) { y: i4 = cast(x) return y }",
    "size N in 1..40 graph f(x: f32[3,N]) { y: i4 = cast(x) return y }",
    "size N in 1..40 graph f(x: f32[3,N + 1]) { y: f4e2m1 = cast(x) return y }",
    "size N in 1..40 graph f(x: f32[N - 1,N + 1,3,N + 1]) { y: i4 = cast(x) return y }",
};

START_TEST(four_bit_rows_may_share_bytes) {
    ASSERT_AGREES(.graph = nibbles[_i], .sizes = *nibbles[_i] == 's' ? "N=9;N=12" : NULL);
}
END_TEST

static const char *const wide[] = {
    "graph f(x: f16[4096,1024], b: f16[1024]) { y = add(x, b) return y }",
    "size M in 1..9999 size N in 8..8192 multiple of 8 graph f(x: bf16[M,N]) { y = silu(x) return y }",
    "graph f(x: f32[4096,1024]) { y = transpose(x) return y }",
    "graph f(x: bf16[4096,1024], w: bf16[1024]) { y = rms_norm(x, w) return y }",
};

START_TEST(aligned_tensors_move_sixteen_bytes_at_a_time) {
    const char *ptx = test_listing(wide[_i], (fw_compile_options){0}, "ptx");
    ck_assert_int_gt(test_count_matches(ptx, "st.global"), 0);
    ck_assert_int_eq(test_count_matches(ptx, "ld.global"), test_count_matches(ptx, "ld.global.v4.b32"));
    ck_assert_int_eq(test_count_matches(ptx, "st.global"), test_count_matches(ptx, "st.global.v4.b32"));
}
END_TEST

/* Conversions */

static const fw_dtype types[] = {FW_F64,    FW_F32, FW_F16, FW_BF16, FW_F8E4M3, FW_F8E5M2, FW_F8E8M0,
                                 FW_F4E2M1, FW_I64, FW_I32, FW_I8,   FW_U8,     FW_I4,     FW_BOOL};

/* Ties, their neighbours, and the ends of each type's range and of its subnormals. */
static const double edges[] = {0.0,
                               -0.0,
                               0.25,
                               0.2500001,
                               0.5,
                               0.75,
                               1.0,
                               -1.0,
                               1.25,
                               1.5,
                               1.75,
                               -2.5,
                               3.0,
                               3.5,
                               5.0,
                               6.0,
                               7.0,
                               7.5,
                               -8.0,
                               -8.5,
                               1.0625,
                               1.0625000001,
                               1.1875,
                               1.125,
                               1.375,
                               0x1.002p0,
                               0x1.0020000001p0,
                               0x1.006p0,
                               0x1.01p0,
                               0x1.0100000001p0,
                               0x1.03p0,
                               127.0,
                               127.9,
                               128.0,
                               -128.9,
                               -129.0,
                               255.0,
                               256.0,
                               448.0,
                               464.0,
                               465.0,
                               -1000.0,
                               57344.0,
                               61440.0,
                               65504.0,
                               65519.9,
                               65520.0,
                               16777217.0,
                               16842753.0,
                               2147483647.0,
                               2147483648.0,
                               -2147483649.0,
                               0x1.0100000001p60,
                               9.3e18,
                               -9.3e18,
                               3.39e38,
                               3.4e38,
                               1e39,
                               0x1p-9,
                               0x1p-10,
                               0.001,
                               0x1.8p-9,
                               0x1p-16,
                               0x1p-17,
                               0x1p-24,
                               0x1p-25,
                               3e-8,
                               0x1p-127,
                               0x1.8p-127,
                               0x1p-126,
                               1e-40,
                               1e-45,
                               1e-300,
                               INFINITY,
                               -INFINITY,
                               NAN};

static double *converted_edges(fw_dtype from, fw_dtype to) {
    double *values = FW_NEW(test_arena(), double, FW_COUNT(edges));
    for (size_t i = 0; i < FW_COUNT(edges); i++) {
        fw_scalar held = fw_convert((fw_scalar){.real = edges[i]}, FW_F64, from);
        values[i] = fw_convert(fw_convert(held, from, to), to, FW_F64).real;
    }
    return values;
}

START_TEST(conversions_are_exact_at_their_edges) {
    const fw_dtype from = types[_i];
    test_tensor outputs[FW_COUNT(types) + 1] = {0};
    fw_text graph = {.arena = test_arena()};
    fw_text_printf(&graph, "graph f(x: %s[%zu]) {", fw_dtype_name(from), FW_COUNT(edges));
    for (size_t i = 0; i < FW_COUNT(types); i++) {
        outputs[i] = (test_tensor){fw_format(test_arena(), "to_%s", fw_dtype_name(types[i])),
                                   converted_edges(from, types[i]), FW_COUNT(edges)};
        fw_text_printf(&graph, " %s: %s = cast(x)", outputs[i].name, fw_dtype_name(types[i]));
    }
    for (size_t i = 0; i < FW_COUNT(types); i++) fw_text_printf(&graph, "%s %s", i ? "," : " return", outputs[i].name);
    fw_text_add(&graph, " }");
    const test_tensor *inputs = TENSORS({"x", converted_edges(from, from), FW_COUNT(edges)});
    ASSERT_COMPUTES(.graph = fw_text_string(&graph), .target = "sm_80", .inputs = inputs, .outputs = outputs);
    ASSERT_COMPUTES(.graph = fw_text_string(&graph), .target = "sm_90", .inputs = inputs, .outputs = outputs);
}
END_TEST

/* Reductions */

static const char *const reductions[] = {
    "reduce_sum",  "reduce_prod",     "reduce_prod_nonzero", "reduce_min",   "reduce_max", "reduce_amax",
    "reduce_mean", "reduce_variance", "reduce_norm1",        "reduce_norm2", "argmax",     "argmin"};

START_TEST(every_reduction_takes_any_axes) {
    static const char *const axes[] = {"[2]", "[0]", "[1]", "[0,2]", "[0,1,2]", "[]"};
    static const char *const inputs[] = {"f32[5,9,44]", "f16[11,3,40]", "i32[7,6,13]", "f64[3,35,5] strides[1,3,105]"};
    for (size_t i = 0; i < FW_COUNT(axes); i++)
        ASSERT_AGREES(.graph = fw_format(test_arena(), "graph f(x: %s) { y = %s(x, axes=%s) return y }",
                                         inputs[(i + (size_t)_i) % FW_COUNT(inputs)], reductions[_i], axes[i]),
                      .special_values = i == 1);
}
END_TEST

START_TEST(every_reduction_splits) {
    const char *graph = fw_format(test_arena(),
                                  "size N in 0..9000 graph f(x: f32[%s]) { t = mul(x, 0.01) u = add(t, 1.0)"
                                  " y = %s(u, axes=[%d]) return y }",
                                  _i % 2 ? "N,5" : "3,N", reductions[_i], _i % 2 ? 0 : 1);
    ASSERT_AGREES(.graph = graph, .knobs = "elements=1,row_threads=32,splits=5", .sizes = "N=1;N=2309", .launches = 2);
}
END_TEST

START_TEST(results_are_written_when_an_inner_reduced_axis_is_empty) {
    ASSERT_AGREES(.graph = "size M in 0..4096 size K in 0..7 graph f(x: f32[21,6,M,K,K]) {"
                           " y = argmin(x, axes=[0,1,2]) s = reduce_sum(x, axes=[0,1,2]) return y, s }",
                  .sizes = "M=0,K=2;M=3,K=2;M=3,K=0", .knobs = _i ? "splits=1" : NULL);
}
END_TEST

START_TEST(a_vector_that_may_be_very_long_is_not_left_to_one_block) {
    ASSERT_AGREES(.graph = "size N in 1..1000000000 graph f(g: f32[N]) { n = reduce_norm2(g) y = div(g, n) return y }",
                  .sizes = "N=1;N=50001", .method = "split among blocks");
}
END_TEST

START_TEST(knobs_that_undo_a_fusion_are_an_error_and_not_a_refusal) {
    const char *graph =
        "graph f(x: f32[4096,1024]) { m = reduce_max(x, axes=[1]) e = sub(x, m) y = reduce_sum(e, axes=[0]) return y }";
    fw_compile_options options = {sizeof options, "ptx", "sm_90", FW_NO_ASSEMBLY, .knobs = "row_threads=1"};
    fw_plan *plan = NULL;
    ASSERT_FAILS(fw_compile(test_graph(graph), &options, &plan), FW_INVALID, "with these knobs");
}
END_TEST

START_TEST(a_block_that_walks_rows_takes_only_the_warps_that_a_row_needs) {
    ASSERT_AGREES(.graph = "size M in 1..100000 graph f(x: bf16[M,5120], z: bf16[M,5120]) { p: f32 = mul(x, z) m = "
                           "reduce_mean(p, axes=[1])"
                           "  y: bf16 = sub(p, m) s = reduce_sum(p, axes=[0]) return y, s }",
                  .sizes = "M=1;M=301", .method = "320 threads");
}
END_TEST

START_TEST(a_sum_that_may_be_very_long_is_split) {
    ASSERT_AGREES(.graph = "size N in 0..1000000000 graph f(x: f32[N]) { y = reduce_norm1(x) return y }",
                  .sizes = "N=0;N=1;N=50001", .method = "split among blocks");
}
END_TEST

static const struct {
    const char *input, *target, *knobs, *method;
} rows[] = {
    {"f16[37,8]", NULL, NULL, "reduce over tiles"},
    {"f32[9,1]", NULL, NULL, NULL},
    {"bf16[9,1000]", NULL, NULL, "reduce over tiles"},
    {"f32[5,1031]", NULL, NULL, "reduce over tiles"},
    {"f16[5,1031] strides[1032,1]", NULL, NULL, "reduce over tiles"},
    {"f32[70,50] strides[1,70]", NULL, NULL, "reduce over tiles"},
    {"f16[19,512]", NULL, "row_threads=1,threads=32", "passes"},
    {"f16[19,512]", NULL, "row_threads=8,threads=64,stages=1", NULL},
    {"f16[3,8192]", NULL, "row_threads=1024,threads=1024,elements=8", NULL},
    {"f16[9,4096]", "sm_90", "row_threads=64,cluster=2,stages=0", "cluster of 2"},
    {"f16[9,4000]", "sm_90", "row_threads=32,threads=64,cluster=4,stages=2", "cluster of 4"},
    {"f32[3,4099]", "sm_90", "row_threads=32,threads=32,cluster=8", "cluster of 8"},
    {"f16[3,4096]", "sm_120", "row_threads=32,cluster=8,stages=3", "cluster of 8"},
    {"f32[3,9000]", "sm_90", "row_threads=32,threads=32,cluster=2", "passes"},
    {"f32[3,5003]", "sm_80", "row_threads=32", "passes"},
    {"f16[2,70000]", "sm_80", NULL, "passes"},
    {"f16[2,70000]", "sm_90", NULL, "cluster"},
};

/* As one fusion, so that the layout under test is the only one. */
START_TEST(rows_are_read_again_on_chip_in_clusters_or_in_passes) {
    const char *graph = fw_format(test_arena(),
                                  "graph f(x: %s) { y, m = fusion(x) body(x) { m: f32 = reduce_max(x, axes=[1])"
                                  " d = sub(x, m) e = exp(d) s = reduce_sum(e, axes=[1]) y = div(e, s) yield y, m }"
                                  " return y, m }",
                                  rows[_i].input);
    ASSERT_AGREES(.graph = graph, .target = rows[_i].target, .knobs = rows[_i].knobs, .method = rows[_i].method,
                  .passes = "fuse", .launches = 1, .seed = (uint64_t)_i);
}
END_TEST

/* With one exchange for each row, only that exchange keeps a block from running two rows ahead of its peer. */
START_TEST(a_cluster_walks_many_rows) {
    ASSERT_AGREES(.graph = "graph f(x: f32[100,192]) { m = reduce_max(x, axes=[1]) y = sub(x, m) return y }",
                  .target = "sm_90", .knobs = "elements=1,cluster=2,stages=2", .method = "cluster of 2",
                  .seed = (uint64_t)_i);
}
END_TEST

START_TEST(a_row_in_place_is_written_in_the_last_pass) {
    ASSERT_AGREES(.graph = "graph f(x: f32[3,5000]) { y: f32 over x = layer_norm(x) return y }", .target = "sm_80",
                  .knobs = "row_threads=32");
}
END_TEST

START_TEST(one_norm_serves_every_size) {
    ASSERT_AGREES(.graph = "size M in 0..50 size N in 1..40000 "
                           "graph f(x: bf16[M,N], w: bf16[N]) { y, mean, inv = layer_norm(x, w) return y, mean, inv }",
                  .sizes = "M=1,N=1;M=0,N=9;M=5,N=333;M=1,N=40000", .target = _i ? "sm_80" : "sm_90");
}
END_TEST

static const char *channels_last_group_norm(int samples, int channels, int side) {
    const char *type = fw_format(test_arena(), "f16[%d,%d,%d,%d] strides[%d,1,%d,%d]", samples, channels, side, side,
                                 side * side * channels, side * channels, channels);
    return fw_format(test_arena(),
                     "graph f(x: %s, w: f16[%d]) { n: f32 = group_norm(x, w, groups=4) y: %s = silu(n) return y }",
                     type, channels, type);
}

START_TEST(channels_last_group_norm_defers_its_inner_axis) {
    ASSERT_AGREES(.graph = "graph f(x: f16[2,1024,4,4]) { y: f32 = reduce_variance(x, axes=[1,3]) return y }",
                  .launches = 2, .method = "second launch");
    ASSERT_AGREES(.graph = "graph f(x: f16[2,4,6,1089] strides[26136,6,1,24]) { m: f32 = reduce_mean(x, axes=[2,3])"
                           " v: f32 = reduce_variance(x, axes=[2,3]) return m, v }",
                  .launches = 2, .method = "second launch");
    ASSERT_AGREES(.graph = channels_last_group_norm(2, 24, 33));
}
END_TEST

START_TEST(channels_last_group_norm_fills_a_gpu) {
    ASSERT_AGREES(.graph = channels_last_group_norm(8, 40, 256), .needs_gpu = true);
}
END_TEST

START_TEST(rows_and_columns_reduce_in_one_sweep) {
    ASSERT_AGREES(.graph = "graph f(dy: bf16[301,256], x: bf16[301,256], mean: f32[301,1], inv: f32[301,1],"
                           " w: bf16[256]) { dx, dw, db = layer_norm_backward(dy, x, mean, inv, w) return dx, dw, db }",
                  .seed = (uint64_t)_i);
}
END_TEST

static const char *const map_settings[] = {"elements=1,threads=32", "elements=128,threads=64",
                                           "elements=8,threads=1024"};

START_TEST(every_map_setting_agrees) {
    ASSERT_AGREES(.graph = "graph f(x: f16[67,200], b: f32[200]) { y = add(x, b) return y }",
                  .knobs = map_settings[_i]);
    ASSERT_AGREES(.graph = "graph f(x: f32[67,33]) { y: i4 = mul(x, 3.0) return y }", .knobs = map_settings[_i]);
}
END_TEST

static const char *const reduction_settings[] = {
    "row_threads=1,threads=32,elements=8,splits=1",      "row_threads=2,threads=64,elements=16,splits=3,stages=1",
    "row_threads=4,threads=128,elements=8,splits=65536", "row_threads=4,threads=32,elements=8,splits=2,stages=8",
    "row_threads=8,threads=1024,elements=1,splits=7",
};

START_TEST(every_reduction_setting_agrees) {
    ASSERT_AGREES(.graph = "graph f(x: f16[1100,24]) { y: f32 = reduce_sum(x, axes=[0]) return y }",
                  .knobs = reduction_settings[_i], .seed = (uint64_t)_i);
    ASSERT_AGREES(.graph = "graph f(x: f16[7,2400]) { y = argmax(x, axes=[1]) return y }",
                  .knobs = reduction_settings[_i], .seed = (uint64_t)_i);
}
END_TEST

START_TEST(reductions_that_would_overflow_shared_memory_stay_apart) {
    ASSERT_AGREES(
            .graph = "size M in 1..4096 graph f(x: f16[33,M]) { p = softmax(x) y, r = rms_norm(p, axes=[0]) return y }",
            .sizes = "M=37", .method = "more than shared memory holds");
}
END_TEST

START_TEST(a_thread_holds_both_halves_of_a_short_rotation) {
    static const char *const sizes[] = {"32", "48"}, *const tiles[] = {"x2x32", "x2x64"};
    ASSERT_AGREES(.graph = fw_format(
                      test_arena(),
                      "graph f(x: bf16[70,3,2*%s], c: bf16[70,1,%s]) { n = rms_norm(x) y = rope(n, c, c) return y }",
                      sizes[_i], sizes[_i]),
                  .method = tiles[_i]);
}
END_TEST

/* Both terms of eq_bias are infinite, which factoring inv_std out of them would hide. */
START_TEST(an_infinite_inv_std_gives_no_bias) {
    ASSERT_COMPUTES(.graph = "graph f(dy: f32[1,1], x: f32[1,1], m: f32[1], s: f32[1]) {"
                             "  dg, db, a, b, c = dbn_weight(dy, x, m, s, m) return c }",
                    .inputs = TENSORS({"dy", VALUES(1)}, {"x", VALUES(3)}, {"m", VALUES(2)}, {"s", VALUES(INFINITY)}),
                    .outputs = TENSORS({"c", VALUES(NAN)}));
}
END_TEST

TEST_SUITE(sweep, tests) {
    tcase_add_test(tests, an_infinite_inv_std_gives_no_bias);
    tcase_add_loop_test(tests, a_thread_holds_both_halves_of_a_short_rotation, 0, 2);
    tcase_add_loop_test(tests, maps_are_one_kernel, 0, FW_COUNT(maps));
    tcase_add_test(tests, reductions_that_would_overflow_shared_memory_stay_apart);
    tcase_add_test(tests, one_map_serves_every_size);
    tcase_add_test(tests, sizes_may_multiply_past_64_bits_at_their_largest);
    tcase_add_test(tests, indices_stay_short_through_many_reshapes);
    tcase_add_loop_test(tests, offsets_stay_short_when_many_dims_are_sums, 0, 2);
    tcase_add_loop_test(tests, transposes_go_through_shared_memory, 0, FW_COUNT(turned));
    tcase_add_loop_test(tests, four_bit_rows_may_share_bytes, 0, FW_COUNT(nibbles));
    tcase_add_loop_test(tests, aligned_tensors_move_sixteen_bytes_at_a_time, 0, FW_COUNT(wide));
    tcase_add_loop_test(tests, conversions_are_exact_at_their_edges, 0, FW_COUNT(types));
    tcase_add_loop_test(tests, every_reduction_takes_any_axes, 0, FW_COUNT(reductions));
    tcase_add_loop_test(tests, every_reduction_splits, 0, FW_COUNT(reductions));
    tcase_add_loop_test(tests, rows_are_read_again_on_chip_in_clusters_or_in_passes, 0, FW_COUNT(rows));
    tcase_add_loop_test(tests, a_cluster_walks_many_rows, 0, 4);
    tcase_add_loop_test(tests, results_are_written_when_an_inner_reduced_axis_is_empty, 0, 2);
    tcase_add_test(tests, a_sum_that_may_be_very_long_is_split);
    tcase_add_test(tests, a_block_that_walks_rows_takes_only_the_warps_that_a_row_needs);
    tcase_add_test(tests, knobs_that_undo_a_fusion_are_an_error_and_not_a_refusal);
    tcase_add_test(tests, a_vector_that_may_be_very_long_is_not_left_to_one_block);
    tcase_add_test(tests, a_row_in_place_is_written_in_the_last_pass);
    tcase_add_loop_test(tests, one_norm_serves_every_size, 0, 2);
    tcase_add_test(tests, channels_last_group_norm_defers_its_inner_axis);
    tcase_add_test(tests, channels_last_group_norm_fills_a_gpu);
    tcase_add_loop_test(tests, rows_and_columns_reduce_in_one_sweep, 0, 2);
    tcase_add_loop_test(tests, every_map_setting_agrees, 0, FW_COUNT(map_settings));
    tcase_add_loop_test(tests, every_reduction_setting_agrees, 0, FW_COUNT(reduction_settings));
}
