/* Running independent tasks on several threads. */
#ifndef FW_LOWER_PARALLEL_H
#define FW_LOWER_PARALLEL_H

#include <stddef.h>

/* Calls `run` once for each position below `count`, and returns when all are done. `threads` counts the caller's, and 0
 * means one for each core. A task that allocates needs its own FW_RETURN_GUARDED and may not use a shared arena. */
void fw_run_in_parallel(size_t threads, size_t count, void (*run)(void *context, size_t position), void *context);

#endif
