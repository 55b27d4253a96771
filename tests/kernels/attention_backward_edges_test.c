/* Small inputs for kinds of fault that attention's gradients are prone to, with the right values written out. With
 * q = 0 a row shares its do equally among the rows of dv that it sees, and dk is 0. */
#include "base/text.h"
#include "tests/kernels/attention_edges.h"

#include <math.h>

/* Weights such as 1/5 are rounded to bf16 before they are summed. */
static const double weight_tolerance = 8e-3;

/* Both directions, given `arguments`. `inputs` declares q, k, v, do and the rest. */
static const char *training(const char *inputs, const char *arguments) {
    return fw_format(test_arena(),
                     "graph f(%s) { o, lse = attention(q, k, v%s)"
                     "  dq, dk, dv = attention_backward(q, k, v, do, o, lse%s) return o, dq, dk, dv }",
                     inputs, arguments, arguments);
}

static const char *operands(const char *q, const char *kv, const char *rest) {
    return fw_format(test_arena(), "q: bf16%s, k: bf16%s, v: bf16%s, do: bf16%s%s", q, kv, kv, q, rest);
}

/* Masks and extreme scores */

/* For a row that sees the keys j, dx is 8 (j - 3.5), and so dq is the sum of (j - 3.5) j. */
static void assert_row_2_counts_for_nothing(int _i, double in_q, double in_do) {
    ASSERT_RIGHT(.graph = training(operands("[1,1,4,64]", "[1,1,8,64]", ", m: bool[4,8]"), ", visible=m"),
                 .inputs =
                     TENSORS(ROWS("q", D, 0, 0, in_q, 0), {"k", .formula = row_number}, {"v", .formula = row_number},
                             ROWS("do", D, 1, 1, in_do, 1), ROWS("m", 8, 1, 1, 0, 1)),
                 .outputs = TENSORS(ROWS("dq", D, 42, 42, 0, 42), {"dk", VALUES(0)}, {"dv", VALUES(0.375)}));
}

START_TEST(a_row_that_sees_nothing_has_finite_gradients) { assert_row_2_counts_for_nothing(_i, 0, 1); }
END_TEST

START_TEST(a_row_that_sees_nothing_may_hold_anything) { assert_row_2_counts_for_nothing(_i, NAN, NAN); }
END_TEST

/* Every score is -128, so a key past the end that counted with a score of 0 would get an infinite weight. */
START_TEST(very_negative_scores_outweigh_the_tail_of_a_tile) {
    kernel_test test = {
        ON_ROUTE,
        .graph = training(operands("[1,1,192,64]", "[1,1,192,64]", ", m: bool[192,192]"), ", scale=0.125, visible=m"),
        .inputs = TENSORS({"q", VALUES(4)}, {"k", VALUES(-4)}, {"v", VALUES(1)}, {"do", VALUES(1)}, {"m", VALUES(1)}),
        .tolerance = weight_tolerance,
        .outputs = TENSORS({"o", VALUES(1)}, {"dq", VALUES(0)}, {"dk", VALUES(0)}, {"dv", VALUES(1)})};
    test_assert_computes(&test, __FILE__, __LINE__);
    test.graph =
        fw_format(test_arena(), "size S in 1..320 %s",
                  training(operands("[1,1,S,64]", "[1,1,S,64]", ", m: bool[S,S]"), ", scale=0.125, visible=m"));
    test.sizes = "S=1;S=2;S=15;S=17;S=63;S=64;S=65;S=127;S=129;S=191;S=193;S=257;S=320";
    test_assert_computes(&test, __FILE__, __LINE__);
    test.sizes = every_length(1, 320);
    test.needs_gpu = true;
    if (_i < FIRST_KERNEL_ROUTE || test_gpu()) test_assert_computes(&test, __FILE__, __LINE__);
}
END_TEST

/* The hidden score is 262144 above the lse. */
START_TEST(a_mask_hides_a_score_of_any_size) {
    ASSERT_RIGHT(.graph = training(operands("[1,1,1,64]", "[1,1,2,64]", ", m: bool[2]"), ", scale=1, visible=m"),
                 .inputs = TENSORS({"q", VALUES(64)}, ROWS("k", D, 0, 64), ROWS("v", D, 1, 9), {"do", VALUES(1)},
                                   {"m", VALUES(1, 0)}),
                 .outputs = TENSORS({"dq", VALUES(0)}, {"dk", VALUES(0)}, ROWS("dv", D, 1, 0)));
}
END_TEST

/* Ragged edges */

static double zeros_then_nan(int64_t offset) { return offset / D < 11 ? 0 : NAN; }
static double ones_then_nan(int64_t offset) { return zeros_then_nan(offset) + 1; }
static double ones_then_zeros(int64_t offset) { return offset / D < 11; }

START_TEST(rows_in_no_sequence_get_zeros) {
    ASSERT_RIGHT(
            .graph =
                "graph f(q: bf16[1,1,16,64], k: bf16[1,1,16,64], v: bf16[1,1,16,64], do: bf16[1,1,16,64], n: i32[3]) {"
                "  o, lse = attention(q, k, v, q_offsets=n, kv_offsets=n)"
                "  dq, dk, dv = attention_backward(q, k, v, do, o, lse, q_offsets=n, kv_offsets=n)"
                "  sums = reduce_sum(dv, axes=[2]) return dq, dk, dv, sums }",
            .inputs =
                TENSORS({"q", .formula = zeros_then_nan}, {"k", .formula = ones_then_nan},
                        {"v", .formula = ones_then_nan}, {"do", .formula = ones_then_nan}, {"n", VALUES(0, 5, 11)}),
            .outputs = TENSORS({"dq", VALUES(0)}, {"dk", VALUES(0)}, {"dv", .formula = ones_then_zeros},
                               {"sums", VALUES(11)}));
}
END_TEST

/* Tile tails */

/* The heads are neighbours in each row of memory. Verification checks the bytes around each output. */
START_TEST(a_head_ends_where_the_next_begins) {
    static const int sizes[] = {72, 104, 264, 520};
    for (size_t i = 0; i < FW_COUNT(sizes); i++) {
        int size = sizes[i];
        const char *type =
            fw_format(test_arena(), "bf16[1,2,5,%d] strides[%d,%d,%d,1]", size, 10 * size, size, 2 * size);
        const char *graph =
            fw_format(test_arena(),
                      "graph f(q: %s, k: %s, v: %s, do: %s) { o, lse = attention(q, k, v)"
                      "  dq: %s, dk: %s, dv: %s = attention_backward(q, k, v, do, o, lse) return dq, dk, dv }",
                      type, type, type, type, type, type, type);
        size_t head = 5 * (size_t)size;
        ASSERT_RIGHT(.graph = graph,
                     .inputs = TENSORS({"q", VALUES(0)}, {"k", VALUES(0.5, -3, 1.25)}, {"v", VALUES(1, -2, 0.5)},
                                       ROWS("do", head, 1, 2)),
                     .outputs = TENSORS({"dk", VALUES(0)}, ROWS("dv", head, 1, 2)));
        ASSERT_AGREES(ON_ROUTE, .graph = graph);
    }
}
END_TEST

/* Strides */

static const char *with_do_in(const char *strides) {
    return training(fw_format(test_arena(),
                              "q: bf16[1,2,4,64], k: bf16[1,2,8,64], v: bf16[1,2,8,64], do: bf16[1,2,4,64] strides%s",
                              strides),
                    "");
}

/* With v = j and k = j, dq is 42 times do. */
START_TEST(do_has_its_own_strides) {
    const test_tensor q = {"q", VALUES(0)};
    const test_tensor k = ROWS("k", D, 0, 1, 2, 3, 4, 5, 6, 7);
    const test_tensor v = ROWS("v", D, 0, 1, 2, 3, 4, 5, 6, 7);
    ASSERT_RIGHT(.graph = with_do_in("[0,0,0,0]"), .inputs = TENSORS(q, k, v, {"do", VALUES(1)}),
                 .outputs = TENSORS({"dq", VALUES(42)}, {"dk", VALUES(0)}, {"dv", VALUES(0.5)}));
    ASSERT_RIGHT(.graph = with_do_in("[512,64,128,1]"), .inputs = TENSORS(q, k, v, ROWS("do", (size_t)4 * D, 1, 2)),
                 .outputs =
                     TENSORS(ROWS("dq", (size_t)4 * D, 42, 84), {"dk", VALUES(0)}, ROWS("dv", (size_t)8 * D, 0.5, 1)));
}
END_TEST

/* The kernel that adds up dq sums along its own rows, the keys */

#define WITH_ATOMICS .target = "sm_90", .knobs = _i ? "atomics=1,dk_tile_m=128" : "atomics=1,dk_tile_m=64"

static void assert_keys_count_for_nothing(int _i, const char *arguments, test_tensor keys) {
    test_tensor values = keys;
    values.name = "v";
    ASSERT_COMPUTES(WITH_ATOMICS, .graph = training(operands("[1,1,1,64]", "[1,1,4,64]", ", n: i32[1]"), arguments),
                    .inputs = TENSORS({"q", VALUES(0)}, keys, values, {"do", VALUES(1)}, {"n", VALUES(2)}),
                    .outputs = TENSORS({"dq", VALUES(2)}, {"dk", VALUES(0)}));
}

/* The row sees two keys, with k = v = 0 and 1. So dx is -2 and 2. */
START_TEST(keys_that_no_row_sees_may_hold_anything) {
    assert_keys_count_for_nothing(_i, ", kv_lengths=n", ROWS("k", D, 0, 1, NAN, NAN));
    assert_keys_count_for_nothing(_i, ", keys_after=1", ROWS("k", D, 0, 1, NAN, NAN));
    assert_keys_count_for_nothing(_i, ", causal=bottom_right, keys_before=1", ROWS("k", D, NAN, NAN, 0, 1));
}
END_TEST

/* Every score is -128, and the zeros past the last key would get infinite weights. */
START_TEST(keys_past_the_end_add_nothing_to_dq) {
    ASSERT_COMPUTES(WITH_ATOMICS, .graph = training(operands("[1,1,128,64]", "[1,1,8,64]", ""), ", scale=0.125"),
                    .inputs = TENSORS({"q", VALUES(4)}, {"k", VALUES(-4)}, {"v", VALUES(1)}, {"do", VALUES(1)}),
                    .outputs = TENSORS({"dq", VALUES(0)}, {"dk", VALUES(0)}, {"dv", VALUES(16)}));
}
END_TEST

/* Determinism */

START_TEST(deterministic_gradients_repeat_on_the_emulator) {
    const char *target = routes[_i].target;
    fw_device *device = test_device(fw_format(test_arena(), "emulator,target=%s", target));
    assert_graph_repeats(training(operands("[1,2,140,64]", "[1,1,300,64]", ""), ""), device, target, 3);
    assert_graph_repeats(training(operands("[3,1,20,64]", "[2,1,16,64]", ", t: i32[3,2]"), ", pages=t"), device, target,
                         3);
}
END_TEST

START_TEST(deterministic_gradients_repeat_on_a_gpu) {
    fw_device *gpu = test_gpu_for("ptx");
    if (!gpu) return;
    for (const char *const *dims = (const char *const[]){"[1,12,1024,64]", "[64,12,1024,64]", NULL}; *dims; dims++)
        assert_graph_repeats(training(operands(*dims, *dims, ""), ""), gpu, fw_device_target(gpu), 20);
}
END_TEST

TEST_SUITE(attention_backward_edges, tests) {
    const TTest *const on_every_route[] = {
        a_row_that_sees_nothing_has_finite_gradients,
        a_row_that_sees_nothing_may_hold_anything,
        very_negative_scores_outweigh_the_tail_of_a_tile,
        a_mask_hides_a_score_of_any_size,
        rows_in_no_sequence_get_zeros,
        a_head_ends_where_the_next_begins,
        do_has_its_own_strides,
    };
    for (size_t i = 0; i < FW_COUNT(on_every_route); i++)
        tcase_add_loop_test(tests, on_every_route[i], 0, FW_COUNT(routes));
    tcase_add_loop_test(tests, keys_that_no_row_sees_may_hold_anything, 0, 2);
    tcase_add_loop_test(tests, keys_past_the_end_add_nothing_to_dq, 0, 2);
    tcase_add_loop_test(tests, deterministic_gradients_repeat_on_the_emulator, FIRST_KERNEL_ROUTE, FW_COUNT(routes));
    tcase_add_test(tests, deterministic_gradients_repeat_on_a_gpu);
}
