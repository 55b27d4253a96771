/* A growing string or byte buffer. Start one as `fw_text text = {.arena = arena};`. */
#ifndef FW_BASE_TEXT_H
#define FW_BASE_TEXT_H

#include "base/arena.h"

typedef struct {
    const void *data;
    size_t size;
} fw_bytes;

typedef struct {
    fw_arena *arena;
    char *data;
    size_t size, capacity;
} fw_text;

void fw_text_write(fw_text *text, const void *bytes, size_t size);
void fw_text_add(fw_text *text, const char *string);
FW_PRINTF(2, 3) void fw_text_printf(fw_text *text, const char *format, ...);
/* The contents so far, terminated by a zero byte. */
const char *fw_text_string(const fw_text *text);

/* A user's name for a line of a report or listing: control characters become escapes such as `\x0a`. */
const char *fw_printable(fw_arena *arena, const char *name);

#endif
