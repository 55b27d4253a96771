/* What a random graph is checked for. */
#ifndef FW_TESTS_RANDOM_CHECKS_H
#define FW_TESTS_RANDOM_CHECKS_H

#include "tests/random/recipe.h"

/* The checks are numbered: that a sample equals the same part of the whole, then each pass, then the backend. */
size_t check_count(void);
const char *check_name(fw_arena *arena, size_t check);
/* The setting that a check compiles with. It is written beforehand, so that shared memory keeps it after a crash. */
typedef struct {
    char text[1000];
} pinned_knobs;

/* `device` is "emulator", "cuda:N", or "cpu" for the reference backend. A GPU stays open until the process ends. */
FW_MUST_USE fw_status run_check(const recipe *test, size_t check, const char *device, pinned_knobs *pinned);

#endif
