/* What ptxas makes of the kernels that matter most, and that compiling is repeatable. */
#include "lower/ptx/toolkit.h"
#include "runtime/plan.h"
#include "tests/support/kernel_test.h"

static const struct {
    const char *target, *graph;
} kernels[] = {
    {"sm_90", "graph f(a: bf16[4096,4096], b: bf16[4096,4096] strides[1,4096]) { y = matmul(a, b) return y }"},
    {"sm_90", "graph f(a: f16[8192,8192] strides[1,8192], b: f16[8192,8192]) { y = matmul(a, b) return y }"},
    {"sm_90", "size M in 1..65536 graph f(x: bf16[M,768], w: bf16[768,3072] strides[1,768], b: bf16[3072]) {"
              " p: f32 = matmul(x, w) s = add(p, b) y: bf16 = gelu_tanh(s) return y }"},
    {"sm_90", "graph f(a: bf16[4096,1024], b: bf16[1024,4096], r: bf16[4096,4096]) {"
              " p: f32 = matmul(a, b) y: bf16 = add(p, r) return y }"},
    {"sm_90",
     "graph f(a: f8e4m3[4096,4096], b: f8e4m3[4096,4096] strides[1,4096]) { y: bf16 = matmul(a, b) return y }"},
    {"sm_90", "graph f(a: f8e4m3[4096,4096], b: f8e4m3[4096,4096] strides[1,4096], s: f32[4096,32], t: f32[32,1]) {"
              " y: bf16 = matmul(a, b, s, t) m = reduce_amax(y) return y, m }"},
    {"sm_90", "graph f(x: bf16[16,8192], w: i4[8192,4096] strides[1,8192], s: bf16[64,4096]) {"
              " d = block_dequantize(w, s, block=[128,1]) y = matmul(x, d) return y }"},
    {"sm_90", "graph f(t: bf16[4096,2048], i: i32[32768], w: bf16[64,2048,1536], o: i32[65]) {"
              " x = take(t, i) y = grouped_matmul(x, w, o) return y }"},
    {"sm_80", "graph f(a: f16[4096,4096], b: f16[4096,4096]) { y = matmul(a, b) return y }"},
    {"sm_86", "graph f(a: f16[4096,4096], b: f16[4096,4096]) { y = matmul(a, b) return y }"},
    {"sm_89",
     "graph f(a: f8e4m3[4096,4096], b: f8e4m3[4096,4096] strides[1,4096]) { y: bf16 = matmul(a, b) return y }"},
    {"sm_100", "graph f(a: bf16[4096,4096], b: bf16[4096,4096]) { y = matmul(a, b) return y }"},
    {"sm_120", "graph f(x: f16[4096,512], w: f16[8,512,512], o: i32[9]) { y = grouped_matmul(x, w, o) return y }"},
    {"sm_90", "graph f(x: bf16[16384,4096], r: bf16[16384,4096], w: bf16[4096]) {"
              " s = add(x, r) y = rms_norm(s, w) return s, y }"},
    {"sm_90", "graph f(q: bf16[4,32,4096,64]) { o, l = attention(q, q, q) return o, l }"},
    {"sm_90", "size S in 1..65536 graph f(q: f16[2,32,S,128], k: f16[2,8,S,128]) { o = attention(q, k, k, "
              "causal=top_left) return o }"},
    {"sm_90", "graph f(q: f8e4m3[2,16,8192,128]) { o: bf16 = attention(q, q, q) return o }"},
    {"sm_90", "graph f(q: bf16[1,16,8192,512]) { o = attention(q, q, q) return o }"},
    {"sm_90", "graph f(q: bf16[2,32,8192,128], k: bf16[2,8,8192,128], l: f32[2,32,8192,1]) {"
              " dq, dk, dv = attention_backward(q, k, k, q, q, l, causal=top_left) return dq, dk, dv }"},
    {"sm_90", "graph f(q: bf16[4,32,2048,128], k: bf16[4,8,2048,128], l: f32[4,32,2048,1]) {" /* without atomics */
              " dq, dk, dv = attention_backward(q, k, k, q, q, l, causal=top_left) return dq, dk, dv }"},
    {"sm_80", "graph f(q: f16[2,16,4096,128]) { o = attention(q, q, q) return o }"},
    {"sm_90", "graph f(x: bf16[1024,131072]) { y = softmax(x) return y }"},
    {"sm_90", "graph f(x: f16[8192,8192]) { y = transpose(x) return y }"},
};

static fw_plan *plan_of(int number) {
    return test_plan(test_graph(kernels[number].graph),
                     (fw_compile_options){.backend = "ptx", .target = kernels[number].target, .flags = FW_NO_ASSEMBLY});
}

START_TEST(ptxas_neither_spills_nor_serialises) {
    const char *ptxas = fw_find_ptxas(test_arena());
    if (!ptxas) {
        test_skip("there is no ptxas");
        return;
    }
    const fw_plan_data *plan = fw_plan_contents(plan_of(_i));
    ck_assert_uint_gt(plan->modules.count, 0);
    FW_EACH (module, plan->modules) {
        fw_assembly assembly = {0};
        ASSERT_OK(fw_assemble(test_arena(), ptxas, plan->variants.items[0].target, module->ptx, &assembly));
        ck_assert_int_gt(assembly.registers, 0);
        ck_assert_int_eq(assembly.spilled_bytes, 0);
        ck_assert_pstr_eq(assembly.warning, NULL);
    }
}
END_TEST

START_TEST(compiling_twice_gives_the_same_bytes) {
    size_t sizes[2];
    const void *first = fw_plan_bytes(plan_of(_i), &sizes[0]);
    const void *second = fw_plan_bytes(plan_of(_i), &sizes[1]);
    ck_assert_uint_eq(sizes[0], sizes[1]);
    ck_assert_mem_eq(first, second, sizes[0]);
}
END_TEST

TEST_SUITE(assembly, tests) {
    tcase_add_loop_test(tests, ptxas_neither_spills_nor_serialises, 0, FW_COUNT(kernels));
    tcase_add_loop_test(tests, compiling_twice_gives_the_same_bytes, 0, FW_COUNT(kernels));
}
