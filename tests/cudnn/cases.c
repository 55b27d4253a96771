#include "tests/cudnn/cases.h"

#include "base/vec.h"

#include <stdio.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

/* clang-format off */
const cudnn_case cudnn_cases[] = {
    {"size M in 0..65536\n"
     "graph linear_gelu(x: bf16[M,768], w: bf16[768,3072] strides[1,768], b: bf16[3072]) {\n"
     "p: f32 = matmul(x, w)\n s = add(p, b)\n y: bf16 = gelu_tanh(s)\n return y }", 1, "M=1;M=0", "M=100;M=4096"},

    /* Products */
    {"graph plain(a: f16[96,64], b: f16[64,80]) { y = matmul(a, b)\n return y }", 1},
    {"graph odd(a: bf16[33,17], b: bf16[17,9]) { y: f32 = matmul(a, b)\n return y }", 1},
    {"size M in 1..99\n size N in 1..99\n size K in 1..99\n"
     "graph named(a: f16[M,K] strides[1,M], b: f16[K,N], c: f16[N]) {\n"
     "p: f32 = matmul(a, b)\n y: f16 = add(p, c)\n return y }", 1, "M=1,N=1,K=1;M=40,N=1,K=7;M=1,N=24,K=64;M=72,N=48,K=1"},
    {"graph vectors(a: f16[1,64], b: f16[64,1]) { y = matmul(a, b)\n return y }", 1},
    {"graph outer(a: f16[40,1], b: f16[1,24]) { y = matmul(a, b)\n return y }", 1},
    {"graph padded(a: f16[40,32] strides[48,1], b: f16[32,24] strides[1,35]) {\n"
     "y: f16 strides[27,1] = matmul(a, b)\n return y }", 1},
    {"graph by_columns(a: f16[40,32], b: f16[32,24], c: f16[24]) {\n"
     "p: f32 = matmul(a, b)\n y: f16 strides[1,40] = add(p, c)\n return y }", 1},
    {"graph batched(a: bf16[2,3,40,32], b: bf16[2,3,32,24], c: f32[2,3,1,24]) {\n"
     "p: f32 = matmul(a, b)\n y = mul(p, c)\n return y }", 1},
    {"graph shared_right(a: bf16[2,3,40,32], b: bf16[32,24]) { y = matmul(a, b)\n return y }", 1},
    {"graph shared_left(a: bf16[40,32], b: bf16[5,32,24]) { y = matmul(a, b)\n return y }", 1},
    {"graph batch_of_rows(a: bf16[5,1,32], b: bf16[5,32,24]) { y = matmul(a, b)\n return y }", 1},
    {"graph batch_bias(a: bf16[3,40,32], b: bf16[32,24], c: f32[40,1]) {\n"
     "p: f32 = matmul(a, b)\n y = sub(c, p)\n return y }", 1},
    {"graph many_batches(a: f16[65537,2,8], b: f16[65537,8,8]) { y = matmul(a, b)\n return y }", 1},
    {"graph eight_bit_floats(a: f8e4m3[64,32], b: f8e5m2[32,48] strides[1,32], s: f32 by_value) {\n"
     "p = matmul(a, b)\n y: bf16 = mul(p, s)\n return y }", 1},
    {"graph integers(a: i8[64,32], b: i8[32,48] strides[1,32]) { y = matmul(a, b)\n return y }", 1},
    {"graph dequantized(a: i8[64,32], b: i8[32,48], s: f32[48]) {\n"
     "p = matmul(a, b)\n y: bf16 = mul(p, s)\n return y }", 1},
    {"graph mixed(a: bf16[64,32], b: i8[32,48] strides[1,32]) { y = matmul(a, b)\n return y }", 1},
    {"graph widened(a: f8e4m3[64,32], b: f16[32,48]) { w: f16 = cast(a)\n y = matmul(w, b)\n return y }", 1},
    {"graph narrowed(a: f32[64,32], b: f16[32,48]) { n: f16 = cast(a)\n y = matmul(n, b)\n return y }", 2},

    /* Epilogues */
    {"graph residual(x: bf16[64,64], w: bf16[64,64]) { p = matmul(x, w)\n y = add(p, x)\n return y }", 1},
    {"graph two_outputs(a: f16[64,32], b: f16[32,48]) { p: f32 = matmul(a, b)\n y: f16 = relu(p)\n return p, y }", 1},
    {"graph accumulate(a: f16[64,32], b: f16[32,48], c: f32[64,48], beta: f64 by_value) {\n"
     "p: f32 = matmul(a, b)\n s = mul(c, beta)\n y: f32 over c = add(p, s)\n return y }", 1},
    {"graph masked(a: f16[64,32], b: f16[32,48], keep: bool[64,48]) {\n"
     "p: f32 = matmul(a, b)\n y = select(keep, p, -1.5)\n return y }", 1},
    {"graph causal(a: f16[64,32], b: f16[32,48]) {\n p: f32 = matmul(a, b)\n"
     "row = iota(shape=[64,1], axis=0)\n column = iota(shape=[48])\n seen = ge(row, column)\n"
     "y = select(seen, p, 0.0)\n return y }", 1},
    {"graph quantized(a: f16[64,32], b: f16[32,48]) { p: f32 = matmul(a, b)\n y: f8e4m3 = mul(p, 90.0)\n return y }", 1},
    {"graph quantized_product(a: f16[64,32], b: f16[32,48]) { y: f8e5m2 = matmul(a, b)\n return y }", 1},
    {"graph exact_gelu(a: f16[40,8], b: f16[8,24]) { p: f32 = matmul(a, b)\n y = gelu(p)\n return y }", 1},
    {"graph cubed(a: f16[40,8], b: f16[8,24]) { p: f32 = matmul(a, b)\n y = pow(p, 3)\n return y }", 2},
    {"graph rounded_first(a: bf16[64,32], b: bf16[32,48]) { p = matmul(a, b)\n y: f32 = add(p, 0.5)\n return y }", 2},
    {"graph layers(x: bf16[64,32], u: bf16[32,96], v: bf16[96,32]) {\n"
     "p: f32 = matmul(x, u)\n h: bf16 = silu(p)\n y = matmul(h, v)\n return y }", 2},
    {"graph gated(x: bf16[64,32], u: bf16[32,96], v: bf16[32,96]) {\n"
     "g: f32 = matmul(x, u)\n s = silu(g)\n p: f32 = matmul(x, v)\n y: bf16 = mul(s, p)\n return y }", 2},
    {"graph chosen_by_product(a: f16[64,32], b: f16[32,48], c: f32[48]) {\n"
     "p: f32 = matmul(a, b)\n is_high = gt(p, 0.5)\n y = select(is_high, c, 2.0)\n return y }", 1},
    {"graph side_broadcast(a: bf16[2,4,7], b: bf16[7,8], c: f32[2,1,1], d: f32[4,1]) {\n"
     "p: f32 = matmul(a, b)\n s = sub(c, d)\n y = mul(p, s)\n return y }", 1},

    /* Views */
    {"graph viewed(a: f16[4,10,48], b: f16[24,32]) {\n flat = reshape(a, shape=[40,48])\n"
     "part = slice(flat, axis=1, start=4, stop=36)\n t = transpose(b)\n p = matmul(part, t)\n"
     "y = reshape(p, shape=[4,10,24])\n return y }", 2},
    {"graph heads(q: f16[40,3,16], k: f16[24,3,16]) {\n a = transpose(q, order=[1,0,2])\n"
     "b = transpose(k, order=[1,2,0])\n p = matmul(a, b)\n y = transpose(p, order=[1,0,2])\n return y }", 1},
    {"graph stepped(a: f16[40,64], b: f16[32,24]) { even = slice(a, step=2)\n y = matmul(even, b)\n return y }", 2},
    {"graph transposed(x: f32[37,50]) { y = transpose(x)\n return y }", 1},
    {"graph merged_heads(x: f16[3,20,16]) {\n"
     "t = transpose(x, order=[1,0,2])\n y = reshape(t, shape=[20,48])\n return y }", 1},
    {"graph sliced(x: f16[8,65]) {\n"
     "s = slice(x, start=1)\n b = broadcast(s, shape=[8,64])\n y = add(b, 1)\n return y }", 1},
    {"graph repeated(x: f32[24]) { y = broadcast(x, shape=[5,24])\n return y }", 1},

    /* Pointwise work */
    {"size N in 0..65535\n graph flat(x: f16[N] align 2) { y: f16 align 2 = add(x, 1)\n return y }", 1,
     "N=1;N=1001;N=0", "N=65535"},
    {"size N in 1..65535\n graph tall(x: f16[N,72], c: f16[72]) { y = add(x, c)\n return y }", 1, "N=1;N=3", "N=65535"},
    {"size N in 1..65535\n graph deep(x: f16[N,3,16]) { s = slice(x, stop=8)\n t = slice(s, axis=1, stop=2)\n"
     "y = add(t, 1)\n return y }", 1, "N=1;N=3", "N=65535"},
    {"graph long_row(x: f16[200000]) { y = add(x, 1)\n return y }", 1},
    {"graph single(x: f32[], s: i32 by_value) { y = mul(x, s)\n return y }", 1},
    {"graph channels_last(x: f16[2,8,5,7] strides[280,1,56,8], shift: f16[8,1,1]) {\n"
     "y: f16 strides[280,1,56,8] = add(x, shift)\n return y }", 1},
    {"graph side_work(x: f32[33,20], g: f32[20], s: f32 by_value) {\n"
     "h = sub(1.0, s)\n k = mul(g, h)\n y = div(x, k)\n return y }", 1},
    {"graph constants(x: f32[5,4]) {\n c = constant(shape=[4], values=[1.0,2.0,3.0,4.0])\n"
     "d = constant(shape=[5,4], values=[0.25])\n m = mul(x, c)\n y = add(m, d)\n return y }", 1},
    {"graph counted() { y = iota(shape=[7,20], axis=0)\n return y }", 1},
    {"graph truths(a: f32[9,20], keep: bool[20], k: i8[9,20]) {\n low = lt(a, 0.1)\n big = gt(k, 3)\n"
     "both = logical_and(low, keep)\n y = logical_or(both, big)\n z: bool = cast(a)\n return y, z }", 1},
    {"graph from_bytes(a: u8[9,20], b: i32[9,20], c: f8e5m2[9,20]) {\n"
     "m = mul(a, c)\n y: bf16 = add(m, b)\n return y }", 1},
    {"graph crossed(a: f32[9,20] strides[1,9], b: f32[9,20]) { y = sub(a, b)\n return y }", 1},
    {"graph scaled_gradient(x: f32[9,24], dy: f32 by_value) { y = tanh_backward(dy, x)\n return y }", 1},
    {"graph round_trip(x: f32[9,20]) { n: bf16 = cast(x)\n y: f32 = cast(n)\n return y }", 2},
    {"graph symmetric(x: f32[24,24]) { t = transpose(x)\n y: f32 over x = add(x, t)\n return y }", 2},
};

const char *const cudnn_ops[] = {
    "cast(a)", "abs(a)", "neg(a)", "ceil(a)", "floor(a)", "sqrt(a)", "rsqrt(a)", "reciprocal(a)", "exp(a)", "log(a)",
    "sin(a)", "cos(a)", "erf(a)", "tanh(a)", "sigmoid(a)", "relu(a)",
    "relu(a, lower=-0.5, upper=0.75, slope=0.1)", "elu(a, alpha=0.5)", "gelu(a)", "gelu_tanh(a)",
    "softplus(a, beta=2.0)", "silu(a, beta=1.5)", "logical_not(a)", "add(a, b)", "sub(a, b)", "mul(a, b)", "div(a, b)",
    "mod(a, b)", "pow(a, b)", "pow(a, 3)", "add_square(a, b)", "min(a, b)", "max(a, b)", "max(a, 0.25)", "eq(a, b)",
    "ne(a, b)", "lt(a, b)", "le(a, b)", "gt(a, b)", "ge(a, b)", "logical_and(a, b)", "logical_or(a, b)",
    "select(b, a, 2.0)", "relu_backward(a, b)", "relu_backward(a, b, lower=-0.5, upper=0.75, slope=0.1)",
    "tanh_backward(a, b)", "sigmoid_backward(a, b)", "elu_backward(a, b, alpha=0.5)", "gelu_backward(a, b)",
    "gelu_tanh_backward(a, b)", "softplus_backward(a, b, beta=2.0)", "silu_backward(a, b, beta=1.5)",
};
/* clang-format on */

const int cudnn_case_count = FW_COUNT(cudnn_cases), cudnn_op_count = FW_COUNT(cudnn_ops);

const char *cudnn_op_graph(const char *op, bool follows_product) {
    return fw_format(test_arena(), "graph f(%s, b: f32[40,24]) {\n%s y = %s\n return y }",
                     follows_product ? "l: f16[40,8], r: f16[8,24]" : "a: f32[40,24]",
                     follows_product ? "a: f32 = matmul(l, r)\n" : "", op);
}

const char *cudnn_all_sizes(const cudnn_case *c) {
    return c->large_sizes ? fw_format(test_arena(), "%s;%s", c->sizes, c->large_sizes) : c->sizes;
}

fw_plan *cudnn_plan(const char *graph) {
    return test_plan(test_graph(graph),
                     (fw_compile_options){.backend = "cudnn", .target = "sm_90", .flags = FW_CHECK_PASSES});
}

bool cudnn_report(fw_status status, const char *graph) {
    bool failed = status;
    if (failed) (void)fprintf(stderr, "%s\n  => %s\n", graph, fw_status_message(status));
    fw_status_free(status);
    return failed;
}

const fw_cudnn_library *cudnn_open_real(void) {
#ifdef __SANITIZE_ADDRESS__
    __lsan_disable();
#endif
    const fw_cudnn_library *library = NULL;
    fw_status_free(fw_cudnn_open(&library));
    return library;
}
