/* The fused kernels for attention's gradients: each feature, on each path through the generator. */
#include "base/text.h"
#include "base/vec.h"
#include "lower/compile.h"
#include "tests/support/folder.h"
#include "tests/support/kernel_test.h"

#define TENSORS_OF(type, rows, keys, features)                                                                         \
    "q: " type "[2,4," rows "," features "], do: " type "[2,4," rows "," features "], k: " type "[2,2," keys           \
    "," features "], v: " type "[2,2," keys "," features "]"
#define USUAL TENSORS_OF("f16", "100", "170", "32")
#define PACKED                                                                                                         \
    "q: bf16[1,4,200,32], do: bf16[1,4,200,32], k: bf16[1,2,260,32], v: bf16[1,2,260,32], qo: i32[4], ko: i32[4]"
#define SOFTCAP " score(s, b, h, r, c) { t = div(s, 5.0) u = tanh(t) y = mul(u, 5.0) yield y }"

typedef struct {
    const char *inputs;
    const char *call;     /* what follows the operands, in both directions */
    const char *gradient; /* the region */
    const char *more;     /* results after dv */
    const char *sizes, *values;
} backward_case;

static const backward_case cases[] = {
    {USUAL, ")"},
    {TENSORS_OF("bf16", "150", "150", "64"), ", causal=top_left)"},
    {USUAL, ", causal=top_left, keys_before=30)"},
    {TENSORS_OF("f16", "170", "70", "72"), ", causal=bottom_right)"},
    {TENSORS_OF("f16", "40", "70", "21"), ", keys_after=9, scale=-0.3)"},
    {"q: f16[1,4,70,48], do: f16[1,4,70,24] strides[0,0,0,0], k: f16[1,2,90,48], v: f16[1,1,90,24]", ")"},
    {"q: f16[1,2,72,64] strides[1,4608,1,72], do: f16[1,2,72,64] strides[1,4608,1,72], k: f16[1,2,136,64] "
     "strides[1,8704,1,136], v: f16[1,2,136,64]",
     ", causal=top_left)"},
    {USUAL, ", causal=top_left)" SOFTCAP,
     " score_gradient(d, s, b, h, r, c) { t = div(s, 5.0) y = tanh_backward(d, t) yield y }"},
    {USUAL ", b: f16[4,100,170], s: f32[4,1,1], c: f32[]", ", bias=b, sink=s, scale=c)", NULL, ", dbias, dsink"},
    {USUAL ", b: f32[2,4,100,170]", ", bias=b, causal=top_left)", NULL, ", dbias"},
    {USUAL ", s: i64[], f: i64[]", ", dropout=0.3, seed=s, offset=f)"},
    {USUAL ", m: bool[2,4,100,170]", ", visible=m)"},
    {USUAL ", m: i32[2,4,4,2]", ", blocks=m, block=[32,32])"},
    {USUAL ", m: i32[2,1,100,2]", ", intervals=m, causal=bottom_right)"},
    {USUAL ", a: i32[2], b: i32[2]", ", q_lengths=a, kv_lengths=b, causal=bottom_right)"},
    {PACKED, ", q_offsets=qo, kv_offsets=ko, causal=bottom_right)"},
    {"q: f16[2,4,20,32], do: f16[2,4,20,32], k: f16[9,2,16,32], v: f16[9,2,16,32], t: i32[2,5], n: i32[2]",
     ", pages=t, kv_lengths=n)"},
    {USUAL, ", half_sums=both)"},
    {TENSORS_OF("f32", "70", "90", "24") ", n: i32[2]", ", kv_lengths=n, causal=top_left)"},
    {"q: f16[B,2,M,32], do: f16[B,2,M,32], k: f16[B,1,N,32], v: f16[B,1,N,32]", ", causal=bottom_right)",
     .sizes = "size B in 0..9 size M in 0..9999 size N in 0..9999", "B=2,M=70,N=150;B=1,M=0,N=9;B=1,M=9,N=0"},
};

static const struct {
    const char *target, *knobs;
    uint64_t flags;
} settings[] = {
    {"sm_90"},
    {"sm_90", "dq_tile_m=128,dq_tile_n=64,dq_queue=1,dq_splits=1,dk_tile_m=128,dk_tile_n=32,dk_queue=1,dk_splits=1"},
    {"sm_90", "dq_wide=1,dq_tile_m=128,dq_tile_n=96,dk_wide=1,dk_tile_m=128,dk_tile_n=64,dk_queue=1,dk_splits=2",
     FW_STRICT},
    {"sm_80"},
    {"sm_86", "dq_wide=1,dk_wide=1"},
};

static const char *graph_of(const backward_case *c) {
    const char *more = c->more ? c->more : "";
    return fw_format(test_arena(),
                     "%s graph f(%s) { o, lse = attention(q, k, v%s\n dq, dk, dv%s = attention_backward(q, k, v, do, "
                     "o, lse%s%s\n return dq, dk, dv%s }",
                     c->sizes ? c->sizes : "", c->inputs, c->call, more, c->call, c->gradient ? c->gradient : "", more);
}

START_TEST(each_feature_agrees_on_each_path) {
    const backward_case *c = &cases[_i / FW_COUNT(settings)];
    size_t setting = _i % FW_COUNT(settings);
    ASSERT_AGREES(.graph = graph_of(c), .target = settings[setting].target, .knobs = settings[setting].knobs,
                  .flags = settings[setting].flags, .sizes = c->values, .method = "flash attention backward",
                  .seed = (uint64_t)_i);
}
END_TEST

#define LONG(features) TENSORS_OF("bf16", "150", "280", features)

static const struct {
    backward_case graph;
    const char *knobs, *tiles;
} with_atomics[] = {
    {{LONG("128"), ")"}, "dk_cluster_m=2,dk_splits=1", "128x64"},
    {{LONG("128"), ", causal=bottom_right)"}, "dk_pingpong=1,dk_queue=1,dk_splits=1", "128x64"},
    {{LONG("72"), ", causal=top_left, scale=-0.2)"}, "dk_stages=1,dk_splits=2", "128x64"},
    {{LONG("64"), ", causal=bottom_right, keys_before=30)"}, "dk_tile_m=128,dk_splits=1", "128x128"},
    {{LONG("24"), ", keys_after=9)"}, "dk_tile_m=64,dk_splits=3", "64x64"},
    {{"q: f16[1,2,90,96], do: f16[1,2,90,20], k: f16[1,2,140,96], v: f16[1,2,140,20]", ")"}, "", "128x64"},
    {{USUAL, ", causal=top_left)" SOFTCAP,
      " score_gradient(d, s, b, h, r, c) { t = div(s, 5.0) y = tanh_backward(d, t) yield y }"},
     "",
     ""},
    {{USUAL ", b: f16[4,100,170], s: f32[4,1,1], c: f32[]", ", bias=b, sink=s, scale=c)"}, "", ""},
    {{USUAL ", s: i64[], f: i64[]", ", dropout=0.3, seed=s, offset=f)"}, "", ""},
    {{LONG("80") ", a: i32[2], b: i32[2]", ", q_lengths=a, kv_lengths=b, causal=bottom_right)"}, "", ""},
    {{PACKED, ", q_offsets=qo, kv_offsets=ko, causal=bottom_right)"}, "dk_tile_m=128", ""},
    {{"q: f16[B,2*G,M,32], do: f16[B,2*G,M,32], k: f16[B,2,N,32], v: f16[B,2,N,32]", ", causal=bottom_right)",
      .sizes = "size B in 0..9 size G in 1..4 size M in 0..9999 size N in 0..9999",
      "B=2,G=3,M=70,N=150;B=1,G=1,M=0,N=9;B=1,G=2,M=9,N=0"},
     "",
     ""},
};

START_TEST(one_kernel_takes_all_three_gradients) {
    const backward_case *c = &with_atomics[_i].graph;
    const char *knobs = with_atomics[_i].knobs;
    ASSERT_AGREES(.graph = graph_of(c), .target = "sm_90",
                  .knobs = fw_format(test_arena(), "atomics=1%s%s", *knobs ? "," : "", knobs), .sizes = c->values,
                  .method = fw_format(test_arena(), "dk, dv and dq in %s", with_atomics[_i].tiles),
                  .seed = (uint64_t)_i);
}
END_TEST

START_TEST(long_sequences_take_atomics_unless_they_must_repeat) {
    const char *text = graph_of(&(backward_case){TENSORS_OF("bf16", "8192", "8192", "128"), ", causal=top_left)"});
    fw_compile_options options = {.backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY};
    ck_assert(!fw_plan_is_repeatable(test_plan(test_graph(text), options)));
    options.flags |= FW_DETERMINISTIC;
    ck_assert(fw_plan_is_repeatable(test_plan(test_graph(text), options)));
    ck_assert_ptr_nonnull(strstr(test_listing(text, options, "explain"), "flash attention backward: dq in"));
}
END_TEST

static const char *one_head_of_keys(int heads, int length) {
    const char *inputs =
        fw_format(test_arena(), "q: bf16[1,%d,%d,128], k: bf16[1,1,%d,128], v: bf16[1,1,%d,128], do: bf16[1,%d,%d,128]",
                  heads, length, length, length, heads, length);
    return graph_of(&(backward_case){inputs, ", causal=top_left)"});
}

START_TEST(the_heuristic_bounds_the_parts_of_dk_and_dv) {
    ck_assert_ptr_nonnull(
        strstr(test_listing(one_head_of_keys(32, 32768), (fw_compile_options){0}, "explain"), "atomics=1"));
    ck_assert_ptr_nonnull(
        strstr(test_listing(one_head_of_keys(64, 32768), (fw_compile_options){0}, "explain"), "atomics=0"));
}
END_TEST

START_TEST(a_range_takes_atomics_only_within_that_bound) {
    const char *text = "size B in 1..65536 size S in 1..1048576"
                       " graph f(q: bf16[B,32,S,128], k: bf16[B,8,S,128], l: f32[B,32,S,1]) {"
                       " dq, dk, dv = attention_backward(q, k, k, q, q, l, causal=top_left) return dq, dk, dv }";
    const fw_compile_options options = {.backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY};
    const fw_plan_data *plan = fw_plan_contents(test_plan(test_graph(text), options));
    for (int64_t batch = 1; batch <= 64; batch *= 2) {
        for (int64_t length = 8192; length <= 131072; length *= 2) {
            bool clears_dq = false;
            FW_EACH (step, plan->variants.items->steps)
                clears_dq |= strstr(step->name, "clear_dq") &&
                             fw_size_evaluate(plan->sizes, step->guard, (int64_t[]){batch, length});
            ck_assert_int_eq(clears_dq, batch * length <= 32768);
        }
    }
}
END_TEST

START_TEST(a_pinned_kernel_keeps_that_bound_at_its_largest_sizes) {
    const char *text =
        fw_format(test_arena(),
                  "size S in 4096..%d"
                  " graph f(q: bf16[1,32,S,128], k: bf16[1,8,S,128], l: f32[1,32,S,1]) {"
                  " dq, dk, dv = attention_backward(q, k, k, q, q, l, causal=top_left) return dq, dk, dv }",
                  _i ? 131072 : 32768);
    ASSERT_HAS(test_listing(text, (fw_compile_options){.knobs = "dk_queue=1"}, "explain"),
               _i ? "atomics=0" : "atomics=1");
}
END_TEST

START_TEST(a_knob_that_is_ruled_out_says_by_what) {
    static const struct {
        fw_compile_options options;
        const char *cause;
    } pins[] = {
        {{.target = "sm_90", .flags = FW_DETERMINISTIC, .knobs = "atomics=1"}, "since `deterministic` rules it out"},
        {{.target = "sm_80", .knobs = "atomics=1"}, "since it needs wgmma"},
        {{.target = "sm_80", .knobs = "dk_pingpong=1"}, "since it needs wgmma"},
        {{.target = "sm_80", .knobs = "dk_overlap=1"}, "since it is for the forward pass"},
        {{.target = "sm_90", .knobs = "dk_slices=64"}, "named dk_slices; `explain`"},
        {{.target = "sm_90", .knobs = "dk_slice=64"}, "since it needs wide=1"},
        {{.target = "sm_90", .knobs = "atomics=1,dq_tile_m=128"}, "since atomics=1 leaves no kernel for dq"},
    };
    fw_compile_options options = pins[_i].options;
    options.struct_size = sizeof options;
    options.backend = "ptx";
    ASSERT_FAILS(fw_compile(test_graph(one_head_of_keys(1, 8192)), &options, &(fw_plan *){NULL}), FW_INVALID,
                 pins[_i].cause);
}
END_TEST

/* Its section counts query heads, of which the other form has no such number. */
START_TEST(a_setting_tuned_with_atomics_gives_way) {
    static const fw_compile_options others[] = {
        {.flags = FW_DETERMINISTIC}, {.knobs = "atomics=0"}, {.knobs = "dq_tile_m=128"}};
    const char *text = one_head_of_keys(32, 8192);
    fw_request request;
    fw_choice choice;
    ASSERT_OK(fw_request_start(test_arena(), test_graph(text),
                               &(fw_compile_options){sizeof(fw_compile_options), "ptx", "sm_90"}, FW_REQUIRE_TARGET,
                               &request));
    ASSERT_OK(fw_request_choose(&request, &choice));
    const char *path = test_write("tuning.json", fw_format(test_arena(),
                                                           "{\"fusewright_tuning\": 1, \"graphs\": {}, \"units\": "
                                                           "{\"%s\": {\"setting\": \"atomics=1,dk_section=8\"}}}",
                                                           FW_LAST(choice.job->units)->key));
    fw_compile_options options = others[_i];
    options.tuning = path;
    ck_assert_ptr_nonnull(strstr(test_listing(text, (fw_compile_options){.tuning = path}, "explain"), "dk_section=8 "));
    ck_assert_ptr_nonnull(strstr(test_listing(text, options, "explain"), "flash attention backward: dq in"));
}
END_TEST

START_TEST(a_tile_that_cannot_take_dq_is_refused_or_leaves_it) {
    const char *text = graph_of(&(backward_case){TENSORS_OF("bf16", "8192", "8192", "128"), ")"});
    fw_compile_options options = {sizeof options, .backend = "ptx", .target = "sm_90", .knobs = "dk_tile_n=32"};
    ck_assert_ptr_nonnull(strstr(test_listing(text, options, "explain"), "dk and dv in 128x32"));
    options.knobs = "atomics=1,dk_tile_n=32";
    ASSERT_FAILS(fw_compile(test_graph(text), &options, &(fw_plan *){NULL}), FW_INVALID,
                 "with these knobs, atomics need");
    options.knobs = "atomics=1,dk_stages=4";
    ASSERT_FAILS(fw_compile(test_graph(text), &options, &(fw_plan *){NULL}), FW_INVALID, "too much shared memory");
}
END_TEST

#define LARGE(features)                                                                                                \
    "q: bf16[1,2,S," features "], do: bf16[1,2,S," features "], k: bf16[1,1,S," features "], v: bf16[1,1,S," features  \
    "]"

static const struct {
    backward_case graph;
    const char *target, *knobs, *method;
} pipelines[] = {
    {{TENSORS_OF("bf16", "200", "200", "128"), ")"},
     "sm_90",
     "dq_tile_m=128,dq_tile_n=128,dq_cluster_m=2,dk_tile_m=128,dk_tile_n=80,dk_cluster_m=2",
     "dk and dv in 128x80"},
    {{PACKED, ", q_offsets=qo, kv_offsets=ko)"},
     "sm_90",
     "dq_tile_m=192,dq_pingpong=1,dq_cluster_m=2,dk_tile_m=128,dk_pingpong=1,dk_cluster_m=2,dk_queue=1",
     "dq in 192x"},
    {{LARGE("256"), ", causal=top_left)", .sizes = "size S in 1..9999", "S=150"}, "sm_90", NULL, "Then dv in"},
    {{LARGE("256"), ")", .sizes = "size S in 1..9999", "S=70"}, "sm_86", NULL, "Then dv in"},
    {{LARGE("520"), ", causal=top_left)", .sizes = "size S in 1..9999", "S=150"},
     "sm_90",
     NULL,
     "through the workspace"},
    {{LARGE("1024"), ")", .sizes = "size S in 1..9999", "S=40"}, "sm_80", NULL, "through the workspace"},
};

START_TEST(each_pipeline_agrees) {
    ASSERT_AGREES(.graph = graph_of(&pipelines[_i].graph), .target = pipelines[_i].target, .knobs = pipelines[_i].knobs,
                  .sizes = pipelines[_i].graph.values, .method = pipelines[_i].method);
}
END_TEST

START_TEST(weights_without_a_softmax_have_gradients) {
    ASSERT_AGREES(.graph = "graph f(" USUAL ", n: i32[2]) { dq, dk, dv = attention_backward(q, k, v, do, "
                           "softmax=false, causal=top_left, q_lengths=n)"
                           " score(s, b, h, r, c) { y = silu(s) yield y } score_gradient(d, s, b, h, r, c) { y = "
                           "silu_backward(d, s) yield y }"
                           " return dq, dk, dv }",
                  .target = _i ? "sm_80" : "sm_90", .method = "flash attention backward", .launches = 2,
                  .knobs = "dq_splits=1,dk_splits=1");
}
END_TEST

START_TEST(views_of_the_gradients_join_the_kernels) {
    ASSERT_AGREES(
            .graph =
                "graph f(" USUAL
                ", l: f32[2,4,100,1], d: f32[2,4,100,1]) { dq, dk, dv = attention_backward(q, k, v, do, lse=l, delta=d)"
                " x = transpose(dq, order=[0,2,1,3]) y: f32 = mul(dk, 2.0) return x, y, dv }",
            .target = "sm_90", .launches = _i ? 4 : 2,
            .knobs = _i ? "atomics=1,dk_splits=1" : "dq_splits=1,dk_splits=1");
}
END_TEST

START_TEST(only_a_bias_that_broadcasts_is_summed_in_no_fixed_order) {
    static const char *const biases[] = {USUAL ", b: f16[2,4,100,170]", USUAL ", b: f16[100,170]"};
    const char *graph = graph_of(&(backward_case){biases[_i], ", bias=b)", NULL, ", dbias"});
    fw_compile_options options = {.backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY};
    ck_assert_int_eq(fw_plan_is_repeatable(test_plan(test_graph(graph), options)), !_i);
    options.flags |= FW_DETERMINISTIC;
    ck_assert(fw_plan_is_repeatable(test_plan(test_graph(graph), options)));
    ASSERT_AGREES(.graph = graph, .flags = FW_DETERMINISTIC);
}
END_TEST

/* 128 tiles of keys fill the card once, which is best only if their walks are alike. */
START_TEST(uneven_walks_over_many_heads_are_split_into_more_than_a_wave) {
    const char *inputs = "q: f16[1,32,4096,64], k: f16[1,4,4096,64], v: f16[1,4,4096,64], do: f16[1,32,4096,64]";
    const char *graph = graph_of(&(backward_case){inputs, _i ? ", causal=top_left)" : ")"});
    const fw_compile_options options = {
        .backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY, .knobs = "atomics=0,dk_tile_m=128"};
    ck_assert_int_eq(strstr(test_listing(graph, options, "ptx"), "dk_merge") != NULL, _i);
}
END_TEST

/* Splitting, which shorter sequences may do, would only make their part of it smaller. */
START_TEST(the_workspace_grows_no_faster_than_the_length) {
    static const char *const inputs[] = {LARGE("128"), LARGE("512"), LARGE("1024")};
    const char *graph = graph_of(&(backward_case){inputs[_i], ", causal=top_left)", .sizes = "size S in 1..65536"});
    const fw_plan *plan = test_plan(
        test_graph(graph),
        (fw_compile_options){
            .backend = "ptx", .target = "sm_90", .flags = FW_NO_ASSEMBLY, .knobs = "splits=1,dq_splits=1,dk_splits=1"});
    fw_program *program = NULL;
    ASSERT_OK(fw_program_load(plan, test_device("emulator"), &program));
    size_t half = 0;
    size_t whole = 0;
    ASSERT_OK(fw_workspace_size(program, test_sizes("S=32768"), &half));
    ASSERT_OK(fw_workspace_size(program, test_sizes("S=65536"), &whole));
    fw_program_free(program);
    ck_assert_uint_le(whole, 2 * half);
}
END_TEST

TEST_SUITE(attention_backward, tests) {
    tcase_add_loop_test(tests, each_feature_agrees_on_each_path, 0, FW_COUNT(cases) * FW_COUNT(settings));
    tcase_add_loop_test(tests, one_kernel_takes_all_three_gradients, 0, FW_COUNT(with_atomics));
    tcase_add_test(tests, long_sequences_take_atomics_unless_they_must_repeat);
    tcase_add_test(tests, the_heuristic_bounds_the_parts_of_dk_and_dv);
    tcase_add_test(tests, a_range_takes_atomics_only_within_that_bound);
    tcase_add_loop_test(tests, a_pinned_kernel_keeps_that_bound_at_its_largest_sizes, 0, 2);
    tcase_add_loop_test(tests, a_knob_that_is_ruled_out_says_by_what, 0, 7);
    tcase_add_loop_test(tests, a_setting_tuned_with_atomics_gives_way, 0, 3);
    tcase_add_test(tests, a_tile_that_cannot_take_dq_is_refused_or_leaves_it);
    tcase_add_loop_test(tests, each_pipeline_agrees, 0, FW_COUNT(pipelines));
    tcase_add_loop_test(tests, weights_without_a_softmax_have_gradients, 0, 2);
    tcase_add_loop_test(tests, views_of_the_gradients_join_the_kernels, 0, 2);
    tcase_add_loop_test(tests, only_a_bias_that_broadcasts_is_summed_in_no_fixed_order, 0, 2);
    tcase_add_loop_test(tests, uneven_walks_over_many_heads_are_split_into_more_than_a_wave, 0, 2);
    tcase_add_loop_test(tests, the_workspace_grows_no_faster_than_the_length, 0, 3);
}
