#include "base/cursor.h"

#include <string.h>

static bool starts_with(const fw_cursor *text, const char *word) {
    return fw_cursor_left(text) >= strlen(word) && !memcmp(text->at, word, strlen(word));
}

fw_cursor fw_cursor_start(fw_bytes text, const char *name) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    const char *start = text.size ? text.data : "";
    fw_cursor cursor = {start, start + text.size, {name, 1, 1}};
    if (starts_with(&cursor, byte_order_mark)) cursor.at += strlen(byte_order_mark);
    return cursor;
}

bool fw_cursor_is_at(const fw_cursor *text, const char *set) {
    return fw_cursor_left(text) && *text->at && strchr(set, *text->at);
}

void fw_cursor_advance(fw_cursor *text, size_t bytes) {
    for (; bytes && fw_cursor_left(text); bytes--) {
        char byte = *text->at++;
        if (byte == '\n' || (byte == '\r' && !fw_cursor_is_at(text, "\n")))
            text->location = (fw_location){text->location.file, text->location.line + 1, 1};
        else
            text->location.column += (byte & 0xC0) != 0x80;
    }
}

bool fw_cursor_skip(fw_cursor *text, const char *set) {
    const char *start = text->at;
    while (fw_cursor_is_at(text, set)) fw_cursor_advance(text, 1);
    return text->at != start;
}

bool fw_cursor_accept(fw_cursor *text, const char *word) {
    if (!starts_with(text, word)) return false;
    fw_cursor_advance(text, strlen(word));
    return true;
}
