#include "base/text.h"

#include <stdio.h>
#include <string.h>

/* Makes room for `extra` bytes and a terminator. */
static void reserve(fw_text *text, size_t extra) {
    if (text->size + extra < text->capacity) return;
    size_t capacity = 2 * (text->size + extra) + 64;
    char *data = FW_NEW(text->arena, char, capacity);
    if (text->size) memcpy(data, text->data, text->size);
    text->data = data;
    text->capacity = capacity;
}

void fw_text_write(fw_text *text, const void *bytes, size_t size) {
    reserve(text, size);
    if (size) memcpy(text->data + text->size, bytes, size);
    text->size += size;
    text->data[text->size] = 0;
}

void fw_text_add(fw_text *text, const char *string) { fw_text_write(text, string, strlen(string)); }

void fw_text_printf(fw_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length <= 0) return;
    reserve(text, (size_t)length);
    va_start(arguments, format);
    (void)vsnprintf(text->data + text->size, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->size += (size_t)length;
}

const char *fw_text_string(const fw_text *text) { return text->data ? text->data : ""; }

static bool is_control(char c) { return (unsigned char)c < ' ' || c == '\x7f'; }

const char *fw_printable(fw_arena *arena, const char *name) {
    const char *rest = name;
    while (!is_control(*rest)) rest++;
    if (!*rest) return name;
    fw_text text = {.arena = arena};
    for (; *name; name++) {
        if (is_control(*name))
            fw_text_printf(&text, "\\x%02x", (unsigned)*name);
        else
            fw_text_write(&text, name, 1);
    }
    return fw_text_string(&text);
}
