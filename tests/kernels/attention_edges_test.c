/* Small inputs for kinds of fault that attention kernels are prone to, with the right values written out. With q = 0 a
 * row of o is the mean of the rows of v that it sees. */
#include "base/text.h"
#include "lower/harness.h"
#include "tests/kernels/attention_edges.h"

#include <math.h>
#include <string.h>

#define ZERO_Q_ANY_K                                                                                                   \
    {"q", VALUES(0)}, { "k", VALUES(0.5, -3, 1.25, 7, -0.125) }

/* An lse beside a 16-bit o still has the digits of f32. */
static const double lse_tolerance = 1e-5;

static double row_number_plus_one(int64_t offset) { return row_number(offset) + 1; }

/* `inputs` follows q, k and v in the graph's list, and `arguments` in the node's. */
static const char *one_head(int rows, int keys, const char *inputs, const char *arguments) {
    return fw_format(test_arena(),
                     "graph f(q: bf16[1,1,%d,64], k: bf16[1,1,%d,64], v: bf16[1,1,%d,64]%s) {"
                     "  o, lse = attention(q, k, v%s) return o, lse }",
                     rows, keys, keys, inputs, arguments);
}

/* Masks and extreme scores */

START_TEST(a_row_that_sees_nothing_is_zero) {
    const test_tensor *inputs = TENSORS(ZERO_Q_ANY_K, {"v", .formula = row_number}, ROWS("m", 8, 1, 1, 0, 1));
    const char *graph = one_head(4, 8, ", m: bool[4,8]", ", visible=m");
    ASSERT_RIGHT(.graph = graph, .inputs = inputs, .outputs = TENSORS(ROWS("o", D, 3.5, 3.5, 0, 3.5)));
    ASSERT_RIGHT(.graph = graph, .inputs = inputs, .tolerance = lse_tolerance,
                 .outputs = TENSORS({"lse", VALUES(log(8), log(8), -INFINITY, log(8))}));
}
END_TEST

START_TEST(a_finite_bias_hides_nothing) {
    ASSERT_RIGHT(.graph = one_head(4, 8, ", b: f32[4,8]", ", bias=b"),
                 .inputs = TENSORS(ZERO_Q_ANY_K, {"v", .formula = row_number}, ROWS("b", 8, 0, 0, -3e38, 0)),
                 .outputs = TENSORS({"o", VALUES(3.5)}));
}
END_TEST

/* Every score is -128, so a key past the end that counted with a score of 0 would take all the weight. */
START_TEST(very_negative_scores_outweigh_the_tail_of_a_tile) {
    const test_tensor *inputs = TENSORS({"q", VALUES(4)}, {"k", VALUES(-4)}, {"v", VALUES(1)}, {"m", VALUES(1)});
    ASSERT_RIGHT(.graph = one_head(192, 192, ", m: bool[192,192]", ", scale=0.125, visible=m"), .inputs = inputs,
                 .tolerance = lse_tolerance, .outputs = TENSORS({"o", VALUES(1)}, {"lse", VALUES(-122.7425)}));
    kernel_test sweep = {ON_ROUTE,
                         .graph = "size S in 1..320 "
                                  "graph f(q: bf16[1,1,S,64], k: bf16[1,1,S,64], v: bf16[1,1,S,64], m: bool[S,S]) {"
                                  "  o, lse = attention(q, k, v, scale=0.125, visible=m)"
                                  "  keys = size_value(size=S) spread = log(keys) score = sub(lse, spread)"
                                  "  return o, score }",
                         .sizes = "S=1;S=2;S=15;S=17;S=63;S=64;S=65;S=127;S=129;S=191;S=193;S=257;S=320",
                         .inputs = inputs,
                         .tolerance = lse_tolerance,
                         .outputs = TENSORS({"o", VALUES(1)}, {"score", VALUES(-128)})};
    test_assert_computes(&sweep, __FILE__, __LINE__);
    sweep.sizes = every_length(1, 320);
    sweep.needs_gpu = true;
    if (_i < FIRST_KERNEL_ROUTE || test_gpu()) test_assert_computes(&sweep, __FILE__, __LINE__);
}
END_TEST

START_TEST(a_mask_hides_a_score_of_any_size) {
    ASSERT_RIGHT(.graph = one_head(1, 2, ", m: bool[2]", ", scale=1, visible=m"),
                 .inputs = TENSORS({"q", VALUES(64)}, ROWS("k", D, 0, 64), ROWS("v", D, 1, 9), {"m", VALUES(1, 0)}),
                 .outputs = TENSORS({"o", VALUES(1)}));
}
END_TEST

static double all_hidden_but_two(int64_t offset) { return offset < 4094 ? -INFINITY : 0; }
static double two_and_four_at_the_end(int64_t offset) {
    return offset / D < 4094 ? 99 : 2 * (row_number(offset) - 4093);
}

START_TEST(weights_survive_a_long_run_of_minus_infinity) {
    ASSERT_RIGHT(.graph = one_head(1, 4096, ", b: f32[4096]", ", bias=b"),
                 .inputs = TENSORS(ZERO_Q_ANY_K, {"v", .formula = two_and_four_at_the_end},
                                   {"b", .formula = all_hidden_but_two}),
                 .outputs = TENSORS({"o", VALUES(3)}));
    ASSERT_RIGHT(.graph = one_head(1, 3, "", ""), .inputs = TENSORS(ZERO_Q_ANY_K, ROWS("v", D, 0, 1, 0)),
                 .outputs = TENSORS({"o", VALUES(1.0 / 3)}));
}
END_TEST

START_TEST(the_diagonal_starts_from_either_corner) {
    const test_tensor *inputs = TENSORS(ZERO_Q_ANY_K, {"v", .formula = row_number_plus_one});
    ASSERT_RIGHT(.graph = one_head(2, 4, "", ", causal=top_left"), .inputs = inputs,
                 .outputs = TENSORS(ROWS("o", D, 1, 1.5)));
    ASSERT_RIGHT(.graph = one_head(2, 4, "", ", causal=bottom_right"), .inputs = inputs,
                 .outputs = TENSORS(ROWS("o", D, 2, 2.5)));
    ASSERT_RIGHT(.graph = one_head(4, 2, "", ", causal=bottom_right"), .inputs = inputs,
                 .outputs = TENSORS(ROWS("o", D, 0, 0, 1, 1.5)));
}
END_TEST

/* Ragged and paged edges */

static double seventy_rows_then_nan(int64_t offset) { return offset / D < 70 ? row_number(offset) : NAN; }

START_TEST(dead_keys_reach_no_result) {
    const test_tensor q = {"q", VALUES(0)};
    const test_tensor k = {"k", .formula = seventy_rows_then_nan};
    const test_tensor v = {"v", .formula = seventy_rows_then_nan};
    ASSERT_RIGHT(.graph = one_head(3, 128, ", n: i32[2]", ", kv_offsets=n"),
                 .inputs = TENSORS(q, k, v, {"n", VALUES(0, 70)}), .outputs = TENSORS({"o", VALUES(34.5)}));
    ASSERT_RIGHT(.graph = one_head(3, 128, ", n: i32[1]", ", kv_lengths=n"),
                 .inputs = TENSORS(q, k, v, {"n", VALUES(70)}), .outputs = TENSORS({"o", VALUES(34.5)}));
}
END_TEST

START_TEST(every_head_of_a_group_gets_its_lse) {
    const char *graph = "graph f(q: bf16[1,8,1,64], k: bf16[1,2,100,64], v: bf16[1,2,100,64]) {"
                        "  o, lse = attention(q, k, v) return o, lse }";
    ASSERT_RIGHT(.graph = graph, .inputs = TENSORS(ZERO_Q_ANY_K, {"v", VALUES(1)}), .tolerance = lse_tolerance,
                 .outputs = TENSORS({"lse", VALUES(4.60517)}));
    ASSERT_AGREES(ON_ROUTE, .graph = graph); /* whose outputs start as NaN */
}
END_TEST

static double eleven_ones_then_nan(int64_t offset) { return offset / D < 11 ? 1 : NAN; }
static double eleven_ones_then_zeros(int64_t offset) { return offset / D < 11; }

START_TEST(rows_in_no_sequence_are_zero) {
    ASSERT_RIGHT(.graph = "graph f(x: bf16[1,1,16,64], n: i32[3]) { o = attention(x, x, x, q_offsets=n, kv_offsets=n)"
                          "  sums = reduce_sum(o, axes=[2]) return o, sums }",
                 .inputs = TENSORS({"x", .formula = eleven_ones_then_nan}, {"n", VALUES(0, 5, 11)}),
                 .outputs = TENSORS({"o", .formula = eleven_ones_then_zeros}, {"sums", VALUES(11)}));
}
END_TEST

START_TEST(offsets_are_clamped_and_raised) {
    ASSERT_RIGHT(.graph = one_head(4, 4, ", n: i32[5]", ", q_offsets=n, kv_offsets=n"),
                 .inputs = TENSORS(ZERO_Q_ANY_K, {"v", .formula = row_number}, {"n", VALUES(-7, 3, 1, INT32_MAX, 2)}),
                 .outputs = TENSORS(ROWS("o", D, 1, 1, 1, 3)));
}
END_TEST

START_TEST(lengths_and_pages_out_of_range_read_nothing) {
    static const struct {
        double length, pages[2], o;
    } cases[] = {{33, {3, 1}, 3}, {INT32_MAX, {3, 1}, 3}, {-1, {3, 1}, 0}, {32, {3, 4}, 2}, {32, {-1, 1}, 1}};
    for (size_t i = 0; i < FW_COUNT(cases); i++)
        ASSERT_RIGHT(.graph = "graph f(q: bf16[1,1,1,64], k: bf16[4,1,16,64], v: bf16[4,1,16,64], n: i32[1],"
                              "        table: i32[1,2]) { o = attention(q, k, v, kv_lengths=n, pages=table) return o }",
                     .inputs = TENSORS(ZERO_Q_ANY_K, ROWS("v", (size_t)16 * D, NAN, 2, NAN, 4),
                                       {"n", &cases[i].length, 1}, {"table", cases[i].pages, 2}),
                     .outputs = TENSORS({"o", &cases[i].o, 1}));
}
END_TEST

/* Tile tails */

START_TEST(a_head_ends_where_the_next_begins) {
    const int sizes[] = {72, 104, 264, 520};
    for (size_t i = 0; i < FW_COUNT(sizes); i++) {
        int size = sizes[i];
        const char *type = fw_format(test_arena(), "bf16[1,2,5,%d] strides[10*%d,%d,2*%d,1]", size, size, size, size);
        const char *graph =
            fw_format(test_arena(), "graph f(q: %s, k: %s, v: %s) { o: %s = attention(q, k, v) return o }", type, type,
                      type, type);
        ASSERT_RIGHT(.graph = graph, .inputs = TENSORS(ZERO_Q_ANY_K, ROWS("v", 5 * (size_t)size, 1, 2)),
                     .outputs = TENSORS(ROWS("o", 5 * (size_t)size, 1, 2)));
        ASSERT_AGREES(ON_ROUTE, .graph = graph); /* which guards the bytes around o */
    }
}
END_TEST

/* The limits of 32-bit indices and of grids */

static double seven_in_the_last_page(int64_t offset) {
    return offset / 256 / 8 / 16 == 65536 && offset % 256 >= 128 ? 7 : 0;
}

START_TEST(pages_lie_past_two_to_the_31_elements) {
    ASSERT_RIGHT(.graph = "graph f(q: f16[1,8,1,128], pool: f16[65537,16,8,256], table: i32[1,1]) {"
                          "  heads = transpose(pool, order=[0,2,1,3]) k = slice(heads, stop=128)"
                          "  v = slice(heads, start=128) o = attention(q, k, v, pages=table) return o }",
                 .needs_gpu = true,
                 .inputs =
                     TENSORS({"q", VALUES(0)}, {"pool", .formula = seven_in_the_last_page}, {"table", VALUES(65536)}),
                 .outputs = TENSORS({"o", VALUES(7)}));
}
END_TEST

static double batch_number(int64_t offset) { return (double)(1 + offset / D / 2 % 100); }

START_TEST(batches_outnumber_what_a_grid_has_along_y) {
    ASSERT_RIGHT(.graph = "graph f(q: bf16[65537,1,2,64], k: bf16[65537,1,2,64], v: bf16[65537,1,2,64]) {"
                          "  o = attention(q, k, v) return o }",
                 .needs_gpu = true,
                 .inputs = TENSORS({"q", VALUES(0)}, {"k", VALUES(1)}, {"v", .formula = batch_number}),
                 .outputs = TENSORS({"o", .formula = batch_number}));
}
END_TEST

/* Strides, broadcasts and alignment */

static const char *two_heads(const char *v_layout) {
    return fw_format(test_arena(),
                     "graph f(q: bf16[1,2,4,64], k: bf16[1,2,8,64], v: bf16[1,2,8,64] %s) {"
                     "  o = attention(q, k, v) return o }",
                     v_layout);
}

START_TEST(each_tensor_has_its_own_strides) {
    ASSERT_RIGHT(.graph = two_heads("strides[0,0,0,0]"), .inputs = TENSORS(ZERO_Q_ANY_K, {"v", VALUES(1)}),
                 .outputs = TENSORS({"o", VALUES(1)}));
    ASSERT_RIGHT(.graph = two_heads("strides[1024,64,128,1]"),
                 .inputs = TENSORS(ZERO_Q_ANY_K, ROWS("v", (size_t)8 * D, 1, 2)),
                 .outputs = TENSORS(ROWS("o", (size_t)4 * D, 1, 2)));
}
END_TEST

static double row_of_33(int64_t offset) { return (double)(offset / D % 33); }

START_TEST(heads_share_keys_through_a_stride_of_zero) {
    const char *graph = "graph f(q: bf16[1,4,5,64], k: bf16[1,4,33,64] strides[0,0,64,1],"
                        "        v: bf16[1,4,33,64] strides[0,0,64,1], m: bool[5,33]) {"
                        "  o = attention(q, k, v, visible=m) return o }";
    ASSERT_RIGHT(.graph = graph,
                 .inputs = TENSORS({"q", VALUES(0)}, {"k", .formula = row_of_33}, {"v", .formula = row_of_33},
                                   {"m", VALUES(1)}),
                 .outputs = TENSORS({"o", VALUES(16)}));
    fw_plan *plan = test_plan(test_graph(graph), (fw_compile_options){ON_ROUTE, .flags = FW_NO_ASSEMBLY});
    fw_tensor_info o = {.struct_size = sizeof o};
    ASSERT_OK(fw_plan_tensor(plan, fw_plan_tensor_count(plan) - 1, (fw_size_values){0}, &o));
    ck_assert_int_eq(o.strides[3], 1);
}
END_TEST

START_TEST(buffers_need_only_their_declared_alignment) {
    for (int bytes = 2; bytes <= 8; bytes *= 2) {
        const char *type = fw_format(test_arena(), "f16[1,1,8,64] align %d", bytes);
        ASSERT_AGREES(ON_ROUTE,
                      .graph = fw_format(test_arena(),
                                         "graph f(q: %s, k: %s, v: %s) { o: %s = attention(q, k, v) return o }", type,
                                         type, type, type));
    }
}
END_TEST

static double offset_itself(int64_t offset) { return (double)offset; }
static double mean_of_rows_of_65(int64_t offset) { return 65 * 3.5 + (double)(offset % D); }

START_TEST(a_slice_of_odd_rows_is_not_taken_for_aligned) {
    ASSERT_RIGHT(.graph = "graph f(q: f16[1,4,2,64], x: f16[8,65]) { s = slice(x, stop=64)"
                          "  v = broadcast(s, shape=[1,4,8,64]) o = attention(q, v, v) return o }",
                 .inputs = TENSORS({"q", VALUES(0)}, {"x", .formula = offset_itself}),
                 .outputs = TENSORS({"o", .formula = mean_of_rows_of_65}));
}
END_TEST

/* Attributes and sizes */

#define LN_3 ", scale=1.0986122886681098"

/* The raw scores are 0 and 1, as are the rows of v. */
START_TEST(graphs_that_differ_in_one_attribute_share_nothing) {
    static const struct {
        const char *arguments;
        double o;
    } cases[] = {
        {LN_3, 0.75},
        {", scale=1.9459101490553132", 0.875},
        {LN_3 ", causal=top_left", 0},
        {LN_3 ", causal=bottom_right", 0.75},
        {LN_3 ", causal=bottom_right, keys_before=0", 1},
        {LN_3 ", causal=top_left, keys_after=1", 0.75},
        {LN_3 ", sink=1.3862943611198906", 0.375},
        {LN_3 ", dropout=1.0, seed=1, offset=0", 0},
        {LN_3, 0.75},
    };
    /* The weight 1/3 or 1/7 is rounded, but meets a zero. */
    for (size_t i = 0; i < FW_COUNT(cases); i++)
        ASSERT_RIGHT(.graph = one_head(1, 2, "", cases[i].arguments),
                     .inputs = TENSORS({"q", VALUES(0.125)}, ROWS("k", D, 0, 0.125), ROWS("v", D, 0, 1)),
                     .outputs = TENSORS({"o", &cases[i].o, 1}));
}
END_TEST

START_TEST(one_plan_decodes_at_every_length) {
    kernel_test sweep = {ON_ROUTE,
                         .graph = "size S in 1..2048 graph f(q: f16[1,1,1,64], k: f16[1,1,S,64], v: f16[1,1,S,64]) {"
                                  "  o = attention(q, k, v) last = size_value(size=S-1) middle = mul(last, 0.5)"
                                  "  error: f32 = sub(o, middle) return o, error }",
                         .sizes = "S=1;S=2;S=31;S=32;S=33;S=63;S=64;S=65;S=128;S=129;S=255;S=1024;S=1025;S=2047;S=2048",
                         .inputs = TENSORS(ZERO_Q_ANY_K, {"v", .formula = row_number}),
                         .outputs = TENSORS({"error", VALUES(0)})};
    test_assert_computes(&sweep, __FILE__, __LINE__);
    sweep.sizes = every_length(1, 2048);
    sweep.needs_gpu = true;
    if (_i < FIRST_KERNEL_ROUTE || test_gpu()) test_assert_computes(&sweep, __FILE__, __LINE__);
}
END_TEST

/* Determinism */

static void assert_repeats(fw_device *device, const char *target, const char *q_dims, const char *kv_dims, int runs) {
    assert_graph_repeats(
        fw_format(test_arena(),
                  "graph f(q: bf16[%s], k: bf16[%s], v: bf16[%s]) { o, lse = attention(q, k, v) return o, lse }",
                  q_dims, kv_dims, kv_dims),
        device, target, runs);
}

START_TEST(deterministic_plans_repeat_on_the_emulator) {
    fw_device *device = test_device(fw_format(test_arena(), "emulator,target=%s", routes[_i].target));
    assert_repeats(device, routes[_i].target, "1,2,70,64", "1,2,200,64", 3);
    assert_repeats(device, routes[_i].target, "1,2,1,64", "1,1,1024,64", 3);
}
END_TEST

START_TEST(deterministic_plans_repeat_on_a_gpu) {
    fw_device *gpu = test_gpu_for("ptx");
    if (!gpu) return;
    assert_repeats(gpu, fw_device_target(gpu), "1,12,1024,64", "1,12,1024,64", 20);
    assert_repeats(gpu, fw_device_target(gpu), "64,12,1024,64", "64,12,1024,64", 20);
    assert_repeats(gpu, fw_device_target(gpu), "1,12,1,64", "1,12,16384,64", 20);
}
END_TEST

/* Below PTX */

START_TEST(a_maximum_of_a_magnitude_masks_rightly) {
    const uint64_t flags[] = {0, FW_NO_ASSEMBLY};
    for (size_t i = 0; i < FW_COUNT(flags); i++)
        ASSERT_RIGHT(.graph = "graph f(q: bf16[1,1,16,64], k: bf16[1,1,32,64], v: bf16[1,1,32,64]) {"
                              "  o, lse = attention(q, k, v) mask(batch, head, row, col) {"
                              "    d = sub(col, 20) e = abs(d) m = max(e, 3) live = le(m, 4) yield live }"
                              "  return o, lse }",
                     .flags = flags[i], .inputs = TENSORS(ZERO_Q_ANY_K, {"v", .formula = row_number}),
                     .tolerance = lse_tolerance, .outputs = TENSORS({"o", VALUES(20)}, {"lse", VALUES(log(9))}));
}
END_TEST

TEST_SUITE(attention_edges, tests) {
    const TTest *const on_every_route[] = {
        a_row_that_sees_nothing_is_zero,
        a_finite_bias_hides_nothing,
        very_negative_scores_outweigh_the_tail_of_a_tile,
        a_mask_hides_a_score_of_any_size,
        weights_survive_a_long_run_of_minus_infinity,
        the_diagonal_starts_from_either_corner,
        dead_keys_reach_no_result,
        every_head_of_a_group_gets_its_lse,
        rows_in_no_sequence_are_zero,
        offsets_are_clamped_and_raised,
        lengths_and_pages_out_of_range_read_nothing,
        a_head_ends_where_the_next_begins,
        batches_outnumber_what_a_grid_has_along_y,
        each_tensor_has_its_own_strides,
        heads_share_keys_through_a_stride_of_zero,
        buffers_need_only_their_declared_alignment,
        a_slice_of_odd_rows_is_not_taken_for_aligned,
        graphs_that_differ_in_one_attribute_share_nothing,
        one_plan_decodes_at_every_length,
        a_maximum_of_a_magnitude_masks_rightly,
    };
    for (size_t i = 0; i < FW_COUNT(on_every_route); i++)
        tcase_add_loop_test(tests, on_every_route[i], 0, FW_COUNT(routes));
    tcase_add_loop_test(tests, pages_lie_past_two_to_the_31_elements, FIRST_KERNEL_ROUTE, FW_COUNT(routes));
    tcase_add_loop_test(tests, deterministic_plans_repeat_on_the_emulator, FIRST_KERNEL_ROUTE, FW_COUNT(routes));
    tcase_add_test(tests, deterministic_plans_repeat_on_a_gpu);
}
