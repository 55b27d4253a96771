/* Each decomposition against the direct evaluation, over types, sizes and special values. */
#include "ir/evaluate/schedule.h"
#include "lower/verify/seed.h"
#include "tests/composites/support.h"

#include <fusewright/fusewright.h>

#include <string.h>

/* One node, whose results are all returned. `@` stands for each float type in turn, and N and M are named sizes. */
typedef struct {
    const char *inputs, *results, *node;
} node_case;

#define QKV "q: @[2,4,N,8], k: @[2,2,M,8], v: @[2,2,M,5]"
#define PACKED_QKV "q: @[1,4,3*N,8], k: @[1,2,2*M,8], v: @[1,1,2*M,5], a: i32[5], b: i64[5]"
#define PAGED_KV "k: @[7,2,3,8], v: @[9,2,3,5]"

static const node_case cases[] = {
    {"x: @[N,M]", "y", "softmax(x)"},
    {"x: @[3,N,2]", "y: f32", "log_softmax(x, axis=1)"},
    {"x: @[0,3]", "y", "softmax(x, axis=0)"},
    {"dy: @[N,M], y: @[N,M]", "dx", "softmax_backward(dy, y, axis=0)"},
    {"dy: f32[N,M], y: @[N,M]", "dx", "log_softmax_backward(dy, y)"},

    {"x: @[N,M], g: @[M], b: f32[M]", "y, mean, inv_std", "layer_norm(x, g, b)"},
    {"x: @[3,N,5], g: @[3,1,5]", "y: f16, mean: bf16, inv_std", "layer_norm(x, g, 1.5, epsilon=0.5, axes=[0,2])"},
    {"x: @[N,M], e: f32[] by_value", "y", "layer_norm(x, epsilon=e)"},
    {"x: @[N,M], e: f32[1,1,1,1]", "y", "rms_norm(x, epsilon=e)"},
    {"x: @[N,1]", "y: f64, mean", "layer_norm(x)"},
    {"x: @[2,0]", "y, mean, inv_std", "layer_norm(x)"},
    {"x: @[N,2,M], g: @[M]", "y, inv_std", "rms_norm(x, g)"},
    {"x: @[N,3*M,2,3], g: @[3*M], b: @[1,3*M,1,1]", "y, mean, inv_std", "group_norm(x, g, b, groups=3)"},
    {"x: @[N,8]", "y", "group_norm(x, groups=1)"},
    {"x: @[2,M,N,3], b: @[M]", "y, mean, inv_std", "instance_norm(x, bias=b)"},
    {"x: @[N,M,3], g: @[M], m: f32[M], v: @[1,M,1], t: f32[]", "y, mean, inv_std, next_mean, next_var",
     "batch_norm(x, g, running_mean=m, running_var=v, momentum=t)"},
    {"x: @[N,M,3], m: f32[M], v: f32[M], g: @[M]", "y", "batch_norm_inference(x, m, v, g, g)"},
    {"x: @[N,M], m: f32[1,M], s: f32[M]", "y", "batch_norm_inference(x, m, inv_std=s)"},
    {"x: @[N,M,3]", "sum, squares", "genstats(x)"},
    {"s: @[M], q: @[M], g: @[M], m: f32[M]", "a, b, mean, inv_std, next_mean, next_var",
     "bn_finalize(s, q, 12, g, g, running_mean=m, running_var=m)"},

    {"dy: @[N,M], x: @[N,M], m: f32[N,1], s: f32[N,1], g: @[M]", "dx, dg, db", "layer_norm_backward(dy, x, m, s, g)"},
    {"dy: @[N,M], x: @[N,M], m: f32[N,1], s: f32[N,1]", "dx", "layer_norm_backward(dy, x, m, s)"},
    {"dy: @[2,3,N,4], x: @[2,3,N,4], m: f32[2,3,1,1], s: f32[2,3,1,1], g: f32[3,1,4]", "dx, dg, db: f16",
     "layer_norm_backward(dy, x, m, s, g, axes=[2,3])"},
    {"dy: @[1,M], x: @[1,M], s: f32[1,1], g: @[M]", "dx, dg, db", "rms_norm_backward(dy, x, s, g)"},
    {"dy: @[0,M], x: @[0,M], s: f32[0,1], g: @[M]", "dx, dg, db", "rms_norm_backward(dy, x, s, g)"},
    {"dy: @[N,6,M], x: @[N,6,M], m: f32[N,2], s: f32[N,2], g: @[6]", "dx, dg, db",
     "group_norm_backward(dy, x, m, s, g, groups=2)"},
    {"dy: @[N,3,M], x: @[N,3,M], m: f32[N,3,1], s: f32[N,3,1], g: @[1,3,1]", "dx, dg, db",
     "instance_norm_backward(dy, x, m, s, g)"},
    {"dy: @[N,M,3], x: @[N,M,3], m: f32[M], s: f32[M], g: @[M]", "dx, dg, db", "batch_norm_backward(dy, x, m, s, g)"},
    {"dy: @[N,M], x: @[N,M], m: f32[M], s: f32[M], g: @[M]", "dx, dg, db",
     "batch_norm_backward(dy, x, m, s, g, training=false)"},
    {"dy: @[N,M,3], x: @[N,M,3], m: f32[M], s: f32[M], g: @[M]", "dg, db, a, b, c", "dbn_weight(dy, x, m, s, g)"},

    {"x: @[2,2*N,3*M]", "y", "max_pool(x, window=[2,3])"},
    {"x: @[2,N,M+4]", "y, i", "max_pool(x, window=[3,3], stride=[2,1], padding=[1,0], dilation=[1,2])"},
    {"x: @[1,2,4,N,5]", "y: f32, i: i32", "max_pool(x, window=[2,2,3], padding=[0,3,1], padding_after=[1,0,2])"},
    {"x: i4[2,N]", "y, i", "max_pool(x, window=[3], stride=[1], padding=[3])"},
    {"x: bool[2,N]", "y, i", "max_pool(x, window=[2], padding=[1])"},
    {"x: @[2,N,M]", "y", "avg_pool(x, window=[3,2], stride=[2,1], padding=[1,2], dilation=[1,3])"},
    {"x: @[2,N,M]", "y", "avg_pool(x, window=[3,2], padding=[2,1], padding_after=[0,2], include_padding=false)"},
    {"x: i8[N,6]", "y", "avg_pool(x, window=[3])"},
    {"x: @[2,N,M]", "y", "resample(x, size=[2*N,5])"},
    {"x: i64[N,7]", "y", "resample(x, size=[M], mode=nearest_exact)"},
    {"x: @[2,N,M]", "y", "resample(x, size=[M,N], mode=linear)"},
    {"x: @[3,N,M]", "y", "resample(x, size=[1,M,9], mode=linear, align_corners=true)"},
    {"x: @[3,N,M]", "y", "resample(x, size=[2,M,9], mode=linear_asymmetric)"},

    {"x: @[N,3,2*M], c: @[N,1,M], s: @[N,1,M]", "y", "rope(x, c, s)"},
    {"x: @[N,M+8], c: f32[N,4], s: f32[N,4]", "y", "rope(x, c, s, pairs=adjacent, start=-8)"},
    {"x: @[N,9], c: @[1], s: @[1]", "y: f32", "rope_backward(x, c, s, start=3)"},

    {"x: @[N,32*M]", "y: f8e4m3, s: f8e8m0", "block_quantize(x, block=[32])"},
    {"x: @[N,M]", "y: f4e2m1, s: f8e4m3", "block_quantize(x, block=[4])"},
    {"x: @[2,N,M]", "y: i8, s", "block_quantize(x, block=[3,2])"},
    {"x: @[4*N,M]", "y: i4, s: f16", "block_quantize(x, block=[4,1])"},
    {"x: @[8,6]", "y: f8e5m2, s: bf16", "block_quantize(x, block=[2,3], rounding=nearest)"},
    {"x: @[N]", "y: i8, s: bf16", "block_quantize(x, block=[1])"},
    {"x: i4[4*N,M], s: @[N,M], z: i4[N,M]", "y", "block_dequantize(x, s, z, block=[4,1])"},
    {"x: @[N,M], s: f8e8m0[(N+2)/3,(M+3)/4]", "y: f64", "block_dequantize(x, s, block=[3,4])"},

    {"seed: i64[], offset: i32[1]", "y: @", "random_uniform(seed, offset, shape=[N,M])"},
    {"seed: i64[]", "y: @", "random_normal(seed, 3, shape=[N,3,M])"},
    {"seed: i64[], p: @[M]", "y: f16", "random_bernoulli(seed, 0, p, shape=[N,M])"},
    {"x: @[N,3], i: i32[M,2]", "y", "take(x, i)"},
    {"x: @[N,3], o: i32[N+1]", "y", "segment_broadcast(x, o, rows=M)"},
    {"x: @[5], o: i64[6]", "y: f32", "segment_broadcast(x, o, rows=N*M)"},
    {"x: @[2,N,3], i: i64[]", "y: f32", "take(x, i, axis=1)"},
    {"x: @[N,M], low: @[N,1]", "y", "clamp(x, low, 0.3)"},
    {"x: i32[N], high: i8[M,1]", "y: @", "clamp(x, max=high)"},

    {QKV, "o, lse", "attention(q, k, v)"},
    {QKV, "o, lse",
     "attention(q, k, v, scale=0.25)\n"
     "score(s, batch, head, row, col) {\n t = softmax(s, axis=1)\n yield t\n }"},
    {"q: @[1,6,N,4], k: @[1,3,M,4], v: @[1,2,M,4], t: f32[1]", "o: f32", "attention(q, k, v, scale=t)"},
    {"q: @[1,2*M,3,N], k: @[1,M,5,N], v: @[1,1,5,2]", "o", "attention(q, k, v)"},
    {"q: @[1,2,3,4], k: @[1,2,0,4]", "o, lse", "attention(q, k, k, causal=top_left)"},
    {QKV ", b: @[4,N,M]", "o, lse", "attention(q, k, v, bias=b)"},
    {QKV ", b: f64[M], t: @[4,1,1]", "o, lse", "attention(q, k, v, bias=b, sink=t)"},
    {QKV, "o, lse", "attention(q, k, v, sink=200.0)"},
    {QKV, "o", "attention(q, k, v, softmax=false)"},
    {QKV ", p: f32[], s: i64[]", "o, lse", "attention(q, k, v, dropout=p, seed=s, offset=3)"},
    {"q: @[2,2,N,4], k: @[2,2,9*M,4], s: i32[1]", "o",
     "attention(q, k, k, softmax=false, dropout=0.5, seed=s, offset=s)"},
    {QKV, "o, lse", "attention(q, k, v, dropout=1.0, seed=1, offset=2)"},
    {QKV ", a: i32[2]", "o, lse", "attention(q, k, v, q_lengths=a, sink=0.5)"},
    {QKV ", a: u8[2], b: i64[2]", "o, lse", "attention(q, k, v, q_lengths=a, kv_lengths=b)"},
    {PACKED_QKV, "o, lse", "attention(q, k, v, q_offsets=a, kv_offsets=b)"},
    {PACKED_QKV, "o", "attention(q, k, v, q_offsets=a, kv_offsets=b, longest_q=N, longest_kv=3, softmax=false)"},
    {"q: @[N,2,3,8], k: @[1,1,5*M,8], b: i32[N+1]", "o, lse", "attention(q, k, k, kv_offsets=b)"},
    {"q: @[1,2,5*M,8], k: @[N,1,3,8], a: i16[N+1]", "o: f32, lse", "attention(q, k, k, q_offsets=a)"},
    {"q: @[2,4,N,8], " PAGED_KV ", t: i32[2,M]", "o, lse", "attention(q, k, v, pages=t)"},
    {"q: @[2,4,N,8], " PAGED_KV ", t: i32[2,M], u: i64[2,M], b: i32[2]", "o, lse",
     "attention(q, k, v, kv_lengths=b, pages=t, v_pages=u)"},
    {"q: @[3,2,1,4], k: @[N,2,M,4], t: i32[3,2], b: i32[3]", "o", "attention(q, k, k, kv_lengths=b, pages=t)"},
    /* The region mixes the scores of padding into the others. */
    {PACKED_QKV, "o, lse",
     "attention(q, k, v, q_offsets=a, kv_offsets=b)\n"
     "score(s, batch, head, row, col) {\n m = reduce_mean(s, axes=[2,3])\n t = mul(s, m)\n yield t\n }"},
    {QKV ", d: @[2,4,N,5], l: f32[2,4,N,1]", "dq, dk: f32, dv", "attention_backward(q, k, v, d, lse=l, delta=l)"},
    /* No sequences, rows, keys, pages or features. */
    {"q: @[1,2,N,4], a: i32[1]", "o, lse", "attention(q, q, q, q_offsets=a, kv_offsets=a)"},
    {"q: @[1,2,0,4], k: @[1,2,M,4], a: i32[3], b: i32[3]", "o, lse", "attention(q, k, k, q_offsets=a, kv_offsets=b)"},
    {"q: @[1,2,N,4], k: @[1,2,0,4], a: i32[3], b: i32[3]", "o, lse",
     "attention(q, k, k, q_offsets=a, kv_offsets=b, longest_kv=2, sink=1.5)"},
    {PACKED_QKV, "o, lse", "attention(q, k, v, q_offsets=a, kv_offsets=b, longest_q=0)"},
    {"q: @[0,2,N,4], a: i32[0]", "o, lse", "attention(q, q, q, q_lengths=a, kv_lengths=a)"},
    {"q: @[2,4,N,8], " PAGED_KV ", t: i32[2,0]", "o, lse",
     "attention(q, k, v, pages=t, dropout=0.5, seed=1, offset=2)"},
    {"q: @[2,2,N,4], k: @[0,2,3,4], t: i32[2,M]", "o, lse", "attention(q, k, k, pages=t)"},
    {"q: @[2,2,N,4], k: @[3,2,0,4], t: i32[2,M]", "o, lse", "attention(q, k, k, pages=t)"},
    {"q: @[2,2,N,4], v: @[2,2,N,0], a: i32[2]", "o, lse", "attention(q, q, v, kv_lengths=a)"},
};

/* A value that is not finite may reach rows that do not see it, so these are given none. */
static const node_case masked_cases[] = {
    {QKV, "o, lse", "attention(q, k, v, causal=top_left)"},
    {QKV, "o, lse", "attention(q, k, v, causal=bottom_right)"},
    {QKV ", keep: bool[M]", "o, lse", "attention(q, k, v)\n mask(batch, head, row, col) {\n yield keep\n }"},
    {QKV ", keep: bool[4,N,M], bias: @[2,1,1,M]", "o, lse",
     "attention(q, k, v, causal=bottom_right)\n"
     "score(s, batch, head, row, col) {\n t = clamp(s, -1, 1)\n u = add(t, bias)\n yield u\n }\n"
     "mask(batch, head, row, col) {\n other = ne(batch, head)\n both = logical_and(other, keep)\n yield both\n }"},
    {QKV, "o", "attention(q, k, v)\n score(s, batch, head, row, col) {\n t: f16 = sub(col, row)\n yield t\n }"},
    {QKV, "o, lse", "attention(q, k, v, keys_before=2)"},
    {QKV, "o, lse", "attention(q, k, v, keys_after=1)"},
    {QKV, "o, lse", "attention(q, k, v, causal=bottom_right, keys_before=2, keys_after=1, sink=-1.0)"},
    {QKV, "o, lse", "attention(q, k, v, causal=bottom_right, keys_before=2147483647, keys_after=2147483647)"},
    {QKV, "o", "attention(q, k, v, causal=top_left, keys_before=0, softmax=false)"},
    {"q: @[3,2,N,4], k: @[3,2,N,4], v: @[3,2,N,4], a: i32[3]", "o, lse",
     "attention(q, k, v, q_lengths=a, causal=top_left)"},
    {QKV ", m: bool[2,1,1,M]", "o, lse", "attention(q, k, v, visible=m)"},
    {QKV ", m: bool[4,N,1]", "o, lse", "attention(q, k, v, visible=m)"},
    {QKV ", m: bool[(N+1)/2,(M+2)/3]", "o, lse", "attention(q, k, v, visible=m, block=[2,3])"},
    {QKV ", l: i32[2,4,N,3]", "o, lse", "attention(q, k, v, blocks=l)"},
    {QKV ", l: i64[1,4,(N+3)/4,2], m: bool[(M+1)/2]", "o, lse", "attention(q, k, v, visible=m, blocks=l, block=[4,2])"},
    {QKV ", l: i32[1,1,1,0]", "o, lse", "attention(q, k, v, blocks=l)"},
    {QKV ", e: i32[2,1,N,2]", "o, lse", "attention(q, k, v, intervals=e)"},
    {QKV ", e: i64[1,4,1,6], b: i32[2]", "o", "attention(q, k, v, intervals=e, kv_lengths=b, softmax=false)"},
    {PACKED_QKV ", c: i32[4], d: i32[4]", "o, lse",
     "attention(q, k, v, q_offsets=a, kv_offsets=b, q_lengths=c, kv_lengths=d, causal=bottom_right, keys_before=3)"},
    {PACKED_QKV ", m: bool[4,1,N,M], c: f32[4,4,N,M]", "o, lse",
     "attention(q, k, v, bias=c, visible=m, q_offsets=a, kv_offsets=b, longest_q=N, longest_kv=M, causal=top_left,\n"
     "          dropout=0.25, seed=7, offset=9)"},
    {"q: @[1,4,3*N,8], " PAGED_KV ", a: i32[4], b: i32[3], t: i32[3,M], z: f32[4,1,1]", "o, lse",
     "attention(q, k, v, sink=z, q_offsets=a, kv_lengths=b, pages=t, causal=bottom_right)\n"
     "score(s, batch, head, row, col) {\n d = sub(col, row)\n e = mul(d, batch)\n u = add(s, e)\n yield u\n }\n"
     "mask(batch, head, row, col) {\n other = ne(col, head)\n yield other\n }"},
};

/* Not f8e8m0, whose extremes overflow inner values of f32. */
static const char *const types[] = {"f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2", "f4e2m1"};
enum { WIDE_TYPES = 4 };

static const char *graph_text(const node_case *test, const char *type) {
    fw_text names = {.arena = test_arena()};
    fw_text text = {.arena = test_arena()};
    for (const char *result = test->results; *result; result += strcspn(result + 1, ",") + 1)
        fw_text_write(&names, result, strcspn(result + 1, ":,") + 1);
    const char *pattern =
        fw_format(test_arena(), "size N in 1..40\nsize M in 1..40\ngraph f(%s) {\n%s = %s\nreturn %s\n}", test->inputs,
                  test->results, test->node, fw_text_string(&names));
    for (; *pattern; pattern++) *pattern == '@' ? fw_text_add(&text, type) : fw_text_write(&text, pattern, 1);
    return fw_text_string(&text);
}

static void check_rewrite(const char *text, const fw_graph *decomposed, uint64_t flags) {
    static const int64_t sizes[][2] = {{1, 1}, {3, 8}, {13, 6}};
    fw_graph *graph = composites_parse(text);
    for (size_t i = 0; i < 2 * FW_COUNT(sizes); i++) {
        fw_size_value values[] = {{"N", sizes[i / 2][0]}, {"M", sizes[i / 2][1]}};
        fw_verify_options options = {sizeof options, {values, FW_COUNT(values)}, .seed = i, .flags = i % 2 ? flags : 0};
        fw_status status = fw_verify_rewrite(graph, decomposed, &options, NULL);
        ASSERT_OK(fw_status_within(status, (fw_location){0}, "%s\nrun %zu", text, i));
    }
}

static void check_decomposition(const char *text, uint64_t flags) {
    check_rewrite(text, composites_decomposed(composites_parse(text)), flags);
}

static bool is_call_of(const node_case *test, const char *op) {
    return !strncmp(test->node, op, strlen(op)) && test->node[strlen(op)] == '(';
}

static const node_case *any_case(size_t i) {
    return i < FW_COUNT(cases) ? &cases[i] : &masked_cases[i - FW_COUNT(cases)];
}

START_TEST(agrees_with_the_definition) {
    for (size_t i = 0; i < (is_call_of(&cases[_i], "attention_backward") ? WIDE_TYPES : FW_COUNT(types)); i++)
        check_decomposition(graph_text(&cases[_i], types[i]), FW_VERIFY_SPECIAL_VALUES);
}
END_TEST

START_TEST(masks_as_the_definition_does) {
    for (size_t i = 0; i < FW_COUNT(types); i++) check_decomposition(graph_text(&masked_cases[_i], types[i]), 0);
}
END_TEST

/* Sampling gives an op only the parts of its operands that its links ask for. */
static void check_part_of_output(const fw_schedule *schedule, const fw_stored *inputs, size_t output) {
    static const int64_t positions[] = {1, 3};
    fw_demand all = fw_find_demand(test_arena(), schedule, NULL);
    fw_array whole = fw_evaluate_demand(test_arena(), &all, inputs, 0)[output];
    fw_array *wanted = FW_NEW(test_arena(), fw_array, schedule->outputs.count);
    wanted[output] = all.wanted[output];
    for (int axis = 0; axis < whole.rank; axis++)
        if (whole.dims[axis] > 1) fw_select_positions(&wanted[output], axis, positions, whole.dims[axis] > 3 ? 2 : 1);
    fw_demand some = fw_find_demand(test_arena(), schedule, wanted);
    fw_array part = fw_evaluate_demand(test_arena(), &some, inputs, 0)[output];
    fw_array expected = fw_array_part(test_arena(), &whole, &wanted[output]);
    ck_assert_mem_eq(part.values, expected.values, (size_t)expected.count * sizeof(fw_scalar));
}

static void check_parts(const char *text) {
    static const int64_t sizes[] = {5, 4};
    fw_graph *graph = composites_parse(text);
    fw_schedule *schedule = NULL;
    ASSERT_OK(fw_schedule_graph(test_arena(), graph, sizes, &schedule));
    const fw_stored *inputs = fw_seed_inputs(test_arena(), &(fw_seeder){{1}}, graph, schedule);
    for (size_t i = 0; i < graph->outputs.count; i++) check_part_of_output(schedule, inputs, i);
}

START_TEST(evaluates_a_part_as_it_does_the_whole) { check_parts(graph_text(any_case((size_t)_i), "f32")); }
END_TEST

/* The backward node of a case of attention, with every gradient. Its o and lse are inputs. */
static node_case backward_of(const node_case *forward) {
    fw_arena *arena = test_arena();
    const fw_graph *graph = composites_parse(graph_text(forward, "f32"));
    fw_type rows = *fw_type_of(graph, graph->outputs.items[0]);
    const char *o = strchr(fw_type_text(arena, graph->sizes, &rows), '[');
    rows.dims[rows.rank - 1] = 1;
    const char *lse = fw_type_text(arena, graph->sizes, &rows);
    const char *options = forward->node + strlen("attention(q, k, v");
    const char *saved = strstr(options, "softmax=false") ? "" : ", o, lse, dlse=dlse";
    const char *gradient = "\nscore_gradient(ds, s, batch, head, row, col) {\n"
                           " g = tanh_backward(ds, s)\n h = mul(g, col)\n yield h\n }";
    return (node_case){fw_format(arena, "%s, do: @%s, o: @%s, lse: %s, dlse: %s", forward->inputs, o, o, lse, lse),
                       fw_format(arena, "dq, dk, dv%s%s", strstr(options, "bias=") ? ", dbias" : "",
                                 strstr(options, "sink=") ? ", dsink" : ""),
                       fw_format(arena, "attention_backward%.8s, do%s%s%s", strchr(forward->node, '('), saved, options,
                                 strstr(options, "score(") ? gradient : "")};
}

START_TEST(gives_the_gradients_of_every_attention) {
    size_t count = 0;
    for (size_t i = 0; i < FW_COUNT(cases) + FW_COUNT(masked_cases); i++) {
        if (!is_call_of(any_case(i), "attention")) continue;
        const node_case backward = backward_of(any_case(i));
        const char *text = graph_text(&backward, types[_i]);
        check_decomposition(text, 0);
        check_parts(text);
        /* A backend with a kernel of its own has the node prepared first. */
        fw_graph *prepared = composites_parse(text);
        ASSERT_OK(fw_run_passes(prepared, &(fw_compile_options){sizeof(fw_compile_options), "ptx", "sm_90",
                                                                FW_CHECK_PASSES, .passes = "decompose"}));
        check_rewrite(text, prepared, 0);
        count++;
    }
    ck_assert_uint_gt(count, 40);
}
END_TEST

static const char *const scale_types[] = {"f16", "bf16", "f8e4m3", "f8e8m0"};

/* Scales are discrete, so no tolerance applies to them. */
START_TEST(rounds_the_scale_of_every_magnitude_up) {
    enum { FINITE_MAGNITUDES = 0x7F80, LIMIT = 7 };
    uint16_t *x = FW_NEW(test_arena(), uint16_t, FINITE_MAGNITUDES);
    for (int bits = 0; bits < FINITE_MAGNITUDES; bits++) x[bits] = (uint16_t)bits;
    fw_graph *graph = composites_parse(
        fw_format(test_arena(), "graph f(x: bf16[%d]) {\ny: i4, s: %s = block_quantize(x, block=[1])\nreturn y, s\n}",
                  FINITE_MAGNITUDES, scale_types[_i]));
    const fw_array *direct = composites_evaluate(graph, &(void *){x});
    const fw_array *decomposed = composites_evaluate(composites_decomposed(graph), &(void *){x});
    for (int i = 0; i < 2; i++)
        ck_assert_mem_eq(direct[i].values, decomposed[i].values, FINITE_MAGNITUDES * sizeof(fw_scalar));

    fw_dtype type = direct[1].type;
    int wrong = 0;
    for (int bits = 0; bits < FINITE_MAGNITUDES; bits++) {
        fw_scalar scale = direct[1].values[bits];
        double magnitude = fw_decode(FW_BF16, x[bits]).real;
        double below = fw_decode(type, fw_encode(type, scale) - 1).real;
        wrong += scale.real * LIMIT < magnitude && scale.real != fw_float_format_of(type).largest;
        wrong += below * LIMIT >= magnitude && scale.real != direct[1].values[0].real;
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(enters_fusions_and_calls) {
    check_decomposition("size N in 1..40\nsize M in 1..40\n"
                        "graph inner(x: f32[N,M]) {\n"
                        "  y = fusion(x) body(a) {\n"
                        "    b = softmax(a)\n"
                        "    c = fusion(b) body(d) {\n e = rms_norm(d)\n yield e\n }\n"
                        "    yield c\n"
                        "  }\n"
                        "  z = layer_norm(y)\n"
                        "  return z\n"
                        "}\n"
                        "graph outer(x: f32[N,M]) {\n y = inner(x)\n return y\n}",
                        0);
}
END_TEST

/* What the fuser relies on: no casts around the arithmetic, no unused nodes, and no node after a column sum. */
static const struct {
    node_case node;
    const char *ops;
} expansions[] = {
    {{"x: @[N,M]", "y", "softmax(x)"}, "reduce_max sub exp reduce_sum reciprocal mul"},
    {{"x: @[N,M], g: @[M]", "y", "rms_norm(x, g)"}, "mul reduce_mean add rsqrt mul mul"},
    {{"x: @[N,M], g: @[M]", "y, mean, inv_std", "layer_norm(x, g, g)"},
     "reduce_mean reduce_variance add rsqrt sub mul mul add"},
    {{"dy: @[N,M], x: @[N,M], s: f32[N,1], g: @[M]", "dx, dg", "rms_norm_backward(dy, x, s, g)"},
     "mul mul mul mul reduce_mean mul sub mul reduce_sum"},
    {{"x: @[8,64,64]", "y", "max_pool(x, window=[32,32])"}, "reshape reshape reduce_max"},
    {{"x: @[8,64]", "y", "avg_pool(x, window=[31], stride=[1])"}, "iota iota add reshape gather reduce_mean"},
};

START_TEST(adds_only_the_nodes_it_needs) {
    fw_graph *graph = composites_decomposed(composites_parse(graph_text(&expansions[_i].node, "bf16")));
    fw_text ops = {.arena = test_arena()};
    FW_EACH_NODE (node, graph) fw_text_printf(&ops, "%s%s", ops.size ? " " : "", fw_op_name(fw_node_op(graph, node)));
    ck_assert_str_eq(fw_text_string(&ops), expansions[_i].ops);
}
END_TEST

START_TEST(has_a_case_for_every_composite) {
    for (fw_op op = FW_NO_OP + 1; fw_op_name(op); op++) {
        bool has_case = false;
        for (size_t i = 0; i < FW_COUNT(cases); i++) has_case |= is_call_of(&cases[i], fw_op_name(op));
        ck_assert_msg(has_case || !fw_op_has(op, FW_COMPOSITE), "%s has no case", fw_op_name(op));
    }
}
END_TEST

TEST_SUITE(decompose, tests) {
    tcase_add_loop_test(tests, agrees_with_the_definition, 0, FW_COUNT(cases));
    tcase_add_loop_test(tests, masks_as_the_definition_does, 0, FW_COUNT(masked_cases));
    tcase_add_loop_test(tests, evaluates_a_part_as_it_does_the_whole, 0, FW_COUNT(cases) + FW_COUNT(masked_cases));
    tcase_add_loop_test(tests, gives_the_gradients_of_every_attention, 0, WIDE_TYPES);
    tcase_add_loop_test(tests, rounds_the_scale_of_every_magnitude_up, 0, FW_COUNT(scale_types));
    tcase_add_test(tests, enters_fusions_and_calls);
    tcase_add_loop_test(tests, adds_only_the_nodes_it_needs, 0, FW_COUNT(expansions));
    tcase_add_test(tests, has_a_case_for_every_composite);
}
