/* The disk cache: a warm result is the cold one, whatever has changed or been damaged. */
#include "base/file.h"
#include "frontend/measure.h"
#include "frontend/safetensors.h"
#include "lower/cache/cache.h"
#include "tests/lower/fake_backends.h"
#include "tests/support/folder.h"
#include "tests/support/json.h"
#include "tests/support/kernel_test.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FORMAT(...) fw_format(test_arena(), __VA_ARGS__)
#define DEFAULTS ((fw_compile_options){0})

static const char doubling[] = "graph f(x: f32[4]) { y = mul(x, 2) return y }";
static bool has_compiled; /* in the latest call of `compile` */

static void turn_on(void) { setenv("FUSEWRIGHT_CACHE", test_path("cache"), true); }
static void turn_off(void) {
    setenv("FUSEWRIGHT_CACHE", "off", true);
    unsetenv("FUSEWRIGHT_CACHE_MB");
}

static void note_progress(void *context, const char *activity) {
    (void)context, (void)activity;
    has_compiled = true;
}

static fw_plan *compile_graph(const fw_graph *graph, fw_compile_options options) {
    options.backend = "ptx";
    if (!options.target) options.target = "sm_90";
    options.flags |= FW_NO_ASSEMBLY;
    options.progress = note_progress;
    has_compiled = false;
    return test_plan(graph, options);
}

static fw_plan *compile(const char *graph, fw_compile_options options) {
    return compile_graph(test_graph(graph), options);
}

static bool are_equal(const fw_plan *a, const fw_plan *b) {
    size_t a_size = 0, b_size = 0;
    const void *a_bytes = fw_plan_bytes(a, &a_size), *b_bytes = fw_plan_bytes(b, &b_size);
    return a_size == b_size && !memcmp(a_bytes, b_bytes, a_size);
}

/* With other entries in the cache, it is compiled once, and then found. */
static fw_plan *assert_miss_then_hit(const char *graph, fw_compile_options options) {
    const fw_plan *first = compile(graph, options);
    ck_assert_msg(has_compiled, "taken for another: %s", graph);
    fw_plan *warm = compile(graph, options);
    ck_assert_msg(!has_compiled, "not kept: %s", graph);
    options.flags |= FW_NO_CACHE;
    ck_assert(are_equal(warm, first) && are_equal(warm, compile(graph, options)) && has_compiled);
    return warm;
}

static void assert_doubles(const fw_plan *plan) {
    kernel_test test = {.inputs = TENSORS({"x", VALUES(3)}), .outputs = TENSORS({"y", VALUES(6)})};
    ASSERT_OK(test_check_plan(plan, test_device("emulator"), &test));
}

static void free_glob(void *found) { globfree(found); }

static const glob_t *files_like(const char *pattern) {
    glob_t *found = FW_NEW(test_arena(), glob_t, 1);
    (void)glob(test_path(FORMAT("cache/%s", pattern)), 0, NULL, found);
    fw_arena_defer(test_arena(), free_glob, found);
    return found;
}

static json_t *describe(void) {
    char *report = NULL;
    ASSERT_OK(fw_cache_describe(FW_AS_JSON, &report));
    fw_arena_defer(test_arena(), fw_free, report);
    return test_json(report);
}

/* Keys */

static const char *attention_with(const char *attributes) {
    return FORMAT(
        "graph f(q: bf16[1,1,1,64], k: bf16[1,1,2,64], v: bf16[1,1,2,64]) { o = attention(q, k, v, %s return o }",
        attributes);
}

static double first_of_its_row(int64_t offset) { return offset % 64 == 0; }
static double row_number(int64_t offset) { return offset >= 64; }

START_TEST(each_attribute_has_a_plan_of_its_own) {
    const struct {
        const char *attributes;
        double o;
    } cases[] = {
        {"scale=1.0986122886681098)", 0.75},
        {"scale=1.9459101090932196)", 0.875},
        {"scale=1.9459101090932196, causal=top_left)", 0},
        {"scale=1.9459101090932196, causal=bottom_right)", 0.875},
        {"scale=1.9459101090932196, causal=bottom_right, keys_before=0)", 1},
        {"scale=2, softmax=false)", 2},
        {"scale=0) score(s, batch, head, row, col) { t = mul(col, 1.0986122886681098) yield t }", 0.75},
        {"scale=0) score(s, batch, head, row, col) { t = mul(col, 1.9459101090932196) yield t }", 0.875},
    };
    for (size_t i = 0; i < FW_COUNT(cases); i++) {
        kernel_test test = {.inputs = TENSORS({"q", .formula = first_of_its_row}, {"k", .formula = row_number},
                                              {"v", .formula = row_number}),
                            .outputs = TENSORS({"o", &cases[i].o, 1})};
        ASSERT_OK(test_check_plan(assert_miss_then_hit(attention_with(cases[i].attributes), DEFAULTS),
                                  test_device("emulator"), &test));
    }
}
END_TEST

START_TEST(all_that_a_plan_depends_on_is_in_its_key) {
    static const char *const graphs[] = {
        "size M in 1..64 graph f(x: f32[M,8]) { y = exp(x) return y }",
        "size M in 2..64 graph f(x: f32[M,8]) { y = exp(x) return y }",
        "size M in 2..64 multiple of 2 graph f(x: f32[M,8]) { y = exp(x) return y }",
        "size N in 1..64 graph f(x: f32[N,8]) { y = exp(x) return y }",
        "size M in 1..64 graph g(x: f32[M,8]) { y = exp(x) return y }",
        "size M in 1..64 graph f(z: f32[M,8]) { y = exp(z) return y }",
        "size M in 1..64 graph f(x: f16[M,8]) { y = exp(x) return y }",
        "size M in 1..64 graph f(x: f32[M,8] strides[1,M]) { y = exp(x) return y }",
        "size M in 1..64 graph f(x: f32[1,8]) { y = exp(x) return y }",
        "size M in 1..64 graph f(x: f32[1,8] strides[M,1]) { y = exp(x) return y }",
        "size M in 1..64 graph f(x: f32[M,8] align 4) { y = exp(x) return y }",
        "size M in 1..64 graph f(x: f32[M,8] uid 9) { y = exp(x) return y }",
        "size M in 1..64 graph f(x: f32[M,8]) { y = mul(x, 0.0) return y }",
        "size M in 1..64 graph f(x: f32[M,8]) { y = mul(x, -0.0) return y }",
    };
    const fw_compile_options options[] = {
        {.target = "sm_80"},         {.target = "sm_80,sm_90"},    {.flags = FW_STRICT},
        {.flags = FW_DETERMINISTIC}, {.sizes = test_sizes("M=3")}, {.sizes = test_sizes("M=4")},
        {.knobs = "threads=64"},     {.passes = "fuse"},
    };
    for (size_t i = 0; i < FW_COUNT(graphs); i++) assert_miss_then_hit(graphs[i], DEFAULTS);
    for (size_t i = 0; i < FW_COUNT(options); i++) assert_miss_then_hit(graphs[0], options[i]);
    compile(FORMAT("# a comment\n\n%s", graphs[0]), (fw_compile_options){.threads = 3});
    ck_assert(!has_compiled);
}
END_TEST

START_TEST(a_constants_file_counts_by_its_contents) {
    const char *path = test_write("f.fwg", "fusewright 1\ngraph f(x: f32[4]) {"
                                           " w = constant(file=\"w\", key=\"w\") y = mul(x, w) return y }");
    for (int weight = 1; weight <= 2; weight++) {
        fw_stored_tensor w = {"w", FW_F32, 1, {4}, {(float[]){2, 2, 2, (float)weight}, sizeof(float[4])}};
        fw_graph *graph = NULL;
        ASSERT_OK(fw_safetensors_write(test_arena(), test_path("w"), &w, 1));
        ASSERT_OK(fw_graph_read(path, &graph));
        const fw_plan *plan = compile_graph(graph, DEFAULTS);
        fw_graph_free(graph);
        ck_assert(has_compiled);
        if (weight == 2) assert_doubles(plan);
    }
}
END_TEST

/* Damage and company */

/* A limit on the size of files kills the process in the middle of its write. */
static void compile_as_child(bool dies) {
    if (dies) {
        (void)signal(SIGXFSZ, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
    }
    const char *text = FORMAT("fusewright 1\n%s", doubling);
    fw_graph *graph = NULL;
    fw_plan *plan = NULL;
    fw_status status = fw_graph_parse(text, strlen(text), "test.fwg", &graph);
    if (!status)
        status =
            fw_compile(graph, &(fw_compile_options){sizeof(fw_compile_options), "ptx", "sm_90", FW_NO_ASSEMBLY}, &plan);
    if (!status) status = fw_plan_write(plan, test_path(FORMAT("%d.fwp", getpid())));
    _exit(fw_status_code(status));
}

static pid_t start_child(bool dies) {
    pid_t child = fork();
    if (!child) compile_as_child(dies);
    ck_assert_int_gt(child, 0);
    return child;
}

START_TEST(processes_share_it_though_one_dies_while_writing) {
    enum { PROCESSES = 16 };
    int status = 0;
    ck_assert_int_gt(waitpid(start_child(true), &status, 0), 0);
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);
    ck_assert_uint_eq(files_like("*" FW_PARTIAL_FILE_ENDING)->gl_pathc, 1);
    ck_assert_uint_eq(files_like("*.fwplan")->gl_pathc, 0);

    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) children[i] = start_child(false);
    for (int i = 0; i < PROCESSES; i++) {
        fw_plan *plan = NULL;
        ck_assert(waitpid(children[i], &status, 0) == children[i] && status == 0);
        ASSERT_OK(fw_plan_read(test_path(FORMAT("%d.fwp", children[i])), &plan));
        assert_doubles(plan);
        fw_plan_free(plan);
    }
    ck_assert_uint_eq(files_like("*.fwplan")->gl_pathc, 1);
    assert_doubles(compile(doubling, DEFAULTS));
    ck_assert(!has_compiled);

    ck_assert_int_eq(
        utimensat(AT_FDCWD, files_like("*" FW_PARTIAL_FILE_ENDING)->gl_pathv[0], (struct timespec[2]){0}, 0), 0);
    compile(doubling, (fw_compile_options){.target = "sm_80"});
    ck_assert_uint_eq(files_like("*" FW_PARTIAL_FILE_ENDING)->gl_pathc, 0);
}
END_TEST

static fw_bytes read_only_plan_entry(const char **path) {
    fw_bytes entry;
    ck_assert_uint_eq(files_like("*.fwplan")->gl_pathc, 1);
    *path = files_like("*.fwplan")->gl_pathv[0];
    ASSERT_OK(fw_read_file(test_arena(), *path, SIZE_MAX / 2, &entry));
    return entry;
}

static fw_bytes with_byte(fw_bytes entry, const char *place, char byte) {
    char *copy = FW_COPY(test_arena(), char, entry.data, entry.size);
    copy[place - (const char *)entry.data] = byte;
    return (fw_bytes){copy, entry.size};
}

START_TEST(a_damaged_entry_is_rebuilt) {
    const char *path = NULL;
    compile(doubling, (fw_compile_options){.target = "sm_80"});
    fw_bytes another = read_only_plan_entry(&path);
    ASSERT_OK(fw_cache_clear());
    compile(doubling, DEFAULTS);
    fw_bytes entry = read_only_plan_entry(&path);
    const char *tag = memmem(entry.data, entry.size, "sm_90", 5), *end = (const char *)entry.data + entry.size;
    const fw_bytes damaged[] = {{entry.data, 0},
                                {entry.data, 7},
                                {entry.data, entry.size / 2},
                                {entry.data, entry.size - 1},
                                with_byte(entry, tag + 3, '8'),
                                with_byte(entry, end - 100, (char)~end[-100]),
                                another};
    for (size_t i = 0; i < FW_COUNT(damaged); i++) {
        ASSERT_OK(fw_write_file(path, damaged[i]));
        assert_doubles(assert_miss_then_hit(doubling, DEFAULTS));
    }
}
END_TEST

START_TEST(a_cache_that_cannot_be_written_only_costs_time) {
    test_write("cache", "a file in its place");
    assert_doubles(compile(doubling, DEFAULTS));
    ck_assert_str_eq(test_read("cache").data, "a file in its place");
    setenv("FUSEWRIGHT_CACHE_MB", "lots", true);
    fw_plan *plan = NULL;
    ASSERT_FAILS(
        fw_compile(test_graph(doubling), &(fw_compile_options){sizeof(fw_compile_options), "ptx", "sm_90"}, &plan),
        FW_INVALID, "FUSEWRIGHT_CACHE_MB is \"lots\"");
}
END_TEST

/* The bound */

static bool is_stored(const fw_store *store, fw_stored_kind kind, const char *key) {
    fw_bytes value;
    ASSERT_OK(fw_store_find(test_arena(), store, kind, (fw_bytes){key, strlen(key)}, &value));
    return value.data;
}

/* Entries then differ in age by more than any file system's resolution. */
static void let_a_minute_pass(void) {
    const glob_t *entries = files_like("*");
    for (size_t i = 0; i < entries->gl_pathc; i++) {
        struct stat facts;
        ck_assert_int_eq(stat(entries->gl_pathv[i], &facts), 0);
        facts.st_mtim.tv_sec -= 60;
        ck_assert_int_eq(
            utimensat(AT_FDCWD, entries->gl_pathv[i], (struct timespec[]){facts.st_mtim, facts.st_mtim}, 0), 0);
    }
}

static fw_status put(const fw_store *store, fw_stored_kind kind, const char *key, size_t size) {
    let_a_minute_pass();
    return fw_store_put(test_arena(), store, kind, (fw_bytes){key, strlen(key)},
                        (fw_bytes){FW_NEW(test_arena(), char, size), size});
}

START_TEST(the_plans_unused_for_longest_make_room) {
    const fw_store store = {test_path("cache"), 3500};
    ASSERT_OK(put(&store, FW_STORED_TUNING, "tuning", 1000));
    test_write("cache/notes.txt", "not the cache's");
    ASSERT_OK(put(&store, FW_STORED_PLAN, "used", 1000));
    ASSERT_OK(put(&store, FW_STORED_PLAN, "unused", 1000));
    let_a_minute_pass();
    ck_assert(is_stored(&store, FW_STORED_PLAN, "used"));
    ASSERT_OK(put(&store, FW_STORED_PLAN, "new", 1000));
    ASSERT_FAILS(put(&store, FW_STORED_PLAN, "huge", 4000), FW_IO_ERROR, "larger than FUSEWRIGHT_CACHE_MB");

    ck_assert(!is_stored(&store, FW_STORED_PLAN, "unused") && is_stored(&store, FW_STORED_TUNING, "tuning"));
    ck_assert(is_stored(&store, FW_STORED_PLAN, "used") && is_stored(&store, FW_STORED_PLAN, "new"));
    ck_assert_uint_le(fw_store_measure(test_arena(), &store).bytes, store.most_bytes);
    ASSERT_OK(fw_cache_clear());
    ck_assert(files_like("*")->gl_pathc == 1 && test_exists("cache/notes.txt"));
}
END_TEST

/* Tuning */

static const char *setting_with(fw_compile_options options) {
    fw_request request = fake_request("y = exp(x)", options);
    fw_choice choice;
    ASSERT_OK(fw_request_choose(&request, &choice));
    return fw_knob_setting(test_arena(), FW_LAST(choice.job->units)->knobs);
}

START_TEST(tuning_results_are_kept_used_and_exported) {
    ASSERT_FAILS(fw_cache_export_tuning(test_path("tuning.json")), FW_INVALID, "no tuning results");
    fw_testbed testbed = fake_testbed();
    fw_request request = fake_request("y = exp(x)", DEFAULTS);
    fw_writeup writeup;
    char *report = NULL;
    ASSERT_OK(fw_writeup_start(test_arena(), FW_AS_TEXT, &report, &writeup));
    ASSERT_OK(fw_tune_on(&testbed, &request, NULL, &writeup, &report));
    fw_free(report);
    ck_assert_str_eq(setting_with(DEFAULTS), "tile=3");
    ck_assert_str_eq(setting_with((fw_compile_options){.flags = FW_NO_CACHE}), "tile=2");
    ck_assert_double_eq(number_at(describe(), "tuned_units"), 1);

    ASSERT_OK(fw_cache_export_tuning(test_path("tuning.json")));
    ASSERT_OK(fw_cache_clear());
    ck_assert_str_eq(setting_with(DEFAULTS), "tile=2");
    ck_assert_str_eq(setting_with((fw_compile_options){.tuning = test_path("tuning.json")}), "tile=3");
}
END_TEST

static void tune_to(const char *graph, const char *setting) {
    fw_request request;
    fw_job *job = NULL;
    fw_compile_options options = {sizeof options, "ptx", "sm_90", FW_NO_ASSEMBLY};
    ASSERT_OK(fw_request_start(test_arena(), test_graph(graph), &options, FW_REQUIRE_TARGET, &request));
    ASSERT_OK(fw_request_lower(&request, &fw_ptx_backend, &job));
    fw_tuning *tuning = fw_tuning_new(test_arena());
    fw_tuning_set_unit(tuning, job->units.items[0]->key, (fw_tuning_label){"f", "a card"}, setting, 1);
    ASSERT_OK(fw_cache_add_tuning(test_arena(), request.cache, tuning));
}

START_TEST(tuning_outdates_only_the_plans_that_it_changes) {
    const char *other = "graph f(x: f32[4]) { y = exp(x) return y }";
    compile(doubling, DEFAULTS);
    compile(other, DEFAULTS);
    tune_to(doubling, "threads=512");
    compile(other, DEFAULTS);
    ck_assert(!has_compiled);
    const fw_plan *tuned = compile(doubling, DEFAULTS);
    ck_assert(has_compiled && are_equal(tuned, compile(doubling, (fw_compile_options){.knobs = "threads=512"})));
    ck_assert(are_equal(tuned, compile(doubling, DEFAULTS)) && !has_compiled);
}
END_TEST

TEST_SUITE(cache, tests) {
    tcase_add_checked_fixture(tests, turn_on, turn_off);
    tcase_add_test(tests, each_attribute_has_a_plan_of_its_own);
    tcase_add_test(tests, all_that_a_plan_depends_on_is_in_its_key);
    tcase_add_test(tests, a_constants_file_counts_by_its_contents);
    tcase_add_test(tests, processes_share_it_though_one_dies_while_writing);
    tcase_add_test(tests, a_damaged_entry_is_rebuilt);
    tcase_add_test(tests, a_cache_that_cannot_be_written_only_costs_time);
    tcase_add_test(tests, the_plans_unused_for_longest_make_room);
    tcase_add_test(tests, tuning_results_are_kept_used_and_exported);
    tcase_add_test(tests, tuning_outdates_only_the_plans_that_it_changes);
}
