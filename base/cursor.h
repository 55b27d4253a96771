/* A place in a text, which need not end with a zero byte. Columns count characters. */
#ifndef FW_BASE_CURSOR_H
#define FW_BASE_CURSOR_H

#include "base/text.h"

#define FW_WHITE_SPACE " \t\r\n"

typedef struct {
    const char *at, *end;
    fw_location location;
} fw_cursor;

/* Skips a byte-order mark. */
fw_cursor fw_cursor_start(fw_bytes text, const char *name);

static inline size_t fw_cursor_left(const fw_cursor *text) { return (size_t)(text->end - text->at); }
/* Whether the next byte is one of `set`. */
bool fw_cursor_is_at(const fw_cursor *text, const char *set);
/* Stops at the end. A line ends with LF, CRLF or CR. */
void fw_cursor_advance(fw_cursor *text, size_t bytes);
/* Moves past any bytes of `set`, and returns whether there were some. */
bool fw_cursor_skip(fw_cursor *text, const char *set);
/* Moves past `word` if it is next. */
bool fw_cursor_accept(fw_cursor *text, const char *word);

#endif
