/* Checks run in child processes, so that a crash, a hang or a GPU context that a fault has ruined costs one graph.
 * Under CK_FORK=no they run in this one, where a debugger or compute-sanitizer sees them, and nothing is shrunk. */
#include "tests/random/runner.h"

#include "base/file.h"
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

enum { SECONDS_FOR_A_CHECK = 120 };

typedef struct {
    uint64_t first_seed, count;
    recipe_focus focus;
    const random_subject *subject; /* NULL for checks.h */
    const char *device, *folder;
    bool checks_only_backend;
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
    pinned_knobs knobs;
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

static recipe make_recipe(fw_arena *arena, const batch *all, uint64_t seed) {
    recipe generated = generate_recipe(arena, seed, all->focus);
    return all->subject && all->subject->adapt ? all->subject->adapt(arena, generated) : generated;
}

static fw_status check_subject(fw_arena *arena, const random_subject *subject, const recipe *test) {
    fw_graph *graph = NULL;
    FW_TRY(recipe_graph(arena, test, &graph));
    return subject->check(arena, test, graph);
}

static fw_status check_once(const worker *self, const recipe *test, size_t check) {
    if (!self->batch->subject) return run_check(test, check, self->batch->device, &self->child->knobs);
    FW_RETURN_GUARDED(scratch, check_subject(scratch, self->batch->subject, test));
}

static bool passes(const worker *self, const recipe *test, size_t check, int seconds) {
    *self->child = (progress){test->seed, check, .is_checking = true};
    alarm((unsigned)seconds);
    fw_status status = check_once(self, test, check);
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

/* Each check has that many seconds, or with 0 any time. */
static void check_until_a_failure(const worker *self, int seconds) {
    for (uint64_t position; (position = self->batch->started++) < self->batch->count; self->batch->passed++) {
        fw_arena *arena = fw_arena_new(test_arena());
        *self->child = (progress){self->batch->first_seed + position};
        recipe test = make_recipe(arena, self->batch, self->child->seed);
        for (size_t check = self->batch->checks_only_backend ? check_count() - 1 : 0; check < check_count(); check++)
            if (!passes(self, &test, check, seconds)) return;
        fw_arena_free(arena);
    }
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
    if (*self->failure.knobs.text) fw_text_printf(&text, "# With --knobs %s\n", self->failure.knobs.text);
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
    recipe test = shrink_recipe(arena, make_recipe(arena, self->batch, self->failure.seed), self->batch->shrink_seconds,
                                fails_in_the_same_way, self);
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
        if (fork_and_wait(&self)) {
            check_until_a_failure(&self, SECONDS_FOR_A_CHECK);
            _exit(EXIT_SUCCESS);
        }
        if (self.child->is_checking)
            shrink_and_report(&self);
        else if (self.child->signal)
            dprintf(STDOUT_FILENO, "\n# Seed %" PRIu64 " cannot be made: %s\n", self.child->seed,
                    strsignal(self.child->signal));
    }
    _exit(EXIT_SUCCESS);
}

static void check_in_children(batch *all) {
    (void)fflush(stdout);
    for (uint64_t jobs = random_setting("FW_RANDOM_JOBS", 1); jobs; jobs--) {
        worker self = {all, shared_memory(sizeof(progress))};
        if (fork() == 0) work(self);
    }
    while (wait(NULL) > 0) continue;
}

static void check_here(batch *all) {
    progress last = {0};
    if (!all->subject) (void)test_gpu(); /* whose context then outlasts each graph */
    check_until_a_failure(&(worker){all, &last}, 0);
    ck_assert_msg(!last.is_checking, "seed %" PRIu64 " fails %s on %s: %s", last.seed,
                  check_name(test_arena(), last.check), all->device, last.message);
}

uint64_t random_setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    if (!text || !*text) return otherwise;
    char *end = NULL;
    uint64_t value = strtoull(text, &end, 10);
    ck_assert_msg(!*end, "%s is \"%s\", which is not a number", name, text);
    return value;
}

void assert_random_graphs_agree(recipe_focus focus, uint64_t default_count) {
    assert_random_graphs_suit(NULL, focus, default_count);
}

void assert_random_graphs_suit(const random_subject *subject, recipe_focus focus, uint64_t default_count) {
    const char *device = subject ? subject->name : getenv("FW_TEST_DEVICE");
    batch *all = shared_memory(sizeof *all);
    all->first_seed = random_setting("FW_RANDOM_SEED", 1);
    all->count = random_setting("FW_RANDOM_COUNT", default_count);
    all->focus = focus;
    all->subject = subject;
    all->checks_only_backend = subject || random_setting("FW_RANDOM_ONLY_BACKEND", 0);
    all->device = device && *device ? device : "emulator";
    all->folder = getenv("FW_RANDOM_FOLDER");
    all->shrink_seconds = (int)random_setting("FW_RANDOM_SHRINK_SECONDS", DEFAULT_SHRINK_SECONDS);
    const char *forks = getenv("CK_FORK");
    if (forks && !strcmp(forks, "no"))
        check_here(all);
    else
        check_in_children(all);
    uint64_t passed = all->passed;
    printf("%" PRIu64 " of %" PRIu64 " random graphs passed on %s\n", passed, all->count, all->device);
    (void)fflush(stdout);
    ck_assert_uint_eq(passed, all->count);
}

void assert_focus_reaches(recipe_focus focus, uint64_t count, const char *marks) {
    fw_arena *arena = test_arena();
    fw_text graphs = {.arena = arena};
    for (uint64_t seed = 1; seed <= count; seed++) {
        fw_arena *scratch = fw_arena_new(arena);
        recipe test = generate_recipe(scratch, seed, focus);
        fw_text_add(&graphs, recipe_text(scratch, &test));
        fw_arena_free(scratch);
    }
    for (char *rest = fw_copy_string(arena, marks); rest;) {
        const char *mark = strsep(&rest, "|");
        ck_assert_msg(test_count_matches(fw_text_string(&graphs), mark) >= 2, "too few graphs have %s", mark);
    }
}
