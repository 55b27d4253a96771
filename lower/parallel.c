#include "lower/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { MOST_WORKERS = 63 };

typedef struct {
    atomic_size_t next;
    size_t count;
    void (*run)(void *context, size_t position);
    void *context;
} task_queue;

static void *drain(void *argument) {
    task_queue *queue = argument;
    for (size_t position = queue->next++; position < queue->count; position = queue->next++)
        queue->run(queue->context, position);
    return NULL;
}

static size_t count_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
}

void fw_run_in_parallel(size_t threads, size_t count, void (*run)(void *context, size_t position), void *context) {
    task_queue queue = {0, count, run, context};
    if (!threads) threads = count_cores();
    pthread_t workers[MOST_WORKERS];
    size_t started = 0;
    /* If a thread cannot be started, the others do its share. */
    while (started + 1 < threads && started + 1 < count && started < MOST_WORKERS &&
           pthread_create(&workers[started], NULL, drain, &queue) == 0)
        started++;
    drain(&queue);
    while (started) pthread_join(workers[--started], NULL);
}
