/* Listing, pinning and refusing engines with the real cuDNN, for an H100 that is only described. */
#include "base/file.h"
#include "runtime/cudnn/offers.h"
#include "runtime/cudnn/properties.h"
#include "runtime/cudnn/replay.h"
#include "tests/cudnn/cases.h"
#include "tests/cudnn/described.h"
#include "tests/support/folder.h"
#include "tests/support/json.h"

#include <string.h>

static const char *const product = "size M in 1..8192\n graph f(a: f16[M,768], b: f16[768,3072]) {\n p: f32 = "
                                   "matmul(a, b)\n y: f16 = tanh(p)\n return y }";

static fw_status explain(const char *knobs, const char *properties, json_t **report) {
    fw_compile_options options = {sizeof options, "cudnn", .knobs = knobs, .device_properties = properties};
    char *text = NULL;
    FW_TRY(fw_explain(test_graph(product), &options, FW_AS_JSON, &text));
    *report = test_json(text);
    fw_free(text);
    return FW_OK;
}

static fw_status try_knobs(const char *knobs) { return explain(knobs, CUDNN_H100, &(json_t *){NULL}); }

START_TEST(every_listed_configuration_can_be_pinned) {
    if (!cudnn_open_without_driver()) return;
    json_t *listed = NULL, *pinned = NULL;
    ASSERT_OK(explain("heuristics=all", CUDNN_H100, &listed));
    ck_assert_str_eq(text_at(listed, "target"), "sm_90");
    size_t count = count_at(listed, "kernels.0.cudnn.configurations");
    ck_assert_uint_gt(count, 1);
    ck_assert_uint_gt(count_at(listed, "kernels.0.cudnn.engines"), 1);
    for (size_t i = 0; i < count; i++) {
        const char *setting = text_at(listed, fw_format(test_arena(), "kernels.0.cudnn.configurations.%zu.setting", i));
        ASSERT_OK(explain(setting, CUDNN_H100, &pinned));
        ck_assert_str_eq(text_at(pinned, "kernels.0.cudnn.configurations.0.source"), "stored");
        ck_assert_str_eq(text_at(pinned, "kernels.0.cudnn.configurations.0.setting"), setting);
    }
}
END_TEST

START_TEST(each_heuristic_answers) {
    static const char *const heuristics[] = {"a", "b", "fallback"};
    if (!cudnn_open_without_driver()) return;
    for (size_t i = 0; i < FW_COUNT(heuristics); i++) {
        json_t *report = NULL;
        ASSERT_OK(explain(fw_format(test_arena(), "heuristics=%s", heuristics[i]), CUDNN_H100, &report));
        ck_assert_str_eq(text_at(report, "kernels.0.cudnn.configurations.0.source"), heuristics[i]);
    }
}
END_TEST

START_TEST(what_cannot_be_met_is_an_error_when_compiling) {
    if (!cudnn_open_without_driver()) return;
    ASSERT_FAILS(try_knobs("engine=999"), FW_INVALID,
                 "p = matmul, at M=4096: engine=999 is pinned, but cuDNN does not take");
    ASSERT_FAILS(try_knobs("runtime_compilation=avoid"), FW_UNSUPPORTED, "has the note runtime_compilation");
    ASSERT_FAILS(try_knobs("max_shared_kib=1"), FW_UNSUPPORTED, "bytes of shared memory");
    ASSERT_FAILS(explain(NULL, test_write("part.json", "{\"deviceVer\": 900}"), &(json_t *){NULL}), FW_INVALID,
                 "part.json: cuDNN does not take the device properties");
}
END_TEST

START_TEST(a_faulty_engine_is_ruled_out_and_the_others_stay) {
    if (!cudnn_open_without_driver()) return;
    const fw_graph *graph = test_graph(cudnn_case_named(_i ? "biased_first_layer" : "first_layer"));
    fw_compile_options options = {sizeof options, "cudnn", .device_properties = CUDNN_H100};
    test_plan(graph, options);
    options.knobs = _i ? "engine=32" : "engine=47";
    ASSERT_FAILS(fw_compile(graph, &options, &(fw_plan *){NULL}), FW_INVALID,
                 "is pinned, but is ruled out: it has given 0 in the place of -inf");
}
END_TEST

typedef struct {
    fw_cudnn_builder builder;
    fw_cudnn_script script;
    int64_t *sizes;
} described_call;

/* The product's call, at M=4096. False if the test is skipped. */
static bool start_call(described_call *out) {
    const fw_cudnn_library *library = cudnn_open_without_driver();
    if (!library) return false;
    fw_bytes json;
    ASSERT_OK(fw_read_file(test_arena(), CUDNN_H100, 1 << 16, &json));
    ASSERT_OK(fw_cudnn_builder_for(test_arena(), library->api, json, &out->builder));
    const fw_plan_data *plan = fw_plan_contents(cudnn_plan(product));
    const fw_library_call *call = &plan->variants.items[0].steps.items[0].call;
    ASSERT_OK(fw_cudnn_read_script(call, &out->script));
    out->sizes = FW_NEW(test_arena(), int64_t, call->sizes.count);
    for (size_t i = 0; i < call->sizes.count; i++)
        out->sizes[i] = fw_size_evaluate(plan->sizes, call->sizes.items[i], (int64_t[]){4096});
    return true;
}

static fw_status find_offers(const described_call *call, fw_cudnn_offers *offers) {
    cudnnBackendDescriptor_t graph = NULL;
    FW_TRY(fw_cudnn_replay(&call->builder, &call->script, call->sizes, FW_CUDNN_FIXED_SHAPES, &graph));
    return fw_cudnn_find_offers(&call->builder, graph, &call->script.choice, offers);
}

START_TEST(no_engine_is_one_line_with_the_reason) {
    described_call call;
    if (!start_call(&call)) return;
    fw_cudnn_row *rows = FW_COPY(test_arena(), fw_cudnn_row, call.script.rows.items, call.script.rows.count);
    call.script.rows.items = rows;
    for (size_t i = 1; i < call.script.rows.count; i++)
        if (rows[i - 1].type == CUDNN_TYPE_DATA_TYPE && rows[i].value == CUDNN_DATA_HALF)
            rows[i].value = CUDNN_DATA_INT64;
    fw_status status = find_offers(&call, &(fw_cudnn_offers){0});
    ck_assert_ptr_nonnull(status);
    ck_assert_ptr_null(strchr(fw_status_message(status), '\n'));
    ASSERT_FAILS(status, FW_UNSUPPORTED, "cuDNN has no engine for this (");
}
END_TEST

START_TEST(the_engine_of_a_product_takes_dynamic_shapes) {
    described_call call;
    if (!start_call(&call)) return;
    fw_cudnn_offers offers = {0};
    cudnnBackendDescriptor_t graph = NULL, configuration = NULL;
    ck_assert(call.script.choice.caches_kernels);
    ASSERT_OK(find_offers(&call, &offers));
    ASSERT_OK(fw_cudnn_replay(&call.builder, &call.script, call.sizes, FW_CUDNN_DYNAMIC_SHAPES, &graph));
    ck_assert_uint_gt(offers.count, 0);
    FW_EACH (offer, offers)
        ASSERT_OK(fw_cudnn_configure(&call.builder, graph, &offer->traits.configuration, &configuration));
}
END_TEST

TEST_SUITE(cudnn_described, tests) {
    tcase_add_test(tests, every_listed_configuration_can_be_pinned);
    tcase_add_test(tests, each_heuristic_answers);
    tcase_add_test(tests, what_cannot_be_met_is_an_error_when_compiling);
    tcase_add_loop_test(tests, a_faulty_engine_is_ruled_out_and_the_others_stay, 0, 2);
    tcase_add_test(tests, no_engine_is_one_line_with_the_reason);
    tcase_add_test(tests, the_engine_of_a_product_takes_dynamic_shapes);
}
