/* Finding the name that a misspelt one was meant to be. Start as `fw_suggestion near = {.written = name};`. */
#ifndef FW_BASE_SUGGEST_H
#define FW_BASE_SUGGEST_H

#include "base/arena.h"

typedef struct {
    const char *written;
    const char *best; /* NULL while no candidate is near enough */
    size_t distance;
} fw_suggestion;

/* Of equally near candidates, the first is kept. */
void fw_suggestion_consider(fw_suggestion *suggestion, const char *candidate);
/* "; did you mean 'matmul'?", or "". */
const char *fw_suggestion_text(fw_arena *arena, const fw_suggestion *suggestion);

#endif
