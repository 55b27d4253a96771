/* A plan as C, put through the compiler that built the tests. tests/packaging/ links and runs such a file. */
#include "tests/support/folder.h"
#include "tests/support/kernel_test.h"
#include "tests/support/process.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static fw_plan *plan_of(const char *graph) {
    return test_plan(test_graph(graph), (fw_compile_options){.backend = "reference"});
}

static void assert_compiles(const char *files) {
    char *headers = realpath("include", NULL);
    const char *arguments =
        fw_format(test_arena(), "-std=c99 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -I%s %s", headers, files);
    free(headers);
    test_outcome outcome = test_run_program(FW_TEST_C_COMPILER, arguments);
    ck_assert_msg(outcome.status == 0, "%.3000s", outcome.err);
}

START_TEST(arguments_have_the_graphs_types) {
    ASSERT_OK(
        fw_plan_write_c(plan_of("size M in 1..9 size One in 1..1"
                                " graph f(x: f32[M,One], h: f16[M,1], gain: f32[] by_value, sum: i32[M]) {"
                                " y = mul(x, gain) g = neg(h) total: i32 over sum = add(sum, 1) return y, g, total }"),
                        test_path("model.c")));
    test_write(
        "use.c",
        "#include \"model.h\"\n"
        "#include \"model.h\"\n"
        "fw_status use(const model_program *p, const float *x, const short *h, float *y, int32_t *sum) {\n"
        "    return model_launch(p, &(model_arguments){.M = 3, .x = x, .h = h, .gain = 0.5F, .sum = sum, .y = y});\n"
        "}\n");
    assert_compiles("model.c use.c");
    const char *header = test_read("model.h").data;
    ck_assert(strstr(header, "    const float *x;") && strstr(header, "    float gain;") &&
              strstr(header, "    void *g;"));
    ck_assert(!strstr(header, "int64_t One;") && !strstr(header, "*total;"));
}
END_TEST

START_TEST(any_name_stays_text) {
    const fw_plan *plan = plan_of(
        "size int in 1..9 size stream in 1..9 graph \"*/ #error ?\?/\\x0a#error\"(\"a b\": f32[int], \"a-b\": "
        "f32[int], a_b: f32[int],"
        " \"*/ #error /*\": f32[stream], \"9\": f32[1], NULL: f32[1], \"\xE8\xA1\x8C\": f32[1], \"caf\\xe9\\\\\": "
        "f32[1],"
        " workspace: f32[1], fw_status: f32[1], size_t: f32[1], __LINE__: f32[1], INT64_MIN: f32[1], \"%s@\": f32[1]) {"
        " \"while\" = neg(a_b) return \"while\" }");
    ASSERT_OK(fw_plan_write_c(plan, test_path("2nd-model.v1")));
    assert_compiles("2nd-model.v1.c");
    ck_assert_ptr_nonnull(strstr(test_read("2nd-model.v1.h").data, "x_2nd_model_v1_launch("));
}
END_TEST

START_TEST(both_files_are_written_or_neither) {
    const fw_plan *plan = plan_of("graph f(x: f32[1]) { y = neg(x) return y }");
    ASSERT_FAILS(fw_plan_write_c(plan, test_path("a\"b.c")), FW_INVALID, "a file name that it can #include");
    test_write("model.h", "the old header");
    ck_assert_int_eq(mkdir(test_path("model.c"), S_IRWXU), 0);
    ASSERT_FAILS(fw_plan_write_c(plan, test_path("model")), FW_IO_ERROR, "model.c");
    ck_assert_str_eq(test_read("model.h").data, "the old header");
}
END_TEST

TEST_SUITE(c_source, tests) {
    tcase_add_test(tests, arguments_have_the_graphs_types);
    tcase_add_test(tests, any_name_stays_text);
    tcase_add_test(tests, both_files_are_written_or_neither);
}
