/* NULL for each pointer of the public functions: an error, or an empty answer where there is no status to give. */
#include "passes/runner.h"
#include "tests/support/folder.h"
#include "tests/support/kernel_test.h"

#define REFUSES(call) ASSERT_FAILS((call), FW_INVALID, "")

static const fw_compile_options reference = {sizeof reference, "reference"};
static const fw_size_values no_sizes;
static const fw_size_values lost_sizes = {NULL, 1};

static fw_graph *sample(void) { return test_graph("size M in 1..4 graph f(x: f32[M]) { y = neg(x) return y }"); }

START_TEST(whole_graphs) {
    fw_graph *graph = sample(), *out = NULL;
    char *text = NULL;
    REFUSES(fw_graph_new("f", NULL));
    REFUSES(fw_graph_copy(NULL, &out));
    REFUSES(fw_graph_copy(graph, NULL));
    REFUSES(fw_graph_status(NULL));
    REFUSES(fw_graph_check(NULL));
    REFUSES(fw_graph_read(NULL, &out));
    REFUSES(fw_graph_read("docs/examples/linear_gelu.fwg", NULL));
    REFUSES(fw_graph_parse(NULL, 1, NULL, &out));
    REFUSES(fw_graph_parse_choice("", 0, NULL, NULL, NULL));
    REFUSES(fw_graph_print(NULL, &text));
    REFUSES(fw_graph_print(graph, NULL));
    REFUSES(fw_op_reference(NULL));
    ck_assert(!out && !text && !fw_op_from_name(NULL) && !fw_dtype_from_name(NULL));
    ASSERT_FAILS(fw_status_new(FW_IO_ERROR, NULL), FW_IO_ERROR, "no cause");
}
END_TEST

START_TEST(no_graph) {
    const fw_graph *graph = sample();
    fw_tensor x = fw_graph_inputs(graph).items[0];
    fw_node node = fw_first_node(graph);
    fw_set_name(NULL, x, "x");
    fw_set_uid(NULL, x, 1);
    fw_set_strides(NULL, x, FW_DIMS(1));
    fw_set_alignment(NULL, x, 4);
    fw_set_in_place(NULL, x, x);
    fw_set_location(NULL, "file", 1, 1);
    fw_insert_before(NULL, node);
    fw_replace(NULL, x, x);
    fw_set_input(NULL, node, 0, x);
    fw_erase(NULL, node);
    fw_remark(NULL, NULL, node, "remark");
    fw_graph_free(NULL);
    const uint32_t ids[] = {fw_input(NULL, "x", FW_F32, FW_DIMS(1)).id,
                            fw_scalar_input(NULL, "x", FW_F32).id,
                            fw_output(NULL, x, "y").id,
                            fw_real(NULL, 1).id,
                            fw_integer(NULL, 1).id,
                            fw_boolean(NULL, true).id,
                            fw_add(NULL, x, x).id,
                            fw_call(NULL, graph, FW_TENSORS(x)).items[0].id,
                            fw_begin_node(NULL, FW_OP_FUSION, FW_TENSORS(x), FW_NO_ATTRS).id,
                            fw_capture(NULL, x).id,
                            fw_finish_node(NULL, node, 1).items[0].id,
                            fw_copy_node(NULL, graph, node, FW_TENSORS(x)).items[0].id,
                            fw_inline_region(NULL, node, "body", FW_NO_TENSORS).items[0].id,
                            fw_fuse(NULL, (fw_nodes){&node, 1}).id,
                            fw_first_node(NULL).id,
                            fw_last_node(NULL).id,
                            fw_next_node(NULL, node).id,
                            fw_previous_node(NULL, node).id,
                            fw_node_input(NULL, node, 0).id,
                            fw_node_result(NULL, node, 0).id,
                            fw_tensor_producer(NULL, x).id,
                            fw_tensor_overwrites(NULL, x).id};
    for (size_t i = 0; i < sizeof ids / sizeof *ids; i++) ck_assert_msg(!ids[i], "handle %zu", i);
    ck_assert(!fw_named_size(NULL, "M", 1, 2, 1) && !fw_dim_add(NULL, 1, 2) && !fw_add_region(NULL, node, "body"));
    ck_assert(!fw_sort_nodes(NULL) && !fw_pass_is_strict(NULL) && !fw_axes_mask(NULL, node));
    ck_assert(!fw_tensor_users(NULL, x).count && !fw_tensor_is_literal(NULL, x, NULL) &&
              fw_element_count(NULL, x) == 1);
    ck_assert(fw_dim_least(NULL, 1) == INT64_MIN && fw_dim_most(NULL, 1) == INT64_MAX);
    ck_assert(!fw_node_attr(graph, node, NULL).kind && !fw_node_ints(graph, node, NULL).count &&
              !fw_node_chose(graph, node, NULL, NULL));
}
END_TEST

enum { BUILDING_CASES = 17 };

START_TEST(building) {
    fw_graph *g = sample();
    fw_tensor x = fw_graph_inputs(g).items[0];
    fw_node node = fw_first_node(g);
    const fw_tensors lost = {NULL, 1};
    switch (_i) {
    case 0: fw_named_size(g, NULL, 1, 2, 1); break;
    case 1: fw_input(g, NULL, FW_F32, FW_DIMS(1)); break;
    case 2: fw_input(g, "z", FW_F32, (fw_dims){NULL, 1}); break;
    case 3: fw_scalar_input(g, NULL, FW_F32); break;
    case 4: fw_set_strides(g, x, (fw_dims){NULL, 1}); break;
    case 5: fw_apply(g, FW_OP_NEG, lost, FW_NO_ATTRS); break;
    case 6: fw_apply(g, FW_OP_NEG, FW_TENSORS(x), (fw_attrs){NULL, 1}); break;
    case 7: fw_apply(g, FW_OP_NEG, FW_TENSORS(x), FW_ATTRS(fw_int_attr(NULL, 1))); break;
    case 8: fw_apply(g, FW_OP_TRANSPOSE, FW_TENSORS(x), FW_ATTRS(fw_ints_attr("order", (fw_dims){NULL, 1}))); break;
    case 9: fw_apply(g, FW_OP_CONSTANT, FW_NO_TENSORS, FW_ATTRS(fw_data_attr("values", FW_F32, NULL, 1))); break;
    case 10: fw_apply(g, FW_OP_CONSTANT, FW_NO_TENSORS, FW_ATTRS(fw_text_attr("file", NULL))); break;
    case 11: fw_call(g, NULL, FW_TENSORS(x)); break;
    case 12: fw_call(g, sample(), lost); break;
    case 13: fw_add_region(g, fw_begin_node(g, FW_OP_FUSION, FW_TENSORS(x), FW_NO_ATTRS), NULL); break;
    case 14: fw_copy_node(g, NULL, node, FW_TENSORS(x)); break;
    case 15: fw_inline_region(g, node, NULL, FW_NO_TENSORS); break;
    default: fw_fuse(g, (fw_nodes){NULL, 1}); break;
    }
    REFUSES(fw_graph_status(g));
}
END_TEST

START_TEST(a_regions_parameters) {
    fw_graph *graph = test_graph(
        "graph f(q: f16[1,1,4,8]) { o = attention(q, q, q) score(s, b, h, r, c) { t = neg(s) yield t } return o }");
    fw_inline_region(graph, fw_first_node(graph), "score", (fw_tensors){NULL, 5});
    ASSERT_FAILS(fw_graph_status(graph), FW_INVALID, "no tensor is given for parameter 0");
}
END_TEST

START_TEST(passes) {
    fw_graph *graph = sample();
    for (size_t i = 0; fw_pass_at(i); i++)
        ASSERT_FAILS(fw_pass_at(i)->run(NULL, graph), FW_INVALID, fw_pass_at(i)->name);
    REFUSES(fw_rewrite(NULL, graph, NULL, 0));
    REFUSES(fw_estimate_fusion(NULL, graph, (fw_nodes){0}, FW_NO_TENSORS, &(double){0}));
    REFUSES(fw_run_passes(NULL, &reference));

    fw_pass_context context = {test_arena(), test_arena()};
    for (size_t i = 0; fw_pass_at(i); i++) REFUSES(fw_pass_at(i)->run(&context, NULL));
    REFUSES(fw_rewrite(&context, NULL, NULL, 0));
    REFUSES(fw_rewrite(&context, graph, NULL, 1));
    REFUSES(fw_rewrite(&context, graph, &(fw_rule){"no-function"}, 1));
    REFUSES(fw_estimate_fusion(&context, NULL, (fw_nodes){0}, FW_NO_TENSORS, &(double){0}));
    REFUSES(fw_estimate_fusion(&context, graph, (fw_nodes){0}, FW_NO_TENSORS, NULL));
}
END_TEST

START_TEST(compiling_and_reporting) {
    const fw_graph *graph = sample();
    fw_device *cpu = test_device("cpu");
    const fw_plan *plan = test_plan(graph, reference);
    fw_plan *out = NULL;
    char *text = NULL;
    REFUSES(fw_compile(NULL, &reference, &out));
    REFUSES(fw_compile(graph, &reference, NULL));
    REFUSES(fw_compile(graph, &(fw_compile_options){sizeof reference, "reference", .sizes = lost_sizes}, &out));
    REFUSES(fw_emit(NULL, &reference, "ir", &text));
    REFUSES(fw_emit(NULL, NULL, "json", &text));
    REFUSES(fw_emit(graph, &reference, NULL, &text));
    REFUSES(fw_emit(graph, &reference, "ir", NULL));
    REFUSES(fw_explain(NULL, &reference, FW_AS_TEXT, &text));
    REFUSES(fw_explain(graph, &reference, FW_AS_TEXT, NULL));
    REFUSES(fw_plan_describe(NULL, FW_AS_TEXT, &text));
    REFUSES(fw_plan_describe(plan, FW_AS_TEXT, NULL));
    REFUSES(fw_plan_write_c(NULL, test_path("model")));
    REFUSES(fw_plan_write_c(plan, NULL));
    REFUSES(fw_cache_describe(FW_AS_TEXT, NULL));
    REFUSES(fw_cache_export_tuning(NULL));
    REFUSES(fw_doctor(FW_AS_TEXT, NULL));
    REFUSES(fw_describe_device(NULL, &text));
    REFUSES(fw_describe_device(cpu, NULL));
    REFUSES(fw_benchmark(graph, NULL, 1, cpu, NULL, FW_AS_TEXT, &text));
    REFUSES(fw_benchmark(graph, &(const fw_plan *){NULL}, 1, cpu, NULL, FW_AS_TEXT, &text));
    REFUSES(fw_benchmark(graph, &plan, 1, NULL, NULL, FW_AS_TEXT, &text));
    REFUSES(fw_benchmark(graph, &plan, 1, cpu, NULL, FW_AS_TEXT, NULL));
    fw_compile_options tuned = {sizeof tuned, .tuning = test_path("tuning.json")};
    fw_device *emulator = test_device("emulator");
    REFUSES(fw_tune(NULL, &tuned, emulator, NULL, FW_AS_TEXT, &text));
    REFUSES(fw_tune(graph, &tuned, NULL, NULL, FW_AS_TEXT, &text));
    REFUSES(fw_tune(graph, &tuned, emulator, NULL, FW_AS_TEXT, NULL));
    ck_assert(!out && !text);
}
END_TEST

START_TEST(plans) {
    const fw_plan *plan = test_plan(sample(), reference);
    fw_plan *out = NULL;
    fw_size_value size;
    REFUSES(fw_plan_from_bytes(NULL, 1, &out));
    REFUSES(fw_plan_from_bytes("", 0, NULL));
    REFUSES(fw_plan_read(NULL, &out));
    REFUSES(fw_plan_read("plan", NULL));
    REFUSES(fw_plan_write(NULL, test_path("plan")));
    REFUSES(fw_plan_write(plan, NULL));
    REFUSES(fw_plan_size(NULL, 0, &(fw_size_info){sizeof(fw_size_info)}));
    REFUSES(fw_plan_size(plan, 0, NULL));
    REFUSES(fw_plan_tensor(NULL, 0, no_sizes, &(fw_tensor_info){sizeof(fw_tensor_info)}));
    REFUSES(fw_plan_tensor(plan, 0, lost_sizes, &(fw_tensor_info){sizeof(fw_tensor_info)}));
    REFUSES(fw_plan_tensor(plan, 0, no_sizes, NULL));
    REFUSES(fw_plan_infer_sizes(NULL, NULL, 0, no_sizes, &size));
    REFUSES(fw_plan_infer_sizes(plan, NULL, 1, no_sizes, &size));
    REFUSES(fw_plan_infer_sizes(plan, &(fw_tensor_shape){NULL, 1, &(int64_t){1}}, 1, no_sizes, &size));
    REFUSES(fw_plan_infer_sizes(plan, &(fw_tensor_shape){"x", 1, NULL}, 1, no_sizes, &size));
    REFUSES(fw_plan_infer_sizes(plan, NULL, 0, test_sizes("M=1"), NULL));
    ck_assert(!out && !fw_is_plan(NULL, 8) && fw_plan_bytes(plan, NULL));
}
END_TEST

START_TEST(devices_and_programs) {
    fw_device *device = test_device(_i ? "emulator" : "cpu");
    const fw_plan *plan =
        test_plan(sample(), _i ? (fw_compile_options){.backend = "ptx", "sm_90", FW_NO_ASSEMBLY} : reference);
    void *memory = NULL;
    float host = 0;
    REFUSES(fw_device_open("cpu", NULL));
    REFUSES(fw_device_allocate(NULL, 4, &memory));
    REFUSES(fw_device_allocate(device, 4, NULL));
    REFUSES(fw_device_synchronize(NULL, NULL));
    ASSERT_OK(fw_device_allocate(device, 4, &memory));
    REFUSES(fw_device_write(NULL, memory, &host, 4));
    REFUSES(fw_device_write(device, NULL, &host, 4));
    REFUSES(fw_device_write(device, memory, NULL, 4));
    REFUSES(fw_device_read(NULL, &host, memory, 4));
    REFUSES(fw_device_read(device, NULL, memory, 4));
    REFUSES(fw_device_read(device, &host, NULL, 4));

    fw_program *program = NULL;
    fw_size_values sizes = test_sizes("M=1");
    REFUSES(fw_program_load(NULL, device, &program));
    REFUSES(fw_program_load(plan, NULL, &program));
    REFUSES(fw_program_load(plan, device, NULL));
    ASSERT_OK(fw_program_load(plan, device, &program));
    REFUSES(fw_workspace_size(NULL, sizes, &(size_t){0}));
    REFUSES(fw_workspace_size(program, lost_sizes, &(size_t){0}));
    REFUSES(fw_workspace_size(program, sizes, NULL));
    REFUSES(fw_execute(NULL, &(fw_execution){sizeof(fw_execution)}));
    REFUSES(fw_execute(program, NULL));
    REFUSES(fw_execute(program, &(fw_execution){sizeof(fw_execution), NULL, 2, sizes}));
    REFUSES(
        fw_execute(program, &(fw_execution){sizeof(fw_execution), (fw_binding[]){{1}, {2, NULL, memory}}, 2, sizes}));
    REFUSES(fw_workspace_size_dlpack(NULL, &(fw_execution){sizeof(fw_execution)}, &(size_t){0}));
    REFUSES(fw_workspace_size_dlpack(program, NULL, &(size_t){0}));
    REFUSES(fw_workspace_size_dlpack(program, &(fw_execution){sizeof(fw_execution), .sizes = sizes}, NULL));
    REFUSES(fw_execute_dlpack(NULL, &(fw_execution){sizeof(fw_execution)}));
    REFUSES(fw_execute_dlpack(program, NULL));
    REFUSES(fw_execute_dlpack(program, &(fw_execution){sizeof(fw_execution), NULL, 2}));
    REFUSES(fw_execute_dlpack(program, &(fw_execution){sizeof(fw_execution), (fw_binding[]){{1}, {2}}, 2}));
    fw_program_free(program);
    fw_program_free(NULL);
    fw_device_free(NULL, memory);
    fw_device_free(device, NULL);
    fw_device_free(device, memory);
    fw_device_close(NULL);
}
END_TEST

START_TEST(running_and_verifying) {
    const fw_graph *graph = sample();
    const fw_plan *plan = test_plan(graph, reference);
    fw_device *cpu = test_device("cpu");
    fw_host_tensor x = {"x", FW_F32, 1, {1}, &(float){1}, sizeof(float)}, *outputs = NULL;
    fw_run_options options = {sizeof options, &x, 1};
    size_t count = 0;
    REFUSES(fw_run(NULL, cpu, &options, &outputs, &count));
    REFUSES(fw_run(plan, NULL, &options, &outputs, &count));
    REFUSES(fw_run(plan, cpu, NULL, &outputs, &count));
    REFUSES(fw_run(plan, cpu, &options, NULL, &count));
    REFUSES(fw_run(plan, cpu, &options, &outputs, NULL));
    REFUSES(fw_run(plan, cpu, &(fw_run_options){sizeof options, NULL, 1}, &outputs, &count));
    x.data = NULL;
    REFUSES(fw_run(plan, cpu, &options, &outputs, &count));
    x.name = NULL;
    REFUSES(fw_run(plan, cpu, &options, &outputs, &count));

    REFUSES(fw_verify(NULL, plan, cpu, NULL, NULL));
    REFUSES(fw_verify(graph, NULL, cpu, NULL, NULL));
    REFUSES(fw_verify(graph, plan, NULL, NULL, NULL));
    REFUSES(fw_verify(graph, plan, cpu, &(fw_verify_options){sizeof(fw_verify_options), lost_sizes}, NULL));
    REFUSES(fw_verify_rewrite(NULL, graph, NULL, NULL));
    REFUSES(fw_verify_rewrite(graph, NULL, NULL, NULL));
    fw_report *report = NULL;
    ASSERT_OK(fw_verify(graph, plan, cpu, NULL, &report));
    REFUSES(fw_report_output(report, 0, NULL));
    REFUSES(fw_report_output(NULL, 0, &(fw_output_report){sizeof(fw_output_report)}));
    ck_assert(!outputs && !fw_report_sizes(NULL).count && !fw_report_output_count(NULL));
    fw_report_free(report);
    fw_report_free(NULL);
}
END_TEST

TEST_SUITE(null_arguments, tests) {
    tcase_add_test(tests, whole_graphs);
    tcase_add_test(tests, no_graph);
    tcase_add_loop_test(tests, building, 0, BUILDING_CASES);
    tcase_add_test(tests, a_regions_parameters);
    tcase_add_test(tests, passes);
    tcase_add_test(tests, compiling_and_reporting);
    tcase_add_test(tests, plans);
    tcase_add_loop_test(tests, devices_and_programs, 0, 2);
    tcase_add_test(tests, running_and_verifying);
}
