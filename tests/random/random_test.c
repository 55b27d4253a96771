/* Checks seeded random graphs, and shrinks those that fail. docs/verifying.md lists the environment variables.
 *
 * Checks run in child processes, so that a crash, a hang or a GPU context that a fault has ruined costs one graph. */
#include "base/file.h"
#include "ir/graph.h"
#include "tests/random/checks.h"
#include "tests/support/kernel_test.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEFAULT_COUNT = 300, DEFAULT_SHRINK_SECONDS = 30, SECONDS_FOR_A_CHECK = 120 };

typedef struct {
    uint64_t first_seed, count;
    recipe_focus focus;
    const char *device, *folder;
    int shrink_seconds;
    _Atomic uint64_t started, passed;
} batch;

/* Where a child has got to, and why it stopped. */
typedef struct {
    uint64_t seed;
    size_t check;
    bool is_checking;
    fw_code code; /* FW_SUCCESS if it was killed */
    int signal;
    char message[2000];
} progress;

typedef struct {
    batch *batch;
    progress *child;
    progress failure; /* the latest one that shrinking kept */
} worker;

static void *shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(memory != MAP_FAILED);
    return memory;
}

static bool passes(const worker *self, const recipe *test, size_t check, int seconds) {
    *self->child = (progress){test->seed, check, .is_checking = true};
    alarm((unsigned)seconds);
    fw_status status = run_check(test, check, self->batch->device);
    self->child->code = fw_status_code(status);
    self->child->is_checking = status;
    (void)snprintf(self->child->message, sizeof self->child->message, "%s", status ? fw_status_message(status) : "");
    fw_status_free(status);
    return !self->child->is_checking;
}

/* Returns true in the child, and false in the parent once the child has ended. */
static bool fork_and_wait(const worker *self) {
    *self->child = (progress){0};
    pid_t child = fork();
    if (child == 0) return signal(SIGALRM, SIG_DFL) != SIG_ERR;
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) _exit(EXIT_FAILURE);
    self->child->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (self->child->is_checking && !self->child->code)
        (void)snprintf(self->child->message, sizeof self->child->message, "%s",
                       self->child->signal == SIGALRM ? "it takes too long"
                       : self->child->signal          ? strsignal(self->child->signal)
                                                      : "the process exited");
    return false;
}

static _Noreturn void check_until_a_failure(const worker *self) {
    for (uint64_t position; (position = self->batch->started++) < self->batch->count; self->batch->passed++) {
        fw_arena *arena = fw_arena_new(NULL);
        recipe test = generate_recipe(arena, self->batch->first_seed + position, self->batch->focus);
        for (size_t check = 0; check < check_count(); check++)
            if (!passes(self, &test, check, SECONDS_FOR_A_CHECK)) _exit(EXIT_SUCCESS);
        fw_arena_free(arena);
    }
    _exit(EXIT_SUCCESS);
}

static bool fails_in_the_same_way(const recipe *test, void *context) {
    worker *self = context;
    if (fork_and_wait(self)) {
        close(STDERR_FILENO); /* an assertion's text has been shown once */
        passes(self, test, self->failure.check, self->batch->shrink_seconds);
        _exit(EXIT_SUCCESS);
    }
    if (!self->child->is_checking || self->child->code != self->failure.code ||
        self->child->signal != self->failure.signal)
        return false;
    self->failure = *self->child;
    return true;
}

static const char *describe_failure(fw_arena *arena, const worker *self, const recipe *test) {
    fw_text text = {.arena = arena};
    fw_text_printf(&text, "# Seed %" PRIu64 " fails %s on %s, for %s%s%s%s:\n", test->seed,
                   check_name(arena, self->failure.check), self->batch->device, test->target,
                   test->compile_flags & FW_STRICT ? ", strict" : "",
                   test->compile_flags & FW_DETERMINISTIC ? ", deterministic" : "",
                   test->verify_flags ? ", with special values" : "");
    for (char *rest = fw_copy_string(arena, self->failure.message); rest;)
        fw_text_printf(&text, "# %s\n", strsep(&rest, "\n"));
    for (const recipe_size *size = test->sizes; size < test->sizes + MAX_SIZES; size++)
        if (size->name)
            fw_text_printf(&text, "# %s is %" PRId64 ", then %" PRId64 ".\n", size->name, size->values[0],
                           size->values[1]);
    fw_text_add(&text, recipe_text(arena, test));
    return fw_text_string(&text);
}

static void shrink_and_report(worker *self) {
    fw_arena *arena = fw_arena_new(test_arena());
    self->failure = *self->child;
    recipe test = shrink_recipe(arena, generate_recipe(arena, self->failure.seed, self->batch->focus),
                                self->batch->shrink_seconds, fails_in_the_same_way, self);
    const char *text = describe_failure(arena, self, &test);
    printf("\n%s", text);
    if (self->batch->folder) {
        fw_status status = fw_write_file(fw_format(arena, "%s/%" PRIu64 ".fwg", self->batch->folder, test.seed),
                                         (fw_bytes){text, strlen(text)});
        if (status) printf("%s\n", fw_status_message(status));
        fw_status_free(status);
    }
    (void)fflush(stdout);
    fw_arena_free(arena);
}

static _Noreturn void work(worker self) {
    while (self.batch->started < self.batch->count) {
        if (fork_and_wait(&self)) check_until_a_failure(&self);
        if (self.child->is_checking) shrink_and_report(&self);
    }
    _exit(EXIT_SUCCESS);
}

static uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    if (!text || !*text) return otherwise;
    char *end = NULL;
    uint64_t value = strtoull(text, &end, 10);
    ck_assert_msg(!*end, "%s is \"%s\", which is not a number", name, text);
    return value;
}

static recipe_focus chosen_focus(void) {
    const char *text = getenv("FW_RANDOM_FOCUS");
    if (!text || !*text) return FOCUS_NONE;
    if (!strcmp(text, "product")) return FOCUS_PRODUCT;
    ck_assert_msg(!strcmp(text, "convolution"), "FW_RANDOM_FOCUS is \"%s\", not product or convolution", text);
    return FOCUS_CONVOLUTION;
}

START_TEST(random_graphs_agree_with_the_reference) {
    const char *device = getenv("FW_TEST_DEVICE");
    batch *all = shared_memory(sizeof *all);
    all->first_seed = setting("FW_RANDOM_SEED", 1);
    all->count = setting("FW_RANDOM_COUNT", DEFAULT_COUNT);
    all->focus = chosen_focus();
    all->device = device && *device ? device : "emulator";
    all->folder = getenv("FW_RANDOM_FOLDER");
    all->shrink_seconds = (int)setting("FW_RANDOM_SHRINK_SECONDS", DEFAULT_SHRINK_SECONDS);
    (void)fflush(stdout);
    for (uint64_t jobs = setting("FW_RANDOM_JOBS", 1); jobs; jobs--) {
        worker self = {all, shared_memory(sizeof(progress))};
        if (fork() == 0) work(self);
    }
    while (wait(NULL) > 0) continue;
    uint64_t passed = all->passed;
    printf("%" PRIu64 " of %" PRIu64 " random graphs passed on %s\n", passed, all->count, all->device);
    (void)fflush(stdout);
    ck_assert_uint_eq(passed, all->count);
}
END_TEST

typedef struct {
    bool ops[FW_OP_COUNT], types[FW_DTYPE_COUNT], ranks[FW_MAX_RANK + 1];
    bool by_value, in_place, empty, named;
} coverage;

static void note_coverage(coverage *seen, const fw_graph *graph) {
    FW_EACH_NODE (node, graph) seen->ops[fw_node_op(graph, node)] = true;
    FW_EACH (output, graph->outputs) seen->in_place |= fw_tensor_overwrites(graph, *output).id != 0;
    FW_EACH (input, graph->inputs) {
        const fw_tensor_data *tensor = fw_tensor_at(graph, *input);
        seen->types[tensor->type.dtype] = seen->ranks[tensor->type.rank] = true;
        seen->by_value |= tensor->kind == FW_TENSOR_SCALAR;
        seen->empty |= tensor->type.rank && tensor->type.dims[0] == 0;
        seen->named |= !fw_dim_is_number(tensor->type.dims[0]);
    }
}

START_TEST(the_generator_reaches_every_op_type_and_rank) {
    coverage seen = {0};
    for (uint64_t seed = 1; seed <= 1500; seed++) {
        fw_arena *arena = fw_arena_new(test_arena());
        recipe test = generate_recipe(arena, seed, FOCUS_NONE);
        fw_graph *graph = NULL;
        ASSERT_OK(recipe_graph(arena, &test, &graph));
        note_coverage(&seen, graph);
        fw_arena_free(arena);
    }
    for (int op = FW_OP_CALL; op < FW_OP_COUNT; op++)
        ck_assert_msg(seen.ops[op], "no random graph has %s", fw_op_name((fw_op)op));
    for (int type = FW_F64; type < FW_DTYPE_COUNT; type++) ck_assert(seen.types[type]);
    for (int rank = 0; rank <= FW_MAX_RANK; rank++) ck_assert(seen.ranks[rank]);
    ck_assert(seen.by_value && seen.in_place && seen.empty && seen.named);
}
END_TEST

/* Text that marks each part of the patterns. A part whose statements were always refused would go missing unseen. */
static const struct {
    recipe_focus focus;
    const char *marks;
} patterns[] = {
    {FOCUS_PRODUCT,
     "precision=tf32|a_scale=|b_scale=|: i4[|: f4e2m1[|order=[0,3,2,1,4]|step=2|= rms_norm(|= reduce_sum(|"
     "= block_quantize(|= grouped_matmul(|= take(|= scatter(|= concat(|= segment_broadcast(|"
     "= segment_reduce(|= scan("},
    {FOCUS_CONVOLUTION, "= convolution(|_backward_data(|_backward_weight(|precision=tf32|flip=true|padding_after=|"
                        "groups=64|stride=[2]|stride=[1,1,1]|dilation=[2,2]|= genstats(|size M in"},
};

START_TEST(a_focus_reaches_every_part_of_its_patterns) {
    fw_arena *arena = test_arena();
    fw_text graphs = {.arena = arena};
    for (uint64_t seed = 1; seed <= 200; seed++) {
        fw_arena *scratch = fw_arena_new(arena);
        recipe test = generate_recipe(scratch, seed, patterns[_i].focus);
        fw_text_add(&graphs, recipe_text(scratch, &test));
        fw_arena_free(scratch);
    }
    for (char *rest = fw_copy_string(arena, patterns[_i].marks); rest;) {
        const char *mark = strsep(&rest, "|");
        ck_assert_msg(test_count_matches(fw_text_string(&graphs), mark) >= 2, "too few graphs have %s", mark);
    }
}
END_TEST

static bool has_a_product(const recipe *test, void *arena) { return strstr(recipe_text(arena, test), "= matmul("); }

START_TEST(shrinking_leaves_only_what_fails) {
    fw_arena *arena = test_arena();
    recipe test = generate_recipe(arena, 1, FOCUS_NONE);
    while (test.statements.count < 12 || !has_a_product(&test, arena))
        test = generate_recipe(arena, test.seed + 1, FOCUS_NONE);
    test = shrink_recipe(arena, test, DEFAULT_SHRINK_SECONDS, has_a_product, arena);
    fw_graph *graph = NULL;
    ASSERT_OK(recipe_graph(arena, &test, &graph));
    ck_assert_uint_eq(graph->first.id, graph->last.id);
    ck_assert_int_le(fw_element_count(graph, graph->outputs.items[0]), 8);
}
END_TEST

TEST_SUITE(random, tests) {
    tcase_set_timeout(tests, 0); /* each check has its own */
    tcase_add_test(tests, random_graphs_agree_with_the_reference);
    tcase_add_test(tests, the_generator_reaches_every_op_type_and_rank);
    tcase_add_loop_test(tests, a_focus_reaches_every_part_of_its_patterns, 0, FW_COUNT(patterns));
    tcase_add_test(tests, shrinking_leaves_only_what_fails);
}
