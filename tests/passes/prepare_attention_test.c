/* The form in which a backend is offered attention's gradients, and the five products that large heads get. */
#include "ir/attention.h"
#include "passes/runner.h"
#include "tests/support/kernel_test.h"

#include <stdlib.h>
#include <string.h>

static fw_status take_everything(void *backend, fw_graph *body, double *microseconds) {
    (void)backend, (void)body;
    *microseconds = 1;
    return FW_OK;
}

static fw_graph *prepared_as(const char *text, fw_pass_context context) {
    fw_graph *graph = test_graph(text);
    context.arena = test_arena();
    context.checks_each_pass = true;
    context.estimate = take_everything;
    ASSERT_OK(fw_run_pipeline(&context, graph, "decompose"));
    return graph;
}

static fw_graph *prepared(const char *text) { return prepared_as(text, (fw_pass_context){0}); }

static int count_nodes(const fw_graph *graph, fw_op op, fw_node *last) {
    int count = 0;
    FW_EACH_NODE (node, graph)
        if (fw_node_op(graph, node) == op && ++count && last) *last = node;
    return count;
}

static const struct {
    const char *outputs;
    size_t results;
} uses[] = {{"dq, dk, dv, db, dz", 4}, {"dq, dv, dz", 3}, {"db", 4}};

START_TEST(leaves_the_kernel_only_what_needs_the_scores) {
    const char *text = fw_format(
        test_arena(),
        "graph f(q: f16[2,4,9,8], k: f16[5,2,4,8], v: f16[7,1,4,8], do: f16[2,4,9,8], o: f16[2,4,9,8], lse: "
        "f32[2,4,9,1],"
        "        dlse: f32[2,4,9,1], b: f16[9,12], z: f32[4,1,1], list: i32[1,1,1,3], n: i32[2], t: i32[2,3], u: "
        "i64[2,3],"
        "        gain: f32[12]) {"
        "  dq, dk, dv, db, dz = attention_backward(q, k, v, do, o, lse, dlse=dlse, bias=b, sink=z, blocks=list,"
        "                                          block=[1,4], kv_lengths=n, pages=t, v_pages=u)"
        "    score(s, batch, head, row, col) { x = add(s, gain) yield x }"
        "    score_gradient(ds, s, batch, head, row, col) { yield ds }"
        "  return %s }",
        uses[_i].outputs);
    const fw_graph *graph = prepared(text);
    fw_node node = {0};
    ck_assert_int_eq(count_nodes(graph, FW_OP_ATTENTION_BACKWARD, &node), 1);
    for (const char *const *name = (const char *const[]){"o", "dlse", "sink", "blocks", "pages", "v_pages", NULL};
         *name; name++)
        ck_assert_msg(!fw_named_operand(graph, node, *name).id, "%s is left", *name);
    ck_assert_int_eq(fw_tensor_type(graph, fw_named_operand(graph, node, "delta")), FW_F32);
    ck_assert_int_eq(fw_tensor_type(graph, fw_named_result(graph, node, "dv")), FW_F32);
    ck_assert_uint_eq(fw_node_results(graph, node).count, uses[_i].results);
    ASSERT_OK(fw_verify_rewrite(test_graph(text), graph, NULL, NULL));
}
END_TEST

/* `q` and `kv` are the dims before the head size. */
static const char *gradients(const char *type, const char *q, const char *kv, int head_size, const char *arguments) {
    const char *rows = fw_format(test_arena(), "%s[%s,%d]", type, q, head_size);
    const char *keys = fw_format(test_arena(), "%s[%s,%d]", type, kv, head_size);
    return fw_format(test_arena(),
                     "size S in 1..99 graph f(q: %s, k: %s, v: %s, do: %s, o: %s, lse: f32[%s,1]) {"
                     "  dq, dk, dv = attention_backward(q, k, v, do, o, lse%s) return dq, dk, dv }",
                     rows, keys, keys, rows, rows, q, arguments);
}

static const struct {
    const char *type, *q, *kv, *arguments;
    int head_size, chunks; /* none for a node that stays whole */
} cuts[] = {
    {"bf16", "1,4,8192", "1,4,8192", "", 512, 1},
    {"f16", "2,3,100", "2,1,200", ", causal=bottom_right", 264, 1},
    {"bf16", "1,16,8192", "1,16,8192", "", 512, 8},
    {"bf16", "1,16,8192", "1,4,8192", ", causal=top_left", 512, 4},
    {"bf16", "5,1,8192", "5,1,8192", "", 512, 2},
    {"bf16", "2,16,8192", "2,4,8192", "", 320, 8},
    {"bf16", "1,33,8192", "1,33,8192", "", 512, 0},
    {"bf16", "1,8,8192", "1,1,8192", "", 512, 0},
    {"bf16", "1,1,128", "1,1,128", "", 256, 0},
    {"f32", "1,1,128", "1,1,128", "", 512, 0},
    {"bf16", "1,1,S", "1,1,128", "", 512, 0},
    {"bf16", "1,1,128", "1,1,128", ", keys_before=9", 512, 0},
    {"bf16", "1,1,128", "1,1,200", ", causal=top_left", 512, 0},
    {"bf16", "1,1,128", "1,1,128", ", dropout=0.1, seed=1, offset=0", 512, 0},
};

START_TEST(cuts_large_heads_to_bound_the_workspace) {
    const char *text = gradients(cuts[_i].type, cuts[_i].q, cuts[_i].kv, cuts[_i].head_size, cuts[_i].arguments);
    const fw_graph *graph = prepared(text);
    ck_assert_int_eq(count_nodes(graph, FW_OP_MATMUL, NULL), INT64_C(5) * cuts[_i].chunks);
    ck_assert_int_eq(count_nodes(graph, FW_OP_ATTENTION_BACKWARD, NULL), !cuts[_i].chunks);
    ck_assert_int_eq(
        count_nodes(prepared_as(text, (fw_pass_context){.is_strict = true}), FW_OP_ATTENTION_BACKWARD, NULL), 1);
}
END_TEST

/* Each group of heads has 2 * 70 * 90 scores, at 4 bytes for p and dx. */
static const struct {
    const char *q, *kv;
    int groups_at_once, chunks;
} small_cuts[] = {{"2,6,70", "2,3,90", 1, 6}, {"1,18,70", "1,9,90", 2, 5}, {"3,2,70", "3,1,90", 2, 3}};

START_TEST(the_chunks_agree_with_the_whole) {
    const char *text = gradients("bf16", small_cuts[_i].q, small_cuts[_i].kv, 264, ", causal=bottom_right");
    const fw_graph *graph = prepared_as(
        text, (fw_pass_context){.attention_workspace = (int64_t)small_cuts[_i].groups_at_once * 2 * 70 * 90 * 4});
    ck_assert_int_eq(count_nodes(graph, FW_OP_MATMUL, NULL), INT64_C(5) * small_cuts[_i].chunks);
    ASSERT_OK(fw_verify_rewrite(test_graph(text), graph, NULL, NULL));
}
END_TEST

static void assert_plan(const char *text, int kernels, int64_t most_mebibytes) {
    const char *explained = test_listing(text, (fw_compile_options){0}, "explain");
    ck_assert_int_eq(test_count_matches(explained, "\nUnit "), kernels);
    ck_assert_int_le(strtoll(strstr(explained, "workspace: ") + strlen("workspace: "), NULL, 10), most_mebibytes << 20);
}

/* A kernel for delta, five for each chunk, and three that join. p and dx take 256 MiB a head. */
START_TEST(holds_only_the_rounded_weights_of_one_chunk) {
    assert_plan(gradients("bf16", "1,2,8192", "1,1,8192", 512, ", causal=top_left"), 1 + 5, 512 + 1);
    assert_plan(gradients("bf16", "1,16,8192", "1,16,8192", 512, ""), 1 + 5 * 8 + 3, 512 + 3 * 128 + 1);
}
END_TEST

START_TEST(five_products_agree_with_the_definition) {
    ASSERT_AGREES(.graph = gradients("f16", "1,2,70", "1,1,90", 264, ", causal=bottom_right"));
    ASSERT_AGREES(.graph = gradients("bf16", "2,1,64", "2,1,64", 512, ""), .target = "sm_80");
}
END_TEST

TEST_SUITE(prepare_attention, tests) {
    tcase_add_loop_test(tests, leaves_the_kernel_only_what_needs_the_scores, 0, FW_COUNT(uses));
    tcase_add_loop_test(tests, cuts_large_heads_to_bound_the_workspace, 0, FW_COUNT(cuts));
    tcase_add_loop_test(tests, the_chunks_agree_with_the_whole, 0, FW_COUNT(small_cuts));
    tcase_add_test(tests, holds_only_the_rounded_weights_of_one_chunk);
    tcase_add_test(tests, five_products_agree_with_the_definition);
}
