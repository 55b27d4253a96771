/* A report that is written in both formats at once, so that each fact is gathered in one place. */
#ifndef FW_FRONTEND_WRITEUP_H
#define FW_FRONTEND_WRITEUP_H

#include "base/table.h"
#include "lower/json.h"

#include <fusewright/explain.h>

typedef struct {
    fw_arena *arena;
    fw_output_format format;
    fw_text text;
    json_t *json;
} fw_writeup;

/* Checks the arguments that every report takes, and clears `*destination`. */
FW_MUST_USE fw_status fw_writeup_start(fw_arena *arena, fw_output_format format, char **destination, fw_writeup *out);
/* The format that was asked for, for fw_free. */
char *fw_writeup_finish(const fw_writeup *writeup);

#endif
