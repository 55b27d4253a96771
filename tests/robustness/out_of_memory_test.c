/* Failing each allocation in turn: the work must give FW_OUT_OF_MEMORY or its usual result, and leak nothing.
 *
 * Under the sanitizers every object in an arena is an allocation of its own, so long work is sampled evenly.
 * FW_EVERY_ALLOCATION=1 leaves none out. */
#include "base/file.h"
#include "base/map.h"
#include "base/vec.h"
#include "tests/frontend/cudnn_import.h"
#include "tests/fuzz/readers.h"
#include "tests/support/allocations.h"
#include "tests/support/folder.h"
#include "tests/support/kernel_test.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* `digest` sums up the result, so that a failure that was swallowed shows. */
typedef fw_status work(const void *subject, uint64_t *digest);

static void fail_in_turn(work *run, const void *subject, size_t most_turns) {
    uint64_t expected = 0;
    ASSERT_OK(run(subject, &expected)); /* what is set up once for the process is no leak */
    test_watch_allocations(TEST_FAIL_NONE);
    fw_status status = run(subject, &expected);
    size_t count = test_stop_watching().failable, failures = 0;
    ASSERT_OK(status);

    size_t step = getenv("FW_EVERY_ALLOCATION") ? 1 : count / most_turns + 1;
    for (size_t failing = 1; failing <= count; failing += step) {
        uint64_t digest = 0;
        test_watch_allocations(failing);
        status = run(subject, &digest);
        bool is_right = status ? fw_status_code(status) == FW_OUT_OF_MEMORY : digest == expected;
        failures += status != FW_OK;
        if (is_right) fw_status_free(status);
        size_t unfreed = test_stop_watching().unfreed;
        if (!is_right)
            ck_abort_msg("allocation %zu of %zu: %.2000s (%s)", failing, count,
                         status ? fw_status_message(status) : "the result differs", fw_status_origin(status));
        if (unfreed) ck_abort_msg("allocation %zu of %zu: %zu blocks leak", failing, count, unfreed);
    }
    ck_assert_uint_gt(failures, 0);
}

#ifdef __SANITIZE_ADDRESS__
enum { MANY_TURNS = 150, FEW_TURNS = 16 };
#else
enum { MANY_TURNS = 1500, FEW_TURNS = 100 };
#endif

/* Frees the text. */
static fw_status digest_text(fw_status status, char **text, uint64_t *digest) {
    if (!status) *digest = fw_hash(*text, strlen(*text));
    fw_free(*text);
    return status;
}

/* Frees the graph. */
static fw_status digest_graph(fw_status status, fw_graph *graph, uint64_t *digest) {
    char *text = NULL;
    if (!status) status = digest_text(fw_graph_print(graph, &text), &text, digest);
    fw_graph_free(graph);
    return status;
}

/* Reading */

static fw_status read_graph(const void *path, uint64_t *digest) {
    fw_graph *graph = NULL;
    fw_status status = fw_graph_read(path, &graph);
    return digest_graph(status, graph, digest);
}

static const char *const graph_files[] = {
    "docs/examples/linear_gelu.fwg",
    "tests/fuzz/inputs/text/accepted/size_expressions.fwg",
    "tests/frontend/cudnn_dumps/attention_dropout_mask.fwg",
    "tests/frontend/cudnn_dumps/rope.json",
    "tests/frontend/cudnn_dumps/attention_ragged.json",
    "tests/frontend/cudnn_dumps/convolution_plan.ubjson",
};

START_TEST(reading_and_printing_a_graph) { fail_in_turn(read_graph, graph_files[_i], MANY_TURNS); }
END_TEST

START_TEST(importing_each_kind_of_node) {
    fail_in_turn(read_graph, test_dump_path(test_dump_name(_i), "json"), FEW_TURNS);
}
END_TEST

typedef struct {
    fuzz_reader *reader;
    const char *path;
} reading;

static fw_status read_and_use(fw_arena *scratch, const reading *subject) {
    fw_bytes input;
    FW_TRY(fw_read_file(scratch, subject->path, SIZE_MAX, &input));
    return subject->reader(scratch, input);
}

/* The fuzzer's readers check their results themselves. */
static fw_status run_reader(const void *subject, uint64_t *digest) {
    *digest = 0;
    FW_RETURN_GUARDED(scratch, read_and_use(scratch, subject));
}

START_TEST(reading_and_writing_safetensors) {
    fail_in_turn(run_reader, &(reading){fuzz_safetensors, "tests/fuzz/inputs/safetensors/accepted/types.safetensors"},
                 MANY_TURNS);
}
END_TEST

START_TEST(reading_and_querying_a_plan) {
    fail_in_turn(run_reader, &(reading){fuzz_plan, "tests/fuzz/inputs/plan/accepted/sizes.fwp"}, MANY_TURNS);
}
END_TEST

static fw_status refuse_text(const void *text, uint64_t *digest) {
    fw_graph *graph = NULL;
    fw_status status = fw_graph_parse(text, strlen(text), "bad", &graph);
    if (fw_status_code(status) != FW_INVALID) return status;
    *digest = fw_hash(fw_status_message(status), strlen(fw_status_message(status)));
    fw_status_free(status);
    return FW_OK;
}

static const char *const bad_texts[] = {
    "graph f(x: f32[2,3]) { y = matmul(x, x) return y }",
    "graph f(x: f32[2]) { y = negg(x) return y }",
    "{\"context\":{\"name\":[\"\\u00e9\"]}}",
    "{\"context\":{},}",
};

START_TEST(composing_an_error) { fail_in_turn(refuse_text, bad_texts[_i], MANY_TURNS); }
END_TEST

/* Building */

static fw_status build_graph(const void *callee, uint64_t *digest) {
    fw_graph *graph = NULL, *copy = NULL;
    FW_TRY(fw_graph_new("built", &graph));
    fw_set_location(graph, "model.py", 3, 1);
    fw_dim rows = fw_dim_mul(graph, 2, fw_named_size(graph, "M", 1, 64, 1));
    fw_tensor x = fw_input(graph, "x", FW_F16, FW_DIMS(rows, 8));
    fw_tensor gain = fw_scalar_input(graph, "gain", FW_F16);
    fw_set_strides(graph, x, FW_DIMS(16, 1));
    fw_node node = fw_begin_node(graph, FW_OP_FUSION, FW_TENSORS(x), FW_NO_ATTRS);
    fw_graph *body = fw_add_region(graph, node, "body");
    fw_tensor parameter = fw_capture(body, x);
    fw_output(body, fw_mul(body, parameter, fw_capture(body, gain)), NULL);
    fw_tensor fused = fw_finish_node(graph, node, 1).items[0];
    fw_tensor called = fw_call(graph, callee, FW_TENSORS(fused)).items[0];
    fw_output(graph, fw_as(graph, fw_add(graph, called, fw_real(graph, 1)), FW_F32), "y");
    fw_status status = fw_graph_check(graph);
    if (!status) status = fw_graph_copy(graph, &copy);
    fw_graph_free(graph);
    return digest_graph(status, copy, digest);
}

START_TEST(building_a_graph) {
    fail_in_turn(build_graph, test_graph("size R in 1..128 graph g(a: f16[R,8]) { b = exp(a) return b }"), MANY_TURNS);
}
END_TEST

static fw_status differentiate(const void *forward, uint64_t *digest) {
    fw_graph *graph = NULL;
    FW_TRY(fw_graph_copy(forward, &graph));
    fw_tensors results = fw_graph_outputs(graph);
    fw_output(graph, fw_gradients(graph, results, results, fw_graph_inputs(graph)).items[0], "dq");
    return digest_graph(fw_graph_status(graph), graph, digest);
}

START_TEST(differentiating_a_graph) {
    fail_in_turn(differentiate,
                 test_graph("graph g(a: f16[1,1,4,8]) { b = rms_norm(a) return b }"
                            "graph f(q: f16[1,1,4,8], c: f32[]) { k = g(q)"
                            "  o = attention(q, k, k) score(s, b, h, i, j) { t = mul(s, c) yield t } return o }"),
                 MANY_TURNS);
}
END_TEST

/* Plug-ins. The library must return to their code, and never jump over it. */

static int open_callbacks;

static fw_status copying_cost_model(const fw_unit_facts *unit, double *microseconds) {
    open_callbacks++;
    char *text = NULL;
    fw_status status = fw_graph_print(unit->body, &text);
    fw_free(text);
    *microseconds = 1;
    open_callbacks--;
    return status;
}

static fw_status verify_each_pass(void *original, const fw_pass_report *report) {
    open_callbacks++;
    fw_status status = fw_verify_rewrite(original, report->graph, NULL, NULL);
    open_callbacks--;
    return status;
}

static fw_status compare_with_callbacks(const void *graph, uint64_t *digest) {
    const fw_compile_options options = {sizeof options,
                                        "cudnn",
                                        "sm_90",
                                        .cost_model = "copying",
                                        .after_pass = verify_each_pass,
                                        .after_pass_context = (void *)graph};
    char *text = NULL;
    fw_status status =
        fw_compare_policies(graph, &options, (const char *[]){"none", "default"}, 2, NULL, NULL, FW_AS_TEXT, &text);
    ck_assert_int_eq(open_callbacks, 0);
    return digest_text(status, &text, digest);
}

START_TEST(comparing_policies_with_a_plug_in) {
    ASSERT_OK(fw_register_cost_model(&(fw_cost_model){"copying", "", copying_cost_model}));
    fail_in_turn(compare_with_callbacks, test_graph("graph f(x: f32[8]) { a = exp(x) y = neg(a) return y }"),
                 MANY_TURNS);
}
END_TEST

/* Compiling */

typedef struct {
    const fw_graph *graph;
    fw_compile_options options;
    const char *form; /* of fw_emit, or else "plan", "explain" or "report" */
} compilation;

static fw_status compile(const void *subject, uint64_t *digest) {
    const compilation *c = subject;
    char *text = NULL;
    if (!strcmp(c->form, "explain"))
        return digest_text(fw_explain(c->graph, &c->options, FW_AS_TEXT, &text), &text, digest);
    if (!strcmp(c->form, "report"))
        return digest_text(fw_explain(c->graph, &c->options, FW_AS_JSON, &text), &text, digest);
    if (strcmp(c->form, "plan") != 0) return digest_text(fw_emit(c->graph, &c->options, c->form, &text), &text, digest);
    fw_plan *plan = NULL;
    FW_TRY(fw_compile(c->graph, &c->options, &plan));
    size_t size = 0;
    const void *bytes = fw_plan_bytes(plan, &size);
    *digest = fw_hash(bytes, size);
    fw_plan_free(plan);
    return FW_OK;
}

static const char pointwise[] = "size M in 1..64 graph f(x: f32[M,8]) { t = mul(x, 2.0) y = relu(t) return y }";
static const char product[] =
    "graph f(a: f16[64,64], b: f16[64,64]) { p: f32 = matmul(a, b) y: f16 = relu(p) return y }";

static const char norm[] = "graph f(x: f16[8,64], g: f16[64]) { y = rms_norm(x, g) return y }";
static const char attention[] =
    "graph f(q: f16[1,2,64,64], k: f16[1,2,64,64]) { o = attention(q, k, k, causal=top_left) return o }";
static const char convolution[] = "graph f(x: f16[1,8,8,8], w: f16[8,8,3,3]) { y = convolution(x, w) return y }";

static const struct {
    const char *graph, *backend, *form;
} compilations[] = {
    {pointwise, "ptx", "plan"},     {pointwise, "auto", "explain"}, {pointwise, "auto", "report"},
    {product, "cudnn", "plan"},     {product, "cudnn", "cudnn"},    {product, "reference", "plan"},
    {product, "ptx", "ir"},         {product, "cudnn", "json"},     {norm, "ptx", "ir"},
    {norm, "cudnn", "plan"},        {norm, "cudnn", "json"},        {attention, "ptx", "ir"},
    {attention, "cudnn", "plan"},   {attention, "cudnn", "json"},   {convolution, "ptx", "ir"},
    {convolution, "cudnn", "plan"}, {convolution, "cudnn", "json"},
};

static fw_compile_options options_for(const char *backend) {
    return (fw_compile_options){sizeof(fw_compile_options), backend, "sm_90", FW_NO_ASSEMBLY};
}

START_TEST(compiling_and_explaining) {
    compilation subject = {test_graph(compilations[_i].graph), options_for(compilations[_i].backend),
                           compilations[_i].form};
    fail_in_turn(compile, &subject, FEW_TURNS);
}
END_TEST

START_TEST(compiling_through_the_disk_cache) {
    setenv("FUSEWRIGHT_CACHE", test_path("cache"), true);
    fail_in_turn(compile, &(compilation){test_graph(pointwise), options_for("ptx"), "plan"}, FEW_TURNS);
    setenv("FUSEWRIGHT_CACHE", "off", true);
}
END_TEST

START_TEST(reading_a_tuning_file) {
    compilation subject = {test_graph(product), options_for("reference"), "plan"};
    subject.options.tuning =
        test_write("tuning.json", "{\"fusewright_tuning\":1,\"units\":{\"u\":{\"setting\":\"tile_m=64\"}},"
                                  "\"graphs\":{\"g\":{\"microseconds\":{\"ptx\":1.5}}}}");
    fail_in_turn(compile, &subject, MANY_TURNS);
}
END_TEST

/* Running */

typedef struct {
    const fw_graph *graph;
    const fw_plan *plan;
    const char *device;
} execution;

static fw_status load_and_execute(const void *subject, uint64_t *digest) {
    static const float x[16] = {1, -2, 3, -4, 5, -6, 7, -8, 9};
    const execution *e = subject;
    fw_device *device = NULL;
    FW_TRY(fw_device_open(e->device, &device));
    fw_run_options options = {sizeof options, &(fw_host_tensor){"x", FW_F32, 2, {2, 8}, x, sizeof x}, 1};
    fw_host_tensor *outputs = NULL;
    size_t count = 0;
    fw_status status = fw_run(e->plan, device, &options, &outputs, &count);
    if (!status) *digest = fw_hash(outputs->data, outputs->bytes);
    fw_free(outputs);
    fw_device_close(device);
    return status;
}

static fw_status verify(const void *subject, uint64_t *digest) {
    const execution *e = subject;
    fw_device *device = NULL;
    FW_TRY(fw_device_open(e->device, &device));
    fw_report *report = NULL;
    fw_status status = fw_verify(e->graph, e->plan, device, NULL, &report);
    *digest = fw_report_output_count(report);
    fw_report_free(report);
    fw_device_close(device);
    return status;
}

START_TEST(running_and_verifying) {
    const fw_graph *graph = test_graph(pointwise);
    execution subject = {graph, test_plan(graph, options_for(_i % 2 ? "ptx" : "reference")),
                         _i % 2 ? "emulator" : "cpu"};
    fail_in_turn(_i / 2 ? verify : load_and_execute, &subject, MANY_TURNS);
}
END_TEST

START_TEST(the_watch_sees_allocations_and_leaks) {
    fw_graph *graph = NULL;
    test_watch_allocations(TEST_FAIL_NONE);
    json_decref(json_array());
    fw_status status = fw_graph_new("kept", &graph);
    test_allocations seen = test_stop_watching();
    ASSERT_OK(status);
    ck_assert(seen.unfreed > 0 && seen.failable >= seen.unfreed + 2 && seen.count == seen.failable);
    fw_graph_free(graph);

    test_watch_allocations(1);
    status = fw_graph_new("lost", &graph);
    ck_assert_uint_eq(test_stop_watching().unfreed, 0);
    ASSERT_FAILS(status, FW_OUT_OF_MEMORY, "out of host memory");
}
END_TEST

TEST_SUITE(out_of_memory, tests) {
    tcase_add_test(tests, the_watch_sees_allocations_and_leaks);
    tcase_add_loop_test(tests, reading_and_printing_a_graph, 0, FW_COUNT(graph_files));
    tcase_add_loop_test(tests, importing_each_kind_of_node, 0, TEST_DUMP_COUNT);
    tcase_add_test(tests, reading_and_writing_safetensors);
    tcase_add_test(tests, reading_and_querying_a_plan);
    tcase_add_loop_test(tests, composing_an_error, 0, FW_COUNT(bad_texts));
    tcase_add_test(tests, building_a_graph);
    tcase_add_test(tests, differentiating_a_graph);
    tcase_add_test(tests, comparing_policies_with_a_plug_in);
    tcase_add_loop_test(tests, compiling_and_explaining, 0, FW_COUNT(compilations));
    tcase_add_test(tests, compiling_through_the_disk_cache);
    tcase_add_test(tests, reading_a_tuning_file);
    tcase_add_loop_test(tests, running_and_verifying, 0, 4);
}
