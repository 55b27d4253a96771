/* The composites, evaluated directly and decomposed, and the products, against values from outside Fusewright.
 *
 * In values/, a blank line ends a case. A case is a comment, a graph, and "NAME = elements" for each input and output.
 * The comment gives the expression with which PyTorch 2.10 or 2.13 computed the outputs, or NumPy where it says
 * so, or says that they follow from the definition in docs/composites.md, docs/attention.md or docs/products.md. */
#include "base/file.h"
#include "frontend/safetensors.h"
#include "ir/evaluate/evaluate.h"
#include "tests/composites/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static fw_array read_elements(const char *text, const fw_graph *graph, fw_tensor tensor) {
    const fw_type *type = fw_type_of(graph, tensor);
    fw_array array = fw_array_shape(type->dtype, type->rank, type->dims);
    fw_array_allocate(test_arena(), &array);
    const char *label = fw_format(test_arena(), "\n%s = ", fw_tensor_name(graph, tensor));
    char *next = strstr(text, label);
    ck_assert_msg(next, "%s\nlacks%s", text, label);
    next += strlen(label);
    for (int64_t i = 0; i < array.count; i++) {
        const char *start = next;
        fw_scalar value = fw_is_float(array.type) ? (fw_scalar){.real = strtod(start, &next)}
                                                  : (fw_scalar){.integer = strtoll(start, &next, 10)};
        ck_assert_msg(next != start, "%s\nhas too few elements in%s", text, label);
        array.values[i] = fw_convert(value, array.type, array.type);
    }
    return array;
}

static bool is_close(fw_dtype type, fw_scalar got, fw_scalar expected) {
    if (!fw_is_float(type)) return got.integer == expected.integer;
    if (isnan(expected.real)) return isnan(got.real);
    if (type != FW_F32 || isinf(expected.real)) return got.real == expected.real;
    return fabs(got.real - expected.real) <= 1e-6 * (2 + fabs(expected.real));
}

static void check_case(const char *text, const fw_graph *graph, const char *route) {
    void **inputs = FW_NEW(test_arena(), void *, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        fw_array input = read_elements(text, graph, graph->inputs.items[i]);
        inputs[i] = fw_pack_array(test_arena(), &input);
    }
    const fw_array *outputs = composites_evaluate(graph, inputs);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        fw_array expected = read_elements(text, graph, graph->outputs.items[i]);
        for (int64_t at = 0; at < expected.count; at++)
            ck_assert_msg(is_close(expected.type, outputs[i].values[at], expected.values[at]),
                          "%.*s: %s, element %d of %s is %.9g, not %.9g", (int)strcspn(text, "\n"), text, route,
                          (int)at, fw_tensor_name(graph, graph->outputs.items[i]), fw_real_at(&outputs[i], at),
                          fw_real_at(&expected, at));
    }
}

static const char *const families[] = {"softmax",  "norm",      "window",  "element",
                                       "quantize", "attention", "product", "convolution"};

START_TEST(gives_the_listed_values) {
    fw_bytes file;
    ASSERT_OK(fw_read_file(test_arena(), fw_format(test_arena(), "tests/composites/values/%s.txt", families[_i]),
                           1 << 20, &file));
    for (const char *start = file.data, *end = start; end; start = end ? end + 2 : NULL) {
        end = strstr(start, "\n\n");
        const char *text = fw_copy_chars(test_arena(), start, end ? (size_t)(end - start) : strlen(start));
        const char *closing = strstr(text, "\n}\n");
        ck_assert_ptr_nonnull(closing);
        fw_graph *graph = composites_parse(fw_copy_chars(test_arena(), text, (size_t)(closing + 2 - text)));
        check_case(text, graph, "evaluated directly");
        check_case(text, composites_decomposed(graph), "decomposed");
    }
}
END_TEST

/* What cuDNN 9.19 gave on an H100. */
static const struct {
    const char *name, *graph;
} recorded[] = {
    {"layernorm_fwd_training_bf16",
     "graph f(x: bf16[32,256,1,1], scale: f32[1,256,1,1], bias: f32[1,256,1,1]) {\n"
     "y, mean, inv_variance = layer_norm(x, scale, bias, axes=[1,2,3])\n return y, mean, inv_variance }"},
    {"layernorm_bwd_f16",
     "graph f(dy: f16[32,128], x: f16[32,128], scale: f32[128], mean: f32[32,1], inv_variance: f32[32,1]) {\n"
     "dx, dscale, dbias = layer_norm_backward(dy, x, mean, inv_variance, scale)\n return dx, dscale, dbias }"},
    {"rmsnorm_fwd_training_bf16", "graph f(x: bf16[48,512], scale: bf16[512]) {\n"
                                  "y, inv_variance = rms_norm(x, scale, epsilon=1e-6)\n return y, inv_variance }"},
    {"rmsnorm_bwd_bf16", "graph f(dy: bf16[48,256], x: bf16[48,256], scale: f32[1,256], inv_variance: f32[48,1]) {\n"
                         "dx, dscale = rms_norm_backward(dy, x, inv_variance, scale)\n return dx, dscale }"},
    {"instancenorm_fwd_training_f16",
     "graph f(x: f16[2,16,12,12], scale: f32[1,16,1,1], bias: f32[1,16,1,1]) {\n"
     "y, mean, inv_variance = instance_norm(x, scale, bias)\n return y, mean, inv_variance }"},
    {"batchnorm_fwd_running_stats_f16",
     "graph f(x: f16[4,32,8,8], scale: f32[32], bias: f32[32], prev_running_mean: f32[1,32,1,1],\n"
     "        prev_running_var: f32[1,32,1,1]) {\n"
     "y, mean, inv_variance, next_running_mean, next_running_var =\n"
     "    batch_norm(x, scale, bias, running_mean=prev_running_mean, running_var=prev_running_var)\n"
     "return y, mean, inv_variance, next_running_mean, next_running_var }"},
    {"batchnorm_bwd_f16",
     "graph f(dy: f16[4,32,8,8], x: f16[4,32,8,8], scale: f32[1,32,1,1], mean: f32[32], inv_variance: f32[32]) {\n"
     "dx, dscale, dbias = batch_norm_backward(dy, x, mean, inv_variance, scale)\n return dx, dscale, dbias }"},
    {"resample_maxpool_3x3_stride2_f16",
     "graph f(x: f16[2,16,16,16]) {\n y = max_pool(x, window=[3,3], stride=[2,2], padding=[1,1])\n return y }"},
    {"conv2d_fprop_groups4_dilation2_bf16",
     "graph f(x: bf16[2,32,15,15], w: bf16[32,8,3,3]) {\n"
     "y = convolution(x, w, padding=[2,2], dilation=[2,2], groups=4)\n return y }"},
    {"conv3d_fprop_ndhwc_f16", "graph f(x: f16[1,8,6,8,8], w: f16[16,8,3,3,3]) {\n"
                               "y = convolution(x, w, padding=[1,1,1])\n return y }"},
    {"conv2d_dgrad_stride2_f16",
     "graph f(dy: f16[2,32,8,8], w: f16[32,16,3,3]) {\n"
     "dx = convolution_backward_data(dy, w, size=[16,16], stride=[2,2], padding=[1,1])\n return dx }"},
    {"conv2d_wgrad_f16", "graph f(dy: f16[2,32,12,12], x: f16[2,16,12,12]) {\n"
                         "dw = convolution_backward_weight(dy, x, window=[3,3], padding=[1,1])\n return dw }"},
    {"sdpa_fwd_plain_f16", "graph f(q: f16[2,2,64,64], k: f16[2,2,64,64], v: f16[2,2,64,64]) {\n"
                           "o = attention(q, k, v)\n return o }"},
    {"sdpa_fwd_causal_bottom_right_f16", "graph f(q: f16[1,2,32,64], k: f16[1,2,96,64], v: f16[1,2,96,64]) {\n"
                                         "o = attention(q, k, v, causal=bottom_right)\n return o }"},
    {"sdpa_fwd_causal_gqa_stats_bf16", "graph f(q: bf16[1,4,128,64], k: bf16[1,2,128,64], v: bf16[1,2,128,64]) {\n"
                                       "o, stats = attention(q, k, v, causal=top_left)\n return o, stats }"},
};

static void *fetch(const char *folder, const char *name, const fw_graph *graph, fw_tensor tensor) {
    fw_safetensors file;
    fw_stored_tensor stored;
    const fw_type *type = fw_type_of(graph, tensor);
    ASSERT_OK(fw_safetensors_read(test_arena(), fw_format(test_arena(), "%s/%s.safetensors", folder, name), &file));
    ASSERT_OK(fw_safetensors_fetch(test_arena(), &file, fw_tensor_name(graph, tensor), type->dtype, &stored));
    ck_assert_int_eq(fw_array_shape(type->dtype, stored.rank, stored.dims).count,
                     fw_array_shape(type->dtype, type->rank, type->dims).count);
    return FW_COPY(test_arena(), char, stored.data.data, stored.data.size);
}

static void check_recorded(const char *folder, const fw_graph *graph) {
    static const double tolerances[FW_DTYPE_COUNT] = {[FW_F32] = 1e-5, [FW_F16] = 1e-3, [FW_BF16] = 8e-3};
    void **inputs = FW_NEW(test_arena(), void *, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) inputs[i] = fetch(folder, "inputs", graph, graph->inputs.items[i]);
    const fw_array *outputs = composites_evaluate(graph, inputs);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const fw_array *got = &outputs[i];
        const void *expected = fetch(folder, "expected", graph, graph->outputs.items[i]);
        double error = 0;
        double size = 0;
        for (int64_t at = 0; at < got->count; at++) {
            double value = fw_load_element(got->type, expected, at).real;
            error = hypot(error, fw_real_at(got, at) - value);
            size = hypot(size, value);
        }
        ck_assert_msg(error <= tolerances[got->type] * size, "%s: %s is off by %g", folder,
                      fw_tensor_name(graph, graph->outputs.items[i]), error / size);
    }
}

START_TEST(agrees_with_cudnn) {
    const char *folder = fw_format(test_arena(), "../shared/cudnn/cases/%s", recorded[_i].name);
    if (access(folder, R_OK)) {
        test_skip("cuDNN's recorded results are not beside the repository");
        return;
    }
    fw_graph *graph = composites_parse(recorded[_i].graph);
    check_recorded(folder, graph);
    check_recorded(folder, composites_decomposed(graph));
}
END_TEST

TEST_SUITE(composite_values, tests) {
    tcase_add_loop_test(tests, gives_the_listed_values, 0, FW_COUNT(families));
    tcase_add_loop_test(tests, agrees_with_cudnn, 0, FW_COUNT(recorded));
}
