/* Exporting as cudnn-frontend JSON: the nodes that graphs become, the keys that the frontend needs, and each refusal.
 */
#include "base/file.h"
#include "base/vec.h"
#include "tests/cudnn_json/round_trip.h"
#include "tests/frontend/cudnn_import.h"
#include "tests/support/json.h"

#include <string.h>

#define CASES "tests/cudnn_json/exported.txt"
#define CASE_MARK "# nodes: "
#define OPTIONS(...) (&(fw_compile_options){sizeof(fw_compile_options), __VA_ARGS__})

static json_t *exported(const char *text, const fw_compile_options *options) {
    char *json = NULL;
    ASSERT_OK(fw_emit(test_graph(text), options, "json", &json));
    fw_arena_defer(test_arena(), fw_free, json);
    return test_json(json);
}

/* Each case is a graph under the outline of its file. Blank lines part them. */
START_TEST(graphs_become_these_nodes_and_come_back_the_same) {
    fw_arena *arena = test_arena();
    fw_bytes file;
    ASSERT_OK(fw_read_file(arena, CASES, SIZE_MAX / 2, &file));
    const char *rest = strstr(fw_copy_chars(arena, file.data, file.size), CASE_MARK);
    ck_assert_ptr_nonnull(rest);
    for (const char *next; rest; rest = next) {
        next = strstr(rest + 1, CASE_MARK);
        const char *text = fw_copy_chars(arena, rest, next ? (size_t)(next - rest) : strlen(rest));
        const char *outline = fw_copy_chars(arena, text + strlen(CASE_MARK), strcspn(text, "\n") - strlen(CASE_MARK));
        const char *json = NULL;
        fw_graph *graph = test_graph(text);
        fw_status status = export_json(arena, graph, (fw_size_values){0}, &json);
        if (!status && strcmp(outline_of(json), outline) != 0)
            status = FW_FAIL(FW_MISMATCH, "its nodes are %s", outline_of(json));
        if (!status) status = check_round_trip(arena, graph, json, NULL);
        ASSERT_OK(fw_status_within(status, (fw_location){0}, "the case \"%s\"", outline));
    }
}
END_TEST

static json_t *nodes_by_tag(const char *json) {
    json_t *counts = fw_json_new(test_arena());
    json_t *nodes = json_object_get(test_json(json), "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *tag = text_at(json_array_get(nodes, i), "tag");
        if (strcmp(tag, "POINTWISE") != 0)
            fw_json_put_integer(counts, tag, json_integer_value(json_object_get(counts, tag)) + 1);
    }
    return counts;
}

#define ASSERT_JSON(json, expected) ck_assert_str_eq(compact(json), (expected))

static const char *compact(json_t *json) { return fw_json_print(test_arena(), json, JSON_COMPACT | JSON_SORT_KEYS); }

/* Pointwise nodes may differ, since the import writes cuDNN's conversions out. Tiled scales come back as views. */
START_TEST(the_frontends_own_files_come_back_as_their_nodes) {
    cudnn_case dump;
    if (!test_cudnn_case(_i, &dump)) return;
    fw_arena *arena = test_arena();
    fw_graph *graph = test_cudnn_case_graph(&dump);
    const char *json = NULL;
    fw_status status = export_json(arena, graph, (fw_size_values){0}, &json);
    if (!status) status = check_round_trip(arena, graph, json, NULL);
    ASSERT_OK(fw_status_within(status, (fw_location){0}, "%s", dump.name));
    fw_bytes source;
    ASSERT_OK(fw_read_file(arena, test_cudnn_path(fw_format(arena, "cases/%s/graph.json", dump.name)), SIZE_MAX / 2,
                           &source));
    if (!strstr(source.data, "F8_128x4")) ASSERT_JSON(nodes_by_tag(json), compact(nodes_by_tag(source.data)));
}
END_TEST

/* These reach the tags and options that the frontend's own files lack. */
START_TEST(the_importers_files_survive_or_are_refused) {
    const char *name = test_dump_name(_i);
    fw_graph *graph = test_read_graph(test_dump_path(name, "json"));
    const char *json = NULL;
    fw_status status = export_json(test_arena(), graph, (fw_size_values){0}, &json);
    if (fw_status_code(status) == FW_UNSUPPORTED) {
        ASSERT_FAILS(status, FW_UNSUPPORTED, fw_format(test_arena(), "%s.json:", name));
        return;
    }
    if (!status) status = check_round_trip(test_arena(), graph, json, NULL);
    ASSERT_OK(fw_status_within(status, (fw_location){0}, "%s", name));
}
END_TEST

/* The tensor on a port, such as "0.inputs.A". */
static json_t *tensor_on(json_t *file, const char *port) {
    double uid = number_at(json_object_get(file, "nodes"), port);
    return json_object_get(json_object_get(file, "tensors"), fw_format(test_arena(), "%.0f", uid));
}

START_TEST(writes_every_key_that_the_frontend_reads) {
    json_t *file = exported("graph f(x: f16[3,8] strides[16,1] uid 7) {\n y: bf16 = mul(x, 0.125)\n return y\n}", NULL);
    ASSERT_JSON(
        file,
        "{\"context\":{\"compute_data_type\":\"FLOAT\",\"intermediate_data_type\":\"FLOAT\",\"io_data_type\":null,"
        "\"is_dynamic_shape_enabled\":false,\"is_override_shape_enabled\":false,\"name\":\"f\",\"sm_count\":-1},"
        "\"cudnn_backend_version\":\"9.19.0\",\"cudnn_frontend_version\":12300,\"json_version\":\"1.0\","
        "\"nodes\":[{\"axis\":null,\"compute_data_type\":\"FLOAT\",\"elu_alpha\":null,"
        "\"inputs\":{\"IN_0\":7,\"IN_1\":2},\"mode\":\"MUL\",\"name\":\"0\",\"outputs\":{\"OUT_0\":1},"
        "\"relu_lower_clip\":null,\"relu_lower_clip_slope\":null,\"relu_upper_clip\":null,\"softplus_beta\":null,"
        "\"swish_beta\":null,\"tag\":\"POINTWISE\"}],\"tensors\":{"
        "\"1\":{\"data_type\":\"BFLOAT16\",\"dim\":[1,3,8],\"is_pass_by_value\":false,\"is_virtual\":false,"
        "\"name\":\"y\",\"pass_by_value\":null,\"reordering_type\":\"NONE\",\"stride\":[24,8,1],\"uid\":1,"
        "\"uid_assigned\":true},"
        "\"2\":{\"data_type\":\"FLOAT\",\"dim\":[1,1,1],\"is_pass_by_value\":true,\"is_virtual\":false,"
        "\"name\":\"literal_2\",\"pass_by_value\":{\"index\":3,\"value\":\"3E000000\"},\"reordering_type\":\"NONE\","
        "\"stride\":[1,1,1],\"uid\":2,\"uid_assigned\":true},"
        "\"7\":{\"data_type\":\"HALF\",\"dim\":[1,3,8],\"is_pass_by_value\":false,\"is_virtual\":false,"
        "\"name\":\"x\",\"pass_by_value\":null,\"reordering_type\":\"NONE\",\"stride\":[48,16,1],\"uid\":7,"
        "\"uid_assigned\":true}}}");
}
END_TEST

/* A round trip would not notice if both directions took these the wrong way. */
START_TEST(states_attention_in_the_frontends_terms) {
    json_t *file = exported(
        "graph f(q: f16[1,2,8,64]) {\n o = attention(q, q, q, causal=top_left, keys_before=3)\n return o\n}", NULL);
    ck_assert_str_eq(text_at(file, "nodes.0.attn_scale_value"), "3E000000");
    ck_assert_double_eq(number_at(file, "nodes.0.left_bound"), 4);
    ck_assert_double_eq(number_at(file, "nodes.0.right_bound"), 0);
    ck_assert_str_eq(text_at(file, "nodes.0.diagonal_alignment"), "TOP_LEFT");
}
END_TEST

START_TEST(ragged_offsets_count_elements) {
    json_t *file =
        exported("graph f(q: f16[1,2,11,8] strides[176,8,16,1], k: f16[3,2,5,8], starts: i32[4], n: i32[3]) {\n"
                 " o: f16[1,2,11,8] strides[264,8,24,1] = "
                 "attention(q, k, k, q_offsets=starts, q_lengths=n, kv_lengths=n, longest_q=6)\n return o\n}",
                 NULL);
    json_t *q = tensor_on(file, "4.inputs.Q");
    ASSERT_JSON(json_object_get(q, "dim"), "[3,2,6,8]");
    ASSERT_JSON(json_object_get(q, "stride"), "[96,8,16,1]");
    ck_assert_double_eq(number_at(q, "ragged_offset_uid"), number_at(file, "nodes.2.outputs.OUT_0"));
    ck_assert_double_eq(number_at(tensor_on(file, "1.inputs.IN_1"), "pass_by_value.value"), 11); /* the clamp */
    ck_assert_double_eq(number_at(tensor_on(file, "2.inputs.IN_1"), "pass_by_value.value"), 16);
    ck_assert_double_eq(number_at(tensor_on(file, "3.inputs.IN_1"), "pass_by_value.value"), 24);
}
END_TEST

START_TEST(virtual_tensors_follow_their_operands_layout) {
    json_t *file = exported("graph f(x: f16[2,8,5,5] strides[200,1,40,8], w: f16[4,8,1,1]) {\n"
                            " c = convolution(x, w)\n r = relu(c)\n y = neg(r)\n return y\n}",
                            NULL);
    ASSERT_JSON(json_object_get(tensor_on(file, "0.outputs.Y"), "stride"), "[100,1,20,4]");
    ASSERT_JSON(json_object_get(tensor_on(file, "1.outputs.OUT_0"), "stride"), "[100,1,20,4]");
}
END_TEST

/* The frontend's reader merges tensors by name. */
START_TEST(names_are_unique) {
    json_t *file = exported("graph twice(x: f32[4]) {\n t = exp(x)\n y = neg(t)\n return y\n}\n"
                            "graph f(t: f32[4]) {\n a = twice(t)\n y = twice(a)\n return y\n}",
                            NULL);
    json_t *tensors = json_object_get(file, "tensors");
    json_t *names = fw_json_new(test_arena());
    for (void *entry = json_object_iter(tensors); entry; entry = json_object_iter_next(tensors, entry))
        fw_json_put_flag(names, text_at(json_object_iter_value(entry), "name"), true);
    ck_assert_uint_eq(json_object_size(names), 5);
    ck_assert_str_eq(text_at(tensor_on(file, "0.inputs.IN_0"), "name"), "t");
}
END_TEST

START_TEST(takes_the_options_that_apply) {
    const char *text = "size M in 1..64\ngraph f(x: f32[M,8]) {\n y = reduce_sum(x, axes=[1])\n return y\n}";
    fw_size_values sizes = {&(fw_size_value){"M", 5}, 1};
    json_t *file = exported(text, OPTIONS(.sizes = sizes, .flags = FW_DETERMINISTIC));
    ASSERT_JSON(json_object_get(tensor_on(file, "0.inputs.X"), "dim"), "[1,5,8]");
    ck_assert(flag_at(file, "nodes.0.is_deterministic"));
    ck_assert(!flag_at(exported(text, OPTIONS("cudnn", "sm_90", .sizes = sizes)), "nodes.0.is_deterministic"));

    char *json = NULL;
    fw_graph *graph = test_graph(text);
    ASSERT_FAILS(fw_emit(graph, NULL, "json", &json), FW_UNSUPPORTED,
                 "test.fwg:3:9: x: the format has no named sizes, such as M; fix them, as `--size M=64` does");
    ASSERT_FAILS(fw_emit(graph, OPTIONS(.sizes = {&(fw_size_value){"M", 65}, 1}), "json", &json), FW_INVALID, "65");
    ASSERT_FAILS(fw_emit(graph, OPTIONS("ptx", .sizes = sizes), "json", &json), FW_INVALID, "the backend ptx");
    ASSERT_FAILS(fw_emit(graph, OPTIONS(.sizes = sizes, .passes = "dce"), "json", &json), FW_INVALID,
                 "takes no passes");
    ASSERT_FAILS(fw_emit(graph, OPTIONS(.flags = FW_STRICT, .sizes = sizes), "json", &json), FW_INVALID, "be strict");
    ASSERT_FAILS(fw_emit(NULL, NULL, "json", &json), FW_INVALID, "NULL");
    ck_assert_ptr_null(json);
}
END_TEST

START_TEST(refuses_a_name_that_json_cannot_spell) {
    fw_graph *graph = test_graph("graph f(x: f32[4]) {\n y = exp(x)\n return y\n}");
    char *json = NULL;
    fw_set_name(graph, fw_graph_inputs(graph).items[0], "\xff");
    ASSERT_FAILS(fw_emit(graph, NULL, "json", &json), FW_UNSUPPORTED, "not UTF-8");
}
END_TEST

#define X "x: f32[4,8]"
#define IMAGE "x: f32[1,2,8,8]"
#define Q "q: f16[2,2,8,8]"
#define PACKED "q: f16[1,2,8,8] strides[128,8,16,1], at: i32[3]"
#define RANDOM "s: i64[], p: f32[]"

/* The statements are on line 3, and give y. */
static const struct {
    const char *inputs, *statements, *message;
} refusals[] = {
    {X, "y = scan(x)",
     "cudnn-frontend JSON cannot hold the graph: test.fwg:3:5: y = scan: the format has no such node"},
    {X, "t = scan(x)\ne = exp(t)\ny = transpose(e)", "test.fwg:3:5: t = scan: the format has no such node"},
    {"x: i16[4]", "y: f32 = cast(x)", "test.fwg:2:9: x: the format has no i16"},
    {"x: i8[4]", "y: i16 = cast(x)", "y = cast: the format has no i16"},
    {"x: f32[0,4]", "y = reduce_sum(x)", "x: the format has no empty tensors"},
    {"x: f32[4] align 4", "y = exp(x)", "x: it is aligned to 4 bytes"},
    {X, "y: f32[4,8] align 8 = exp(x)", "y: it is aligned to 8 bytes"},
    {X, "y: f32[4,8] over x = exp(x)", "y: the format cannot say that it is written over an input"},
    {X, "c = constant(shape=[2], values=[1.0,2.0])\ny = exp(c)", "c = constant: the format holds single numbers"},
    {X, "y = expm1(x)", "y = expm1: the format has no such pointwise mode"},
    {X, "y = argmax(x)", "y = argmax: the format has no such reduction mode"},
    {"x: f32[9]", "y = reverse(x, axes=[0])", "y = reverse: the format has no such node"},
    {"n: i32[4]", "y = mod(n, 3)", "cuDNN does not define it for integers"},
    {X, "y: i32 = cast(x)", "its own rules for converting f32 to i32"},
    {X, "y: f8e8m0 = abs(x)", "converting f32 to f8e8m0"},
    {X, "y: i8 = reduce_max(x)", "converting f32 to i8"},
    {"n: i8[4]", "y = add(n, n)", "converting i64 to i8"},
    {"n: i8[4]", "y = max(n, 1000)", "converting i32 to i8"},
    {X, "y: i8 = iota(shape=[200])", "converting i64 to i8"},
    {"x: f64[4]", "y = elu(x, alpha=0.1)", "the format holds `alpha` as f32"},
    {RANDOM, "y = random_bernoulli(s, s, p, shape=[4])", "the probability only as a constant"},
    {RANDOM, "y = random_bernoulli(s, s, 1.5, shape=[4])", "outside 0..1"},
    {RANDOM, "y: f16 = random_uniform(s, s, shape=[4])", "up to 1"},

    {"x: f32[8,8]", "y = matmul(x, x)", "y = matmul: cuDNN multiplies f32 as TF32; write precision=tf32"},
    {IMAGE, "y = convolution(x, x)", "TF32"},
    {"x: f8e4m3[256,256], s: f32[256,2]", "y = matmul(x, x, s)",
     "y = matmul: the format's products take no scales; in its expansion, matmul: cuDNN multiplies f32 as TF32"},
    {"n: i32[4,4]", "y = matmul(n, n)", "integers only of 8 bits"},
    {"a: i8[1,40000], b: i8[40000,1]", "y: i64 = matmul(a, b)", "which these sums may pass"},
    {"x: f16[4,4]", "y: bool = matmul(x, x)", "its node gives no bool"},
    {"x: f16[4,4], w: f16[2,4,4], at: i32[3]", "y = grouped_matmul(x, w, at, 2.0)", "take no scales"},
    {"x: i8[4,4], w: i8[2,4,4], at: i32[3]", "y = grouped_matmul(x, w, at)", "so they add in f32"},

    {IMAGE, "m, y = max_pool(x, window=[2,2])", "cuDNN's indices are not positions in the image"},
    {IMAGE, "y = max_pool(x, window=[2,2], dilation=[2,2])", "no dilation"},
    {IMAGE, "y = avg_pool(x, window=[1,1,2,2])", "at most 3 axes"},
    {IMAGE, "y: f64 = avg_pool(x, window=[2,2])", "it has no f64"},
    {"n: i32[4,4]", "y = max_pool(n, window=[2])", "only floats"},
    {IMAGE, "y = resample(x, size=[16,16])", "y = resample: the format has no such node"},
    {X, "y, s = block_quantize(x, block=[3])", "the format has no partial blocks; in its expansion, gather"},
    {X, "y: i8, s = block_quantize(x, block=[4])", "only to FP8 and FP4; in its expansion"},
    {X, "y: i32 = layer_norm(x)", "LAYER_NORM needs `scale`; in its expansion, mul: cuDNN has its own rules"},

    {"q: f32[2,2,8,8]", "y = attention(q, q, q)", "would round f32 otherwise"},
    {Q, "y: f64 = attention(q, q, q)", "it has no f64"},
    {Q, "y = attention(q, q, q, softmax=false)", "always has a softmax"},
    {Q, "y = attention(q, q, q)\nscore(s, b, h, i, j) {\nt = tanh(s)\nyield t\n}", "no score modifier but ALiBi"},
    {Q,
     "c = constant(shape=[2,1,1], values=[0.5,0.25])\ny = attention(q, q, q)\nscore(s, b, h, i, j) {\n"
     "d = sub(j, i)\ne = mul(c, d)\nt = add(s, e)\nyield t\n}",
     "ALiBi with its standard slopes"},
    {Q, "y = attention(q, q, q)\nmask(b, h, i, j) {\nt = ne(i, j)\nyield t\n}", "only masks are a band and lengths"},
    {Q ", m: bool[8,8]", "y = attention(q, q, q, visible=m)", "only masks are a band and lengths"},
    {Q ", s: f32[8,1]", "y = attention(q, q, q, sink=s)", "one sink for each head"},
    {Q ", " RANDOM, "y = attention(q, q, q, dropout=p, seed=s, offset=s)", "dropout only as a constant"},
    {Q ", " RANDOM, "y = attention(q, q, q, dropout=1.0, seed=s, offset=s)", "from 0 to below 1"},
    {Q ", l: f32[2,2,8,1]", "y, a, b = attention_backward(q, q, q, q, lse=l, delta=l)", "neither dlse nor delta"},
    {Q ", l: f32[2,2,8,1], t: i32[2,1]", "y, a, b = attention_backward(q, q, q, q, q, l, pages=t)", "takes no pages"},
    {Q ", l: f32[2,2,8,1], c: f32[8]", "a, b, d, y = attention_backward(q, q, q, q, q, l, bias=c)", "sums dbias only"},
    {PACKED, "t = neg(q)\ny = attention(t, t, t, q_offsets=at, kv_offsets=at)", "t is packed, so only attention"},
    {PACKED, "o = attention(q, q, q, q_offsets=at, kv_offsets=at)\ny = neg(o)", "o is packed, so only attention"},
    {PACKED, "y = attention(q, q, q, q_offsets=at, kv_offsets=at, longest_q=4)", "q is packed, so only attention"},
    {PACKED, "y: f16[1,2,8,8] strides[128,64,1,8] = attention(q, q, q, q_offsets=at, kv_offsets=at)",
     "y is packed, so its last stride must be 1"},
    {PACKED, "y = attention(q, q, q, q_offsets=at, kv_offsets=at)", "y is packed, so its strides must keep the heads"},
    {PACKED, "y = attention(q, q, q, q_offsets=at, kv_offsets=at, longest_q=3, longest_kv=3)",
     "q is packed, so it cannot have more rows"},
};

START_TEST(refuses_what_the_format_cannot_hold) {
    fw_graph *graph = test_graph(
        fw_format(test_arena(), "graph f(%s) {\n%s\nreturn y\n}", refusals[_i].inputs, refusals[_i].statements));
    char *json = NULL;
    ASSERT_FAILS(fw_emit(graph, NULL, "json", &json), FW_UNSUPPORTED, refusals[_i].message);
    ck_assert_ptr_null(json);
}
END_TEST

TEST_SUITE(export, tests) {
    tcase_add_test(tests, graphs_become_these_nodes_and_come_back_the_same);
    tcase_add_loop_test(tests, the_frontends_own_files_come_back_as_their_nodes, 0, TEST_CUDNN_CASE_COUNT);
    tcase_add_loop_test(tests, the_importers_files_survive_or_are_refused, 0, TEST_DUMP_COUNT);
    tcase_add_test(tests, writes_every_key_that_the_frontend_reads);
    tcase_add_test(tests, states_attention_in_the_frontends_terms);
    tcase_add_test(tests, ragged_offsets_count_elements);
    tcase_add_test(tests, virtual_tensors_follow_their_operands_layout);
    tcase_add_test(tests, names_are_unique);
    tcase_add_test(tests, takes_the_options_that_apply);
    tcase_add_test(tests, refuses_a_name_that_json_cannot_spell);
    tcase_add_loop_test(tests, refuses_what_the_format_cannot_hold, 0, FW_COUNT(refusals));
}
