/* Registered passes, the text of pipelines, watching them, and matching. */
#include "base/text.h"
#include "base/vec.h"
#include "tests/support/folder.h"
#include "tests/support/kernel_test.h"

#include <stdlib.h>
#include <string.h>

static const char sample[] = "graph f(x: f32[8]) {\n a = neg(x)\n b = neg(a)\n y = exp(b)\n return y }";

static const char *seen_option;

static fw_status note_option(fw_pass_context *context, fw_graph *graph) {
    (void)graph;
    seen_option = fw_copy_string(test_arena(), fw_pass_option(context, "depth"));
    return FW_OK;
}

static fw_status give_up(fw_pass_context *context, fw_graph *graph) {
    (void)context, (void)graph;
    return fw_status_new(FW_INVALID, "no luck");
}

static fw_status make_cycle(fw_pass_context *context, fw_graph *graph) {
    (void)context;
    fw_set_input(graph, fw_first_node(graph), 0, fw_graph_outputs(graph).items[0]);
    return FW_OK;
}

static fw_status estimate_nodes(fw_pass_context *context, fw_graph *graph) {
    const fw_node first = fw_first_node(graph);
    const fw_node chain[] = {first, fw_next_node(graph, first), fw_last_node(graph)};
    const char *digits = fw_pass_option(context, "of");
    const fw_node chosen[] = {chain[digits[0] - '0'], chain[digits[1] - '0']};
    return fw_estimate_fusion(context, graph, (fw_nodes){chosen, 2}, FW_NO_TENSORS, &(double){0});
}

static const fw_pass passes[] = {{"note", "", note_option},
                                 {"fail", "", give_up},
                                 {"cycle", "", make_cycle},
                                 {"fuse-mine", "", note_option},
                                 {"estimate", "", estimate_nodes}};

static fw_status list_pass(void *text, const fw_pass_report *report) {
    fw_text_printf(text, "%s ", report->pass ? report->pass : report->backend);
    for (size_t i = 0; i < report->rule_use_count; i++)
        fw_text_printf(text, "[%s on %s:%u %s] ", report->rule_uses[i].rule, report->rule_uses[i].file,
                       report->rule_uses[i].line, report->rule_uses[i].node);
    return FW_OK;
}

static fw_status run(const char *pipeline, const char *fusion, fw_text *log) {
    for (size_t i = 0; i < FW_COUNT(passes); i++) ASSERT_OK(fw_register_pass(&passes[i]));
    *log = (fw_text){.arena = test_arena()};
    return fw_run_passes(test_graph(sample),
                         &(fw_compile_options){sizeof(fw_compile_options), "cudnn", "sm_90", .passes = pipeline,
                                               .fusion = fusion, .after_pass = list_pass, .after_pass_context = log});
}

static const char *const runs[][3] = {
    {"dce, note\n cse", NULL, "cudnn dce note cse "},
    {"note,default", "none", "cudnn note inline cse dce pairs channels-last fuse-none legalize fuse-none "},
    {"dce,fuse", "mine, note", "cudnn dce fuse-mine note "},
    {"", NULL, "cudnn "},
    {"simplify", NULL, "cudnn simplify [cancel-negations on test.fwg:4 b = neg] "},
    {"fuse", "default", "cudnn fuse [merge on test.fwg:3 a = neg] [merge on test.fwg:4 b = neg] "},
};

START_TEST(a_pipeline_runs_what_it_names_and_tells_of_each_pass) {
    fw_text log;
    ASSERT_OK(run(runs[_i][0], runs[_i][1], &log));
    ck_assert_str_eq(log.data, runs[_i][2]);
}
END_TEST

START_TEST(an_estimate_refuses_what_cannot_be_fused) {
    fw_text log;
    ASSERT_OK(run("estimate(of=01)", NULL, &log));
    ASSERT_FAILS(run("estimate(of=02)", NULL, &log), FW_UNSUPPORTED, "b = neg must run between them");
    ASSERT_FAILS(run("estimate(of=10)", NULL, &log), FW_INVALID, "a = neg follows a reader");
    ASSERT_FAILS(run("estimate(of=11)", NULL, &log), FW_INVALID, "b = neg is given twice");
}
END_TEST

START_TEST(a_policy_needs_a_place_in_the_pipeline) {
    ASSERT_OK(fw_check_pipeline("cse,default", "none"));
    ASSERT_OK(fw_check_pipeline("cse,fuse", "none"));
    ASSERT_FAILS(fw_check_pipeline("cse", "none"), FW_INVALID, "the policy none would not run");
}
END_TEST

START_TEST(outputs_that_remain_are_compared_when_others_are_added) {
    const fw_verify_options options = {sizeof options, .flags = FW_VERIFY_SHARED_OUTPUTS};
    static const char text[] = "graph f(x: f32[8], n: f32[8]) {\n y = %s(x)\n z = add(y, n)\n return z, y }";
    const fw_graph *right = test_graph(fw_format(test_arena(), text, "exp"));
    const fw_graph *wrong = test_graph(fw_format(test_arena(), text, "tanh"));
    ASSERT_OK(fw_verify_rewrite(test_graph(sample), right, &options, NULL));
    ASSERT_OK(fw_verify_rewrite(right, test_graph(sample), &options, NULL));
    ASSERT_FAILS(fw_verify_rewrite(test_graph(sample), wrong, &options, NULL), FW_MISMATCH, "y[");
}
END_TEST

START_TEST(a_pass_gets_its_options) {
    fw_text log;
    ASSERT_OK(run("note( depth = 3+x )", NULL, &log));
    ck_assert_str_eq(seen_option, "3+x");
    ASSERT_OK(run("note(depth=3),note", NULL, &log));
    ck_assert_ptr_null(seen_option);
}
END_TEST

static const char *const mistakes[][3] = {
    {"dse", NULL, "there is no pass \"dse\"; the passes are inline, "},
    {"dce", "fastest", "there is no pass \"fastest\""},
    {"note(depth=3", NULL, "at column 13: expected a comma or a closing bracket"},
    {"note(depth)", NULL, "expected an option, written NAME=VALUE"},
    {"note(depth=1,depth=2)", NULL, "expected each option only once"},
    {"(dce)", NULL, "at column 1: expected the name of a pass"},
    {"note(width=3)", NULL, "the pass note has no option \"width\""},
    {"fuse-search(rivals=0)", NULL, "`rivals` is from 1 to 64"},
    {"dce,fail", NULL, "fail: no luck"},
    {"cycle", NULL, "after the pass cycle: "},
};

START_TEST(a_mistake_is_named) {
    ASSERT_FAILS(run(mistakes[_i][0], mistakes[_i][1], &(fw_text){0}), FW_INVALID, mistakes[_i][2]);
}
END_TEST

START_TEST(a_name_is_taken_once) {
    ASSERT_OK(fw_register_pass(&passes[0]));
    ASSERT_OK(fw_register_pass(&passes[0]));
    ASSERT_FAILS(fw_register_pass(&(fw_pass){"note", "", give_up}), FW_INVALID, "another pass is already named note");
    ASSERT_FAILS(fw_register_pass(&(fw_pass){"fuse", "", give_up}), FW_INVALID, "fuse is the name of a built-in pass");
    ASSERT_FAILS(fw_register_pass(&(fw_pass){"default", "", give_up}), FW_INVALID, "built-in");
    ASSERT_FAILS(fw_register_pass(&(fw_pass){"a,b", "", give_up}), FW_INVALID, "the name of a pass is a small letter");
    ASSERT_FAILS(fw_register_pass(&(fw_pass){"", "", give_up}), FW_INVALID, "the name of a pass");
    ASSERT_FAILS(fw_register_pass(&(fw_pass){NULL, "", give_up}), FW_INVALID, "the name of a pass");
    ASSERT_FAILS(fw_register_pass(NULL), FW_INVALID, "NULL");
    ASSERT_FAILS(fw_register_cost_model(NULL), FW_INVALID, "NULL");
    ASSERT_FAILS(fw_register_backend(NULL), FW_INVALID, "NULL");
}
END_TEST

START_TEST(a_file_that_is_no_plug_in_is_named) {
    ASSERT_FAILS(fw_load_plugin(test_path("missing.so")), FW_IO_ERROR, "missing.so");
    ASSERT_FAILS(fw_load_plugin(test_write("text.so", "text")), FW_IO_ERROR, "text.so");
    ASSERT_FAILS(fw_load_plugin(FW_FAKE_CUDNN), FW_INVALID, "this is no plug-in");
    ASSERT_FAILS(fw_load_plugin(NULL), FW_INVALID, "NULL");
}
END_TEST

START_TEST(the_cache_never_stands_in_for_a_registered_pass) {
    ASSERT_OK(fw_register_pass(&passes[0]));
    setenv("FUSEWRIGHT_CACHE", test_path("cache"), true);
    for (int time = 0; time < 2; time++) {
        seen_option = NULL;
        test_plan(test_graph(sample),
                  (fw_compile_options){.backend = "ptx", "sm_90", FW_NO_ASSEMBLY, .passes = "note(depth=1),default"});
        ck_assert_ptr_nonnull(seen_option);
    }
    setenv("FUSEWRIGHT_CACHE", "off", true);
}
END_TEST

/* A pattern, and the names of its captures; NULL if it does not match. */
static const char *const patterns[][2] = {
    {"_", ""},
    {"add($0, $1)", "m w "},
    {"add($0, mul($1, $2))", "w x s "},
    {"add(mul($0, $1=sigmoid(mul($0, -1.5))), _)", "x s "},
    {"add(mul($0, $1), w)", "!"},
    {"add(mul(_, sigmoid(mul($0, _))), $0)", NULL},
    {"add(mul($0, _), $1=matmul($2, $0))", "s w x "}, /* only if the first product is read the other way round */
    {"add(_, matmul($0, $0))", NULL},
    {"add(mul(_, sigmoid(mul(_, 1.5))), _)", NULL},
    {"add(_)", NULL},
    {"sub(_, _)", NULL},
    {"add(_, _", "!"},
    {"add(_, _) _", "!"},
    {"$x", "!"},
    {"", "!"},
};

START_TEST(a_pattern_matches_and_captures) {
    fw_graph *graph = test_graph("graph f(x: f32[4,4]) { t = mul(x, -1.5) s = sigmoid(t) m = mul(x, s) w = matmul(x, s)"
                                 " y = add(m, w) return y }");
    const char *expected = patterns[_i][1];
    fw_captures captures;
    bool matches = fw_match(graph, fw_graph_outputs(graph).items[0], patterns[_i][0], &captures);
    if (expected && *expected == '!') {
        ASSERT_FAILS(fw_graph_status(graph), FW_INVALID, "cannot read the pattern");
        return;
    }
    ck_assert_int_eq(matches, expected != NULL);
    fw_text names = {.arena = test_arena()};
    for (size_t i = 0; matches && captures.at[i].id; i++)
        fw_text_printf(&names, "%s ", fw_tensor_name(graph, captures.at[i]));
    if (matches) ck_assert_str_eq(fw_text_string(&names), expected);
}
END_TEST

TEST_SUITE(pipelines, tests) {
    tcase_add_loop_test(tests, a_pipeline_runs_what_it_names_and_tells_of_each_pass, 0, FW_COUNT(runs));
    tcase_add_test(tests, an_estimate_refuses_what_cannot_be_fused);
    tcase_add_test(tests, a_policy_needs_a_place_in_the_pipeline);
    tcase_add_test(tests, outputs_that_remain_are_compared_when_others_are_added);
    tcase_add_test(tests, a_pass_gets_its_options);
    tcase_add_loop_test(tests, a_mistake_is_named, 0, FW_COUNT(mistakes));
    tcase_add_test(tests, a_name_is_taken_once);
    tcase_add_test(tests, a_file_that_is_no_plug_in_is_named);
    tcase_add_test(tests, the_cache_never_stands_in_for_a_registered_pass);
    tcase_add_loop_test(tests, a_pattern_matches_and_captures, 0, FW_COUNT(patterns));
}
