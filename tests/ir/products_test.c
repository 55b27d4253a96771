/* Identities that the products' evaluators must satisfy, and what verification makes of the products. */
#include "lower/verify/seed.h"
#include "tests/support/kernel_test.h"

#include <inttypes.h>
#include <math.h>

static const fw_schedule *schedule_of(const fw_graph *graph) {
    fw_schedule *schedule = NULL;
    ASSERT_OK(fw_schedule_graph(test_arena(), graph, NULL, &schedule));
    return schedule;
}

static const fw_stored *seeded_inputs(const fw_graph *graph, uint64_t seed) {
    return fw_seed_inputs(test_arena(), &(fw_seeder){{seed}, .adds_stray_indices = true}, graph, schedule_of(graph));
}

static const fw_array *seeded_outputs(const char *text, uint64_t seed) {
    const fw_graph *graph = test_graph(text);
    fw_demand demand = fw_find_demand(test_arena(), schedule_of(graph), NULL);
    return fw_evaluate_demand(test_arena(), &demand, seeded_inputs(graph, seed), 0);
}

static const char *random_list(fw_random *random, int count, int64_t least, int64_t most) {
    fw_text text = {.arena = test_arena()};
    for (int i = 0; i < count; i++)
        fw_text_printf(&text, "%s%" PRId64, i ? "," : "", least + fw_random_below(random, most - least + 1));
    return fw_text_string(&text);
}

/* With dy any tensor of y's dims, <conv(x, w), dy> = <x, dx> = <w, dw>. Integers make that exact. */
START_TEST(the_gradients_are_adjoint_to_convolution) {
    fw_random random = {(uint64_t)_i};
    int axes = 1 + _i % 3;
    int groups = 1 + _i / 3 % 3;
    const char *size = random_list(&random, axes, 7, 10);
    const char *window = random_list(&random, axes, 1, 3);
    fw_text attributes = {.arena = test_arena()};
    fw_text_printf(&attributes, "groups=%d, flip=%s", groups, _i % 2 ? "true" : "false");
    fw_text_printf(&attributes, ", stride=[%s]", random_list(&random, axes, 1, 4));
    fw_text_printf(&attributes, ", dilation=[%s]", random_list(&random, axes, 1, 3));
    fw_text_printf(&attributes, ", padding=[%s]", random_list(&random, axes, 0, 3));
    fw_text_printf(&attributes, ", padding_after=[%s]", random_list(&random, axes, 0, 3));
    const char *text = fw_format(test_arena(),
                                 "graph f(x: i64[2,%d,%s], w: i64[%d,2,%s]) {\n"
                                 "  y = convolution(x, w, %s)\n"
                                 "  dy = remainder(y, 101)\n"
                                 "  dx = convolution_backward_data(dy, w, size=[%s], %s)\n"
                                 "  dw = convolution_backward_weight(dy, x, window=[%s], %s)\n"
                                 "  p = mul(y, dy) q = mul(x, dx) r = mul(w, dw)\n"
                                 "  by_y = reduce_sum(p) by_x = reduce_sum(q) by_w = reduce_sum(r)\n"
                                 "  return by_y, by_x, by_w\n"
                                 "}",
                                 2 * groups, size, 3 * groups, window, attributes.data, size, attributes.data, window,
                                 attributes.data);
    const fw_array *sums = seeded_outputs(text, (uint64_t)_i);
    ck_assert_int_ne(sums[0].values->integer, 0);
    ck_assert_int_eq(sums[1].values->integer, sums[0].values->integer);
    ck_assert_int_eq(sums[2].values->integer, sums[0].values->integer);
}
END_TEST

START_TEST(the_two_grouped_products_are_adjoint) {
    const fw_array *sums = seeded_outputs("graph f(x: i64[40,3], w: i64[6,3,5], dy: i64[40,5], o: i32[7]) {\n"
                                          "  wt = transpose(w) xt = transpose(x)\n"
                                          "  y = grouped_matmul(x, w, o)\n"
                                          "  dx = grouped_matmul(dy, wt, o)\n"
                                          "  dw = grouped_matmul(xt, dy, o)\n"
                                          "  p = mul(y, dy) q = mul(x, dx) r = mul(w, dw)\n"
                                          "  by_y = reduce_sum(p) by_x = reduce_sum(q) by_w = reduce_sum(r)\n"
                                          "  return by_y, by_x, by_w\n"
                                          "}",
                                          (uint64_t)_i);
    ck_assert_int_ne(sums[0].values->integer, 0);
    ck_assert_int_eq(sums[1].values->integer, sums[0].values->integer);
    ck_assert_int_eq(sums[2].values->integer, sums[0].values->integer);
}
END_TEST

/* Each makes `o`, the 9 offsets of groups among 1000 rows. */
static const struct {
    const char *input, *statements;
} offset_sources[] = {
    {"i32[9]", "o = cast(i)"},
    {"i64[8]", "c: i32 = cast(i) o = pad(c, before=[1], after=[0])"},
    {"i32[8]", "zero: i32 = constant(shape=[1], values=0) o = concat(zero, i)"},
    {"i32[8]", "ends = scan(i) o = pad(ends, before=[1], after=[0])"},
};

static const char *const offset_readers[] = {"grouped_matmul(x, w, o)", "grouped_matmul(t, x, o)",
                                             "segment_broadcast(w, o, rows=1000)"};

START_TEST(seeded_groups_are_sorted_uneven_and_some_empty) {
    size_t source = (size_t)_i % FW_COUNT(offset_sources);
    const char *text = fw_format(
        test_arena(), "graph f(i: %s, x: f32[1000,2], t: f32[2,1000], w: f32[8,2,2]) { %s y = %s return o, y }",
        offset_sources[source].input, offset_sources[source].statements,
        offset_readers[(size_t)_i / FW_COUNT(offset_sources)]);
    int runs_with_a_first_group = 0;
    for (uint64_t seed = 0; seed < 10; seed++) {
        const fw_scalar *offsets = seeded_outputs(text, seed)->values;
        int empty = 0;
        int long_ones = 0;
        for (int i = 0; i < 8; i++) {
            ck_assert_int_le(offsets[i].integer, offsets[i + 1].integer);
            empty += offsets[i].integer == offsets[i + 1].integer;
            long_ones += offsets[i + 1].integer - offsets[i].integer > 150;
        }
        ck_assert(offsets[0].integer >= 0 && offsets[8].integer > 700 && offsets[8].integer <= 1000);
        ck_assert(empty >= 1 && empty <= 3 && long_ones >= 1);
        runs_with_a_first_group += offsets[1].integer > offsets[0].integer;
    }
    ck_assert_int_ge(runs_with_a_first_group, 5);
}
END_TEST

typedef struct {
    const char *inputs, *statements;
} graph_case;

static const char *graph_text(const graph_case *test) {
    return fw_format(test_arena(), "graph f(%s) { %s return y }", test->inputs, test->statements);
}

static const graph_case well_scaled[] = {
    {"a: i8[20,900], b: i8[900,20], s: f32[20,8], t: f16[8,20]", "y = matmul(a, b, s, t)"},
    {"a: f8e4m3[20,900], b: f8e4m3[900,20], s: f32[20,1], t: f32[20]", "y = matmul(a, b, s, t)"},
    {"a: f16[20,900], b: f16[900,20], t: f32[20]", "y = matmul(a, b, b_scale=t)"},
    {"a: f16[20,900], q: i8[900,20], s: f16[9,20]", "b = block_dequantize(q, s, block=[100,1]) y = matmul(a, b)"},
    {"x: f16[2,100,6,6], w: f16[4,100,3,3]", "y = convolution(x, w)"},
};

START_TEST(seeded_scales_and_weights_keep_sums_near_one) {
    const fw_array *y = seeded_outputs(graph_text(&well_scaled[_i]), 0);
    double norm = 0;
    for (int64_t i = 0; i < y->count; i++) norm = hypot(norm, y->values[i].real);
    double typical = norm / sqrt((double)y->count);
    ck_assert_msg(typical > 0.3 && typical < 4, "the typical element is %g", typical);
}
END_TEST

static const graph_case large_graphs[] = {
    {"x: f16[16,64,224,224], v: f16[64,1,3,3], w: f16[128,64,3,3]",
     "d = convolution(x, v, padding=[1,1], groups=64) r = relu(d) y = convolution(r, w, stride=[2,2])"},
    {"dy: f16[16,64,224,224], w: f16[64,64,3,3]", "y = convolution_backward_data(dy, w, stride=[2,2])"},
    {"dy: f16[8,512,28,28], x: f16[8,512,30,30]", "y = convolution_backward_weight(dy, x, window=[3,3])"},
    {"a: f16[30000,1024], b: f16[32,1024,4096], o: i32[33]", "y = grouped_matmul(a, b, o)"},
    {"a: f16[1024,30000], b: f16[30000,4096], o: i32[33]", "y = grouped_matmul(a, b, o)"},
    {"a: i8[8192,8192], s: f32[8192,64], t: f32[64,8192]", "y = matmul(a, a, s, t)"},
};

START_TEST(a_sample_costs_a_small_part_of_the_whole) {
    const fw_schedule *schedule = schedule_of(test_graph(graph_text(&large_graphs[_i])));
    fw_demand whole = fw_find_demand(test_arena(), schedule, NULL);
    fw_array part = whole.wanted[0];
    for (int axis = 0; axis < part.rank; axis++)
        fw_select_positions(&part, axis, FW_COPY(test_arena(), int64_t, ((int64_t[]){0, 1, part.dims[axis] - 1}), 3),
                            3);
    ck_assert_double_gt(whole.cost, 1e10);
    ck_assert_double_lt(fw_find_demand(test_arena(), schedule, &part).cost, 1e7);
}
END_TEST

TEST_SUITE(products, tests) {
    tcase_add_loop_test(tests, the_gradients_are_adjoint_to_convolution, 0, 36);
    tcase_add_loop_test(tests, the_two_grouped_products_are_adjoint, 0, 4);
    tcase_add_loop_test(tests, seeded_groups_are_sorted_uneven_and_some_empty, 0,
                        FW_COUNT(offset_sources) * FW_COUNT(offset_readers));
    tcase_add_loop_test(tests, seeded_scales_and_weights_keep_sums_near_one, 0, FW_COUNT(well_scaled));
    tcase_add_loop_test(tests, a_sample_costs_a_small_part_of_the_whole, 0, FW_COUNT(large_graphs));
}
