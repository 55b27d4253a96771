/* What a plan holds: its targets, and each distinct kernel once. */
#include "base/vec.h"
#include "runtime/program.h"
#include "tests/support/folder.h"
#include "tests/support/kernel_test.h"

#include <pthread.h>
#include <string.h>

static const char product[] = "size M in 1..100 graph f(a: f16[M,64], b: f16[64,64]) {"
                              " c = constant(shape=[64], values=3) p = matmul(a, b) y = add(p, c) return y }";

static fw_plan *plan_for(const char *graph, const char *targets) {
    return test_plan(test_graph(graph),
                     (fw_compile_options){.backend = "ptx", .target = targets, .flags = FW_NO_ASSEMBLY});
}

static fw_device *emulated(const char *target) {
    return test_device(fw_format(test_arena(), "emulator,target=%s", target));
}

static const struct {
    const char *targets, *card, *taken;
} choices[] = {{"sm_80,sm_90", "sm_90", "sm_90"},
               {"sm_80,sm_90", "sm_80", "sm_80"},
               {"sm_90,sm_80,sm_86", "sm_89", "sm_86"},
               {"sm_80,sm_86", "sm_90", "sm_86"}};

START_TEST(a_card_takes_the_newest_target_that_it_runs) {
    const fw_plan *plan = plan_for(product, choices[_i].targets);
    fw_device *device = emulated(choices[_i].card);
    fw_program *program = NULL;
    ASSERT_OK(fw_program_load(plan, device, &program));
    FW_EACH (loaded, program->variants) ck_assert_str_eq(loaded->variant->target->name, choices[_i].taken);
    fw_program_free(program);
    kernel_test test = {
        .sizes = "M=37", .inputs = TENSORS({"a", VALUES(2)}, {"b", VALUES(1)}), .outputs = TENSORS({"y", VALUES(131)})};
    ASSERT_OK(test_check_plan(plan, device, &test));
}
END_TEST

START_TEST(a_card_that_runs_no_target_is_told_why) {
    fw_program *program = NULL;
    ASSERT_FAILS(fw_program_load(plan_for(product, "sm_90,sm_89"), emulated("sm_80"), &program), FW_INVALID,
                 "the plan is for sm_90, sm_89 and does not run on");
    fw_compile_options options = {.backend = "ptx", .target = "sm_80", .knobs = "tile_m=128,tile_n=256,stages=3"};
    const char *large = "graph f(a: f16[4096,4096], b: f16[4096,4096]) { y = matmul(a, b) return y }";
    ASSERT_FAILS(fw_program_load(test_plan(test_graph(large), options), emulated("sm_86"), &program), FW_INVALID,
                 "too little shared memory; compile it for sm_86");
}
END_TEST

START_TEST(targets_are_listed_newest_first_and_share_constants) {
    const char *graph = "graph f(x: f32[3]) { c = constant(shape=[3], values=[1, 2, 4]) y = add(x, c) return y }";
    const fw_plan *plan = plan_for(graph, "sm_80,sm_90");
    ck_assert_str_eq(fw_plan_target(plan, 0), "sm_90");
    ck_assert_str_eq(fw_plan_target(plan, 1), "sm_80");
    ck_assert_ptr_null(fw_plan_target(plan, 2));
    ck_assert_uint_eq(fw_plan_contents(plan)->constants.count, 1);

    fw_plan *refused = NULL;
    fw_compile_options options = {sizeof options, "ptx", "sm_90,sm_7"};
    ASSERT_FAILS(fw_compile(test_graph(graph), &options, &refused), FW_INVALID, "sm_7");
    char *text = NULL;
    options.target = "sm_80,sm_90";
    ASSERT_FAILS(fw_emit(test_graph(graph), &options, "ptx", &text), FW_INVALID, "only a plan holds several");
}
END_TEST

START_TEST(saving_a_loaded_plan_gives_the_same_file) {
    const char *graph =
        "graph f(x: f32[4], a: f32[] by_value, b: f32[] by_value) { p = mul(x, a) y = add(p, b) return y }";
    fw_plan *first = NULL, *second = NULL;
    ASSERT_OK(fw_plan_write(plan_for(graph, "sm_80,sm_90"), test_path("first")));
    ASSERT_OK(fw_plan_read(test_path("first"), &first));
    ASSERT_OK(fw_plan_write(first, test_path("second")));
    fw_plan_free(first);
    ASSERT_OK(fw_plan_read(test_path("second"), &second));
    fw_bytes a = test_read("first"), b = test_read("second");
    ck_assert(a.size == b.size && !memcmp(a.data, b.data, a.size));
    kernel_test test = {.inputs = TENSORS({"x", VALUES(8)}, {"a", VALUES(0.375)}, {"b", VALUES(2)}),
                        .outputs = TENSORS({"y", VALUES(5)})};
    ASSERT_OK(test_check_plan(second, emulated("sm_90"), &test));
    fw_plan_free(second);
}
END_TEST

typedef struct {
    pthread_t caller;
    fw_text activities;
} listener;

static void listen_to(void *context, const char *activity) {
    listener *l = context;
    fw_text_printf(&l->activities, "%s\n", pthread_equal(pthread_self(), l->caller) ? activity : "another thread");
}

START_TEST(equal_kernels_are_compiled_once) {
    /* The first product differs from the others in having no earlier kernel to wait for. */
    const char *layers = "graph f(x: f16[64,64], a: f16[64,64], b: f16[64,64]) {"
                         " p = matmul(x, a) q = matmul(p, b) r = matmul(q, a) y = matmul(r, b) return y }";
    listener l = {pthread_self(), {.arena = test_arena()}};
    fw_compile_options options = {
        .backend = "ptx", .target = "sm_90", .threads = _i ? 4 : 1, .progress = listen_to, .progress_context = &l};
    const fw_plan *plan = test_plan(test_graph(layers), options);
    ck_assert_int_eq(test_count_launches(plan), 4);
    ck_assert_uint_eq(fw_plan_contents(plan)->modules.count, 2);
    ck_assert_ptr_null(strstr(fw_text_string(&l.activities), "another thread"));
    ck_assert(_i || strstr(l.activities.data, "compiling kernel 1 of 2\ncompiling kernel 2 of 2\n"));
    ASSERT_AGREES(.graph = layers);
}
END_TEST

TEST_SUITE(targets, tests) {
    tcase_add_loop_test(tests, a_card_takes_the_newest_target_that_it_runs, 0, FW_COUNT(choices));
    tcase_add_test(tests, a_card_that_runs_no_target_is_told_why);
    tcase_add_test(tests, targets_are_listed_newest_first_and_share_constants);
    tcase_add_test(tests, saving_a_loaded_plan_gives_the_same_file);
    tcase_add_loop_test(tests, equal_kernels_are_compiled_once, 0, 2);
}
