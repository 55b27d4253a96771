#include "tests/cudnn/cases.h"

#include "base/vec.h"
#include "tests/support/cudnn_cases.h"

#include <stdio.h>
#include <string.h>

/* clang-format off */
#define NHWC(c, h, w) " strides[" #c "*" #h "*" #w ",1," #w "*" #c "," #c "]"
#define QKV "q: f16[2,4,24,32], k: f16[2,2,24,32], v: f16[2,2,24,32]"
#define SOFTCAP "score(s, batch, head, row, col) { t = div(s, 5.0)\n u = tanh(t)\n c = mul(u, 5.0)\n yield c }\n"

const cudnn_lowering_case cudnn_cases[] = {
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
     "y = select(seen, p, 0.0)\n return y }", 2},
    {"graph counted_columns(a: f16[4,200,16], b: f16[4,16,328]) { p: f32 = matmul(a, b)\n"
     "i = iota(shape=[328])\n y = add(p, i)\n return y }", 1},
    {"graph counted_rows(a: f16[4,200,16], b: f16[4,16,328]) { p: f32 = matmul(a, b)\n"
     "i = iota(shape=[200,1], axis=0)\n y = add(p, i)\n return y }", 2},
    {"graph counted_matrices(a: f16[4,8,16], b: f16[4,16,128]) { p: f32 = matmul(a, b)\n"
     "i = iota(shape=[4,8,128], axis=0)\n y = add(p, i)\n return y }", 2},
    {"graph quantized(a: f16[64,32], b: f16[32,48]) { p: f32 = matmul(a, b)\n y: f8e4m3 = mul(p, 90.0)\n return y }", 1},
    {"graph quantized_product(a: f16[64,32], b: f16[32,48]) { y: f8e5m2 = matmul(a, b)\n return y }", 1},
    {"graph exact_gelu(a: f16[40,8], b: f16[8,24]) { p: f32 = matmul(a, b)\n y = gelu(p)\n return y }", 1},
    {"graph cubed(a: f16[40,8], b: f16[8,24]) { p: f32 = matmul(a, b)\n y = pow(p, 3)\n return y }", 2},
    {"graph rounded_first(a: bf16[64,32], b: bf16[32,48]) { p = matmul(a, b)\n y: f32 = add(p, 0.5)\n return y }", 2},
    {"graph layers(x: bf16[64,32], u: bf16[32,96], v: bf16[96,32]) {\n"
     "p: f32 = matmul(x, u)\n h: bf16 = silu(p)\n y = matmul(h, v)\n return y }", 2},
    {"graph gated(x: bf16[64,32], u: bf16[32,96], v: bf16[32,96]) {\n"
     "g: f32 = matmul(x, u)\n s = silu(g)\n p: f32 = matmul(x, v)\n y: bf16 = mul(s, p)\n return y }", 1},
    {"graph packed_gate(x: bf16[64,32], w: bf16[32,128] strides[1,32]) {\n p: f32 = matmul(x, w)\n"
     "g = slice(p, stop=64)\n u = slice(p, start=64)\n s = silu(g)\n y: bf16 = mul(s, u)\n return y }", 1},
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
    {"graph counted_batch(x: f32[40,8,128]) { i = iota(shape=[40,8,128], axis=0)\n y = add(x, i)\n return y }", 1},
    {"graph counted_images() { y: i32[4,128,2,4]" NHWC(128,2,4) " = iota(shape=[4,128,2,4], axis=0)\n return y }", 1},
    {"graph counted() { y = iota(shape=[7,20], axis=0)\n return y }", 1},
    {"graph truths(a: f32[9,20], keep: bool[20], k: i8[9,20]) {\n low = lt(a, 0.1)\n big = gt(k, 3)\n"
     "both = logical_and(low, keep)\n y = logical_or(both, big)\n z: bool = cast(a)\n return y, z }", 1},
    {"graph from_bytes(a: u8[9,20], b: i32[9,20], c: f8e5m2[9,20]) {\n"
     "m = mul(a, c)\n y: bf16 = add(m, b)\n return y }", 1},
    {"graph crossed(a: f32[9,20] strides[1,9], b: f32[9,20]) { y = sub(a, b)\n return y }", 1},
    {"graph scaled_gradient(x: f32[9,24], dy: f32 by_value) { y = tanh_backward(dy, x)\n return y }", 1},
    {"graph round_trip(x: f32[9,20]) { n: bf16 = cast(x)\n y: f32 = cast(n)\n return y }", 2},
    {"graph symmetric(x: f32[24,24]) { t = transpose(x)\n y: f32 over x = add(x, t)\n return y }", 2},
    {"graph images(x: f16[3,5,8], c: f16[8]) { t = transpose(x, order=[1,0,2])\n y = add(t, c)\n return y }", 2},
    {"graph by_column(x: f32[33,20], c: f32[33,1]) { y = sub(x, c)\n return y }", 3},
    {"graph channels_first(x: f16[2,6,5,7], c: f32[6,1,1]) { y = mul(x, c)\n return y }", 5},

    /* More products */
    {"graph tf32(a: f32[64,32], b: f32[32,48]) { y = matmul(a, b, precision=tf32)\n return y }", 1},
    {"graph tf32_narrowed(a: f32[9,32], b: f32[32,238]) { y: f16 = matmul(a, b, precision=tf32)\n return y }", 1},
    {"graph other_half(a: f16[9,32], b: f16[32,240]) { y: bf16 = matmul(a, b)\n return y }", 1},
    {"graph bytes_to_floats(a: i8[64,32], b: i8[32,48] strides[1,32]) { y: f32 = matmul(a, b)\n return y }", 1},
    {"graph amax(a: f8e4m3[64,32], b: f8e4m3[32,48] strides[1,32], s: f32[]) {\n p = matmul(a, b)\n"
     "y: bf16 = mul(p, s)\n m: f32 = reduce_amax(y)\n return y, m }", 1},
    {"graph row_sums(a: f16[64,32], b: f16[32,48]) { p: f32 = matmul(a, b)\n y = reduce_sum(p, axes=[1])\n return y }", 1},
    {"graph nibbles(a: f16[64,128], w: i4[128,48] strides[1,128], s: f16[4,48] strides[1,4]) {\n"
     "b: f16 = block_dequantize(w, s, block=[32,1])\n y = matmul(a, b)\n return y }", 1},
    {"graph gated_nibbles(a: f16[8,128], w: i4[128,64] strides[1,128], s: f16[4,64]) {\n"
     "d = block_dequantize(w, s, block=[32,1])\n p = matmul(a, d)\n l = slice(p, stop=32)\n r = slice(p, start=32)\n"
     "y = mul(l, r)\n return y }", 2},
    {"graph scaled(a: i8[64,32], b: i8[32,48] strides[1,32], r: f32[64,1], c: f32[48]) {\n"
     "y: bf16 = matmul(a, b, r, c)\n return y }", 1},
    {"graph crossed_batches(a: f16[2,1,8,8], b: f16[3,8,8]) { y = matmul(a, b)\n return y }", 5},
    {"graph gapped(x: f16[8,8] strides[32,2]) { y = matmul(x, x)\n return y }", 2},
    {"graph misaligned(a: f16[40,32] align 8, b: f16[32,24]) { y: f16 align 2 = matmul(a, b)\n return y }", 3},
    {"graph experts(a: bf16[64,32], w: bf16[4,32,48]) {\n o: i32 = constant(shape=[5], values=[0,9,9,40,64])\n"
     "y = grouped_matmul(a, w, o)\n return y }", 7},
    {"size G in 1..5\ngraph some_experts(a: f16[40,64], w: f16[G,64,48] strides[3072,1,64], o: i32[G+1]) {\n"
     "y = grouped_matmul(a, w, o)\n return y }", 5, "G=2;G=4;G=5"},
    {"graph first_tokens(a: f16[64,32], w: f16[4,32,48] strides[1536,1,32], first: i32[4]) {\n"
     "o = pad(first, 64, before=[0], after=[1])\n y = grouped_matmul(a, w, o)\n return y }", 5},

    /* Reductions */
    {"graph summed_copies(x: f32[1]) { b = broadcast(x, shape=[10])\n y = reduce_sum(b)\n return y }", 2},
    {"graph summed_copies_beside_a_whole(x: f32[10], s: f32[1]) { b = broadcast(s, shape=[10])\n"
     "y = reduce_sum(b)\n z = add(x, b)\n return y, z }", 2},
    {"graph summed_places() { i = iota(shape=[10])\n f: f32 = cast(i)\n y = reduce_sum(f)\n return y }", 2},
    {"graph summed_exponentials(x: f32[7,10]) { e = exp(x)\n y = reduce_sum(e, axes=[1])\n return y }", 1},
    {"graph sums(x: f16[33,24]) { y: f32 = reduce_sum(x, axes=[0])\n return y }", 1},
    {"graph largest(x: f32[33,24]) { e = exp(x)\n y = reduce_max(e, axes=[1])\n return y }", 1},
    {"graph mean(x: bf16[4,33,24]) { y = reduce_mean(x)\n return y }", 2},
    {"graph length(x: bf16[33,24]) { y = reduce_norm2(x, axes=[1])\n return y }", 2},
    {"graph statistics(x: f16[2,8,5,7]" NHWC(8,5,7) ") { s, q = genstats(x)\n return s, q }", 1},
    {"graph softened(x: bf16[33,24]) { y = softmax(x)\n return y }", 5},

    /* Convolutions */
    {"graph plain_convolution(x: f16[2,3,9,11], w: f16[5,3,3,3]) {\n"
     "y = convolution(x, w, stride=[2,1], padding=[1,1], flip=true)\n return y }", 1},
    {"graph exact_convolution(x: f32[2,4,9], w: f32[6,2,3]) { y = convolution(x, w, groups=2, dilation=[2])\n return y }", 1},
    {"graph causal_convolution(x: bf16[2,8,19], w: bf16[8,1,4]) {\n"
     "y = convolution(x, w, groups=8, padding=[3], padding_after=[0])\n return y }", 1},
    {"size N in 0..64\n graph block(x: bf16[N,8,9,9]" NHWC(8,9,9) ", w: bf16[16,8,3,3]" NHWC(8,3,3) ", b: bf16[16,1,1]) {\n"
     "p: f32 = convolution(x, w, padding=[1,1])\n s = add(p, b)\n y: bf16" NHWC(16,9,9) " = relu(s)\n return y }", 1, "N=0;N=2"},
    {"graph block_first(x: f16[2,8,9,9], w: f16[16,8,3,3], b: f16[16,1,1]) {\n"
     "p: f32 = convolution(x, w)\n s = add(p, b)\n y: f16 = relu(s)\n return y }", 7},
    {"graph with_statistics(x: f16[2,8,9,9]" NHWC(8,9,9) ", w: f16[16,8,1,1]) {\n"
     "y: f16" NHWC(16,9,9) " = convolution(x, w)\n s, q = genstats(y)\n return y, s, q }", 1},
    {"graph volume(x: f16[1,8,4,5,6] strides[960,1,240,48,8], w: f16[8,8,2,3,3] strides[144,1,72,24,8]) {\n"
     "y: f32 strides[288,1,96,32,8] = convolution(x, w)\n return y }", 1},
    {"graph byte_convolution(x: i8[2,16,9,9]" NHWC(16,9,9) ", w: i8[16,16,3,3]" NHWC(16,3,3) ") {\n"
     "y: i32" NHWC(16,7,7) " = convolution(x, w)\n return y }", 1},
    {"graph data_gradient(dy: f16[2,8,5,5], w: f16[8,3,3,3]) {\n"
     "dx = convolution_backward_data(dy, w, size=[10,10], stride=[2,2], padding=[1,1])\n return dx }", 1},
    {"graph within_a_stride(dy: bf16[1,8,5,1], w: bf16[8,8,3,3]) {\n"
     "dx: f32 = convolution_backward_data(dy, w, size=[9,1], stride=[2,2], padding=[1,1])\n return dx }", 3},
    {"graph depthwise(x: f16[2,8,9,9]" NHWC(8,9,9) ", w: f16[8,1,3,3], b: f32[8,1,1]) {\n"
     "p: f32 = convolution(x, w, padding=[1,1], groups=8)\n y: f16" NHWC(8,9,9) " = add(p, b)\n return y }", 1},
    {"graph widened_depthwise(x: f16[2,8,9,9]" NHWC(8,9,9) ", w: f16[8,1,3,3], b: f32[8,1,1]) {\n"
     "p: f32 = convolution(x, w, padding=[1,1], groups=8)\n y: f32" NHWC(8,9,9) " = add(p, b)\n return y }", 4},
    {"graph overpadded(dy: f16[1,8,1,9], w: f16[8,16,3,3]) {\n dx: f32 = convolution_backward_data(dy, w, size=[1,16],"
     " stride=[2,2], padding=[3,3], padding_after=[0,1])\n return dx }", 3},
    {"graph first_layer(x: f16[1,5,5,1], w: f16[2,5,1,1]) { y = convolution(x, w)\n return y }", 1},
    {"graph biased_first_layer(x: f16[1,3,4,4]" NHWC(3,4,4) ", w: f16[8,3,1,1], b: f16[8,1,1]) {\n"
     "p: f32 = convolution(x, w)\n y: f16" NHWC(8,4,4) " = add(p, b)\n return y }", 1},
    {"graph narrow_data_gradient(dy: f16[5,16,7,2], w: f16[16,8,1,5]) {\n"
     "dx = convolution_backward_data(dy, w, padding=[1,2])\n return dx }", 1},
    {"graph narrow_weight_gradient(dy: f16[5,8,5,1], x: f16[5,16,5,1]) {\n"
     "dw = convolution_backward_weight(dy, x, window=[1,1])\n return dw }", 1},
    {"graph weight_gradient(dy: bf16[2,16,7,7]" NHWC(16,7,7) ", x: bf16[2,8,9,9]" NHWC(8,9,9) ") {\n"
     "dw: f32" NHWC(8,3,3) " = convolution_backward_weight(dy, x, window=[3,3])\n return dw }", 1},

    /* Windows */
    {"size K in 8..136\n graph pooled_rows(x: f32[K,9]) {\n"
     "y = avg_pool(x, window=[2,3], stride=[1,3], padding=[0,1])\n return y }", 1, "K=32;K=8"},
    {"graph pooled(x: f16[2,8,9,9]" NHWC(8,9,9) ") {\n"
     "y: f16" NHWC(8,5,5) " = max_pool(x, window=[3,3], stride=[2,2], padding=[1,1])\n return y }", 1},
    {"graph averaged(x: f32[6,19]) { y = avg_pool(x, window=[3], padding=[1], include_padding=false)\n return y }", 1},
    {"graph averaged_bf16(x: bf16[2,8,8,8]) { y = avg_pool(x, window=[2,2])\n return y }", 3},
    {"graph doubled(x: f32[2,8,5,7]" NHWC(8,5,7) ") {\n"
     "y: f32" NHWC(8,10,14) " = resample(x, size=[10,14], mode=linear_asymmetric)\n return y }", 1},

    /* Norms */
    {"size M in 0..4096\n graph layer(x: bf16[M,3,40], g: bf16[40], b: bf16[40]) {\n"
     "y, m, i = layer_norm(x, g, b)\n return y, m, i }", 1, "M=0;M=5"},
    {"graph bare(x: f16[7,33]) { y = layer_norm(x)\n return y }", 3},
    {"graph adaptive(x: bf16[2,5,64], g: bf16[2,1,64], b: bf16[2,1,64]) { y = layer_norm(x, g, b)\n return y }", 1},
    {"graph add_rmsnorm(x: bf16[9,512], r: bf16[9,512], g: bf16[512]) {\n"
     "t = add(x, r)\n y = rms_norm(t, g, epsilon=1e-5)\n return t, y }", 1},
    {"graph norm_then_add(x: f16[4,256], r: f16[4,256], u: f16[4,256], g: f16[256], b: f16[256]) {\n"
     "t = mul(x, r)\n n = layer_norm(t, g, b)\n y = add(n, u)\n return t, y }", 1},
    {"graph norm_reading_twice(x: f16[4,256], r: f16[4,256], g: f16[256], b: f16[256]) {\n"
     "t = mul(x, r)\n n = layer_norm(t, g, b)\n y = add(n, r)\n return t, y }", 2},
    {"graph norm_beside_its_input(x: f16[4,256], g: f16[256]) { n = rms_norm(x, g)\n y = add(n, x)\n return y }", 2},
    {"graph unstored_sum(x: f16[4,256], r: f16[4,256], g: f16[256]) { t = add(x, r)\n y = rms_norm(t, g)\n return y }", 2},
    {"graph norm_with_branch(x: f16[4,256], g: f16[256]) {\n"
     "n = rms_norm(x, g)\n s = sigmoid(n)\n y = mul(n, s)\n z = sub(1, n)\n return y, z }", 2},
    {"graph widened_norm(x: bf16[9,40], g: f32[40], e: f32 by_value) { y: f32 = rms_norm(x, g, epsilon=e)\n return y }", 2},
    {"graph instances(x: f16[2,3,5,7], g: f32[3], b: f32[3]) { y, m, i = instance_norm(x, g, b)\n return y, i }", 1},
    {"graph batch(x: f16[4,8,5,7]" NHWC(8,5,7) ", g: f32[8], b: f32[8], rm: f32[8], rv: f32[8]) {\n"
     "y: f16" NHWC(8,5,7) ", m, i, nm: f32 over rm, nv: f32 over rv = batch_norm(x, g, b, running_mean=rm, running_var=rv)\n"
     "return y, m, i, nm, nv }", 3},
    {"graph batch_first(x: f16[4,8,5,7], g: f16[8], b: f16[8]) { y = batch_norm(x, g, b)\n return y }", 7},
    {"graph frozen(x: f16[4,8,5,7]" NHWC(8,5,7) ", m: f32[8], i: f32[8]) {\n"
     "y: f16" NHWC(8,5,7) " = batch_norm_inference(x, m, inv_std=i)\n return y }", 1},
    {"graph layer_gradients(dy: bf16[9,40], x: bf16[9,40], m: f32[9,1], i: f32[9,1], g: bf16[40]) {\n"
     "dx, dg, db = layer_norm_backward(dy, x, m, i, g)\n return dx, dg, db }", 1},
    {"graph rms_gradient(dy: f32[9,40], x: f32[9,40], i: f32[9,1]) { dx = rms_norm_backward(dy, x, i)\n return dx }", 2},
    {"graph instance_gradients(dy: f16[2,3,35], x: f16[2,3,35], m: f32[2,3,1], i: f32[2,3,1], g: f32[3]) {\n"
     "dx, dg, db = instance_norm_backward(dy, x, m, i, g)\n return dx, dg, db }", 1},
    {"graph finalized(x: f16[4,8,5,7]" NHWC(8,5,7) ", g: f32[1,8,1,1], b: f32[1,8,1,1]) {\n s, q = genstats(x)\n"
     "f, h, m, i = bn_finalize(s, q, 140, g, b)\n return f, h, m, i }", 4},

    /* Attention */
    {"size S in 1..4096\n graph attend(q: bf16[2,4,S,64], k: bf16[2,2,S,64], v: bf16[2,2,S,32]) {\n"
     "o, l = attention(q, k, v, causal=top_left)\n return o, l }", 1, "S=1;S=37", "S=1000"},
    {"graph banded(q: f16[2,4,24,32], k: f16[2,2,30,32], v: f16[2,2,30,32]) {\n"
     "o = attention(q, k, v, causal=bottom_right, keys_before=9, keys_after=2)\n return o }", 1},
    {"graph unseen_keys(q: f16[2,4,8,32], k: f16[2,2,40,32], v: f16[2,2,40,32], do: f16[2,4,8,32]) {\n"
     "early = attention(q, k, v, causal=top_left)\n o, l = attention(q, k, v, causal=bottom_right, keys_before=9)\n"
     "dq, dk, dv = attention_backward(q, k, v, do, o, l, causal=bottom_right, keys_before=9)\n"
     "return early, o, dq, dk, dv }", 5},
    {"graph biased(" QKV ", b: f16[1,4,24,24], s: f32[4,1,1], c: f32 by_value) {\n"
     "o = attention(q, k, v, scale=c, bias=b, sink=s)\n return o }", 1},
    {"graph capped(" QKV ") { o = attention(q, k, v, causal=top_left, keys_before=9)\n" SOFTCAP "return o }", 1},
    {"graph sloped(" QKV ", m: f32[4,1,1]) { o = attention(q, k, v)\n score(s, batch, head, row, col) {\n"
     "d = sub(col, row)\n b = mul(m, d)\n t = add(s, b)\n yield t }\n"
     "mask(batch, head, row, col) { seen = ne(row, col)\n yield seen }\n return o }", 1},
    {"graph padded_keys(" QKV ", m: i32[2], n: i32[2]) {\n"
     "o, l = attention(q, k, v, q_lengths=m, kv_lengths=n, causal=bottom_right, keys_before=9)\n return o, l }", 5},
    {"graph packed(q: bf16[1,4,50,32] strides[6400,32,128,1], k: bf16[1,2,50,32], v: bf16[1,2,50,32], at: i32[4]) {\n"
     "o = attention(q, k, v, q_offsets=at, kv_offsets=at, causal=top_left)\n return o }", 9},
    {"graph paged(q: bf16[2,4,1,64], k: bf16[7,2,16,64], v: bf16[7,2,16,64], n: i32[2], t: i32[2,3]) {\n"
     "o = attention(q, k, v, kv_lengths=n, pages=t)\n return o }", 6},
    {"graph decode(q: f16[19,4,1,64], k: f16[19,2,3,64], v: f16[19,2,3,64], m: i32[19], n: i32[19]) {\n"
     "o, l = attention(q, k, v, q_lengths=m, kv_lengths=n)\n return o, l }", 5},
    {"graph packed_decode(q: f16[1,4,12,64] strides[3072,64,256,1], k: f16[19,2,3,64], v: f16[19,2,3,64], at: i32[20], "
     "n: i32[19]) {\n o = attention(q, k, v, q_offsets=at, kv_lengths=n, longest_q=1)\n return o }", 8},
    {"graph attend_fp8(q: f8e4m3[2,4,24,64], k: f8e4m3[2,2,40,64], v: f8e4m3[2,2,40,64]) {\n"
     "o: f8e4m3 = attention(q, k, v)\n return o }", 1},
    {"graph scaled_fp8(q: f8e4m3[2,4,24,64], k: f8e4m3[2,2,24,64], v: f8e4m3[2,2,24,64], a: f32[], b: f32[]) {\n"
     "s = mul(a, b)\n p = attention(q, k, v, scale=s, causal=top_left)\n d = mul(p, s)\n m = reduce_amax(d)\n"
     "o: f8e4m3 = mul(d, b)\n return o, m }", 3},
    {"graph train(" QKV ", do: f16[2,4,24,32]) {\n o, l = attention(q, k, v, causal=top_left)\n"
     "dq, dk, dv = attention_backward(q, k, v, do, o, l, causal=top_left)\n return o, dq, dk, dv }", 2},
    {"graph train_bias(" QKV ", do: f16[2,4,24,32], b: f16[1,4,24,24]) {\n o, l = attention(q, k, v, bias=b)\n"
     "dq, dk, dv, db = attention_backward(q, k, v, do, o, l, bias=b)\n return dq, dk, dv, db }", 3},
    {"graph train_capped(" QKV ", do: f16[2,4,24,32]) {\n o, l = attention(q, k, v)\n" SOFTCAP
     "dq, dk, dv = attention_backward(q, k, v, do, o, l)\n" SOFTCAP
     "score_gradient(ds, s, batch, head, row, col) { t = div(s, 5.0)\n dx = tanh_backward(ds, t)\n yield dx }\n"
     "return dq, dv }", 2},
    {"graph train_sink(" QKV ", do: f16[2,4,24,32], s: f32[4,1,1]) {\n o, l = attention(q, k, v, sink=s)\n"
     "dq, dk, dv, ds = attention_backward(q, k, v, do, o, l, sink=s)\n return dq, dk, dv, ds }", 10},
    /* The bits are cuDNN's own, so this asks only how many weights stay, and that the gradients keep the same ones. */
    {"graph train_dropout(seed: i64[1]) {\n x: f16 = constant(shape=[2,4,24,32], values=[1.0])\n"
     "o, l = attention(x, x, x, dropout=0.25, seed=seed, offset=7)\n"
     "dq, dk, dv = attention_backward(x, x, x, x, o, l, dropout=0.25, seed=seed, offset=7)\n"
     "m: f32 = reduce_mean(o)\n n: f32 = reduce_mean(dv)\n s: f32 = reduce_variance(o)\n"
     "bias = sub(m, 1.0)\n a = abs(bias)\n is_unbiased = lt(a, 0.04)\n"
     "gap = sub(m, n)\n b = abs(gap)\n is_alike = lt(b, 0.001)\n"
     "excess = sub(s, 0.0139)\n c = abs(excess)\n drops_a_quarter = lt(c, 0.005)\n"
     "return is_unbiased, is_alike, drops_a_quarter }", 8},
    {"graph train_packed(q: bf16[1,2,50,32], k: bf16[1,2,50,32], v: bf16[1,2,50,32], do: bf16[1,2,50,32], at: i32[4]) {\n"
     "o, l = attention(q, k, v, q_offsets=at, kv_offsets=at)\n"
     "dq, dk, dv = attention_backward(q, k, v, do, o, l, q_offsets=at, kv_offsets=at)\n return dq, dk, dv }", 21},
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

const char *cudnn_all_sizes(const cudnn_lowering_case *c) {
    return c->large_sizes ? fw_format(test_arena(), "%s;%s", c->sizes, c->large_sizes) : c->sizes;
}

const char *cudnn_case_named(const char *name) {
    for (int i = 0; i < cudnn_case_count; i++)
        if (strstr(cudnn_cases[i].graph, fw_format(test_arena(), "graph %s(", name))) return cudnn_cases[i].graph;
    ck_abort_msg("no case is named %s", name);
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

void cudnn_assert_frontend_case(int position, fw_device *device) {
    cudnn_case c;
    if (!test_cudnn_case(position, &c) || !c.is_run_by_cudnn) return;
    fw_status status = test_check_cudnn_case(&c, "cudnn", device);
    if (strstr(c.name, "dropout")) /* cuDNN's random bits are its own */
        ASSERT_FAILS(status, FW_MISMATCH, "o[");
    else
        ASSERT_OK(status);
}
