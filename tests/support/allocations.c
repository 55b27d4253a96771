#include "tests/support/allocations.h"

#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* Declares the original of a function, and what the linker puts in its place. */
#define WRAPPED(result, name, ...)                                                                                     \
    __typeof__(result) real_##name(__VA_ARGS__) __asm__("__real_" #name);                                              \
    __typeof__(result) watched_##name(__VA_ARGS__) __asm__("__wrap_" #name)

/* NOLINTBEGIN(misc-use-internal-linkage): the linker needs them */
WRAPPED(void *, fw_heap_allocate, size_t size);
WRAPPED(void *, malloc, size_t size);
WRAPPED(void *, calloc, size_t count, size_t size);
WRAPPED(void *, realloc, void *memory, size_t size);
WRAPPED(int, posix_memalign, void **out, size_t alignment, size_t size);
WRAPPED(void, free, void *memory);
/* NOLINTEND(misc-use-internal-linkage) */

static atomic_bool is_watching;
static atomic_size_t total, failable;
static size_t failing_number;
static struct {
    pthread_mutex_t lock;
    void *tree; /* tsearch allocates inside the C library, where nothing is watched */
    size_t count;
} unfreed = {PTHREAD_MUTEX_INITIALIZER};

static int compare_addresses(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void count_one(void) {
    if (is_watching) total++;
}

static bool must_fail(void) { return is_watching && ++failable == failing_number; }

static void *remember(void *memory) {
    if (!is_watching || !memory) return memory;
    pthread_mutex_lock(&unfreed.lock);
    if (!tsearch(memory, &unfreed.tree, compare_addresses)) abort();
    unfreed.count++;
    pthread_mutex_unlock(&unfreed.lock);
    return memory;
}

void watched_free(void *memory) {
    if (is_watching) {
        pthread_mutex_lock(&unfreed.lock);
        if (tdelete(memory, &unfreed.tree, compare_addresses)) unfreed.count--;
        pthread_mutex_unlock(&unfreed.lock);
    }
    real_free(memory);
}

void *watched_malloc(size_t size) {
    count_one();
    return real_malloc(size);
}

void *watched_calloc(size_t count, size_t size) {
    count_one();
    return real_calloc(count, size);
}

void *watched_realloc(void *memory, size_t size) {
    count_one();
    return real_realloc(memory, size);
}

int watched_posix_memalign(void **out, size_t alignment, size_t size) {
    count_one();
    int error = must_fail() ? ENOMEM : real_posix_memalign(out, alignment, size);
    if (!error) remember(*out);
    return error;
}

/* As the C library reports it. */
static void *no_memory(void) {
    errno = ENOMEM;
    return NULL;
}

void *watched_fw_heap_allocate(size_t size) {
    return must_fail() ? no_memory() : remember(real_fw_heap_allocate(size));
}

static void *allocate_for_jansson(size_t size) { return must_fail() ? no_memory() : remember(watched_malloc(size)); }

void test_watch_allocations(size_t failing) {
    json_set_alloc_funcs(allocate_for_jansson, watched_free);
    total = failable = 0;
    failing_number = failing;
    is_watching = true;
}

static void keep(void *memory) { (void)memory; }

test_allocations test_stop_watching(void) {
    is_watching = false;
    test_allocations seen = {total, failable, unfreed.count};
    tdestroy(unfreed.tree, keep);
    unfreed.tree = NULL;
    unfreed.count = 0;
    return seen;
}
