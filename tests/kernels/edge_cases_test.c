/* Small inputs for kinds of fault that GPU compilers are prone to, with the right values written out. Each runs on
 * every backend that takes its graph. */
#include "lower/harness.h"
#include "tests/support/kernel_test.h"

#include <math.h>
#include <string.h>

static const char *const backends[] = {"reference", "ptx", "cudnn"};

/* Whether the backend takes the graph. Only cuDNN may refuse one. */
static bool takes(const kernel_test *test) {
    fw_plan *plan = NULL;
    if (strcmp(test->backend, "cudnn") != 0) return true;
    fw_status status =
        fw_compile(test_graph(test->graph),
                   &(fw_compile_options){sizeof(fw_compile_options), "cudnn", "sm_90", test->flags}, &plan);
    fw_plan_free(plan);
    if (status) ASSERT_FAILS(status, FW_UNSUPPORTED, "");
    return plan;
}

static void assert_computes_if_taken(const kernel_test *test, int line) {
    if (takes(test)) test_assert_computes(test, __FILE__, line);
}

#define ASSERT_RIGHT(...) assert_computes_if_taken(&(kernel_test){.backend = backends[_i], __VA_ARGS__}, __LINE__)

static double offset_itself(int64_t offset) { return (double)offset; }

/* Extreme scores */

static double all_hidden_but_two(int64_t offset) { return offset < 4094 ? -INFINITY : 0; }
static double halves_at_the_end(int64_t offset) { return offset < 4094 ? 0 : 0.5; }

START_TEST(softmax_survives_a_long_run_of_minus_infinity) {
    const char *graph = "size N in 1..4096 graph f(x: f32[1,N]) { y = softmax(x) return y }";
    ASSERT_RIGHT(.graph = graph, .sizes = "N=4096", .inputs = TENSORS({"x", .formula = all_hidden_but_two}),
                 .outputs = TENSORS({"y", .formula = halves_at_the_end}));
    ASSERT_RIGHT(.graph = graph, .sizes = "N=3", .inputs = TENSORS({"x", VALUES(0)}),
                 .outputs = TENSORS({"y", VALUES(1.0 / 3)}));
}
END_TEST

/* Dead rows */

static double live_rows_then_nan(int64_t offset) { return offset / 8 < 11 ? 1 : NAN; }

START_TEST(rows_past_the_last_segment_reach_no_result) {
    ASSERT_RIGHT(
            .graph =
                "graph f(x: f32[16,8], o: i32[3]) { s = segment_reduce(x, o) y = reduce_sum(s, axes=[0]) return y }",
            .inputs = TENSORS({"x", .formula = live_rows_then_nan}, {"o", VALUES(0, 5, 11)}),
            .outputs = TENSORS({"y", VALUES(11)}));
}
END_TEST

START_TEST(a_page_past_the_pool_reads_as_zero) {
    ASSERT_RIGHT(.graph = "graph f(pool: bf16[4,16,8], table: i32[2]) { p = take(pool, table) y: f32 = reduce_sum(p, "
                          "axes=[1,2]) return y }",
                 .inputs = TENSORS({"pool", VALUES(1)}, {"table", VALUES(3, 4)}),
                 .outputs = TENSORS({"y", VALUES(128, 0)}));
}
END_TEST

/* The limits of 32-bit indices and of grids */

static double two_but_the_last_row(int64_t offset) { return offset / 4096 < 524288 ? 2 : -2; }
static double one_but_the_last_row(int64_t offset) { return two_but_the_last_row(offset) / 2; }

START_TEST(a_norm_reaches_rows_past_two_to_the_31_elements) {
    ASSERT_COMPUTES(.graph = "graph f(x: f16[524289,4096], w: f16[4096]) { y = rms_norm(x, w, epsilon=0.0) return y }",
                    .needs_gpu = true, .inputs = TENSORS({"x", .formula = two_but_the_last_row}, {"w", VALUES(1)}),
                    .outputs = TENSORS({"y", .formula = one_but_the_last_row}));
}
END_TEST

static double seven_in_the_last_page(int64_t offset) {
    return offset / 256 / 8 / 16 == 65536 && offset % 256 >= 128 ? 7 : 0;
}

START_TEST(a_gather_reaches_pages_past_two_to_the_31_elements) {
    ASSERT_COMPUTES(.graph = "graph f(pool: f16[65537,16,8,256], table: i32[1]) { v = slice(pool, start=128) y = "
                             "take(v, table) return y }",
                    .needs_gpu = true,
                    .inputs = TENSORS({"pool", .formula = seven_in_the_last_page}, {"table", VALUES(65536)}),
                    .outputs = TENSORS({"y", VALUES(7)}));
}
END_TEST

static const char *long_concatenation(const char *strides) {
    return fw_format(test_arena(),
                     "graph f(a: i8[1200000000] %s, b: i8[1200000000] %s, c: i8[1200000000] %s) {"
                     "  all = concat(a, b, c) last = slice(all, start=-8) y = add(last, 1) return y }",
                     strides, strides, strides);
}

START_TEST(a_concatenation_reaches_past_two_to_the_31_elements) {
    ASSERT_COMPUTES(.graph = long_concatenation(""), .needs_gpu = true,
                    .inputs = TENSORS({"a", VALUES(1)}, {"b", VALUES(2)}, {"c", VALUES(3)}),
                    .outputs = TENSORS({"y", VALUES(4)}));
}
END_TEST

/* With strides of 0 the same indices need no memory. */
START_TEST(indices_past_two_to_the_31_pick_the_right_operand) {
    ASSERT_AGREES(.graph = long_concatenation("strides[0]"));
}
END_TEST

static double batch_number(int64_t offset) { return (double)(1 + offset % 100); }

START_TEST(batches_outnumber_what_a_grid_has_along_y) {
    ASSERT_RIGHT(.graph = "graph f(x: f16[65537,1,1], w: f16[1,1,1]) { y = matmul(x, w) return y }", .needs_gpu = true,
                 .inputs = TENSORS({"x", .formula = batch_number}, {"w", VALUES(1)}),
                 .outputs = TENSORS({"y", .formula = batch_number}));
}
END_TEST

/* Strides, broadcasts and alignment */

START_TEST(one_stored_value_serves_through_strides_of_zero) {
    ASSERT_RIGHT(.graph = "graph f(p: bf16[2,8,4], d: bf16[2,4,64] strides[0,0,0]) { y = matmul(p, d) return y }",
                 .inputs = TENSORS({"p", VALUES(0.125)}, {"d", VALUES(1)}), .outputs = TENSORS({"y", VALUES(0.5)}));
}
END_TEST

static double stored_by_columns(int64_t offset) {
    int64_t stored = offset / 12 * 12 + offset / 4 % 3 + offset % 4 * 3;
    return (double)stored;
}

START_TEST(a_sum_follows_the_declared_strides) {
    ASSERT_RIGHT(.graph = "graph f(x: f32[2,3,4] strides[12,1,3]) { y = reduce_sum(x, axes=[-1]) return y }",
                 .inputs = TENSORS({"x", .formula = stored_by_columns}),
                 .outputs = TENSORS({"y", VALUES(18, 22, 26, 66, 70, 74)}));
}
END_TEST

static double offset_plus_one(int64_t offset) { return (double)offset + 1; }

START_TEST(buffers_need_only_their_declared_alignment) {
    for (int bytes = 2; bytes <= 16; bytes *= 2)
        ASSERT_RIGHT(.graph = fw_format(test_arena(),
                                        "graph f(x: f16[1000] align %d) { y: f16[1000] align %d = add(x, 1) return y }",
                                        bytes, bytes),
                     .inputs = TENSORS({"x", .formula = offset_itself}),
                     .outputs = TENSORS({"y", .formula = offset_plus_one}));
}
END_TEST

static double row_of_65_plus_one(int64_t offset) { return (double)(offset / 64 % 8 * 65 + offset % 64 + 1); }

START_TEST(a_slice_of_odd_rows_is_not_taken_for_aligned) {
    ASSERT_RIGHT(.graph = "graph f(x: f16[8,65]) { s = slice(x, stop=64) b = broadcast(s, shape=[4,8,64]) y = add(b, "
                          "1) return y }",
                 .inputs = TENSORS({"x", .formula = offset_itself}),
                 .outputs = TENSORS({"y", .formula = row_of_65_plus_one}));
}
END_TEST

/* The precision of fused values */

START_TEST(fusion_keeps_every_rounding) {
    ASSERT_RIGHT(.graph =
                     "graph f(x: bf16[3]) { t = div(x, 3) m = reduce_max(t) e = eq(t, m) y = reduce_sum(e) return y }",
                 .inputs = TENSORS({"x", VALUES(1, 0.5, 0.25)}), .outputs = TENSORS({"y", VALUES(1)}));
    ASSERT_RIGHT(.graph = "graph f(x: f32[8]) { h: bf16 = cast(x) y: f32 = cast(h) return y }", .flags = FW_STRICT,
                 .inputs = TENSORS({"x", VALUES(1 + 0x1p-10)}), .outputs = TENSORS({"y", VALUES(1)}));
}
END_TEST

START_TEST(a_norm_squares_in_f32) {
    const char *const graphs[] = {
        "graph f(x: f16[1,1024]) { y = rms_norm(x) return y }",
        "graph f(x: f16[1,1024]) { y = layer_norm(x) return y }",
        "graph f(x: f16[1,1024]) { s: f32 = mul(x, x) m = reduce_mean(s) r = rsqrt(m) y: f16 = mul(x, r) return y }",
    };
    for (size_t i = 0; i < FW_COUNT(graphs); i++)
        ASSERT_RIGHT(.graph = graphs[i], .inputs = TENSORS({"x", VALUES(-300, 300)}),
                     .outputs = TENSORS({"y", VALUES(-1, 1)}));
}
END_TEST

static double identity_of_128(int64_t offset) { return offset / 128 == offset % 128; }

START_TEST(an_f32_product_is_not_tf32) {
    ASSERT_RIGHT(.graph = "graph f(x: f32[16,128], w: f32[128,128]) { y = matmul(x, w) return y }",
                 .inputs = TENSORS({"x", VALUES(1 + 0x1p-12)}, {"w", .formula = identity_of_128}),
                 .outputs = TENSORS({"y", VALUES(1.000244140625)}));
}
END_TEST

START_TEST(nan_passes_through_max_relu_and_clamp) {
    const char *const calls[] = {"max(p, 1)", "max(1, p)",        "min(p, 1)",
                                 "relu(p)",   "relu(p, upper=6)", "clamp(p, 0, 6)"};
    const test_tensor *inputs = TENSORS({"x", VALUES(NAN)}, {"w", VALUES(1)});
    for (size_t i = 0; i < FW_COUNT(calls); i++) {
        ASSERT_RIGHT(.graph = fw_format(test_arena(), "graph f(x: f32[8], w: f32[8]) { p = mul(x, w) y = %s return y }",
                                        calls[i]),
                     .inputs = inputs, .outputs = TENSORS({"y", VALUES(NAN)}));
        ASSERT_RIGHT(.graph = fw_format(
                         test_arena(),
                         "graph f(x: f16[16,16], w: f16[16,16]) { p: f32 = matmul(x, w) y: f16 = %s return y }",
                         calls[i]),
                     .inputs = inputs, .outputs = TENSORS({"y", VALUES(NAN)}));
    }
}
END_TEST

/* Fusions that would be wrong */

START_TEST(a_norm_does_not_fold_into_a_product_that_others_read) {
    ASSERT_RIGHT(.graph = "graph f(x: f32[8,1], z: f32[8,1], w: f32[1,1], mean: f32[1], variance: f32[1], scale: "
                          "f32[1], bias: f32[1]) {"
                          "  a = matmul(x, w) b = matmul(z, w) n = batch_norm_inference(a, mean, variance, scale, "
                          "bias, 0.0) return n, a, b }",
                 .inputs = TENSORS({"x", VALUES(1)}, {"z", VALUES(1)}, {"w", VALUES(2)}, {"mean", VALUES(0)},
                                   {"variance", VALUES(1)}, {"scale", VALUES(3)}, {"bias", VALUES(1)}),
                 .outputs = TENSORS({"n", VALUES(7)}, {"a", VALUES(2)}, {"b", VALUES(2)}));
}
END_TEST

static double symmetric_sum(int64_t offset) {
    int64_t row = offset / 256;
    return (double)(257 * (row + offset % 256));
}

START_TEST(an_output_in_place_reads_the_old_contents) {
    const char *const pipelines[] = {NULL, "dce"};
    for (size_t i = 0; i < FW_COUNT(pipelines); i++)
        ASSERT_RIGHT(.graph = "graph f(x: f32[256,256]) { t = transpose(x) y: f32 over x = add(x, t) return y }",
                     .passes = pipelines[i], .inputs = TENSORS({"x", .formula = offset_itself}),
                     .outputs = TENSORS({"y", .formula = symmetric_sum}));
}
END_TEST

/* Attributes and scalars */

START_TEST(graphs_that_differ_in_one_number_share_nothing) {
    const char *const logarithms[] = {"1.0986122886681098", "1.9459101490553132"};
    const double expected[] = {0.75, 0.875};
    for (size_t i = 0; i < FW_COUNT(expected); i++)
        ASSERT_RIGHT(.graph = fw_format(
                         test_arena(),
                         "graph f(x: f32[1,2]) { s = mul(x, %s) p = softmax(s) y = slice(p, start=1) return y }",
                         logarithms[i]),
                     .tolerance = 1e-6, .inputs = TENSORS({"x", VALUES(0, 1)}),
                     .outputs = TENSORS({"y", &expected[i], 1}));
}
END_TEST

START_TEST(scalars_are_passed_by_value) {
    ASSERT_RIGHT(
            .graph =
                "graph f(x: f32[8], a: f32[] by_value, b: f32[] by_value) { p = mul(x, a) y = add(p, b) return y }",
            .inputs = TENSORS({"x", VALUES(8)}, {"a", VALUES(0.375)}, {"b", VALUES(2)}),
            .outputs = TENSORS({"y", VALUES(5)}));
}
END_TEST

START_TEST(one_plan_serves_every_length) {
    const int lengths[] = {1, 2, 31, 32, 33, 255, 1024, 2047, 2048};
    for (size_t i = 0; i < FW_COUNT(lengths); i++)
        ASSERT_RIGHT(.graph = "size N in 1..2048 graph f(v: f16[N]) { y = reduce_mean(v) return y }",
                     .sizes = fw_format(test_arena(), "N=%d", lengths[i]),
                     .inputs = TENSORS({"v", .formula = offset_itself}),
                     .outputs = TENSORS({"y", VALUES((lengths[i] - 1) / 2.0)}));
}
END_TEST

/* Executing */

static fw_harness *harness_for(const char *text, uint64_t flags) {
    fw_device *device = test_gpu();
    if (!device) device = test_device("emulator");
    fw_plan *plan = test_plan(
        test_graph(text), (fw_compile_options){.backend = "ptx", .target = fw_device_target(device), .flags = flags});
    fw_harness *harness = NULL;
    ASSERT_OK(fw_harness_new(fw_arena_new(test_arena()), plan, device, &(fw_harness_options){0}, &harness));
    return harness;
}

static const void *read_tensor(const fw_harness *harness, size_t position) {
    fw_stored image = fw_harness_new_image(test_arena(), harness, position);
    ASSERT_OK(fw_harness_read(harness, position, &image));
    return image.data;
}

START_TEST(a_misaligned_buffer_is_refused_before_any_launch) {
    fw_harness *harness = harness_for("graph f(x: f16[1000]) { y = add(x, 1) return y }", 0);
    char *aligned = harness->bindings[0].data;
    for (int bytes = 2; bytes <= 8; bytes *= 2) {
        harness->bindings[0].data = aligned + bytes;
        ASSERT_FAILS(fw_harness_run(harness), FW_INVALID, "aligned");
    }
    harness->bindings[0].data = aligned;
    ASSERT_OK(fw_harness_run(harness));
}
END_TEST

START_TEST(deterministic_plans_repeat_bit_for_bit) {
    fw_harness *harness = harness_for("graph f(x: f32[1500,8], i: i32[1500,1], t: f32[16,8]) {"
                                      "  s = scatter(t, i, x, mode=add) c = reduce_sum(x, axes=[0]) a = reduce_sum(x) "
                                      "b = add(s, c) y = add(b, a) return y }",
                                      FW_DETERMINISTIC);
    ASSERT_OK(fw_harness_run(harness));
    const void *first = read_tensor(harness, 3);
    for (int run = 1; run < 20; run++) {
        ASSERT_OK(fw_harness_run(harness));
        ck_assert_mem_eq(read_tensor(harness, 3), first, harness->tensors[3].bytes);
    }
}
END_TEST

/* Below PTX */

START_TEST(a_maximum_of_a_magnitude_compares_rightly) {
    const uint64_t flags[] = {0, FW_NO_ASSEMBLY};
    for (size_t i = 0; i < FW_COUNT(flags); i++)
        ASSERT_RIGHT(.graph = "graph f(a: f16[16,16], b: f16[16,32]) { p = matmul(a, b) i = iota(shape=[16,32]) d = "
                              "sub(i, 20) e = abs(d)"
                              "  m = max(e, 3) live = le(m, 4) kept = select(live, p, 0) y = reduce_sum(kept, "
                              "axes=[1]) return y }",
                     .flags = flags[i], .inputs = TENSORS({"a", VALUES(0.0625)}, {"b", VALUES(1)}),
                     .outputs = TENSORS({"y", VALUES(9)}));
}
END_TEST

TEST_SUITE(edge_cases, tests) {
    const TTest *const on_every_backend[] = {
        softmax_survives_a_long_run_of_minus_infinity,
        rows_past_the_last_segment_reach_no_result,
        a_page_past_the_pool_reads_as_zero,
        batches_outnumber_what_a_grid_has_along_y,
        one_stored_value_serves_through_strides_of_zero,
        a_sum_follows_the_declared_strides,
        buffers_need_only_their_declared_alignment,
        a_slice_of_odd_rows_is_not_taken_for_aligned,
        fusion_keeps_every_rounding,
        a_norm_squares_in_f32,
        an_f32_product_is_not_tf32,
        nan_passes_through_max_relu_and_clamp,
        a_norm_does_not_fold_into_a_product_that_others_read,
        an_output_in_place_reads_the_old_contents,
        graphs_that_differ_in_one_number_share_nothing,
        scalars_are_passed_by_value,
        one_plan_serves_every_length,
        a_maximum_of_a_magnitude_compares_rightly,
    };
    for (size_t i = 0; i < FW_COUNT(on_every_backend); i++)
        tcase_add_loop_test(tests, on_every_backend[i], 0, FW_COUNT(backends));
    tcase_add_test(tests, a_norm_reaches_rows_past_two_to_the_31_elements);
    tcase_add_test(tests, a_gather_reaches_pages_past_two_to_the_31_elements);
    tcase_add_test(tests, a_concatenation_reaches_past_two_to_the_31_elements);
    tcase_add_test(tests, indices_past_two_to_the_31_pick_the_right_operand);
    tcase_add_test(tests, a_misaligned_buffer_is_refused_before_any_launch);
    tcase_add_test(tests, deterministic_plans_repeat_bit_for_bit);
}
