/* Whatever a user calls a graph or a tensor, the name stays text: it never becomes code, markup, a line or a path. */
#include "frontend/safetensors.h"
#include "ir/text/lexer.h"
#include "ir/text/text.h"
#include "tests/ir/graphs.h"
#include "tests/support/folder.h"
#include "tests/support/golden.h"
#include "tests/support/json.h"
#include "tests/support/kernel_test.h"
#include "tests/support/process.h"

#include <glob.h>
#include <string.h>

#define FORMAT(...) fw_format(test_arena(), __VA_ARGS__)

static const char *const names[] = {
    "a\"b'c\\", "one\n.entry two() {\r\n\t\x1b[31m",    "*/ // ; @f %s%n $0",
    "../../up", "\xC3\xA9\xE8\xA1\x8C\xF0\x9F\x98\x80", "caf\xE9",
    NULL /* the longest */
};

static const char *name_at(int position) {
    return names[position] ? names[position]
                           : memset(FW_NEW(test_arena(), char, FW_MAX_NAME_BYTES), 'n', FW_MAX_NAME_BYTES - 1);
}

/* The graph has the name itself, and its tensors have one letter more. Only letters can name a size. */
static const char *graph_named(const char *name) {
    const char *x = fw_quote(test_arena(), FORMAT("%sx", name)), *t = fw_quote(test_arena(), FORMAT("%st", name));
    const char *y = fw_quote(test_arena(), FORMAT("%sy", name)), *size = fw_is_plain_name(name) ? name : "M";
    return FORMAT("size %s in 1..8 graph %s(%s: f32[%s,8]) { %s = neg(%s) %s = abs(%s) return %s }", size,
                  fw_quote(test_arena(), name), x, size, t, x, y, t, y);
}

static const char *listing(const char *name, const char *backend, const char *form) {
    return test_listing(graph_named(name), (fw_compile_options){.backend = backend}, form);
}

START_TEST(generated_code_does_not_depend_on_names) {
    assert_same_text("PTX", listing("plain", "ptx", "ptx"), listing(name_at(_i), "ptx", "ptx"));
    assert_same_text("LLVM IR", listing("plain", "ptx", "llvm"), listing(name_at(_i), "ptx", "llvm"));
}
END_TEST

static void assert_same_lines(const char *plain, const char *odd, const char *name) {
    ck_assert_int_eq(test_count_matches(odd, "\n"), test_count_matches(plain, "\n"));
    ck_assert_ptr_null(strpbrk(odd, "\r\t\x1b"));
    ck_assert_ptr_nonnull(strstr(odd, fw_printable(test_arena(), name)));
}

static const char *description(const char *name, fw_output_format format) {
    char *text = NULL;
    ASSERT_OK(fw_plan_describe(test_plan(test_graph(graph_named(name)), (fw_compile_options){.backend = "reference"}),
                               format, &text));
    fw_arena_defer(test_arena(), fw_free, text);
    return text;
}

START_TEST(listings_and_reports_keep_their_lines) {
    const char *name = name_at(_i);
    assert_same_lines(listing("plain", "cudnn", "cudnn"), listing(name, "cudnn", "cudnn"), name);
    assert_same_lines(listing("plain", "ptx", "explain"), listing(name, "ptx", "explain"), name);
    assert_same_lines(description("plain", FW_AS_TEXT), description(name, FW_AS_TEXT), name);
}
END_TEST

START_TEST(a_printed_graph_gives_the_names_back) {
    const fw_graph *graph = test_parse_graph(listing(name_at(_i), "ptx", "ir"), NULL);
    ck_assert_str_eq(fw_graph_name(graph), name_at(_i));
    ck_assert_str_eq(fw_tensor_name(graph, fw_graph_outputs(graph).items[0]), FORMAT("%sy", name_at(_i)));
}
END_TEST

START_TEST(json_gives_the_names_back) {
    const char *name = name_at(_i), *in_utf8 = fw_json_accepts(name) ? name : "caf?";
    const fw_graph *graph = test_graph(graph_named(name));
    fw_compile_options options = {sizeof options, "cudnn", "sm_90",
                                  .sizes = test_sizes(FORMAT("%s=2", fw_is_plain_name(name) ? name : "M"))};
    char *report = NULL, *dump = NULL;
    ASSERT_OK(fw_explain(graph, &options, FW_AS_JSON, &report));
    fw_arena_defer(test_arena(), fw_free, report);
    ck_assert_str_eq(text_at(test_json(report), "graph"), in_utf8);
    ck_assert_str_eq(text_at(test_json(description(name, FW_AS_JSON)), "tensors.1.name"), FORMAT("%sy", in_utf8));
    fw_status status = fw_emit(graph, &options, "json", &dump);
    if (in_utf8 != name) { /* a changed name would no longer bind */
        ASSERT_FAILS(status, FW_UNSUPPORTED, "its name is not UTF-8");
        return;
    }
    ASSERT_OK(status);
    const fw_graph *imported = test_parse_graph(dump, NULL);
    ck_assert_str_eq(fw_graph_name(imported), in_utf8);
    ck_assert_str_eq(fw_tensor_name(imported, fw_graph_inputs(imported).items[0]), FORMAT("%sx", in_utf8));
    fw_free(dump);
}
END_TEST

static const char *command_says(const char *name, const char *arguments) {
    test_write("graph.fwg", graph_named(name));
    test_outcome outcome = test_run_program(FW_TEST_COMMAND, arguments);
    ck_assert_msg(outcome.status == 0, "%.2000s", outcome.err);
    return outcome.out;
}

/* These commands are given every path that they write. */
START_TEST(the_command_makes_no_path_of_a_name) {
    const char *name = "../up\n";
    assert_same_lines(command_says("plain", "verify graph.fwg --backend reference"),
                      command_says(name, "verify graph.fwg --backend reference"), name);
    fw_stored_tensor tensor = {FORMAT("%sx", name), FW_F32, 2, {1, 8}, {(float[8]){-3}, sizeof(float[8])}};
    ASSERT_OK(fw_safetensors_write(test_arena(), test_path("in"), &tensor, 1));
    command_says(name, "compile graph.fwg --target sm_90 -o plan.fwp");
    command_says(name, "run plan.fwp --device emulator --inputs in --outputs out");
    fw_safetensors outputs;
    ASSERT_OK(fw_safetensors_read(test_arena(), test_path("out"), &outputs));
    ASSERT_OK(fw_safetensors_fetch(test_arena(), &outputs, FORMAT("%sy", name), FW_F32, &tensor));
    ck_assert(fw_load_element(FW_F32, tensor.data.data, 0).real == 3);
    glob_t strays;
    ck_assert_int_eq(glob(test_path("../up\n*"), 0, NULL, &strays), GLOB_NOMATCH);
    globfree(&strays);
}
END_TEST

TEST_SUITE(names, tests) {
    tcase_add_loop_test(tests, generated_code_does_not_depend_on_names, 0, FW_COUNT(names));
    tcase_add_loop_test(tests, listings_and_reports_keep_their_lines, 0, FW_COUNT(names));
    tcase_add_loop_test(tests, a_printed_graph_gives_the_names_back, 0, FW_COUNT(names));
    tcase_add_loop_test(tests, json_gives_the_names_back, 0, FW_COUNT(names));
    tcase_add_test(tests, the_command_makes_no_path_of_a_name);
}
