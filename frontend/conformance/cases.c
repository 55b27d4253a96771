#include "frontend/conformance/cases.h"

#include "base/dtype.h"
#include "ir/op.h"

static const fw_conformance_case written[] = {
    {"layouts", "rank 0", "(x: f32[]) { y = neg(x) return y }"},
    {"layouts", "rank 8", "(x: f32[2,1,3,2,1,2,3,2], b: f32[3,1]) { y = add(x, b) return y }"},
    {"layouts", "empty", "(x: f32[0,5]) { y = neg(x) return y }"},
    {"layouts", "named size", "(x: f32[N,7], b: f32[N,1]) { y = mul(x, b) return y }"},
    {"layouts", "broadcast", "(a: f32[5,1,7], b: f32[6,1]) { y = sub(a, b) return y }"},
    {"layouts", "by columns", "(a: f32[9,20] strides[1,9], b: f32[9,20]) { y = sub(a, b) return y }"},
    {"layouts", "padded rows", "(x: f16[N,5] strides[8,1]) { y: f16 strides[16,2] = neg(x) return y }"},
    {"layouts", "stride 0", "(x: f32[6,7] strides[0,1]) { y = neg(x) return y }"},
    {"layouts", "unaligned", "(x: f16[1001] align 2) { y: f16 align 2 = add(x, 1) return y }"},
    {"layouts", "many blocks", "(x: f32[70001]) { y = neg(x) return y }"},

    {"interfaces", "two outputs", "(x: f32[33]) { a = neg(x) b = abs(a) return b, a }"},
    {"interfaces", "outputs of two shapes", "(x: f32[33], w: f32[4,33]) { a = neg(x) b = add(a, w) return a, b }"},
    {"interfaces", "unused input", "(unused: f32[4], x: f32[33]) { y = neg(x) return y }"},
    {"interfaces", "repeated operand", "(x: f32[33]) { y = mul(x, x) return y }"},
    {"interfaces", "by value",
     "(x: f32[33], s: f32 by_value, n: i32 by_value) { t = mul(x, s) y = add(t, n) return y }"},
    {"interfaces", "in place", "(x: f32[N,9]) { y: f32 over x = add(x, 1) return y }"},
    {"interfaces", "read after overwriting", "(x: f32[33]) { y: f32 over x = add(x, 1) z = mul(x, y) return y, z }"},
    {"interfaces", "transposed in place", "(x: f32[40,40]) { t = transpose(x) y: f32 over x = add(x, t) return y }"},
    {"interfaces", "constants",
     "(x: f32[5,4]) { c = constant(shape=[4], values=[1.0,2.0,3.0,4.0]) y = mul(x, c) return y }"},
    {"interfaces", "iota", "() { y = iota(shape=[7,20], axis=0) return y }"},
    {"interfaces", "written fusion",
     "(x: f32[33]) { y = fusion(x) body(x) { a = neg(x) y = abs(a) yield y } return y }"},

    {"numerics", "a rounding is kept", "(x: f32[99]) { n: bf16 = cast(x) d = sub(x, n) y = eq(d, 0) return y }"},
    {"numerics", "literals are weak", "(x: i32[99]) { y = add(x, 1) z = mul(x, 0.5) return y, z }"},
    {"numerics", "integers wrap", "(x: i8[99]) { a = mul(x, 77) y: i32 = cast(a) return y }"},
    {"numerics", "64-bit integers", "(x: i64[99]) { a = mul(x, 4294967297) y = add(a, 1) return y }"},
    {"numerics", "f64", "(x: f64[99]) { a = add(x, 1e9) y = sub(a, 1e9) return y }"},
    {"numerics", "fp8 saturates", "(x: f32[99]) { y: f8e4m3 = mul(x, 1000.0) return y }"},
    {"numerics", "attributes",
     "(x: f32[99]) { a = relu(x, lower=-0.5, upper=0.75, slope=0.1) y = silu(x, beta=1.5) return a, y }"},

    {"views", "reshape", "(x: f32[N,12] strides[16,1]) { r = reshape(x, shape=[3*N,4]) y = neg(r) return y }"},
    {"views", "transpose", "(x: f16[5,33,18]) { y = transpose(x, order=[2,0,1]) return y }"},
    {"views", "slice and reverse",
     "(x: f32[6,20]) { s = slice(x, start=1, step=3) y = reverse(s, axes=[0]) return y }"},
    {"views", "pad and concat", "(x: f32[6,5]) { p = pad(x, before=[1], after=[2]) y = concat(p, x) return y }"},

    {"reductions", "rows", "(x: f32[N,77]) { y = reduce_sum(x, axes=[1]) return y }"},
    {"reductions", "columns", "(x: bf16[300,24]) { y: f32 = reduce_mean(x, axes=[0]) return y }"},
    {"reductions", "argmax", "(x: f32[9,77]) { y = argmax(x, axes=[1]) return y }"},
    {"reductions", "scan", "(x: i32[5,77]) { y = scan(x) return y }"},
    {"reductions", "top_k", "(x: f32[5,77]) { y, i = top_k(x, k=3) return y, i }"},

    {"indexing", "take", "(x: f32[20,6], i: i32[N]) { y = take(x, i) return y }"},
    {"indexing", "scatter", "(x: i32[20,6], i: i32[9,1], u: i32[9,6]) { y = scatter(x, i, u, mode=add) return y }"},

    {"products", "matmul", "(a: f16[N,72], b: f16[72,40]) { y = matmul(a, b) return y }"},
    {"products", "f32 matmul", "(a: f32[2,9,7], b: f32[7,5] strides[1,7]) { y = matmul(a, b) return y }"},
    {"products", "epilogue",
     "(a: bf16[40,32], b: bf16[32,24], c: bf16[24]) {"
     " p: f32 = matmul(a, b) s = add(p, c) y: bf16 = relu(s) return y }"},
    {"products", "convolution", "(x: f16[2,8,9,9], w: f16[8,8,3,3]) { y = convolution(x, w, padding=[1,1]) return y }"},

    {"composites", "softmax", "(x: bf16[N,40]) { y = softmax(x) return y }"},
    {"composites", "layer_norm", "(x: f16[9,64], g: f16[64], b: f16[64]) { y = layer_norm(x, g, b) return y }"},
    {"composites", "clamp", "(x: f32[99]) { y = clamp(x, -0.5, 0.5) return y }"},
    {"composites", "attention",
     "(q: f16[1,2,24,32], k: f16[1,1,24,32], v: f16[1,1,24,32]) { y = attention(q, k, v, causal=top_left) return y }"},
};

static void add_pointwise(fw_arena *arena, fw_op op, const char *type, fw_conformance_cases *cases) {
    static const char *const operands[] = {[1] = "a", [2] = "a, b", [3] = "a, b, c"};
    const char *name = fw_op_name(op);
    fw_arity arity = fw_arity_of(fw_op_info_of(op)->operands);
    if (arity.repeats) return;
    const char *graph = fw_format(arena, "(a: %s[7,19], b: %s[7,19], c: %s[19]) { y = %s(%s) return y }", type, type,
                                  type, name, operands[arity.named]);
    FW_PUSH(arena, *cases, ((fw_conformance_case){"pointwise", fw_format(arena, "%s of %s", name, type), graph}));
}

static void add_casts(fw_arena *arena, const char *type, fw_conformance_cases *cases) {
    const char *graph = fw_format(
        arena, "(x: %s[6,20], r: f32[6,20]) { wide: f32 = cast(x) y: %s = mul(r, 3) return wide, y }", type, type);
    FW_PUSH(arena, *cases, ((fw_conformance_case){"types", type, graph}));
}

fw_conformance_cases fw_list_conformance_cases(fw_arena *arena) {
    fw_conformance_cases cases = {0};
    for (int op = FW_NO_OP + 1; op < FW_OP_COUNT; op++) {
        if (!fw_op_has((fw_op)op, FW_POINTWISE)) continue;
        add_pointwise(arena, (fw_op)op, "f32", &cases);
        add_pointwise(arena, (fw_op)op, "i32", &cases);
    }
    for (int type = FW_NO_TYPE + 1; type < FW_DTYPE_COUNT; type++)
        add_casts(arena, fw_dtype_name((fw_dtype)type), &cases);
    for (size_t i = 0; i < FW_COUNT(written); i++) FW_PUSH(arena, cases, written[i]);
    return cases;
}
