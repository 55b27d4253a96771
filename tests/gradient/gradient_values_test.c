/* Gradients against those of PyTorch's autograd, which record.py wrote into values/. */
#include "tests/gradient/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The numbers after the first "NAME =" that begins a line. */
static const double *recorded(const char *text, const char *name, int count) {
    const char *label = fw_format(test_arena(), "\n%s = ", name);
    char *next = strstr(text, label);
    ck_assert_msg(next, "there is no line for %s", name);
    next += strlen(label);
    double *values = FW_NEW(test_arena(), double, count);
    for (int i = 0; i < count; i++) {
        const char *start = next;
        values[i] = strtod(start, &next);
        ck_assert_msg(next != start, "%s has too few numbers", name);
    }
    return values;
}

static double counting(int64_t offset) { return (double)offset + 1; }

START_TEST(kinks_and_ties) {
    enum { COUNT = 16 };
    const char *file = gradient_read("tests/gradient/values/kinks.txt");
    ck_assert_int_gt(test_count_matches(file, "\ny = "), 20);
    for (const char *text = file; (text = strstr(text + 1, "\ny = "));) {
        const char *call = fw_copy_chars(test_arena(), text + 1, strcspn(text + 1, "\n"));
        const fw_graph *graph = gradient_after(
            test_graph(fw_format(test_arena(), "graph f(a: f64[4,4], b: f64[4,4]) { %s  return y }", call)),
            "gradient");
        const kernel_test values = {
            .inputs = TENSORS({"a", recorded(file, "a", COUNT), COUNT}, {"b", recorded(file, "b", COUNT), COUNT},
                              {"d_y", .formula = counting}),
            .outputs =
                TENSORS({"d_a", recorded(text, "d_a", COUNT), COUNT}, {"d_b", recorded(text, "d_b", COUNT), COUNT}),
            .tolerance = 1e-11};
        const fw_plan *plan = test_plan(graph, (fw_compile_options){.backend = "reference"});
        ASSERT_OK(fw_status_within(test_check_plan(plan, test_device("cpu"), &values), (fw_location){0}, "%s", call));
    }
}
END_TEST

enum { PROJECTIONS = 6, FIRST_PROJECTION_STREAM = 100, LAYER_GRADIENTS = 12 };

/* As in record.py. */
static double noise(int64_t stream, int64_t offset) {
    const int64_t modulus = INT64_C(1) << 31;
    int64_t bits = (offset + stream * 1000003) % modulus;
    for (int round = 0; round < 3; round++) bits = (bits ^ bits >> 15) * 1103515245 % modulus;
    return (double)((bits >> 8) % 255 - 127);
}

static const fw_array *layer_outputs(const fw_graph *graph, const char *file) {
    gradient_run run;
    ASSERT_OK(gradient_prepare(test_arena(), graph, test_sizes("B=2,S=19"), &run));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        double divisor = *recorded(file, fw_tensor_name(graph, graph->inputs.items[i]), 1);
        for (int64_t at = 0; at < run.inputs[i].count; at++)
            run.inputs[i].values[at].real = noise((int64_t)i, at) / divisor;
    }
    return gradient_evaluate(test_arena(), &run);
}

/* In f64 each gradient has PyTorch's products with noise, to which every element contributes. As written, in bf16, it
 * is no further from that than PyTorch's own in bfloat16. */
START_TEST(a_transformer_layer) {
    const char *file = gradient_read("tests/gradient/values/transformer_layer.txt");
    const char *text = gradient_read("docs/examples/transformer_layer.fwg");
    const fw_graph *graph = gradient_after(test_graph(text), "gradient");
    const fw_array *rounded = layer_outputs(graph, file);
    const fw_array *exact =
        layer_outputs(gradient_after(test_graph(gradient_widened(test_arena(), text)), "gradient"), file);
    ck_assert_uint_eq(graph->outputs.count, 1 + LAYER_GRADIENTS);
    for (size_t i = 1; i < graph->outputs.count; i++) {
        const char *name = fw_tensor_name(graph, graph->outputs.items[i]);
        const double *expected = recorded(file, name, PROJECTIONS + 1);
        double products[PROJECTIONS] = {0};
        double size = 0;
        double error = 0;
        for (int64_t at = 0; at < exact[i].count; at++) {
            double value = exact[i].values[at].real;
            size = hypot(size, value);
            error = hypot(error, rounded[i].values[at].real - value);
            for (int j = 0; j < PROJECTIONS; j++) products[j] += value * noise(FIRST_PROJECTION_STREAM + j, at);
        }
        for (int j = 0; j < PROJECTIONS; j++)
            ck_assert_msg(fabs(products[j] - expected[j]) <= 1e-11 * 127 * size, "%s: product %d is %.12g, not %.12g",
                          name, j, products[j], expected[j]);
        ck_assert_msg(error / size <= expected[PROJECTIONS], "%s is off by %g in bf16, and PyTorch's by %g", name,
                      error / size, expected[PROJECTIONS]);
    }
}
END_TEST

TEST_SUITE(gradient_values, tests) {
    tcase_add_test(tests, kinks_and_ties);
    tcase_add_test(tests, a_transformer_layer);
}
